//! `links.json`: the links on the way to dual's own files that a container could replace, and where
//! each led. No mount can hold a link in place, so a change is noticed instead.

use std::collections::BTreeMap;

use std::path::{Path, PathBuf};

use super::{Home, Result, StateError, Stored, files};

const STORED: Stored =
    Stored { says: "where the links to dual's own files led", without_it: "dual then accepts the links as they are" };

type Links = BTreeMap<PathBuf, PathBuf>;

pub fn file(home: &Home) -> PathBuf {
    home.root.join("links.json")
}

pub fn remember(home: &Home, link: &Path) -> Result<()> {
    let mut links: Links = files::read_stored(&file(home), STORED)?.unwrap_or_default();
    links.entry(link.into()).or_insert_with(|| link.read_link().unwrap_or_default());
    files::write_json(&file(home), &links)
}

pub fn check(home: &Home) -> Result<()> {
    let changed = match files::read_json::<Links>(&file(home)) {
        Ok(links) => links
            .into_iter()
            .find(|(link, target)| link.read_link().ok().as_ref() != Some(target))
            .map(|(link, _)| link),
        Err(error) if files::is_absence(&error) => None,
        Err(_) => Some(file(home)),
    };
    changed.map_or(Ok(()), |path| Err(StateError::LinkReplaced(path)))
}

/// Accepts the links as they are now.
pub fn renew(home: &Home) -> Result<()> {
    let known: Links = files::read_json(&file(home)).unwrap_or_default();
    files::remove(&file(home))?;
    known.keys().filter(|link| link.is_symlink()).try_for_each(|link| remember(home, link))
}
