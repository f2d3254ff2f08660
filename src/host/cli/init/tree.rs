//! Lists and reads a project's files, down to the depth at which manifests and scripts usually are. A file that cannot
//! be read counts as empty.

use std::collections::VecDeque;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use regex_lite::Regex;
use serde_json::Value;

use crate::host::state::{files, text, yaml};

/// Deep enough for `apps/web/package.json`.
const MAX_DEPTH: usize = 2;
const MAX_FILES: usize = 20_000;
const SKIPPED_FOLDERS: [&str; 8] =
    ["node_modules", "vendor", "third_party", "target", "dist", "venv", "__pycache__", "Library"];
const HIDDEN_BUT_USED: [&str; 2] = [".devcontainer", ".docker"];

pub struct Tree {
    root: PathBuf,
    /// Paths relative to the root, the shallowest first.
    paths: Vec<String>,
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
        Self { root: root.into(), paths }
    }

    /// A tree whose files can be read by name, and which has not been listed.
    pub fn unlisted(root: &Path) -> Self {
        Self { root: root.into(), paths: Vec::new() }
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

    /// A file's text, with Unix line ends. Only the start of a large file, such as a lock file, is read.
    pub fn text(&self, path: &str) -> String {
        let mut bytes = Vec::new();
        let file = files::open_regular(&self.root.join(path), File::options().read(true));
        if file.and_then(|file| file.take(text::MAX_BYTES).read_to_end(&mut bytes)).is_err() || bytes.contains(&0) {
            return String::new();
        }
        String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n")
    }

    /// A file's lines, trimmed, without blank lines and comment lines.
    pub fn code(&self, path: &str) -> String {
        let text = self.text(path);
        let is_code = |line: &&str| !line.is_empty() && !line.starts_with('#') && !line.starts_with("//");
        text.lines().map(str::trim).filter(is_code).collect::<Vec<&str>>().join("\n")
    }

    /// Parses a JSON, YAML or TOML file. A file that is missing or invalid gives null.
    pub fn data(&self, path: &str) -> Value {
        let text = self.text(path);
        match path.rsplit('.').next() {
            Some("json" | "jsonc") => {
                jsonc_parser::parse_to_serde_value(&text, &Default::default()).unwrap_or_default()
            }
            Some("yaml" | "yml") => yaml::documents(&text).into_iter().flatten().next().unwrap_or_default(),
            _ => toml::from_str(&text).unwrap_or_default(),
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
