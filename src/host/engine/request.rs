//! One request to the engine's API. No I/O happens here.

use std::time::Duration;

use bytes::Bytes;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde_json::json;

/// The time limit of a request that only looks something up.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(20);
/// The time limit of any other request.
const WORK_TIMEOUT: Duration = Duration::from_secs(300);
/// An image's name goes into a path with its slashes and colons as they are.
const ESCAPED_IN_PATH: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b':').remove(b'@').remove(b'.').remove(b'-').remove(b'_');

#[derive(Debug, Clone)]
pub struct EngineRequest {
    /// What the request is for, in words that follow "cannot" in an error.
    pub(super) action: &'static str,
    pub(super) method: &'static str,
    /// The path and the query, escaped.
    pub(super) target: String,
    pub(super) headers: Vec<(&'static str, String)>,
    pub(super) body: Bytes,
    /// It covers the whole exchange. For an answer that is streamed, it covers each piece.
    pub(super) timeout: Duration,
}

impl EngineRequest {
    pub fn new(action: &'static str, method: &'static str, path: &str) -> Self {
        Self::with_target(action, method, &utf8_percent_encode(path, ESCAPED_IN_PATH).to_string())
    }

    /// For a target that is escaped already, and may have a query.
    pub(super) fn with_target(action: &'static str, method: &'static str, target: &str) -> Self {
        Self { action, method, target: target.into(), headers: Vec::new(), body: Bytes::new(), timeout: WORK_TIMEOUT }
    }

    pub fn query(mut self, name: &str, value: impl ToString) -> Self {
        let separator = if self.target.contains('?') { '&' } else { '?' };
        self.target += &format!("{separator}{name}=");
        self.target.extend(form_urlencoded::byte_serialize(value.to_string().as_bytes()));
        self
    }

    /// Limits a list to the things that match the filter.
    pub fn filter(self, name: &str, values: &[String]) -> Self {
        self.query("filters", json!({ name: values }))
    }

    pub fn header(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.headers.push((name, value.into()));
        self
    }

    pub fn json(self, body: &impl Serialize) -> Self {
        Self { body: json!(body).to_string().into(), ..self.header("Content-Type", "application/json") }
    }

    pub fn tar(self, archive: Vec<u8>) -> Self {
        Self { body: archive.into(), ..self.header("Content-Type", "application/x-tar") }
    }

    /// Marks a request that the engine answers at once, so that an engine that hangs is noticed sooner.
    pub fn quick(self) -> Self {
        self.within(LOOKUP_TIMEOUT)
    }

    pub fn within(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_change_the_rest_of_the_target() {
        let request = EngineRequest::new("test", "GET", "/images/host:1/a_b@sha256:0 ?#%/json");
        let request = request.query("tag", "a&b=c").query("force", true);
        assert_eq!(request.target, "/images/host:1/a_b@sha256:0%20%3F%23%25/json?tag=a%26b%3Dc&force=true");
    }
}
