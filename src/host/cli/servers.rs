//! `dual logs` and `dual restart`, and what the other subcommands do with `[servers]`.

use std::io::Write;

use super::workspaces::Known;
use crate::common::command::caller::end_as;
use crate::common::model::invocation::Invocation;
use crate::common::model::localhost::is_for_a_browser;
use crate::common::model::record::Record;
use crate::common::model::report::{self, Context, Failure, Result, printable};
use crate::common::servers::log_reader::{self, Selection};
use crate::common::servers::{Change, Exit, Report};
use crate::host::broker::single;
use crate::host::config::{Config, TrustedWorkspace, Workspace};
use crate::host::daemon::publisher::{PublisherClient, StackPorts};
use crate::host::docker::restart;
use crate::host::run::servers::{self, Client, Scope};
use crate::host::run::{ignored_files, route, router};
use crate::host::state::identity::Identity;
use crate::host::state::workspace_dir::WorkspaceDir;
use crate::host::state::{Home, audit, names};
use crate::host::target::{running, site_of};
use crate::host::workspace::engine;

/// It needs no trust, and starts no container.
pub fn logs(invocation: &Invocation, name: Option<String>, follows: bool) -> Result<i32> {
    let config = Config::load(invocation)?;
    let Known { identity, dir, .. } = Known::at(&config.home, &config.root(invocation)?)?;
    let configured = config.workspace.iter().flat_map(|workspace| &workspace.settings().servers);
    let selection = Selection { configured: configured.map(|server| server.name.clone()).collect(), name, follows };
    let is_elsewhere = |record: &Record| !record.spec.mounts_runtime() && record.transport.supervisor().is_some();
    let Some(record) = dir.record().filter(is_elsewhere) else {
        return log_reader::show(&servers::logs_on_host(&dir), &selection).map(|()| 0);
    };
    let (site, invocation) = (site_of(&record.spec), &aimed_at(&record, &config.home, &identity, invocation)?);
    if !running::runs(&record, invocation)? {
        let message = format!("the servers' output is in the workspace's {}, which does not run", site.noun());
        return Err(Failure::new(message).hint("`dual up` starts it"));
    }
    Ok(end_as(Client::new(&dir, record, invocation, single::open)?.show_logs(selection)?))
}

pub fn restart(invocation: &Invocation, name: Option<&str>) -> Result<()> {
    let config = ignored_files::copy_once(Config::load(invocation)?, invocation)?;
    let workspace = config.to_run_in(invocation)?;
    config.workspace.iter().for_each(Workspace::remember);
    let all = &workspace.settings.servers;
    let scope = match name {
        None if all.is_empty() => {
            return Err(Failure::new("this workspace has no servers to restart")
                .hint("name a compose service, or list servers under [servers] in .dual.toml; `dual up --rebuild` replaces the container"));
        }
        None => Scope::All { restarts: true },
        Some(name) => match all.iter().find(|server| server.has_name(name)) {
            Some(server) => Scope::One(server),
            None => return restart_service(&workspace, invocation, name),
        },
    };
    audit::record_command(&workspace.home, "restart", invocation, workspace.root.display().to_string());
    let record = route::up(&workspace, invocation, false)?;
    let ports = start(&workspace, &record, scope, invocation)?;
    print_urls(&workspace, &record, &ports)
}

fn restart_service(workspace: &TrustedWorkspace, invocation: &Invocation, name: &str) -> Result<()> {
    let services = restart::service_names(workspace, invocation)?;
    if services.contains(name) {
        return restart::restart(workspace, invocation, name);
    }
    let servers = workspace.settings.servers.iter().map(|server| &server.name);
    let known: Vec<&str> = servers.chain(&services).map(String::as_str).collect();
    let hint = match report::closest(name, &known) {
        Some(meant) => format!("did you mean `{meant}`?"),
        None if known.is_empty() => "it has none; `dual up` starts those in [servers] and `services`".into(),
        None => format!("it has {}", known.join(", ")),
    };
    Err(Failure::new(format!("this workspace has no server or compose service named `{name}`")).hint(hint))
}

/// Starts the servers, says what has changed, and returns their ports. It fails if one of them has exited.
pub fn start(
    workspace: &TrustedWorkspace,
    record: &Record,
    scope: Scope<'_>,
    invocation: &Invocation,
) -> Result<Vec<u16>> {
    let reports = servers::start(workspace, record, scope, invocation)?;
    reports.iter().filter(|report| report.exit.is_none()).filter_map(describe).for_each(report::note);
    let mut failure: Option<Failure> = None;
    for (name, exit) in reports.iter().filter_map(|report| Some((&report.name, report.exit.as_ref()?))) {
        failure.iter().for_each(Failure::print);
        let lines = exit.last_lines.iter().map(|line| format!("{name} | {}\n", printable(&line.replace('\t', "    "))));
        let _ = std::io::stderr().write_all(lines.collect::<String>().as_bytes());
        failure = Some(early_exit(name, exit));
    }
    failure.map_or(Ok(reports.into_iter().flat_map(|report| report.ports).collect()), Err)
}

/// Prints the URL of each of these ports that is on the host and is for a browser.
pub fn print_urls(workspace: &TrustedWorkspace, record: &Record, ports: &[u16]) -> Result<()> {
    let (name, mut ports) = (&record.workspace_name, ports.to_vec());
    ports.retain(|&port| is_for_a_browser(port));
    if ports.is_empty() {
        return Ok(());
    }
    // The router looks for new servers before it answers, so each URL works once it is printed.
    let open = router::open_ports(&workspace.home, &workspace.dir, &workspace.settings, name)
        .context("ask the router for the ports")?;
    let url = |port: u16| match open.iter().find(|open| open.port == port) {
        None if record.shares_network => Some(names::url(name, port)),
        found => Some(found?.named_url.clone()),
    };
    let is_first = |(index, port): &(usize, u16)| !ports[..*index].contains(port);
    ports.iter().copied().enumerate().filter(is_first).filter_map(|(_, port)| url(port)).try_for_each(report::answer)
}

/// The ports that the workspace's `services` and its other containers publish, without those that lead to a
/// database's usual port, as `15432:5432` does.
pub fn ports_of_stack(workspace: &TrustedWorkspace) -> Result<Vec<u16>> {
    if workspace.settings.services.is_empty() {
        return Ok(Vec::new());
    }
    let published = PublisherClient::new(&workspace.home, &workspace.dir).list_blocking();
    let inside = StackPorts::read(&workspace.dir).map(|stack| stack.ports).unwrap_or_default();
    let ports = published.context("ask the publisher for its ports")?.into_iter().map(|published| published.port);
    Ok(ports.filter(|port| inside.get(port).is_none_or(|&inside| is_for_a_browser(inside))).collect())
}

/// Whether a command or a server runs in the workspace. A container that is out of reach counts as one that has stopped,
/// and one that runs but does not answer as busy.
pub fn is_busy(home: &Home, identity: &Identity, invocation: &Invocation) -> Result<bool> {
    let dir = &identity.dir(home);
    if dir.is_leased()? {
        return Ok(true);
    }
    let Some(record) = dir.record() else { return Ok(false) };
    if !dir.has_started_servers(&record.id)? {
        return Ok(false);
    }
    let Ok(invocation) = &aimed_at(&record, home, identity, invocation) else { return Ok(false) };
    if !running::runs(&record, invocation).unwrap_or(false) {
        return Ok(false);
    }
    let reports = Client::new(dir, record, invocation, single::open).and_then(|client| client.list());
    Ok(reports.map_or(true, |reports| reports.iter().any(|report| report.exit.is_none())))
}

/// The same call, aimed at the container's engine if it has one.
fn aimed_at(record: &Record, home: &Home, identity: &Identity, invocation: &Invocation) -> Result<Invocation> {
    if !site_of(&record.spec).has_engine() {
        return Ok(invocation.clone());
    }
    Ok(engine::select_for(home, identity, invocation)?)
}

/// Ends the servers in a container that stays. `invocation` must be aimed at the container's engine.
pub fn end_all(dir: &WorkspaceDir, record: &Record, invocation: &Invocation) -> Result<()> {
    if running::runs(record, invocation)? {
        for ended in Client::new(dir, record.clone(), invocation, single::open)?.end_all()? {
            report::note(format!("ended {}", ended.name));
        }
    }
    Ok(dir.forget_servers()?)
}

fn describe(Report { name, ports, change, .. }: &Report) -> Option<String> {
    let note = match (*change)? {
        Change::Ended => return Some(format!("ended {name}, which is no longer in [servers]")),
        Change::Started => format!("started {name}"),
        Change::Restarted => format!("restarted {name}"),
        Change::Updated => format!("restarted {name}, because its command or its environment has changed"),
    };
    Some(if ports.is_empty() { format!("{note}; it listens on no port so far") } else { note })
}

fn early_exit(name: &str, exit: &Exit) -> Failure {
    let hint = match exit.code {
        0 => "a server must stay in the foreground; a command that ends belongs in `setup`".into(),
        _ => format!("fix the cause, and run `dual up` again; `dual logs {name}` has more of its output"),
    };
    Failure::new(format!("the server {name} exited with code {}", exit.code)).hint(hint)
}
