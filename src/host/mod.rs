//! What runs on the host.

pub mod agents;
pub mod broker;
pub mod calls;
pub mod cli;
pub mod compose;
pub mod config;
pub mod daemon;
pub mod docker;
pub mod engine;
pub mod guard;
pub mod hook;
pub mod http;
pub mod policy;
pub mod router;
pub mod run;
pub mod shim;
pub mod state;
pub mod sync;
pub mod target;
pub mod workspace;
