//! Carries out a call that was admitted. Its streams are the caller's.

use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use super::admission::Service;
use super::credentials;
use super::url::Local;
use crate::common::model::invocation::Invocation;
use crate::common::model::record::Record;
use crate::common::model::report::{Context, Failure, Result};
use crate::common::model::settings::Settings;
use crate::common::proto::link::LOOPBACKS;
use crate::host::config::named_places::has_sibling;
use crate::host::config::{Config, grants};
use crate::host::guard::Caller;
use crate::host::run::{browser, router};
use crate::host::shim;
use crate::host::state::workspace_dir::WorkspaceDir;
use crate::host::state::{Home, names, programs};

/// A server opens the browser as soon as it listens, and its port reaches the router within a second.
const PORT_TIMEOUT: Duration = Duration::from_secs(2);

/// The arguments are the role, the workspace's id, the service, and the call's own words.
pub fn main(invocation: &Invocation) -> Result<i32> {
    let (home, dir, record) = super::workspace(invocation)?;
    let service =
        Service::ALL.into_iter().find(|service| invocation.argv.get(3).is_some_and(|word| word == service.name()));
    let (Some(service), Some(_program)) = (service, invocation.argv.get(4)) else {
        return Err(Failure::new(format!("`{}` is for dual's own use", super::SERVICE_ROLE)).hint("see `dual --help`"));
    };
    let (mut call, root) = (invocation.with_argv(invocation.argv[4..].into()), &record.spec.workspace);
    if service == Service::Docker
        && call.name() == "docker-compose"
        && programs::real(call.name(), &call).next().is_none()
    {
        call.argv.splice(..1, ["docker".into(), "compose".into()]);
    }
    match service {
        Service::Docker | Service::Program => shim::run_under(Config::load_at(root, &call)?, &call, Caller::Container),
        Service::Credentials => credentials::get(&grants::of_container(&home, &record, &call), &home, root, &call),
        Service::Login => credentials::ask_for_login(&home, root, &call),
        Service::Open => {
            let url = call.arguments().first().and_then(|url| url.to_str()).unwrap_or_default();
            if let Some(local) = Local::of(url)
                && let Some(authority) = own_authority(&local, &home, &dir, &record)?
            {
                return browser::open(&local.at(&authority), &call).map(|()| 0);
            }
            browser::open(url, &call).map(|()| 0)
        }
    }
}

/// Where a browser finds this workspace's server. `None` if the URL is right as it is.
fn own_authority(url: &Local<'_>, home: &Home, dir: &WorkspaceDir, record: &Record) -> Result<Option<String>> {
    if !record.forwards_ports() {
        return Ok(None);
    }
    let named = format!("{}:{}", names::host(&record.workspace_name), url.port);
    if !browser::finds_name(&record.workspace_name) {
        let port = find_port(url.port, home, dir, record, PORT_TIMEOUT)?;
        let has_sibling = has_sibling(home, &record.spec.workspace);
        return Ok(browser::authority_without_name(url.port, port.as_ref(), has_sibling).or(Some(named)));
    }
    Ok(match find_port(url.port, home, dir, record, Duration::ZERO)? {
        // A certificate is for localhost, and not for a name under it.
        Some(port) if url.is_https => port.is_elsewhere.then(|| format!("localhost:{}", port.private_port)),
        Some(port) => port.named_url.strip_prefix("http://").map(String::from),
        // The workspace's server may be about to listen. If another server answers there already, the URL is taken to
        // mean that one, unless it could be a sibling worktree's.
        None => {
            let answers =
                |ip| TcpStream::connect_timeout(&SocketAddr::new(ip, url.port), Duration::from_secs(1)).is_ok();
            (has_sibling(home, &record.spec.workspace) || !LOOPBACKS.into_iter().any(answers)).then_some(named)
        }
    })
}

fn find_port(
    number: u16,
    home: &Home,
    dir: &WorkspaceDir,
    record: &Record,
    timeout: Duration,
) -> Result<Option<router::Port>> {
    let deadline = Instant::now() + timeout;
    loop {
        let ports = router::open_ports(home, dir, &Settings::default(), &record.workspace_name)
            .context("ask the router which server is this workspace's")
            .map_err(|failure| failure.hint("`dual doctor` on the host checks the router"))?;
        let port = ports.into_iter().find(|port| port.port == number);
        if port.is_some() || Instant::now() >= deadline {
            return Ok(port);
        }
        std::thread::sleep(Duration::from_millis(50));
    }
}
