//! Finding the engine, and engines other than the machine's Docker.

use serde_json::{Value, json};

use crate::support::podman::Podman;
use crate::support::servers::Mock;
use crate::support::{Sandbox, eventually, has, images};

tests! {
    needs [];
    the_user_is_mapped_to_suit_the_engine "setsid",
    an_engine_in_a_virtual_machine_gets_what_it_can_take "setsid",
    a_pull_has_a_tag_and_the_users_login,
    a_pull_draws_progress_only_on_a_terminal "python3",
    podmans_own_states_are_read,
    a_removal_that_finds_a_mount_busy_is_tried_again,
    the_api_version_is_asked_for_once_in_each_process "engine" "socat",
    an_install_has_each_supervisor_or_says_how_to_get_it,
    the_engine_is_found_as_the_docker_cli_finds_it "docker",
    podman_serves_through_its_docker_socket "engine" "root" "podman" "python3" "make" "curl" "procps",
}

/// An engine that has no container, and refuses to make one. Returns what was asked for.
fn requests_to(info: Value, has_image: bool, prepare: impl Fn(&Sandbox)) -> (Vec<String>, String) {
    let engine = Mock::start(move |request| match request.split(' ').nth(1).unwrap() {
        "/info" => (200, info.to_string()),
        path if path.starts_with("/containers/json") => (200, "[]".into()),
        path if path.starts_with("/images/create") => {
            (200, "{\"status\":\"Downloading\",\"id\":\"a\",\"progressDetail\":{\"current\":1,\"total\":2}}\n".into())
        }
        path if path.starts_with("/images/") && has_image => (200, "{}".into()),
        path if path.starts_with("/containers/create") && request.contains("\"Target\":\"/tmp\"") => {
            (400, json!({ "message": "invalid mount config: bind source path does not exist: /tmp" }).to_string())
        }
        _ => (404, "{\"message\":\"no such thing\"}".into()),
    });
    let mut s = Sandbox::new();
    s.env.insert("DOCKER_HOST", engine.address.clone());
    s.configure("image = 'registry.invalid/team/app'");
    prepare(&s);
    let said = s.fails(125, "node -v");
    (engine.requests(), said)
}

fn last_body(requests: &[String]) -> Value {
    serde_json::from_str(requests.last().unwrap().split_once("\r\n\r\n").unwrap().1).unwrap()
}

fn the_user_is_mapped_to_suit_the_engine() {
    let created = |options: &[&str]| {
        last_body(
            &requests_to(json!({ "Architecture": std::env::consts::ARCH, "SecurityOptions": options }), true, |_| ()).0,
        )
    };
    let rootless = created(&["name=seccomp,profile=default", "name=rootless"]);
    assert_eq!((&rootless["User"], &rootless["HostConfig"]["GroupAdd"]), (&json!("0:0"), &json!([])));
    let (requests, _) = requests_to(json!({ "Rootless": true }), true, |_| ());
    assert_eq!(last_body(&requests)["User"], "0:0");
    let remapped = created(&["name=userns", "name=selinux"]);
    assert_ne!(remapped["User"], "0:0");
    assert_eq!(
        (&remapped["HostConfig"]["UsernsMode"], &remapped["HostConfig"]["SecurityOpt"]),
        (&json!("host"), &json!(["label=disable"]))
    );
}

fn an_engine_in_a_virtual_machine_gets_what_it_can_take() {
    let info = json!({ "Architecture": "riscv64", "KernelVersion": "another" });
    let body = last_body(&requests_to(info.clone(), true, |_| ()).0);
    assert!(!body["HostConfig"]["Mounts"].to_string().contains("\"/tmp\""), "{body}");
    assert_eq!((&body["Entrypoint"][0], &body["HostConfig"]["Init"]), (&json!("sleep"), &json!(true)));

    let with_supervisor = |s: &Sandbox| {
        has(s.ok("dual status"), &["plain (there is no supervisor for Linux on riscv64"]);
        has(s.ok("touch ../dist/dual-linux-riscv64; ../dist/dual setup --no-modify-path; dual status"), &["stream ("]);
    };
    has(
        last_body(&requests_to(info.clone(), true, with_supervisor).0)["Entrypoint"][0].as_str().unwrap(),
        &["riscv64/dual"],
    );
    has(requests_to(info, true, |s| s.configure("")).1, &["`host` image needs", "dual init"]);
}

fn a_pull_has_a_tag_and_the_users_login() {
    let login = |s: &Sandbox| {
        s.write("../home/.docker/config.json", r#"{"auths": {"registry.invalid": {"auth": "bWU6c2VjcmV0"}}}"#)
    };
    let (requests, _) = requests_to(json!({}), false, login);
    let pull = requests.iter().find(|request| request.starts_with("POST /images/create")).unwrap();
    // `{"username":"me","password":"secret"` in base64.
    has(
        pull,
        &["fromImage=registry.invalid%2Fteam%2Fapp", "tag=latest", "eyJ1c2VybmFtZSI6Im1lIiwicGFzc3dvcmQiOiJzZWNyZXQi"],
    );
}

fn a_pull_draws_progress_only_on_a_terminal() {
    let at_terminal = |s: &Sandbox| {
        let screen = s.ok("TERM=xterm python3 -c 'import pty; pty.spawn([\"node\"])'");
        has(screen, &["pulling registry.invalid/team/app", "1 B/2 B"]);
    };
    assert!(!requests_to(json!({}), false, at_terminal).1.contains("pulling"));
}

fn the_engine_is_found_as_the_docker_cli_finds_it() {
    let s = Sandbox::empty();
    s.ok("../dist/dual setup --no-modify-path; for name in one two; do docker context create $name --docker host=unix://$HOME/$name.sock; done; docker context use one");
    has(s.fails(125, "DOCKER_CONTEXT=two dual up"), &["no-engine.sock"]);
    has(s.fails(125, "DOCKER_HOST= DOCKER_CONTEXT=two dual up"), &["two.sock"]);
    has(s.fails(125, "DOCKER_HOST= dual up"), &["one.sock"]);
    has(s.fails(125, "DOCKER_HOST= DOCKER_CONTEXT=three dual up"), &["`three` does not exist"]);
}

fn podmans_own_states_are_read() {
    for state in ["stopped", "unknown"] {
        let mut s = Sandbox::new();
        s.configure("image = 'registry.invalid/app'");
        let name = s.json("dual explain --json node")["container"].as_str().unwrap().to_string();
        let labels = json!({ "dual.slot": name, "dual.shape": "{}" });
        let engine = Mock::start(move |request| match request.split([' ', '?']).nth(1).unwrap() {
            "/info" => (200, "{}".into()),
            "/volumes" => (200, json!({ "Volumes": [] }).to_string()),
            "/containers/json" => {
                let listed = json!([{ "Names": [format!("/{name}")], "State": state, "Labels": labels }]);
                (200, listed.to_string())
            }
            path if path == format!("/containers/{name}/json") => {
                (200, json!({ "Id": "abc", "State": { "Status": state }, "Config": { "Labels": labels } }).to_string())
            }
            "/containers/abc" => (204, String::new()),
            _ => (404, "{\"message\":\"no such thing\"}".into()),
        });
        s.env.insert("DOCKER_HOST", engine.address.clone());
        assert_eq!(s.json("dual status --json")["id"], "abc");
        s.ok("dual status --all; dual down --all");
        for start in ["GET /containers/json", "DELETE /containers/abc"] {
            assert!(engine.requests().iter().any(|request| request.starts_with(start)), "{start}");
        }
    }
}

fn a_removal_that_finds_a_mount_busy_is_tried_again() {
    for (answers, code) in [(&[500, 404][..], 0), (&[500, 409, 500, 204], 0), (&[500; 4], 125), (&[403], 125)] {
        let (mut s, left) = (Sandbox::new(), std::sync::Mutex::new(answers.iter()));
        s.configure("image = 'registry.invalid/app'");
        let engine = Mock::start(move |request| match request.split([' ', '?']).nth(1).unwrap() {
            "/info" | "/volumes" => (200, "{}".into()),
            "/containers/json" | "/networks" => (200, "[]".into()),
            path if let Some(name) = path.strip_prefix("/containers/").and_then(|rest| rest.strip_suffix("/json")) => {
                let labels = json!({ "dual.slot": name, "dual.shape": "{}" });
                (200, json!({ "Id": "abc", "Config": { "Labels": labels } }).to_string())
            }
            "/containers/abc" => match *left.lock().unwrap().next().unwrap() {
                204 => (204, String::new()),
                status => (status, json!({ "message": "shm: device or resource busy" }).to_string()),
            },
            _ => (404, "{\"message\":\"no such thing\"}".into()),
        });
        s.env.insert("DOCKER_HOST", engine.address.clone());
        assert_eq!(s.fails(code, "dual down").contains("cannot remove the container: shm: device"), code != 0);
        assert_eq!(engine.requests().iter().filter(|request| request.starts_with("DELETE")).count(), answers.len());
    }
}

fn the_api_version_is_asked_for_once_in_each_process() {
    let mut s = Sandbox::workspace("image = 'IMAGE'");
    let socket = s.env["DOCKER_HOST"].replace("unix://", "");
    let _logger = s.spawn(&format!("exec socat -r requests UNIX-LISTEN:logged.sock,fork UNIX-CONNECT:{socket}"));
    eventually("the socket", || s.work.join("logged.sock").exists());
    s.use_engine(&format!("unix://{}/logged.sock", s.work.display()));
    let paths = |script: &str| {
        s.ok(&format!(": > requests; {script}; grep -aoE '(GET|POST) /[^ ]* HTTP' requests | cut -d' ' -f2"))
    };
    let is_versioned = |paths: &str| paths.lines().all(|path| path.starts_with("/v1."));

    let first = paths("dual up");
    assert!(first.strip_prefix("/_ping\n").is_some_and(is_versioned), "{first}");
    let warm = paths("DUAL_TRANSPORT=plain node -e 0");
    assert!(warm.strip_prefix("/_ping\n").is_some_and(is_versioned), "{warm}");
}

fn an_install_has_each_supervisor_or_says_how_to_get_it() {
    let s = Sandbox::empty();
    s.install(concat!(env!("CARGO_MANIFEST_DIR"), "/install.sh").as_ref(), "install.sh");
    // This imitates a shell under Rosetta.
    s.program("../bin/uname", "#!/bin/sh\n[ $1 = -s ] && echo Darwin || echo x86_64");
    s.stand_in("rustup");
    let cargo = r#"#!/bin/sh
triple=$(echo "$*" | sed -n 's/.*--target \([^ ]*\).*/\1/p'); mkdir -p target/$triple/release
if [ "$triple" ]; then echo $triple > target/$triple/release/dual; else cp ../dist/dual target/release; fi"#;
    s.program("../bin/cargo", cargo);
    let (supervisors, both) =
        ("cat ~/.dual/libexec/dual-linux-*", "aarch64-unknown-linux-musl\nx86_64-unknown-linux-musl");
    let said = s.ok("./install.sh --no-modify-path 2>&1");
    assert!(!said.contains("supervisor"), "{said}");
    assert_eq!(s.ok(supervisors), both);
    s.ok("~/.dual/bin/dual setup --no-modify-path");
    assert_eq!(s.ok(supervisors), both);

    // Another build, which came alone as one from `cargo install` does, must not use those two.
    s.ok("mkdir alone; cp ../dist/dual alone; echo >> alone/dual");
    has(s.ok("alone/dual setup --no-modify-path 2>&1"), &["no supervisor for Linux on", "/install.sh --all-cpus`"]);
    s.fails(1, supervisors);

    // A package manager puts a link to the binary on PATH.
    s.ok("mkdir linked; ln -s ../target/release/dual linked; linked/dual setup --no-modify-path");
    assert_eq!(s.ok(supervisors), both);

    s.program("../bin/uname", "#!/bin/sh\n[ $1 = -s ] && echo Linux || echo x86_64");
    s.ok("./install.sh --no-modify-path --all-cpus");
    assert_eq!(s.ok("cat target/release/dual-linux-*"), "aarch64-unknown-linux-musl");
}

fn podman_serves_through_its_docker_socket() {
    let mut s = Sandbox::workspace(&format!(
        "image = 'IMAGE'\nanonymous_volumes = ['node_modules']\nports = [{}]",
        crate::support::servers::free_port()
    ));
    let mut podman = Podman::new();
    let address = podman.start(&s);
    for image in [images::node(), images::procps()] {
        s.ok(&format!("docker save {image} | docker -H {address} load"));
    }
    s.use_engine(&address);

    crate::fidelity::check(&s, "--bin ~/.dual/bin", crate::fidelity::SCENARIOS, &[]);
    has(s.ok("dual doctor || true"), &["Podman", "direct"]);
    for transport in ["stream", "plain"] {
        assert_eq!(s.ok(&format!("echo in | DUAL_TRANSPORT={transport} dual run tee node_modules/file")), "in");
        s.fails(127, &format!("DUAL_TRANSPORT={transport} pnpm"));
    }
    has(s.ok("dual run cat /etc/hosts"), &["host.docker.internal"]);

    let running = s.long_command("DUAL_TRANSPORT=stream");
    has(s.ok("dual status"), &["echo finished"]);
    podman.stop();
    s.write("stop", "");
    assert_eq!(running.finish().stdout, "finished\n", "the link is the supervisor's socket, and needs no engine");
    podman.start(&s);
    assert_eq!(s.ok("DUAL_ALLOW=stop docker stop $(docker ps -q) >&2; dual run cat node_modules/file"), "in");
    s.configure(&format!("image = '{}'", images::procps()));
    s.fails(1, "dual run /bin/pgrep -x podman");
    s.configure("image = 'host'");
    assert_eq!(s.ok("dual run python3 -c 'print(2)'; dual down; docker volume ls -q"), "2");

    s.configure("docker = 'own'");
    let other = s.ok(&format!("cd ..; docker create {} true", images::node()));
    let request = |line: &str| {
        s.ok(&format!(
            "dual run /usr/bin/curl -so /dev/null -w '%{{http_code}}' --unix-socket /var/run/docker.sock -X {line}"
        ))
    };
    let body = json!({ "name": "own", "image": images::node(), "command": ["true"] });
    assert_eq!(request(&format!("POST d/v4.0.0/libpod/containers/create --json '{body}'")), "201");
    assert_eq!(s.json("dual status --json")["containers"][0]["name"], "own");
    assert_eq!(request(&format!("DELETE d/v4.0.0/libpod/containers/{other:.12}")), "403");
    assert_eq!(request("POST d/v4.0.0/libpod/system/prune"), "403");
    assert_eq!(request("POST d/v4.0.0/libpod/containers/prune"), "200");
    assert_eq!(s.ok("dual down; docker ps -aq --no-trunc"), other);
}
