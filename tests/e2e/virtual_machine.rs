//! What differs when the engine has a machine of its own, as on a Mac.

use crate::support::rig::Rig;
use crate::support::servers::{free_port, get};
use crate::support::{Sandbox, eventually, has, images};

tests! {
    needs ["engine", "root", "bindfs", "tini", "ip"];
    a_bind_source_may_be_the_virtual_machines,
    folders_that_are_shared_only_at_the_start_need_no_copy,
    its_host_network_is_not_ours_so_ports_are_forwarded,
    tmpdir_moves_where_shared_folders_take_no_sockets,
    workspaces_share_its_pids_and_end_with_their_container,
}

fn a_bind_source_may_be_the_virtual_machines() {
    let mut s = Sandbox::workspace("");
    let _rig = Rig::start(&mut s);
    let image = images::node();
    // On the rig, /var/run/docker.sock is a plain file that this test puts there.
    let make = "mkdir /vm/host-services; echo agent > /vm/host-services/ssh-auth.sock; echo engine > /vm/docker.sock";
    s.ok(&format!("docker run --rm -v /run:/vm {image} sh -c '{make}'"));
    s.configure("image = 'IMAGE'\nmounts = ['/run/host-services/ssh-auth.sock', '/var/run/docker.sock']");
    assert_eq!(s.ok("dual run cat /run/host-services/ssh-auth.sock /var/run/docker.sock"), "agent\nengine");
    let id = s.container_id();
    assert_eq!(s.ok("dual up; dual run true; dual status --json").matches(&id).count(), 1);
    s.configure("image = 'IMAGE'\nmounts = ['/run/nowhere.sock']");
    has(s.fails(125, "dual up"), &["/run/nowhere.sock"]);
}

fn folders_that_are_shared_only_at_the_start_need_no_copy() {
    let mut s = Sandbox::workspace("image = 'IMAGE'");
    let (rig, share) = (Rig::of(&s), s.root.clone());
    s.use_engine(&rig.up(&[("SHARE", share.as_ref()), ("LATE_SHARES", "1".as_ref())]));
    rig.load(&images::node());
    s.ok("dual up");
    assert_eq!(s.json("dual status --json")["synced"], false);
    // The first look missed, or no helper would have taken a second one.
    has(s.ok("docker events --since 1 --until $(($(date +%s) + 1)) --filter event=destroy"), &["-files"]);
    s.ok("dual down");
}

fn its_host_network_is_not_ours_so_ports_are_forwarded() {
    let (mut s, port) = (Sandbox::workspace(""), free_port());
    let _rig = Rig::start(&mut s);
    s.configure(&format!("image = 'IMAGE'\nnetwork = 'host'\nports = [{port}]"));
    assert!(!s.ok("dual status").contains("http://"));
    let _server = s.spawn(&format!("exec node -e 'http.createServer((_, r) => r.end(\"up\")).listen({port})'"));
    eventually("the server's answer", || get(port.into()).is_some());
    assert_eq!(s.json("dual status --json")["ports"][0]["url"], format!("http://127.0.0.1:{port}"));
    s.ok("dual down");
}

fn tmpdir_moves_where_shared_folders_take_no_sockets() {
    let mut s = Sandbox::workspace("image = 'IMAGE'");
    let _rig = Rig::start(&mut s);
    s.write("../tmp/file", "shared");
    let shared = s.root.join("tmp").display().to_string();
    s.env.insert("TMPDIR", shared.clone());
    let listen = "node -e 'net.createServer().listen(os.tmpdir() + `/s`, function () { console.log(os.tmpdir()); this.close() })'";
    assert_eq!(s.ok(&format!("{listen} 2>&1")), shared);

    // A directory at the socket's path keeps the supervisor from binding it, as such a shared folder would.
    let socket = s.ok("ls -d ~/.dual/run/*/shared/*.sock");
    let seen = s.sh(&format!("dual down; rm {socket}; mkdir {socket}; {listen}; dual run cat $TMPDIR/file"));
    assert_eq!(seen.stdout, "/.dual-runtime/tmp\nshared", "{}", seen.stderr);
    has(seen.stderr, &["take no sockets"]);
    s.ok(&format!("test -d {socket}; dual down"));
}

fn workspaces_share_its_pids_and_end_with_their_container() {
    let mut s = Sandbox::workspace("image = 'IMAGE'");
    let _rig = Rig::start(&mut s);
    s.ok("mkdir ../other; cp .dual.toml ../other; cd ../other; dual trust");
    let pid = s.ok("cd ../other; dual run sh -c 'sleep 200 >/dev/null 2>&1 & echo $!'");
    s.ok(&format!("dual run kill -0 {pid}"));
    s.fails(1, "dual run pkill sleep");
    assert_eq!(s.ok("cd ../other; dual run pgrep sleep"), pid);
    for prefix in ["", "DUAL_TRANSPORT=plain"] {
        let running = s.long_command(prefix);
        s.ok(&format!("cd /; DUAL_ALLOW=stop docker kill {}", s.container_id()));
        assert_eq!(running.finish().code, 125);
    }
}
