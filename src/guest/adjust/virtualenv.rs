//! Checks that a virtualenv works in the container. It links to its interpreter, and if that link leads nowhere, PATH
//! would silently give another python.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use crate::common::sys::process;
use crate::guest::adjust::variables::Variables;

/// The virtualenv's program of that name, unless PATH has one before it.
pub fn program(root: &Path, name: &OsStr, variables: &Variables<'_>) -> Option<PathBuf> {
    let (bin, is_bare) = (root.join("bin"), !name.as_encoded_bytes().contains(&b'/'));
    let is_there = name == "python" || name == "python3" || bin.join(name).symlink_metadata().is_ok();
    let is_shadowed = || {
        let earlier = variables.search_path().into_iter().take_while(|directory| *directory != bin);
        earlier.map(|directory| directory.join(name)).any(|other| other.is_file())
    };
    (is_bare && is_there && !is_shadowed()).then(|| bin.join(name))
}

/// Whether the program needs Python. A compiled tool, such as ruff, does not.
pub fn needs_interpreter(program: &Path) -> bool {
    program.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"python"))
        || !process::is_binary(program)
}

/// Why the virtualenv's interpreter does not work here, if it does not.
pub fn fault(root: &Path) -> Option<String> {
    let python = root.join("bin/python");
    let Ok(real) = python.canonicalize() else {
        let follow = |link: &PathBuf| Some(link.parent()?.join(link.read_link().ok()?));
        let last = std::iter::successors(Some(python), follow).take(8).last()?;
        return Some(format!("its interpreter, {}, is not there", last.display()));
    };
    if process::head(&real).is_ok_and(|head| !head.starts_with(b"\x7fELF") && !head.starts_with(b"#!")) {
        return Some(format!("its interpreter, {}, is not a program for Linux", real.display()));
    }
    // `/usr/bin/python3` may be of another version here, which would find none of the packages.
    let version = |name: &str| {
        let minor = name.strip_prefix("python3.")?.split(|c: char| !c.is_ascii_digit()).next()?;
        Some(format!("3.{minor}"))
    };
    let own = version(real.file_name()?.to_str()?)?;
    let libraries = std::fs::read_dir(root.join("lib")).ok()?.flatten();
    let made_for: Vec<String> = libraries.filter_map(|entry| version(entry.file_name().to_str()?)).collect();
    if made_for.contains(&own) {
        return None;
    }
    let other = made_for.first()?;
    Some(format!("it was made for Python {other}, and its interpreter is {own} there"))
}
