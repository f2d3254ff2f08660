//! Finds the engine that the docker CLI would use, or else the first of the usual sockets that answers.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::endpoint::{self, Endpoint};
use super::error::{EngineError, Result};
use crate::common::model::invocation::Invocation;
use crate::host::state::{files, sha256, text, user_home};

const DEFAULT_SOCKET: &str = "/var/run/docker.sock";

pub fn find(invocation: &Invocation) -> Result<Endpoint> {
    if let Some(address) = &invocation.engine {
        return Ok(Endpoint::at(address, false, invocation)?.unknown_to_cli());
    }
    if let Some(address) = invocation.text_variable("DOCKER_HOST") {
        let has_tls = ["DOCKER_TLS_VERIFY", "DOCKER_TLS"].iter().any(|name| invocation.variable(name).is_some());
        return Endpoint::at(address, has_tls, invocation);
    }
    if let Some((address, has_tls)) = context(invocation)? {
        return Endpoint::at(&address, has_tls, invocation);
    }
    Ok(match usual_sockets(invocation).into_iter().find(|socket| endpoint::is_listening(socket)) {
        Some(socket) if socket != Path::new(DEFAULT_SOCKET) => Endpoint::at_socket(&socket).unknown_to_cli(),
        _ => Endpoint::at_socket(DEFAULT_SOCKET.as_ref()),
    })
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
            .map_err(|cause| EngineError::BadDockerConfig { path: file, cause })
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
    let missing = || EngineError::NoContext(name.clone());
    let has_tls = endpoint["SkipTLSVerify"] == true || directory.join("contexts/tls").join(sha256(&name)).exists();
    Ok(Some((endpoint["Host"].as_str().ok_or_else(missing)?.into(), has_tls)))
}

/// Every socket at which this caller may have an engine.
pub fn possible_sockets(invocation: &Invocation) -> Vec<PathBuf> {
    let in_context = context(invocation).ok().flatten().map(|(address, _)| address);
    let addresses = ["DOCKER_HOST", "CONTAINER_HOST"].into_iter().filter_map(|name| invocation.text_variable(name));
    let named = addresses.chain(in_context.as_deref()).filter_map(|address| address.strip_prefix("unix://"));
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
