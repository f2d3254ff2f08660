//! Decides from the three versions of each path what must be done. No I/O happens here.

use std::collections::BTreeSet;

use crate::common::sync::{Name, Version};

#[derive(Debug, Clone, Copy)]
pub struct Versions<'a> {
    /// The version that both sides last had. `Version::Other` means that it is not known.
    pub base: Option<&'a Version>,
    pub host: Option<&'a Version>,
    pub remote: Option<&'a Version>,
    /// The host may accept the remote version.
    pub comes_back: bool,
    /// The path is a part of a git directory that the host has, of which the remote side is to have an exact copy.
    pub is_mirrored: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    /// Both sides have the same version.
    Agree,
    /// The remote side gets the host's version, or loses its own if the host has none.
    Push,
    /// The host gets the remote version, or loses its own if the remote side has none.
    Pull,
    /// One version moves to a name of its own, so that the other can take its place.
    KeepBoth,
    /// Each side keeps its own version.
    Leave,
    /// Like `Leave`, until the remote side's deletions have been judged.
    Wait,
}

pub fn decide(Versions { base, host, remote, comes_back, is_mirrored }: Versions<'_>) -> Action {
    let has_changed = |side: Option<&Version>| !is_same_content(base, side) || mode(base) != mode(side);
    match (host, remote) {
        (Some(Version::Other), Some(_)) if comes_back && has_changed(remote) => Action::KeepBoth,
        (Some(Version::Other), _) => Action::Leave,
        _ if host == remote => Action::Agree,
        _ if is_mirrored => Action::Push,
        _ if !comes_back && remote.is_some() && !has_changed(host) && has_changed(remote) => Action::Leave,
        _ if !comes_back => Action::Push,
        // Only modes or times differ.
        _ if is_same_content(host, remote) => {
            if host == base || !has_changed(host) && has_changed(remote) {
                Action::Pull
            } else {
                Action::Push
            }
        }
        _ if !has_changed(host) => Action::Pull,
        (_, None) => Action::Push,
        _ if !has_changed(remote) => Action::Push,
        _ => Action::KeepBoth,
    }
}

pub fn is_same_content(one: Option<&Version>, other: Option<&Version>) -> bool {
    match (one, other) {
        (Some(Version::File(one)), Some(Version::File(other))) => one.hash == other.hash,
        (Some(Version::Directory { .. }), Some(Version::Directory { .. })) => true,
        _ => one == other,
    }
}

fn mode(version: Option<&Version>) -> Option<u16> {
    version?.file().map(|file| file.mode)
}

/// Applies `decide` to sorted paths, and corrects the result so that whatever stays also keeps its directory. With
/// `holds_deletions`, deletions on the host wait, and so does every step that depends on one.
pub fn plan<'a>(
    names: impl Iterator<Item = &'a Name>,
    versions: impl Fn(&Name) -> Versions<'a>,
    holds_deletions: bool,
) -> Vec<(Name, Action)> {
    let is_directory = |version: Option<&Version>| version.is_some_and(Version::is_directory);
    // A file that only the remote side has is removed when its directory is.
    let mut removed: BTreeSet<Name> = BTreeSet::new();
    let first = |name: &Name| {
        let path = versions(name);
        let action = match decide(path) {
            Action::Leave if !removed.is_empty() && removed.contains(&name.parent()) => Action::Push,
            action => action,
        };
        if action == Action::Push && is_directory(path.remote) && !is_directory(path.host) {
            removed.insert(name.clone());
        }
        (name.clone(), action)
    };
    let mut plan: Vec<(Name, Action)> = names.map(first).collect();

    // The directories in which something stays, and those in which a step waits.
    let mut needed: BTreeSet<Name> = BTreeSet::new();
    let mut waiting: BTreeSet<Name> = BTreeSet::new();
    for (name, action) in plan.iter_mut().rev() {
        let (path, is_needed, has_waiting) = (versions(name), needed.remove(name), waiting.remove(name));
        *action = match *action {
            Action::Pull if is_needed && !is_directory(path.remote) => {
                if path.remote.is_some() {
                    Action::KeepBoth
                } else {
                    Action::Push
                }
            }
            Action::Push if is_needed && !is_directory(path.host) => match path.host {
                _ if !path.comes_back => Action::Leave,
                None => Action::Pull,
                Some(_) => Action::KeepBoth,
            },
            // Only what is in a directory can conflict with the host's deletion of it.
            Action::KeepBoth if path.host.is_none() && is_directory(path.remote) => Action::Pull,
            Action::Pull if holds_deletions && (path.remote.is_none() || has_waiting) => Action::Wait,
            // These wait too, because their absence helps to show whether the whole directory was emptied.
            Action::Push if holds_deletions && path.remote.is_none() && path.host == path.base => Action::Wait,
            action => action,
        };
        let stays = match *action {
            Action::Agree | Action::Push => path.host.is_some(),
            Action::Pull => path.remote.is_some(),
            Action::KeepBoth | Action::Leave => true,
            Action::Wait => false,
        };
        if stays {
            needed.insert(name.parent());
        }
        if *action == Action::Wait {
            waiting.insert(name.parent());
        }
    }
    plan
}

#[cfg(test)]
pub(super) mod tests {
    use super::Action::*;
    use super::*;
    use crate::common::sync::File;

    /// A digit is a file's content and `e` an empty file, followed by `x` for another mode or `t` for another time.
    pub fn version(text: &str) -> Option<Version> {
        let (mode, modified) = (if text.contains('x') { 0o755 } else { 0o644 }, text.contains('t').into());
        match text.bytes().next()? {
            b'd' => Some(Version::Directory { mode }),
            b'?' => Some(Version::Other),
            b'e' => Some(Version::File(File { mode, modified, size: 0, hash: [0; 16] })),
            digit => Some(Version::File(File { mode, modified, size: 1, hash: [digit; 16] })),
        }
    }

    pub fn versions(entries: &[Option<Version>; 3], comes_back: bool) -> Versions<'_> {
        let [base, host, remote] = entries.each_ref().map(Option::as_ref);
        Versions { base, host, remote, comes_back, is_mirrored: false }
    }

    #[test]
    fn each_side_gets_the_others_change_and_the_host_wins_a_conflict() {
        for (base, host, remote, usual, one_way) in [
            ("1", "2", "2", Agree, Agree),
            ("1", "", "", Agree, Agree),
            ("", "1", "", Push, Push),
            ("1", "2", "1", Push, Push),
            ("1", "", "1", Push, Push),
            ("", "", "1", Pull, Leave),
            ("1", "1", "2", Pull, Leave),
            ("1", "1", "", Pull, Push),
            ("1", "2", "", Push, Push),
            ("1", "2", "3", KeepBoth, Push),
            ("", "1", "2", KeepBoth, Push),
            ("1", "", "2", KeepBoth, Push),
            ("1", "1x", "2", KeepBoth, Push),
            ("1", "d", "2", KeepBoth, Push),
            ("?", "1", "2", KeepBoth, Push),
            ("?", "1", "", Push, Push),
            ("1", "1t", "2", Pull, Leave),
            ("1", "2", "1t", Push, Push),
            ("1", "", "1t", Push, Push),
            ("1", "1t", "1", Push, Push),
            ("1", "1", "1t", Pull, Push),
            ("1", "1t", "1x", Pull, Leave),
            ("", "1", "1xt", Push, Push),
            ("d", "d", "dx", Pull, Push),
            ("", "?", "", Leave, Leave),
            ("1", "?", "1", Leave, Leave),
            ("", "?", "1", KeepBoth, Leave),
        ] {
            let entries = [base, host, remote].map(version);
            let seen = [true, false].map(|comes_back| decide(versions(&entries, comes_back)));
            assert_eq!(seen, [usual, one_way], "{base:?} {host:?} {remote:?}");
            let mirrored = if host == remote {
                Agree
            } else if host == "?" {
                Leave
            } else {
                Push
            };
            assert_eq!(decide(Versions { is_mirrored: true, ..versions(&entries, false) }), mirrored);
        }
    }

    #[test]
    fn a_directory_stays_while_something_in_it_does() {
        for (directory, file, holds, expected) in [
            (["d", "", "d"], ["1", "", "1"], false, [Push, Push]),
            (["d", "", "d"], ["", "", "1"], false, [Pull, Pull]),
            (["d", "", "d"], ["", "", "?"], false, [Push, Push]),
            (["d", "1", "d"], ["", "", "1"], false, [KeepBoth, Pull]),
            (["d", "d", ""], ["1", "1", ""], false, [Pull, Pull]),
            (["d", "d", ""], ["1", "1", ""], true, [Wait, Wait]),
            (["d", "d", "1"], ["1", "1", ""], true, [Wait, Wait]),
            (["d", "d", ""], ["1", "2", ""], true, [Push, Push]),
            (["d", "d", "1"], ["", "2", ""], false, [KeepBoth, Push]),
        ] {
            let names = ["/w/d", "/w/d/f"].map(|path| Name::of(path.as_ref()).unwrap());
            let entries = [directory.map(version), file.map(version)];
            let of = |name: &Name| {
                let entries = &entries[usize::from(*name == names[1])];
                versions(entries, entries[2] != Some(Version::Other))
            };
            let seen: Vec<Action> = plan(names.iter(), of, holds).into_iter().map(|(_, action)| action).collect();
            assert_eq!(seen, expected, "{directory:?} {file:?}");
        }
    }
}
