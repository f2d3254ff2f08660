//! Offers the container its calls to the host, and starts a session for each.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::rc::Rc;

use super::Broker;
use crate::common::model::grants::{Credentials, Docker};
use crate::common::model::logs::OrLog;
use crate::common::model::report::REFUSED;
use crate::common::proto::calls::{DOCKER, DUAL, Directory, GIT_HELPER, OPENERS, Offer};
use crate::common::proto::link::{self, Channel, Socket, ToGuest};
use crate::host::calls::session::UNLOGGED;
use crate::host::calls::{SESSION_ROLE, credentials};
use crate::host::daemon::detached_command;
use crate::host::target::bundle;
use crate::host::target::docker::login;

impl Broker {
    /// Returns once the container has the stubs and sockets of the record's grants.
    pub async fn offer(self: &Rc<Self>) -> io::Result<()> {
        let mut engine_listener = self.engine_listener.lock().await;
        let offer = self.current_offer();
        let (has_engine, engine_socket) = (offer.has_engine, offer.directory.engine_socket());
        let is_needed = has_engine || !self.record.borrow().grants.host_commands.is_empty();
        match self.link.ask::<bool>(&ToGuest::Offer(offer)).await {
            Ok((is_new, _)) if is_new && has_engine => {
                let taken = self.take_engine_socket(engine_socket).await;
                *engine_listener = taken.or_log("take the container's docker socket").flatten();
            }
            Ok(_) => {}
            Err(error) if is_needed => return Err(error),
            // A container may have no /dev/shm. That must not stop a workspace that asks for no calls.
            Err(error) => log::warn!("cannot offer the calls to the host: {error}"),
        }
        Ok(())
    }

    fn current_offer(&self) -> Offer {
        let record = self.record.borrow();
        let (grants, has_engine) = (&record.grants, record.grants.docker != Docker::None);
        let mut names: Vec<String> = DOCKER.into_iter().chain(OPENERS).chain([DUAL]).map(String::from).collect();
        if grants.credentials != Credentials::None {
            names.push(GIT_HELPER.into());
        }
        if has_engine && credentials::has_docker_config(&record.spec) {
            names.extend(login::helpers(&self.invocation));
        }
        names.extend(grants.host_commands.iter().cloned());
        let is_withheld = |name: &String| !has_engine && !grants.host_commands.contains(name);
        Offer {
            directory: Directory::of(self.dir.hash()),
            stub: record.transport.supervisor().and_then(bundle::stub).unwrap_or_default(),
            names,
            withheld: DOCKER.into_iter().map(String::from).filter(is_withheld).collect(),
            has_engine,
        }
    }

    /// Starts a session on the host for the call, and joins the channel to it.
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
