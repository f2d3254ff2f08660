//! Runs a decided command: on the host, or in the container over a transport.

pub mod broker;
pub mod browser;
pub mod calls;
mod dev_commands;
pub mod docker_bin;
mod editors;
mod environment;
mod error;
mod git_index;
pub mod host;
mod hosts;
pub mod ignored_files;
mod image;
mod job;
pub mod last_round;
pub mod loop_detector;
mod notice;
mod outside;
mod plain;
mod prepare;
pub mod publisher;
pub mod root;
pub mod route;
pub mod router;
pub mod servers;
pub mod services;
mod session;
mod setup;
mod siblings_virtualenv;
mod ssh;
pub mod sync;
pub mod transport;
mod unshared;
mod virtualenv;

pub use error::{Result, RunError};
