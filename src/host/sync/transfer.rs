//! Carries a plan out.

use std::collections::BTreeSet;
use std::io;

use super::decide::Action;
use super::report::Notice;
use super::{Syncer, peer};
use crate::common::sync::wire::{BATCH, SyncReply, SyncRequest};
use crate::common::sync::{Name, Side, Staged, Step, StepOutcome, Version, database};

const CONFLICT: &str = ".dual-conflict";
/// A conflict's name keeps this much of the original, so that it fits the 255 bytes that a file's name may have.
const MAX_STEM: usize = 225;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Round {
    Last,
    NeedsAnother,
}

impl Syncer {
    pub(super) fn carry_out(&mut self, mut plan: Vec<(Name, Action)>) -> io::Result<Round> {
        plan.retain(|(name, _)| !self.failed.contains_key(name));
        self.hold_back_open_files(&mut plan);
        let with = |wanted: Action| plan.iter().filter(move |(_, action)| *action == wanted).map(|(name, _)| name);
        // What is in a directory moves with it, so the rest of the plan may no longer fit.
        if with(Action::KeepBoth).next().is_some() {
            return self.keep_both(with(Action::KeepBoth).collect());
        }
        for name in with(Action::Agree) {
            self.agree(name, self.tree.version(name).cloned());
        }
        let moves = plan.iter().filter(|(_, action)| matches!(action, Action::Push | Action::Pull));
        self.progress.begin(moves.filter_map(|(name, action)| Some(self.step(name, *action).content()?.size)));

        let (puts, removals): (Vec<&Name>, Vec<&Name>) =
            with(Action::Push).partition(|it| self.tree.version(it).is_some());
        let mut pushes: Vec<&Name> = removals.into_iter().rev().chain(puts).collect();
        pushes.sort_by_cached_key(|name| self.push_rank(name));
        let mut round = self.push(&pushes)?;

        // A file that was renamed comes under its new name before it loses the old one.
        let is_removal = |name: &&Name| self.versions(name).remote.is_none();
        let (removals, puts): (Vec<&Name>, Vec<&Name>) = with(Action::Pull).partition(is_removal);
        let (blocked, puts): (Vec<&Name>, Vec<&Name>) = puts.into_iter().partition(|name| {
            let versions = self.versions(name);
            versions.host.is_some_and(Version::is_directory) && !versions.remote.is_some_and(Version::is_directory)
        });
        let mut missing: BTreeSet<[u8; 16]> = BTreeSet::new();
        for names in [puts, removals.into_iter().rev().collect(), blocked] {
            round = round.max(self.pull(&names, &mut missing)?);
        }
        Ok(round)
    }

    fn step(&self, name: &Name, action: Action) -> Step {
        let (versions, name) = (self.versions(name), name.clone());
        let (from, to) =
            if action == Action::Push { (versions.remote, versions.host) } else { (versions.host, versions.remote) };
        Step { name, from: from.cloned(), to: to.cloned() }
    }

    fn agree(&mut self, name: &Name, version: Option<Version>) {
        self.pending.remove(name);
        if self.base.entries.get(name) != version.as_ref() {
            self.base.set(name, version);
        }
    }

    fn push(&mut self, names: &[&Name]) -> io::Result<Round> {
        let mut round = Round::Last;
        for batch in names.chunks(BATCH) {
            let steps: Vec<Step> = batch.iter().map(|name| self.step(name, Action::Push)).collect();
            steps.iter().for_each(|step| self.base.announce_push(&step.name, step.to.clone()));
            self.base.flush();
            for step in &steps {
                let content = step
                    .content()
                    .map(|file| self.tree.content(&step.name, file.size, step.replaced_file(), &mut || {}));
                let kept = content.as_ref().map_or(0, |content| content.kept);
                self.peer.wire.send(&SyncRequest::Apply { step: step.clone(), kept })?;
                if let Some(content) = content {
                    self.progress.advance(kept as usize);
                    self.peer.wire.send_content(content.rest, |count| self.progress.advance(count))?;
                }
            }
            for (outcome, Step { name, to, .. }) in self.peer.outcomes(steps.len())?.into_iter().zip(steps) {
                let base = if outcome == StepOutcome::Done { to } else { self.base.entries.get(&name).cloned() };
                self.base.set(&name, base);
                if outcome == StepOutcome::SourceChanged {
                    self.tree.recheck(&name);
                }
                self.made_remotely.remove(&name);
                round = round.max(self.conclude(&name, Action::Push, outcome));
            }
        }
        Ok(round)
    }

    /// `missing` has the hashes of the files that did not come, and which the host must therefore keep.
    fn pull(&mut self, names: &[&Name], missing: &mut BTreeSet<[u8; 16]>) -> io::Result<Round> {
        let (mut round, mut kept): (Round, BTreeSet<Name>) = (Round::Last, BTreeSet::new());
        for batch in names.chunks(BATCH) {
            let steps: Vec<Step> = batch.iter().map(|name| self.step(name, Action::Pull)).collect();
            let request = |step: &Step| Some((step.name.clone(), step.content()?.size, step.replaced_file().copied()));
            if let files @ [_, ..] = &steps.iter().filter_map(request).collect::<Vec<_>>()[..] {
                self.peer.ask(&SyncRequest::Fetch(files.into()))?;
            }
            let mut changed: Vec<Name> = Vec::new();
            for step in steps {
                let is_missed = step.replaced_file().is_some_and(|it| missing.contains(&it.hash));
                if step.to.is_none() && (is_missed || kept.contains(&step.name)) {
                    kept.insert(step.name.parent());
                    continue;
                }
                let staged = step.content().map(|file| self.fetch(&step.name, file.size)).transpose()?;
                let base = self.base.entries.get(&step.name).cloned();
                self.base.set(&step.name, step.to.clone());
                self.base.flush();
                let outcome = self.tree.apply(&step, staged);
                match (&outcome, &step.to) {
                    (StepOutcome::Done, Some(_)) if base.is_none() => {
                        self.made_remotely.insert(step.name.clone());
                    }
                    (StepOutcome::Done, Some(_)) => {}
                    (StepOutcome::Done, None) => drop(self.made_remotely.remove(&step.name)),
                    _ => self.base.set(&step.name, base),
                }
                if outcome == StepOutcome::SourceChanged {
                    changed.push(step.name.clone());
                }
                if matches!(outcome, StepOutcome::SourceChanged | StepOutcome::Failed(_) | StepOutcome::Open { .. }) {
                    missing.extend(step.content().map(|file| file.hash));
                }
                round = round.max(self.conclude(&step.name, Action::Pull, outcome));
            }
            changed.into_iter().try_for_each(|name| self.peer.wire.send(&SyncRequest::Recheck(name)))?;
        }
        Ok(round)
    }

    fn fetch(&mut self, name: &Name, size: u64) -> io::Result<Staged> {
        let SyncReply::Content { kept } = self.peer.reply()? else { return Err(peer::unexpected()) };
        let rest = size.checked_sub(kept).ok_or_else(peer::unexpected)?;
        let mut staged = self.tree.stage(name, kept);
        self.progress.advance(kept as usize);
        self.peer.wire.receive_content(rest, |bytes| {
            staged.write(bytes);
            self.progress.advance(bytes.len());
        })?;
        Ok(staged)
    }

    fn conclude(&mut self, name: &Name, action: Action, outcome: StepOutcome) -> Round {
        match outcome {
            StepOutcome::Done => {
                self.pending.remove(name);
                self.open.remote_databases.remove(name);
            }
            StepOutcome::Open { is_database } => {
                let side = if action == Action::Push { Side::Remote } else { Side::Host };
                self.open.note_refusal(name, side, is_database);
                return Round::NeedsAnother;
            }
            StepOutcome::Failed(cause) => drop(self.failed.insert(name.clone(), (action, cause))),
            StepOutcome::Outdated | StepOutcome::SourceChanged => return Round::NeedsAnother,
            StepOutcome::NotEmpty => {
                // The directory cannot be removed, so it counts as new on its side.
                self.base.set(name, None);
                return Round::NeedsAnother;
            }
        }
        Round::Last
    }

    /// The next round finds the losing version under its new name, and the other one missing on that side.
    fn keep_both(&mut self, mut names: Vec<&Name>) -> io::Result<Round> {
        names.sort();
        let all: BTreeSet<Name> = names.iter().copied().cloned().collect();
        let ancestors = |name: &Name| std::iter::successors(Some(name.parent()), |it| Some(it.parent()));
        names.retain(|name| !ancestors(name).take_while(|it| !it.bytes().is_empty()).any(|it| all.contains(&it)));
        let (on_host, remote): (Vec<&Name>, Vec<&Name>) =
            names.into_iter().partition(|it| self.loser(it) == Side::Host);
        let mut moved = self.move_aside(&on_host, Side::Host)?;
        moved.extend(self.move_aside(&remote, Side::Remote)?);
        for (name, to, side) in moved {
            self.open.remote_databases.remove(&name);
            let notice = if side == Side::Host { Notice::DatabaseConflict } else { Notice::Conflict };
            self.report.add(notice, &name, &String::from_utf8_lossy(to.file_name()));
        }
        Ok(Round::NeedsAnother)
    }

    /// Renames the losing versions on that side, and returns those that were moved with their new names. A database
    /// takes its companions along.
    fn move_aside(&mut self, names: &[&Name], side: Side) -> io::Result<Vec<(Name, Name, Side)>> {
        let mut renames: Vec<(Name, Name)> = Vec::new();
        for &name in names {
            let to = self.free_name(name)?;
            let on_side = |name: &Name| {
                let versions = self.versions(name);
                if side == Side::Host { versions.host } else { versions.remote }
            };
            let is_file = |name: &Name| on_side(name).and_then(Version::file).is_some();
            if on_side(name).is_some_and(Version::is_directory) {
                renames.push((name.clone(), to));
                continue;
            }
            // The companions go first, so that a cut link leaves none beside the other side's database.
            let companions = database::companions(name).zip(database::companions(&to));
            let (there, absent): (Vec<_>, Vec<_>) = companions.partition(|(companion, _)| is_file(companion));
            renames.extend(there.into_iter().chain([(name.clone(), to)]));
            // The winner's companions stay, even if the loser had deleted them.
            absent.iter().for_each(|(companion, _)| self.forget_base(companion));
        }
        let moved = self.rename_all(renames, side)?.into_iter().filter(|(name, _)| names.binary_search(&name).is_ok());
        Ok(moved.map(|(name, to)| (name, to, side)).collect())
    }

    /// Returns the renames that were made.
    fn rename_all(&mut self, renames: Vec<(Name, Name)>, side: Side) -> io::Result<Vec<(Name, Name)>> {
        let mut done = Vec::new();
        for batch in renames.chunks(BATCH) {
            // The absence of the old names must not look like a deletion.
            batch.iter().for_each(|(name, _)| self.forget_base(name));
            self.base.flush();
            let outcomes = if side == Side::Host {
                batch.iter().map(|(name, to)| self.tree.rename(name, to)).collect()
            } else {
                batch
                    .iter()
                    .try_for_each(|(name, to)| self.peer.wire.send(&SyncRequest::Rename(name.clone(), to.clone())))?;
                self.peer.outcomes(batch.len())?
            };
            for (outcome, (name, to)) in outcomes.into_iter().zip(batch) {
                let action = if side == Side::Host { Action::Pull } else { Action::Push };
                match outcome {
                    StepOutcome::Done => done.push((name.clone(), to.clone())),
                    StepOutcome::Failed(cause) => drop(self.failed.insert(name.clone(), (action, cause))),
                    StepOutcome::Open { is_database } => self.open.note_refusal(name, side, is_database),
                    _ => {}
                }
            }
        }
        Ok(done)
    }

    /// Drops the path's base, so that whatever a side has there counts as new.
    fn forget_base(&mut self, name: &Name) {
        if let Some(base) = self.base.entries.get(name).cloned() {
            self.pending.entry(name.clone()).or_insert(Some(base));
            self.base.set(name, None);
        }
    }

    fn free_name(&self, name: &Name) -> io::Result<Name> {
        let whole = name.file_name();
        let stem =
            &whole[..str::from_utf8(whole).map_or(MAX_STEM.min(whole.len()), |it| it.floor_char_boundary(MAX_STEM))];
        for number in 1.. {
            let suffix = if number == 1 { CONFLICT.into() } else { format!("{CONFLICT}-{number}") };
            let free = name.parent().join(&[stem, suffix.as_bytes()].concat()).map_err(io::Error::other)?;
            let is_free = |name: &Name| {
                let versions = self.versions(name);
                versions.base.or(versions.host).or(versions.remote).is_none()
            };
            if is_free(&free) && database::companions(&free).all(|companion| is_free(&companion)) {
                return Ok(free);
            }
        }
        unreachable!("there are fewer files than numbers")
    }
}
