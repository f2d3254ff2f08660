//! What passes between a shim and the supervisor, the same on `direct` and `stream`, and the link that
//! carries it on `stream`.
//!
//! The supervisor speaks first, with `Hello`. The shim asks for nothing before it has heard that,
//! so until then it knows that no command has started, and is free to try another way.

pub mod adjustments;
pub mod calls;
mod findings;
pub mod frames;
pub mod link;
mod message;
mod relay;

pub use findings::{Finding, PortNotice};
pub use frames::Framed;
pub use message::*;
pub use relay::{End, Reading, Relay};

/// Where a container has dual's own files. That it exists tells a shim that it is inside.
pub const RUNTIME: &str = "/.dual-runtime";
/// The first argument that makes the binary a supervisor.
pub const SUPERVISE: &str = "__supervise";
/// How many sockets the answer to `SessionRequest::Sockets` brings.
pub const SOCKETS_AT_ONCE: u32 = 32;

pub fn is_in_container() -> bool {
    std::path::Path::new(RUNTIME).exists()
}
