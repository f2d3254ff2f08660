//! Opens a URL in the host's browser.

use std::ffi::OsString;
use std::net::ToSocketAddrs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use crate::common::model::invocation::Invocation;
use crate::common::model::report::{Context, Failure, Result};
use crate::common::sys::process;
use crate::host::daemon::router::Port;
use crate::host::state::{names, programs, user_home};

/// An opener that still runs after this long is taken to be the browser itself.
const OPENER_TIMEOUT: Duration = Duration::from_secs(2);
const RESOLVER_TIMEOUT: Duration = Duration::from_secs(1);

pub fn open(url: &str, invocation: &Invocation) -> Result<()> {
    let next = format!("open {url} yourself, or set BROWSER");
    let mut argv = opener(invocation).ok_or_else(|| Failure::new("found no browser").hint(&next))?;
    if argv.iter().all(|word| !word.contains("%s")) {
        argv.push("%s".into());
    }
    let mut command = Command::new(&argv[0]);
    // A browser that started in a workspace would count as that workspace's caller, on every port.
    command
        .args(argv[1..].iter().map(|word| word.replace("%s", url)))
        .current_dir(user_home()?)
        .env("PWD", user_home()?);
    process::in_own_session(command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()));
    let mut child = command.spawn().context(format!("run {}", argv[0])).map_err(|failure| failure.hint(&next))?;
    let deadline = Instant::now() + OPENER_TIMEOUT;
    while Instant::now() < deadline {
        match child.try_wait() {
            Ok(Some(status)) if !status.success() => {
                return Err(Failure::new(format!("{} failed ({status})", argv[0])).hint(next));
            }
            Ok(None) => std::thread::sleep(Duration::from_millis(10)),
            _ => break,
        }
    }
    Ok(())
}

/// Whether the default browser can be expected to find `NAME.localhost`. Linux's browsers resolve such a name themselves.
/// Safari asks the system, which may pass the question on to a slow server.
pub fn finds_name(name: &str) -> bool {
    if cfg!(linux) {
        return true;
    }
    let ((sender, answer), host) = (mpsc::channel(), names::host(name));
    std::thread::spawn(move || sender.send((host, 0).to_socket_addrs()));
    let addresses = answer.recv_timeout(RESOLVER_TIMEOUT).ok().and_then(std::io::Result::ok);
    addresses.is_some_and(|mut addresses| addresses.all(|address| address.ip().is_loopback()))
}

/// The host and port at which a browser finds the workspace's server without the workspace's name. `port` is what the
/// router knows of that number. `None` if only the name would keep a sibling from answering.
pub fn authority_without_name(number: u16, port: Option<&Port>, has_sibling: bool) -> Option<String> {
    let number = match port {
        Some(port) if has_sibling || port.is_elsewhere || port.is_taken => port.private_port,
        None if has_sibling => return None,
        _ => number,
    };
    Some(format!("localhost:{number}"))
}

/// The command that opens a URL. `$BROWSER` is a list of commands separated by colons, and each may have arguments.
fn opener(invocation: &Invocation) -> Option<Vec<String>> {
    let system = if cfg!(not(linux)) { "open" } else { "xdg-open" };
    invocation.text_variable("BROWSER").unwrap_or_default().split(':').chain([system]).find_map(|entry| {
        let mut argv = if Path::new(entry).is_file() { vec![entry.into()] } else { shlex::split(entry)? };
        let name: OsString = argv.first()?.into();
        let program = if argv[0].contains('/') {
            Path::new(&name).canonicalize().ok()
        } else {
            programs::real(&name, invocation).next()
        }?;
        argv[0] = program.to_str()?.into();
        Some(argv)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_localhost_is_opened_only_where_it_cannot_be_another_workspace() {
        let port = |is_elsewhere, is_taken| {
            Some(Port { port: 3000, host_port: 3000, private_port: 4321, named_url: "".into(), is_elsewhere, is_taken })
        };
        for (port, has_sibling, expected) in [
            (port(false, false), false, Some("localhost:3000")),
            (port(false, false), true, Some("localhost:4321")),
            (port(true, false), false, Some("localhost:4321")),
            (port(false, true), false, Some("localhost:4321")),
            (None, false, Some("localhost:3000")),
            (None, true, None),
        ] {
            assert_eq!(authority_without_name(3000, port.as_ref(), has_sibling).as_deref(), expected, "{port:?}");
        }
    }
}
