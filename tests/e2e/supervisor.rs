//! The supervisor under load, abuse, upgrades and faults.

use crate::support::servers::Proxy;
use crate::support::{Sandbox, docker, engine_socket, eventually, has, images};

tests! {
    needs ["engine"];
    it_needs_nothing_from_the_image,
    a_warm_call_asks_no_engine "socat",
    a_long_home_is_no_obstacle,
    only_the_owner_is_served "root",
    ignored_and_blocked_signals_and_closed_stdin_are_inherited "python3",
    two_hundred_at_once_give_two_hundred_right_results,
    ten_thousand_commands_leave_nothing_behind "matrix",
    malformed_frames_never_bring_it_down "python3",
    a_stalled_reader_does_not_grow_the_shim,
    an_upgrade_leaves_running_commands_alone,
    a_fault_ends_the_command_with_125_and_the_next_mends_it "procps",
    a_cut_connection_to_the_engine_is_never_success,
}

const SUPERVISED: [&str; 2] = ["DUAL_TRANSPORT=direct", "DUAL_TRANSPORT=stream"];

/// The listener's pid on the host.
fn listener(s: &Sandbox) -> String {
    docker(&["inspect", "-f", "{{.State.Pid}}", &s.container_id()])
}

fn it_needs_nothing_from_the_image() {
    let s = Sandbox::workspace(&format!("image = '{}'", images::bare()));
    for transport in SUPERVISED {
        assert_eq!(s.ok(&format!("{transport} dual run echo bare")), "bare");
    }
}

fn a_warm_call_asks_no_engine() {
    let (mut s, socket) = (Sandbox::workspace(""), engine_socket().unwrap());
    let relay = s.spawn(&format!("exec socat -t 60 UNIX-LISTEN:engine.sock,fork UNIX-CONNECT:{}", socket.display()));
    eventually("the socket", || s.work.join("engine.sock").exists());
    s.use_engine(&format!("unix://{}/engine.sock", s.work.display()));
    s.ok("dual up");
    drop(relay);
    s.ok("rm -f engine.sock");
    assert_eq!(s.ok("node -p 1+1"), "2");
    has(s.fails(125, "DUAL_TRANSPORT=plain node -p 1+1"), &["engine.sock"]);
}

fn a_long_home_is_no_obstacle() {
    let mut s = Sandbox::empty().with_engine();
    s.env.insert("DUAL_HOME", format!("{}/{}", s.home.display(), "long".repeat(50)));
    assert_eq!(s.ok("DUAL_TRANSPORT=direct ../dist/dual run echo reached"), "reached");
}

fn only_the_owner_is_served() {
    use std::io::Read;
    let s = Sandbox::workspace("");
    assert_eq!(s.ok("dual up; stat -c %a ~/.dual/run/*/shared ~/.dual/run/*/shared/*.sock | xargs"), "700 600");
    // Root can connect despite the socket's mode, but is refused because it is not the owner.
    let mut answer = Vec::new();
    let directory = std::fs::File::open(s.ok("echo ~/.dual/run/*/shared")).unwrap();
    let socket = format!(
        "/proc/self/fd/{}/{}",
        std::os::fd::AsRawFd::as_raw_fd(&directory),
        s.ok("cd ~/.dual/run/*/shared; ls *.sock")
    );
    std::os::unix::net::UnixStream::connect(socket).unwrap().read_to_end(&mut answer).unwrap();
    assert_eq!(answer, b"");
}

fn ignored_and_blocked_signals_and_closed_stdin_are_inherited() {
    let s = Sandbox::workspace("");
    s.write("call.py", "import os, signal, sys\nsignal.signal(signal.SIGHUP, signal.SIG_IGN)\nsignal.signal(signal.SIGCHLD, signal.SIG_IGN)\nsignal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])\nos.close(0)\nos.execvp(sys.argv[1], sys.argv[1:])");
    let seen = |prefix: &str| {
        let masks = s.ok(&format!("python3 call.py {prefix} grep -E Sig[IB] /proc/self/status | cut -f2"));
        // Signals 32 and 33 are libc's own, which it lets no program read or set.
        let masks: Vec<u64> =
            masks.lines().map(|mask| u64::from_str_radix(mask, 16).unwrap() & !(0b11 << 31)).collect();
        (masks, s.ok(&format!("python3 call.py {prefix} ls /proc/self/fd")))
    };
    for transport in SUPERVISED {
        assert_eq!(seen(&format!("env {transport} dual run")), seen(""));
    }
}

fn two_hundred_at_once_give_two_hundred_right_results() {
    let s = Sandbox::workspace("image = 'IMAGE'");
    for transport in SUPERVISED {
        s.ok(&format!("dual up; for n in $(seq 200); do (set +e; echo in$n | {transport} dual run sh -c \"cat; echo err$n >&2; exit $n\" > $n 2>&1; echo $? >> $n) & done; wait"));
        for n in 1..=200 {
            assert_eq!(s.read(&n.to_string()), format!("in{n}\nerr{n}\n{n}\n"), "{transport}");
        }
    }
}

fn ten_thousand_commands_leave_nothing_behind() {
    let s = Sandbox::workspace("image = 'IMAGE'");
    let after = |count: u32| {
        // Each script has a deadline, which all of the commands together would miss on a busy machine.
        for _ in 0..count / 100 {
            s.ok("seq 100 | xargs -P 2 -n 1 dual run true");
        }
        // The heading, the listener, the session that waits, and the mux.
        eventually("the sessions end", || docker(&["top", &s.container_id()]).lines().count() == 4);
        let held =
            s.ok(&format!("ls /proc/{0}/fd | wc -l; awk '/^RssAnon/ {{ print $2 }}' /proc/{0}/status", listener(&s)));
        held.lines().map(|number| number.parse().unwrap()).collect::<Vec<u32>>()
    };
    let (early, late) = (after(100), after(9900));
    // Memory may differ by the page that a longer queue of sessions once touched.
    assert!(late[0] <= early[0] && late[1] <= early[1] + 8, "descriptors and KiB: {early:?}, then {late:?}");
}

fn malformed_frames_never_bring_it_down() {
    let s = Sandbox::workspace("image = 'IMAGE'");
    let (running, before) = (s.long_command(""), listener(&s));
    s.write("fuzz.py", r#"
import contextlib, os, random, socket, struct
random.seed(1)
for _ in range(400):
    body = bytes([random.randrange(10)]) + random.randbytes(random.randrange(60))
    header = struct.pack("<II", random.choice([len(body), len(body), random.getrandbits(32)]), random.choice([2**32 - 1, 2**32 - 2, 1]))
    with socket.socket(socket.AF_UNIX) as link, contextlib.suppress(ConnectionError):
        link.connect(os.listdir()[0])
        socket.send_fds(link, [(header + body)[:random.choice([3, 99, 99])]], [1] * random.randrange(1, 9))
        link.shutdown(socket.SHUT_WR)
        while link.recv(999): pass
"#);
    assert_eq!(s.ok("(cd ~/.dual/run/*/shared; python3 $OLDPWD/fuzz.py); node -p 1+1; touch stop"), "2");
    assert_eq!((running.finish().stdout, listener(&s)), ("finished\n".into(), before));
}

fn a_stalled_reader_does_not_grow_the_shim() {
    let s = Sandbox::workspace("image = 'IMAGE'");
    let held = s.ok("dual up; mkfifo f; exec 7<>f; DUAL_TRANSPORT=stream dual run yes > f & sleep 3; awk '/^RssAnon/ { print $2 }' /proc/$!/status; kill $!");
    assert!(held.parse::<u32>().unwrap() < 8000, "{held} KiB");
}

fn an_upgrade_leaves_running_commands_alone() {
    let s = Sandbox::workspace("image = 'IMAGE'\nsetup = 'echo >> set-up'");
    let (running, id) = (s.long_command(""), s.container_id());
    // A flag in the ELF header, which nothing reads, makes it another build.
    s.ok(
        r"cp ../dist/dual ../dist/dual-new; printf '\1' | dd of=../dist/dual-new bs=1 seek=48 conv=notrunc status=none",
    );
    s.ok("../dist/dual-new setup --no-modify-path");
    for transport in SUPERVISED {
        assert_eq!(s.ok(&format!("{transport} node -p 1+1")), "2");
    }
    assert_eq!(s.ok("ls ~/.dual/run/*/shared/*.sock | wc -l; touch stop"), "2");
    assert_eq!(running.finish().stdout, "finished\n");
    docker(&["stop", &id]);
    assert_eq!(s.ok("DUAL_TRANSPORT=direct node -p 1+1"), "2");
    assert_eq!((s.container_id(), s.read("set-up")), (id, "\n".into()));
}

fn a_fault_ends_the_command_with_125_and_the_next_mends_it() {
    let s = Sandbox::workspace("image = 'IMAGE'");
    let kill_listener = || drop(s.ok(&format!("kill -KILL {}", listener(&s))));
    let kill_session = || drop(s.ok("kill -KILL $(cut -d' ' -f4 /proc/$(dual run pgrep -of finished)/stat)"));
    let stop = || drop(docker(&["stop", &s.container_id()]));
    let faults: [(&str, &dyn Fn()); 7] = [
        ("direct", &kill_listener),
        ("direct", &kill_session),
        ("direct", &stop),
        ("stream", &kill_listener),
        ("stream", &kill_session),
        ("stream", &stop),
        ("plain", &stop),
    ];
    for (transport, fault) in faults {
        let running = s.long_command(&format!("DUAL_TRANSPORT={transport}"));
        fault();
        let ended = running.finish();
        assert_eq!(
            (ended.code, ended.stdout.as_str(), ended.stderr.lines().count()),
            (125, "", 1),
            "{transport}: {}",
            ended.stderr
        );
        assert_eq!(s.ok(&format!("DUAL_TRANSPORT={transport} node -p 1+1")), "2");
        assert_eq!(s.read("up"), "\n", "it ran once");
        eventually("the command gone", || s.json("dual status --json")["commands"] == serde_json::json!([]));
    }
}

fn a_cut_connection_to_the_engine_is_never_success() {
    let (mut s, proxy) = (Sandbox::workspace("image = 'IMAGE'"), Proxy::start());
    s.use_engine(&proxy.address);
    for transport in ["stream", "plain"] {
        let running = s.long_command(&format!("DUAL_TRANSPORT={transport}"));
        proxy.cut();
        let ended = running.finish();
        assert_eq!(ended.code, 125);
        has(ended.stderr, &["went away"]);
    }
}
