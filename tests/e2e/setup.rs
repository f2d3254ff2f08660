//! `dual setup`, `shim`, `env`, `init` and the manual.

use crate::support::{Sandbox, has};

tests! {
    needs [];
    every_shell_finds_the_shims "zsh" "fish",
    setup_is_idempotent_and_can_be_undone_to_the_byte,
    uninstalling_keeps_what_the_user_stored,
    an_odd_home_stays_text_in_every_shell "fish",
    optional_shims_follow_the_machine,
    shims_are_added_and_removed,
    init_guesses_from_the_project,
    there_are_completions_and_a_manual "man" "nroff" "groff" "troff" "grotty" "preconv" "tbl" "col",
    trusting_makes_the_shims_even_if_nobody_reads_on,
    every_command_is_in_the_completions_and_the_manual,
    installing_makes_the_shims_of_what_is_trusted_already,
}

fn every_shell_finds_the_shims() {
    let s = Sandbox::empty();
    s.write("../home/.zshrc", "PATH=/usr/bin:$PATH\n");
    s.ok("../dist/dual setup");
    let shim = format!("{}/.dual/bin/npm", s.home.display());
    for shell in ["bash -lc", "bash -ic", "sh -lc", "zsh -c", "zsh -lc", "zsh -ic", "fish -c", "fish -lc"] {
        assert_eq!(s.ok(&format!("PATH=/usr/bin:/bin {shell} 'command -v npm'")), shim, "{shell}");
    }
    assert_eq!(s.ok("PATH=/usr/bin:/bin bash -lc \"bash -c 'command -v npm'\""), shim);
    assert_eq!(
        s.ok("PATH=/bin:$HOME/.dual/bin:/usr/bin; . ~/.dual/env.sh; . ~/.dual/env.sh; echo ${PATH#$HOME}"),
        "/.dual/bin:/bin:/usr/bin"
    );
}

fn setup_is_idempotent_and_can_be_undone_to_the_byte() {
    let s = Sandbox::empty();
    s.ok(r"cd; printf 'alias a=b\r\n\xff no line end' > dotfile; chmod 640 dotfile; ln -s dotfile .bashrc; : > .bash_profile; echo x > .zshrc");
    let snapshot =
        "cd; find . -type f -o -type l | sort | while read -r f; do ls -l \"$f\" | cut -c1-10; cksum \"$f\"; done";
    let before = s.ok(snapshot);
    s.ok("../dist/dual setup");
    let installed = s.ok(snapshot);
    s.ok("dual setup; ../dist/dual setup");
    assert_eq!(s.ok(snapshot), installed);
    s.ok("dual setup --uninstall");
    assert_eq!(s.ok(snapshot), before);
}

fn uninstalling_keeps_what_the_user_stored() {
    let s = Sandbox::new();
    s.write("../home/.dual/config.toml", "");
    s.write("../home/.dual/bin/mine", "");
    s.ok("dual hook claude --install; docker rm x || dual setup --uninstall");
    assert_eq!(s.ok("cd ~/.dual; echo * bin/*"), "audit.jsonl bin config.toml bin/mine");
    assert!(!s.read("../home/.claude/settings.json").contains("dual"));
}

fn an_odd_home_stays_text_in_every_shell() {
    let mut s = Sandbox::empty();
    let odd = format!("{}/it's $(touch owned) \\ [x]*", s.root.display());
    s.env.insert("DUAL_HOME", odd.clone());
    s.ok("../dist/dual setup");
    for shell in ["bash -lc", "fish -c"] {
        assert_eq!(
            s.ok(&format!("env -u DUAL_HOME {shell} 'command -v npm; printenv DUAL_HOME'")),
            format!("{odd}/bin/npm\n{odd}")
        );
    }
    assert_eq!(s.ok("eval \"$(../dist/dual env)\"; echo \"$DOCKER_BIN\""), format!("{odd}/bin/docker"));
    assert_eq!(s.ok("fish -c '../dist/dual env --shell fish | source; echo $DOCKER_BIN'"), format!("{odd}/bin/docker"));
    assert!(!s.work.join("owned").exists());
    has(s.fails(125, "DUAL_HOME=$HOME/a:b ../dist/dual setup"), &["colon"]);
}

fn optional_shims_follow_the_machine() {
    let s = Sandbox::empty();
    assert_eq!(
        s.ok("PATH=$PWD/../bin ../dist/dual setup --no-modify-path; ls ~/.dual/bin | xargs"),
        "corepack curl docker dual node npm npx pnpm yarn"
    );
    s.stand_in("nerdctl");
    has(s.ok("dual setup --no-modify-path; dual shim list"), &["nerdctl"]);
    assert_eq!(s.ok("ls -A ~"), ".dual");
}

fn shims_are_added_and_removed() {
    let s = Sandbox::new();
    s.configure("");
    assert_eq!(s.json("dual shim add cargo; dual explain --json cargo")["action"], "container");
    assert_eq!(s.json("dual shim remove cargo; dual explain --json cargo")["action"], "host");
    for bad in ["add ../x", "add dual", "remove dual", "remove cargo"] {
        has(s.fails(125, &format!("dual shim {bad}")), &["hint:"]);
    }
}

fn init_guesses_from_the_project() {
    let s = Sandbox::new();
    for (index, (file, text, expected)) in [
        (".nvmrc", "20\n", "image = \"node:20\"\n"),
        ("Dockerfile", "FROM x\n", "dockerfile = \"Dockerfile\"\n"),
        (
            ".devcontainer/devcontainer.json",
            "{\"image\": \"x\",}",
            "devcontainer = \".devcontainer/devcontainer.json\"\nhome = \"private\"  # a dev container's commands expect a HOME of their own\n",
        ),
        (
            "pyproject.toml",
            "[project]\nrequires-python = '>=3.12'",
            "image = \"python:3.12\"\nextra_commands = [\"python\", \"python3\", \"pip\", \"pip3\"]\n",
        ),
    ]
    .into_iter()
    .enumerate()
    {
        s.write(&format!("{index}/{file}"), text);
        let explained = s.json(&format!("cd {index}; dual init; dual explain --json npm test"));
        assert_eq!(s.read(&format!("{index}/.dual.toml")).split("host_ports").next(), Some(expected));
        assert!(explained["container"].is_string(), "{explained}");
    }
    has(s.fails(125, "cd 0; dual init --image other"), &["there already"]);
    has(s.fails(125, "dual init --image '\"\nsetup = \"x'"), &["not an image's name"]);
}

fn there_are_completions_and_a_manual() {
    let s = Sandbox::new();
    for shell in ["bash", "zsh", "fish"] {
        has(s.ok(&format!("dual completions {shell}")), &["explain", "no-modify-path"]);
    }
    has(s.ok("man dual"), &["dual-doctor", "126"]);
    has(s.ok("man dual-setup; dual man"), &["--uninstall", ".TH dual"]);
    has(s.fails(125, "dual stauts"), &["status"]);
    has(s.fails(125, "dual stop"), &["'dual down'"]);
    has(s.fails(125, "dual uninstall"), &["'dual setup --uninstall'"]);
    assert!(!s.fails(125, "dual shim ls").contains("status"));
}

fn trusting_makes_the_shims_even_if_nobody_reads_on() {
    let s = Sandbox::new();
    s.write(".dual.toml", "extra_commands = ['one', 'two']");
    has(s.fails(0, "dual trust"), &["made shims for one, two"]);
    s.write(".dual.toml", "extra_commands = ['three']");
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    s.command("dual").arg("trust").stderr(writer).status().unwrap();
    s.ok("test -L ~/.dual/bin/three");
}

fn every_command_is_in_the_completions_and_the_manual() {
    let s = Sandbox::new();
    let help = s.ok("dual --help");
    let listed = help.split("\n\n").find_map(|part| part.strip_prefix("Commands:\n")).unwrap();
    let commands: Vec<&str> = listed.lines().filter_map(|line| line.split_whitespace().next()).collect();
    assert!(commands.contains(&"url") && commands.ends_with(&["help"]), "{help}");
    let [bash, zsh, fish] = ["bash", "zsh", "fish"].map(|shell| s.ok(&format!("dual completions {shell}")));
    let page = s.ok("dual man");
    for command in commands.into_iter().filter(|command| *command != "help") {
        has(&bash, &[&format!("dual,{command})")]);
        has(&zsh, &[&format!("'{command}:")]);
        has(&fish, &[&format!("-a \"{command}\"")]);
        has(&page, &[&format!("dual\\-{command}(1)")]);
        assert!(s.home.join(format!(".dual/share/man/man1/dual-{command}.1")).exists(), "{command}");
        has(include_str!("../../docs/commands.md"), &[&format!("`dual {command}")]);
    }
}

fn installing_makes_the_shims_of_what_is_trusted_already() {
    let s = Sandbox::empty();
    s.write(".dual.toml", "extra_commands = ['tool']");
    let (setup, shim) = ("../dist/dual setup --no-modify-path", "~/.dual/bin/tool");
    s.ok(&format!("../dist/dual trust; {setup}; test -L {shim}"));
    s.ok(&format!("dual setup --uninstall; {setup}; test -L {shim}"));
    s.ok(&format!("dual shim remove tool; {setup}; test ! -L {shim}"));
    s.ok(&format!("dual trust --revoke; dual setup --uninstall; {setup}; test ! -L {shim}"));
}
