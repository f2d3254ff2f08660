//! A command as root in the container. It has a supervisor of its own, which has no seccomp filter.

use std::io;
use std::os::unix::net::UnixStream;

use super::job::Job;
use super::plain::Plain;
use super::transport::{self, HELLO_TIMEOUT, Transport};
use super::{Result, route, sync};
use crate::common::command::caller::{self, Streams};
use crate::common::model::invocation::Invocation;
use crate::common::model::record::{Record, TransportChoice};
use crate::common::proto::Outcome;
use crate::host::config::TrustedWorkspace;
use crate::host::target::site_of;
use crate::host::workspace::Prepared;

/// These variables lead to the caller's own directories, where root's files would be in the way.
const CALLERS_DIRECTORIES: [&str; 5] =
    ["XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "SSH_AUTH_SOCK"];

/// `dial` reaches a session of a supervisor that runs as the record's user.
pub fn run(
    workspace: &TrustedWorkspace,
    invocation: &Invocation,
    dial: impl FnOnce(&Record) -> io::Result<UnixStream>,
) -> Result<Outcome> {
    let Prepared { workspace, record } = route::prepared(workspace, invocation, false)?;
    site_of(&record.spec).check_root(&record)?;
    let mut record = Record { user: Some("0:0".into()), ..record };
    let workspace = &workspace;
    let _lease = workspace.dir.lease()?;
    let transport = Transport::choose(&record.transport, invocation)?.min(Transport::Stream);
    if let TransportChoice::Direct { supervisor } = record.transport {
        record.transport = TransportChoice::Stream { supervisor, why: "the socket's supervisor is not root".into() };
    }
    let mut call = invocation.clone();
    call.environment.retain(|(name, _)| CALLERS_DIRECTORIES.iter().all(|known| name != known));
    let mut job = Job::new(workspace, &record, &call, transport, Streams::Callers)?;
    job.request.monitor = None;
    for (name, value) in [("HOME", "/root"), ("USER", "root"), ("LOGNAME", "root")] {
        job.request.environment.set(name, value);
    }
    let ended = sync::around(&workspace.dir, &record, || {
        let ended = match transport {
            Transport::Plain => Plain::open(&job.request, &record, invocation)?.run(Streams::Callers)?,
            _ => {
                caller::run(transport::greet(dial(&record), HELLO_TIMEOUT)?, &job.request, &|event| job.report(event))?
            }
        };
        sync::give_to_user(&record, invocation);
        Ok(ended)
    })?;
    job.only_warn_of_lost_write();
    job.outcome(ended)
}
