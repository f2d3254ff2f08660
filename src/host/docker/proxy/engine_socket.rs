//! Gives a container that mounts the engine's socket the workspace's guarded socket in its place.

use std::io;
use std::path::PathBuf;

use serde_json::Value;
use tokio::net::UnixStream;
use tokio::task::spawn_blocking;

use super::{Proxy, Refusal, Reviewed};
use crate::common::proto::calls::ENGINE_SOCKET;
use crate::host::daemon::publisher::PublisherClient;
use crate::host::docker::DockerError;
use crate::host::docker::owner::Found;
use crate::host::docker::socket_mounts::{self, Bind, Engine};
use crate::host::docker::writers::{Container, program};
use crate::host::engine::possible_sockets;
use crate::host::run::publisher;
use crate::host::state::claims::Kind;
use crate::host::target::docker;

/// A publisher that finds no containers ends, and may do so just before it is asked.
const ATTEMPTS: u32 = 3;

impl Proxy {
    /// Changes a request for a container. The socket stays for as long as the returned connection is open, and then for as
    /// long as a container mounts it.
    pub(super) async fn guard_sockets(&self, body: &mut Value, is_libpod: bool) -> Reviewed<Option<UnixStream>> {
        // A client may have copied the mounts of a sibling's container.
        let sockets = [self.engine_sockets(body).await?, socket_mounts::guarded(body)].concat();
        if sockets.is_empty() || self.shares_socket(&sockets) {
            return Ok(None);
        }
        self.check_siblings(body, false).await?;
        let (socket, lease) = self.lease_socket().await?;
        if let Some(socket) = socket {
            sockets.iter().for_each(|bind| socket_mounts::mount(body, &socket, &bind.target, is_libpod));
        }
        Ok(Some(lease))
    }

    /// The socket must be there before the container starts, because a mount keeps the file that it finds then.
    pub(super) async fn prepare_socket(&self, container: &Found) -> Reviewed<()> {
        let (real, guarded) =
            (self.engine_sockets(&container.details).await?, socket_mounts::guarded(&container.details));
        if real.is_empty() && guarded.is_empty()
            || !self.owner.owns(Kind::Container, &container.labels, &self.owner.claims()?)
        {
            return Ok(());
        }
        if !self.shares_socket(&real) {
            self.check_siblings(&container.details, !real.is_empty()).await?;
        }
        if !guarded.is_empty() {
            self.lease_socket().await?;
        }
        Ok(())
    }

    async fn engine_sockets(&self, container: &Value) -> Reviewed<Vec<Bind>> {
        let other_paths = || possible_sockets(&self.owner.invocation);
        let [here, in_machine] = [false, true].map(|is_in_machine| {
            Engine { socket: self.owner.api.socket(), is_in_machine, other_paths: &other_paths }.sockets_in(container)
        });
        if here == in_machine {
            return Ok(here);
        }
        let invocation = self.owner.invocation.clone();
        let ask = move || docker::Engine::find(&invocation).and_then(|engine| Ok(engine.facts()?.is_local));
        let is_local = async { spawn_blocking(move || ask().map_err(io::Error::other)).await? };
        Ok(if is_local.await.map_err(DockerError::io("ask the engine about itself"))? { here } else { in_machine })
    }

    /// Whether `shared` lists the engine's socket, under its usual path or as the container has it.
    fn shares_socket(&self, sockets: &[Bind]) -> bool {
        let is_socket = |path: &PathBuf| path == ENGINE_SOCKET || sockets.iter().any(|bind| bind.source == *path);
        self.owner.shared().paths.iter().any(is_socket)
    }

    /// Refuses the same program in two checkouts if either has the engine's own socket, as a container from before dual
    /// has. That one would serve, or remove, the other checkout's containers too.
    async fn check_siblings(&self, container: &Value, has_real: bool) -> Reviewed<()> {
        let (owner, claims) = (&self.owner, self.owner.claims()?);
        let own = program(owner, Container(container), &owner.suffix()).await?;
        for running in owner.api.list("/containers/json").await?.into_iter().map(Found::new) {
            let holder = owner.holder(Kind::Container, &running.labels, &claims);
            let Some(sibling) = holder.filter(|holder| owner.has_sibling(holder)) else { continue };
            let theirs = program(owner, Container(&running.details), &owner.suffix_of(Some(&sibling))).await?;
            if !own.is_same_program(&theirs) {
                continue;
            }
            let (name, or_share) = (&running.name, format!("add `shared = [\"{ENGINE_SOCKET}\"]` to .dual.toml"));
            let (message, place) = if !self.engine_sockets(&running.details).await?.is_empty() {
                (
                    format!(
                        "the running container {name} of {sibling} has the engine's own socket, and would act on this checkout's containers too"
                    ),
                    "there",
                )
            } else if has_real {
                (
                    format!(
                        "this container has the engine's own socket, and would act on the containers of {sibling} too, where {name} runs"
                    ),
                    "here",
                )
            } else {
                continue;
            };
            let hint = format!(
                "make it again, as `dual allow docker compose up -d --force-recreate` {place} does, and it gets that workspace's own \
                 socket; or, to let both see every container, {or_share} and run `dual trust`"
            );
            return Err(Refusal::new(409, message, hint));
        }
        Ok(())
    }

    async fn lease_socket(&self) -> Reviewed<(Option<PathBuf>, UnixStream)> {
        let (owner, mut retries) = (&self.owner, 1..ATTEMPTS);
        loop {
            let (home, root, invocation) = (owner.home.clone(), owner.root.clone(), owner.invocation.clone());
            let leasing = async {
                spawn_blocking(move || publisher::refresh(&home, &root, &invocation))
                    .await?
                    .map_err(io::Error::other)?;
                PublisherClient::new(&owner.home, &owner.dir()).lease_socket().await
            };
            match leasing.await {
                Ok(leased) => return Ok(leased),
                Err(_) if retries.next().is_some() => {}
                Err(cause) => {
                    let hint = format!(
                        "`dual doctor` checks the engine; to give containers the engine's own socket, add \
                         `shared = [\"{ENGINE_SOCKET}\"]` to .dual.toml and run `dual trust`"
                    );
                    return Err(Refusal::new(
                        502,
                        format!("cannot give the container the workspace's socket: {cause}"),
                        hint,
                    ));
                }
            }
        }
    }
}
