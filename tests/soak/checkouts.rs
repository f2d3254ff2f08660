//! Moves, copies and replaces the checkouts of a second repository, and checks whose data each one has afterwards.
//!
//! Each checkout has a mark that no other has ever had. It stores the mark in its database and its private home, and
//! serves it over HTTP. A moved checkout must keep its mark, name and trust. A copy and a new worktree must have no mark.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use proptest::prelude::RngExt;
use proptest::test_runner::TestRng;
use serde_json::Value;

use crate::support::{Background, Sandbox, real};
use crate::traffic::HANG_SECONDS;
use crate::ways::{PSQL, READ_ROW};

/// The main checkout and its worktrees.
pub const COUNT: usize = 3;
const MAIN: usize = 0;

const READ_HOME: &str = "dual run sh -c 'if [ -e ~/mark ]; then cat ~/mark; else echo none; fi'";

/// The error says what dual got wrong.
pub type Checked<T = ()> = Result<T, String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Change {
    MoveWorktree,
    ReplaceWorktree,
    CopyRepository,
    MoveRepository,
    CopyWorktree,
}

const CHANGES: [Change; 5] = [
    Change::MoveWorktree,
    Change::ReplaceWorktree,
    Change::CopyRepository,
    Change::MoveRepository,
    Change::CopyWorktree,
];

pub struct Checkouts<'a> {
    shell: Shell<'a>,
    living: Vec<Checkout>,
    /// Directories that once had a checkout. Using them again shows whether dual goes by the path.
    vacated: Vec<String>,
    next_number: u32,
}

struct Checkout {
    directory: String,
    name: String,
    mark: String,
    server: Option<Background>,
}

impl<'a> Checkouts<'a> {
    /// `repository` is a trusted main checkout that has run nothing yet.
    pub fn start(sandbox: &'a Sandbox, engine_stays_up: &'a Mutex<()>, repository: &str) -> Checked<Self> {
        let shell = Shell { sandbox, engine_stays_up };
        let mut this = Self { shell, living: Vec::new(), vacated: Vec::new(), next_number: 0 };
        let main = this.start_anew(repository)?;
        this.living.push(main);
        while this.living.len() < COUNT {
            let directory = this.unique_word("checkout");
            let worktree = this.add_worktree(&directory)?;
            this.living.push(worktree);
        }
        Ok(this)
    }

    /// Makes each kind of change in turn, and at least once, until `has_ended` or the first fault.
    pub fn change_until(&mut self, has_ended: impl Fn() -> bool, random: &mut TestRng) -> Checked {
        let mut counts: BTreeMap<Change, u32> = BTreeMap::new();
        for change in CHANGES.into_iter().cycle() {
            if has_ended() && counts.len() == CHANGES.len() {
                break;
            }
            let result = self.make(change, random).and_then(|()| self.check_all());
            result.map_err(|fault| format!("at {change:?}, after {counts:?}: {fault}"))?;
            *counts.entry(change).or_default() += 1;
        }
        println!("changed checkouts: {counts:?}");
        Ok(())
    }

    pub fn check_all(&mut self) -> Checked {
        self.living.iter_mut().try_for_each(|checkout| checkout.check(self.shell))
    }

    fn make(&mut self, change: Change, random: &mut TestRng) -> Checked {
        let worktree = random.random_range(MAIN + 1..COUNT);
        match change {
            Change::MoveWorktree => self.move_checkout(worktree, random),
            Change::MoveRepository => self.move_checkout(MAIN, random),
            Change::CopyWorktree => self.copy(worktree, random),
            Change::CopyRepository => self.copy(MAIN, random),
            Change::ReplaceWorktree => self.replace(worktree),
        }
    }

    fn move_checkout(&mut self, index: usize, random: &mut TestRng) -> Checked {
        let (from, to) = (self.living[index].directory.clone(), self.free_directory(random));
        // dual replaces a container whose mounts have moved only while nothing runs in it. Stacks keep running.
        if index == MAIN {
            self.living.iter_mut().for_each(|checkout| checkout.server = None);
            self.shell.sandbox.ok(&format!("mv {from} {to}; git -C {to} worktree repair"));
        } else {
            self.living[index].server = None;
            self.git(&format!("worktree move ../{from} ../{to}"));
        }
        self.vacated.push(from);
        let moved = &mut self.living[index];
        moved.directory = to;
        self.shell.ask_once(&moved.directory, &format!("{PSQL} {READ_ROW}"), &moved.mark)?;
        self.shell.start_stack(&moved.directory)
    }

    fn copy(&mut self, index: usize, random: &mut TestRng) -> Checked {
        let directory = self.free_directory(random);
        self.shell.sandbox.ok(&format!("cp -a {} {directory}", self.living[index].directory));
        self.shell.succeed(&directory, "dual trust")?;
        let copy = self.start_anew(&directory)?;
        self.check_all()?;
        let containers = copy.containers(self.shell)?;
        drop(copy);
        self.shell.sandbox.ok(&format!("rm -rf {directory}"));
        self.vacated.push(directory);
        self.shell.remove_containers(&containers)
    }

    /// The new worktree starts while the removed one is being cleared away.
    fn replace(&mut self, index: usize) -> Checked {
        let removed = self.living.remove(index);
        let containers = removed.containers(self.shell)?;
        self.git(&format!("worktree remove --force ../{}", removed.directory));
        self.shell.ask_once(&self.living[MAIN].directory, &removed.request_by_name(), &removed.mark)?;
        let added = self.add_worktree(&removed.directory)?;
        self.living.push(added);
        self.shell.await_clearing(&self.living[MAIN].directory, &containers)?;
        drop(removed);
        self.shell.remove_containers(&containers)
    }

    fn add_worktree(&mut self, directory: &str) -> Checked<Checkout> {
        self.git(&format!("worktree add -q --detach ../{directory}"));
        self.start_anew(directory)
    }

    /// Checks that a new checkout has no data and a name of its own, and gives it a mark.
    fn start_anew(&mut self, directory: &str) -> Checked<Checkout> {
        let (shell, mark) = (self.shell, self.unique_word("mark"));
        shell.ask_once(directory, &format!("{PSQL} {READ_ROW}"), "no row yet")?;
        shell.start_stack(directory)?;
        shell.expect(directory, &format!("{PSQL} \"select to_regclass('which') is null\""), "t")?;
        shell.expect(directory, READ_HOME, "none")?;
        shell.succeed(directory, &format!("{PSQL} \"create table if not exists which as select '{mark}'\""))?;
        shell.succeed(directory, &format!("dual run sh -c 'echo {mark} > ~/mark'"))?;
        let name = shell.status(directory)?["name"].as_str().unwrap().to_string();
        if self.living.iter().any(|other| other.name == name) {
            return Err(format!("{directory} got the name {name}, which another checkout has"));
        }
        let mut checkout = Checkout { directory: directory.into(), name, mark, server: None };
        checkout.check(shell)?;
        Ok(checkout)
    }

    fn free_directory(&mut self, random: &mut TestRng) -> String {
        if self.vacated.is_empty() || random.random_bool(0.25) {
            return self.unique_word("checkout");
        }
        self.vacated.swap_remove(random.random_range(..self.vacated.len()))
    }

    fn unique_word(&mut self, prefix: &str) -> String {
        self.next_number += 1;
        format!("{prefix}{}", self.next_number)
    }

    fn git(&self, arguments: &str) {
        self.shell.sandbox.ok(&format!("git -C {} {arguments}", self.living[MAIN].directory));
    }
}

impl Checkout {
    /// Checks that the checkout is trusted, has its name, and gives its own mark in every way.
    fn check(&mut self, shell: Shell<'_>) -> Checked {
        let status = shell.status(&self.directory)?;
        if status["name"] != self.name || status["trusted"] != true {
            return Err(format!("{} was trusted and named {}, and now has {status}", self.directory, self.name));
        }
        for line in [READ_HOME, &format!("{PSQL} {READ_ROW}"), &format!("dual run {PSQL} {READ_ROW}")] {
            shell.expect(&self.directory, line, &self.mark)?;
        }
        // The request by name comes from outside every checkout, so that only the name can decide.
        for (directory, line) in
            [(self.directory.clone(), "curl -fsS localhost:3000"), (".".into(), &self.request_by_name())]
        {
            retry(|| {
                self.keep_serving(shell.sandbox);
                shell.attempt(&directory, line, Some(&self.mark))
            })?;
        }
        Ok(())
    }

    fn keep_serving(&mut self, sandbox: &Sandbox) {
        if self.server.as_mut().is_some_and(|server| server.child.try_wait().unwrap().is_none()) {
            return;
        }
        let serve = "cd /dev/shm; cp ~/mark new; mv new index.html; exec httpd -f -p 127.0.0.1:3000";
        self.server = Some(sandbox.spawn(&format!("cd {}; exec dual run sh -ec '{serve}'", self.directory)));
    }

    fn request_by_name(&self) -> String {
        format!("curl -fsS {}.localhost:3000", self.name)
    }

    /// The names of the workspace's container and of its stack's.
    fn containers(&self, shell: Shell<'_>) -> Checked<Vec<String>> {
        let status = shell.status(&self.directory)?;
        let stack = status["containers"].as_array().unwrap().iter().map(|container| &container["name"]);
        Ok(stack.chain([&status["container"]]).map(|name| name.as_str().unwrap().into()).collect())
    }
}

/// Runs command lines while dual's processes are being killed. A line may fail for a while, but never answer wrongly.
#[derive(Clone, Copy)]
struct Shell<'a> {
    sandbox: &'a Sandbox,
    engine_stays_up: &'a Mutex<()>,
}

enum Attempt {
    Printed(String),
    Failed { report: String },
}

impl Shell<'_> {
    fn succeed(self, directory: &str, line: &str) -> Checked<String> {
        retry(|| self.attempt(directory, line, None))
    }

    fn expect(self, directory: &str, line: &str, answer: &str) -> Checked {
        retry(|| self.attempt(directory, line, Some(answer))).map(drop)
    }

    /// The line may fail, but must print nothing other than `answer`.
    fn ask_once(self, directory: &str, line: &str, answer: &str) -> Checked {
        self.attempt(directory, line, Some(answer)).map(drop)
    }

    /// `dual status` cannot list the containers while the engine is down, so this keeps the engine up.
    fn status(self, directory: &str) -> Checked<Value> {
        let _engine = self.engine_stays_up.lock().unwrap();
        Ok(serde_json::from_str(&self.succeed(directory, "dual status --json")?).unwrap())
    }

    /// An engine that crashes while it fills a new volume leaves half a database, which is no fault of dual's.
    fn start_stack(self, directory: &str) -> Checked {
        let _engine = self.engine_stays_up.lock().unwrap();
        self.succeed(directory, "docker compose up -d").map(drop)
    }

    /// The removed worktree's daemons may have been killed, so this starts the stack in `directory` too.
    fn await_clearing(self, directory: &str, names: &[String]) -> Checked {
        let _engine = self.engine_stays_up.lock().unwrap();
        let states = format!("{} inspect -f {{{{.State.Running}}}} {}", real("docker").display(), names.join(" "));
        self.succeed(directory, &format!("sh -c 'docker compose up -d && ! {states} | grep true'")).map(drop)
    }

    /// The volumes stay, so that a later checkout could wrongly get one.
    fn remove_containers(self, names: &[String]) -> Checked {
        let _engine = self.engine_stays_up.lock().unwrap();
        self.succeed(".", &format!("{} rm -f {}", real("docker").display(), names.join(" "))).map(drop)
    }

    fn attempt(self, directory: &str, line: &str, answer: Option<&str>) -> Checked<Attempt> {
        let started = Instant::now();
        let output = self.sandbox.sh(&format!("cd {directory} && exec timeout -k 5 {HANG_SECONDS} {line}"));
        let printed = output.stdout.trim();
        let report = format!("`{line}` in {directory} ended with {}: {printed:?} {}", output.code, output.stderr);
        if started.elapsed().as_secs() >= HANG_SECONDS {
            return Err(format!("a hang: {report}"));
        }
        if let Some(answer) = answer
            && printed != answer
            && (output.code == 0 || !printed.is_empty())
        {
            return Err(format!("a wrong answer, where only {answer:?} is right: {report}"));
        }
        Ok(if output.code == 0 { Attempt::Printed(printed.into()) } else { Attempt::Failed { report } })
    }
}

fn retry(mut attempt: impl FnMut() -> Checked<Attempt>) -> Checked<String> {
    let deadline = Instant::now() + Duration::from_secs(HANG_SECONDS);
    loop {
        match attempt()? {
            Attempt::Printed(text) => return Ok(text),
            Attempt::Failed { report } if Instant::now() > deadline => return Err(format!("no answer: {report}")),
            Attempt::Failed { .. } => std::thread::sleep(Duration::from_millis(200)),
        }
    }
}
