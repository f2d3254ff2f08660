//! Tells a program of the host's, such as a coding agent, from the project's own code.

use std::ffi::OsString;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path};

use crate::common::model::invocation::Invocation;
use crate::common::sys::process;
use crate::host::policy::interpreter::{self, family, script_index};
use crate::host::state::git::Repository;
use crate::host::state::user_home;

/// Whether the command runs a script that is no part of the project: an executable `#!` file anywhere, or any script
/// in HOME, where the user's own hooks and MCP servers are.
pub fn is_called(invocation: &Invocation, workspace: &Path) -> bool {
    is_script_in_home(invocation, workspace) || is_executable_script(invocation, workspace)
}

fn is_script_in_home(invocation: &Invocation, workspace: &Path) -> bool {
    let Some(script) = interpreter::script(invocation.name(), invocation.arguments()) else { return false };
    // node also runs a directory, and a file that is named without its ending.
    let mut spellings = ["", "js"].into_iter().map(|ending| Path::new(script).with_added_extension(ending));
    let Some(script) = spellings.find(|script| script.exists()) else { return false };
    let Ok(home) = user_home() else { return false };
    // A dotfiles manager may have made a directory in HOME a link to somewhere else.
    let is_written_there = script.starts_with(&home) && !script.components().any(|part| part == Component::ParentDir);
    let is_really_there =
        || home.canonicalize().is_ok_and(|home| script.canonicalize().is_ok_and(|it| it.starts_with(home)));
    home.parent().is_some() && (is_written_there || is_really_there()) && is_outside(&script, workspace)
}

fn is_executable_script(invocation: &Invocation, workspace: &Path) -> bool {
    let (name, arguments) = (invocation.name(), invocation.arguments());
    let Some(index) = script_index(name, arguments, &|script| shebang(script.as_ref())) else { return false };
    let script = Path::new(&arguments[index]);
    let names_interpreter = |word: &OsString| family(word).is_some() && family(word) == family(name);
    shebang(script).is_some_and(|words| words.iter().any(names_interpreter)) && is_outside(script, workspace)
}

fn shebang(script: &Path) -> Option<Vec<OsString>> {
    script.metadata().ok().filter(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)?;
    let head = process::head(script).ok()?;
    let line = head.strip_prefix(b"#!")?.split(|&byte| byte == b'\n').next()?;
    Some(String::from_utf8_lossy(line).split_whitespace().map(Into::into).collect())
}

/// A link in `node_modules/.bin` is the project's wherever it leads, and so is a link into the project.
fn is_outside(script: &Path, workspace: &Path) -> bool {
    let directory = Path::new(".").join(script.parent().unwrap_or(script));
    [&directory, script].iter().all(|path| path.canonicalize().is_ok_and(|real| !is_of_project(&real, workspace)))
}

fn is_of_project(path: &Path, workspace: &Path) -> bool {
    // Dotfiles make HOME a repository, and a stray install gives it a node_modules.
    let home = user_home().ok().and_then(|home| home.canonicalize().ok()).unwrap_or_default();
    let mut around = workspace.ancestors().take_while(|directory| !home.starts_with(directory));
    let holds = |directory: &Path| {
        let is_hoisted = path.starts_with(directory.join("node_modules"));
        is_hoisted || path.starts_with(directory) && directory.join(".git").exists()
    };
    let is_another_checkout = || match (Repository::around(workspace), Repository::around(path)) {
        (Some(ours), Some(theirs)) => ours.common == theirs.common && !home.starts_with(theirs.top),
        _ => false,
    };
    path.starts_with(workspace) || around.any(holds) || is_another_checkout()
}
