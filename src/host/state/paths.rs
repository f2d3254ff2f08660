//! Paths as a settings file has them.

use std::path::{Path, PathBuf};

use crate::common::model::path::without_dots;

/// The most symlinks that the kernel follows in one path.
const MAX_LINKS: usize = 40;

/// A path as written in a file in `base`: absolute, and without `.` or `..`.
pub fn resolve(base: &Path, written: &str) -> PathBuf {
    without_dots(&absolute(base, written))
}

/// Like `resolve`, but keeps each `..`.
pub fn absolute(base: &Path, written: &str) -> PathBuf {
    match (Path::new(written).strip_prefix("~"), crate::host::state::user_home()) {
        (Ok(rest), Ok(home)) => home.join(rest),
        _ => base.join(written),
    }
}

/// The file that a write to an absolute path would reach through symlinks. Neither it nor its directory need exist.
pub fn followed(path: &Path) -> PathBuf {
    let mut path = path.to_path_buf();
    for _ in 0..MAX_LINKS {
        let Some(existing) = path.ancestors().find(|part| part.symlink_metadata().is_ok()) else { break };
        let rest = path.components().skip(existing.components().count());
        if let Ok(real) = existing.canonicalize() {
            return without_dots(&real.components().chain(rest).collect::<PathBuf>());
        }
        let Ok(target) = existing.read_link() else { break };
        path = existing.with_file_name(target).components().chain(rest).collect();
    }
    path
}
