//! The destructive requests of the Docker Engine API and of Podman's API. A request that is not listed here is
//! harmless.

use std::fmt;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::Value;

use super::Class::{self, Build, Down, Prune, Remove, Stop};

const IN_SEGMENT: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b':').remove(b'@').remove(b'+');

/// A request's path and query, decoded and normalized in the way that the engines do. When dual writes it out again,
/// the engine reads the same request that dual judged.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Target {
    /// The leading segments that hold the API's version and Podman's `libpod`.
    prefix: Vec<String>,
    pub segments: Vec<String>,
    /// Each `name=value` as it was written.
    query: Vec<String>,
}

impl Target {
    /// `text` is as in the request line, which may have a whole URL.
    pub fn parse(text: &str) -> Self {
        let (path, query) = text.split_once('?').unwrap_or((text, ""));
        let path = match path.split_once("://") {
            Some((_, rest)) if !path.starts_with('/') => rest.split_once('/').map_or("", |(_, path)| path),
            _ => path,
        };
        let mut segments: Vec<String> = Vec::new();
        for segment in percent_decode_str(path).decode_utf8_lossy().split('/') {
            match segment {
                "" | "." => {}
                ".." => drop(segments.pop()),
                _ => segments.push(segment.into()),
            }
        }
        let is_prefix = |segment: &&String| {
            *segment == "libpod"
                || segment.strip_prefix('v').is_some_and(|rest| rest.starts_with(|c: char| !c.is_alphabetic()))
        };
        let prefix = segments.drain(..segments.iter().take_while(is_prefix).count()).collect();
        Self { prefix, segments, query: query.split('&').filter(|pair| !pair.is_empty()).map(String::from).collect() }
    }

    pub fn words(&self) -> Vec<&str> {
        self.segments.iter().map(String::as_str).collect()
    }

    pub fn is_libpod(&self) -> bool {
        self.prefix.iter().any(|segment| segment == "libpod")
    }

    pub fn path(&self) -> String {
        let encoded = self
            .prefix
            .iter()
            .chain(&self.segments)
            .map(|segment| utf8_percent_encode(segment, IN_SEGMENT).to_string());
        format!("/{}", encoded.collect::<Vec<String>>().join("/"))
    }

    /// Every value of a query parameter. The name matches in any letter case, as it does for Podman.
    pub fn values(&self, name: &str) -> Vec<String> {
        let pairs = self.query.iter().flat_map(|pair| form_urlencoded::parse(pair.as_bytes()));
        pairs.filter(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, value)| value.into()).collect()
    }

    pub fn set(&mut self, name: &str, values: impl IntoIterator<Item = String>) {
        self.query
            .retain(|pair| form_urlencoded::parse(pair.as_bytes()).all(|(known, _)| !known.eq_ignore_ascii_case(name)));
        let pair = |value: String| form_urlencoded::Serializer::new(String::new()).append_pair(name, &value).finish();
        self.query.extend(values.into_iter().map(pair));
    }

    /// Whether an engine may read the parameter as true. Docker does so for every value except a few.
    pub fn may_be_on(&self, name: &str) -> bool {
        self.values(name)
            .iter()
            .any(|value| !["", "0", "no", "false", "none"].contains(&value.trim().to_lowercase().as_str()))
    }

    fn is_surely_on(&self, name: &str) -> bool {
        let values = self.values(name);
        !values.is_empty() && values.iter().all(|value| value == "1" || value.eq_ignore_ascii_case("true"))
    }

    pub fn class(&self, method: &str) -> Option<Class> {
        match (method.to_ascii_uppercase().as_str(), &self.words()[..]) {
            ("DELETE", ["play", "kube"] | ["kube", "play"]) => Some(Down),
            ("DELETE", [kind, _, ..]) if REMOVABLE.contains(kind) => Some(Remove),
            ("POST", [_, "prune"] | ["system", "reset"]) => Some(Prune),
            ("POST", ["build" | "grpc"] | ["local", "build"]) => Some(Build),
            ("POST", ["containers" | "pods", _, .., "stop" | "restart" | "kill" | "pause" | "checkpoints"]) => {
                Some(Stop)
            }
            ("POST", ["containers", _, "checkpoint"]) if !self.is_surely_on("leaveRunning") => Some(Stop),
            ("POST", ["plugins", _, .., "disable"]) => Some(Stop),
            ("POST", ["swarm", "leave"]) => Some(Remove),
            ("POST", ["images", _, .., "untag"]) => Some(Remove),
            ("POST", ["system", "check"]) if self.may_be_on("repair") => Some(Remove),
            ("POST", ["play", "kube"] | ["kube", "play"]) if self.may_be_on("replace") => Some(Remove),
            _ => None,
        }
    }

    /// Whether the request also has the class `volumes`, whichever object it acts on.
    pub fn deletes_volumes(&self, method: &str) -> bool {
        match (method.to_ascii_uppercase().as_str(), &self.words()[..]) {
            ("DELETE", ["volumes", _, ..]) | ("POST", ["volumes", "prune"] | ["system", "reset"]) => true,
            ("POST", ["system", "prune"]) => self.may_be_on("volumes"),
            ("DELETE", ["play", "kube"] | ["kube", "play"]) => self.may_be_on("force"),
            // With `depend`, or with no container in the path, Podman also removes containers that the request does not
            // name.
            _ => self.removes_anonymous_volumes(method) && (self.may_be_on("depend") || self.container().is_none()),
        }
    }

    /// Whether the request removes a container together with its anonymous volumes.
    pub fn removes_anonymous_volumes(&self, method: &str) -> bool {
        method.eq_ignore_ascii_case("DELETE")
            && matches!(self.words()[..], ["containers", _, ..])
            && (self.may_be_on("v") || self.may_be_on("volumes"))
    }

    /// Whether a POST's class depends on its body.
    pub fn has_class_in_body(&self) -> bool {
        matches!(self.words()[..], ["services" | "nodes", _, .., "update"])
    }

    /// The one container that a request acts on, if it is about one.
    pub fn container(&self) -> Option<&str> {
        match self.words()[..] {
            ["containers", name] | ["containers", name, _] if name != "prune" => Some(name),
            _ => None,
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}{}{}", self.path(), if self.query.is_empty() { "" } else { "?" }, self.query.join("&"))
    }
}

/// The class of an update's body: scaling a service to zero removes its tasks, and draining a node stops them.
pub fn class_of_update(body: &Value) -> Option<Class> {
    let replicas = ["Mode", "Replicated", "Replicas"].iter().fold(body, |value, name| field(value, name));
    let is_drained = field(body, "Availability").as_str().is_some_and(|word| word.eq_ignore_ascii_case("drain"));
    if *replicas == 0 { Some(Remove) } else { is_drained.then_some(Stop) }
}

/// Whether the inspected container belongs to a compose service and has anonymous volumes. A container that `compose
/// run` made does not count.
pub fn has_service_volumes(container: &Value) -> bool {
    let has_label = |name: &str| container["Config"]["Labels"][name].is_string();
    // The project's label alone proves nothing, because any container inherits it from an image that compose built.
    // nerdctl sets no other label of compose's, so its own label is checked instead.
    let is_of_compose = has_label("com.docker.compose.project.working_dir")
        || has_label("com.docker.compose.project") && has_label("nerdctl/namespace");

    let is_anonymous = |mount: &Value| mount["Type"] == "volume" && mount["Name"].as_str().is_some_and(is_id);
    is_of_compose
        && container["Config"]["Labels"]["com.docker.compose.oneoff"] != "True"
        && container["Mounts"].as_array().is_some_and(|mounts| mounts.iter().any(is_anonymous))
}

/// Whether the name is one that the engine generates, as it does for an anonymous volume.
pub fn is_id(name: &str) -> bool {
    name.len() == 64 && name.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Looks up a field as the engines do: its name matches in any letter case, and the last match wins.
pub fn field<'a>(object: &'a Value, name: &str) -> &'a Value {
    let mut fields = object.as_object().into_iter().flatten();
    fields.rfind(|(known, _)| known.eq_ignore_ascii_case(name)).map_or(&Value::Null, |(_, value)| value)
}

pub fn field_mut<'a>(object: &'a mut Value, name: &str) -> Option<&'a mut Value> {
    object.as_object_mut()?.iter_mut().rfind(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, value)| value)
}

/// Sets the field under the spelling that `object` has for it, if it has one. `object` must be an object or null.
pub fn set_field(object: &mut Value, name: &str, value: Value) {
    match field_mut(object, name) {
        Some(known) => *known = value,
        None => object[name] = value,
    }
}

const REMOVABLE: [&str; 13] = [
    "containers",
    "images",
    "volumes",
    "networks",
    "pods",
    "services",
    "secrets",
    "configs",
    "nodes",
    "plugins",
    "manifests",
    "artifacts",
    "quadlets",
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_has_the_class_of_the_command_that_sends_it() {
        for (method, target, expected) in [
            ("DELETE", "/containers/web?force=true", Some(Remove)),
            ("delete", "/v1.43/images/example.com/team/app:old", Some(Remove)),
            ("DELETE", "/volumes/data", Some(Remove)),
            ("DELETE", "/v5.0.0/libpod/pods/p", Some(Remove)),
            ("DELETE", "/v4/libpod/images/remove?all=true", Some(Remove)),
            ("DELETE", "/v5.0.0-dev/libpod/play/kube", Some(Down)),
            ("POST", "/v1.43/containers/db/stop?t=1", Some(Stop)),
            ("POST", "//containers/x/../db/%6bill", Some(Stop)),
            ("POST", "/libpod/pods/p/restart", Some(Stop)),
            ("POST", "/libpod/containers/db/checkpoint", Some(Stop)),
            ("POST", "/volumes/prune", Some(Prune)),
            ("POST", "/build/prune", Some(Prune)),
            ("POST", "/v5.0.0/libpod/system/prune", Some(Prune)),
            ("POST", "/build?t=app", Some(Build)),
            ("POST", "/libpod/play/kube?replace=true", Some(Remove)),
            ("POST", "/libpod/play/kube?Re%70lace=t", Some(Remove)),
            ("POST", "/v1.51/grpc", Some(Build)),
            ("DELETE", "http://docker/v1.41/containers/web", Some(Remove)),
            ("POST", "/%761.41/containers%2Fdb%2Fstop", Some(Stop)),
            ("POST", "/containers/db#/stop", Some(Stop)),
            ("POST", "/plugins/a/b:latest/disable", Some(Stop)),
            ("POST", "/libpod/containers/db/checkpoint?leaveRunning=true&leaveRunning=0", Some(Stop)),
            ("POST", "/session", None),
            ("POST", "/libpod/play/kube", None),
            ("POST", "/libpod/containers/db/checkpoint?leaveRunning=true", None),
            ("POST", "/containers/stop/start", None),
            ("POST", "/containers/prune/start", None),
            ("POST", "/containers/create?name=/stop", None),
            ("POST", "/images/create?fromImage=prune", None),
            ("GET", "/containers/db/stop", None),
            ("DELETE", "/api/containers/42", None),
            ("DELETE", "", None),
        ] {
            assert_eq!(Target::parse(target).class(method), expected, "{method} {target}");
        }
    }

    #[test]
    fn a_request_that_deletes_volumes_is_known_by_its_target() {
        for (method, target, expected) in [
            ("delete", "/v1.43/volumes/data?force=1", true),
            ("DELETE", "/v5/libpod/volumes/data", true),
            ("POST", "/volumes/prune", true),
            ("POST", "/libpod/system/prune?Volumes=t", true),
            ("POST", "/libpod/system/reset", true),
            ("DELETE", "/libpod/play/kube?force=true", true),
            ("DELETE", "/libpod/containers/db?v=1&depend=1", true),
            ("DELETE", "/containers/db?v=1", false),
            ("POST", "/libpod/system/prune?volumes=false", false),
            ("DELETE", "/libpod/play/kube", false),
            ("POST", "/volumes/create", false),
            ("GET", "/volumes/data", false),
        ] {
            assert_eq!(Target::parse(target).deletes_volumes(method), expected, "{method} {target}");
        }
    }

    #[test]
    fn a_target_is_written_as_it_was_judged() {
        for (text, written) in [
            ("/v1.43/images/example.com/a:b@sha256:1/json", "/v1.43/images/example.com/a:b@sha256:1/json"),
            ("http://docker//v1/containers/x/../%64b/archive?path=%ff&&a", "/v1/containers/db/archive?path=%ff&a"),
            ("/containers/a%3Fb%252F/json", "/containers/a%3Fb%252F/json"),
        ] {
            assert_eq!(Target::parse(text).to_string(), written);
        }
    }

    #[test]
    fn an_update_is_judged_by_its_body() {
        for (body, class) in [
            (r#"{"mode": {"Replicated": {"replicas": 0}}}"#, Some(Remove)),
            (r#"{"Mode": {"Replicated": {"Replicas": 2}}}"#, None),
            (r#"{"Availability": "active", "availability": "drain"}"#, Some(Stop)),
        ] {
            assert_eq!(class_of_update(&serde_json::from_str(body).unwrap()), class);
        }
    }

    #[test]
    fn only_a_request_about_one_container_names_one() {
        let container = |text| Target::parse(text).container().map(String::from);
        assert_eq!(container("/v1.43/containers/test-a/stop?t=1").as_deref(), Some("test-a"));
        assert_eq!(container("/containers/test-a").as_deref(), Some("test-a"));
        assert_eq!([container("/containers/prune"), container("/volumes/test-a")], [None, None]);
    }
}
