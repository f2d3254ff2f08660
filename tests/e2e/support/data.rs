//! A stack with two volumes under `data = "copy"`, and a way to hold a copy of them while the source is paused.

use std::ops::Deref;

use super::stacks::{Engine, Stacks};
use super::{Background, eventually, real};

pub const COPY: &str = "docker = 'own'\ndata = 'copy'\n";

/// `db` counts in both volumes, in `data` first. So in a copy of one moment, `data` has as many lines as `log`, or one more.
pub const COMPOSE: &str = "name: {ID}
x-all: &all { image: '{IMAGE}', network_mode: none, stop_signal: SIGKILL }
services:
  db:
    <<: *all
    command: [sh, -c, 'while :; do echo >> /v/data/count; echo >> /v/log/count; usleep 20000; done']
    volumes: ['data:/v/data', 'log:/v/log']
  cache: { <<: *all, command: [sleep, '1000'], volumes: ['cache:/v/cache'] }
volumes:
  data: { labels: { kind: rows } }
  log: {}
  cache: { name: '{ID}-named' }
";

/// It keeps whoever opens the file waiting, for as long as it runs.
const HOLD: &str = "import ctypes, os, time
libc = ctypes.CDLL(None)
group = libc.fanotify_init(4, 0)
assert libc.fanotify_mark(group, 1, ctypes.c_uint64(0x10000), -1, b\"/v/held\") == 0
print(\"ready\", flush=True)
os.read(group, 4096)
print(\"holding\", flush=True)
time.sleep(1000)";

pub struct Data(pub Stacks);

impl Data {
    pub fn new(engine: Engine, compose: u8) -> Self {
        let this = Self(Stacks::new(engine, compose, COPY));
        this.set_compose("shop fix idle", COMPOSE);
        this
    }

    pub fn set_compose(&self, checkouts: &str, text: &str) {
        for top in checkouts.split(' ') {
            self.write(&format!("{top}/compose.yaml"), &self.fill(text));
        }
    }

    /// Starts the checkout's stack, and writes the checkout's name into its volumes.
    pub fn seed(&self, top: &str) {
        self.at(top, "docker compose up -d");
        self.mark(top, top);
    }

    pub fn mark(&self, top: &str, text: &str) {
        let write =
            |service: &str, file: &str| format!("docker compose exec -T {service} sh -c 'echo {text} > /v/{file}'");
        self.at(
            top,
            &format!("{}; {}", write("db", "data/mark; truncate -s 1M /v/data/held"), write("cache", "cache/mark")),
        );
    }

    /// What `mark` wrote into the checkout's two services.
    pub fn marks(&self, top: &str) -> String {
        let read = |service: &str, volume: &str| {
            format!("docker compose exec -T {service} sh -c 'cat /v/{volume}/mark || echo none'")
        };
        self.at(top, &format!("{}; {}", read("db", "data"), read("cache", "cache"))).replace('\n', " ")
    }

    /// What the script prints on stdout and stderr.
    #[track_caller]
    pub fn said(&self, top: &str, script: &str) -> String {
        self.at(top, &format!("exec 2>&1; {script}"))
    }

    /// Runs docker past dual.
    #[track_caller]
    pub fn bare(&self, arguments: &str) -> String {
        self.at("", &format!("{} {arguments}", real("docker").display()))
    }

    /// The states of the main checkout's two containers.
    pub fn states(&self) -> String {
        self.bare("inspect -f '{{.State.Status}}' {ID}-db-1 {ID}-cache-1").replace('\n', " ")
    }

    /// The volumes that dual has made for the checkout.
    pub fn volumes(&self, top: &str) -> String {
        self.bare(&format!("volume ls -q -f label=dual.owner={}/{top}", self.work.display()))
    }

    /// Starts the script, and returns once its copy has come to the file `held` in the main checkout's volume `data`.
    pub fn hold_copy(&self, top: &str, script: &str) -> Background {
        let flags = "--name {ID}-hold --network none --cap-add SYS_ADMIN -v {ID}_data:/v:ro";
        self.bare(&format!("run -d {flags} {{IMAGE}} python3 -c '{HOLD}'"));
        eventually("the hold begin", || self.bare("logs {ID}-hold") == "ready");
        let running = self.spawn(&format!("cd {top}; {}", self.fill(script)));
        eventually("the copy come to the file", || self.bare("logs {ID}-hold").ends_with("holding"));
        running
    }

    pub fn release_copy(&self) {
        self.bare("rm -f {ID}-hold");
    }

    pub fn copier(&self) -> String {
        self.bare("ps -aq -f name=-copier -f volume={ID}_data")
    }
}

impl Deref for Data {
    type Target = Stacks;

    fn deref(&self) -> &Stacks {
        &self.0
    }
}
