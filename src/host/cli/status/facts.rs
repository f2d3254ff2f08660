//! What is known of one workspace. Its fields are those of `dual status --json`.

use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::common::model::invocation::Invocation;
use crate::common::model::logs::OrLog;
use crate::common::model::record::{Record, TransportChoice};
use crate::common::model::remote::Pod;
use crate::common::model::report::Result;
use crate::common::model::settings::{Settings, Source};
use crate::host::cli::workspaces::{Known, Survey, Surveyed};
use crate::host::config::Workspace;
use crate::host::config::files::Files;
use crate::host::docker::stack;
use crate::host::run::transport::Transport;
use crate::host::run::{publisher, router};
use crate::host::state::workspace_dir::WorkspaceDir;
use crate::host::state::{Home, names, pods};
use crate::host::target::bundle::Bundle;
use crate::host::target::docker;
use crate::host::target::docker::inventory::Summary;
use crate::host::target::kube;
use crate::host::workspace::engine;

#[derive(Serialize)]
pub struct Status {
    pub workspace: PathBuf,
    pub name: String,
    pub trusted: bool,
    pub container: String,
    pub id: Option<String>,
    /// The engine's word for it, or `absent`.
    pub state: String,
    pub image: Option<String>,
    pub attached: bool,
    pub transport: &'static str,
    pub transport_reason: Option<String>,
    pub ports: Vec<Port>,
    /// Asked for, but not forwarded now.
    pub closed_ports: Vec<u16>,
    pub commands: Vec<String>,
    /// The workspace's own, which docker made for it.
    pub containers: Vec<stack::Container>,
    /// The container has a copy of the files.
    pub synced: bool,
    pub pod: Option<Pod>,
    #[serde(skip)]
    pub problem: Option<Problem>,
}

/// What the user should know of a workspace that is not in order.
#[derive(Clone, Copy)]
pub enum Problem {
    DirectoryGone,
    FileGone,
    NoFile,
    Untrusted,
}

/// The part that an engine or a cluster is asked for.
struct Seen {
    name: String,
    container: Option<Summary>,
    transport: TransportChoice,
    commands: Vec<String>,
    pod: Option<Pod>,
}

#[derive(Serialize)]
pub struct Port {
    pub port: u16,
    pub host_port: u16,
    pub url: String,
    pub private_port: u16,
    pub named_url: String,
}

impl Seen {
    fn in_engine(known: &Known, home: &Home, settings: &Settings, surveyed: &Surveyed) -> Result<Self> {
        let (dir, Surveyed { engine, listing }) = (&known.dir, surveyed);
        let (name, attached) = match &settings.source {
            Source::Attached(name) => (name.clone(), true),
            _ => (dir.id.clone(), false),
        };
        let container =
            if attached || listing.has_container_of(&known.identity) { engine.container(&name)? } else { None };
        let running = container.as_ref().filter(|container| container.state == "running");
        let has_own_process = dir.record().is_some_and(|record| record.spec.has_own_process());
        let transport = match dir.record().filter(|record| running.is_some_and(|container| container.id == record.id)) {
            Some(record) => record.transport,
            None => {
                let facts = engine.facts()?;
                let bundle = Bundle::for_engine(home, &facts.architecture);
                docker::supervisor::best_transport(engine, facts.is_local, attached, &bundle)
            }
        };
        // It may stop between the two questions.
        let commands = running.and_then(|container| engine.commands(&container.id, attached || has_own_process).ok());
        Ok(Self { name, container, transport, commands: commands.unwrap_or_default(), pod: None })
    }

    fn in_cluster(dir: &WorkspaceDir, pod: Pod, invocation: &Invocation) -> Result<Self> {
        let container = kube::summary(&pod, invocation)?;
        let is_running = |record: &Record| container.iter().any(|it| it.id == record.id && it.state == "running");
        let commands = dir.record().filter(is_running).and_then(|record| kube::commands(&record, invocation).ok());
        let transport = TransportChoice::Stream { supervisor: Vec::new(), why: kube::WHY_STREAM.into() };
        Ok(Self {
            name: pod.name.clone(),
            container,
            transport,
            commands: commands.unwrap_or_default(),
            pod: Some(pod),
        })
    }
}

impl Status {
    pub fn of(root: &Path, home: &Home, invocation: &Invocation) -> Result<Self> {
        Self::of_known(&Known::at(home, root)?, home, &mut Survey::default(), invocation)
    }

    pub fn of_known(known: &Known, home: &Home, survey: &mut Survey, invocation: &Invocation) -> Result<Self> {
        let (dir, root) = (&known.dir, &known.identity.root);
        let workspace = read_workspace(known, home, invocation);
        let settings = workspace.as_ref().map(|workspace| workspace.settings().clone()).unwrap_or_default();
        // Only a trusted file may choose a cluster to ask, as that may run a login's helper.
        let table = settings.kubernetes.as_ref().filter(|_| workspace.as_ref().is_some_and(|it| it.is_trusted));
        let made_pod = pods::of(home, dir)?;
        let is_in_cluster = made_pod.is_some() || table.is_some();
        let invocation =
            &if is_in_cluster { invocation.clone() } else { engine::select_for(home, &known.identity, invocation)? };
        let Seen { name, container, transport, commands, pod } = match (made_pod, table) {
            (Some(pod), _) => Seen::in_cluster(dir, pod, invocation)?,
            (None, Some(table)) => Seen::in_cluster(dir, kube::locate(home, root, table, invocation)?, invocation)?,
            (None, None) => Seen::in_engine(known, home, &settings, &*survey.of(invocation)?)?,
        };
        let containers = match stack_of(known, home, survey, invocation) {
            Err(_) if pod.is_some() => Vec::new(),
            containers => containers?,
        };
        let is_current = |record: &Record| container.as_ref().is_some_and(|container| container.id == record.id);
        let synced = pod.is_some() || dir.record().filter(is_current).is_some_and(|it| it.spec.synced.is_some());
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
        let ports = router::ports(home, dir, &settings, &own_name);
        let problem = match &workspace {
            _ if known.is_gone() => Some(Problem::DirectoryGone),
            None => Some(Problem::NoFile),
            Some(_) if !trusted => Some(Problem::Untrusted),
            Some(workspace) => workspace.lost_file().map(|_| Problem::FileGone),
        };
        Ok(Self {
            problem,
            workspace: root.into(),
            name: own_name,
            trusted,
            container: name,
            attached: matches!(settings.source, Source::Attached(_)),
            transport: forced.unwrap_or(Transport::best(&transport)).name(),
            transport_reason: forced.map(|_| "DUAL_TRANSPORT asks for it").or(transport.why()).map(String::from),
            closed_ports: settings
                .ports
                .iter()
                .copied()
                .filter(|port| ports.iter().all(|open| open.port != *port))
                .collect(),
            ports: ports
                .into_iter()
                .map(|router::Port { port, host_port, private_port, named_url, .. }| Port {
                    port,
                    host_port,
                    url: format!("http://127.0.0.1:{host_port}"),
                    private_port,
                    named_url,
                })
                .collect(),
            commands,
            containers,
            synced,
            pod,
            state: container.as_ref().map_or("absent".into(), |container| container.state.clone()),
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
