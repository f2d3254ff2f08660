//! `memory`, `cpu`, the limit on processes, and what `dual status` says of a workspace's use. Every load here is bounded.

use serde_json::{Value, json};

use crate::support::podman::Podman;
use crate::support::rig::Rig;
use crate::support::servers::{free_port, get};
use crate::support::{Sandbox, docker, eventually, has, images};

tests! {
    needs ["engine"];
    keys_are_added_changed_and_removed_live,
    a_kill_is_explained_only_to_its_own_command,
    a_kill_is_explained_only_to_its_own_command_on_stream,
    files_in_memory_leave_room_for_commands,
    at_the_limit_on_processes_dual_says_so_and_still_works,
    at_the_limit_on_processes_dual_says_so_and_still_works_on_stream,
    a_dev_containers_own_limits_return_when_the_keys_go,
    a_services_own_limits_return_when_the_keys_go "compose-5",
    a_limit_that_cannot_apply_is_refused "root" "rootlesskit",
    they_apply_on_an_engine_in_a_virtual_machine "root" "bindfs" "tini" "ip",
    they_apply_under_podman "root" "podman",
    status_shows_memory_and_the_last_use,
}

const MIB: i64 = 1 << 20;
/// Takes as many MiB as its first argument says. With a second, it then waits for the file `stop`.
const HOG: &str = "const held = Buffer.alloc(process.argv[2] << 20, 1); console.log('holding');
if (process.argv[3]) setInterval(() => require('fs').existsSync('stop') && process.exit(held[0] - 1), 20)";
const KILLED: &str =
    "dual: the kernel killed a process of this command, because the container reached its `memory` limit";

fn workspace(keys: &str) -> Sandbox {
    let s = Sandbox::workspace(&format!("image = 'IMAGE'\n{keys}"));
    s.write("hog.js", HOG);
    s
}

fn set_keys(s: &Sandbox, keys: &str) {
    s.configure(&format!("image = 'IMAGE'\n{keys}"));
}

/// The limits on memory, on CPU in microseconds for each tenth of a second, and on processes, as a command finds them in
/// its control group. Each is -1 if there is none below the machine's size.
fn limits_inside(s: &Sandbox) -> [i64; 3] {
    let script = "cd /sys/fs/cgroup; { cat memory.max cpu.max pids.max || cat memory/memory.limit_in_bytes cpu/cpu.cfs_quota_us pids/pids.max; } 2>&-";
    let said = s.ok(&format!("dual run sh -c '{script}; grep MemTotal /proc/meminfo | tr -dc 0-9; echo; nproc'"));
    let numbers: Vec<i64> = said.lines().map(|line| line.split(' ').next().unwrap().parse().unwrap_or(-1)).collect();
    let [memory, quota, processes, kibibytes, cores] = numbers[..] else { panic!("{said}") };
    let below = |limit: i64, machine: i64| if limit < machine { limit } else { -1 };
    [below(memory, kibibytes << 10), below(quota, cores * 100_000), processes]
}

/// Changes the keys while a command runs. `configure` writes them, and `own` is the memory and CPU without them.
fn keys_apply_live(s: &Sandbox, configure: impl Fn(&str), own: [i64; 2]) {
    configure("memory = '256Mi'\ncpu = '0.5'");
    let [memory, quota, processes] = limits_inside(s);
    assert_eq!([memory, quota], [256 * MIB, 50_000]);
    assert!((2048..=65_536).contains(&processes), "{processes}");
    let (id, running) = (s.container_id(), s.long_command(""));
    for (keys, expected) in [
        ("memory = '1Gi'\ncpu = 9000", [1024 * MIB, -1]),
        ("", own),
        ("memory = '128Mi'\ncpu = '750m'", [128 * MIB, 75_000]),
    ] {
        configure(keys);
        assert_eq!(limits_inside(s), [expected[0], expected[1], processes], "{keys}");
    }
    s.write("stop", "");
    assert_eq!((running.finish().stdout.as_str(), s.container_id()), ("finished\n", id));
}

fn keys_are_added_changed_and_removed_live() {
    let s = workspace("");
    keys_apply_live(&s, |keys| s.configure(&format!("image = 'host'\n{keys}")), [-1, -1]);
    has(s.sh("dual trust").stderr, &["memory", "at most 128.00 MiB", "at most 0.75 cores"]);

    // A container of an earlier release has neither a limit on processes nor a record of this build's.
    set_keys(&s, "");
    s.ok("dual up; rm stop");
    let (holder, id) = (s.spawn("exec node hog.js 150 waits"), s.container_id());
    eventually("the memory taken", || holder.stdout() == "holding\n");
    docker(&["update", "--pids-limit", "-1", &id]);
    s.ok("rm ~/.dual/run/dual-*/record.json");
    assert!(limits_inside(&s)[2] >= 2048);

    set_keys(&s, "memory = '64Mi'");
    has(s.fails(125, "node -p 1"), &["`memory` cannot go down to 64.00 MiB", "hint: raise it"]);
    s.write("stop", "");
    assert_eq!(holder.finish().code, 0);
    assert_eq!(limits_inside(&s)[0], 64 * MIB);

    docker(&["stop", "-t0", &id]);
    set_keys(&s, "memory = '300Mi'");
    assert_eq!((limits_inside(&s)[0], s.container_id()), (300 * MIB, id));
}

fn a_kill_is_explained_only_to_its_own_command() {
    a_kill_is_explained("direct");
}

fn a_kill_is_explained_only_to_its_own_command_on_stream() {
    a_kill_is_explained("stream");
}

fn a_kill_is_explained(transport: &str) {
    let server = "[servers]\nweb = 'node hog.js 300'";
    let mut s = workspace(&format!("memory = '192Mi'\n{server}"));
    s.env.insert("DUAL_TRANSPORT", transport.into());
    let bystander = s.spawn("exec dual run sh -c 'echo up; until [ -e stop ]; do sleep .1; done; kill -9 $$'");
    eventually("the bystander", || bystander.stdout() == "up\n");
    let id = s.container_id();

    has(s.fails(-9, "exec node hog.js 300"), &[KILLED, "of 192.00 MiB\nhint: raise `memory`"]);
    has(s.fails(3, "dual run sh -c 'node hog.js 300; exit 3'"), &[KILLED]);
    assert_eq!(s.fails(-9, "exec dual run sh -c 'kill -9 $$'"), "");
    has(s.fails(125, "dual up"), &["web | dual: the kernel killed", "code 137"]);
    // A command that goes on hears of it at once.
    let goes_on = s.spawn("exec dual run sh -c 'node hog.js 300; exec sleep 90' 2>&1");
    eventually("the explanation", || goes_on.stdout().contains(KILLED));
    s.write("stop", "");
    let bystander = bystander.finish();
    assert_eq!((bystander.code, bystander.stderr.as_str()), (-9, ""));

    // The kernel kills the largest process, and not the one that asks for more.
    let large = s.spawn("rm stop; exec node hog.js 130 waits");
    eventually("the memory taken", || large.stdout() == "holding\n");
    assert_eq!(s.ok("dual run sh -c 'node hog.js 100; true' 2>&1"), "holding");
    has(large.finish().stderr, &[KILLED]);
    assert_eq!(s.container_id(), id);
}

fn files_in_memory_leave_room_for_commands() {
    let s = workspace("memory = '64Mi'");
    let fill = "exec dual run dd if=/dev/zero of=/dev/shm/full bs=64k count=2000";
    has(s.fails(1, fill), &["No space left"]);
    assert_eq!(s.ok("dual run rm /dev/shm/full 2>&1"), "");

    // A container that was made with no limit has a /dev/shm above it. Its writer is smaller than dual's own processes.
    set_keys(&s, "");
    s.ok("dual up --rebuild");
    set_keys(&s, "memory = '64Mi'");
    let state = || docker(&["inspect", "--format", "{{.Id}} {{.State.StartedAt}}", &s.container_id()]);
    let before = state();
    has(s.fails(-9, fill), &[KILLED, "hint: files in /dev/shm"]);
    has(s.ok("node -e 'fs.unlinkSync(`/dev/shm/full`)' 2>&1"), &["warning: files in /dev/shm"]);
    assert_eq!((limits_inside(&s)[0], state()), (64 * MIB, before));
}

fn at_the_limit_on_processes_dual_says_so_and_still_works() {
    at_the_limit_on_processes("direct");
}

fn at_the_limit_on_processes_dual_says_so_and_still_works_on_stream() {
    at_the_limit_on_processes("stream");
}

fn at_the_limit_on_processes(transport: &str) {
    let port = free_port();
    let mut s =
        workspace(&format!("[servers]\nweb = \"node -e 'http.createServer((q, r) => r.end()).listen({port})'\""));
    s.env.insert("DUAL_TRANSPORT", transport.into());
    s.ok("dual up");
    let idle = s.spawn("exec dual run sh -c 'echo up; exec sleep 90'");
    eventually("the idle command", || idle.stdout() == "up\n");
    docker(&["update", "--pids-limit", "40", &s.container_id()]);
    let said = "dual: the container has reached its limit of 40 processes and threads";

    let sleepers = "for n in $(seq 60); do sleep 90 & done";
    let refused = s.sh(&format!("dual run sh -c '({sleepers}) > /dev/null; exit 3'"));
    assert_eq!(refused.code, 3);
    has(refused.stderr, &["fork", said]);
    // The last few pids are free again, and `dual kill` frees more, so the limit is lowered.
    docker(&["update", "--pids-limit", "10", &s.container_id()]);
    for _ in 0..2 {
        has(s.fails(125, "node -p 1"), &["limit of 10 processes", "hint: end what `dual status` lists"]);
    }
    has(s.ok("dual status"), &["sleep 90", "memory"]);
    s.ok(&format!("dual kill {port}"));
    assert_eq!(get(port.into()), None);
    s.ok("dual down");
    assert!(!idle.finish().stderr.contains("limit"));
    assert_eq!(s.ok("node -p 1 2>&1"), "1");
}

fn a_dev_containers_own_limits_return_when_the_keys_go() {
    let s = workspace("");
    let options = ["--memory=512m", "--memory-reservation=400m", "--cpus=0.9", "--pids-limit=3000"];
    s.write(".devcontainer.json", &json!({ "image": images::node(), "runArgs": options }).to_string());
    keys_apply_live(
        &s,
        |keys| s.configure(&format!("devcontainer = '.devcontainer.json'\n{keys}")),
        [512 * MIB, 90_000],
    );
    assert_eq!(limits_inside(&s)[2], 3000);
}

fn a_services_own_limits_return_when_the_keys_go() {
    let s = workspace("");
    s.add_compose("compose-5");
    let service = json!({
        "image": images::node(),
        "command": "sleep infinity",
        "network_mode": "none",
        "cpu_quota": 90_000,
        "deploy": { "resources": { "limits": { "memory": "512m" } } },
    });
    s.write("compose.yml", &json!({ "services": { "app": service } }).to_string());
    s.write(".devcontainer.json", r#"{"dockerComposeFile": "compose.yml", "service": "app"}"#);
    keys_apply_live(
        &s,
        |keys| s.configure(&format!("devcontainer = '.devcontainer.json'\n{keys}")),
        [512 * MIB, 90_000],
    );
}

fn a_limit_that_cannot_apply_is_refused() {
    let mut s = workspace("");
    s.write(".dual.toml", "container = 'theirs'\ncpu = 1");
    has(s.fails(125, "dual trust"), &["`cpu` cannot apply", "not dual's to change"]);

    set_keys(&s, "");
    let rig = Rig::of(&s);
    s.use_engine(&rig.up(&[("ROOTLESS", "1".as_ref())]));
    rig.load(&images::node());
    assert_eq!(s.ok("node -p 1"), "1");
    assert_eq!(s.json("dual status --json")["memory_bytes"], Value::Null);
    has(s.sh("dual doctor").stdout, &["warn  limits", "no limit on processes"]);
    for key in ["memory = '1Gi'", "cpu = 1"] {
        set_keys(&s, key);
        has(s.fails(125, "node -p 1"), &["cannot apply", "would not enforce it"]);
    }
}

fn they_apply_on_an_engine_in_a_virtual_machine() {
    let mut s = workspace("");
    let _rig = Rig::start(&mut s);
    keys_apply_live(&s, |keys| set_keys(&s, keys), [-1, -1]);
    has(s.fails(-9, "exec node hog.js 300"), &[KILLED]);
    let holder = s.spawn("rm stop; exec node hog.js 80 waits");
    eventually("the memory taken", || holder.stdout() == "holding\n");
    assert!((80 * MIB..128 * MIB).contains(&memory_bytes(&s)));
    set_keys(&s, "memory = '64Mi'");
    has(s.fails(125, "node -p 1"), &["`memory` cannot go down"]);

    s.kill_processes();
    eventually("the memory freed", || memory_bytes(&s) < 30 * MIB);
    s.ok(&format!("DUAL_ALLOW=stop docker pause {}", s.container_id()));
    assert_eq!(s.json("dual status --all --json")[0]["state"], "paused");
}

fn they_apply_under_podman() {
    let (mut s, mut podman) = (workspace(""), Podman::new());
    let address = podman.start(&s);
    s.ok(&format!("docker save {} | docker -H {address} load", images::node()));
    s.use_engine(&address);
    keys_apply_live(&s, |keys| set_keys(&s, keys), [-1, -1]);
    // Podman 4 forgets a live change when the container stops.
    s.ok(&format!("DUAL_ALLOW=stop docker stop -t0 {}", s.container_id()));
    has(s.fails(-9, "exec node hog.js 300"), &[KILLED]);
    assert!(memory_bytes(&s) < 30 * MIB);
}

fn memory_bytes(s: &Sandbox) -> i64 {
    s.json("dual status --json")["memory_bytes"].as_i64().unwrap()
}

fn status_shows_memory_and_the_last_use() {
    let s = workspace("memory = '1Gi'\ndocker = 'own'");
    let field = |name: &str| s.json("dual status --json")[name].clone();
    assert_eq!([field("memory_bytes"), field("last_used")], [Value::Null, Value::Null]);

    s.ok("dual run dd if=/dev/zero of=/.dual-runtime/run/cached bs=1M count=60");
    let holder = s.spawn("exec node hog.js 100 waits");
    eventually("the memory taken", || holder.stdout() == "holding\n");
    docker(&["pause", &s.container_id()]);
    assert!((100 * MIB..150 * MIB).contains(&memory_bytes(&s)));
    has(s.ok("dual status"), &[" MiB of 1.00 GiB", "\nlast used  just now"]);
    has(s.ok("dual status --all"), &["MEMORY", " MiB", "LAST USED", "just now"]);
    docker(&["unpause", &s.container_id()]);
    drop(holder);

    let long_ago = "2001-02-03T04:05:06.000Z";
    for (script, is_use) in [
        ("node -v", true),
        ("dual up", true),
        ("docker start absent || true", true),
        ("dual status --all; dual explain node; dual host node -v; docker ps", false),
        ("dual down; rm -r ~/.dual/run", false),
    ] {
        s.ok(&format!("touch -d {long_ago} ~/.dual/workspaces/*.used; {script}"));
        assert_eq!(field("last_used").as_str().unwrap() > long_ago, is_use, "{script}");
    }
    assert_eq!([field("memory_bytes"), field("last_used")], [Value::Null, long_ago.into()]);
}
