//! Tells a program that belongs on the host, such as a coding agent, from the project's own code.

use std::ffi::OsString;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use crate::common::sys::process;
use crate::host::policy::interpreter::{self, family, script_index};
use crate::host::state::git::Repository;
use crate::host::state::user_home;

/// Whether the command runs a script that is not part of the project. Such a script is an executable `#!` file
/// anywhere, or any script in HOME, where the user's own hooks and MCP servers are.
pub fn is_called(argv: &[OsString], directory: &Path, workspace: &Path) -> bool {
    is_called_with_home(argv, directory, workspace, user_home().ok().as_deref())
}

fn is_called_with_home(argv: &[OsString], directory: &Path, workspace: &Path, home: Option<&Path>) -> bool {
    let is_outside = |script: &Path| is_outside(script, workspace, home);
    home.and_then(|home| script_in_home(argv, directory, home)).is_some_and(|script| is_outside(&script))
        || executable_script(argv, directory).is_some_and(|script| is_outside(&script))
}

/// The script that the command runs, if it is in HOME.
fn script_in_home(argv: &[OsString], directory: &Path, home: &Path) -> Option<PathBuf> {
    let written = Path::new(interpreter::script(&argv[0], &argv[1..])?);
    // node also runs a directory, or a file that is named without its extension.
    let mut spellings = ["", "js"].into_iter().map(|ending| directory.join(written).with_added_extension(ending));
    let script = spellings.find(|script| script.exists())?;
    // The path counts as written too, because a dotfiles manager may have made a directory in HOME a link to elsewhere.
    let is_written_there = written.starts_with(home) && !written.components().any(|part| part == Component::ParentDir);
    let is_really_there =
        || home.canonicalize().is_ok_and(|home| script.canonicalize().is_ok_and(|real| real.starts_with(home)));
    // If HOME is `/`, every script would count.
    if home.parent().is_some() && (is_written_there || is_really_there()) { Some(script) } else { None }
}

/// The script that the command runs, if it is executable and its `#!` line names the same interpreter.
fn executable_script(argv: &[OsString], directory: &Path) -> Option<PathBuf> {
    let (name, arguments) = argv.split_first()?;
    let script = directory.join(&arguments[script_index(name, arguments, &|script| shebang(&directory.join(script)))?]);
    let names_interpreter = |word: &OsString| family(word).is_some() && family(word) == family(name);
    if shebang(&script)?.iter().any(names_interpreter) { Some(script) } else { None }
}

/// The words of an executable file's `#!` line.
fn shebang(script: &Path) -> Option<Vec<OsString>> {
    script.metadata().ok().filter(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)?;
    let head = process::head(script).ok()?;
    let line = head.strip_prefix(b"#!")?.split(|&byte| byte == b'\n').next()?;
    Some(String::from_utf8_lossy(line).split_whitespace().map(Into::into).collect())
}

/// Whether both the script and its directory are outside the project. So a link in `node_modules/.bin` belongs to the
/// project wherever it leads, and so does a link that leads into the project.
fn is_outside(script: &Path, workspace: &Path, home: Option<&Path>) -> bool {
    [script.parent().unwrap_or(script), script]
        .iter()
        .all(|path| path.canonicalize().is_ok_and(|real| !is_in_project(&real, workspace, home)))
}

/// The project is the workspace, the repository and any `node_modules` around it, and its other checkouts.
fn is_in_project(path: &Path, workspace: &Path, home: Option<&Path>) -> bool {
    // HOME never counts as a project, although dotfiles can make it a repository and a stray install can give it a
    // `node_modules`.
    let home = home.and_then(|home| home.canonicalize().ok()).unwrap_or_default();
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

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;
    use crate::host::guard::testing::invocation;
    use crate::host::state::files;

    #[test]
    fn only_a_script_outside_the_project_stays_on_the_host() {
        let top = tempfile::tempdir().unwrap();
        let top = top.path().canonicalize().unwrap();
        for (file, mode) in [
            ("opt/agent", 0o755),
            ("opt/data.js", 0o644),
            ("dotfiles/hook.js", 0o644),
            ("home/.git/HEAD", 0o644),
            ("home/hook.js", 0o644),
            ("home/node_modules/tool.js", 0o644),
            ("home/repo/.git/HEAD", 0o644),
            ("home/repo/tools/build", 0o755),
            ("home/repo/app/node_modules/.bin/own", 0o755),
            ("home/repo/app/main.js", 0o755),
        ] {
            files::write(&top.join(file), b"#!/usr/bin/env node\n", mode).unwrap();
        }
        let (home, workspace) = (top.join("home"), top.join("home/repo/app"));
        symlink(top.join("dotfiles"), home.join("linked")).unwrap();
        symlink(top.join("opt/agent"), workspace.join("node_modules/.bin/agent")).unwrap();
        symlink(workspace.join("main.js"), top.join("opt/into-project")).unwrap();

        for (line, expected) in [
            ("node /opt/agent", true),
            ("node --no-warnings /opt/agent", true),
            ("node /home/hook.js", true),
            ("node /home/hook", true),
            ("npx tsx /home/hook.js", true),
            ("node /home/linked/hook.js", true),
            ("node /home/node_modules/tool.js", true),
            ("python3 /opt/agent", false),
            ("node /opt/data.js", false),
            ("node /home/../opt/data.js", false),
            ("node /home/absent.js", false),
            ("npx prettier /home/hook.js", false),
            ("node -r /opt/agent /home/repo/app/main.js", false),
            ("node /home/repo/tools/build", false),
            ("node /home/repo/app/node_modules/.bin/agent", false),
            ("node /opt/into-project", false),
        ] {
            let mut call = invocation(line);
            for word in &mut call.argv {
                if let Ok(path) = Path::new(word).strip_prefix("/") {
                    *word = top.join(path).into();
                }
            }
            assert_eq!(is_called_with_home(&call.argv, &workspace, &workspace, Some(&home)), expected, "{line}");
        }
    }
}
