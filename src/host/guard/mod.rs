//! Decides on a command in its circumstances, asks where the policy says so, and keeps the record.

mod circumstances;
pub mod enforce;
mod host_program;

pub use circumstances::{Caller, UNROUTED, judge, judge_if_own};
