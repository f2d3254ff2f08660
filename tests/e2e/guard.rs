//! The guard, in front of a stand-in docker, a mock engine, or a container that the test made.

use serde_json::Value;

use crate::support::servers::Mock;
use crate::support::stacks::{Engine, Stacks};
use crate::support::{Sandbox, docker, has, images};

tests! {
    needs [];
    a_block_says_what_and_why_and_teaches_no_way_round,
    the_engine_sees_no_request_of_a_blocked_line "docker",
    a_real_container_survives_until_the_class_is_lifted "engine",
    confirm_asks_at_a_terminal_and_blocks_without_one "python3" "setsid",
    dual_allow_needs_a_yes_and_no_lock "python3" "setsid",
    a_redirect_runs_the_other_tool,
    docker_bin_is_run_after_the_check_and_never_loops,
    the_deployment_example_runs_on_the_record,
    a_wrapper_in_docker_bin_runs_once,
    explain_gives_the_override_that_a_line_needs,
    a_rules_block_holds_under_a_package_runner,
    the_log_is_private_masked_and_safe_to_show,
    lines_stay_whole_while_writers_race_and_the_log_rotates,
    a_log_that_cannot_be_written_lifts_nothing,
    stored_formats_of_version_1_are_read,
    a_projects_own_allow_counts_once_the_user_has_trusted_it,
    the_hook_denies_trust_that_would_newly_grant_own_allow,
    a_refusal_names_what_would_help_and_only_for_own_things "engine" "compose-5" "services" "git",
}

fn with_config(config: &str) -> Sandbox {
    let s = Sandbox::new();
    s.write("../home/.dual/config.toml", config);
    s
}

fn log(s: &Sandbox) -> Vec<Value> {
    s.ok("dual log --json").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn events(s: &Sandbox) -> String {
    log(s).iter().map(|entry| entry["event"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
}

/// Runs a line at a terminal where `keys` are typed.
fn at_terminal(s: &Sandbox, line: &str, keys: &str) -> String {
    s.sh(&format!("echo {keys} | python3 -c 'import pty, sys; pty.spawn(sys.argv[1:])' {line}")).stdout
}

fn a_block_says_what_and_why_and_teaches_no_way_round() {
    let s = Sandbox::new();
    let said = s.fails(126, "docker compose -f x.yml down -v");
    has(
        &said,
        &["blocked `docker compose -f x.yml down -v`", "class \"down\", built-in policy", "owner", "`dual allow`"],
    );
    assert!(!said.contains("DUAL_ALLOW") && !said.contains("/bin/"));
    has(s.fails(126, "DUAL_ALLOW=rm docker rm x"), &["`rm`, which is not one of stop, remove"]);
    s.fails(126, "dual run docker rm x");
    s.fails(126, "COMPOSE_REMOVE_ORPHANS=True docker compose up");
    assert_eq!(s.ok("docker run --rm '' 'a b' rm"), "docker [run] [--rm] [] [a b] [rm]");
}

fn the_engine_sees_no_request_of_a_blocked_line() {
    let (mut s, engine) = (Sandbox::empty(), Mock::start(|_| (200, "[]".into())));
    s.env.insert("DOCKER_HOST", engine.address.clone());
    s.ok("../dist/dual setup --no-modify-path");
    s.fails(126, "docker compose -f x.yml down -v");
    s.fails(126, "docker system prune -af --volumes");
    assert!(engine.requests().is_empty());
    s.ok("docker ps");
    assert!(!engine.requests().is_empty());
}

fn a_real_container_survives_until_the_class_is_lifted() {
    let s = Sandbox::workspace("");
    let id = docker(&["run", "-d", "--label", &s.label(), &images::node(), "sleep", "600"]);
    s.fails(126, &format!("docker rm -f {id}"));
    assert_eq!(docker(&["inspect", "-f", "{{.State.Running}}", &id]), "true");
    s.ok(&format!("DUAL_ALLOW=remove docker rm -f {id}"));
    assert_eq!(docker(&["ps", "-aq", "--filter", &format!("id={id}")]), "");
}

fn confirm_asks_at_a_terminal_and_blocks_without_one() {
    let s = with_config("[guard]\nstop = 'confirm'");
    has(s.fails(126, "echo y | docker stop x"), &["no terminal"]);
    has(at_terminal(&s, "docker stop x", "y"), &["[y/N]", "docker [stop] [x]"]);
    has(at_terminal(&s, "docker stop x", "n"), &["blocked"]);
    assert_eq!(events(&s), "block confirm decline");
}

fn dual_allow_needs_a_yes_and_no_lock() {
    let s = Sandbox::new();
    s.fails(126, "echo y | dual allow docker rm x");
    has(at_terminal(&s, "dual allow docker rm x", "yes"), &["docker [rm] [x]"]);
    assert_eq!(log(&s)[1]["via"], "dual allow");
    s.write("../home/.dual/config.toml", "[guard]\nlocked = true");
    has(at_terminal(&s, "dual allow docker rm x", "yes"), &["blocked", "locked at"]);
    s.fails(126, "DUAL_ALLOW=remove docker rm x");
}

fn a_redirect_runs_the_other_tool() {
    let s = with_config("[guard]\nbuild = { redirect = 'nerdctl' }");
    has(s.fails(127, "PATH=~/.dual/bin docker build ."), &["redirected to nerdctl", "not installed"]);
    s.stand_in("nerdctl");
    s.ok("dual setup --no-modify-path");
    assert_eq!(s.ok("docker build -t 'a b' .; nerdctl build ."), "nerdctl [build] [-t] [a b] [.]\nnerdctl [build] [.]");
    has(s.fails(126, "docker buildx bake"), &["redirected to nerdctl", "no such command"]);
    s.fails(126, "nerdctl rm x");
    assert_eq!(events(&s), "redirect redirect block block");
}

fn docker_bin_is_run_after_the_check_and_never_loops() {
    let s = Sandbox::new();
    s.stand_in("other");
    s.program("wrapper", "#!/bin/sh\nexec docker \"$@\"\n");
    assert_eq!(s.ok("DOCKER_BIN=$PWD/../bin/other docker ps"), "other [ps]");
    s.fails(126, "DOCKER_BIN=$PWD/../bin/other docker rm x");
    s.stand_in("podman");
    s.fails(126, "DOCKER_BIN=podman docker pod rm x");
    s.fails(126, "DOCKER_BIN='sudo podman' docker stack rm x");
    s.fails(126, "DOCKER_BIN='sudo /opt/bin/podman' docker stack rm x");
    for named in
        ["docker", "$HOME/.dual/bin/docker", "'sudo docker'", "'docker --context x'", "$PWD/wrapper", "$PWD", ""]
    {
        assert_eq!(s.ok(&format!("DOCKER_BIN={named} docker ps")), "docker [ps]");
    }
    has(s.fails(127, "DOCKER_BIN=/no/such docker ps"), &["DOCKER_BIN"]);
    assert_eq!(s.ok("export DOCKER_BIN=mine; eval \"$(dual env)\"; echo $DOCKER_BIN"), "mine");
}

fn a_wrapper_in_docker_bin_runs_once() {
    let s = Sandbox::new();
    for (body, passed, is_run_by_shim) in [
        ("docker \"$@\"", "docker [ps]", true),
        ("docker --context x \"$@\"", "docker [--context] [x] [ps]", true),
        ("exec docker --context x \"$@\"", "docker [--context] [x] [ps]", true),
        ("(cd /; timeout 20 docker \"$@\")", "docker [ps]", true),
        ("exec docker \"$@\"", "docker [ps]", false),
    ] {
        for shell in ["sh", "bash"] {
            s.program("../bin/wrapper", &format!("#!/bin/{shell}\necho wrapper\n{body}\n"));
            let once = format!("wrapper\n{passed}");
            for named in ["wrapper", "$PWD/../bin/wrapper"] {
                assert_eq!(s.ok(&format!("DOCKER_BIN={named} {shell} -c '$DOCKER_BIN ps; :'")), once, "{body}");
                let typed = s.ok(&format!("DOCKER_BIN={named} {shell} -c 'docker ps; :'"));
                assert_eq!(typed, if is_run_by_shim { &once } else { passed }, "{body}");
            }
            s.fails(126, "export DOCKER_BIN=wrapper; $DOCKER_BIN rm x > /dev/null");
        }
    }
}

fn explain_gives_the_override_that_a_line_needs() {
    let s = with_config("[commands]\n'docker push' = 'block'");
    let line = "docker compose down -v";
    let pasted = format!("env $(dual explain {line} | sed -n 's/^needs *//p') {line}");
    assert_eq!(s.ok(&pasted), "docker [compose] [down] [-v]");
    for allowed in ["", "build,down", "down,volumes"] {
        let explained = s.json(&format!("DUAL_ALLOW={allowed} dual explain --json {line}"));
        assert_eq!(explained["needs"], "DUAL_ALLOW=down,volumes");
    }
    for line in ["docker ps", "docker push x"] {
        assert_eq!(s.json(&format!("dual explain --json {line}")).get("needs"), None);
    }
    for line in ["'docker compose down'", "A=1 docker compose down"] {
        has(s.fails(125, &format!("dual explain {line}")), &["without quotes"]);
    }
}

fn a_rules_block_holds_under_a_package_runner() {
    let s = Sandbox::new();
    s.stand_in("uv");
    s.ok(r#"printf '[commands]\n"alembic downgrade" = "block"\n' > .dual.toml; dual trust"#);
    has(s.fails(126, "uv run alembic downgrade -1"), &["rule \"alembic downgrade\"", ".dual.toml:2"]);
    assert_eq!(s.ok("uv run alembic upgrade; cd /; uv run alembic downgrade").lines().count(), 2);
    // python has no shim here, so only the hook sees this line.
    let event = serde_json::json!({
        "hook_event_name": "PreToolUse",
        "tool_name": "Bash",
        "tool_input": { "command": "python3 -m alembic downgrade -1" },
        "cwd": s.work,
    });
    let answer = s.sh(&format!("dual hook claude <<< '{event}'"));
    has(answer.stdout + &answer.stderr, &["blocked", "alembic downgrade"]);
}

fn the_deployment_example_runs_on_the_record() {
    let s = Sandbox::new();
    s.copy("examples", "examples");
    let lines = "docker [build] [--tag] [shop:v2] [.]\ndocker [compose] [down]\ndocker [compose] [up] [--detach]";
    assert_eq!(s.ok("examples/deploy.sh v2"), lines);
    assert_eq!(events(&s), "override override");
    for start in
        ["env -i HOME=$HOME PATH=${PATH#*:}", "DOCKER_BIN=$PWD", "DOCKER_BIN=docker", "DOCKER_BIN='env docker'"]
    {
        assert_eq!(s.ok(&format!("{start} examples/deploy.sh v2")), lines, "{start}");
    }
    assert_eq!(log(&s).len(), 10);
    let output = s.sh("echo '\"$DOCKER_BIN\" system prune -f' >> examples/deploy.sh; examples/deploy.sh");
    assert_eq!(output.code, 126);
}

fn the_log_is_private_masked_and_safe_to_show() {
    let s = with_config("[guard]\naudit = 'all'");
    s.fails(126, r"docker build --build-arg TOKEN=hunter2 $'\e[2J\u009b\nx'");
    s.ok("docker login --password hunter2");
    let entries = log(&s);
    assert_eq!(events(&s), "block pass");
    assert_eq!(entries[0]["argv"][3], "TOKEN=***");
    assert_eq!(entries[0]["argv"][4], "\x1b[2J\u{9b}\nx");
    assert_eq!(entries[0]["directory"], s.work.to_str().unwrap());
    assert!(entries[0]["parent"]["name"].is_string() && entries[0]["time"].as_str().unwrap().ends_with('Z'));
    assert!(!s.read("../home/.dual/audit.jsonl").contains("hunter2"));
    assert!(!s.ok("dual log; dual log --json").contains(['\x1b', '\u{9b}']));
    assert_eq!(s.ok("ls -l ~/.dual/audit.jsonl | cut -c1-10"), "-rw-------");
}

fn lines_stay_whole_while_writers_race_and_the_log_rotates() {
    let s = Sandbox::new();
    // One long invalid line fills the log to just below the size at which it rotates.
    s.ok("head -c 4100000 /dev/zero | tr '\\0' x > ~/.dual/audit.jsonl");
    s.ok("long=$(head -c 100000 /dev/zero | tr '\\0' x); for n in $(seq 60); do docker rm $n $long 2>/dev/null & done; wait");
    assert!(log(&s).iter().all(|entry| entry["truncated"] == true));
    assert_eq!(log(&s).len(), 60);
    assert!(s.home.join(".dual/audit.1.jsonl").exists());
    s.ok("printf '{\"torn' >> ~/.dual/audit.jsonl; ! docker rm x");
    assert_eq!(log(&s).len(), 61);
}

fn a_log_that_cannot_be_written_lifts_nothing() {
    let s = Sandbox::new();
    s.ok("mkdir ~/.dual/audit.jsonl");
    s.fails(126, "docker rm x");
    has(s.fails(126, "DUAL_ALLOW=remove docker rm x"), &["audit log"]);
    assert_eq!(s.ok("docker ps"), "docker [ps]");
}

/// These are files as this release writes them. Every later release must read them.
fn stored_formats_of_version_1_are_read() {
    let s = Sandbox::new();
    s.write("../home/.dual/audit.jsonl", r#"{"version":1,"time":"2026-12-25T10:00:00.000Z","event":"block","argv":["docker","rm","x"],"directory":"/w","parent":{"pid":7,"name":"bash"},"class":"remove","rule":"r","via":"shim"}"#);
    assert_eq!(s.ok("dual log"), "2026-12-25T10:00:00.000Z block    docker rm x  (r; by shim from bash 7 in /w)");
    s.configure("version = 1\n");
    let record = s.json("cat ~/.dual/trust/*/ff015b0e34572abdd6beaae6c17ab762a7413f98923cdc03194ca8a025102b77.json");
    assert_eq!((&record["version"], &record["text"]), (&1.into(), &"version = 1\n".into()));
}

const OWN: &str = "docker = 'own'\n";
const GRANT: &str = "[guard]\nown = 'allow'\n";

/// The hook's denial of a command in that directory, which is empty if the command passes.
fn denial(s: &Sandbox, directory: &str, command: &str) -> String {
    let event =
        serde_json::json!({ "tool_name": "Bash", "cwd": s.work.join(directory), "tool_input": { "command": command } });
    s.write("../event.json", &event.to_string());
    let answer = s.sh(&format!("cd ./{directory}; dual hook claude < {}/event.json", s.root.display()));
    answer.stdout + &answer.stderr
}

fn a_projects_own_allow_counts_once_the_user_has_trusted_it() {
    let s = Sandbox::new();
    let is_granted = |verb: &str| !s.json(&format!("dual explain --json docker compose {verb}"))["own"].is_null();
    s.write(".dual.toml", OWN);
    s.ok("dual trust");
    s.write(".dual.toml", &format!("{OWN}{GRANT}"));
    assert!(!is_granted("down"));
    let shown = s.ok("dual trust 2>&1");
    has(&shown, &["own = \"allow\"", "stop, remove, down, prune, build"]);
    assert!(!shown.contains("warning") && is_granted("down") && !is_granted("down -v"), "{shown}");

    s.write("../home/.dual/config.toml", "[guard]\ndown = 'confirm'");
    assert_eq!(["down", "stop"].map(is_granted), [false, true]);
    s.write("../home/.dual/config.toml", "[guard]\nlocked = true");
    assert!(!is_granted("stop"));
    s.ok("rm ~/.dual/config.toml; printf '[guard]\\nown = \"block\"' > .dual.local.toml; dual trust");
    assert!(!is_granted("stop"));

    // An earlier release wrote the same record without this field, and said that the key had no effect.
    s.ok(r#"rm .dual.local.toml; grep -q covers_own ~/.dual/trust/*/*.json; sed -i 's/covers_own/unknown/' ~/.dual/trust/*/*.json"#);
    assert!(!is_granted("down"));
    has(s.fails(125, "dual up"), &["no container engine answers"]);
    has(denial(&s, "", "dual trust"), &["would newly grant"]);
    s.ok("dual trust");
    assert!(is_granted("down"));
}

fn the_hook_denies_trust_that_would_newly_grant_own_allow() {
    let s = Sandbox::new();
    for (path, text) in [
        ("plain/.dual.toml", OWN.to_string()),
        ("asks/.dual.toml", "\u{feff}guard = { OWN = \"Allow\" }\r\n".into()),
        ("asks/deep/file", String::new()),
        ("local/.dual.local.toml", GRANT.into()),
        ("has/.dual.toml", format!("{OWN}{GRANT}down = 'block'\n")),
    ] {
        s.write(path, &text);
    }
    s.ok("cd has; dual trust; sed -i '1i name = \"edited\"' .dual.toml");
    for (directory, command, expected) in [
        ("plain", "dual trust", ""),
        ("plain", "sed -i s/own/none/ .dual.toml && dual trust && npm test", ""),
        ("plain", "mkdir new && cd new && git init && dual init", ""),
        ("has", "git pull && dual trust", ""),
        ("asks", "dual trust --revoke; dual trust --help", ""),
        ("asks/deep", "dual trust", "would newly grant"),
        ("plain", "cd ../asks && dual host dual trust", "would newly grant"),
        ("local", "dual init --image host", "would newly grant"),
        ("plain", "printf '[guard]\\nown = \"allow\"' >> .dual.toml; dual trust", "may add"),
        ("plain", "sed -i s/block/allow/ .dual.toml; dual trust", "may add"),
        ("plain", "cp ../local/.dual.local.toml . && dual trust", "may add"),
        ("plain", "git show other:.dual.toml > .dual.toml && dual trust", "may add"),
        ("plain", "git pull && dual trust", "may add"),
        ("plain", "cd \"$1\" && dual trust", "may add"),
    ] {
        let said = denial(&s, directory, command);
        assert!(said.contains(expected) && said.is_empty() == expected.is_empty(), "{directory}: {command}: {said}");
    }
    s.ok("sed -i /down/d has/.dual.toml");
    has(denial(&s, "has", "dual trust"), &["would newly grant"]);
    has(s.ok("dual log"), &["an agent cannot grant"]);
}

fn a_refusal_names_what_would_help_and_only_for_own_things() {
    let s = Stacks::new(Engine::Machine, 5, &format!("{OWN}data = 'copy'"));
    let [mains, _] = ["shop", "fix"].map(|top| s.at(top, "docker compose up -d db >&2; docker compose ps -q db"));
    let offers = |said: &str| {
        let ways = [
            "dual restart db",
            "dual restart SERVICE",
            "dual reset`",
            "dual reset --empty",
            "= \"allow\"",
            "= \\\"allow",
        ];
        let named =
            ways.into_iter().filter(|way| said.contains(way)).map(|way| if way.starts_with('=') { "own" } else { way });
        named.collect::<Vec<&str>>().join(", ")
    };
    for (top, line, expected) in [
        ("fix", "docker compose restart db", "dual restart db, own"),
        ("fix", "docker compose down", "dual restart SERVICE, own"),
        ("fix", "docker stop {ID}-db", "dual restart db, own"),
        ("fix", "docker rm -f {ID}-db", "own"),
        ("fix", "docker build .", "own"),
        ("fix", "docker compose down -v", "dual reset`"),
        ("fix", "docker volume rm {ID}-data", "dual reset`"),
        ("shop", "docker compose down -v", "dual reset --empty"),
        ("fix", "docker rmi {ID}-app:dev", ""),
        ("fix", &format!("docker stop {mains}"), ""),
        ("idle", "docker stop {ID}-db", ""),
        ("fix", "docker compose -p other down", ""),
        ("fix", "docker compose -f ../shop/compose.yaml down -v", ""),
    ] {
        let denied = denial(&s, top, &s.fill(line));
        has(&denied, &["blocked"]);
        assert_eq!([offers(&s.refused(top, 126, line)), offers(&denied)], [expected; 2], "{top}: {line}");
    }
    for line in ["cd ../shop; docker compose down", "sudo docker compose down"] {
        assert_eq!(offers(&denial(&s, "fix", line)), "", "{line}");
    }

    s.write("../home/.dual/config.toml", "[guard]\nstop = 'block'");
    assert_eq!(offers(&s.refused("fix", 126, "docker compose stop db")), "dual restart db");
    let at_socket = |call: &str| {
        offers(&s.refused(
            "fix",
            1,
            &format!("dual run python3 -c 'import docker; client = docker.from_env(); client.{call}'"),
        ))
    };
    assert_eq!(at_socket("containers.get(\"{ID}-db\").restart()"), "dual restart db");
    assert_eq!(at_socket("volumes.get(\"{ID}-data\").remove()"), "dual reset`");
    assert_eq!(at_socket(&format!("containers.get(\"{mains}\").restart()")), "");

    s.at(
        "fix",
        &format!("rm ~/.dual/config.toml; printf \"\n{GRANT}\" >> .dual.toml; dual trust; docker compose down"),
    );
    s.refused("fix", 126, &format!("docker stop {mains}"));
    s.refused("shop", 126, "docker compose -f ../fix/compose.yaml down");
}
