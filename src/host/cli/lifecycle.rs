//! `dual down` and `dual prune`.

use std::path::PathBuf;
use std::time::Duration;

use super::workspaces::{self, Known, Survey};
use crate::common::model::backend::Backend;
use crate::common::model::invocation::Invocation;
use crate::common::model::logs::OrLog;
use crate::common::model::report::{self, Result};
use crate::host::config::{Config, last_settings};
use crate::host::daemon::router::RouterClient;
use crate::host::docker::stack::Stack;
use crate::host::run::{broker, last_round};
use crate::host::state::identity::{Identity, Presence};
use crate::host::state::lock::BRIEF_WAIT;
use crate::host::state::{Home, StateError, audit, files, focus};
use crate::host::target::docker::Engine;
use crate::host::target::{ENGINE, bundle, site_for, site_of, sites_with_notes_of};
use crate::host::workspace::engine;

/// How long to wait for a command that builds or pulls an image.
const DOWN_TIMEOUT: Duration = Duration::from_secs(8);

/// It needs no trust, and works with a broken file, because it runs nothing of the workspace's.
pub fn down(invocation: &Invocation, name: Option<&str>) -> Result<()> {
    let config = Config::load(invocation)?;
    let home = &config.home;
    let known = match name {
        Some(name) => workspaces::with_name(home, name)?,
        None => Known::at(home, &config.root(invocation)?)?,
    };
    audit::record_command(home, "down", invocation, known.identity.root.display().to_string());
    let ending = Ending { home, known: &known, invocation };
    // This comes first, so that a workspace can be ended while no engine answers.
    if known.identity.is_stored() || config.workspace.as_ref().is_some_and(|found| found.lost_file().is_some()) {
        ending.forget_rules()?;
    }
    let can_do_without_engine = known.is_off_engine(home)? || name.is_none() && needs_no_engine(&config);
    ending.remove_off_engine()?;
    if can_do_without_engine && Survey::default().of_caller(home, true, invocation)?.is_none() {
        return Ok(());
    }
    ending.remove_container(Volumes::RemoveAnonymous)?;
    // This comes last, so that no command that was still running starts the stack again.
    ending.stop_stack(false)
}

/// `dual down --all`: the same steps, in the same order. A workspace that fails holds up no other.
pub fn down_all(invocation: &Invocation) -> Result<()> {
    let config = Config::load(invocation)?;
    let home = &config.home;
    audit::record_command(home, "down", invocation, "all workspaces".into());
    let all = workspaces::all(home)?;
    let endings: Vec<Ending<'_>> = all.iter().map(|known| Ending { home, known, invocation }).collect();
    endings.iter().try_for_each(Ending::forget_rules)?;
    let mut outcome = remove_all_off_engine(&endings);
    let Some(surveyed) = Survey::default().of_caller(home, needs_no_engine(&config), invocation)? else {
        return outcome;
    };
    let with_volumes = surveyed.listing.workspaces_with_volumes()?;
    for ending in &endings {
        let known = ending.known;
        if (known.has_container(&surveyed.listing) || with_volumes.contains(&known.dir.id))
            && !known.is_off_engine(home)?
            && let Err(failure) = ending.remove_container(Volumes::RemoveAnonymous)
        {
            outcome = outcome.and(Err(failure));
        } else if ending.on_own_engine().is_ok() {
            // Otherwise the workspace is on a remote engine that the caller has not selected.
            outcome = outcome.and(ending.stop_stack(false));
        }
    }
    outcome
}

/// For `dual setup --uninstall`. The volumes stay, as the private homes do.
pub fn remove_all(home: &Home, invocation: &Invocation) -> Result<()> {
    let all = workspaces::all(home)?;
    let endings: Vec<Ending<'_>> = all.iter().map(|known| Ending { home, known, invocation }).collect();
    remove_all_off_engine(&endings)?;
    let Some(surveyed) = Survey::default().of_caller(home, false, invocation)? else { return Ok(()) };
    for ending in endings.iter().filter(|ending| ending.known.has_container(&surveyed.listing)) {
        ending.remove_container(Volumes::Keep)?;
    }
    // A stack that went on would have ports that nothing leads to any more.
    for ending in &endings {
        ending.stop_stack(true)?;
        ending.stack()?.advice_without_dual()?.into_iter().for_each(report::note);
    }
    let with_volumes = surveyed.listing.workspaces_with_volumes()?;
    if all.iter().any(|known| with_volumes.contains(&known.dir.id)) {
        let filter = report::quote(&format!("label=dual.home={}", home.root.display()));
        report::note(format!("the workspaces' volumes are kept; `docker volume ls --filter {filter}` lists them"));
    }
    Ok(())
}

pub fn prune(invocation: &Invocation) -> Result<()> {
    let home = &Config::load(invocation)?.home;
    let mut survey = Survey::default();
    let surveyed = survey.of_caller(home, false, invocation)?;
    let with_volumes =
        surveyed.as_ref().map(|it| it.listing.workspaces_with_volumes()).transpose()?.unwrap_or_default();
    let gone: Vec<Known> = workspaces::all(home)?.into_iter().filter(Known::is_gone).collect();
    let mut has_found_any = false;
    for known in &gone {
        let (ending, dir, root) = (Ending { home, known, invocation }, &known.dir, known.identity.root.display());
        let has_container = surveyed.as_ref().is_some_and(|surveyed| known.has_container(&surveyed.listing));
        let has_leftovers = has_container || with_volumes.contains(&dir.id) || known.is_off_engine(home)?;
        has_found_any |= has_leftovers || dir.publisher_marker().exists();
        if dir.is_leased()? {
            report::note(format!("kept {}: {root} is gone, but a command still runs there", dir.id));
            continue;
        }
        if has_leftovers {
            audit::record_command(home, "prune", invocation, root.to_string());
            ending.remove_off_engine()?;
            if surveyed.is_some() {
                ending.remove_container(Volumes::RemoveAnonymous)?;
            }
        }
        if known.identity.last_trusted.is_some() {
            if surveyed.is_some() {
                ending.stop_stack(true)?;
            }
            ending.forget_rules()?;
        }
        files::remove(&dir.directory)?;
    }
    if !has_found_any {
        report::note("nothing to remove: every container's workspace is still there");
    }
    if let Some(surveyed) = surveyed {
        let address = surveyed.engine.address();
        let is_here = |identity: &&Identity| identity.engine.as_ref().is_none_or(|own| own.address == address);
        let removed = gone.iter().filter(|known| known.presence == Presence::Removed).map(|known| &known.identity);
        surveyed.listing.free_unused_names(home, &removed.filter(is_here).collect::<Vec<&Identity>>())?;
    }
    Ok(bundle::sweep(home)?)
}

fn needs_no_engine(config: &Config) -> bool {
    config.workspace.as_ref().is_some_and(|workspace| !site_for(workspace.settings()).has_engine())
}

/// Tries each, and returns the first failure, so that a cluster which does not answer holds up no other.
fn remove_all_off_engine(endings: &[Ending<'_>]) -> Result<()> {
    endings.iter().map(Ending::remove_off_engine).collect::<Vec<Result<()>>>().into_iter().collect()
}

/// The steps that end one workspace. `known` is as it was before the first step.
struct Ending<'a> {
    home: &'a Home,
    known: &'a Known,
    invocation: &'a Invocation,
}

/// What becomes of a container's `anonymous_volumes`. Any other volume holds data, and always stays.
#[derive(PartialEq, Eq)]
enum Volumes {
    Keep,
    RemoveAnonymous,
}

impl Ending<'_> {
    /// After this, a directory that has no `.dual.toml` is no workspace any more.
    fn forget_rules(&self) -> Result<()> {
        Ok(self.known.identity.update(self.home, |stored| stored.last_trusted = None)?)
    }

    /// Removes the workspace's container from each site that is no engine.
    fn remove_off_engine(&self) -> Result<()> {
        let (home, Known { identity, dir, .. }) = (self.home, self.known);
        for (site, notes) in sites_with_notes_of(home, dir)? {
            last_round::before_removal(site, home, identity, self.invocation)?;
            // This is not done under the lock, because a long `setup` holds that, and ends only with its container.
            if let Some(removed) = notes.remove(home, dir, self.invocation)? {
                report::note(format!("removed {removed}, the {} of {}", site.noun(), identity.root.display()));
            }
            let _lock = dir.lock(DOWN_TIMEOUT)?;
            if dir.record().is_none_or(|record| site_of(&record.spec).noun() == site.noun()) {
                self.forget_container()?;
            }
        }
        Ok(())
    }

    fn remove_container(&self, volumes: Volumes) -> Result<()> {
        let (home, Known { identity, dir, .. }) = (self.home, self.known);
        let invocation = &self.on_own_engine()?;
        let engine = Engine::find(invocation)?;
        let lock = dir.lock(BRIEF_WAIT);
        last_round::before_removal(ENGINE, home, identity, invocation)?;
        // A long `setup` holds the lock, and ends only with its container.
        let was_removed = matches!(lock, Err(StateError::LockTimeout)) && engine.remove(dir)?;
        let _lock = match lock {
            Err(StateError::LockTimeout) => dir.lock(DOWN_TIMEOUT)?,
            lock => lock?,
        };
        // A container that was removed behind dual's back has left only its record.
        if let Some(record) = dir.record() {
            dir.keep_inherited_volumes(&record.spec.inherited_volumes)?;
        }
        if engine.remove(dir)? || was_removed {
            report::note(format!("removed {}, the container of {}", dir.id, identity.root.display()));
        }
        if volumes == Volumes::RemoveAnonymous {
            // Those that an earlier release made have no label that marks them.
            let listed: Vec<PathBuf> = last_settings(home, identity).volumes;
            listed.iter().try_for_each(|path| engine.remove_volume(&dir.volume_name(path)))?;
            engine.remove_disposable_volumes(dir)?;
        }
        let kept = [engine.volumes_of(dir)?, dir.inherited_volumes()?.into_values().collect()].concat();
        if !kept.is_empty() {
            report::note(format!("kept the volumes of {}: {}", identity.root.display(), kept.join(", ")));
        }
        self.forget_container()
    }

    /// Ends and removes what dual has on the host for a container that is gone.
    fn forget_container(&self) -> Result<()> {
        let Known { identity, dir, .. } = self.known;
        broker::stop(dir);
        RouterClient::new(self.home).forget(&dir.id).or_log("free the workspace's ports");
        focus::end(self.home, identity)?;
        match dir.record() {
            // The record and the marks stay, because they say that `setup` has run there.
            Some(record) if record.spec.backend == Backend::Attached && !self.known.is_gone() => {
                report::note(format!("left `{}` as it is: dual only attaches to it", record.name));
            }
            _ => dir.forget().and_then(|()| dir.forget_setup())?,
        }
        Ok(())
    }

    fn stop_stack(&self, ends_daemons: bool) -> Result<()> {
        let stopped = self.stack()?.stop(ends_daemons)?;
        if !stopped.is_empty() {
            report::note(format!("stopped {}; no data is removed", stopped.join(", ")));
        }
        RouterClient::new(self.home).forget(&self.known.dir.id).or_log("free the workspace's ports");
        Ok(())
    }

    fn stack(&self) -> Result<Stack> {
        self.known.stack(self.home, &self.on_own_engine()?)
    }

    fn on_own_engine(&self) -> Result<Invocation> {
        Ok(engine::select_for(self.home, &self.known.identity, self.invocation)?)
    }
}
