//! Where things are.

use std::fs::DirBuilder;
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{Access, OFlags};
use rustix::io::Errno;

use super::lock::{Lock, Mode};
use super::{Result, StateError};
use crate::common::model::invocation::Invocation;

const LISTS_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, Clone)]
pub struct Home {
    pub root: PathBuf,
}

impl Home {
    /// `$DUAL_HOME`, else the installation that this binary is part of, else `~/.dual`. So a
    /// caller that changes HOME keeps its policy and trust.
    pub fn locate(invocation: &Invocation) -> Result<Self> {
        let around_binary = || {
            let binary = std::env::current_exe().ok()?;
            // macOS gives the shim's path, but that lies in the same directory.
            let home = Self { root: binary.parent().filter(|bin| bin.ends_with("bin"))?.parent()?.into() };
            home.snippet("fish").exists().then_some(home)
        };
        match invocation.variable("DUAL_HOME").is_none().then(around_binary).flatten() {
            Some(home) => Ok(home),
            None => Self::for_installing(invocation),
        }
    }

    /// `$DUAL_HOME`, else `~/.dual`.
    pub fn for_installing(invocation: &Invocation) -> Result<Self> {
        match invocation.variable("DUAL_HOME").map(Path::new) {
            Some(root) if root.is_absolute() => Ok(Self { root: root.components().collect() }),
            Some(root) => Err(StateError::RelativeHome(root.into())),
            None => Ok(Self { root: user_home()?.join(".dual") }),
        }
    }

    pub fn bin(&self) -> PathBuf {
        self.root.join("bin")
    }

    pub fn binary(&self) -> PathBuf {
        self.root.join("bin/dual")
    }

    pub fn config(&self) -> PathBuf {
        self.root.join("config.toml")
    }

    /// The file that puts the shims on PATH: `sh` or `fish`.
    pub fn snippet(&self, language: &str) -> PathBuf {
        self.root.join(format!("env.{language}"))
    }

    /// The supervisor's builds.
    pub fn libexec(&self) -> PathBuf {
        self.root.join("libexec")
    }

    pub fn run(&self) -> PathBuf {
        self.root.join("run")
    }

    /// An empty file, which `forbids_writing` opens.
    pub fn write_probe(&self) -> PathBuf {
        self.run().join("writable")
    }

    /// Whether this process is denied writing under `run`, which is the one sign that every agent's sandbox gives. A
    /// full disk is no denial. It takes a real `open`, because `access` knows nothing of Landlock.
    pub fn forbids_writing(&self) -> bool {
        let attempt = || -> io::Result<()> {
            if let Err(error) = rustix::fs::access(self.run(), Access::WRITE_OK) {
                if error != Errno::NOENT {
                    return Err(error.into());
                }
                DirBuilder::new().recursive(true).mode(0o700).create(self.run())?;
            }
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::NONBLOCK | OFlags::CLOEXEC;
            Ok(rustix::fs::open(self.write_probe(), flags, rustix::fs::Mode::RUSR | rustix::fs::Mode::WUSR)
                .map(drop)?)
        };
        attempt()
            .is_err_and(|error| matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem))
    }

    pub fn sockets(&self) -> PathBuf {
        self.root.join("run/sockets")
    }

    pub fn router_socket(&self) -> PathBuf {
        self.sockets().join("router.sock")
    }

    pub fn router_log(&self) -> PathBuf {
        self.root.join("run/router.log")
    }

    pub fn terminals(&self) -> PathBuf {
        self.root.join("run/terminals")
    }

    pub fn trust(&self) -> PathBuf {
        self.root.join("trust")
    }

    pub fn last_trusted(&self) -> PathBuf {
        self.root.join("workspaces")
    }

    /// What decides which commands run, and where.
    pub fn own_files(&self) -> [PathBuf; 10] {
        let (sh, fish, log) = (self.snippet("sh"), self.snippet("fish"), self.root.join("audit.jsonl"));
        [
            self.bin(),
            self.binary(),
            self.config(),
            self.trust(),
            self.last_trusted(),
            self.libexec(),
            super::shims::list_file(self),
            sh,
            fish,
            log,
        ]
    }

    /// Held while a list that all workspaces share is read and written again.
    pub(super) fn lock_lists(&self) -> Result<Lock> {
        Lock::on_directory(&self.run())?.take(Mode::Exclusive, LISTS_TIMEOUT)
    }

    pub fn private_home(&self, workspace_id: &str) -> PathBuf {
        self.root.join("homes").join(workspace_id)
    }
}

pub fn user_home() -> Result<PathBuf> {
    let home = directories::BaseDirs::new().map(|directories| directories.home_dir().components().collect::<PathBuf>());
    home.filter(|home| home.is_absolute()).ok_or(StateError::NoHome)
}
