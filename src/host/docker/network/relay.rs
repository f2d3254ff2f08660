//! The publisher's end of the link to a gateway container, which `guest/mux/gateway.rs` describes.

use std::io;

use tokio::net::TcpStream;
use tokio::task::spawn_blocking;
use tokio_util::task::AbortOnDropHandle;

use crate::common::model::logs::OrLog;
use crate::common::proto::link::gateway::Endpoint;
use crate::common::proto::link::{self, Answer, Channel, Link, Mode, Socket};
use crate::host::docker::Result;
use crate::host::docker::owner::Owner;
use crate::host::engine::Client;
use crate::host::target::docker::gateway;

/// What an engine's bridges have to do with `host.docker.internal`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EngineKind {
    /// The name is the engine's own address on a bridge.
    Linux,
    /// The name is an address outside the engine's machine, which leads to this machine's loopback.
    VirtualMachine,
    /// The bridges are in a network namespace that no container can enter.
    RootlessPodman,
}

impl EngineKind {
    pub async fn of(api: &Client) -> Result<Self> {
        let info = api.get("/info").await?.unwrap_or_default();
        let is_desktop = info["OperatingSystem"].as_str().is_some_and(|name| name.contains("Docker Desktop"));
        Ok(if api.is_podman() && info["Rootless"] == true {
            Self::RootlessPodman
        } else if is_desktop || !cfg!(linux) {
            Self::VirtualMachine
        } else {
            Self::Linux
        })
    }
}

pub struct Relay {
    link: Link,
    accepting: AbortOnDropHandle<()>,
}

impl Relay {
    /// `connect` reaches the server for a port. `on_end` is called if the container ends.
    pub async fn start(
        owner: &Owner,
        engine: EngineKind,
        connect: impl AsyncFn(u16) -> io::Result<TcpStream> + Clone + 'static,
        on_end: impl FnOnce() + 'static,
    ) -> io::Result<Self> {
        let (home, dir, invocation) = (owner.home.clone(), owner.dir(), owner.invocation.clone());
        let intercepts = engine == EngineKind::VirtualMachine;
        let streams =
            spawn_blocking(move || gateway::start(&home, &dir, intercepts, &invocation).map_err(io::Error::other));
        let (link, mut incoming) = Link::start(streams.await??.into_connection().into_async()?, Mode::Client);
        let accepting = link::spawn(async move {
            while let Some(channel) = incoming.recv().await {
                link::spawn(link::logged("carry a connection from the stack", carry(channel, connect.clone())));
            }
            on_end();
        });
        Ok(Self { link, accepting: AbortOnDropHandle::new(accepting) })
    }

    pub fn has_ended(&self) -> bool {
        self.accepting.is_finished()
    }

    /// Returns once the container listens at exactly these endpoints.
    pub async fn listen(&self, wanted: &[Endpoint]) -> io::Result<()> {
        let (failure, _): (Option<String>, _) = self.link.ask(&wanted).await?;
        failure.map_or(Ok(()), |failure| Err(io::Error::other(failure)))
    }

    pub async fn stop(self, owner: &Owner) -> Result<()> {
        // The container removes its routing rules only if it is asked to.
        if !self.has_ended() {
            self.listen(&[]).await.or_log("close the gateway container's ports");
        }
        drop(self);
        owner.api.ask("DELETE", &format!("/containers/{}?force=1", gateway::name(&owner.dir())), None).await?;
        Ok(())
    }
}

async fn carry(channel: Channel, connect: impl AsyncFn(u16) -> io::Result<TcpStream>) -> io::Result<()> {
    let port: u16 = channel.request().await?;
    channel.answer(&Answer::Accepted).await?;
    link::join(channel, Socket::tcp(connect(port).await?)?).await;
    Ok(())
}
