//! /var/run/docker.sock and `docker` inside, with real clients. What prunes runs on an engine of its own.

use crate::support::stacks::{Engine, Stacks};
use crate::support::{Sandbox, eventually, has, images};

tests! {
    needs ["engine", "compose-5", "services", "git", "curl"];
    the_sdks_on_this_engine,
    the_sdks_on_a_current_docker "root",
    the_sdks_on_a_desktop_engine "root" "bindfs",
    a_request_is_judged_as_the_engine_reads_it,
    a_prune_reaches_only_what_is_own_on_a_current_docker "root",
    streams_upgrades_and_buildkit_pass_whole_on_a_current_docker "root" "procps",
    a_verdict_is_for_its_own_line_alone,
    a_line_has_more_connections_than_its_shell_may_open_files,
    names_given_by_hand_stay_apart,
    without_the_key_there_is_no_socket,
    the_socket_is_served_again_after_its_broker_is_killed "procps",
}

const OWN: &str = "docker = 'own'";
const IDLER: &str = "docker run -d --init {IMAGE} sleep 1000";

fn the_sdks_on_this_engine() {
    sdks(Engine::Machine);
}

fn the_sdks_on_a_current_docker() {
    sdks(Engine::Current);
}

fn the_sdks_on_a_desktop_engine() {
    sdks(Engine::Desktop);
}

fn sdks(engine: Engine) {
    let s = Stacks::new(engine, 5, OWN);
    let (siblings, outside) = (s.at("shop", IDLER), s.at("", &IDLER.replace("-d", "-d --name {ID}-outside")));
    let said = s.at("fix", &format!("dual run python3 sdk.py {siblings:.12} {outside}"));
    let lines: Vec<&str> = said.lines().collect();
    has(lines[0], &["403 dual: blocked `DELETE", "it belongs to", "work/shop"]);
    has(lines[1], &["403 dual: blocked `DELETE", "not this workspace's own"]);
    assert_eq!(s.at("", &format!("docker inspect -f '{{{{.State.Running}}}}' {siblings} {outside}")), "true\ntrue");
    assert_eq!(s.ok("grep -c '\"via\":\"socket\"' ~/.dual/audit.jsonl"), "2");

    s.write("fix/Dockerfile", &s.fill("FROM {IMAGE}\nCOPY reaper.py /\nCMD [\"python3\", \"/reaper.py\"]\n"));
    s.at("fix", "DUAL_ALLOW=build docker build -q -t {ID}-reaper:1 .");
    assert_eq!(s.at("fix", "RYUK_CONTAINER_IMAGE={ID}-reaper:1 dual run python3 containers.py"), "root");
    let own = format!(
        "docker ps -aq -f label=dual.owner={0}; docker network ls -q -f label=dual.owner={0}",
        s.work.join("fix").display()
    );
    eventually("Testcontainers clean up", || s.ok(&own).is_empty());
}

fn a_request_is_judged_as_the_engine_reads_it() {
    let s = Stacks::new(Engine::Machine, 5, "docker = 'shared'");
    let id = s.at("shop", &format!("dual run {}", IDLER.replace("-d", "-d --name {ID}-a")));
    assert_eq!(s.at("", "docker inspect -f '{{.Config.Labels}}' {ID}-a"), "map[]");
    let send = |text: &str| {
        s.write("shop/request", &s.fill(text).replace("{SHORT}", &id[..8]).replace('\n', "\r\n"));
        s.at("shop", "dual run python3 raw.py < request")
    };
    let head = |line: &str| format!("{line} HTTP/1.1\nHost: d\n\n");
    let blocked = [
        "DELETE /containers/{ID}-a?force=1",
        "DELETE /v1.24/containers/{SHORT}?force=1",
        "POST /v1.41/%63ontainers/{SHORT}/%6bill",
        "POST //containers/x/../{SHORT}/stop",
        "DELETE http://d/containers/{SHORT}?force=1",
        "DELETE /v4.0.0/libpod/containers/{SHORT}?force=true",
        "POST /grpc",
    ];
    let pipelined = blocked.map(|line| head("GET /containers/{SHORT}/json") + &head(line)).concat();
    assert_eq!(send(&pipelined), format!("{}200", "200 403 ".repeat(blocked.len())));
    assert_eq!(s.ok("grep -c '\"via\":\"socket\"' ~/.dual/audit.jsonl"), blocked.len().to_string());

    let kill = head("POST /containers/{SHORT}/kill");
    // An upgrade that the engine declines must not open a way past the guard.
    assert_eq!(
        send(&format!("POST /exec/none/start HTTP/1.1\nHost: d\nConnection: Upgrade\nUpgrade: tcp\n\n{kill}"))
            .split(' ')
            .nth(1),
        Some("403")
    );
    assert_eq!(
        send(&format!("POST /auth HTTP/1.1\nHost: d\nContent-Length: 5\nTransfer-Encoding: chunked\n\n0\n\n{kill}")),
        "400"
    );
    assert_eq!(send("POST /containers/create HTTP/1.1\nHost: d\nContent-Length: 5000000\n\n"), "413");
    assert_eq!(
        send(&format!("POST /containers/create HTTP/1.1\nHost: d\nContent-Length: 999\n\n{}", "[".repeat(999))),
        "400 200"
    );
    let chunks = "POST /containers/create HTTP/1.1\nHost: d\nContent-Type: application/json\nTransfer-Encoding: chunked\n\n9\n{\"Image\":\n9\n\"absent\"}\n0\n\n";
    assert_eq!(send(&format!("{chunks}{kill}")), "404 403 200");
    assert_eq!(send(&format!("{}{{}}{kill}", kill.replace("d\n", "d\nContent-Length: 2\n"))), "403 403 200");
    assert_eq!(s.at("", "docker inspect -f '{{.State.Running}}' {ID}-a"), "true");

    s.write("../home/.dual/config.toml", &s.fill("[guard]\ndisposable = ['{ID}-*']\n"));
    assert_eq!(send(&head("DELETE /containers/{SHORT}?force=1")), "204 200");
    s.at("shop", "echo 'GET /_ping HTTP/1.0' > request; dual run sh -c '(until [ -e go ]; do sleep .1; done; python3 raw.py < /dev/null > said; touch done) > /dev/null 2>&1 &'");
    s.at("shop", "dual trust --revoke; touch go; until [ -e done ]; do sleep .1; done");
    assert_eq!(s.read("shop/said").trim(), "");
}

fn a_prune_reaches_only_what_is_own_on_a_current_docker() {
    let s = Stacks::new(Engine::Current, 5, OWN);
    for top in ["", "shop", "fix"] {
        s.at(top, &format!("docker run --name xx{top} -v vv{top}:/v {{IMAGE}} true; docker network create nn{top}"));
    }
    let python = |code: &str| format!("dual run python3 -c 'import docker; c = docker.from_env(); {code}'");
    s.at("fix", &python("c.containers.prune(); c.networks.prune(); c.images.prune(filters={\"dangling\": False}); c.api.prune_builds()"));
    let left = "docker ps -a --format '{{.Names}}' -f name=^x | sort; docker network ls --format '{{.Name}}' -f type=custom; docker volume ls -q | wc -l";
    assert_eq!(s.at("", left), "xx\nxxshop\nnn\nnnshop\n3");
    has(s.refused("fix", 1, &python("c.volumes.prune()")), &["403"]);
    has(s.refused("fix", 1, &python("c.volumes.get(\"vvfix\").remove()")), &["403", "a volume's data"]);

    s.write(
        "fix/anonymous.yaml",
        &s.fill("services: { a: { image: '{IMAGE}', container_name: aa, command: [echo], volumes: [/a] } }"),
    );
    s.at("fix", "docker compose -f anonymous.yaml up");
    has(s.refused("fix", 1, &python("c.containers.get(\"aa\").remove(v=True)")), &["403", "anonymous volumes"]);
    s.write("../home/.dual/config.toml", "[guard]\nremove = 'allow'\nprune = 'allow'\n");
    for deletion in
        ["c.volumes.prune()", "c.volumes.get(\"vvfix\").remove()", "c.containers.get(\"aa\").remove(v=True)"]
    {
        has(s.refused("fix", 1, &python(deletion)), &["403", "class \"volumes\""]);
    }
    s.write("../home/.dual/config.toml", "[guard]\nremove = 'block'\n");
    has(s.refused("fix", 1, &python("c.containers.get(\"aa\").remove()")), &["403", "config.toml:2"]);
    s.write("../home/.dual/config.toml", "[guard]\nown = 'allow'\n");
    s.at("fix", "docker system prune -af");
    assert_eq!(s.at("", left), "xx\nxxshop\nnn\nnnshop\n4");
    assert_eq!(s.at("", "docker ps -aq -f name=^a | wc -l"), "0");
}

/// The image's own client is called by its path, so that it goes through the socket.
fn streams_upgrades_and_buildkit_pass_whole_on_a_current_docker() {
    let s = Stacks::new(Engine::Current, 5, OWN);
    s.write("shop/.dual.toml", "docker = 'own'\nmounts = ['/var/tmp/dual-rigs/tools/docker-sid:ro']\n");
    let script = r#"docker=$(readlink -f ../../bin/docker); dual trust; head -c 30000000 /dev/urandom > big
        export docker; dual run bash -ec '
        id=$($docker run -d --init {IMAGE} sleep 1000); $docker cp big $id:/big; $docker cp $id:/big back; cmp big back
        $docker exec -i $id cat < big | cmp - big; $docker run --rm -i {IMAGE} cat < big | cmp - big
        $docker run --rm -t {IMAGE} sh -c "exit 7" || echo $?
        $docker build -t built . 2>&1 | grep -c "exporting to image" > /dev/null; $docker run --rm built cat /built; $docker rm -f $id > /dev/null'"#;
    assert_eq!(s.at("shop", script), "7\nshop");

    let broker = s.ok("for p in $(pgrep -f 'dual __broker'); do ! grep -qz \"^DUAL_HOME=$HOME/\" /proc/$p/environ || echo $p; done 2>/dev/null");
    let descriptors = || s.ok(&format!("ls -l /proc/{broker}/fd | grep -c socket")).parse::<u32>().unwrap();
    let before = descriptors();
    let events = s.spawn("cd shop; exec dual run $(readlink -f ../../bin/docker) events");
    eventually("the stream open", || descriptors() > before);
    drop(events);
    eventually("a client that left take its stream along", || descriptors() <= before);
}

fn a_verdict_is_for_its_own_line_alone() {
    let s = Stacks::new(Engine::Machine, 5, OWN);
    let other = s.at("", &IDLER.replace("-d", "-d --name {ID}-other"));
    let remove = format!(
        "/usr/bin/curl -so /dev/null -w '%{{http_code}}' -X DELETE --unix-socket \"${{DOCKER_HOST#unix://}}\" d/containers/{other}?force=1"
    );
    s.program(
        "../bin/docker",
        &format!("#!/bin/sh\necho $DOCKER_HOST > address; until [ -e go ]; do sleep .1; done; {remove}\n"),
    );
    assert_eq!(s.at("fix", "touch go; docker inspect x; rm go address"), "403");

    let line = s.spawn("cd fix; DUAL_ALLOW=remove docker rm x");
    eventually("the line start", || !s.read("fix/address").is_empty());
    assert_eq!(s.sh(&format!("DOCKER_HOST=$(cat fix/address); {remove}")).stdout, "000");
    s.write("fix/request", &format!("DELETE /containers/{other}?force=1 HTTP/1.1\r\nHost: d\r\n\r\n"));
    assert_eq!(s.at("fix", "DUAL_ALLOW=remove dual run python3 raw.py < request; touch go"), "403 200");
    assert_eq!(line.finish().stdout, "204");
    eventually("its socket go", || {
        !std::path::Path::new(s.read("fix/address").trim().trim_start_matches("unix://")).exists()
    });
}

/// A Mac's shell starts with a soft limit of 256 descriptors.
fn a_line_has_more_connections_than_its_shell_may_open_files() {
    let s = Sandbox::workspace(OWN);
    let client = "#!/usr/bin/env python3
import os, resource, socket
resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200))
held = [socket.socket(socket.AF_UNIX) for _ in range(100)]
for connection in held:
    connection.settimeout(30)
    connection.connect(os.environ['DOCKER_HOST'].removeprefix('unix://'))
    connection.sendall(b'GET /_ping HTTP/1.1\\r\\nHost: d\\r\\n\\r\\n')
    assert b' 200 ' in connection.recv(4096)
print(os.path.basename(os.environ['DOCKER_HOST']))";
    s.program("../bin/docker", client);
    assert_eq!(s.ok("ulimit -Sn 64; DUAL_ALLOW=remove docker rm x"), "dual-line.sock");
}

fn names_given_by_hand_stay_apart() {
    let s = Stacks::new(Engine::Machine, 5, OWN);
    let start = "[ -n \"$(docker network ls -q -f name=^{ID}-net$)\" ] || docker network create {ID}-net
        docker run -d --init --name {ID}-web --network {ID}-net -v {ID}-files:/files -p 127.0.0.1:{PORT}:80 {IMAGE} httpd -f -h /files
        docker cp which {ID}-web:/files/index.html";
    // At once, as agents do.
    let starting = ["fix", "shop"].map(|top| s.spawn(&s.fill(&format!("set -e; cd {top}; {start}"))));
    starting.into_iter().map(|line| line.finish()).for_each(|output| assert_eq!(output.code, 0, "{}", output.stderr));
    for top in ["fix", "shop"] {
        let ways = "docker exec {ID}-web cat /files/index.html; docker run --rm --network {ID}-net {IMAGE} wget -qO- {ID}-web
            docker run --rm --mount src={ID}-files,dst=/f {IMAGE} cat /f/index.html; /usr/bin/curl -s localhost:{PORT}; dual run wget -qO- localhost:{PORT}";
        assert_eq!(s.at(top, ways), [top; 5].join("\n"));
        assert_eq!(s.at(top, "docker ps -f name={ID}-web --format '{{.Names}}'"), s.fill("{ID}-web"));
        assert_eq!(s.at("", &format!("/usr/bin/curl -s {top}.localhost:{{PORT}}")), top);
    }
    has(s.refused("idle", 1, "docker exec {ID}-web true"), &["No such container"]);
    s.at("idle", "DUAL_ALLOW=remove docker rm -f {ID}-web");
    assert_eq!(
        s.at("", "docker ps -q -f name={ID}-web | wc -l; docker network ls -q -f name={ID}-net | wc -l"),
        "2\n2"
    );
}

fn without_the_key_there_is_no_socket() {
    let s = Sandbox::workspace("image = 'IMAGE'");
    s.ok("dual run test ! -e /var/run/docker.sock");
    has(s.fails(127, "dual run sh -c 'docker ps'"), &["docker = \"own\"", "dual trust"]);
    has(s.sh("touch compose.yaml; dual doctor").stdout, &["compose.yaml is a compose file", "set `docker = \"own\"`"]);
    let container = s.container_id();

    s.write(".dual.toml", &format!("image = '{}'\ndocker = 'Shared'\n", images::node()));
    has(s.ok("dual trust 2>&1"), &["shared: commands can use the engine"]);
    assert_eq!(
        s.ok(&format!(
            "dual run sh -c 'test -S /var/run/docker.sock; cd /etc; docker inspect -f {{{{.Id}}}} {container}'"
        )),
        container
    );
    has(s.fails(126, &format!("dual run sh -c 'docker rm -f {container}'")), &["blocked `docker rm"]);
    s.configure("image = 'IMAGE'");
    s.ok("dual run test ! -e /var/run/docker.sock");
    assert_eq!(s.container_id(), container);

    // No shell, and no libc.
    s.configure(&format!("image = '{}'\ndocker = 'shared'", images::bare()));
    has(s.ok("dual run docker version"), &["Server"]);
}

fn the_socket_is_served_again_after_its_broker_is_killed() {
    let s = Sandbox::workspace("image = 'IMAGE'\ndocker = 'shared'");
    let ping = r#"dual run node -e "http.get({socketPath: '/var/run/docker.sock', path: '/_ping'}, r => r.pipe(process.stdout))""#;
    assert_eq!(s.ok(ping), "OK");
    let name = s.json("dual status --json")["container"].as_str().unwrap().to_string();
    let broker = || s.sh(&format!("pgrep -f '^dual __broker {name}'")).stdout;
    let first = broker();
    s.ok(&format!("kill -KILL {first}"));
    eventually("the broker end", || broker() != first);
    assert_eq!(s.ok(ping), "OK");
}
