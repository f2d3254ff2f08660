//! Checks which coding agents are installed, whether each runs dual's hook, and what its sandbox does.

mod layers;
mod sandbox;
mod switches;

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;

use self::layers::Layers;
use super::{Check, Level, capture};
use crate::common::model::invocation::Invocation;
use crate::common::model::report::{Context, Failure, Result, quote};
use crate::host::agents::settings::{self, State};
use crate::host::agents::{self, Agent, codex_shell};
use crate::host::config::Config;
use crate::host::state::git;

/// Users' scripts look for this name in the JSON, so it must not change.
const NAME: &str = "hook";

pub fn checks(config: &Config, invocation: &Invocation) -> Vec<Check> {
    let root = config.root(invocation).unwrap_or("/".into());
    let mut checks = Vec::new();
    for agent in agents::ALL {
        let layers = Layers::load(agent, &root, invocation);
        let Some(hook) = check(agent, &root, &layers, config, invocation) else { continue };
        let has_codexs_hook = agent.name == "codex" && hook.status == Level::Ok;
        checks.push(hook);
        if has_codexs_hook && let Err(failure) = codex_shell::check(&config.home, invocation) {
            checks.push(Check { status: Level::Warn, ..Check::failed("agent shell", failure) });
        }
        checks.extend(layers.iter().map(|layers| sandbox::check(agent, layers, config, invocation)));
    }
    if checks.is_empty() { vec![Check::ok(NAME, "not installed, and no coding agent is set up here")] } else { checks }
}

/// `None` if there is no sign of the agent.
fn check(
    agent: &Agent,
    root: &Path,
    layers: &Result<Layers>,
    config: &Config,
    invocation: &Invocation,
) -> Option<Check> {
    let title = agent.title;
    let install = format!("dual hook {} --install", agent.name);
    let state = |file: &Path| settings::state(agent, file, &config.home, invocation);
    let user_file = agent.user_file(invocation).ok();
    // In a linked worktree, Codex takes the project's hooks from the main checkout.
    let main = git::Repository::around(root)
        .and_then(|found| Some(git::main_checkout(&found)?.join(root.strip_prefix(&found.top).ok()?)));
    let root = main.as_deref().filter(|_| agent.name == "codex").unwrap_or(root);
    let project_files = agent.project_files.iter().map(|file| root.join(file));
    let files: Vec<PathBuf> = user_file.iter().cloned().chain(project_files).collect();

    let mut first_warning = None;
    for file in &files {
        let shown = file.display();
        let (detail, fix) = match state(file) {
            Ok(State::Absent) => continue,
            // In the other agents' files, that key is a setting which another file can override, or means nothing.
            Ok(State::Disabled) if agent.name == "copilot" => {
                (format!("{title} has it in {shown}, which turns all hooks off"), "remove `disableAllHooks`".into())
            }
            Ok(State::Current | State::Disabled) => match layers
                .as_ref()
                .map_err(Failure::clone)
                .and_then(|layers| verify(agent, file, layers, config, invocation))
            {
                Ok(proviso) => {
                    return Some(Check::ok(NAME, format!("installed in {shown}, and {title} runs it{proviso}")));
                }
                Err(failure) => (
                    format!("{title} may skip the one in {shown}: {}", failure.message),
                    failure.hint.unwrap_or("fix that file".into()),
                ),
            },
            Ok(State::Outdated) => {
                let option = format!(" --settings {}", quote(&file.to_string_lossy()));
                let option = if user_file.as_ref() == Some(file) { "" } else { &option };
                (format!("{title} has an outdated one in {shown}"), format!("run `{install}{option}`"))
            }
            Err(failure) => (
                format!("{title} may not have it: {}", failure.message),
                format!("{}; then run `{install}`", failure.hint.as_deref().unwrap_or("fix the file")),
            ),
        };
        first_warning.get_or_insert(Check::warn(NAME, detail, fix));
    }
    first_warning.or_else(|| {
        let has_hook = |file: &PathBuf| state(file).is_ok_and(|state| state != State::Absent);
        let detail = match settings::remembered_files(&config.home).into_iter().find(has_hook) {
            Some(file) => format!("{title} has it only in {}, which it may not read here", file.display()),
            None if settings::is_present(agent, invocation) => format!("{title} does not have it"),
            None => return None,
        };
        Some(Check::warn(NAME, detail, format!("run `{install}`")))
    })
}

/// Fails unless the agent runs the entries in that file. Returns the words of any condition that is left.
fn verify(
    agent: &Agent,
    file: &Path,
    layers: &Layers,
    config: &Config,
    invocation: &Invocation,
) -> Result<&'static str> {
    let settings = layers::read(file)?;
    let entries = switches::registrations(agent, &settings);
    switches::check(agent, file, &entries, layers, invocation)?;
    // The text of a project's entry is not run, because it may have come with a clone.
    let standard = format!("{} hook {}", quote(&config.home.binary().to_string_lossy()), agent.name);
    let is_users = file == agent.user_file(invocation)?;
    let mut before_tools = entries.iter().filter(|entry| !entry.event.ends_with("Start"));
    let scratch = tempfile::tempdir().context("make a temporary directory")?;
    if !before_tools.any(|entry| denies(if is_users { entry.command() } else { &standard }, scratch.path())) {
        let failure = Failure::new("its command did not deny a made-up call that it must deny");
        return Err(failure.hint(format!("run `dual setup`, then `dual hook {} --install`", agent.name)));
    }
    Ok(if layers.trusts_project.is_none() {
        " once you have trusted this folder, which it asks at its start"
    } else {
        ""
    })
}

/// Gives the hook a call that no policy allows. The denial goes to an audit log in `scratch`, and not to the user's.
fn denies(command: &str, scratch: &Path) -> bool {
    let event =
        json!({ "hook_event_name": "PreToolUse", "tool_name": "Bash", "tool_input": { "command": "dual allow true" } });
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", r#"printf %s "$0" | /bin/sh -c "$1" 2>&1"#, &event.to_string(), command]);
    capture(shell.env("DUAL_HOME", scratch).current_dir(scratch)).is_some_and(|finished| {
        finished.stdout.contains("dual: blocked") && (finished.code == Some(2) || finished.stdout.contains("\"deny\""))
    })
}
