//! The targets that an engine has: a container of dual's own, an attached container and a compose service. Callers see
//! plain blocking functions, and no thread is started.

mod archive;
mod attached;
pub mod cli;
mod container;
pub mod copier;
mod create;
mod engine;
mod exec;
mod facts;
mod features;
pub mod gateway;
mod helper;
pub mod host_image;
mod hostname;
mod image;
pub mod inventory;
pub mod labels;
mod limits;
pub mod login;
mod mount_points;
pub mod networks;
mod own;
mod platform;
pub mod probe;
mod remote_user;
mod requests;
mod root;
mod run_options;
mod service;
pub mod services;
mod shares;
pub mod site;
pub mod socket_container;
pub mod supervisor;

pub use archive::Archive;
use attached::Attached;
pub use container::record;
pub use engine::Engine;
pub use exec::container_end::ContainerEnd;
pub use exec::{Exec, ExecRequest, ExecState};
pub use hostname::hostname;
use own::Docker;
pub use root::END_WITH_INPUT;
use service::Service;
