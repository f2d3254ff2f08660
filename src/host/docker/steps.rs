//! Runs docker as a child, where one line takes more than one call of it.

use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use super::{DockerError, Result};
use crate::common::model::invocation::Invocation;
use crate::common::model::report::{self, Failure};
use crate::host::run::{RunError, host};
use crate::host::state::lock::Lock;

/// The calls that do one line's work.
pub struct Steps {
    pub first: Invocation,
    /// These follow a build that was to push, because its builder would push the tags with their suffixes.
    pub pushes: Vec<Invocation>,
    pub access: Access,
}

/// How the first call reaches the engine.
pub enum Access {
    /// Through the line's socket. These are the engine's tags that the call's builds use or set.
    Socket(Vec<String>),
    /// Directly, so these locks on its tags must last until the call ends.
    Direct(Vec<Lock>),
}

impl From<Invocation> for Steps {
    fn from(first: Invocation) -> Self {
        Self { first, pushes: Vec::new(), access: Access::Socket(Vec::new()) }
    }
}

/// The call, with the real program in place of the shim.
pub fn command(call: &Invocation) -> Result<Command> {
    let program = host::candidates(call.name(), call)?.next().ok_or_else(|| RunError::NotOnHost(call.name().into()))?;
    let mut command = Command::new(program);
    command.args(call.arguments()).env_clear().envs(call.environment.iter().cloned());
    Ok(command)
}

impl Steps {
    /// Runs all calls but the last, and returns the last, which this process must become.
    pub fn run_until_last(mut self) -> Result<Invocation> {
        let Some(last) = self.pushes.pop() else {
            if let Access::Direct(locks) = self.access {
                locks.into_iter().try_for_each(Lock::keep_after_exec).map_err(DockerError::io("lock a tag"))?;
            }
            return Ok(self.first);
        };
        run(&self.first, "the build failed, so nothing was pushed")?;
        drop(self.access);
        // A builder reports its push on stderr, and a script may read the image's id from stdout.
        rustix::stdio::dup2_stdout(std::io::stderr())
            .map_err(|errno| DockerError::io("show the push")(errno.into()))?;
        for push in self.pushes {
            run(&push, &format!("`{}` failed", report::command_line(&push.argv)))?;
        }
        Ok(last)
    }
}

fn run(call: &Invocation, otherwise: &str) -> Result<()> {
    let status = command(call)?.status().map_err(DockerError::io("run docker"))?;
    match status.code().unwrap_or(128 + status.signal().unwrap_or_default()) {
        0 => Ok(()),
        code => Err(DockerError::Refused(Failure::new(otherwise).code(code))),
    }
}
