//! docs/walkthrough.md, run as it is written, on an engine of the test's own.

use crate::support::rig::{Rig, run, script};
use crate::support::{Sandbox, eventually, has};

tests! {
    needs ["engine", "root", "git", "curl", "compose-2", "postgres", "python3", "/opt/dual-ci/walkthrough-wheels"];
    its_commands_print_what_it_shows,
    each_worktree_finds_its_database_after_a_reboot_or_a_crash,
    uninstalling_leaves_no_process_port_or_hook_and_keeps_the_data "ss",
}

const PAGE: &str = include_str!("../../docs/walkthrough.md");
const COMPOSE_FILE: &str = include_str!("../../examples/notes/compose.yaml");
/// tests/install-tools fills this directory.
const WHEELS: &str = "/opt/dual-ci/walkthrough-wheels";
/// What each checkout's database holds once the page has added the worktree.
const ROWS: [(&str, &str); 2] = [("fix", "1|milk|f"), ("notes", "1|milk")];
/// The shell prints this and the exit code after each command's output.
const END: &str = "\u{1e}";

fn its_commands_print_what_it_shows() {
    let machine = Machine::start();
    follow(&machine.user, PAGE);
    assert_eq!(machine.user.ok("cd ~/notes; git status --porcelain"), "");
    eventually("the removed worktree's database stop", || machine.user.ok("docker ps -q").is_empty());
    assert_eq!(machine.user.ok("docker volume ls -q"), "fix_data\nnotes_data");
}

fn each_worktree_finds_its_database_after_a_reboot_or_a_crash() {
    let mut machine = Machine::start();
    follow(&machine.user, PAGE.split_once("\n## Keep the data").unwrap().0);
    machine.reboot();
    let s = &machine.user;

    // The engine starts both databases again, and a look at either worktree brings back the ports of both.
    let status = s.ok("cd ~/notes; dual status");
    has(&status, &["exited (the next command", "notes-db-1, running", "5432"]);
    has(status.lines().find(|line| line.starts_with("fix ")).unwrap(), &["exited", "port 5432"]);
    has(s.fails(125, "cd ~/notes; dual url"), &["no server for a browser"]);
    has(s.fails(125, "cd ~/notes; dual kill 5432"), &["one of its docker containers", "dual down"]);
    both_answer(s);
    machine.rig.crash();
    both_answer(s);

    // A worktree that has only a database.
    s.ok("cd ~/notes; git worktree add -q ../old; cd ../old; docker compose up -d; git worktree remove .");
    eventually("the database stop", || !s.ok("docker ps").contains("old-db-1"));
    has(s.ok("dual prune"), &["old: removed", "old-db-1", "`dual prune --data`"]);
    assert!(!s.ok("cd ~/notes; dual status 2>&1").contains("is gone"));
}

fn uninstalling_leaves_no_process_port_or_hook_and_keeps_the_data() {
    let machine = Machine::start();
    let s = &machine.user;
    follow(s, PAGE.split_once("\n## Stop").unwrap().0);
    has(s.fails(125, "dual setup --uninstall"), &["still running", "dual status --all"]);
    s.ok("for name in notes fix; do cd ~/$name; dual kill 5000; dual focus; done");
    eventually("the servers end", || !s.ok("dual status --all").contains("flask"));

    has(s.fails(0, "dual setup --uninstall"), &["stopped notes-db-1", "stopped fix-db-1", "--force-recreate"]);
    eventually("dual's processes end", || s.processes().is_empty());
    assert_eq!(s.ok("ss -Hltn; docker ps -q; docker ps -aq --filter label=dual.home"), "");
    assert_eq!(s.sh("cd; find .claude .bashrc .dual/bin .dual/run").stdout, "");
    for (name, row) in ROWS {
        let query = "PGPASSWORD=notes psql -h localhost -U notes -Atc 'SELECT * FROM notes'";
        let script = format!("cd ~/{name}; docker compose up --force-recreate --wait; {query}; docker compose stop");
        assert_eq!(s.ok(&script), row);
    }
}

fn both_answer(s: &Sandbox) {
    for (name, row) in ROWS {
        let query = format!("cd ~/{name}; PGPASSWORD=notes psql -h localhost -U notes -Atc 'SELECT * FROM notes'");
        eventually("Postgres answer", || s.sh(&query).code == 0);
        assert_eq!(s.ok(&query), row);
        let page = s.ok(&format!("curl -s $(cd ~/{name}; dual up)"));
        assert_eq!((page.contains("milk"), page.contains("done")), (true, name == "fix"), "{page}");
    }
}

/// Runs the commands of the page's `console` blocks in one shell.
/// A command may fail only if the page shows it as blocked.
fn follow(s: &Sandbox, page: &str) {
    let blocks = page.split("```console").skip(1).map(|block| block.split_once("```").unwrap().0);
    let steps = blocks.flat_map(|block| block.split("\n$ ").skip(1));
    let steps: Vec<(&str, &str)> = steps.map(|step| step.split_once('\n').unwrap_or((step, ""))).collect();
    let script: String = steps.iter().map(|(command, _)| format!("{command}\nprintf '{END}%s{END}' $?\n")).collect();
    let printed = s.sh(&format!("exec 2>&1\n{script}")).stdout.replace(s.home.to_str().unwrap(), "/home/me");
    let mut parts = printed.split(END);
    for (command, shown) in steps {
        let (output, code) = (parts.next().unwrap(), parts.next().unwrap());
        assert!(fits(output.trim_end(), shown.trim_end()), "$ {command}\n{output}\nThe page shows:\n{shown}");
        assert_eq!(code != "0", shown.starts_with("dual: blocked"), "$ {command}\n{output}\nIts code is {code}");
    }
}

/// In `shown`, `...` stands for any text.
fn fits(output: &str, shown: &str) -> bool {
    let Some((start, rest)) = shown.split_once("...") else { return output == shown };
    let Some(output) = output.strip_prefix(start) else { return false };
    (0..=output.len()).filter_map(|skipped| output.get(skipped..)).any(|output| fits(output, rest))
}

/// A user who has just installed dual, and an engine with a network of its own, where the page's ports are free.
struct Machine {
    rig: Rig,
    user: Sandbox,
}

impl Machine {
    fn start() -> Self {
        let mut user = Sandbox::empty();
        user.env.extend([("PIP_NO_INDEX", "1".into()), ("PIP_FIND_LINKS", WHEELS.into())]);
        user.ok("../dist/dual setup; mkdir -p examples/notes");
        user.ok("git config --global user.name me; git config --global user.email me@example.invalid");
        user.copy("examples/notes", "examples/notes");
        user.add_compose("compose-2");
        let mut rig = Rig::of(&user);
        rig.up_for(&mut user, &[]);
        let image = COMPOSE_FILE.lines().find_map(|line| line.trim().strip_prefix("image: ")).unwrap();
        run(script("tests/e2e/walkthrough/postgres-image.sh").args([&user.env["DOCKER_HOST"], image]));
        Self { rig, user }
    }

    /// dual's processes get no time to tidy up, and what they stored stays.
    fn reboot(&mut self) {
        self.user.kill_processes();
        self.rig.stop();
        self.rig.up_for(&mut self.user, &[]);
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        self.rig.stop();
        self.user.kill_processes();
    }
}
