//! Reads `services` and `[servers]`, which say what `dual up` starts.

use super::keys::{WORKSPACE_KEYS, is_container_name, script};
use super::values::{Checked, TomlEntry};
use crate::common::model::settings::Server;
use crate::host::state::names;

const MAX_SERVICES: usize = 256;
const MAX_SERVERS: usize = 64;

pub fn services(entry: &TomlEntry<'_>) -> Checked<Vec<String>> {
    let items = entry.items()?;
    if items.len() > MAX_SERVICES {
        return Err(entry.fault(format!("`services` lists more than the limit of {MAX_SERVICES}"), "list fewer"));
    }
    let mut services: Vec<String> = Vec::new();
    for item in items {
        let name = item.text()?.trim();
        if !is_container_name(name.trim_start_matches(['_', '.'])) {
            let words: Vec<&str> = name.split([',', ' ']).filter(|word| is_container_name(word)).take(8).collect();
            let hint = match words.len() {
                2.. => format!("did you mean services = {words:?}?"),
                _ => "write it as the compose file has it, as in services = [\"db\"]".into(),
            };
            return Err(item.fault(format!("\"{name:.80}\" cannot be the name of a compose service"), hint));
        }
        if !services.iter().any(|listed| listed == name) {
            services.push(name.into());
        }
    }
    Ok(services)
}

pub fn servers(table: &TomlEntry<'_>) -> Checked<Vec<Server>> {
    if !table.value.is_table() {
        return Err(table.mistyped("a table", "servers = { web = \"npm run dev\" }"));
    }
    let entries = table.entries()?;
    if entries.len() > MAX_SERVERS {
        return Err(table.fault(format!("`servers` has more than the limit of {MAX_SERVERS}"), "list fewer"));
    }
    let mut servers: Vec<Server> = Vec::new();
    for entry in entries {
        let name = server_name(&entry)?;
        if servers.iter().any(|server| server.has_name(name)) {
            return Err(entry.fault(format!("the server `{name}` is given twice"), "keep one of the two"));
        }
        servers.push(Server { name: name.into(), command: script(&entry)?.into() });
    }
    Ok(servers)
}

pub fn is_server_name(name: &str) -> bool {
    is_container_name(name) && name.len() <= names::MAX_LENGTH && !is_key(name)
}

fn is_key(name: &str) -> bool {
    WORKSPACE_KEYS.iter().any(|key| key.eq_ignore_ascii_case(name))
}

/// A server's name becomes a file's name, and a word on a command line.
fn server_name<'a>(entry: &TomlEntry<'a>) -> Checked<&'a str> {
    let name = entry.key;
    // In TOML a key below a table's header belongs to that table, so `data = "copy"` there would be run as a command.
    if is_key(name) {
        let hint = format!("move `{name}` above the first [table], or give the server another name");
        return Err(entry.fault(format!("`{name}` is one of dual's keys, and cannot name a server"), hint));
    }
    if !is_server_name(name) {
        let meant = Some(names::label(name)).filter(|label| !label.is_empty()).unwrap_or("web".into());
        let hint = format!("use letters, digits, `-`, `_` and `.`, as in `{meant:.0$}`", names::MAX_LENGTH);
        return Err(entry.fault(format!("\"{name:.80}\" cannot name a server"), hint));
    }
    Ok(name)
}
