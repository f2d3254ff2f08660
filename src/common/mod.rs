//! What runs both on the host and in the container.

pub mod command;
pub mod model;
pub mod proto;
pub mod servers;
pub mod sync;
pub mod sys;
