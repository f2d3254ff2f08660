//! `dual url`, `dual open`, `dual focus` and `dual kill`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::common::model::invocation::Invocation;
use crate::common::model::report::{self, Context, Failure, Result, closest};
use crate::common::model::settings::Settings;
use crate::common::proto::link::Killed;
use crate::common::sys::process;
use crate::host::config::{Config, TrustedWorkspace};
use crate::host::run::router::{self, Port, Request};
use crate::host::run::{broker, route};
use crate::host::state::workspace_dir::WorkspaceDir;
use crate::host::state::{Home, audit, focus, names, programs, user_home};
use crate::host::target::bundle::build_id;
use crate::host::target::docker::Engine;

/// An opener that is still running by then has become the browser.
const OPENER_TIMEOUT: Duration = Duration::from_secs(2);

/// The ports that are on the host now, the declared ones first.
pub fn ports(home: &Home, dir: &WorkspaceDir, settings: &Settings, name: &str) -> Vec<Port> {
    let fixed = |(port, on_host): (u16, u16)| Port {
        port,
        host_port: on_host,
        private_port: on_host,
        named_url: names::url(name, on_host),
        is_elsewhere: false,
    };
    if settings.shares_network {
        return settings.ports.iter().map(|&port| fixed((port, port))).collect();
    }
    let mut ports: Vec<Port> = router::ask(home, &Request::Ports { id: dir.id.clone() }).unwrap_or_default();
    // Release 0.1's forwarder serves one workspace alone, whatever the name.
    for held in dir.forwarding().into_iter().flat_map(|forwarding| forwarding.ports).map(fixed) {
        match ports.iter_mut().find(|port| port.port == held.port) {
            Some(port) => port.named_url = held.named_url,
            None => ports.push(held),
        }
    }
    ports
}

fn name_of(workspace: &TrustedWorkspace) -> Result<String> {
    Ok(names::claim(&workspace.home, &workspace.root, workspace.settings.localhost.name.as_deref())?)
}

fn named_url(invocation: &Invocation, wanted: Option<u16>) -> Result<String> {
    let workspace = Config::load(invocation)?.trusted(invocation)?;
    let name = name_of(&workspace)?;
    let open = ports(&workspace.home, &workspace.dir, &workspace.settings, &name);
    let lowest = open.iter().map(|port| port.port).chain(workspace.settings.ports.iter().copied()).min();
    let none = || {
        Failure::new(format!("{name} has no server, and no `ports`"))
            .hint("start one, or give the port: `dual url 3000`")
    };
    let number = wanted.or(lowest).ok_or_else(none)?;
    Ok(open
        .into_iter()
        .find(|port| port.port == number)
        .map_or_else(|| names::url(&name, number), |port| port.named_url))
}

pub fn url(invocation: &Invocation, port: Option<u16>) -> Result<()> {
    report::answer(named_url(invocation, port)?)
}

pub fn open(invocation: &Invocation, port: Option<u16>) -> Result<()> {
    let url = named_url(invocation, port)?;
    let next = format!("open {url} yourself, or set BROWSER");
    let mut argv = opener(invocation).ok_or_else(|| Failure::new("found no browser").hint(&next))?;
    if argv.iter().all(|word| !word.contains("%s")) {
        argv.push("%s".into());
    }
    let mut command = Command::new(&argv[0]);
    // A browser that started in a workspace would count as that workspace's caller, on every port.
    command
        .args(argv[1..].iter().map(|word| word.replace("%s", &url)))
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

/// `$BROWSER` is a list with colons, each of which may have arguments.
fn opener(invocation: &Invocation) -> Option<Vec<String>> {
    let system = if cfg!(target_os = "macos") { "open" } else { "xdg-open" };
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

pub fn focus(invocation: &Invocation, name: Option<String>) -> Result<()> {
    let config = Config::load(invocation)?;
    let (name, root) = match name {
        Some(name) => (names::label(&name), root_named(&config.home, &name)?),
        None => config.trusted(invocation).and_then(|workspace| Ok((name_of(&workspace)?, workspace.root)))?,
    };
    focus::set(&config.home, &root)?;
    report::note(format!("bare localhost now means {name}, when nothing else tells"));
    Ok(())
}

fn root_named(home: &Home, name: &str) -> Result<PathBuf> {
    let all = names::all(home);
    let known: Vec<&str> = all.iter().map(|entry| entry.name.as_str()).collect();
    let hint = closest(name, &known)
        .map_or("`dual status --all` lists them".into(), |meant| format!("did you mean `{meant}`?"));
    let found = all.iter().find(|entry| entry.name.eq_ignore_ascii_case(name)).map(|entry| entry.workspace.clone());
    found.ok_or_else(|| Failure::new(format!("no workspace is named `{name}`")).hint(hint))
}

pub fn kill(invocation: &Invocation, port: u16) -> Result<()> {
    let workspace = Config::load(invocation)?.trusted(invocation)?;
    let killed = match workspace.dir.record() {
        None => Killed::NoServer,
        Some(record) if record.transport.supervisor().is_none() => {
            return Err(Failure::new("`dual kill` does not work on the `plain` transport")
                .hint("`dual down` ends all that runs"));
        }
        Some(record) if !Engine::find(invocation)?.runs(&record.id)? => Killed::NoServer,
        Some(record) => {
            // This build's supervisor may not be in the container yet.
            let is_current = record.build == build_id();
            let record = if is_current { record } else { route::up(&workspace, invocation, false)? };
            broker::ensure(&workspace, &record)?;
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
        Killed::NoServer => Err(Failure::new(format!("nothing listens on port {port} in {name}"))
            .hint("`dual status --all` shows who has it")),
        Killed::OutOfReach => {
            Err(Failure::new(format!("the server on port {port} is not one that your user in {name} can end"))
                .hint("end it where it was started, or with `dual down`"))
        }
    }
}
