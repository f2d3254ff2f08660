//! What passes between a shim and the supervisor, the same on `direct` and `stream`, and the link that
//! carries it on `stream`.
//!
//! The supervisor speaks first, with its `Greeting`. The shim asks for nothing before that. So until then the shim
//! knows that no command has started, and may safely try again.

pub mod adjustments;
pub mod calls;
pub mod copier;
mod findings;
pub mod frames;
pub mod link;
mod message;
mod relay;

pub use findings::{Finding, LimitReached, PortNotice};
pub use frames::Framed;
pub use message::*;
pub use relay::{End, Reading, Relay};

/// The directory with dual's own files in a container. A shim knows from its existence that it runs in a container.
pub const RUNTIME: &str = "/.dual-runtime";
/// The first argument that makes the binary a supervisor.
pub const SUPERVISE: &str = "__supervise";
/// How many sockets one `SessionRequest::Sockets` brings.
pub const SOCKETS_AT_ONCE: u32 = 32;

pub fn is_in_container() -> bool {
    std::path::Path::new(RUNTIME).exists()
}
