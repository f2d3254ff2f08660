//! Runs a command in its workspace's container, getting that ready first if need be.

use std::fs::File;
use std::time::Duration;

use super::job::{Job, Streams};
use super::plain::Plain;
use super::transport::{self, HELLO_TIMEOUT, Transport};
use super::{end_as, forwarder, session};
use crate::common::model::invocation::Invocation;
use crate::common::model::record::{Kind, Record, TransportChoice};
use crate::common::model::report::{self, Failure, NOT_FOUND, Result};
use crate::common::proto::{Outcome, Refusal, Relay};
use crate::common::sys::signals::Override;
use crate::host::config::TrustedWorkspace;
use crate::host::target::bundle;
use crate::host::target::docker::{self, Engine};

/// A supervisor that is silent for longer may be paused, so the engine is asked.
const WARM_HELLO_TIMEOUT: Duration = Duration::from_millis(500);

/// A command that is about to start.
struct Opened {
    job: Job,
    way: Way,
    _lease: File,
}

enum Way {
    Supervisor(Transport, Box<Relay>),
    Plain(Box<Plain>),
}

/// A failure with the code `NOT_FOUND` means that the container lacks the command, and that none
/// of the caller's input was touched.
pub fn run(workspace: &TrustedWorkspace, invocation: &Invocation) -> Result<Outcome> {
    Transport::forced(invocation)?;
    invocation.working_directory()?;
    let opened = match warm(workspace, invocation) {
        Some(opened) => opened,
        None => {
            let (_lock, has_waited) = workspace.dir.lock()?;
            match has_waited.then(|| warm(workspace, invocation)).flatten() {
                Some(opened) => opened,
                None => cold(workspace, invocation)?,
            }
        }
    };
    opened.run()
}

/// `dual up`.
pub fn up(workspace: &TrustedWorkspace, invocation: &Invocation, rebuilds: bool) -> Result<Record> {
    let _lock = workspace.dir.lock()?;
    prepare(workspace, invocation, rebuilds)
}

/// Goes by the record alone. Whatever is wrong, `cold` will fix it or say so.
fn warm(workspace: &TrustedWorkspace, invocation: &Invocation) -> Option<Opened> {
    let lease = workspace.dir.lease().ok()?;
    let record = workspace.dir.record()?;
    let is_ready = record.is_set_up
        && record.is_bare == workspace.is_bare
        && record.build == bundle::build_id()
        && docker::is_current(&record.spec, workspace, invocation)
        && forwarder::is_current(workspace, &record);
    is_ready.then(|| open(workspace, &record, invocation, Streams::Callers, WARM_HELLO_TIMEOUT, lease).ok())?
}

fn cold(workspace: &TrustedWorkspace, invocation: &Invocation) -> Result<Opened> {
    let attempt =
        |record: &Record| open(workspace, record, invocation, Streams::Callers, HELLO_TIMEOUT, workspace.dir.lease()?);
    let record = prepare(workspace, invocation, false)?;
    attempt(&record).or_else(|failure| {
        // For a moment after a container has died, the engine still says that it runs.
        std::thread::sleep(Duration::from_millis(300));
        if Engine::find(invocation)?.container(&record.id)?.is_some_and(|container| container.state == "running") {
            return Err(failure);
        }
        attempt(&prepare(workspace, invocation, false)?)
    })
}

fn prepare(workspace: &TrustedWorkspace, invocation: &Invocation, rebuilds: bool) -> Result<Record> {
    // A caller that ignores this would keep us from waiting for `docker build`.
    let children_can_be_waited_for = Override::reset(libc::SIGCHLD);
    let dir = &workspace.dir;
    let (mut record, was_started) = docker::ensure(&Engine::find(invocation)?, workspace, invocation, rebuilds)?;
    // dual did not make it, so its supervisor may be unable to run there.
    if record.spec.kind == Kind::Attached
        && record.transport.supervisor().is_some()
        && let Err(failure) = transport::connect(Transport::Stream, dir, &record, invocation, HELLO_TIMEOUT)
    {
        record.transport = TransportChoice::Plain { why: failure.message };
    }
    record.is_bare = workspace.is_bare;
    record.is_set_up |= workspace.settings.setup.is_empty();
    dir.save(&record)?;
    if was_started || !forwarder::is_current(workspace, &record) {
        forwarder::restart(workspace, &record)?;
    }
    drop(children_can_be_waited_for);

    // A container that is out of date but busy does not get the new `setup`.
    if !record.is_set_up && record.spec.fingerprint == workspace.fingerprint {
        set_up(workspace, &record, invocation)?;
        record.is_set_up = true;
        dir.save(&record)?;
    }
    Ok(record)
}

fn set_up(workspace: &TrustedWorkspace, record: &Record, invocation: &Invocation) -> Result<()> {
    let settings = &workspace.settings;
    for argv in &settings.setup {
        let mut call = Invocation {
            directory: Some(workspace.root.clone()),
            ..invocation.with_argv(argv.iter().map(Into::into).collect())
        };
        // It is the workspace's command, so what the first caller happens to set does not win here.
        let own = settings.env.iter().map(|(name, _)| name).chain(settings.remote_env.iter().map(|(name, _)| name));
        call.environment.retain(|(name, _)| name != "PWD" && !own.clone().any(|own| name == own.as_str()));
        call.environment.push(("PWD".into(), workspace.root.clone().into()));
        let cause =
            match open(workspace, record, &call, Streams::ToStderr, HELLO_TIMEOUT, workspace.dir.lease()?)?.run() {
                Ok(Outcome::Code(0)) => continue,
                Ok(Outcome::Code(code)) => format!("exit code {code}"),
                Ok(interrupted @ Outcome::Signal(signal)) if signal.native() == libc::SIGINT => {
                    format!("exit code {}", end_as(interrupted))
                }
                Ok(Outcome::Signal(signal)) => format!("signal {}", signal.0),
                Err(failure) if failure.code == NOT_FOUND => format!("the image has no {}", argv[0]),
                Err(failure) => failure.message,
            };
        let message = format!("the workspace's setup failed ({cause}): {}", report::command_line(argv));
        return Err(Failure::new(message).hint("fix the cause; the next command runs `setup` again"));
    }
    Ok(())
}

fn open(
    workspace: &TrustedWorkspace,
    record: &Record,
    invocation: &Invocation,
    streams: Streams,
    timeout: Duration,
    lease: File,
) -> Result<Opened> {
    let transport = Transport::choose(&record.transport, invocation)?;
    let job = Job::new(workspace, record, invocation, transport, streams)?;
    let way = match transport {
        Transport::Plain => Way::Plain(Box::new(Plain::open(&job, record, invocation)?)),
        _ => Way::Supervisor(
            transport,
            Box::new(transport::connect(transport, &workspace.dir, record, invocation, timeout)?),
        ),
    };
    Ok(Opened { job, way, _lease: lease })
}

impl Opened {
    fn run(self) -> Result<Outcome> {
        let ended: std::result::Result<Outcome, Refusal> = match self.way {
            Way::Supervisor(transport, relay) => session::run(*relay, &self.job, transport)?,
            Way::Plain(plain) => plain.run(self.job.streams)?,
        };
        ended.map_err(|refusal| self.job.failure(refusal))
    }
}
