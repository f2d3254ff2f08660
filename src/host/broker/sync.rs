//! Runs the file sync over the link, and lets commands wait for it.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::sync::oneshot;

use super::Broker;
use crate::common::model::backend::Files;
use crate::common::proto::calls::Directory;
use crate::common::proto::link::{self, Socket, ToGuest};
use crate::common::sys::descriptors;
use crate::host::state::lock::Lock;
use crate::host::sync::report::Update;
use crate::host::sync::service::{Answer, Service};
use crate::host::sync::{Moment, Replica};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);

impl Broker {
    pub async fn start_sync(self: &Rc<Self>) -> io::Result<()> {
        let record = self.record.borrow().clone();
        let Files::Synced(layout) = record.spec.files else { return Ok(()) };
        let replica = Replica { layout, journal: self.dir.sync_journal(&record.id), started_at: record.started_at };
        let lock = Lock::on_file(&self.dir.sync_lock()).map_err(io::Error::other)?;
        let ((ours, theirs), channel) = (UnixStream::pair()?, self.link.open(&ToGuest::Sync).await?);
        descriptors::widen_socket(theirs.as_fd());
        self.sync.replace(Some(Service::start(theirs, replica, lock)?));
        link::spawn(link::join(channel, Socket::unix(ours)?));
        link::spawn(link::logged("follow the servers", Rc::clone(self).count_servers_as_a_command()));
        Ok(())
    }

    /// No process on the host stands for the workspace's `[servers]`. Without this the sync would undo their deletions,
    /// and a new broker would carry no edit to them until the next command.
    async fn count_servers_as_a_command(self: Rc<Self>) -> io::Result<()> {
        let channel = self.link.open(&ToGuest::ServersRun(Directory::of(self.dir.hash()).servers())).await?;
        channel.accepted().await?;
        let mut is_counted = false;
        while let Ok(any_runs) = link::receive::<bool>(&mut &channel).await {
            if std::mem::replace(&mut is_counted, any_runs) != any_runs
                && let Some(sync) = &*self.sync.borrow()
            {
                sync.ask(if any_runs { Moment::Start } else { Moment::End }, None);
            }
        }
        Ok(())
    }

    /// Syncs before and after a command. The command runs from the first report until the caller sends a byte or
    /// hangs up.
    pub async fn sync_for(&self, mut caller: tokio::net::UnixStream, is_call: bool) -> io::Result<()> {
        let started = self.settle(Moment::Start, &mut caller, is_call).await;
        if started.is_ok() && caller.read_u8().await.is_ok() {
            return self.settle(Moment::End, &mut caller, is_call).await;
        }
        if let Some(sync) = &*self.sync.borrow() {
            sync.ask(Moment::End, None);
        }
        started
    }

    /// Asks for a round of the sync, and sends the caller its progress and then its report.
    pub async fn settle(&self, moment: Moment, caller: &mut tokio::net::UnixStream, is_call: bool) -> io::Result<()> {
        let (answer, mut answered) = oneshot::channel();
        let progress = {
            let sync = self.sync.borrow();
            let sync = sync.as_ref().ok_or(io::ErrorKind::NotConnected)?;
            let give = Box::new(|report| drop(answer.send(report)));
            sync.ask(moment, Some(Answer { takes_notices: !is_call, give }));
            std::sync::Arc::clone(&sync.progress)
        };
        loop {
            match tokio::time::timeout(PROGRESS_INTERVAL, &mut answered).await {
                Err(_) => link::send(caller, &Update::Progress(progress.now())).await?,
                Ok(answer) => {
                    let answer = answer.map_err(io::Error::other)?;
                    let has_ended = answer.is_err();
                    let sent = link::send(caller, &answer.map_or_else(Update::Ended, Update::Done)).await;
                    // No command may go on against files that are no longer synced.
                    if has_ended {
                        self.retired.cancel();
                        self.stopped.cancel();
                    }
                    return sent;
                }
            }
        }
    }
}
