//! Applies the options in devcontainer.json to dual's request for a container.

use std::collections::HashMap;

use bollard::models::{ContainerCreateBody, EndpointSettings, NetworkingConfig};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::facts::Facts;
use crate::common::model::dev_container::{self, DevContainer, Fields};
use crate::common::model::invocation::Invocation;
use crate::host::state::text;
use crate::host::target::{Result, TargetError};

/// The first release of Docker that knows `volume-subpath`. An older release would mount the whole volume.
const SUBPATH_RELEASE: u32 = 26;

/// Fails if the options cannot be applied. It is called before the old container is removed.
pub fn check(dev: &DevContainer, facts: &Facts, invocation: &Invocation) -> Result<()> {
    let release = facts.version.split('.').next().and_then(|major| major.parse::<u32>().ok());
    let is_old = !facts.is_podman && release.is_some_and(|release| release < SUBPATH_RELEASE);
    let has_subpath =
        |options: &Fields| options.get("VolumeOptions").is_some_and(|volume| volume.get("Subpath").is_some());
    match dev.mount_options.iter().find(|(_, options)| is_old && has_subpath(options)) {
        Some((target, _)) => Err(TargetError::NoSubpath { target: target.clone(), version: facts.version.clone() }),
        None => file_variables(dev, invocation).map(drop),
    }
}

pub fn apply(body: &mut ContainerCreateBody, dev: &DevContainer, facts: &Facts, invocation: &Invocation) -> Result<()> {
    check(dev, facts, invocation)?;
    let mut asked = dev.host_config.clone();
    let mode = |field: &str| dev.host_config.get(field).and_then(Value::as_str).unwrap_or_default();
    let mut host = body.host_config.take().unwrap_or_default();
    // `keep-id` is Podman's name for what dual does on every engine.
    if mode("UsernsMode").starts_with("keep-id") && !facts.is_podman {
        asked.remove("UsernsMode");
    }
    // An engine refuses these fields for a container that joins another's namespace.
    if mode("NetworkMode").starts_with("container:") {
        (body.hostname, host.extra_hosts, host.sysctls) = (None, None, None);
    }
    if mode("UTSMode") == "host" {
        body.hostname = None;
    }
    if !matches!(mode("IpcMode"), "" | "private" | "shareable") {
        host.shm_size = None;
    }
    // The first line for a name in /etc/hosts wins, so dual drops its own line for a name that the file gives.
    let is_given = |entry: &String| {
        let given = asked.get("ExtraHosts").and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str);
        given.into_iter().any(|given| given.split(':').next() == entry.split(':').next())
    };
    if let Some(entries) = &mut host.extra_hosts {
        entries.retain(|entry| !is_given(entry));
    }
    let host = overlaid(&host, asked)?;

    body.exposed_ports = host.port_bindings.as_ref().map(|bindings| bindings.keys().cloned().collect());
    body.hostname = dev.hostname.clone().or(body.hostname.take());
    body.env = Some(file_variables(dev, invocation)?.into_iter().chain(body.env.take().unwrap_or_default()).collect());
    for (name, value) in &dev.labels {
        body.labels.get_or_insert_default().entry(name.clone()).or_insert(value.clone());
    }
    let network = mode("NetworkMode");
    if !dev.network_aliases.is_empty()
        && !["", "default", "bridge", "none"].contains(&network)
        && !network.contains(':')
    {
        let endpoint = EndpointSettings { aliases: Some(dev.network_aliases.clone()), ..Default::default() };
        body.networking_config =
            Some(NetworkingConfig { endpoints_config: Some(HashMap::from([(network.into(), endpoint)])) });
    }
    body.host_config = Some(host);
    Ok(())
}

/// `base` with these fields merged into it, by their names in the engine's API.
pub fn overlaid<T: Serialize + DeserializeOwned>(base: &T, fields: Fields) -> Result<T> {
    let overlay = || {
        let mut all: Fields = serde_json::from_value(serde_json::to_value(base)?)?;
        dev_container::merge(&mut all, fields);
        serde_json::from_value(all.into())
    };
    overlay().map_err(Into::into).map_err(TargetError::io("apply devcontainer.json's options"))
}

/// The variables in the files of `docker run --env-file`. That format is not compose's: a value is the rest of its line,
/// quotes included, and a bare name stands for the caller's variable.
fn file_variables(dev: &DevContainer, invocation: &Invocation) -> Result<Vec<String>> {
    let mut variables = Vec::new();
    for file in &dev.env_files {
        let text = text::read(file)?;
        let lines = text.lines().map(str::trim_start).filter(|line| !line.is_empty() && !line.starts_with('#'));
        variables.extend(lines.filter_map(|line| match line.contains('=') {
            true => Some(line.into()),
            false => Some(format!("{}={}", line.trim(), invocation.text_variable(line.trim())?)),
        }));
    }
    Ok(variables)
}
