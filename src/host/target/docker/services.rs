//! The engine's requests about the containers of compose services.

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::BytesMut;
use serde_json::Value;
use tokio_util::codec::Decoder;

use super::labels::{ONE_OFF, PROJECT, SERVICE};
use super::{Engine, image};
use crate::common::model::logs::OrLog;
use crate::host::engine::{EngineRequest, ExecDemuxer, IfFound};
use crate::host::target::Result;

/// Docker's default for a health check.
const HEALTH_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, Default)]
pub struct ServiceContainer {
    pub id: String,
    pub service: String,
    pub status: Status,
    /// `None` if the service has no health check.
    pub health: Option<Health>,
    pub health_interval: Duration,
    /// What the last health check printed.
    pub health_output: String,
    pub started_at: String,
    /// How often the engine has started it again, by its restart policy.
    pub restarts: u64,
    /// Its own numbers of the TCP ports that it publishes.
    pub published: BTreeSet<u16>,
    pub exposed: BTreeSet<u16>,
    /// Its image's name and its command's name, which hint at what kind of server it is.
    pub program: String,
    pub image_name: String,
    pub image_id: String,
    pub networks: BTreeSet<String>,
    pub network_mode: String,
    pub labels: Value,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Status {
    /// It has never been started.
    Created,
    #[default]
    Running,
    Paused,
    /// It has ended with this code, and the engine is about to start it again.
    Restarting(i64),
    Exited(i64),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Health {
    Starting,
    Healthy,
    Unhealthy,
}

impl Engine {
    /// The containers of those services in a compose project, in the order of their ids. Those of `compose run` are left out.
    pub fn service_containers(&self, project: &str, is_wanted: impl Fn(&str) -> bool) -> Result<Vec<ServiceContainer>> {
        let mut containers = Vec::new();
        for listed in self.list("label", &[format!("{PROJECT}={project}")])? {
            let labels = &listed["Labels"];
            if labels[SERVICE].as_str().is_some_and(&is_wanted) && is_a_service(labels) {
                containers.extend(self.service_container(&text(&listed["Id"]))?);
            }
        }
        containers.sort_by(|one, other| one.id.cmp(&other.id));
        Ok(containers)
    }

    /// `None` if no container has that name or id.
    pub fn service_container(&self, id: &str) -> Result<Option<ServiceContainer>> {
        let request = EngineRequest::new("inspect a service", "GET", &format!("/containers/{id}/json"));
        let mut found = self.json::<Value>(request.quick()).if_found()?;
        found.iter_mut().for_each(restore_health);
        Ok(found.as_ref().map(ServiceContainer::read))
    }

    /// The ids of the running containers of every compose project.
    pub fn running_services(&self) -> Result<Vec<String>> {
        let listed = self.list("label", &[SERVICE.into()])?;
        Ok(listed.iter().filter(|found| found["State"] == "running").map(|found| text(&found["Id"])).collect())
    }

    /// `None` if the engine has no image of that name.
    pub fn image_id(&self, name: &str) -> Result<Option<String>> {
        Ok(image::inspect(self, name)?.map(|found| found.id))
    }

    pub fn is_podman(&self) -> bool {
        self.client.is_podman()
    }

    /// Whether `docker = "own"` can cover it.
    pub fn is_on_this_machine(&self) -> bool {
        self.client.endpoint.is_on_this_machine()
    }

    /// Podman runs health checks by systemd's timers, so without systemd it runs none unless it is asked to.
    pub fn run_podmans_health_check(&self, id: &str) {
        let path = format!("/v4.0.0/libpod/containers/{id}/healthcheck");
        self.call(EngineRequest::new("run a health check", "GET", &path)).or_log("run a health check");
    }

    /// The end of a container's output.
    pub fn last_lines(&self, id: &str, count: usize) -> Result<String> {
        let request = EngineRequest::new("read a service's output", "GET", &format!("/containers/{id}/logs"));
        let request = request.query("stdout", 1).query("stderr", 1).query("tail", count).quick();
        let mut body = BytesMut::from(self.wait_for(self.client.fetch(&request))?.into_body());
        // A container that has a terminal sends its output with no frames.
        if matches!(body[..], [1 | 2, 0, 0, 0, ..]) {
            let mut demuxer = ExecDemuxer::default();
            body = std::iter::from_fn(|| demuxer.decode(&mut body).ok()?).flat_map(|piece| piece.bytes).collect();
        }
        Ok(String::from_utf8_lossy(&body).into())
    }
}

/// Whether compose made a container with these labels for `up`. An image that compose built passes the labels of its
/// project and service on to any container, but not the number.
pub fn is_a_service(labels: &Value) -> bool {
    labels["com.docker.compose.container-number"].is_string() && labels[ONE_OFF] != "True"
}

/// Docker calls a container unhealthy from a pause until its next check, which may be half a minute later. This puts what
/// the checks have shown back into the container's inspection.
pub fn restore_health(container: &mut Value) {
    let (state, health) = (&container["State"], &container["State"]["Health"]);
    if state["Status"] == "running" && health["Status"] == "unhealthy" && health["FailingStreak"] == 0 {
        let has_passed = health["Log"].as_array().and_then(|log| log.last()).is_some_and(|last| last["ExitCode"] == 0);
        container["State"]["Health"]["Status"] = if has_passed { "healthy" } else { "starting" }.into();
    }
}

impl ServiceContainer {
    pub fn project(&self) -> Option<&str> {
        self.labels[PROJECT].as_str()
    }

    fn read(details: &Value) -> Self {
        let (state, config) = (&details["State"], &details["Config"]);
        let code = state["ExitCode"].as_i64().unwrap_or_default();
        let test = config["Healthcheck"]["Test"][0].as_str();
        let health = match state["Health"]["Status"].as_str() {
            _ if test.is_none_or(|test| test.eq_ignore_ascii_case("none")) => None,
            Some("healthy") => Some(Health::Healthy),
            Some("unhealthy") => Some(Health::Unhealthy),
            _ => Some(Health::Starting),
        };
        let interval = config["Healthcheck"]["Interval"].as_u64().filter(|&nanoseconds| nanoseconds > 0);
        let last_check = state["Health"]["Log"].as_array().and_then(|checks| checks.last());
        Self {
            id: text(&details["Id"]),
            service: text(&config["Labels"][SERVICE]),
            status: match state["Status"].as_str().unwrap_or_default() {
                "created" | "configured" | "initialized" => Status::Created,
                "running" => Status::Running,
                "paused" => Status::Paused,
                "restarting" => Status::Restarting(code),
                _ => Status::Exited(code),
            },
            health,
            health_interval: interval.map_or(HEALTH_INTERVAL, Duration::from_nanos),
            health_output: last_check.map(|check| text(&check["Output"])).unwrap_or_default(),
            started_at: text(&state["StartedAt"]),
            restarts: details["RestartCount"].as_u64().unwrap_or_default(),
            published: tcp_ports(&details["HostConfig"]["PortBindings"]),
            // Podman has the exposed ports only in the second place.
            exposed: &tcp_ports(&config["ExposedPorts"]) | &tcp_ports(&details["NetworkSettings"]["Ports"]),
            program: format!("{} {}", text(&config["Image"]), text(&config["Cmd"][0])),
            image_name: text(&config["Image"]),
            image_id: text(&details["Image"]),
            networks: keys(&details["NetworkSettings"]["Networks"]).cloned().collect(),
            network_mode: text(&details["HostConfig"]["NetworkMode"]),
            labels: config["Labels"].clone(),
        }
    }
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

fn keys(map: &Value) -> impl Iterator<Item = &String> {
    map.as_object().into_iter().flat_map(|entries| entries.keys())
}

fn tcp_ports(map: &Value) -> BTreeSet<u16> {
    keys(map).filter_map(|port| port.trim_end_matches("/tcp").parse().ok()).collect()
}
