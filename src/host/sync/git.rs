//! Keeps git's data apart from the other files. It goes one way, from the host, and is read-only on the remote side.
//! A repository that a command makes there is that side's own: it stays writable, and does not come back.

use std::collections::BTreeSet;

use super::decide::{self, Action};
use super::report::Notice;
use super::{Moment, Syncer};
use crate::common::sync::wire::GitActivity;
use crate::common::sync::{Name, Version};

/// What git has done on the remote side that the user has not yet been told.
#[derive(Default)]
pub struct Unreported {
    new_repositories: BTreeSet<Name>,
    changed_index: Option<Name>,
    may_have_written: bool,
}

impl Syncer {
    /// Whether the name is a part of a git directory that the host has, or had when the two sides last agreed.
    pub(super) fn is_mirrored(&self, name: &Name) -> bool {
        let Some(directory) = self.tree.rules.git_directory_of(name) else { return false };
        self.tree.version(&directory).is_some() || self.was_sent(&directory)
    }

    fn was_sent(&self, git_directory: &Name) -> bool {
        self.base.entries.contains_key(git_directory) || self.tree.rules.roots.contains(git_directory)
    }

    /// Where each side has made a repository in the same place, the remote one moves aside as a whole.
    pub(super) fn keep_own_repositories(&self, plan: &mut [(Name, Action)]) {
        for (name, action) in plan.iter_mut().filter(|(_, action)| *action == Action::Push) {
            if self.tree.rules.git_directory_of(name).as_ref() != Some(name) {
                continue;
            }
            let versions = self.versions(name);
            let is_writable = matches!(versions.remote, Some(Version::Directory { mode }) if mode & 0o200 != 0);
            if is_writable && versions.base.is_none() && versions.host.is_some() {
                *action = Action::KeepBoth;
            }
        }
    }

    /// Orders pushes so that a git that reads meanwhile finds what it is pointed to: objects come before the refs and
    /// indexes that name them, and a loose file goes only after the pack that has taken it up.
    pub(super) fn push_rank(&self, name: &Name) -> u8 {
        let Some(directory) = self.tree.rules.git_directory_of(name) else { return 0 };
        let is_object = || name.path().iter().any(|part| part == "objects");
        let stays = self.tree.version(&directory).is_some_and(Version::is_directory);
        match self.tree.version(name) {
            None if stays || self.tree.rules.roots.contains(&directory) => 2,
            Some(Version::File(_)) if !is_object() => 1,
            _ => 0,
        }
    }

    /// Notes a change that the remote side has reported in that git directory.
    pub(super) fn note_git_change(&mut self, name: &Name, directory: &Name) {
        let versions = self.versions(name);
        if name == directory {
            if !versions.is_mirrored && versions.remote.is_some() {
                self.git.new_repositories.insert(name.clone());
            }
            return;
        }
        let is_work = !decide::is_same_content(versions.base, versions.remote) && !name.bytes().ends_with(b".lock");
        if !is_work || !self.was_sent(directory) || self.commands == 0 {
            return;
        }
        // Where it can, even `git status` writes the index again, with the same files in it.
        if name.file_name() == b"index" {
            self.git.changed_index = Some(name.clone());
        } else {
            self.report.add(Notice::GitUndone, name, "");
        }
    }

    pub(super) fn note_git_activity(&mut self, activity: GitActivity) {
        self.git.may_have_written |= activity.may_have_written;
        if let Some((work_tree, subcommand)) = activity.refused {
            self.report.add(Notice::GitRefused, &work_tree, &subcommand);
        }
    }

    /// Reports only at a command's end. A test's temporary repository is gone by then, and need not be mentioned.
    pub(super) fn report_git(&mut self, moment: Moment) {
        if moment != Moment::End {
            return;
        }
        let seen = std::mem::take(&mut self.git);
        if let Some(index) = seen.changed_index
            && seen.may_have_written
        {
            self.report.add(Notice::GitUndone, &index, "");
        }
        for directory in seen.new_repositories {
            if self.versions(&directory).remote.is_some() && !self.is_mirrored(&directory) {
                self.report.add(Notice::OwnRepository, &directory, "");
            }
        }
    }
}
