//! What each release stored, on disk and in the engine, after an upgrade. `tests/upgrade` has the fixtures.

use std::ops::Deref;
use std::sync::{Mutex, MutexGuard};

use serde_json::Value;

use crate::support::{Sandbox, docker, engine_socket, eventually, has, images, needs, rig, sandbox};

tests! {
    needs ["engine", "root", "python3", "git"];
    the_first_releases_data_and_rules_live_on "gate",
    the_first_releases_trust_covers_no_more_than_it_showed,
    the_second_releases_worktrees_keep_their_names_and_data "compose-5" "gate",
    the_second_releases_rules_pods_and_hooks_live_on,
    the_second_releases_checkouts_can_be_moved_after_the_upgrade "compose-5",
    the_second_releases_worktree_is_cleared_away_and_deleted "compose-5",
    the_second_releases_worktree_that_was_removed_before_is_missing "compose-5",
    a_migration_that_is_killed_can_be_run_again "compose-5" "strace",
}

/// A user's files and containers as that release left them, with this build installed over it.
struct Upgraded {
    sandbox: Sandbox,
    commit: &'static str,
    _turn: MutexGuard<'static, ()>,
}

impl Upgraded {
    fn from(commit: &'static str) -> Self {
        let this = Self::before_setup(commit);
        let start_up_files = "cat ~/.bashrc ~/.profile ~/.zshrc ~/.config/fish/config.fish";
        let before = this.ok(start_up_files);
        this.ok("../dist/dual setup");
        assert_eq!(this.ok(start_up_files), before);
        assert_eq!(this.ok("dual log --json"), this.read("../expected/log").trim());
        this
    }

    fn before_setup(commit: &'static str) -> Self {
        // A fixture has one place on the machine.
        static TURNS: [Mutex<()>; 2] = [const { Mutex::new(()) }; 2];
        let turn = TURNS[usize::from(commit == FIRST)].lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        fixture(&["remove", commit]);
        let root = fixture(&["restore", commit, &images::node()]);
        let sandbox = Sandbox::at(root.trim().into(), None, &sandbox::binary()).with_engine();
        Self { sandbox, commit, _turn: turn }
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
    assert_eq!(
        s.at("dev", "dual trust; dual up --rebuild; dual down; dual up --rebuild; dual run cat /data/file"),
        "row"
    );

    s.fails(126, "npm publish");
    s.fails(126, "cd gone; npm test");
    assert_eq!(
        s.at("gone", "dual run cat /proc/1/cmdline >/dev/null; dual explain --json node | grep -c '\"container\"'"),
        "1"
    );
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
    has(s.fails(125, &format!("cd dev; {look}")), &["devcontainer.json", "`dual trust`"]);
    assert_eq!(
        s.at("dev", &format!("rm log; dual trust; {look}; dual run cat /data/file")),
        "box /app created started\nrow"
    );

    has(s.fails(125, "cd pod; dual run true"), &["[kubernetes]", "`dual trust`"]);

    let ask = "printf 'url=https://example.invalid\\n\\n' | GIT_TERMINAL_PROMPT=0 dual run git credential fill";
    has(s.fails(125, &format!("cd logins; {ask}")), &["git logins", "`dual trust`"]);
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

const READ_ROWS: &str =
    "docker compose up -d >&2; docker exec fixture-db cat /rows/file /named/file; dual run cat data/file ~/file";

fn the_second_releases_checkouts_can_be_moved_after_the_upgrade() {
    let s = Upgraded::from(SECOND);
    s.add_compose("compose-5");
    s.ok("mv fixture-shop store; mv fixture-fix task; git -C store worktree repair ../task");
    for (place, checkout) in [("task", "fix"), ("store", "shop")] {
        assert_eq!(s.at(place, READ_ROWS), [checkout; 4].join("\n"));
        let (before, after) = (s.json(&format!("cat ../expected/{checkout}.json")), s.status(place));
        for field in ["/name", "/trusted", "/container", "/containers/0/name"] {
            assert_eq!(after.pointer(field), before.pointer(field), "{field}");
        }
    }
}

fn the_second_releases_worktree_is_cleared_away_and_deleted() {
    let s = Upgraded::from(SECOND);
    s.add_compose("compose-5");
    let before = things_of_worktree(&s);
    s.at("fixture-shop", "git worktree remove --force ../fixture-fix; docker compose up -d");
    eventually("the worktree cleared away", || s.sh("ls ~/.dual/workspaces/*.cleared").code == 0);
    assert_eq!(s.ok("docker ps -q -f label=dual.owner=$PWD/fixture-fix"), "");
    let all = s.json("dual status --all --json");
    let removed = all.as_array().unwrap().iter().find(|status| status["state"] == "removed").unwrap();
    assert_eq!(removed["volumes"].as_array().unwrap().len(), 4, "{removed}\n{before}");
    s.ok("DUAL_ALLOW=volumes dual prune --data");
    assert_eq!(things_of_worktree(&s), "");
    assert_eq!(s.at("fixture-shop", READ_ROWS), ["shop"; 4].join("\n"));
}

/// That release did not note a worktree's repository, so nothing shows that git has removed this one.
fn the_second_releases_worktree_that_was_removed_before_is_missing() {
    let s = Upgraded::before_setup(SECOND);
    s.add_compose("compose-5");
    let before = things_of_worktree(&s);
    s.ok("git -C fixture-shop worktree remove --force ../fixture-fix; ../dist/dual setup");
    assert_eq!(s.at("fixture-shop", READ_ROWS), ["shop"; 4].join("\n"));
    assert_eq!(things_of_worktree(&s), before);
    let name = s.json("cat ../expected/fix.json")["name"].as_str().unwrap().to_string();
    has(s.ok("dual status --all"), &["missing", &format!("`dual prune --data {name}`")]);
    s.ok(&format!("DUAL_ALLOW=volumes dual prune --data {name}"));
    assert_eq!(things_of_worktree(&s), "");
}

/// The containers, volumes, networks and private home of the second release's worktree.
fn things_of_worktree(s: &Upgraded) -> String {
    s.ok("for label in owner workspace; do for list in 'ps -a' 'volume ls' 'network ls'; do
        docker $list -q -f label=dual.$label=$PWD/fixture-fix; done; done; ls ~/.dual/homes | grep fixture-fix || true")
}

/// Each round starts from what the release stored, is killed just before one more of its renames, and is run again.
fn a_migration_that_is_killed_can_be_run_again() {
    let s = Upgraded::before_setup(SECOND);
    s.add_compose("compose-5");
    s.ok("mkdir ~/stored; cp -a ~/.dual/workspaces ~/stored; cp ../dist/dual ~/.dual/bin/dual");
    let reset = "rm -rf ~/.dual/checkouts ~/.dual/workspaces; cp -a ~/stored/workspaces ~/.dual; find . -name dual-id.json -delete";
    let containers = s.ok("docker ps -q --filter label=dual.home=$HOME/.dual");
    let calls = "rename,renameat,renameat2";
    let mut kills = 0;
    loop {
        // A publisher that reads the settings would run the migration before the command that is to be killed.
        s.kill_processes();
        let kill =
            format!("strace -o /dev/null -e trace={calls} -e inject={calls}:error=EIO:signal=KILL:when={}", kills + 1);
        if s.ok(&format!("{reset}; {kill} dual explain node >/dev/null 2>&1 || echo killed")).is_empty() {
            break;
        }
        kills += 1;
        for checkout in ["fix", "shop"] {
            let before = s.json(&format!("cat ../expected/{checkout}.json"));
            let after = s.status(&format!("fixture-{checkout}"));
            for field in ["/name", "/trusted", "/container", "/containers/0/name"] {
                assert_eq!(after.pointer(field), before.pointer(field), "{field}, after kill {kills}");
            }
        }
        assert_eq!(s.ok("ls ~/.dual/workspaces/*.json | wc -l"), "5", "after kill {kills}");
    }
    assert!(kills >= 10, "only {kills} points were tried");
    assert_eq!(s.ok("../dist/dual setup; docker ps -q --filter label=dual.home=$HOME/.dual"), containers);
    assert_eq!(s.at("fixture-fix", READ_ROWS), ["fix"; 4].join("\n"));
}
