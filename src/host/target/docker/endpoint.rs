//! Which engine: the one the docker CLI would use, else the first of the usual sockets that answers.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::net::{TcpStream, ToSocketAddrs};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use serde_json::Value;

use crate::common::model::invocation::Invocation;
use crate::common::sys::process;
use crate::host::state::programs;
use crate::host::state::text;
use crate::host::state::{files, sha256, user_home};
use crate::host::target::{Result, TargetError};

const DEFAULT_SOCKET: &str = "/var/run/docker.sock";

#[derive(Debug)]
pub struct Endpoint {
    /// As `DOCKER_HOST` would have it.
    pub address: String,
    /// The docker CLI would not find it unless told.
    pub is_guessed: bool,
    way: Way,
}

#[derive(Debug)]
enum Way {
    Socket(PathBuf),
    Tcp(String),
    /// TLS and ssh go through the docker CLI, which knows the user's keys and settings.
    Cli {
        docker: PathBuf,
        stderr_file: File,
    },
}

impl Endpoint {
    pub fn find(invocation: &Invocation) -> Result<Self> {
        if let Some(address) = &invocation.engine {
            return Ok(Self { is_guessed: true, ..Self::at(address, false, invocation)? });
        }
        if let Some(address) = invocation.text_variable("DOCKER_HOST") {
            let has_tls = ["DOCKER_TLS_VERIFY", "DOCKER_TLS"].iter().any(|name| invocation.variable(name).is_some());
            return Self::at(address, has_tls, invocation);
        }
        if let Some((address, has_tls)) = context(invocation)? {
            return Self::at(&address, has_tls, invocation);
        }
        let answering = usual_sockets(invocation).into_iter().find(|socket| UnixStream::connect(socket).is_ok());
        let socket = answering.unwrap_or_else(|| DEFAULT_SOCKET.into());
        Ok(Self {
            address: format!("unix://{}", socket.display()),
            is_guessed: socket != Path::new(DEFAULT_SOCKET),
            way: Way::Socket(socket),
        })
    }

    fn at(address: &str, has_tls: bool, invocation: &Invocation) -> Result<Self> {
        let way = match address.split_once("://").unwrap_or(("tcp", address)) {
            ("unix", path) => Way::Socket(path.into()),
            ("tcp", host) if !has_tls => {
                let host = host.trim_end_matches('/');
                Way::Tcp(if host.ends_with(']') || !host.contains(':') { format!("{host}:2375") } else { host.into() })
            }
            ("tcp" | "ssh", _) => Way::Cli {
                docker: programs::real("docker".as_ref(), invocation)
                    .next()
                    .ok_or_else(|| TargetError::NoCli(format!("the engine at {address}")))?,
                stderr_file: tempfile::tempfile().map_err(TargetError::io("make a temporary file"))?,
            },
            _ => return Err(TargetError::BadAddress(address.into())),
        };
        Ok(Self { address: address.into(), is_guessed: false, way })
    }

    pub fn is_socket(&self) -> bool {
        matches!(self.way, Way::Socket(_))
    }

    /// Whether its address alone leads to it, on this machine.
    pub fn is_local(&self) -> bool {
        self.is_on_this_machine() && !matches!(self.way, Way::Cli { .. })
    }

    pub fn is_on_this_machine(&self) -> bool {
        let host = self.address.rsplit(['/', '@']).find(|part| !part.is_empty()).unwrap_or_default();
        self.is_socket() || ["localhost", "127.", "[::1]"].iter().any(|name| host.starts_with(name))
    }

    pub fn dial(&self) -> io::Result<OwnedFd> {
        match &self.way {
            Way::Socket(path) => Ok(UnixStream::connect(path)?.into()),
            Way::Tcp(host) => {
                let mut outcome = Err(io::ErrorKind::NotFound.into());
                for address in host.to_socket_addrs()? {
                    outcome = outcome.or_else(|_| TcpStream::connect_timeout(&address, Duration::from_secs(10)));
                }
                let stream = outcome?;
                stream.set_nodelay(true)?;
                Ok(stream.into())
            }
            Way::Cli { docker, stderr_file } => {
                let (ours, theirs) = UnixStream::pair()?;
                let mut command = Command::new(docker);
                // Outside the workspace, so that nothing it calls is routed back here.
                command.args(["system", "dial-stdio"]).current_dir("/").stderr(stderr_file.try_clone()?);
                command.stdin(OwnedFd::from(theirs.try_clone()?)).stdout(OwnedFd::from(theirs));
                process::in_own_session(&mut command);
                // It ends when our end closes.
                reap_later(command.spawn()?);
                Ok(ours.into())
            }
        }
    }

    /// What the docker CLI said of a connection that failed.
    pub fn last_error(&self) -> Option<String> {
        let Way::Cli { stderr_file, .. } = &self.way else { return None };
        let (mut file, mut said): (&File, String) = (stderr_file, String::new());
        file.rewind().and_then(|()| file.read_to_string(&mut said)).ok()?;
        said.lines().rfind(|line| !line.trim().is_empty()).map(String::from)
    }
}

/// A broker dials for as long as it lives, so each new child has those that have ended waited for.
fn reap_later(child: Child) {
    static CHILDREN: Mutex<Vec<Child>> = Mutex::new(Vec::new());
    let mut children = CHILDREN.lock().unwrap_or_else(PoisonError::into_inner);
    children.retain_mut(|child| matches!(child.try_wait(), Ok(None)));
    children.push(child);
}

/// The current context's address, and whether it uses TLS.
fn context(invocation: &Invocation) -> Result<Option<(String, bool)>> {
    let directory = match invocation.variable("DOCKER_CONFIG") {
        Some(directory) => PathBuf::from(directory),
        None => user_home()?.join(".docker"),
    };
    let json = |file: PathBuf| -> Result<Value> {
        let text = text::read_if_there(&file)?.filter(|text| !text.trim().is_empty());
        serde_json::from_str(text.as_deref().unwrap_or("null"))
            .map_err(|cause| TargetError::BadDockerConfig { path: file, cause })
    };
    let name = match invocation.text_variable("DOCKER_CONTEXT") {
        Some(name) => name.to_string(),
        None => json(directory.join("config.json"))?["currentContext"].as_str().unwrap_or_default().into(),
    };
    if matches!(name.as_str(), "" | "default") {
        return Ok(None);
    }
    let meta = json(directory.join("contexts/meta").join(sha256(&name)).join("meta.json"))?;
    let endpoint = &meta["Endpoints"]["docker"];
    let missing = || TargetError::NoContext(name.clone());
    let has_tls = endpoint["SkipTLSVerify"] == true || directory.join("contexts/tls").join(sha256(&name)).exists();
    Ok(Some((endpoint["Host"].as_str().ok_or_else(missing)?.into(), has_tls)))
}

pub(super) fn all_sockets(invocation: &Invocation) -> Vec<PathBuf> {
    let of_context = context(invocation).ok().flatten().map(|(address, _)| address);
    let addresses = ["DOCKER_HOST", "CONTAINER_HOST"].into_iter().filter_map(|name| invocation.text_variable(name));
    let named = addresses.chain(of_context.as_deref()).filter_map(|address| address.strip_prefix("unix://"));
    named.map(PathBuf::from).chain(usual_sockets(invocation)).collect()
}

fn usual_sockets(invocation: &Invocation) -> Vec<PathBuf> {
    let home = user_home().ok();
    let under = |base: Option<&Path>, rest: &str| base.map(|base| base.join(rest));
    let (home, runtime) = (home.as_deref(), invocation.path_variable("XDG_RUNTIME_DIR"));
    let machines = under(invocation.path_variable("TMPDIR"), "podman")
        .map(|directory| files::entries(&directory))
        .unwrap_or_default();
    let sockets = [
        Some(DEFAULT_SOCKET.into()),
        under(home, ".docker/run/docker.sock"),
        under(home, ".docker/desktop/docker.sock"),
        under(invocation.path_variable("COLIMA_HOME"), "default/docker.sock"),
        under(home, ".colima/default/docker.sock"),
        under(invocation.path_variable("XDG_CONFIG_HOME"), "colima/default/docker.sock"),
        under(home, ".config/colima/default/docker.sock"),
        under(home, ".orbstack/run/docker.sock"),
        under(home, ".rd/docker.sock"),
        under(runtime, "docker.sock"),
        under(runtime, "podman/podman.sock"),
        Some("/run/podman/podman.sock".into()),
    ];
    let is_api = |socket: &PathBuf| socket.to_string_lossy().ends_with("-api.sock");
    sockets.into_iter().flatten().chain(machines.into_iter().filter(is_api)).collect()
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;
    use crate::common::sys::processes;

    #[test]
    fn a_cli_that_has_ended_is_not_left_as_a_zombie() {
        let directory = tempfile::tempdir().unwrap();
        let docker = directory.path().join("docker");
        files::write(&docker, b"#!/bin/sh\necho $$\n", 0o755).unwrap();
        let way = Way::Cli { docker, stderr_file: tempfile::tempfile().unwrap() };
        let endpoint = Endpoint { address: String::new(), is_guessed: false, way };
        // The script is busy while another test's child still has it open for writing.
        let dial = || io::read_to_string(File::from(endpoint.dial().ok()?)).ok()?.trim().parse::<i32>().ok();
        let (mut first, deadline) = (None, Instant::now() + Duration::from_secs(20));
        while first.is_none_or(processes::exists) {
            assert!(Instant::now() < deadline);
            first = first.or(dial());
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}
