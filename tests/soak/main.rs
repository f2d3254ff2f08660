//! Fifteen worktrees with commands, HTTP and database traffic, while brokers, supervisors and the engine are killed at
//! random, and while the checkouts of another clone are moved, copied and replaced.
//!
//! Run `cargo test --test soak -- [SECONDS [SEED]]` as root. The soak has an engine and a network of its own.

#[allow(dead_code, unused_imports)]
#[path = "../e2e/support/mod.rs"]
mod support;

mod checkouts;
mod faults;
mod processes;
mod traffic;
mod ways;

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use checkouts::Checkouts;
use proptest::test_runner::{RngAlgorithm, TestRng};
use support::rig::Rig;
use support::{Sandbox, eventually, images, real};
use traffic::Traffic;
use ways::{BASIC, KINDS, SIBLINGS};

const WORKTREES: usize = 15;
const CLIENTS: u8 = 4;
/// The repository whose checkouts change. Its main checkout starts in the directory of this name.
const CHANGING: &str = "shop";

const COMPOSE_FILE: &str = r#"
services:
  db:
    image: IMAGE
    user: postgres
    restart: unless-stopped
    # After a crash, the old pid file may name a living process.
    command: [sh, -c, "httpd -p 8080 -h /data; rm -f /data/postmaster.pid; exec postgres -D /data -h '*' -k '' -c fsync=off -c shared_buffers=4MB"]
    ports: ["5432:5432", "8080:8080"]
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
    let (has_ended, faults_have_ended) = (AtomicBool::new(false), AtomicBool::new(false));
    let engine_stays_up = Mutex::new(());
    let mut checkouts = Checkouts::start(s, &engine_stays_up, CHANGING).unwrap();

    let (before, changes, after) = std::thread::scope(|scope| {
        // The flag is set on a panic too, or the scope would never end.
        let _ending = SetOnDrop(&has_ended);
        for name in names() {
            let (traffic, has_ended) = (&traffic, &has_ended);
            scope.spawn(move || traffic.keep_server(&name, has_ended));
        }
        let before = settle(&world, &traffic);
        let changes = std::thread::scope(|scope| {
            let ending = SetOnDrop(&faults_have_ended);
            let is_over = || faults_have_ended.load(Ordering::Relaxed);
            for client in 1..=CLIENTS {
                let traffic = &traffic;
                scope.spawn(move || {
                    let mut random = generator(seed, client);
                    while !is_over() {
                        traffic.any(&mut random);
                    }
                });
            }
            let checkouts = &mut checkouts;
            let changer = scope.spawn(move || {
                let changes = checkouts.change_until(is_over, &mut generator(seed, CLIENTS + 1));
                changes.inspect_err(|fault| println!("{fault}"))
            });
            faults::inject(s, &world.rig, &engine_stays_up, Duration::from_secs(seconds), &mut generator(seed, 0));
            drop(ending);
            changer.join().unwrap()
        });
        (before, changes.and_then(|()| checkouts.check_all()), settle(&world, &traffic))
    });
    let mut findings = traffic.report();
    findings.extend(changes.err());
    findings.extend(processes::compare(&before, &after));
    assert!(findings.is_empty(), "{}", findings.join("\n"));
    println!("no wrong answer, no lost or inherited data, no command twice or on the host, no hang, and no growth");
}

fn names() -> impl Iterator<Item = String> {
    (0..WORKTREES).map(|number| format!("w{number}"))
}

fn generator(seed: u8, user: u8) -> TestRng {
    TestRng::from_seed(RngAlgorithm::ChaCha, &[seed, user].repeat(16))
}

/// Waits until every worktree answers in every way, and then until it is quiet.
fn settle(world: &World, traffic: &Traffic<'_>) -> processes::Usage {
    for (number, name) in names().enumerate() {
        for (index, kind) in KINDS.into_iter().enumerate() {
            // To save time, each worktree is asked in the further ways on only one transport.
            let transports = ["direct", "stream"];
            for transport in if index < BASIC { &transports[..] } else { &transports[(number + index) % 2..][..1] } {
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
    /// Each worktree's database has the worktree's name in a table, and its container serves that name on port 8080.
    fn start() -> Self {
        let mut sandbox = Sandbox::empty();
        let mut rig = Rig::of(&sandbox);
        rig.up_for(&mut sandbox, &[]);
        let (world, image) = (Self { rig, sandbox }, images::services());
        let tools = images::project_tools();
        world.rig.load(&image);
        world.rig.load(&tools);
        let s = &world.sandbox;
        s.ok("../dist/dual setup --no-modify-path");
        s.add_compose("compose-2");
        let compose_file = COMPOSE_FILE.replace("IMAGE", &image);
        for (file, text) in ways::files() {
            s.write(&format!("w0/{file}"), &text);
        }
        let config = format!("image = '{tools}'\ndocker = 'own'\nextra_commands = ['ash', 'make']");
        make_repository(s, "w0", &compose_file, &config);
        // The engine has addresses for only about thirty networks, so the stacks that come and go make none.
        let without_network = compose_file.replace("    ports:", "    network_mode: bridge\n    ports:");
        make_repository(s, CHANGING, &without_network, &format!("image = '{image}'\ndocker = 'own'\nhome = 'private'"));
        // The host has an `ash` too, so a command that fell back to it would run.
        s.ok(&format!("ln -s {} ../bin/ash", real("busybox").display()));
        for name in names() {
            s.ok(&format!("[ -d {name} ] || git -C w0 worktree add -q ../{name}"));
            if SIBLINGS.contains(&name.as_str()) {
                s.ok(&format!("cd {name}; echo 'mounts = [\"..\"]' > .dual.local.toml; dual trust"));
            }
            s.ok(&format!("cd {name}; docker compose up -d"));
            let psql = format!("cd {name}; psql -h localhost -U app postgres -c");
            eventually("Postgres answer", || s.sh(&format!("{psql} 'select 1'")).code == 0);
            s.ok(&format!("{psql} \"create table which as select '{name}'\""));
            s.ok(&format!("cd {name}; docker compose exec -T db sh -c 'echo {name} > /data/index.html'"));
        }
        world
    }
}

/// All repositories have one origin, which nothing contacts. So all checkouts are siblings, and none may answer for another.
fn make_repository(s: &Sandbox, directory: &str, compose_file: &str, config: &str) {
    s.write(&format!("{directory}/compose.yaml"), compose_file);
    s.write(&format!("{directory}/.dual.toml"), config);
    s.ok(&format!(
        "cd {directory}; git init -q; git remote add origin https://example.invalid/soak.git
        git add .; git -c user.name=t -c user.email=t@t commit -qm first; dual trust"
    ));
}

impl Drop for World {
    fn drop(&mut self) {
        self.rig.stop();
        self.sandbox.kill_processes();
    }
}
