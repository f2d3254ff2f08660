//! A workspace's container: what it must be, and the steps that make it so.

pub mod account;
pub mod mounts;
pub mod protection;
