//! Whether dual's processes on the host answer: the broker, the router and the publisher.

use std::io::{self, ErrorKind};

use super::Check;
use super::capture::{output_of, routed};
use crate::common::model::report::quote;
use crate::host::config::{Config, TrustedWorkspace};
use crate::host::daemon::publisher::PublisherClient;
use crate::host::daemon::router::RouterClient;
use crate::host::run::broker;
use crate::host::state::identity::Identity;

/// Finds a daemon that runs but does not answer. This check comes first, because starting the container would wait long
/// for such a daemon. A daemon that does not run is no fault, because it will be started.
pub fn silent(workspace: &TrustedWorkspace) -> Option<Check> {
    let TrustedWorkspace { home, dir, .. } = workspace;
    let (router, publisher, broker) =
        (RouterClient::new(home), PublisherClient::new(home, dir), broker::client(home, dir));
    let (check, title, daemon) = if timed_out(router.ping()) {
        ("ports", "the router, which holds every workspace's ports,", router.daemon)
    } else if timed_out(publisher.list_blocking()) {
        ("ports", "the publisher, which follows the ports of the workspace's own containers,", publisher.daemon)
    } else if timed_out(broker.reload("no container")) {
        ("broker", "the workspace's broker", broker.daemon)
    } else {
        return None;
    };
    let process = quote(&daemon.command_line());
    let fix = format!("end the process that `ps x` shows as {process}, with `kill -9`; dual starts another");
    Some(Check::fail(check, format!("{title} runs but does not answer"), fix))
}

fn timed_out<T>(answer: io::Result<T>) -> bool {
    answer.is_err_and(|error| matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut))
}

/// Runs a command on `stream`, because it then passes through the broker and its link, like ports and calls to the host.
pub fn broker(supervisor: &[String]) -> Check {
    match output_of(routed(supervisor).arg("observe").env("DUAL_TRANSPORT", "stream")) {
        Ok(_) => Check::ok("broker", "it carried a command to the container and back"),
        Err(failure) => Check::failed("broker", failure),
    }
}

/// Says where the daemons' logs are.
pub fn logs(config: &Config) -> Check {
    let mut detail = format!("the router's is {}", config.home.router_log().display());
    // Another check reports a workspace that cannot be identified.
    if let Some(workspace) = &config.workspace
        && let Ok(identity) = Identity::of(&config.home, &workspace.root)
    {
        let dir = identity.dir(&config.home);
        let (on_host, inside) = (dir.log("*"), dir.shared().join("*.log"));
        detail += &format!("; this workspace's are {} and {}", on_host.display(), inside.display());
    }
    Check::ok("logs", detail)
}
