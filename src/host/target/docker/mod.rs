//! The container engine, through Docker's API. tokio and bollard stay in here: callers see plain
//! blocking functions, and no thread is started.

pub mod archive;
mod attach;
mod client;
mod create;
mod endpoint;
mod ensure;
mod exec;
pub mod facts;
pub mod host_image;
mod image;
pub mod inventory;

pub use client::Engine;
pub use ensure::{best_transport, dial_supervisor, ensure, is_current};
pub use exec::{Exec, ExecRequest, ExecState};
