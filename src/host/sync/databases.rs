//! Corrects a plan so that a database never gets one side's main file with the other side's journal, which would
//! damage it. No I/O happens here.

use std::collections::BTreeSet;

use super::decide::{Action, Versions};
use crate::common::sync::{Name, Version, database};

pub fn keep_together<'a>(plan: &mut Vec<(Name, Action)>, versions: impl Fn(&Name) -> Versions<'a>) {
    let databases: BTreeSet<Name> = plan.iter().filter_map(|(name, _)| database::of_companion(name)).collect();
    for main in databases {
        let is_journal = |name: &Name| !name.bytes().ends_with(database::SHARED_MEMORY.as_bytes());
        let mut parts: Vec<Versions<'_>> =
            database::companions(&main).filter(is_journal).map(|it| versions(&it)).collect();
        let has_journal = parts.iter().any(|path| path.base.or(path.host).or(path.remote).is_some());
        let path = versions(&main);
        if !has_journal || !path.comes_back || path.remote.and_then(Version::file).is_none() {
            continue;
        }
        parts.push(path);
        parts.retain(|path| data(path.host) != data(path.remote));
        let has_host_changed = parts.iter().any(|path| data(path.host) != data(path.base));
        let has_remote_changed = parts.iter().any(|path| data(path.remote) != data(path.base));
        let is_companion = |name: &Name| database::of_companion(name).as_ref() == Some(&main);
        if has_host_changed && has_remote_changed {
            // The companions move with the main file.
            plan.retain(|(name, _)| *name != main && !is_companion(name));
            plan.push((main, Action::KeepBoth));
            continue;
        }
        for (name, action) in plan.iter_mut() {
            if *action == Action::KeepBoth && is_companion(name) {
                *action = if has_remote_changed { Action::Pull } else { Action::Push };
            }
        }
    }
}

/// The hash of a file's content. An empty file counts as none, because a reader leaves an empty journal behind.
fn data(version: Option<&Version>) -> Option<[u8; 16]> {
    version?.file().filter(|file| file.size > 0).map(|file| file.hash)
}

#[cfg(test)]
mod tests {
    use super::super::decide::Action::*;
    use super::super::decide::plan;
    use super::super::decide::tests::{version, versions};
    use super::*;

    #[test]
    fn a_database_and_its_journal_come_from_the_same_side() {
        for (main, journal, expected) in [
            (["1", "1", "2"], ["", "", "3"], &[Pull, Pull][..]),
            (["1", "2", "1"], ["3", "", "3"], &[Push, Push]),
            (["1", "2", "1"], ["", "", "3"], &[KeepBoth]),
            (["1", "1", "2"], ["", "3", ""], &[KeepBoth]),
            (["1", "1", "1"], ["", "2", "3"], &[KeepBoth]),
            (["1", "2", "1"], ["3", "", "4"], &[KeepBoth]),
            (["1", "1", "1"], ["", "e", "3"], &[Agree, Pull]),
            (["1", "1", "1"], ["e", "", "3"], &[Agree, Pull]),
            (["1", "1", "1"], ["", "3", "e"], &[Agree, Push]),
            (["", "", ""], ["", "2", "3"], &[Agree, KeepBoth]),
        ] {
            let names = ["/w/db", "/w/db-wal"].map(|path| Name::of(path.as_ref()).unwrap());
            let entries = [main, journal, [""; 3]].map(|texts| texts.map(version));
            let of = |name: &Name| versions(&entries[names.iter().position(|it| it == name).unwrap_or(2)], true);
            let mut plan = plan(names.iter(), of, false);
            keep_together(&mut plan, of);
            assert_eq!(plan.iter().map(|(_, action)| *action).collect::<Vec<_>>(), expected, "{main:?} {journal:?}");
        }
    }
}
