//! Finds and ends the port forwarder that release 0.1 may have left running.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::time::{Duration, Instant};

use serde::Deserialize;

use super::WorkspaceDir;
use crate::host::state::lock::BRIEF_WAIT;

/// The ports that release 0.1's forwarder holds or held, as (inside, host).
#[derive(Debug, Clone, Deserialize)]
pub struct Forwarding {
    pub container: String,
    pub ports: Vec<(u16, u16)>,
}

impl WorkspaceDir {
    /// The forwarder of release 0.1 reads this FIFO, and ends at the first byte. With no reader, opening fails.
    fn forwarder(&self) -> Option<File> {
        File::options().write(true).custom_flags(libc::O_NONBLOCK).open(self.directory.join("ports.fifo")).ok()
    }

    pub fn stop_forwarder(&self) {
        let Some(mut fifo) = self.forwarder() else { return };
        // As a reader ourselves, we get no SIGPIPE if it leaves first.
        let reader = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(self.directory.join("ports.fifo"));
        drop((fifo.write_all(b"\n"), reader));
        let deadline = Instant::now() + BRIEF_WAIT;
        while self.forwarder().is_some() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    /// `None` unless that forwarder is alive.
    pub fn forwarding(&self) -> Option<Forwarding> {
        self.last_forwarding().filter(|_| self.forwarder().is_some())
    }

    pub fn last_forwarding(&self) -> Option<Forwarding> {
        self.read("ports.json")
    }
}
