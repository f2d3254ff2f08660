//! Serves the container's /var/run/docker.sock.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::rc::Rc;

use tokio::net::UnixListener;
use tokio::task::spawn_blocking;
use tokio_util::task::AbortOnDropHandle;

use super::Broker;
use crate::common::model::grants::Docker;
use crate::common::model::logs::OrLog;
use crate::common::model::record::{Kind, TransportChoice};
use crate::common::proto::calls::{Directory, ENGINE_SOCKET};
use crate::common::proto::link::{self, Channel, Socket};
use crate::common::sys::descriptors;
use crate::host::config::grants;
use crate::host::docker::owner::Owner;
use crate::host::docker::proxy::Proxy;
use crate::host::policy::socket::Client;
use crate::host::target::docker::{Api, supervisor};

impl Broker {
    /// It is asked for each connection, so that `dual trust` holds at once. `None` if there is no access.
    pub fn proxy(&self) -> Option<Proxy> {
        let record = self.record.borrow();
        let docker = Some(grants::of_container(&self.daemon.home, &record, &self.invocation).docker)
            .filter(|&docker| docker != Docker::None)?;
        let (spec, api) = (&record.spec, Api::find(&self.invocation).or_log("find the engine")?);
        // An engine in a virtual machine has its own socket at the usual path.
        let real: PathBuf = api.socket().filter(|_| spec.is_local).unwrap_or(ENGINE_SOCKET.as_ref()).into();
        let sockets =
            [ENGINE_SOCKET.into(), Directory::of(self.dir.hash()).engine_socket()].map(|inside| (inside, real.clone()));
        let workspace = spec.inside(&spec.workspace).filter(|_| spec.kind == Kind::Attached);
        Some(Proxy {
            owner: Owner::new(&self.daemon.home, &spec.workspace, api, &self.invocation),
            is_own: docker == Docker::Own,
            client: Client::Unknown,
            keeps_names: false,
            host_paths: sockets.into_iter().chain(workspace.map(|inside| (inside, spec.workspace.clone()))).collect(),
            refusals: Rc::clone(&self.refusals),
        })
    }

    /// Where the kernel is shared, clients can connect to the broker itself, and no byte crosses the link.
    /// If this fails, the mux's socket stays at the path.
    pub async fn take_engine_socket(self: &Rc<Self>, path: PathBuf) -> Option<AbortOnDropHandle<()>> {
        let is_direct = matches!(self.record.borrow().transport, TransportChoice::Direct { .. });
        let supervisor = is_direct.then(|| supervisor::socket(&self.dir))?;
        let listener = spawn_blocking(move || supervisor::fetch_listener(&supervisor, path))
            .await
            .ok()?
            .or_log("take the container's docker socket")?;
        let (broker, listener) = (Rc::clone(self), UnixListener::from_std(listener).ok()?);
        Some(AbortOnDropHandle::new(link::spawn(async move {
            loop {
                match (link::accept_if(&listener, |_| true).await.into_std(), broker.proxy()) {
                    (Ok(client), Some(proxy)) => {
                        descriptors::widen_socket(client.as_fd());
                        link::spawn(broker.tasks.track_future(async move { proxy.serve(client.into()).await }));
                    }
                    (Ok(_), None) => broker.log_refusal("Engine"),
                    (Err(error), _) => log::warn!("cannot accept at the docker socket: {error}"),
                }
            }
        })))
    }
}

pub async fn serve(proxy: Proxy, channel: Channel) -> io::Result<()> {
    let (ours, theirs) = UnixStream::pair()?;
    descriptors::widen_socket(theirs.as_fd());
    let carrying = link::join(channel, Socket::unix(ours)?);
    tokio::pin!(carrying);
    tokio::select! {
        () = &mut carrying => {}
        () = proxy.serve(theirs.into()) => carrying.await,
    }
    Ok(())
}
