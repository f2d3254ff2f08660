//! Ends all that a removed worktree has left running, and frees its networks. It deletes no data. Every step can be
//! repeated, so whoever comes next finishes the work of a process that was killed.

use std::time::Duration;

use crate::common::model::invocation::Invocation;
use crate::common::model::report::{self, Failure, Result};
use crate::host::cli::lifecycle::{Ending, Volumes};
use crate::host::cli::workspaces::{Known, Survey, Surveyed};
use crate::host::daemon::clearer::{self, Clearer};
use crate::host::daemon::{self, life};
use crate::host::docker::owner::Found;
use crate::host::docker::stack::{Listing, Stack};
use crate::host::state::claims::Kind;
use crate::host::state::identity::{Identity, Presence};
use crate::host::state::{Home, audit, files};

/// How long a service has to stop after its stop signal, at most. With the other steps, that is under ten seconds.
const GRACE: Duration = Duration::from_secs(5);

/// The clearer's role. It returns at once, and leaves a child to do the work.
pub fn main(invocation: &Invocation) -> Result<()> {
    let home = &Home::locate(invocation)?;
    let id = invocation.argv.get(2).and_then(|id| id.to_str()).ok_or_else(|| daemon::misused(clearer::ROLE))?;
    let identity = Identity::with_id(home, id)?.ok_or_else(|| daemon::misused(clearer::ROLE))?;
    Clearer::of(home, id).daemon.run(|_lock| {
        life::report_ready();
        let known = &Known::new(home, identity)?;
        if known.presence != Presence::Removed {
            return Ok(());
        }
        clear(&Ending { home, known, invocation }, "clear", Volumes::Keep)
    })
}

/// The caller has the clearer's lock. `event` is for the audit log. A step that fails holds up no other.
pub fn clear(ending: &Ending<'_>, event: &str, volumes: Volumes) -> Result<()> {
    let Ending { home, known, invocation } = *ending;
    let root = known.identity.root.display();
    let record = |what: String| audit::record_command(home, event, invocation, what);
    if known.is_off_engine(home)? {
        record(root.to_string());
    }
    let off_engine = ending.remove_off_engine();
    let Some(surveyed) = known.survey(home, &mut Survey::default(), invocation)? else {
        return off_engine.and_then(|()| finish(ending, true));
    };
    let stack = ending.stack()?.with_grace(GRACE);
    let before = stack.remains(&surveyed.listing)?;
    let (to_stop, to_leave) = stack.split_running(&before.containers)?;
    let has_work = known.has_container(&surveyed.listing)
        || !to_stop.is_empty()
        || !before.helpers.is_empty()
        || before.networks.iter().any(|network| !to_leave.iter().any(|left| left.is_on(network)));
    // A container that is left running brings later clearers here again. Only the first finds the directory.
    if has_work || !to_leave.is_empty() && known.dir.directory.exists() {
        let left = to_leave.iter().map(|it| format!("; left {} running, because stopping would delete it", it.name));
        record(format!("{root}{}", left.collect::<String>()));
    }
    stack.note_unnamed_volumes_of_own_container(&before)?;
    let is_done = clear_engine(ending, &surveyed, &stack, volumes)?;
    let is_right_engine = has_work || !before.containers.is_empty() || may_be_its_engine(ending, &surveyed)?;
    off_engine.and_then(|()| finish(ending, is_done && is_right_engine))
}

/// Returns whether nothing is left for a later clearer to do.
fn clear_engine(ending: &Ending<'_>, surveyed: &Surveyed, stack: &Stack, volumes: Volumes) -> Result<bool> {
    // This does not wait for the workspace's lock, which a command that waits for the stack may hold.
    let mut outcome = ending.end_container();
    outcome = outcome.and(ending.stop(stack, true));
    // A command that had the lock may have made another container since.
    outcome = outcome.and(ending.remove_container(volumes));
    let after = stack.remains(&Listing::take(&ending.on_own_engine()?)?)?;
    for helper in &after.helpers {
        outcome = outcome.and(surveyed.engine.remove_container(&helper.id).map_err(Failure::from));
    }
    stack.end_restart_policies(&after.containers)?;
    let left: Vec<&Found> = after.containers.iter().filter(|found| found.is_active()).collect();
    for network in after.networks.iter().filter(|network| !left.iter().any(|found| found.is_on(network))) {
        match stack.free_network(network, &after.containers) {
            Ok(()) => report::note(format!("removed the network {}", network.name)),
            Err(error) => outcome = outcome.and(Err(error.into())),
        }
    }
    outcome.map(|()| left.is_empty() && !after.has_busy(Kind::Network))
}

/// A worktree that has only ever had a stack has no engine of its own. That stack is most likely on its siblings' engine.
fn may_be_its_engine(ending: &Ending<'_>, surveyed: &Surveyed) -> Result<bool> {
    let own = &ending.known.identity;
    if own.engine.is_some() {
        return Ok(true);
    }
    let siblings = Identity::each(ending.home)?.flatten().filter(|other| other.repository == own.repository);
    let addresses: Vec<String> = siblings.filter_map(|other| Some(other.engine?.address)).collect();
    Ok(addresses.is_empty() || addresses.iter().any(|address| address == surveyed.engine.address()))
}

fn finish(Ending { home, known, .. }: &Ending<'_>, is_done: bool) -> Result<()> {
    files::remove(&known.dir.directory)?;
    if is_done {
        Clearer::of(home, &known.dir.id).mark_done()?;
    }
    Ok(())
}
