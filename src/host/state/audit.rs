//! The audit log: one JSON object a line, private, rotated by size.

use std::cell::Cell;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::lock::{Lock, Mode};
use super::{Home, Result, StateError, files};
use crate::common::model::invocation::Invocation;
use crate::common::model::logs::OrLog;
use crate::common::model::report;
use crate::common::sys::process;
use crate::host::policy::{Class, Finding, secrets};

const ROTATE_AT: u64 = 4 << 20;
const OLDER_FILES: usize = 3;
/// How much JSON an entry's words, directory and rule may each take, so that a few long lines cannot
/// rotate the history away.
const MAX_FIELD: usize = 4 << 10;

#[derive(Debug, Serialize, Deserialize)]
pub struct AuditEntry {
    pub version: u32,
    pub time: String,
    /// `block`, `confirm`, `decline`, `override` or `redirect`; with `audit = "all"`, `route` or `pass`.
    /// For dual's own commands, `trust`, `revoke`, `down`, `prune`, `clear`, `delete`, `rebuild`, `reset` or `kill`.
    /// For a container, `credential`.
    pub event: String,
    pub argv: Vec<String>,
    pub directory: Option<String>,
    pub parent: Parent,
    /// The class that decided.
    pub class: Option<String>,
    /// Every class that the command has. Older entries lack the field.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub classes: Vec<String>,
    pub rule: String,
    /// `shim`, `hook`, `DUAL_ALLOW`, `dual allow`, `dual`, `broker` or `socket`.
    pub via: String,
    /// Something was cut to fit.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub truncated: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Parent {
    pub pid: u32,
    pub name: Option<String>,
}

impl AuditEntry {
    pub fn of_finding(event: &str, invocation: &Invocation, finding: &Finding, via: &str) -> Self {
        Self::new(event, invocation, finding.class, finding.source(), via).with_classes(&finding.classes)
    }

    pub fn with_classes(self, classes: &[Class]) -> Self {
        Self { classes: classes.iter().map(|class| class.name().into()).collect(), ..self }
    }

    pub fn new(event: &str, invocation: &Invocation, class: Option<Class>, rule: String, via: &str) -> Self {
        let mut argv = invocation.argv.clone();
        argv[0] = invocation.name().into();
        let pid = std::os::unix::process::parent_id();
        let mut truncated = false;
        let mut cap = |words: Vec<String>| {
            let kept = fit(&words);
            truncated |= kept != words;
            kept
        };
        Self {
            version: 1,
            time: format!("{:.3}", jiff::Timestamp::now()),
            event: event.into(),
            argv: cap(secrets::mask(&argv)),
            directory: cap(invocation.directory.iter().map(|directory| directory.display().to_string()).collect())
                .pop(),
            parent: Parent { pid, name: process::name_of(pid) },
            class: class.map(|class| class.name().into()),
            classes: class.iter().map(|class| class.name().into()).collect(),
            rule: cap(vec![rule]).concat(),
            via: via.into(),
            truncated,
        }
    }
}

/// As much of the words as `MAX_FIELD` bytes of JSON hold.
fn fit(words: &[String]) -> Vec<String> {
    let json_length = |c: char| match c {
        ..' ' => 6,
        '"' | '\\' => 2,
        _ => c.len_utf8(),
    };
    let mut used: usize = 0;
    let kept = words.iter().map_while(|word| {
        used += r#""","#.len();
        (used < MAX_FIELD).then(|| {
            let fits = |&c: &char| {
                used += json_length(c);
                used <= MAX_FIELD
            };
            word.chars().take_while(fits).collect()
        })
    });
    kept.collect()
}

/// Logs what one of dual's own commands did. A log that cannot be written does not stop such a command,
/// because those commands are the way out of damaged state.
pub fn record_command(home: &Home, event: &str, invocation: &Invocation, what: String) {
    if let Err(failure) = append(home, &AuditEntry::new(event, invocation, None, what, "dual")) {
        report::warn(failure);
    }
}

/// How much a container may still have logged, so that it cannot rotate the history away.
#[derive(Debug, Default)]
pub struct Allowance {
    used: Cell<Option<(Instant, u32)>>,
}

impl Allowance {
    const ENTRIES: u32 = 200;
    const PERIOD: Duration = Duration::from_secs(600);

    fn current(&self) -> (Instant, u32) {
        self.used.get().filter(|(since, _)| since.elapsed() < Self::PERIOD).unwrap_or((Instant::now(), 0))
    }

    pub fn may_log(&self) -> bool {
        self.current().1 < Self::ENTRIES
    }

    pub fn count(&self) {
        let (since, entries) = self.current();
        self.used.set(Some((since, entries.saturating_add(1))));
    }

    pub fn append(&self, home: &Home, entry: &AuditEntry) {
        if self.may_log() {
            append(home, entry).or_log("write the audit log");
        }
        self.count();
    }
}

/// The current file, then the older ones.
pub fn log_files(home: &Home) -> Vec<PathBuf> {
    let older = (1..=OLDER_FILES).map(|age| home.older_audit_log(age));
    std::iter::once(home.audit_log()).chain(older).collect()
}

pub fn append(home: &Home, entry: &AuditEntry) -> Result<()> {
    files::private_directory(&home.root)?;
    let paths = log_files(home);
    rotate(home, &paths)?;
    write_line(&paths[0], entry).map_err(StateError::opening("write the audit log", &paths[0]))
}

/// Only rotating needs a lock. A process that has the lock is rotating already, so no other waits for it.
fn rotate(home: &Home, paths: &[PathBuf]) -> Result<()> {
    let is_full = || paths[0].metadata().is_ok_and(|metadata| metadata.is_file() && metadata.len() >= ROTATE_AT);
    if !is_full() {
        return Ok(());
    }
    let lock = Lock::on_file(&home.audit_lock())?;
    if lock.try_take(Mode::Exclusive)? && is_full() {
        for pair in paths.windows(2).rev().filter(|pair| pair[0].exists()) {
            fs::rename(&pair[0], &pair[1]).map_err(StateError::writing("rotate", &pair[0]))?;
        }
    }
    Ok(())
}

/// The line is appended in one write, which the kernel keeps apart from other writers' lines.
fn write_line(path: &Path, entry: &AuditEntry) -> io::Result<()> {
    let mut file = files::open_regular(path, File::options().create(true).read(true).append(true).mode(0o600))?;
    let metadata = file.metadata()?;
    if metadata.permissions().mode() & 0o077 != 0 {
        file.set_permissions(Permissions::from_mode(0o600))?;
    }
    // A full disk may have left half a line. It must not spoil this one.
    let mut last = [b'\n'];
    file.read_at(&mut last, metadata.len().saturating_sub(1))?;
    let fresh_line = if last == [b'\n'] { "" } else { "\n" };
    file.write_all(format!("{fresh_line}{}\n", serde_json::to_string(entry)?).as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_entry_is_over_13_kib() {
        let entry = |argv: Vec<String>, rule: String| {
            let directory = Some(rule.clone().into());
            let invocation =
                Invocation { argv: argv.into_iter().map(Into::into).collect(), directory, ..Default::default() };
            AuditEntry::new("block", &invocation, None, rule, "shim")
        };
        for filler in ["x", "\x01", "\"", "é", "\u{10ffff}"] {
            for words in [vec![filler.repeat(100_000); 10], vec![filler.into(); 100_000], vec![String::new(); 100_000]]
            {
                let entry = entry([vec!["docker".into(), "rm".into()], words].concat(), filler.repeat(100_000));
                assert!(entry.truncated && serde_json::to_vec(&entry).unwrap().len() < 13 << 10);
                assert_eq!(entry.argv[..2], ["docker", "rm"]);
            }
        }
        let short = entry(vec!["docker".into(), String::new()], "rule".into());
        assert_eq!((short.truncated, short.argv.len(), short.rule.as_str()), (false, 2, "rule"));
    }
}
