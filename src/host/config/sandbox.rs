//! Keeps a command in its caller's sandbox, such as a coding agent's. A container would have none of its limits.

use crate::common::model::invocation::Invocation;
use crate::common::model::report::Failure;
use crate::host::state::Home;

/// The variables that an agent sets, and how that agent asks to run one command outside its sandbox.
const WAYS_OUT: [(&[&str], &str); 2] = [
    (
        &["CODEX_SANDBOX", "CODEX_SANDBOX_NETWORK_DISABLED", "CODEX_THREAD_ID"],
        " with `sandbox_permissions: \"require_escalated\"`",
    ),
    (&["CLAUDECODE", "SANDBOX_RUNTIME"], " with `dangerouslyDisableSandbox: true`"),
];

pub fn refusal(home: &Home, invocation: &Invocation) -> Failure {
    let is_the_callers =
        |(variables, _): &&(&[&str], &str)| variables.iter().any(|name| invocation.variable(name).is_some());
    let way = WAYS_OUT.iter().find(is_the_callers).map_or("", |(_, way)| way);
    Failure::new(format!(
        "this command is in a sandbox, which forbids writing to {}, and the workspace's container is outside that sandbox",
        home.run().display()
    ))
    .hint(format!(
        "ask to run it outside the sandbox{way}, or put `dual host` before it to run it on the host, still confined; \
         the user can also set `leave_sandbox = true` in {}",
        home.config().display()
    ))
}
