use std::io;
use std::io::ErrorKind::{PermissionDenied, ReadOnlyFilesystem};
use std::path::PathBuf;

use crate::common::model::report::Diagnostic;

pub type Result<T> = std::result::Result<T, StateError>;

/// What one of dual's own files is for, in the words of the error that says that it is damaged.
#[derive(Debug, Clone, Copy)]
pub struct Stored {
    pub says: &'static str,
    /// What happens once the user has removed the file.
    pub without_it: &'static str,
}

#[derive(Debug, thiserror::Error)]
pub enum StateError {
    #[error("cannot {action} {}: {cause}", path.display())]
    Write { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("cannot read {}: {cause}", path.display())]
    Read { path: PathBuf, cause: io::Error },
    #[error("cannot read {}, which says {}: {cause}", path.display(), what.says)]
    Stored { what: Stored, path: PathBuf, cause: io::Error },
    #[error("cannot lock {}: {cause}", path.display())]
    Lock { path: PathBuf, cause: io::Error },
    /// Something else has taken the place of one of dual's own files.
    #[error("cannot {action} {}: it is not a regular file", path.display())]
    Damaged { action: &'static str, path: PathBuf },
    #[error("{} is not a regular file", .0.display())]
    NotAFile(PathBuf),
    #[error("{} is larger than the limit of 1 MiB", .0.display())]
    TooLarge(PathBuf),
    #[error("{}:{line}: the file is not UTF-8", path.display())]
    NotUtf8 { path: PathBuf, line: usize },
    #[error("another command has been getting the container ready for too long")]
    LockTimeout,
    #[error("another command has held the lock on {} for too long", .0.display())]
    Locked(PathBuf),
    #[error("{} was replaced, and dual's own files are reached through it", .0.display())]
    LinkReplaced(PathBuf),
    #[error("DUAL_HOME is `{}`, which is not an absolute path", .0.display())]
    RelativeHome(PathBuf),
    #[error("cannot tell where your home directory is")]
    NoHome,
    #[error("`{0}` cannot be a shim's name")]
    BadShimName(String),
    #[error("{} is there already, and is not a shim", .0.display())]
    NotAShim(PathBuf),
    #[error("there is no shim named `{0}`")]
    NoSuchShim(String),
}

impl StateError {
    pub fn writing(action: &'static str, path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Write { action, path: path.into(), cause }
    }

    /// For a file that dual opens in place, and does not replace.
    pub fn opening(action: &'static str, path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Self {
        move |cause| match path.into() {
            path if path.symlink_metadata().is_ok() && !path.is_file() => Self::Damaged { action, path },
            path => Self::Write { action, path, cause },
        }
    }
}

impl Diagnostic for StateError {
    fn hint(&self) -> Option<String> {
        let hint = match self {
            Self::Write { cause, .. } if [PermissionDenied, ReadOnlyFilesystem].contains(&cause.kind()) => {
                "check that the directory is yours to write; in an agent's sandbox, ask to run `dual up` outside the sandbox"
            }
            Self::Write { .. } => "check that the directory is yours to write, and that the disk has room",
            Self::Read { .. } => "check that the file is there, and that you may read it",
            Self::Stored { what, .. } => {
                return Some(format!("put it back from a backup, or remove it: {}", what.without_it));
            }
            Self::Lock { .. } => "set DUAL_HOME to a directory on a local disk, where files can be locked",
            Self::Damaged { .. } => "remove it; dual makes it again",
            Self::NotAFile(_) => "put a text file there",
            Self::TooLarge(_) => "check that it is the right file, or shorten it",
            Self::NotUtf8 { .. } => "save it as UTF-8",
            Self::LockTimeout | Self::Locked(_) => "let it finish, or end it; a stopped job needs `fg`",
            Self::LinkReplaced(_) => "if you did that, run `dual setup`; if not, put it back first",
            Self::RelativeHome(_) => "set it to a path that starts with /, or unset it",
            Self::NoHome => "set HOME to an absolute path",
            Self::BadShimName(_) => "give a command's bare name, such as `cargo`",
            Self::NotAShim(_) => "move it away, then try again",
            Self::NoSuchShim(_) => "`dual shim list` shows them",
        };
        Some(hint.into())
    }
}
