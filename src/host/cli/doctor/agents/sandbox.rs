//! Says what a coding agent's sandbox does to routed commands, going by the agent's settings.

use std::path::Path;

use super::Check;
use super::layers::Layers;
use crate::common::model::invocation::Invocation;
use crate::host::agents::Agent;
use crate::host::config::Config;
use crate::host::state::user_home;

const NAME: &str = "sandbox";

pub fn check(agent: &Agent, layers: &Layers, config: &Config, invocation: &Invocation) -> Check {
    let (title, get) = (agent.title, |pointer: &str| layers.get(pointer));
    // Whether the sandbox is on, the setting that must be true for unix sockets to work in it, and the list of the
    // directories that it may write to.
    let (is_on, sockets, writable) = match agent.name {
        "claude" => {
            (get("/sandbox/enabled") == true, "/sandbox/network/allowAllUnixSockets", "/sandbox/filesystem/allowWrite")
        }
        "codex" => (
            get("/sandbox_mode") != "danger-full-access" && get("/default_permissions") != ":danger-full-access",
            "/sandbox_workspace_write/network_access",
            "/sandbox_workspace_write/writable_roots",
        ),
        "gemini" => match gemini_confines_itself(layers, invocation) {
            true if cfg!(linux) => {
                let detail = "Gemini CLI runs in a container that lacks dual, so nothing is routed or guarded there";
                return Check::warn(NAME, detail, "to use dual, turn off `tools.sandbox` and unset GEMINI_SANDBOX");
            }
            is_on => (is_on || get("/security/toolSandboxing") == true, "", "/tools/sandboxAllowedPaths"),
        },
        "copilot" => (get("/sandbox/enabled") == true, "", "/sandbox/userPolicy/filesystem/readwritePaths"),
        _ => (get("/type") != "insecure_none" && get("/sandbox/mode") != "disabled", "", "/additionalReadwritePaths"),
    };
    if !is_on {
        return Check::ok(NAME, format!("{title}'s settings turn on no sandbox, so routed commands run as usual"));
    }
    let covers_home = |path: &Path| {
        let path = path.strip_prefix("~").map_or(path.into(), |rest| user_home().unwrap_or_default().join(rest));
        path.is_absolute() && config.home.run().starts_with(path)
    };
    let is_unseen =
        layers.items(writable).any(|(_, path)| path.as_str().is_some_and(|path| covers_home(path.as_ref())));
    let may_ask = agent.name != "gemini"
        && get("/approval_policy") != "never"
        && get("/sandbox/allowUnsandboxedCommands") != false;
    let mut steps = Vec::new();
    if !sockets.is_empty() && get(sockets) != true {
        steps.push(format!("`{}` to true in {title}'s settings", sockets[1..].replace('/', ".")));
    }
    if !config.leaves_sandbox && !is_unseen {
        steps.push(format!("`leave_sandbox = true` in {}", config.home.config().display()));
    }
    let leaves = format!("routed commands leave {title}'s sandbox, and have none of its limits");
    let fails = format!("in {title}'s sandbox, routed commands such as npm fail");
    let to_leave = format!("to let them leave the sandbox and its limits, set {}", steps.join(", and "));
    match (steps.is_empty(), config.leaves_sandbox || is_unseen) {
        (true, _) if config.leaves_sandbox => {
            Check::ok(NAME, format!("{leaves}, because of `leave_sandbox`; run `dual up` outside it first"))
        }
        (true, _) => Check::warn(
            NAME,
            format!("{leaves}, because dual does not notice a sandbox that may write to its directory"),
            format!("take {} out of the sandbox's writable directories", config.home.root.display()),
        ),
        (false, true) => Check::warn(NAME, format!("{fails}, because it refuses unix sockets"), to_leave),
        _ if may_ask => Check::ok(
            NAME,
            format!(
                "{fails} until the agent asks to run them outside it, and `auto` ones such as curl run on the host; {to_leave}"
            ),
        ),
        _ => Check::warn(NAME, format!("{fails}, and the agent may not ask to run them outside it"), to_leave),
    }
}

/// Whether all of Gemini runs in a sandbox, and not only its commands.
fn gemini_confines_itself(layers: &Layers, invocation: &Invocation) -> bool {
    let setting = layers.get("/tools/sandbox");
    match invocation.text_variable("GEMINI_SANDBOX").or(setting.as_str()) {
        Some(word) => !["", "0", "false"].contains(&word.trim().to_lowercase().as_str()),
        None => setting == true || setting["enabled"] == true,
    }
}
