//! What each release stored, on disk and in the engine, after an upgrade. `tests/upgrade` has the fixtures.

use std::ops::Deref;
use std::sync::{Mutex, MutexGuard};

use serde_json::Value;

use crate::support::{Sandbox, docker, engine_socket, eventually, has, images, needs, rig, sandbox};

tests! {
    needs ["engine", "root", "python3", "git"];
    the_first_releases_data_and_rules_live_on,
    the_first_releases_trust_covers_no_more_than_it_showed,
    the_second_releases_worktrees_keep_their_names_and_data "compose-5",
    the_second_releases_rules_pods_and_hooks_live_on,
}

/// A user's files and containers as that release left them, with this build installed over it.
struct Upgraded {
    sandbox: Sandbox,
    commit: &'static str,
    _turn: MutexGuard<'static, ()>,
}

impl Upgraded {
    fn from(commit: &'static str) -> Self {
        // A fixture has one place on the machine.
        static TURNS: [Mutex<()>; 2] = [const { Mutex::new(()) }; 2];
        let turn = TURNS[usize::from(commit == FIRST)].lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        fixture(&["remove", commit]);
        let root = fixture(&["restore", commit, &images::node()]);
        let sandbox = Sandbox::at(root.trim().into(), None, &sandbox::binary()).with_engine();
        let this = Self { sandbox, commit, _turn: turn };
        let start_up_files = "cat ~/.bashrc ~/.profile ~/.zshrc ~/.config/fish/config.fish";
        let before = this.ok(start_up_files);
        this.ok("../dist/dual setup");
        assert_eq!(this.ok(start_up_files), before);
        assert_eq!(this.ok("dual log --json"), this.read("../expected/log").trim());
        this
    }

    #[track_caller]
    fn at(&self, workspace: &str, script: &str) -> String {
        self.ok(&format!("cd {workspace}; {script}"))
    }

    fn status(&self, workspace: &str) -> Value {
        self.json(&format!("cd {workspace}; dual status --json"))
    }

    /// Starts a process in the workspace's container, as a server would be running there, and returns that container.
    fn keep_busy(&self, workspace: &str) -> String {
        let id = self.status(workspace)["id"].as_str().unwrap().to_string();
        docker(&["exec", "-d", &id, "sleep", "600"]);
        id
    }

    /// Returns what an uninstall leaves of dual in HOME, apart from what it keeps on purpose.
    fn uninstall(&self) -> String {
        self.ok("dual setup --uninstall");
        eventually("dual's processes end", || self.processes().is_empty());
        self.ok("cd; grep -rls 'by dual\\|dual hook' . --exclude-dir=.dual || true; find .dual -name bin -o -name run -o -name share")
    }
}

impl Deref for Upgraded {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl Drop for Upgraded {
    fn drop(&mut self) {
        self.kill_processes();
        fixture(&["remove", self.commit]);
    }
}

const FIRST: &str = "37caa0c";
const SECOND: &str = "a1e1b54";

fn fixture(arguments: &[&str]) -> String {
    let mut command = std::process::Command::new(needs::real("python3"));
    command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/upgrade/fixture")).args(arguments);
    let address = format!("unix://{}", engine_socket().unwrap().display());
    rig::run(command.env("PATH", needs::path()).env("DOCKER_HOST", address))
}

fn the_first_releases_data_and_rules_live_on() {
    let s = Upgraded::from(FIRST);
    let container = s.keep_busy("app");
    for transport in ["direct", "stream", "plain"] {
        assert_eq!(s.at("app", &format!("DUAL_TRANSPORT={transport} dual run cat data/file ~/file")), "row\nmine");
    }
    assert_eq!((&s.status("app")["id"], s.read("app/setups")), (&container.into(), "ran\n".into()));
    assert_eq!(s.at("app", "dual up --rebuild; dual run cat data/file ~/file"), "row\nmine");
    assert_eq!(s.at("dev", "dual up --rebuild; dual down; dual up --rebuild; dual run cat /data/file"), "row");

    s.fails(126, "npm publish");
    s.fails(126, "cd gone; npm test");
    has(s.fails(125, "cd gone; node -v"), &["is gone"]);
    let action = |place: &str, name: &str| s.json(&format!("cd {place}; dual explain --json {name}"))["action"].clone();
    assert_eq!(
        [action("app", "cargo"), action("dev", "cargo"), action("dev", "make")],
        ["container", "host", "container"]
    );
    assert_eq!(s.uninstall(), "");
}

fn the_first_releases_trust_covers_no_more_than_it_showed() {
    let s = Upgraded::from(FIRST);
    for workspace in ["linked", "linked-idle"] {
        let widened = s.fails(125, &format!("cd {workspace}; sed -i s,/lib,/other, package.json; node -v"));
        has(widened, &["/other", "dual trust"]);
        assert_eq!(s.at(workspace, "sed -i s,/other,/lib, package.json; dual run cat ../lib/package.json"), "{}");
    }

    let look = "dual run sh -c 'echo $(hostname | grep -x box) $(ls -d /app 2>/dev/null) $(cat log)'";
    let seen = s.sh(&format!("cd dev; {look}"));
    assert_eq!(seen.stdout, "created\n", "{}", seen.stderr);
    has(seen.stderr, &["`postStartCommand`, `runArgs`, `workspaceFolder`", "`dual trust`"]);
    assert_eq!(
        s.at("dev", &format!("rm log; dual trust; {look}; dual run cat /data/file")),
        "box /app created started\nrow"
    );

    has(s.at("pod", "dual run echo runs 2>&1"), &["runs", "does not cover [kubernetes]", "dual trust"]);

    let ask = "printf 'url=https://example.invalid\\n\\n' | GIT_TERMINAL_PROMPT=0 dual run git credential fill";
    has(s.fails(128, &format!("cd logins; {ask}")), &["stay off until the next `dual trust`"]);
    has(s.at("logins", &format!("dual trust; {ask}")), &["password=secret"]);
}

fn the_second_releases_worktrees_keep_their_names_and_data() {
    let s = Upgraded::from(SECOND);
    s.add_compose("compose-5");
    let image = format!("dual-upgrade:{SECOND}");
    let busy = s.keep_busy("fixture-fix");
    for checkout in ["fix", "shop"] {
        let (place, before) = (format!("fixture-{checkout}"), s.json(&format!("cat ../expected/{checkout}.json")));
        let stack = s.at(&place, "docker compose ps -q");
        let read = format!(
            "dual run cat data/file ~/file; docker compose up -d >&2; docker exec fixture-db cat /rows/file /named/file
            docker run --rm --network none -v fixture-by-hand:/v {image} cat /v/file"
        );
        assert_eq!(s.at(&place, &read), [checkout; 5].join("\n"));
        assert_eq!((s.at(&place, "docker compose ps -q"), s.read(&format!("{place}/setups"))), (stack, "ran\n".into()));
        let after = s.status(&place);
        for field in ["/name", "/trusted", "/container", "/containers/0/name", "/containers/0/service"] {
            assert_eq!(after.pointer(field), before.pointer(field), "{field}");
        }
        assert_eq!(after["ports"][0]["port"], 7399);
    }
    assert_eq!(s.status("fixture-fix")["id"], busy);
    assert_eq!(s.at("fixture-fix", "dual up --rebuild; dual run cat data/file ~/file"), "fix\nfix");
    assert_eq!(s.at("dev", "dual run cat /data/file log; dual down; dual run cat /data/file"), "row\ncreated\nrow");
}

fn the_second_releases_rules_pods_and_hooks_live_on() {
    let s = Upgraded::from(SECOND);
    s.fails(126, "npm publish");
    s.fails(126, "cd gone; npm test");
    let action = |place: &str, line: &str| s.json(&format!("cd {place}; dual explain --json {line}"))["action"].clone();
    assert_eq!(["fixture-fix", "dev"].map(|place| action(place, "cargo")), ["container", "host"]);
    assert_eq!(["down", "down -v"].map(|verb| action(".", &format!("docker compose {verb}"))), ["host", "block"]);

    // The pod stays where it was made, whatever kubectl's context is now.
    s.ok("sed -i 's/first/second/; s/team/other/' ../bin/kubectl");
    assert_eq!(s.status("pod")["pod"], s.json("cat ../expected/pod.json")["pod"]);
    s.at("pod", "dual down");
    has(s.ok("grep delete ~/kubectl-calls"), &["first", "team"]);

    has(s.fails(125, "ln -sfn other.toml ~/dotfiles/dual.toml; cd dev; node -v"), &["dual.toml was replaced"]);
    assert_eq!(s.uninstall(), "");
}
