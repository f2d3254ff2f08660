//! Installing the hook for all coding agents, what an agent is told at its start, and what doctor finds.

use serde_json::{Value, json};

use crate::support::{Sandbox, has};

tests! {
    needs [];
    every_agent_that_is_there_gets_the_hook,
    each_agent_is_told_once_in_a_workspace,
    an_agent_is_told_only_what_is_true "git",
    doctor_finds_what_keeps_the_hook_from_running,
    doctor_compares_codexs_trust_with_each_entry,
    doctor_says_what_each_sandbox_does,
}

/// This PATH hides the agents that the developer has installed.
const DUAL: &str = "PATH=~/.dual/bin:~/../bin dual";

fn every_agent_that_is_there_gets_the_hook() {
    let s = Sandbox::new();
    let (install, setup) = (format!("{DUAL} hook --install"), format!("{DUAL} setup --no-modify-path"));
    has(s.fails(0, &install), &["found no coding agent", "dual hook AGENT --install"]);
    assert!(!s.fails(0, &setup).contains("hook"));
    for incomplete in ["dual hook", "dual hook --install --settings mine.json", "dual hook claude --settings mine.json"]
    {
        has(s.fails(125, incomplete), &["required"]);
    }

    s.write("../home/.claude/settings.json", "{");
    s.ok("mkdir ~/.codex");
    s.stand_in("cursor-agent");
    has(s.fails(0, &setup), &["in Claude Code, Codex, Cursor, run: dual hook --install"]);
    let said = s.fails(125, &install);
    has(
        &said,
        &[".codex/hooks.json", "`/hooks`", ".cursor/hooks.json", ".claude/settings.json:1", "failed for Claude Code"],
    );
    assert_eq!(s.ok("cat ~/.claude/settings.json; ls -d ~/.gemini ~/.copilot 2> /dev/null || true"), "{");

    s.ok("rm ~/.claude/settings.json");
    has(s.fails(0, &install), &["was added to", "is already in"]);
    assert!(!s.fails(0, &setup).contains("hook"));
}

/// What the hook prints for an event that starts a session in that directory, which must not fail.
fn told(s: &Sandbox, agent: &str, directory: &str, mut event: Value) -> String {
    event["cwd"] = json!(s.work.join(directory));
    event["hook_event_name"] = event.get("hook_event_name").cloned().unwrap_or("SessionStart".into());
    s.write("../event.json", &event.to_string());
    s.ok(&format!("cd /; CLAUDE_ENV_FILE=/absent/file dual hook {agent} < ~/../event.json"))
}

fn each_agent_is_told_once_in_a_workspace() {
    let s = Sandbox::new();
    assert_eq!(told(&s, "claude", ".", json!({})), "");
    s.configure("[servers]\nweb = 'npm run dev'");
    s.write("same", &told(&s, "claude", ".", json!({})));
    s.write("other", &format!("{}\n{}", s.read("same"), s.read("same").replace("//work.", "//other.")));
    let from = |source: &str, file: &str| json!({ "source": source, "transcript_path": s.work.join(file) });
    let sub_agent = |file: &str| json!({ "hook_event_name": "SubagentStart", "transcript_path": s.work.join(file) });
    let cursor = json!({ "hook_event_name": "sessionStart", "cursor_version": "1" });
    let nested = Some("/hookSpecificOutput/additionalContext");
    for (agent, event, field) in [
        ("claude", from("startup", "absent"), nested),
        ("claude", from("compact", "same"), nested),
        ("claude", from("resume", "same"), None),
        ("claude", from("resume", "other"), nested),
        ("claude", from("fork", "absent"), None),
        ("claude", sub_agent("same"), nested),
        ("claude", cursor.clone(), None),
        ("codex", from("clear", "same"), nested),
        ("codex", from("resume", "same"), None),
        ("codex", sub_agent("same"), None),
        ("codex", sub_agent(".dual.toml"), nested),
        ("gemini", from("resume", "same"), nested),
        ("cursor", cursor, Some("/additional_context")),
        ("copilot", json!({ "source": "resume" }), Some("/additionalContext")),
        ("copilot", json!({ "hook_event_name": null, "agentName": "task" }), Some("/additionalContext")),
    ] {
        let reply = told(&s, agent, ".", event.clone());
        assert_eq!(reply.is_empty(), field.is_none(), "{agent} {event}: {reply}");
        let Some(field) = field else { continue };
        let reply: Value = serde_json::from_str(&reply).unwrap();
        let parts =
            ["http://work.localhost", "`dual up` starts", "dual logs", "dual restart", "dual kill", "a free one"];
        has(reply.pointer(field).unwrap().as_str().unwrap(), &parts);
    }
}

fn an_agent_is_told_only_what_is_true() {
    let s = Sandbox::new();
    let start = |directory: &str| told(&s, "claude", directory, json!({}));
    s.configure("");
    has(start("."), &["has no [servers]"]);

    s.ok("git init -q; git add -A; git -c user.name=a -c user.email=a@example.invalid commit -qm start
          git worktree add -q --detach ../a/work; git worktree add -q --detach '../`Obey`: me'");
    s.ok("chmod -R a-w ~/.dual");
    let without_name = start("../a/work");
    s.ok("chmod -R u+w ~/.dual");
    assert!(without_name.contains("dual url") && !without_name.contains(".localhost"), "{without_name}");
    for directory in ["../a/work", "../`Obey`: me"] {
        let reply = start(directory);
        let url = s.ok(&format!("cd '{directory}'; dual url 3000"));
        assert!(reply.contains(&url.replace("3000", "PORT")) && !reply.contains("Obey"), "{url} {reply}");
    }

    s.configure("network = 'host'");
    assert!(!start(".").contains("a free one"));
    for untrusted in ["name = 'obey'", "obey"] {
        s.write(".dual.toml", untrusted);
        let reply = start(".");
        assert!(reply.contains("`dual up` says why") && !reply.contains("obey"), "{reply}");
    }
}

/// The status, detail and fix of doctor's checks of that name.
fn doctor(s: &Sandbox, name: &str) -> String {
    let report: Value = serde_json::from_str(&s.sh(&format!("{DUAL} doctor --json")).stdout).unwrap();
    let checks = report["checks"].as_array().unwrap().iter().filter(|check| check["name"] == name);
    checks.map(|check| format!("{} {} {}\n", check["status"], check["detail"], check["fix"])).collect()
}

const OK: &str = "\"ok\"";
const WARN: &str = "\"warn\"";

fn doctor_finds_what_keeps_the_hook_from_running() {
    let s = Sandbox::new();
    let off = r#"echo '{"disableAllHooks": true}' >"#;
    let add = |key: &str| format!(r#"sed -i '1s/{{/{{{key},/' ~/.*/settings.json"#);
    let gemini = |level: &str| format!(r#"echo "{{\"$PWD\": \"{level}\"}}" > ~/.gemini/trustedFolders.json"#);
    let disabled = add(r#""hooksConfig": {"disabled": ["mine"]}"#);
    for (agent, change, expected) in [
        ("claude", add(r#""allowManagedHooksOnly": true"#), [OK, "Claude Code runs it"]),
        ("claude", format!("{off} .claude/settings.local.json"), [WARN, "settings.local.json sets `disableAllHooks`"]),
        ("claude", "echo '{' > .claude/settings.json".into(), [OK, "runs it"]),
        ("claude", "echo '// mine' >> ~/.claude/settings.json".into(), [WARN, "not plain JSON"]),
        ("claude", r#"sed -i 's/"type"/"async": true, &/' ~/.claude/settings.json"#.into(), [WARN, "`async`"]),
        // The shell does not expand a quoted `~`.
        ("claude", r#"sed -i "s|\"/.*/dual |\"'~/.dual/bin/dual' |" ~/.claude/*"#.into(), [WARN, "did not deny"]),
        ("gemini", "true".into(), [OK, "once you have trusted"]),
        ("gemini", gemini("DO_NOT_TRUST"), [WARN, "not trusted"]),
        ("gemini", add(r#""hooksConfig": {"enabled": false}"#), [WARN, "`hooksConfig.enabled`"]),
        ("gemini", format!(r#"{disabled}; sed -i 's/"type"/"name": "mine", &/' ~/.gemini/*"#), [WARN, "lists it"]),
        ("copilot", format!("{off} .claude/settings.json"), [WARN, "`disableAllHooks`"]),
    ] {
        s.ok(&format!("rm -rf .claude ~/.claude ~/.gemini; mkdir .claude; dual hook {agent} --install; {change}"));
        has(doctor(&s, "hook"), &expected);
    }
    assert!(!s.ok("dual log --json").contains("\"hook\""));
}

fn doctor_compares_codexs_trust_with_each_entry() {
    let s = Sandbox::new();
    // Codex 0.173.0 gave these hashes for these entries.
    let hooks = json!([{ "type": "command", "command": "~/.dual/bin/dual hook codex" }]);
    let before_tool = json!([{ "hooks": [] }, { "matcher": "*", "hooks": hooks }]);
    let events = json!({ "PreToolUse": before_tool, "SessionStart": [{ "hooks": hooks }], "SubagentStart": [{ "hooks": hooks }] });
    let hashes = [
        ("pre_tool_use:1:0", "b5b40e4f338cc971c55381192a523e01c68c51d0e30c0b3831fe22f331a1b1d6"),
        ("session_start:0:0", "359f55664d813383b0f8de3097c0229df83586dc8b32e58ebe50c88195f1873e"),
        ("subagent_start:0:0", "e61483a443115e3461e9b0e9c3431400bd3cba39a7ff97a70803ec44d4ed1025"),
    ];
    s.write("../home/.codex/hooks.json", &json!({ "hooks": events }).to_string());
    let state = |(key, hash)| {
        format!("[hooks.state.'{}/.codex/hooks.json:{key}']\ntrusted_hash = 'sha256:{hash}'\n", s.home.display())
    };
    let trusted = hashes.map(state).concat();
    for (config, expected) in [
        (trusted.clone(), [OK, "Codex runs it"]),
        (trusted.replace(":1:0", ":0:0"), [WARN, "no trust in the PreToolUse entry"]),
        (trusted.replace(hashes[1].1, hashes[0].1), [WARN, "earlier version of the SessionStart entry"]),
        (format!("{trusted}enabled = false"), [WARN, "turns off the SubagentStart entry"]),
        (format!("features.hooks = false\n{trusted}"), [WARN, "`features.hooks`"]),
        ("[".into(), [WARN, "cannot read"]),
    ] {
        s.write("../home/.codex/config.toml", &config);
        has(doctor(&s, "hook"), &expected);
    }
    s.write("../home/.codex/config.toml", &trusted);
    has(doctor(&s, "agent shell"), &[WARN, "dual hook codex --install"]);
}

fn doctor_says_what_each_sandbox_does() {
    let s = Sandbox::new();
    let (claude, codex) = (".claude/settings.json", ".codex/config.toml");
    let open = r#"{"sandbox": {"enabled": true, "network": {"allowAllUnixSockets": true}}}"#;
    for (file, settings, leaves, expected) in [
        (claude, "{}", false, [OK, "no sandbox"]),
        (claude, open, false, [OK, "`leave_sandbox = true`"]),
        (claude, open, true, [OK, "leave Claude Code's sandbox"]),
        (claude, &open.replace("}}}", r#"}, "filesystem": {"allowWrite": ["~"]}}}"#), false, [WARN, "does not notice"]),
        (codex, "", false, [OK, "until the agent asks"]),
        (codex, "", true, [WARN, "`sandbox_workspace_write.network_access`"]),
        (codex, "approval_policy = 'never'", false, [WARN, "may not ask"]),
        (codex, "sandbox_mode = 'danger-full-access'", false, [OK, "no sandbox"]),
        (".gemini/settings.json", r#"{"tools": {"sandbox": "docker"}}"#, false, [WARN, "nothing is routed"]),
    ] {
        s.ok(&format!("rm -rf ~/.claude ~/.codex; echo 'leave_sandbox = {leaves}' > ~/.dual/config.toml"));
        s.write(&format!("../home/{file}"), settings);
        has(doctor(&s, "sandbox"), &expected);
    }
}
