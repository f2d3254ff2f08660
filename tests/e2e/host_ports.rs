//! The host's localhost, from inside.

use std::io::Write;
use std::net::{TcpListener, TcpStream};

use crate::support::podman::Podman;
use crate::support::servers::free_port;
use crate::support::worktrees::{Way, Worktrees, request};
use crate::support::{Sandbox, docker, eventually, has, images};

tests! {
    needs ["engine", "git"];
    only_listed_ports_lead_to_the_host,
    auto_follows_the_host_on_direct "procps",
    auto_follows_the_host_on_stream "procps",
    auto_follows_the_host_on_a_desktop_engine "root" "bindfs" "procps",
    under_auto_a_server_can_always_bind_and_is_there_at_once "python3",
    signals_and_slow_servers_disturb_no_call_on_direct "python3",
    signals_and_slow_servers_disturb_no_call_on_stream "python3",
    signals_and_slow_servers_disturb_no_call_on_podman "root" "podman" "python3",
    a_held_connect_does_not_wait_for_a_slow_server,
    an_engine_that_refuses_the_filter_is_reported,
    init_writes_a_list_where_sudo_is_needed,
}

/// Says `host` and hangs up first, which leaves the port in TIME_WAIT at the other end too.
fn host_server(address: &str) -> u16 {
    let listener = TcpListener::bind((address, free_port())).unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        listener.incoming().for_each(|client| drop(client.and_then(|mut client| client.write_all(b"host"))))
    });
    port
}

/// A command that prints what the port's server says, or why it cannot connect.
fn dial(port: u16) -> String {
    format!("node -e 'net.connect({port}, \"localhost\").on(\"error\", e => console.log(e.code)).pipe(process.stdout)'")
}

fn only_listed_ports_lead_to_the_host() {
    let (listed, v6, other, closed) =
        (host_server("127.0.0.1"), host_server("::1"), host_server("127.0.0.1"), free_port());
    let s = Sandbox::workspace("image = 'IMAGE'");
    assert_eq!(s.ok(&dial(listed)), "ECONNREFUSED");
    s.configure(&format!("image = 'IMAGE'\nhost_ports = [{listed}, {v6}, {closed}]"));
    has(s.ok("dual trust 2>&1"), &[&format!("the host's localhost:{listed}")]);
    assert_eq!(
        [listed, v6, other, closed].map(|port| s.ok(&dial(port))),
        ["host", "host", "ECONNREFUSED", "ECONNRESET"]
    );
    assert_eq!(s.json("dual status --json")["ports"], serde_json::json!([]));
    has(s.ok("dual run cat /proc/self/status"), &["NoNewPrivs:\t0"]);
    s.configure("image = 'IMAGE'");
    assert_eq!(s.ok(&dial(listed)), "ECONNREFUSED");
}

fn auto_follows_the_host_on_direct() {
    auto_follows_the_host(Way::Direct);
}

fn auto_follows_the_host_on_stream() {
    auto_follows_the_host(Way::Stream);
}

fn auto_follows_the_host_on_a_desktop_engine() {
    auto_follows_the_host(Way::Desktop);
}

fn auto_follows_the_host(way: Way) {
    let (host, port) = (host_server("127.0.0.1"), free_port());
    let setup = "setup = 'grep NoNewPrivs /proc/self/status > setup'";
    let s = Worktrees::new(way, &format!("image = 'IMAGE'\nhost_ports = 'Auto'\nports = [{port}]\n{setup}"));
    let inside = |directory: &str, port: u16| s.ok(&format!("cd {directory}; {}", dial(port)));
    assert_eq!([inside("shop", host), inside("shop", free_port())], ["host", "ECONNREFUSED"]);
    assert_eq!(s.read("shop/setup"), "NoNewPrivs:\t0\n");
    let at_once = format!(
        "let n = 0; for (let i = 0; i < 300; i++) net.connect({host}).on('data', () => ++n == 300 && console.log(n))"
    );
    assert_eq!(s.ok(&format!("cd shop; node -e \"{at_once}\"")), "300");

    // A port is open on the host from `listen` to the command's end, and a sibling's is closed inside.
    let undeclared = free_port();
    for port in [port, undeclared] {
        assert!(TcpStream::connect(("127.0.0.1", port)).is_err());
        let server = s.start("shop", &format!("node server.js {port}"));
        assert!(request(port, "Host: shop.localhost").ends_with("shop"));
        assert_eq!(inside("fix", port), "ECONNREFUSED");
        s.ok(&format!("cd shop; dual kill {port}"));
        server.finish();
        assert!(TcpStream::connect(("127.0.0.1", port)).is_err());
    }

    // Another repository's API answers.
    s.ok("mkdir api; cp shop/{.dual.toml,server.js} api; cd api; dual trust");
    let _api = s.serve("api", undeclared);
    assert_eq!(s.ok(&format!("cd fix; dual run wget -qO- http://localhost:{undeclared}")), "api");

    // A daemon keeps its way to the host after its command and its broker have gone.
    s.write("shop/daemon.sh", &format!("until [ -e go ]; do sleep .1; done; {} > got", dial(host)));
    s.ok("cd shop; dual run sh -c 'setsid sh daemon.sh </dev/null >/dev/null 2>&1 &'");
    let container = s.json("cd shop; dual status --json")["container"].clone();
    s.ok(&format!("kill -KILL $(pgrep -f '^dual __broker '{container}); touch shop/go"));
    eventually("the daemon's answer", || !s.read("shop/got").is_empty());
    assert_eq!(s.read("shop/got"), "host");
}

fn under_auto_a_server_can_always_bind_and_is_there_at_once() {
    let (s, host) = (Sandbox::workspace("host_ports = 'auto'"), host_server("127.0.0.1"));
    // The server binds without SO_REUSEADDR, while one connection to the host's server is open and one has just closed.
    s.write(
        "bind.py",
        &format!(
            "import socket
def dial(): return socket.create_connection(('127.0.0.1', {host}))
held, closed = dial(), dial()
print(closed.makefile().read()); closed.close()
server = socket.socket(); server.bind(('', {host})); server.listen()
client = dial(); server.accept()[0].sendall(b'own')
print(client.makefile().read())
udp = socket.socket(type=socket.SOCK_DGRAM); udp.connect(('127.0.0.1', {host}))
try: socket.socket().bind(('', {host}))
except OSError: print('in use')"
        ),
    );
    assert_eq!(s.ok("dual run python3 bind.py"), "host\nown\nin use");

    // This server listens on a port that the kernel picks, like a login's callback.
    let login = s.spawn("exec node -e 'const s = http.createServer((_, r) => r.end(\"done\")).listen(0, \"127.0.0.1\", () => console.log(s.address().port))'");
    eventually("its port", || login.stdout().ends_with('\n'));
    assert!(request(login.stdout().trim().parse().unwrap(), "Host: localhost").ends_with("done"));
}

/// A server that accepts nothing, and the clients that fill its backlog.
fn full_server() -> (u16, (TcpListener, TcpStream)) {
    let listener = TcpListener::bind(("127.0.0.1", free_port())).unwrap();
    rustix::net::listen(&listener, 0).unwrap();
    let address = listener.local_addr().unwrap();
    (address.port(), (listener, TcpStream::connect(address).unwrap()))
}

fn signals_and_slow_servers_disturb_no_call_on_direct() {
    signals_and_slow_servers_disturb_no_call(&Sandbox::workspace("host_ports = 'auto'"));
}

fn signals_and_slow_servers_disturb_no_call_on_stream() {
    let mut s = Sandbox::workspace("host_ports = 'auto'");
    s.env.insert("DUAL_TRANSPORT", "stream".into());
    signals_and_slow_servers_disturb_no_call(&s);
}

fn signals_and_slow_servers_disturb_no_call_on_podman() {
    let (mut s, mut podman) = (Sandbox::workspace("host_ports = 'auto'"), Podman::new());
    let address = podman.start(&s);
    s.use_engine(&address);
    signals_and_slow_servers_disturb_no_call(&s);
    s.ok("dual down");
}

fn signals_and_slow_servers_disturb_no_call(s: &Sandbox) {
    let (host, (full, _held)) = (host_server("127.0.0.1"), full_server());
    s.copy("tests/localhost", "localhost");
    assert_eq!(
        s.ok(&format!("dual run python3 localhost/calls.py {host} {full} {} {}", free_port(), free_port())),
        "bind bound\nhost host\nown True\nclosed ECONNREFUSED\nfull EINPROGRESS\nstorm True"
    );
    // Only root has the capability that the redirector needs, which is number 12.
    let capabilities = s.ok("dual run sed -n 's/^CapPrm:.//p' /proc/self/status");
    assert_eq!(u64::from_str_radix(&capabilities, 16).unwrap() & 1 << 12, 0);
    // A restart that dual did not make ends the redirector.
    let container = s.json("dual status --json")["container"].as_str().unwrap().to_string();
    let engine = &s.env["DOCKER_HOST"];
    docker(&["-H", engine, "stop", "-t0", &container]);
    docker(&["-H", engine, "start", &container]);
    has(s.ok("dual run cat /proc/net/unix"), &["/redirector"]);
    let v6 = host_server("::1");
    let program = format!("import socket; print(socket.create_connection(('::1', {v6})).recv(4).decode())");
    assert_eq!(s.ok(&format!("dual run python3 -c \"{program}\"")), "host");
}

/// An attached container has no redirector, so the call itself is held there.
fn a_held_connect_does_not_wait_for_a_slow_server() {
    let (s, host, (full, _held)) = (Sandbox::workspace(""), host_server("127.0.0.1"), full_server());
    let mount = format!("{0}:{0}", s.work.display());
    let id = docker(&["run", "-d", "--label", &s.label(), "-v", &mount, &images::node(), "sleep", "600"]);
    s.configure(&format!("container = '{id}'\nhost_ports = 'auto'"));
    assert_eq!([host, free_port()].map(|port| s.ok(&dial(port))), ["host", "ECONNREFUSED"]);
    let program = format!(
        "const start = Date.now(); net.connect({full}, '127.0.0.1');
        setTimeout(() => {{ console.log(String(Date.now() - start)); process.exit() }}, 10)"
    );
    let took: u32 = s.ok(&format!("node -e \"{program}\"")).parse().unwrap();
    assert!(took < 4000, "the timer fired after {took} ms");
}

fn an_engine_that_refuses_the_filter_is_reported() {
    let s = Sandbox::workspace("");
    s.write(
        "../profile.json",
        r#"{"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{"names": ["seccomp"], "action": "SCMP_ACT_ERRNO"}]}"#,
    );
    let (profile, mount) = (format!("seccomp={}/profile.json", s.root.display()), format!("{0}:{0}", s.work.display()));
    let id = docker(&[
        "run",
        "-d",
        "--label",
        &s.label(),
        "--security-opt",
        &profile,
        "-v",
        &mount,
        &images::node(),
        "sleep",
        "600",
    ]);
    s.configure(&format!("container = '{id}'\nhost_ports = 'auto'"));
    has(s.ok("node -p 6*7 2>&1"), &["does not work here", "host_ports = [5432]", "42"]);
    let host = host_server("127.0.0.1");
    s.configure(&format!("container = '{id}'\nhost_ports = [{host}]"));
    assert_eq!(s.ok(&format!("{} 2>&1", dial(host))), "host");
}

fn init_writes_a_list_where_sudo_is_needed() {
    let s = Sandbox::new();
    s.write(".env", "APP=http://localhost:3000\nCACHE=redis://localhost:6379/0");
    has(
        s.ok("dual init 2>&1; cat .dual.toml; rm .dual.toml"),
        &["host_ports = \"auto\"", "every port on the host's localhost"],
    );
    s.write("package.json", r#"{"scripts": {"deps": "sudo apt-get install libvips"}}"#);
    s.write("compose.yaml", "services:\r\n  db:\r\n    ports:\r\n      - \"5433:5432\"\r\n");
    has(s.ok("dual init; cat .dual.toml"), &["host_ports = [6379]"]);
    for (line, cause) in [
        ("host_ports = 'all'", "\"auto\" or a list"),
        ("host_ports = [0]", "1 to 65535"),
        ("name = '--'", "host name"),
        ("name = 'cafe\u{301}'", "host name"),
        ("auto_ports = 'no'", "true or false"),
    ] {
        s.write(".dual.toml", line);
        has(s.fails(125, "dual trust"), &[".dual.toml:1", cause]);
    }
}
