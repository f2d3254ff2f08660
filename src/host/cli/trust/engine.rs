//! Puts the workspace on the engine that is selected at `dual trust`.

use super::Row;
use crate::common::model::invocation::Invocation;
use crate::common::model::report::{self, Failure, Result};
use crate::host::cli::servers;
use crate::host::config::Workspace;
use crate::host::run::broker;
use crate::host::state::identity::Identity;
use crate::host::state::{Home, files};
use crate::host::target::docker::{Engine, supervisor};
use crate::host::target::{site_for, site_of};
use crate::host::workspace;

/// Returns the row that shows the engine. If no engine runs, the workspace stays where it is, or goes to the local
/// engine that its first command finds.
pub fn choose(trusted: &Workspace, home: &Home, invocation: &Invocation) -> Result<Option<Row>> {
    if !site_for(trusted.settings()).has_engine() {
        return Ok(None);
    }
    let Some(engine) = Engine::find(invocation).ok().filter(Engine::may_be_there) else { return Ok(None) };
    let (identity, chosen) = (Identity::of(home, &trusted.root)?, workspace::engine::describe(&engine));
    if identity.engine.as_ref() != Some(&chosen) {
        leave_old_container(home, &identity, &engine, invocation)?;
        identity.update(home, |stored| stored.engine = Some(chosen.clone()))?;
    }
    let files =
        if chosen.is_local { "gets a copy of the files if it cannot see them" } else { "gets a copy of the files" };
    Ok(Some(("engine", format!("{}, which {files}", chosen.address))))
}

/// A container on another engine is left as it is, with all that it holds. Commands no longer go there.
fn leave_old_container(home: &Home, identity: &Identity, engine: &Engine, invocation: &Invocation) -> Result<()> {
    let dir = &identity.dir(home);
    let Some(record) = dir.record().filter(|record| site_of(&record.spec).has_engine()) else { return Ok(()) };
    if engine.container(&record.id)?.is_some() {
        return Ok(());
    }
    if servers::is_busy(home, identity, invocation)? {
        return Err(Failure::new(format!(
            "commands still run in the workspace, on another engine than {}",
            engine.address()
        ))
        .hint("to stay there, select that engine and run this again; to move, end those commands first"));
    }
    broker::stop(dir);
    dir.forget()?;
    files::remove(&supervisor::socket(dir))?;
    report::note(format!("the container {} and its volumes stay on the engine that the workspace was on", record.name));
    Ok(())
}
