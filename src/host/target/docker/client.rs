//! bollard, over connections that dual dials itself. That is what lets it follow docker contexts,
//! and take an exec's socket back once the engine has upgraded it.

use std::cell::OnceCell;
use std::io;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bollard::errors::Error;
use bollard::models::ContainerInspectResponse;
use bollard::{API_DEFAULT_VERSION, BollardRequest, Docker};
use hyper::body::Incoming;
use hyper::header::{HOST, HeaderValue};
use hyper::{Response, StatusCode, Uri};
use hyper_util::rt::TokioIo;
use tokio::runtime::{Builder, Runtime};

use super::endpoint::Endpoint;
use super::facts::Facts;
use crate::common::model::invocation::Invocation;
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
}

impl Engine {
    /// Finds the engine. It is not asked anything yet.
    pub fn find(invocation: &Invocation) -> Result<Self> {
        let connector =
            Arc::new(Connector { endpoint: Endpoint::find(invocation)?, is_podman: AtomicBool::new(false) });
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
        self.call_if_there("inspect the container", self.with_short_timeout().inspect_container(name, None))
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
    /// A request that does not go through bollard.
    pub async fn ask(
        &self,
        request: BollardRequest,
        expected: StatusCode,
    ) -> std::result::Result<Response<Incoming>, Error> {
        let response = tokio::time::timeout(REQUEST_TIMEOUT, self.send(request))
            .await
            .map_err(|_| Error::RequestTimeoutError)??;
        match response.status() {
            status if status == expected => Ok(response),
            status => Err(Error::DockerResponseServerError {
                status_code: status.as_u16(),
                message: format!("the engine answered {status}"),
            }),
        }
    }

    /// One connection a request. No version is sent, as no one version suits every engine.
    pub async fn send(&self, mut request: BollardRequest) -> std::result::Result<Response<Incoming>, Error> {
        // Reading and writing are the same for every kind of stream socket.
        let socket = UnixStream::from(self.endpoint.dial()?);
        socket.set_nonblocking(true)?;
        let socket = TokioIo::new(tokio::net::UnixStream::from_std(socket)?);
        // A plain write to a socket raises no SIGPIPE, but a vectored one would.
        let (mut sender, connection) =
            hyper::client::conn::http1::Builder::new().writev(false).handshake(socket).await?;
        tokio::spawn(connection.with_upgrades());
        *request.uri_mut() = request.uri().path_and_query().cloned().map(Uri::from).unwrap_or_default();
        request.headers_mut().insert(HOST, HeaderValue::from_static("docker"));
        let response = sender.send_request(request).await?;
        self.is_podman.fetch_or(response.headers().contains_key("libpod-api-version"), Ordering::Relaxed);
        Ok(response)
    }
}
