//! The responses that the router gives itself.

use html_escape::encode_quoted_attribute;

/// A workspace that serves the port, as the error page lists it.
pub struct Listed {
    pub name: String,
    pub directory: String,
    pub url: String,
}

pub fn bad_gateway(port: u16, servers: &[Listed], has_body: bool) -> String {
    let item = |Listed { name, directory, url }: &Listed| {
        let [name, directory, url] = [name, directory, url].map(encode_quoted_attribute);
        format!("<li>{name}: <a href=\"{url}\">{url}</a>, in {directory}</li>\n")
    };
    let list = match servers {
        [] => String::new(),
        _ => format!("<p>These serve the port:</p>\n<ul>\n{}</ul>\n", servers.iter().map(item).collect::<String>()),
    };
    let cause = no_server(port);
    let body = format!(
        "<!doctype html>\n<title>dual: no server on port {port}</title>\n\
         <p>{cause}\n\
         Start its server, use its own URL (<code>dual url</code>), or run <code>dual focus</code> in another.</p>\n\
         {list}"
    );
    head("502 Bad Gateway", body.len()) + if has_body { &body } else { "" }
}

pub fn no_server(port: u16) -> String {
    format!(
        "dual: the workspace that this request is for has no server on port {port}, or nothing tells which one it is for."
    )
}

pub fn refusal(status: &str) -> String {
    let body = format!("dual: {status}; a request's head must be valid HTTP/1, of at most 64 KiB and 256 fields\n");
    head(status, body.len()) + &body
}

fn head(status: &str, length: usize) -> String {
    format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/html; charset=utf-8\r\nContent-Length: {length}\r\n\
         Content-Security-Policy: default-src 'none'\r\nCache-Control: no-store\r\nConnection: close\r\n\r\n"
    )
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_name_on_the_page_stays_text() {
        let text = || "\"><script>&".to_string();
        let page = super::bad_gateway(1, &[super::Listed { name: text(), directory: text(), url: text() }], true);
        assert_eq!((page.matches("&gt;&lt;script&gt;&amp;").count(), page.contains("<script")), (4, false));
    }
}
