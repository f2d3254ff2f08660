//! What runs both on the host and in the container.

pub mod model;
pub mod proto;
pub mod sys;
