//! Lists the top-level keys, and reads the values of those that describe the container.

use std::path::{Path, PathBuf};

use toml::de::DeValue;

use super::values::{Checked, TomlEntry, integer};
use crate::common::model::grants::MAX_HOST_COMMANDS;
use crate::common::model::localhost::HostPorts;
use crate::common::model::mount;
use crate::common::model::mount::MountRequest;
use crate::common::model::report::closest;
use crate::common::model::settings::{MAX_PORTS, Shared};
use crate::host::state::paths::resolve;
use crate::host::state::{names, shims};

/// The top-level keys of the system's and the user's `config.toml`.
pub const MACHINE_KEYS: &[&str] = &["version", "guard", "commands", "extra_commands", "leave_sandbox"];
/// The top-level keys of `.dual.toml` and `.dual.local.toml`, apart from `[kubernetes]`.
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
    "data",
    "services",
    "servers",
    "memory",
    "cpu",
];

/// A shell command. A list of commands is refused, with a hint that joins them.
pub fn script<'a>(entry: &TomlEntry<'a>) -> Checked<&'a str> {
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

pub fn platform(entry: &TomlEntry<'_>) -> Checked<String> {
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

pub fn path_entry(item: &TomlEntry<'_>, base: &Path) -> Checked<PathBuf> {
    let text = item.text()?.trim();
    let is_variable = |part: &str| part.starts_with('$');
    if text.contains(':') || is_variable(text) {
        let parts = text.split(':').filter(|part| !matches!(*part, "" | "$PATH" | "${PATH}"));
        let starts = [("$HOME/", "~/"), ("${HOME}/", "~/"), ("$PWD/", ""), ("${PWD}/", "")];
        let plain = |part: &str| starts.iter().fold(part.to_string(), |part, (from, to)| part.replace(from, to));
        let meant: Vec<String> = parts.map(plain).filter(|part| !is_variable(part)).collect();
        return Err(item.fault(
            format!("\"{text:.80}\" is not one directory: an entry of `path` has no colon and no variable"),
            format!("dual adds the rest of PATH itself, so write path = {meant:?}"),
        ));
    }
    let directory = resolve(base, text);
    if directory.to_string_lossy().contains(':') {
        return Err(item.fault(format!("{} cannot be on PATH", directory.display()), "take the colon out of its name"));
    }
    Ok(directory)
}

pub fn ports(entry: &TomlEntry<'_>) -> Checked<Vec<u16>> {
    let port = |item: &TomlEntry<'_>| {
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

pub fn host_ports(entry: &TomlEntry<'_>) -> Checked<HostPorts> {
    match entry.value {
        DeValue::Array(_) => ports(entry).map(HostPorts::Listed),
        DeValue::String(word) if word.trim().eq_ignore_ascii_case("auto") => Ok(HostPorts::Auto),
        _ => Err(entry.fault("`host_ports` takes \"auto\" or a list of ports", "for example: host_ports = [5432]")),
    }
}

pub fn host_commands(entry: &TomlEntry<'_>) -> Checked<Vec<String>> {
    let name = |item: &TomlEntry<'_>| match item.text()?.trim() {
        name if shims::is_valid_name(name) => Ok(name.into()),
        other => {
            let meant = other.split_whitespace().next().and_then(|program| program.rsplit('/').next());
            let meant = meant.filter(|name| shims::is_valid_name(name)).unwrap_or("gh");
            Err(item.fault(
                format!("\"{other:.80}\" cannot be a host command"),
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

pub fn shared(entry: &TomlEntry<'_>, base: &Path) -> Checked<Shared> {
    let mut shared = Shared::default();
    for item in entry.items()? {
        let text = item.text()?.trim();
        let is_path = text.contains('/') || matches!(text, "~" | "." | "..");
        let is_other_home = text.starts_with('~') && !Path::new(text).starts_with("~");
        if is_path && !is_other_home && !text.contains(['$', '*', ':']) {
            shared.paths.push(resolve(base, text));
        } else if text.eq_ignore_ascii_case("host") {
            shared.names.push("host".into());
        } else if is_container_name(text) {
            shared.names.push(text.into());
        } else {
            return Err(item.fault(
                format!("\"{text:.80}\" is neither a host path nor the name of a volume or a network"),
                "write it with no variable, pattern or colon, as in shared = [\"~/.m2\", \"../cache\", \"proxy\"]",
            ));
        }
    }
    Ok(shared)
}

pub fn workspace_name(entry: &TomlEntry<'_>) -> Checked<String> {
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

/// Image and container names go into the engine's URLs, where any other character could change the request.
pub fn is_image_name(name: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_.-/:@".contains(c);
    name.starts_with(|c: char| c.is_ascii_alphanumeric()) && name.chars().all(is_allowed) && !name.contains("/.")
}

pub fn is_container_name(name: &str) -> bool {
    is_image_name(name) && !name.contains(['/', ':', '@'])
}

/// The name of an image or a container, whichever `is_valid` accepts.
pub fn engine_name(entry: &TomlEntry<'_>, is_valid: fn(&str) -> bool) -> Checked<String> {
    let name = entry.text()?.trim();
    if !is_valid(name) {
        return Err(entry.fault(
            format!("\"{name}\" is not a name that `{}` can have", entry.key),
            "write it as `docker` lists it",
        ));
    }
    Ok(name.into())
}

pub fn mount(item: &TomlEntry<'_>, base: &Path) -> Checked<MountRequest> {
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
            "name one host path below /, optionally with `:ro`; the container has it at the same path",
        ));
    }
    Ok(MountRequest { source: mount::Source::Host(target.clone()), target, read_only })
}

pub fn volume(item: &TomlEntry<'_>, base: &Path) -> Checked<PathBuf> {
    let path = resolve(base, item.text()?);
    if base.starts_with(&path) {
        return Err(item.fault(
            format!("a volume at {} would hide the workspace", path.display()),
            "name a directory in it, such as \"node_modules\"",
        ));
    }
    Ok(path)
}

#[cfg(test)]
mod tests {
    use std::path::PathBuf;

    use crate::host::config::files::Texts;
    use crate::host::state::user_home;

    #[test]
    fn shared_has_the_names_and_paths_of_both_files() {
        let text = "shared = ['proxy', '~/.m2', '../rows/']\0Shared = ['HOST', 'proxy', '/srv', '..']";
        let shared = Texts::stored("/code/shop".as_ref(), text).parse().settings.shared;
        assert_eq!(shared.names, ["proxy", "host"]);
        assert_eq!(shared.paths[0], user_home().unwrap().join(".m2"));
        assert_eq!(shared.paths[1..], ["/code/rows", "/srv", "/code"].map(PathBuf::from));
    }

    #[test]
    fn a_mistake_in_shared_is_named_with_its_line() {
        for (value, said) in [
            ("'proxy'", "takes a list"),
            ("[1]", "takes text"),
            ("['']", "is empty"),
            ("['$HOME/.m2']", "neither a host path"),
            ("['~bob/.m2']", "neither a host path"),
            ("['cache:/root/.m2']", "neither a host path"),
            ("['cache-*']", "neither a host path"),
        ] {
            let fault = Texts::stored("/w".as_ref(), &format!("\nshared = {value}")).parse().fault.unwrap();
            assert!(fault.message.contains(".dual.toml:2") && fault.message.contains(said), "{value}: {fault}");
        }
    }

    #[test]
    fn a_table_named_shared_is_still_another_tools() {
        let parsed = Texts::stored("/w".as_ref(), "[shared]\na = 1").parse();
        assert_eq!((parsed.fault.is_none(), parsed.warnings.len()), (true, 1));
    }
}
