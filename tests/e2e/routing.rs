//! What a routed command finds in its container.

use crate::support::servers::get;
use crate::support::{Sandbox, engine_socket, eventually, has, images};

tests! {
    needs ["engine"];
    the_example_is_installed_tested_and_served,
    the_example_runs_over_direct_in_an_image_with_another_libc "musl",
    the_environment_arrives_whole_but_for_the_hosts_own,
    certificates_are_there_even_when_named_later,
    a_tool_that_the_image_lacks_is_127_or_auto,
    a_directory_that_is_not_mounted_is_refused "scratch",
    git_works_in_a_worktree_and_in_hooks "git",
    a_sibling_package_is_mounted_and_nothing_else "scratch",
    a_host_program_stays_on_the_host_and_what_it_calls_is_routed,
    shims_inside_the_container_do_not_route_again,
    routing_works_where_the_host_is_a_container,
    dual_run_needs_no_file "git",
    a_private_home_has_the_same_path_and_its_own_contents,
    the_time_zone_and_a_later_tmpdir_are_the_hosts,
    the_ssh_agent_is_reached_after_a_restart_too "ssh-agent" "ssh-add" "ssh-keygen",
}

const TRANSPORTS: [&str; 3] = ["DUAL_TRANSPORT=direct", "DUAL_TRANSPORT=stream", "DUAL_TRANSPORT=plain"];
const IS_INSIDE: &str = "node -p 'require(\"fs\").existsSync(\"/.dual-runtime\")'";

fn install_test_and_serve(s: &Sandbox) {
    has(s.ok("npm install; npm test"), &["pass 2"]);
    assert_eq!(s.ok("find . ! -user $(id -u)"), "");
    // The second round finds the port free again.
    for _ in 0..2 {
        let server = s.spawn("exec timeout 100 npm run dev");
        let port = s.json("dual status --json")["ports"][0]["host_port"].as_u64().unwrap();
        eventually("the server's answer", || get(port) == Some(format!("hello from {}", s.work.display())));
        s.ok(&format!("kill -ALRM {}", server.child.id()));
        assert_eq!(server.finish().code, 124);
        eventually("the server end", || get(port).is_none());
    }
}

fn the_example_is_installed_tested_and_served() {
    let s = Sandbox::workspace("");
    s.copy("examples/hello", ".");
    s.ok("dual trust");
    install_test_and_serve(&s);
}

fn the_example_runs_over_direct_in_an_image_with_another_libc() {
    let mut s = Sandbox::workspace("");
    s.copy("examples/hello", ".");
    s.configure(&format!("image = '{}'\nports = [3000]", images::musl()));
    s.env.insert("DUAL_TRANSPORT", "direct".into());
    install_test_and_serve(&s);
}

fn the_environment_arrives_whole_but_for_the_hosts_own() {
    let s = Sandbox::workspace("image = 'IMAGE'\n[env]\nA = 'file'\nB = 'file'\nN = 3");
    for transport in TRANSPORTS {
        let seen = s.ok(&format!(r#"{transport} J='{{"a": "$b"}}' B=caller NVM_DIR=x LD_LIBRARY_PATH=/x LD_KEY=k dual run sh -c 'echo "$J|$A|$B|$N|$OF_IMAGE|$NVM_DIR$LD_LIBRARY_PATH|$LD_KEY"'"#));
        assert_eq!(seen, r#"{"a": "$b"}|file|caller|3|yes||k"#);
    }
    let path = s.ok("PATH=$PATH:$PWD/tools node -p process.env.PATH");
    let own = ["/dev/shm/.dual-", "/.dual-runtime/"];
    let others: Vec<&str> = path.split(':').filter(|entry| !own.iter().any(|own| entry.starts_with(own))).collect();
    assert_eq!(others[..2], [&format!("{}/tools", s.work.display()), "/usr/local/sbin"]);
    assert!(!others.concat().contains(".dual"), "{path}");
}

fn certificates_are_there_even_when_named_later() {
    let s = Sandbox::workspace("image = 'IMAGE'");
    s.write("../first.pem", "one");
    s.write("../second.pem", "two");
    let read =
        |file: &str| s.ok(&format!("SSL_CERT_FILE={}/{file} dual run sh -c 'cat $SSL_CERT_FILE'", s.root.display()));
    assert_eq!(read("first.pem"), "one");
    let id = s.container_id();
    assert_eq!(read("second.pem"), "two");
    s.ok("mv ../second.pem ../first.pem");
    assert_eq!((read("first.pem"), s.container_id()), ("two".into(), id));
}

fn a_tool_that_the_image_lacks_is_127_or_auto() {
    let s = Sandbox::workspace("image = 'IMAGE'\n[commands]\nsort = 'auto'");
    s.program("../bin/curl", "#!/bin/sh\necho host; cat\n");
    s.stand_in("sort");
    s.write("data", "");
    for transport in TRANSPORTS {
        let said = s.fails(127, &format!("{transport} pnpm install"));
        assert!(said.starts_with("dual: pnpm: command not found") && said.lines().count() == 1, "{said}");
        s.fails(126, &format!("{transport} dual run ./data"));
        assert_eq!(s.ok(&format!("echo input | {transport} curl")), "host\ninput");
        assert_eq!(s.ok(&format!("echo input | {transport} sort")), "input");
    }
    has(s.fails(125, "DUAL_TRANSPORT=pigeon node"), &["direct, stream or plain"]);
    has(s.fails(125, r"DUAL_TRANSPORT=plain node $'\xff'"), &["not UTF-8"]);
}

fn a_directory_that_is_not_mounted_is_refused() {
    let s = Sandbox::workspace("image = 'IMAGE'");
    s.ok("mkdir ../data; ln -s ../data data; ln -s /usr/local also-in-image");
    for transport in TRANSPORTS {
        has(
            s.fails(125, &format!("cd data; {transport} node -v")),
            &[&format!("{}/data", s.root.display()), "`mounts`"],
        );
        has(s.fails(125, &format!("cd also-in-image; {transport} node -v")), &["/usr/local is not mounted"]);
    }
    s.configure("image = 'IMAGE'\nmounts = ['../data:ro']");
    assert_eq!(s.ok(&format!("cd data; {IS_INSIDE}")), "true");
    has(s.fails(1, "dual run touch data/x"), &["Read-only file system"]);
    s.configure("image = 'IMAGE'\nmounts = ['../absent']");
    has(s.fails(125, "node -v"), &["absent: it does not exist"]);
}

fn git_works_in_a_worktree_and_in_hooks() {
    let s = Sandbox::workspace("");
    s.write("../main/.dual.toml", "");
    s.write("../main/package.json", r#"{"scripts": {"state": "git status --short"}}"#);
    s.ok("cd ../main; git init -q; git config user.name t; git config user.email t@example.invalid; git add .; git commit -qm x; dual trust; git worktree add -q ../tree");
    assert_eq!(s.ok("cd ../tree; touch new; npm run -s state"), "?? new");
    s.program("../main/.git/hooks/pre-commit", "#!/bin/sh\n[ \"$(node -p process.env.GIT_INDEX_FILE)\" = \"$GIT_INDEX_FILE\" ] && dual run git diff --cached --name-only > seen\n");
    assert_eq!(s.ok("cd ../tree; echo >> package.json; git commit -qam y; cat seen"), "package.json");
}

fn a_sibling_package_is_mounted_and_nothing_else() {
    let s = Sandbox::workspace("");
    s.ok("node -v");
    s.write("../lib/package.json", r#"{"name": "lib", "version": "1.0.0"}"#);
    s.write("../lib/index.js", "module.exports = 'sibling'");
    s.write("package.json", r#"{"dependencies": {"lib": "file:../lib"}}"#);
    assert_eq!(s.ok("dual trust; npm install >&2; node -p 'require(\"lib\")'"), "sibling");
    s.write("package.json", r#"{"dependencies": {"lib": "file:../dist"}}"#);
    has(s.sh("dual run ls ../dist").stderr, &["No such file or directory"]);
}

fn a_host_program_stays_on_the_host_and_what_it_calls_is_routed() {
    let s = Sandbox::workspace("");
    let body = "console.log(require('fs').existsSync('/.dual-runtime'), require('child_process').execSync('npm exec -c \"test -d /.dual-runtime && echo routed\"').toString())";
    s.program("../home/agent", &format!("#!/usr/bin/env node\n{body}"));
    s.program("../home/flagged", &format!("#!/usr/bin/env -S node -r fs\n{body}"));
    assert_eq!(s.ok("~/agent"), "false routed");
    assert_eq!(s.ok("~/flagged"), "false routed");
    assert_eq!(s.ok("cp ~/agent .; ./agent"), "true routed");
    assert_eq!(s.ok(&format!("{IS_INSIDE} ~/agent")), "true");
}

fn shims_inside_the_container_do_not_route_again() {
    let s = Sandbox::workspace("");
    assert_eq!(s.ok("dual run sh -c '. ~/.dual/env.sh; node -p 1+1'"), "2");
    for file in ["bin/x", "config.toml", "trust/x"] {
        has(s.sh(&format!("dual run touch ~/.dual/{file}")).stderr, &["Read-only"]);
    }
}

fn routing_works_where_the_host_is_a_container() {
    let (s, socket) = (Sandbox::workspace("image = 'IMAGE'"), engine_socket().unwrap());
    let (socket, root) = (socket.display(), s.root.display());
    let user = format!("--user $(id -u):$(id -g) --group-add $(stat -Lc %g {socket})");
    let host = format!(
        "docker run --rm --label {} {user} -v {socket}:{socket} -v {root}:{root} -e HOME -e DOCKER_HOST -w $PWD",
        s.label()
    );
    assert_eq!(s.ok(&format!("{host} {} ~/.dual/bin/{IS_INSIDE}", images::node())), "true");
}

fn dual_run_needs_no_file() {
    let s = Sandbox::workspace("");
    assert_eq!(
        s.ok("rm .dual.toml; dual down; git init -q; mkdir sub; cd sub; dual run ls -d /.dual-runtime ../.git"),
        "../.git\n/.dual-runtime"
    );
    assert_eq!(s.json("cd sub; dual status --json")["workspace"], s.work.to_str().unwrap());
    assert_eq!(s.ok(IS_INSIDE), "false");
    assert_eq!(s.ok("dual run realpath /lib/../share /bin/sh"), s.ok("realpath /usr/share /bin/sh"));
}

fn a_private_home_has_the_same_path_and_its_own_contents() {
    let s = Sandbox::workspace("");
    s.write("../home/secret", "");
    s.write("../home/code/app/.dual.toml", "home = 'private'");
    assert_eq!(s.ok("cd ~/code/app; dual trust; dual run sh -c 'touch ~/mine ~/code/also; ls ~'"), "code\nmine");
    assert_eq!(
        s.ok("cd ~/code/app; dual down; dual run ls ~/mine; ls ~"),
        format!("{}/mine\ncode\nsecret", s.home.display())
    );
}

fn the_time_zone_and_a_later_tmpdir_are_the_hosts() {
    let s = Sandbox::workspace("image = 'IMAGE'");
    let zone = "node -p 'Intl.DateTimeFormat().resolvedOptions().timeZone'";
    assert_eq!(s.ok(zone), s.ok(&format!("cd ..; {zone}")));
    s.ok("mkdir ../one ../two; for name in one two; do TMPDIR=$(cd ../$name; pwd) dual run mktemp | xargs ls; done");
    let id = s.container_id();
    s.ok("TMPDIR=$(cd ../one; pwd) node -v; rm -r ../one; node -v");
    assert_eq!(s.container_id(), id);
}

fn the_ssh_agent_is_reached_after_a_restart_too() {
    let s = Sandbox::workspace("");
    s.write("package.json", r#"{"scripts": {"keys": "ssh-add -l"}}"#);
    s.ok("ssh-keygen -q -t ed25519 -N '' -C the-key -f key");
    // No mount covers the first two paths, and the last path is shared.
    for socket in [s.root.join("agent"), s.root.join("agent"), s.home.join("agent")] {
        let _ = std::fs::remove_file(&socket);
        let _agent = s.spawn(&format!("exec ssh-agent -D -a {}", socket.display()));
        eventually("the agent", || s.sh(&format!("SSH_AUTH_SOCK={} ssh-add key", socket.display())).code == 0);
        for transport in &TRANSPORTS[..2] {
            has(s.ok(&format!("SSH_AUTH_SOCK={} {transport} npm run -s keys", socket.display())), &["the-key"]);
        }
    }
}
