//! Lists and reads a project's files, down to the depth at which manifests and scripts usually are. It keeps a note
//! of each file that is there and cannot be read.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use regex_lite::Regex;
use serde_json::Value;

use crate::common::model::report::{Failure, Result};
use crate::host::state::{files, text, yaml};

/// Deep enough for `apps/web/package.json`.
const MAX_DEPTH: usize = 2;
const MAX_FILES: usize = 20_000;
pub const SKIPPED_FOLDERS: [&str; 8] =
    ["node_modules", "vendor", "third_party", "target", "dist", "venv", "__pycache__", "Library"];
const HIDDEN_BUT_USED: [&str; 2] = [".devcontainer", ".docker"];

pub struct Tree {
    root: PathBuf,
    /// Paths relative to the root, the shallowest first.
    paths: Vec<String>,
    /// Why a file could not be read.
    faults: RefCell<BTreeMap<PathBuf, String>>,
}

impl Tree {
    pub fn list(root: &Path) -> Self {
        let (mut paths, mut folders) = (Vec::new(), VecDeque::from([(String::new(), 0)]));
        while paths.len() < MAX_FILES
            && let Some((folder, depth)) = folders.pop_front()
        {
            for entry in files::entries(&root.join(&folder)) {
                let Some(name) = entry.file_name().and_then(|name| name.to_str()) else { continue };
                if !entry.is_dir() {
                    paths.push(join(&folder, name));
                } else if depth < MAX_DEPTH && is_part_of_project(&entry, name) {
                    folders.push_back((join(&folder, name), depth + 1));
                }
            }
        }
        Self { paths, ..Self::unlisted(root) }
    }

    /// A tree whose files can be read by name, and which has not been listed.
    pub fn unlisted(root: &Path) -> Self {
        Self { root: root.into(), paths: Vec::new(), faults: RefCell::default() }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.paths.iter().map(String::as_str)
    }

    /// The files whose whole path matches the pattern, in any letter case.
    pub fn matching(&self, pattern: &str) -> Vec<&str> {
        let pattern = regex(&format!("(?i)^(?:{pattern})$"));
        self.paths().filter(|path| pattern.is_match(path)).collect()
    }

    pub fn has(&self, path: &str) -> bool {
        self.root.join(path).exists()
    }

    /// A sentence for each file that could not be read so far.
    pub fn faults(&self) -> Vec<String> {
        self.faults.borrow().iter().map(|(file, cause)| format!("cannot read {}: {cause}", file.display())).collect()
    }

    /// Fails if a file could not be read so far. It follows the reading of files that no choice can do without.
    pub fn check(&self) -> Result<()> {
        match self.faults().join("; ") {
            faults if faults.is_empty() => Ok(()),
            faults => {
                Err(Failure::new(faults).hint("fix that and run `dual init` again, or write .dual.toml yourself"))
            }
        }
    }

    /// Notes why a file cannot be read, and returns an empty value in its place.
    pub fn fault<T: Default>(&self, path: impl AsRef<Path>, cause: impl ToString) -> T {
        self.faults.borrow_mut().entry(self.root.join(path)).or_insert(cause.to_string());
        T::default()
    }

    /// A file's text, with Unix line ends. Only the start of a large file, such as a lock file, is read. A folder, such
    /// as a virtualenv named `.env`, and a compiled program have no text.
    pub fn text(&self, path: &str) -> String {
        let (file, mut bytes) = (self.root.join(path), Vec::new());
        if file.is_dir() || file.symlink_metadata().is_err_and(|error| error.kind() != ErrorKind::PermissionDenied) {
            return String::new();
        }
        let opened = files::open_regular(&file, File::options().read(true));
        if let Err(cause) = opened.and_then(|opened| opened.take(text::MAX_BYTES).read_to_end(&mut bytes)) {
            return self.fault(path, cause);
        }
        if bytes.starts_with(b"\xff\xfe") || bytes.starts_with(b"\xfe\xff") {
            return self.fault(path, "it is in UTF-16 or UTF-32, and not in UTF-8");
        }
        if bytes.contains(&0) {
            let is_program = !split(path).1.contains('.') && file.metadata().is_ok_and(|it| it.mode() & 0o100 != 0);
            return if is_program {
                String::new()
            } else {
                self.fault(path, "it has NUL bytes, and so is no UTF-8 text")
            };
        }
        String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n")
    }

    /// A file's lines, trimmed, without blank lines and comment lines.
    pub fn code(&self, path: &str) -> String {
        let text = self.text(path);
        let is_code = |line: &&str| !line.is_empty() && !line.starts_with('#') && !line.starts_with("//");
        text.lines().map(str::trim).filter(is_code).collect::<Vec<&str>>().join("\n")
    }

    /// Parses a JSON, YAML or TOML file. A file that is missing gives null.
    pub fn data(&self, path: &str) -> Value {
        let text = self.text(path);
        let parsed: std::result::Result<Value, String> = match path.rsplit('.').next() {
            _ if text.trim().is_empty() => Ok(Value::Null),
            _ if self.root.join(path).metadata().is_ok_and(|file| file.len() > text::MAX_BYTES) => {
                Err("it is larger than the limit of 1 MiB".into())
            }
            Some("json" | "jsonc") => {
                jsonc_parser::parse_to_serde_value(&text, &Default::default()).map_err(|error| error.to_string())
            }
            Some("yaml" | "yml") => yaml::documents(&text).map(|all| all.into_iter().next().unwrap_or_default()),
            _ => toml::from_str(&text).map_err(|error| {
                let line = text::line_at(text.as_bytes(), error.span().map_or(0, |span| span.start));
                format!("{} on line {line}", error.message().trim())
            }),
        };
        match parsed {
            Ok(value) if value.is_object() || value.is_null() => value,
            Ok(_) => self.fault(path, "it holds a single value or a list, and no keys"),
            Err(cause) => self.fault(path, cause),
        }
    }

    /// The string at a JSON pointer in a JSON, YAML or TOML file.
    pub fn string(&self, path: &str, pointer: &str) -> Option<String> {
        self.data(path).pointer(pointer)?.as_str().map(String::from)
    }

    /// The text that the pattern's first group captures in a file.
    pub fn capture(&self, path: &str, pattern: &str) -> Option<String> {
        Some(regex(pattern).captures(&self.text(path))?[1].into())
    }
}

fn is_part_of_project(folder: &Path, name: &str) -> bool {
    let is_hidden = name.starts_with('.') && !HIDDEN_BUT_USED.contains(&name);
    !is_hidden && !SKIPPED_FOLDERS.contains(&name) && !folder.is_symlink() && !folder.join(".git").exists()
}

/// Joins a folder and a name. The root folder is "".
pub fn join(folder: &str, name: &str) -> String {
    if folder.is_empty() { name.into() } else { format!("{folder}/{name}") }
}

/// Splits a path into its folder and its file name.
pub fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

pub fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("every pattern is made of constants")
}

/// The strings of a JSON list.
pub fn strings(list: &Value) -> Vec<String> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str).map(String::from).collect()
}
