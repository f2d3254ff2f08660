//! `dual reset`.

use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::json;

use crate::support::data::{COMPOSE, Data};
use crate::support::stacks::Engine;
use crate::support::{eventually, has};

tests! {
    needs ["engine", "compose-5", "services", "git"];
    copies_are_replaced_without_a_yes_and_the_stack_runs_on,
    other_volumes_need_the_class_and_some_are_never_touched,
    postgres_answers_as_soon_as_it_is_reset "matrix",
    a_reset_that_is_cut_short_loses_nothing "root",
}

fn born(engine: Engine, compose: &str) -> Data {
    let s = Data::new(engine, 5);
    s.set_compose("shop fix idle", compose);
    s.seed("shop");
    s.seed("fix");
    s
}

fn copies_are_replaced_without_a_yes_and_the_stack_runs_on() {
    // Each checkout builds `cache` under a name of its own.
    let built = "cache: { build: ., network_mode: none, stop_signal: SIGKILL,";
    let s = born(Engine::Machine, &COMPOSE.replace("cache: { <<: *all,", built));
    s.seed("idle");
    let containers = s.at("fix", "docker compose exec -T db touch /v/data/extra; docker compose ps -q");
    for (flags, said, marks) in [
        ("", "replaced the volumes data, log, cache with a copy from", "shop shop"),
        ("--from idle", "/idle (", "idle idle"),
        ("--empty", "emptied the volumes", "none none"),
    ] {
        has(s.said("fix", &format!("dual reset {flags}")), &[said]);
        assert_eq!([s.marks("fix"), s.at("fix", "docker compose ps -q")], [marks, &containers]);
        let files = s.at("fix", "docker compose exec -T db ls -A /v/data");
        assert!(!files.contains("extra") && !files.contains(".dual"), "{files}");
    }
    assert_eq!([s.marks("shop"), s.marks("idle")], ["shop shop", "idle idle"]);
    assert_eq!(s.at("fix", "dual log --json | grep -c '\"event\":\"reset\"'"), "3");

    let hook = |line: &str| {
        let input = json!({ "command": line });
        let event = json!({ "hook_event_name": "PreToolUse", "cwd": s.work.join("fix"), "tool_name": "Bash", "tool_input": input });
        format!("echo '{event}' | dual hook claude")
    };
    s.at("fix", &hook("dual reset --from idle && dual reset --empty"));
    for line in ["cd ../idle && dual reset", "DUAL_ALLOW=volumes dual reset", "dual allow dual reset"] {
        has(s.refused("fix", 2, &hook(line)), &["blocked"]);
    }
    for (flags, said) in [
        ("--from idel", "did you mean `idle`?"),
        ("--from fix", "is this workspace"),
        ("--from idle --empty", "cannot be used"),
    ] {
        has(s.refused("fix", 125, &format!("dual reset {flags}")), &[said]);
    }
    s.at("fix", "DUAL_ALLOW=stop docker compose stop db; dual reset");
    assert_eq!(s.at("fix", "docker compose ps --services"), "cache");
    assert_eq!(s.bare("ps -aq -f label=dual.helper -f label=dual.home=$HOME/.dual"), "");
    assert_eq!(s.bare("volume ls -q -f label=dual.helper -f label=dual.home=$HOME/.dual"), "");
}

fn other_volumes_need_the_class_and_some_are_never_touched() {
    let s = born(Engine::Machine, COMPOSE);
    has(s.refused("shop", 125, "dual reset"), &["this is the main checkout", "--from NAME"]);
    for line in ["dual reset --empty", "dual reset --from fix", "dual allow dual reset --empty"] {
        has(s.refused("shop", 126, line), &["blocked `dual reset", "class \"volumes\"", "did not begin as a copy"]);
    }
    assert_eq!(s.marks("shop"), "shop shop");
    s.at("shop", "DUAL_ALLOW=volumes dual reset --from fix");
    assert_eq!(s.marks("shop"), "fix fix");

    // A volume that began empty stays, beside those that are copies. A shared one is not the workspace's to replace.
    let run = "docker run --rm --network none -v {ID}-notes:/x {IMAGE}";
    s.at(
        "idle",
        &format!(
            "echo \"shared = ['{{ID}}-named']\" >> .dual.toml; dual trust; {run} touch /x/kept; docker compose up -d"
        ),
    );
    has(s.said("idle", "dual reset"), &["replaced the volumes data, log with", "-notes stays as it is"]);
    has(s.refused("idle", 126, "dual reset --empty"), &["-notes did not begin as a copy"]);
    assert_eq!(s.at("idle", &format!("{run} ls /x; DUAL_ALLOW=volumes dual reset --empty; {run} ls /x")), "kept");
    assert_eq!([s.marks("idle"), s.marks("shop")], ["none fix", "fix fix"]);
    has(s.refused("shop", 125, "DUAL_ALLOW=volumes dual reset --empty"), &["uses one, and belongs to", "/idle"]);
    assert_eq!(s.marks("shop"), "fix fix");
}

/// The image has the empty cluster, which a new volume gets from the engine.
fn postgres_answers_as_soon_as_it_is_reset() {
    let s = Data::new(Engine::Machine, 5);
    s.at("", "for top in shop fix; do git -C $top checkout -q compose.yaml; done; cd shop; docker compose up -d db");
    s.sql("shop", "", "create table rows as select 'shop'::text");
    s.at("fix", "docker compose up -d db");
    s.sql("fix", "", "update rows set text = 'fix'");
    let psql = "psql -h localhost -p {PORT} -U app postgres -qAtc";
    assert_eq!(s.at("fix", &format!("dual reset; {psql} 'table rows'")), "shop");
    assert_eq!(s.at("fix", &format!("dual reset --empty; {psql} \"select to_regclass('rows') is null\"")), "t");
    assert_eq!(s.sql("shop", "", "table rows"), "shop");
}

fn a_reset_that_is_cut_short_loses_nothing() {
    let s = born(Engine::Private, &COMPOSE.replace("network_mode: none", "network_mode: none, restart: always"));
    let is_as_before = || {
        assert_eq!(s.marks("fix"), "fix fix");
        assert_eq!(s.at("fix", "docker compose exec -T db ls -A /v/data"), "count\nheld\nmark");
        let policies = s.at("fix", "docker inspect -f '{{.HostConfig.RestartPolicy.Name}}' $(docker compose ps -q)");
        assert_eq!([policies, s.states()], ["always\nalways", "running running"]);
    };
    let reset = s.hold_copy("fix", "exec dual reset");
    assert_eq!([s.states(), s.at("fix", "docker compose ps -q")], ["paused paused", ""]);
    kill_process_group(Pid::from_child(&reset.child), Signal::KILL).unwrap();
    eventually("the stack run again", || s.at("fix", "docker compose ps -q").lines().count() == 2);
    s.release_copy();
    is_as_before();

    let reset = s.hold_copy("fix", "dual reset");
    assert_eq!(s.states(), "paused paused");
    s.crash_engine();
    assert_eq!(reset.finish().code, 125);
    s.release_copy();
    s.at("fix", "docker compose up -d");
    is_as_before();
}
