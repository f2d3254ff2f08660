//! Each coding agent's protocol and settings file.

use serde_json::json;

use crate::support::{Sandbox, has};

tests! {
    needs [];
    a_session_starts_with_the_shims_on_path,
    a_session_keeps_what_others_put_on_path "zsh",
    installing_keeps_all_else_in_the_settings,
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

fn installing_keeps_all_else_in_the_settings() {
    let s = Sandbox::new();
    let theirs = json!({ "matcher": "Edit", "hooks": [{ "type": "command", "command": "lint" }] });
    s.write(
        "../home/.claude/settings.json",
        &format!("\u{feff}{}\r\n", json!({ "z": 1, "hooks": { "PreToolUse": [theirs] }, "a": 2 })),
    );
    let settings = s.json("dual hook claude --install; dual hook claude --install; cat ~/.claude/settings.json");
    assert_eq!(settings.as_object().unwrap().keys().collect::<Vec<_>>(), ["z", "hooks", "a"]);
    let ours = json!([{ "type": "command", "command": format!("{}/.dual/bin/dual hook claude", s.home.display()) }]);
    assert_eq!(
        settings["hooks"],
        json!({ "PreToolUse": [theirs, { "matcher": "Bash", "hooks": ours }], "SessionStart": [{ "hooks": ours }] })
    );

    for broken in ["{\"a\": ", "{\"hooks\": []}"] {
        s.write("mine.json", broken);
        has(s.fails(125, "dual hook claude --install --settings mine.json"), &["not changed"]);
        assert_eq!(s.read("mine.json"), broken);
    }
}
