//! An engine of the test's own that is like Docker Desktop's: another kernel, and shares that carry no sockets.

use std::path::Path;
use std::process::Command;

use super::{Sandbox, images, real};

pub struct Rig {
    name: String,
}

impl Rig {
    /// It sees the sandbox's directory alone, has the image with node, and becomes the sandbox's engine.
    pub fn start(sandbox: &mut Sandbox) -> Self {
        let rig = Self {
            name: format!("test-{}", sandbox.root.to_str().unwrap().rsplit('-').next().unwrap().to_lowercase()),
        };
        let said = rig.run("up", &[], &sandbox.root);
        rig.run("load", &[&images::node()], &sandbox.root);
        sandbox.env.insert("DOCKER_HOST", said.trim().strip_prefix("export DOCKER_HOST=").unwrap().into());
        rig
    }

    fn run(&self, verb: &str, arguments: &[&str], share: &Path) -> String {
        let mut command = Command::new(real("bash").unwrap());
        command
            .arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/rigs/engine"))
            .args([verb, &self.name])
            .args(arguments);
        let output = command.env("FOR", "nobody").env("SHARE", share).output().unwrap();
        assert!(output.status.success() || std::thread::panicking(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        self.run("down", &[], Path::new("none"));
    }
}
