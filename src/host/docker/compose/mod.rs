//! Gives a compose line the workspace's own project.

pub mod files;
