//! The two ends of a command that runs on the other side of a connection. The caller is the shim on the host, or a stub
//! in the container. The runner is a session of the supervisor, or the host's session for a call.

pub mod caller;
pub mod runner;
