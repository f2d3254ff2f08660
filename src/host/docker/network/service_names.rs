//! The stack's names in the workspace's container, where the engine's DNS server alone does not do.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use tokio::task::spawn_blocking;

use super::survey::{Survey, endpoint, ip};
use crate::common::model::record::Record;
use crate::host::compose::strings;
use crate::host::docker::owner::{Found, Owner};
use crate::host::docker::{DockerError, Result};
use crate::host::state::claims::Kind;
use crate::host::target::bundle::build_id;
use crate::host::target::hosts::{FILE, is_name};
use crate::host::target::running;

thread_local! {
    /// For each workspace, when its container started and the task that this process last ran in it.
    static DONE: RefCell<BTreeMap<String, (String, Vec<String>)>> = RefCell::default();
}

/// A container with `network = "host"` can join no network. It reaches every container's address already, so it lacks
/// only the names, which go in its /etc/hosts.
pub async fn write(owner: &Owner, container: &Found, survey: &Survey) -> Result<()> {
    let Some(record) = record_if_it_may_change(owner, container, FILE) else { return Ok(()) };
    let task = [vec!["services".into()], entries(owner, survey).await?].concat();
    run_once(owner, container, record, task).await.map_err(DockerError::io("write the services' names"))
}

/// Puts `guest/resolver` before Docker's DNS server. Podman edits the container's list of servers with each network
/// that it joins, so that list cannot be taken over.
pub async fn guard(owner: &Owner, container: &Found) -> Result<()> {
    if owner.api.is_podman() {
        return Ok(());
    }
    let Some(record) = record_if_it_may_change(owner, container, "/etc/resolv.conf") else { return Ok(()) };
    let user = record.user.as_deref().or(container.details["Config"]["User"].as_str()).unwrap_or_default();
    let task = ["resolver", &owner.dir().id, &record.spec.workspace.to_string_lossy(), user].map(String::from).into();
    run_once(owner, container, record, task).await.map_err(DockerError::io("start the resolver"))
}

/// The record of a running container, unless that file in it is a mount, which may be the host's own file.
/// Another build's supervisor may not know the task, so that waits until a command has brought in this build's.
fn record_if_it_may_change(owner: &Owner, container: &Found, file: &str) -> Option<Record> {
    let record = owner.dir().record().filter(|record| record.id == container.id && record.build == build_id())?;
    let is_mounted = record.spec.mounts.iter().any(|mount| mount.target == Path::new(file));
    (container.details["State"]["Status"] == "running" && !is_mounted).then_some(record)
}

/// Has the supervisor run a task as root, unless that was its last one since the container started.
async fn run_once(owner: &Owner, container: &Found, record: Record, task: Vec<String>) -> io::Result<()> {
    let Some(supervisor) = record.transport.supervisor() else { return Ok(()) };
    let (argv, invocation) = ([supervisor, &task].concat(), owner.invocation.clone());
    let wanted = (container.details["State"]["StartedAt"].to_string(), task);
    if DONE.with_borrow(|done| done.get(&owner.dir().id) == Some(&wanted)) {
        return Ok(());
    }
    // A task that fails, as on a read-only file, has been logged, and would fail again.
    spawn_blocking(move || running::exec_as_root(&record, argv, &invocation).map_err(io::Error::other)).await??;
    DONE.with_borrow_mut(|done| done.insert(owner.dir().id, wanted));
    Ok(())
}

/// A line of /etc/hosts for each running container on each network.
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
