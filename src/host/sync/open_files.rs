//! Holds back the steps that would replace, move or delete a file under its writer, until that file is closed.

use std::collections::{BTreeMap, BTreeSet};

use super::decide::Action;
use super::report::Notice;
use super::{Moment, Syncer};
use crate::common::sync::{Name, Side, Version, database};

#[derive(Default)]
pub struct OpenFiles {
    /// The paths at which each side has refused a step, and would refuse it again.
    pub on_host: BTreeSet<Name>,
    pub remotely: BTreeSet<Name>,
    /// The steps that the last round left out, each with the writer's side.
    waiting: BTreeMap<Name, Side>,
    /// The databases that the host changed while a program had them open on the remote side. A mere query on the host
    /// can do that, so in their conflicts the remote version keeps the name.
    pub remote_databases: BTreeSet<Name>,
}

impl OpenFiles {
    pub fn note_refusal(&mut self, name: &Name, side: Side, is_database: bool) {
        if side == Side::Host {
            self.on_host.insert(name.clone());
            return;
        }
        self.remotely.insert(name.clone());
        if is_database {
            self.remote_databases.insert(database::of_companion(name).unwrap_or_else(|| name.clone()));
        }
    }
}

impl Syncer {
    /// Takes the steps that must wait for a writer out of the plan, and with them the steps below their paths.
    pub(super) fn hold_back_open_files(&mut self, plan: &mut Vec<(Name, Action)>) {
        let waiting: BTreeMap<Name, Side> =
            plan.iter().filter_map(|(name, action)| Some((name.clone(), self.writer(name, *action)?))).collect();
        plan.retain(|(name, _)| waiting.keys().all(|held| name.relative_to(held).is_none()));
        self.open.waiting = waiting;
    }

    fn writer(&self, name: &Name, action: Action) -> Option<Side> {
        let may_change_host = action == Action::Pull || action == Action::KeepBoth && self.loser(name) == Side::Host;
        let side = if matches!(action, Action::Push | Action::KeepBoth) && self.open.remotely.contains(name) {
            Side::Remote
        } else if may_change_host && self.open.on_host.contains(name) {
            Side::Host
        } else {
            return None;
        };
        let versions = self.versions(name);
        let stays_a_directory =
            [versions.host, versions.remote].iter().all(|version| version.is_some_and(Version::is_directory));
        if stays_a_directory && action != Action::KeepBoth { None } else { Some(side) }
    }

    /// The side whose version moves to another name in a conflict.
    pub(super) fn loser(&self, name: &Name) -> Side {
        if self.open.remote_databases.contains(name) { Side::Host } else { Side::Remote }
    }

    /// The remote side's files that cannot come back because of a writer on the host.
    pub(super) fn kept_out_by_host(&self) -> impl Iterator<Item = &Name> {
        let on_host = self.open.waiting.iter().filter(|(_, side)| **side == Side::Host).map(|(name, _)| name);
        on_host.filter(|name| self.versions(name).remote.is_some())
    }

    pub(super) fn report_open_files(&mut self, moment: Moment) {
        for (name, side) in self.open.waiting.iter().filter(|(name, _)| database::of_companion(name).is_none()) {
            match (moment, side) {
                (Moment::Start, Side::Remote) => self.report.add(Notice::OpenRemotely, name, ""),
                (Moment::End, Side::Host) if self.versions(name).remote.is_none() => {
                    self.report.add(Notice::OpenOnHost, name, "");
                }
                _ => {}
            }
        }
    }
}
