//! What `compose config` prints: the files merged, with variables filled in and paths in full.

use serde_json::Value;

use crate::common::model::record::Source;
use crate::common::model::settings::MountRequest;
use crate::host::state::sha256;
use crate::host::state::yaml;
use crate::host::target::docker::image::Found;
use crate::host::target::{Result, TargetError};
use std::collections::BTreeMap;

pub struct Model(Value);

#[derive(Clone, Copy)]
pub struct ServiceModel<'a>(pub &'a Value);

impl Model {
    pub fn parse(text: &str) -> std::result::Result<Self, String> {
        yaml::documents(text).map(|mut documents| Self(documents.pop().unwrap_or_default()))
    }

    pub fn service(&self, name: &str) -> Result<ServiceModel<'_>> {
        let found = self.0["services"].get(name).map(ServiceModel);
        found.ok_or_else(|| TargetError::Compose {
            action: format!("find the service `{name}`"),
            said: "its profile may be off".into(),
        })
    }

    fn services(&self) -> impl Iterator<Item = (&String, ServiceModel<'_>)> {
        self.0["services"].as_object().into_iter().flatten().map(|(name, service)| (name, ServiceModel(service)))
    }

    /// Of those services, or of all if there are none.
    pub fn built(&self, among: &[String]) -> Vec<String> {
        let built =
            self.services().filter(|(name, service)| service.is_built() && (among.is_empty() || among.contains(name)));
        built.map(|(name, _)| name.clone()).collect()
    }

    /// The hash of each service's definition.
    pub fn hashes(&self) -> BTreeMap<String, String> {
        self.services().map(|(name, service)| (name.clone(), sha256(service.0.to_string()))).collect()
    }

    pub fn has_volume(&self, key: &str) -> bool {
        self.0["volumes"].get(key).is_some()
    }

    /// Whether more than one service mounts it.
    pub fn is_shared(&self, source: &Source) -> bool {
        self.services().filter(|(_, service)| service.mounts().iter().any(|mount| mount.source == *source)).count() > 1
    }
}

impl ServiceModel<'_> {
    pub fn is_built(self) -> bool {
        self.has("build")
    }

    pub fn is_read_only(self) -> bool {
        self.0["read_only"] == true
    }

    pub fn has(self, key: &str) -> bool {
        !self.0[key].is_null()
    }

    pub fn image(self) -> String {
        self.0["image"].as_str().unwrap_or_default().into()
    }

    pub fn platform(self) -> Option<String> {
        self.0["platform"].as_str().map(String::from)
    }

    /// The values of a key that is a list, or was one before compose made a map of it.
    pub fn list(self, key: &str) -> Vec<String> {
        let text = |value: &Value| value.as_str().map_or(value.to_string(), String::from);
        match &self.0[key] {
            Value::Array(items) => items.iter().map(text).collect(),
            Value::Object(entries) => entries.iter().map(|(name, value)| format!("{name}={}", text(value))).collect(),
            Value::Null => Vec::new(),
            one => vec![text(one)],
        }
    }

    /// Its entrypoint and its command, each as one line. An entrypoint of its own drops the image's command.
    pub fn process(self, image: &Found) -> (String, String) {
        let entrypoint = if self.has("entrypoint") { self.list("entrypoint") } else { image.entrypoint.clone() };
        let command =
            if self.has("command") || self.has("entrypoint") { self.list("command") } else { image.command.clone() };
        (entrypoint.join(" "), command.join(" "))
    }

    /// A volume goes by its key in the files.
    pub fn mounts(self) -> Vec<MountRequest> {
        self.0["volumes"].as_array().into_iter().flatten().filter_map(mount).collect()
    }
}

/// Compose 1 prints the short form.
fn mount(written: &Value) -> Option<MountRequest> {
    let field = |name: &str| written[name].as_str().unwrap_or_default();
    let (source, target, read_only) =
        match written.as_str().map(|short| short.split(':').collect::<Vec<&str>>()).as_deref() {
            Some([target]) => ("", *target, false),
            Some([source, target, modes @ ..]) => {
                (*source, *target, modes.iter().any(|modes| modes.split(',').any(|mode| mode == "ro")))
            }
            _ => (field("source"), field("target"), written["read_only"] == true),
        };
    let [source, target] = [source, target].map(|path| path.replace("$$", "$"));
    let source = match field("type") {
        "tmpfs" => Source::Memory,
        "" | "bind" if source.starts_with('/') => Source::Host(source.into()),
        "" | "volume" => Source::Volume(source),
        _ => return None,
    };
    Some(MountRequest { source, target: std::path::Path::new(&target).components().collect(), read_only })
}

/// s6 and systemd work only as PID 1.
pub fn is_an_init(process: &str) -> bool {
    let program = process.split_whitespace().next().unwrap_or_default().rsplit('/').next().unwrap_or_default();
    matches!(program, "init" | "systemd" | "tini" | "dumb-init" | "s6-svscan")
}

/// Whether a command does nothing but keep its container running.
pub fn only_waits(command: &str) -> bool {
    let command = command.replace(['"', '\''], "");
    let mut words: &[&str] = &command.split_whitespace().collect::<Vec<&str>>();
    if let [shell, "-c", rest @ ..] = words
        && shell.ends_with("sh")
    {
        words = rest;
    }
    matches!(
        words,
        ["sleep" | "/bin/sleep", _]
            | ["tail", "-f" | "-F", "/dev/null"]
            | ["while", "sleep", _, "do", ":;", "done"]
            | ["while", "true;" | ":;", "do", "sleep", _, "done"]
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_that_only_waits_is_told_from_one_that_works() {
        for (command, expected) in [
            ("sleep infinity", true),
            ("/bin/sh -c \"while sleep 1000; do :; done\"", true),
            ("tail -f /dev/null", true),
            ("sh -c migrate; sleep infinity", false),
            ("npm start", false),
            ("", false),
        ] {
            assert_eq!(only_waits(command), expected, "{command}");
        }
    }

    #[test]
    fn both_forms_of_a_mount_are_read_alike() {
        let short = "services: {a: {volumes: ['/p$$:/ws/:cached', 'data:/data:ro', /anon]}}";
        let long = "services: {a: {volumes: [{type: bind, source: /p$$, target: /ws},
            {type: volume, source: data, target: /data, read_only: true}, {type: volume, target: /anon}]}}";
        let [short, long] = [short, long].map(|text| Model::parse(text).unwrap().service("a").unwrap().mounts());
        assert_eq!(short, long);
        assert_eq!((short.len(), &short[0].source, short[1].read_only), (3, &Source::Host("/p$".into()), true));
    }
}
