//! A sandbox whose commands run on a synced copy of its files: in a real cluster, or on a real engine behind an sshd.

use std::ops::{Deref, DerefMut};
use std::sync::{Once, OnceLock};

use super::{Sandbox, images, is_root, real};

#[derive(Clone, Copy, PartialEq)]
pub enum Far {
    Pod,
    Ssh,
}

pub struct Remote {
    sandbox: Sandbox,
    pub far: Far,
    /// The name of the test's namespace in the cluster, or of its ssh rig.
    pub name: String,
}

/// A machine can have only one cluster, so the tests share it.
static CLUSTER: OnceLock<Result<(), String>> = OnceLock::new();

/// Starts the cluster, or says why it does not start.
pub fn cluster() -> Result<(), String> {
    let start = || match is_root() {
        true => rig("kube", &["up"]).map(drop).map_err(|said| format!("the cluster does not start: {said}")),
        false => Err("it starts a cluster, which takes root".into()),
    };
    CLUSTER.get_or_init(start).clone()
}

pub fn stop_cluster() {
    if CLUSTER.get() == Some(&Ok(())) {
        rig("kube", &["down"]).unwrap();
    }
}

fn rigs() -> String {
    std::env::var("RIGS").unwrap_or("/var/tmp/dual-rigs".into())
}

fn rig(script: &str, arguments: &[&str]) -> Result<String, String> {
    let output =
        super::rig::script(&format!("tests/rigs/{script}")).args(arguments).env("FOR", "nobody").output().unwrap();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_string();
    let last_line = text(&output.stderr).lines().last().unwrap_or_default().into();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(last_line) }
}

fn load_developer_image(script: &str, arguments: &[&str]) {
    let mut command = super::rig::script(&format!("tests/rigs/{script}"));
    super::rig::run(command.args(arguments).stdin(images::archive(&images::developer())));
}

impl Remote {
    /// In a cluster the user has a namespace with the strictest policy, the manual's Role, and no engine.
    pub fn new(far: Far, config: &str) -> Self {
        Self::around(Sandbox::empty(), far, config)
    }

    pub fn around(mut sandbox: Sandbox, far: Far, config: &str) -> Self {
        sandbox.ok("../dist/dual setup --no-modify-path");
        let name = format!("test-{}", sandbox.root.to_str().unwrap().rsplit('-').next().unwrap().to_lowercase());
        let said = if far == Far::Ssh { rig("ssh-engine", &["up", &name]).unwrap() } else { String::new() };
        let tools = match said.split_once("DOCKER_HOST=").and_then(|(_, rest)| rest.split_once(" PATH=")) {
            Some((address, path)) => {
                sandbox.env.insert("DOCKER_HOST", address.into());
                path.trim_end_matches(":$PATH").into()
            }
            None => format!("{}/kube/client", rigs()),
        };
        sandbox.env.insert("PATH", sandbox.env["PATH"].replacen(':', &format!(":{tools}:"), 1));
        let remote = Self { sandbox, far, name };
        match far {
            Far::Ssh => load_developer_image("ssh-engine", &["load", &remote.name, "-"]),
            Far::Pod => remote.join_cluster(),
        }
        remote.configure(config);
        remote
    }

    fn join_cluster(&self) {
        static LOADING: Once = Once::new();
        cluster().unwrap();
        LOADING.call_once(|| load_developer_image("kube", &["load", "-"]));
        let manual = include_str!("../../../docs/remote.md");
        self.write("../role.yaml", manual.split("```yaml").nth(1).unwrap().split("```").next().unwrap());
        let name = &self.name;
        self.admin(&format!(
            "kubectl create namespace {name}; kubectl label namespace {name} pod-security.kubernetes.io/enforce=restricted
            kubectl create -f ../role.yaml; kubectl create rolebinding dual --role dual --user {name}
            until kubectl get serviceaccount default; do sleep .1; done
            mkdir -p ~/.kube; sed 's/user: {{client/user: {{as: {name}, client/; s/user: rig}}/user: rig, namespace: {name}}}/' $KUBECONFIG > ~/.kube/config"
        ));
    }

    /// `IMAGE` stands for the image with node, npm and git, which is also the default.
    pub fn configure(&self, config: &str) {
        let image = if config.contains("image") { "" } else { "image = 'IMAGE'\n" };
        let table = if self.far == Far::Pod && !config.contains("[kubernetes]") { "\n[kubernetes]" } else { "" };
        self.sandbox.configure(&format!("{image}{config}{table}\n").replace("IMAGE", &images::developer()));
    }

    /// Runs a script in which kubectl acts as the cluster's administrator.
    #[track_caller]
    pub fn admin(&self, script: &str) -> String {
        let kubectl = format!("kubectl() {{ command kubectl -n {} \"$@\"; }}", self.name);
        self.ok(&format!("export KUBECONFIG={}/kube/kubeconfig; {kubectl}\n{script}", rigs()))
    }

    /// Runs a script in the remote copy of the workspace, without going through dual.
    #[track_caller]
    pub fn there(&self, script: &str) -> String {
        let (name, script) = (self.container(), format!("cd {} && {script}", self.work.display()));
        let script = shlex::try_quote(&script).unwrap();
        match self.far {
            Far::Pod => self.ok(&format!("kubectl exec {name} -c workspace -- sh -c {script}")),
            Far::Ssh => self.ok(&format!("{} exec {name} sh -c {script}", real("docker").display())),
        }
    }

    /// Removes the pod or the container, without going through dual.
    pub fn destroy(&self) {
        match self.far {
            Far::Pod => self.admin(&format!("kubectl delete pod {}", self.container())),
            Far::Ssh => self.ok(&format!("{} rm -f {}", real("docker").display(), self.container())),
        };
    }

    pub fn container(&self) -> String {
        self.json("dual status --json")["container"].as_str().unwrap().into()
    }

    pub fn broker(&self) -> String {
        self.ok("id=$(basename ~/.dual/run/dual-work-*); pgrep -f \"^dual __broker $id\"")
    }

    pub fn ssh_logins(&self) -> usize {
        let log = std::fs::read_to_string(format!("{}/engine-ssh-{}/log", rigs(), self.name));
        log.unwrap().matches("Accepted publickey").count()
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        match self.far {
            Far::Ssh => drop(rig("ssh-engine", &["down", &self.name])),
            Far::Pod => {
                let config = format!("--kubeconfig {}/kube/kubeconfig", rigs());
                self.sh(&format!("kubectl {config} -n {} delete pods --all", self.name));
            }
        }
    }
}

impl Deref for Remote {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl DerefMut for Remote {
    fn deref_mut(&mut self) -> &mut Sandbox {
        &mut self.sandbox
    }
}
