//! Paths as text. No I/O happens here.

use std::path::{Component, Path, PathBuf};

/// The path with each `..` taken as the shell's `cd` takes it, whatever symlinks are on the way.
pub fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for component in path.components() {
        if component == Component::ParentDir {
            plain.pop();
        } else {
            plain.push(component);
        }
    }
    plain
}
