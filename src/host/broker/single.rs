//! A link that serves one command in place of the broker, and ends with that command.

use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use super::start::{LinkError, greet};
use crate::common::model::invocation::Invocation;
use crate::common::model::logs::OrLog;
use crate::common::model::record::Record;
use crate::common::proto::link::{self, Socket, ToGuest};
use crate::common::proto::{Greeting, frames};
use crate::common::sys::descriptors::Holder;
use crate::common::sys::process;
use crate::common::sys::signals::{self, Override};
use crate::host::daemon::Timeouts;
use crate::host::state::workspace_dir::WorkspaceDir;
use crate::host::target::{self, Connection};

struct Ends(Connection, UnixStream);

impl Holder for Ends {
    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.0.descriptors().chain([self.1.as_fd()]).collect()
    }
}

/// The returned socket leads to a session, like the broker's socket after `BrokerRequest::Command`.
pub fn open(record: &Record, dir: &WorkspaceDir, invocation: &Invocation) -> io::Result<UnixStream> {
    let (ours, theirs) = UnixStream::pair()?;
    process::fork_with(
        Ends(target::site_of(&record.spec).connect(record, dir, invocation).map_err(io::Error::other)?, theirs),
        carry,
    )?;
    Ok(ours)
}

fn carry(Ends(connection, caller): Ends) -> i32 {
    // The terminal's signals are meant for the command, so this process leaves the terminal's session.
    let _ = rustix::process::setsid();
    signals::reset_all();
    let _peers_may_leave = Override::ignore(libc::SIGPIPE);
    let carried = link::block_on(async {
        let (link, _incoming) = match greet(connection, Timeouts::default().hello).await {
            Err(LinkError::NoSession(process_limit)) => {
                return (&caller).write_all(&frames::encode(&Greeting::NoSession { process_limit }));
            }
            greeted => greeted.map_err(io::Error::other)?,
        };
        link::join(link.open(&ToGuest::Command).await?, Socket::unix(caller)?).await;
        io::Result::Ok(())
    });
    i32::from(carried.flatten().or_log("carry the command").is_none())
}
