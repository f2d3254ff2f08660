//! The URL that a container asks to have opened. No I/O happens here.

use hyper::http::uri::Authority;

use crate::common::model::report::is_unsafe;

const MAX_LENGTH: usize = 32 << 10;
const LOCALHOST: [&str; 5] = ["localhost", "127.0.0.1", "0.0.0.0", "[::1]", "[::]"];

/// A URL on localhost. `before` and `after` are the text around its host and port.
#[derive(Debug, PartialEq, Eq)]
pub struct Local<'a> {
    before: &'a str,
    pub port: u16,
    pub is_https: bool,
    after: &'a str,
}

/// The scheme with its slashes, the authority, and the rest as it was written.
fn split(url: &str) -> Option<(&str, &str, &str)> {
    let scheme = ["http://", "https://"]
        .into_iter()
        .find_map(|scheme| url.get(..scheme.len()).filter(|start| start.eq_ignore_ascii_case(scheme)))?;
    let rest = &url[scheme.len()..];
    let (authority, rest) = rest.split_at(rest.find(['/', '?', '#', '\\']).unwrap_or(rest.len()));
    (!authority.is_empty()).then_some((scheme, authority, rest))
}

pub fn is_web(url: &str) -> bool {
    url.len() <= MAX_LENGTH && !url.contains(is_unsafe) && split(url).is_some()
}

impl<'a> Local<'a> {
    pub fn of(url: &'a str) -> Option<Self> {
        let (scheme, written, after) = split(url)?;
        let authority: Authority = written.parse().ok()?;
        let is_https = scheme.eq_ignore_ascii_case("https://");
        LOCALHOST.iter().any(|name| name.eq_ignore_ascii_case(authority.host())).then(|| Self {
            before: &url[..scheme.len() + written.rfind('@').map_or(0, |at| at + 1)],
            port: authority.port_u16().unwrap_or(if is_https { 443 } else { 80 }),
            is_https,
            after,
        })
    }

    pub fn at(&self, authority: &str) -> String {
        format!("{}{authority}{}", self.before, self.after)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_host_and_port_of_a_local_url_change() {
        for (url, expected) in [
            ("http://localhost:3000", Some("http://N:3000")),
            (
                "HTTP://LocalHost:3000/é x?next=http://localhost:1#a",
                Some("HTTP://N:3000/é x?next=http://localhost:1#a"),
            ),
            ("http://me:pw@127.0.0.1/a@b", Some("http://me:pw@N:80/a@b")),
            ("https://[::1]?a", Some("https://N:443?a")),
            ("http://0.0.0.0:8000/", Some("http://N:8000/")),
            ("https://example.com/?redirect_uri=http://localhost:3000", None),
            ("http://localhost@example.com/", None),
            ("http://localhost.example.com/", None),
        ] {
            let moved = super::Local::of(url).map(|local| local.at(&format!("N:{}", local.port)));
            assert_eq!(moved.as_deref(), expected);
        }
    }
}
