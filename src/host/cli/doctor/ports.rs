//! Whether the workspace's ports are on the host, under their own numbers.

use super::Check;
use crate::common::model::record::Record;
use crate::host::cli::status::{Port, Status};
use crate::host::config::TrustedWorkspace;
use crate::host::daemon::router::RouterClient;
use crate::host::run::browser;
use crate::host::state::names;

const NAME: &str = "ports";

pub fn checks(workspace: &TrustedWorkspace, record: &Record, status: &Status) -> Vec<Check> {
    if record.shares_network {
        return vec![Check::ok(NAME, "the container has the host's network")];
    }
    if !record.forwards_ports() {
        return vec![Check::ok(NAME, "none is forwarded")];
    }
    let fault = match RouterClient::new(&workspace.home).ports(&workspace.dir.id) {
        Ok(Some(_)) => None,
        Ok(None) => Some("the router does not know this workspace".into()),
        Err(error) => Some(format!("the router cannot be asked for this workspace's ports: {error}")),
    };
    if let Some(detail) = fault {
        return vec![Check::fail(NAME, detail, "run `dual up --rebuild`, which ends what runs in the container")];
    }
    let mut warnings: Vec<Check> = status.ports.iter().filter(|port| port.is_taken).map(taken).collect();
    #[cfg(not(linux))]
    warnings.extend(hidden_servers(&status.ports));
    if !browser::finds_name(&status.name) {
        let detail = format!("this system does not resolve {}, so Safari cannot open it", names::host(&status.name));
        warnings.push(Check::warn(NAME, detail, "use `dual open`, Chrome or Firefox, or add the name to /etc/hosts"));
    }
    if !warnings.is_empty() {
        return warnings;
    }
    let numbers: Vec<String> = status.ports.iter().map(|port| port.port.to_string()).collect();
    if numbers.is_empty() {
        return vec![Check::ok(NAME, "the router answers, and no server listens yet")];
    }
    vec![Check::ok(NAME, format!("the router has {} for {}", numbers.join(", "), names::host(&status.name)))]
}

/// The warning for a port whose own number the router cannot have.
fn taken(Port { port, private_port, .. }: &Port) -> Check {
    let (why, fix) = match port {
        ..1024 => ("is root's, or another program's", "use that number, or serve on a port above 1023".into()),
        _ => ("is another program's", format!("use that number, or end the program; `lsof -i :{port}` names it")),
    };
    Check::warn(NAME, format!("the host's port {port} {why}, so this workspace's is at {private_port} there"), fix)
}

/// macOS lets a program listen on all addresses of a port that the router has on loopback. That program then gets none of
/// localhost's connections, and no error.
#[cfg(not(linux))]
fn hidden_servers(ports: &[Port]) -> Vec<Check> {
    use crate::common::sys::libproc;
    use crate::host::state::shims::is_own_name;

    let is_routers = |number: u16| ports.iter().any(|port| port.port == number && !port.is_taken);
    let listeners = libproc::sockets().filter(|socket| socket.peer_port == 0 && is_routers(socket.local_port));
    let listeners: std::collections::BTreeSet<(u16, i32)> = listeners.map(|it| (it.local_port, it.pid)).collect();
    let warn = |(port, pid): (u16, i32)| {
        let program = libproc::program(pid).filter(|program| !program.file_name().is_some_and(is_own_name))?;
        let detail = format!(
            "{} (pid {pid}) also listens on port {port}, but localhost leads to this workspace's server",
            program.display()
        );
        Some(Check::warn(NAME, detail, "give one of the two another port"))
    };
    listeners.into_iter().filter_map(warn).collect()
}

#[cfg(all(test, not(linux)))]
mod tests {
    use std::net::TcpListener;
    use std::os::fd::OwnedFd;
    use std::process::Command;

    use super::*;

    #[test]
    fn another_programs_listener_on_the_routers_port_is_a_warning() {
        // This process has a name like dual's own, so it stands for the router.
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let warnings = |is_taken| {
            let ports =
                [Port { port, host_port: port, url: "".into(), private_port: 1, named_url: "".into(), is_taken }];
            hidden_servers(&ports).into_iter().map(|check| check.detail).collect::<Vec<_>>()
        };
        let mut other =
            Command::new("sleep").arg("60").stdin(OwnedFd::from(listener.try_clone().unwrap())).spawn().unwrap();
        let (when_routed, when_taken) = (warnings(false), warnings(true));
        other.kill().and_then(|()| other.wait()).unwrap();
        let expected = format!("sleep (pid {}) also listens on port {port}", other.id());
        assert!(matches!(&when_routed[..], [only] if only.contains(&expected)), "{when_routed:?}");
        assert_eq!((when_taken, warnings(false)), (vec![], vec![]));
    }
}
