//! Works with paths as a command writes them, which may hold patterns and unknown parts. No I/O happens here.

use super::text::{LOOSE, UNKNOWN, glob_matches, is_all_unknown};

pub fn file_name(path: &str) -> &str {
    path.trim_end_matches('/').rsplit('/').next().unwrap_or(path)
}

/// Makes a path absolute and removes each `.` and `..`. A path that starts with unknown text keeps that start.
pub fn resolve(directory: &str, path: &str) -> String {
    let whole = if path.starts_with(['/', UNKNOWN, LOOSE]) { path.into() } else { format!("{directory}/{path}") };
    let whole = whole.replace(LOOSE, &UNKNOWN.to_string());
    let mut parts = whole.split('/');
    let mut kept: Vec<&str> = parts.next().into_iter().collect();
    for part in parts {
        match part {
            "" | "." => {}
            ".." if kept.len() > 1 => drop(kept.pop()),
            ".." if kept == [""] => {}
            _ => kept.push(part),
        }
    }
    if kept == [""] { "/".into() } else { kept.join("/") }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Relation {
    /// The path is the directory itself, or something in it.
    Inside,
    /// The path is an ancestor of the directory.
    Holds,
    Apart,
}

/// How a resolved path relates to a directory. An unknown component may match any of the directory's names except the
/// last.
pub fn relation(path: &str, directory: &str) -> Relation {
    if !path.starts_with('/') {
        return Relation::Apart;
    }
    let mut parts = path.split('/').filter(|part| !part.is_empty());
    let mut names = directory.split('/').filter(|name| !name.is_empty()).peekable();
    let mut is_guess = false;
    while let Some(name) = names.next() {
        match parts.next() {
            None if !is_guess => return Relation::Holds,
            Some(part) if is_all_unknown(part) && names.peek().is_some() => is_guess = true,
            Some(part) if matches_name(part, name) => {}
            _ => return Relation::Apart,
        }
    }
    Relation::Inside
}

/// As in a shell, a pattern does not match a leading dot. Letter case is ignored, because macOS ignores it.
fn matches_name(part: &str, name: &str) -> bool {
    part.eq_ignore_ascii_case(name)
        || (part.starts_with('.') || !name.starts_with('.')) && glob_matches(part, name) == Some(true)
}
