//! Parses one TOML file. It reads on past a fault, so that the file's blocks still hold.

use std::path::{Path, PathBuf};

use toml::de::{DeTable, DeValue};

use super::paths::resolve;
use super::values::{Checked, Document, Entry, Fault, integer};
use super::{kubernetes, rules, variables};
use crate::common::model::grants::{Docker, MAX_HOST_COMMANDS};
use crate::common::model::record;
use crate::common::model::report::{Failure, closest};
use crate::common::model::settings::{Build, HostPorts, MAX_PORTS, MountRequest, Settings, Source, shell_command};
use crate::host::policy::{Action, Layer, Origin, Route};
use crate::host::state::{names, shims, text};

const MACHINE_KEYS: &[&str] = &["version", "guard", "commands", "extra_commands"];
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
    "host_commands",
    "path",
    "root_setup",
    "platform",
    "processes",
    "network",
    "home",
    "mounts",
    "anonymous_volumes",
];

/// Release 0.1 ignored tables of these names, and of names like them.
const NEVER_TABLES: &[&str] =
    &["name", "auto_ports", "host_ports", "docker", "host_commands", "path", "root_setup", "platform", "processes"];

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
            "env" => variables::read(&entry, self)?,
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
            "host_commands" => settings.grants.host_commands = host_commands(&entry)?,
            "mounts" => {
                settings.mounts = entry.items()?.iter().map(|item| mount(item, base)).collect::<Checked<_>>()?
            }
            _ => settings.volumes = entry.items()?.iter().map(|item| volume(item, base)).collect::<Checked<_>>()?,
        }
        Ok(())
    }
}

fn script<'a>(entry: &Entry<'a>) -> Checked<&'a str> {
    let lines = entry.value.as_array().map(|lines| lines.iter().filter_map(|line| line.get_ref().as_str()));
    match lines.map(|lines| lines.collect::<Vec<&str>>().join(" && ")).filter(|joined| !joined.is_empty()) {
        Some(joined) => Err(entry.mistyped("one shell command in quotes", &format!("{} = {joined:?}", entry.key))),
        None if entry.value.is_str() => entry.text(),
        None => Err(entry.mistyped("one shell command in quotes", &format!("{} = \"make tools\"", entry.key))),
    }
}

/// The engine's names for architectures, each with its other names.
const ARCHITECTURES: [(&str, &[&str]); 9] = [
    ("amd64", &["x86_64", "x86-64", "x64"]),
    ("arm64", &["aarch64"]),
    ("arm", &["armhf", "armv7", "armv7l"]),
    ("386", &["i386", "i686", "x86"]),
    ("ppc64le", &[]),
    ("s390x", &[]),
    ("riscv64", &[]),
    ("loong64", &[]),
    ("mips64le", &[]),
];

fn platform(entry: &Entry<'_>) -> Checked<String> {
    if !entry.value.is_str() {
        return Err(entry.mistyped("text in quotes", "platform = \"linux/amd64\""));
    }
    let text = entry.text()?.trim().to_lowercase();
    let known = |word: &str| {
        ARCHITECTURES.iter().find(|(name, others)| *name == word || others.contains(&word)).map(|(name, _)| *name)
    };
    let is_variant =
        |word: &str| word.strip_prefix('v').is_some_and(|number| number.split('.').all(|it| it.parse::<u8>().is_ok()));
    let parts: Vec<&str> = text.split('/').collect();
    if let ["linux", architecture, variant @ ..] = &parts[..]
        && let Some(architecture) = known(architecture)
        && variant.len() < 2
        && variant.iter().all(|word| is_variant(word))
    {
        return Ok([&["linux", architecture], variant].concat().join("/"));
    }
    let names = ARCHITECTURES.map(|(name, _)| name);
    let words = || text.split(['/', ',', ' ', '\\']).chain(text.split(['-', ':']));
    let hint = match words().find_map(known).or_else(|| words().find_map(|word| closest(word, &names))) {
        Some(meant) => format!("did you mean `linux/{meant}`?"),
        None => "use `linux/amd64`, `linux/arm64`, or another that `docker --platform` takes for Linux".into(),
    };
    Err(entry.fault(format!("`platform` cannot be \"{text:.80}\""), hint))
}

fn path_entry(item: &Entry<'_>, base: &Path) -> Checked<PathBuf> {
    let text = item.text()?.trim();
    let is_variable = |part: &str| part.starts_with('$');
    if text.contains(':') || is_variable(text) {
        let parts = text.split(':').filter(|part| !matches!(*part, "" | "$PATH" | "${PATH}"));
        let starts = [("$HOME/", "~/"), ("${HOME}/", "~/"), ("$PWD/", ""), ("${PWD}/", "")];
        let plain = |part: &str| starts.iter().fold(part.to_string(), |part, (from, to)| part.replace(from, to));
        let meant: Vec<String> = parts.map(plain).filter(|part| !is_variable(part)).collect();
        return Err(item.fault(
            format!("\"{text:.80}\" is not one directory: an entry of `path` has no colon and no variable"),
            format!("the rest of PATH follows by itself, so write path = {meant:?}"),
        ));
    }
    let directory = resolve(base, text);
    match directory.to_string_lossy().contains(':') {
        true => Err(item.fault(format!("{} cannot be on PATH", directory.display()), "take the colon out of its name")),
        false => Ok(directory),
    }
}

fn ports(entry: &Entry<'_>) -> Checked<Vec<u16>> {
    let port = |item: &Entry<'_>| {
        let port = integer(item).and_then(|number| u16::try_from(number).ok()).filter(|&port| port != 0);
        port.ok_or_else(|| {
            item.fault("a port is a number from 1 to 65535", format!("for example: {} = [3000]", entry.key))
        })
    };
    let items = entry.items()?;
    if items.len() > MAX_PORTS && entry.key.eq_ignore_ascii_case("host_ports") {
        return Err(entry.fault(format!("`{}` lists more than the limit of {MAX_PORTS}", entry.key), "list fewer"));
    }
    items.iter().map(port).collect()
}

fn host_ports(entry: &Entry<'_>) -> Checked<HostPorts> {
    match entry.value {
        DeValue::Array(_) => ports(entry).map(HostPorts::Listed),
        DeValue::String(word) if word.trim().eq_ignore_ascii_case("auto") => Ok(HostPorts::Auto),
        _ => Err(entry.fault("`host_ports` takes \"auto\" or a list of ports", "for example: host_ports = [5432]")),
    }
}

fn host_commands(entry: &Entry<'_>) -> Checked<Vec<String>> {
    let name = |item: &Entry<'_>| match item.text()?.trim() {
        name if shims::is_valid_name(name) => Ok(name.into()),
        other => {
            let meant = other.split_whitespace().next().and_then(|program| program.rsplit('/').next());
            let meant = meant.filter(|name| shims::is_valid_name(name)).unwrap_or("gh");
            Err(item.fault(
                format!("\"{other:.80}\" cannot be a command of the host's"),
                format!("give the bare name of a program on the host's PATH, as in host_commands = [\"{meant}\"]"),
            ))
        }
    };
    let items = entry.items()?;
    if items.len() > MAX_HOST_COMMANDS {
        return Err(
            entry.fault(format!("`{}` lists more than the limit of {MAX_HOST_COMMANDS}", entry.key), "list fewer")
        );
    }
    items.iter().map(name).collect()
}

fn workspace_name(entry: &Entry<'_>) -> Checked<String> {
    let text = entry.text()?.trim();
    let (name, hint) = (names::label(text), "use letters from a to z, digits and hyphens, as in name = \"shop\"");
    match text.len() {
        _ if name.is_empty() || !text.is_ascii() => {
            Err(entry.fault(format!("\"{text:.80}\" cannot be part of a host name"), hint))
        }
        ..=names::MAX_LENGTH => Ok(name),
        _ => Err(entry.fault(format!("`name` is longer than the limit of {} bytes", names::MAX_LENGTH), "shorten it")),
    }
}

/// These names go into the engine's URLs, where other characters would change the request.
pub fn is_image_name(name: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_.-/:@".contains(c);
    name.starts_with(|c: char| c.is_ascii_alphanumeric()) && name.chars().all(is_allowed) && !name.contains("/.")
}

fn is_container_name(name: &str) -> bool {
    is_image_name(name) && !name.contains(['/', ':', '@'])
}

fn engine_name(entry: &Entry<'_>, is_valid: fn(&str) -> bool) -> Checked<String> {
    let name = entry.text()?.trim();
    if !is_valid(name) {
        return Err(entry.fault(
            format!("\"{name}\" is not a name that `{}` can have", entry.key),
            "write it as `docker` lists it",
        ));
    }
    Ok(name.into())
}

fn mount(item: &Entry<'_>, base: &Path) -> Checked<MountRequest> {
    let text = item.text()?;
    let (path, read_only) = match text.rsplit_once(':') {
        Some((path, mode)) if mode.eq_ignore_ascii_case("ro") => (path, true),
        Some((path, mode)) if mode.eq_ignore_ascii_case("rw") => (path, false),
        _ => (text, false),
    };
    let target = resolve(base, path);
    if path.contains(":/") || target.parent().is_none() {
        return Err(item.fault(
            format!("cannot mount \"{text}\""),
            "name one host path below /, with `:ro` if you like; it appears at that same path",
        ));
    }
    Ok(MountRequest { source: record::Source::Host(target.clone()), target, read_only })
}

fn volume(item: &Entry<'_>, base: &Path) -> Checked<PathBuf> {
    let path = resolve(base, item.text()?);
    if base.starts_with(&path) {
        return Err(item.fault(
            format!("a volume at {} would hide the workspace", path.display()),
            "name a directory in it, such as \"node_modules\"",
        ));
    }
    Ok(path)
}
