//! `data = "copy"`: which volumes start as copies, and what a fault during a copy leaves behind.

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::support::data::{COMPOSE, Data};
use crate::support::stacks::Engine;
use crate::support::{Background, eventually, has, real};

tests! {
    needs ["engine", "compose-2", "compose-5", "services", "git"];
    all_volumes_are_copied_once_and_at_one_moment,
    compose_2_takes_the_copies_for_its_own,
    compose_1_takes_the_copies_for_its_own "docker-compose",
    every_way_to_make_a_volume_copies_it "matrix",
    the_main_checkouts_project_is_found_under_any_name "matrix",
    what_would_not_fit_starts_empty_and_says_why,
    a_dev_containers_volumes_are_copied_while_its_commands_wait "matrix",
    whatever_is_killed_nothing_stays_paused_and_no_half_copy_is_used,
    the_source_is_healthy_again_at_once,
    a_pause_that_is_broken_is_made_again "matrix",
    a_pause_ends_at_its_deadline "matrix",
    ten_worktrees_start_at_once "matrix",
    an_engine_that_is_killed_or_full_leaves_no_half_copy "root",
    volumes_are_copied_on_a_desktop_engine "root" "bindfs",
    volumes_are_copied_on_a_rootless_engine "root",
    volumes_are_copied_and_reset_on_podman "root" "podman",
}

const UP: &str = "docker compose up -d";

fn seeded(engine: Engine, compose: u8) -> Data {
    let s = Data::new(engine, compose);
    s.seed("shop");
    s
}

/// Checks a first `up` and a second in the worktree.
fn is_copied(s: &Data, compose: &str) {
    let started = s.bare("inspect -f '{{.State.StartedAt}}' {ID}-db-1");
    let said = s.said("fix", &format!("{compose} up --no-start db"));
    has(&said, &["dual: copied the volumes ", "cache", "data", "log", &format!("from {}/shop (", s.work.display())]);
    assert_eq!(
        (s.states(), s.bare("inspect -f '{{.State.StartedAt}}' {ID}-db-1")),
        ("running running".into(), started)
    );
    let counts = s.at(
        "fix",
        &format!("{compose} run --rm -T db sh -c 'wc -l < /v/data/count; wc -l < /v/log/count' < /dev/null"),
    );
    let counts: Vec<u32> = counts.lines().map(|count| count.trim().parse().unwrap()).collect();
    assert!(counts[0] > 0 && counts[0] - counts[1] <= 1, "{counts:?}");

    s.mark("shop", "later");
    let again = s.said("fix", &format!("{compose} up -d"));
    for word in ["warn", "already exists", "recreat", "starts empty"] {
        assert!(!format!("{said}{again}").to_lowercase().contains(word), "{said}\n{again}");
    }
    assert!(!again.contains("dual:"), "{again}");
    assert_eq!(s.at("fix", &format!("{compose} exec -T cache cat /v/cache/mark")), "shop");
}

fn all_volumes_are_copied_once_and_at_one_moment() {
    let s = seeded(Engine::Machine, 5);
    has(s.said("fix", "dual trust"), &["copy: a new worktree gets", "a copy of its volumes"]);
    s.at("fix", "docker compose --dry-run up -d; docker compose config; docker compose ps");
    assert_eq!(s.volumes("fix"), "");
    is_copied(&s, "docker compose");
    s.mark("fix", "own");
    assert_eq!([s.marks("shop"), s.marks("fix")], ["later later", "own own"]);
    assert_eq!(s.at("fix", "docker volume inspect -f '{{.Labels.kind}}' {ID}_data"), "rows");

    // One container is the user's to resume, and the other is stopped.
    s.bare("pause {ID}-cache-1");
    s.bare("stop {ID}-db-1");
    let said = s.said("fix", &format!("DUAL_ALLOW=down,volumes docker compose down -v; {UP}"));
    has(said, &["dual: copied", "hint: for empty volumes, run `dual reset --empty`"]);
    assert_eq!([s.marks("fix"), s.states()], ["later later", "exited paused"]);
    assert_eq!(s.copier(), "");
}

fn compose_2_takes_the_copies_for_its_own() {
    is_copied(&seeded(Engine::Machine, 2), "docker compose");
}

fn compose_1_takes_the_copies_for_its_own() {
    let s = seeded(Engine::Machine, 5);
    s.set_compose("fix", &COMPOSE.replace("name: {ID}\n", ""));
    s.at("fix", "echo COMPOSE_PROJECT_NAME={ID} > .env");
    is_copied(&s, "docker-compose");
}

fn volumes_are_copied_on_a_desktop_engine() {
    is_copied(&seeded(Engine::DockerDesktop, 5), "docker compose");
}

/// Without control groups, such an engine cannot pause a container by itself.
fn volumes_are_copied_on_a_rootless_engine() {
    let s = seeded(Engine::Rootless, 5);
    is_copied(&s, "docker compose");
    let count = || s.bare("exec {ID}-db-1 wc -l /v/data/count");
    let before = count();
    eventually("the source go on", || count() != before);
    s.at("fix", "dual reset");
    assert_eq!(s.marks("fix"), "later later");
}

fn volumes_are_copied_and_reset_on_podman() {
    let s = seeded(Engine::Podman, 5);
    has(s.said("fix", UP), &["dual: copied"]);
    assert_eq!([s.marks("fix"), s.states()], ["shop shop", "running running"]);
    s.at("fix", "dual reset --empty");
    assert_eq!([s.marks("fix"), s.marks("shop")], ["none none", "shop shop"]);
}

fn every_way_to_make_a_volume_copies_it() {
    let s = seeded(Engine::Machine, 5);
    let run = "docker run --rm --network none";
    s.at(
        "shop",
        &format!("for name in a b c d e; do {run} -v {{ID}}-$name:/x {{IMAGE}} sh -c \"echo $name > /x/f\"; done"),
    );
    s.write("fix/sdk.py", &s.fill("import docker\nrun = docker.from_env().containers.run\nprint(run('{IMAGE}', 'cat /x/f', volumes=['{ID}-d:/x'], network_mode='none').decode())"));
    for (line, expected) in [
        (
            format!("{run} -v {{ID}}-a:/x --mount src={{ID}}-b,dst=/y {{IMAGE}} cat /x/f /y/f"),
            &["copied the volumes {ID}-a, {ID}-b", ")\na\nb"][..],
        ),
        (
            format!("docker volume create {{ID}}-c; {run} -v {{ID}}-c:/x {{IMAGE}} cat /x/f"),
            &["copied the volume {ID}-c", "\nc"],
        ),
        ("dual up 2> /dev/null; dual run python3 sdk.py | sed s/^/sdk-/".into(), &["sdk-d"]),
        ("dual run sh -c 'docker compose run --rm -T db cat /v/data/mark'".into(), &["copied the volumes", "\nshop"]),
    ] {
        let said = s.said("fix", &line);
        expected.iter().for_each(|part| has(&said, &[&s.fill(part)]));
    }
    assert_eq!(s.said("fix", &format!("{run} -v {{ID}}-a:/x -v {{ID}}-new:/y {{IMAGE}} ls /x /y")), "/x:\nf\n\n/y:");

    // The image's own compose reaches only the socket, and names the project after its directory.
    s.at("shop", "docker compose -p {ID}-shop run --rm db sh -c 'echo plain > /v/data/mark'");
    s.at("fix", &format!("cp -L {} compose", real("compose-5").display()));
    assert_eq!(s.at("fix", "dual run ./compose -p {ID}-fix run --rm -T db cat /v/data/mark"), "plain");

    // A volume that is shared or external is the main checkout's own.
    s.at("idle", "echo \"shared = ['{ID}-e', '{ID}-named']\" >> .dual.toml; dual trust");
    s.set_compose(
        "idle",
        &COMPOSE.replace("log: {}", "log: { external: true, name: '{ID}_log' }").replace("log:/v/log", "log:/v/log:ro"),
    );
    assert_eq!(s.said("idle", &format!("{run} -v {{ID}}-e:/x {{IMAGE}} cat /x/f")), "e");
    has(s.said("idle", "docker compose create"), &["copied the volume data from"]);
    assert_eq!(s.volumes("idle").lines().count(), 1);
}

/// The main checkout's stack is from before dual, and is down. The workspace is in a subdirectory.
fn the_main_checkouts_project_is_found_under_any_name() {
    let s = Data::new(Engine::Machine, 5);
    let text = COMPOSE.replace("name: {ID}\n", "").replace("{ID}-named", "${COMPOSE_PROJECT_NAME}-named");
    s.set_compose("shop fix idle", &text);
    s.at("", "for top in shop fix idle; do mkdir $top/{ID}; mv $top/{compose.yaml,.dual.toml} $top/{ID}; done");
    s.at("shop/{ID}".replace("{ID}", &s.id).as_str(), &format!(
        "dual trust; {0} compose run --rm db sh -c 'echo old > /v/data/mark'; {0} compose run --rm cache sh -c 'echo old > /v/cache/mark'",
        real("docker").display()
    ));
    for (top, setting, flags) in
        [("fix", "", ""), ("fix", "", "-p {ID}-other"), ("idle", "echo COMPOSE_PROJECT_NAME={ID}-idle > .env;", "")]
    {
        let read = format!(
            "docker compose {flags} run --rm db cat /v/data/mark; docker compose {flags} run --rm cache cat /v/cache/mark"
        );
        assert_eq!(
            s.at(&format!("{top}/{}", s.id), &format!("dual trust > /dev/null; {setting} {read}")),
            "old\nold",
            "{setting}{flags}"
        );
    }
    let said = s.said(&format!("fix/{}", s.id), "docker compose -f compose.yaml -p {ID}-tests run --rm db ls /v/data");
    has(&said, &["the volumes data, log start empty, because", "has no such volume"]);
    assert!(!said.contains("mark"), "{said}");
}

fn what_would_not_fit_starts_empty_and_says_why() {
    let s = Data::new(Engine::Machine, 5);
    let built = COMPOSE.replace("cache: { <<: *all,", "cache: { <<: *all, build: ., image: '{ID}-app',");
    s.set_compose("shop", &built);
    s.seed("shop");
    s.bare("tag {IMAGE} {ID}-db:2");
    let changed = built.replace("    command: [sh", "    image: '{ID}-db:2'\n    command: [sh");
    s.set_compose("fix idle", &changed.replace("log: {}", "log: { driver_opts: { type: tmpfs, device: tmpfs } }"));
    for top in ["fix", "idle"] {
        let said = s.said(top, UP);
        has(&said, &["the volume data is not copied, because the data was written by the image dual-test-services"]);
        has(
            &said,
            &[
                "`dual reset --from shop`",
                "the volume log is not copied, because it has a driver",
                "copied the volume cache",
            ],
        );
        assert_eq!(s.marks(top), "none shop");
        assert!(!s.said(top, UP).contains("dual:"));
        // The second worktree has only the main checkout's files to go by.
        s.at("shop", "DUAL_ALLOW=down docker compose down");
    }

    s.at("", "git clone -q --bare shop bare.git; git -C bare.git worktree add -q ../alone; cp shop/compose.yaml alone");
    let said = s.said("alone", "dual trust > /dev/null; docker compose -p {ID}-alone create db");
    has(said, &["the volumes data, log start empty, because the repository has no main checkout"]);
}

fn a_dev_containers_volumes_are_copied_while_its_commands_wait() {
    let s = Data::new(Engine::Machine, 5);
    let app = "  app: { <<: *all, command: sleep infinity, volumes: ['.:/ws', 'data:/v/data', 'built:/ws/target'] }\nvolumes:\n  built: {}\n";
    s.set_compose("shop fix", &COMPOSE.replace("volumes:\n", app).replace(", network_mode: none", ""));
    for top in ["shop", "fix"] {
        let file = r#"{"dockerComposeFile": "compose.yaml", "service": "app", "workspaceFolder": "/ws"}"#;
        s.write(&format!("{top}/.devcontainer.json"), file);
        s.write(&format!("{top}/.dual.toml"), "devcontainer = '.devcontainer.json'\ndocker = 'own'\ndata = 'copy'");
        s.at(top, "dual trust");
    }
    s.at("shop", "dual up");
    s.mark("shop", "shop");
    let up = s.hold_copy("fix", "dual run cat /v/data/mark");
    let own = s.json("cd shop; dual status --json")["id"].as_str().unwrap().to_string();
    let routed = s.spawn("cd shop; dual run echo ran 2>&1");
    eventually("the command find its container paused", || routed.stdout().contains("waiting for a worktree"));
    assert_eq!(s.bare(&format!("inspect -f '{{{{.State.Status}}}}' {own}")), "paused");
    s.release_copy();
    let (up, routed) = (up.finish(), routed.finish());
    assert_eq!((up.stdout.as_str(), routed.code), ("shop\n", 0), "{}{}", up.stderr, routed.stdout);
    has(&up.stderr, &["dual: copied", "the volume built is not copied, because /ws/target would hold"]);
    assert!(!up.stderr.contains("copies again"), "{}", up.stderr);
    let read = "dual run sh -c 'cat /v/data/mark; ls target; touch target/own'";
    assert_eq!(
        s.at("fix", &format!("{read}; docker compose exec -T db rm /v/data/mark; dual reset; {read}")),
        "shop\nshop\nown"
    );
}

fn group(running: &Background) -> Pid {
    Pid::from_child(&running.child)
}

fn worker(s: &Data) -> Pid {
    let is_worker =
        |pid: &Pid| std::fs::read_to_string(format!("/proc/{pid}/cmdline")).is_ok_and(|it| it.contains("__copy"));
    s.processes().into_iter().find(is_worker).unwrap()
}

fn whatever_is_killed_nothing_stays_paused_and_no_half_copy_is_used() {
    let s = seeded(Engine::Machine, 5);
    let kill_shim = |up: &Background| kill_process_group(group(up), Signal::KILL).unwrap();
    type Fault<'a> = &'a dyn Fn(&Background);
    let faults: [(&str, Fault<'_>); 5] = [
        ("", &kill_shim),
        ("ended before it was done", &|_| drop(s.bare(&format!("kill {}", s.copier())))),
        ("was killed", &|_| kill_process(worker(&s), Signal::KILL).unwrap()),
        ("was interrupted", &|_| kill_process(worker(&s), Signal::TERM).unwrap()),
        ("all", &|up| {
            kill_process_group(group(up), Signal::STOP).unwrap();
            s.kill_processes();
            assert_eq!(s.states(), "paused paused");
            s.at("shop", "docker ps");
        }),
    ];
    for (said, fault) in faults {
        let up = s.hold_copy("fix", &format!("exec {UP}"));
        assert_eq!(s.states(), "paused paused");
        fault(&up);
        eventually("the source go on", || s.states() == "running running");
        let output = up.finish();
        assert_ne!(output.code, 0);
        if said != "all" {
            has(output.stderr, &[said]);
            eventually("the half copy go", || s.volumes("fix").is_empty());
        }
        s.release_copy();
    }
    assert_ne!(s.volumes("fix"), "", "the last fault leaves a half copy");

    // A shim that is stopped, as by Ctrl-Z, holds up nothing. A request in the main checkout waits for the copy.
    let up = s.hold_copy("fix", &format!("exec {UP} 2>&1"));
    let in_main = s.spawn("cd shop; docker compose exec -T db cat /v/data/mark");
    eventually("a line of progress", || up.stdout().contains("dual: copying volumes: "));
    kill_process_group(group(&up), Signal::STOP).unwrap();
    s.release_copy();
    assert_eq!(in_main.finish().stdout, "shop\n");
    has(s.said("idle", UP), &["dual: copied"]);
    kill_process_group(group(&up), Signal::CONT).unwrap();
    has(up.finish().stdout, &["dual: copied"]);
    assert_eq!([s.marks("fix"), s.states(), s.copier()], ["shop shop", "running running", ""]);

    s.at("shop", "git worktree add -q ../brief; cp compose.yaml ../brief");
    let up = s.hold_copy("brief", UP);
    s.at("shop", "git worktree remove --force ../brief");
    s.release_copy();
    up.finish();
    assert_eq!(s.states(), "running running");
}

/// The engine calls the service unhealthy from the pause until its next check, and that check waits here.
fn the_source_is_healthy_again_at_once() {
    let s = Data::new(Engine::Machine, 5);
    let check = "    healthcheck: { test: '[ ! -e /v/data/mark ] || sleep 1000', interval: 200ms, timeout: 1000s }\n";
    let text = COMPOSE.replace("  db:\n", &format!("  db:\n{check}"));
    s.set_compose(
        "shop",
        &text.replace("cache: { <<: *all,", "cache: { <<: *all, depends_on: { db: { condition: service_healthy } },"),
    );
    s.seed("shop");
    s.at("fix", "docker compose create");
    assert_eq!(s.bare("inspect -f '{{.State.Health.Status}}' {ID}-db-1"), "unhealthy");
    s.at(
        "shop",
        "docker compose run --rm cache true; echo \"services = ['cache']\" >> .dual.toml; dual trust; dual up",
    );
}

fn a_pause_that_is_broken_is_made_again() {
    let s = seeded(Engine::Machine, 5);
    let docker = real("docker");
    let docker = docker.display();
    for (fault, said) in [
        (
            format!("unpause {{ID}}-db-1; {docker} exec {{ID}}-db-1 sh -c 'echo 0 > /v/data/mark' || true"),
            "-db-1 was resumed",
        ),
        ("run --rm --network none -v {ID}_data:/v {IMAGE} sh -c 'echo 1 > /v/mark'".into(), "a container mounted"),
    ] {
        let up = s.hold_copy("fix", &format!("{UP} 2>&1"));
        assert_eq!(s.states(), "paused paused");
        s.bare(&fault);
        eventually("the copy begin again", || up.stdout().contains("so dual copies again"));
        s.release_copy();
        has(up.finish().stdout, &[said, "dual: copied"]);
        assert_eq!([s.marks("fix"), s.states()], [s.marks("shop"), "running running".into()]);
        s.at("fix", "DUAL_ALLOW=down,volumes docker compose down -v");
    }
}

fn a_pause_ends_at_its_deadline() {
    let s = seeded(Engine::Machine, 5);
    let up = s.hold_copy("fix", UP);
    assert_eq!(s.states(), "paused paused");
    let output = up.finish();
    has(&output.stderr, &["longer than their containers may stay paused", "`dual reset --empty`"]);
    assert!(output.stderr.matches("copying volumes").count() <= 4, "{}", output.stderr);
    assert_eq!((output.code, s.states(), s.volumes("fix")), (125, "running running".into(), String::new()));
}

fn ten_worktrees_start_at_once() {
    let s = seeded(Engine::Machine, 5);
    s.at("shop", "for n in $(seq 10); do git worktree add -q ../w$n; cp compose.yaml ../w$n; done");
    let read = "docker compose run --rm -T db sh -c 'echo $(($(wc -l < /v/data/count) - $(wc -l < /v/log/count))) $(cat /v/data/mark)'";
    // Two of the commands are in one worktree.
    let all: Vec<Background> = (1..=10).chain([1]).map(|n| s.spawn(&format!("cd w{n}; {read}"))).collect();
    let outputs: Vec<_> = all.into_iter().map(Background::finish).collect();
    for output in &outputs {
        assert!(["0 shop\n", "1 shop\n"].contains(&output.stdout.as_str()), "{}{}", output.stdout, output.stderr);
    }
    assert_eq!(outputs.iter().filter(|output| output.stderr.contains("dual: copied")).count(), 10);
    assert_eq!(s.states(), "running running");
}

fn an_engine_that_is_killed_or_full_leaves_no_half_copy() {
    let s = seeded(Engine::Private, 5);
    let up = s.hold_copy("fix", UP);
    assert_eq!(s.states(), "paused paused");
    s.crash_engine();
    assert_eq!(up.finish().code, 125);
    s.release_copy();
    s.at("shop", UP);
    has(s.said("fix", UP), &["dual: copied"]);
    assert_eq!([s.marks("fix"), s.states()], ["shop shop", "running running"]);

    // Containers outlive an engine that has `live-restore`. Here the engine is only out of reach for a while.
    let (socket, up) = (s.env["DOCKER_HOST"].trim_start_matches("unix://"), s.hold_copy("idle", UP));
    let (copier, away) = (s.copier(), format!("{socket}.away"));
    std::fs::rename(socket, &away).unwrap();
    s.bare(&format!("-H unix://{away} kill {copier}"));
    assert_eq!(up.finish().code, 125);
    assert_eq!(s.bare(&format!("-H unix://{away} inspect -f '{{{{.State.Status}}}}' {{ID}}-db-1")), "paused");
    std::fs::rename(&away, socket).unwrap();
    eventually("the worker tidy up", || s.states() == "running running" && s.volumes("idle").is_empty());
    s.release_copy();

    s.mark("fix", "own");
    s.at("shop", "docker compose exec -T db sh -c 'head -c 40000000 /dev/urandom > /v/data/large'");
    s.leave_room(80);
    for (top, line) in [("idle", UP), ("fix", "dual reset")] {
        has(s.refused(top, 125, line), &["no room to copy the volumes", "`dual reset --empty`"]);
    }
    assert_eq!([s.volumes("idle"), s.marks("fix"), s.states()], ["", "own own", "running running"]);
    has(s.said("idle", &format!("dual reset --empty; {UP}")), &["start empty, because the last reset"]);
    assert_eq!(s.marks("idle"), "none none");
}
