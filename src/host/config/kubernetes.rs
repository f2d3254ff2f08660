//! Reads the `[kubernetes]` table, and refuses the keys that cannot apply in a pod.

use super::keys::WORKSPACE_KEYS;
use super::limits;
use super::values::{Checked, Fault, TomlEntry};
use crate::common::model::localhost::HostPorts;
use crate::common::model::remote::{Kubernetes, PodAccess};
use crate::common::model::settings::{Processes, Settings, Source};
use crate::host::policy::Origin;
use crate::host::state::names;

pub const KEY: &str = "kubernetes";
const KEYS: &[&str] = &["context", "namespace", "cpu", "memory", "credentials"];
const MEMORY_UNITS: [&str; 8] = ["Ki", "Mi", "Gi", "Ti", "k", "M", "G", "T"];
const MIN_BARE_BYTES: u64 = 1_000_000;

#[derive(Debug)]
pub struct Table {
    origin: Origin,
    read: Checked<Kubernetes>,
    /// The keys that the table sets.
    keys: Vec<&'static str>,
}

pub fn read(entry: &TomlEntry<'_>) -> Table {
    let mut keys = Vec::new();
    let mut read = || {
        let mut table = Kubernetes::default();
        for entry in entry.entries()? {
            match entry.name(KEYS, &mut keys).map_err(|fault| misplaced(fault, &entry))? {
                "context" => table.context = Some(entry.text()?.trim().into()),
                "namespace" => table.namespace = Some(namespace(&entry)?),
                "cpu" => table.cpu = Some(limits::cpu_quantity(&entry)?),
                "memory" => table.memory = Some(memory(&entry)?),
                _ => {
                    let mistyped = || entry.mistyped("true or false", "credentials = true");
                    table.access.credentials = entry.value.as_bool().ok_or_else(mistyped)?
                }
            }
        }
        Ok(table)
    };
    Table { origin: entry.origin(), read: read(), keys }
}

impl Table {
    /// Records what the table's own file grants to a pod. `own` and `keys` are that file's settings and keys.
    pub fn with_access(mut self, own: &Settings, keys: &[&str]) -> Self {
        if let Ok(Kubernetes { access, .. }) = &mut self.read {
            *access = PodAccess {
                host_ports: if keys.contains(&"host_ports") { Some(own.localhost.host_ports.clone()) } else { None },
                docker: own.grants.docker,
                host_commands: own.grants.host_commands.clone(),
                credentials: access.credentials,
            };
        }
        self
    }

    /// Merges the local file's table over this one.
    pub fn add(self, local: Self, local_keys: &[&str]) -> Self {
        let sets_credentials = local.keys.contains(&"credentials");
        let both = |shared: Kubernetes, own: Kubernetes| Kubernetes {
            context: own.context.or(shared.context),
            namespace: own.namespace.or(shared.namespace),
            cpu: own.cpu.or(shared.cpu),
            memory: own.memory.or(shared.memory),
            access: PodAccess {
                // Both files have the table, so the pod gets their merged `host_ports` without restriction.
                host_ports: Some(HostPorts::Auto),
                docker: if local_keys.contains(&"docker") { own.access.docker } else { shared.access.docker },
                host_commands: [shared.access.host_commands, own.access.host_commands].concat(),
                credentials: if sets_credentials { own.access.credentials } else { shared.access.credentials },
            },
        };
        Self { read: self.read.and_then(|shared| Ok(both(shared, local.read?))), ..local }
    }

    /// The pod's settings, unless a key cannot apply in a pod. `settings` and `keys` are those of both files together.
    pub fn check(&self, settings: &Settings, keys: &[&str], has_devcontainer: bool) -> Checked<Kubernetes> {
        let table = self.read.clone()?;
        let Some((key, reason, hint)) = inapplicable_key(settings, &table, keys, has_devcontainer) else {
            return Ok(table);
        };
        Err(Fault {
            origin: self.origin.clone(),
            cause: format!("{key} cannot apply in a pod, because {reason}"),
            hint: format!("{hint}, or remove [kubernetes]"),
        })
    }
}

/// The first key that cannot apply in a pod, with the reason and the next step.
fn inapplicable_key(
    settings: &Settings,
    table: &Kubernetes,
    keys: &[&str],
    has_devcontainer: bool,
) -> Option<(&'static str, &'static str, &'static str)> {
    let remove = "remove that key";
    let push = "push the image to a registry and name it in `image`";
    let (fixed_size, move_it) = ("a pod's size is reserved as it is made", "give that key in [kubernetes] too");
    Some(match &settings.source {
        _ if has_devcontainer => ("`devcontainer`", "it is written for a docker engine", push),
        Source::Host => {
            let key = if keys.contains(&"image") { "`image = \"host\"`" } else { "the default image, `host`," };
            (key, "it is this machine's own system", "name an `image` that the cluster can pull")
        }
        Source::Build(_) => ("`dockerfile`", "a cluster builds no images", push),
        Source::Attached(_) => ("`container`", "it names a container on a docker engine", "name an `image` instead"),
        _ if !settings.mounts.is_empty() => {
            ("`mounts`", "the node has none of your files", "move those files into the workspace")
        }
        _ if !settings.services.is_empty() => (
            "`services`",
            "compose starts them on a docker engine, and not in the cluster",
            "run them in the cluster, and set `services = []`",
        ),
        _ if settings.shares_network => {
            ("`network = \"host\"`", "that would be the node's network", "use `host_ports` instead")
        }
        _ if settings.processes == Processes::Host => {
            ("`processes = \"host\"`", "those would be the node's processes", remove)
        }
        _ if keys.contains(&"home") && !settings.private_home => {
            ("`home = \"shared\"`", "HOME is private there", remove)
        }
        _ if settings.limits.memory_bytes.is_some() && table.memory.is_none() => {
            ("the top-level `memory`", fixed_size, move_it)
        }
        _ if settings.limits.millicores.is_some() && table.cpu.is_none() => {
            ("the top-level `cpu`", fixed_size, move_it)
        }
        _ => return None,
    })
}

/// In TOML a key below a table's header belongs to that table, so a top-level key there gets a hint to move it.
fn misplaced(fault: Fault, entry: &TomlEntry<'_>) -> Fault {
    if WORKSPACE_KEYS.iter().any(|key| key.eq_ignore_ascii_case(entry.key)) {
        return Fault { hint: format!("move `{}` above [kubernetes]", entry.key), ..fault };
    }
    fault
}

fn namespace(entry: &TomlEntry<'_>) -> Checked<String> {
    let text = entry.text()?.trim().to_ascii_lowercase();
    let is_valid = |c: char| c.is_ascii_alphanumeric() || c == '-';
    if text.len() <= 63 && text.chars().all(is_valid) && text.trim_matches('-') == text {
        return Ok(text);
    }
    let hint = format!("use up to 63 letters, digits and hyphens, as in \"{:.63}\"", names::label(&text));
    Err(entry.fault(format!("\"{text:.80}\" cannot be a namespace"), hint))
}

/// Kubernetes reads a bare number as bytes, and `m` as thousandths of a byte. Such tiny amounts are always mistakes.
fn memory(entry: &TomlEntry<'_>) -> Checked<String> {
    let (number, unit) = limits::quantity(entry, "memory = \"8Gi\"")?;
    let bare = unit.trim_end_matches(['b', 'B']);
    match MEMORY_UNITS.iter().find(|known| known.eq_ignore_ascii_case(bare) && unit != "m") {
        Some(unit) => Ok(number + unit),
        None if unit.is_empty() && number.parse::<u64>().is_ok_and(|bytes| bytes >= MIN_BARE_BYTES) => Ok(number),
        None => Err(limits::bad_memory(entry, &number, &unit)),
    }
}

#[cfg(test)]
mod tests {
    use crate::common::model::grants::Docker;
    use crate::common::model::localhost::HostPorts;
    use crate::common::model::settings::Settings;
    use crate::host::config::files::Texts;

    fn settings(text: &str) -> Result<Settings, String> {
        let mut parsed = Texts::stored("/w".as_ref(), text).parse();
        assert!(parsed.fault.is_none() && parsed.settings.kubernetes.is_none(), "{text}");
        parsed.apply_kubernetes();
        parsed.fault.map_or(Ok(parsed.settings), |fault| Err(fault.text()))
    }

    #[test]
    fn amounts_are_read_as_people_write_them() {
        for (line, expected) in [
            ("cpu = 4", "4"),
            ("cpu = 0x10", "16"),
            ("CPU = 0.5", "0.5"),
            ("cpu = ' 500m'", "500m"),
            ("memory = '8Gi'", "8Gi"),
            ("memory = '8 GiB'", "8Gi"),
            ("memory = '8gb'", "8G"),
            ("memory = '512MB'", "512M"),
            ("memory = 1073741824", "1073741824"),
            ("namespace = 'Shop'", "shop"),
        ] {
            let table = settings(&format!("image = 'a'\n[Kubernetes]\n{line}")).unwrap().kubernetes.unwrap();
            assert_eq!(table.cpu.or(table.memory).or(table.namespace).unwrap(), expected);
        }
    }

    #[test]
    fn what_cannot_apply_is_refused_with_its_line_and_reason() {
        for (before, inside, expected) in [
            ("image = 'a'", "memory = '512m'", ":3: `memory` cannot be \"512m\"\nhint: did you mean \"512Mi\"?"),
            ("image = 'a'", "memory = 8", "did you mean \"8Gi\"?"),
            ("image = 'a'", "memory = '8192.00'", "`memory` cannot be \"8192.00\""),
            ("image = 'a'", "memory = '1,5Gi'", "hint: write a decimal point as `.`"),
            ("image = 'a'", "cpu = '4 cores'", "no unit `cores`"),
            ("image = 'a'", "cpu = 0", "`cpu` cannot be"),
            ("image = 'a'", "cpu = -1", "`cpu` cannot be"),
            ("image = 'a'", "cpu = true", "takes an amount"),
            ("image = 'a'", "namespace = 'my shop'", "as in \"my-shop\""),
            ("image = 'a'", "namespce = 'a'", "did you mean `namespace`?"),
            ("", "image = 'a'", "move `image` above [kubernetes]"),
            ("", "", ":2: the default image, `host`, cannot apply in a pod"),
            ("image = 'host'", "", "`image = \"host\"` cannot apply in a pod, because it is this machine's own system"),
            ("dockerfile = 'D'", "", "builds no images"),
            ("devcontainer = 'd'", "", "`devcontainer` cannot"),
            ("container = 'c'", "", "`container` cannot"),
            ("image = 'a'\nmounts = ['/a']", "", "`mounts` cannot"),
            ("image = 'a'\nservices = ['db']", "", "`services` cannot apply in a pod"),
            ("image = 'a'\nmemory = '1Gi'", "cpu = 1", "the top-level `memory` cannot apply in a pod"),
            ("image = 'a'\ncpu = 1", "memory = '1Gi'", "the top-level `cpu` cannot apply in a pod"),
            ("image = 'a'\nnetwork = 'host'", "", "the node's network"),
            ("image = 'a'\nprocesses = 'host'", "", "the node's processes"),
            ("image = 'a'\0home = 'shared'", "", "HOME is private"),
        ] {
            let said = settings(&format!("{before}\n[kubernetes]\n{inside}")).unwrap_err();
            assert!(said.contains(expected), "{said}");
        }
    }

    #[test]
    fn the_tables_amounts_take_the_place_of_the_top_level_ones() {
        let both = settings("image = 'a'\nmemory = '1Gi'\0[kubernetes]\nmemory = '8Gi'").unwrap();
        assert_eq!((both.limits, both.kubernetes.unwrap().memory), (Default::default(), Some("8Gi".into())));
    }

    #[test]
    fn the_local_file_decides_on_credentials_if_it_names_them() {
        let (on, off) = ("credentials = true", "credentials = false");
        for (shared, local, expected) in [(on, off, false), (off, on, true), (on, "", true), ("", "", false)] {
            let both = settings(&format!("image = 'a'\n[kubernetes]\n{shared}\0[kubernetes]\n{local}")).unwrap();
            assert_eq!(both.has_credentials(), expected, "{shared}/{local}");
        }
    }

    #[test]
    fn a_pod_gets_only_what_a_file_with_the_table_gives() {
        let (all, table) = ("host_ports = [1]\ndocker = 'own'\nhost_commands = ['gh']\n", "[kubernetes]\n");
        let own = "host_ports = [2]\nhost_commands = ['op']\n";
        for (shared, local, ports, docker, commands) in [
            ([all, table].concat(), String::new(), &[1][..], Docker::Own, "gh"),
            (all.into(), table.into(), &[], Docker::None, ""),
            (table.into(), all.into(), &[], Docker::None, ""),
            (all.into(), [own, table].concat(), &[2], Docker::None, "op"),
            ([all, table].concat(), own.into(), &[1], Docker::Own, "gh"),
            ([all, table].concat(), [own, table].concat(), &[1, 2], Docker::Own, "gh op"),
            ([all, table].concat(), "docker = 'none'\nhost_ports = []".into(), &[], Docker::None, "gh"),
            ([all, table].concat(), "host_ports = 'auto'".into(), &[1], Docker::Own, "gh"),
        ] {
            let it = settings(&format!("image = 'a'\n{shared}\0{local}")).unwrap().for_commands();
            assert!(!it.has_credentials());
            let seen = (it.localhost.host_ports, it.grants.docker, it.grants.host_commands.join(" "));
            assert_eq!(seen, (HostPorts::Listed(ports.into()), docker, commands.into()), "{shared}/{local}");
        }
    }
}
