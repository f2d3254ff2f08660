//! The agent hook's path to `host::compose::env_file`.

pub use crate::host::compose::env_file::read;
