//! Tells which coding agent's sandbox a command is in, and how that agent gets a command out of it.

use super::{Agent, CLAUDE, CODEX, COPILOT, CURSOR, GEMINI};
use crate::common::model::invocation::Invocation;
use crate::common::sys::{process, processes};

/// An agent, the variables that it sets, and its way out. The variables come in order of strength: those that only its
/// sandbox has, those that its sandbox may have alone, and those that say nothing about a sandbox.
type Sandbox = (&'static Agent, [&'static str; 3], &'static str);

const SANDBOXES: [Sandbox; 5] = [
    (&CLAUDE, ["SANDBOX_RUNTIME", "", "CLAUDECODE"], "with `dangerouslyDisableSandbox: true`"),
    (
        &CODEX,
        ["CODEX_SANDBOX CODEX_SANDBOX_NETWORK_DISABLED", "CODEX_THREAD_ID", ""],
        "with `sandbox_permissions: \"require_escalated\"`",
    ),
    (&CURSOR, ["CURSOR_SANDBOX", "", "CURSOR_AGENT"], "with `required_permissions: [\"all\"]`"),
    (
        &GEMINI,
        ["", "GEMINI_CLI", ""],
        "by having the user restart Gemini CLI with `GEMINI_SANDBOX=false` and `security.toolSandboxing` off",
    ),
    (
        &COPILOT,
        ["", "COPILOT_CLI", ""],
        "with `requestSandboxBypass: true` if the tool has that, or by having the user type `/sandbox disable`",
    ),
];

/// The words that follow "ask to run it outside the sandbox". An agent that another agent started has the variables of
/// both. If neither those nor this process's ancestors tell which is the inner one, each agent's way is given.
pub fn way_out(invocation: &Invocation) -> String {
    let signed = |strength: usize| -> Vec<&Sandbox> {
        let is_set = |name| invocation.variable(name).is_some();
        SANDBOXES.iter().filter(|(_, variables, _)| variables[strength].split_whitespace().any(is_set)).collect()
    };
    let candidates = (0..3).map(signed).find(|found| !found.is_empty()).unwrap_or_default();
    let ancestors = processes::lineage(std::process::id() as i32).take(64);
    let mut started_by = ancestors.map(|pid| candidates.iter().copied().filter(|it| is_agent(pid, it)).collect());
    let found: Vec<&Sandbox> = started_by.find(|found: &Vec<_>| !found.is_empty()).unwrap_or(candidates.clone());
    match found[..] {
        [(_, _, way)] => format!(" {way}"),
        _ => found.iter().map(|(agent, _, way)| format!(" (in {}, {way})", agent.title)).collect(),
    }
}

/// An agent may be a Node program, so its process is also known by lacking the variables that it gives to its commands.
fn is_agent(pid: i32, (agent, variables, _): &Sandbox) -> bool {
    let is_its = |name: &std::ffi::OsString| variables.iter().flat_map(|list| list.split(' ')).any(|own| name == own);
    process::name_of(pid.unsigned_abs()).is_some_and(|name| name.starts_with(agent.name))
        || processes::environment(pid).is_some_and(|all| !all.iter().any(|(name, _)| is_its(name)))
}
