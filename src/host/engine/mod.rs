//! The one client of the engine, which is Docker, or Podman through Docker's API.
//!
//! `Client` is asynchronous and never blocks its runtime. `target::docker::Engine` runs its requests to their end for
//! callers that have no runtime. Only the API's data types come from bollard.

mod client;
mod demuxer;
mod discovery;
mod endpoint;
mod error;
mod image_name;
mod request;
mod version;

pub use client::{Client, Reply};
pub use demuxer::{ExecDemuxer, Piece};
pub use discovery::possible_sockets;
pub use error::{EngineError, IfFound, Result, without_wrapping};
pub use image_name::with_tag;
pub use request::EngineRequest;
