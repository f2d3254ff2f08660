//! Notices when the program that dual passed a command to hands the same command back.
//!
//! Another shim manager does that when its fallback is "the next one on PATH". dual leaves a note
//! in the environment of what it ran. The note is not a flag: a call that differs in arguments,
//! directory or environment is a new command, and the policy is applied before this in any case.

use std::ffi::{OsStr, OsString};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::RunError;
use crate::common::model::invocation::{Invocation, assignment, inode};
use crate::common::sys::process::is_binary;

pub const VARIABLE: &str = "DUAL_CHAIN";
/// A manager that changes the call in each round is caught by this limit instead.
const MAX_DEPTH: u32 = 48;
/// Shells change these on their own.
const VOLATILE_VARIABLES: [&str; 5] = [VARIABLE, "_", "SHLVL", "PWD", "OLDPWD"];

/// A program may update itself and start again by its name, so the same call goes back to it this often.
const RESTARTS: u32 = 1;
/// How often the call goes back to that program when there is no other program to try.
const LAST_RESTARTS: u32 = 4;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LoopDetector {
    name: String,
    call: u64,
    pid: u32,
    depth: u32,
    /// The programs that handed this call back. The last is the one that has the call now.
    programs: Vec<PathBuf>,
    /// How often the last program has been given the very same call again.
    restarts: u32,
}

impl LoopDetector {
    /// Reads the note that an earlier round left. In the result, `programs` holds only those that handed the call back.
    pub fn resume(name: &OsStr, invocation: &Invocation) -> Self {
        let fresh = Self { name: name.to_string_lossy().into(), pid: std::process::id(), ..Self::default() };
        let Some(mut noted) = Self::noted(invocation).filter(|noted| noted.name == fresh.name) else { return fresh };
        let Some(last) = noted.programs.last() else { return fresh };

        let is_same_call = noted.call == fingerprint(invocation);
        // The real program may start itself again with the same arguments, but a script seldom does.
        let is_genuine = is_binary(last) && last.canonicalize().is_ok_and(|real| real.file_name() == last.file_name());
        let is_direct = noted.pid == fresh.pid || noted.pid == std::os::unix::process::parent_id() && !is_genuine;
        let depth = if is_same_call || !is_genuine { noted.depth.saturating_add(1) } else { 0 };
        if depth >= MAX_DEPTH {
            return Self { programs: noted.programs, restarts: u32::MAX, ..fresh };
        }
        if is_same_call && is_direct {
            return Self { programs: noted.programs, restarts: noted.restarts.saturating_add(1), ..fresh };
        }
        // The programs that handed the call back are skipped only while it may still be in a loop.
        noted.programs.pop();
        Self { depth, programs: if is_genuine { Vec::new() } else { noted.programs }, ..fresh }
    }

    fn noted(invocation: &Invocation) -> Option<Self> {
        serde_json::from_str(invocation.text_variable(VARIABLE)?).ok()
    }

    /// The program to run; `None` if there is none at all.
    pub fn choose(&mut self, mut candidates: impl Iterator<Item = PathBuf>) -> Result<Option<PathBuf>, RunError> {
        let mut is_last_a_candidate = false;
        let next = candidates.find(|candidate| {
            is_last_a_candidate |= self.programs.last().is_some_and(|last| inode(last) == inode(candidate));
            !self.programs.iter().any(|tried| inode(tried) == inode(candidate))
        });
        if is_last_a_candidate && (1..=if next.is_some() { RESTARTS } else { LAST_RESTARTS }).contains(&self.restarts) {
            return Ok(self.programs.pop());
        }
        self.restarts = 0;
        let hops: Vec<String> = self.programs.iter().map(|program| format!("{} -> dual", program.display())).collect();
        match next {
            None if !hops.is_empty() => Err(RunError::Loop { name: self.name.clone(), hops: hops.join(" -> ") }),
            next => Ok(next),
        }
    }

    /// The note to put in the program's environment, as `NAME=value`.
    pub fn note(mut self, program: &Path, invocation: &Invocation) -> Option<OsString> {
        self.programs.push(program.into());
        self.call = fingerprint(invocation);
        Some(assignment(VARIABLE.as_ref(), serde_json::to_string(&self).ok()?.as_ref()))
    }
}

/// Whether a shim started the program, and this call comes from that program or from one of its descendants.
pub fn was_started(program: &Path, invocation: &Invocation) -> bool {
    LoopDetector::noted(invocation).is_some_and(|noted| noted.programs.iter().any(|it| inode(it) == inode(program)))
}

/// Whether the program is one of the system's binaries. Those never hand a call back, so they get no note.
pub fn is_system_binary(program: &Path) -> bool {
    let is_system = |directory: &Path| {
        ["/usr/bin", "/bin", "/usr/sbin", "/sbin"].iter().any(|system| directory == Path::new(system))
    };
    program.parent().is_some_and(is_system) && is_binary(program)
}

fn fingerprint(invocation: &Invocation) -> u64 {
    let hash = |value: &dyn Fn(&mut DefaultHasher)| {
        let mut hasher = DefaultHasher::new();
        value(&mut hasher);
        hasher.finish()
    };
    // The variables' hashes are summed, because shells reorder the environment.
    let variables =
        invocation.environment.iter().filter(|(name, _)| !VOLATILE_VARIABLES.iter().any(|volatile| name == volatile));
    let call = hash(&|hasher| (invocation.arguments(), &invocation.directory).hash(hasher));
    variables.map(|variable| hash(&|hasher| variable.hash(hasher))).fold(call, u64::wrapping_add)
}
