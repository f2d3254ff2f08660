//! Installing the hook for all coding agents.

use crate::support::{Sandbox, has};

tests! {
    needs [];
    every_agent_that_is_there_gets_the_hook,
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
