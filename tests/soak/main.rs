//! Fifteen worktrees with commands, HTTP and database traffic, while brokers, supervisors and the engine are killed at
//! random: `cargo test --test soak -- [SECONDS [SEED]]`, as root. It has an engine and a network of its own.

#[allow(dead_code, unused_imports)]
#[path = "../e2e/support/mod.rs"]
mod support;

mod faults;
mod processes;
mod traffic;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use proptest::test_runner::{RngAlgorithm, TestRng};
use support::rig::Rig;
use support::{Sandbox, eventually, images, real};
use traffic::{KINDS, Traffic};

const WORKTREES: usize = 15;
const CLIENTS: u8 = 4;

const COMPOSE_FILE: &str = r#"
services:
  db:
    image: IMAGE
    user: postgres
    restart: unless-stopped
    # After a crash, the old pid file may name a living process.
    command: [sh, -c, "rm -f /data/postmaster.pid; exec postgres -D /data -h '*' -k '' -c fsync=off -c shared_buffers=4MB"]
    ports: ["5432:5432"]
    volumes: ["data:/data"]
volumes:
  data:
"#;

fn main() {
    let mut arguments = std::env::args().skip(1);
    let seconds: u64 = arguments.next().map_or(600, |word| word.parse().expect("SECONDS is a number"));
    let seed: u8 = arguments.next().map_or(1, |word| word.parse().expect("SEED is a number below 256"));
    let _images = images::Cleanup::new();
    let world = World::start();
    let s = &world.sandbox;
    let traffic = Traffic::new(s);
    let (has_ended, has_faults) = (AtomicBool::new(false), AtomicBool::new(true));

    let (before, after) = std::thread::scope(|scope| {
        // Set on a panic too, or the scope would never end.
        let _ending = SetOnDrop(&has_ended);
        for name in names() {
            let (traffic, has_ended) = (&traffic, &has_ended);
            scope.spawn(move || traffic.keep_server(&name, has_ended));
        }
        let before = settle(&world, &traffic);
        let clients: Vec<_> = (1..=CLIENTS)
            .map(|client| {
                let (traffic, has_faults, has_ended) = (&traffic, &has_faults, &has_ended);
                scope.spawn(move || {
                    let mut random = generator(seed, client);
                    while has_faults.load(Ordering::Relaxed) && !has_ended.load(Ordering::Relaxed) {
                        traffic.any(&mut random);
                    }
                })
            })
            .collect();
        faults::inject(s, &world.rig, Duration::from_secs(seconds), &mut generator(seed, 0));
        has_faults.store(false, Ordering::Relaxed);
        clients.into_iter().for_each(|client| client.join().unwrap());
        (before, settle(&world, &traffic))
    });
    let mut findings = traffic.report();
    findings.extend(processes::compare(&before, &after));
    assert!(findings.is_empty(), "{}", findings.join("\n"));
    println!("no wrong answer, no command twice or on the host, no hang, and no growth");
}

fn names() -> impl Iterator<Item = String> {
    (0..WORKTREES).map(|number| format!("w{number}"))
}

fn generator(seed: u8, user: u8) -> TestRng {
    TestRng::from_seed(RngAlgorithm::ChaCha, &[seed, user].repeat(16))
}

/// Waits until every worktree answers in every way, and then until it is quiet.
fn settle(world: &World, traffic: &Traffic<'_>) -> processes::Usage {
    for name in names() {
        for kind in KINDS {
            for transport in ["direct", "stream"] {
                eventually(&format!("{name} answer {kind:?} on {transport}"), || traffic.ask(kind, &name, transport));
            }
        }
    }
    std::thread::sleep(Duration::from_secs(15));
    processes::usage(&world.sandbox, &world.rig)
}

struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

struct World {
    rig: Rig,
    sandbox: Sandbox,
}

impl World {
    /// Each worktree's database has the worktree's name in a table.
    fn start() -> Self {
        let mut sandbox = Sandbox::empty();
        let mut rig = Rig::of(&sandbox);
        rig.up_for(&mut sandbox, &[]);
        let (world, image) = (Self { rig, sandbox }, images::services());
        world.rig.load(&image);
        let s = &world.sandbox;
        s.ok("../dist/dual setup --no-modify-path");
        s.add_compose("compose-2");
        s.write("w0/compose.yaml", &COMPOSE_FILE.replace("IMAGE", &image));
        s.write("w0/.dual.toml", &format!("image = '{image}'\ndocker = 'own'\nextra_commands = ['ash']"));
        s.ok("cd w0; git init -q; git add .; git -c user.name=t -c user.email=t@t commit -qm first; dual trust");
        // The host has an `ash` too, so a command that fell back to it would run.
        s.ok(&format!("ln -s {} ../bin/ash", real("busybox").display()));
        for name in names() {
            s.ok(&format!("[ -d {name} ] || git -C w0 worktree add -q ../{name}; cd {name}; docker compose up -d"));
            let psql = format!("cd {name}; psql -h localhost -U app postgres -c");
            eventually("Postgres answer", || s.sh(&format!("{psql} 'select 1'")).code == 0);
            s.ok(&format!("{psql} \"create table which as select '{name}'\""));
        }
        world
    }
}

impl Drop for World {
    fn drop(&mut self) {
        self.rig.stop();
        self.sandbox.kill_processes();
    }
}
