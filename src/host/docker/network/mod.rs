//! How a workspace and its stack reach each other.
//!
//! The workspace's container joins the stack's own networks, where the engine's DNS gives it the services' names. In the
//! other direction, the publisher listens on those networks' bridges for the workspace's ports.

pub mod callers;
pub mod gateway;
pub mod host_name;
pub mod joining;
mod relay;
mod service_names;
mod survey;

pub use survey::{network_names, siblings_with_networks_of};
