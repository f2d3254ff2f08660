//! Layers, trust and broken files, as a caller meets them. No engine is in reach.

use crate::support::{Sandbox, has};

tests! {
    needs [];
    an_untrusted_file_stops_routes_but_not_passes,
    a_change_never_turns_a_route_into_a_host_run,
    trust_covers_the_files_that_are_named,
    worktrees_share_trust_and_strangers_do_not "git",
    a_name_that_one_workspace_asked_for_passes_in_others,
    a_config_error_names_the_file_the_line_and_the_key_meant,
    a_broken_file_never_lifts_a_block,
    files_that_are_no_config_are_refused_at_once,
    another_tools_table_is_a_warning,
    explain_gives_the_rule_and_runs_nothing,
}

fn sandbox() -> Sandbox {
    let s = Sandbox::new();
    s.stand_in("npm");
    s.stand_in("cargo");
    s
}

fn an_untrusted_file_stops_routes_but_not_passes() {
    let s = sandbox();
    s.write(".dual.toml", "[commands]\nnpm = 'host'");
    has(s.fails(125, "mkdir sub; cd sub; npm test"), &[".dual.toml is not trusted", "dual trust"]);
    assert_eq!(s.ok("docker ps"), "docker [ps]");
    assert_eq!(s.ok("dual trust; npm test"), "npm [test]");
    has(s.fails(125, "dual trust --revoke; npm test"), &["not trusted"]);
}

fn a_change_never_turns_a_route_into_a_host_run() {
    let s = sandbox();
    s.configure("extra_commands = ['cargo']\n[commands]\n'docker push' = 'block'\n'npm publish' = 'host'");
    for changed in ["", "[commands]\ncargo = 'host'", "extra_commands = ["] {
        s.write(".dual.toml", changed);
        s.fails(125, "cargo build");
        s.fails(125, "npm publish");
        s.fails(126, "docker push x");
    }
}

fn trust_covers_the_files_that_are_named() {
    let s = sandbox();
    s.write("Dockerfile", "FROM a");
    s.configure("dockerfile = 'Dockerfile'");
    has(s.fails(125, "npm test"), &["no container engine answers", "no-engine.sock", "hint: start"]);
    s.write("Dockerfile", "FROM b");
    has(s.fails(125, "npm test"), &["has changed", "dual trust"]);
}

fn worktrees_share_trust_and_strangers_do_not() {
    let s = sandbox();
    s.write("main/.dual.toml", "[commands]\nnpm = 'host'");
    s.ok("cd main; git init -q; git add .; git -c user.name=t -c user.email=t@example.invalid commit -qm x; git worktree add -q ../tree; dual trust");
    assert_eq!(s.ok("cd tree; npm x"), "npm [x]");
    s.fails(125, "cp -R tree copy; cd copy; npm x");
}

fn a_name_that_one_workspace_asked_for_passes_in_others() {
    let s = sandbox();
    s.write("a/.dual.toml", "extra_commands = ['cargo']");
    s.write("b/.dual.toml", "");
    s.ok("(cd a; dual trust); cd b; dual trust");
    has(s.fails(125, "cd a; cargo x"), &["no container engine"]);
    assert_eq!(s.ok("cd b; cargo x"), "cargo [x]");
    has(s.fails(125, "cd b; ln -sf dual ~/.dual/bin/cargo; cargo x"), &["no container engine"]);
    assert_eq!(s.ok("cargo x"), "cargo [x]");
}

fn a_config_error_names_the_file_the_line_and_the_key_meant() {
    let s = sandbox();
    s.write(".dual.toml", "# ours\nimgae = 'x'\n");
    for command in ["npm test", "dual trust"] {
        has(s.fails(125, command), &[".dual.toml:2: unknown key `imgae`", "did you mean `image`?"]);
    }
    assert_eq!(s.ok("docker ps"), "docker [ps]");
}

fn a_broken_file_never_lifts_a_block() {
    let s = sandbox();
    s.write(
        "../home/.dual/config.toml",
        "[guard]\nstop = 'allow'\nlocked = true\nremove = \n[commands\n'npm publish' = 'block'",
    );
    has(s.fails(126, "docker stop x"), &["config.toml:4", "cannot be read"]);
    s.fails(126, "DUAL_ALLOW=remove docker rm x");
    s.fails(126, "npm publish");
    assert_eq!(s.ok("npm test"), "npm [test]");
}

fn files_that_are_no_config_are_refused_at_once() {
    let s = sandbox();
    for (make, cause) in [
        ("mkfifo .dual.toml", "not a regular file"),
        ("ln -s nowhere .dual.toml", "cannot read"),
        ("head -c 2000000 /dev/zero > .dual.toml", "limit of 1 MiB"),
        (r"printf '\xff\xfei\0' > .dual.toml", "save it as UTF-8"),
        ("{ printf 'ports = '; head -c 500000 /dev/zero | tr '\\0' '['; } > .dual.toml", "max recursion depth"),
    ] {
        has(s.fails(125, &format!("rm -f .dual.toml; {make}; npm test")), &[cause]);
        assert_eq!(s.ok("docker ps"), "docker [ps]");
    }
}

fn another_tools_table_is_a_warning() {
    let s = sandbox();
    s.write(".dual.toml", "setup = \"echo \\u001b[2J\"\n[shared]\nfiles = ['.env']");
    let said = s.ok("dual trust 2>&1");
    has(&said, &["warning", "[shared]", "echo \\", "u{1b}[2J"]);
    assert!(!said.contains('\x1b'));
    has(s.sh("dual doctor").stdout, &["warn", "[shared]"]);
}

fn explain_gives_the_rule_and_runs_nothing() {
    let s = sandbox();
    s.configure("[commands]\n'npm publish' = 'host'");
    let explain = |line: &str| s.json(&format!("dual explain --json {line}"));
    let passed = explain("npm publish --json");
    assert_eq!((&passed["action"], &passed["line"]), (&"host".into(), &2.into()));
    assert_eq!(passed["binary"], s.root.join("bin/npm").to_str().unwrap());
    assert_eq!(explain("npm test")["action"], "container");
    assert_eq!(explain("curl x")["action"], "auto");
    assert_eq!(explain("make")["action"], "host");
    assert_eq!(explain("docker volume prune")["class"], "prune");
    has(s.ok("dual explain docker rm x"), &["block", "remove", "built-in policy"]);
    assert_eq!(s.json("dual log --json")["event"], "trust");
}
