//! Finds `$DUAL_HOME`, and knows the path of everything in it. `WorkspaceDir` has those within a workspace's directory.

use std::fs::DirBuilder;
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, OFlags};
use rustix::io::Errno;

use super::{Result, StateError};
use crate::common::model::invocation::Invocation;
use crate::common::model::logs;

#[derive(Debug, Clone)]
pub struct Home {
    pub root: PathBuf,
}

impl Home {
    /// `$DUAL_HOME`, else the installation that this binary is part of, else `~/.dual`. So a
    /// caller that changes HOME keeps its policy and trust.
    pub fn locate(invocation: &Invocation) -> Result<Self> {
        if invocation.variable("DUAL_HOME").is_none()
            && let Some(home) = Self::around_binary()
        {
            return Ok(home);
        }
        Self::for_installing(invocation)
    }

    fn around_binary() -> Option<Self> {
        let binary = std::env::current_exe().ok()?;
        // macOS gives the shim's path, but that lies in the same directory.
        let home = Self { root: binary.parent().filter(|bin| bin.ends_with("bin"))?.parent()?.into() };
        home.snippet("fish").exists().then_some(home)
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

    /// The directory of `agent_script`, and of the `.zshenv` that leads zsh to it.
    pub fn agent_shell(&self) -> PathBuf {
        self.root.join("agent-shell")
    }

    /// The file that keeps the shims first on PATH in a coding agent's shell.
    pub fn agent_script(&self) -> PathBuf {
        self.agent_shell().join("env.sh")
    }

    /// `agent_script` as a value of `BASH_ENV`, which bash expands before use.
    pub fn bash_env(&self) -> String {
        self.agent_script().to_string_lossy().replace('\\', "\\\\").replace('$', "\\$").replace('`', "\\`")
    }

    /// The supervisor's builds.
    pub fn libexec(&self) -> PathBuf {
        self.root.join("libexec")
    }

    /// What can be made again: sockets, locks, logs and caches.
    pub fn run(&self) -> PathBuf {
        self.root.join("run")
    }

    /// All that dual puts in `run`, but for the sockets and the workspaces' directories. An uninstall removes these.
    pub fn run_files(&self) -> Vec<PathBuf> {
        let logs = [self.router_log(), self.clearer_log()].into_iter().flat_map(|log| [logs::older_file(&log), log]);
        let of_router = [self.router_lock(), self.router_ports(), self.focus()];
        logs.chain(of_router).chain([self.write_probe(), self.terminals(), self.name_locks(), self.pauses()]).collect()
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
        self.run().join("sockets")
    }

    pub fn router_socket(&self) -> PathBuf {
        self.sockets().join("router.sock")
    }

    /// Held by the router for as long as it takes callers.
    pub fn router_lock(&self) -> PathBuf {
        self.run().join("router.lock")
    }

    pub fn router_log(&self) -> PathBuf {
        self.run().join("router.log")
    }

    /// The clearers of all removed worktrees write to this log.
    pub fn clearer_log(&self) -> PathBuf {
        self.run().join("clearer.log")
    }

    /// The numbers that the router has given to ports.
    pub fn router_ports(&self) -> PathBuf {
        self.run().join("ports.json")
    }

    pub fn terminals(&self) -> PathBuf {
        self.run().join("terminals")
    }

    pub fn focus(&self) -> PathBuf {
        self.run().join("focus.json")
    }

    pub fn name_locks(&self) -> PathBuf {
        self.run().join("name-locks")
    }

    /// The notes of containers that are paused for a copy of their volumes.
    pub fn pauses(&self) -> PathBuf {
        self.run().join("pauses")
    }

    pub fn start_lock(&self) -> PathBuf {
        self.sockets().join("start.lock")
    }

    pub fn trust(&self) -> PathBuf {
        self.root.join("trust")
    }

    pub fn checkouts(&self) -> PathBuf {
        self.root.join("checkouts")
    }

    pub fn checkout_file(&self, checkout_id: &str) -> PathBuf {
        self.checkouts().join(format!("{checkout_id}.json"))
    }

    /// An empty file, which says that the migrations have run to their end.
    pub fn migrated(&self) -> PathBuf {
        self.checkouts().join("migrated")
    }

    pub fn workspaces(&self) -> PathBuf {
        self.root.join("workspaces")
    }

    pub fn workspace_file(&self, workspace_id: &str, extension: &str) -> PathBuf {
        self.workspaces().join(format!("{workspace_id}.{extension}"))
    }

    pub fn private_home(&self, workspace_id: &str) -> PathBuf {
        self.root.join("homes").join(workspace_id)
    }

    pub fn pods(&self) -> PathBuf {
        self.root.join("pods")
    }

    pub fn pod_file(&self, workspace_id: &str) -> PathBuf {
        self.pods().join(format!("{workspace_id}.json"))
    }

    pub fn installation_number(&self) -> PathBuf {
        self.pods().join("installation")
    }

    pub fn names(&self) -> PathBuf {
        self.root.join("names.json")
    }

    pub fn claims(&self) -> PathBuf {
        self.root.join("docker-names.json")
    }

    pub fn links(&self) -> PathBuf {
        self.root.join("links.json")
    }

    pub fn shim_list(&self) -> PathBuf {
        self.root.join("shims.json")
    }

    pub fn audit_log(&self) -> PathBuf {
        self.root.join("audit.jsonl")
    }

    pub fn older_audit_log(&self, age: usize) -> PathBuf {
        self.root.join(format!("audit.{age}.jsonl"))
    }

    pub fn audit_lock(&self) -> PathBuf {
        self.root.join("audit.lock")
    }

    /// What the agents' settings files held before the hook was added to them.
    pub fn agent_hooks(&self) -> PathBuf {
        self.root.join("agent-hooks")
    }

    /// The compose files that a stack needs once dual is uninstalled.
    pub fn stacks(&self) -> PathBuf {
        self.root.join("stacks")
    }

    /// `man` looks in `share/man` beside each directory on PATH.
    pub fn manual_pages(&self) -> PathBuf {
        self.root.join("share/man/man1")
    }

    /// The files that decide which commands run, and where. A container must not be able to change them.
    pub fn own_files(&self) -> [PathBuf; 11] {
        [
            self.bin(),
            self.binary(),
            self.config(),
            self.trust(),
            self.checkouts(),
            self.workspaces(),
            self.libexec(),
            self.shim_list(),
            self.snippet("sh"),
            self.snippet("fish"),
            self.audit_log(),
        ]
    }
}

pub fn user_home() -> Result<PathBuf> {
    let home = directories::BaseDirs::new().map(|directories| directories.home_dir().components().collect::<PathBuf>());
    home.filter(|home| home.is_absolute()).ok_or(StateError::NoHome)
}
