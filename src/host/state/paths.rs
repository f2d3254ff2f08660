//! Paths as a settings file has them.

use std::path::{Component, Path, PathBuf};

/// A path as written in a file in `base`: absolute, and without `.` or `..`.
pub fn resolve(base: &Path, written: &str) -> PathBuf {
    let joined = match (Path::new(written).strip_prefix("~"), crate::host::state::user_home()) {
        (Ok(rest), Ok(home)) => home.join(rest),
        _ => base.join(written),
    };
    let mut path = PathBuf::new();
    for component in joined.components() {
        if component == Component::ParentDir {
            path.pop();
        } else {
            path.push(component);
        }
    }
    path
}
