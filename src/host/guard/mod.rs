//! Gathers the facts that the policy needs, and enforces the policy's decision: blocks, asks the user, and writes the
//! audit log.

mod circumstances;
pub mod enforce;
mod host_program;
mod meaning;
pub mod orphans;
#[cfg(test)]
pub mod testing;
pub mod volumes;

pub use circumstances::{Caller, UNROUTED, facts, has_own_things, judge, judge_if_own, judge_with};
pub use meaning::{config_for, config_if_elsewhere};
