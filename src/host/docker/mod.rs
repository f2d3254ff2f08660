//! Docker from a workspace: the guarded socket, and under `docker = "own"`, each workspace's own names and ports.

mod compose;
mod error;
mod inheritance;
pub mod line;
mod line_socket;
mod names;
pub mod owner;
mod ports;
pub mod proxy;
pub mod publisher;
pub mod stack;

pub use error::{DockerError, Result};

use crate::common::proto::link;

/// For a caller that has no runtime. None is left afterwards, so it may fork.
fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    link::block_on(work).map_err(DockerError::io("start the engine's client"))?
}
