//! Gathers from the system what the policy's pure decision needs.

use std::ffi::{OsStr, OsString};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::config::Config;
use crate::invocation::Invocation;
use crate::policy::docker::Tool;
use crate::policy::{Call, Class, Decision, Lift, Route, decide};
use crate::store::shims::{self, Kind};
use crate::sys::process;
use crate::wire::RUNTIME;

/// More words than this do not fit on a `#!` line in practice.
const MAX_SHEBANG_WORDS: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Caller {
    Shim,
    /// `dual run`.
    Run,
    /// `dual allow`.
    Allow,
    /// `dual explain`.
    Explain,
    /// The coding agent's hook, which does not heed `DUAL_ALLOW`.
    Hook,
}

pub fn judge(invocation: &Invocation, config: &Config, caller: Caller) -> Decision {
    let name = invocation.name();
    let stands_for = invocation.variable("DOCKER_BIN").filter(|_| name == "docker").and_then(Tool::named);
    let is_true =
        |value: &str| ["1", "t", "true", "y", "yes"].iter().any(|word| word.eq_ignore_ascii_case(value.trim()));
    let call = Call {
        name,
        arguments: invocation.arguments(),
        tools: Tool::named(name).into_iter().chain(stands_for.filter(|&tool| tool != Tool::Docker)).collect(),
        removes_orphans: invocation.text_variable("COMPOSE_REMOVE_ORPHANS").is_some_and(is_true),
        lift: match caller {
            Caller::Allow => Lift::Everything,
            Caller::Hook => Lift::Classes(Vec::new()),
            _ => Lift::Classes(allowed(invocation).filter_map(Class::named).collect()),
        },
        settled: settled(invocation, config, caller),
        unruled: match config.workspace.as_ref().and_then(|_| shims::kind(&config.home, name)) {
            Some(Kind::ByRule) => (Route::Host, "no rule here names it"),
            None if caller != Caller::Shim => (Route::Host, "it has no shim"),
            _ => (Route::Container, "it has a shim, and no rule says otherwise"),
        },
    };
    decide(&call, &config.policy)
}

/// The words of `DUAL_ALLOW`.
pub(super) fn allowed(invocation: &Invocation) -> impl Iterator<Item = &str> {
    invocation.text_variable("DUAL_ALLOW").unwrap_or_default().split([',', ' ']).filter(|word| !word.is_empty())
}

fn settled(invocation: &Invocation, config: &Config, caller: Caller) -> Option<(Route, &'static str)> {
    match &config.workspace {
        None if caller != Caller::Run => Some((Route::Host, "this is not in a workspace")),
        // HOME is shared, so a login shell in the container puts the shims on its PATH.
        _ if Path::new(RUNTIME).exists() => Some((Route::Host, "this is the container already")),
        _ if caller == Caller::Run => Some((Route::Container, "dual run")),
        Some(workspace) if runs_host_program(invocation, &workspace.root) => {
            Some((Route::Host, "its script is a program of the host's"))
        }
        _ => None,
    }
}

/// Whether this is how the kernel runs an executable `#!` file that lies outside the workspace.
fn runs_host_program(invocation: &Invocation, workspace: &Path) -> bool {
    let arguments = invocation.arguments();
    let is_flag = |word: &OsString| word.as_encoded_bytes().starts_with(b"-");
    let first_operand = arguments.iter().position(|word| !is_flag(word));
    let candidates =
        arguments.iter().enumerate().take(if arguments.first().is_some_and(is_flag) { MAX_SHEBANG_WORDS } else { 1 });
    candidates.filter(|(_, word)| !is_flag(word)).any(|(index, script)| {
        let Some(words) = shebang(script.as_ref()) else { return false };
        // A flag's value is not the script, unless the `#!` line put that flag there.
        let is_script = Some(index) == first_operand || words.ends_with(&arguments[..index]);
        is_script
            && words.iter().any(|word| family(word) == family(invocation.name()))
            && is_outside(script.as_ref(), workspace)
    })
}

fn shebang(script: &Path) -> Option<Vec<OsString>> {
    script.metadata().ok().filter(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)?;
    let head = process::head(script).ok()?;
    Some(
        String::from_utf8_lossy(head.strip_prefix(b"#!")?).lines().next()?.split_whitespace().map(Into::into).collect(),
    )
}

/// `python`, `python3` and `/usr/bin/python3.12` are one interpreter.
fn family(program: &OsStr) -> Option<&str> {
    Some(Path::new(program).file_name()?.to_str()?.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'))
}

/// A link in `node_modules/.bin` is the workspace's wherever it leads, and so is a link into it.
fn is_outside(script: &Path, workspace: &Path) -> bool {
    let directory = Path::new(".").join(script.parent().unwrap_or(script));
    [&directory, script].iter().all(|path| path.canonicalize().is_ok_and(|real| !real.starts_with(workspace)))
}
