//! Real engines and a real registry of the test's own, from `tests/rigs`.

use std::collections::BTreeMap;

use base64::prelude::*;

use crate::support::{Sandbox, eventually, has, images};

tests! {
    needs ["engine", "root"];
    a_registry_gets_the_login_that_docker_would_send "docker-registry" "htpasswd",
    rootless_docker_serves "rootlesskit" "newuidmap" "curl",
    a_current_docker_serves "curl",
    containerds_store_has_each_platform_and_may_refuse_a_snapshot,
}

struct Rig {
    kind: &'static str,
    name: String,
    /// The variables that the rig's script printed.
    variables: BTreeMap<String, String>,
}

impl Rig {
    fn up(kind: &'static str, s: &Sandbox, options: &[(&str, &str)]) -> Self {
        let name = format!("test-{}", s.root.to_str().unwrap().rsplit('-').next().unwrap().to_lowercase());
        let mut rig = Self { kind, name, variables: BTreeMap::new() };
        let said = rig.run("up", &[], options);
        let assignments = said.split_whitespace().filter_map(|word| word.split_once('='));
        rig.variables = assignments.map(|(name, value)| (name.into(), value.into())).collect();
        rig
    }

    /// Starts an engine that has the image with node, and makes it the sandbox's engine.
    fn engine(s: &mut Sandbox, options: &[(&str, &str)]) -> Self {
        let rig = Self::up("engine", s, options);
        rig.run("load", &[&images::node()], &[]);
        s.use_engine(&rig.variables["DOCKER_HOST"]);
        rig
    }

    fn run(&self, verb: &str, arguments: &[&str], options: &[(&str, &str)]) -> String {
        let mut command = crate::support::rig::script(&format!("tests/rigs/{}", self.kind));
        command.args([verb, &self.name]).args(arguments).env("FOR", "nobody").envs(options.iter().copied());
        let output = command.output().unwrap();
        assert!(output.status.success() || std::thread::panicking(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        self.run("down", &[], &[]);
    }
}

fn a_registry_gets_the_login_that_docker_would_send() {
    let mut s = Sandbox::workspace("");
    let engine = Rig::engine(&mut s, &[]);
    let registry = Rig::up("registry", &s, &[("ENGINE", &engine.name)]);
    let [host, user, password] =
        ["REGISTRY", "REGISTRY_USER", "REGISTRY_PASSWORD"].map(|name| &registry.variables[name]);
    let right = BASE64_STANDARD.encode(format!("{user}:{password}"));
    let save = |config: serde_json::Value| s.write("../home/.docker/config.json", &config.to_string());
    save(serde_json::json!({ "auths": { host: { "auth": right } } }));
    s.write("Dockerfile", &format!("FROM {}\nLABEL private=yes", images::node()));
    s.ok(&format!(
        "export DUAL_ALLOW=build,remove; docker build -qt {host}/app .; docker push {host}/app; docker rmi {host}/app"
    ));
    s.configure(&format!("image = '{host}/app'"));
    let answer = serde_json::json!({ "Username": user, "Secret": password });
    s.program("../bin/docker-credential-store", &format!("#!/bin/sh\n[ \"$(cat)\" = {host} ] && echo '{answer}'"));
    let pulls = |config: serde_json::Value| {
        save(config);
        let output = s.sh(&format!("node -p 1 && dual down >&2 && DUAL_ALLOW=remove docker rmi {host}/app >&2"));
        assert!(
            output.code == 0 || output.stderr.contains("basic auth") || output.stderr.contains("authenticat"),
            "{}",
            output.stderr
        );
        output.code == 0
    };
    let stale = BASE64_STANDARD.encode(format!("{user}:stale"));
    // This registry would accept the default registry's login, so a pull that fails shows that it was not sent.
    assert!(!pulls(serde_json::json!({ "auths": { "https://index.docker.io/v1/": { "auth": right } } })));
    assert!(!pulls(serde_json::json!({ "auths": { host: { "auth": stale } } })));
    assert!(pulls(serde_json::json!({ "auths": { host: { "auth": stale } }, "credsStore": "store" })));
    assert!(pulls(serde_json::json!({ "auths": { host: { "auth": right } }, "credsStore": "absent" })));

    save(
        serde_json::json!({ "auths": { "https://index.docker.io/v1/": { "auth": right }, "docker.io": { "auth": right } } }),
    );
    for tail in ["ker.io", "dex.docker.io", ".io"] {
        assert_eq!(s.sh(&format!("dual __login {tail}")).stdout.trim(), "");
    }
    has(s.ok("dual __login https://index.docker.io/v1/"), &[password]);
}

fn a_working_day(s: &Sandbox) {
    s.configure(
        "image = 'IMAGE'\nanonymous_volumes = ['node_modules']\nhost_ports = 'auto'\nroot_setup = 'touch /made'",
    );
    for transport in ["direct", "stream", "plain"] {
        let script = format!(
            "echo in | DUAL_TRANSPORT={transport} dual run tee node_modules/file {transport}; test -O {transport}"
        );
        assert_eq!(s.ok(&script), "in");
    }
    has(s.ok("dual run cat /proc/net/unix"), &["/redirector"]);
    let server = s.spawn("exec node -e 'const s = http.createServer((_, r) => r.end(\"served\")).listen(0, () => console.log(s.address().port))'");
    eventually("the server", || !server.stdout().is_empty());
    let port = server.stdout().trim().to_string();
    assert_eq!(s.ok(&format!("cd /; curl -s localhost:{port}")), "served");
    has(s.ok("dual status"), &["direct", "http.createServer"]);
    s.ok(&format!("dual kill {port}"));
    assert_eq!(server.finish().code, -libc::SIGTERM);
    assert_eq!(s.ok("node -e 'process.kill(+process.argv[2], 0)' -- --parent-pid $$; dual run ls /made"), "/made");

    s.write("Dockerfile", &format!("FROM {}\nENV BUILT=yes", images::node()));
    s.configure("dockerfile = 'Dockerfile'\nanonymous_volumes = ['node_modules']");
    assert_eq!(s.ok("dual run sh -c 'echo $BUILT; cat node_modules/file'"), "yes\nin");
    s.configure("");
    assert_eq!(s.ok("node -p 2; dual down >&2; docker ps -aq; docker volume ls -q"), "2");
}

fn rootless_docker_serves() {
    let mut s = Sandbox::workspace("");
    let _rig = Rig::engine(&mut s, &[("ROOTLESS", "1")]);
    has(s.ok("docker info"), &["rootless"]);
    a_working_day(&s);
}

/// Starts a current engine, and gives the sandbox its client.
fn current_docker(s: &mut Sandbox, store: &str) -> Rig {
    let rig = Rig::engine(s, &[("SUITE", "sid"), ("STORE", store)]);
    s.env.insert("DOCKER_CONFIG", rig.variables["DOCKER_CONFIG"].clone());
    let (shims, rest) = s.env["PATH"].split_once(':').unwrap();
    s.env.insert("PATH", format!("{shims}:{}", rig.variables["PATH"].replace("$PATH", rest)));
    rig
}

fn containerds_store_has_each_platform_and_may_refuse_a_snapshot() {
    let mut s = Sandbox::workspace("");
    let _rig = current_docker(&mut s, "containerd");
    // Each platform's image has this machine's programs, so that it runs.
    let stages = format!("FROM --platform=$BUILDPLATFORM {} AS base\nFROM scratch\n", images::node());
    s.write("Dockerfile", &format!("{stages}COPY --from=base /bin /bin\nARG TARGETARCH N\nENV FOR=$TARGETARCH-$N"));
    let build = |n: u8| {
        s.ok(&format!("DUAL_ALLOW=build docker build -qt both --platform local,linux/s390x --build-arg N={n} ."))
    };
    build(1);
    s.configure("image = 'both'\nplatform = 'linux/s390x'");
    assert_eq!(s.ok("dual run sh -c 'echo $FOR'"), "s390x-1");

    s.configure("image = 'both'\nanonymous_volumes = ['kept']\nsetup = 'echo ran >> setups'");
    s.ok("dual run sh -c 'echo data > kept/file'");
    build(2);
    let commit = format!("docker commit {}", s.json("dual status --json")["container"]);
    eventually("the store drop the old image", || s.sh(&commit).stderr.contains("not found"));
    let elsewhere = tempfile::tempdir_in("/var/cache").unwrap();
    let seen = s.sh(&format!("TMPDIR={} dual run sh -c 'cat kept/file setups'", elsewhere.path().display()));
    assert_eq!(seen.stdout, "data\nran\nran\n", "{}", seen.stderr);
    has(seen.stderr, &["`setup` runs again", "not found"]);
}

fn a_current_docker_serves() {
    let mut s = Sandbox::workspace("");
    let _rig = current_docker(&mut s, "");
    assert!(s.ok("docker version -f '{{.Server.Version}}'").as_str() >= "28");
    a_working_day(&s);
}
