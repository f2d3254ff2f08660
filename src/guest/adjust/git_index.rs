//! Gives a command its copy of the index that the caller's `GIT_INDEX_FILE` names.

use std::fs;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::common::proto::RUNTIME;
use crate::common::proto::adjustments::GitIndex;
use crate::common::sys::processes;

/// Returns the copy's path. Its directory is read-only, because a change to the copy would not reach the caller.
pub fn place(index: &GitIndex) -> io::Result<PathBuf> {
    let all = Path::new(RUNTIME).join(format!("run/.git-indexes-{}", rustix::process::geteuid().as_raw()));
    super::make_directory(&all)?;
    // Each session runs one command at a time, so it needs one directory, which is named after its pid.
    let own = std::process::id() as i32;
    for entry in all.read_dir()? {
        let directory = entry?.path();
        let session = directory.file_name().and_then(|name| name.to_str()?.parse().ok());
        if session.is_some_and(|pid| pid == own || !processes::exists(pid)) {
            match set_mode(&directory, 0o700).and_then(|()| fs::remove_dir_all(&directory)) {
                // Another session has removed it.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                removed => removed?,
            }
        }
    }
    let directory = all.join(own.to_string());
    super::make_directory(&directory)?;
    if let GitIndex::Bytes(bytes) = index {
        super::write(&directory.join("index"), bytes, 0o400)?;
    }
    set_mode(&directory, 0o500)?;
    Ok(directory.join("index"))
}

fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    fs::set_permissions(path, PermissionsExt::from_mode(mode))
}
