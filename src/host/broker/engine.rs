//! Serves the container's /var/run/docker.sock.

use std::io;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::rc::Rc;

use tokio::net::UnixListener;
use tokio::task::spawn_blocking;
use tokio_util::task::AbortOnDropHandle;

use super::Broker;
use crate::common::model::backend::Backend;
use crate::common::model::grants::Docker;
use crate::common::model::logs::OrLog;
use crate::common::model::record::TransportChoice;
use crate::common::proto::calls::{Directory, ENGINE_SOCKET};
use crate::common::proto::link;
use crate::common::sys::descriptors;
use crate::host::config::grants;
use crate::host::daemon::Subject;
use crate::host::docker::owner::Owner;
use crate::host::docker::proxy::Proxy;
use crate::host::engine;
use crate::host::policy::socket::Client;
use crate::host::target::docker::supervisor;

impl Broker {
    /// Returns `None` if the container has no access to the engine. Each connection gets a new proxy, so that a
    /// `dual trust` takes effect at once.
    pub fn proxy(&self) -> Option<Proxy> {
        let record = self.record.borrow();
        let docker = grants::of_container(&self.daemon.home, &record, &self.invocation).docker;
        if docker == Docker::None {
            return None;
        }
        let (spec, api) = (&record.spec, engine::Client::find(&self.invocation).or_log("find the engine")?);
        let subject = Subject::find(&self.daemon.home, &self.dir.id).or_log("find the workspace")?;
        let real: PathBuf = match api.socket() {
            Some(socket) if spec.is_local => socket.into(),
            // An engine in a virtual machine has its own socket at the usual path.
            _ => ENGINE_SOCKET.into(),
        };
        let sockets =
            [ENGINE_SOCKET.into(), Directory::of(self.dir.hash()).engine_socket()].map(|inside| (inside, real.clone()));
        let workspace = if spec.backend == Backend::Attached { spec.inside(&spec.workspace) } else { None };
        Some(Proxy {
            owner: Owner::of(&self.daemon.home, subject.identity, subject.is_present, api, &self.invocation),
            is_own: docker == Docker::Own,
            client: Client::Unknown,
            keeps_names: false,
            build_tags: Vec::new(),
            host_paths: sockets.into_iter().chain(workspace.map(|inside| (inside, spec.workspace.clone()))).collect(),
            refusals: Rc::clone(&self.refusals),
        })
    }

    /// Where the kernel is shared, the broker puts a socket of its own at the path, so that no byte crosses the link.
    /// Returns the task that accepts on it. If this fails, the mux's socket stays at the path.
    pub async fn take_engine_socket(self: &Rc<Self>, path: PathBuf) -> io::Result<Option<AbortOnDropHandle<()>>> {
        if !matches!(self.record.borrow().transport, TransportChoice::Direct { .. }) {
            return Ok(None);
        }
        let supervisor = supervisor::socket(&self.dir);
        let listener = spawn_blocking(move || supervisor::fetch_listener(&supervisor, path)).await??;
        let accepting = Rc::clone(self).accept_engine_clients(UnixListener::from_std(listener)?);
        Ok(Some(AbortOnDropHandle::new(link::spawn(accepting))))
    }

    async fn accept_engine_clients(self: Rc<Self>, listener: UnixListener) {
        loop {
            match (link::accept_if(&listener, |_| true).await.into_std(), self.proxy()) {
                (Ok(client), Some(proxy)) => {
                    descriptors::widen_socket(client.as_fd());
                    link::spawn(self.tasks.track_future(async move { proxy.serve(client.into()).await }));
                }
                (Ok(_), None) => self.log_refusal("Engine"),
                (Err(error), _) => log::warn!("cannot accept at the docker socket: {error}"),
            }
        }
    }
}
