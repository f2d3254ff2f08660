//! A service's name leads nowhere for a process that has moved into a sibling, and is unchanged for every other.

use crate::support::stacks::{Engine, Stacks};
use crate::support::{eventually, has, real};

tests! {
    needs ["engine", "compose-5", "services", "git"];
    a_sibling_gets_no_service,
    a_sibling_gets_no_service_on_stream,
    a_sibling_gets_no_service_on_a_current_docker "root",
    a_sibling_gets_no_service_on_a_desktop_engine "root" "bindfs",
    a_sibling_gets_no_service_on_a_rootless_engine "root",
    a_sibling_gets_no_service_in_a_dev_container,
    a_sibling_gets_no_service_in_the_hosts_image,
    a_command_that_ends_before_its_session_wakes_is_told_why,
    a_refusal_for_want_of_a_broker_says_so "pgrep",
    names_outlast_the_daemons_and_the_resolver,
}

const COMPOSE: &str = r#"
name: {ID}
services:
  web:
    image: {IMAGE}
    command: [sh, -c, "echo TOP > /tmp/which; exec httpd -f -h /tmp"]
    stop_signal: SIGKILL
    networks: { default: { aliases: [web.example.test] } }
"#;
const ASK: &str = "wget -qO- http://web/which";

/// The worktree `inner` lies in `shop`, and so does `vendor`, which is another repository.
fn stacks(engine: Engine) -> Stacks {
    let s = Stacks::new(engine, 5, "docker = 'own'");
    for top in ["shop", "fix"] {
        s.write(&format!("{top}/compose.yaml"), &s.fill(COMPOSE).replace("TOP", top));
    }
    s.at("shop", "git worktree add -q inner; git init -q vendor");
    s
}

fn inside(s: &Stacks, top: &str, prefix: &str, script: &str) -> String {
    s.at(top, &format!("{prefix} dual run sh -c '{script}' 2>&1 || echo failed"))
}

fn await_service(s: &Stacks, top: &str, prefix: &str) {
    eventually("the service", || inside(s, top, prefix, ASK) == top);
}

fn check_siblings(s: &Stacks, prefix: &str) {
    for client in [ASK, "wget -qO- http://web.example.test/which", &format!("RES_OPTIONS=use-vc {ASK}")] {
        let said = inside(s, "shop", prefix, &format!("cd inner; {client}"));
        has(&said, &["cannot be reached from the sibling"]);
        assert!(said.contains("shop/inner\n") && said.ends_with("failed"), "{said}");
        await_service(s, "shop", prefix);
        for directory in [".", "vendor", "/"] {
            assert_eq!(inside(s, "shop", prefix, &format!("cd {directory}; {client}")), "shop", "{client}");
        }
    }
}

fn in_both_directions(engine: Engine, prefix: &str) {
    let s = stacks(engine);
    // The stack comes first in one checkout, and a running command in the other.
    s.at("shop", &format!("{prefix} docker compose up -d"));
    check_siblings(&s, prefix);
    let said = inside(&s, "fix", prefix, &format!("docker compose up -d; cd ../shop; {ASK}"));
    has(&said, &["`web` is a service of the workspace in which this command started"]);
    await_service(&s, "fix", prefix);
    assert_eq!(s.json(&format!("cd fix; {prefix} dual status --json"))["ports"], serde_json::json!([]));
}

fn a_sibling_gets_no_service() {
    in_both_directions(Engine::Machine, "");
}

fn a_sibling_gets_no_service_on_stream() {
    in_both_directions(Engine::Machine, "DUAL_TRANSPORT=stream");
}

fn a_sibling_gets_no_service_on_a_current_docker() {
    in_both_directions(Engine::Current, "");
}

fn a_sibling_gets_no_service_on_a_desktop_engine() {
    in_both_directions(Engine::Desktop, "");
}

fn a_sibling_gets_no_service_on_a_rootless_engine() {
    in_both_directions(Engine::Rootless, "");
}

fn a_sibling_gets_no_service_in_a_dev_container() {
    let s = stacks(Engine::Machine);
    let app = "  app: { image: {IMAGE}, command: sleep 999, stop_signal: SIGKILL, volumes: ['.:/app'] }";
    s.write("shop/compose.yaml", &s.fill(&format!("{COMPOSE}{app}")).replace("TOP", "shop"));
    s.write("shop/.devcontainer.json", r#"{"dockerComposeFile": "compose.yaml", "service": "app"}"#);
    s.write("shop/.dual.toml", "devcontainer = '.devcontainer.json'\ndocker = 'own'");
    s.at("shop", "dual trust");
    check_siblings(&s, "");
    assert_eq!(inside(&s, "shop", "", &format!("cd /app; {ASK}")), "shop");
    has(inside(&s, "shop", "", &format!("cd /app/inner; {ASK}")), &["cannot be reached from the sibling"]);
    s.at("shop", "dual down");
}

fn a_sibling_gets_no_service_in_the_hosts_image() {
    let s = stacks(Engine::Machine);
    s.write("shop/.dual.toml", "image = 'host'\ndocker = 'own'");
    s.at("shop", "dual trust; docker compose up -d");
    let look_up = |directory: &str| inside(&s, "shop", "", &format!("cd {directory}; getent -s dns ahosts web"));
    let address = s.at("shop", "docker compose exec -T web hostname -i");
    has(look_up("."), &[&address]);
    has(look_up("inner"), &["cannot be reached from the sibling", "255.255.255.255"]);
}

/// The command stops its session, as a busy machine might, and the session goes on only once the command has ended.
fn a_command_that_ends_before_its_session_wakes_is_told_why() {
    let s = stacks(Engine::Machine);
    s.at("shop", "docker compose up -d");
    await_service(&s, "shop", "");
    let script = r#"kill -STOP $PPID
        until grep -q ") T" /proc/$PPID/stat; do sleep 0.01; done
        (until grep -q ") Z" /proc/$$/stat; do sleep 0.01; done; kill -CONT $PPID) &
        cd inner; wget -q http://web; wget -q http://web.example.test; exit 1"#;
    has(inside(&s, "shop", "", script), &["`web` is a service", "`web.example.test` is a service"]);
}

fn a_refusal_for_want_of_a_broker_says_so() {
    let s = stacks(Engine::Machine);
    s.at("shop", "docker compose up -d");
    await_service(&s, "shop", "");
    let container = s.json("cd shop; dual status --json")["container"].clone();
    let broker = format!("pgrep -f '^dual __broker '{container}");
    let script = format!("touch waits; until [ -e go ]; do sleep 0.05; done; cd vendor; {ASK}");
    let command = s.spawn(&format!("cd shop; dual run sh -c '{script}'"));
    eventually("the command", || s.sh("test -e shop/waits").code == 0);
    // The broker's child is its standby, which would start it again.
    let pid = s.ok(&broker);
    s.ok(&format!("kill -STOP {pid}; standby=$(pgrep -P {pid}); kill -KILL $standby {pid}"));
    eventually("the broker's end", || s.sh(&broker).code == 1);
    s.write("shop/go", "");
    let refused = command.finish();
    assert_eq!((refused.code, &*refused.stdout), (1, ""));
    has(refused.stderr, &["`web` was asked for from another checkout", "`dual up`"]);

    s.at("shop", "dual up");
    s.ok(&broker);
    assert_eq!(inside(&s, "shop", "", &format!("cd vendor; {ASK}")), "shop");
}

fn names_outlast_the_daemons_and_the_resolver() {
    let s = stacks(Engine::Machine);
    s.at("shop", "docker compose up -d");
    await_service(&s, "shop", "");
    assert_eq!(s.at("shop", &format!("dual run --root {ASK}")), "shop");

    // An exec starts no daemon.
    let (docker, container) =
        (real("docker").display().to_string(), s.json("cd shop; dual status --json")["id"].clone());
    let exec =
        |script: &str| s.at("shop", &format!("{docker} exec -w $PWD {container} sh -c '{script}' || echo failed"));
    let resolvers = |is_root: bool| {
        let listed = s.at("", &format!("{docker} top {container} -o pid,uid,args"));
        let rows = listed.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
        rows.filter(|row| row.contains(&"resolver") && (row[1] == "0") == is_root).map(|row| row[0].to_string()).next()
    };
    let first = resolvers(false).unwrap();
    s.kill_processes();
    s.ok(&format!("kill -9 {first}"));
    assert_eq!([exec(ASK), exec(&format!("cd inner; {ASK}"))], ["shop", "failed"]);
    assert_ne!(resolvers(false).unwrap(), first);

    // Root can also kill the process that starts it again. The publisher has done its part by then.
    s.at("shop", "docker compose up -d; dual run true");
    let both = [true, false].map(|is_root| resolvers(is_root).unwrap()).join(" ");
    s.at("", &format!("{docker} exec -u 0 {container} kill -9 {both}"));
    await_service(&s, "shop", "");
    check_siblings(&s, "");

    // The engine writes /etc/resolv.conf anew at each start.
    s.at("", &format!("{docker} restart -t 0 {container}"));
    check_siblings(&s, "");
}
