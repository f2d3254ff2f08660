//! Installs the hook in an agent's settings file, and takes it out again. A file that cannot be
//! understood is not changed.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::document::{self, Document};
pub use super::entries::State;
use super::record::{self, InstallRecord};
use super::{ALL, Agent, codex_shell, entries};
use crate::common::model::invocation::{Invocation, inode};
use crate::common::model::report::{Failure, Result};
use crate::host::state::{Home, files, programs, user_home};

pub enum Change {
    Added,
    Updated,
    None,
}

/// Whether the agent's directory exists, or its program is on PATH. Cursor has one program for its editor, and
/// `cursor-agent` for the terminal.
pub fn is_present(agent: &Agent, invocation: &Invocation) -> bool {
    let mut names = [agent.name].into_iter().chain((agent.name == "cursor").then_some("cursor-agent"));
    agent.user_directory(invocation).is_ok_and(|directory| directory.is_dir())
        || names.any(|name| programs::real(name.as_ref(), invocation).next().is_some())
}

pub fn state(agent: &Agent, file: &Path, home: &Home, invocation: &Invocation) -> Result<State> {
    let document = Document::parse(&document::read(file)?.unwrap_or_default(), file)?;
    Ok(entries::state(&document, agent, |program| is_own_binary(program, home, invocation)))
}

/// Adds the hook to a settings file. The entries name dual by its full path, because an agent that an editor started
/// may not have the shims on PATH.
pub fn install(agent: &Agent, file: &Path, home: &Home) -> Result<Change> {
    let unchanged =
        |failure: Failure| Failure { message: format!("{}; it was not changed", failure.message), ..failure };
    let before = document::read(file).map_err(unchanged)?;
    let document = Document::parse(before.as_deref().unwrap_or_default(), file).map_err(unchanged)?;
    let was_absent = entries::state(&document, agent, |_| true) == State::Absent;
    entries::add(&document, agent, &home.binary().to_string_lossy()).map_err(|wrong| {
        unchanged(Failure::new(format!("in {}, {wrong}", file.display())))
            .hint(format!("make it {}, or name another file with --settings", wrong.expected))
    })?;
    let after = document.text();
    InstallRecord::save(home, file, before.as_deref(), &after)?;
    if before.as_ref() == Some(&after) {
        return Ok(Change::None);
    }
    files::rewrite(file, after.as_bytes())?;
    Ok(if was_absent { Change::Added } else { Change::Updated })
}

/// The settings files that `install` has been given.
pub fn remembered_files(home: &Home) -> Vec<PathBuf> {
    InstallRecord::all(home).into_iter().filter_map(|(_, record)| Some(record.ok()?.file().into())).collect()
}

/// Removes this installation's entries from every file that may have them. Returns whether each file changed.
pub fn uninstall(home: &Home, invocation: &Invocation) -> Vec<(Result<bool>, PathBuf)> {
    // Also search each agent's usual file, because an entry may have been typed in, or written by a release that kept
    // no records.
    let usual = ALL.iter().flat_map(|agent| [agent.user_file(invocation), agent.default_file()]).flatten();
    let mut unrecorded: BTreeSet<PathBuf> = usual.map(|file| record::resolve(&file)).collect();
    let mut outcomes = Vec::new();
    let mut records = InstallRecord::all(home);
    // A directory that dual made can go only after the other files in it.
    records.sort_by_key(|(_, record)| record.as_ref().map_or(0, |record| record.new_directories));
    for (place, record) in records {
        outcomes.push(match record {
            Ok(record) => {
                unrecorded.remove(record.file());
                let outcome = undo(&record, home, invocation).and_then(|changed| record.delete(home).map(|()| changed));
                (outcome, record.file().into())
            }
            Err(failure) => (Err(failure), place),
        });
    }
    outcomes.extend(unrecorded.into_iter().map(|file| (remove_entries(&file, home, invocation), file)));
    outcomes
}

fn undo(record: &InstallRecord, home: &Home, invocation: &Invocation) -> Result<bool> {
    let file = record.file();
    if !document::read(file)?.is_some_and(|text| record.is_last_edit_of(&text)) {
        return remove_entries(file, home, invocation);
    }
    let Some(before) = &record.before else {
        files::remove(file)?;
        // Remove the directories that dual made. One that the agent has used since is not empty, and stays.
        let _ = file.ancestors().skip(1).take(record.new_directories).try_for_each(std::fs::remove_dir);
        return Ok(true);
    };
    // Restore the earlier text. An entry that `install` replaced comes back only if it runs another copy of dual that
    // still exists.
    let restored = without_entries(before, file, home, |program| {
        is_own_binary(program, home, invocation) || program.is_absolute() && !program.exists()
    })?;
    Ok(files::rewrite(file, restored.as_bytes()).map(|()| true)?)
}

fn remove_entries(file: &Path, home: &Home, invocation: &Invocation) -> Result<bool> {
    // Skip a file that does not mention dual, so that a syntax error in it is not reported.
    let Some(before) = document::read(file)?.filter(|text| text.contains("dual")) else { return Ok(false) };
    let after = without_entries(&before, file, home, |program| is_own_binary(program, home, invocation))?;
    if after != before {
        files::rewrite(file, after.as_bytes())?;
    }
    Ok(after != before)
}

fn without_entries(text: &str, file: &Path, home: &Home, is_ours: impl Fn(&Path) -> bool) -> Result<String> {
    // The text tells which kind of file this is, because a link may lead to a file of any name.
    match codex_shell::without_variables(text, file, home) {
        Err(_) if file.extension().is_none_or(|extension| extension != "toml") => {
            let document = Document::parse(text, file)?;
            entries::remove(&document, is_ours);
            Ok(document.text())
        }
        edited => edited,
    }
}

/// Whether a hook's program, as the agent's shell would find it, is this installation's binary.
fn is_own_binary(program: &Path, home: &Home, invocation: &Invocation) -> bool {
    let in_home = ["~", "$HOME", "${HOME}"].iter().find_map(|prefix| program.strip_prefix(prefix).ok());
    let path = match in_home {
        Some(rest) => user_home().unwrap_or_default().join(rest),
        None if program == Path::new("dual") => {
            which::which_in(program, invocation.variable("PATH"), "/").unwrap_or_else(|_| home.binary())
        }
        None => program.into(),
    };
    path == home.binary() || inode(&path).is_some_and(|found| Some(found) == inode(&home.binary()))
}
