//! The workspace's own commands, which get a container ready. Their output goes to stderr.

use super::route::run_quietly;
use super::{Result, RunError, environment};
use crate::common::command::caller::end_as;
use crate::common::model::environment::is_among;
use crate::common::model::invocation::{Invocation, assignment};
use crate::common::model::record::Record;
use crate::common::model::report;
use crate::common::proto::Outcome;
use crate::host::config::TrustedWorkspace;
use crate::host::target::docker::{Engine, ExecRequest};

/// All that root gets of the caller's variables. The others could lead it to write in the caller's HOME.
const FOR_ROOT: &[&str] =
    &["TERM", "TZ", "CI", "http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"];

pub fn run(workspace: &TrustedWorkspace, record: &Record, invocation: &Invocation) -> Result<()> {
    let (dir, settings) = (&workspace.dir, &workspace.settings);
    if !settings.root_setup.is_empty() && !dir.is_root_set_up(&record.id, &record.spec.fingerprint) {
        settings.root_setup.iter().try_for_each(|argv| as_root(workspace, record, invocation, argv))?;
        dir.mark_root_set_up(&record.id, &record.spec.fingerprint)?;
    }
    settings.setup.iter().try_for_each(|argv| as_caller(workspace, record, invocation, argv))
}

fn as_root(workspace: &TrustedWorkspace, record: &Record, invocation: &Invocation, argv: &[String]) -> Result<()> {
    let mut call = own_call(workspace, invocation, argv);
    call.environment.retain(|(name, _)| is_among(name, FOR_ROOT));
    let mut variables = environment::of(workspace, record, &call)?;
    variables.set("HOME", "/root");
    variables.set("USER", "root");
    let request = ExecRequest {
        argv: argv.into(),
        environment: variables.0.iter().map(|(name, value)| assignment(name, value).to_string_lossy().into()).collect(),
        directory: record.spec.inside(&workspace.root).map(|root| root.display().to_string()),
        terminal: None,
    };
    let cause = match Engine::find(invocation)?.run_as_root(record, request) {
        Ok(0) => return Ok(()),
        Ok(code) => format!("as root, exit code {code}"),
        Err(error) => format!("as root: {error}"),
    };
    Err(RunError::Setup { command: report::command_line(argv), cause })
}

fn as_caller(workspace: &TrustedWorkspace, record: &Record, invocation: &Invocation, argv: &[String]) -> Result<()> {
    let cause = match run_quietly(workspace, record, &own_call(workspace, invocation, argv)) {
        Ok(Outcome::Code(0)) => return Ok(()),
        Ok(Outcome::Code(code)) => format!("exit code {code}"),
        Ok(interrupted @ Outcome::Signal(signal)) if signal.native() == libc::SIGINT => {
            format!("exit code {}", end_as(interrupted))
        }
        Ok(Outcome::Signal(signal)) => format!("signal {}", signal.0),
        Err(RunError::NotInContainer(name)) => format!("the image has no {}", name.display()),
        Err(error) => error.to_string(),
    };
    Err(RunError::Setup { command: report::command_line(argv), cause })
}

/// It is the workspace's command, so what the first caller happens to set does not win here.
fn own_call(workspace: &TrustedWorkspace, invocation: &Invocation, argv: &[String]) -> Invocation {
    let settings = &workspace.settings;
    let mut call = Invocation {
        directory: Some(workspace.root.clone()),
        ..invocation.with_argv(argv.iter().map(Into::into).collect())
    };
    let own = settings.env.iter().chain(&settings.env_templates).map(|(name, _)| name);
    let own = own.chain(settings.remote_env.iter().map(|(name, _)| name));
    call.environment.retain(|(name, _)| name != "PWD" && !own.clone().any(|own| name == own.as_str()));
    call.environment.push(("PWD".into(), workspace.root.clone().into()));
    call
}
