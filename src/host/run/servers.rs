//! Asks the container to start, list or end the workspace's `[servers]`, or to show their logs.
//!
//! A server holds nothing on the host, not even a lease. Its container counts as busy because the engine lists it.

use std::io;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::transport::{self, HELLO_TIMEOUT, Transport};
use super::{RunError, route, session};
use crate::common::command::caller::{self, RemoteCommand, Streams};
use crate::common::model::backend::Backend;
use crate::common::model::environment::{Environment, is_among};
use crate::common::model::invocation::Invocation;
use crate::common::model::record::{Record, TransportChoice};
use crate::common::model::report::{Diagnostic, FAILED};
use crate::common::model::settings::{Server, Settings, Source};
use crate::common::proto::calls::Directory;
use crate::common::proto::{Outcome, RUNTIME, Relay};
use crate::common::servers::log_reader::Selection;
use crate::common::servers::{Action, FIRST_STEPS_TIME, MODE, Report, Request, VARIABLE, Wanted};
use crate::host::config::TrustedWorkspace;
use crate::host::guard::enforce::OUTER_COMMAND;
use crate::host::state::lock::BRIEF_WAIT;
use crate::host::state::workspace_dir::WorkspaceDir;
use crate::host::state::{Home, StateError, sha256};
use crate::host::target::bundle::build_id;
use crate::host::target::{self, Subject, site_of};

/// The name of the logs' directory.
const LOGS: &str = "servers";
/// A start may wait for its turn, for servers to end, for their ports, and for the new servers.
const START_TIMEOUT: Duration = Duration::from_secs(600);
/// A broker that is silent for longer may have lost its link, as after a machine's sleep.
const WARM_HELLO_TIMEOUT: Duration = Duration::from_secs(5);
const LIST_TIMEOUT: Duration = Duration::from_secs(10);
/// These variables are about the command that starts a server, and must not hold for the server's whole life.
const OF_ONE_COMMAND: &[&str] =
    &["DUAL_ALLOW", OUTER_COMMAND, "MAKEFLAGS", "CARGO_MAKEFLAGS", "NODE_CHANNEL_*", "GIT_INDEX_FILE"];
/// A server's terminal is its log, which nobody can page through. `[env]` may set these otherwise.
const FOR_A_LOG: [(&str, &str); 3] = [("TERM", "dumb"), ("PAGER", "cat"), ("GIT_PAGER", "cat")];

pub type Result<T> = std::result::Result<T, ServersError>;

#[derive(Debug, thiserror::Error)]
pub enum ServersError {
    #[error("[servers] need dual's supervisor, and the `plain` transport is in use, because {0}")]
    OnPlain(String),
    /// If the supervisor knows the cause, it has printed that itself.
    #[error("the container gave no answer about its servers")]
    NoAnswer,
    #[error(transparent)]
    Run(#[from] RunError),
    #[error(transparent)]
    State(#[from] StateError),
}

impl Diagnostic for ServersError {
    fn hint(&self) -> Option<String> {
        match self {
            Self::OnPlain(_) => Some("start each one in a terminal, or set `servers = {}` in .dual.local.toml".into()),
            Self::NoAnswer => Some("try again; `dual up --rebuild` starts afresh, and keeps the volumes".into()),
            Self::Run(error) => error.hint(),
            Self::State(error) => error.hint(),
        }
    }

    fn code(&self) -> i32 {
        if let Self::Run(error) = self { error.code() } else { FAILED }
    }
}

/// Which of the workspace's servers are to run.
#[derive(Clone, Copy)]
pub enum Scope<'a> {
    /// All in the settings, and no others.
    All { restarts: bool },
    /// This one is restarted, and the others are left as they are.
    One(&'a Server),
}

/// Returns once each server listens, has lived long enough, or has exited. The container must be ready.
pub fn start(
    workspace: &TrustedWorkspace,
    record: &Record,
    scope: Scope<'_>,
    invocation: &Invocation,
) -> Result<Vec<Report>> {
    let workspace = &*workspace.with_metadata(&record.spec.metadata, invocation);
    let (dir, settings) = (&workspace.dir, &workspace.settings);
    let is_plain = Transport::choose(&record.transport, invocation)? == Transport::Plain;
    let were_started = dir.has_started_servers(&record.id)?;
    if settings.servers.is_empty() && (is_plain || !were_started) {
        return Ok(Vec::new());
    }
    if is_plain {
        let why =
            if let TransportChoice::Plain { why } = &record.transport { why } else { "DUAL_TRANSPORT asks for it" };
        return Err(ServersError::OnPlain(why.into()));
    }
    let action = match scope {
        Scope::All { restarts } => Action::Start {
            servers: settings.servers.iter().map(|server| wanted(server, settings, restarts)).collect(),
            removes_others: true,
        },
        Scope::One(server) => Action::Start { servers: vec![wanted(server, settings, true)], removes_others: false },
    };
    if !were_started {
        dir.mark_servers_started(&record.id)?;
    }
    let call = call(workspace, record, action, &route::on_own_engine(workspace, invocation)?);
    let (opened, mut printed) =
        (session::open(workspace, record, &call, Streams::Callers, HELLO_TIMEOUT, dir.lease()?)?, Vec::new());
    let reports = parse(opened.capture(&call, START_TIMEOUT + FIRST_STEPS_TIME, &mut printed)?, &printed)?;
    if settings.servers.is_empty() {
        dir.forget_servers()?;
    }
    Ok(reports)
}

/// The directory with the logs, for a container that mounts its part of `$DUAL_HOME`.
pub fn logs_on_host(dir: &WorkspaceDir) -> PathBuf {
    dir.shared().join(LOGS)
}

fn wanted(server: &Server, settings: &Settings, restarts: bool) -> Wanted {
    let Settings { env, env_templates, path, .. } = settings;
    let path: Vec<_> = path.iter().map(|directory| directory.to_string_lossy()).collect();
    let version = sha256(serde_json::json!([server.command, env, env_templates, path]).to_string());
    Wanted { name: server.name.clone(), command: server.command.clone(), version, restarts }
}

/// The routed command whose directory and environment the servers inherit.
fn call(workspace: &TrustedWorkspace, record: &Record, action: Action, invocation: &Invocation) -> Invocation {
    let (root, settings) = (&workspace.root, &workspace.settings);
    let mut environment = Environment(invocation.environment.clone());
    environment.0.retain(|(name, _)| !is_among(name, OF_ONE_COMMAND));
    for (name, value) in FOR_A_LOG {
        environment.remove(name);
        if settings.env.iter().chain(&settings.env_templates).all(|(own, _)| own != name) {
            environment.set(name, value);
        }
    }
    // A caller in the root keeps its own spelling of that path.
    if invocation.directory.as_ref() != Some(root) {
        environment.set("PWD", root);
    }
    environment.set(VARIABLE, request(&workspace.dir, record, action));
    Invocation { directory: Some(root.clone()), environment: environment.0, ..invocation.with_argv(argv(record)) }
}

fn argv(record: &Record) -> Vec<std::ffi::OsString> {
    record.transport.supervisor().unwrap_or_default().iter().map(Into::into).chain([MODE.into()]).collect()
}

fn request(dir: &WorkspaceDir, record: &Record, action: Action) -> String {
    let states = Directory::of(dir.hash()).servers();
    // In someone else's container no other place is sure to be writable.
    let parent = if record.spec.backend == Backend::Attached { states.clone() } else { Path::new(RUNTIME).join("run") };
    serde_json::json!(Request { states, logs: parent.join(LOGS), action }).to_string()
}

/// The supervisor has printed the cause of a failure itself.
fn parse(outcome: Outcome, printed: &[u8]) -> Result<Vec<Report>> {
    let reports = if outcome == Outcome::Code(0) { serde_json::from_slice(printed).ok() } else { None };
    reports.ok_or(ServersError::NoAnswer)
}

/// Reaches a session of the record's supervisor without the broker, which may be absent or of another build.
pub type Dial = fn(&Record, &WorkspaceDir, &Invocation) -> io::Result<UnixStream>;

/// Asks a running container about its servers. That needs no trust and replaces no container, so it also works while
/// the settings are broken or the container is out of date.
pub struct Client<'a> {
    home: Home,
    dir: &'a WorkspaceDir,
    record: Record,
    invocation: &'a Invocation,
    dial: Dial,
}

impl<'a> Client<'a> {
    /// `invocation` must be aimed at the container's engine.
    pub fn new(dir: &'a WorkspaceDir, record: Record, invocation: &'a Invocation, dial: Dial) -> Result<Self> {
        let mut client = Self { home: Home::locate(invocation)?, dir, record, invocation, dial };
        if client.record.build != build_id() {
            client.record = client.place_supervisor().map_err(RunError::from)?.ok_or(ServersError::NoAnswer)?;
        }
        Ok(client)
    }

    pub fn list(&self) -> Result<Vec<Report>> {
        self.ask(Action::List, LIST_TIMEOUT)
    }

    pub fn end_all(&self) -> Result<Vec<Report>> {
        self.ask(Action::EndAll, START_TIMEOUT)
    }

    /// The supervisor prints the logs, or why it cannot, on this process's streams.
    pub fn show_logs(&self, selection: Selection) -> Result<Outcome> {
        let command = RemoteCommand { terminals: self.home.terminals(), ..self.command(Action::Logs(selection)) };
        caller::run(self.connect()?, &command, &drop).map_err(RunError::from)?.map_err(|_| ServersError::NoAnswer)
    }

    fn ask(&self, action: Action, timeout: Duration) -> Result<Vec<Report>> {
        let mut printed = Vec::new();
        let ended = caller::capture(self.connect()?, &self.command(action), timeout, &mut printed, &drop)
            .map_err(RunError::from)?;
        parse(ended.map_err(|_| ServersError::NoAnswer)?, &printed)
    }

    fn command(&self, action: Action) -> RemoteCommand {
        let environment = Environment(vec![(VARIABLE.into(), request(self.dir, &self.record, action).into())]);
        RemoteCommand { argv: argv(&self.record), environment, directory: "/".into(), ..RemoteCommand::default() }
    }

    fn connect(&self) -> Result<Relay> {
        let (record, best) = (&self.record, Transport::best(&self.record.transport));
        let warm = transport::greet(transport::dial(best, self.dir, record), WARM_HELLO_TIMEOUT);
        Ok(warm.or_else(|_| transport::greet((self.dial)(record, self.dir, self.invocation), HELLO_TIMEOUT))?)
    }

    /// An earlier build's supervisor may speak another protocol. The new record is not saved, because the container has
    /// had none of the other steps that follow an upgrade.
    fn place_supervisor(&self) -> target::Result<Option<Record>> {
        let Self { home, dir, record, invocation, .. } = self;
        // Another command may be placing the same files. The caller may hold this lock itself, as `dual down` does.
        let _lock = dir.lock(BRIEF_WAIT).ok();
        let is_attached = record.spec.backend == Backend::Attached;
        let source = if is_attached { Source::Attached(record.id.clone()) } else { Source::default() };
        let settings = &Settings { source, ..Settings::default() };
        let subject = Subject { home, dir, root: &record.spec.workspace, settings, fingerprint: "", invocation };
        let site = site_of(&record.spec);
        let Some(target) = (if is_attached { Some(site.open(subject)?) } else { site.open_existing(subject)? }) else {
            return Ok(None);
        };
        target.observe()?.map(|container| target.place_supervisor(container)).transpose()
    }
}
