//! A project's files, merged into one document. No I/O happens here.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;

use crate::common::model::mount::MountRequest;
use crate::common::model::mount::Source;
use crate::host::state::{sha256, yaml};

/// When compose has printed it, its variables are filled in and its paths are absolute.
#[derive(Debug, Default)]
pub struct Model(Value);

#[derive(Debug, Clone, Copy)]
pub struct Service<'a>(&'a Value);

/// An entry in a service's `volumes`.
#[derive(Debug, PartialEq)]
pub struct Mount<'a> {
    /// `bind`, `volume`, `tmpfs` and so on.
    pub kind: &'a str,
    /// A host path, or a volume's key in the files. It is empty for an anonymous volume.
    pub source: &'a str,
    pub target: &'a str,
    pub is_read_only: bool,
    pub subpath: Option<&'a str>,
}

impl From<Value> for Model {
    fn from(document: Value) -> Self {
        Self(document)
    }
}

impl Model {
    /// Reads what `compose config` printed, in JSON or in YAML.
    pub fn parse(printed: &str) -> Result<Self, String> {
        // Compose doubles each `$`, so that its output can be its input.
        Self::parse_escaped(&printed.replace("$$", "$"))
    }

    /// Like `parse`, but leaves each `$` doubled.
    pub fn parse_escaped(printed: &str) -> Result<Self, String> {
        match serde_json::from_str(printed).or_else(|_| yaml::documents(printed).map(|mut all| all.pop().into()))? {
            document @ Value::Object(_) => Ok(Self(document)),
            _ => Err("it is not a compose file".into()),
        }
    }

    /// Compose 1 prints none.
    pub fn name(&self) -> Option<&str> {
        self.0["name"].as_str()
    }

    pub fn service(&self, key: &str) -> Option<Service<'_>> {
        self.0["services"].get(key).map(Service)
    }

    pub fn services(&self) -> impl Iterator<Item = (&str, Service<'_>)> {
        self.section("services").map(|(key, service)| (key, Service(service)))
    }

    /// The entries of `volumes`, `networks` or another section, each with its key.
    pub(super) fn section<'a>(&'a self, name: &str) -> impl Iterator<Item = (&'a str, &'a Value)> + use<'a> {
        entries(&self.0[name])
    }

    /// The definition of the volume with this key.
    pub fn volume(&self, key: &str) -> Option<&Value> {
        self.0["volumes"].get(key)
    }

    /// The hash of each service's definition.
    pub fn hashes(&self) -> BTreeMap<String, String> {
        self.services().map(|(key, service)| (key.into(), sha256(service.0.to_string()))).collect()
    }
}

impl<'a> Service<'a> {
    /// `Null` if the service does not have the key.
    pub fn get(self, key: &str) -> &'a Value {
        &self.0[key]
    }

    pub fn has(self, key: &str) -> bool {
        !self.0[key].is_null()
    }

    pub fn text(self, key: &str) -> Option<&'a str> {
        self.0[key].as_str()
    }

    /// The values of a key that may be one value, a list or a map. A map gives `NAME=value`.
    pub fn list(self, key: &str) -> Vec<String> {
        let text = |value: &Value| value.as_str().map_or(value.to_string(), String::from);
        match &self.0[key] {
            Value::Array(items) => items.iter().map(text).collect(),
            Value::Object(entries) => entries.iter().map(|(name, value)| format!("{name}={}", text(value))).collect(),
            Value::Null => Vec::new(),
            one => vec![text(one)],
        }
    }

    pub fn is_built(self) -> bool {
        self.has("build")
    }

    /// The names that its built image gets besides `image`.
    pub fn tags(self) -> impl Iterator<Item = &'a str> {
        strings(&self.0["build"]["tags"])
    }

    /// The keys of the services in its `depends_on`.
    pub fn dependencies(self) -> impl Iterator<Item = &'a str> {
        entries(&self.0["depends_on"]).map(|(key, _)| key)
    }

    /// The services that compose starts along with it, each with whether it is required. It also reads the short forms,
    /// which compose 2 would have turned into `depends_on`.
    pub fn needs(self) -> Vec<(&'a str, bool)> {
        let linked = strings(&self.0["links"]).chain(strings(&self.0["volumes_from"]));
        let linked = linked.filter_map(|entry| entry.trim_start_matches("service:").split(':').next());
        let network = self.text("network_mode").and_then(|mode| mode.strip_prefix("service:"));
        let short = strings(&self.0["depends_on"]).chain(linked).chain(network).map(|key| (key, true));
        entries(&self.0["depends_on"]).map(|(key, how)| (key, how["required"] != false)).chain(short).collect()
    }

    /// A provider's service has none, because a plugin runs it.
    pub fn has_containers(self) -> bool {
        !self.is_scaled_to_zero() && !self.has("provider")
    }

    /// Whether `up` may have work to do for it although nothing has changed, such as a pull.
    pub fn acts_at_each_up(self) -> bool {
        let pulls = self.text("pull_policy").is_some_and(|it| !["never", "missing", "if_not_present"].contains(&it));
        pulls || self.has("provider") || self.has("models")
    }

    pub fn is_scaled_to_zero(self) -> bool {
        self.0["scale"] == 0 || self.0["deploy"]["replicas"] == 0
    }

    /// The entries of its `ports`. Compose 1 prints some in a short form, and those are left out.
    pub fn ports(self) -> impl Iterator<Item = &'a Value> {
        self.0["ports"].as_array().into_iter().flatten().filter(|port| port.is_object())
    }

    /// The key of each network that it joins, with the aliases that the files give it there.
    pub fn networks(self) -> Vec<(&'a str, Vec<&'a str>)> {
        let listed: Vec<_> = entries(&self.0["networks"])
            .map(|(key, settings)| (key, strings(&settings["aliases"]).collect()))
            .collect();
        match listed[..] {
            _ if self.has("network_mode") => Vec::new(),
            // Compose 1 does not print the default network.
            [] => vec![("default", Vec::new())],
            _ => listed,
        }
    }

    pub fn mounts(self) -> impl Iterator<Item = Mount<'a>> {
        self.0["volumes"].as_array().into_iter().flatten().map(Mount::read)
    }
}

impl<'a> Mount<'a> {
    fn read(entry: &'a Value) -> Self {
        let Some(short) = entry.as_str() else {
            let field = |name: &str| entry[name].as_str().unwrap_or_default();
            return Self {
                kind: field("type"),
                source: field("source"),
                target: field("target"),
                is_read_only: entry["read_only"] == true,
                subpath: entry["volume"]["subpath"].as_str(),
            };
        };
        // Compose 1 prints `SOURCE:TARGET:MODES`, or only the target.
        let (source, rest) = short.split_once(':').unwrap_or(("", short));
        let (target, modes) = rest.split_once(':').unwrap_or((rest, ""));
        let kind = if source.starts_with('/') { "bind" } else { "volume" };
        Self { kind, source, target, is_read_only: modes.split(',').any(|mode| mode == "ro"), subpath: None }
    }

    /// The mount in dual's own terms. `None` for a kind that dual's containers do not have.
    pub fn to_request(&self) -> Option<MountRequest> {
        let source = match self.kind {
            "tmpfs" => Source::Memory,
            "bind" if self.source.starts_with('/') => Source::Host(self.source.into()),
            "volume" => Source::Volume(self.source.into()),
            _ => return None,
        };
        Some(MountRequest {
            source,
            target: Path::new(self.target).components().collect(),
            read_only: self.is_read_only,
        })
    }
}

fn entries(map: &Value) -> impl Iterator<Item = (&str, &Value)> {
    map.as_object().into_iter().flatten().map(|(key, value)| (key.as_str(), value))
}

/// The text in a value that is one string or a list of strings.
pub fn strings(value: &Value) -> impl Iterator<Item = &str> {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter().filter_map(Value::as_str)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms_of_a_mount_are_read_alike() {
        let short = "services: {a: {volumes: ['/p$$:/ws/:cached', 'data:/data:ro', /anon]}}";
        let long = "services: {a: {volumes: [{type: bind, source: /p$$, target: /ws},
            {type: volume, source: data, target: /data, read_only: true}, {type: volume, target: /anon}]}}";
        let [short, long] = [short, long].map(|text| -> Vec<MountRequest> {
            Model::parse(text).unwrap().service("a").unwrap().mounts().filter_map(|mount| mount.to_request()).collect()
        });
        assert_eq!(short, long);
        assert_eq!((short.len(), &short[0].source, short[1].read_only), (3, &Source::Host("/p$".into()), true));
    }

    #[test]
    fn output_that_is_no_compose_file_is_not_an_empty_project() {
        for printed in ["", "usage", "[]", "{\"services\": "] {
            assert!(Model::parse(printed).is_err(), "{printed}");
        }
    }
}
