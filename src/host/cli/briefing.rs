//! What an agent is told about dual when it starts in a workspace. Nothing depends on its having been told.

use std::time::Duration;

use serde_json::{Value, json};

use crate::common::model::invocation::Invocation;
use crate::common::model::report;
use crate::common::model::settings::Settings;
use crate::host::agents::Agent;
use crate::host::config::Config;
use crate::host::state::names;

const OPENING: &str = "This worktree is a dual workspace";
/// A session starts without its briefing, and does not wait any longer for a lock or a slow disk.
const TIMEOUT: Duration = Duration::from_secs(3);

/// Answers an event that starts a session or a sub-agent.
pub fn send(agent: &'static Agent, event: Value, invocation: Invocation) {
    let (sender, receiver) = std::sync::mpsc::channel();
    std::thread::spawn(move || sender.send(reply(agent, &event, &invocation)));
    if let Ok(Some(reply)) = receiver.recv_timeout(TIMEOUT) {
        report::answer(reply).unwrap_or_else(report::warn);
    }
}

/// `None` if there is nothing new to tell.
fn reply(agent: &Agent, event: &Value, invocation: &Invocation) -> Option<Value> {
    // Cursor and Copilot also run Claude Code's hooks, and their own entries tell them.
    if agent.name == "claude" && ["cursor_version", "timestamp"].iter().any(|field| event.get(field).is_some()) {
        return None;
    }
    let config =
        Config::load(invocation).ok().filter(|config| config.workspace.is_some() || config.missing.is_some())?;
    let text = match config.trusted(invocation) {
        Ok(workspace) => {
            let name = names::claim(&workspace.home, &workspace.root, workspace.settings.localhost.name.as_deref());
            text(name.ok().as_deref(), &workspace.settings)
        }
        // The cause is left out, because it may quote a file that the user has not trusted.
        Err(_) => format!(
            "{OPENING}, but its settings are not trusted or cannot be read, so commands such as npm fail for now.\n\
             `dual up` says why. Once that is fixed, `dual url PORT` prints this worktree's own URL."
        ),
    };
    if is_in_history(agent, event, text.lines().next()?) {
        return None;
    }
    Some(match agent.name {
        "cursor" => json!({ "additional_context": text }),
        "copilot" => json!({ "additionalContext": text }),
        _ => json!({ "hookSpecificOutput": { "hookEventName": event["hook_event_name"], "additionalContext": text } }),
    })
}

/// Nothing in the text comes from the project but the name, which has only the letters, digits and hyphens of a DNS label.
fn text(name: Option<&str>, settings: &Settings) -> String {
    let place = name.map_or(String::new(), |name| format!(", with its servers at http://{}:PORT", names::host(name)));
    let ports = match settings.shares_network {
        true => "It shares the host's ports with other worktrees.",
        false => "Each worktree has its own ports, so use a server's usual port, and do not look for a free one.",
    };
    let servers = match (settings.servers.is_empty(), settings.services.is_empty()) {
        (false, _) => {
            "`dual up` starts the project's servers and prints their URLs. `dual logs` shows their output, and \
             `dual restart` restarts them."
        }
        (true, false) => {
            "`dual up` starts the project's services, and `dual restart NAME` restarts one. Start a server as usual, \
             because .dual.toml has no [servers] for `dual up` and `dual logs`."
        }
        (true, true) => {
            "Start a server as usual, because .dual.toml has no [servers] for `dual up`, `dual logs` and `dual restart`."
        }
    };
    format!(
        "{OPENING}{place}.\nRun commands as usual. {ports}\n{servers}\n\
         `dual kill PORT` ends this worktree's server on a port. In any worktree, `dual url PORT` prints its URL."
    )
}

/// Whether the agent goes on with a conversation in which the last briefing began with this line. Gemini and Copilot
/// drop a hook's text when they resume.
fn is_in_history(agent: &Agent, event: &Value, first_line: &str) -> bool {
    let cause = event["source"].as_str().or(event["agent_type"].as_str());
    let inherits = match agent.name {
        "claude" => matches!(cause, Some("resume" | "fork")),
        // A sub-agent's transcript has its parent's history only if it was forked.
        "codex" => !matches!(cause, Some("startup" | "clear" | "compact")),
        _ => false,
    };
    if !inherits {
        return false;
    }
    match event["transcript_path"].as_str().map(std::fs::read_to_string) {
        Some(Ok(history)) => history.rfind(OPENING).is_some_and(|start| history[start..].starts_with(first_line)),
        // Claude Code writes a forked session's transcript only after this event.
        _ => event.get("source").is_some(),
    }
}
