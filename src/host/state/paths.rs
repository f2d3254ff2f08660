//! Paths as a settings file has them.

use std::path::{Path, PathBuf};

use crate::common::model::path::without_dots;

/// A path as written in a file in `base`: absolute, and without `.` or `..`.
pub fn resolve(base: &Path, written: &str) -> PathBuf {
    let joined = match (Path::new(written).strip_prefix("~"), crate::host::state::user_home()) {
        (Ok(rest), Ok(home)) => home.join(rest),
        _ => base.join(written),
    };
    without_dots(&joined)
}
