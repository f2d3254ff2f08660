//! Reads an image's `devcontainer.metadata` label. The label holds parts of a devcontainer.json, which apply before the
//! project's own file.

use std::path::Path;

use serde_json::{Map, Value};

use super::keys::Keys;
use super::variables::Variables;
use super::{Place, properties};
use crate::common::model::dev_container::{self, DevContainer, Hook, METADATA_LABEL};
use crate::common::model::mount;
use crate::common::model::report::{Failure, Result, command_line};
use crate::common::model::settings::Settings;

const APPLIED: [&str; 13] = [
    "remoteUser",
    "containerUser",
    "updateRemoteUserUID",
    "userEnvProbe",
    "containerEnv",
    "remoteEnv",
    "forwardPorts",
    "mounts",
    "privileged",
    "init",
    "capAdd",
    "securityOpt",
    "entrypoint",
];

#[derive(Debug, Default)]
pub struct Metadata {
    /// The label with only the keys that are applied. Empty if it has none.
    pub label: String,
    /// The settings that the label alone asks for.
    pub settings: Settings,
    pub unapplied: Vec<String>,
}

/// `folder` is the file's `workspaceFolder`.
pub fn read(label: &str, place: &Place<'_>, folder: &Path) -> Result<Metadata> {
    let fault =
        |cause: String| Failure::new(format!("the image's label cannot be read: {cause}")).hint("fix it in the image");
    let entries: Vec<Map<String, Value>> = match serde_json::from_str(label) {
        Ok(Value::Object(entry)) => Ok(vec![entry]),
        other => other.and_then(serde_json::from_value),
    }
    .map_err(|_| fault(format!("{METADATA_LABEL} is neither a JSON object nor a list of them")))?;

    let (mut found, mut dev, mut kept) = (Metadata::default(), DevContainer::default(), Vec::new());
    for mut entries in entries {
        let is_command = |key: &str| Hook::AT_CREATION.iter().chain(&Hook::AT_START).any(|hook| hook.key() == key);
        let mut applied = entries.clone();
        applied.retain(|key, _| APPLIED.contains(&key.as_str()) || is_command(key));
        entries.retain(|key, _| !applied.contains_key(key));
        found.unapplied.extend(Keys::of(entries, "", METADATA_LABEL.as_ref()).left(&["id", "customizations"]));
        if !applied.is_empty() {
            kept.push(applied.clone());
        }

        Variables::new(place, folder).fill_in(&mut applied);
        let mut keys = Keys::of(applied, "", METADATA_LABEL.as_ref());
        let mut read = || {
            properties::read(&mut keys, place.root, &mut found.settings, &mut dev)?;

            keys.take::<String>("entrypoint", "a command").map(|entrypoint| dev.entrypoints.extend(entrypoint))
        };
        read().map_err(|failure| fault(failure.message))?;
        found.unapplied.extend(keys.left(&[]));
    }
    found.unapplied.sort();
    found.unapplied.dedup();
    found.settings.dev_container = Some(dev);
    found.label = if kept.is_empty() { String::new() } else { Value::from(kept).to_string() };
    Ok(found)
}

impl Metadata {
    /// The host paths and privileges that the label asks for.
    pub fn access(&self) -> Vec<String> {
        let mounts = self.settings.mounts.iter().filter_map(|mount| match &mount.source {
            mount::Source::Host(path) => {
                Some(format!("a mount of {}{}", path.display(), if mount.read_only { ", read-only" } else { "" }))
            }
            _ => None,
        });
        mounts.chain(self.settings.dev_container.iter().flat_map(DevContainer::privileges)).collect()
    }

    /// Every option, mount and command of the label, for the user to read.
    pub fn summary(&self) -> Vec<String> {
        let Some(dev) = &self.settings.dev_container else { return Vec::new() };
        let commands = dev.stages.iter().flat_map(|stage| {
            stage.commands.iter().map(|(_, argv)| format!("{} {}", stage.hook.key(), command_line(argv)))
        });
        let entrypoints = dev.entrypoints.iter().map(|entrypoint| format!("{entrypoint}, as root at each start"));
        let mounts = self.settings.mounts.iter().map(|mount| match &mount.source {
            mount::Source::Host(path) => format!("a mount of {} at {}", path.display(), mount.target.display()),
            mount::Source::Memory => format!("a tmpfs at {}", mount.target.display()),
            _ => format!("a volume at {}", mount.target.display()),
        });
        dev.run_args.iter().cloned().chain(mounts).chain(entrypoints).chain(commands).collect()
    }

    /// Merges the label's settings into the file's. Commands and mounts add up. Where both set the same variable or
    /// mount at the same target, the file wins.
    pub fn merge_under(self, settings: &mut Settings) {
        let mut image = self.settings;
        let (Some(mut of_image), Some(dev)) = (image.dev_container, &mut settings.dev_container) else { return };
        image.container_env.retain(|(name, _)| settings.container_env.iter().all(|(own, _)| own != name));
        image.remote_env.retain(|(name, _)| settings.remote_env.iter().all(|(own, _)| own != name));
        image.mounts.retain(|mount| settings.mounts.iter().all(|own| own.target != mount.target));
        of_image.mount_options.retain(|target, _| image.mounts.iter().any(|mount| mount.target == *target));
        settings.container_env.splice(0..0, image.container_env);
        settings.remote_env.splice(0..0, image.remote_env);
        settings.mounts.splice(0..0, image.mounts);
        dev.mount_options.extend(of_image.mount_options);
        dev.stages.splice(0..0, of_image.stages);
        dev.stages.sort_by_key(|stage| stage.hook);
        dev.remote_user = dev.remote_user.take().or(of_image.remote_user);
        dev.container_user = dev.container_user.take().or(of_image.container_user);
        dev.user_env_probe = dev.user_env_probe.or(of_image.user_env_probe);
        dev.entrypoints = of_image.entrypoints;
        dev_container::merge(&mut dev.host_config, of_image.host_config);
        image.ports.into_iter().for_each(|port| settings.add_port(port));
    }
}
