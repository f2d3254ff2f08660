//! The program that `DOCKER_BIN` names, for the `docker` shim to run.
//!
//! Scripts put anything there, and run it themselves. So the shim runs it only if it is one real program, and the call
//! cannot have come from that program. In every other case the shim runs the next `docker` on PATH.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::{Result, RunError, loop_detector};
use crate::common::model::invocation::{Invocation, inode};
use crate::common::sys::process::is_binary;
use crate::common::sys::{listing, processes};
use crate::host::policy::docker::Tool;
use crate::host::policy::options::is_in;
use crate::host::policy::wrappers::ON_ANOTHER_PATH;
use crate::host::state::{programs, text};

pub const VARIABLE: &str = "DOCKER_BIN";
/// How many of the caller's ancestors are looked at.
const MAX_ANCESTORS: usize = 64;

/// The program to run for this call. `None` leaves the choice to PATH.
pub fn program(invocation: &Invocation) -> Result<Option<PathBuf>> {
    let Some(named) = invocation.variable(VARIABLE).filter(|named| *named != "docker") else { return Ok(None) };
    if let Some(program) = programs::real(named, invocation).next() {
        return Ok(if may_be_caller(&program, invocation) { None } else { Some(program) });
    }
    let is_command_line = named.as_encoded_bytes().iter().any(u8::is_ascii_whitespace);
    if is_command_line || programs::all(named, invocation).next().is_some() || is_directory(invocation) {
        return Ok(None);
    }
    Err(RunError::BadDockerBin(named.into()))
}

/// Whether the variable names a wrapper that may have made this call.
pub fn is_called_by_wrapper(invocation: &Invocation) -> bool {
    let named = invocation.variable(VARIABLE).filter(|named| *named != "docker");
    named.and_then(|named| programs::real(named, invocation).next()).is_some_and(|it| may_be_caller(&it, invocation))
}

/// Profiles for rootless Docker use the variable for docker's directory.
pub fn is_directory(invocation: &Invocation) -> bool {
    let named = invocation.variable(VARIABLE).filter(|named| named.as_encoded_bytes().contains(&b'/'));
    named.is_some_and(|named| Path::new(named).is_dir())
}

/// Whether the `docker` shim runs another container tool, such as podman.
pub fn is_other_tool(invocation: &Invocation) -> bool {
    invocation.variable(VARIABLE).and_then(Tool::named).is_some_and(|tool| tool != Tool::Docker)
        && matches!(program(invocation), Ok(Some(_)))
}

fn may_be_caller(program: &Path, invocation: &Invocation) -> bool {
    let is_script = !is_binary(program);
    if !is_script && Tool::named(program).is_some() {
        return false;
    }
    let may_have_execed = || text::read(program).is_ok_and(|script| may_exec_docker(&script, invocation.arguments()));
    loop_detector::was_started(program, invocation) || is_ancestor(program) || is_script && may_have_execed()
}

/// Whether one of the processes above this one is the program, or is an interpreter that runs it.
fn is_ancestor(program: &Path) -> bool {
    let script = |pid: i32| {
        let word = listing::arguments(pid)?.into_iter().skip(1).find(|word| !word.starts_with('-'))?;
        Some(processes::working_directory(pid).unwrap_or_default().join(word))
    };
    let ancestors = processes::lineage(std::os::unix::process::parent_id().cast_signed()).take(MAX_ANCESTORS);
    let (mut files, own) = (ancestors.flat_map(|pid| [processes::program(pid), script(pid)]).flatten(), inode(program));
    files.any(|file| inode(&file) == own)
}

/// Whether the script may have replaced itself with `docker` and these arguments. That leaves no process to find, so
/// only the script's text can tell.
fn may_exec_docker(script: &str, arguments: &[OsString]) -> bool {
    let is_in_word = |c: char| c.is_alphanumeric() || "_./-".contains(c);
    let is_this_call = |line: &str| {
        line.match_indices("docker").any(|(start, name)| {
            let (before, after) = (&line[..start], &line[start + name.len()..]);
            let is_looked_up = !before.ends_with(is_in_word) || before.ends_with(":-");
            let misses_shim = before.split_whitespace().any(|word| word == "ssh" || is_in(word, ON_ANOTHER_PATH));
            // If the script adds a fixed word, a call that starts with another word is not the script's.
            let added = after.strip_prefix(' ').and_then(|rest| rest.split_whitespace().next());
            let added = added.filter(|word| word.chars().all(|c| is_in_word(c) || c == '='));
            is_looked_up
                && !after.starts_with(is_in_word)
                && !misses_shim
                && added.is_none_or(|word| arguments.first().is_some_and(|first| first == word))
        })
    };
    let mut lines = script.lines().filter(|line| !line.trim_start().starts_with('#'));
    lines.clone().any(|line| line.contains("exec")) && lines.any(is_this_call)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_that_execs_docker_may_have_made_the_call() {
        for (script, first, expected) in [
            ("exec docker \"$@\"", "ps", true),
            ("DOCKER_HOST=x exec env docker $*", "ps", true),
            ("exec ${DOCKER:-docker} \"$@\"", "ps", true),
            ("real=$(command -v docker)\nexec \"$real\" \"$@\"", "ps", true),
            ("exec docker \\\n  --context x \"$@\"", "--context", true),
            ("os.execvp('docker', ['docker', *sys.argv[1:]])", "ps", true),
            ("exec docker --context x \"$@\"", "--context", true),
            ("exec docker --context x \"$@\"", "ps", false),
            ("docker \"$@\"", "ps", false),
            ("# Stands for docker\nexec podman \"$@\"", "ps", false),
            ("[ -e /etc/containers/nodocker ] || echo Docker\nexec podman \"$@\"", "ps", false),
            ("exec /usr/bin/docker \"$@\"", "ps", false),
            ("exec docker.real \"$@\"", "ps", false),
            ("exec sudo docker \"$@\"", "ps", false),
            ("exec ssh prod docker \"$@\"", "ps", false),
        ] {
            assert_eq!(may_exec_docker(script, &[first.into()]), expected, "{script}");
        }
    }
}
