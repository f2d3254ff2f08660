//! The destructive requests of the Docker Engine API and of Podman's. One that is not listed is harmless.

use percent_encoding::percent_decode_str;

use super::Class::{self, Build, Down, Prune, Remove, Stop};

/// The class of a request. `target` is as in the request line: a path, with any version prefix and query.
pub fn class(method: &str, target: &str) -> Option<Class> {
    let segments = segments(target);
    let segments: Vec<&str> = segments.iter().map(String::as_str).collect();
    match (method.to_ascii_uppercase().as_str(), &segments[..]) {
        ("DELETE", ["play", "kube"] | ["kube", "play"]) => Some(Down),
        ("DELETE", [kind, _, ..]) if REMOVABLE.contains(kind) => Some(Remove),
        ("POST", [_, "prune"] | ["system", "reset"]) => Some(Prune),
        ("POST", ["build"] | ["local", "build"]) => Some(Build),
        ("POST", ["containers" | "pods", _, .., "stop" | "restart" | "kill" | "pause"]) => Some(Stop),
        ("POST", ["containers", _, "checkpoint"]) if !is_on(target, "leaveRunning") => Some(Stop),
        ("POST", ["swarm", "leave"]) => Some(Remove),
        ("POST", ["play", "kube"] | ["kube", "play"]) if is_on(target, "replace") => Some(Remove),
        _ => None,
    }
}

/// The one container that a request acts on, if it is about one.
pub fn container(target: &str) -> Option<String> {
    match &segments(target)[..] {
        [kind, name] | [kind, name, _] if kind == "containers" && name != "prune" => Some(name.clone()),
        _ => None,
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

/// Decoded and cleaned as the engines' router does it, less the version and Podman's prefix.
fn segments(target: &str) -> Vec<String> {
    let path = percent_decode_str(target.split(['?', '#']).next().unwrap_or_default()).decode_utf8_lossy();
    let mut segments: Vec<&str> = Vec::new();
    for segment in path.split('/') {
        match segment {
            "" | "." => {}
            ".." => drop(segments.pop()),
            _ => segments.push(segment),
        }
    }
    let is_version =
        |segment: &&str| segment.strip_prefix('v').is_some_and(|rest| rest.starts_with(|c: char| !c.is_alphabetic()));
    segments.into_iter().skip_while(is_version).skip_while(|segment| *segment == "libpod").map(String::from).collect()
}

fn is_on(target: &str, parameter: &str) -> bool {
    let query = target.split_once('?').map_or("", |(_, query)| query);
    let mut pairs = query.split('&').filter_map(|pair| pair.split_once('='));
    pairs.any(|(name, value)| name == parameter && (value == "1" || value.eq_ignore_ascii_case("true")))
}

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
            assert_eq!(class(method, target), expected, "{method} {target}");
        }
    }

    #[test]
    fn only_a_request_about_one_container_names_one() {
        assert_eq!(container("/v1.43/containers/test-a/stop?t=1").as_deref(), Some("test-a"));
        assert_eq!(container("/containers/test-a").as_deref(), Some("test-a"));
        assert_eq!([container("/containers/prune"), container("/volumes/test-a")], [None, None]);
    }
}
