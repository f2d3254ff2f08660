//! `dual log`: prints the audit log, oldest entry first.

use std::fs::File;
use std::io::{ErrorKind, Read};

use crate::common::model::invocation::Invocation;
use crate::common::model::report::{self, Result, printable};
use crate::host::state::audit::{self, AuditEntry};
use crate::host::state::{Home, StateError, files};

pub fn run(invocation: &Invocation, json: bool) -> Result<()> {
    for file in audit::log_files(&Home::locate(invocation)?).iter().rev() {
        let mut bytes = Vec::new();
        match files::open_regular(file, File::options().read(true)).and_then(|mut file| file.read_to_end(&mut bytes)) {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            read => read.map_err(StateError::opening("read", file))?,
        };
        for (number, line) in (1..).zip(String::from_utf8_lossy(&bytes).lines()) {
            match serde_json::from_str::<AuditEntry>(line) {
                Ok(_) if json => report::answer(escaped_json(line))?,
                Ok(entry) => report::answer(text(&entry))?,
                Err(_) => report::note(format!("{}:{number} is not a whole entry, and is left out", file.display())),
            }
        }
    }
    Ok(())
}

fn text(entry: &AuditEntry) -> String {
    let classes = if entry.classes.len() > 1 { format!("; needs {}", entry.classes.join(",")) } else { String::new() };
    printable(&format!(
        "{} {:<8} {}{}  ({}{classes}; by {} from {} {} in {})",
        entry.time,
        entry.event,
        report::command_line(&entry.argv),
        if entry.truncated { " ..." } else { "" },
        entry.rule,
        entry.via,
        entry.parent.name.as_deref().unwrap_or("process"),
        entry.parent.pid,
        entry.directory.as_deref().unwrap_or("a deleted directory"),
    ))
}

/// Escapes the control characters that JSON leaves as they are, because a terminal would act on them.
fn escaped_json(line: &str) -> String {
    line.chars()
        .map(|c| if c > '~' && report::is_unsafe(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() })
        .collect()
}
