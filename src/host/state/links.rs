//! `links.json`: the symlinks on the way to dual's own files that a container could replace, and where each one led.
//! No mount can hold a symlink in place, so dual notices a change instead.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::store::Store;
use super::{Home, Result, StateError, Stored};

const STORED: Stored =
    Stored { says: "where the links to dual's own files led", without_it: "dual then accepts the links as they are" };

type Links = BTreeMap<PathBuf, PathBuf>;

pub fn remember(home: &Home, link: &Path) -> Result<()> {
    store(home).update(|links| {
        links.get_or_insert_default().entry(link.into()).or_insert_with(|| link.read_link().unwrap_or_default());
        Ok(())
    })
}

/// Fails if a link no longer leads where it did.
pub fn check(home: &Home) -> Result<()> {
    let links = store(home).read().map_err(|_| StateError::LinkReplaced(home.links()))?.unwrap_or_default();
    match links.into_iter().find(|(link, target)| link.read_link().ok().as_ref() != Some(target)) {
        Some((link, _)) => Err(StateError::LinkReplaced(link)),
        None => Ok(()),
    }
}

/// Accepts the links as they are now. This is also how the user gets rid of a damaged file.
pub fn renew(home: &Home) -> Result<()> {
    let known: Links = store(home).read().ok().flatten().unwrap_or_default();
    store(home).remove()?;
    known.keys().filter(|link| link.is_symlink()).try_for_each(|link| remember(home, link))
}

fn store(home: &Home) -> Store<Links> {
    Store::new(home.links(), STORED)
}
