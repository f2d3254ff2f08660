//! Pass-through: this process becomes the real program.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use super::loop_detector::{self, LoopDetector};
use crate::common::model::invocation::{Invocation, assignment};
use crate::common::model::report::{Failure, NOT_FOUND, REFUSED, Result};
use crate::common::sys::process::{self, Launch};
use crate::host::state::programs;

/// The real programs that a name stands for, first choice first.
pub fn candidates<'a>(name: &'a OsStr, invocation: &Invocation) -> Result<impl Iterator<Item = PathBuf> + use<'a>> {
    let chosen = if name == "docker" { docker_bin(invocation)? } else { None };
    Ok(chosen.into_iter().chain(programs::real(name, invocation)))
}

/// The real program that `DOCKER_BIN` names, if it names one. Scripts also put the shim there, and
/// whole command lines such as `sudo docker`, which are for them to run.
pub fn docker_bin(invocation: &Invocation) -> Result<Option<PathBuf>> {
    let Some(named) = invocation.variable("DOCKER_BIN").filter(|named| *named != "docker") else { return Ok(None) };
    if programs::all(named, invocation).next().is_none() && !named.as_encoded_bytes().contains(&b' ') {
        let message = format!("DOCKER_BIN names {}, which is not an executable file", named.display());
        return Err(Failure::new(message).hint("fix it or unset it").code(NOT_FOUND));
    }
    Ok(programs::real(named, invocation).next())
}

/// Returns only on failure.
pub fn pass(name: &OsStr, invocation: &Invocation) -> Failure {
    let mut chain = LoopDetector::resume(name, invocation);
    let program = match candidates(name, invocation) {
        Ok(mut candidates) => candidates.find(|candidate| !chain.came_back_from(candidate)),
        Err(failure) => return failure,
    };
    let Some(program) = program else {
        return chain.failure().unwrap_or_else(|| {
            Failure::new(format!(
                "{}: command not found on the host; install it, or route it with `extra_commands` in .dual.toml",
                name.display()
            ))
            .code(NOT_FOUND)
        });
    };

    let kept = invocation.environment.iter().filter(|(variable, _)| variable != loop_detector::VARIABLE);
    let environment: Vec<OsString> =
        kept.map(|(variable, value)| assignment(variable, value)).chain(chain.extend(&program)).collect();
    // Programs such as Python find their own files from argv[0], so it must not lead to the shim.
    let is_as_typed =
        name == invocation.argv[0] && program.file_name() == Some(name) && loop_detector::is_system_binary(&program);
    let first: &OsStr = if is_as_typed { name } else { program.as_os_str() };
    let argv: Vec<&OsStr> = [first].into_iter().chain(invocation.arguments().iter().map(OsString::as_os_str)).collect();
    let exec = || Ok(Launch::new(&argv, &environment)?.exec(&process::c_strings(&[&program])?[0]));
    let cause = process::why_not_run(&exec().unwrap_or_else(|error: std::io::Error| error));
    Failure::new(format!("cannot run {}: {cause}", program.display())).hint("fix or reinstall it").code(REFUSED)
}
