//! Offers the container its calls to the host, and starts a session for each.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::rc::Rc;

use super::Broker;
use crate::common::model::grants::{Credentials, Docker};
use crate::common::model::report::REFUSED;
use crate::common::proto::calls::{DOCKER, Directory, GIT_HELPER, OPENERS, Offer};
use crate::common::proto::link::{self, Channel, Open, Socket};
use crate::host::calls::SESSION_ROLE;
use crate::host::calls::session::UNLOGGED;
use crate::host::daemon::detached_command;
use crate::host::target::bundle;

impl Broker {
    /// Returns once the container has the stubs and sockets of the record's grants.
    pub async fn offer(self: &Rc<Self>) -> io::Result<()> {
        let mut engine_listener = self.engine_listener.lock().await;
        let offer = {
            let record = self.record.borrow();
            let (grants, has_engine) = (&record.grants, record.grants.docker != Docker::None);
            let helper = (grants.credentials != Credentials::None).then_some(GIT_HELPER);
            let own = DOCKER.into_iter().chain(OPENERS).chain(helper).map(String::from);
            let withheld =
                DOCKER.map(String::from).into_iter().filter(|name| !has_engine && !grants.host_commands.contains(name));
            Offer {
                directory: Directory::of(self.dir.hash()),
                stub: record.transport.supervisor().and_then(bundle::stub).unwrap_or_default(),
                names: own.chain(grants.host_commands.iter().cloned()).collect(),
                withheld: withheld.collect(),
                has_engine,
            }
        };
        let is_needed = offer.has_engine || !self.record.borrow().grants.host_commands.is_empty();
        let engine_socket = offer.has_engine.then(|| offer.directory.engine_socket());
        match (self.link.ask::<bool>(&Open::Offer(offer)).await, engine_socket) {
            (Ok((true, _)), Some(path)) => *engine_listener = self.take_engine_socket(path).await,
            // A container may have no /dev/shm. That must not stop a workspace that asks for nothing.
            (Err(error), _) if is_needed => return Err(error),
            (Err(error), _) => log::warn!("cannot offer the calls to the host: {error}"),
            _ => {}
        }
        Ok(())
    }

    pub async fn serve_call(&self, channel: Channel) -> io::Result<()> {
        let turn = self.calls.acquire().await.map_err(io::Error::other)?;
        let (ours, theirs) = UnixStream::pair()?;
        let arguments = [SESSION_ROLE, &self.dir.id, if self.refusals.may_log() { "" } else { UNLOGGED }];
        let mut session = detached_command(&self.daemon.home, &arguments).stdin(OwnedFd::from(theirs)).spawn()?;
        link::join(channel, Socket::unix(ours)?).await;
        drop(turn);
        if tokio::task::spawn_blocking(move || session.wait()).await??.code() == Some(REFUSED) {
            self.refusals.count();
        }
        Ok(())
    }
}
