//! What is known of one workspace. Its fields are those of `dual status --json`.

use std::path::{Path, PathBuf};

use serde::Serialize;

use super::servers::ServerStatus;
use super::usage::Usage;
use crate::common::model::invocation::Invocation;
use crate::common::model::logs::OrLog;
use crate::common::model::record::Record;
use crate::common::model::remote::Pod;
use crate::common::model::report::{Failure, Result};
use crate::common::model::settings::Source;
use crate::host::cli::workspaces::{Known, Survey};
use crate::host::config::Workspace;
use crate::host::config::files::Files;
use crate::host::docker::stack;
use crate::host::run::transport::Transport;
use crate::host::run::{broker, publisher, router};
use crate::host::state::identity::Presence;
use crate::host::state::{Home, names};
use crate::host::target::site::{Lookout, Sighting};
use crate::host::target::{SITES, docker};
use crate::host::workspace::engine;

#[derive(Serialize)]
pub struct Status {
    pub workspace: PathBuf,
    pub name: String,
    pub trusted: bool,
    pub container: String,
    pub id: Option<String>,
    /// The engine's word for it, or `absent`. For a workspace that is gone, `removed` or `missing`.
    pub state: String,
    pub image: Option<String>,
    pub attached: bool,
    pub transport: &'static str,
    pub transport_reason: Option<String>,
    #[serde(flatten)]
    pub usage: Usage,
    pub ports: Vec<Port>,
    /// Asked for, but not forwarded now.
    pub closed_ports: Vec<u16>,
    pub servers: Vec<ServerStatus>,
    pub commands: Vec<String>,
    /// The workspace's own, which docker made for it.
    pub containers: Vec<stack::Container>,
    /// The container has a copy of the files.
    pub synced: bool,
    pub pod: Option<Pod>,
    /// What a workspace that is gone has left.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volumes: Option<Vec<stack::Volume>>,
    #[serde(skip)]
    pub problem: Option<Problem>,
    /// Why the ports are not known.
    #[serde(skip)]
    silent_router: Option<String>,
}

/// What the user should know of a workspace that is not in order.
#[derive(Clone, Copy)]
pub enum Problem {
    Removed,
    Missing,
    FileGone,
    NoFile,
    Untrusted,
}

#[derive(Serialize)]
pub struct Port {
    pub port: u16,
    pub host_port: u16,
    pub url: String,
    pub private_port: u16,
    pub named_url: String,
    #[serde(skip)]
    pub is_taken: bool,
}

impl Status {
    /// For `dual doctor`, which has a check of its own for a router that does not answer.
    pub fn of(root: &Path, home: &Home, invocation: &Invocation) -> Result<Self> {
        Self::gather(&Known::at(home, root)?, home, &mut Survey::default(), invocation)
    }

    pub fn of_known(known: &Known, home: &Home, survey: &mut Survey, invocation: &Invocation) -> Result<Self> {
        let status = Self::gather(known, home, survey, invocation)?;
        match &status.silent_router {
            Some(cause) => Err(Failure::new(format!("the router does not say which ports are open: {cause}"))
                .hint("`dual doctor` checks the router")),
            None => Ok(status),
        }
    }

    fn gather(known: &Known, home: &Home, survey: &mut Survey, invocation: &Invocation) -> Result<Self> {
        let (dir, root) = (&known.dir, &known.identity.root);
        let workspace = read_workspace(known, home, invocation);
        let settings = workspace.as_ref().map(|workspace| workspace.settings().clone()).unwrap_or_default();
        let is_trusted = workspace.as_ref().is_some_and(|workspace| workspace.is_trusted);
        let memory_by_broker = &|record: &Record| broker::memory(dir, record);
        let at = Lookout { home, dir, root, settings: &settings, is_trusted, invocation, memory_by_broker };
        let off_engine = SITES.iter().filter_map(|site| site.notes()).find_map(|notes| notes.look(at).transpose());
        let (sighting, containers, invocation) = match off_engine {
            // Such a workspace may have no engine at all.
            Some(sighting) => (sighting?, stack_of(known, home, survey, invocation).unwrap_or_default(), invocation),
            None => {
                let invocation = &engine::select_for(home, &known.identity, invocation)?;
                let surveyed = survey.of(invocation)?;
                let sighting =
                    docker::site::look(&surveyed.engine, surveyed.listing.has_container_of(&known.identity), at)?;
                (sighting, stack_of(known, home, survey, invocation)?, &invocation.clone())
            }
        };
        let Sighting { name, container, transport, commands, is_synced: synced, pod } = sighting;
        let forced = Transport::forced(invocation)?;
        let trusted =
            workspace.as_ref().is_none_or(|workspace| workspace.is_trusted && workspace.trusted(home).is_ok());
        // Only a trusted file may take a name.
        if trusted && workspace.is_some() {
            names::claim(home, root, settings.localhost.name.as_deref()).or_log("give the workspace its name");
        }
        let own_name = names::known_among(&names::all(home)?, &known.identity);
        if !known.is_gone() {
            publisher::revive(home, root, invocation);
        }
        let (ports, silent_router) = match router::open_ports(home, dir, &settings, &own_name) {
            Ok(ports) => (ports, None),
            Err(error) => (Vec::new(), Some(error.to_string())),
        };
        let problem = match &workspace {
            _ if known.presence == Presence::Removed => Some(Problem::Removed),
            _ if known.is_gone() => Some(Problem::Missing),
            None => Some(Problem::NoFile),
            Some(_) if !trusted => Some(Problem::Untrusted),
            Some(workspace) => workspace.lost_file().map(|_| Problem::FileGone),
        };
        Ok(Self {
            problem,
            silent_router,
            workspace: root.into(),
            name: own_name,
            trusted,
            container: name,
            attached: matches!(settings.source, Source::Attached(_)),
            transport: forced.unwrap_or(Transport::best(&transport)).name(),
            transport_reason: forced.map(|_| "DUAL_TRANSPORT asks for it").or(transport.why()).map(String::from),
            usage: Usage {
                memory_bytes: container.as_ref().and_then(|container| container.memory_bytes),
                last_used: dir.last_use(),
                limits: settings.limits,
            },
            closed_ports: settings
                .ports
                .iter()
                .copied()
                .filter(|port| ports.iter().all(|open| open.port != *port))
                .collect(),
            ports: ports
                .into_iter()
                .map(|router::Port { port, host_port, private_port, named_url, is_taken, .. }| Port {
                    port,
                    host_port,
                    url: format!("http://127.0.0.1:{host_port}"),
                    private_port,
                    named_url,
                    is_taken,
                })
                .collect(),
            servers: ServerStatus::all(&settings.servers, dir, container.as_ref(), invocation),
            commands,
            containers,
            synced,
            pod,
            volumes: if known.is_gone() { Some(known.volumes_left(home, survey, invocation)?) } else { None },
            state: match &container {
                _ if known.is_gone() => known.presence.word().into(),
                Some(container) => container.state.clone(),
                None => "absent".into(),
            },
            image: container.as_ref().map(|container| container.image.clone()),
            id: container.map(|container| container.id),
        })
    }
}

/// `None` if the workspace is gone, or the directory has neither a file nor a last trusted version.
fn read_workspace(known: &Known, home: &Home, invocation: &Invocation) -> Option<Workspace> {
    if known.is_gone() {
        return None;
    }
    let workspace = Workspace::read(home, known.identity.root.clone(), invocation);
    (workspace.lost_file().is_some() || Files::at(&workspace.root).exist()).then_some(workspace)
}

fn stack_of(known: &Known, home: &Home, survey: &mut Survey, invocation: &Invocation) -> Result<Vec<stack::Container>> {
    Ok(known.stack(home, invocation)?.among(&survey.of(invocation)?.listing)?)
}
