//! Paths as a command spells them, which may hold patterns and unknown parts. No I/O happens here.

use super::text::{LOOSE, UNKNOWN, glob_matches, is_all_unknown};

pub fn file_name(path: &str) -> &str {
    path.trim_end_matches('/').rsplit('/').next().unwrap_or(path)
}

/// The path from the root, or from its unknown start, with no `.` or `..` in it.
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
    /// The directory itself, or something in it.
    Inside,
    Holds,
    Apart,
}

/// How a resolved path lies to a directory. An unknown name counts only on the way to the directory's own.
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

/// A pattern does not match a leading dot. macOS finds a file in any letter case.
fn matches_name(part: &str, name: &str) -> bool {
    part.eq_ignore_ascii_case(name)
        || (part.starts_with('.') || !name.starts_with('.')) && glob_matches(part, name) == Some(true)
}
