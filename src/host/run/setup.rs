//! The workspace's own commands, which get a container ready. Their output goes to stderr.

use std::ffi::OsStr;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use serde_json::json;

use super::session::run_quietly;
use super::{Result, RunError, dev_commands, environment, sync};
use crate::common::command::caller::end_as;
use crate::common::model::dev_container::{Hook, Stage};
use crate::common::model::environment::{Environment, is_among};
use crate::common::model::invocation::{Invocation, assignment};
use crate::common::model::logs::OrLog;
use crate::common::model::record::Record;
use crate::common::model::report;
use crate::common::model::settings::shell_command;
use crate::common::proto::{Outcome, RUNTIME};
use crate::host::config::TrustedWorkspace;
use crate::host::guard::UNROUTED;
use crate::host::state::workspace_dir::Once;
use crate::host::target::docker::{Engine, ExecRequest};
use crate::host::target::{copy, remote_user, site_of};

/// The only variables of the caller's that root gets. The others could lead it to write in the caller's HOME.
const FOR_ROOT: &[&str] =
    &["TERM", "TZ", "CI", "http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"];

/// These variables may name what the image lacks. Only a session, which root's commands do not have, makes up for that.
const NEED_A_SESSION: &[&str] = &["LANG", "LC_*", "SHELL", "NODE_OPTIONS", "GIT_ASKPASS", "SSH_ASKPASS"];

/// How long a routed command waits for each start command. A start command may be a server, which never ends.
const START_WAITS: [(Hook, Duration); 2] =
    [(Hook::PostStart, Duration::from_secs(20)), (Hook::PostAttach, Duration::from_secs(2))];

/// Runs `root_setup` and a dev container's create commands, which are due once in each container.
pub fn run_for_container(workspace: &TrustedWorkspace, record: &Record, invocation: &Invocation) -> Result<()> {
    let (dir, settings) = (&workspace.dir, &workspace.settings);
    run_entrypoints(workspace, record, invocation)?;
    if !settings.root_setup.is_empty() && !dir.has_run(Once::RootSetup, record)? {
        settings.root_setup.iter().try_for_each(|argv| as_root(workspace, record, invocation, argv))?;
        dir.mark_run(Once::RootSetup, record)?;
    }
    give_git_user(workspace, record, invocation);
    for (dev, stage) in
        settings.dev_container.iter().flat_map(|dev| dev.stages(&Hook::AT_CREATION).map(move |stage| (dev, stage)))
    {
        let (directory, argv) = dev_commands::in_folder(dev_commands::together(stage), &dev.folder, &record.spec);
        as_remote_user(workspace, record, own_call(workspace, invocation, &argv, &directory), describe(&[stage]))?;
    }
    Ok(())
}

/// A dev container's own home lacks the caller's git config, so git could make no commit there. Like an editor, dual
/// brings the name and the address. A synced copy has them already.
fn give_git_user(workspace: &TrustedWorkspace, record: &Record, invocation: &Invocation) {
    const SCRIPT: &str = r#"exec >/dev/null 2>&1
        while [ $# -gt 0 ]; do git config "user.$1" || git config --file ~/.gitconfig "user.$1" "$2"; shift 2; done; :"#;
    if record.spec.image_home().is_none() || record.spec.files.is_synced() {
        return;
    }
    let setting = |key: &str| Some([key.into(), copy::git_user(key, &workspace.root, invocation)?]);
    let mut argv: Vec<String> = ["/bin/sh", "-c", SCRIPT, "sh"].map(String::from).into();
    argv.extend(["name", "email"].into_iter().filter_map(setting).flatten());
    let call = own_call(workspace, invocation, &argv, &workspace.root);
    run_quietly(workspace, record, &call).or_log("give git the caller's name");
}

/// Runs `setup`, which comes after those.
pub fn run_for_workspace(workspace: &TrustedWorkspace, record: &Record, invocation: &Invocation) -> Result<()> {
    workspace.settings.setup.iter().try_for_each(|argv| {
        as_caller(
            workspace,
            record,
            &own_call(workspace, invocation, argv, &workspace.root),
            report::command_line(argv),
        )
    })
}

/// Runs the commands that are due after each start of a container.
pub fn start(workspace: &TrustedWorkspace, record: &Record, invocation: &Invocation) -> Result<()> {
    let Some(dev) = &workspace.settings.dev_container else { return Ok(()) };
    run_entrypoints(workspace, record, invocation)?;
    for (hook, wait) in START_WAITS {
        let stages: Vec<&Stage> = dev.stages.iter().filter(|stage| stage.hook == hook).collect();
        if stages.is_empty() {
            continue;
        }
        let (key, log) = (hook.key(), format!("{}.log", hook.key()));
        let on_host = report::printable(&workspace.dir.shared().join(&log).to_string_lossy());
        let argv = dev_commands::in_background(
            &stages.iter().map(|stage| dev_commands::together(stage)).collect::<Vec<_>>(),
            &Path::new(RUNTIME).join("run").join(log),
            (hook != Hook::PostStart || !dev.waits_for_start).then_some(wait),
            &format!("dual: {key} goes on in the background, and writes to {on_host}"),
        );
        let (directory, argv) = dev_commands::in_folder(argv, &dev.folder, &record.spec);
        match as_remote_user(workspace, record, own_call(workspace, invocation, &argv, &directory), describe(&stages)) {
            // It is meant for an editor, and often calls one.
            Err(RunError::Setup { command, cause }) if hook == Hook::PostAttach => {
                report::note(format!("warning: {command} failed ({cause})"))
            }
            outcome => outcome?,
        }
    }
    Ok(())
}

/// Runs `initializeCommand` on the host, as under `dual host`. If it called a routed command, that would wait for the
/// container, which is not made until this ends.
pub fn initialize(workspace: &TrustedWorkspace, invocation: &Invocation) -> Result<()> {
    for stage in workspace.settings.dev_container.iter().flat_map(|dev| dev.stages(&[Hook::Initialize])) {
        let failed =
            |cause: String| RunError::Setup { command: describe(&[stage]), cause: format!("on the host, {cause}") };
        let spawn = |(_, argv): &(String, Vec<String>)| {
            let mut command = Command::new(&argv[0]);
            command.args(&argv[1..]).current_dir(&workspace.root).stdin(Stdio::null()).stdout(std::io::stderr());
            invocation.aim_at_engine(&mut command);
            command.env(UNROUTED, "1").env("PWD", &workspace.root).spawn()
        };
        let children: Vec<_> = stage.commands.iter().map(spawn).collect();
        let ends: Vec<_> = children.into_iter().map(|child| child?.wait()).collect();
        for end in ends {
            let status = end.map_err(|error| failed(error.to_string()))?;
            if !status.success() {
                return Err(failed(status.to_string()));
            }
        }
    }
    Ok(())
}

fn describe(stages: &[&Stage]) -> String {
    let commands = stages.iter().flat_map(|stage| &stage.commands).map(|(_, argv)| report::command_line(argv));
    format!("{} {}", stages[0].hook.key(), commands.collect::<Vec<String>>().join(", "))
}

/// Runs the features' entrypoints in the background, because what one starts may keep its output open.
fn run_entrypoints(workspace: &TrustedWorkspace, record: &Record, invocation: &Invocation) -> Result<()> {
    let entrypoints = workspace.settings.dev_container.as_ref().map_or(&[][..], |dev| &dev.entrypoints);
    if entrypoints.is_empty() || workspace.dir.has_run(Once::Entrypoints, record)? {
        return Ok(());
    }
    for (index, entrypoint) in entrypoints.iter().enumerate() {
        let log = Path::new(RUNTIME).join(format!("entrypoint-{index}.log"));
        let notice = format!("dual: a feature's entrypoint goes on in the background, and writes to {}", log.display());
        let argv = dev_commands::in_background(&[shell_command(entrypoint)], &log, Some(START_WAITS[0].1), &notice);
        // As in any dev container, the rest may work without it.
        if let Err(RunError::Setup { cause, .. }) = as_root(workspace, record, invocation, &argv) {
            report::note(format!("warning: the entrypoint {entrypoint} failed ({cause})"));
        }
    }
    Ok(workspace.dir.mark_run(Once::Entrypoints, record)?)
}

/// Runs a life-cycle command. One that is written for root runs as the real root, and what it writes becomes the caller's.
fn as_remote_user(workspace: &TrustedWorkspace, record: &Record, call: Invocation, command: String) -> Result<()> {
    let needs_root = record.spec.remote_user.as_ref().is_some_and(|user| user.needs_root);
    let (true, Some(supervisor)) = (needs_root, record.transport.supervisor()) else {
        return as_caller(workspace, record, &call, command);
    };
    let (caller, is_private) = (Engine::find(&call)?.callers_numbers()?, workspace.settings.private_home);
    let is_kept = |name: &OsStr| if is_private { !is_among(name, NEED_A_SESSION) } else { is_among(name, FOR_ROOT) };
    let mut bare = call.clone();
    bare.environment.retain(|(name, _)| is_kept(name));
    let mut variables = environment::of(workspace, record, &bare)?;
    if !is_private {
        variables.set("HOME", "/root");
    }
    // Without these, git would refuse the caller's repository, and tar would give files to the users that it names.
    variables.set("SUDO_UID", caller.0.to_string());
    variables.set("TAR_OPTIONS", "--no-same-owner");
    let change = json!(remote_user::of_commands(&record.spec, &record.environment, caller)).to_string();
    let argv = call.argv.iter().map(|word| word.to_string_lossy().into());
    let argv = supervisor.iter().cloned().chain(["run-and-hand-over".into(), change]).chain(argv).collect();
    exec_as_root(workspace, record, &call, argv, variables).map_err(|cause| RunError::Setup { command, cause })
}

fn as_root(workspace: &TrustedWorkspace, record: &Record, invocation: &Invocation, argv: &[String]) -> Result<()> {
    let call = own_call(workspace, invocation, argv, &workspace.root);
    let mut bare = call.clone();
    bare.environment.retain(|(name, _)| is_among(name, FOR_ROOT));
    // What the remote user's shell sets would lead root to that user's files.
    let mut variables = environment::of(workspace, &Record { user_env: None, ..record.clone() }, &bare)?;
    variables.set("HOME", "/root");
    exec_as_root(workspace, record, &call, argv.into(), variables)
        .map_err(|cause| RunError::Setup { command: report::command_line(argv), cause })
}

/// The command starts in the call's directory. The error is the cause of its failure.
fn exec_as_root(
    workspace: &TrustedWorkspace,
    record: &Record,
    call: &Invocation,
    argv: Vec<String>,
    mut variables: Environment,
) -> std::result::Result<(), String> {
    variables.set("USER", "root");
    variables.set("LOGNAME", "root");
    let directory = call.directory.as_ref().and_then(|directory| record.spec.inside(directory));
    let request = ExecRequest {
        argv,
        environment: variables.0.iter().map(|(name, value)| assignment(name, value).to_string_lossy().into()).collect(),
        directory: directory.map(|directory| directory.display().to_string()),
        terminal: None,
    };
    match sync::around(&workspace.dir, record, || Ok(site_of(&record.spec).run_as_root(record, request, call)?)) {
        Ok(0) => Ok(()),
        Ok(code) => Err(format!("as root, exit code {code}")),
        Err(error) => Err(format!("as root: {error}")),
    }
}

fn as_caller(workspace: &TrustedWorkspace, record: &Record, call: &Invocation, command: String) -> Result<()> {
    let cause = match run_quietly(workspace, record, call) {
        Ok(Outcome::Code(0)) => return Ok(()),
        Ok(Outcome::Code(code)) => format!("exit code {code}"),
        Ok(interrupted @ Outcome::Signal(signal)) if signal.native() == libc::SIGINT => {
            format!("exit code {}", end_as(interrupted))
        }
        Ok(Outcome::Signal(signal)) => format!("signal {}", signal.0),
        Err(RunError::NotInContainer(name)) => format!("the image has no {}", name.display()),
        Err(error) => error.to_string(),
    };
    Err(RunError::Setup { command, cause })
}

/// A call for one of the workspace's own commands. Its `[env]` wins over what the first caller happens to have set.
fn own_call(workspace: &TrustedWorkspace, invocation: &Invocation, argv: &[String], directory: &Path) -> Invocation {
    let settings = &workspace.settings;
    let mut call =
        Invocation { directory: Some(directory.into()), ..invocation.with_argv(argv.iter().map(Into::into).collect()) };
    let own = settings.env.iter().chain(&settings.env_templates).map(|(name, _)| name);
    let own = own.chain(settings.remote_env.iter().map(|(name, _)| name));
    call.environment.retain(|(name, _)| name != "PWD" && !own.clone().any(|own| name == own.as_str()));
    call.environment.push(("PWD".into(), directory.into()));
    call
}
