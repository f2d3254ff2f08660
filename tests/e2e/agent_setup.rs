//! Installing the hook for all coding agents, and what an agent is told at its start.

use serde_json::{Value, json};

use crate::support::{Sandbox, has};

tests! {
    needs [];
    every_agent_that_is_there_gets_the_hook,
    each_agent_is_told_once_in_a_workspace,
    an_agent_is_told_only_what_is_true "git",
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
    has(&said, &[".codex/hooks.json", "`/hooks`", ".cursor/hooks.json", "not installed for Claude Code (/"]);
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
