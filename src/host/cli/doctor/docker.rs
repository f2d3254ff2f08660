//! Checks that routed commands have the docker access and the git credentials that the project needs.

use super::Check;
use crate::common::model::grants::{Credentials, Docker};
use crate::common::model::invocation::Invocation;
use crate::common::model::localhost::HostPorts;
use crate::host::calls::credentials;
use crate::host::cli::init;
use crate::host::config::TrustedWorkspace;

pub fn checks(workspace: &TrustedWorkspace, invocation: &Invocation) -> Vec<Check> {
    let settings = &workspace.settings;
    let fix = "set `docker = \"own\"` in .dual.toml, then run `dual trust`";
    let mut checks = vec![match settings.grants.docker {
        Docker::Own => {
            Check::ok("docker", "own: routed commands have it, and this workspace's containers and ports are its own")
        }
        Docker::Shared if settings.shares_network || settings.localhost.host_ports == HostPorts::Auto => {
            Check::ok("docker", "shared: routed commands have it")
        }
        Docker::Shared => Check::ok(
            "docker",
            "shared: routed commands have it, and reach a published port only if it is in `host_ports`",
        ),
        Docker::None => match init::uses_docker(&workspace.root) {
            Some(reason) => Check::warn("docker", format!("{reason}, but routed commands have no docker"), fix),
            None => Check::ok("docker", "routed commands have none; `docker = \"own\"` or \"shared\" would give it"),
        },
    }];
    if settings.has_credentials() {
        let now = credentials::current(&workspace.root, invocation);
        let is_needed = now.helpers().next().is_some() && !now.hosts.is_empty();
        if is_needed && settings.grants.credentials != Credentials::Git(now) {
            let detail =
                "your helpers or the remotes are not those that `dual trust` showed, so routed git may get no login";
            checks.push(Check::warn("git credentials", detail, "run `dual trust`"));
        }
    }
    checks
}
