//! One snapshot of how dual was called.

use std::ffi::{OsStr, OsString};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::common::model::report::Diagnostic;
use crate::common::sys::limits;

/// The variables that select an engine.
pub const ENGINE_VARIABLES: [&str; 5] =
    ["DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_TLS", "DOCKER_TLS_VERIFY", "DOCKER_CERT_PATH"];

#[derive(Debug, Clone, Default)]
pub struct Invocation {
    /// Never empty.
    pub argv: Vec<OsString>,
    pub environment: Vec<(OsString, OsString)>,
    /// The physical directory; `None` when it has been deleted.
    pub directory: Option<PathBuf>,
    pub umask: u16,
    /// The address of the workspace's own engine. dual uses it in place of the one that the environment selects,
    /// while the command still gets that environment.
    pub engine: Option<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("the current directory no longer exists")]
pub struct DirectoryGone;

impl Diagnostic for DirectoryGone {
    fn hint(&self) -> Option<String> {
        Some("`cd` into it again, or into another".into())
    }
}

impl Invocation {
    pub fn capture(mut argv: Vec<OsString>) -> Self {
        if argv.is_empty() {
            argv.push("dual".into());
        }
        Self {
            argv,
            environment: std::env::vars_os().collect(),
            directory: std::env::current_dir().ok(),
            umask: limits::umask(),
            engine: None,
        }
    }

    /// Another command, called in the same circumstances.
    pub fn with_argv(&self, argv: Vec<OsString>) -> Self {
        Self { argv, ..self.clone() }
    }

    /// Makes a program that dual starts use the workspace's own engine too.
    pub fn aim_at_engine(&self, command: &mut Command) {
        if let Some(address) = &self.engine {
            ENGINE_VARIABLES.iter().fold(command, Command::env_remove).env("DOCKER_HOST", address);
        }
    }

    /// argv[0]'s whole file name, so `python3.12` keeps its dot.
    pub fn name(&self) -> &OsStr {
        Path::new(&self.argv[0]).file_name().unwrap_or(&self.argv[0])
    }

    pub fn arguments(&self) -> &[OsString] {
        &self.argv[1..]
    }

    /// A variable that is set and not empty.
    pub fn variable(&self, name: &str) -> Option<&OsStr> {
        let (_, value) = self.environment.iter().find(|(key, _)| key == name)?;
        (!value.is_empty()).then_some(value)
    }

    pub fn text_variable(&self, name: &str) -> Option<&str> {
        self.variable(name)?.to_str()
    }

    pub fn path_variable(&self, name: &str) -> Option<&Path> {
        self.variable(name).map(Path::new).filter(|path| path.is_absolute())
    }

    pub fn search_path(&self) -> Vec<PathBuf> {
        std::env::split_paths(self.variable("PATH").unwrap_or("/usr/local/bin:/usr/bin:/bin".as_ref())).collect()
    }

    pub fn working_directory(&self) -> Result<&Path, DirectoryGone> {
        self.directory.as_deref().ok_or(DirectoryGone)
    }

    /// `$PWD`, where it is another way to the current directory.
    pub fn logical_directory(&self) -> Option<&Path> {
        let (logical, physical) = (self.path_variable("PWD")?, self.directory.as_deref()?);
        (logical != physical && inode(logical)? == inode(physical)?).then_some(logical)
    }
}

/// Device and inode: equal for two names of one file.
pub fn inode(path: &Path) -> Option<(u64, u64)> {
    path.metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()))
}

/// `NAME=value`, as exec takes it.
pub fn assignment(name: &OsStr, value: &OsStr) -> OsString {
    [name, value].join(OsStr::new("="))
}
