//! Fuzzes the first bytes of a connection, of a later request and of a response.

use super::head::{Names, Opening, PREFACE, next_request, opening};
use super::http2;
use crate::host::http::message::{self, Body, Kind, MAX_HEAD};

/// How many of an input's prefixes are tried.
const CUTS: usize = 24;

/// What is decided on a part of the bytes is what would be decided on all of them.
pub fn check(bytes: &[u8]) {
    let (first, next, response) = (opening(bytes), next_request(bytes), message::response(bytes, Some(Kind::Plain)));
    for part in (1..bytes.len()).step_by(bytes.len() / CUTS + 1).map(|length| &bytes[..length]) {
        match opening(part) {
            Opening::Incomplete | Opening::Unsure => {}
            // A client that says `ping` waits for an answer, so an unusual first line is not waited for.
            Opening::Opaque(names) if names == Names::default() && !is_usual(bytes) => {}
            decided => assert_eq!(decided, first, "{}", part.escape_ascii()),
        }
        let early = next_request(part);
        assert!(early == Opening::Incomplete || early == next, "{early:?}, then {next:?}");
        assert!(message::response(part, Some(Kind::Plain)).is_none_or(|early| Some(early) == response));
    }
    assert!(!matches!(next, Opening::Opaque(_) | Opening::Unsure), "only a request may follow a request");
    assert!(bytes.len() < MAX_HEAD || !matches!(first, Opening::Incomplete | Opening::Unsure));
    assert!(response.is_none_or(|response| response.length > 0 || response.body == Body::Rest));
    for names in http2::names_in(bytes.strip_prefix(PREFACE).unwrap_or_default()) {
        assert!(names.host.is_none_or(|name| !name.contains('.')));
    }
    if let Opening::Http(request) = &first {
        assert_eq!([&opening(&bytes[..request.length]), &next], [&first; 2]);
        let text = String::from_utf8_lossy(&bytes[..request.length]).to_ascii_lowercase();
        for name in request.names.host.iter().chain(&request.names.pages) {
            assert!(!name.contains('.') && text.contains(&format!("{name}.localhost")), "{name}");
        }
    }
}

fn is_usual(bytes: &[u8]) -> bool {
    [&b"\x16"[..], b"GET /", b"POST /", b"OPTIONS *", b"GET http"].iter().any(|start| bytes.starts_with(start))
}

pub fn seeds() -> Vec<Vec<u8>> {
    let texts = [
        "GET / HTTP/1.1\r\nHost: shop.localhost:3000\r\nOrigin: http://a.b.localhost\r\n\r\n",
        "POST http://u@shop.localhost/a?b HTTP/1.1\r\nReferer: https://[::1]/\r\nContent-Length: 2\r\n\r\nhiGET /",
        "PUT /a HTTP/1.1\r\nTransfer-Encoding: gzip, chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n",
        "GET /ws HTTP/1.1\r\nUpgrade: websocket\r\n\r\n",
        "CONNECT shop.localhost:443 HTTP/1.0\n\n",
        "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
        "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi",
        "PING\r\n",
    ];
    // With it, what a client sends next where it has early data.
    let early = [&client_hello()[..], b"\x14\x03\x03\0\x01\x01\x17\x03\x03\0\x02hi"].concat();
    let http2 = [PREFACE, b"\0\0\x11\x01\x04\0\0\0\x01\x82\x41\x0eshop.localhost"].concat();
    texts.into_iter().map(Vec::from).chain([client_hello(), early, http2]).collect()
}

fn client_hello() -> Vec<u8> {
    let sized = |bytes: &[u8]| [&(bytes.len() as u16).to_be_bytes(), bytes].concat();
    let name = sized(&sized(&[&[0], &sized(b"shop.localhost")[..]].concat()));
    let extensions = sized(&[b"\0\0", &name[..], b"\0\x0d\0\x04\0\x02\x04\x03\0\x2b\0\x03\x02\x03\x04"].concat());
    let hello = sized(&[&b"\x03\x03"[..], &[7; 32], b"\0\0\x02\x13\x01\x01\0", &extensions].concat());
    [b"\x16\x03\x01", &sized(&[b"\x01\0", &hello[..]].concat())[..]].concat()
}

#[test]
fn the_seed_for_tls_has_a_name() {
    assert_eq!(opening(&client_hello()), Opening::Opaque(Names { host: Some("shop".into()), ..Names::default() }));
}
