//! Parses one config file. Parsing goes on after a fault, so that the file's blocks still apply.

use std::path::{Path, PathBuf};

use toml::de::DeTable;

use super::keys::{
    MACHINE_KEYS, WORKSPACE_KEYS, engine_name, host_commands, host_ports, is_container_name, is_image_name, mount,
    path_entry, platform, ports, script, shared, volume, workspace_name,
};
use super::values::{Checked, Document, Fault, Problems, TomlEntry, integer};
use super::{kubernetes, limits, rules, servers, variables, version_files};
use crate::common::model::grants::Docker;
use crate::common::model::report::{Failure, closest};
use crate::common::model::settings::{Build, Processes, Settings, Source, shell_command};
use crate::host::policy::{Action, Layer, Origin, Route};
use crate::host::state::paths::resolve;
use crate::host::state::text;

/// Which kind of file is parsed. Each kind has its own keys.
#[derive(Debug, Clone, Copy)]
pub enum Scope<'a> {
    BuiltIn,
    /// The system's or the user's file.
    Machine(&'a Path),
    Workspace(&'a Path),
}

#[derive(Debug, Default)]
pub struct Parsed {
    /// The top-level keys that the file sets.
    pub keys: Vec<&'static str>,
    pub layer: Layer,
    pub audits_all: bool,
    pub leaves_sandbox: Option<bool>,
    pub optional_shims: Vec<String>,
    pub settings: Settings,
    pub devcontainer: Option<PathBuf>,
    pub kubernetes: Option<kubernetes::Table>,
    /// Whether devcontainer.json has a command that runs in the container.
    pub has_create_commands: bool,
    pub warnings: Vec<String>,
    /// The file's first fault.
    pub fault: Option<Failure>,
}

pub fn parse(text: &str, scope: Scope<'_>) -> Parsed {
    let directory = match scope {
        Scope::Workspace(file) => file.parent(),
        _ => None,
    };
    parse_from(text, scope, directory.unwrap_or("/".as_ref()))
}

/// Like `parse`, with relative paths resolved against `base`.
pub fn parse_from(text: &str, scope: Scope<'_>, base: &Path) -> Parsed {
    let (file, keys) = match scope {
        Scope::BuiltIn => (None, &["guard", "commands", "shim_if_installed"][..]),
        Scope::Machine(file) => (Some(file), MACHINE_KEYS),
        Scope::Workspace(file) => (Some(file), WORKSPACE_KEYS),
    };
    let is_workspace = matches!(scope, Scope::Workspace(_));
    let (mut parsed, mut problems) = (Parsed::default(), Problems::default());
    parsed.layer.only_tightens = is_workspace;
    let document = Document::new(file, text);
    let (table, errors) = DeTable::parse_recoverable(text);
    let offset = |error: &toml::de::Error| error.span().map_or(0, |span| span.start);
    if let Some(error) = errors.iter().min_by_key(|error| offset(error)) {
        let origin = document.origin(offset(error));
        let hint = text::syntax_hint(text, origin.line, "TOML");
        problems.note(Err(Fault { origin, cause: error.message().into(), hint }));
    }

    let mut seen: Vec<&str> = Vec::new();
    for entry in document.entries(table.get_ref()) {
        if is_workspace && entry.key.eq_ignore_ascii_case(kubernetes::KEY) {
            match parsed.kubernetes {
                None => parsed.kubernetes = Some(kubernetes::read(&entry)),
                Some(_) => problems.note(Err(entry.fault("`kubernetes` is given twice", "keep one of the two"))),
            }
        } else if is_workspace && is_foreign_table(&entry) {
            problems.warn(&entry, foreign_table_warning(entry.key));
        } else if is_workspace && entry.key.eq_ignore_ascii_case("leave_sandbox") {
            problems.note(Err(entry.fault("only the user can set `leave_sandbox`", "move it to ~/.dual/config.toml")));
        } else {
            let outcome =
                entry.name(keys, &mut seen).and_then(|name| parsed.read_key(name, entry, base, &seen, &mut problems));
            problems.note(outcome);
        }
    }
    if let Some(fault) = problems.first_fault {
        parsed.set_fault(fault);
        rules::salvage(text, &document, &mut parsed.layer);
    }
    let kubernetes = parsed.kubernetes.take().map(|table| table.with_access(&parsed.settings, &seen));
    Parsed { keys: seen, kubernetes, warnings: problems.warnings, ..parsed }
}

/// Keys whose names, and names like them, other tools use for tables.
const COMMON_NAMES: [&str; 6] = ["shared", "data", "services", "servers", "memory", "cpu"];

/// Whether the entry is another tool's table, and not one of dual's keys or a misspelling of one.
fn is_foreign_table(entry: &TomlEntry<'_>) -> bool {
    let is_table_list = |list: &toml::de::DeArray<'_>| list.first().is_some_and(|item| item.get_ref().is_table());
    (entry.value.is_table() || entry.value.as_array().is_some_and(is_table_list))
        && !entry.key.eq_ignore_ascii_case("servers")
        && closest(entry.key, WORKSPACE_KEYS).is_none_or(|key| COMMON_NAMES.contains(&key))
}

fn foreign_table_warning(name: &str) -> String {
    let suggestion = match closest(name, &COMMON_NAMES) {
        Some("servers") => "; did you mean [servers]?".into(),
        Some(key) => format!("; its own key is written `{key} = ...`"),
        None if closest(name, &[kubernetes::KEY, "k8s", "kube"]).is_some() => "; did you mean [kubernetes]?".into(),
        None => String::new(),
    };
    format!("dual does not know the table [{name}], and ignores it{suggestion}")
}

impl Parsed {
    /// Stands for a file that cannot be read at all. It counts as locked, because it may have a lock.
    pub fn unreadable(file: &Path, fault: Failure) -> Self {
        let origin = Some(Origin { file: Some(file.into()), line: 1 });
        Self {
            layer: Layer { broken: origin.clone(), locked: origin, ..Layer::default() },
            fault: Some(fault),
            ..Self::default()
        }
    }

    /// Moves `[kubernetes]` into the settings, or records a fault if a key cannot apply in a pod. Call this after the
    /// local file has been merged.
    pub fn apply_kubernetes(&mut self) {
        let Some(table) = &self.kubernetes else { return };
        match table.check(&self.settings, &self.keys, self.devcontainer.is_some()) {
            // The table's own amounts take the place of the top-level ones.
            Ok(pod) => (self.settings.kubernetes, self.settings.limits) = (Some(pod), Default::default()),
            Err(fault) => self.set_fault(fault),
        }
    }

    /// An earlier fault is kept.
    fn set_fault(&mut self, fault: Fault) {
        if self.fault.is_none() {
            self.fault = Some(Failure::new(format!("{}: {}", fault.origin, fault.cause)).hint(fault.hint));
            self.layer.broken = Some(fault.origin);
        }
    }

    fn read_key(
        &mut self,
        name: &str,
        entry: TomlEntry<'_>,
        base: &Path,
        seen: &[&str],
        problems: &mut Problems,
    ) -> Checked<()> {
        let sources = ["image", "dockerfile", "devcontainer", "container"];
        if let Some(other) =
            seen.iter().find(|other| sources.contains(other) && sources.contains(&name) && **other != name)
        {
            return Err(entry.fault(
                format!("`{name}` and `{other}` both say where the container comes from"),
                "keep one of the two",
            ));
        }
        let settings = &mut self.settings;
        match name {
            "version" if integer(&entry) == Some(1) => {}
            "version" => {
                return Err(entry.fault("this dual reads only `version = 1`", "upgrade dual, or remove the key"));
            }
            "guard" => self.audits_all = rules::guard(entry, &mut self.layer, problems)?,
            "commands" => rules::commands(entry, "", &mut self.layer, problems)?,
            "extra_commands" => {
                for item in entry.items()? {
                    self.layer.commands.push(rules::command(&item, item.text()?, Action::Route(Route::Container))?);
                }
            }
            "shim_if_installed" => {
                self.optional_shims =
                    entry.items()?.iter().map(|item| item.text().map(String::from)).collect::<Checked<_>>()?;
            }
            "leave_sandbox" => {
                let value =
                    entry.value.as_bool().ok_or_else(|| entry.mistyped("true or false", "leave_sandbox = true"));
                self.leaves_sandbox = Some(value?);
            }
            "env" => variables::read(&entry, settings, problems)?,
            "version_files" => settings.version_files = version_files::read(&entry, base)?,
            "image" if entry.text()?.trim().eq_ignore_ascii_case("host") => settings.source = Source::Host,
            "image" => settings.source = Source::Image(engine_name(&entry, is_image_name)?),
            "container" => settings.source = Source::Attached(engine_name(&entry, is_container_name)?),
            "dockerfile" => {
                let dockerfile = resolve(base, entry.text()?);
                settings.source = Source::Build(Build { dockerfile, context: base.into(), options: Vec::new() });
            }
            "devcontainer" => self.devcontainer = Some(resolve(base, entry.text()?)),
            "setup" => settings.setup.push(shell_command(script(&entry)?)),
            "root_setup" => settings.root_setup.push(shell_command(script(&entry)?)),
            "platform" => settings.platform = Some(platform(&entry)?),
            "processes" => {
                let is_host = entry.choice(&["isolated", "host"])? == "host";
                settings.processes = if is_host { Processes::Host } else { Processes::Isolated };
            }
            "path" => {
                settings.path = entry.items()?.iter().map(|item| path_entry(item, base)).collect::<Checked<_>>()?
            }
            "network" => settings.shares_network = entry.choice(&["isolated", "host"])? == "host",
            "home" => settings.private_home = entry.choice(&["shared", "private"])? == "private",
            "ports" => ports(&entry)?.into_iter().for_each(|port| settings.add_port(port)),
            "name" => settings.localhost.name = Some(workspace_name(&entry)?),
            "auto_ports" => {
                settings.localhost.auto_ports =
                    entry.value.as_bool().ok_or_else(|| entry.mistyped("true or false", "auto_ports = false"))?
            }
            "host_ports" => settings.localhost.host_ports = host_ports(&entry)?,
            "docker" => {
                settings.grants.docker = match entry.choice(&["own", "shared", "none"])? {
                    "own" => Docker::Own,
                    "shared" => Docker::Shared,
                    _ => Docker::None,
                }
            }
            "shared" => settings.shared = shared(&entry, base)?,
            "data" => settings.copies_data = entry.choice(&["copy", "empty"])? == "copy",
            "services" => settings.services = servers::services(&entry)?,
            "servers" => settings.servers = servers::servers(&entry)?,
            "memory" => settings.limits.memory_bytes = Some(limits::memory_bytes(&entry)?),
            "cpu" => settings.limits.millicores = Some(limits::millicores(&entry)?),
            "host_commands" => settings.grants.host_commands = host_commands(&entry)?,
            "mounts" => {
                settings.mounts = entry.items()?.iter().map(|item| mount(item, base)).collect::<Checked<_>>()?
            }
            "anonymous_volumes" => {
                settings.volumes = entry.items()?.iter().map(|item| volume(item, base)).collect::<Checked<_>>()?
            }
            _ => unreachable!("`{name}` is listed as a key, and nothing reads it"),
        }
        Ok(())
    }
}
