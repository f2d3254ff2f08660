//! Opens the way for one command into a container that is ready, and runs the command there.

use std::time::Duration;

use super::Result;
use super::job::Job;
use super::plain::Plain;
use super::sync::Synced;
use super::transport::{self, HELLO_TIMEOUT, Transport};
use crate::common::command::caller::{self, Streams};
use crate::common::model::invocation::Invocation;
use crate::common::model::record::Record;
use crate::common::model::report;
use crate::common::proto::{Outcome, Refusal, Relay};
use crate::host::config::TrustedWorkspace;
use crate::host::state::lock::Lock;

/// A command that is about to start.
pub struct Opened {
    job: Job,
    way: Way,
    synced: Option<Synced>,
    _lease: Lock,
}

enum Way {
    Supervisor(Box<Relay>),
    Plain(Box<Plain>),
}

/// Runs one of the workspace's own commands, with no input and its output on stderr.
pub fn run_quietly(workspace: &TrustedWorkspace, record: &Record, call: &Invocation) -> Result<Outcome> {
    open(workspace, record, call, Streams::ToStderr, HELLO_TIMEOUT, workspace.dir.lease()?)?.run(call)
}

pub fn open(
    workspace: &TrustedWorkspace,
    record: &Record,
    invocation: &Invocation,
    streams: Streams,
    timeout: Duration,
    lease: Lock,
) -> Result<Opened> {
    let transport = Transport::choose(&record.transport, invocation)?;
    log::debug!("connecting to the container {:.12} on {transport:?}", record.id);
    let dialed = (transport != Transport::Plain).then(|| transport::dial(transport, &workspace.dir, record));
    let synced = Synced::ask(&workspace.dir, record)?;
    let mut job = Job::new(workspace, record, invocation, transport, streams)?;
    if let Some(spare) =
        record.tmpdir_instead_of(job.request.environment.get("TMPDIR").unwrap_or("/tmp".as_ref()).as_ref())
    {
        job.request.environment.set("TMPDIR", spare);
    }
    let way = match dialed {
        None => Way::Plain(Box::new(Plain::open(&job.request, record, invocation)?)),
        Some(dialed) => Way::Supervisor(Box::new(transport::greet(dialed, timeout)?)),
    };
    Ok(Opened { job, way, synced, _lease: lease })
}

impl Opened {
    pub fn run(self, invocation: &Invocation) -> Result<Outcome> {
        self.between_syncs(invocation, |way, job| match way {
            Way::Supervisor(relay) => Ok(caller::run(*relay, &job.request, &|event| job.report(event))?),
            Way::Plain(plain) => plain.run(job.request.streams),
        })
    }

    /// Runs one of the supervisor's own modes, and adds its stdout to `printed`.
    pub fn capture(mut self, invocation: &Invocation, timeout: Duration, printed: &mut Vec<u8>) -> Result<Outcome> {
        // What it writes is not meant for the host.
        self.job.request.unshared.clear();
        self.between_syncs(invocation, |way, job| match way {
            Way::Supervisor(relay) => {
                Ok(caller::capture(*relay, &job.request, timeout, printed, &|event| job.report(event))?)
            }
            Way::Plain(_) => Ok(Err(Refusal::Failed("the `plain` transport has no supervisor".into()))),
        })
    }

    fn between_syncs(
        mut self,
        invocation: &Invocation,
        run: impl FnOnce(Way, &Job) -> Result<std::result::Result<Outcome, Refusal>>,
    ) -> Result<Outcome> {
        if let Some(synced) = &mut self.synced {
            synced.start_past_root(false, &self.job.record, invocation)?;
        }
        let ended = run(self.way, &self.job)?;
        let in_step = if ended.is_ok() { self.synced.map(Synced::end) } else { None };
        match (self.job.outcome(ended)?, in_step) {
            // The signal wins over a failed sync, because a shell goes by it, as when it stops a loop at Ctrl-C.
            (outcome @ Outcome::Signal(_), Some(Err(error))) => {
                report::warn(error);
                Ok(outcome)
            }
            (outcome, synced) => synced.unwrap_or(Ok(())).map(|()| outcome),
        }
    }
}
