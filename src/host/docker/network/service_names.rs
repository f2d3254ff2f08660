//! The stack's names for a workspace with `network = "host"`. Its container can join no network. It reaches every
//! container's address already, so it lacks only the names, which go in its /etc/hosts.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;

use tokio::task::spawn_blocking;

use super::survey::{Survey, endpoint, ip};
use crate::host::compose::strings;
use crate::host::docker::owner::{Found, Owner};
use crate::host::docker::{DockerError, Result};
use crate::host::state::claims::Kind;
use crate::host::state::workspace_dir::WorkspaceDir;
use crate::host::target::hosts::{FILE, is_name};
use crate::host::target::running;

thread_local! {
    /// For each workspace, when its container started and the entries that this process gave it.
    static WRITTEN: RefCell<BTreeMap<String, (String, Vec<String>)>> = RefCell::default();
}

pub async fn update(owner: &Owner, dir: &WorkspaceDir, container: &Found, survey: &Survey) -> Result<()> {
    let Some(record) = dir.record().filter(|record| record.id == container.id) else { return Ok(()) };
    let Some(supervisor) = record.transport.supervisor() else { return Ok(()) };
    // A mounted file may be the host's own.
    if container.details["State"]["Status"] != "running"
        || record.spec.mounts.iter().any(|it| it.target.as_os_str() == FILE)
    {
        return Ok(());
    }
    let wanted = (container.details["State"]["StartedAt"].to_string(), entries(owner, survey).await?);
    if WRITTEN.with_borrow(|written| written.get(&dir.id) == Some(&wanted)) {
        return Ok(());
    }
    let (argv, invocation) = ([supervisor, &["services".into()], &wanted.1].concat(), owner.invocation.clone());
    match spawn_blocking(move || running::exec_as_root(&record, argv, &invocation).map_err(io::Error::other)).await {
        Ok(Ok(true)) => drop(WRITTEN.with_borrow_mut(|written| written.insert(dir.id.clone(), wanted))),
        Ok(Ok(false)) => log::warn!("cannot write the services' names to {FILE}"),
        Ok(Err(error)) => return Err(DockerError::io("write the services' names")(error)),
        Err(error) => return Err(DockerError::io("write the services' names")(error.into())),
    }
    Ok(())
}

/// A line of the file for each running container on each network.
async fn entries(owner: &Owner, survey: &Survey) -> Result<Vec<String>> {
    let mut lines = Vec::new();
    for network in &survey.networks {
        for listed in network.containers.iter().filter(|listed| listed.is_active()) {
            // Only an inspection has the aliases.
            let Some(found) = owner.inspect(Kind::Container, &listed.id).await? else { continue };
            let Some(endpoint) = endpoint(&found, &network.found) else { continue };
            let Some(address) = ip(&endpoint["IPAddress"]) else { continue };
            let names = std::iter::once(found.name.as_str()).chain(strings(&endpoint["Aliases"]));
            lines.push(format!("{address}\t{}", names.filter(|name| is_name(name)).collect::<Vec<&str>>().join(" ")));
        }
    }
    lines.sort();
    Ok(lines)
}
