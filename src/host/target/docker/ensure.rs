//! Brings a workspace's container to the state in which commands can run, from any other state.
//! The caller holds the workspace's lock.

use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use bollard::models::ContainerInspectResponse;

use super::create::CreatePlan;
use super::inventory::Volumes;
use super::{Engine, attach, image, inventory};
use crate::common::model::invocation::Invocation;
use crate::common::model::record::{self, ContainerSpec, FileId, Kind, Mount, Purpose, Record, TransportChoice};
use crate::common::model::report::{self, Failure, Result};
use crate::common::model::settings::Source;
use crate::common::proto::RUNTIME;
use crate::host::config::TrustedWorkspace;
use crate::host::state::workspace_dir::WorkspaceDir;
use crate::host::target::bundle::{Bundle, build_id};
use crate::host::workspace::mounts;
use crate::host::workspace::protection::Protected;

const LISTENER_TIMEOUT: Duration = Duration::from_secs(10);

/// Whether the container is what this caller would get if it were made now. Asks no engine.
pub fn is_current(spec: &ContainerSpec, workspace: &TrustedWorkspace, invocation: &Invocation) -> bool {
    let is_there = |path: &Path| {
        spec.shares(path) && spec.mount_at(path).is_some_and(Mount::is_current)
            || spec.unshared.iter().any(|unshared| unshared == path)
    };
    spec.fingerprint == workspace.fingerprint
        && (spec.kind == Kind::Attached
            || FileId::is_same(spec.workspace_identity, &workspace.root)
                // The others matter only to a caller that expects them.
                && spec.mounts.iter().all(|mount| mount.purpose != Purpose::Required || mount.is_current())
                && mounts::expected(workspace, invocation).iter().all(|(path, _)| is_there(path))
                && Protected::of(&workspace.home).lacking(spec).is_none())
}

/// Also says whether the container had to be made or started.
pub fn ensure(
    engine: &Engine,
    workspace: &TrustedWorkspace,
    invocation: &Invocation,
    rebuilds: bool,
) -> Result<(Record, bool)> {
    if let Source::Attached(name) = &workspace.settings.source {
        return Ok((attach::attach(engine, workspace, name)?, false));
    }
    let dir = &workspace.dir;
    let mut found = engine.inspect(&dir.id)?;
    let was_started = match &found {
        Some(container) => repair(engine, container, workspace, invocation, rebuilds)?,
        None => {
            let last = dir.record().map(|record| record.spec);
            CreatePlan::new(engine, workspace, invocation, last.as_ref(), rebuilds)?.build().map(|()| true)?
        }
    };
    if was_started {
        found = engine.inspect(&dir.id)?;
    }
    let container = found.ok_or_else(stopped_at_once)?;
    let spec = own_spec(&container)?;
    let bundle = Bundle::for_engine(&workspace.home, &spec.architecture);
    let mut record = new_record(container, best_transport(engine, spec.is_local, false, &bundle), spec, dir);
    if let Ok(bundle) = bundle {
        bundle.install(&workspace.home)?;
        if matches!(record.transport, TransportChoice::Direct { .. }) {
            await_listener(engine, &mut record, dir, &bundle)?;
        }
    }
    if !record.spec.is_local {
        let last = dir.record().filter(|last| last.id == record.id && last.build == record.build);
        record.engines_own = last.map_or_else(|| engines_own(engine, &record), |last| last.engines_own);
    }
    Ok((record, was_started))
}

/// An engine in a virtual machine mounts its own directory where it has one of that name.
fn engines_own(engine: &Engine, record: &Record) -> Vec<PathBuf> {
    let is_unseen = |directory: &&PathBuf| {
        let Ok(mut marker) = tempfile::Builder::new().prefix(".dual-").tempfile_in(directory) else { return false };
        let seen =
            marker.write_all(b"shared").map(|()| engine.download_text(&record.id, &marker.path().to_string_lossy()));
        matches!(seen, Ok(Ok(text)) if text.is_empty())
    };
    let ambient = record.spec.mounts.iter().filter(|mount| mount.purpose == Purpose::Ambient);
    ambient.map(|mount| &mount.target).filter(is_unseen).cloned().collect()
}

pub(super) fn new_record(
    container: ContainerInspectResponse,
    transport: TransportChoice,
    spec: ContainerSpec,
    dir: &WorkspaceDir,
) -> Record {
    let id = container.id.unwrap_or_default();
    Record {
        version: record::VERSION,
        is_set_up: dir.record().is_some_and(|last| last.id == id && last.is_set_up),
        id,
        name: container.name.unwrap_or_default().trim_start_matches('/').into(),
        environment: container.config.and_then(|config| config.env).unwrap_or_default(),
        user: None,
        is_bare: false,
        engines_own: Vec::new(),
        build: build_id(),
        transport,
        spec,
    }
}

/// The best transport that should work.
pub fn best_transport(
    engine: &Engine,
    is_local: bool,
    is_attached: bool,
    bundle: &std::result::Result<Bundle, String>,
) -> TransportChoice {
    match bundle {
        Err(why) => TransportChoice::Plain { why: why.clone() },
        Ok(bundle) if is_attached => {
            TransportChoice::Stream { supervisor: bundle.command(), why: "the container is attached".into() }
        }
        Ok(bundle) if is_local && engine.connector.endpoint.is_socket() => {
            TransportChoice::Direct { supervisor: bundle.command() }
        }
        Ok(bundle) => TransportChoice::Stream {
            supervisor: bundle.command(),
            why: "the engine is not at a socket on this kernel".into(),
        },
    }
}

fn repair(
    engine: &Engine,
    container: &ContainerInspectResponse,
    workspace: &TrustedWorkspace,
    invocation: &Invocation,
    rebuilds: bool,
) -> Result<bool> {
    let (id, spec) = (container.id.as_deref().unwrap_or_default(), own_spec(container)?);
    let state = container.state.clone().unwrap_or_default();
    if state.paused == Some(true) {
        engine.call("unpause the container", engine.docker.unpause_container(id))?;
    }
    let is_up = state.running == Some(true) || state.paused == Some(true);
    let is_current = !rebuilds && is_current(&spec, workspace, invocation);
    if is_up && is_current {
        return Ok(false);
    }
    let has_init = spec.init.as_ref().is_none_or(|init| workspace.home.libexec().join(init).exists());
    let has_sources =
        spec.mounts.iter().all(|mount| !matches!(&mount.source, record::Source::Host(source) if !source.exists()));
    let is_going = state.dead == Some(true) || state.status.is_some_and(|status| status.as_ref() == "removing");
    // One that was never started may lack the caller's account: its maker was interrupted.
    let was_never_up = state.started_at.is_none_or(|time| time.starts_with("0001"));
    if is_current && has_init && has_sources && !is_going && !was_never_up {
        return start(engine, id).map(|()| true);
    }

    // With its workspace or its socket's directory gone, it is of no use to what runs in it either.
    let is_usable = [&workspace.root, &Path::new(RUNTIME).join("run")]
        .iter()
        .all(|path| spec.mount_at(path).is_none_or(Mount::is_current));
    let is_busy = || {
        Ok(is_up && is_usable && !rebuilds && (workspace.dir.is_leased()? || !engine.commands(id, false)?.is_empty()))
    };
    let keep = || {
        refuse_wider_access(container, &spec, workspace, invocation)?;
        report::note(
            "the container is out of date, and is replaced once nothing runs in it; `dual status` shows what does, `dual down` ends it",
        );
        Ok(false)
    };
    if is_busy()? {
        return keep();
    }
    // Without a record, new commands queue at the lock. One may have slipped in before that.
    let last = workspace.dir.record();
    workspace.dir.forget()?;
    let create_plan = is_busy().and_then(|is_busy| {
        (!is_busy).then(|| CreatePlan::new(engine, workspace, invocation, Some(&spec), rebuilds)).transpose()
    });
    let Ok(Some(create_plan)) = create_plan else {
        last.iter().try_for_each(|last| workspace.dir.save(last))?;
        return create_plan.and_then(|_| keep());
    };
    engine.remove_container(id, Volumes::Keep)?;
    create_plan.build()?;
    container.image.iter().filter(|_| rebuilds).for_each(|old| image::remove_if_unnamed(engine, old));
    Ok(true)
}

/// What runs in an outdated container is not ended, but no new command gets what was taken away.
fn refuse_wider_access(
    container: &ContainerInspectResponse,
    spec: &ContainerSpec,
    workspace: &TrustedWorkspace,
    invocation: &Invocation,
) -> Result<()> {
    let network = container.host_config.as_ref().and_then(|config| config.network_mode.as_deref());
    let is_exposed = |mount: &Mount| {
        mount.read_only
            && !mount.is_current()
            && spec.mount_at(mount.target.parent().unwrap_or(&mount.target)).is_some_and(|outer| !outer.read_only)
    };
    let exposed = || {
        let lapsed = spec
            .mounts
            .iter()
            .filter(|mount| mount.purpose == Purpose::Required)
            .find(|mount| is_exposed(mount))
            .cloned();
        lapsed
            .or_else(|| Protected::of(&workspace.home).lacking(spec))
            .filter(|_| spec.is_protected)
            .map(|mount| mount.target)
    };
    let what = match mounts::excess(spec, workspace, invocation)?.or_else(exposed) {
        Some(path) => path.display().to_string(),
        None if network == Some("host") && !workspace.settings.shares_network => "the host's network".into(),
        None => return Ok(()),
    };
    Err(Failure::new(format!(
        "the container has more access to {what} than it now should, and is not replaced while something runs in it"
    ))
    .hint("end what `dual status` lists, or run `dual up --rebuild`, which ends it and keeps the volumes"))
}

pub(super) fn start(engine: &Engine, id: &str) -> Result<()> {
    engine.call("start the container", engine.docker.start_container(id, None))
}

pub(super) fn is_running(container: &ContainerInspectResponse) -> bool {
    container.state.as_ref().is_some_and(|state| state.running == Some(true) && state.paused != Some(true))
}

pub(super) fn own_spec(container: &ContainerInspectResponse) -> Result<ContainerSpec> {
    let labels = container.config.as_ref().and_then(|config| config.labels.as_ref());
    let spec = labels.and_then(|labels| labels.get(inventory::SPEC_LABEL)).ok_or_else(|| {
        Failure::new(format!(
            "a container that dual did not make has the name {}",
            container.name.as_deref().unwrap_or_default()
        ))
        .hint("rename it")
    })?;
    // A spec that cannot be read matches no workspace, so the container is replaced.
    let mut spec: ContainerSpec = serde_json::from_str(spec).unwrap_or_default();
    // Release 0.1 left it to the engine to name some volumes.
    for mount in container.mounts.iter().flatten().filter(|mount| mount.typ.as_deref() == Some("volume")) {
        let (Some(name), Some(target)) = (&mount.name, &mount.destination) else { continue };
        if !spec.mounts.iter().any(|known| known.source == record::Source::Volume(name.clone())) {
            spec.inherited_volumes.insert(target.into(), name.clone());
        }
    }
    Ok(spec)
}

fn stopped_at_once() -> Failure {
    Failure::new("the container stopped as soon as it was started")
        .hint("`dual status` gives its name, and `docker logs` with that name the cause")
}

/// Each build has its own socket, so that an upgrade need not touch what runs.
fn socket_name() -> String {
    format!("{}.sock", build_id())
}

pub(super) fn listener_command(supervisor: &[String]) -> Vec<String> {
    [supervisor, &["listen".into(), format!("{RUNTIME}/run/{}", socket_name())]].concat()
}

pub fn dial_supervisor(dir: &WorkspaceDir) -> io::Result<UnixStream> {
    match UnixStream::connect(dir.shared().join(socket_name())) {
        // An address holds about 100 bytes, so a long directory is named through a descriptor.
        Err(error) if error.kind() == io::ErrorKind::InvalidInput => {
            let directory = std::fs::File::open(dir.shared())?;
            UnixStream::connect(format!("/proc/self/fd/{}/{}", directory.as_raw_fd(), socket_name()))
        }
        connected => connected,
    }
}

/// Steps down to `stream` if the socket never answers.
fn await_listener(engine: &Engine, record: &mut Record, dir: &WorkspaceDir, bundle: &Bundle) -> Result<()> {
    if record.spec.init.as_ref() != Some(&bundle.id) && dial_supervisor(dir).is_err() {
        engine.exec_detached(&record.id, listener_command(&bundle.command()))?;
    }
    let (started, mut pause) = (Instant::now(), Duration::from_millis(1));
    while let Err(error) = dial_supervisor(dir) {
        if pause > Duration::from_millis(50)
            && !engine.inspect(&record.id)?.is_some_and(|container| is_running(&container))
        {
            return Err(stopped_at_once());
        }
        if started.elapsed() > LISTENER_TIMEOUT {
            record.transport = TransportChoice::Stream {
                supervisor: bundle.command(),
                why: format!("the supervisor's socket does not answer: {error}"),
            };
            break;
        }
        std::thread::sleep(pause);
        pause = (pause * 3 / 2).min(Duration::from_millis(200));
    }
    Ok(())
}
