//! What the start of a connection or of a request says. No I/O happens here.

use httparse::{EMPTY_HEADER, Status};

use super::urls::{is_local, loopback_port, name_in};
use crate::host::http::message::{Body, Kind, MAX_HEAD, MAX_HEADERS, body, values};

/// What a client of cleartext HTTP/2 sends first.
pub const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const METHODS: &str = "GET HEAD POST PUT DELETE CONNECT OPTIONS TRACE PATCH QUERY PURGE SEARCH REPORT \
    PROPFIND PROPPATCH MKCOL COPY MOVE LOCK UNLOCK";

/// What a connection's first bytes say of the workspace that it is for. A name is the `NAME` of a `NAME.localhost`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Names {
    /// The name in the Host header, the `:authority` or the TLS server name.
    pub host: Option<String>,
    /// The names in Origin and in Referer, in that order.
    pub pages: Vec<String>,
    /// The port in Origin, or else in Referer, if that page is on localhost.
    pub page_port: Option<u16>,
}

impl Names {
    pub fn new(host: Option<&str>, pages: [Option<&str>; 2]) -> Self {
        Self {
            host: host.and_then(name_in),
            pages: pages.into_iter().flatten().filter_map(name_in).collect(),
            page_port: pages.into_iter().flatten().find_map(loopback_port),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RequestHead {
    /// The head's length in bytes.
    pub length: usize,
    pub names: Names,
    /// Whether the Host header names this machine. Any site can point its own name here, and then read the response.
    pub is_local: bool,
    pub kind: Kind,
    pub body: Body,
}

/// What the bytes that have come so far turn out to be.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Opening {
    Http(RequestHead),
    /// The whole preface of cleartext HTTP/2.
    Http2,
    /// Invalid HTTP, with the status that refuses it.
    BadHttp(&'static str),
    /// TLS, which may have a name, or any other protocol.
    Opaque(Names),
    /// The start of an HTTP request, so more will come.
    Incomplete,
    /// The bytes may be the start of HTTP or TLS, or all that another protocol's client will say.
    Unsure,
}

pub fn opening(bytes: &[u8]) -> Opening {
    match bytes {
        [0x16, ..] => client_hello(bytes),
        _ if bytes.starts_with(PREFACE) => Opening::Http2,
        _ if PREFACE.starts_with(bytes) => Opening::Unsure,
        _ => request(bytes, false),
    }
}

/// Whether bytes that are `Unsure` have got as far as a request's target, or the header of a TLS record. They then say
/// something, and are for no server but the one that is chosen.
pub fn has_content(bytes: &[u8]) -> bool {
    matches!(bytes, [0x16, 3, _, ..])
        || bytes.windows(2).any(|pair| [b" /", b" *", b":/"].iter().any(|start| *start == pair))
}

fn client_hello(mut bytes: &[u8]) -> Opening {
    let (mut acceptor, length) = (rustls::server::Acceptor::default(), bytes.len());
    while acceptor.read_tls(&mut bytes).is_ok_and(|count| count > 0) {
        match acceptor.accept() {
            Ok(Some(hello)) => {
                return Opening::Opaque(Names::new(hello.client_hello().server_name(), [None; 2]));
            }
            Ok(None) if length < MAX_HEAD => {}
            _ => return Opening::Opaque(Names::default()),
        }
    }
    Opening::Unsure
}

/// Only another request may follow a request. Any other bytes could reach a server without the router choosing it.
pub fn next_request(bytes: &[u8]) -> Opening {
    request(bytes, true)
}

fn request(bytes: &[u8], follows_one: bool) -> Opening {
    let mut headers = [EMPTY_HEADER; MAX_HEADERS];
    let mut parsed = httparse::Request::new(&mut headers);
    let too_large = Opening::BadHttp("431 Request Header Fields Too Large");
    match (parsed.parse(&bytes[..bytes.len().min(MAX_HEAD)]), follows_one || parsed.version.is_some()) {
        (Ok(Status::Complete(length)), _) => {
            let value = |header: &'static str| values(parsed.headers, header).next();
            let target = parsed.path.filter(|target| target.contains("://") && name_in(target).is_some());
            let names = Names::new(target.or(value("host")), ["origin", "referer"].map(value));
            let kind = match parsed.method {
                Some("CONNECT") => Kind::Connect,
                Some("HEAD") => Kind::Head,
                _ if values(parsed.headers, "upgrade").next().is_some() => Kind::Upgrade,
                _ => Kind::Plain,
            };
            let is_local = values(parsed.headers, "host").next().is_some_and(is_local);
            Opening::Http(RequestHead {
                length,
                names,
                is_local,
                kind,
                body: body(parsed.headers).unwrap_or(Body::Length(0)),
            })
        }
        (Ok(Status::Partial), is_http) if is_http || may_start_request(bytes) => {
            if bytes.len() >= MAX_HEAD {
                too_large
            } else if is_http {
                Opening::Incomplete
            } else {
                Opening::Unsure
            }
        }
        (Err(httparse::Error::TooManyHeaders), _) => too_large,
        (Err(_), true) => Opening::BadHttp("400 Bad Request"),
        _ => Opening::Opaque(Names::default()),
    }
}

fn may_start_request(bytes: &[u8]) -> bool {
    match bytes.iter().position(|&byte| byte == b' ').map(|space| bytes.split_at(space)) {
        Some((method, rest)) => {
            method.iter().all(u8::is_ascii_uppercase) && rest.get(1).is_none_or(|next| b"/*h".contains(next))
        }
        None => METHODS.split(' ').any(|method| method.as_bytes().starts_with(bytes)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_may_be_http_or_tls_is_waited_for() {
        let (opaque, huge) =
            (Opening::Opaque(Names::default()), format!("GET / HTTP/1.1\r\nA: {}", "a".repeat(MAX_HEAD)));
        for (bytes, expected) in [
            (&b"ping"[..], opaque.clone()),
            (b"PING", opaque.clone()),
            (b"PING\r\n", opaque.clone()),
            (b"GET key\r\n", opaque.clone()),
            (b"hello world", opaque.clone()),
            (b"\r\n", opaque.clone()),
            (b"*1\r\n$4\r\nPING\r\n", opaque.clone()),
            (b"\0\0\0\x08\x04\xd2\x16\x2f", opaque.clone()),
            (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", Opening::Http2),
            (b"PRI * HTTP/2.0\r\n", Opening::Unsure),
            (b"PROPF", Opening::Unsure),
            (b"\x16\0\0\0\0\0\0\0", opaque.clone()),
            (b"\x16\x03\x01\x02\0\x01", Opening::Unsure),
            (b"GE", Opening::Unsure),
            (b"GET /long", Opening::Unsure),
            (b"GET / HTTP/1.1\r\nHost: a", Opening::Incomplete),
            (b"GET / HTTP/1.1\r\nno colon\r\n\r\n", Opening::BadHttp("400 Bad Request")),
            (huge.as_bytes(), Opening::BadHttp("431 Request Header Fields Too Large")),
        ] {
            assert_eq!(opening(bytes), expected, "{:.40}", bytes.escape_ascii().to_string());
        }
    }

    #[test]
    fn after_a_request_nothing_passes_for_another_protocol() {
        assert_eq!(
            [&b"\r\n"[..], b"G", b"ping\r\n"].map(next_request),
            [Opening::Incomplete, Opening::Incomplete, Opening::BadHttp("400 Bad Request")]
        );
    }

    #[test]
    fn a_request_gives_its_names_and_its_length() {
        let head = b"POST / HTTP/1.1\r\nreferer: http://c.localhost/x\r\nHOST: a.localhost:1\r\nOrigin: http://b.localhost\r\nContent-Length: 4\r\n\r\n";
        let names = Names { host: Some("a".into()), pages: vec!["b".into(), "c".into()], page_port: Some(80) };
        let expected =
            RequestHead { length: head.len(), names, is_local: true, kind: Kind::Plain, body: Body::Length(4) };
        assert_eq!(opening(&[&head[..], b"body"].concat()), Opening::Http(expected));
    }
}
