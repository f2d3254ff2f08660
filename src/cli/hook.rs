//! `dual hook claude`: Claude Code's side of the hook.

use std::io::{Read, Write};
use std::path::PathBuf;

use serde_json::Value;

use super::{Shell, env, shim};
use crate::config::Config;
use crate::hook;
use crate::hook::agents::settings;
use crate::invocation::Invocation;
use crate::report::{self, Context, Hint, Result};
use crate::store::Home;

/// With any other exit code the agent runs the command. So an event that cannot be read is denied too.
const DENY: i32 = 2;
const MAX_EVENT: u64 = 16 << 20;

pub fn run(invocation: &Invocation) -> i32 {
    match handle(invocation) {
        // Not a word: an explicit "allow" would skip the user's own permission prompt.
        Ok(()) => 0,
        Err(failure) => {
            failure.print();
            DENY
        }
    }
}

fn handle(invocation: &Invocation) -> Result<()> {
    let event: Value = serde_json::from_reader(std::io::stdin().lock().take(MAX_EVENT))
        .context("read the hook's event from stdin")
        .hint("Claude Code runs this command; `dual hook claude --install` sets that up")?;
    match (event["hook_event_name"].as_str(), event["tool_name"].as_str(), event["tool_input"]["command"].as_str()) {
        (Some("SessionStart"), ..) => export_path(invocation),
        (Some("PreToolUse") | None, Some("Bash"), Some(command)) => {
            let directory = event["cwd"].as_str().and_then(|directory| std::fs::canonicalize(directory).ok());
            let invocation = Invocation { directory: directory.or(invocation.directory.clone()), ..invocation.clone() };
            hook::review(command, &invocation, &Config::load(&invocation)?).map_or(Ok(()), Err)
        }
        _ => Ok(()),
    }
}

/// The agent sources this file before each command.
fn export_path(invocation: &Invocation) -> Result<()> {
    let Some(file) = invocation.variable("CLAUDE_ENV_FILE") else { return Ok(()) };
    let exports = env::exports(invocation, Shell::Sh)?;
    let opened = std::fs::File::options().create(true).append(true).open(file);
    opened.and_then(|mut file| write!(file, "\n{exports}\n")).context(format_args!("write {}", file.display()))
}

pub fn install(invocation: &Invocation, file: Option<PathBuf>) -> Result<()> {
    let file = std::path::absolute(file.map_or_else(|| settings::user_file(invocation), Ok)?)
        .context("find the settings file")?;
    let changed = settings::install(&file, shim::installed(&Home::locate(invocation)?)?)?;
    report::note(format!("the hook {} {}", if changed { "was added to" } else { "is already in" }, file.display()));
    Ok(())
}
