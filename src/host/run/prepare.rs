//! Gets a container ready for commands: its broker, its names, and the workspace's own commands.

use std::cell::Cell;

use super::last_round;
use super::services::Services;
use super::sync::Synced;
use super::{Result, RunError, broker, publisher, setup, sudo, user_env};
use crate::common::model::backend::Backend;
use crate::common::model::dev_container::Hook;
use crate::common::model::grants::Docker;
use crate::common::model::invocation::Invocation;
use crate::common::model::localhost::HostPorts;
use crate::common::model::logs::OrLog;
use crate::common::model::record::{Record, TransportChoice};
use crate::common::model::report::{self, Failure};
use crate::common::proto::calls::Directory;
use crate::common::sys::signals::Override;
use crate::host::config::TrustedWorkspace;
use crate::host::daemon::clearer;
use crate::host::state::identity::Identity;
use crate::host::state::workspace_dir::WorkspaceDir;
use crate::host::state::{copies, names};
use crate::host::target::docker::Engine;
use crate::host::target::{Container, SITES, running, site_for, site_of};
use crate::host::workspace;
use crate::host::workspace::{Prepared, WorkspaceError, engine};

/// The caller holds the workspace's lock. `services` are started only if one of the workspace's own commands is due.
pub fn prepare(
    workspace: &TrustedWorkspace,
    invocation: &Invocation,
    rebuilds: bool,
    services: &Services<'_>,
) -> Result<Prepared> {
    let children_can_be_waited_for = Cell::new(Some(Override::reset(libc::SIGCHLD)));
    let runner = Runner { workspace, invocation, services, children_can_be_waited_for };
    // The engine does not know of a pause that dual has made without it.
    copies::wait_for_pause(&workspace.home, &workspace.root)?;
    workspace::refuse_while_busy_elsewhere(workspace, invocation)?;
    leave_other_sites(workspace, invocation)?;
    // Another command may have noted the engine while this one waited for the lock.
    let (home, identity) = (&workspace.home, &Identity::of(&workspace.home, &workspace.root)?);
    let has_engine = site_for(&workspace.settings).has_engine() && !workspace.is_bare;
    let first_engine = if has_engine && identity.engine.is_none() { Some(engine::selected(invocation)?) } else { None };
    // A build sends the workspace's files too, so this cannot wait until the container is made.
    if let Some(first) = &first_engine
        && !first.is_local
        && !engine::is_chosen(home, identity, invocation)?
    {
        return Err(WorkspaceError::EngineNotChosen(first.address.clone()).into());
    }
    let prepared =
        workspace::ensure(&*workspace::target(workspace, invocation)?, workspace, invocation, rebuilds, &runner)?;
    if let Some(first) = first_engine {
        identity.update(home, |stored| stored.engine = Some(first))?;
    }
    Ok(prepared)
}

/// Removes a container that the settings have left behind on another site, where it would go on taking room.
fn leave_other_sites(workspace: &TrustedWorkspace, invocation: &Invocation) -> Result<()> {
    let TrustedWorkspace { home, identity, dir, settings, .. } = workspace;
    for site in SITES.into_iter().filter(|site| site.noun() != site_for(settings).noun()) {
        let Some(notes) = site.notes() else { continue };
        // The last round needs the broker, which commands in the new container may be using by now.
        if matches!(notes.has_container(home, dir), Ok(false)) || dir.is_leased()? {
            continue;
        }
        let fetched = last_round::before_removal(site, home, identity, invocation);
        match fetched.and_then(|()| Ok(notes.remove(home, dir, invocation)?)) {
            Err(blocked @ RunError::Refused(_)) => return Err(blocked),
            Err(error) => {
                let message = format!("the workspace's {} is left: {error}", site.noun());
                report::warn(Failure::new(message).hint("`dual down` tries again"));
            }
            Ok(_) => {}
        }
    }
    Ok(())
}

struct Runner<'a> {
    workspace: &'a TrustedWorkspace,
    invocation: &'a Invocation,
    services: &'a Services<'a>,
    /// A caller that ignores SIGCHLD would keep us from waiting for `docker build`.
    children_can_be_waited_for: Cell<Option<Override>>,
}

impl workspace::Runner for Runner<'_> {
    type Error = RunError;

    fn connect(&self, container: &mut Prepared, was_started: bool) -> Result<()> {
        let (Prepared { workspace, record }, dir) = (container, &self.workspace.dir);
        let last = dir.record().filter(|last| last.id == record.id);
        record.user_env = last.as_ref().and_then(|last| last.user_env.clone());
        if workspace.settings.dev_container.is_some() && record.user_env.is_none() {
            Engine::find(self.invocation)?.hand_over(record, dir)?;
            record.user_env = Some(user_env::probe(workspace, record, self.invocation)?);
        }
        let last = if was_started { None } else { last };
        if was_started {
            broker::stop(dir);
        }
        if was_started && let Some(spare) = &record.spare_tmpdir {
            let spare = spare.display();
            report::note(format!("the engine's shared folders take no sockets, so a shared TMPDIR is {spare} inside"));
        }
        (record.ports, record.localhost) = (workspace.settings.ports.clone(), workspace.settings.localhost.clone());
        record.workspace_name = names::claim(&workspace.home, &workspace.root, record.localhost.name.as_deref())?;
        record.grants = workspace.settings.grants.clone();
        sudo::write_wrapper(dir, record)?;
        record.links_engine = last.as_ref().is_some_and(|last| last.links_engine);
        link_engine(record, dir, self.invocation);
        let is_unchanged = |last: &Record| last.started_at == record.started_at && last.build == record.build;
        if record.monitors_calls() && !last.as_ref().is_some_and(|last| is_unchanged(last) && last.monitors_calls()) {
            site_of(&record.spec).start_redirector(record, &dir.id, self.invocation).or_log("start the redirector");
        }
        record.hosts =
            last.as_ref().filter(|last| last.started_at == record.started_at).and_then(|last| last.hosts.clone());
        record.host_names =
            last.map(|last| last.host_names).filter(|names| !names.is_empty()).unwrap_or(record.host_names.clone());
        add_host_name(record, self.invocation);
        super::hosts::update(record, &workspace.settings, self.invocation)?;
        dir.save(record)?;
        if record.grants.docker == Docker::Own || dir.stack_ports().exists() {
            publisher::refresh(&workspace.home, &workspace.root, self.invocation)
                .map_err(|error| RunError::Ports(error.to_string()))?;
        }
        start_broker(workspace, record, self.invocation)?;
        note_what_plain_lacks(record);
        // A first round, so that `dual up` leaves the files in step.
        if let Some(mut synced) = Synced::ask(dir, record)? {
            synced.start_past_root(true, record, self.invocation)?;
            synced.end()?;
        }
        Ok(())
    }

    fn set_up(&self, container: &mut Prepared) -> Result<()> {
        self.children_can_be_waited_for.take();
        self.services.start_all().map_err(RunError::Services)?;
        let Prepared { workspace, record } = container;
        setup::run_for_container(workspace, record, self.invocation)?;
        // Those commands may have installed a tool that the start-up files now put on PATH.
        let settings = &workspace.settings;
        if settings.dev_container.as_ref().is_some_and(|dev| dev.stages(&Hook::AT_CREATION).next().is_some()) {
            record.user_env = Some(user_env::probe(workspace, record, self.invocation)?);
        }
        setup::run_for_workspace(workspace, record, self.invocation)
    }

    fn fetch_last_changes(&self, old: &Container) -> Result<()> {
        last_round::before_removal(site_of(&old.spec), &self.workspace.home, &self.workspace.identity, self.invocation)
    }

    fn initialize(&self) -> Result<()> {
        clearer::make_way_for(&self.workspace.home, &self.workspace.root, self.invocation);
        setup::initialize(self.workspace, self.invocation)
    }

    fn start_up(&self, container: &Prepared) -> Result<()> {
        self.children_can_be_waited_for.take();
        self.services.start_all().map_err(RunError::Services)?;
        setup::start(&container.workspace, &container.record, self.invocation)
    }
}

/// dual did not make an attached container, so the supervisor may be unable to run there. Only then does the workspace
/// step down to `plain`. Any other failure, such as a time-out, is reported and leaves the transport as it is.
fn start_broker(workspace: &TrustedWorkspace, record: &mut Record, invocation: &Invocation) -> Result<()> {
    let Some(supervisor) = record.transport.supervisor() else { return Ok(()) };
    let harmless_command = [supervisor, &["environment".into()]].concat();
    match broker::ensure(&workspace.home, &workspace.dir, record, invocation) {
        Err(error @ RunError::Unreachable(_))
            if record.spec.backend == Backend::Attached
                && !running::exec_as_root(record, harmless_command, invocation)? =>
        {
            record.transport = TransportChoice::Plain { why: error.to_string() };
            Ok(workspace.dir.save(record)?)
        }
        started => started,
    }
}

/// Names the settings that need a supervisor, if the container has none.
fn note_what_plain_lacks(record: &Record) {
    let TransportChoice::Plain { why } = &record.transport else { return };
    if !record.shares_network && !record.ports.is_empty() {
        report::note(format!("`ports` are not forwarded, because {why}"));
    }
    if !record.shares_network && record.localhost.host_ports != HostPorts::Listed(Vec::new()) {
        report::note(format!("`host_ports` has no effect, because {why}"));
    }
    if record.grants.docker != Docker::None || !record.grants.host_commands.is_empty() {
        report::note(format!("`docker` and `host_commands` have no effect inside, because {why}"));
    }
}

/// Adds `NAME.localhost` to a container that was not made with that name. Most clients do without it, so a failure
/// stops nothing.
fn add_host_name(record: &mut Record, invocation: &Invocation) {
    let name = names::host(&record.workspace_name);
    let Some(supervisor) = record.transport.supervisor() else { return };
    let mounts_hosts_file = record.spec.mount_at("/etc/hosts".as_ref()).is_some_and(|mount| !mount.read_only);
    if mounts_hosts_file || record.host_names.contains(&name) {
        return;
    }
    let argv = [supervisor, &["name".into(), name.clone()]].concat();
    if running::exec_as_root(record, argv, invocation).or_log("add the host name").is_some() {
        record.host_names.push(name);
    }
}

/// Links /var/run/docker.sock to the workspace's socket. That fails if the container has a socket of its own there,
/// and then `DOCKER_HOST` still leads to the workspace's.
fn link_engine(record: &mut Record, dir: &WorkspaceDir, invocation: &Invocation) {
    let Some(supervisor) = record.transport.supervisor() else { return };
    if record.grants.docker != Docker::None && !record.links_engine {
        let argv = [supervisor, &["engine".into(), Directory::of(dir.hash()).0.display().to_string()]].concat();
        record.links_engine = running::exec_as_root(record, argv, invocation).unwrap_or(false);
    }
}
