//! Decides on a command in its circumstances, asks where the policy says so, and keeps the record.

mod circumstances;
pub mod enforce;
pub mod env_file;
mod host_program;
pub mod orphans;
pub mod volumes;

pub use circumstances::{Caller, UNROUTED, facts, judge, judge_if_own, judge_with};
