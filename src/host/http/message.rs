//! Where a request or a response ends. No I/O happens here.

use httparse::{EMPTY_HEADER, Header, Status};

pub const MAX_HEAD: usize = 64 << 10;
pub const MAX_HEADERS: usize = 256;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Body {
    Length(u64),
    Chunked,
    /// The rest of the connection, which is no longer HTTP or cannot be followed.
    Rest,
}

/// The kinds of request that differ in how the length of their response is found.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Plain,
    Head,
    Upgrade,
    Connect,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Response {
    /// The head's length in bytes.
    pub length: usize,
    pub body: Body,
    /// False for a 100 or a 103, which another response follows.
    pub is_final: bool,
}

/// Parses the response to a request of that kind. Returns `None` until the head is whole. Bytes that are no response
/// count as a body with no head.
pub fn response(bytes: &[u8], to: Option<Kind>) -> Option<Response> {
    let mut headers = [EMPTY_HEADER; MAX_HEADERS];
    let mut parsed = httparse::Response::new(&mut headers);
    match (parsed.parse(bytes), parsed.code, to) {
        (Ok(Status::Complete(length)), Some(code), Some(kind)) => {
            let body = match (code, kind) {
                (101, _) | (200..300, Kind::Connect) => Body::Rest,
                (100..200 | 204 | 304, _) | (_, Kind::Head) => Body::Length(0),
                _ => body(parsed.headers).unwrap_or(Body::Rest),
            };
            Some(Response { length, body, is_final: code >= 200 })
        }
        (Ok(Status::Partial), ..) if bytes.is_empty() || to.is_some() && bytes.len() < MAX_HEAD => None,
        _ => Some(Response { length: 0, body: Body::Rest, is_final: true }),
    }
}

/// The body that the headers announce, by RFC 9112, section 6.3.
pub fn body(headers: &[Header<'_>]) -> Option<Body> {
    let last = |name: &'static str| values(headers, name).flat_map(|value| value.split(',')).last().map(str::trim);
    match last("transfer-encoding") {
        Some(coding) => Some(if coding.eq_ignore_ascii_case("chunked") { Body::Chunked } else { Body::Rest }),
        None => last("content-length").map(|length| length.parse().map_or(Body::Rest, Body::Length)),
    }
}

pub fn values<'a>(headers: &'a [Header<'a>], name: &'a str) -> impl Iterator<Item = &'a str> {
    let named = headers.iter().filter(move |header| header.name.eq_ignore_ascii_case(name));
    named.filter_map(|header| str::from_utf8(header.value).ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_response_is_as_long_as_its_request_and_status_say() {
        for (kind, head, body, is_final) in [
            (Kind::Plain, "200 OK\r\nContent-Length: 5", Body::Length(5), true),
            (Kind::Plain, "200 OK\r\nContent-Length: 5\r\nTransfer-Encoding: gzip, Chunked", Body::Chunked, true),
            (Kind::Plain, "200 OK", Body::Rest, true),
            (Kind::Plain, "304 Not Modified\r\nContent-Length: 5", Body::Length(0), true),
            (Kind::Plain, "100 Continue", Body::Length(0), false),
            (Kind::Head, "200 OK\r\nContent-Length: 5", Body::Length(0), true),
            (Kind::Upgrade, "101 Switching Protocols", Body::Rest, false),
            (Kind::Upgrade, "404 Not Found\r\nContent-Length: 1", Body::Length(1), true),
            (Kind::Connect, "200 OK\r\nContent-Length: 1", Body::Rest, true),
        ] {
            let text = format!("HTTP/1.1 {head}\r\n\r\n");
            assert_eq!(
                response(text.as_bytes(), Some(kind)),
                Some(Response { length: text.len(), body, is_final }),
                "{head}"
            );
        }
    }
}
