//! Directories that a command can write in the container as it could on the host, though they are
//! not the host's. What it leaves there would be lost without a word.

use std::path::{Path, PathBuf};

use crate::common::model::invocation::Invocation;
use crate::common::model::record::{Kind, Record};
use crate::common::model::report::{self, Failure};
use crate::host::state::user_home;

const SCRATCH: [&str; 4] = ["/tmp", "/var/tmp", "/dev/shm", "/run/lock"];

pub fn directories(record: &Record, invocation: &Invocation) -> Vec<PathBuf> {
    let (spec, home) = (&record.spec, user_home().unwrap_or_default());
    // A private HOME is meant to differ, but not the way from it to the workspace.
    let parents = spec.workspace.ancestors().skip(1).filter(|parent| *parent != home && spec.kind != Kind::Attached);
    let all = SCRATCH.into_iter().map(Path::new).chain(invocation.path_variable("TMPDIR")).chain(parents);
    let is_unshared = |path: &&Path| {
        spec.mount_at(path).is_none_or(|mount| !mount.read_only && !spec.shares(path))
            || record.engines_own.iter().any(|own| own == path)
    };
    let mut directories: Vec<PathBuf> = all.filter(is_unshared).map(Into::into).collect();
    directories.sort();
    directories.dedup();
    directories
}

/// Whether the file lies directly in one of the directories that everyone may write.
pub fn is_scratch(file: &Path) -> bool {
    file.parent().is_some_and(|directory| SCRATCH.iter().any(|scratch| directory == Path::new(scratch)))
}

/// `written` is what the supervisor found in those directories.
pub fn warn(written: &[PathBuf], record: &Record) {
    // A mount point and the way to one are not the command's work.
    let is_mounted = |path: &Path| record.spec.mounts.iter().any(|mount| mount.target.starts_with(path));
    let mut lost = written.iter().filter(|path| !is_mounted(path) && path.parent().is_some_and(Path::is_dir));
    let Some(first) = lost.next() else { return };
    let more = match lost.count() {
        0 => "was".into(),
        count => format!("and {count} more were"),
    };
    let directory = first.parent().unwrap_or(first).display();
    let next = match record.spec.kind {
        Kind::Attached => format!("write in the workspace instead, or mount {directory} in that container"),
        _ if record.spec.synced.is_some() => "write in the workspace instead, as nothing else is synced".into(),
        _ if record.engines_own.iter().any(|own| first.starts_with(own)) => {
            format!("write in the workspace instead, or share {directory} with the engine's machine")
        }
        _ => format!("to share {directory}, add it to `mounts` in .dual.toml; `dual run` reaches what is there now"),
    };
    report::warn(
        Failure::new(format!("{} {more} written in the container, and not on the host", first.display())).hint(next),
    );
}
