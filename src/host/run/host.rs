//! Pass-through: this process becomes the real program.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use super::loop_detector::{self, LoopDetector};
use super::{Result, RunError, docker_bin};
use crate::common::model::environment::Environment;
use crate::common::model::invocation::{Invocation, assignment};
use crate::common::sys::process::{self, Launch};
use crate::host::state::programs;

/// The real programs that a name stands for, first choice first.
pub fn candidates<'a>(name: &'a OsStr, invocation: &Invocation) -> Result<impl Iterator<Item = PathBuf> + use<'a>> {
    let chosen = if name == "docker" { docker_bin::program(invocation)? } else { None };
    Ok(chosen.into_iter().chain(programs::real(name, invocation)))
}

/// Becomes the real program. It returns only on failure.
pub fn pass(name: &OsStr, invocation: &Invocation) -> RunError {
    let mut detector = LoopDetector::resume(name, invocation);
    let program = match candidates(name, invocation).and_then(|candidates| detector.choose(candidates)) {
        Ok(Some(program)) => program,
        Ok(None) => return RunError::NotOnHost(name.into()),
        Err(error) => return error,
    };

    let is_system_binary = loop_detector::is_system_binary(&program);
    let note = if is_system_binary { None } else { detector.note(&program, invocation) };
    let without_shims = hide_shims(name, invocation);
    let environment = without_shims.as_ref().map_or(&invocation.environment, |changed| &changed.0);
    let kept = environment.iter().filter(|(variable, _)| variable != loop_detector::VARIABLE);
    let environment: Vec<OsString> = kept.map(|(variable, value)| assignment(variable, value)).chain(note).collect();
    // Programs such as Python find their own files from argv[0], so it must not lead to the shim.
    let is_as_typed = name == invocation.argv[0] && program.file_name() == Some(name) && is_system_binary;
    let first: &OsStr = if is_as_typed { name } else { program.as_os_str() };
    let argv: Vec<&OsStr> = [first].into_iter().chain(invocation.arguments().iter().map(OsString::as_os_str)).collect();
    let exec = || Ok(Launch::new(&argv, &environment)?.exec(&process::c_strings(&[&program])?[0]));
    let cause = process::why_not_run(&exec().unwrap_or_else(|error: std::io::Error| error));
    RunError::NotRunnableOnHost { program, cause }
}

/// `corepack enable` and `disable` write beside the first `corepack` on PATH, and would replace the shims there. Returns the
/// variables for those two commands.
fn hide_shims(name: &OsStr, invocation: &Invocation) -> Option<Environment> {
    if name != "corepack" || !invocation.arguments().first().is_some_and(|verb| verb == "enable" || verb == "disable") {
        return None;
    }
    let others = invocation.search_path().into_iter().filter(|directory| !programs::is_dual(&directory.join(name)));
    let mut environment = Environment(invocation.environment.clone());
    environment.set("PATH", std::env::join_paths(others).ok()?);
    Some(environment)
}
