//! A proxy between one client and the engine. It applies the guard to each request, and under `docker = "own"` puts
//! the workspace's names and label in the request. Everything else passes unchanged.

mod body;
mod connection;
mod create;
mod engine_socket;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod guard;
mod images;
mod lines;
mod lists;
mod mounts;
mod networks;
mod ports;
mod request;
mod stack_view;
mod subnets;
mod volumes;

use std::path::PathBuf;
use std::rc::Rc;

use serde_json::{Value, json};

use self::request::ClientRequest;
use super::DockerError;
use super::names::Use;
use super::network::host_name::ADDRESS;
use super::owner::{OWNER, Owner};
use super::ports::PORTS;
use super::writers::Writers;
use crate::common::model::logs::OrLog;
use crate::common::model::report::{self, Failure};
use crate::host::engine::{EngineRequest, Reply};
use crate::host::policy::socket::Client;
use crate::host::state::audit::Allowance;
use crate::host::state::claims::Kind;
use crate::host::state::lock::Lock;
use crate::host::target::docker::socket_container;

pub struct Proxy {
    pub owner: Owner,
    /// The workspace has `docker = "own"`, and not `"shared"`.
    pub is_own: bool,
    pub client: Client,
    /// The client is compose, and was given the engine's names already.
    pub keeps_names: bool,
    /// The engine's tags that compose's builds use or set.
    pub build_tags: Vec<String>,
    /// Pairs of a path as the client sees it, and the same path as the engine sees it.
    pub host_paths: Vec<(PathBuf, PathBuf)>,
    pub refusals: Rc<Allowance>,
}

enum Action {
    Forward,
    Start(Starting),
    /// Forward it, and leave the siblings' events out of the answer.
    Events(lists::Selection, stack_view::Hidden),
    /// Forward it, and give the tags back that were swapped for it.
    Transfer(images::Transfer),
    /// Forward it, and claim the tags that it sets.
    Load,
    /// Forward it, and have a publisher drop what the removed containers have left.
    Remove,
    Answer(Reply),
}

/// A container that a request starts, or moves between networks. Its ports and names must answer by the time that the
/// client hears of it.
#[derive(Default)]
struct Starting {
    container: String,
    /// Keeps other checkouts from starting a container on the same files until this container has started.
    files_lock: Option<Lock>,
    /// Keeps any other container from starting on the same fixed ports until this container's ports answer.
    ports_lock: Option<Lock>,
}

/// The answer to a request that is not sent to the engine.
struct Refusal {
    status: u16,
    failure: Failure,
}

type Reviewed<T> = Result<T, Refusal>;

impl Refusal {
    fn new(status: u16, message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { status, failure: Failure::new(message).hint(hint) }
    }

    /// A client takes a 404 to a request for a container to mean that it should pull the image, and shows no message.
    fn of_create(error: DockerError) -> Self {
        let refusal = Self::from(error);
        Self { status: if refusal.status == 404 { 409 } else { refusal.status }, ..refusal }
    }

    fn reply(&self) -> Reply {
        Reply { status: self.status, body: json!({ "message": self.failure.text().trim_end() }) }
    }
}

impl<E: Into<DockerError>> From<E> for Refusal {
    fn from(error: E) -> Self {
        let error: DockerError = error.into();
        let status = match error {
            DockerError::Refused(_) => 403,
            DockerError::Absent(_) => 404,
            _ => 502,
        };
        Self { status, failure: error.into() }
    }
}

impl Proxy {
    /// For a subcommand that starts the workspace's own containers. The proxy checks a start's ports and files against the
    /// siblings', and has the ports answer afterwards.
    pub fn for_dual(owner: Owner) -> Self {
        let (build_tags, host_paths, refusals) = Default::default();
        Self { owner, is_own: true, client: Client::OwnLine, keeps_names: true, build_tags, host_paths, refusals }
    }

    /// Does what a client's request to start the container would, but waits for no copy.
    pub async fn start_container(&self, id: &str) -> super::Result<()> {
        let _locks = self.start(id, false).await.map_err(|refusal| DockerError::Refused(refusal.failure))?;
        self.owner
            .api
            .fetch(&EngineRequest::new("start the container", "POST", &format!("/containers/{id}/start")))
            .await?;
        self.publish_ports(id).await.or_log("publish a container's ports");
        Ok(())
    }

    /// Whether `review` needs the body. Any other body is streamed.
    fn reads_body(&self, request: &ClientRequest) -> bool {
        request.method == "POST"
            && match request.target.words()[..] {
                ["containers", "create"] => true,
                ["networks" | "volumes", "create"] | ["networks", _, "connect" | "disconnect"] => self.is_own,
                _ => request.target.has_class_in_body(),
            }
    }

    async fn review(&self, request: &mut ClientRequest) -> Reviewed<Action> {
        if self.is_own && !self.keeps_names {
            self.resolve_names(request).await?;
        }
        if self.is_own {
            self.resolve_images(request).await?;
        }
        if self.client == Client::Stack
            && let Some(answer) = self.hide_siblings(request).await?
        {
            return Ok(answer);
        }
        self.guard(request).await?;
        self.await_copies(request).await?;
        let segments = request.target.segments.clone();
        match (request.method.as_str(), &segments.iter().map(String::as_str).collect::<Vec<&str>>()[..]) {
            ("POST", ["containers", "create"]) => self.create_container(request).await,
            _ if !self.is_own => Ok(Action::Forward),
            ("POST", ["networks", "create"]) => {
                let action = self.create_named(Kind::Network, request).await?;
                if matches!(&action, Action::Answer(reply) if reply.status >= 400) {
                    self.explain_refused_network(&request.json()?).await?;
                }
                Ok(action)
            }
            ("POST", ["volumes", "create"]) => self.create_named(Kind::Volume, request).await,
            ("POST", ["networks", _, verb @ ("connect" | "disconnect")]) => {
                self.connect(request, *verb == "connect").await
            }
            ("POST", ["containers", name, verb @ ("start" | "restart")]) => self.start(name, *verb == "restart").await,
            ("POST", ["networks", "prune"]) => {
                self.release_stopped_networks().await?;
                self.limit_prune("networks", request)
            }
            ("DELETE", ["networks", _]) => self.release_stopped_networks().await,
            ("GET", ["networks", _, ..]) => Ok(self.release_networks().await),
            ("DELETE", ["containers", _]) if self.has_leftovers().await? => Ok(Action::Remove),
            ("POST", ["containers", "prune"]) if self.has_leftovers().await? => {
                self.limit_prune("containers", request).map(|_| Action::Remove)
            }
            ("POST", [kind, "prune"]) => self.limit_prune(kind, request),
            ("POST", ["commit"]) => {
                // The labels are cleared, because otherwise every container of that image would count as this workspace's.
                let cleared = format!(r#"LABEL {OWNER}="" {PORTS}="" {ADDRESS}="""#);
                let changes = request.target.values("changes").into_iter().chain([cleared]);
                request.target.set("changes", changes.collect::<Vec<String>>());
                Ok(Action::Forward)
            }
            (_, ["images", .., "create" | "get" | "load" | "push"]) => self.review_image(request).await,
            ("POST", ["build" | "grpc"]) => self.build(request).await,
            ("POST", ["session"]) => self.start_session(request).await,
            ("GET", ["volumes", _]) if self.keeps_names => self.volume_without_duals_labels(request).await,
            ("GET", ["containers", _, "json"]) if self.keeps_names => self.container_with_true_health(request).await,
            _ if self.keeps_names => Ok(Action::Forward),
            ("GET", ["containers", "json"]) => self.list(Kind::Container, request).await,
            ("GET", ["networks"]) => self.list(Kind::Network, request).await,
            ("GET", ["volumes"]) => self.list(Kind::Volume, request).await,
            ("GET", ["images", "json"]) => self.list(Kind::Image, request).await,
            ("GET", ["events"]) => self.events(request).await,
            _ => Ok(Action::Forward),
        }
    }

    async fn start(&self, name: &str, restarts: bool) -> Reviewed<Action> {
        let mut starting = Starting { container: name.into(), ..Starting::default() };
        if let Some(found) = self.owner.inspect(Kind::Container, name).await?
            && (restarts || found.details["State"]["Running"] != true)
        {
            starting.ports_lock = self.check_ports(&found).await?;
            self.prepare_socket(&found).await?;
            // The container may call the workspace as soon as it starts.
            self.announce(&found).await.or_log("prepare a container's networks");
            starting.files_lock = Writers::of_holder(&self.owner, &found)?.admit(&found).await?;
        }
        Ok(Action::Start(starting))
    }

    /// Replaces the names in the request's path and query with the engine's names for this workspace's things.
    async fn resolve_names(&self, request: &mut ClientRequest) -> Reviewed<()> {
        let (owner, target) = (&self.owner, &mut request.target);
        let kind = match target.words()[..] {
            ["containers" | "networks" | "volumes", "json" | "create" | "prune"] => return Ok(()),
            ["containers", _, ..] => Kind::Container,
            ["networks", _, ..] => Kind::Network,
            ["volumes", _, ..] => Kind::Volume,
            ["commit"] if let Some(name) = target.values("container").first() => {
                target.set("container", [owner.refer(Kind::Container, name).await?]);
                return Ok(());
            }
            _ => return Ok(()),
        };
        target.segments[1] = owner.refer(kind, &target.segments[1]).await?;
        if let (["containers", _, "rename"], Some(name)) = (&target.words()[..], target.values("name").first()) {
            target.set("name", [owner.resolve(Kind::Container, name, Use::Make).await?]);
        }
        Ok(())
    }

    /// Replaces the name in a field of a body with the engine's name, if the field has one.
    async fn resolve_field(&self, value: Option<&mut Value>, kind: Kind, usage: Use) -> Reviewed<()> {
        if let Some(Value::String(name)) = value {
            *name = self.owner.resolve(kind, name, usage).await?;
        }
        Ok(())
    }

    /// Whether stopped containers have ports or a socket that no publisher watches, as after `dual down`.
    async fn has_leftovers(&self) -> Reviewed<bool> {
        let dir = self.owner.dir();
        Ok(!dir.publisher_marker().exists()
            && (dir.stack_ports().exists()
                || self.owner.inspect(Kind::Volume, &socket_container::name(&dir)).await?.is_some()))
    }

    /// Has the publisher take up the ports and networks of a container that has just started. The caller only logs a
    /// failure, because the container runs in any case.
    async fn publish_ports(&self, container: &str) -> report::Result<()> {
        let Some(found) = self.owner.inspect(Kind::Container, container).await? else { return Ok(()) };
        self.announce(&found).await
    }
}
