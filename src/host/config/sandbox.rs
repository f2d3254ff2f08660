//! Keeps a command in its caller's sandbox, such as a coding agent's. A container would have none of its limits.

use crate::common::model::invocation::Invocation;
use crate::common::model::report::Failure;
use crate::host::agents;
use crate::host::state::Home;

pub fn refusal(home: &Home, invocation: &Invocation) -> Failure {
    let way = agents::sandbox::way_out(invocation);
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
