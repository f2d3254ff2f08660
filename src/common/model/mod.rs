//! The data that every part shares.

pub mod dev_container;
pub mod environment;
pub mod grants;
pub mod invocation;
pub mod logs;
pub mod observation;
pub mod record;
pub mod remote;
pub mod report;
pub mod settings;
