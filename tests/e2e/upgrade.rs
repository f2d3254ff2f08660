//! What the last release stored and started, after an upgrade.

use std::io::Write;

use crate::support::servers::{free_port, get};
use crate::support::worktrees::connect;
use crate::support::{Sandbox, docker, eventually, has, images, release};

tests! {
    needs ["engine", "history"];
    its_files_container_and_server_live_on,
    its_unnamed_volumes_outlive_a_rebuild,
    its_trust_covers_the_mounts_it_had_and_no_more,
    its_rules_hold_though_the_file_was_gone_at_the_upgrade,
    what_it_started_and_installed_goes_with_an_uninstall,
}

fn released(config: &str) -> Sandbox {
    let s = Sandbox::empty().with_engine();
    s.install(release::binary(), "../old/dual");
    s.ok("../old/dual setup --no-modify-path");
    s.configure(config);
    s
}

fn upgrade(s: &Sandbox) {
    s.ok(
        "../dist/dual setup --no-modify-path; cmp ../dist/dual ~/.dual/bin/dual; ! cmp -s ../old/dual ~/.dual/bin/dual",
    );
}

fn its_files_container_and_server_live_on() {
    let port = free_port();
    let s = released(&format!(
        "image = 'IMAGE'\nports = [{port}]\nhome = 'private'\nanonymous_volumes = ['data']\nsetup = 'echo >> set-up'"
    ));
    s.write("../home/.dual/config.toml", "version = 1\n[commands]\n'npm publish' = 'block'");
    s.fails(126, "npm publish");
    s.ok("dual run sh -c 'echo row > data/file; echo mine > ~/file'");
    let _server =
        s.spawn(&format!("exec node -e 'http.createServer((_, r) => r.end(`${{process.pid}}`)).listen({port})'"));
    eventually("the server's answer", || get(port.into()).is_some());
    let (answer, before, log) = (get(port.into()), s.json("dual status --json"), s.ok("dual log --json"));
    let mut open = connect(port);
    open.write_all(b"GET / HTTP/1.0\r\n").unwrap();

    upgrade(&s);
    for transport in ["direct", "stream", "plain"] {
        assert_eq!(s.ok(&format!("DUAL_TRANSPORT={transport} dual run cat data/file ~/file 2>&1")), "row\nmine");
    }
    let after = s.json("dual status --json");
    for field in ["id", "trusted", "commands"] {
        assert_eq!(after[field], before[field], "{field}");
    }
    for field in ["host_port", "url"] {
        assert_eq!(after["ports"][0][field], before["ports"][0][field], "{field}");
    }
    assert_eq!((get(port.into()), s.read("set-up"), s.ok("dual log --json")), (answer, "\n".into(), log));
    open.write_all(b"\r\n").unwrap();
    has(std::io::read_to_string(open).unwrap(), &["200 OK"]);
    // The release's forwarder had only 127.0.0.1.
    eventually("the router take over", || std::net::TcpStream::connect(("::1", port)).is_ok());
    assert_eq!(s.json("dual status --json")["ports"][0]["url"], before["ports"][0]["url"]);
    s.ok("node -e 'http.get(process.argv[1], r => r.resume())' $(dual url)");
    s.fails(126, "npm publish");
    assert_eq!(s.ok("dual up --rebuild; dual run cat data/file ~/file"), "row\nmine");
    s.ok("dual down");
    eventually("the port closed", || std::net::TcpStream::connect(("127.0.0.1", port)).is_err());
}

fn its_unnamed_volumes_outlive_a_rebuild() {
    let s = released("");
    s.write("d.json", &format!(r#"{{"image": "{}", "mounts": ["type=volume,target=/data"]}}"#, images::node()));
    s.configure("devcontainer = 'd.json'");
    s.ok("dual run sh -c 'echo row > /data/file'");
    let volume = docker(&["inspect", "-f", "{{range .Mounts}}{{.Name}}{{end}}", &s.container_id()]);
    upgrade(&s);
    assert_eq!(s.ok("dual up --rebuild; dual up --rebuild; dual run cat /data/file"), "row");
    let listed = || docker(&["volume", "ls", "-q", "--filter", &format!("name={volume}")]);
    assert_eq!(listed(), volume);
    s.ok("dual down");
    assert_eq!(listed(), "");
}

fn its_trust_covers_the_mounts_it_had_and_no_more() {
    for before in ["dual up", "true"] {
        let s = released("image = 'IMAGE'");
        s.ok("mkdir ../lib ../other; echo {} | tee ../lib/package.json > ../other/package.json");
        s.write("package.json", r#"{"dependencies": {"lib": "file:../lib"}}"#);
        s.ok(before);
        upgrade(&s);
        has(s.fails(125, "sed -i s,/lib,/other, package.json; node -v"), &["/other", "dual trust"]);
        assert_eq!(s.ok("sed -i s,/other,/lib, package.json; dual run cat ../lib/package.json 2>&1"), "{}");
    }
}

fn its_rules_hold_though_the_file_was_gone_at_the_upgrade() {
    let s = released("image = 'IMAGE'\n[commands]\n'npm publish' = 'block'");
    s.ok("dual up; rm .dual.toml");
    upgrade(&s);
    has(s.fails(125, "node -v"), &["is gone"]);
    s.fails(126, "npm publish");
}

fn what_it_started_and_installed_goes_with_an_uninstall() {
    let port = free_port();
    let s = released(&format!("image = 'IMAGE'\nports = [{port}]"));
    s.ok("dual setup; dual hook claude --install; dual up");
    connect(port);
    upgrade(&s);
    s.ok("dual setup --uninstall");
    eventually("dual's processes end", || s.processes().is_empty());
    assert!(std::net::TcpStream::connect(("127.0.0.1", port)).is_err());
    assert_eq!(
        s.ok("cd; grep -rls dual . --exclude-dir=.dual || true; find .dual -name bin -o -name run -o -name share"),
        ""
    );
}
