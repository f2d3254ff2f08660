//! What is particular to each coding agent.

pub mod settings;
