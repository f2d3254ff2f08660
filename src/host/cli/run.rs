//! The subcommands that run a command: `dual run --root`, `dual shell`, `dual host` and `dual allow`.

use std::ffi::OsString;
use std::path::Path;

use crate::common::command::caller::end_as;
use crate::common::model::invocation::Invocation;
use crate::common::model::report::{self, Failure, Result};
use crate::common::proto::is_in_container;
use crate::host::broker::single;
use crate::host::config::{Config, Workspace};
use crate::host::guard::enforce::{self, OUTER_COMMAND, Passage};
use crate::host::guard::{Caller, UNROUTED, config_for, judge};
use crate::host::policy::docker::Tool;
use crate::host::policy::secrets;
use crate::host::run::{RunError, ignored_files, root, route};
use crate::host::shim;

/// A longer line is of no use in a hint, and might not fit in the environment.
const MAX_OUTER_COMMAND: usize = 4096;

pub fn as_root(invocation: &Invocation) -> Result<i32> {
    let config = config_for(on_the_host("dual run --root", invocation)?, invocation, Caller::Run)?;
    config.choice.check()?;
    let config = ignored_files::copy_once(config, invocation)?;
    if let Passage::To(target) =
        enforce::pass(&judge(invocation, &config, Caller::Run), invocation, &config, Caller::Run)?
    {
        return Err(Failure::new(format!("that command is redirected to {target}, on the host"))
            .hint("run it without `--root`"));
    }
    let workspace = config.to_run_in(invocation)?;
    Ok(end_as(shim::elsewhere::start(&config, invocation, |call| {
        let call = &route::on_own_engine(&workspace, call)?;
        root::run(&workspace, call, |record| single::open(record, &workspace.dir, call))
    })?))
}

/// The caller's own shell where the container has it, else the best that it has.
pub fn shell(invocation: &Invocation, arguments: &[OsString]) -> Result<i32> {
    let workspace =
        ignored_files::copy_once(on_the_host("dual shell", invocation)?, invocation)?.to_run_in(invocation)?;
    let own = invocation
        .path_variable("SHELL")
        .and_then(Path::file_name)
        .filter(|name| *name != "nologin" && *name != "false");
    for name in own.into_iter().chain(["bash", "sh"].map(AsRef::as_ref)) {
        match route::run(&workspace, &invocation.with_argv([&[name.into()], arguments].concat())) {
            Err(RunError::NotInContainer(_)) => {}
            outcome => return Ok(end_as(outcome?)),
        }
    }
    Err(RunError::NotInContainer("sh".into()).into())
}

pub fn host(invocation: Invocation) -> Result<i32> {
    if is_in_container() {
        return Err(Failure::new("this is the container, and `dual host` cannot leave it")
            .hint("list the program in `host_commands`"));
    }
    shim::run(&with_variable(invocation, UNROUTED, "1"), Caller::Host)
}

pub fn allow(invocation: Invocation) -> Result<i32> {
    // The hint that shows this line is for the person who typed it, and who needs to run it again.
    let is_tool = Tool::named(invocation.name()).is_some();
    let words = if is_tool { secrets::mask(&invocation.argv) } else { secrets::mask_named(&invocation.argv) };
    let mut line = report::command_line(&words);
    if line.len() > MAX_OUTER_COMMAND {
        line = format!("{} ...", report::command_line(&[invocation.name()]));
    }
    shim::run(&with_variable(invocation, OUTER_COMMAND, &line), Caller::Allow)
}

fn with_variable(mut invocation: Invocation, name: &str, value: &str) -> Invocation {
    invocation.environment.retain(|(other, _)| other != name);
    invocation.environment.push((name.into(), value.into()));
    invocation
}

fn on_the_host(command: &str, invocation: &Invocation) -> Result<Config> {
    if is_in_container() {
        return Err(Failure::new("this is the container already").hint(format!("run `{command}` on the host")));
    }
    let config = Config::load(invocation)?;
    config.workspace.iter().for_each(Workspace::remember);
    Ok(config)
}
