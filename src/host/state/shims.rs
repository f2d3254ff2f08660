//! The symlinks in `$DUAL_HOME/bin`, and in `shims.json` the ones that are there only for a rule's sake.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::Path;

use super::lock::Lock;
use super::store::{self, Store};
use super::{Home, Result, StateError, Stored, files, text};
use crate::common::model::invocation::{Invocation, inode};

const STORED: Stored = Stored {
    says: "which shims are there only for a rule",
    without_it: "every shim then routes in every workspace, until `dual shim remove`",
};
/// The name of a link that is being made.
pub const STAGED: &str = ".staged";
/// These lines mark a script that dual keeps beside the shims.
const SCRIPT_HEAD: &str = "#!/bin/sh\n# `dual setup` writes this file anew.\n";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Routes in every workspace, unless a rule says otherwise.
    Everywhere,
    /// Linked because some rule names it. Passes through where no rule does.
    ByRule,
}

/// Each name, and when its link was made. The time tells when the user has linked the name again by hand.
type ByRule = BTreeMap<String, (i64, i64)>;

fn store(home: &Home) -> Store<ByRule> {
    Store::new(home.shim_list(), STORED)
}

fn by_rule(home: &Home) -> Result<ByRule> {
    Ok(store(home).read()?.unwrap_or_default())
}

/// Fails if the list is damaged.
pub fn check_list(home: &Home) -> Result<()> {
    by_rule(home).map(drop)
}

fn made(link: &Path) -> Option<(i64, i64)> {
    link.symlink_metadata().ok().filter(|link| link.is_symlink()).map(|link| (link.mtime(), link.mtime_nsec()))
}

pub fn is_valid_name(name: &str) -> bool {
    let is_odd = |c: char| c == '/' || c.is_control() || c.is_whitespace();
    !name.is_empty()
        && name.len() < 256
        && !name.starts_with(['.', '-'])
        && !name.contains(is_odd)
        && !is_own_name(name.as_ref())
}

/// The names under which the binary is dual itself, not a shim.
pub fn is_own_name(name: &OsStr) -> bool {
    name == "dual" || name.as_encoded_bytes().starts_with(b"dual-")
}

/// `None` if the name has no shim.
pub fn kind(home: &Home, name: &OsStr) -> Result<Option<Kind>> {
    let Some(made) = made(&home.bin().join(name)) else { return Ok(None) };
    let listed = by_rule(home)?;
    let is_listed = name.to_str().is_some_and(|name| listed.get(name) == Some(&made));
    Ok(Some(if is_listed { Kind::ByRule } else { Kind::Everywhere }))
}

/// Links a name, and says whether anything changed. A shim that routes everywhere is never turned into a rule's.
/// A shim takes the place of a script of dual's.
pub fn add(home: &Home, name: &str, wanted: Kind) -> Result<bool> {
    let link = home.bin().join(name);
    if !is_valid_name(name) {
        return Err(StateError::BadShimName(name.into()));
    }
    if link.symlink_metadata().is_err() || own_script(&link).is_some() {
        return link_anew(home, name, wanted).map(|()| true);
    } else if !is_shim(home, &link) {
        return Err(StateError::NotAShim(link));
    } else if wanted == Kind::ByRule || kind(home, name.as_ref())? == Some(wanted) {
        return Ok(false);
    }
    set_kind(home, name, wanted).map(|()| true)
}

/// Writes a script of dual's under that name, unless the name has a shim or a file of the user's.
pub fn add_script(home: &Home, name: &str, commands: &str) -> Result<()> {
    let (path, text) = (home.bin().join(name), [SCRIPT_HEAD, commands].concat());
    if files::is_absent(&path) || own_script(&path).is_some_and(|old| old != text) {
        files::write(&path, text.as_bytes(), 0o755)?;
    }
    Ok(())
}

pub fn remove_script(home: &Home, name: &str) -> Result<()> {
    let path = home.bin().join(name);
    if own_script(&path).is_some() { files::remove(&path) } else { Ok(()) }
}

/// The file's text, if it is a script of dual's.
fn own_script(path: &Path) -> Option<String> {
    if path.is_symlink() { None } else { text::read(path).ok().filter(|text| text.starts_with(SCRIPT_HEAD)) }
}

/// The link is listed before it gets its name, so an interruption cannot leave a rule's shim that routes everywhere.
/// The rename leaves no moment at which the name finds the host's binary.
pub fn link_anew(home: &Home, name: &str, kind: Kind) -> Result<()> {
    let (_lock, link, staged) = (lock(home)?, home.bin().join(name), home.bin().join(STAGED));
    files::remove(&staged)?;
    symlink("dual", &staged).map_err(StateError::writing("link", &link))?;
    let renamed = note_kind(home, name, kind, &staged).and_then(|()| {
        let renamed = std::fs::rename(&staged, &link).and_then(|()| files::sync_directory(&home.bin()));
        renamed.map_err(StateError::writing("link", &link))
    });
    renamed.and(files::remove(&staged))
}

fn set_kind(home: &Home, name: &str, kind: Kind) -> Result<()> {
    let _lock = lock(home)?;
    note_kind(home, name, kind, &home.bin().join(name))
}

fn lock(home: &Home) -> Result<Lock> {
    store::lock(&home.bin())
}

/// The caller holds the lock on the links.
fn note_kind(home: &Home, name: &str, kind: Kind, link: &Path) -> Result<()> {
    store(home).update(|listed| {
        match (kind, made(link)) {
            (Kind::ByRule, Some(made)) => listed.get_or_insert_default().insert(name.into(), made),
            _ => listed.as_mut().and_then(|listed| listed.remove(name)),
        };
        Ok(())
    })
}

pub fn remove(home: &Home, name: &str) -> Result<()> {
    if !list(home).iter().any(|shim| shim == name) {
        return Err(StateError::NoSuchShim(name.into()));
    }
    files::remove(&home.bin().join(name))?;
    set_kind(home, name, Kind::Everywhere)
}

pub fn list(home: &Home) -> Vec<String> {
    let links = files::entries(&home.bin()).into_iter().filter(|path| is_shim(home, path));
    links.filter_map(|link| link.file_name()?.to_str().map(String::from)).collect()
}

/// The same call, with the name spelled as its shim is. A disk that ignores letter case, as a Mac's does, finds `npm`
/// for `NPM`.
pub fn respell(home: &Home, invocation: &Invocation) -> Option<Invocation> {
    let typed = invocation.name().to_str().filter(|name| name.contains(char::is_uppercase))?;
    let name = spelling(typed, &list(home))?.into();
    Some(invocation.with_argv([&[name], invocation.arguments()].concat()))
}

fn spelling<'a>(typed: &str, shims: &'a [String]) -> Option<&'a str> {
    if shims.iter().any(|name| name == typed) {
        return None;
    }
    shims.iter().find(|name| name.to_lowercase() == typed.to_lowercase()).map(String::as_str)
}

fn is_shim(home: &Home, path: &Path) -> bool {
    path.is_symlink() && !path.ends_with("dual") && !path.ends_with(STAGED) && inode(path) == inode(&home.binary())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_script_of_duals_is_replaced_or_removed() {
        let directory = tempfile::tempdir().unwrap();
        let home = Home { root: directory.path().into() };
        let text = |name: &str| std::fs::read_to_string(home.bin().join(name)).unwrap();
        files::write(&home.binary(), b"binary", 0o755).unwrap();
        files::write(&home.bin().join("theirs"), b"the user's", 0o755).unwrap();
        for (name, commands) in [("ours", "old"), ("ours", "new"), ("theirs", "new")] {
            add_script(&home, name, commands).unwrap();
        }
        assert_eq!(text("ours"), format!("{SCRIPT_HEAD}new"));
        assert!(add(&home, "ours", Kind::ByRule).unwrap());
        assert!(matches!(add(&home, "theirs", Kind::ByRule), Err(StateError::NotAShim(_))));
        for name in ["ours", "theirs"] {
            add_script(&home, name, "newer").and_then(|()| remove_script(&home, name)).unwrap();
        }
        assert_eq!([text("ours"), text("theirs")], ["binary", "the user's"]);
    }

    #[test]
    fn a_name_in_another_letter_case_is_its_shims_unless_it_has_its_own() {
        let shims = ["npm", "r", "R"].map(String::from);
        assert_eq!(
            ["NPM", "Npm", "R", "Make"].map(|typed| spelling(typed, &shims)),
            [Some("npm"), Some("npm"), None, None]
        );
    }
}
