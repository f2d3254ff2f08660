//! Carries a plan out.

use std::collections::BTreeSet;
use std::io::{self, Read};

use super::decide::Action;
use super::report::Notice;
use super::{Syncer, peer};
use crate::common::sync::wire::{BATCH, Reply, Request};
use crate::common::sync::{Entry, Name, Outcome, Staged, Step};

const CONFLICT: &str = ".dual-conflict";
/// So that the whole fits the 255 bytes that a file's name may have.
const MAX_STEM: usize = 230;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Round {
    Last,
    NeedsAnother,
}

impl Syncer {
    pub(super) fn carry_out(&mut self, mut plan: Vec<(Name, Action)>) -> io::Result<Round> {
        plan.retain(|(name, _)| !self.failed.contains_key(name));
        let with = |wanted: Action| plan.iter().filter(move |(_, action)| *action == wanted).map(|(name, _)| name);
        // What is in a directory moves with it, so the rest of the plan may no longer fit.
        if with(Action::KeepBoth).next().is_some() {
            return self.keep_both(with(Action::KeepBoth).collect());
        }
        for name in with(Action::Agree) {
            self.agree(name, self.tree.entry(name).cloned());
        }
        let moves = plan.iter().filter(|(_, action)| matches!(action, Action::Push | Action::Pull));
        self.progress.begin(moves.filter_map(|(name, action)| Some(self.step(name, *action).content()?.size)));

        let (puts, removals): (Vec<&Name>, Vec<&Name>) =
            with(Action::Push).partition(|it| self.tree.entry(it).is_some());
        let mut round = self.push(&removals.into_iter().rev().chain(puts).collect::<Vec<&Name>>())?;

        // A file that was renamed comes under its new name before it loses the old one.
        let is_removal = |name: &&Name| self.versions(name).remote.is_none();
        let (removals, puts): (Vec<&Name>, Vec<&Name>) = with(Action::Pull).partition(is_removal);
        let (blocked, puts): (Vec<&Name>, Vec<&Name>) = puts.into_iter().partition(|name| {
            let it = self.versions(name);
            it.host.is_some_and(Entry::is_directory) && !it.remote.is_some_and(Entry::is_directory)
        });
        let mut missing: BTreeSet<[u8; 16]> = BTreeSet::new();
        for names in [puts, removals.into_iter().rev().collect(), blocked] {
            round = round.max(self.pull(&names, &mut missing)?);
        }
        Ok(round)
    }

    fn step(&self, name: &Name, action: Action) -> Step {
        let (it, name) = (self.versions(name), name.clone());
        let (from, to) = if action == Action::Push { (it.remote, it.host) } else { (it.host, it.remote) };
        Step { name, from: from.cloned(), to: to.cloned() }
    }

    fn agree(&mut self, name: &Name, entry: Option<Entry>) {
        self.pending.remove(name);
        if self.base.entries.get(name) != entry.as_ref() {
            self.base.set(name, entry);
        }
    }

    fn push(&mut self, names: &[&Name]) -> io::Result<Round> {
        let mut round = Round::Last;
        for batch in names.chunks(BATCH) {
            let steps: Vec<Step> = batch.iter().map(|name| self.step(name, Action::Push)).collect();
            steps.iter().for_each(|step| self.base.announce_push(&step.name, step.to.clone()));
            self.base.flush();
            for step in &steps {
                self.peer.wire.send(&Request::Apply(step.clone()))?;
                if let Some(file) = step.content() {
                    let content = self.tree.open(&step.name).map(|opened| opened.take(file.size));
                    self.peer.wire.send_content(content, |count| self.progress.advance(count))?;
                }
            }
            for (outcome, Step { name, to, .. }) in self.peer.outcomes(steps.len())?.into_iter().zip(steps) {
                let base = if outcome == Outcome::Done { to } else { self.base.entries.get(&name).cloned() };
                self.base.set(&name, base);
                if outcome == Outcome::SourceChanged {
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
            let files = steps.iter().filter_map(|step| Some((step.name.clone(), step.content()?.size)));
            if let files @ [_, ..] = &files.collect::<Vec<(Name, u64)>>()[..] {
                self.peer.ask(&Request::Fetch(files.into()))?;
            }
            let mut changed: Vec<Name> = Vec::new();
            for step in steps {
                let is_missed = step.from.as_ref().and_then(Entry::file).is_some_and(|it| missing.contains(&it.hash));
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
                    (Outcome::Done, Some(_)) if base.is_none() => drop(self.made_remotely.insert(step.name.clone())),
                    (Outcome::Done, Some(_)) => {}
                    (Outcome::Done, None) => drop(self.made_remotely.remove(&step.name)),
                    _ => self.base.set(&step.name, base),
                }
                if outcome == Outcome::SourceChanged {
                    changed.push(step.name.clone());
                }
                if matches!(outcome, Outcome::SourceChanged | Outcome::Failed(_)) {
                    missing.extend(step.content().map(|file| file.hash));
                }
                round = round.max(self.conclude(&step.name, Action::Pull, outcome));
            }
            changed.into_iter().try_for_each(|name| self.peer.wire.send(&Request::Recheck(name)))?;
        }
        Ok(round)
    }

    fn fetch(&mut self, name: &Name, size: u64) -> io::Result<Staged> {
        let Reply::Content = self.peer.reply()? else { return Err(peer::unexpected()) };
        let mut staged = self.tree.stage(name);
        self.peer.wire.receive_content(size, |bytes| {
            staged.write(bytes);
            self.progress.advance(bytes.len());
        })?;
        Ok(staged)
    }

    fn conclude(&mut self, name: &Name, action: Action, outcome: Outcome) -> Round {
        match outcome {
            Outcome::Done => drop(self.pending.remove(name)),
            Outcome::Failed(cause) => drop(self.failed.insert(name.clone(), (action, cause))),
            Outcome::Outdated | Outcome::SourceChanged => return Round::NeedsAnother,
            Outcome::NotEmpty => {
                // It cannot go, so it counts as new on its side.
                self.base.set(name, None);
                return Round::NeedsAnother;
            }
        }
        Round::Last
    }

    /// The next round finds the remote version under its new name, and the host's missing there.
    fn keep_both(&mut self, mut names: Vec<&Name>) -> io::Result<Round> {
        let all: BTreeSet<Name> = names.iter().copied().cloned().collect();
        let ancestors = |name: &Name| std::iter::successors(Some(name.parent()), |it| Some(it.parent()));
        names.retain(|name| !ancestors(name).take_while(|it| !it.bytes().is_empty()).any(|it| all.contains(&it)));
        for batch in names.chunks(BATCH) {
            let renames: Vec<(&Name, Name)> =
                batch.iter().map(|name| Ok((*name, self.free_name(name)?))).collect::<io::Result<_>>()?;
            for (name, to) in &renames {
                // Its absence there must not read as a deletion.
                self.base.set(name, None);
                self.base.flush();
                self.peer.wire.send(&Request::Rename((*name).clone(), to.clone()))?;
            }
            for (outcome, (name, to)) in self.peer.outcomes(renames.len())?.into_iter().zip(renames) {
                match outcome {
                    Outcome::Done => self.report.add(Notice::Conflict, name, &String::from_utf8_lossy(to.file_name())),
                    Outcome::Failed(cause) => drop(self.failed.insert(name.clone(), (Action::Push, cause))),
                    _ => {}
                }
            }
        }
        Ok(Round::NeedsAnother)
    }

    fn free_name(&self, name: &Name) -> io::Result<Name> {
        let whole = name.file_name();
        let stem =
            &whole[..str::from_utf8(whole).map_or(MAX_STEM.min(whole.len()), |it| it.floor_char_boundary(MAX_STEM))];
        for number in 1.. {
            let suffix = if number == 1 { CONFLICT.into() } else { format!("{CONFLICT}-{number}") };
            let free = name.parent().join(&[stem, suffix.as_bytes()].concat()).map_err(io::Error::other)?;
            let it = self.versions(&free);
            if it.base.or(it.host).or(it.remote).is_none() {
                return Ok(free);
            }
        }
        unreachable!("there are fewer files than numbers")
    }
}
