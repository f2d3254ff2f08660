//! Routed commands reach the stack's services by name, and the services reach the workspace at `host.docker.internal`.
//!
//! A test in which a container calls the host runs on a rig, whose network leads nowhere.

use crate::support::stacks::{Engine, Stacks};
use crate::support::{Background, eventually, has, real};

tests! {
    needs ["engine", "compose-2", "compose-5", "services", "git"];
    services_have_names_in_any_order,
    services_have_names_in_any_order_on_a_current_docker "root",
    services_have_names_in_any_order_on_a_desktop_engine "root" "bindfs",
    a_network_that_is_not_the_stacks_alone_is_never_joined,
    a_dev_containers_service_is_joined_and_an_attached_container_is_not,
    the_hosts_network_gets_the_names_too "root",
    services_reach_the_workspace "root",
    services_reach_the_workspace_on_a_current_docker "root",
    services_reach_the_workspace_on_a_desktop_engine "root" "bindfs",
    a_gateway_container_serves_a_rootless_engine "root",
    a_gateway_container_intercepts_in_a_virtual_machine "root" "bindfs",
}

const OWN: &str = "docker = 'own'";
/// Serves the file `which` of its directory at the address that follows.
const SERVER: &str = "httpd -f -p";

/// Postgres is on an internal network and publishes nothing. `web` asks for the address that the engine would give next.
const NAMES: &str = r#"
name: {ID}
services:
  db:
    image: {IMAGE}
    container_name: {ID}-db
    user: postgres
    command: [postgres, -D, /data, -h, "*", -k, "", -c, fsync=off, -c, "cluster_name=${CLUSTER:-TOP}"]
    stop_signal: SIGINT
    networks: { back: { aliases: [postgres] } }
  first: &web
    image: {IMAGE}
    command: [sh, -c, "echo TOP > /tmp/which; exec httpd -f -h /tmp"]
    stop_signal: SIGKILL
    networks: { front: { ipv4_address: SUBNET.10 } }
  web:
    <<: *web
    depends_on: [first]
    networks: { front: { ipv4_address: SUBNET.2 } }
networks:
  back: { internal: true }
  front: { ipam: { config: [{ subnet: SUBNET.0/24 }] } }
"#;

const CALLERS: &str = r#"
name: {ID}
services:
  plain: &plain
    image: {IMAGE}
    command: [sh, -c, "echo TOP-stack > /tmp/which; exec httpd -f -h /tmp"]
    stop_signal: SIGKILL
  usual: { <<: *plain, extra_hosts: ["host.docker.internal:host-gateway"], ports: ["{PORT}:80"] }
  inner: { <<: *plain, extra_hosts: ["host.docker.internal:host-gateway"], networks: [back] }
networks:
  back: { internal: true }
"#;

/// The external network's name sorts first, so it has the service's default route.
const WITH_EXTERNAL: &str = r#"
services:
  both: { image: {IMAGE}, command: [sleep, "1000"], stop_signal: SIGKILL, networks: [a, default] }
networks:
  a: { external: true, name: a-{ID} }
"#;

fn write(s: &Stacks, file: &str, text: &str) {
    for (index, top) in ["shop", "fix"].into_iter().enumerate() {
        let subnet = format!("10.{}.{}", 200 + index, s.port % 256);
        s.write(&format!("{top}/{file}"), &s.fill(text).replace("TOP", top).replace("SUBNET", &subnet));
    }
}

/// A script that waits for Postgres, and prints whose it is. It fails at once if the name is unknown.
fn ask(host: &str) -> String {
    let psql = format!("psql -h {host} -U app postgres -qAtc \"show cluster_name\"");
    format!("until {psql} 2>error; do ! grep translate error >&2 || exit 9; sleep 0.1; done")
}

fn database(s: &Stacks, top: &str, host: &str) -> String {
    s.at(top, &format!("dual run sh -c '{}'", ask(host)))
}

/// Kills the daemons and not their standbys, and checks that there were some.
fn kill_daemons(s: &Stacks) {
    let is_daemon = |pid: &rustix::process::Pid| {
        let line = std::fs::read_to_string(format!("/proc/{}/cmdline", pid.as_raw_pid())).unwrap_or_default();
        ["__publisher", "__broker", "__router"].iter().any(|role| line.contains(role))
    };
    let daemons: Vec<_> = s.processes().into_iter().filter(is_daemon).collect();
    assert!(daemons.len() >= 3, "{daemons:?}");
    for pid in daemons {
        let _ = rustix::process::kill_process(pid, rustix::process::Signal::KILL);
    }
}

fn services_have_names_in_any_order() {
    names_in_any_order(Engine::Machine, 5);
}

fn services_have_names_in_any_order_on_a_current_docker() {
    names_in_any_order(Engine::Current, 5);
}

fn services_have_names_in_any_order_on_a_desktop_engine() {
    names_in_any_order(Engine::Desktop, 2);
}

fn names_in_any_order(engine: Engine, compose: u8) {
    let s = Stacks::new(engine, compose, OWN);
    write(&s, "compose.yaml", NAMES);
    // The stack comes first in one checkout, and a running command in the other.
    s.at("shop", "docker compose up -d");
    assert_eq!(s.at("fix", &format!("dual run sh -c 'docker compose up -d && {}'", ask("db"))), "fix");
    for top in ["shop", "fix"] {
        assert_eq!(["db", "postgres", "{ID}-db"].map(|host| database(&s, top, host)), [top; 3]);
        assert_eq!(s.at(top, "dual run wget -qO- http://web/which"), top);
    }
    // On the machine's engine, the question for an unknown name would go on to the machine's resolver.
    let has_no_database = |top: &str| {
        if engine != Engine::Machine {
            s.refused(top, 9, &format!("dual run sh -c '{}'", ask("db")));
        }
    };
    has_no_database("idle");

    let ids = s.at("fix", "docker compose ps -q");
    s.at("fix", "dual up --rebuild; docker compose up -d");
    assert_eq!((database(&s, "fix", "db"), s.at("fix", "docker compose ps -q")), ("fix".into(), ids));
    kill_daemons(&s);
    s.at("fix", "CLUSTER=new docker compose up -d");
    assert_eq!(database(&s, "fix", "db"), "new");

    let networks = || s.at("", "docker network ls --format '{{.Name}}' -f name={ID}");
    s.at("fix", "DUAL_ALLOW=down docker compose down");
    assert_eq!(networks(), s.fill("{ID}_back\n{ID}_front"));
    has_no_database("fix");

    // The networks are removed behind dual's back, while its container is stopped.
    let container = s.json("cd shop; dual status --json")["id"].as_str().unwrap().to_string();
    let docker = real("docker").display().to_string();
    s.at("shop", &format!("{docker} stop {container}; {docker} compose down"));
    assert_eq!(networks(), "");
    s.at("shop", "dual run true; docker compose up -d db; dual down; docker compose up -d db");
    assert_eq!(database(&s, "shop", "db"), "shop");
    s.at("shop", "DUAL_ALLOW=stop docker compose stop; DUAL_ALLOW=prune docker network prune -f");
    assert_eq!(networks(), "");
}

fn a_network_that_is_not_the_stacks_alone_is_never_joined() {
    let s = Stacks::new(Engine::Machine, 2, OWN);
    let serve = |top: &str, name: &str, network: &str| {
        let command = format!("sh -c 'echo {top} > /tmp/which; exec httpd -f -h /tmp'");
        s.at(top, &format!("docker run -d --name {{ID}}-{name} --network {network} {{IMAGE}} {command}"))
    };
    let container = s.json("cd shop; dual up >&2; dual status --json")["id"].as_str().unwrap().to_string();
    let joined = || {
        s.at("", &format!("docker inspect -f '{{{{range $k, $_ := .NetworkSettings.Networks}}}}{{{{$k}}}} {{{{end}}}}' {container}"))
    };

    let network = s.at("shop", "docker network create {ID}-net");
    serve("shop", "web", "{ID}-net");
    eventually("the server", || s.sh(&s.fill("cd shop; dual run wget -qO- http://{ID}-web/which")).stdout == "shop\n");
    let siblings = serve("fix", "theirs", &network);
    assert_eq!(joined(), "bridge");
    s.at("", &format!("DUAL_ALLOW=remove docker rm -f {siblings}"));
    s.at("shop", "DUAL_ALLOW=stop docker restart -t 0 {ID}-web");
    assert_eq!(joined(), s.fill("bridge {ID}-net"));
    s.at("shop", "DUAL_ALLOW=stop docker kill {ID}-web; DUAL_ALLOW=remove docker network rm {ID}-net");

    // A network is external even if this workspace made it.
    write(&s, "compose.yaml", &format!("name: {{ID}}{WITH_EXTERNAL}"));
    s.at("shop", "docker network create a-{ID}; docker compose up -d");
    assert_eq!(joined(), s.fill("bridge {ID}_default"));
    s.at("shop", "dual down");
}

fn a_dev_containers_service_is_joined_and_an_attached_container_is_not() {
    let s = Stacks::new(Engine::Machine, 5, OWN);
    let app = "  app: { image: {IMAGE}, command: sleep 999, stop_signal: SIGKILL, volumes: ['.:/app'] }\nnetworks:";
    write(&s, "compose.yaml", &NAMES.replace("\nnetworks:", &format!("\n{app}")));
    s.write(
        "shop/.devcontainer.json",
        r#"{"dockerComposeFile": "compose.yaml", "service": "app", "runServices": ["db"]}"#,
    );
    s.write("shop/.dual.toml", &format!("devcontainer = '.devcontainer.json'\n{OWN}"));
    s.at("shop", "dual trust");
    assert_eq!(database(&s, "shop", "db"), "shop");
    let ids = s.at("shop", "docker compose ps -q");
    assert_eq!(s.at("shop", "dual up >&2; docker compose ps -q"), ids);
    s.at("shop", "dual down");
    assert_eq!(database(&s, "shop", "db"), "shop");
    s.at("shop", "DUAL_ALLOW=down docker compose down");
    assert_eq!(s.at("", "docker network ls -qf name={ID}"), "");

    s.at("", "docker run -d --name {ID}-box -v $PWD:/work {IMAGE} sleep 999");
    s.write("fix/.dual.toml", &s.fill(&format!("container = '{{ID}}-box'\n{OWN}")));
    s.at("fix", "dual trust; dual run docker compose up -d db");
    assert_eq!(s.at("", "docker inspect -f '{{len .NetworkSettings.Networks}}' {ID}-box"), "1");
    s.at("fix", "dual down");
}

fn the_hosts_network_gets_the_names_too() {
    let s = Stacks::new(Engine::Private, 5, &format!("{OWN}\nnetwork = 'host'"));
    write(&s, "compose.yaml", NAMES);
    s.at("shop", "docker compose up -d db");
    assert_eq!(s.at("fix", &format!("dual run sh -c 'docker compose up -d db && {}'", ask("db"))), "fix");
    assert_eq!(["db", "postgres", "{ID}-db"].map(|host| database(&s, "shop", host)), ["shop"; 3]);
    s.at("fix", "DUAL_ALLOW=down docker compose down");
    eventually("the name gone", || s.sh("cd fix; dual run grep -w db /etc/hosts").code == 1);
}

fn dev_server(s: &Stacks, top: &str, port: u16) -> Background {
    let server = s.spawn(&format!("cd {top}; exec dual run {SERVER} 127.0.0.1:{port}"));
    eventually("the dev server", || s.sh(&format!("cd {top}; dual run wget -qO- 127.0.0.1:{port}/which")).code == 0);
    server
}

/// What the container gets from that port of the host, or wget's error. `container` is the start of a docker line.
fn call(s: &Stacks, top: &str, container: &str, port: u16) -> String {
    s.at(top, &format!("docker {container} wget -qO- http://host.docker.internal:{port}/which 2>&1 </dev/null || true"))
}

/// Waits until the service `plain` gets an answer from that port of the host, and returns the answer.
#[track_caller]
fn first_answer(s: &Stacks, top: &str, port: u16) -> String {
    let mut answer = String::new();
    eventually("an answer", || {
        answer = call(s, top, "compose exec -T plain", port);
        !answer.starts_with("wget: ")
    });
    answer
}

fn services_reach_the_workspace() {
    reach_the_workspace(Engine::Private, 5);
}

fn services_reach_the_workspace_on_a_current_docker() {
    reach_the_workspace(Engine::Current, 2);
}

fn services_reach_the_workspace_on_a_desktop_engine() {
    reach_the_workspace(Engine::Desktop, 2);
}

fn reach_the_workspace(engine: Engine, compose: u8) {
    let s = Stacks::new(engine, compose, OWN);
    write(&s, "compose.yaml", CALLERS);
    s.write("which", "host");
    let _ollama = s.spawn("exec python3 -m http.server 11434");
    eventually("the host's server", || s.sh("busybox wget -qO- 127.0.0.1:11434/which").stdout == "host");
    let _servers = reach_dev_servers(&s, crate::support::servers::free_port());
    for top in ["shop", "fix"] {
        let real = s.at(top, "docker compose port usual 80 | cut -d: -f2").parse().unwrap();
        for port in [s.port, real] {
            assert_eq!(first_answer(&s, top, port), format!("{top}-stack"));
        }
        for service in ["plain", "usual", "both"] {
            assert_eq!(call(&s, top, &format!("compose exec -T {service}"), 11434), "host");
        }
    }
    // An image does not pass on the address that was given to the container from which it was committed.
    let label =
        |thing: &str| s.at("fix", &format!("docker inspect -f '{{{{index .Config.Labels \"dual.host\"}}}}' {thing}"));
    assert_ne!(label("$(docker compose ps -q both)"), "");
    assert_eq!(label("$(docker commit $(docker compose ps -q both))"), "");
    // A port of its own that is closed does not lead to the main checkout's.
    s.at("fix", "DUAL_ALLOW=stop docker compose stop usual");
    // The main checkout has that port on every address, where it answers others.
    let outsider = "run --rm --add-host host.docker.internal:host-gateway {IMAGE}";
    eventually("the router open it again", || call(&s, "", outsider, s.port) == "shop-stack");
    for container in ["compose exec -T plain", "compose exec -T inner", outsider] {
        has(call(&s, "fix", container, s.port), &["wget: "]);
    }
    // Neither does it over IPv6, where a container reaches the host at its network's gateway.
    s.at("", "docker network create --ipv6 --subnet fd00:d0a1::/64 --gateway fd00:d0a1::1 {ID}-six");
    let over_ipv6 = |top: &str| {
        s.at(
            top,
            "docker run --rm --network {ID}-six {IMAGE} wget -qO- http://[fd00:d0a1::1]:{PORT}/which 2>&1 || true",
        )
    };
    eventually("an answer over IPv6", || over_ipv6("") == "shop-stack");
    has(over_ipv6("fix"), &["wget: "]);
    s.refused("fix", 1, "dual run wget -qO- http://host.docker.internal:{PORT}/which");
    assert_eq!(s.at("", "docker ps -qf name=gateway"), "");

    // Only root can listen on port 80 of the host.
    let _low = dev_server(&s, "fix", 80);
    assert_eq!(first_answer(&s, "fix", 80), "fix");
    // The engine holds such a port of a worktree's container, and does so only on loopback.
    s.at("fix", "docker run -d -v $PWD:/w:ro -p 81:80 {IMAGE} httpd -f -h /w");
    assert_eq!(first_answer(&s, "fix", 81), "fix");
}

/// Returns with both stacks running, and a server in `shop`.
fn reach_dev_servers(s: &Stacks, port: u16) -> Background {
    let (shops, plain) = (dev_server(s, "shop", port), "compose exec -T plain");
    s.at("shop", "docker compose up -d; cd ../fix; docker compose up -d");
    assert_eq!(call(s, "shop", plain, port), "shop");
    has(call(s, "fix", plain, port), &["can't connect"]);
    let fixes = dev_server(s, "fix", port);
    assert_eq!(first_answer(s, "fix", port), "fix");

    write(s, "compose.override.yaml", WITH_EXTERNAL);
    s.at("", "docker network create a-{ID}");
    s.write("shop/.dual.local.toml", &s.fill("shared = ['a-{ID}']"));
    s.write("fix/.dual.local.toml", &s.fill("shared = ['a-{ID}']"));
    for top in ["shop", "fix"] {
        s.at(top, "dual trust; docker compose up -d; docker network create {ID}-net");
        for container in [plain, "compose exec -T usual", "compose exec -T both", "run --rm --network {ID}-net {IMAGE}"]
        {
            assert_eq!(call(s, top, container, port), top, "{container}");
        }
        has(call(s, top, "compose exec -T inner", port), &["can't connect"]);
    }
    // Nothing answers on the default bridge or the external network, at any address that the stack knows.
    let addresses = s.at(
        "fix",
        "for it in plain both; do docker compose exec -T $it grep docker.internal /etc/hosts; done | cut -f1",
    );
    assert_eq!(addresses.lines().count(), 2);
    for (network, address) in ["bridge", "a-{ID}"].iter().flat_map(|it| addresses.lines().map(move |ip| (it, ip))) {
        let outsider = format!("run --rm --network {network} --add-host host.docker.internal:{address} {{IMAGE}}");
        has(call(s, "fix", &outsider, port), &["can't connect"]);
    }

    s.at("shop", &format!("dual kill {port}"));
    shops.finish();
    eventually("the port closed", || call(s, "shop", plain, port).contains("can't connect"));
    // On `stream` a command ends with its broker, so this server is on its own.
    s.at("shop", &format!("dual run httpd -p 127.0.0.1:{port} >/dev/null 2>&1 </dev/null"));
    assert_eq!(first_answer(s, "shop", port), "shop");
    kill_daemons(s);
    assert_eq!(first_answer(s, "shop", port), "shop");
    fixes
}

fn a_gateway_container_serves_a_rootless_engine() {
    through_a_gateway_container(Engine::Rootless);
}

fn a_gateway_container_intercepts_in_a_virtual_machine() {
    through_a_gateway_container(Engine::DockerDesktop);
}

fn through_a_gateway_container(engine: Engine) {
    let (s, port) = (Stacks::new(engine, 5, OWN), crate::support::servers::free_port());
    // The rootless rig cannot publish a port.
    write(&s, "compose.yaml", &CALLERS.replace("ports:", "expose:").replace("{PORT}:", ""));
    let _server = reach_dev_servers(&s, port);
    assert_eq!(s.at("fix", "dual run wget -qO- http://inner/which"), "fix-stack");
    if engine == Engine::DockerDesktop {
        // What the gateway container does not take comes to the host's loopback from Docker's own program.
        let ask = |program: &str| {
            let fetch = format!("import urllib.request as it; it.urlopen('http://127.0.0.1:{port}/which')");
            s.sh(&format!("ln -s $(command -v python3) {program}; ./{program} -c \"{fetch}\"")).code
        };
        s.at("shop", "dual focus");
        eventually("the router have the port again", || ask("browser") == 0);
        assert_eq!(ask("com.docker.backend"), 1);
    }
    let gateways = || s.at("", "docker ps -aqf name=gateway");
    s.at("fix", "dual down");
    eventually("the worktree's gateway go", || gateways().lines().count() == 1);
    s.at("", &format!("DUAL_ALLOW=remove docker rm -f {}", gateways()));
    assert_eq!(first_answer(&s, "shop", port), "shop");
    s.at("shop", "DUAL_ALLOW=down docker compose down");
    eventually("the gateway gone", || gateways().is_empty());
}
