//! The commands here are only shown to the hook. None is run.

mod corpora;
mod limits;

use super::*;
use crate::host::config::tests::policy;

fn circumstances(user_config: &str) -> (Invocation, Config) {
    fuzz::circumstances(policy(["", user_config, ""]))
}

fn message(user_config: &str, command: &str) -> Option<String> {
    let (invocation, config) = circumstances(user_config);
    refusal(command, &invocation, &config).map(|refusal| refusal.message)
}

fn verdict(user_config: &str, command: &str) -> &'static str {
    match message(user_config, command) {
        None => "pass",
        Some(text) if text.contains("cannot be read") => "invalid",
        Some(text) if text.contains("mentions a container tool") => "unread",
        Some(_) => "deny",
    }
}

#[test]
fn each_line_gets_its_verdict() {
    let (mut config, mut faults) = (String::new(), Vec::new());
    let lines = include_str!("../../../../tests/data/hook-lines.txt").lines();
    for line in lines.filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let (expected, text) = line.split_once(' ').unwrap();
        let text = text.trim_start().replace('⏎', "\n");
        match expected {
            "config" => config = format!("[guard]\n{text}"),
            _ if verdict(&config, &text) != expected => {
                faults.push(format!("{line}\n    => {:?}", message(&config, &text)))
            }
            _ => {}
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    assert_eq!(verdict("", ""), "pass");
    assert_eq!(
        verdict("", &format!("cat > big.js <<'EOF'\n{}docker rm\nEOF", "if (a) { b(c) }\n".repeat(3000))),
        "pass"
    );
}

#[test]
fn compose_settings_are_read_where_the_command_runs() {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join(".env"), "COMPOSE_REMOVE_ORPHANS=${CLEAN:-true}\n").unwrap();
    for (expected, command) in [
        ("deny", "docker compose up -d"),
        ("deny", "COMPOSE_REMOVE_ORPHANS=0 sudo docker compose up -d"),
        ("deny", "export COMPOSE_REMOVE_ORPHANS=0; unset COMPOSE_REMOVE_ORPHANS; /usr/bin/docker compose up"),
        ("pass", "COMPOSE_REMOVE_ORPHANS=0 docker compose up -d"),
        ("pass", "CLEAN=0 /usr/bin/docker compose up -d"),
        ("pass", "sudo docker compose up -d --remove-orphans=false"),
    ] {
        assert_eq!(verdict("", &format!("cd {} && {command}", directory.path().display())), expected, "{command}");
    }
}
