//! The two ends of a command that runs on the other side of a connection.

pub mod caller;
pub mod runner;
