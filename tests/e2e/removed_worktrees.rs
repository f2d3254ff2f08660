//! Removed worktrees on other engines, and more of them than an engine has subnets. `faults/cases/removed_worktrees.py`
//! has the rules.

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::support::stacks::{Engine, Stacks};
use crate::support::{eventually, has};

tests! {
    needs ["engine", "root", "services", "git", "compose-5", "curl"];
    forty_come_and_go_with_no_other_command,
    one_is_cleared_on_a_current_engine,
    one_is_cleared_on_podman "podman",
}

const WORKTREES: usize = 40;
const COMPOSE: &str = r#"
services:
  db:
    image: {IMAGE}
    command: [sh, -c, "trap exit TERM; sleep 600 & wait"]
    restart: always
    volumes: ["rows:/rows"]
volumes:
  rows:"#;

/// The main checkout has a row in its volume, and has been ended.
fn shop(engine: Engine) -> Stacks {
    let s = Stacks::new(engine, 5, "");
    let config =
        "image = '{IMAGE}'\ndocker = 'own'\ndata = 'copy'\nservices = ['db']\n[servers]\nweb = 'httpd -f -p {PORT}'";
    s.write("shop/.dual.toml", &s.fill(config));
    s.write("shop/compose.yaml", &s.fill(COMPOSE));
    s.at("shop", "git -c user.name=t -c user.email=t@t commit -qam app; dual trust");
    s.at("shop", "docker compose up -d; docker compose exec -T db sh -c 'echo main > /rows/row'; dual down");
    s
}

fn add_use_and_remove(s: &Stacks, name: &str) {
    s.at("shop", &format!("flock .git git worktree add -q --detach ../{name}"));
    let page = s.at(name, &format!("echo {name} > index.html; curl -fsS $(dual up)"));
    assert_eq!(page, name);
    s.at("shop", &format!("flock .git git worktree remove --force ../{name}"));
}

fn await_silence(s: &Stacks) {
    eventually("nothing run", || s.ok("docker ps -q").is_empty() && s.processes().is_empty());
    assert_eq!(s.ok("docker network ls -f type=custom --format {{.Name}}"), "shop_default");
    assert_eq!(s.sh(&s.fill("curl -s localhost:{PORT}")).code, 7, "the port is still open");
}

fn forty_come_and_go_with_no_other_command() {
    let (s, next) = (shop(Engine::Private), AtomicUsize::new(0));
    let name = |number: usize| format!("task{number:02}");
    let work = || {
        let numbers = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        numbers.take_while(|number| *number < WORKTREES).for_each(|number| add_use_and_remove(&s, &name(number)));
    };
    std::thread::scope(|scope| (0..3).for_each(|_| drop(scope.spawn(work))));
    await_silence(&s);

    let theirs: Vec<String> = (0..WORKTREES).map(|number| format!("{}_rows", name(number))).collect();
    assert_eq!(s.ok("docker volume ls -q | sort"), format!("shop_rows\n{}", theirs.join("\n")));
    let all = s.json("dual status --all --json");
    let removed = all.as_array().unwrap().iter().filter(|status| status["state"] == "removed");
    let listed: Vec<_> = removed.map(|status| status["volumes"].clone()).collect();
    assert_eq!(listed, theirs.iter().map(|name| serde_json::json!([{ "name": name, "bytes": 5 }])).collect::<Vec<_>>());

    s.ok("DUAL_ALLOW=volumes dual prune --data");
    assert_eq!(s.ok("docker volume ls -q; docker ps -a --format {{.Names}}"), "shop_rows\nshop-db-1");
    assert_eq!(s.ok("{ cat ~/.dual/docker-names.json; ls ~/.dual/run; } | grep task || true"), "");
}

fn one_is_cleared_on_a_current_engine() {
    let s = shop(Engine::Current);
    add_use_and_remove(&s, "task");
    await_silence(&s);
    s.crash_engine();
    assert_eq!(s.ok("docker ps -q -f name=task"), "", "the engine has started the service again");
    assert_eq!(s.ok("docker start task-db-1 >&2; docker exec task-db-1 cat /rows/row"), "main");
    has(s.ok("dual prune"), &["task: removed", "task_rows (5 B)"]);
    assert_eq!(s.ok("DUAL_ALLOW=volumes dual prune --data >&2; docker volume ls -q"), "shop_rows");
}

fn one_is_cleared_on_podman() {
    let s = Stacks::new(Engine::Podman, 5, "docker = 'own'");
    s.write("fix/compose.yaml", &s.fill(&COMPOSE.replace("restart: always", "network_mode: none")));
    s.at("fix", "docker compose up -d; dual up; git worktree remove --force .");
    eventually("nothing run", || s.ok("docker ps -q").is_empty() && s.processes().is_empty());
    has(s.ok("dual status --all"), &["removed", "fix_rows (0 B)"]);
    assert_eq!(s.ok("DUAL_ALLOW=volumes dual prune --data >&2; docker volume ls -q; docker ps -aq"), "");
}
