//! A repository `shop` with the worktrees `fix` and `idle`, real docker clients, and one of several engines.

use std::ffi::OsStr;
use std::ops::Deref;
use std::process::Command;

use super::podman::Podman;
use super::rig::{self, Rig};
use super::servers::free_port;
use super::{Sandbox, eventually, images, real, try_docker};

const SID: &str = "/var/tmp/dual-rigs/tools/docker-sid";

#[derive(Clone, Copy, PartialEq)]
pub enum Engine {
    Machine,
    /// A current Docker, with BuildKit.
    Current,
    Desktop,
    /// The machine's Docker, in a network of the test's own.
    Private,
    /// Commands are not in its network, so they see neither its bridges nor its published ports.
    Rootless,
    /// The same, like `Desktop` and `Current`, and with a `host-gateway` outside its network.
    DockerDesktop,
    /// Like `Private`, on a disk of 1 GiB that has reflinks.
    Reflinks,
    /// It runs as root, and a stack on it must have no network.
    Podman,
}

pub struct Stacks {
    /// The test puts this in every name, because tests share the machine's engine.
    pub id: String,
    pub port: u16,
    rig: Option<Rig>,
    podman: Option<Podman>,
    sandbox: Sandbox,
}

impl Stacks {
    /// `compose` is a major version. Commands start in `work`, which holds the three checkouts and is no workspace.
    pub fn new(engine: Engine, compose: u8, config: &str) -> Self {
        let sandbox = Sandbox::empty().with_engine();
        let id = format!("t{}", sandbox.root.to_str().unwrap().rsplit('-').next().unwrap().to_lowercase());
        let mut this = Self { id, port: free_port(), rig: None, podman: None, sandbox };
        match engine {
            Engine::Machine => {}
            Engine::Podman => this.start_podman(),
            _ => this.start_rig(engine),
        }
        this.ok("../dist/dual setup --no-modify-path; mkdir shop");
        this.add_compose(&format!("compose-{compose}"));
        if engine == Engine::Current {
            this.ok(&format!("ln -s {SID}/usr/bin/docker ../bin; ln -s {SID}/usr/libexec/docker/cli-plugins/docker-buildx ~/.docker/cli-plugins"));
        } else {
            this.sandbox.env.insert("DOCKER_BUILDKIT", "0".into());
        }
        this.copy("tests/docker", "shop");
        let files = this.fill("sed -i 's/@ID/{ID}/g; s/@PORT/{PORT}/g; s/@IMAGE/{IMAGE}/g' shop/*");
        this.write("shop/.dual.toml", &this.fill(&format!("image = '{{IMAGE}}'\n{config}")));
        this.ok(&format!("{files}; cd shop; git init -q; git add .; git -c user.name=t -c user.email=t@t commit -qm first
            git worktree add -q ../fix; git worktree add -q ../idle; dual trust; for top in shop fix idle; do echo $top > ../$top/which; done"));
        this
    }

    fn start_podman(&mut self) {
        let address = self.podman.insert(Podman::new()).start(&self.sandbox);
        self.ok(&format!("docker save {} | docker -H {address} load", images::services()));
        self.sandbox.env.insert("DOCKER_HOST", address);
    }

    fn start_rig(&mut self, engine: Engine) {
        let root = self.root.clone();
        let variables: &[(&str, &OsStr)] = match engine {
            Engine::Current => &[("SUITE", "sid".as_ref())],
            Engine::Desktop => &[("SHARE", root.as_os_str())],
            Engine::DockerDesktop => {
                &[("SHARE", root.as_os_str()), ("SUITE", "sid".as_ref()), ("DESKTOP", "1".as_ref())]
            }
            Engine::Rootless => &[("ROOTLESS", "1".as_ref())],
            Engine::Reflinks => &[("REFLINKS", "1G".as_ref())],
            Engine::Machine | Engine::Private | Engine::Podman => &[],
        };
        let rig = self.rig.insert(Rig::of(&self.sandbox));
        if matches!(engine, Engine::Rootless | Engine::DockerDesktop) {
            self.sandbox.env.insert("DOCKER_HOST", rig.up(variables));
        } else {
            rig.up_for(&mut self.sandbox, variables);
        }
        rig.load(&images::services());
    }

    /// Kills the rig's engine and its containers, as a power cut would, and starts the engine again.
    pub fn crash_engine(&self) {
        self.rig.as_ref().unwrap().crash();
    }

    /// Shrinks the rig's disk, which is in memory, so that it has this much room.
    pub fn leave_room(&self, megabytes: u64) {
        let directory = self.env["DOCKER_HOST"].trim_start_matches("unix://").trim_end_matches("/docker.sock");
        let disk = rustix::fs::statvfs(directory).unwrap();
        let size = (disk.f_blocks - disk.f_bfree) * disk.f_frsize + (megabytes << 20);
        rig::run(Command::new(real("mount")).args(["-o", &format!("remount,size={size}"), directory]));
    }

    pub fn in_network_as_root(&self, words: &[&str]) {
        rig::run(rig::script("tests/rigs/engine").args(["net", &self.rig.as_ref().unwrap().name]).args(words));
    }

    pub fn fill(&self, text: &str) -> String {
        text.replace("{ID}", &self.id).replace("{PORT}", &self.port.to_string()).replace("{IMAGE}", &images::services())
    }

    /// Runs `ok` in a checkout. With "" the script runs outside all checkouts, where dual changes no names.
    #[track_caller]
    pub fn at(&self, checkout: &str, script: &str) -> String {
        self.ok(&format!("cd ./{checkout}; {}", self.fill(script)))
    }

    #[track_caller]
    pub fn refused(&self, checkout: &str, code: i32, script: &str) -> String {
        self.fails(code, &format!("cd ./{checkout}; {}", self.fill(script)))
    }

    /// Runs a query on the checkout's localhost, on the host or with a prefix such as `dual run`.
    #[track_caller]
    pub fn sql(&self, checkout: &str, prefix: &str, query: &str) -> String {
        let psql = format!("{prefix} psql -h localhost -p {} -U app postgres -qAtc", self.port);
        eventually("Postgres answer", || self.sh(&format!("cd {checkout}; {psql} 'select 1'")).code == 0);
        self.at(checkout, &format!("{psql} \"{query}\""))
    }
}

impl Deref for Stacks {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl Drop for Stacks {
    fn drop(&mut self) {
        if self.rig.is_some() || self.podman.is_some() {
            return;
        }
        // A workspace's container must go too, because it is on the stack's networks.
        let owner = "{{.Label \"dual.owner\"}} {{.Label \"dual.workspace\"}}";
        for (list, name, remove) in [
            (&["ps", "-a"][..], "{{.Names}}", &["rm", "-fv"][..]),
            (&["network", "ls"], "{{.Name}}", &["network", "rm"]),
            (&["volume", "ls"], "{{.Name}}", &["volume", "rm"]),
            (&["images"], "{{.Repository}}:{{.Tag}}", &["rmi"]),
        ] {
            let format = format!("{name} {}", if list == ["images"] { "" } else { owner });
            let listed = try_docker(&[list, &["--format", &format]].concat()).unwrap_or_default();
            let own =
                listed.lines().filter(|line| line.contains(&self.id) || line.contains(self.root.to_str().unwrap()));
            let _ = try_docker(&[remove, &own.filter_map(|line| line.split(' ').next()).collect::<Vec<_>>()].concat());
        }
    }
}
