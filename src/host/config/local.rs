//! Merges `.dual.local.toml` over `.dual.toml`. A single value replaces the other file's, and lists and tables add up.

use super::parse::Parsed;
use crate::common::model::localhost::HostPorts;
use crate::host::policy::{Layer, Origin};

pub const LOCAL_FILE_NAME: &str = ".dual.local.toml";

pub fn add(mut all: Parsed, local: Parsed) -> Parsed {
    all.kubernetes = match (all.kubernetes, local.kubernetes) {
        (Some(shared), Some(own)) => Some(shared.add(own, &local.keys)),
        (shared, own) => shared.or(own),
    };
    extend(&mut all.keys, local.keys.clone());
    let (settings, own) = (&mut all.settings, local.settings);
    for key in local.keys {
        match key {
            "image" | "dockerfile" | "devcontainer" | "container" => {
                (settings.source, all.devcontainer) = (own.source.clone(), local.devcontainer.clone());
                // The shared file's `version_files` describe its own image, which the local file has just replaced.
                settings.version_files = own.version_files.clone();
            }
            "version_files" => settings.version_files = own.version_files.clone(),
            "name" => settings.localhost.name = own.localhost.name.clone(),
            "auto_ports" => settings.localhost.auto_ports = own.localhost.auto_ports,
            "docker" => settings.grants.docker = own.grants.docker,
            "platform" => settings.platform = own.platform.clone(),
            "processes" => settings.processes = own.processes,
            "network" => settings.shares_network = own.shares_network,
            "home" => settings.private_home = own.private_home,
            "data" => settings.copies_data = own.copies_data,
            "memory" => settings.limits.memory_bytes = own.limits.memory_bytes,
            "cpu" => settings.limits.millicores = own.limits.millicores,
            "services" if own.services.is_empty() => settings.services.clear(),
            "servers" if own.servers.is_empty() => settings.servers.clear(),
            "host_ports" => match (&mut settings.localhost.host_ports, own.localhost.host_ports.clone()) {
                (HostPorts::Listed(ports), HostPorts::Listed(more)) if !more.is_empty() => extend(ports, more),
                (ports, other) => *ports = other,
            },
            _ => {}
        }
    }
    settings.setup.extend(own.setup);
    settings.root_setup.extend(own.root_setup);
    extend(&mut settings.ports, own.ports);
    extend(&mut settings.services, own.services);
    settings.servers.retain(|server| own.servers.iter().all(|other| !other.has_name(&server.name)));
    settings.servers.extend(own.servers);
    extend(&mut settings.volumes, own.volumes);
    extend(&mut settings.shared.names, own.shared.names);
    extend(&mut settings.shared.paths, own.shared.paths);
    extend(&mut settings.grants.host_commands, own.grants.host_commands);
    settings.mounts.retain(|mount| own.mounts.iter().all(|other| other.target != mount.target));
    settings.mounts.extend(own.mounts);
    let shared_path = std::mem::replace(&mut settings.path, own.path);
    extend(&mut settings.path, shared_path);
    let is_kept =
        |(name, _): &(String, String)| own.env.iter().chain(&own.env_templates).all(|(other, _)| other != name);
    settings.env.retain(is_kept);
    settings.env_templates.retain(is_kept);
    settings.env.extend(own.env);
    settings.env_templates.extend(own.env_templates);

    let layer = &mut all.layer;
    layer.commands.extend(local.layer.commands);
    layer.guard.extend(local.layer.guard);
    let loosens_lock = layer.locked.is_some() && matches!(local.layer.own, Some((true, _)));
    if local.layer.own.is_some() && !loosens_lock {
        layer.own = local.layer.own;
    }
    (layer.locked, layer.broken) =
        (layer.locked.take().or(local.layer.locked), layer.broken.take().or(local.layer.broken));
    all.warnings.extend(local.warnings);
    Parsed { audits_all: all.audits_all || local.audits_all, fault: all.fault.take().or(local.fault), ..all }
}

fn extend<T: PartialEq>(list: &mut Vec<T>, more: Vec<T>) {
    for item in more {
        if !list.contains(&item) {
            list.push(item);
        }
    }
}

/// Moves the local file's `[commands]` into a layer of their own, so that they can change a route but cannot lift a
/// block.
pub fn split(mut layer: Layer) -> [Layer; 2] {
    let is_local = |origin: &Origin| origin.file.as_ref().is_some_and(|file| file.ends_with(LOCAL_FILE_NAME));
    let commands = layer.commands.extract_if(.., |rule| is_local(&rule.origin)).collect();
    let local = Layer { commands, only_tightens: true, locked: layer.locked.clone(), ..Layer::default() };
    [layer, local]
}

#[cfg(test)]
mod tests {
    use crate::host::config::files::Texts;

    #[test]
    fn a_value_is_replaced_and_a_list_is_added_to() {
        let settings = |text: &str| {
            let parsed = Texts::stored("/w".as_ref(), text).parse();
            assert!(parsed.fault.is_none(), "{:?}", parsed.fault);
            (parsed.settings, parsed.devcontainer)
        };
        for (shared, local, as_one) in [
            ("devcontainer = 'd'\nname = 'a'", "image = 'b'", "image = 'b'\nname = 'a'"),
            ("image = 'a'\nhome = 'private'", "Home = 'shared'", "image = 'a'"),
            ("docker = 'own'\nauto_ports = false", "docker = 'none'", "auto_ports = false"),
            (
                "network = 'host'\nprocesses = 'host'",
                "network = 'isolated'\nprocesses = 'isolated'",
                "processes = 'isolated'",
            ),
            (
                "platform = 'linux/amd64'",
                "platform = 'linux/arm64'\nname = 'b'",
                "platform = 'linux/arm64'\nname = 'b'",
            ),
            (
                "ports = [1, 2]\nhost_ports = [5]",
                "ports = [2, 3]\nhost_ports = [6]",
                "ports = [1, 2, 3]\nhost_ports = [5, 6]",
            ),
            ("host_ports = 'auto'", "host_ports = [6]", "host_ports = [6]"),
            ("host_ports = [5]", "host_ports = []", ""),
            ("mounts = ['/a:ro', '/b']", "mounts = ['/a']", "mounts = ['/b', '/a']"),
            (
                "path = ['a']\nhost_commands = ['a']",
                "path = ['b']\nhost_commands = ['b']",
                "path = ['b', 'a']\nhost_commands = ['a', 'b']",
            ),
            ("[env]\nA = '1'\nB = '1'", "[env]\nA = '2'", "[env]\nB = '1'\nA = '2'"),
            ("data = 'copy'\nmemory = '1Gi'\ncpu = 1", "data = 'empty'\ncpu = 2", "memory = '1Gi'\ncpu = 2"),
            ("services = ['a', 'b']", "services = ['b', 'c']", "services = ['a', 'b', 'c']"),
            ("[servers]\na = '1'\nb = '1'", "[servers]\nA = '2'", "[servers]\nb = '1'\nA = '2'"),
            ("services = ['a']\n[servers]\na = '1'", "services = []\nservers = {}", ""),
            ("", "anonymous_volumes = ['v']\nsetup = 's'", "anonymous_volumes = ['v']\nsetup = 's'"),
        ] {
            assert_eq!(settings(&format!("{shared}\0{local}")), settings(as_one), "{local}");
        }
    }
}
