//! Which of the host's sockets a command gets, and where.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::common::model::invocation::{Invocation, inode};
use crate::common::proto::calls::{PARENT, PREFIX};
use crate::host::target::docker::Engine;

const MAX_SOCKETS: usize = 16;

#[derive(Default)]
pub struct Relays {
    pub all: Vec<(PathBuf, String)>,
    id: Option<String>,
}

impl Relays {
    /// The part of the stand-ins' path that is unique to this command.
    pub fn id(&mut self) -> &str {
        let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        self.id.get_or_insert_with(|| format!("sockets-{}-{:x}/", std::process::id(), now()))
    }

    /// Returns the stand-in's path.
    pub fn add(&mut self, socket: &Path, name: Option<&str>) -> Option<String> {
        let name = name.map_or_else(|| format!("{}.sock", self.all.len()), String::from);
        let stand_in = format!("{PARENT}/{PREFIX}{}{name}", self.id());
        if self.all.len() >= MAX_SOCKETS {
            return None;
        }
        self.all.push((socket.into(), stand_in.clone()));
        Some(stand_in)
    }
}

/// Whether the socket has the usual name of an engine's or of D-Bus's.
pub fn is_named_as_withheld(socket: &Path) -> bool {
    let name = socket.file_name().unwrap_or_default().to_string_lossy();
    let starts = ["docker", "podman", "containerd", "buildkitd", "crio", "dbus-", "system_bus_socket"];
    starts.iter().any(|start| name.starts_with(start)) || name == "bus" || socket.ends_with("systemd/private")
}

/// Whether the socket is the engine's, or one that the caller's D-Bus variables lead to, whatever its name is.
pub fn is_engines(socket: &Path, invocation: &Invocation) -> bool {
    let addresses = ["DBUS_SESSION_BUS_ADDRESS", "DBUS_SYSTEM_BUS_ADDRESS"].map(|name| invocation.text_variable(name));
    let parts = addresses.into_iter().flatten().flat_map(|address| address.split([':', ',', ';']));
    let buses = parts.filter_map(|part| part.strip_prefix("path=")).map(PathBuf::from);
    let own = inode(socket);
    Engine::sockets(invocation).into_iter().chain(buses).any(|known| inode(&known) == own)
}
