//! devcontainer.json with `dockerComposeFile`.

use std::sync::mpsc;

use serde_json::{Value, json};

use crate::support::rig::Rig;
use crate::support::servers::{Proxy, free_port, get};
use crate::support::{Sandbox, docker, eventually, has, images, try_docker};

tests! {
    needs ["engine", "git", "musl"];
    a_fresh_clone_passes_its_tests_on_compose_5 "compose-5",
    a_fresh_clone_passes_its_tests_on_compose_2 "compose-2",
    a_fresh_clone_passes_its_tests_on_compose_1 "docker-compose",
    a_fresh_clone_passes_its_tests_in_a_virtual_machine "compose-5" "root" "bindfs" "tini" "ip",
    each_worktree_has_a_stack_and_down_keeps_its_volumes "compose-5" "matrix",
    a_services_own_command_runs_beside_faithful_commands "compose-5" "python3" "make" "matrix",
    the_projects_own_file_stays_the_stack_that_docker_compose_finds "compose-5",
    what_goes_wrong_is_said "compose-5",
    a_service_that_ends_while_dual_connects_is_named "compose-5" "socat",
}

const COMPOSE: &str = r#"
services:
  app:
    build: { context: .., dockerfile: .devcontainer/Dockerfile }
    command: sleep infinity
    environment: { STORE: "http://db:5000", PRICE: "$$5" }
    volumes: ["../..:/workspaces:cached", "deps:/workspaces/shop/node_modules", "/scratch"]
    depends_on: [db]
  db:
    image: IMAGE
    container_name: NAME-db
    init: true
    command: [node, -e, "http.createServer((q, r) => { fs.appendFileSync('/data/rows', q.url.slice(1)); r.end(fs.readFileSync('/data/rows')) }).listen(5000)"]
    volumes: ["data:/data"]
  unused:
    image: IMAGE
    command: sleep 600
volumes: { data: {}, deps: {} }
"#;
const ASK: &str = "const ask = (path, left = 100) => fetch(process.env.STORE + path).then(r => r.text(), \
    e => left ? new Promise(go => setTimeout(go, 100)).then(() => ask(path, left - 1)) : Promise.reject(e));\n";

/// A clone, `shop`, in the work directory. It removes what compose made.
struct Shop(Sandbox);

impl Shop {
    fn new(compose: Option<&str>, file: &str, keys: Value) -> Self {
        let mut s = Sandbox::empty().with_engine();
        s.env.insert("DOCKER_BUILDKIT", "0".into());
        s.ok("../dist/dual setup --no-modify-path");
        compose.iter().for_each(|name| s.add_compose(name));
        let name = s.root.file_name().unwrap().to_str().unwrap().to_lowercase();
        let mut all = json!({ "dockerComposeFile": "compose.yml", "service": "app", "runServices": ["db"] });
        all.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
        s.write("../origin/.devcontainer/devcontainer.json", &all.to_string());
        s.write("../origin/.devcontainer/compose.yml", &file.replace("IMAGE", &images::node()).replace("NAME", &name));
        s.write(
            "../origin/.devcontainer/Dockerfile",
            &format!("FROM {}\nLABEL {}\nRUN mkdir -m 777 /open\nENV BUILT=1", images::musl(), s.label()),
        );
        s.write("../origin/package.json", r#"{"scripts": {"test": "node test.js"}}"#);
        s.write(
            "../origin/ask.js",
            &format!("{ASK}module.exports = ask; if (require.main === module) ask(process.argv[2]).then(console.log)"),
        );
        s.write("../origin/test.js", "require('./ask')('/row').then(rows => { require('assert').equal(rows, require('dep')); console.log('passed') })");
        s.ok("cd ../origin; git init -q; git add .; git -c user.name=t -c user.email=t@t commit -qm first; git clone -q . ../work/shop");
        Self(s)
    }

    fn usual(compose: Option<&str>) -> Self {
        let install = "echo 'module.exports = `row`' > ${containerWorkspaceFolder}/node_modules/dep.js";
        Self::new(
            compose,
            COMPOSE,
            json!({ "workspaceFolder": "/workspaces/${localWorkspaceFolderBasename}", "postCreateCommand": install }),
        )
    }

    fn listed(&self, list: &[&str], field: &str) -> Vec<String> {
        let all = docker(&[list, &["--format", &format!("{{{{.{field}}}}} {{{{.Label \"dual.owner\"}}}}")]].concat());
        let own = all.lines().filter(|line| line.contains(self.0.root.to_str().unwrap()));
        own.filter_map(|line| line.split(' ').next().map(String::from)).collect()
    }
}

impl Drop for Shop {
    fn drop(&mut self) {
        self.0.sh("dual down --all");
        for (list, field, remove) in [
            (&["ps", "-a"], "ID", &["rm", "-fv"]),
            (&["network", "ls"], "ID", &["network", "rm"]),
            (&["volume", "ls"], "Name", &["volume", "rm"]),
        ] {
            self.listed(list, field).iter().for_each(|name| drop(try_docker(&[remove[0], remove[1], name])));
        }
    }
}

fn passes_its_tests(s: &Sandbox) {
    let shown = s.ok("cd shop; dual init 2>&1; dual trust 2>&1");
    has(shown, &["commands run in the service app", "mounts ../..", ".devcontainer/Dockerfile\n"]);
    has(s.ok("cd shop; npm test"), &["passed"]);
    let seen = s.ok("cd shop; dual run sh -c 'touch new /scratch/new; echo $PWD $PRICE $BUILT $(id -un)'; find . ! -user $(id -u); ls node_modules");
    assert_eq!(seen, format!("{}/shop $5 1 {}", s.work.display(), s.ok("id -un")));
    assert_eq!(s.ok("cd shop; dual up 2>&1; dual run --root id -u 2>&1"), "0");
    assert_eq!(s.ok("cd shop; dual run hostname"), s.ok("hostname"));
    let status = s.json("cd shop; dual status --json");
    let mut services: Vec<&str> =
        status["containers"].as_array().unwrap().iter().filter_map(|it| it["service"].as_str()).collect();
    services.sort();
    assert_eq!((services, &status["state"], &status["commands"]), (vec!["app", "db"], &json!("running"), &json!([])));
}

fn a_fresh_clone_passes_its_tests_on_compose_5() {
    passes_its_tests(&Shop::usual(Some("compose-5")).0);
}

fn a_fresh_clone_passes_its_tests_on_compose_2() {
    passes_its_tests(&Shop::usual(Some("compose-2")).0);
}

fn a_fresh_clone_passes_its_tests_on_compose_1() {
    passes_its_tests(&Shop::usual(None).0);
}

fn a_fresh_clone_passes_its_tests_in_a_virtual_machine() {
    let mut shop = Shop::usual(Some("compose-5"));
    let local = shop.0.env["DOCKER_HOST"].clone();
    let _rig = Rig::start(&mut shop.0);
    shop.0.ok(&format!("docker -H {local} save {} | docker load", images::musl()));
    passes_its_tests(&shop.0);
    shop.0.ok("cd shop; dual down");
}

fn each_worktree_has_a_stack_and_down_keeps_its_volumes() {
    let shop = Shop::usual(Some("compose-5"));
    let s = &shop.0;
    s.ok("cd shop; sed -i 's|/workspaces/shop/|/workspaces/fix/node_modules\", \"deps:&|' .devcontainer/compose.yml
        printf \"devcontainer = '.devcontainer'\\nhome = 'private'\" > .dual.toml; git add .; git -c user.name=t -c user.email=t@t commit -qm dual
        git worktree add -q ../fix; dual trust");
    assert_eq!(
        s.ok("cd shop; node ask.js /a; cd ../fix; node ask.js /b; dual run touch /scratch/kept /open/kept"),
        "a\nb"
    );
    let volumes = shop.listed(&["volume", "ls"], "Name");
    assert_eq!(volumes.len(), 6, "{volumes:?}");

    // Another TMPDIR needs another container, which keeps the files of the first.
    assert_eq!(s.ok("cd fix; mkdir ../../tmp; TMPDIR=$(realpath ../../tmp) dual run ls /open/kept"), "/open/kept");
    s.ok("cd fix; dual down");
    assert_eq!((shop.listed(&["ps"], "ID").len(), shop.listed(&["volume", "ls"], "Name")), (2, volumes));
    assert_eq!(s.ok("cd fix; node ask.js /c; dual run ls /scratch; cd ../shop; node ask.js /d"), "bc\nkept\nad");

    shop.listed(&["ps", "--filter", "label=com.docker.compose.service=db"], "ID")
        .iter()
        .for_each(|id| drop(docker(&["kill", id])));
    assert_eq!(s.ok("cd shop; dual up; node ask.js /e"), "ade");
    has(
        s.fails(125, "cd shop; echo ENV BUILT=2 | sed 's/^/\\n/' >> .devcontainer/Dockerfile; node -v"),
        &["not trusted"],
    );
    assert_eq!(s.ok("cd shop; dual trust; node -p process.env.BUILT; node ask.js /f"), "2\nadef");
}

fn a_services_own_command_runs_beside_faithful_commands() {
    let port = free_port();
    let file = format!(
        r#"
services:
  app:
    image: IMAGE
    command: sh -c 'echo own-$$(id -u) > /ran; sleep 600'
  db:
    image: IMAGE
    network_mode: service:app
    init: true
    command: sleep 600
  web:
    image: IMAGE
    init: true
    command: [node, -e, "http.createServer((_, r) => r.end('web')).listen({port})"]
"#
    );
    let keys = json!({ "runServices": [], "forwardPorts": [format!("web:{port}")], "postStartCommand": "echo started >> log", "capAdd": ["SYS_PTRACE"] });
    let shop = Shop::new(Some("compose-5"), &file, keys);
    let s = &shop.0;
    s.write("shop/.dual.toml", "devcontainer = '.devcontainer'\nroot_setup = 'touch /of-root'\n");
    assert_eq!(
        s.ok("cd shop; dual trust; dual run sh -c 'cat /ran /of-root log; id -u; id -G'"),
        s.ok("echo own-0; echo started; id -u; id -G")
    );
    eventually("the other service's port", || get(port.into()).is_some());
    let status = s.json("cd shop; dual status --json");
    assert_eq!(status["transport"], "direct");
    s.copy("tests/fidelity", "../fidelity");
    let report = s.ok("cd shop; ../../fidelity/run --bin ~/.dual/bin");
    let total = report.rsplit(" of ").next().unwrap().split_whitespace().next().unwrap();
    has(&report, &[&format!("{total} of {total}")]);

    docker(&["restart", "-t0", status["id"].as_str().unwrap()]);
    assert_eq!(s.ok("cd shop; dual run cat log"), "started\nstarted");
    assert_eq!(
        s.ok("cd shop; echo \"setup = 'true'\" >> .dual.toml; dual trust; dual run cat log"),
        "started\nstarted\nstarted"
    );
    assert_eq!(shop.listed(&["ps"], "ID").len(), 3, "the service that shares its network runs again");
}

fn the_projects_own_file_stays_the_stack_that_docker_compose_finds() {
    let keys = json!({ "dockerComposeFile": ["../compose.yml", "compose.yml"], "workspaceFolder": "/app", "features": { "x": {} } });
    let shop = Shop::new(Some("compose-5"), "services: {app: {command: sleep infinity, volumes: ['.:/app']}}", keys);
    let (s, image) = (&shop.0, images::node());
    let name = s.root.file_name().unwrap().to_str().unwrap().to_lowercase();
    let db = format!("{{image: '{image}', init: true, command: sleep 600}}");
    s.write(
        "shop/compose.yml",
        &format!("name: {name}\nservices: {{app: {{image: '{image}', container_name: {name}}}, db: {db}}}"),
    );
    s.write("shop/.dual.toml", "devcontainer = '.'\ndocker = 'own'\nanonymous_volumes = ['deps']");
    // It stands in for the devcontainer CLI.
    let build = format!("printf 'FROM {image}\\nLABEL {}\\nENV FEATURE=yes' | $9 build -q -t $7 - >&2", s.label());
    s.program("../bin/devcontainer", &format!("#!/bin/sh\n{build} && echo '{{\"outcome\": \"success\"}}'"));
    let db = s.ok("cd shop; dual trust; docker compose up -d db >&2; docker compose ps -q db");
    assert_eq!(
        s.ok("cd shop; dual run sh -c 'echo $FEATURE > deps/file'; docker compose exec -T app cat /app/deps/file"),
        "yes"
    );
    assert_eq!(s.ok("cd shop; docker compose ps -q db"), db);
    has(s.ok(&format!("cd shop; docker compose exec -T db nslookup {name} || true")), &["Name:"]);
    assert_eq!(s.ok("cd shop; dual down; dual run ls deps"), "");

    let folder = format!("devcontainer.local_folder={}/shop", s.work.display());
    docker(&["create", "-l", &folder, "-l", "com.docker.compose.service=app", "-l", &s.label(), &image, "true"]);
    has(s.fails(125, "cd shop; dual up --rebuild"), &["an editor made the container"]);
}

fn what_goes_wrong_is_said() {
    let shop = Shop::new(
        Some("compose-5"),
        "services: {app: {image: IMAGE, profiles: [dev], command: 'true'}, db: {image: IMAGE, colour: red}}",
        json!({}),
    );
    let s = &shop.0;
    s.write("shop/.dual.toml", "devcontainer = '.devcontainer'");
    has(s.fails(125, "cd shop; dual trust; node -v"), &["colour", "compose did not read its files"]);
    s.program("../broken/docker-compose", "#!/bin/sh\nexit 1");
    has(s.fails(125, "cd shop; DOCKER_CONFIG=/none PATH=~/../broken:$PATH node -v"), &["install Docker Compose"]);
    has(
        s.fails(125, "cd shop; sed -i 's/colour: red/command: date/' .devcontainer/compose.yml; dual trust; node -v"),
        &["stopped as soon as"],
    );
    assert_eq!(
        s.ok("cd shop; sed -i 's/^{/{\"overrideCommand\":true,/' .devcontainer/*.json; dual trust; node -p 1"),
        "1"
    );
}

/// It outlives the look after its start, and is ended just before dual runs something in it.
fn a_service_that_ends_while_dual_connects_is_named() {
    let shop = Shop::new(
        Some("compose-5"),
        "services: {app: {image: IMAGE, command: [node, -e, 'setInterval(Date, 1000)']}}",
        json!({ "runServices": [] }),
    );
    let (s, (ended, ends)) = (&shop.0, mpsc::channel());
    let proxy = Proxy::watching(move |request| {
        let id = request.split_once("/exec HTTP").and_then(|(path, _)| path.rsplit('/').next());
        if id.is_some_and(|id| try_docker(&["kill", id]).is_ok()) {
            ended.send(()).unwrap();
        }
    });
    let _socket =
        s.spawn(&format!("exec socat -t 60 UNIX-LISTEN:engine.sock,fork {}", proxy.address.replace("//", "")));
    eventually("the socket", || s.work.join("engine.sock").exists());
    s.write("shop/.dual.toml", "devcontainer = '.devcontainer'");
    for address in [format!("unix://{}/engine.sock", s.work.display()), proxy.address.clone()] {
        s.ok(&format!("cd shop; DOCKER_HOST={address} dual trust"));
        for command in ["node -v", "dual up"] {
            let said = s.fails(125, &format!("cd shop; DOCKER_HOST={address} {command}"));
            has(said, &["the service `app` stopped as soon as", "sleep infinity"]);
            assert_ne!(ends.try_iter().count(), 0, "{address} {command}");
        }
    }
}
