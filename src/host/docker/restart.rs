//! `dual restart SERVICE`: restarts the containers of one of the workspace's own compose services.

use std::collections::BTreeSet;

use super::owner::{Found, OWNER, Owner, SERVICE};
use super::proxy::Proxy;
use super::{DockerError, block_on, line_socket};
use crate::common::model::grants::Docker;
use crate::common::model::invocation::Invocation;
use crate::common::model::report::{self, Failure, Result};
use crate::host::config::TrustedWorkspace;
use crate::host::engine::{Client, EngineRequest};
use crate::host::run::{publisher, route, services};
use crate::host::state::workspace_dir::LOCK_TIMEOUT;
use crate::host::state::{audit, copies};
use crate::host::target::docker::Engine;
use crate::host::target::docker::services::{ServiceContainer, Status, is_a_service};
use crate::host::target::site_for;

/// The services that `restart` knows: those that have a container in this workspace, and those that `services` lists.
pub fn service_names(workspace: &TrustedWorkspace, invocation: &Invocation) -> Result<BTreeSet<String>> {
    if !site_for(&workspace.settings).has_engine() {
        return Ok(BTreeSet::new());
    }
    let own = own_services(&owner(workspace, &route::on_own_engine(workspace, invocation)?)?)?;
    let with_containers = own.iter().filter_map(|found| found.labels[SERVICE].as_str()).map(String::from);
    Ok(with_containers.chain(workspace.settings.services.iter().cloned()).collect())
}

/// Returns when the service is ready again.
pub fn restart(workspace: &TrustedWorkspace, invocation: &Invocation, name: &str) -> Result<()> {
    let invocation = &route::on_own_engine(workspace, invocation)?;
    workspace.dir.note_use();
    let _lock = workspace.dir.lock(LOCK_TIMEOUT)?;
    copies::wait_for_pause(&workspace.home, &workspace.root)?;
    let (owner, engine) = (owner(workspace, invocation)?, Engine::find(invocation)?);
    let inspect = |ids: Vec<&String>| -> Result<Vec<ServiceContainer>> {
        ids.into_iter().filter_map(|id| engine.service_container(id).map_err(Into::into).transpose()).collect()
    };
    let all = inspect(own_services(&owner)?.iter().map(|found| &found.id).collect())?;
    let chosen = choose(&all, name, engine.service_container(&workspace.dir.id)?.as_ref())?;
    audit::record_command(&workspace.home, "restart", invocation, format!("the service {name}"));

    let has_own_names =
        workspace.settings.grants.docker == Docker::Own || chosen.iter().any(|found| found.labels[OWNER].is_string());
    let mut through = invocation.clone();
    if has_own_names && engine.is_on_this_machine() {
        publisher::revive(&owner.home, &owner.root, invocation);
        let proxy = Proxy::for_dual(owner);
        through.engine = Some(line_socket::open(proxy).map_err(DockerError::io("open a socket for the restart"))?);
    }
    let api = Client::find(&through)?;
    for found in &chosen {
        let request =
            |verb: &str| EngineRequest::new("restart the service", "POST", &format!("/containers/{}/{verb}", found.id));
        // Podman does not stop a paused container.
        if found.status == Status::Paused {
            block_on(async { Ok(api.fetch(&request("unpause")).await?) })?;
        }
        block_on(async { Ok(api.fetch(&request("restart")).await?) })?;
    }
    services::wait(workspace, &engine, inspect(chosen.iter().map(|found| &found.id).collect())?, &[])?;
    let names: BTreeSet<&str> = chosen.iter().map(|found| found.service.as_str()).collect();
    report::note(format!("restarted {}", Vec::from_iter(names).join(", ")));
    Ok(())
}

fn owner(workspace: &TrustedWorkspace, invocation: &Invocation) -> Result<Owner> {
    Ok(Owner::at(&workspace.home, &workspace.root, Client::find(invocation)?, invocation)?)
}

fn own_services(owner: &Owner) -> Result<Vec<Found>> {
    owner.check_checkout()?;
    Ok(block_on(owner.containers(true))?.into_iter().filter(|found| is_a_service(&found.labels)).collect())
}

/// The service's containers, and then those that run in their networks, which a restart would leave with none.
/// `workspaces` is the container in which commands run.
fn choose<'a>(
    all: &'a [ServiceContainer],
    name: &str,
    workspaces: Option<&ServiceContainer>,
) -> Result<Vec<&'a ServiceContainer>> {
    let named: Vec<&ServiceContainer> = all.iter().filter(|found| found.service == name).collect();
    let projects: BTreeSet<&str> = named.iter().filter_map(|found| found.project()).collect();
    if named.is_empty() {
        return Err(Failure::new(format!("the service `{name}` has no container in this workspace"))
            .hint("`dual up` starts it"));
    }
    if projects.len() > 1 {
        let projects = Vec::from_iter(projects).join(", ");
        return Err(Failure::new(format!(
            "several of the workspace's compose projects have a service `{name}`: {projects}"
        ))
        .hint("`dual status` lists the containers; restart one with `dual allow docker restart NAME`"));
    }
    let follows = |other: &ServiceContainer| {
        other.status == Status::Running && named.iter().any(|it| other.network_mode == format!("container:{}", it.id))
    };
    if let Some(own) = workspaces
        && (follows(own) || named.iter().any(|found| found.id == own.id))
    {
        let place = if follows(own) { "have the network of" } else { "run in" };
        return Err(Failure::new(format!(
            "the workspace's commands {place} the service `{name}`, so it cannot restart alone"
        ))
        .hint("`dual down` ends them and stops the stack, and `dual up` starts it again with its data"));
    }
    Ok(named.iter().copied().chain(all.iter().filter(|other| follows(other))).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_restart_takes_what_shares_the_network_and_never_the_workspaces_container() {
        let container = |id: &str, service: &str, project: &str, network_mode: &str| ServiceContainer {
            id: id.into(),
            service: service.into(),
            network_mode: network_mode.into(),
            labels: json!({ "com.docker.compose.project": project }),
            ..Default::default()
        };
        let all = [
            container("1", "sidecar", "a", "container:2"),
            container("2", "web", "a", ""),
            container("3", "web", "a", ""),
            container("4", "db", "a", ""),
            container("5", "dev", "a", "container:4"),
            container("6", "mail", "a", ""),
            container("7", "mail", "b", ""),
        ];
        for (name, expected) in [
            ("web", "2 3 1"),
            ("sidecar", "1"),
            ("db", "have the network of"),
            ("dev", "run in"),
            ("mail", "a service `mail`: a, b"),
            ("absent", "has no container"),
        ] {
            let chosen = choose(&all, name, Some(&all[4]));
            let ids = |chosen: Vec<&ServiceContainer>| chosen.iter().map(|it| &*it.id).collect::<Vec<_>>().join(" ");
            assert!(
                chosen.map_or_else(|failure| failure.message.contains(expected), |it| ids(it) == expected),
                "{name}"
            );
        }
    }
}
