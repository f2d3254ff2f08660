//! A container of the stack that mounts the engine's socket gets the workspace's guarded one. Every test has a rig.

use crate::support::needs::INSTALLED;
use crate::support::stacks::{Engine, Stacks};
use crate::support::{eventually, has, real};

tests! {
    needs ["engine", "compose-5", "services", "git", "root"];
    traefik_in_three_worktrees_on_direct "/opt/dual-ci/proxies/bin/traefik",
    traefik_in_three_worktrees_on_stream "/opt/dual-ci/proxies/bin/traefik",
    traefik_in_three_worktrees_on_a_desktop_engine "/opt/dual-ci/proxies/bin/traefik" "bindfs",
    every_spelling_gets_the_guarded_socket_on_a_current_docker,
    every_spelling_gets_the_guarded_socket_on_a_rootless_engine,
    the_socket_outlasts_daemons_upgrades_and_reboots,
}

const OWN: &str = "docker = 'own'";
const ALL: [&str; 3] = ["shop", "fix", "idle"];
const IDLER: &str = "docker run -d --stop-signal KILL -v $PWD:/w:ro -w /w";

/// Every worktree has the same rule for Traefik. Traefik is not root, and has no file system to write to.
const WITH_TRAEFIK: &str = r#"
name: {ID}
services:
  traefik:
    image: {IMAGE}
    command: [/traefik, --providers.docker, --providers.docker.exposedbydefault=false, --entrypoints.web.address=:8000,
      --providers.providersthrottleduration=10ms, --global.checknewversion=false]
    user: "1234:1234"
    read_only: true
    tmpfs: [/run]
    stop_signal: SIGKILL
    ports: ["8000:8000"]
    volumes: ["/var/run/docker.sock:/var/run/docker.sock:ro", "../traefik:/traefik:ro"]
    networks: [edge]
  web:
    image: {IMAGE}
    command: [httpd, -f, -h, /w]
    stop_signal: SIGKILL
    volumes: [".:/w:ro"]
    labels:
      traefik.enable: "true"
      traefik.http.routers.web.rule: PathPrefix(`/`)
      traefik.http.services.web.loadbalancer.server.port: "80"
    networks: [edge]
  db:
    image: {IMAGE}
    user: postgres
    command: [postgres, -D, /data, -h, "*", -k, "", -c, fsync=off, -c, cluster_name=TOP]
    stop_signal: SIGINT
    ports: ["5432:5432"]
networks:
  edge: { external: true, name: "${EDGE:-edge}" }
"#;

fn traefik_in_three_worktrees_on_direct() {
    traefik_in_three_worktrees(Engine::Private, "direct");
}

fn traefik_in_three_worktrees_on_stream() {
    traefik_in_three_worktrees(Engine::Private, "stream");
}

fn traefik_in_three_worktrees_on_a_desktop_engine() {
    traefik_in_three_worktrees(Engine::Desktop, "stream");
}

fn traefik_in_three_worktrees(engine: Engine, transport: &str) {
    let s = Stacks::new(engine, 5, OWN);
    s.ok(&format!("cp {INSTALLED}/proxies/bin/traefik .; docker network create edge; docker network create other"));
    for top in ALL {
        s.write(&format!("{top}/compose.yaml"), &s.fill(WITH_TRAEFIK).replace("TOP", top));
    }
    s.at("shop", "docker compose up -d");
    for top in ["fix", "idle"] {
        has(s.refused(top, 125, "docker compose up -d"), &["on the network `edge`", "work/shop", "hint:"]);
    }
    // One takes another network. The other shares the first, where only the socket keeps its Traefik from shop's `web`.
    s.at("fix", "echo EDGE=other > .env; docker compose up -d");
    s.at("idle", "echo 'shared = [\"edge\"]' > .dual.local.toml; dual trust; docker compose up -d");

    let (web, db) = ("http://localhost:8000/which", "postgres://localhost:5432");
    let inside = format!("DUAL_TRANSPORT={transport} dual run python3 tally.py");
    for top in ALL {
        eventually("the stack answer", || s.at(top, &format!("python3 tally.py 1 {web} {db}")) == format!("{top}=2"));
    }
    for top in ALL {
        let script = format!(
            "python3 tally.py 455 {web}; python3 tally.py 45 {db}; {inside} 450 {web}; {inside} 25 {db} postgres://db:5432"
        );
        assert_eq!(s.at(top, &script), [455, 45, 450, 50].map(|count| format!("{top}={count}")).join("\n"));
    }

    // Traefik hears of its own service's end, and does not take a sibling's in its place.
    s.at("idle", "DUAL_ALLOW=stop docker compose stop web");
    let status = "wget -O- localhost:8000/which 2>&1 || true";
    eventually("Traefik drop the route", || s.at("idle", &format!("busybox {status}")).contains("404 Not Found"));
    assert_eq!(s.at("shop", &format!("python3 tally.py 10 {web}")), "shop=10");
}

fn ask(s: &Stacks, container: &str, request: &str) -> String {
    s.sh(&format!("docker exec {container} python3 /w/engine_client.py {request}")).stdout
}

/// Whether that container's socket answers, with the container itself and without the sibling's.
fn is_guarded(s: &Stacks, container: &str, socket: &str, siblings: &str) -> bool {
    let listed = ask(s, container, &format!("{socket} GET /containers/json"));
    listed.contains(container) && !listed.contains(siblings) && !listed.contains("dual-shop")
}

fn every_spelling_gets_the_guarded_socket_on_a_current_docker() {
    every_spelling(Engine::Current);
}

fn every_spelling_gets_the_guarded_socket_on_a_rootless_engine() {
    every_spelling(Engine::Rootless);
}

fn every_spelling(engine: Engine) {
    let s = Stacks::new(engine, 5, OWN);
    let idler = |top: &str, flags: &str| s.at(top, &format!("{IDLER} {flags} {{IMAGE}} sleep 1000"));
    let (siblings, outside) = (idler("shop", "-l reap=1"), idler("", "-l reap=1"));
    let client = idler(
        "fix",
        "-u 1234:1234 -v /var/run/docker.sock:/a:ro --mount type=bind,src=/run/docker.sock,dst=/b -v ${DOCKER_HOST#unix://}:/c \
         -v $(ln -s ${DOCKER_HOST#unix://} link; echo $PWD/link):/d -v $HOME/.docker/run/docker.sock:/e \
         -v $(dirname ${DOCKER_HOST#unix://}):/f:ro",
    );
    for socket in ["/a", "/b", "/c", "/d", "/e", "/f/docker.sock"] {
        assert!(is_guarded(&s, &client, socket, &siblings), "{socket}");
    }
    assert_eq!(s.json("cd fix; dual status --json")["state"], "absent");

    let events = s.spawn(&format!("docker exec {client} python3 /w/engine_client.py /a GET /events"));
    eventually("the events begin", || events.stdout().starts_with("200"));
    let busy = "docker network create net-$(cat which); docker run --rm --name job-$(cat which) --network net-$(cat which) \
        -v data-$(cat which):/data {IMAGE} true; DUAL_ALLOW=remove docker network rm net-$(cat which)";
    s.at("shop", &busy.replace("; DUAL_ALLOW=remove docker network rm net-$(cat which)", ""));
    s.at("fix", busy);
    eventually("the last event", || events.stdout().contains("\"Type\":\"network\",\"Action\":\"destroy\""));
    has(events.stdout(), &["job-fix", "net-fix", "data-fix"]);
    let views = ["/networks", "/volumes", "/networks/bridge", "/system/df", "/containers/json?all=1"];
    for seen in views.map(|target| ask(&s, &client, &format!("/a GET {target}"))).into_iter().chain([events.stdout()]) {
        assert!(seen.starts_with("200") && !seen.contains("-shop") && !seen.contains(&siblings), "{seen}");
    }

    // A reaper, even under a policy that lets everything be removed.
    let own = idler("fix", "-l reap=1");
    let remove = |id: &str| ask(&s, &client, &format!("/a DELETE /containers/{id}?force=1"))[..3].to_string();
    assert_eq!([&siblings, &outside, &own].map(|id| remove(id)), ["404", "403", "204"]);
    s.write("../home/.dual/config.toml", "[guard]\nremove = 'allow'\n");
    assert_eq!(remove(&siblings), "404");
    assert_eq!(s.ok("docker ps -q -f label=reap | wc -l"), "2");

    let sdk = "import docker, os; print(docker.from_env().containers.run('{IMAGE}', 'sleep 1000', detach=True, \
        volumes=['/var/run/docker.sock:/s', os.getcwd() + ':/w']).id)";
    let from_inside = s.at("fix", &format!("dual run python3 -c \"{sdk}\""));
    assert!(is_guarded(&s, &from_inside, "/s", &siblings));

    s.ok(&format!("DUAL_ALLOW=remove docker rm -f {client} {from_inside}"));
    let left = "docker ps -aq -f name=-socket$; docker volume ls -q -f name=-socket";
    eventually("the socket container go", || s.ok(left).is_empty());
}

fn the_socket_outlasts_daemons_upgrades_and_reboots() {
    let s = Stacks::new(Engine::Private, 5, OWN);
    let file = "name: {ID}\nservices: { proxy: { image: '{IMAGE}', command: sleep 1000, stop_signal: SIGKILL, network_mode: none,
        restart: always, volumes: ['.:/w:ro', '${DOCKER_HOST_PATH:-/var/run/docker.sock}:/s'] } }";
    ALL.iter().for_each(|top| s.write(&format!("{top}/compose.yaml"), &s.fill(file)));

    // A container from before dual has the engine's own socket, and keeps a worktree from starting until it is replaced.
    s.at("shop", &format!("DOCKER_HOST_PATH=${{DOCKER_HOST#unix://}} {} compose up -d", real("docker").display()));
    has(s.refused("fix", 1, "docker compose up -d"), &["the engine's own socket", "work/shop", "--force-recreate"]);
    s.at("idle", "echo 'shared = [\"/var/run/docker.sock\"]' > .dual.local.toml; dual trust");
    let sharing = s.at("idle", "DOCKER_HOST_PATH=${DOCKER_HOST#unix://} docker compose up -d; docker compose ps -q");
    has(ask(&s, &sharing, "/s GET /containers/json"), &["work/shop"]);
    s.ok(&format!("DUAL_ALLOW=remove docker rm -f {sharing}"));
    let [siblings, client] = ["shop", "fix"]
        .map(|top| s.at(top, "DUAL_ALLOW=remove docker compose up -d --force-recreate; docker compose ps -q"));

    let works = || eventually("the socket answer", || is_guarded(&s, &client, "/s", &siblings));
    let started = || s.ok(&format!("docker inspect -f '{{{{.State.StartedAt}}}}' {client}"));
    let publisher = || {
        let is_own = |pid: &rustix::process::Pid| {
            let line = std::fs::read_to_string(format!("/proc/{}/cmdline", pid.as_raw_pid())).unwrap_or_default();
            line.contains("__publisher\0dual-fix")
        };
        s.processes().into_iter().find(is_own).expect("a publisher")
    };
    let kill = |pid| {
        rustix::process::kill_process(pid, rustix::process::Signal::KILL).unwrap();
        eventually("the publisher end", || !s.processes().contains(&pid));
    };
    let first_start = started();
    kill(publisher());
    works();
    s.kill_processes();
    s.at("fix", "docker ps");
    works();

    // A flag in the ELF header, which nothing reads, makes it another build.
    let old = publisher();
    s.ok(r"cp ../dist/dual ../dist/dual-new; printf '\1' | dd of=../dist/dual-new bs=1 seek=48 conv=notrunc status=none; ../dist/dual-new setup --no-modify-path");
    works();
    s.at("fix", "docker run --rm -v /run/docker.sock:/s {IMAGE} true");
    eventually("the new build take over", || !s.processes().contains(&old));
    works();
    assert_eq!(started(), first_start);

    s.kill_processes();
    s.crash_engine();
    eventually("the engine start the container", || s.sh(&format!("docker exec {client} test -S /s")).code == 0);
    s.at("fix", "docker ps");
    works();

    s.at("fix", "dual down");
    assert_eq!(s.ok("docker ps -aq -f name=dual-fix"), "");
    s.at("fix", "docker compose start");
    works();

    // A container that `dual down` leaves running keeps its socket, and nothing is left once the containers are gone.
    let left = s.at("fix", &format!("{IDLER} --rm -v /var/run/docker.sock:/s {{IMAGE}} sleep 1000"));
    s.at("fix", "dual down");
    assert!(is_guarded(&s, &left, "/s", &siblings));
    s.at("fix", &format!("DUAL_ALLOW=remove docker rm -f {left}; docker create --name port -p 8080:80 {{IMAGE}} true"));
    let leftovers =
        || s.ok("docker volume ls -q -f name=dual-fix; find ../home -name stack-ports.json").lines().count();
    s.at("fix", "docker start port; dual down");
    assert_eq!(leftovers(), 2);
    s.at("fix", "DUAL_ALLOW=down docker compose down; DUAL_ALLOW=remove docker rm port");
    eventually("the leftovers go", || leftovers() == 0);
}
