//! What a choice needs before it can start, and whether this machine has it.

use std::collections::BTreeSet;
use std::fmt;
use std::io::ErrorKind;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::common::model::invocation::Invocation;
use crate::common::proto::link;
use crate::host::broker::port_holder;
use crate::host::daemon::router::RouterClient;
use crate::host::engine::Client;
use crate::host::state::{Home, programs};
use crate::host::target::docker::cli;
use crate::host::target::machine::{OnHost, is_the_engines};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Requirement {
    /// A file that was found to be missing, named as the user should see it.
    File(String),
    /// A variable that was found to have no value.
    Variable(String),
    /// A mount's source or a device.
    Mount(PathBuf),
    /// A network or a volume that compose does not make: its kind, and its name.
    External(&'static str, String),
    /// A port that a container publishes on the host.
    Port(u16),
    DockerCli,
    BuildKit,
    Compose,
    DevcontainerCli,
    Gpu,
}

impl Requirement {
    /// `None` if the file is there.
    pub fn file(path: &Path, root: &Path) -> Option<Self> {
        (!path.exists()).then(|| Self::File(path.strip_prefix(root).unwrap_or(path).display().to_string()))
    }
}

/// A clause that follows "once" or "until".
impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => write!(f, "{path} exists"),
            Self::Variable(name) => write!(f, ".env sets {name}"),
            Self::Mount(path) => write!(f, "{}, which it mounts, exists", path.display()),
            Self::External(kind, name) => write!(f, "the external {kind} {name} exists"),
            Self::Port(port) => write!(f, "port {port} is free (`lsof -i :{port}` names the program that has it)"),
            Self::DockerCli => f.write_str("the docker CLI is installed"),
            Self::BuildKit => {
                f.write_str("docker has BuildKit, which its Dockerfile needs (install the buildx plugin)")
            }
            Self::Compose => f.write_str("Docker Compose is installed"),
            Self::DevcontainerCli => f.write_str(
                "the devcontainer CLI, which builds its features, is installed \
                 (`cd / && npm install -g @devcontainers/cli`)",
            ),
            Self::Gpu => f.write_str("the NVIDIA Container Toolkit, which `--gpus` needs, is installed"),
        }
    }
}

/// Looks at this machine on behalf of the project at `root`.
pub struct Probe<'a> {
    pub home: &'a Home,
    pub root: &'a Path,
    pub invocation: &'a Invocation,
    pub has_engine: bool,
    pub is_engine_local: bool,
}

impl Probe<'_> {
    /// What cannot be found out counts as met.
    pub fn unmet<'r>(&self, requirements: impl Iterator<Item = &'r Requirement>) -> BTreeSet<Requirement> {
        let distinct: BTreeSet<&Requirement> = requirements.collect();
        distinct.into_iter().filter(|requirement| !self.is_met(requirement)).cloned().collect()
    }

    fn is_met(&self, requirement: &Requirement) -> bool {
        let has_cli = || self.find("docker").or_else(|| self.find("podman")).is_some();
        match requirement {
            Requirement::File(_) | Requirement::Variable(_) => false,
            Requirement::Mount(path) => path.exists() || is_the_engines(path, self.is_engine_local, OnHost::at(path)),
            Requirement::External(kind, name) => self.engine_has(kind, name),
            Requirement::Port(port) => self.can_publish(*port),
            Requirement::DevcontainerCli => self.find("devcontainer").is_some(),
            Requirement::Gpu if self.is_engine_local => {
                ["nvidia-ctk", "nvidia-container-runtime-hook"].iter().any(|name| self.find(name).is_some())
            }
            Requirement::Gpu => true,
            // These tools come with the engine that the user is told to install.
            _ if !self.has_engine && !has_cli() => true,
            Requirement::DockerCli => has_cli(),
            Requirement::BuildKit => self.output("docker build --help").is_none_or(|help| help.contains("--secret")),
            Requirement::Compose => ["docker compose", "docker-compose", "podman compose", "podman-compose"]
                .iter()
                .any(|program| self.output(&format!("{program} version")).is_some()),
        }
    }

    fn find(&self, name: &str) -> Option<PathBuf> {
        let path = cli::host_path(self.home, self.root, self.invocation);
        let on_host = Invocation { environment: vec![("PATH".into(), path)], ..Invocation::default() };
        programs::real(name.as_ref(), &on_host).next()
    }

    fn output(&self, line: &str) -> Option<String> {
        let words: Vec<&str> = line.split(' ').collect();
        output(&self.find(words[0])?, &words[1..])
    }

    fn engine_has(&self, kind: &str, name: &str) -> bool {
        let is_name = name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c));
        let (true, Ok(engine)) = (self.has_engine && is_name, Client::find(self.invocation)) else { return true };
        !matches!(link::block_on(engine.get(&format!("/{kind}s/{name}"))), Ok(Ok(None)))
    }

    /// The router shares a port among workspaces, and the project's own container may be running already.
    fn can_publish(&self, port: u16) -> bool {
        if !TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_err_and(|error| error.kind() == ErrorKind::AddrInUse) {
            return true;
        }
        let is_ours = async {
            let started_in = port_holder::directories(self.home, port, self.invocation).await;
            started_in.is_ok_and(|found| found.iter().flatten().any(|directory| directory.starts_with(self.root)))
                || RouterClient::new(self.home).holds(port).await.unwrap_or(false)
        };
        link::block_on(is_ours).unwrap_or(true)
    }
}

/// Runs a program in `/`, because the project's files could make a version manager download something or run code.
pub fn output(program: &Path, arguments: &[&str]) -> Option<String> {
    let mut command = Command::new(program);
    let output = command.args(arguments).current_dir("/").stdin(Stdio::null()).output().ok()?;
    if output.status.success() { Some(String::from_utf8_lossy(&output.stdout).into()) } else { None }
}
