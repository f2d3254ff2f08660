//! Each coding agent's protocol and settings file.

use serde_json::{Value, json};

use crate::support::{Sandbox, has};

tests! {
    needs [];
    a_session_starts_with_the_shims_on_path,
    a_session_keeps_what_others_put_on_path "zsh",
    each_agent_is_denied_in_its_own_way,
    the_directory_comes_from_wherever_the_agent_puts_it,
    each_agent_gets_a_file_whose_command_runs,
    the_agents_variables_move_their_files,
    uninstalling_restores_each_file_to_the_byte,
    uninstalling_keeps_later_edits_and_other_installations,
    entries_without_a_record_are_updated_and_removed,
    a_broken_file_is_named_and_not_changed,
    doctor_lists_the_agents_that_it_finds,
}

const FILES: [(&str, &str); 5] = [
    ("claude", ".claude/settings.json"),
    ("codex", ".codex/hooks.json"),
    ("gemini", ".gemini/settings.json"),
    ("cursor", ".cursor/hooks.json"),
    ("copilot", ".copilot/hooks/dual.json"),
];

/// Every path under a directory, with its mode and bytes.
const SNAPSHOT: &str = r#"find . -name .dual -prune -o -print | sort | while read -r f; do
    ls -ld "$f" | cut -c1-10; echo "$f"; [ -d "$f" ] || cksum "$f"; done"#;

fn event(agent: &str, command: &str) -> Value {
    let input = json!({ "command": command });
    match agent {
        "gemini" => json!({ "hook_event_name": "BeforeTool", "tool_name": "run_shell_command", "tool_input": input }),
        "cursor" => json!({ "hook_event_name": "beforeShellExecution", "command": command, "cwd": "" }),
        "copilot" => json!({ "toolName": "bash", "toolArgs": input.to_string() }),
        "claude" => json!({ "hook_event_name": "PreToolUse", "tool_name": "Monitor", "tool_input": input }),
        _ => json!({ "hook_event_name": "PreToolUse", "tool_name": "Bash", "tool_input": input }),
    }
}

/// The reason for a denial, which must come in the form that this agent expects.
#[track_caller]
fn denial(s: &Sandbox, agent: &str, script: &str) -> String {
    let (decision, reason) = match agent {
        "cursor" => ("permission", "agent_message"),
        "copilot" => ("permissionDecision", "permissionDecisionReason"),
        _ => return s.fails(2, script),
    };
    let reply = s.json(script);
    assert_eq!(reply[decision], "deny");
    assert!(agent != "cursor" || reply["user_message"] == reply[reason]);
    reply[reason].as_str().unwrap().into()
}

/// An entry as dual 0.1.0 wrote it.
fn first_release_settings(s: &Sandbox) -> String {
    let hooks = json!([{ "type": "command", "command": format!("{}/.dual/bin/dual hook claude", s.home.display()) }]);
    let events = json!({ "PreToolUse": [{ "matcher": "Bash", "hooks": hooks }], "SessionStart": [{ "hooks": hooks }] });
    format!("{:#}\n", json!({ "model": "x", "hooks": events }))
}

fn a_session_starts_with_the_shims_on_path() {
    let s = Sandbox::new();
    s.write("env", "export KEPT=1");
    s.fails(0, r#"echo '{"hook_event_name":"SessionStart"}' | PATH=/usr/bin:/bin CLAUDE_ENV_FILE=env ~/.dual/bin/dual hook claude"#);
    assert_eq!(s.ok("PATH=; . ./env; echo $KEPT $(command -v npm)"), format!("1 {}/.dual/bin/npm", s.home.display()));
}

fn a_session_keeps_what_others_put_on_path() {
    let mut s = Sandbox::empty();
    let odd = format!("{}/it's $(touch owned) \\ [x]*", s.root.display());
    s.env.insert("DUAL_HOME", odd.clone());
    s.ok("../dist/dual setup --no-modify-path");
    let start = r#"echo '{"hook_event_name":"SessionStart"}' | CLAUDE_ENV_FILE=env ../dist/dual hook claude"#;
    s.ok(&format!("{start}; echo 'PATH=/venv:$PATH' >> env; {start}"));
    for shell in ["sh", "bash", "zsh"] {
        assert_eq!(
            s.ok(&format!(r#"{shell} -c 'PATH=/later; . ./env; printf "%s\n" "$PATH" "$DOCKER_BIN"'"#)),
            format!("{odd}/bin:/venv:/later\n{odd}/bin/docker")
        );
    }
    assert_eq!(
        s.ok(&format!(
            "DOCKER_BIN='sudo docker'; export DOCKER_BIN; {start}; unset DOCKER_BIN; . ./env; echo $DOCKER_BIN"
        )),
        "sudo docker"
    );
    assert!(!s.work.join("owned").exists());
}

fn each_agent_is_denied_in_its_own_way() {
    let s = Sandbox::new();
    s.ok("head -c 17000000 /dev/zero > large");
    for (agent, _) in FILES {
        let hook = format!("dual hook {agent}");
        s.write("bad", &event(agent, "/opt/bin/docker rm -f db").to_string());
        s.write("good", &event(agent, "docker ps").to_string());
        has(
            denial(&s, agent, &format!("{hook} < bad")),
            &["blocked `docker rm -f db`", "none of the line ran", "dual allow"],
        );
        assert_eq!(s.fails(0, &format!("{hook} < good")), "");
        for input in ["true", "echo '{'", "echo '[]'", r"printf '\377'"] {
            has(denial(&s, agent, &format!("{input} | {hook}")), &["cannot read", &format!("{hook} --install")]);
        }
        has(denial(&s, agent, &format!("cat large | {hook}")), &["16 MiB"]);
        has(denial(&s, agent, &format!("DUAL_HOME=relative {hook} < good")), &["DUAL_HOME"]);
    }
}

fn the_directory_comes_from_wherever_the_agent_puts_it() {
    let s = Sandbox::new();
    s.configure("[commands]\n'npm publish' = 'block'");
    let command = "/opt/bin/npm publish";
    let gemini = |cwd, dir_path| json!({ "hook_event_name": "BeforeTool", "cwd": cwd, "tool_name": "run_shell_command", "tool_input": { "command": command, "dir_path": dir_path } });
    for (agent, event) in [
        ("gemini", gemini(&s.root, "work")),
        ("gemini", gemini(&s.work, "absent")),
        (
            "cursor",
            json!({ "hook_event_name": "beforeShellExecution", "command": command, "cwd": "", "workspace_roots": [s.work] }),
        ),
        (
            "claude",
            json!({ "hook_event_name": "preToolUse", "cwd": "", "workspace_roots": [s.work], "tool_name": "Shell", "tool_input": { "command": command } }),
        ),
        ("copilot", json!({ "cwd": s.work, "toolName": "bash", "toolArgs": { "command": command } })),
    ] {
        s.write("../event.json", &event.to_string());
        has(denial(&s, agent, &format!("cd /; dual hook {agent} < ~/../event.json")), &[".dual.toml:2"]);
    }
}

fn each_agent_gets_a_file_whose_command_runs() {
    let mut s = Sandbox::empty();
    let odd = format!("{}/it's \"$(touch owned)\" \\ é", s.root.display());
    s.env.insert("DUAL_HOME", odd.clone());
    s.ok("../dist/dual setup --no-modify-path");
    for (agent, file) in FILES {
        let install = format!("../dist/dual hook {agent} --install");
        let said = s.fails(0, &install);
        assert!(said.contains("was added to") && said.contains("`/hooks`") == (agent == "codex"), "{said}");
        has(s.fails(0, &install), &["is already in"]);

        let command = format!("{} hook {agent}", shlex::try_quote(&format!("{odd}/bin/dual")).unwrap());
        let command = match agent {
            "gemini" => format!(
                r#"exec 3>&1; dual_said=$({command} 2>&1 >&3); [ $? != 2 ] || {{ printf '%s\n' "$dual_said" >&2; exit 2; }}"#
            ),
            _ => command,
        };
        let hooks = json!([{ "type": "command", "command": command }]);
        let group = |matcher| json!([{ "matcher": matcher, "hooks": hooks }]);
        let (grouped, flat) = (json!([{ "hooks": hooks }]), json!([{ "command": command }]));
        let expected = match agent {
            "claude" => {
                json!({ "hooks": { "PreToolUse": group("Bash|Monitor|PowerShell|Write|Edit|MultiEdit|NotebookEdit"), "SessionStart": grouped, "SubagentStart": grouped } })
            }
            "codex" => {
                json!({ "hooks": { "PreToolUse": group("Bash|apply_patch"), "SessionStart": grouped, "SubagentStart": grouped } })
            }
            "gemini" => {
                json!({ "hooks": { "BeforeTool": group("run_shell_command|write_file|replace"), "SessionStart": grouped } })
            }
            "cursor" => {
                json!({ "version": 1, "hooks": { "beforeShellExecution": flat, "preToolUse": [{ "matcher": "Write|Delete", "command": command }], "sessionStart": flat } })
            }
            _ => {
                json!({ "version": 1, "hooks": { "PreToolUse": [{ "matcher": "Bash|Write|Edit", "command": command }], "SessionStart": flat, "subagentStart": flat } })
            }
        };
        assert_eq!(s.json(&format!("cat ~/{file}")), expected);
        s.write("bad", &event(agent, "docker rm db").to_string());
        has(denial(&s, agent, &format!("({command}) < bad")), &["blocked"]);
    }
    s.ok("../dist/dual setup --uninstall");
    assert_eq!(s.ok("ls -A ~; ls"), "bad");
}

fn the_agents_variables_move_their_files() {
    let s = Sandbox::new();
    s.ok("export CLAUDE_CONFIG_DIR=$PWD/a CODEX_HOME=$PWD/b GEMINI_CLI_HOME=$PWD/c COPILOT_HOME=$PWD/d
          for agent in claude codex gemini copilot; do dual hook $agent --install; done");
    assert_eq!(
        s.ok("find * -type f | sort | xargs"),
        "a/settings.json b/config.toml b/hooks.json c/.gemini/settings.json d/hooks/dual.json"
    );
    assert_eq!(s.ok("dual setup --uninstall; PATH=/usr/bin:/bin; ls -A; ls -A ~"), "");
}

fn uninstalling_restores_each_file_to_the_byte() {
    let s = Sandbox::new();
    s.write("../home/.claude/settings.json", "\u{feff}{\r\n\r\n\t\"z\": 1, // mine\r\n\t\"hooks\": {},\r\n}");
    s.write("../home/.codex/hooks.json", r#"{"hooks":{"PreToolUse":[ ]}}"#);
    s.write("../home/.cursor/hooks.json", "");
    s.write("../home/dotfiles/gemini.json", "{\n    \"theme\": \"é\"\n}\n");
    s.write("../home/shared.json", "{ /* two agents */ }");
    s.ok("cd; chmod 600 dotfiles/gemini.json; mkdir .gemini; ln -s ../dotfiles/gemini.json .gemini/settings.json");
    let before = s.ok(&format!("cd; {SNAPSHOT}"));
    s.ok("cd; for agent in claude codex gemini cursor copilot claude; do dual hook $agent --install; done
          dual hook claude --install --settings shared.json
          dual hook gemini --install --settings dotfiles/../shared.json
          dual hook claude --install --settings project/.claude/settings.json");
    assert_eq!(
        s.ok("cd; test -L .gemini/settings.json; ls -l $(grep -l 'hook gemini' dotfiles/*) | cut -c1-10"),
        "-rw-------"
    );
    has(s.fails(0, "dual setup --uninstall"), &["took the hook out of", "~/shared.json", "~/.codex/hooks.json"]);
    assert_eq!(s.ok(&format!("cd; {SNAPSHOT}")), before);
    assert!(!s.home.join(".dual").exists());
}

fn uninstalling_keeps_later_edits_and_other_installations() {
    let s = Sandbox::new();
    s.write("mine.json", "{\n  \"model\": \"old\" // mine\n}\n");
    s.ok(
        "dual hook claude --install --settings mine.json; dual hook codex --install --settings gone.json; rm gone.json",
    );
    s.write("mine.json", &s.read("mine.json").replace("\"old\"", "\"new\""));
    s.ok("export DUAL_HOME=$PWD/other; dual setup --no-modify-path; dual hook gemini --install; dual hook codex --install");
    let others = "cat ~/.gemini/settings.json ~/.codex/hooks.json";
    let before = s.ok(others);
    s.ok("dual hook codex --install; dual setup --uninstall");
    assert_eq!(s.read("mine.json"), "{\n  \"model\": \"new\" // mine\n}\n");
    assert_eq!(s.ok(others), before);
    assert!(!s.work.join("gone.json").exists());
}

fn entries_without_a_record_are_updated_and_removed() {
    let s = Sandbox::new();
    let old = first_release_settings(&s);
    s.write("../home/.claude/settings.json", &old);
    s.write("moved.json", &old.replace("/.dual/", "/gone/"));
    s.write(
        "../home/.codex/hooks.json",
        r#"{"hooks":{"PreToolUse":[{"hooks":[{"command":"~/.dual/bin/dual hook codex"}]}]}}"#,
    );
    has(s.fails(0, "dual hook claude --install --settings moved.json"), &["brought up to date"]);
    let moved = s.read("moved.json");
    has(&moved, &["\"Bash|Monitor|PowerShell|Write|Edit|MultiEdit|NotebookEdit\"", "SubagentStart"]);
    assert!(!moved.contains("/gone/"), "{moved}");
    s.ok("dual setup --uninstall");
    for file in ["moved.json", "../home/.claude/settings.json"] {
        assert_eq!(s.read(file), "{\n  \"model\": \"x\"\n}\n");
    }
    assert_eq!(s.read("../home/.codex/hooks.json"), "{}");
}

fn a_broken_file_is_named_and_not_changed() {
    let s = Sandbox::new();
    for (broken, cause) in [
        (r#"{\n\n"a": "#, "mine.json:3"),
        (r#"{"a": 1 "b": 2}"#, "mine.json:1"),
        (r#"{"hooks": []}"#, "`hooks` is not an object"),
        (r#"{"a": "\351"}"#, "not UTF-8"),
    ] {
        s.ok(&format!("printf '{broken}' | tee mine.json > copy"));
        has(s.fails(125, "dual hook claude --install --settings mine.json"), &[cause, "not changed", "hint: "]);
        s.ok("cmp mine.json copy");
    }
    s.ok("dual hook codex --install; dual hook gemini --install; echo '}' >> ~/.codex/hooks.json");
    has(s.fails(0, "dual setup --uninstall"), &[".codex/hooks.json:", "yourself", "toml, ~/.gemini/settings.json"]);
}

fn doctor_lists_the_agents_that_it_finds() {
    let s = Sandbox::new();
    // The short PATH hides the agents that the developer has installed.
    let report = || {
        let report: Value = serde_json::from_str(&s.sh("PATH=~/.dual/bin:~/../bin dual doctor --json").stdout).unwrap();
        let checks = report["checks"].as_array().unwrap().iter().filter(|check| check["name"] == "hook");
        checks.map(|check| format!("{} {} {}", check["status"], check["detail"], check["fix"])).collect::<Vec<_>>()
    };
    let expect = |expected: &[&[&str]]| {
        let checks = report();
        assert_eq!(checks.len(), expected.len(), "{checks:#?}");
        checks.iter().zip(expected).for_each(|(check, parts)| has(check, parts));
    };
    expect(&[&["\"ok\"", "no coding agent"]]);

    s.write(".claude/settings.local.json", &first_release_settings(&s));
    s.stand_in("codex");
    s.write("../home/.gemini/settings.json", "{");
    s.ok("dual hook cursor --install; dual hook copilot --install --settings elsewhere.json");
    expect(&[
        &["\"warn\"", "Claude Code has an outdated one", "dual hook claude --install --settings /"],
        &["\"warn\"", "Codex does not have it", "dual hook codex --install"],
        &["\"warn\"", "Gemini CLI", "settings.json:1"],
        &["\"ok\" \"installed in", "Cursor"],
        &["\"warn\"", "Copilot CLI has it only in", "elsewhere.json"],
    ]);

    s.write("../home/.copilot/hooks/dual.json", r#"{"disableAllHooks": true}"#);
    s.ok("rm ~/.gemini/settings.json; for agent in claude codex gemini copilot; do dual hook $agent --install; done");
    expect(&[&["\"ok\""], &["\"warn\"", "/hooks`"], &["\"ok\""], &["\"ok\""], &["\"warn\"", "disableAllHooks"]]);
}
