//! Docker and Podman, through Docker's API. bollard stays in here: callers see plain blocking
//! functions, and no thread is started.

mod api;
mod archive;
mod attached;
mod cli;
mod client;
mod container;
mod create;
mod demuxer;
mod endpoint;
mod exec;
mod facts;
mod features;
pub mod host_image;
mod image;
pub mod inventory;
pub mod login;
mod own;
mod platform;
mod root;
mod run_options;
mod service;
mod shares;
mod states;
pub mod supervisor;
mod version;

pub use api::{Api, Reply};
pub use archive::Archive;
pub use attached::Attached;
pub use client::{Engine, without_wrapping};
pub use container::record;
pub use create::hostname;
pub use demuxer::{ExecDemuxer, Piece};
pub use exec::{Exec, ExecRequest, ExecState};
pub use own::Docker;
pub use root::END_WITH_INPUT;
pub use service::Service;
