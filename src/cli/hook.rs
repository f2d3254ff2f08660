//! `dual hook claude`: Claude Code's side of the hook.

use std::io::Write;
use std::path::PathBuf;

use super::{env, shim};
use crate::config::Config;
use crate::hook;
use crate::hook::agents::event::{self, Event};
use crate::hook::agents::{self, reply, settings};
use crate::invocation::Invocation;
use crate::report::{self, Context, Result};
use crate::store::Home;

pub fn run(invocation: &Invocation) -> i32 {
    reply::send(&agents::CLAUDE.denial, || handle(invocation))
}

fn handle(invocation: &Invocation) -> Result<()> {
    let event = event::read(std::io::stdin().lock()).map_err(|failure| match failure.hint {
        Some(_) => failure,
        None => failure.hint("Claude Code runs this command; `dual hook claude --install` sets that up"),
    })?;
    match event {
        Event::Command { command, directories } => {
            let directory = event::working_directory(invocation.directory.as_deref(), &directories);
            let invocation = Invocation { directory, ..invocation.clone() };
            hook::review(&command, &invocation, &Config::load(&invocation)?).map_or(Ok(()), Err)
        }
        Event::SessionStart => export_path(invocation),
        Event::Other => Ok(()),
    }
}

/// Claude Code sources this file before each command.
fn export_path(invocation: &Invocation) -> Result<()> {
    let Some(file) = invocation.variable("CLAUDE_ENV_FILE") else { return Ok(()) };
    let script = env::session_script(invocation)?;
    let opened = std::fs::File::options().create(true).append(true).open(file);
    opened.and_then(|mut file| write!(file, "\n{script}")).context(format_args!("write {}", file.display()))
}

pub fn install(invocation: &Invocation, file: Option<PathBuf>) -> Result<()> {
    let file = std::path::absolute(file.map_or_else(|| settings::user_file(invocation), Ok)?)
        .context("find the settings file")?;
    let changed = settings::install(&file, shim::installed(&Home::locate(invocation)?)?)?;
    report::note(format!("the hook {} {}", if changed { "was added to" } else { "is already in" }, file.display()));
    Ok(())
}
