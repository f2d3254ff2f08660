//! The gateway container. It is in the engine's own network namespace, and so can listen on a stack's bridges where a
//! process on the host cannot. It lasts only as long as the connection to it.

use serde_json::json;

use super::Engine;
use super::exec::Streams;
use super::helper;
use crate::common::model::invocation::Invocation;
use crate::common::proto::link::gateway::INTERCEPTED;
use crate::host::state::Home;
use crate::host::state::workspace_dir::WorkspaceDir;
use crate::host::target::Result;

const ACTION: &str = "start the gateway container";

pub fn name(dir: &WorkspaceDir) -> String {
    format!("{}-gateway", dir.id)
}

/// `intercepts` says that `host-gateway` is not an address of the engine's own machine.
pub fn start(home: &Home, dir: &WorkspaceDir, intercepts: bool, invocation: &Invocation) -> Result<Streams> {
    let (engine, name) = (Engine::find(invocation)?, name(dir));
    let mut body = json!({
        "HostConfig": {
            "NetworkMode": "host",
            "UsernsMode": engine.facts()?.users.namespace_mode(),
            "CapDrop": ["ALL"],
            // They are for ports below 1024, and for binding to a device before Linux 5.7.
            "CapAdd": ["NET_BIND_SERVICE", "NET_RAW"],
        },
    });
    if intercepts {
        body["HostConfig"]["CapAdd"] = json!(["NET_BIND_SERVICE", "NET_ADMIN"]);
        body["HostConfig"]["ExtraHosts"] = json!([format!("{INTERCEPTED}:host-gateway")]);
    }
    helper::run_attached(&engine, home, &name, &["gateway"], body, ACTION)
}
