//! bollard, over connections that dual dials itself. That is what lets it follow docker contexts,
//! and take an exec's socket back once the engine has upgraded it.

use std::cell::OnceCell;
use std::io;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bollard::errors::Error;
use bollard::models::ContainerInspectResponse;
use bollard::{API_DEFAULT_VERSION, BollardRequest, Docker};
use http_body_util::BodyExt;
use hyper::body::{Bytes, Incoming};
use hyper::header::{HOST, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::runtime::{Builder, Runtime};

use super::endpoint::Endpoint;
use super::facts::Facts;
use super::version::{ApiVersion, Negotiated};
use crate::common::model::invocation::Invocation;
use crate::host::state::Home;
use crate::host::target::{Result, State, TargetError};

/// For requests that do no real work.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
/// For those that do, from the request to the end of the answer.
pub(super) const WORK_TIMEOUT: Duration = Duration::from_secs(300);

pub struct Engine {
    pub(super) docker: Docker,
    pub(super) connector: Arc<Connector>,
    pub(super) facts: OnceCell<Facts>,
    runtime: Runtime,
}

pub(super) struct Connector {
    pub endpoint: Endpoint,
    /// Known after the first answer.
    pub is_podman: AtomicBool,
    version: Negotiated,
}

impl Engine {
    /// Finds the engine. It is not asked anything yet.
    pub fn find(invocation: &Invocation) -> Result<Self> {
        let connector = Arc::new(Connector::new(invocation)?);
        let shared = Arc::clone(&connector);
        let transport = move |request: BollardRequest| {
            let connector = Arc::clone(&shared);
            async move { connector.send(request).await }
        };
        let docker = Docker::connect_with_custom_transport(
            transport,
            Some("http://docker"),
            WORK_TIMEOUT.as_secs(),
            API_DEFAULT_VERSION,
        );
        let failed = || TargetError::io("start the engine's client");
        let runtime = Builder::new_current_thread().enable_all().build().map_err(failed())?;
        Ok(Self {
            docker: docker.map_err(io::Error::other).map_err(failed())?,
            connector,
            facts: OnceCell::new(),
            runtime,
        })
    }

    /// The sockets at which this caller may have an engine.
    pub fn sockets(invocation: &Invocation) -> Vec<PathBuf> {
        super::endpoint::all_sockets(invocation)
    }

    pub fn is_local(&self) -> bool {
        self.connector.endpoint.is_local()
    }

    /// Whether anything takes a connection at its address. For an engine elsewhere that costs a login, so it counts
    /// as there.
    pub fn may_be_there(&self) -> bool {
        !self.is_local() || self.connector.endpoint.dial().is_ok()
    }

    pub fn address(&self) -> &str {
        &self.connector.endpoint.address
    }

    pub(super) fn run<T>(
        &self,
        work: impl Future<Output = std::result::Result<T, Error>>,
    ) -> std::result::Result<T, Error> {
        self.run_unbounded(async {
            tokio::time::timeout(WORK_TIMEOUT, work).await.unwrap_or(Err(Error::RequestTimeoutError))
        })
    }

    /// For work that bounds its own waits.
    pub(super) fn run_unbounded<T>(&self, work: impl Future<Output = T>) -> T {
        self.runtime.block_on(work)
    }

    pub(super) fn call<T>(
        &self,
        action: &'static str,
        work: impl Future<Output = std::result::Result<T, Error>>,
    ) -> Result<T> {
        self.run(work).map_err(|error| self.failure(action, &error))
    }

    /// As `call`, where it is no failure that the thing is not there.
    pub(super) fn call_if_there<T>(
        &self,
        action: &'static str,
        work: impl Future<Output = std::result::Result<T, Error>>,
    ) -> Result<Option<T>> {
        match self.run(work) {
            Err(error) if status(&error) == Some(404) => Ok(None),
            outcome => outcome.map(Some).map_err(|error| self.failure(action, &error)),
        }
    }

    pub(super) fn with_short_timeout(&self) -> Docker {
        self.docker.clone().with_timeout(REQUEST_TIMEOUT)
    }

    pub(super) fn inspect(&self, name: &str) -> Result<Option<ContainerInspectResponse>> {
        self.call_if_there("inspect the container", async {
            let mut container = self.connector.get(&format!("/containers/{name}/json")).await?;
            super::states::normalize(&mut container);
            Ok(serde_json::from_value(container)?)
        })
    }

    pub fn runs(&self, id: &str) -> Result<bool> {
        Ok(self.inspect(id)?.is_some_and(|found| super::container::state(&found) == State::Running))
    }

    pub(super) fn failure(&self, action: &'static str, error: &Error) -> TargetError {
        let address = self.address().to_string();
        let cause = |own: String| self.connector.endpoint.last_error().unwrap_or(own);
        let said = match error {
            Error::IOError { err } if err.kind() == io::ErrorKind::PermissionDenied => {
                return TargetError::EngineDenied { address, cause: cause(err.to_string()) };
            }
            Error::IOError { err } => return TargetError::NoEngine { address, cause: cause(err.to_string()) },
            Error::HyperResponseError { .. } | Error::RequestTimeoutError => {
                return TargetError::NoEngine { address, cause: cause(error.to_string()) };
            }
            Error::DockerResponseServerError { message, .. } | Error::DockerStreamError { error: message } => {
                message.clone()
            }
            _ => error.to_string(),
        };
        TargetError::Refused { action, cause: without_wrapping(&said) }
    }
}

/// The runtime's errors come wrapped in the name of every layer that they passed.
pub fn without_wrapping(said: &str) -> String {
    let cause = said.rsplit("container process: ").next().unwrap_or(said).replace("OCI runtime ", "");
    cause.trim().trim_end_matches(": unknown").into()
}

pub(super) fn status(error: &Error) -> Option<u16> {
    match error {
        Error::DockerResponseServerError { status_code, .. } => Some(*status_code),
        _ => None,
    }
}

impl Connector {
    pub fn new(invocation: &Invocation) -> Result<Self> {
        let endpoint = Endpoint::find(invocation)?;
        let version = Negotiated::load(Home::locate(invocation).ok().as_ref(), &endpoint.address);
        Ok(Self { endpoint, is_podman: AtomicBool::new(false), version })
    }

    /// A request that does not go through bollard.
    pub async fn ask(
        &self,
        request: BollardRequest,
        expected: StatusCode,
    ) -> std::result::Result<Response<Incoming>, Error> {
        let response = tokio::time::timeout(REQUEST_TIMEOUT, self.send(request))
            .await
            .map_err(|_| Error::RequestTimeoutError)??;
        let status = response.status();
        if status == expected {
            return Ok(response);
        }
        let body = tokio::time::timeout(REQUEST_TIMEOUT, response.into_body().collect()).await;
        let said = body.ok().and_then(|body| serde_json::from_slice::<Value>(&body.ok()?.to_bytes()).ok());
        let message = said.and_then(|said| said["message"].as_str().map(String::from));
        Err(Error::DockerResponseServerError {
            status_code: status.as_u16(),
            message: message.unwrap_or_else(|| format!("the engine answered {status}")),
        })
    }

    /// For an answer that bollard's types may refuse.
    pub async fn get(&self, path: &str) -> std::result::Result<Value, Error> {
        let response = self.ask(Request::get(path).body(bollard::body_full(Bytes::new()))?, StatusCode::OK).await?;
        let body = tokio::time::timeout(REQUEST_TIMEOUT, response.into_body().collect()).await;
        Ok(serde_json::from_slice(&body.map_err(|_| Error::RequestTimeoutError)??.to_bytes())?)
    }

    /// bollard leaves the version out of its paths. Only an engine that has never answered is asked for one.
    pub async fn send(&self, request: BollardRequest) -> std::result::Result<Response<Incoming>, Error> {
        let (head, body) = request.into_parts();
        let body = body.collect().await.map_err(io::Error::other)?.to_bytes();
        // A request that is made for another client has that client's.
        if head.uri.path().strip_prefix("/v").is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit())) {
            return self.exchange(head, body, None).await;
        }
        let version = match self.version.get() {
            Some(version) => version,
            None => self.negotiate().await?,
        };
        let response = self.exchange(head.clone(), body.clone(), version).await?;
        // An older engine may have taken the address. It has then refused the request without acting on it.
        if response.status() == StatusCode::BAD_REQUEST
            && version.is_some()
            && let now = self.negotiate().await?
            && now != version
        {
            return self.exchange(head, body, now).await;
        }
        ApiVersion::agreed(response.headers()).into_iter().for_each(|now| self.version.set(Some(now)));
        Ok(response)
    }

    async fn negotiate(&self) -> std::result::Result<Option<ApiVersion>, Error> {
        let (head, ()) = Request::get("/_ping").body(())?.into_parts();
        let version = ApiVersion::agreed(self.exchange(head, Bytes::new(), None).await?.headers());
        self.version.set(version);
        Ok(version)
    }

    /// One connection a request.
    async fn exchange(
        &self,
        mut head: Parts,
        body: Bytes,
        version: Option<ApiVersion>,
    ) -> std::result::Result<Response<Incoming>, Error> {
        // Reading and writing are the same for every kind of stream socket.
        let socket = UnixStream::from(self.endpoint.dial()?);
        socket.set_nonblocking(true)?;
        let socket = TokioIo::new(tokio::net::UnixStream::from_std(socket)?);
        // A plain write to a socket raises no SIGPIPE, but a vectored one would.
        let (mut sender, connection) =
            hyper::client::conn::http1::Builder::new().writev(false).handshake(socket).await?;
        #[expect(clippy::disallowed_methods, reason = "the request fails with the connection's error")]
        tokio::spawn(connection.with_upgrades());
        let path = head.uri.path_and_query().map_or("/", |path| path.as_str());
        head.uri = (version.map(ApiVersion::prefix).unwrap_or_default() + path).parse()?;
        head.headers.insert(HOST, HeaderValue::from_static("docker"));
        let response = sender.send_request(Request::from_parts(head, bollard::body_full(body))).await?;
        self.is_podman.fetch_or(response.headers().contains_key("libpod-api-version"), Ordering::Relaxed);
        Ok(response)
    }
}
