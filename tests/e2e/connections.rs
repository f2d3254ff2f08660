//! Which workspace a connection means: gRPC by its name, and a connection from inside by its name and its directory.

use std::io::{Read, Write};

use crate::support::servers::{Proxy, free_port};
use crate::support::stacks::{Engine, Stacks};
use crate::support::worktrees::{Way, Worktrees, connect, read_until};
use crate::support::{eventually, has};

tests! {
    needs ["engine", "git"];
    grpc_goes_by_name_on_direct "grpc",
    grpc_goes_by_name_on_stream "grpc",
    grpc_goes_by_name_on_a_desktop_engine "grpc" "root" "bindfs",
    a_client_that_stalls_keeps_its_name,
    inside_goes_by_name_and_directory_on_direct "services" "compose-5",
    inside_goes_by_name_and_directory_on_stream "services" "compose-5",
    inside_goes_by_name_and_directory_on_a_desktop_engine "services" "compose-5" "root" "bindfs",
}

const IMAGE: &str = "image = 'IMAGE'";

fn grpc_goes_by_name_on_direct() {
    grpc_goes_by_name(Way::Direct);
}

fn grpc_goes_by_name_on_stream() {
    grpc_goes_by_name(Way::Stream);
}

fn grpc_goes_by_name_on_a_desktop_engine() {
    grpc_goes_by_name(Way::Desktop);
}

fn grpc_goes_by_name(way: Way) {
    let (s, port) = (Worktrees::new(way, IMAGE), free_port());
    let ask = |directory: &str, host: &str| {
        let options = format!("-plaintext -format text -proto who.proto -authority {host}:{port}");
        s.sh(&format!("cd {directory}; /opt/dual-ci/proxies/bin/grpcurl {options} 127.0.0.1:{port} Who/Ask"))
    };
    let serve = |name: &str| {
        let server = s.start(name, &format!("node grpc.js {port}"));
        eventually("its name answer", || ask("shop", &format!("{name}.localhost")).stdout.contains(name));
        server
    };
    let _servers = [serve("shop"), serve("fix")];
    has(ask("shop", "idle.localhost").stderr, &["has no server on port"]);
    let _idle = serve("idle");
    for (directory, host, expected) in
        [("fix", "shop.localhost", "shop"), ("idle", "fix.localhost", "fix"), ("idle", "localhost", "idle")]
    {
        assert_eq!(ask(directory, host).stdout.trim(), format!("name: \"{expected}\""));
    }
    let python = format!("PYTHONPATH=/opt/dual-ci/grpc/python dual host python3 ask.py {port} fix idle shop");
    assert_eq!(s.ok(&format!("cd shop; {python}")), "fix\nidle\nshop");

    // This client is silent until the likely server has had time to greet it, and later asks for another workspace.
    s.write(
        "late.js",
        &format!(
            "const socket = require('net').connect({port}, '127.0.0.1', () => setTimeout(async () => {{
                const session = require('http2').connect('http://localhost', {{ createConnection: () => socket }})
                await new Promise(done => session.on('error', () => {{}}).on('localSettings', () => session.ping(done)))
                for (const name of ['fix', 'tenant.fix', 'shop']) console.log(await new Promise(done =>
                    session.request({{ ':method': 'POST', ':authority': name + '.localhost' }}).end()
                        .on('data', reply => done(reply.toString('utf8', 7))).on('error', () => {{}}).on('close', () => done('failed'))))
                process.exit()
            }}, 300))"
        ),
    );
    assert_eq!(s.ok("cd shop; dual host node ../late.js"), "fix\nfix\nfailed");
}

fn a_client_that_stalls_keeps_its_name() {
    let (s, port, echoes) = (Worktrees::new(Way::Direct, IMAGE), free_port(), free_port());
    let _servers = [s.serve("shop", port), s.serve("fix", port)];
    let echo = format!("node -e 'net.createServer(s => s.pipe(s)).listen({echoes}, () => console.log(\"listening\"))'");
    let _echo = s.start("shop", &echo);
    s.ok("cd shop; dual status");
    let request = "GET /a HTTP/1.1\r\nHost: fix.localhost\r\n\r\n";
    let stalled = [2, 4, 6, 12].map(|length| {
        let mut socket = connect(port);
        socket.write_all(&request.as_bytes()[..length]).unwrap();
        (socket, &request[length..])
    });
    // The router has stopped waiting for those once it has taken the same start for another protocol's whole message.
    assert_eq!(s.ok(&format!("cd shop; exec 3<>/dev/tcp/127.0.0.1/{echoes}; printf GE >&3; head -c2 <&3")), "GE");
    for (mut socket, rest) in stalled {
        socket.write_all(rest.as_bytes()).unwrap();
        read_until(&mut socket, "\r\n\r\n");
        let mut name = [0; 3];
        socket.read_exact(&mut name).unwrap();
        assert_eq!(&name, b"fix");
    }
}

fn inside_goes_by_name_and_directory_on_direct() {
    inside_goes_by_name_and_directory(Engine::Machine, "");
}

fn inside_goes_by_name_and_directory_on_stream() {
    inside_goes_by_name_and_directory(Engine::Machine, &format!("export DOCKER_HOST={};", Proxy::start().address));
}

fn inside_goes_by_name_and_directory_on_a_desktop_engine() {
    inside_goes_by_name_and_directory(Engine::Desktop, "");
}

fn inside_goes_by_name_and_directory(engine: Engine, prefix: &str) {
    let (s, web) = (Stacks::new(engine, 5, "docker = 'own'\nmounts = ['../fix', '../idle']"), free_port());
    let at = |top: &str, script: &str| s.at(top, &format!("{prefix} {script}"));
    for top in ["shop", "fix"] {
        let serve = format!("-p {web}:80 {{IMAGE}} sh -c 'echo {top} > /tmp/index.html; exec httpd -f -h /tmp'");
        at(top, &format!("dual trust; CLUSTER={top} docker compose up -d db; docker run -d --init {serve}"));
        s.sql(top, prefix, "select 1");
    }
    let is_direct = engine == Engine::Machine && prefix.is_empty();
    let status = s.json(&format!("cd shop; {prefix} dual status --json"));
    assert_eq!(status["transport"], if is_direct { "direct" } else { "stream" });
    let inside = |script: &str| at("shop", &format!("dual run sh -c \"{script}\" 2>/dev/null || echo failed"));
    let query = "psql -h localhost -p {PORT} -U app postgres -qAtc 'show cluster_name'";
    let get = |host: &str| format!("wget -qO- --header 'Host: {host}:{web}' http://127.0.0.1:{web}/");
    for (script, expected) in [
        (query.into(), "shop"),
        (format!("cd /; {query}"), "shop"),
        (format!("cd ../fix; {query}"), "fix"),
        (format!("cd ../fix; (cd /; {query}); exit"), "fix"),
        (format!("cd ../idle; {query}"), "failed"),
        (get("localhost"), "shop"),
        (get("fix.localhost"), "fix"),
        (get("idle.localhost"), "failed"),
        (format!("cd ../fix; {}", get("shop.localhost")), "shop"),
    ] {
        assert_eq!(inside(&script), expected, "{script}");
    }

    // The container's own port shows that this is a database's.
    let private = at("fix", "dual url {PORT}").rsplit(':').next().unwrap().to_string();
    assert_eq!(at("shop", &query.replace("{PORT}", &private)), "fix");
}
