//! Under `data = "copy"`, gives a linked worktree the main checkout's ignored files, such as `.env`, before its first
//! command reads them. That happens once, and never replaces a file.

mod choose;
mod copy;
mod git;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use self::choose::Chosen;
use crate::common::model::invocation::Invocation;
use crate::common::model::report::{self, Context, Result};
use crate::common::proto::is_in_container;
use crate::common::sys::signals::Override;
use crate::host::config::{Config, Workspace};
use crate::host::state::git::{Repository, main_checkout};
use crate::host::state::lock::{Lock, Mode};

/// A file in the worktree's own git directory. It is the lock for the copy, and is empty until the copy is whole.
const MARK: &str = "dual-copied-files";
/// How long another command may take to copy the files.
const LOCK_TIMEOUT: Duration = Duration::from_secs(600);
/// How many names a message lists.
const MAX_NAMES: usize = 8;

/// Copies the files if that is due. It returns the config as it is then, because a config may name one of those files.
pub fn copy_once(config: Config, invocation: &Invocation) -> Result<Config> {
    let Some(workspace) = &config.workspace else { return Ok(config) };
    let Some(repository) = repository_to_fill(workspace) else { return Ok(config) };
    let (main, mark) = (main_checkout(repository), repository.own.join(MARK));
    let is_done = || mark.metadata().is_ok_and(|file| file.len() > 0);
    if main.as_ref() == Some(&repository.top) || is_done() || is_in_container() || config.home.forbids_writing() {
        return Ok(config);
    }
    let _lock = Lock::on_file(&mark)?.take(Mode::Exclusive, LOCK_TIMEOUT)?;
    if !is_done() {
        match main.filter(|main| main.join(".git").exists()) {
            Some(main) => copy_all(&main, &repository.top, invocation)?,
            None => report::note("copied no ignored files, because this repository has no main checkout"),
        }
        std::fs::write(&mark, "done\n").context(format!("write {}", mark.display()))?;
    }
    let reloaded = Config::load_at(&workspace.root, invocation)?;
    Ok(Config { choice: config.choice, ..reloaded })
}

fn repository_to_fill(workspace: &Workspace) -> Option<&Repository> {
    if !workspace.settings().copies_data || !workspace.has_trusted_text() {
        return None;
    }
    workspace.repository().filter(|repository| repository.is_verified)
}

fn copy_all(main: &Path, top: &Path, invocation: &Invocation) -> Result<()> {
    let _git_can_be_waited_for = Override::reset(libc::SIGCHLD);
    let Chosen { files, left_out } = choose::among(&git::candidates(main, top, invocation)?, |path| {
        choose::CODE_MARKERS.iter().any(|marker| main.join(path).join(marker).exists())
    });
    let copied = copy::all(main, top, &files)?;
    if !copied.is_empty() {
        report::note(format!("copied {} from {}", names(&copied), main.display()));
    }
    if !left_out.is_empty() {
        report::note(format!("did not copy {}, which would run the main checkout's code", names(&left_out)));
    }
    Ok(())
}

/// The paths for a message. Where they are many, a top-level directory stands for its files.
fn names(paths: &[PathBuf]) -> String {
    let shown = |path: &PathBuf| match path.iter().next() {
        Some(first) if paths.len() > MAX_NAMES && first != path => format!("{}/", first.display()),
        _ => path.display().to_string(),
    };
    let names: Vec<String> = paths.iter().map(shown).collect::<BTreeSet<String>>().into_iter().collect();
    match names.len() {
        ..=MAX_NAMES => names.join(", "),
        count => format!("{} and {} more", names[..MAX_NAMES].join(", "), count - MAX_NAMES),
    }
}
