//! `dual prune`, for the checkouts that are gone, and the clearer, which does its work for a removed worktree unasked.

pub mod clear;
mod leftovers;

use self::leftovers::Leftovers;
pub use self::leftovers::describe_volume;
use super::lifecycle::{Ending, Volumes};
use super::servers::is_busy;
use super::workspaces::{self, Known, Survey};
use crate::common::model::invocation::Invocation;
use crate::common::model::report::{self, Failure, Result, closest};
use crate::host::config::Config;
use crate::host::daemon::clearer::Clearer;
use crate::host::guard::volumes;
use crate::host::state::identity::Presence;
use crate::host::state::{Home, audit, files, names};
use crate::host::target::bundle;

/// `dual prune`.
pub fn run(invocation: &Invocation) -> Result<()> {
    let prune = Prune { home: &Config::load(invocation)?.home, invocation };
    let (has_stopped_any, outcome) = prune.stop_all()?;
    let left = prune.tidy_up()?;
    outcome?;
    if !has_stopped_any && left.is_empty() {
        report::note("nothing to remove: no checkout that is gone has left anything");
    }
    list(&left)
}

/// `dual prune --data`. With a name, it touches no other checkout.
pub fn delete_data(invocation: &Invocation, name: Option<&str>) -> Result<()> {
    let config = Config::load(invocation)?;
    let prune = Prune { home: &config.home, invocation };
    let mut doomed = prune.leftovers()?.0;
    doomed.retain(|it| !it.is_empty() || it.known.presence == Presence::Missing && !it.remains.networks.is_empty());
    match name {
        Some(name) => doomed = vec![prune.named(name, doomed)?],
        None => doomed.retain(|it| it.known.presence == Presence::Removed),
    }
    if doomed.is_empty() {
        report::note("no removed worktree has any data left");
        return run(invocation);
    }
    report::answer("This deletes:")?;
    doomed.iter().try_for_each(|it| report::answer(it.describe()))?;
    doomed.iter().flat_map(|it| &it.remains.kept).for_each(|kept| report::note(format!("keeping {kept}")));
    volumes::confirm_deletion(invocation, &config)?;
    let mut outcome = if name.is_none() { prune.stop_all()?.1 } else { Ok(()) };
    for shown in &doomed {
        outcome = outcome.and(prune.delete(shown));
    }
    let left = prune.tidy_up()?;
    outcome?;
    if name.is_none() { list(&left) } else { Ok(()) }
}

fn list(left: &[Leftovers]) -> Result<()> {
    for leftovers in left {
        let name =
            if leftovers.known.presence == Presence::Missing { format!(" {}", leftovers.name) } else { "".into() };
        report::answer(format!("{}\n  `dual prune --data{name}` deletes these", leftovers.describe()))?;
    }
    Ok(())
}

struct Prune<'a> {
    home: &'a Home,
    invocation: &'a Invocation,
}

impl Prune<'_> {
    /// Those of every checkout that is gone, and the first failure. A checkout whose engine is out of reach is left out,
    /// and that is a failure only if something of it may still run.
    fn leftovers(&self) -> Result<(Vec<Leftovers>, Result<()>)> {
        let (Self { home, invocation }, survey) = (self, &mut Survey::default());
        survey.of_caller(home, false, invocation)?;
        let (mut all, mut outcome) = (Vec::new(), Ok(()));
        for known in workspaces::all(home)?.iter().filter(|known| known.is_gone()) {
            match known.survey(home, survey, invocation) {
                Ok(_) => all.push(Leftovers::of(known, home, survey, invocation)?),
                Err(failure) if known.dir.record().is_some() || known.dir.publisher_marker().exists() => {
                    outcome = outcome.and(Err(failure));
                }
                Err(_) => {}
            }
        }
        Ok((all, outcome))
    }

    /// Says whether there was anything to stop. A checkout that fails holds up no other.
    fn stop_all(&self) -> Result<(bool, Result<()>)> {
        let ((all, mut outcome), mut has_found_any) = (self.leftovers()?, false);
        for leftovers in &all {
            let (known, is_at_rest) = (&leftovers.known, leftovers.is_at_rest(self.home)?);
            has_found_any |= !is_at_rest;
            if is_at_rest && !leftovers.has_volume_of_own_container() && !known.dir.directory.exists() {
                continue;
            }
            if known.presence == Presence::Missing && is_busy(self.home, &known.identity, self.invocation)? {
                let root = known.identity.root.display();
                report::note(format!("kept {}: {root} is gone, but a command still runs there", known.dir.id));
                continue;
            }
            let _lock = Clearer::of(self.home, &known.dir.id).lock()?;
            outcome = outcome.and(self.stop(known, is_at_rest));
        }
        Ok((has_found_any, outcome))
    }

    /// The caller has the clearer's lock. A missing checkout may come back, so it gets no more than `dual down` does.
    fn stop(&self, known: &Known, is_at_rest: bool) -> Result<()> {
        let Self { home, invocation } = *self;
        let ending = Ending { home, known, invocation };
        if known.presence == Presence::Removed {
            return clear::clear(&ending, "prune", Volumes::RemoveAnonymous);
        }
        if !is_at_rest {
            audit::record_command(home, "prune", invocation, known.identity.root.display().to_string());
        }
        ending.remove_off_engine()?;
        if let Some(surveyed) = known.survey(home, &mut Survey::default(), invocation)? {
            let stack = ending.stack()?;
            stack.note_unnamed_volumes_of_own_container(&stack.remains(&surveyed.listing)?)?;
            ending.remove_container(Volumes::RemoveAnonymous)?;
            ending.stop(&stack, true)?;
        }
        Ok(files::remove(&known.dir.directory)?)
    }

    /// Looks again first, because the user may have taken long to answer.
    fn delete(&self, shown: &Leftovers) -> Result<()> {
        let Self { home, invocation } = *self;
        let _lock = Clearer::of(home, &shown.known.dir.id).lock()?;
        let known = &Known::new(home, shown.known.identity.clone())?;
        let root = known.identity.root.display();
        if !known.is_gone() {
            return Err(Failure::new(format!("{root} is back, so its data is kept")));
        }
        if known.presence == Presence::Missing && is_busy(home, &known.identity, invocation)? {
            return Err(Failure::new(format!("{root} is gone, but a command still runs there, so its data is kept"))
                .hint(format!("end that command first, as `dual down {}` does", shown.name)));
        }
        let look = || Leftovers::of(known, home, &mut Survey::default(), invocation);
        let mut now = look()?;
        if !now.is_at_rest(home)? {
            self.stop(known, false)?;
            now = look()?;
        }
        audit::record_command(home, "delete", invocation, format!("{root}: {}", shown.remains.volumes.join(", ")));
        now.delete(shown, &Ending { home, known, invocation })?;
        files::remove(&known.dir.directory)?;
        look()?.free_unused_names(home)?;
        report::note(format!("deleted the data of {root}"));
        Ok(())
    }

    /// Frees what nothing needs any more. Returns the data that is left.
    fn tidy_up(&self) -> Result<Vec<Leftovers>> {
        let mut all = self.leftovers()?.0;
        for removed in all.iter().filter(|it| it.known.presence == Presence::Removed) {
            removed.free_unused_names(self.home)?;
        }
        bundle::sweep(self.home)?;
        all.retain(|leftovers| !leftovers.is_empty());
        Ok(all)
    }

    /// The one among `all` that has this name or this id.
    fn named(&self, name: &str, all: Vec<Leftovers>) -> Result<Leftovers> {
        let is_meant = |own_name: &str, id: &str| own_name.eq_ignore_ascii_case(name) || id == name;
        let given = names::all(self.home)?;
        let mut present = workspaces::all(self.home)?.into_iter().filter(|known| !known.is_gone());
        let present = present.find(|known| is_meant(&names::known_among(&given, &known.identity), &known.dir.id));
        let (mut meant, others): (Vec<_>, Vec<_>) =
            all.into_iter().partition(|it| is_meant(&it.name, &it.known.dir.id));
        let by_id = |it: &Leftovers| {
            let (state, root) = (it.known.presence.word(), it.known.identity.root.display());
            format!("`dual prune --data {}` for the {state} one in {root}", it.known.dir.id)
        };
        let ways = meant.iter().map(by_id).collect::<Vec<String>>().join(", or ");
        match (present, meant.len()) {
            (None, 1) => Ok(meant.remove(0)),
            (None, 0) => {
                let known: Vec<&str> = others.iter().map(|it| it.name.as_str()).collect();
                let hint = closest(name, &known).map(|meant| format!("did you mean `{meant}`?"));
                Err(Failure::new(format!("no checkout that is gone and has data left is named `{name}`"))
                    .hint(hint.unwrap_or("`dual prune` lists them".into())))
            }
            (Some(present), 0) => {
                Err(Failure::new(format!("`{name}` is in {}, and is not gone", present.identity.root.display()))
                    .hint("`dual reset --empty` there empties its volumes"))
            }
            _ => {
                Err(Failure::new(format!("more than one checkout has had the name `{name}`"))
                    .hint(format!("run {ways}")))
            }
        }
    }
}
