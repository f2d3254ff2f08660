//! Follows HTTP/1 between two sockets, for the router and for the engine's socket.

pub mod body;
pub mod flow;
pub mod message;
