//! Serves the container's /var/run/docker.sock.

use std::io;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::rc::Rc;

use super::Broker;
use crate::common::model::grants::Docker;
use crate::common::model::record::Kind;
use crate::common::proto::calls::{Directory, ENGINE_SOCKET};
use crate::common::proto::link::{self, Channel, Socket};
use crate::common::sys::descriptors;
use crate::host::config::grants;
use crate::host::docker::owner::Owner;
use crate::host::docker::proxy::Proxy;
use crate::host::policy::socket::Client;
use crate::host::target::docker::Api;

impl Broker {
    /// It is asked for each connection, so that `dual trust` holds at once. `None` if there is no access.
    pub fn proxy(&self) -> Option<Proxy> {
        let record = self.record.borrow();
        let docker = Some(grants::of_container(&self.home, &record, &self.invocation).docker)
            .filter(|&docker| docker != Docker::None)?;
        let (spec, api) = (&record.spec, Api::find(&self.invocation).ok()?);
        // An engine in a virtual machine has its own socket at the usual path.
        let real: PathBuf = api.socket().filter(|_| spec.is_local).unwrap_or(ENGINE_SOCKET.as_ref()).into();
        let sockets =
            [ENGINE_SOCKET.into(), Directory::of(self.dir.hash()).engine_socket()].map(|inside| (inside, real.clone()));
        let workspace = spec.inside(&spec.workspace).filter(|_| spec.kind == Kind::Attached);
        Some(Proxy {
            owner: Owner::new(&self.home, &spec.workspace, api, &self.invocation),
            is_own: docker == Docker::Own,
            client: Client::Unknown,
            keeps_names: false,
            host_paths: sockets.into_iter().chain(workspace.map(|inside| (inside, spec.workspace.clone()))).collect(),
            refusals: Rc::clone(&self.refusals),
        })
    }
}

pub async fn serve(proxy: Proxy, channel: Channel) -> io::Result<()> {
    let (ours, theirs) = UnixStream::pair()?;
    descriptors::widen_socket(std::os::fd::AsFd::as_fd(&theirs));
    let carrying = link::join(channel, Socket::unix(ours)?);
    tokio::pin!(carrying);
    tokio::select! {
        () = &mut carrying => {}
        () = proxy.serve(theirs.into()) => carrying.await,
    }
    Ok(())
}
