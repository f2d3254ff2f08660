//! Reads a container from the engine's inspection of it, or from a request to make it. No I/O happens here.

use std::path::PathBuf;

use serde_json::Value;

use crate::common::model::spec::ContainerSpec;
use crate::host::docker::owner::{SERVICE, WORKING_DIRECTORY};
use crate::host::docker::ports;
use crate::host::policy::api::field;
use crate::host::target::docker::labels::SPEC_LABEL;

#[derive(Clone, Copy)]
pub struct Container<'a>(pub &'a Value);

/// A writable volume or host path.
#[derive(Debug, Default, PartialEq)]
pub struct Mount {
    /// A volume's name, or an absolute path.
    pub source: String,
    pub target: PathBuf,
    pub subpath: PathBuf,
    /// The driver's options, for a volume that has yet to be made.
    pub options: Value,
}

/// A container's place on one network.
pub struct Endpoint<'a> {
    /// Its name or its id.
    pub network: &'a str,
    /// The host names to which the container answers there.
    pub names: Vec<&'a str>,
    /// The fixed IP addresses that the container asks for.
    pub addresses: Vec<&'a str>,
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text<'a>(object: &'a Value, name: &str) -> &'a str {
    field(object, name).as_str().unwrap_or_default()
}

impl<'a> Container<'a> {
    fn is_inspection(self) -> bool {
        self.0["State"].is_object() && self.0["Config"].is_object()
    }

    fn config(self) -> &'a Value {
        if self.is_inspection() { &self.0["Config"] } else { self.0 }
    }

    fn host_config(self) -> &'a Value {
        field(self.0, "HostConfig")
    }

    pub fn labels(self) -> &'a Value {
        field(self.config(), "Labels")
    }

    /// An image that compose built passes the service's label on, so the label alone does not make a service.
    pub fn service(self) -> Option<&'a str> {
        self.labels()[WORKING_DIRECTORY].as_str().and(self.labels()[SERVICE].as_str())
    }

    pub fn spec(self) -> Option<ContainerSpec> {
        serde_json::from_str(self.labels()[SPEC_LABEL].as_str()?).ok()
    }

    pub fn image(self) -> &'a str {
        text(self.config(), "Image")
    }

    pub fn image_id(self) -> Option<&'a str> {
        self.is_inspection().then(|| text(self.0, "Image"))
    }

    /// The fixed TCP ports that the container asks for, whether the engine or dual holds them.
    pub fn ports(self) -> Vec<u16> {
        let all = ports::released(self.labels()).into_iter().chain(ports::asked(self.0));
        all.filter(|fixed| fixed.is_local() && fixed.port == fixed.last).map(|fixed| fixed.port).collect()
    }

    pub fn mounts(self) -> Vec<Mount> {
        let asked = items(field(self.host_config(), "Mounts")).filter(|mount| field(mount, "ReadOnly") != true);
        let asked = asked.filter(|mount| matches!(text(mount, "Type"), "bind" | "volume")).map(|mount| {
            let volume = field(mount, "VolumeOptions");
            Mount {
                source: text(mount, "Source").into(),
                target: text(mount, "Target").into(),
                subpath: text(volume, "Subpath").into(),
                options: field(field(volume, "DriverConfig"), "Options").clone(),
            }
        });
        let binds = items(field(self.host_config(), "Binds")).filter_map(|bind| {
            let parts: Vec<&str> = bind.as_str()?.split(':').collect();
            let is_writable = !parts.get(2).is_some_and(|modes| modes.split(',').any(|mode| mode == "ro"));
            let mount = Mount { source: parts[0].into(), target: parts.get(1)?.into(), ..Mount::default() };
            is_writable.then_some(mount)
        });
        let mut all: Vec<Mount> = asked.chain(binds).filter(|mount| !mount.source.is_empty()).collect();
        // Only the engine knows the unnamed volumes, and the mounts that were inherited from another container.
        for made in items(&self.0["Mounts"]).filter(|made| made["RW"] == true) {
            let (source, target) = match text(made, "Type") {
                "volume" => (text(made, "Name"), PathBuf::from(text(made, "Destination"))),
                // Docker Desktop has the host's files under this directory.
                "bind" => (text(made, "Source").trim_start_matches("/host_mnt"), text(made, "Destination").into()),
                _ => continue,
            };
            if all.iter().all(|known| known.target != target) {
                all.push(Mount { source: source.into(), target, ..Mount::default() });
            }
        }
        all
    }

    /// The containers whose mounts this container inherits and may write.
    pub fn volumes_from(self) -> impl Iterator<Item = &'a str> {
        let entries = items(field(self.host_config(), "VolumesFrom")).filter_map(Value::as_str);
        entries.filter(|entry| !entry.ends_with(":ro")).filter_map(|entry| entry.split(':').next())
    }

    pub fn networks(self) -> Vec<Endpoint<'a>> {
        let endpoints = if self.is_inspection() {
            &self.0["NetworkSettings"]["Networks"]
        } else {
            field(field(self.0, "NetworkingConfig"), "EndpointsConfig")
        };
        let mut all: Vec<(&str, &Value)> = endpoints
            .as_object()
            .into_iter()
            .flatten()
            .map(|(network, endpoint)| (network.as_str(), endpoint))
            .collect();
        let mode = text(self.host_config(), "NetworkMode");
        if all.is_empty() && !mode.is_empty() && !mode.contains(':') || mode == "host" {
            all.push((mode, &Value::Null));
        }
        // dual gives each of its own containers this machine's hostname, and nobody calls them by that.
        let hostname = if self.spec().is_none() { text(self.config(), "Hostname") } else { "" };
        let everywhere = [text(self.0, "Name").trim_start_matches('/'), hostname];
        let read = |(network, endpoint): (&'a str, &'a Value)| {
            let names = items(field(endpoint, "Aliases")).filter_map(Value::as_str).chain(everywhere);
            let addresses = ["IPv4Address", "IPv6Address"].map(|kind| text(field(endpoint, "IPAMConfig"), kind));
            Endpoint {
                network,
                names: names.filter(|name| !name.is_empty()).collect(),
                addresses: addresses.into_iter().filter(|address| !address.is_empty()).collect(),
            }
        };
        all.into_iter().map(read).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_can_be_written_counts_in_a_request_and_in_an_inspection() {
        let config = json!({
            "binds": ["a:/a", "/b:/b:z,ro", "/c:/c:rw", "/unnamed"],
            "Mounts": [
                { "Type": "volume", "Source": "d", "Target": "/d", "ReadOnly": true },
                { "type": "bind", "source": "/e", "target": "/e" },
                { "Type": "volume", "Target": "/f" },
                { "Type": "tmpfs", "Target": "/g" },
            ],
        });
        let made = json!([
            { "Type": "volume", "Name": "a", "Destination": "/a", "RW": true },
            { "Type": "volume", "Name": "d", "Destination": "/d", "RW": false },
            { "Type": "volume", "Name": "f", "Destination": "/f", "RW": true },
            { "Type": "bind", "Source": "/host_mnt/h", "Destination": "/h", "RW": true },
        ]);
        let sources = |details: Value| -> Vec<String> {
            Container(&details).mounts().into_iter().map(|mount| mount.source).collect()
        };
        assert_eq!(sources(json!({ "HostConfig": config })), ["/e", "a", "/c"]);
        assert_eq!(sources(json!({ "HostConfig": config, "Mounts": made })), ["/e", "a", "/c", "f", "/h"]);
    }
}
