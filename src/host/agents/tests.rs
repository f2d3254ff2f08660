//! Edits of settings files, as text in and text out.

use std::path::Path;

use serde_json::{Value, json};

use super::document::Document;
use super::entries::{self, State};
use super::{ALL, Agent, CLAUDE, COPILOT, CURSOR};

const BINARY: &str = "/home/a/.dual/bin/dual";
const TOOLS: &str = "Bash|Monitor|PowerShell|Write|Edit|MultiEdit|NotebookEdit";

fn parse(text: &str) -> Document {
    Document::parse(text, Path::new("settings.json")).unwrap_or_else(|failure| panic!("{failure}:\n{text}"))
}

fn is_ours(program: &Path) -> bool {
    program == Path::new(BINARY)
}

fn added(text: &str, agent: &Agent) -> String {
    let document = parse(text);
    entries::add(&document, agent, BINARY).unwrap();
    document.text()
}

fn removed(text: &str) -> String {
    let document = parse(text);
    entries::remove(&document, is_ours);
    document.text()
}

fn value(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

fn hook(command: &str) -> Value {
    json!({ "type": "command", "command": command })
}

fn ours() -> Value {
    hook(&format!("{BINARY} hook claude"))
}

fn before_tool(groups: Value) -> String {
    json!({ "hooks": { "PreToolUse": groups } }).to_string()
}

#[test]
fn adding_only_inserts_and_is_done_once() {
    for before in [
        "",
        "\n\n",
        "// nothing yet",
        "{}",
        "{ }\n",
        "{\n\n}\n",
        "{ // none\n}",
        "{\"a\":1,\"b\":[1.50,\"\\u00e9\"]}",
        "\u{feff}{\r\n\t\"a\": 1 // one\r\n\r\n}",
        "{\n\n    \"a\": [1,], /* a\n\n comment */\n  \n\n}\n\n// end\n",
        "{\"hooks\": {\n\n  \"PreToolUse\": [\n\n    // {\"matcher\": \"Bash\"}\n\n  ],\n\n}}",
        "{\"hooks\": {\"PreToolUse\": [1, {\"hooks\": 2}, {\"command\": \"lint\"}  ]  }  }",
        "{\"hooks\": [], \"hooks\": {}}",
    ] {
        for agent in ALL {
            let after = added(before, agent);
            let mut rest = after.chars();
            assert!(before.chars().all(|kept| rest.any(|found| found == kept)), "{before:?} became {after:?}");
            assert_eq!(entries::state(&parse(&after), agent, is_ours), State::Current, "{after}");
            assert_eq!(added(&after, agent), after);
            assert_eq!(entries::state(&parse(&removed(&after)), agent, is_ours), State::Absent, "{after}");
        }
    }
}

#[test]
fn new_lines_follow_the_files_style() {
    let command = "\t\t\t\t\"command\": \"/home/a/.dual/bin/dual hook copilot\"";
    let list =
        |event: &str, matcher: &str| format!("\t\t\"{event}\": [\n\t\t\t{{\n{matcher}{command}\n\t\t\t}}\n\t\t]");
    let tools = list("PreToolUse", "\t\t\t\t\"matcher\": \"Bash|Write|Edit\",\n");
    let lists = [tools, list("SessionStart", ""), list("subagentStart", "")].join(",\n");
    let after = format!("{{\n\t\"version\": 1, // one\n\t\"hooks\": {{\n{lists}\n\t}}\n\n}}");
    assert_eq!(added("{\r\n\t\"version\": 1 // one\r\n\r\n}", &COPILOT), after.replace('\n', "\r\n"));
}

#[test]
fn an_older_entry_is_updated_where_it_is() {
    let old = json!({ "type": "command", "command": "'/old path/dual' hook claude", "timeout": 5 });
    let before = before_tool(json!([{ "matcher": "Bash", "hooks": [old] }, { "hooks": [hook("lint")] }]));
    assert_eq!(entries::state(&parse(&before), &CLAUDE, is_ours), State::Outdated);
    let new = json!({ "type": "command", "command": ours()["command"], "timeout": 5 });
    assert_eq!(
        value(&added(&before, &CLAUDE))["hooks"]["PreToolUse"],
        json!([{ "matcher": TOOLS, "hooks": [new] }, { "hooks": [hook("lint")] }])
    );

    let before = before_tool(json!([{ "bash": "dual hook copilot" }]));
    assert_eq!(
        value(&added(&before, &COPILOT))["hooks"]["PreToolUse"],
        json!([{ "bash": format!("{BINARY} hook copilot") }])
    );
}

#[test]
fn a_shared_matcher_is_not_widened() {
    let before = before_tool(json!([{ "matcher": "Bash", "hooks": [ours(), hook("lint")] }]));
    assert_eq!(
        value(&added(&before, &CLAUDE))["hooks"]["PreToolUse"],
        json!([{ "matcher": "Bash", "hooks": [hook("lint")] }, { "matcher": TOOLS, "hooks": [ours()] }])
    );
    let wide_enough = json!([{ "matcher": "*", "hooks": [ours(), hook("lint")] }]);
    assert_eq!(value(&added(&before_tool(wide_enough.clone()), &CLAUDE))["hooks"]["PreToolUse"], wide_enough);
}

#[test]
fn removing_leaves_other_hooks_and_comments() {
    let others = [hook("/other/dual hook claude"), hook("dual log"), hook(&format!("{BINARY} hook claude | tee log"))];
    let before = before_tool(json!([{ "hooks": [ours(), others[0], others[1], others[2]] }, { "hooks": [] }]));
    assert_eq!(value(&removed(&before))["hooks"]["PreToolUse"], json!([{ "hooks": others }, { "hooks": [] }]));

    for before in [
        "{\n  // mine\n  \"a\": 1 // one\n\n}\n",
        "{\n  \"hooks\": {\n    \"PreToolUse\": [\n      // {\"matcher\": \"Edit\"}\n    ]\n  }\n}\n",
    ] {
        assert_eq!(removed(&added(before, &CLAUDE)), before);
    }
}

#[test]
fn a_wrong_shape_is_named() {
    for (text, agent, message) in [
        ("[]", &CLAUDE, "the top level is not an object"),
        ("{\"hooks\": []}", &CLAUDE, "`hooks` is not an object"),
        ("{\"hooks\": {\"SessionStart\": {}}}", &CLAUDE, "`hooks.SessionStart` is not a list"),
        ("{\"version\": 2}", &CURSOR, "`version` is not 1"),
    ] {
        assert_eq!(entries::add(&parse(text), agent, BINARY).unwrap_err().to_string(), message);
    }
}
