//! Each workspace's own localhost, and its ports on the host.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::time::Duration;

use crate::support::servers::{Proxy, free_port, get};
use crate::support::{Background, Sandbox, TIMEOUT, eventually, has};

tests! {
    needs ["engine"];
    fifteen_workspaces_serve_on_one_port "curl" "matrix",
    upgrades_and_streams_reach_either_loopback_over_either_transport,
    ports_follow_the_config_and_the_container,
    the_host_has_a_name_and_its_network_can_be_shared,
}

/// Answers with its directory, and echoes whatever follows an upgrade.
const SERVER: &str = "require('http').createServer((_, r) => r.end(process.cwd()))
  .on('upgrade', (_, s) => { s.write('HTTP/1.1 101 OK\\r\\n\\r\\n'); s.pipe(s) }).listen(+process.argv[2], process.argv[3])";

fn serve(s: &Sandbox, directory: &str, port: u16, address: &str) -> (Background, u64) {
    s.write(&format!("{directory}/server.js"), SERVER);
    let status = s.json(&format!("cd {directory}; dual trust; dual up; dual status --json"));
    let (server, outside) = (
        s.spawn(&format!("cd {directory}; exec node server.js {port} {address}")),
        status["ports"][0]["host_port"].as_u64().unwrap(),
    );
    eventually("the server's answer", || get(outside).is_some());
    (server, outside)
}

fn fifteen_workspaces_serve_on_one_port() {
    let (s, port) = (Sandbox::workspace(""), free_port());
    let start = |n: u32| {
        s.write(&format!("../w{n}/.dual.toml"), &format!("ports = [{port}]"));
        serve(&s, &format!("../w{n}"), port, "127.0.0.1")
    };
    let servers: Vec<_> = (0..15).map(start).collect();
    for (n, (_, outside)) in servers.iter().enumerate() {
        let own = format!("{}/w{n}", s.root.display());
        assert_eq!(get(*outside), Some(own.clone()));
        assert_eq!(s.ok(&format!("cd ../w{n}; curl -s localhost:{port}")), own);
        has(s.ok(&format!("cd ../w{n}; dual status")), &[&format!("{port} at http://127.0.0.1:{outside}")]);
    }
}

fn upgrades_and_streams_reach_either_loopback_over_either_transport() {
    for (address, through_tcp) in [("127.0.0.1", false), ("::1", false), ("::1", true)] {
        let (port, proxy) = (free_port(), Proxy::start());
        let mut s = Sandbox::workspace(&format!("image = 'IMAGE'\nports = [{port}]"));
        if through_tcp {
            s.use_engine(&proxy.address);
        }
        let (_server, outside) = serve(&s, ".", port, address);
        assert_eq!(outside, u64::from(port), "a free port keeps its number");
        assert!(TcpStream::connect(("127.0.0.2", port)).is_err());

        let mut socket = TcpStream::connect(("127.0.0.1", port)).unwrap();
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        socket.write_all(b"GET / HTTP/1.1\r\nHost: x\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n").unwrap();
        socket.read_exact(&mut [0; 19]).unwrap();
        // It is more than the buffers of all the sockets on the way can hold.
        let sent: Vec<u8> = (0..251).collect::<Vec<u8>>().repeat(400_000);
        let rest = write_until_stalled(&socket, &sent);
        assert!(get(outside).is_some(), "a stalled connection holds up another");
        let mut echoed = Vec::new();
        std::thread::scope(|scope| {
            scope.spawn(|| (&socket).write_all(rest).and_then(|()| socket.shutdown(Shutdown::Write)).unwrap());
            (&socket).read_to_end(&mut echoed).unwrap();
        });
        assert!(echoed == sent);
    }
}

/// Returns the bytes that found no room.
fn write_until_stalled<'a>(mut socket: &TcpStream, mut bytes: &'a [u8]) -> &'a [u8] {
    socket.set_write_timeout(Some(Duration::from_millis(500))).unwrap();
    loop {
        assert!(!bytes.is_empty(), "the connection never stalled");
        match socket.write(bytes) {
            Ok(count) => bytes = &bytes[count..],
            Err(error) if error.kind() == ErrorKind::WouldBlock => break,
            Err(error) => panic!("{error}"),
        }
    }
    socket.set_write_timeout(None).unwrap();
    bytes
}

fn ports_follow_the_config_and_the_container() {
    let (taken, added) = (TcpListener::bind("127.0.0.1:0").unwrap(), free_port());
    let port = taken.local_addr().unwrap().port();
    let s = Sandbox::workspace(&format!("image = 'IMAGE'\nports = [{port}]"));
    let (_server, outside) = serve(&s, ".", port, "127.0.0.1");
    assert_ne!(outside, u64::from(port));
    s.configure(&format!("image = 'IMAGE'\nports = [{port}, {added}]"));
    has(s.ok("dual status"), &[&format!("{added}, closed until the next command")]);
    assert_eq!(s.json("node -e 0; dual status --json")["ports"][1]["host_port"], added);
    assert!(get(outside).is_some());
    s.ok("dual down");
    eventually("the port closed", || TcpStream::connect(("127.0.0.1", added)).is_err());
}

fn the_host_has_a_name_and_its_network_can_be_shared() {
    let s = Sandbox::workspace("image = 'IMAGE'");
    // The name stands for this machine's own address on the engine's bridge, or it could not be bound here.
    let address = s.ok("node -e 'dns.lookup(\"host.docker.internal\", (_, address) => console.log(address))'");
    let on_host = TcpListener::bind((address.as_str(), 0)).unwrap();
    s.ok(&format!(
        "node -e 'net.connect({}, \"host.docker.internal\").end(\"hello\", process.exit)'",
        on_host.local_addr().unwrap().port()
    ));
    assert_eq!(std::io::read_to_string(on_host.accept().unwrap().0).unwrap(), "hello");

    let port = free_port();
    s.configure(&format!("image = 'IMAGE'\nnetwork = 'host'\nports = [{port}]"));
    let (_server, outside) = serve(&s, ".", port, "127.0.0.1");
    assert_eq!(outside, u64::from(port));
    assert_eq!(s.ok("dual run readlink /proc/self/ns/net"), s.ok("readlink /proc/self/ns/net"));
    assert_eq!(s.ok(&format!("dual run wget -qO- http://host.docker.internal:{port}")), s.work.to_str().unwrap());
}
