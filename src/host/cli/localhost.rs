//! `dual url`, `dual open`, `dual focus` and `dual kill`.

use super::workspaces;
use crate::common::model::invocation::Invocation;
use crate::common::model::localhost::is_for_a_browser;
use crate::common::model::report::{self, Context, Failure, Result};
use crate::common::proto::link::Killed;
use crate::host::config::named_places::has_sibling;
use crate::host::config::{Config, TrustedWorkspace};
use crate::host::daemon::publisher::PublisherClient;
use crate::host::run::{broker, browser, route, router};
use crate::host::state::{audit, focus, names};
use crate::host::target::bundle::build_id;
use crate::host::target::running;

fn name_of(workspace: &TrustedWorkspace) -> Result<String> {
    Ok(names::claim(&workspace.home, &workspace.root, workspace.settings.localhost.name.as_deref())?)
}

/// One of the workspace's ports, and what the router knows of it.
struct Server {
    name: String,
    number: u16,
    port: Option<router::Port>,
}

impl Server {
    /// With no port given, it is the lowest one that is for a browser.
    fn find(workspace: &TrustedWorkspace, wanted: Option<u16>) -> Result<Self> {
        let name = name_of(workspace)?;
        let open = router::open_ports(&workspace.home, &workspace.dir, &workspace.settings, &name)
            .context("ask the router for the ports")?;
        let numbers = open.iter().map(|port| port.port).chain(workspace.settings.ports.iter().copied());
        let lowest = numbers.filter(|&port| is_for_a_browser(port)).min();
        let none = || {
            Failure::new(format!("{name} has no server for a browser"))
                .hint("start one, or give the port: `dual url 3000`")
        };
        let number = wanted.or(lowest).ok_or_else(none)?;
        let port = open.into_iter().find(|port| port.port == number);
        let is_hosts_own = || workspace.dir.record().is_some_and(|record| record.shares_network);
        if port.is_some() || is_for_a_browser(number) || is_hosts_own() || is_published(workspace, number)? {
            return Ok(Self { name, number, port });
        }
        Err(Failure::new(format!(
            "{name} has no server on port {number}; that port's clients send no name, so its URL needs the server's private port"
        ))
        .hint("start the server, and ask again"))
    }

    fn named_url(self) -> String {
        self.port.map_or_else(|| names::url(&self.name, self.number), |port| port.named_url)
    }
}

pub fn url(invocation: &Invocation, port: Option<u16>) -> Result<()> {
    let workspace = Config::load(invocation)?.trusted(invocation)?;
    report::answer(Server::find(&workspace, port)?.named_url())
}

pub fn open(invocation: &Invocation, port: Option<u16>) -> Result<()> {
    let workspace = Config::load(invocation)?.trusted(invocation)?;
    let server = Server::find(&workspace, port)?;
    if !browser::finds_name(&server.name) {
        let has_sibling = has_sibling(&workspace.home, &workspace.root);
        if let Some(authority) = browser::authority_without_name(server.number, server.port.as_ref(), has_sibling) {
            return browser::open(&format!("http://{authority}"), invocation);
        }
    }
    browser::open(&server.named_url(), invocation)
}

pub fn focus(invocation: &Invocation, name: Option<String>) -> Result<()> {
    let config = Config::load(invocation)?;
    let (name, root) = match name {
        Some(name) => (names::label(&name), workspaces::named(&config.home, &name)?),
        None => config.trusted(invocation).and_then(|workspace| Ok((name_of(&workspace)?, workspace.root)))?,
    };
    focus::set(&config.home, &root)?;
    report::note(format!("bare localhost now means {name}, when nothing else tells"));
    Ok(())
}

pub fn kill(invocation: &Invocation, port: u16) -> Result<()> {
    let workspace = Config::load(invocation)?.to_run_in(invocation)?;
    let invocation = &route::on_own_engine(&workspace, invocation)?;
    let killed = match workspace.dir.record() {
        None => Killed::NoServer,
        Some(record) if record.transport.supervisor().is_none() => {
            return Err(Failure::new("`dual kill` does not work on the `plain` transport")
                .hint("`dual down` ends all that runs"));
        }
        Some(record) if !running::runs(&record, invocation)? => Killed::NoServer,
        Some(record) => {
            // This build's supervisor may not be in the container yet.
            let is_current = record.build == build_id();
            let record = if is_current { record } else { route::up(&workspace, invocation, false)? };
            broker::ensure(&workspace.home, &workspace.dir, &record, invocation)?;
            broker::kill(&workspace, port)?
        }
    };
    let name = name_of(&workspace)?;
    match killed {
        Killed::Ended => {
            audit::record_command(&workspace.home, "kill", invocation, workspace.root.display().to_string());
            report::note(format!("ended the server on port {port} in {name}"));
            Ok(())
        }
        Killed::NoServer if is_published(&workspace, port)? => {
            Err(Failure::new(format!("port {port} in {name} belongs to one of its docker containers"))
                .hint("`dual status` lists them, and `dual down` stops them"))
        }
        Killed::NoServer => Err(Failure::new(format!("nothing listens on port {port} in {name}"))
            .hint("`dual status --all` shows who has it")),
        Killed::OutOfReach => {
            Err(Failure::new(format!("the server on port {port} is not one that your user in {name} can end"))
                .hint("end it where it was started, or with `dual down`"))
        }
    }
}

/// Whether one of the workspace's own containers publishes the port.
fn is_published(workspace: &TrustedWorkspace, port: u16) -> Result<bool> {
    let published = PublisherClient::new(&workspace.home, &workspace.dir).list_blocking();
    Ok(published.context("ask the publisher for its ports")?.iter().any(|published| published.port == port))
}
