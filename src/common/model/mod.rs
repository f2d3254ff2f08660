//! The data that every part shares.

pub mod backend;
pub mod dev_container;
pub mod environment;
pub mod file_id;
pub mod grants;
pub mod invocation;
pub mod localhost;
pub mod logs;
pub mod mount;
pub mod observation;
pub mod path;
pub mod readiness;
pub mod record;
pub mod remote;
pub mod remote_user;
pub mod report;
pub mod settings;
pub mod spec;
