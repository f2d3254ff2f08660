//! Where commands run.

pub mod bundle;
pub mod docker;
