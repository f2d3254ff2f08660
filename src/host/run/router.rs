//! What commands need of the router.

use std::io;

use crate::common::model::settings::Settings;
use crate::host::daemon::publisher::ID_SUFFIX;
pub use crate::host::daemon::router::Port;
use crate::host::daemon::router::RouterClient;
use crate::host::state::workspace_dir::WorkspaceDir;
use crate::host::state::{Home, names};

/// The workspace's ports that are on the host now. The declared ones come first.
pub fn open_ports(home: &Home, dir: &WorkspaceDir, settings: &Settings, name: &str) -> io::Result<Vec<Port>> {
    if dir.record().is_some_and(|record| record.shares_network) {
        let on_host = |&port: &u16| Port {
            port,
            host_port: port,
            private_port: port,
            named_url: names::url(name, port),
            is_elsewhere: false,
            is_taken: false,
        };
        return Ok(settings.ports.iter().map(on_host).collect());
    }
    let router = RouterClient::new(home);
    let mut ports = router.ports(&dir.id)?.unwrap_or_default();
    let mut published = router.ports(&format!("{}{ID_SUFFIX}", dir.id))?.unwrap_or_default();
    published.retain(|other| ports.iter().all(|port| port.port != other.port));
    ports.extend(published);
    Ok(ports)
}
