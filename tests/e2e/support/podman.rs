//! Podman's service, with a store of its own.

use std::process::{Child, Command, Stdio};

use super::{Sandbox, eventually, needs, real};

pub struct Podman {
    store: tempfile::TempDir,
    service: Option<Child>,
}

impl Podman {
    /// Does not start it.
    pub fn new() -> Self {
        let store = tempfile::tempdir().unwrap();
        std::fs::write(store.path().join("containers.conf"), "[containers]\ndefault_ulimits = []\n").unwrap();
        Self { store, service: None }
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(real("podman"));
        // Podman leaves a file named `oom` in its directory when the kernel kills a container's process.
        command.current_dir(self.store.path());
        command.env("PATH", needs::machine_path());
        for (flag, directory) in [("--root", "root"), ("--runroot", "run"), ("--tmpdir", "tmp")] {
            command.arg(flag).arg(self.store.path().join(directory));
        }
        command
            .args(["--storage-driver=vfs", "--cgroup-manager=cgroupfs", "--events-backend=none", "--runtime=runc"])
            .args(arguments);
        // Podman's default limits are above what some machines let root set.
        command
            .env("CONTAINERS_CONF", self.store.path().join("containers.conf"))
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        command
    }

    /// Returns its address.
    pub fn start(&mut self, s: &Sandbox) -> String {
        let socket = s.root.join("podman.sock");
        let _ = std::fs::remove_file(&socket);
        self.service = Some(
            self.command(&["system", "service", "--time=0", &format!("unix://{}", socket.display())]).spawn().unwrap(),
        );
        eventually("Podman's socket", || socket.exists());
        s.give(&socket);
        format!("unix://{}", socket.display())
    }

    pub fn stop(&mut self) {
        if let Some(mut service) = self.service.take() {
            service.kill().and_then(|()| service.wait()).unwrap();
        }
    }
}

impl Drop for Podman {
    fn drop(&mut self) {
        self.stop();
        let _ = self.command(&["rm", "--all", "--force", "--time=0"]).status();
    }
}
