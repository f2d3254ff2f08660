//! The engine's requests about containers and volumes, with no knowledge of workspaces.

use std::time::{Duration, Instant};

use bollard::models::{
    ContainerInspectResponse, ContainerStateStatusEnum, ContainerSummary, ContainerSummaryStateEnum, HealthStatusEnum,
    Volume, VolumeCreateRequest, VolumeListResponse,
};
use serde_json::Value;

use super::{Engine, container};
use crate::host::engine::{EngineRequest, IfFound};
use crate::host::target::{Result, State, TargetError};

const REMOVAL_RETRIES: u32 = 3;
/// How long to wait for someone else's removal of a container.
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(30);

impl Engine {
    /// `None` if no container has that name or id.
    pub(super) fn inspect(&self, name: &str) -> Result<Option<ContainerInspectResponse>> {
        let action = "inspect the container";
        let request = EngineRequest::new(action, "GET", &format!("/containers/{name}/json")).quick();
        let Some(mut found) = self.json::<Value>(request).if_found()? else { return Ok(None) };
        use_dockers_states(&mut found);
        serde_json::from_value(found).map_err(|cause| TargetError::Refused { action, cause: cause.to_string() })
    }

    pub fn runs(&self, id: &str) -> Result<bool> {
        Ok(self.inspect(id)?.is_some_and(|found| container::state(&found) == State::Running))
    }

    /// The TCP ports inside that are published, by the container or by the one whose network it shares.
    pub(super) fn published_ports(&self, id: &str) -> Result<Vec<u16>> {
        let config = self.inspect(id)?.and_then(|found| found.host_config).unwrap_or_default();
        if let Some(other) = config.network_mode.as_deref().and_then(|mode| mode.strip_prefix("container:")) {
            return self.published_ports(other);
        }
        let ports = config.port_bindings.unwrap_or_default().into_keys();
        Ok(ports.filter_map(|port| port.trim_end_matches("/tcp").parse().ok()).collect())
    }

    /// The containers, in any state, that match the filter.
    pub(super) fn list(&self, filter: &str, values: &[String]) -> Result<Vec<Value>> {
        let request = EngineRequest::new("list the containers", "GET", "/containers/json").query("all", true);
        Ok(self.json::<Option<Vec<Value>>>(request.filter(filter, values).quick())?.unwrap_or_default())
    }

    /// The containers, in any state, that have all the labels. Each label is `KEY` or `KEY=VALUE`.
    pub(super) fn containers_with(&self, labels: &[String]) -> Result<Vec<ContainerSummary>> {
        let read = |mut entry: Value| {
            // bollard's type lacks some of Podman's states.
            if serde_json::from_value::<ContainerSummaryStateEnum>(entry["State"].clone()).is_err() {
                entry["State"] = "exited".into();
            }
            serde_json::from_value(entry).map_err(Into::into).map_err(TargetError::io("read the list of containers"))
        };
        self.list("label", labels)?.into_iter().map(read).collect()
    }

    /// Removes a container even if it runs. Its volumes stay.
    pub fn remove_container(&self, id: &str) -> Result<()> {
        let request = EngineRequest::new("remove the container", "DELETE", &format!("/containers/{id}"));
        let (started, mut retries) = (Instant::now(), 1..=REMOVAL_RETRIES);
        while let Err(error) = self.call(request.clone().query("force", true)).if_found() {
            let pause = match error.status() {
                // Someone else is removing the container.
                Some(409) if started.elapsed() < REMOVAL_TIMEOUT => Duration::from_millis(50),
                // An engine may find the container's mounts still busy. Podman has dropped the container even so.
                Some(500) if let Some(retry) = retries.next() => Duration::from_millis(200) * retry,
                _ => return Err(error.into()),
            };
            std::thread::sleep(pause);
        }
        Ok(())
    }

    /// The volumes that have all the labels. With no labels, that is every volume.
    pub(super) fn volumes_with(&self, labels: &[String]) -> Result<Vec<Volume>> {
        let mut request = EngineRequest::new("list the volumes", "GET", "/volumes");
        if !labels.is_empty() {
            request = request.filter("label", labels);
        }
        Ok(self.json::<VolumeListResponse>(request)?.volumes.unwrap_or_default())
    }

    /// `None` if no volume has that name.
    pub(super) fn volume(&self, name: &str) -> Result<Option<Volume>> {
        Ok(self.json(EngineRequest::new("inspect a volume", "GET", &format!("/volumes/{name}"))).if_found()?)
    }

    /// It is no error if the volume exists.
    pub(super) fn create_volume(&self, volume: &VolumeCreateRequest) -> Result<()> {
        Ok(self.call(EngineRequest::new("make a volume", "POST", "/volumes/create").json(volume))?)
    }

    /// Unless the guard has let the deletion through, use this only for a volume that dual can make again: one of
    /// `anonymous_volumes`, or a copy of the host's files.
    pub fn remove_volume(&self, name: &str) -> Result<()> {
        self.call(EngineRequest::new("remove a volume", "DELETE", &format!("/volumes/{name}"))).if_found()?;
        Ok(())
    }
}

/// Podman has states that Docker's API does not have, and bollard's types refuse an inspection that names one.
fn use_dockers_states(container: &mut Value) {
    if let Some(status) = container.pointer_mut("/State/Status") {
        match status.as_str().unwrap_or_default() {
            known if known.parse::<ContainerStateStatusEnum>().is_ok() => {}
            "configured" | "initialized" => *status = "created".into(),
            "stopped" => *status = "exited".into(),
            _ => *status = "dead".into(),
        }
    }
    if let Some(health) = container.pointer_mut("/State/Health/Status")
        && health.as_str().is_some_and(|health| health.parse::<HealthStatusEnum>().is_err())
    {
        *health = "none".into();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_state_can_be_read() {
        for (podmans, expected) in
            [("running", "running"), ("stopped", "exited"), ("initialized", "created"), ("unknown", "dead")]
        {
            let mut container =
                serde_json::json!({ "State": { "Status": podmans, "Health": { "Status": "stopped" } } });
            use_dockers_states(&mut container);
            let read: ContainerInspectResponse = serde_json::from_value(container).unwrap();
            assert_eq!(read.state.unwrap().status.unwrap().to_string(), expected);
        }
    }
}
