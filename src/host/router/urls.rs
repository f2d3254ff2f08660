//! What a URL or a host says of the workspace that it means. No I/O happens here.

use std::net::IpAddr;

/// The `NAME` in `NAME.localhost` or `anything.NAME.localhost`. The text is a URL, or a host with or without a port.
pub fn name_in(text: &str) -> Option<String> {
    host_in(text)?.strip_suffix(".localhost")?.rsplit('.').next().map(String::from)
}

/// The port of a URL that is on this machine's loopback.
pub fn loopback_port(url: &str) -> Option<u16> {
    let (host, url) = (host_in(url)?, url.trim().parse::<hyper::Uri>().ok()?);
    let is_loopback =
        host.rsplit('.').next() == Some("localhost") || ["127.0.0.1", "[::1]", "0.0.0.0"].contains(&&*host);
    let usual = match url.scheme_str()? {
        "http" => 80,
        "https" => 443,
        _ => return None,
    };
    is_loopback.then_some(url.port_u16().unwrap_or(usual))
}

/// Whether the host is one that no name server can point elsewhere.
pub fn is_local(text: &str) -> bool {
    host_in(text).is_some_and(|host| {
        host.rsplit('.').next() == Some("localhost") || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
    })
}

fn host_in(text: &str) -> Option<String> {
    Some(text.trim().parse::<hyper::Uri>().ok()?.host()?.trim_end_matches('.').to_ascii_lowercase())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_page_on_loopback_has_a_port() {
        for (url, port) in [
            ("http://LOCALHOST:5173/a?b=:1", Some(5173)),
            ("https://127.0.0.1", Some(443)),
            ("http://[::1]:1/", Some(1)),
            ("http://tenant.localhost", Some(80)),
            ("http://localhost.example.com:5173", None),
            ("http://10.0.0.1:5173", None),
            ("capacitor://localhost", None),
            ("null", None),
        ] {
            assert_eq!(loopback_port(url), port, "{url}");
        }
    }

    #[test]
    fn only_the_label_before_localhost_is_a_name() {
        for (text, name) in [
            ("shop.localhost", Some("shop")),
            ("Shop.LOCALHOST.:3000", Some("shop")),
            ("tenant.shop.localhost:3000", Some("shop")),
            ("https://shop.localhost:3000/a?b=other.localhost", Some("shop")),
            ("http://other.localhost@shop.localhost/", Some("shop")),
            ("http://example.com/shop.localhost", None),
            ("shop.localhost.example.com", None),
            ("localhost:3000", None),
            ("[::1]:3000", None),
            ("null", None),
            ("/path", None),
            ("", None),
        ] {
            assert_eq!(name_in(text).as_deref(), name, "{text}");
        }
    }
}
