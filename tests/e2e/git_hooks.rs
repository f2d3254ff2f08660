//! Git hooks under a desktop client: `dual doctor` reports them, and its fix routes them. husky is a stand-in.

use crate::support::{Sandbox, has, real};

tests! {
    needs ["engine", "git"];
    a_shell_hook_is_fixed_wherever_it_lies,
    a_hook_in_another_language_gets_a_wrapper,
    husky_is_fixed_in_the_users_own_file,
    lefthook_is_fixed_in_its_local_settings "lefthook",
    a_hook_of_pre_commit_is_fixed "pre-commit" "python3",
}

/// A command that writes `yes` in the container, and `undefined` on the host.
const CALL: &str = "node -p process.env.OF_IMAGE > ran";

fn repository() -> Sandbox {
    let s = Sandbox::workspace("image = 'IMAGE'");
    s.stand_in("docker");
    s.ok("git init -q; git config user.name a; git config user.email a@example.com; git add .; git commit -qm a");
    s
}

/// The detail and the fix of each hook that is reported in a directory.
fn reported(s: &Sandbox, directory: &str) -> Vec<(String, String)> {
    let report = s.json(&format!("cd {directory}; dual doctor --json || true"));
    let checks = report["checks"].as_array().unwrap().iter().filter(|check| check["name"] == "git hook");
    checks.filter_map(|check| Some((check["detail"].as_str()?.into(), check["fix"].as_str()?.into()))).collect()
}

/// `apply` gets the two parts of the fix: its instruction, and the line to add.
fn is_reported_until_fixed(s: &Sandbox, directory: &str, file: &str, apply: impl Fn(&str, &str)) {
    let commit = |variables: &str| {
        s.ok(&format!(
            "cd {directory}; rm -f ran; {variables} PATH=/usr/bin:/bin git commit -q --allow-empty -m b >&2; cat ran"
        ))
    };
    assert_eq!(commit(""), "undefined");
    let [(detail, fix)] = &reported(s, directory)[..] else { panic!("{:?}", reported(s, directory)) };
    has(detail, &[&format!("{file} calls node")]);
    let (words, text) = fix.split_once(": ").unwrap();
    apply(words, text);
    assert_eq!((commit("").as_str(), reported(s, directory)), ("yes", Vec::new()));
    assert_eq!(commit("HOME=$(mktemp -d -p ~)"), "undefined", "a teammate without dual");
}

/// Puts the fix's line above the first line of the hook that has `command`.
fn insert(s: &Sandbox, file: &str, command: &str, words: &str, text: &str) {
    has(words, &["add above that command"]);
    let script = s.read(file);
    let mut lines: Vec<&str> = script.lines().collect();
    lines.insert(lines.iter().position(|line| line.contains(command)).unwrap(), text);
    s.write(file, &lines.join("\n"));
}

fn a_shell_hook_is_fixed_wherever_it_lies() {
    let s = repository();
    s.ok("git worktree add -q ../linked; cd ../linked; dual trust");
    s.program(".git/hooks/post-commit", "#!/bin/sh\ngit status > /dev/null\n");
    s.write(".git/hooks/pre-push", "#!/bin/sh\n# Not executable, so git passes it over.\nnpm test\n");
    for (directory, hooks) in [(".", ".git/hooks"), ("../linked", ".git/hooks"), (".", "my hooks")] {
        if hooks != ".git/hooks" {
            s.ok(&format!("git config core.hooksPath '{hooks}'"));
        }
        let file = format!("{hooks}/pre-commit");
        s.program(&file, &format!("#!/bin/sh\nset -eu\nPATH=/usr/bin:$PATH\n{CALL}\n"));
        is_reported_until_fixed(&s, directory, &file, |words, text| insert(&s, &file, CALL, words, text));
    }
    s.program("my hooks/pre-push", "#!/bin/sh\nnpm test\n");
    s.program("my hooks/post-merge", "#!/bin/sh\ndocker compose down\n");
    assert_eq!(reported(&s, "'my hooks'").len(), 2);
}

fn a_hook_in_another_language_gets_a_wrapper() {
    let s = repository();
    s.program(
        ".git/hooks/pre-commit",
        "#!/usr/bin/env node\nrequire('fs').writeFileSync('ran', `${process.env.OF_IMAGE}`)",
    );
    is_reported_until_fixed(&s, ".", "hooks/pre-commit", |words, text| {
        has(words, &["rename it to pre-commit-main"]);
        s.ok("mv .git/hooks/pre-commit{,-main}");
        s.program(".git/hooks/pre-commit", &format!("#!/bin/sh\n{text}\n"));
    });
}

fn husky_is_fixed_in_the_users_own_file() {
    let append = |s: &Sandbox, words: &str, text: &str| {
        let file = words.strip_prefix("add to the end of ").unwrap().split(", which").next().unwrap();
        assert!(file.starts_with(s.home.to_str().unwrap()), "{file}");
        s.write(file, &format!("{}{text}\n", s.read(file)));
    };
    // The layout of husky 9.
    let s = repository();
    let runner = "own=${0%/_/*}/${0##*/}\ntest -f $own || exit 0\nstart=~/.config/husky/init.sh\ntest ! -f $start || . $start\nPATH=node_modules/.bin:$PATH exec sh -e $own\n";
    s.write(".husky/_/h", runner);
    for hook in ["pre-commit", "commit-msg"] {
        s.program(&format!(".husky/_/{hook}"), "#!/usr/bin/env sh\n. \"${0%/*}/h\"");
    }
    s.write(".husky/pre-commit", CALL);
    s.write("../home/.config/husky/init.sh", "export PATH=/usr/bin:$PATH\n");
    s.ok("git config core.hooksPath .husky/_");
    is_reported_until_fixed(&s, ".", ".husky/pre-commit", |words, text| append(&s, words, text));

    // The layout of husky 8.
    s.write(".husky/_/husky.sh", "test ! -f ~/.huskyrc || . ~/.huskyrc\n");
    s.program(".husky/pre-commit", &format!("#!/bin/sh\n. \"${{0%/*}}/_/husky.sh\"\n{CALL}\n"));
    s.ok("git config core.hooksPath .husky");
    is_reported_until_fixed(&s, ".", ".husky/pre-commit", |words, text| append(&s, words, text));
}

fn lefthook_is_fixed_in_its_local_settings() {
    let s = repository();
    s.install(&real("lefthook"), "../bin/lefthook");
    s.write("lefthook.yml", &format!("post-commit:\n  commands:\n    a:\n      run: {CALL}\n"));
    s.ok("lefthook install");
    is_reported_until_fixed(&s, ".", "hooks/post-commit", |words, text| {
        has(words, &["work/lefthook-local.yml", "`lefthook install`"]);
        s.write("lefthook-local.yml", text);
        assert_eq!(reported(&s, ".").len(), 1);
        s.ok("lefthook install");
    });
}

fn a_hook_of_pre_commit_is_fixed() {
    let s = repository();
    let hook = format!("{{id: a, name: a, language: system, always_run: true, entry: \"sh -c '{CALL}'\"}}");
    s.write(".pre-commit-config.yaml", &format!("repos:\n- repo: local\n  hooks:\n  - {hook}\n"));
    s.ok("git add .; /usr/bin/pre-commit install");
    is_reported_until_fixed(&s, ".", "hooks/pre-commit", |words, text| {
        insert(&s, ".git/hooks/pre-commit", "hook-impl", words, text)
    });
}
