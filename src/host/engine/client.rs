//! Sends requests to the engine. Each gets a connection of its own, unless a connection costs a login.

use std::cell::Cell;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper::{Response, StatusCode};
use hyper_util::rt::TokioIo;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::net::UnixStream;

use super::endpoint::Endpoint;
use super::error::{EngineError, Result, without_wrapping};
use super::request::EngineRequest;
use super::{discovery, version};
use crate::common::model::invocation::Invocation;

/// A connection is used again only for this long, because it may die unnoticed, as while a laptop sleeps.
const MAX_IDLE: Duration = Duration::from_secs(2);

type Sender = SendRequest<Full<Bytes>>;

pub struct Client {
    pub endpoint: Endpoint,
    is_podman: Cell<bool>,
    /// The last connection through the docker CLI, and when it was used.
    kept: Cell<Option<(Sender, Instant)>>,
}

/// An answer with any status.
pub struct Reply {
    pub status: u16,
    /// `Null` if the answer has no body, or if the body is not JSON.
    pub body: Value,
}

impl Client {
    /// Finds the caller's engine, and asks it nothing yet.
    pub fn find(invocation: &Invocation) -> Result<Self> {
        Ok(Self { endpoint: discovery::find(invocation)?, is_podman: Cell::new(false), kept: Cell::new(None) })
    }

    /// The engine's unix socket, if dual reaches it through one.
    pub fn socket(&self) -> Option<&Path> {
        self.endpoint.socket()
    }

    /// It is known once the engine has answered a request.
    pub fn is_podman(&self) -> bool {
        self.is_podman.get()
    }

    /// A new connection, in non-blocking mode.
    pub async fn connect(&self) -> Result<OwnedFd> {
        self.endpoint.connect().await.map_err(|error| self.unreachable(error))
    }

    /// Reads the answer as JSON. An answer with a status of 400 or more is an error, here and in the next three methods.
    pub async fn json<T: DeserializeOwned>(&self, request: &EngineRequest) -> Result<T> {
        serde_json::from_slice(self.fetch(request).await?.body()).map_err(|cause| unreadable(request, cause))
    }

    /// Reads the whole answer.
    pub async fn fetch(&self, request: &EngineRequest) -> Result<Response<Bytes>> {
        let response = self.bounded(request, async { collect(self.send(request).await?).await }).await?;
        if is_failure(response.status()) { Err(refusal(request, &response)) } else { Ok(response) }
    }

    /// For work that reports its progress in lines of JSON, and its failure in the last line. The work may take any
    /// time, so long as the lines keep coming.
    pub async fn progress(&self, request: &EngineRequest, mut on_step: impl FnMut(&Value)) -> Result<()> {
        let mut body = self.open(request).await?.into_body();
        let mut unread: Vec<u8> = Vec::new();
        while let Some(piece) = self.bounded(request, next_piece(&mut body)).await? {
            unread.extend(piece);
            let mut steps = serde_json::Deserializer::from_slice(&unread).into_iter::<Value>();
            for step in &mut steps {
                let step = match step {
                    Err(cause) if cause.is_eof() => break,
                    step => step.map_err(|cause| unreadable(request, cause))?,
                };
                if let Some(message) = step["errorDetail"]["message"].as_str().or(step["error"].as_str()) {
                    return Err(EngineError::Refused { action: request.action, status: 200, cause: message.into() });
                }
                on_step(&step);
            }
            let read = steps.byte_offset();
            unread.drain(..read);
        }
        Ok(())
    }

    /// For a request after which the connection carries a command's streams. Returns the connection, and the bytes that
    /// have been read from it already.
    pub async fn take_over(&self, request: EngineRequest) -> Result<(OwnedFd, Vec<u8>)> {
        let request = request.header("Connection", "Upgrade").header("Upgrade", "tcp");
        let response = self.open(&request).await?;
        if response.status() != StatusCode::SWITCHING_PROTOCOLS {
            return Err(refusal(&request, &response.map(|_| Bytes::new())));
        }
        let upgrade = async {
            let upgraded = hyper::upgrade::on(response).await.map_err(io::Error::other)?;
            let Ok(parts) = upgraded.downcast::<TokioIo<UnixStream>>() else {
                return Err(io::Error::other("the connection was not given back"));
            };
            Ok((parts.io.into_inner().into_std()?.into(), parts.read_buf.to_vec()))
        };
        self.bounded(&request, upgrade).await
    }

    /// Sends a request whose target is escaped already, and leaves the answer's status to the caller.
    pub async fn ask(&self, method: &'static str, target: &str, body: Option<&Value>) -> Result<Reply> {
        let mut request = EngineRequest::with_target("ask the engine", method, target);
        if let Some(body) = body {
            request = request.json(body);
        }
        let response = self.bounded(&request, async { collect(self.send(&request).await?).await }).await?;
        let body = serde_json::from_slice(response.body()).unwrap_or_default();
        Ok(Reply { status: response.status().as_u16(), body })
    }

    /// `None` if the engine has nothing at the target.
    pub async fn get(&self, target: &str) -> Result<Option<Value>> {
        match self.ask("GET", target, None).await? {
            Reply { status: 200, body } if !body.is_null() => Ok(Some(body)),
            Reply { status: 400 | 404, .. } => Ok(None),
            reply => Err(reply.refusal("look at what the engine has")),
        }
    }

    /// Only a list counts as an answer here, so that a failure is never taken for an empty list.
    pub async fn list(&self, target: &str) -> Result<Vec<Value>> {
        let mut reply = self.ask("GET", target, None).await?;
        let is_ok = reply.status == 200;
        // Volumes come in an object, in which older engines have null for no volumes.
        let list = if reply.body.is_array() { Some(&mut reply.body) } else { reply.body.get_mut("Volumes") };
        match list.map(Value::take) {
            Some(Value::Array(entries)) if is_ok => Ok(entries),
            Some(Value::Null) if is_ok => Ok(Vec::new()),
            _ => Err(reply.refusal("list what the engine has")),
        }
    }

    /// Calls `on_change` when the engine starts its answer and for each piece of it. Returns when the answer ends.
    pub async fn follow(&self, target: &str, on_change: impl Fn()) -> Result<()> {
        let request = EngineRequest::with_target("follow the engine's events", "GET", target);
        let mut body = self.open(&request).await?.into_body();
        on_change();
        while let Ok(Some(_)) = next_piece(&mut body).await {
            on_change();
        }
        Ok(())
    }

    /// Returns when the head of a successful answer has come.
    async fn open(&self, request: &EngineRequest) -> Result<Response<Incoming>> {
        let response = self.bounded(request, self.send(request)).await?;
        if is_failure(response.status()) {
            return Err(refusal(request, &self.bounded(request, collect(response)).await?));
        }
        Ok(response)
    }

    /// Applies the request's time limit to a part of the exchange.
    async fn bounded<T>(&self, request: &EngineRequest, work: impl Future<Output = io::Result<T>>) -> Result<T> {
        let outcome = tokio::time::timeout(request.timeout, work).await.unwrap_or_else(|_| {
            let message = format!("it did not answer within {} seconds", request.timeout.as_secs());
            Err(io::Error::new(io::ErrorKind::TimedOut, message))
        });
        outcome.map_err(|error| self.unreachable(error))
    }

    /// What goes before a request's path, once the engine has answered a request.
    pub fn version_prefix(&self) -> String {
        version::remembered(&self.endpoint.address).unwrap_or_default()
    }

    /// Pings the engine for its version before the process's first request.
    async fn send(&self, request: &EngineRequest) -> io::Result<Response<Incoming>> {
        if version::is_in(&request.target) {
            return self.exchange(request, "").await;
        }
        let address = &self.endpoint.address;
        let prefix = match version::remembered(address) {
            Some(prefix) => prefix,
            None => {
                let ping = EngineRequest::new(request.action, "GET", "/_ping");
                let prefix = version::prefix(self.exchange(&ping, "").await?.headers());
                version::remember(address, &prefix);
                prefix
            }
        };
        self.exchange(request, &prefix).await
    }

    async fn exchange(&self, request: &EngineRequest, prefix: &str) -> io::Result<Response<Incoming>> {
        let mut head = hyper::Request::builder().method(request.method).uri(format!("{prefix}{}", request.target));
        for (name, value) in &request.headers {
            head = head.header(*name, value);
        }
        let message = head.header("Host", "docker").body(Full::new(request.body.clone())).map_err(io::Error::other)?;
        let mut sender = match self.idle_connection().await {
            Some(sender) => sender,
            None => self.new_connection().await?,
        };
        let response = sender.send_request(message).await.map_err(io::Error::other)?;
        if self.endpoint.needs_cli() {
            self.kept.set(Some((sender, Instant::now())));
        }
        if response.headers().contains_key("libpod-api-version") {
            self.is_podman.set(true);
        }
        Ok(response)
    }

    /// The kept connection, if it is still open and its last answer has been read.
    async fn idle_connection(&self) -> Option<Sender> {
        let (sender, last_used) = self.kept.take()?;
        // The connection's task runs only while the runtime does, so it must get a turn to notice either.
        tokio::task::yield_now().await;
        (sender.is_ready() && last_used.elapsed() < MAX_IDLE).then_some(sender)
    }

    async fn new_connection(&self) -> io::Result<Sender> {
        // Reading and writing are the same for every kind of stream socket.
        let socket = TokioIo::new(UnixStream::from_std(self.endpoint.connect().await?.into())?);
        // A plain write to a socket raises no SIGPIPE, but a vectored write would.
        let (sender, connection) =
            http1::Builder::new().writev(false).handshake(socket).await.map_err(io::Error::other)?;
        #[expect(clippy::disallowed_methods, reason = "the request fails with the connection's error")]
        tokio::spawn(connection.with_upgrades());
        Ok(sender)
    }

    fn unreachable(&self, error: io::Error) -> EngineError {
        let address = self.endpoint.address.clone();
        version::forget(&address);
        let cause = self.endpoint.last_error().unwrap_or_else(|| error.to_string());
        if error.kind() == io::ErrorKind::PermissionDenied {
            EngineError::PermissionDenied { address, cause }
        } else {
            EngineError::Unreachable { address, cause }
        }
    }
}

impl Reply {
    /// The error for an answer that the caller did not expect.
    pub fn refusal(&self, action: &'static str) -> EngineError {
        let cause = match self.body["message"].as_str() {
            Some(message) => without_wrapping(message),
            None if self.status == 200 => "the engine's answer cannot be read".into(),
            None => format!("the engine answered {}", self.status),
        };
        EngineError::Refused { action, status: self.status, cause }
    }
}

fn is_failure(status: StatusCode) -> bool {
    // A 304 says that a container is in the wanted state already. Any other redirect was not acted on.
    status.as_u16() >= 300 && status != StatusCode::NOT_MODIFIED
}

fn refusal(request: &EngineRequest, response: &Response<Bytes>) -> EngineError {
    let text = String::from_utf8_lossy(response.body());
    let body = match serde_json::from_str(&text) {
        Ok(body) => body,
        Err(_) if text.trim().is_empty() => Value::Null,
        // A proxy in front of the engine may answer in plain text.
        Err(_) => serde_json::json!({ "message": format!("{text:.500}") }),
    };
    Reply { status: response.status().as_u16(), body }.refusal(request.action)
}

fn unreadable(request: &EngineRequest, cause: serde_json::Error) -> EngineError {
    let cause = format!("the engine's answer cannot be read: {cause}");
    EngineError::Refused { action: request.action, status: 200, cause }
}

async fn collect(response: Response<Incoming>) -> io::Result<Response<Bytes>> {
    let (head, body) = response.into_parts();
    Ok(Response::from_parts(head, body.collect().await.map_err(io::Error::other)?.to_bytes()))
}

/// `None` at the end of the body.
async fn next_piece(body: &mut Incoming) -> io::Result<Option<Bytes>> {
    let frame = body.frame().await.transpose().map_err(io::Error::other)?;
    Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
    use tokio::net::UnixListener;

    use super::*;
    use crate::common::proto::link;

    /// Runs `work` against an engine that gives every request this answer, one byte at a time.
    fn with_answer<T>(status: u16, body: &str, work: impl AsyncFnOnce(&Client) -> T) -> T {
        let directory = tempfile::tempdir().unwrap();
        let socket = directory.path().join("engine");
        let environment = vec![("DOCKER_HOST".into(), format!("unix://{}", socket.display()).into())];
        let client = Client::find(&Invocation { environment, ..Default::default() }).unwrap();
        let response = format!("HTTP/1.1 {status} -\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        let serve = async |listener: UnixListener| loop {
            let mut lines = BufReader::new(listener.accept().await.unwrap().0).lines();
            while lines.next_line().await.unwrap().is_some_and(|line| !line.is_empty()) {}
            for byte in response.bytes() {
                let _ = lines.get_mut().write_all(&[byte]).await;
                tokio::task::yield_now().await;
            }
        };
        let both = async {
            let listener = UnixListener::bind(&socket).unwrap();
            tokio::select! {
                _ = serve(listener) => unreachable!(),
                outcome = work(&client) => outcome,
            }
        };
        link::block_on(both).unwrap()
    }

    #[test]
    fn a_failure_is_never_an_empty_list() {
        for (status, body, expected) in [
            (200, "[{}]", Some(1)),
            (200, r#"{"Volumes": null}"#, Some(0)),
            (200, "[{", None),
            (200, "{}", None),
            (400, "[]", None),
            (404, "", None),
        ] {
            let listed = with_answer(status, body, async |client| client.list("/volumes").await);
            assert_eq!(listed.ok().map(|list| list.len()), expected, "{status} {body}");
        }
    }

    #[test]
    fn work_that_fails_after_a_good_status_is_an_error() {
        let request = EngineRequest::new("pull", "POST", "/images/create");
        for (status, body, steps, expected) in [
            (200, "{\"id\":\"a\"}\r\n{\"id\":\"b\"}", 2, Ok(())),
            (200, "{\"id\":\"a\"}\n{\"errorDetail\":{\"message\":\"full\"}}\n", 1, Err("cannot pull: full")),
            (404, "{\"message\":\"no image\"}", 0, Err("cannot pull: no image")),
            (502, "bad gateway\n", 0, Err("cannot pull: bad gateway")),
            (301, "", 0, Err("cannot pull: the engine answered 301")),
        ] {
            let mut seen = 0;
            let outcome = with_answer(status, body, async |client| client.progress(&request, |_| seen += 1).await);
            assert_eq!((seen, outcome.map_err(|error| error.to_string())), (steps, expected.map_err(String::from)));
        }
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn an_engine_that_accepts_nothing_does_not_block_the_runtime() {
        let directory = tempfile::tempdir().unwrap();
        let socket = directory.path().join("engine");
        let listener = std::os::unix::net::UnixListener::bind(&socket).unwrap();
        rustix::net::listen(&listener, 0).unwrap();
        let _fills_the_backlog = std::os::unix::net::UnixStream::connect(&socket).unwrap();
        let environment = vec![("DOCKER_HOST".into(), format!("unix://{}", socket.display()).into())];
        let client = Client::find(&Invocation { environment, ..Default::default() }).unwrap();
        let request = EngineRequest::new("look", "GET", "/info").within(Duration::from_millis(50));
        let error = link::block_on(client.fetch(&request)).unwrap().unwrap_err();
        assert!(error.to_string().contains("did not answer"), "{error}");
    }
}
