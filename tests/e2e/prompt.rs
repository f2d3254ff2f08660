//! The prompt hook, in real interactive shells. nvm is a stand-in: a function that puts a directory first.

use crate::support::{Sandbox, has, real};

tests! {
    needs ["python3", "zsh", "fish"];
    the_shims_stay_first_and_pass_to_the_chosen_version,
    a_command_is_routed_after_a_switch "engine",
    it_runs_after_mise_and_direnv_in_either_order "mise" "direnv",
    the_shims_are_first_for_the_rest_of_the_line,
    the_users_own_debug_trap_goes_on,
    bash_keeps_its_state_under_the_trap,
    a_new_shim_is_noticed,
    a_virtualenvs_other_tools_are_routed "engine",
    what_mise_starts_is_routed "engine" "mise",
    a_prompt_starts_no_process "strace",
    bash_keeps_its_prompt_commands_and_status,
    a_later_hook_is_overtaken,
    fish_keeps_a_path_that_is_set_for_one_command,
    other_shells_get_no_hook "dash",
    the_container_gets_no_hook "engine",
    uninstalling_takes_it_away,
}

const SHELLS: [&str; 3] = ["bash", "zsh", "fish"];

/// Start-up files with a prompt and nvm, and no dual yet.
fn before_setup(mut s: Sandbox) -> Sandbox {
    s.env.insert("TERM", "dumb".into());
    s.write("../type_lines.py", include_str!("../shells/type_lines.py"));
    s.program("../home/.nvm/bin/node", "#!/bin/sh\necho of-nvm\n");
    for shell in ["bash", "zsh"] {
        s.write(rc(shell), "PS1='READY> '\nnvm() { PATH=$HOME/.nvm/bin:$PATH; }\n");
    }
    s.write(
        rc("fish"),
        "function fish_prompt; echo 'READY> '; end\nfunction nvm; set -gx PATH ~/.nvm/bin $PATH; end\n",
    );
    // Without this, fish makes completions from the manual pages in the background.
    s.ok("mkdir -p ~/.local/share/fish/generated_completions ~/.cache/fish/generated_completions");
    s
}

fn installed() -> Sandbox {
    let s = before_setup(Sandbox::empty());
    s.ok("../dist/dual setup");
    s
}

fn rc(shell: &str) -> &'static str {
    match shell {
        "bash" => "../home/.bashrc",
        "zsh" => "../home/.zshrc",
        _ => "../home/.config/fish/config.fish",
    }
}

fn activate(shell: &str) -> String {
    format!("source .venv/bin/activate{}", if shell == "fish" { ".fish" } else { "" })
}

/// Returns what the lines appended to the file `out`, with `~` for HOME, and what the terminal showed.
fn typed(s: &Sandbox, shell: &str, lines: &[&str]) -> (Vec<String>, String) {
    s.write("../lines", &lines.join("\n").replace(">> out", &format!(">> {}/out", s.work.display())));
    let shown = s.ok(&format!(": > out; /usr/bin/python3 ../type_lines.py {shell} < ../lines"));
    let out = s.read("out").replace(s.home.to_str().unwrap(), "~").replace(s.work.to_str().unwrap(), ".");
    (out.lines().map(String::from).collect(), shown)
}

fn the_shims_stay_first_and_pass_to_the_chosen_version() {
    let s = installed();
    s.ok("dual shim add python3; /usr/bin/python3 -m venv --without-pip .venv");
    let (node, python) = ("command -v node >> out", "command -v python3 >> out");
    for shell in SHELLS {
        let prefix = "python3 -c 'import sys; print(sys.prefix)' >> out";
        let lines = ["nvm use 20", node, "node >> out", &activate(shell), python, prefix, "deactivate", python, prefix];
        // The shell remembers where it found `node` on the first of these lines.
        let more = ["nvm use 20; node", node, "export PATH=/usr/bin:/bin", node];
        let (out, shown) = typed(&s, shell, &[&lines[..], &more].concat());
        let (node, python) = ("~/.dual/bin/node", "~/.dual/bin/python3");
        assert_eq!(out, [node, "of-nvm", python, "./.venv", python, "/usr", node, node], "{shown}");
    }
}

fn a_command_is_routed_after_a_switch() {
    let s = before_setup(Sandbox::workspace("image = 'IMAGE'"));
    s.ok("dual setup; dual up");
    let ask = "node -p process.env.OF_IMAGE >> out";
    for shell in SHELLS {
        let (out, shown) = typed(&s, shell, &[&format!("nvm use 20 && {ask}"), ask]);
        assert_eq!(out, ["yes", "yes"], "{shown}");
    }
}

fn it_runs_after_mise_and_direnv_in_either_order() {
    for (tool, is_first) in [("mise", true), ("mise", false), ("direnv", true), ("direnv", false)] {
        let mut s = before_setup(Sandbox::empty());
        s.env.extend([("MISE_OFFLINE", "1".into()), ("MISE_TRUSTED_CONFIG_PATHS", s.work.display().to_string())]);
        s.install(&real(tool), &format!("../bin/{tool}"));
        s.write("app/mise.toml", "[env]\n_.path = ['~/.nvm/bin']\n");
        s.write("app/.envrc", "PATH_add ~/.nvm/bin\n");
        let verb = if tool == "mise" { "activate" } else { "hook" };
        let add = format!(
            "echo 'eval \"$({tool} {verb} bash)\"' >> ~/.bashrc; echo 'eval \"$({tool} {verb} zsh)\"' >> ~/.zshrc
            echo '{tool} {verb} fish | source' >> {}",
            rc("fish")
        );
        s.ok(&if is_first { format!("{add}; ../dist/dual setup") } else { format!("../dist/dual setup; {add}") });
        s.ok(if tool == "direnv" { "direnv allow app; mkdir app/src" } else { "mkdir app/src" });
        s.configure("");
        let first = "printenv PATH | cut -d: -f1,2 >> out";
        for shell in SHELLS {
            // In fish both wait for the prompt, and so does direnv in bash.
            let at_once = if shell == "fish" || (shell, tool) == ("bash", "direnv") {
                "cd app && true"
            } else {
                &format!("cd app && {first}")
            };
            let (out, shown) = typed(&s, shell, &["cd app", first, "cd src", first, "cd ../..", at_once, first]);
            assert!(out.len() >= 3 && out.iter().all(|path| path == "~/.dual/bin:~/.nvm/bin"), "{out:?}\n{shown}");
        }
    }
}

fn the_shims_are_first_for_the_rest_of_the_line() {
    let s = installed();
    s.ok("dual shim add python; /usr/bin/python3 -m venv --without-pip .venv");
    // The change of PATH is this file's last command, so no trap runs after it within the file.
    s.write("short", "PATH=$HOME/.nvm/bin:$PATH\n");
    let (node, python) = ("command -v node >> out", "command -v python >> out");
    for shell in SHELLS {
        let activate = activate(shell);
        let mut lines = vec![format!("{activate} && {python} && deactivate"), format!("nvm use 20; {node}")];
        if shell != "fish" {
            lines.extend([
                format!("nvm use 20 && {node}"),
                format!(". ./short && {node}"),
                format!("eval \"$(cat short)\" && sh -c '{node}'"),
                format!("export PATH=~/.nvm/bin:$PATH; {node}"),
                format!("({activate} && {python})"),
                format!("nvm use 20 && (cd .venv && {node})"),
                "echo \"$(nvm use 20 && command -v node)\" >> out".into(),
            ]);
        }
        let (out, shown) = typed(&s, shell, &lines.iter().map(String::as_str).collect::<Vec<_>>());
        assert!(out.len() == lines.len() && out.iter().all(|it| it.starts_with("~/.dual/bin/")), "{out:?}\n{shown}");
        let alone = s.ok(&format!("{shell} -ic 'nvm use 20 && command -v node' 2>/dev/null"));
        assert!(alone.ends_with("/.dual/bin/node"), "{shell}: {alone}");
    }
    for shell in ["bash", "zsh"] {
        let own = "own() { local PATH=~/.nvm/bin:$PATH; true; command -v node >> out; }";
        let on_purpose = ["true; PATH=~/.nvm/bin:$PATH node >> out", "(PATH=~/.nvm/bin; node >> out)"];
        let (out, shown) = typed(&s, shell, &[&[own, "true; own"], &on_purpose[..]].concat());
        assert_eq!(out, ["~/.nvm/bin/node", "of-nvm", "of-nvm"], "{shown}");
    }
}

fn the_users_own_debug_trap_goes_on() {
    let s = installed();
    let trap = "trap 'last=$?; ((count += 1)) # it'\\''s mine' DEBUG";
    for (shell, trap) in [("bash", trap), ("zsh", trap), ("zsh", "TRAPDEBUG() { last=$?; ((count += 1)); return 0 }")] {
        let start = s.read(rc(shell));
        let check = "count=0; nvm use 20; command -v node >> out; (exit 3); echo $last $((count > 0)) >> out";
        let after = "count=0";
        let counts = "echo $((count > 0)) >> out";
        for (text, first) in
            [(format!("{trap}\n{start}"), "true"), (format!("{start}{trap}\n"), "true"), (start.clone(), trap)]
        {
            s.write(rc(shell), &text);
            let (out, shown) = typed(&s, shell, &[first, check, ". ~/.dual/env.sh", check, after, counts]);
            assert_eq!(out, ["~/.dual/bin/node", "3 1", "~/.dual/bin/node", "3 1", "1"], "{text}\n{shown}");
        }
    }
}

fn bash_keeps_its_state_under_the_trap() {
    let s = installed();
    s.write(
        "cleans-up.sh",
        "inner() { :; }\nouter() { trap 'echo cleaned; trap - RETURN' RETURN; inner; echo worked; }\n",
    );
    let lines = [
        "hash -p /bin/echo say; say hashed >> out",
        "true one two; echo $_ >> out",
        "true | false; echo $? ${PIPESTATUS[*]} >> out",
        ". ./cleans-up.sh; outer >> out",
        "trap 'returned=x${returned-}' RETURN",
        "returned=; inner; . /dev/null; echo $returned >> out; trap - RETURN",
        // Such a trap would spoil the output of a substitution, if it ran there.
        "trap 'echo noise' DEBUG; echo $(echo quiet) >> out",
        "echo $(echo quiet) >> out",
        "trap - DEBUG",
        "(nvm; command -v node >> out)",
        "set -x; echo traced; set +x",
    ];
    let (out, shown) = typed(&s, "bash", &lines);
    assert_eq!(
        out,
        ["hashed", "two", "1 0 1", "worked", "cleaned", "x", "quiet", "quiet", "~/.dual/bin/node"],
        "{shown}"
    );
    assert!(!shown.contains("__dual") && !shown.contains("bash:"), "{shown}");

    // starship runs the earlier prompt commands from a function of its own.
    let wrap = "earlier=$PROMPT_COMMAND; wrapper() { eval \"$earlier\"; }; PROMPT_COMMAND=wrapper";
    s.write(rc("bash"), &format!("{}{wrap}\n", s.read(rc("bash"))));
    let (out, shown) = typed(&s, "bash", &["true", "nvm && command -v node >> out"]);
    assert_eq!(out, ["~/.dual/bin/node"], "{shown}");
}

fn a_new_shim_is_noticed() {
    let s = installed();
    for shell in SHELLS {
        for name in ["one", "two"] {
            s.program(&format!("../bin/{shell}-{name}"), "#!/bin/sh\n");
        }
        let lines = format!(
            "{shell}-one; {shell}-two\ndual shim add {shell}-one\ncommand -v {shell}-one >> out
            {shell}-two; dual shim add {shell}-two && command -v {shell}-two >> out"
        );
        let (out, shown) = typed(&s, shell, &lines.lines().collect::<Vec<_>>());
        assert_eq!(out, ["one", "two"].map(|name| format!("~/.dual/bin/{shell}-{name}")), "{shown}");
    }
}

fn a_virtualenvs_other_tools_are_routed() {
    let s = before_setup(Sandbox::workspace("path = ['.venv/bin']\nextra_commands = ['python']"));
    s.ok("dual setup; /usr/bin/python3 -m venv --without-pip .venv");
    let says_where = "#!/bin/sh\n[ -e /.dual-runtime ] && echo routed || echo passed\n";
    for file in ["package", "../bin/lint"] {
        s.program(file, says_where);
    }
    let install = |name: &str| format!("python -c 'import shutil; shutil.copy(\"package\", \".venv/bin/{name}\")'");
    assert_eq!(s.ok(&format!("{} && lint; cd /; lint", install("lint"))), "routed\npassed");
    has(s.ok("dual explain lint"), &["a program of the virtualenv"]);
    s.ok("test ! -e ~/.dual/bin/activate");
    // The next command notices a program that was installed on the host, also after dual has noted the directory's time.
    s.ok("touch -t 202001010000 .venv/bin; python -V; ls ~/.dual/run/*/virtualenvs.json");
    assert_eq!(s.ok("cp package .venv/bin/later; python -c ''; later"), "routed");
    assert_eq!(s.ok("cp package .venv/bin/at-trust; echo >> .dual.toml; dual trust; at-trust"), "routed");
    for shell in SHELLS {
        let line = format!("{} && {} && {shell}-tool >> out", activate(shell), install(&format!("{shell}-tool")));
        let (out, shown) = typed(&s, shell, &[&line]);
        assert_eq!(out, ["routed"], "{shown}");
    }
    // An activated virtualenv counts without `path`, and none counts where python is the host's.
    let activated = ". .venv/bin/activate; . ~/.dual/env.sh; lint";
    for (config, expected) in [
        ("extra_commands = ['python']", "passed\nrouted"),
        ("path = ['.venv/bin']", "passed\npassed"),
        ("path = ['.venv/bin']\nextra_commands = ['python']\n[commands]\nlint = 'host'", "passed\npassed"),
    ] {
        s.configure(config);
        assert_eq!(s.ok(&format!("lint; {activated}")), expected, "{config}");
    }
    s.configure("path = ['.venv/bin']");
    assert_eq!(s.ok("dual shim add python; lint"), "routed");
}

fn what_mise_starts_is_routed() {
    let mut s = before_setup(Sandbox::workspace("image = 'IMAGE'"));
    s.env.extend([("MISE_OFFLINE", "1".into()), ("MISE_TRUSTED_CONFIG_PATHS", s.root.display().to_string())]);
    s.install(&real("mise"), "../bin/mise");
    s.program("../home/.local/share/mise/installs/node/20.1.0/bin/node", "#!/bin/sh\necho of-mise\n");
    let ask = "node -p process.env.OF_IMAGE";
    let tasks = format!("[tools]\nnode = '20.1.0'\n[tasks.ask]\nrun = '{ask}'\n");
    s.write("mise.toml", &tasks);
    s.write("../elsewhere/mise.toml", &tasks);
    s.ok("dual setup");
    let ways = [
        "run -q ask",
        "-q ask",
        &format!("exec -- {ask}"),
        &format!("x node@20 -- env {ask}"),
        &format!("x -c '{ask}'"),
    ];
    for way in ways {
        assert_eq!(
            [s.ok(&format!("mise {way}")), s.ok(&format!("cd ../elsewhere; mise {way}"))],
            ["yes", "of-mise"],
            "{way}"
        );
    }
    for (shell, load) in [("bash", "eval \"$(@)\""), ("zsh", "eval \"$(@)\""), ("fish", "@ | source")] {
        let activate = load.replace('@', &format!("{}/bin/mise activate {shell}", s.root.display()));
        s.write(rc(shell), &format!("{}{activate}\n", s.read(rc(shell))));
        let lines = [
            "mise run -q ask >> out",
            &format!("mise x -- {ask} >> out"),
            "mise shell node@20",
            "printenv MISE_NODE_VERSION >> out",
        ];
        let (out, shown) = typed(&s, shell, &lines);
        assert_eq!(out, ["yes", "yes", "20.1.0"], "{shown}");
    }
    // mise links its own shims to dual's script, and they must outlast that.
    let own_shim = "cd ../elsewhere; PATH=/usr/bin:/bin ~/.local/share/mise/shims/node";
    has(s.ok("mise reshim -f; readlink ~/.local/share/mise/shims/node"), &[".dual/bin/mise"]);
    assert_eq!(s.ok(own_shim), "of-mise");
    s.ok("dual setup --uninstall; test ! -e ~/.dual/bin");
    assert_eq!(s.ok(own_shim), "of-mise");
}

fn a_prompt_starts_no_process() {
    let s = installed();
    s.configure("");
    for shell in SHELLS {
        let processes = |prompts: usize, line: &str| {
            let traced = format!("strace -f -qq -o trace -e trace=fork,vfork,clone,clone3 {shell}");
            let lines = [&["nvm use 20", "command -v node >> out"][..], &vec![line; prompts]].concat();
            assert_eq!(typed(&s, &traced, &lines).0, ["~/.dual/bin/node"]);
            let is_process = |call: &&str| ["fork(", "clone(", "clone3("].iter().any(|name| call.contains(name));
            s.read("trace").lines().filter(is_process).filter(|call| !call.contains("CLONE_THREAD")).count()
        };
        // A shell's first run makes files of its own.
        processes(0, "");
        let at_least = processes(0, "");
        assert_eq!((processes(20, "true"), processes(20, "/bin/true")), (at_least, at_least + 20), "{shell}");
    }
}

fn bash_keeps_its_prompt_commands_and_status() {
    let s = installed();
    let start = s.read(rc("bash"));
    let again = ". ~/.dual/env.sh";
    for before in [
        "PROMPT_COMMAND=mine",
        "PROMPT_COMMAND='mine;'",
        "PROMPT_COMMAND='mine # a comment'",
        "PROMPT_COMMAND=(mine true)",
        "export PROMPT_COMMAND=mine",
        "set -u; trap 'errors=x${errors-}' ERR; PROMPT_COMMAND=mine",
    ] {
        s.write(rc("bash"), &format!("mine() {{ seen=$?; }}\n{before}\n{start}{again}\n"));
        let count = "printf '%s\\n' \"${PROMPT_COMMAND[@]}\" | grep -c __dual_hook >> out";
        let lines = [again, "nvm use 20; (exit 3)", "echo $? $seen ${errors-x} $(command -v node) >> out", count];
        let (out, shown) = typed(&s, "bash", &lines);
        assert_eq!(out, ["3 3 x ~/.dual/bin/node", "1"], "{before}\n{shown}");
        assert!(!shown.contains("bash:"), "{before}\n{shown}");
    }

    s.write(rc("bash"), &format!("export PROMPT_COMMAND='seen=yes' PS1\n{start}"));
    let child = "PS1='READY> ' bash --norc";
    let (out, shown) =
        typed(&s, "bash", &[child, "echo $seen >> out", "exit", "bash", "nvm", "command -v node >> out"]);
    assert_eq!(out, ["yes", "~/.dual/bin/node"], "{shown}");
    assert!(!shown.contains("bash:"), "{shown}");

    s.write(rc("bash"), &format!("readonly PROMPT_COMMAND=:\n{start}"));
    assert!(!typed(&s, "bash", &["true"]).1.contains("bash:"));

    // This imitates what bash-preexec leaves behind.
    s.write(
        rc("bash"),
        &format!("__bp_interactive_mode() {{ :; }}\nPROMPT_COMMAND=(: __bp_interactive_mode)\n{start}"),
    );
    let last = "printf '%s\\n' \"${PROMPT_COMMAND[@]}\" | tail -1 >> out";
    let (out, shown) = typed(&s, "bash", &["nvm", "command -v node >> out", last]);
    assert_eq!(out, ["~/.dual/bin/node", "__bp_interactive_mode"], "{shown}");
}

fn a_later_hook_is_overtaken() {
    let s = installed();
    s.configure("");
    let hook = "theirs() { seen=$?; PATH=~/.nvm/bin:/usr/bin:/bin; }";
    for (shell, lines) in [
        ("bash", format!("{hook}; PROMPT_COMMAND=\"$PROMPT_COMMAND;theirs\"")),
        (
            "zsh",
            format!(
                "set -u; setopt ksh_arrays; {hook}; precmd_functions+=(theirs); . ~/.dual/env.sh; precmd_functions+=(theirs)"
            ),
        ),
    ] {
        s.write(rc(shell), &format!("{}{lines}\n", s.read(rc(shell))));
        let (out, shown) = typed(&s, shell, &["true", "(exit 3)", "echo $? $seen $(command -v node) >> out"]);
        assert_eq!(out, ["3 3 ~/.dual/bin/node"], "{shown}");
    }
}

fn fish_keeps_a_path_that_is_set_for_one_command() {
    let s = installed();
    let lines = [
        "set --path before $PATH",
        "PATH=\"$HOME/.nvm/bin:$PATH\" command -v node >> out",
        "function f; set -lx PATH ~/.nvm/bin $PATH; command -v node >> out; end; f",
        "source ~/.dual/env.fish; test \"$before\" = \"$PATH\"; echo $status >> out",
        "nvm; false",
        "echo $status >> out",
        "while set -q PATH[1]; set -e PATH[1]; end",
        "echo $PATH >> out",
    ];
    let (out, shown) = typed(&s, "fish", &lines);
    assert_eq!(out, ["~/.nvm/bin/node", "~/.nvm/bin/node", "0", "1", "~/.dual/bin"], "{shown}");
}

fn other_shells_get_no_hook() {
    let s = installed();
    let script = ". ~/.dual/env.sh; echo \"$?${PROMPT_COMMAND-}${precmd_functions-}${__dual_bin-}\"";
    for shell in ["dash -euc", "bash -euc", "zsh -euc"] {
        assert_eq!(s.ok(&format!("{shell} '{script}' 2>&1")), "0", "{shell}");
    }
    let (out, shown) = typed(&s, "env PS1='READY> ' dash -u", &[&format!("{script} >> out")]);
    assert_eq!(out, ["0"], "{shown}");
    assert_eq!(s.ok("fish -c 'nvm; node; functions -q __dual_restore; echo $status'"), "of-nvm\n1");
}

fn the_container_gets_no_hook() {
    let s = before_setup(Sandbox::workspace("image = 'host'"));
    s.ok("dual setup; dual up");
    for shell in SHELLS {
        let (out, shown) = typed(&s, &format!("dual run {shell}"), &["nvm use 20", "command -v node >> out"]);
        assert_eq!(out, ["~/.nvm/bin/node"], "{shown}");
    }
}

fn uninstalling_takes_it_away() {
    let s = before_setup(Sandbox::empty());

    let node = |shell: &str| typed(&s, shell, &["nvm use 20", "command -v node >> out"]).0.concat();

    s.ok("../dist/dual setup");
    assert_eq!(SHELLS.map(node), ["~/.dual/bin/node"; 3]);
    for shell in SHELLS {
        s.ok("../dist/dual setup");
        let (out, shown) = typed(&s, shell, &["dual setup --uninstall", "nvm", "printenv PATH | cut -d: -f1 >> out"]);
        assert_eq!(out, ["~/.nvm/bin"], "{shown}");
    }
    assert_eq!(SHELLS.map(node), ["~/.nvm/bin/node"; 3]);
}
