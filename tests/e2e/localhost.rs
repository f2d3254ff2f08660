//! One port, many workspaces: who answers a connection from the host.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};

use sha2::{Digest, Sha256};

use crate::support::sandbox::is_portable;
use crate::support::servers::{free_port, raise_descriptor_limit};
use crate::support::worktrees::{Way, Worktrees, connect, read_until, request};
use crate::support::{eventually, has};

tests! {
    needs ["engine", "git", "curl", "lsof"];
    the_first_clue_decides_on_direct "openssl",
    the_first_clue_decides_on_stream "openssl",
    the_first_clue_decides_on_a_desktop_engine "openssl" "root" "bindfs",
    every_kind_of_traffic_passes_on_direct,
    every_kind_of_traffic_passes_on_stream,
    a_port_is_on_the_host_while_it_has_a_server,
    a_host_program_keeps_its_port,
    killed_processes_come_back_and_no_server_ends "procps",
    the_second_worktree_is_told_its_url_once "script",
    names_last_and_commands_use_them,
    a_caller_that_cannot_be_read_gets_no_sibling "root",
}

const IMAGE: &str = "image = 'IMAGE'";

fn the_first_clue_decides_on_direct() {
    the_first_clue_decides(Way::Direct);
}

fn the_first_clue_decides_on_stream() {
    the_first_clue_decides(Way::Stream);
}

fn the_first_clue_decides_on_a_desktop_engine() {
    the_first_clue_decides(Way::Desktop);
}

fn the_first_clue_decides(way: Way) {
    let (s, port, tls, greets) = (Worktrees::new(way, IMAGE), free_port(), free_port(), free_port());
    let (shop, _fix) = (s.serve("shop", port), s.serve("fix", port));
    s.ok("mkdir fix/deep other; git -C shop worktree add -q inner; git clone -q shop clone");
    for (directory, arguments, expected) in [
        (".", "localhost:PORT", "shop"),
        ("other", "'[::1]:PORT'", "shop"),
        ("fix/deep", "localhost:PORT", "fix"),
        ("fix", "'[::1]:PORT'", "fix"),
        ("fix", "shop.localhost:PORT", "shop"),
        ("shop", "tenant.FIX.localhost:PORT -e http://shop.localhost/", "fix"),
        ("shop", "localhost:PORT -H 'Origin: http://fix.localhost:1'", "fix"),
        ("shop", "localhost:PORT -e http://fix.localhost:1/page", "fix"),
        ("fix", "no-workspace.localhost:PORT", "fix"),
    ] {
        assert_eq!(
            s.curl(directory, &arguments.replace("PORT", &port.to_string())),
            expected,
            "{directory}: {arguments}"
        );
    }
    for (directory, host) in
        [("idle", "localhost"), ("shop/inner", "localhost"), ("clone", "localhost"), (".", "idle.localhost")]
    {
        has(
            s.curl(directory, &format!("-i {host}:{port}")),
            &["502", &format!("http://shop.localhost:{port}"), "fix.localhost"],
        );
    }

    // TLS goes by its server name, and a server that speaks first by the caller's directory.
    s.ok("openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=x -keyout ~/key -out ~/key 2>&1");
    let others = format!(
        "node -e 'const name = process.env.DUAL_WORKSPACE, key = fs.readFileSync(os.homedir() + \"/key\")
         net.createServer(s => s.on(\"error\", () => {{}}).end(name)).listen({greets})
         https.createServer({{key, cert: key}}, (_, r) => r.end(name)).listen({tls}, () => console.log(\"listening\"))'"
    );
    let _others = [s.start("shop", &others), s.start("fix", &others)];
    eventually("the TLS server", || s.curl(".", &format!("-k https://fix.localhost:{tls}")) == "fix");
    assert_eq!(s.curl("fix", &format!("-k https://shop.localhost:{tls}")), "shop");
    assert_eq!(s.curl(".", &format!("-k https://idle.localhost:{tls}")), "");
    for (directory, expected) in [("shop", "shop"), ("fix", "fix"), ("idle", "")] {
        assert_eq!(s.sh(&format!("cd {directory}; cat < /dev/tcp/127.0.0.1/{greets}")).stdout, expected);
    }

    let bare = || s.curl(".", &format!("-i localhost:{port}"));
    s.ok("dual focus fix");
    assert!(bare().ends_with("fix"));
    assert_eq!(s.curl("shop", &format!("localhost:{port}")), "shop");
    s.ok("cd idle; dual focus");
    has(bare(), &["502"]);
    s.ok("cd idle; dual down");
    drop(shop);
    eventually("a 502 while the first restarts", || bare().contains("502"));
    let _shop = s.serve("shop", port);
    assert!(bare().ends_with("shop"));
    s.ok("cd shop; dual down");
    assert!(bare().ends_with("fix"));
}

fn every_kind_of_traffic_passes_on_direct() {
    every_kind_of_traffic_passes(Way::Direct);
}

fn every_kind_of_traffic_passes_on_stream() {
    every_kind_of_traffic_passes(Way::Stream);
}

fn every_kind_of_traffic_passes(way: Way) {
    let (s, port) = (Worktrees::new(way, IMAGE), free_port());
    let _servers = [s.serve("shop", port), s.serve("fix", port)];
    let head = |line: &str, name: &str, more: &str| format!("{line} HTTP/1.1\r\nHost: {name}.localhost\r\n{more}\r\n");
    let send =
        |text: String| Some(connect(port)).inspect(|mut socket| socket.write_all(text.as_bytes()).unwrap()).unwrap();
    let (_silent, _unfinished) = (connect(port), send("GET / HTTP/1.1\r\nHo".into()));

    // One connection carries pipelined requests, and a body that looks like a request.
    let decoy = head("GET /", "shop", "");
    let chunks = format!("{:x};a=b\r\n{decoy}\r\n0\r\nTrailer: 1\r\n\r\n", decoy.len());
    let post = head("POST /", "fix", "Transfer-Encoding: chunked\r\n") + &chunks;
    let mut one =
        send([head("GET /slow", "shop", ""), head("HEAD /", "fix", ""), post, head("GET /", "shop", "")].concat());
    read_until(&mut one, "\r\n\r\nshop");
    let answers = read_until(&mut one, &format!("fix {}", hex::encode(Sha256::digest(&decoy))));
    assert_eq!(
        (answers.matches("200 OK").count(), read_until(&mut one, "\r\n\r\nshop").matches("200 OK").count()),
        (2, 1)
    );

    let upload: Vec<u8> = (0..50_000_000_u32).map(|n| (n % 251) as u8).collect();
    let mut post =
        send(head("POST /", "fix", &format!("Content-Length: {}\r\nExpect: 100-continue\r\n", upload.len())));
    read_until(&mut post, "100 Continue\r\n\r\n");
    post.write_all(&upload).unwrap();
    read_until(&mut post, &format!("fix {}", hex::encode(Sha256::digest(&upload))));

    read_until(&mut send(head("GET /events", "fix", "")), "data: fix\n\n");
    let mut upgraded = send(head("GET /", "fix", "Connection: Upgrade\r\nUpgrade: websocket\r\n"));
    read_until(&mut upgraded, "\r\n\r\nfix ");
    upgraded.write_all(decoy.as_bytes()).and_then(|()| upgraded.shutdown(Shutdown::Write)).unwrap();
    assert_eq!(std::io::read_to_string(upgraded).unwrap(), decoy);

    assert_eq!(
        send(head("GET /cut", "fix", "")).read_to_end(&mut Vec::new()).unwrap_err().kind(),
        ErrorKind::ConnectionReset
    );
    has(request(port, &format!("Cookie: {}", "a".repeat(70_000))), &["431", "64 KiB"]);

    let _ = raise_descriptor_limit();
    let name = |index: usize| ["shop", "fix"][index % 2];
    let mut many: Vec<TcpStream> = (0..3000).map(|index| send(head("GET /events", name(index), ""))).collect();
    for (index, socket) in many.iter_mut().enumerate() {
        let mut reader = std::io::BufRead::lines(std::io::BufReader::new(socket));
        assert_eq!(
            reader.find(|line| line.as_ref().unwrap().starts_with("data")).unwrap().unwrap(),
            format!("data: {}", name(index))
        );
    }
}

fn a_port_is_on_the_host_while_it_has_a_server() {
    let (s, declared) = (Worktrees::new(Way::Direct, IMAGE), free_port());
    for address in ["127.0.0.1", "::1", "0.0.0.0", "::"] {
        let port = free_port();
        let server = s.start("shop", &format!("node server.js {port} {address}"));
        eventually("the port", || s.curl(".", &format!("127.0.0.1:{port} '[::1]:{port}'")) == "shopshop");
        assert!(TcpStream::connect(("127.0.0.2", port)).is_err());
        drop(server);
        eventually("the port let go", || TcpListener::bind(("0.0.0.0", port)).is_ok());
    }
    s.ok(&format!("cd shop; printf '\nauto_ports = false\nports = [{declared}]' >> .dual.toml; dual trust; dual up"));
    assert_eq!(s.sh(&format!("/usr/bin/curl -s localhost:{declared}")).stdout, "", "no server is no 502");
    let port = free_port();
    let _servers =
        [s.start("shop", &format!("node server.js {port}")), s.start("shop", &format!("node server.js {declared}"))];
    assert!(request(declared, "Host: shop.localhost").ends_with("shop"), "a declared port accepts at once");
    assert_eq!(s.json("cd shop; dual status --json")["ports"].as_array().unwrap().len(), 1);
    assert!(TcpStream::connect(("127.0.0.1", port)).is_err());
}

fn a_host_program_keeps_its_port() {
    let s = Worktrees::new(Way::Direct, IMAGE);
    // On each system, this is a server that would not make the router's own bind fail.
    let unnoticed = if is_portable() { ("0.0.0.0", "::1") } else { ("127.0.0.2", "127.0.0.1") };
    for (address, other) in [("::1", "127.0.0.1"), ("127.0.0.1", "::1"), unnoticed] {
        let port = free_port();
        let program = TcpListener::bind((address, port)).unwrap();
        let _server = s.start("shop", &format!("node server.js {port}"));
        let listed = s.json("cd shop; dual status --json")["ports"][0].clone();
        let url = format!("http://shop.localhost:{}", listed["private_port"]);
        assert_eq!((&listed["port"], &listed["named_url"]), (&port.into(), &url.clone().into()));
        assert!(TcpStream::connect((other, port)).is_err());
        assert_eq!(s.curl("idle", &url), "shop");
        assert_eq!(s.ok(&format!("cd shop; node -e 'http.get(\"{url}\", r => r.pipe(process.stdout))'")), "shop");
        drop(program);
        eventually("the port taken over", || s.curl(".", &format!("localhost:{port}")) == "shop");
        s.ok(&format!("cd shop; dual kill {port}"));
    }
}

fn killed_processes_come_back_and_no_server_ends() {
    let (s, port) = (Worktrees::new(Way::Direct, IMAGE), free_port());
    let (mut shop, fix) = (s.serve("shop", port), s.serve("fix", port));
    let mut on_stream = s.start("idle", &format!("env DUAL_TRANSPORT=stream node server.js {port}"));
    let all = || s.curl(".", &format!("localhost:{port} fix.localhost:{port} idle.localhost:{port}"));
    eventually("all three", || all() == "shopfixidle");
    let status = || s.ok("dual status --all --json | grep -v memory_bytes");
    let before = status();
    for signal in ["TERM", "KILL"] {
        let holder = s.holder(port);
        assert_eq!(s.ok(&format!("cat /proc/{holder}/comm; kill -{signal} {holder}")), "dual");
        eventually("every URL again", || all() == "shopfixidle" && s.holder(port) != holder);
    }
    assert_eq!(status(), before);

    let mut open = connect(port);
    open.write_all(b"GET / HTTP/1.1\r\nHost: idle.localhost\r\nConnection: Upgrade\r\nUpgrade: x\r\n\r\n").unwrap();
    let container = s.json("cd shop; dual status --json")["container"].clone();
    let broker = || s.sh(&format!("pgrep -f '^dual __broker '{container}")).stdout;
    let killed = broker();
    s.ok(&format!("kill -KILL {killed}"));
    eventually("another broker", || broker() != killed && all() == "shopfixidle");

    has(s.ok(&format!("cd fix; dual kill {port} 2>&1")), &["ended", "fix"]);
    assert_eq!(fix.finish().code, -15);
    has(s.fails(125, &format!("cd fix; dual kill {port}")), &["nothing listens"]);
    s.ok("cd fix; dual down");
    open.write_all(b"still").unwrap();
    read_until(&mut open, "idle still");
    assert!(shop.child.try_wait().unwrap().is_none() && on_stream.child.try_wait().unwrap().is_none());

    let router = s.holder(port);
    s.ok("rm ~/.dual/run/sockets/router.sock");
    eventually("a router that can be reached", || {
        s.holder(port) != router && s.curl("shop", &format!("localhost:{port}")) == "shop"
    });

    let router = s.holder(port);
    s.ok("dual down --all");
    assert!(TcpStream::connect(("127.0.0.1", port)).is_err());
    drop(open);
    eventually("the router end", || std::fs::read(format!("/proc/{router}/cmdline")).unwrap_or_default().is_empty());
}

fn the_second_worktree_is_told_its_url_once() {
    let (s, port) = (Worktrees::new(Way::Direct, IMAGE), free_port());
    s.write(
        "fix/twice.js",
        &format!(
            "const serve = next => {{ const s = require('net').createServer().listen({port}); setTimeout(() => s.close(next), 2500) }}
             serve(() => setTimeout(serve, 1000))"
        ),
    );
    let first = s.serve("shop", port);
    let url = format!("http://fix.localhost:{port}");
    for (script, count) in
        [("script -qc 'node twice.js 2>&1 | cat > piped' /dev/null", 1), ("node twice.js 2>&1 | cat", 0)]
    {
        assert_eq!(s.ok(&format!("cd fix; {script}")).matches(&url).count(), count, "{script}");
    }
    assert_eq!((s.read("fix/piped"), s.sh("cd fix; node twice.js").stderr.matches(&url).count()), (String::new(), 1));
    s.ok(&format!("cd shop; dual kill {port}"));
    assert_eq!(first.finish().stderr, "");
}

fn names_last_and_commands_use_them() {
    let (s, port) = (Worktrees::new(Way::Direct, "image = 'IMAGE'\nname = 'My Shop'"), free_port());
    let name =
        |directory: &str| s.ok(&format!("cd {directory}; DUAL_WORKSPACE=other node -p process.env.DUAL_WORKSPACE"));
    assert_eq!([name("fix"), name("shop")], ["my-shop-fix", "my-shop"]);
    s.ok("dual down --all");
    assert_eq!([s.json("cd fix; dual status --json")["name"].as_str().unwrap(), &name("fix")], ["my-shop-fix"; 2]);
    has(s.fails(125, "cd fix; dual url"), &["no server"]);
    has(s.fails(125, "dual focus my-shp"), &["did you mean `my-shop`"]);

    let _servers =
        [s.start("fix", &format!("node server.js {port}")), s.start("fix", &format!("node server.js {}", port + 1))];
    let container = s.json("cd fix; dual status --json")["id"].clone();
    s.ok("cd fix; sed -i 's/My Shop/new/' .dual.toml; dual trust; dual up");
    let url = format!("http://new.localhost:{port}");
    assert_eq!(s.ok("cd fix; dual url; dual url 1"), format!("{url}\nhttp://new.localhost:1"));
    assert_eq!(s.json("cd fix; dual status --json")["id"], container);
    assert_eq!(s.ok(&format!("cd fix; node -e 'http.get(\"{url}\", r => r.pipe(process.stdout))'")), "my-shop-fix");
    s.program("../bin/xdg-open", "#!/bin/sh\necho \"$(pwd -P) $*\" > ~/opened");
    assert_eq!(s.ok("cd fix; dual open; cat ~/opened"), format!("{} {url}", s.home.display()));
    has(s.fails(125, "cd fix; BROWSER=false dual open"), &["failed", &url]);
}

/// The test is root, whose processes the sandbox's user cannot look into.
fn a_caller_that_cannot_be_read_gets_no_sibling() {
    let (s, port) = (Worktrees::new(Way::Direct, IMAGE), free_port());
    let _shop = s.serve("shop", port);
    has(request(port, "Host: localhost"), &["502"]);
    assert!(request(port, "Host: shop.localhost").ends_with("shop"));
    let _fix = s.serve("fix", port);
    has(request(port, "Host: localhost"), &["502"]);
    let private = s.json("cd fix; dual status --json")["ports"][0]["private_port"].as_u64().unwrap();
    assert!(request(private as u16, "Host: shop.localhost").ends_with("fix"));
}
