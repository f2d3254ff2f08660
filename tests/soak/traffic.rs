//! Asks worktrees who they are, and judges the answers. A request may fail, but no other worktree may answer it.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use proptest::prelude::RngExt;
use proptest::test_runner::TestRng;

use crate::support::Sandbox;
use crate::ways::{KINDS, Kind};
use crate::{WORKTREES, names};

/// This is long, because more than thirty containers start at once after the engine's crash.
pub const HANG_SECONDS: u64 = 120;
/// A request that takes longer is printed. One restart of the engine takes less.
const SLOW: Duration = Duration::from_secs(30);

pub struct Traffic<'a> {
    sandbox: &'a Sandbox,
    next_token: AtomicU64,
    seen: Mutex<Seen>,
}

#[derive(Default)]
struct Seen {
    counts: BTreeMap<Kind, Count>,
    /// The tokens of the commands that ended with 0.
    succeeded: Vec<u64>,
    findings: Vec<String>,
}

#[derive(Default)]
struct Count {
    answered: u64,
    failed: u64,
    slowest: Duration,
}

impl<'a> Traffic<'a> {
    pub fn new(sandbox: &'a Sandbox) -> Self {
        Self { sandbox, next_token: AtomicU64::new(0), seen: Mutex::default() }
    }

    /// Runs the worktree's server, again whenever it ends.
    pub fn keep_server(&self, name: &str, has_ended: &AtomicBool) {
        // Half of the servers use `stream`, where a server ends with its broker.
        let transport = if name.ends_with(['0', '2', '4', '6', '8']) { "direct" } else { "stream" };
        let _servers = self
            .sandbox
            .spawn(&format!("cd {name}; while :; do DUAL_TRANSPORT={transport} node server.js; sleep 1; done"));
        while !has_ended.load(Ordering::Relaxed) {
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    pub fn any(&self, random: &mut TestRng) {
        let (kind, name) =
            (KINDS[random.random_range(..KINDS.len())], format!("w{}", random.random_range(..WORKTREES)));
        if !self.ask(kind, &name, if random.random() { "direct" } else { "stream" }) {
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    /// Returns whether the request was answered.
    pub fn ask(&self, kind: Kind, name: &str, transport: &str) -> bool {
        let token = self.next_token.fetch_add(1, Ordering::Relaxed);
        let (directory, line) = kind.request(name, token);
        let started = Instant::now();
        let script = format!("cd {directory}; DUAL_TRANSPORT={transport} exec timeout -k 5 {HANG_SECONDS} {line}");
        let output = self.sandbox.sh(&script);
        let (took, answer) = (started.elapsed(), output.stdout.trim());

        let fault = match output.code {
            _ if took.as_secs() >= HANG_SECONDS => Some("a hang"),
            _ if answer != name && (output.code == 0 || !answer.is_empty()) => Some("a wrong answer"),
            // The script exits with 3 if the server has not yet written its page. Killing a supervisor kills its commands.
            code if kind == Kind::Command && ![0, 3, 125, -9].contains(&code) => Some("a wrong exit code"),
            _ => None,
        };
        if took > SLOW {
            println!("took {took:.0?}: {script}\n  ended with {}: {}", output.code, output.stderr);
        }
        let mut seen = self.seen.lock().unwrap();
        if let Some(fault) = fault {
            let finding = format!("{fault}: {script}\n  ended with {}: {answer:?} {}", output.code, output.stderr);
            println!("{finding}");
            seen.findings.push(finding);
        }
        if kind == Kind::Command && output.code == 0 {
            seen.succeeded.push(token);
        }
        let count = seen.counts.entry(kind).or_default();
        count.slowest = count.slowest.max(took);
        *(if output.code == 0 { &mut count.answered } else { &mut count.failed }) += 1;
        output.code == 0
    }

    /// Prints the counts, and returns what was wrong.
    pub fn report(self) -> Vec<String> {
        let Seen { counts, succeeded, mut findings } = self.seen.into_inner().unwrap();
        println!("| Request | Answered | Failed | Slowest |\n| --- | --- | --- | --- |");
        for (kind, Count { answered, failed, slowest }) in counts {
            println!("| {kind:?} | {answered} | {failed} | {slowest:.1?} |");
        }
        let mut runs: BTreeMap<u64, u32> = BTreeMap::new();
        for name in names() {
            for line in self.sandbox.read(&format!("{name}/runs")).lines() {
                let (token, workspace) = line.split_once(' ').unwrap_or((line, "the host"));
                *runs.entry(token.parse().unwrap()).or_default() += 1;
                if workspace != name {
                    findings.push(format!("command {token} of {name} ran in {workspace}"));
                }
            }
        }
        findings.extend(runs.iter().filter(|run| *run.1 > 1).map(|run| format!("command {} ran twice", run.0)));
        findings
            .extend(succeeded.iter().filter(|it| !runs.contains_key(it)).map(|it| format!("command {it} never ran")));
        findings
    }
}
