//! `dual down`, and the steps that end a workspace.

use std::path::PathBuf;
use std::time::Duration;

use super::servers;
use super::workspaces::{self, Known, Survey};
use crate::common::model::backend::Backend;
use crate::common::model::invocation::Invocation;
use crate::common::model::logs::OrLog;
use crate::common::model::report::{self, Result};
use crate::host::config::{Config, last_settings};
use crate::host::daemon::router::RouterClient;
use crate::host::docker::stack::Stack;
use crate::host::run::{broker, last_round};
use crate::host::state::identity::Presence;
use crate::host::state::lock::BRIEF_WAIT;
use crate::host::state::{Home, StateError, audit, copies, focus};
use crate::host::target::docker::Engine;
use crate::host::target::site::Site;
use crate::host::target::{ENGINE, site_for, site_of, sites_with_notes_of};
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

fn needs_no_engine(config: &Config) -> bool {
    config.workspace.as_ref().is_some_and(|workspace| !site_for(workspace.settings()).has_engine())
}

/// Tries each, and returns the first failure, so that a cluster which does not answer holds up no other.
fn remove_all_off_engine(endings: &[Ending<'_>]) -> Result<()> {
    endings.iter().map(Ending::remove_off_engine).collect::<Vec<Result<()>>>().into_iter().collect()
}

/// The steps that end one workspace. `known` is as it was before the first step.
#[derive(Clone, Copy)]
pub struct Ending<'a> {
    pub home: &'a Home,
    pub known: &'a Known,
    pub invocation: &'a Invocation,
}

/// What becomes of a container's `anonymous_volumes`. Any other volume holds data, and always stays.
#[derive(PartialEq, Eq)]
pub enum Volumes {
    Keep,
    RemoveAnonymous,
}

impl Ending<'_> {
    /// After this, a directory that has no `.dual.toml` is no workspace any more.
    fn forget_rules(&self) -> Result<()> {
        Ok(self.known.identity.update(self.home, |stored| stored.last_trusted = None)?)
    }

    /// Removes the workspace's container from each site that is no engine.
    pub fn remove_off_engine(&self) -> Result<()> {
        let (home, Known { identity, dir, .. }) = (self.home, self.known);
        for (site, notes) in sites_with_notes_of(home, dir)? {
            self.fetch_last_changes(site, self.invocation)?;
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

    pub fn remove_container(&self, volumes: Volumes) -> Result<()> {
        let (home, Known { identity, dir, .. }) = (self.home, self.known);
        let invocation = &self.on_own_engine()?;
        let engine = Engine::find(invocation)?;
        // A dev container may be paused for a worktree's copy of its volumes.
        copies::wait_for_pause(home, &identity.root)?;
        let lock = dir.lock(BRIEF_WAIT);
        self.fetch_last_changes(ENGINE, invocation)?;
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
        if !kept.is_empty() && !self.known.is_gone() {
            report::note(format!("kept the volumes of {}: {}", identity.root.display(), kept.join(", ")));
        }
        self.forget_container()
    }

    /// Removes the container of a removed worktree at once, whatever holds the workspace's lock.
    pub fn end_container(&self) -> Result<()> {
        let Known { identity, dir, .. } = self.known;
        if Engine::find(&self.on_own_engine()?)?.remove(dir)? {
            report::note(format!("removed {}, the container of {}", dir.id, identity.root.display()));
        }
        if let Some(record) = dir.record() {
            dir.keep_inherited_volumes(&record.spec.inherited_volumes)?;
        }
        self.forget_container()
    }

    /// The files of a removed worktree were given up with it, and another worktree may have its path.
    fn fetch_last_changes(&self, site: &dyn Site, invocation: &Invocation) -> Result<()> {
        if self.known.presence == Presence::Removed {
            return Ok(());
        }
        Ok(last_round::before_removal(site, self.home, &self.known.identity, invocation)?)
    }

    /// Ends and removes what dual has on the host for a container that is gone.
    fn forget_container(&self) -> Result<()> {
        let Known { identity, dir, .. } = self.known;
        let servers_ended = self.end_attached_servers();
        broker::stop(dir);
        RouterClient::new(self.home).forget(&dir.id).or_log("free the workspace's ports");
        focus::end(self.home, identity)?;
        servers_ended?;
        // An attached container's record and marks stay, because they say that `setup` has run there.
        if self.attached().is_none() {
            dir.forget().and_then(|()| dir.forget_setup())?;
        }
        Ok(())
    }

    /// Any other container takes its servers with it.
    fn end_attached_servers(&self) -> Result<()> {
        let dir = &self.known.dir;
        match dir.record() {
            Some(record) if record.spec.backend == Backend::Attached && dir.has_started_servers(&record.id)? => {
                servers::end_all(dir, &record, &self.on_own_engine()?)
            }
            _ => Ok(()),
        }
    }

    /// The name of the container that the workspace is attached to, unless the workspace is gone.
    fn attached(&self) -> Option<String> {
        let record = self.known.dir.record()?;
        (record.spec.backend == Backend::Attached && !self.known.is_gone()).then_some(record.name)
    }

    fn stop_stack(&self, ends_daemons: bool) -> Result<()> {
        self.stop(&self.stack()?, ends_daemons)
    }

    pub fn stop(&self, stack: &Stack, ends_daemons: bool) -> Result<()> {
        let stopped = stack.stop(ends_daemons)?;
        // An attached container may be one of the stack's.
        if let Some(name) = self.attached().filter(|name| !stopped.contains(name)) {
            report::note(format!("left `{name}` as it is: dual only attaches to it"));
        }
        if !stopped.is_empty() {
            report::note(format!("stopped {}; no data is removed", stopped.join(", ")));
        }
        RouterClient::new(self.home).forget(&self.known.dir.id).or_log("free the workspace's ports");
        Ok(())
    }

    pub fn stack(&self) -> Result<Stack> {
        self.known.stack(self.home, &self.on_own_engine()?)
    }

    pub fn on_own_engine(&self) -> Result<Invocation> {
        Ok(engine::select_for(self.home, &self.known.identity, self.invocation)?)
    }
}
