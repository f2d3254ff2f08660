//! What a devcontainer.json asks for that no key of `.dual.toml` can.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// The image's label that holds parts of a devcontainer.json.
pub const METADATA_LABEL: &str = "devcontainer.metadata";

/// Fields by their names in the engine's API.
pub type Fields = Map<String, Value>;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct DevContainer {
    pub file: PathBuf,
    /// `workspaceFolder`, or its default.
    pub folder: PathBuf,
    pub features: Vec<String>,
    pub remote_user: Option<String>,
    /// `containerUser`, or `--user` in `runArgs`.
    pub container_user: Option<String>,
    pub user_env_probe: Option<UserEnvProbe>,
    /// In the order in which they run.
    pub stages: Vec<Stage>,
    /// What features run as root at each start.
    pub entrypoints: Vec<String>,
    /// `waitFor` names a command that runs at each start.
    pub waits_for_start: bool,
    /// Fields of the container's `HostConfig`.
    pub host_config: Fields,
    pub hostname: Option<String>,
    pub labels: Vec<(String, String)>,
    pub network_aliases: Vec<String>,
    pub env_files: Vec<PathBuf>,
    /// The rest of each mount's fields, by its target.
    pub mount_options: BTreeMap<PathBuf, Fields>,
    /// The options that gave the above, as `docker run` takes them.
    pub run_args: Vec<String>,
}

/// The kind of shell whose variables commands get.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum UserEnvProbe {
    None,
    LoginShell,
    InteractiveShell,
    LoginInteractiveShell,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Compose {
    pub files: Vec<PathBuf>,
    pub service: String,
    /// The services to start. An empty list means all of them.
    pub run_services: Vec<String>,
    /// The profiles without which compose would leave one of those services out.
    pub profiles: Vec<String>,
    pub overrides_command: bool,
    /// `forwardPorts` of other services.
    pub ports: Vec<(String, u16)>,
    /// The project's name, if a file gives one.
    pub name: Option<String>,
    /// Each service and what it asks of the host, for the user to read.
    pub summary: Vec<(String, String)>,
}

/// One value of a life-cycle key. Its commands run in parallel.
#[derive(Debug, Clone, PartialEq)]
pub struct Stage {
    pub hook: Hook,
    /// Each command with its name, which is empty unless the value is an object.
    pub commands: Vec<(String, Vec<String>)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hook {
    Initialize,
    OnCreate,
    UpdateContent,
    PostCreate,
    PostStart,
    PostAttach,
}

impl Hook {
    pub const AT_CREATION: [Self; 3] = [Self::OnCreate, Self::UpdateContent, Self::PostCreate];
    pub const AT_START: [Self; 2] = [Self::PostStart, Self::PostAttach];

    pub fn key(self) -> &'static str {
        match self {
            Self::Initialize => "initializeCommand",
            Self::OnCreate => "onCreateCommand",
            Self::UpdateContent => "updateContentCommand",
            Self::PostCreate => "postCreateCommand",
            Self::PostStart => "postStartCommand",
            Self::PostAttach => "postAttachCommand",
        }
    }
}

impl Compose {
    pub fn has_service(&self, name: &str) -> bool {
        self.summary.iter().any(|(service, _)| service == name)
    }
}

impl DevContainer {
    pub fn stages<'a>(&'a self, hooks: &'a [Hook]) -> impl Iterator<Item = &'a Stage> {
        self.stages.iter().filter(|stage| hooks.contains(&stage.hook))
    }

    /// The file in which the devcontainer CLI pins the features' versions.
    pub fn lock_file(&self) -> PathBuf {
        let is_hidden = self.file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        self.file.with_file_name(if is_hidden { ".devcontainer-lock.json" } else { "devcontainer-lock.json" })
    }

    /// The flags of the shell that `userEnvProbe` asks for.
    pub fn probe_flags(&self) -> Option<&'static str> {
        match self.user_env_probe.unwrap_or(UserEnvProbe::LoginInteractiveShell) {
            UserEnvProbe::None => None,
            UserEnvProbe::LoginShell => Some("-lc"),
            UserEnvProbe::InteractiveShell => Some("-ic"),
            UserEnvProbe::LoginInteractiveShell => Some("-lic"),
        }
    }

    pub fn runs_at_start(&self) -> bool {
        !self.entrypoints.is_empty() || self.stages(&Hook::AT_START).next().is_some()
    }

    /// What it may do to the host that another container may not, other than through mounts.
    pub fn privileges(&self) -> Vec<String> {
        let fields = ["Privileged", "CapAdd", "SecurityOpt", "Devices", "DeviceRequests", "DeviceCgroupRules"];
        let namespaces = ["IpcMode", "UTSMode", "CgroupnsMode"].into_iter();
        let shared = namespaces.filter(|field| self.host_config.get(*field).is_some_and(|mode| mode == "host"));
        let values = |field: &'static str| {
            let values = match self.host_config.get(field) {
                Some(Value::Array(values)) => values.iter().collect(),
                value => Vec::from_iter(value.filter(|value| **value != false)),
            };
            values.into_iter().map(move |value| format!("{field} {:.200}", value.to_string()))
        };
        fields.into_iter().chain(shared).flat_map(values).collect()
    }
}

/// Merges fields: lists are joined, objects are merged, and any other value is replaced.
pub fn merge(into: &mut Fields, from: Fields) {
    for (field, value) in from {
        match (into.get_mut(&field), value) {
            (Some(Value::Array(old)), Value::Array(new)) => {
                for item in new {
                    if !old.contains(&item) {
                        old.push(item);
                    }
                }
            }
            (Some(Value::Object(old)), Value::Object(new)) => merge(old, new),
            (_, value) => drop(into.insert(field, value)),
        }
    }
}

/// Sets `value` at a path of fields, such as `BindOptions.Propagation`.
pub fn set(into: &mut Fields, path: &str, value: impl Into<Value>) {
    let (first, rest) = path.split_once('.').unwrap_or((path, ""));
    let inner = rest.rsplit('.').filter(|field| !field.is_empty());
    let value = inner.fold(value.into(), |value, field| Fields::from_iter([(field.into(), value)]).into());
    merge(into, Fields::from_iter([(first.into(), value)]));
}
