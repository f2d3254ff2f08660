//! The engine's API as bare requests and JSON, for a caller that has a runtime of its own.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::header::CONTENT_TYPE;
use hyper::{Request, Response};
use serde_json::Value;

use super::client::{Connector, WORK_TIMEOUT};
use crate::common::model::invocation::Invocation;
use crate::host::target::{Result, TargetError};

pub struct Api(Connector);

pub struct Reply {
    pub status: u16,
    /// `Null` if it has none, or is not JSON.
    pub body: Value,
}

impl Api {
    pub fn find(invocation: &Invocation) -> Result<Self> {
        Connector::new(invocation).map(Self)
    }

    pub fn is_on_this_machine(&self) -> bool {
        self.0.endpoint.is_on_this_machine()
    }

    pub fn socket(&self) -> Option<&Path> {
        self.0.endpoint.address.strip_prefix("unix://").map(Path::new)
    }

    pub fn dial(&self) -> Result<OwnedFd> {
        self.0.endpoint.dial().map_err(|error| self.unreachable(error))
    }

    /// `None` if the engine has no such thing.
    pub async fn get(&self, target: &str) -> Result<Option<Value>> {
        match self.ask("GET", target, None).await? {
            Reply { status: 200, body } if !body.is_null() => Ok(Some(body)),
            Reply { status: 400 | 404, .. } => Ok(None),
            reply => Err(reply.refusal("look at what the engine has")),
        }
    }

    /// Only a list counts as an answer here, so that a failure is never taken for an empty one.
    pub async fn list(&self, target: &str) -> Result<Vec<Value>> {
        let mut reply = self.ask("GET", target, None).await?;
        let is_ok = reply.status == 200;
        // Volumes come in an object, in which older engines have null for none.
        let list = if reply.body.is_array() { Some(&mut reply.body) } else { reply.body.get_mut("Volumes") };
        match list.map(Value::take) {
            Some(Value::Array(entries)) if is_ok => Ok(entries),
            Some(Value::Null) if is_ok => Ok(Vec::new()),
            _ => Err(reply.refusal("list what the engine has")),
        }
    }

    pub async fn ask(&self, method: &str, target: &str, body: Option<&Value>) -> Result<Reply> {
        let exchange = async {
            let response = self.send(method, target, body).await?;
            let status = response.status().as_u16();
            let bytes = response.into_body().collect().await.map_err(io::Error::other)?.to_bytes();
            io::Result::Ok(Reply { status, body: serde_json::from_slice(&bytes).unwrap_or_default() })
        };
        let answered = tokio::time::timeout(WORK_TIMEOUT, exchange).await;
        answered.unwrap_or_else(|late| Err(late.into())).map_err(|error| self.unreachable(error))
    }

    /// Calls `on_change` once the engine has answered, and for each piece of the answer, until it ends.
    pub async fn follow(&self, target: &str, on_change: impl Fn()) -> Result<()> {
        let mut body = self.send("GET", target, None).await.map_err(|error| self.unreachable(error))?.into_body();
        on_change();
        while let Some(Ok(_)) = body.frame().await {
            on_change();
        }
        Ok(())
    }

    async fn send(&self, method: &str, target: &str, body: Option<&Value>) -> io::Result<Response<Incoming>> {
        let bytes = Bytes::from(body.map(Value::to_string).unwrap_or_default());
        let request = Request::builder().method(method).uri(target).header(CONTENT_TYPE, "application/json");
        self.0.send(request.body(bollard::body_full(bytes)).map_err(io::Error::other)?).await.map_err(io::Error::other)
    }

    fn unreachable(&self, error: io::Error) -> TargetError {
        let endpoint = &self.0.endpoint;
        TargetError::NoEngine {
            address: endpoint.address.clone(),
            cause: endpoint.last_error().unwrap_or_else(|| error.to_string()),
        }
    }
}

impl Reply {
    pub fn refusal(&self, action: &'static str) -> TargetError {
        let cause = match self.body["message"].as_str() {
            Some(message) => message.into(),
            None if self.status == 200 => "the engine's answer cannot be read".into(),
            None => format!("the engine answered {}", self.status),
        };
        TargetError::Refused { action, cause }
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
    use tokio::net::UnixListener;

    use super::*;
    use crate::common::proto::link;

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
            let directory = tempfile::tempdir().unwrap();
            let socket = directory.path().join("engine");
            let environment = vec![
                ("DOCKER_HOST".into(), format!("unix://{}", socket.display()).into()),
                ("DUAL_HOME".into(), directory.path().into()),
            ];
            let api = Api::find(&Invocation { environment, ..Default::default() }).unwrap();
            let listed = link::block_on(async {
                let listener = UnixListener::bind(&socket).unwrap();
                let answer = async {
                    let mut lines = BufReader::new(listener.accept().await.unwrap().0).lines();
                    while lines.next_line().await.unwrap().is_some_and(|line| !line.is_empty()) {}
                    let response = format!("HTTP/1.1 {status} -\r\nContent-Length: {}\r\n\r\n{body}", body.len());
                    lines.get_mut().write_all(response.as_bytes()).await.unwrap();
                };
                tokio::join!(api.list("/v1.41/volumes"), answer).0
            });
            assert_eq!(listed.unwrap().ok().map(|list| list.len()), expected, "{status} {body}");
        }
    }
}
