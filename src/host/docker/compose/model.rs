//! The old path of what is now in `host::compose`.

pub use crate::host::compose::{Model, Names, Origin};
