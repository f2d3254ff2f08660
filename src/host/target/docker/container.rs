//! Reads the engine's inspection of a container. No I/O happens here.

use std::path::Path;

use bollard::models::ContainerInspectResponse;

use super::labels::SPEC_LABEL;
use crate::common::model::mount::{Mount, Source};
use crate::common::model::record::{self, Phase, Record, TransportChoice};
use crate::common::model::spec::ContainerSpec;
use crate::host::target::bundle::build_id;
use crate::host::target::{Container, Result, State, TargetError};

pub fn read(found: ContainerInspectResponse, spec: ContainerSpec) -> Container {
    let (state, started_at) = (state(&found), found.state.and_then(|state| state.started_at).unwrap_or_default());
    let (config, host) = (found.config.unwrap_or_default(), found.host_config.unwrap_or_default());
    let host_names = host.extra_hosts.iter().flatten().filter_map(|entry| Some(entry.split_once(':')?.0.into()));
    Container {
        id: found.id.unwrap_or_default(),
        name: found.name.unwrap_or_default().trim_start_matches('/').into(),
        state,
        started_at,
        spec,
        image_id: found.image.unwrap_or_default(),
        environment: config.env.unwrap_or_default(),
        user: config.user.filter(|user| !user.is_empty()),
        shares_network: host.network_mode.as_deref() == Some("host"),
        has_engines_pids: host.pid_mode.as_deref() == Some("host"),
        host_names: host_names.collect(),
    }
}

pub fn state(found: &ContainerInspectResponse) -> State {
    let state = found.state.clone().unwrap_or_default();
    let is_going = state.dead == Some(true) || state.status.is_some_and(|status| status.as_ref() == "removing");
    if is_going || state.started_at.is_none_or(|time| time.starts_with("0001")) {
        State::Unusable
    } else if state.paused == Some(true) {
        State::Paused
    } else if state.running == Some(true) {
        State::Running
    } else {
        State::Stopped
    }
}

/// What a container of dual's own was made for.
pub fn own_spec(found: &ContainerInspectResponse) -> Result<ContainerSpec> {
    let labels = found.config.as_ref().and_then(|config| config.labels.as_ref());
    let foreign = || TargetError::Foreign(found.name.clone().unwrap_or_default());
    let label = labels.and_then(|labels| labels.get(SPEC_LABEL)).ok_or_else(foreign)?;
    // A label that cannot be read matches no workspace, so the container is replaced.
    let mut spec: ContainerSpec = serde_json::from_str(label).unwrap_or_default();
    // A service's volumes belong to its project, so dual does not keep track of them.
    if spec.backend.service().is_some() {
        return Ok(spec);
    }
    // Release 0.1 left it to the engine to name some volumes.
    for mount in found.mounts.iter().flatten().filter(|mount| mount.typ.as_deref() == Some("volume")) {
        let (Some(name), Some(target)) = (&mount.name, &mount.destination) else { continue };
        let is_copy = |known: &Mount| known.source == Source::Synced && known.target == Path::new(target);
        if !spec.mounts.iter().any(|known| known.source == Source::Volume(name.clone()) || is_copy(known)) {
            spec.inherited_volumes.insert(target.into(), name.clone());
        }
    }
    Ok(spec)
}

pub fn record(container: Container, transport: TransportChoice) -> Record {
    Record {
        version: record::VERSION,
        id: container.id,
        name: container.name,
        spec: container.spec,
        environment: container.environment,
        user_env: None,
        user: None,
        build: build_id(),
        transport,
        phase: Phase::SettingUp,
        started_at: container.started_at,
        is_bare: false,
        ports: Vec::new(),
        published_ports: Vec::new(),
        localhost: Default::default(),
        grants: Default::default(),
        links_engine: false,
        workspace_name: String::new(),
        host_names: container.host_names,
        hosts: None,
        shares_network: container.shares_network,
        has_engines_pids: container.has_engines_pids,
        engine_directories: Vec::new(),
        spare_tmpdir: None,
        limits: None,
    }
}
