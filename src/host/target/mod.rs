//! Where commands run.

pub mod docker;
