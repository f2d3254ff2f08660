//! Reads mounts in the syntax of docker's `--mount` and `-v`.

use std::path::Path;

use serde_json::{Value, json};

use super::keys::Keys;
use super::units;
use crate::common::model::dev_container::{DevContainer, Fields, set};
use crate::common::model::mount::MountRequest;
use crate::common::model::mount::Source;
use crate::common::model::report::Result;
use crate::common::model::settings::Settings;
use crate::host::state::paths::resolve;

const PROPAGATIONS: [&str; 6] = ["private", "rprivate", "shared", "rshared", "slave", "rslave"];
/// The fields that `request` reads, and `consistency`, which engines ignore.
const BASIC: [&str; 9] = ["type", "source", "src", "target", "destination", "dst", "readonly", "ro", "consistency"];

pub struct Mount {
    pub request: MountRequest,
    options: Fields,
}

impl Mount {
    pub fn add_to(self, settings: &mut Settings, dev: &mut DevContainer) {
        dev.mount_options.remove(&self.request.target);
        if !self.options.is_empty() {
            dev.mount_options.insert(self.request.target.clone(), self.options);
        }
        settings.mounts.push(self.request);
    }
}

/// Reads a mount that is a JSON object, or a string in the syntax of `--mount`. `None` is for a bind mount with an empty
/// source, which is what `${localEnv:NAME}` gives if the variable is unset.
pub fn read(keys: &mut Keys<'_>, key: &str, written: &Value, root: &Path) -> Result<Option<Mount>> {
    let fields: Vec<(String, String)> = match written {
        Value::Object(fields) => fields
            .iter()
            .map(|(name, value)| (name.to_lowercase(), value.as_str().map_or(value.to_string(), String::from)))
            .collect(),
        _ => written.as_str().and_then(units::pairs).unwrap_or_default(),
    };
    let wanted = "mounts such as \"source=/data,target=/data,type=bind\"";
    let mut mount =
        Mount { request: request(&fields, root).ok_or_else(|| keys.fault(key, wanted))?, options: Fields::new() };
    let is_empty_source = |(name, value): &(String, String)| (name == "source" || name == "src") && value.is_empty();
    if matches!(mount.request.source, Source::Host(_)) && fields.iter().any(is_empty_source) {
        keys.unapplied.push(format!("the mount at {}, whose source is empty", mount.request.target.display()));
        return Ok(None);
    }
    for (name, value) in fields.iter().filter(|(name, _)| !BASIC.contains(&name.as_str())) {
        match option(&mount.request.source, name, value) {
            Some(Some((path, value))) => set(&mut mount.options, path, value),
            Some(None) => return Err(keys.fault(key, &format!("what `--mount` does, and not `{name}={value}`"))),
            None => keys.unapplied.push(format!("`{name}` of the mount at {}", mount.request.target.display())),
        }
    }
    Ok(Some(mount))
}

fn request(fields: &[(String, String)], root: &Path) -> Option<MountRequest> {
    let field =
        |names: &[&str]| fields.iter().find(|(key, _)| names.contains(&key.as_str())).map(|(_, value)| value.as_str());
    let source = field(&["source", "src"]);
    Some(MountRequest {
        source: match field(&["type"]).unwrap_or("volume").to_lowercase().as_str() {
            "bind" => Source::Host(resolve(root, source?)),
            "volume" => Source::Volume(source.unwrap_or_default().into()),
            "tmpfs" => Source::Memory,
            _ => return None,
        },
        target: resolve(root, field(&["target", "destination", "dst"]).filter(|target| target.starts_with('/'))?),
        read_only: field(&["readonly", "ro"]).is_some_and(|value| units::flag(value) != Some(false)),
    })
}

/// The path and the value that a mount's field has in the engine's API. `None` if that kind of mount has no such field,
/// and `Some(None)` if the value is wrong.
fn option(source: &Source, name: &str, value: &str) -> Option<Option<(&'static str, Value)>> {
    let flag = |path| units::flag(value).map(|flag| (path, flag.into()));
    let pair = |path| {
        let (key, value) = value.split_once('=').unwrap_or((value, ""));
        Some((path, json!({ key: value })))
    };
    let lower = value.to_lowercase();
    Some(match (source, name) {
        (Source::Host(_), "bind-propagation") => {
            PROPAGATIONS.contains(&lower.as_str()).then(|| ("BindOptions.Propagation", lower.into()))
        }
        (Source::Host(_), "bind-nonrecursive") => flag("BindOptions.NonRecursive"),
        (Source::Host(_), "bind-create-src") => flag("BindOptions.CreateMountpoint"),
        (Source::Host(_), "bind-recursive") => match lower.as_str() {
            "enabled" => Some(("BindOptions.NonRecursive", false.into())),
            "disabled" => Some(("BindOptions.NonRecursive", true.into())),
            "writable" => Some(("BindOptions.ReadOnlyNonRecursive", true.into())),
            "readonly" => Some(("BindOptions.ReadOnlyForceRecursive", true.into())),
            _ => None,
        },
        (Source::Volume(_), "volume-subpath") => Some(("VolumeOptions.Subpath", value.into())),
        (Source::Volume(_), "volume-nocopy") => flag("VolumeOptions.NoCopy"),
        (Source::Volume(_), "volume-driver") => Some(("VolumeOptions.DriverConfig.Name", value.into())),
        (Source::Volume(_), "volume-opt") => pair("VolumeOptions.DriverConfig.Options"),
        (Source::Volume(_), "volume-label") => pair("VolumeOptions.Labels"),
        (Source::Memory, "tmpfs-size") => units::bytes(value).map(|size| ("TmpfsOptions.SizeBytes", size.into())),
        (Source::Memory, "tmpfs-mode") => {
            u32::from_str_radix(value, 8).ok().map(|mode| ("TmpfsOptions.Mode", mode.into()))
        }
        _ => return None,
    })
}

/// Reads the value of `-v`, which is `[SOURCE:]TARGET[:OPTIONS]`. With this syntax docker creates a missing source.
pub fn short(written: &str, root: &Path) -> Option<Mount> {
    let (source, target, modes) = match written.split(':').collect::<Vec<&str>>()[..] {
        [target] => ("", target, ""),
        [source, target] => (source, target, ""),
        [source, target, modes] => (source, target, modes),
        _ => return None,
    };
    let is_bind = source.starts_with(['/', '.', '~']);
    let mut mount = Mount {
        request: MountRequest {
            source: if is_bind { Source::Host(resolve(root, source)) } else { Source::Volume(source.into()) },
            target: resolve(root, Some(target).filter(|target| target.starts_with('/'))?),
            read_only: false,
        },
        options: Fields::new(),
    };
    if is_bind {
        set(&mut mount.options, "BindOptions.CreateMountpoint", true);
    }
    for mode in modes.split(',') {
        match mode {
            "ro" | "rw" => mount.request.read_only = mode == "ro",
            "nocopy" if !is_bind => set(&mut mount.options, "VolumeOptions.NoCopy", true),
            // The container is not confined by SELinux, so nothing need be relabelled.
            "" | "z" | "Z" | "cached" | "delegated" | "consistent" => {}
            _ if is_bind && PROPAGATIONS.contains(&mode) => set(&mut mount.options, "BindOptions.Propagation", mode),
            _ => return None,
        }
    }
    Some(mount)
}
