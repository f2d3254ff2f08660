//! Parses one TOML file. It reads on past a fault, so that the file's blocks still hold.

use std::path::{Path, PathBuf};

use toml::de::DeTable;

use super::keys::{
    engine_name, host_commands, host_ports, is_container_name, is_image_name, mount, path_entry, platform, ports,
    script, shared, volume, workspace_name,
};
use super::paths::resolve;
use super::values::{Checked, Document, Entry, Fault, integer};
use super::{kubernetes, rules, variables, version_files};
use crate::common::model::grants::Docker;
use crate::common::model::report::{Failure, closest};
use crate::common::model::settings::{Build, Settings, Source, shell_command};
use crate::host::policy::{Action, Layer, Origin, Route};
use crate::host::state::text;

const MACHINE_KEYS: &[&str] = &["version", "guard", "commands", "extra_commands", "leave_sandbox"];
pub const WORKSPACE_KEYS: &[&str] = &[
    "version",
    "guard",
    "commands",
    "extra_commands",
    "env",
    "image",
    "dockerfile",
    "devcontainer",
    "container",
    "setup",
    "ports",
    "name",
    "auto_ports",
    "host_ports",
    "docker",
    "shared",
    "host_commands",
    "path",
    "root_setup",
    "platform",
    "processes",
    "network",
    "home",
    "mounts",
    "anonymous_volumes",
    "version_files",
];

/// Release 0.1 ignored tables of these names, and of names like them.
const NEVER_TABLES: &[&str] = &[
    "name",
    "auto_ports",
    "host_ports",
    "docker",
    "shared",
    "host_commands",
    "path",
    "root_setup",
    "platform",
    "processes",
];

#[derive(Debug, Clone, Copy)]
pub enum Scope<'a> {
    BuiltIn,
    /// The system's or the user's file.
    Machine(&'a Path),
    Workspace(&'a Path),
}

#[derive(Debug, Default)]
pub struct Parsed {
    /// Those that the file has.
    pub keys: Vec<&'static str>,
    pub layer: Layer,
    pub audits_all: bool,
    pub leaves_sandbox: Option<bool>,
    pub optional_shims: Vec<String>,
    pub settings: Settings,
    pub devcontainer: Option<PathBuf>,
    pub kubernetes: Option<kubernetes::Table>,
    /// Some of `setup` is devcontainer.json's.
    pub has_create_commands: bool,
    pub warnings: Vec<String>,
    /// The first one.
    pub fault: Option<Failure>,
}

pub fn parse(text: &str, scope: Scope<'_>) -> Parsed {
    parse_from(
        text,
        scope,
        if let Scope::Workspace(file) = scope { file.parent() } else { None }.unwrap_or("/".as_ref()),
    )
}

/// Its paths are from `base`.
pub fn parse_from(text: &str, scope: Scope<'_>, base: &Path) -> Parsed {
    let (file, keys) = match scope {
        Scope::BuiltIn => (None, &["guard", "commands", "shim_if_installed"][..]),
        Scope::Machine(file) => (Some(file), MACHINE_KEYS),
        Scope::Workspace(file) => (Some(file), WORKSPACE_KEYS),
    };
    let mut parsed = Parsed::default();
    parsed.layer.only_tightens = matches!(scope, Scope::Workspace(_));
    let document = Document::new(file, text);
    let (table, errors) = DeTable::parse_recoverable(text);
    let offset = |error: &toml::de::Error| error.span().map_or(0, |span| span.start);
    if let Some(error) = errors.iter().min_by_key(|error| offset(error)) {
        let is_deep = error.message().contains("recurs");
        parsed.note(Err(Fault {
            origin: document.origin(offset(error)),
            cause: if is_deep { "nested deeper than the limit of 80 levels".into() } else { error.message().into() },
            hint: text::syntax_hint(text, document.origin(offset(error)).line, "TOML"),
        }));
    }

    let mut seen: Vec<&str> = Vec::new();
    for entry in document.entries(table.get_ref()) {
        let is_pods = parsed.layer.only_tightens && entry.key.eq_ignore_ascii_case(kubernetes::KEY);
        if is_pods && parsed.kubernetes.is_none() {
            parsed.kubernetes = Some(kubernetes::read(&entry));
            continue;
        }
        if is_pods {
            parsed.note(Err(entry.fault("`kubernetes` is given twice", "keep one of the two")));
        } else if parsed.layer.only_tightens && is_foreign_table(&entry) {
            let key = NEVER_TABLES.iter().find(|key| key.eq_ignore_ascii_case(entry.key));
            let meant = key.map(|key| format!("; its own key is written `{key} = ...`"));
            let near = closest(entry.key, &[kubernetes::KEY, "k8s", "kube"]).map(|_| "; did you mean [kubernetes]?");
            let meant = meant.or(near.map(String::from)).unwrap_or_default();
            parsed.warnings.push(format!(
                "{}: dual does not know the table [{}], and ignores it{meant}",
                entry.origin(),
                entry.key
            ));
            continue;
        }
        if parsed.layer.only_tightens && entry.key.eq_ignore_ascii_case("leave_sandbox") {
            parsed.note(Err(entry.fault("only the user can set `leave_sandbox`", "move it to ~/.dual/config.toml")));
        }
        let outcome = entry.name(keys, &mut seen).and_then(|name| parsed.take(name, entry, base, &seen));
        parsed.note(outcome);
    }
    if parsed.layer.broken.is_some() {
        rules::salvage(text, &document, &mut parsed.layer);
    }
    let kubernetes = parsed.kubernetes.take().map(|table| table.with_access(&parsed.settings, &seen));
    Parsed { keys: seen, kubernetes, ..parsed }
}

/// Another tool's table, as opposed to a misspelling of one of ours.
fn is_foreign_table(entry: &Entry<'_>) -> bool {
    let is_table_list = |list: &toml::de::DeArray<'_>| list.first().is_some_and(|item| item.get_ref().is_table());
    (entry.value.is_table() || entry.value.as_array().is_some_and(is_table_list))
        && closest(entry.key, WORKSPACE_KEYS).is_none_or(|key| NEVER_TABLES.contains(&key))
}

impl Parsed {
    /// Nothing is known of such a file, not even that it has no lock.
    pub fn unreadable(file: &Path, fault: Failure) -> Self {
        let origin = Some(Origin { file: Some(file.into()), line: 1 });
        Self {
            layer: Layer { broken: origin.clone(), locked: origin, ..Layer::default() },
            fault: Some(fault),
            ..Self::default()
        }
    }

    pub fn note(&mut self, outcome: Checked<()>) {
        if let (Err(fault), None) = (outcome, &self.fault) {
            self.fault = Some(Failure::new(format!("{}: {}", fault.origin, fault.cause)).hint(fault.hint));
            self.layer.broken = Some(fault.origin);
        }
    }

    fn take(&mut self, name: &str, entry: Entry<'_>, base: &Path, seen: &[&str]) -> Checked<()> {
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
            "guard" => rules::guard(entry, self)?,
            "commands" => rules::commands(entry, "", self)?,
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
            "env" => variables::read(&entry, self)?,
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
            "processes" => settings.shares_processes = entry.choice(&["isolated", "host"])? == "host",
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
            "host_commands" => settings.grants.host_commands = host_commands(&entry)?,
            "mounts" => {
                settings.mounts = entry.items()?.iter().map(|item| mount(item, base)).collect::<Checked<_>>()?
            }
            _ => settings.volumes = entry.items()?.iter().map(|item| volume(item, base)).collect::<Checked<_>>()?,
        }
        Ok(())
    }
}
