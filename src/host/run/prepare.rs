//! Gets a container ready for commands: its broker, its names, and the workspace's own commands.

use std::cell::Cell;

use super::last_round::{self, Place};
use super::sync::Synced;
use super::{Result, RunError, broker, publisher, setup};
use crate::common::model::grants::Docker;
use crate::common::model::invocation::Invocation;
use crate::common::model::record::{Kind, Record, TransportChoice};
use crate::common::model::report::{self, Failure};
use crate::common::model::settings::HostPorts;
use crate::common::proto::calls::Directory;
use crate::common::sys::signals::Override;
use crate::host::config::TrustedWorkspace;
use crate::host::state::identity::Identity;
use crate::host::state::workspace_dir::WorkspaceDir;
use crate::host::state::{names, pods};
use crate::host::target::{Container, kube, running};
use crate::host::workspace;
use crate::host::workspace::{WorkspaceError, engine};

/// The caller holds the workspace's lock.
pub fn prepare(workspace: &TrustedWorkspace, invocation: &Invocation, rebuilds: bool) -> Result<Record> {
    let runner =
        Runner { workspace, invocation, children_can_be_waited_for: Cell::new(Some(Override::reset(libc::SIGCHLD))) };
    workspace::refuse_while_busy_elsewhere(workspace)?;
    if workspace.settings.kubernetes.is_none() {
        leave_pod(workspace, invocation)?;
    }
    // Another command may have noted the engine while this one waited for the lock.
    let (home, identity) = (&workspace.home, &Identity::of(&workspace.home, &workspace.root)?);
    let has_engine = workspace.settings.kubernetes.is_none() && !workspace.is_bare;
    let first_engine = if has_engine && identity.engine.is_none() { Some(engine::selected(invocation)?) } else { None };
    // A build sends the workspace's files too, so this cannot wait until the container is made.
    if let Some(first) = &first_engine
        && !first.is_local
        && !engine::is_chosen(home, identity, invocation)?
    {
        return Err(WorkspaceError::EngineNotChosen(first.address.clone()).into());
    }
    let record =
        workspace::ensure(&*workspace::target(workspace, invocation)?, workspace, invocation, rebuilds, &runner)?;
    if let Some(first) = first_engine {
        identity.update(home, |stored| stored.engine = Some(first))?;
    }
    Ok(record)
}

/// For settings that have gone from a cluster to an engine. A pod that is left would go on taking room.
fn leave_pod(workspace: &TrustedWorkspace, invocation: &Invocation) -> Result<()> {
    let TrustedWorkspace { home, identity, dir, .. } = workspace;
    // The pod's last round needs the broker, which commands in the new container may be using by now.
    if pods::of(home, dir).is_ok_and(|pod| pod.is_none()) || dir.is_leased()? {
        return Ok(());
    }
    let fetched = last_round::before_removal(Place::Cluster, home, identity, invocation);
    match fetched.and_then(|()| Ok(kube::remove(home, dir, invocation)?)) {
        Err(blocked @ RunError::Refused(_)) => return Err(blocked),
        Err(error) => {
            report::warn(Failure::new(format!("the workspace's pod is left: {error}")).hint("`dual down` tries again"));
        }
        Ok(_) => {}
    }
    Ok(())
}

struct Runner<'a> {
    workspace: &'a TrustedWorkspace,
    invocation: &'a Invocation,
    /// A caller that ignores SIGCHLD would keep us from waiting for `docker build`.
    children_can_be_waited_for: Cell<Option<Override>>,
}

impl workspace::Runner for Runner<'_> {
    type Error = RunError;

    fn connect(&self, record: &mut Record, was_started: bool) -> Result<()> {
        let (workspace, dir) =
            (&*self.workspace.with_metadata(&record.spec.metadata, self.invocation), &self.workspace.dir);
        let last = dir.record().filter(|last| last.id == record.id && !was_started);
        if was_started {
            broker::stop(dir);
        }
        if let Some(spare) = record.spare_tmpdir.as_ref().filter(|_| was_started) {
            let spare = spare.display();
            report::note(format!("the engine's shared folders take no sockets, so a shared TMPDIR is {spare} inside"));
        }
        (record.ports, record.localhost) = (workspace.settings.ports.clone(), workspace.settings.localhost.clone());
        record.workspace_name = names::claim(&workspace.home, &workspace.root, record.localhost.name.as_deref())?;
        record.grants = workspace.settings.grants.clone();
        record.links_engine = last.as_ref().is_some_and(|last| last.links_engine);
        link_engine(record, dir, self.invocation);
        record.hosts =
            last.as_ref().filter(|last| last.started_at == record.started_at).and_then(|last| last.hosts.clone());
        record.host_names =
            last.map(|last| last.host_names).filter(|names| !names.is_empty()).unwrap_or(record.host_names.clone());
        add_host_name(record, self.invocation);
        super::hosts::update(record, &workspace.settings, self.invocation)?;
        dir.save(record)?;
        if record.grants.docker == Docker::Own {
            publisher::refresh(&workspace.home, &workspace.root, self.invocation)
                .map_err(|error| RunError::Ports(error.to_string()))?;
        }
        let is_attached = record.spec.kind == Kind::Attached;
        match record.transport.supervisor().map(|_| broker::ensure(&workspace.home, dir, record, self.invocation)) {
            // dual did not make it, so its supervisor may be unable to run there.
            Some(Err(error @ RunError::Unreachable(_))) if is_attached => {
                record.transport = TransportChoice::Plain { why: error.to_string() };
                dir.save(record)?;
            }
            outcome => outcome.unwrap_or(Ok(()))?,
        }
        if let TransportChoice::Plain { why } = &record.transport
            && !record.shares_network
        {
            let has_host_ports = record.localhost.host_ports != HostPorts::Listed(Vec::new());
            (!record.ports.is_empty()).then(|| report::note(format!("`ports` are not forwarded, as {why}")));
            has_host_ports.then(|| report::note(format!("`host_ports` has no effect, as {why}")));
        }
        if let TransportChoice::Plain { why } = &record.transport
            && (record.grants.docker != Docker::None || !record.grants.host_commands.is_empty())
        {
            report::note(format!("`docker` and `host_commands` have no effect inside, as {why}"));
        }
        // So that `dual up` leaves the files in step.
        if let Some(mut synced) = Synced::ask(dir, record)? {
            synced.start_past_root(true, record, self.invocation)?;
            synced.end()?;
        }
        Ok(())
    }

    fn set_up(&self, record: &Record) -> Result<()> {
        self.children_can_be_waited_for.take();
        setup::run(&self.workspace.with_metadata(&record.spec.metadata, self.invocation), record, self.invocation)
    }

    fn fetch_last_changes(&self, old: &Container) -> Result<()> {
        let place = if old.spec.pod.is_some() { Place::Cluster } else { Place::Engine };
        last_round::before_removal(place, &self.workspace.home, &self.workspace.identity, self.invocation)
    }

    fn initialize(&self) -> Result<()> {
        setup::initialize(self.workspace, self.invocation)
    }

    fn start_up(&self, record: &Record) -> Result<()> {
        self.children_can_be_waited_for.take();
        setup::start(&self.workspace.with_metadata(&record.spec.metadata, self.invocation), record, self.invocation)
    }
}

/// For a container that was not made with the name. Most clients do without, so a failure stops nothing.
fn add_host_name(record: &mut Record, invocation: &Invocation) {
    let name = names::host(&record.workspace_name);
    let is_the_hosts = record.spec.mount_at("/etc/hosts".as_ref()).is_some_and(|mount| !mount.read_only);
    if let Some(supervisor) =
        record.transport.supervisor().filter(|_| !is_the_hosts && !record.host_names.contains(&name))
    {
        let argv = [supervisor, &["name".into(), name.clone()]].concat();
        let added = running::exec_as_root(record, argv, invocation);
        record.host_names.extend(added.ok().map(|_| name));
    }
}

/// Where that fails, as it does if the container has a socket of its own there, `DOCKER_HOST` still leads to ours.
fn link_engine(record: &mut Record, dir: &WorkspaceDir, invocation: &Invocation) {
    if let Some(supervisor) =
        record.transport.supervisor().filter(|_| record.grants.docker != Docker::None && !record.links_engine)
    {
        let argv = [supervisor, &["engine".into(), Directory::of(dir.hash()).0.display().to_string()]].concat();
        record.links_engine = running::exec_as_root(record, argv, invocation).unwrap_or(false);
    }
}
