//! A stack's ports that are ranges, are UDP, are below 1024, or are on every address. Each test runs in a rig's network.

use crate::support::stacks::{Engine, Stacks};
use crate::support::{Background, eventually, has, real};

tests! {
    needs ["engine", "compose-5", "services", "git", "root", "ip"];
    no_port_leads_to_a_sibling,
    no_port_leads_to_a_sibling_on_a_desktop_engine "bindfs",
    one_of_two_that_start_at_once_on_a_port_is_refused,
    a_container_that_ends_at_once_keeps_its_claim,
}

/// Answers with the checkout's name over TCP on the ports 80 to 82, and over UDP on 53.
const SERVER: &str = "for port in 80 81 82; do httpd -p $port -h /w; done; exec python3 -c \"
import socket
s = socket.socket(type=socket.SOCK_DGRAM); s.bind(('', 53))
while True: s.sendto(open('/w/which', 'rb').read(), s.recvfrom(9)[1])\"";
/// Two more addresses in the rig's network.
const OTHER: [&str; 2] = ["192.0.2.7", "127.0.0.2"];

fn no_port_leads_to_a_sibling() {
    ports(Engine::Private);
}

fn no_port_leads_to_a_sibling_on_a_desktop_engine() {
    ports(Engine::Desktop);
}

fn ports(engine: Engine) {
    let s = Stacks::new(engine, 5, "docker = 'own'");
    s.in_network_as_root(&["ip", "address", "add", OTHER[0], "dev", "lo"]);
    s.write("server", SERVER);
    let run = |ports: &str| {
        format!("docker run -d --stop-signal KILL -v $PWD:/w:ro {ports} {{IMAGE}} sh -c \"$(cat ../server)\"")
    };
    let tally = |top: &str, urls: &str| s.at(top, &format!("python3 tally.py 1 {urls}"));
    let http =
        |host: &str, ports: &[u16]| ports.iter().map(|port| format!("http://{host}:{port}/which ")).collect::<String>();
    let answers = |top: &str, urls: &str, expected: &str| eventually(expected, || tally(top, urls) == expected);

    // The worktree starts first, and opens nothing beyond loopback. Neither does the engine for it.
    let ranges = "-p 9000-9010:80 -p 9100-9102:80-82 -p 127.0.0.1:9200:80";
    let own = s.at("fix", &run(ranges));
    let numbers = [9000, 9100, 9101, 9102, 9200];
    answers("fix", &http("localhost", &numbers), "fix=5");
    assert_eq!(s.ok(&format!("docker port {own} | grep -vc 127.0.0.1: || true")), "0");
    assert_eq!(tally("fix", &OTHER.map(|host| http(host, &numbers)).concat()), "failed=10");

    let main = s.at("shop", &run(ranges));
    s.at("shop", &run("-p 9000-9010:80"));
    answers("shop", &http("localhost", &[&numbers[..], &[9001]].concat()), "shop=6");
    for prefix in ["", "dual run"] {
        let script =
            format!("{prefix} python3 tally.py 1 {}", http("localhost", &[&numbers[..], &[9001, 9002]].concat()));
        assert_eq!(s.at("fix", &script), "failed=2 fix=5");
    }
    assert_eq!(tally("fix", &OTHER.map(|host| http(host, &numbers)).concat()), "failed=2 shop=8");
    assert_eq!(s.at("", &format!("busybox wget -qO- --header 'Host: fix.localhost' {}:9000/which", OTHER[0])), "shop");
    for ports in ["-p 9200:80", "-p 9100-9102:80"] {
        has(s.refused("shop", 125, &(run(ports) + " > /dev/null")), &["already allocated to the container"]);
    }
    s.at("shop", &format!("DUAL_ALLOW=stop docker restart {main}"));
    s.ok(&format!("DUAL_ALLOW=remove docker rm -f {main}"));
    answers("fix", &(http(OTHER[0], &[9100]) + &http("localhost", &[9100])), "failed=1 fix=1");

    // What the router cannot hold goes to one checkout, and the next is told why.
    s.at("shop", &run("-p 5300:53/udp -p 80:80"));
    answers("shop", &format!("udp://localhost:5300 udp://{0}:5300 http://{0}:80/which", OTHER[0]), "shop=3");
    for (ports, why) in [("5300:53/udp", "only TCP"), ("5300-5310:53/udp", "only TCP"), ("80:80", "only root")] {
        has(
            s.refused("fix", 125, &run(&format!("-p {ports}"))),
            &["already allocated", "work/shop", why, "shared = ["],
        );
    }
    has(s.refused("fix", 125, &run(&format!("-p {}:9300:80", OTHER[0]))), &["one address other than localhost"]);
    s.at("idle", &run("-p 5301:53/udp"));
    answers("idle", &format!("udp://localhost:5301 udp://{}:5301", OTHER[0]), "failed=1 idle=1");
    s.at("idle", "echo 'shared = [\"80\", \"5300\"]' > .dual.local.toml; dual trust");
    let sharing = s.at("idle", &run("-p 5300:53/udp -p 80:80"));
    answers(
        "idle",
        &format!("udp://$(docker port {sharing} 53/udp) http://$(docker port {sharing} 80)/which"),
        "idle=2",
    );

    // A program on the host keeps its port, and a range passes over it.
    let _server = s.spawn("cd shop; exec busybox httpd -f -p 127.0.0.1:9400");
    answers("shop", &http("localhost", &[9400]), "shop=1");
    has(
        s.refused("fix", 125, &(run("-p 9400:80") + " > /dev/null")),
        &["port 9400 is already allocated to a program on the host"],
    );
    s.at("fix", &run("-p 9400-9401:80"));
    answers("fix", &http("localhost", &[9401]), "fix=1");
}

fn one_of_two_that_start_at_once_on_a_port_is_refused() {
    let s = Stacks::new(Engine::Private, 5, "docker = 'own'");
    // The engine itself holds the port of a container that was made without dual.
    let without_dual = format!("{} create -l dual.owner=$PWD", real("docker").display());
    for (ports, pair) in [
        ("5300-5310:53/udp", [("fix", "docker create"), ("idle", "docker create")]),
        ("9000:80", [("fix", "docker create"), ("fix", "docker create")]),
        ("9100:80", [("fix", "docker create"), ("shop", &without_dual)]),
    ] {
        let made = pair.map(|(top, create)| (top, s.at(top, &format!("{create} -p {ports} {{IMAGE}} sleep 1000"))));
        let starts = made.map(|(top, id)| s.spawn(&format!("cd {top}; docker start {id}")));
        let mut ends = starts.map(Background::finish);
        ends.sort_by_key(|end| end.code);
        assert_eq!([ends[0].code, ends[1].code], [0, 1], "{ports}: {}", ends[0].stderr);
        has(&ends[1].stderr, &["already"]);
    }
}

fn a_container_that_ends_at_once_keeps_its_claim() {
    let s = Stacks::new(Engine::Private, 5, "docker = 'own'");
    s.refused("fix", 127, "docker run -p 9000:80 {IMAGE} /absent 2>/dev/null");
    has(s.ok("cat $(find ../home -name stack-ports.json) /dev/null"), &["work/fix", "9000"]);
}
