//! `dual hook claude`, as the agent calls it.

use serde_json::json;

use crate::support::{Sandbox, has};

tests! {
    needs [];
    a_denial_exits_2_and_a_pass_says_nothing,
    the_events_directory_picks_the_workspace,
}

fn event(s: &Sandbox, command: &str) -> &'static str {
    let event = json!({ "hook_event_name": "PreToolUse", "cwd": s.work, "tool_name": "Bash", "tool_input": { "command": command } });
    s.write("../event.json", &event.to_string());
    "cd /; dual hook claude < ~/../event.json"
}

fn a_denial_exits_2_and_a_pass_says_nothing() {
    let s = Sandbox::new();
    has(s.fails(2, event(&s, "sudo /usr/bin/docker rm -f db")), &["blocked `docker rm -f db`", "dual allow"]);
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
    has(s.fails(2, event(&s, "/usr/bin/npm publish")), &[".dual.toml:2"]);
}
