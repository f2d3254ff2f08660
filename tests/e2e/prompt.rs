//! The prompt hook, in real interactive shells. nvm is a stand-in: a function that puts a directory first.

use crate::support::{Sandbox, has, real};

tests! {
    needs ["python3", "zsh", "fish"];
    the_shims_stay_first_and_pass_to_the_chosen_version,
    a_command_is_routed_after_a_switch "engine",
    it_runs_after_mise_and_direnv_in_either_order "mise" "direnv",
    a_line_that_passed_over_the_shims_is_reported,
    a_prompt_starts_no_process "strace",
    bash_keeps_its_prompt_commands_and_status,
    a_later_hook_is_overtaken,
    fish_keeps_a_path_that_is_set_for_one_command,
    other_shells_get_no_hook "dash",
    the_container_gets_no_hook "engine",
    uninstalling_takes_it_away,
}

const SHELLS: [&str; 3] = ["bash", "zsh", "fish"];
const WARNING: &str = "passed over the shims";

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
        assert!(!shown.contains(WARNING), "outside a workspace nothing is lost: {shown}");
    }
}

fn a_command_is_routed_after_a_switch() {
    let s = before_setup(Sandbox::workspace("image = 'IMAGE'"));
    s.ok("dual setup; dual up");
    for shell in SHELLS {
        let (out, shown) = typed(&s, shell, &["nvm use 20", "node -p process.env.OF_IMAGE >> out"]);
        assert_eq!(out, ["yes"], "{shown}");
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
            assert!(!shown.contains(WARNING), "{shown}");
        }
    }
}

fn a_line_that_passed_over_the_shims_is_reported() {
    let s = installed();
    s.ok("/usr/bin/python3 -m venv --without-pip .venv");
    s.configure("extra_commands = ['python']");
    for shell in SHELLS {
        let activate = activate(shell);
        for (line, name) in [("nvm use 20", "node"), (&activate, "python")] {
            let (out, shown) = typed(&s, shell, &[&format!("{line} && command -v {name} >> out"), "true"]);
            // fish reports a change to PATH at once.
            assert_eq!(out[0].starts_with("~/.dual/bin"), shell == "fish", "{shown}");
            assert_eq!(
                shown.matches(&format!("{WARNING} for {name}:")).count(),
                usize::from(shell != "fish"),
                "{shown}"
            );
        }
        let (_, shown) =
            typed(&s, shell, &["nvm use 20 >/dev/null 2>&1", &format!("cd . && {activate}"), "deactivate"]);
        assert!(!shown.contains(WARNING), "{shown}");
    }
    for shell in ["bash", "zsh"] {
        has(typed(&s, shell, &["run() { nvm use 20; node; }", "run"]).1, &[WARNING]);
    }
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
        // In bash the first line did come before dual's hook had moved.
        assert_eq!(shown.matches(WARNING).count(), usize::from(shell == "bash"), "{shown}");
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
