//! A request's head, as it is read and as it is written again. No I/O happens here.

use std::fs::File;

use httparse::{EMPTY_HEADER, Status};
use serde_json::Value;

use super::{Refusal, Reviewed};
use crate::host::http::message::{Body, Kind, MAX_HEADERS, values};
use crate::host::policy::api::Target;
use crate::host::state::lock::Lock;

/// A build's head has the logins to every registry.
const MAX_HEAD: usize = 1 << 20;
/// The limit for a body that the proxy must read. Any other body is streamed.
pub const MAX_BODY: usize = 4 << 20;
const USE_HTTP_1: &str = "send HTTP/1.1, as docker's own clients do";

#[derive(Debug)]
pub struct ClientRequest {
    pub method: String,
    pub target: Target,
    minor_version: u8,
    /// All headers except those that give the body's length.
    headers: Vec<(String, Vec<u8>)>,
    /// What is still to come from the client.
    pub body: Body,
    /// The body, once it has been read.
    pub content: Option<Vec<u8>>,
    /// The body, if it has been read into a file instead, and that file's length.
    pub file: Option<(File, u64)>,
    /// These keep the tags that the request uses or sets from being swapped until it has been answered.
    pub tag_locks: Vec<Lock>,
}

pub fn malformed(why: impl std::fmt::Display) -> Refusal {
    Refusal::new(400, format!("the request cannot be read: {why}"), USE_HTTP_1)
}

pub fn too_large() -> Refusal {
    Refusal::new(
        413,
        "the request's body is larger than the limit of 4 MiB",
        "put large values in a file, and mount that",
    )
}

impl ClientRequest {
    /// Returns the request and the length of its head, or `None` until the head is whole. A request is refused if the
    /// engine could take its body to end elsewhere, because the rest would then be a request that was never judged.
    pub fn parse(bytes: &[u8]) -> Reviewed<Option<(Self, usize)>> {
        // The engine serves its whole API over HTTP/2, where the proxy could judge nothing. A client that gets an answer in
        // HTTP/1.1 takes the engine for an older one, and builds through `/grpc`.
        if bytes.starts_with(b"PRI * HTTP/2") {
            return Err(Refusal::new(505, "the guarded socket does not take HTTP/2", USE_HTTP_1));
        }
        let mut headers = [EMPTY_HEADER; MAX_HEADERS];
        let mut parsed = httparse::Request::new(&mut headers);
        let length = match parsed.parse(&bytes[..bytes.len().min(MAX_HEAD)]).map_err(malformed)? {
            Status::Complete(length) => length,
            Status::Partial if bytes.len() < MAX_HEAD => return Ok(None),
            Status::Partial => {
                let hint = "shorten its headers; a build's have every login, which `docker logout REGISTRY` removes";
                return Err(Refusal::new(431, "the request's head is larger than the limit of 1 MiB", hint));
            }
        };
        let minor_version = parsed.version.unwrap_or_default();
        let [lengths, codings]: [Vec<&str>; 2] =
            FRAMING.map(|name| values(parsed.headers, name).map(str::trim).collect());
        let body = match (&lengths[..], &codings[..]) {
            ([], []) => Some(Body::Length(0)),
            ([length], []) if !length.starts_with('+') => length.parse().ok().map(Body::Length),
            ([], [coding]) if minor_version == 1 && coding.eq_ignore_ascii_case("chunked") => Some(Body::Chunked),
            _ => None,
        };
        let kept =
            parsed.headers.iter().filter(|header| !FRAMING.iter().any(|name| name.eq_ignore_ascii_case(header.name)));
        let request = Self {
            method: parsed.method.unwrap_or_default().into(),
            target: Target::parse(parsed.path.unwrap_or_default()),
            minor_version,
            headers: kept.map(|header| (header.name.into(), header.value.into())).collect(),
            body: body.ok_or_else(|| malformed("it does not give its body one length"))?,
            content: None,
            file: None,
            tag_locks: Vec::new(),
        };
        Ok(Some((request, length)))
    }

    fn has(&self, name: &str, word: &str) -> bool {
        let mut named = self.headers.iter().filter(|(known, _)| known.eq_ignore_ascii_case(name));
        named.any(|(_, value)| String::from_utf8_lossy(value).to_lowercase().contains(word))
    }

    /// Removes the header if its value has the word, and says whether it did.
    pub fn remove_header(&mut self, name: &str, word: &str) -> bool {
        let had = self.has(name, word);
        self.headers.retain(|(known, _)| !had || !known.eq_ignore_ascii_case(name));
        had
    }

    pub fn is_last(&self) -> bool {
        self.minor_version == 0 || self.has("connection", "close")
    }

    pub fn kind(&self) -> Kind {
        if self.method == "HEAD" { Kind::Head } else { Kind::Plain }
    }

    pub fn json(&self) -> Reviewed<Value> {
        let body: Value = serde_json::from_slice(self.content.as_deref().unwrap_or_default()).map_err(malformed)?;
        if body.is_object() { Ok(body) } else { Err(malformed("its body is not a JSON object")) }
    }

    pub fn set_json(&mut self, body: &Value) {
        self.content = Some(body.to_string().into());
    }

    /// The head, and the body if it has been read.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = format!("{} {} HTTP/1.{}\r\n", self.method, self.target, self.minor_version).into_bytes();
        for (name, value) in &self.headers {
            bytes.extend([name.as_bytes(), b": ", value, b"\r\n"].concat());
        }
        let body = self.file.as_ref().map_or(self.body, |(_, length)| Body::Length(*length));
        bytes.extend(match (&self.content, body) {
            (Some(content), _) => [format!("Content-Length: {}\r\n\r\n", content.len()).as_bytes(), content].concat(),
            (None, Body::Length(length)) => format!("Content-Length: {length}\r\n\r\n").into(),
            (None, _) => "Transfer-Encoding: chunked\r\n\r\n".into(),
        });
        bytes
    }
}

const FRAMING: [&str; 2] = ["content-length", "transfer-encoding"];

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_body_has_one_length_or_the_request_is_refused() {
        for (version, headers, body) in [
            (1, "", Some(Body::Length(0))),
            (1, "content-LENGTH: 12\r\n", Some(Body::Length(12))),
            (1, "Transfer-Encoding: Chunked\r\n", Some(Body::Chunked)),
            (0, "Transfer-Encoding: chunked\r\n", None),
            (1, "Transfer-Encoding: gzip, chunked\r\n", None),
            (1, "Transfer-Encoding: chunked\r\nContent-Length: 1\r\n", None),
            (1, "Content-Length: 1\r\nContent-Length: 2\r\n", None),
            (1, "Content-Length: +1\r\n", None),
            (1, "Content-Length : 1\r\n", None),
        ] {
            let parsed = ClientRequest::parse(format!("POST /build HTTP/1.{version}\r\n{headers}\r\n").as_bytes());
            assert_eq!(parsed.ok().flatten().map(|(request, _)| request.body), body, "{headers}");
        }
    }

    #[test]
    fn no_part_of_an_http_2_connection_is_taken_for_a_request() {
        let sent = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
        for length in 0..=sent.len() {
            let outcome = ClientRequest::parse(&sent[..length]).map(|whole| whole.is_some()).map_err(|it| it.status);
            assert_eq!(outcome, if length < "PRI * HTTP/2".len() { Ok(false) } else { Err(505) }, "{length}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn the_engine_gets_the_request_that_was_judged(path in "(/|//|/v1[.]4|/libpod|containers|stop|db|%2[fFeE5]|%3f|%0d%0a|%20|\\.\\.|#|\\?|&v=1){1,12}") {
            let read = |bytes: &[u8]| ClientRequest::parse(bytes).ok().flatten().unwrap().0;
            let first = read(format!("POST {path} HTTP/1.1\r\n\r\n").as_bytes());
            prop_assert_eq!(read(&first.to_bytes()).target, first.target);
        }
    }
}
