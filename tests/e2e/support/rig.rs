//! An engine of the test's own, which `tests/rigs/engine` starts.

use std::ffi::OsStr;
use std::path::Path;
use std::process::{Child, Command};

use super::{Sandbox, eventually, images, needs, real};

pub struct Rig {
    pub name: String,
    /// A process in the rig's network. Commands join its network to reach the published ports.
    in_network: Option<Child>,
}

impl Rig {
    /// Starts an engine like Docker Desktop's, with another kernel and with shared folders that carry no sockets.
    /// The engine sees only the sandbox's directory, has the image with node, and becomes the sandbox's engine.
    pub fn start(sandbox: &mut Sandbox) -> Self {
        let (rig, share) = (Self::of(sandbox), sandbox.root.clone());
        sandbox.use_engine(&rig.up(&[("SHARE", share.as_ref())]));
        rig.load(&images::node());
        rig
    }

    /// Names a rig after the sandbox, and does not start it.
    pub fn of(sandbox: &Sandbox) -> Self {
        let name = format!("test-{}", sandbox.root.to_str().unwrap().rsplit('-').next().unwrap().to_lowercase());
        Self { name, in_network: None }
    }

    /// Starts the engine, and returns its address.
    pub fn up(&self, variables: &[(&str, &OsStr)]) -> String {
        let said = run(self.command("up").envs(variables.iter().copied()));
        said.lines().next().unwrap().strip_prefix("export DOCKER_HOST=").unwrap().into()
    }

    /// Starts the engine. The sandbox's commands then use it, and run in its network.
    pub fn up_for(&mut self, sandbox: &mut Sandbox, variables: &[(&str, &OsStr)]) {
        sandbox.env.insert("DOCKER_HOST", self.up(variables));
        self.leave_network();
        let pid = self.in_network.insert(self.command("net").args(["sleep", "infinity"]).spawn().unwrap()).id();
        eventually("the rig's network", || std::fs::read_to_string(format!("/proc/{pid}/comm")).unwrap() == "sleep\n");
        sandbox.network_of = Some(pid);
    }

    pub fn load(&self, image: &str) {
        run(self.command("load").arg("-").stdin(images::archive(image)));
    }

    pub fn stop(&self) {
        run(&mut self.command("stop"));
    }

    /// Kills the engine and its containers, and starts it again in the network that `up_for` gave the sandbox.
    pub fn crash(&self) {
        run(&mut self.command("kill"));
        self.up(&[("NETWORK_OF", self.in_network.as_ref().unwrap().id().to_string().as_ref())]);
    }

    fn leave_network(&mut self) {
        if let Some(mut holder) = self.in_network.take() {
            let _ = (holder.kill(), holder.wait());
        }
    }

    fn command(&self, verb: &str) -> Command {
        let mut command = script("tests/rigs/engine");
        command.args([verb, &self.name]).env("FOR", "nobody");
        command
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        self.leave_network();
        run(&mut self.command("down"));
    }
}

/// A command for a script of the repository.
/// A rig installs the packages that it lacks, so it gets the machine's whole PATH.
pub fn script(path: &str) -> Command {
    needs::need("root");
    let mut command = Command::new(real("bash"));
    command.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).env("PATH", needs::machine_path());
    command
}

/// Runs a command that must succeed, and returns its stdout.
#[track_caller]
pub fn run(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success() || std::thread::panicking(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
