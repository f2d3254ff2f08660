//! `dual doctor`.

use std::net::TcpListener;

use rustix::process::{Pid, Signal, kill_process};

use crate::support::rig::Rig;
use crate::support::servers::{free_port, get};
use crate::support::{Sandbox, eventually, has};

tests! {
    needs ["engine"];
    a_healthy_workspace_passes_and_shows_both_sides,
    what_shadows_a_shim_is_named_with_its_fix "zsh" "fish",
    each_failure_has_its_fix,
    a_missing_prompt_hook_is_reported "zsh" "fish",
    binaries_of_another_platform_are_reported_until_a_volume_covers_them,
    a_watcher_is_tried_where_the_engine_is_in_a_virtual_machine "root" "bindfs" "python3",
    a_port_that_a_host_program_has_is_named,
    a_silent_broker_or_router_is_named_and_the_fix_works "matrix",
    the_socket_is_tried_from_inside,
    a_mistyped_key_is_one_failure,
}

fn healthy() -> Sandbox {
    let s = Sandbox::workspace("image = 'IMAGE'");
    // Doctor runs a blocked docker command, which must not reach a real docker even if the guard fails.
    s.stand_in("docker");
    s.ok("dual setup");
    s
}

fn a_healthy_workspace_passes_and_shows_both_sides() {
    let s = healthy();
    has(s.ok("dual doctor"), &["login shell", "was blocked", "direct", "hostname", "PID 1", "cannot be hidden"]);
    let report = s.json("dual doctor --json");
    let seen = report["observations"].as_array().unwrap();
    let same: Vec<_> =
        seen.iter().filter(|row| row["host"] == row["container"]).map(|row| row["name"].as_str().unwrap()).collect();
    assert_eq!((&report["ok"], &same[..5]), (&true.into(), &["hostname", "user", "HOME", "directory", "platform"][..]));
}

fn what_shadows_a_shim_is_named_with_its_fix() {
    let s = healthy();
    s.program("../home/.nvm/bin/node", "#!/bin/sh\n");
    // The trap takes the place of dual's, which would put the shims first again.
    for (shell, file, lines) in [
        ("bash", ".bashrc", "trap : DEBUG\nPATH=~/.nvm/bin:$PATH\nalias npm=x\nyarn() { :; }"),
        ("zsh", ".zshrc", "trap : DEBUG\nPATH=~/.nvm/bin:$PATH\nalias npm=x\nyarn() { :; }"),
        ("fish", ".config/fish/config.fish", "set PATH ~/.nvm/bin $PATH\nfunction yarn; end"),
    ] {
        let output = s.sh(&format!("echo '{lines}' >> ~/{file}; SHELL=$(command -v {shell}) dual doctor"));
        assert_eq!(output.code, 125);
        has(
            &output.stdout,
            &["/.nvm/bin comes before the shims, and shadows node", "fix: after the line", "function shadows yarn"],
        );
        assert_eq!(output.stdout.contains("node until the first prompt"), shell != "fish");
        assert_eq!(output.stdout.contains("alias shadows npm"), shell != "fish");
    }
}

fn each_failure_has_its_fix() {
    let s = healthy();
    for (fault, name) in [
        ("export DOCKER_HOST=unix://$HOME/absent.sock; cd", "engine"),
        ("export DOCKER_BIN=/no/such", "DOCKER_BIN"),
        ("PATH=${PATH#*:}", "guard"),
        ("echo >> .dual.toml", "trust"),
        ("rm ~/.profile", "login shell"),
    ] {
        let output = s.sh(&format!("{fault}; ~/.dual/bin/dual doctor --json"));
        let report: serde_json::Value = serde_json::from_str(&output.stdout).unwrap();
        let check = report["checks"].as_array().unwrap().iter().find(|check| check["name"] == name).unwrap();
        assert!(
            output.code == 125 && check["status"] == "fail" && check["fix"].is_string() && check.get("mend").is_none(),
            "{fault}: {check}"
        );
    }
}

/// Each check with that name, as one line of text.
fn checks(s: &Sandbox, before: &str, name: &str) -> Vec<String> {
    let report = s.json(&format!("{before} dual doctor --json || test $? = 125"));
    let named = report["checks"].as_array().unwrap().iter().filter(|check| check["name"] == name);
    named.map(|check| ["status", "detail", "fix"].map(|field| check[field].as_str().unwrap_or("")).join(" ")).collect()
}

fn a_missing_prompt_hook_is_reported() {
    let s = healthy();
    for (shell, file, line) in [
        ("bash", ".bashrc", "PROMPT_COMMAND=mine"),
        ("zsh", ".zshrc", "precmd_functions=(mine)"),
        ("fish", ".config/fish/config.fish", "functions -e __dual_restore"),
    ] {
        let hook = || checks(&s, &format!("SHELL=$(command -v {shell})"), "prompt hook").concat();
        has(hook(), &["ok keeps"]);
        s.ok(&format!("echo '{line}' >> ~/{file}"));
        has(hook(), &["warn a new shell lacks it"]);
    }
}

fn binaries_of_another_platform_are_reported_until_a_volume_covers_them() {
    let s = healthy();
    let own = if cfg!(target_arch = "aarch64") { "arm64" } else { "x64" };
    s.ok(&format!(
        r"mkdir -p node_modules/.pnpm/@esbuild+darwin-arm64@0.21.5 apps/web/node_modules/addon-darwin-x64
        mkdir -p both/node_modules/{{@esbuild/darwin-arm64,@esbuild/linux-{own},fsevents}}"
    ));
    s.write(".venv/pyvenv.cfg", "home = /usr/local/bin\n");
    s.write(".venv/lib/python3.12/site-packages/numpy-2.0.dist-info/WHEEL", "Tag: cp312-cp312-macosx_14_0_arm64\r\n");
    let found = checks(&s, "", "binaries");
    assert_eq!(found.len(), 3, "{found:?}");
    has(&found[0], &["warn .venv has numpy for macos aarch64", "add \".venv\" to `anonymous_volumes`"]);
    has(&found[1], &["warn node_modules has @esbuild for macos aarch64, which fails for routed commands"]);
    has(&found[2], &["warn apps/web/node_modules has addon for macos"]);
    s.configure("image = 'IMAGE'\nanonymous_volumes = ['node_modules', '.venv', 'apps/web/node_modules']");
    assert_eq!((checks(&s, "", "binaries"), s.ok("dual run ls -A node_modules")), (Vec::new(), String::new()));
}

fn a_watcher_is_tried_where_the_engine_is_in_a_virtual_machine() {
    let s = healthy();
    assert_eq!(checks(&s, "", "watchers"), [""; 0]);

    // This is the same engine, which only claims another kernel, so its mounts still pass file events on.
    s.write("../relay.py", include_str!("../rigs/vm-socket.py"));
    let _relay = s.spawn("exec /usr/bin/python3 ../relay.py ../vm.sock ${DOCKER_HOST#unix://} $(id -g)");
    eventually("the relay's socket", || s.root.join("vm.sock").exists());
    let relayed = format!("DOCKER_HOST=unix://{}/vm.sock", s.root.display());
    s.ok(&format!("{relayed} dual trust"));
    has(checks(&s, &relayed, "watchers").concat(), &["ok an edit made on the host was seen"]);
    s.write("../colima.yaml", "\u{feff}mountInotify: true\r\n");
    has(checks(&s, &relayed, "watchers").concat(), &["ok Colima passes on"]);

    // The rig's shares go through FUSE, which passes on no event.
    let mut s = Sandbox::empty();
    let _rig = Rig::start(&mut s);
    s.stand_in("docker");
    s.ok("../dist/dual setup");
    s.configure("image = 'IMAGE'");
    has(checks(&s, "", "watchers").concat(), &["warn a watcher in the container does not see", "CHOKIDAR_USEPOLLING"]);
    assert_eq!(s.ok("ls -A"), ".dual.toml");
}

fn a_port_that_a_host_program_has_is_named() {
    let (s, port) = (healthy(), free_port());
    has(checks(&s, "", "ports").concat(), &["ok ", "no server listens yet"]);
    let other = TcpListener::bind(("127.0.0.1", port)).unwrap();
    let server = s.spawn(&format!(
        "exec node -e 'http.createServer((_, r) => r.end(`up`)).listen({port}, () => console.log(1))'"
    ));
    eventually("the server listen", || !server.stdout().is_empty());
    has(checks(&s, "", "ports").concat(), &[&format!("warn the host's port {port} is another program's"), "lsof"]);
    drop(other);
    eventually("the port taken over", || get(port.into()).is_some());
    has(checks(&s, "", "ports").concat(), &[&format!("ok the router has {port} for work.localhost")]);
}

fn a_silent_broker_or_router_is_named_and_the_fix_works() {
    let s = healthy();
    for (role, name) in [("__broker", "broker"), ("__router", "ports")] {
        assert!(checks(&s, "", name).concat().starts_with("ok "));
        let has_role = |pid: &Pid| {
            std::fs::read_to_string(format!("/proc/{}/cmdline", pid.as_raw_pid())).is_ok_and(|line| line.contains(role))
        };
        let daemon = s.processes().into_iter().find(has_role).unwrap();
        kill_process(daemon, Signal::STOP).unwrap();
        let said = checks(&s, "", name).concat();
        kill_process(daemon, Signal::KILL).unwrap();
        has(said, &["fail ", "does not answer", &format!("dual {role}"), "kill -9"]);
        eventually("another answer", || checks(&s, "", name).concat().starts_with("ok "));
    }
}

fn the_socket_is_tried_from_inside() {
    let s = healthy();
    assert_eq!(checks(&s, "", "socket"), [""; 0]);
    s.configure("image = 'IMAGE'\ndocker = 'own'");
    for transport in ["direct", "stream"] {
        has(checks(&s, &format!("DUAL_TRANSPORT={transport}"), "socket").concat(), &["ok inside, the engine answers"]);
    }
    s.ok("dual run --root sh -ec 'test -L $0; rm $0' /var/run/docker.sock");
    has(checks(&s, "", "socket").concat(), &["fail inside, ", "dual up --rebuild"]);
    has(checks(&s, "dual up --rebuild;", "socket").concat(), &["ok "]);
}

fn a_mistyped_key_is_one_failure() {
    let s = healthy();
    s.write(".dual.toml", "host_ports = 'auto'\nprots = [1]");
    assert!(checks(&s, "", "shims").concat().starts_with("ok "));
    has(checks(&s, "", "trust").concat(), &["fail ", "did you mean `ports`?"]);
}
