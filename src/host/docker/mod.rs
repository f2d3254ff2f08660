//! Docker from a workspace: the guarded socket, and under `docker = "own"`, each workspace's own names and ports.

mod advice;
mod alternatives;
mod compose;
pub mod copy;
mod error;
pub mod fixed_ports;
mod images;
mod inheritance;
pub mod line;
mod line_socket;
mod names;
mod network;
pub mod owner;
mod ports;
pub mod proxy;
pub mod publisher;
pub mod restart;
mod socket_mounts;
pub mod stack;
mod stack_socket;
mod steps;
mod writers;

pub use error::{DockerError, Result};

use std::time::{Duration, Instant};

use crate::common::proto::link;
use crate::host::state::lock::{Lock, Mode};

/// How long another workspace may take to make or start something.
const LOCK_TIMEOUT: Duration = Duration::from_secs(60);

/// Waits for the lock without delaying the process's other requests.
async fn take(lock: Lock, mode: Mode) -> Result<Lock> {
    let deadline = Instant::now() + LOCK_TIMEOUT;
    while !lock.try_take(mode)? {
        if Instant::now() > deadline {
            return Err(lock.timed_out().into());
        }
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    Ok(lock)
}

/// Runs the work for a caller that has no runtime. No runtime is left afterwards, so the caller may fork.
fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    link::block_on(work).map_err(DockerError::io("start the engine's client"))?
}
