//! `dual` on a container's PATH. It has the subcommands with which a script starts, so that the script can be routed.

use std::path::Path;

use super::{Command, env};
use crate::common::model::invocation::Invocation;
use crate::common::model::report::{Failure, NOT_FOUND, Result};
use crate::host::run::{RunError, host};

/// `invocation` starts with the path of the stub.
pub fn run(invocation: &Invocation, command: Command) -> Result<i32> {
    match command {
        Command::Env { shell } => {
            let stubs = Path::new(&invocation.argv[0]).parent().unwrap_or(Path::new("."));
            env::run(invocation, stubs.into(), shell).map(|()| 0)
        }
        Command::Run { root: false, line } => {
            let call = invocation.with_argv(line.argv);
            Err(match host::pass(&call.argv[0], &call) {
                RunError::NotOnHost(name) => RunError::NotInContainer(name).into(),
                error => error.into(),
            })
        }
        _ => Err(Failure::new("this is the container, where only `dual env` and `dual run` work")
            .hint("run it on the host, or give the command that calls it the rule \"host\"")
            .code(NOT_FOUND)),
    }
}
