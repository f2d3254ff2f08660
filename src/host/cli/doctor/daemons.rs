//! Whether dual's processes on the host answer: the broker, the router and the publisher.

use std::io::{self, ErrorKind};

use super::Check;
use super::capture::{output_of, routed};
use crate::common::model::report::quote;
use crate::host::config::{Config, TrustedWorkspace};
use crate::host::run::{broker, publisher, router};
use crate::host::state::workspace_dir::WorkspaceDir;
use crate::host::target::bundle::build_id;

/// One that runs but is silent. It is asked first, as starting the container would wait long for it, and one that is
/// not there will be started.
pub fn silent(workspace: &TrustedWorkspace) -> Option<Check> {
    let TrustedWorkspace { home, dir, root, .. } = workspace;
    let (check, title, arguments) = if timed_out(router::ask::<bool>(home, &router::Request::Holds { port: 0 })) {
        ("ports", "the router, which holds every workspace's ports,", router::ROLE.into())
    } else if timed_out(publisher::ask(home, dir, publisher::LIST)) {
        let arguments = format!("{} {}", publisher::ROLE, root.display());
        ("ports", "the publisher, which follows the ports of the workspace's own containers,", arguments)
    } else if timed_out(broker::ask(
        &dir.broker_socket(&build_id()),
        &broker::Request::Reload { container: String::new() },
    )) {
        ("broker", "the workspace's broker", format!("{} {}", broker::ROLE, dir.id))
    } else {
        return None;
    };
    let process = quote(&format!("dual {arguments}"));
    let fix = format!("end the process that `ps x` shows as {process}, with `kill -9`; dual starts another");
    Some(Check::fail(check, format!("{title} runs but does not answer"), fix))
}

fn timed_out<T>(answer: io::Result<T>) -> bool {
    answer.is_err_and(|error| matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut))
}

/// On `stream` a command passes through the broker and over its link, as ports and calls to the host do.
pub fn broker(supervisor: &[String]) -> Check {
    match output_of(routed(supervisor).arg("observe").env("DUAL_TRANSPORT", "stream")) {
        Ok(_) => Check::ok("broker", "it carried a command to the container and back"),
        Err(failure) => Check::failed("broker", failure),
    }
}

/// Says where the daemons' logs are.
pub fn logs(config: &Config) -> Check {
    let mut detail = format!("the router's is {}", config.home.router_log().display());
    if let Some(workspace) = &config.workspace {
        let dir = WorkspaceDir::of(&config.home, &workspace.root);
        let (on_host, inside) = (dir.log("*"), dir.shared().join("*.log"));
        detail += &format!("; this workspace's are {} and {}", on_host.display(), inside.display());
    }
    Check::ok("logs", detail)
}
