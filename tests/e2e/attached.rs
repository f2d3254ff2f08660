//! `container = "name"`, on a local engine and through TLS and ssh.

use crate::support::servers::{free_port, get};
use crate::support::{Sandbox, docker, engine_socket, eventually, has, images, real};

tests! {
    needs ["engine"];
    paths_map_through_its_mounts_and_it_is_never_stopped,
    a_read_only_container_gets_plain_and_status_says_why,
    a_context_with_tls_is_followed "socat" "openssl",
    a_context_with_ssh_is_followed,
}

/// Starts a container that dual did not make, with the workspace's `app` at /srv/app.
fn attached(options: &[&str], config: &str) -> (Sandbox, String) {
    let s = Sandbox::workspace("");
    s.write("app/where.js", "console.log(process.cwd(), __filename, process.env.PWD)");
    let mount = format!("{}/app:/srv/app", s.work.display());
    let id = docker(
        &[&["run", "-d", "--label", &s.label(), "-v", &mount], options, &[&images::node(), "sleep", "600"]].concat(),
    );
    s.configure(&format!("container = '{id}'\n{config}"));
    (s, id)
}

fn paths_map_through_its_mounts_and_it_is_never_stopped() {
    let port = free_port();
    let (s, id) = attached(&[], &format!("ports = [{port}]"));
    assert_eq!(s.ok("cd app; node $PWD/where.js"), "/srv/app /srv/app/where.js /srv/app");
    assert_eq!(s.ok("cd app; dual run sh -c 'touch new ~/new'; find . ! -user $(id -u)"), "");
    has(s.fails(125, "node -v"), &[&format!("{} is not mounted", s.work.display()), "`mounts`"]);
    let server = s.spawn(&format!(
        "cd app; exec node -e 'http.createServer((_, r) => r.end(\"up\")).listen({port}, \"127.0.0.1\")'"
    ));
    eventually("the server's answer", || get(port.into()).is_some());
    let status = s.json("dual status --json");
    assert_eq!((&status["transport"], status["commands"].as_array().unwrap().len()), (&"stream".into(), 1));
    drop(server);

    s.ok("dual down; dual down --all; mv ../work ../moved; cd /; dual prune; mv ~/../moved ~/../work");
    assert_eq!(docker(&["inspect", "-f", "{{.State.Running}}", &id]), "true");
    docker(&["kill", &id]);
    has(s.fails(125, "cd app; node -v"), &["is not running"]);
    docker(&["rm", &id]);
    has(s.fails(125, "cd app; node -v"), &["there is no container"]);
}

fn a_read_only_container_gets_plain_and_status_says_why() {
    let (s, _) = attached(&["--read-only", "--user", "4242"], "");
    assert_eq!(s.ok("cd app; node -p 'process.getuid()'"), "4242");
    has(s.ok("dual status"), &["plain (", "read-only"]);
    has(s.fails(125, "cd app; DUAL_TRANSPORT=stream node -v"), &["does not work here"]);
}

fn works_through_context(s: &Sandbox, endpoint: &str) {
    let calls =
        "unset DOCKER_HOST; cd app; head -c 5000000 /dev/urandom > in; dual run cat < in | cmp - in; node where.js";
    s.ok(&format!("docker context create remote --docker {endpoint}; docker context use remote"));
    eventually("the engine answer", || s.sh("unset DOCKER_HOST; docker version").code == 0);
    s.ok("unset DOCKER_HOST; dual trust");
    assert_eq!(s.ok(calls), "/srv/app /srv/app/where.js /srv/app");
    assert_eq!(s.ok(&format!("export DUAL_TRANSPORT=plain; {calls}")), "/srv/app /srv/app/where.js /srv/app");
}

fn a_context_with_tls_is_followed() {
    let ((s, _), port) = (attached(&[], ""), free_port());
    s.ok("openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem");
    let listen = format!("OPENSSL-LISTEN:{port},bind=127.0.0.1,fork,cert=cert.pem,key=key.pem,cafile=cert.pem");
    let server = s.spawn(&format!("exec socat -t 60 {listen} UNIX-CONNECT:{}", engine_socket().unwrap().display()));
    works_through_context(&s, &format!("host=tcp://127.0.0.1:{port},ca=cert.pem,cert=cert.pem,key=key.pem"));
    drop(server);
    has(
        s.fails(125, "unset DOCKER_HOST; cd app; node -v"),
        &[&format!("no container engine answers at tcp://127.0.0.1:{port}")],
    );
}

/// The docker CLI runs `ssh` itself, so a stand-in `ssh` that runs the command on this machine is enough.
fn a_context_with_ssh_is_followed() {
    let (s, _) = attached(&[], "");
    let remote =
        format!("exec {} -H unix://{} system dial-stdio", real("docker").display(), engine_socket().unwrap().display());
    s.program("../bin/ssh", &format!("#!/bin/sh\necho \"$@\" > ~/ssh-called\n{remote}\n"));
    works_through_context(&s, "host=ssh://me@remote.invalid");
    has(s.read("../home/ssh-called"), &["remote.invalid"]);
}
