//! `dual hook claude`, as the agent calls it.

use serde_json::{Value, json};

use crate::support::{Sandbox, has};

tests! {
    needs [];
    a_denial_exits_2_and_a_pass_says_nothing,
    the_events_directory_picks_the_workspace,
    the_corpus_holds,
    an_agent_ends_only_its_own_workspace,
    a_stack_overflow_in_the_parser_is_no_pass,
}

fn event(s: &Sandbox, command: &str) -> &'static str {
    let event = json!({ "hook_event_name": "PreToolUse", "cwd": s.work, "tool_name": "Bash", "tool_input": { "command": command } });
    s.write("../event.json", &event.to_string());
    "cd /; dual hook claude < ~/../event.json"
}

fn a_denial_exits_2_and_a_pass_says_nothing() {
    let s = Sandbox::new();
    has(s.fails(2, event(&s, "sudo /opt/bin/docker rm -f db")), &["blocked `docker rm -f db`", "dual allow"]);
    assert_eq!(s.json("dual log --json")["via"], "hook");
    assert_eq!(s.fails(0, event(&s, "git commit -m 'never run docker rm'")), "");
    assert_eq!(
        s.fails(0, r#"echo '{"hook_event_name":"PreToolUse","tool_name":"Read","tool_input":{}}' | dual hook claude"#),
        ""
    );
    has(s.fails(2, "echo '{' | dual hook claude"), &["cannot read"]);
}

fn the_events_directory_picks_the_workspace() {
    let s = Sandbox::new();
    s.configure("[commands]\n'npm publish' = 'block'");
    has(s.fails(2, event(&s, "/opt/bin/npm publish")), &[".dual.toml:2"]);
}

/// The commands in these tests are only shown to the hook, and never run.
fn the_corpus_holds() {
    let s = Sandbox::new();
    for line in include_str!("../data/hook-cases.jsonl").lines() {
        let case: Value = serde_json::from_str(line).unwrap();
        let output = s.sh(event(&s, case["command"].as_str().unwrap()));
        let said = output.stderr;
        assert_eq!(output.code, if case["verdict"] == "deny" { 2 } else { 0 }, "{line}: {said}");
        assert!(!said.contains("cannot be read"), "{line}: {said}");
    }
}

fn an_agent_ends_only_its_own_workspace() {
    let s = Sandbox::new();
    s.configure("");
    s.ok("mkdir -p src nested ../other && touch nested/.dual.toml ../other/.dual.toml && ln -s ../other link");
    for own in ["dual down", "cd src && dual down", "dual down work", "dual down ./src", "dual trust"] {
        assert_eq!(s.fails(0, event(&s, own)), "", "{own}");
    }
    assert_eq!(s.fails(0, event(&s, "dual up && dual logs -f web | head; dual restart; dual restart db")), "");
    for other in ["dual down --all", "dual down other", "cd nested; dual down", "env -C link dual down"] {
        has(s.fails(2, event(&s, other)), &["a workspace other than this one"]);
    }
}

/// The quoted brackets hide the nesting from the count that is made before parsing.
fn a_stack_overflow_in_the_parser_is_no_pass() {
    let s = Sandbox::new();
    let deep = "$(')'".repeat(200_000);
    has(s.fails(2, event(&s, &format!("/opt/bin/docker ps\n{deep}"))), &["its reader was killed by signal"]);
    assert_eq!(s.json("dual log --json")["rule"], "unreadable command");
    assert_eq!(s.fails(0, event(&s, &format!("ls\n{deep}"))), "");
}
