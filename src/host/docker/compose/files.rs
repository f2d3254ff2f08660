//! The old path of what is now in `host::compose`.

pub use crate::host::compose::{PROJECT_NAME_FLAGS as PROJECT_NAME, project_name};
