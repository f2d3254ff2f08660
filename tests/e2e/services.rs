//! The key `services`, and `dual restart` of a service.

use crate::support::has;
use crate::support::stacks::{Engine, Stacks};

tests! {
    needs ["engine", "services", "git"];
    setup_meets_a_ready_database_in_each_worktree "compose-5",
    setup_meets_a_ready_database_on_compose_2 "compose-2",
    setup_meets_a_ready_database_on_compose_1 "compose-5" "docker-compose",
    compose_runs_again_only_after_a_change "compose-5",
    a_service_that_fails_is_shown_with_its_last_lines "compose-5",
    what_keeps_services_from_starting_is_said "compose-5",
    a_dev_containers_services_start_from_its_own_files "compose-5",
    what_init_writes_starts_in_a_new_worktree "compose-5" "curl",
}

/// The database has no health check. It opens its port after a second, and is then a standby that turns connections
/// away. It is promoted only once it has turned one away, which must be dual's and not that of `setup`.
const SLOW_DATABASE: &str = r#"
services:
  db:
    image: {IMAGE}
    user: postgres
    command:
      - sh
      - -c
      - |
        sleep 1; touch /data/standby.signal; : > /tmp/log
        (until grep -q 'not accepting connections' /tmp/log; do sleep 0.1; done
        sleep 1; touch /data/promote; kill -USR1 1) &
        exec postgres -D /data -h '*' -k '' -c fsync=off -c hot_standby=off 2>> /tmp/log
    stop_signal: SIGINT
    expose: [5432]
    ports: ["{PORT}:5432"]
    volumes: ["data:/data"]
  unlisted:
    image: {IMAGE}
    command: [sh, -c, "exit 1"]
volumes: { data: {} }
"#;
const PSQL: &str = "psql -h db -U app postgres -qAtc";
/// A service that ends at once when it is stopped, and is soon healthy.
const IDLE: &str = r#"image: "{IMAGE}", init: true, command: [sleep, "1000"], network_mode: none,
    healthcheck: { test: [CMD, "true"], interval: 100ms }"#;

/// Gives every checkout that compose file, with a project's name that they all share.
fn stacks(compose: u8, config: &str, file: &str) -> Stacks {
    let s = Stacks::new(Engine::Machine, compose, config);
    for top in ["shop", "fix"] {
        s.write(&format!("{top}/compose.yaml"), &s.fill(file));
        s.write(&format!("{top}/.env"), &s.fill("COMPOSE_PROJECT_NAME={ID}\n"));
    }
    s
}

fn with_setup(compose: u8) -> Stacks {
    let setup = format!("setup = '''{PSQL} \"create table rows as select '$(cat which)'::text\"'''");
    stacks(compose, &format!("docker = 'own'\nservices = ['db']\n{setup}"), SLOW_DATABASE)
}

fn setup_meets_a_ready_database_in_each_worktree() {
    let s = with_setup(5);
    assert_eq!(s.at("shop", "mkdir deep; cd deep; dual up; docker compose ps -a --services"), "db", "it has no URL");
    // No `dual up` comes before this command.
    assert_eq!(s.at("fix", &format!("dual run {PSQL} 'table rows'")), "fix");
    let on_host = "dual host psql -h localhost -p {PORT} -U app postgres -qAtc 'table rows'";
    assert_eq!(s.at("shop", on_host), "shop");

    let start = |top: &str| s.at(top, "docker inspect -f '{{.Id}} {{.State.StartedAt}}' $(docker compose ps -q db)");
    let before = ["shop", "fix"].map(start);
    assert_eq!(s.at("fix", &format!("dual restart db >&2; {on_host}; dual run {PSQL} 'table rows'")), "fix\nfix");
    let after = ["shop", "fix"].map(start);
    assert_eq!((&after[0], &after[1][..64]), (&before[0], &before[1][..64]));
    assert_ne!(after[1], before[1]);
    has(s.at("fix", "dual log"), &["restart", "the service db"]);
    has(s.refused("idle", 125, "dual restart db"), &["has no container in this workspace"]);
    assert!(
        !s.at("", "docker ps -a --format '{{.Names}} {{.Label \"dual.home\"}}'")
            .lines()
            .any(|line| { line.contains("-probe") && line.contains(s.root.to_str().unwrap()) })
    );
}

fn setup_meets_a_ready_database_on_compose_2() {
    assert_eq!(with_setup(2).at("fix", &format!("dual up >&2; dual run {PSQL} 'table rows'")), "fix");
}

fn setup_meets_a_ready_database_on_compose_1() {
    let s = with_setup(5);
    s.ok("rm ~/.docker/cli-plugins/docker-compose");
    assert_eq!(s.at("fix", &format!("dual up >&2; dual run {PSQL} 'table rows'")), "fix");
    assert!(!s.at("fix", "dual up 2>&1").contains("up-to-date"));
}

fn compose_runs_again_only_after_a_change() {
    let file = "include: [parts/cache.yaml]\nservices: { db: { extends: { file: base.yaml, service: base }, depends_on: [cache] } }";
    let s = stacks(5, "docker = 'own'\nservices = ['db']", file);
    let base = format!("services: {{ base: {{ {IDLE}, environment: [BARE, 'A=${{A:-}}'] }} }}");
    s.write("shop/base.yaml", &s.fill(&base.replace("{IMAGE}", "{ID}-db")));
    s.write("shop/parts/cache.yaml", &s.fill(&format!("services: {{ cache: {{ {IDLE}, env_file: cache.env }} }}")));
    s.at("shop", "echo B=0 > parts/cache.env; docker tag {IMAGE} {ID}-db; dual up >&2");
    // Compose reports each container, even if it has nothing to do.
    let runs_compose = |before: &str| s.at("shop", &format!("{before} dual up 2>&1")).contains("Container");
    let seen = |service: &str, variable: &str| {
        s.at("shop", &format!("docker compose exec -T {service} sh -c 'echo ${variable}'"))
    };
    assert!(!runs_compose("touch *.yaml; UNUSED=1"));

    // The file keeps its size and its time.
    assert!(runs_compose("cp -p parts/cache.env old; echo B=1 > parts/cache.env; touch -r old parts/cache.env;"));
    assert_eq!(seen("cache", "B"), "1");
    assert!(runs_compose("echo A=2 >> .env; BARE=3"));
    assert_eq!(seen("db", "A") + &seen("db", "BARE"), "23");
    assert!(runs_compose(""), "BARE is no longer set");
    assert!(runs_compose("echo 'services: { db: { environment: [C=4] } }' > compose.override.yaml;"));
    assert!(runs_compose(
        "printf 'FROM {IMAGE}\\nENV D=5' | dual host env DUAL_ALLOW=build docker build -qt {ID}-db - >&2;"
    ));
    assert_eq!(seen("db", "C") + &seen("db", "D"), "45");
    assert!(runs_compose("DUAL_ALLOW=stop docker compose stop cache >&2;"));
    assert!(!runs_compose(""));
}

fn a_service_that_fails_is_shown_with_its_last_lines() {
    let file = r#"
x-base: &base { image: "{IMAGE}", init: true, network_mode: none }
services:
  once: { <<: *base, command: [sh, -c, "echo ran >> /here/runs"], volumes: [".:/here"] }
  crash: { <<: *base, command: [sh, -c, "sleep 0.5; printf 'no \\033[2Jdisk\\n' >&2; exit 3"] }
  sick:
    <<: *base
    command: [sh, -c, "echo booting; sleep 1000"]
    healthcheck: { test: "echo no table; false", interval: 100ms, retries: 2 }
  web: { <<: *base, command: [sleep, "1000"], depends_on: { sick: { condition: service_healthy } } }
"#;
    let s = stacks(5, "docker = 'own'\nsetup = 'touch set-up'", file);
    let with =
        |name: &str| format!("echo 'services = [\"{name}\"]' > .dual.local.toml; dual trust >/dev/null; dual up");
    has(
        s.refused("shop", 125, &with("crash")),
        &["crash | no \\u{1b}[2Jdisk", "the service `crash` exited with code 3"],
    );
    for name in ["web", "sick"] {
        let said = s.refused("shop", 125, &with(name));
        has(said, &["sick | booting", "health check | no table", "the service `sick` is unhealthy"]);
    }
    assert_eq!(s.at("shop", &format!("test ! -e set-up; {} >&2; cat runs set-up", with("once"))), "ran");
}

fn what_keeps_services_from_starting_is_said() {
    let s = stacks(5, "services = ['cache']", &format!("services: {{ cache: {{ {IDLE} }} }}"));
    has(s.at("shop", "dual trust 2>&1; dual up >&2"), &["services", "cache: compose starts these"]);
    has(s.refused("fix", 125, "dual up"), &["data of the main checkout", "set `docker = \"own\"`"]);
    has(s.refused("fix", 125, "dual restart cache"), &["has no container in this workspace"]);
    let clone =
        "git clone -q shop clone; cd clone; cp ../shop/compose.yaml ../shop/.env .; dual trust >/dev/null; dual up";
    has(s.refused("", 125, clone), &["could get the containers and data of", "/shop, because"]);
    let nested = "git worktree add -q inner; cd inner; rm compose.yaml; dual up";
    has(s.refused("shop", 125, nested), &["shop/compose.yaml, in another checkout"]);

    has(
        s.refused("shop", 126, "echo >> .env; COMPOSE_REMOVE_ORPHANS=1 dual up"),
        &["blocked `docker compose up -d cache`"],
    );
    has(s.refused("shop", 125, "sed -i s/cache/caches/ compose.yaml; dual up"), &["did you mean `caches`?"]);
    has(s.refused("shop", 125, "echo '- [' >> compose.yaml; dual up"), &["yaml", "compose cannot read the project"]);
    has(s.refused("shop", 125, "rm ~/.docker/cli-plugins/docker-compose; dual up"), &["`services` needs compose"]);
    has(s.refused("shop", 125, "rm compose.yaml; dual up"), &["`services` needs a compose file"]);
}

fn a_dev_containers_services_start_from_its_own_files() {
    let s = Stacks::new(Engine::Machine, 5, "");
    let app = "services:\n  app: { image: '{IMAGE}', command: sleep infinity }";
    s.write("fix/.devcontainer/compose.yaml", &s.fill(&SLOW_DATABASE.replace("services:", app)));
    let keys = serde_json::json!({
        "dockerComposeFile": "compose.yaml",
        "service": "app",
        "runServices": ["app"],
        "postCreateCommand": format!("{PSQL} 'create table rows as select 1'"),
    });
    s.write("fix/.devcontainer/devcontainer.json", &keys.to_string());
    s.write("fix/.dual.toml", "devcontainer = '.devcontainer/devcontainer.json'\nservices = ['db']");
    let rows = format!("dual run {PSQL} 'table rows'");
    assert_eq!(s.at("fix", &format!("dual trust >&2; {rows}; dual up >&2; dual restart db >&2; {rows}")), "1\n1");
    has(s.refused("fix", 125, "dual restart app"), &["commands run in the service `app`"]);
    // The project at the top also has a service `db`.
    assert_eq!(s.at("", "docker ps -aq -f name={ID}-db"), "");
}

fn what_init_writes_starts_in_a_new_worktree() {
    let s = Stacks::new(Engine::Machine, 5, "");
    s.copy("examples/hello", "shop");
    s.write("shop/compose.yaml", &s.fill(SLOW_DATABASE));
    let port = crate::support::servers::free_port();
    let said = s.at("shop", &format!("sed -i s/3000/{port}/ server.js; rm .dual.toml; dual init --image host 2>&1"));
    has(said, &["services = [\"db\"]", "db is a database", "npm install && exec npm run dev", "data = \"copy\""]);
    s.at("shop", "git add -A; git -c user.name=t -c user.email=t@t commit -qm second; git worktree add -q ../new");
    assert_eq!(s.at("new", "dual up"), format!("http://new.localhost:{port}"));
    has(s.ok(&format!("curl -fsS http://new.localhost:{port}")).to_lowercase(), &["hello"]);
    assert_eq!(s.at("new", "docker compose ps --services"), "db");
}
