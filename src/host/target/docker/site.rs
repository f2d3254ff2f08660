//! The site of every container that is on a Docker or Podman engine.

use super::exec::watched;
use super::{Attached, Docker, Engine, Exec, ExecRequest, Service, limits, supervisor};
use crate::common::model::backend::Backend;
use crate::common::model::invocation::Invocation;
use crate::common::model::logs::OrLog;
use crate::common::model::record::{Record, TransportChoice};
use crate::common::model::settings::Source;
use crate::host::state::workspace_dir::WorkspaceDir;
use crate::host::target::bundle::Bundle;
use crate::host::target::site::{Lookout, Sighting, Site};
use crate::host::target::{Connection, Result, Subject, Target, TargetError, memory};

pub struct OnEngine;

impl Site for OnEngine {
    fn noun(&self) -> &'static str {
        "container"
    }

    fn has_engine(&self) -> bool {
        true
    }

    fn open<'a>(&self, subject: Subject<'a>) -> Result<Box<dyn Target + 'a>> {
        let engine = Engine::find(subject.invocation)?;
        limits::check(&engine, subject.settings.limits)?;
        Ok(match &subject.settings.source {
            Source::Attached(name) => Box::new(Attached { engine, subject, name }),
            Source::Compose(compose) => Box::new(Service { docker: Docker { engine, subject }, compose }),
            Source::Host | Source::Image(_) | Source::Build(_) => Box::new(Docker { engine, subject }),
        })
    }

    fn open_existing<'a>(&self, subject: Subject<'a>) -> Result<Option<Box<dyn Target + 'a>>> {
        Ok(Some(Box::new(Docker { engine: Engine::find(subject.invocation)?, subject })))
    }

    fn runs(&self, record: &Record, invocation: &Invocation) -> Result<bool> {
        Engine::find(invocation)?.runs(&record.id)
    }

    /// Connects to the supervisor's socket where the kernel is shared, and otherwise starts an exec that stays open.
    fn connect(&self, record: &Record, dir: &WorkspaceDir, invocation: &Invocation) -> Result<Connection> {
        if let TransportChoice::Direct { .. } = record.transport {
            return Ok(Connection::direct(
                supervisor::dial(dir).map_err(TargetError::io("reach the supervisor"))?.into(),
            ));
        }
        let argv = [record.transport.supervisor().unwrap_or_default(), &["link".into()]].concat();
        Ok(self.exec(record, ExecRequest { argv, ..ExecRequest::default() }, invocation)?.start()?.into_connection())
    }

    fn exec(&self, record: &Record, request: ExecRequest, invocation: &Invocation) -> Result<Exec> {
        Engine::find(invocation)?.exec(record, request)
    }

    fn exec_as_root(&self, record: &Record, argv: Vec<String>, invocation: &Invocation) -> Result<bool> {
        Engine::find(invocation)?.exec_as_root(record, argv)
    }

    fn run_as_root(&self, record: &Record, request: ExecRequest, invocation: &Invocation) -> Result<i64> {
        Engine::find(invocation)?.run_as_root(record, request)
    }

    /// The network of an attached container is not dual's to change, and neither is the engine's own.
    fn start_redirector(&self, record: &Record, workspace: &str, invocation: &Invocation) -> Result<()> {
        let engine = Engine::find(invocation)?;
        let (Some(supervisor), Some(found)) = (record.transport.supervisor(), engine.inspect(&record.id)?) else {
            return Ok(());
        };
        let host = found.host_config.unwrap_or_default();
        let has_capability = host.cap_add.iter().flatten().any(|name| name.ends_with("NET_ADMIN"));
        if has_capability && record.spec.backend != Backend::Attached && host.network_mode.as_deref() != Some("host") {
            let user = record.user.clone().or_else(|| found.config?.user).unwrap_or_default();
            engine.exec_as_root(record, [supervisor, &["redirector".into(), workspace.into(), user]].concat())?;
        }
        Ok(())
    }

    fn set_hosts(&self, record: &Record, supervisor: &[String], lines: &str, invocation: &Invocation) -> Result<bool> {
        Engine::find(invocation)?.set_hosts(record, supervisor, lines)
    }
}

/// `is_listed` says whether the engine's list has dual's own container for the workspace. Most workspaces in a long
/// list have none, and then the engine is not asked again.
pub fn look(engine: &Engine, is_listed: bool, at: Lookout<'_>) -> Result<Sighting> {
    let (name, is_attached) = match &at.settings.source {
        Source::Attached(name) => (name.clone(), true),
        _ => (at.dir.id.clone(), false),
    };
    let mut container = if is_attached || is_listed { engine.container(&name)? } else { None };
    let record = at.dir.record().filter(|record| container.as_ref().is_some_and(|found| found.id == record.id));
    let running = container.as_ref().filter(|container| container.state == "running");
    let transport = match (&record, running) {
        (Some(record), Some(_)) => record.transport.clone(),
        _ => {
            let facts = engine.facts()?;
            let bundle = Bundle::for_engine(at.home, &facts.architecture);
            supervisor::best_transport(engine, facts.is_local, is_attached, &bundle)
        }
    };
    let has_other_processes = is_attached || record.as_ref().is_some_and(|record| record.spec.has_own_process());
    // The container may stop between the two questions.
    let commands = running.and_then(|container| engine.commands(&container.id, has_other_processes).ok());
    // Without control groups, the one that a container sees is its engine's.
    if let (Some(container), Some(record)) = (&mut container, &record)
        && container.state == "running"
        && container.memory_bytes.is_none()
        && engine.facts()?.can_limit_memory
    {
        let exec = |argv| engine.run_task(&record.id, watched(record), None, argv, &[]).or_log("read the memory")?;
        container.memory_bytes = memory::ask(at, record, exec);
    }
    let is_synced = record.is_some_and(|record| record.spec.files.is_synced());
    Ok(Sighting { name, container, transport, commands: commands.unwrap_or_default(), is_synced, pod: None })
}
