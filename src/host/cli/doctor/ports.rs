//! Whether the workspace's ports are on the host, under their own numbers.

use super::Check;
use crate::common::model::record::Record;
use crate::host::cli::status::{Port, Status};
use crate::host::config::TrustedWorkspace;
use crate::host::daemon::router::RouterClient;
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
    let taken: Vec<Check> = status.ports.iter().filter(|port| port.is_taken).map(taken).collect();
    if !taken.is_empty() {
        return taken;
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
