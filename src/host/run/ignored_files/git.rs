//! Asks git which files `.worktreeinclude` lists and which are ignored, so that the patterns mean what they mean to git.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::io::{Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::choose::{Candidates, PACKAGES, Patterns};
use crate::common::model::invocation::Invocation;
use crate::common::model::report::{Context, Failure, Result};
use crate::host::state::{StateError, files, programs, text};

const LIST: &str = ".worktreeinclude";
const DOING: &str = "ask git for the main checkout's ignored files";

/// `main` and `top` are the tops of the main checkout and of the worktree.
pub fn candidates(main: &Path, top: &Path, invocation: &Invocation) -> Result<Candidates> {
    let git = |arguments: &[&str], input: &[u8]| run(main, arguments, input, invocation);
    let list = [main, top].map(|top| top.join(LIST)).into_iter().find(|file| !files::is_absent(file));
    let (text, patterns) = match list {
        Some(file) => {
            let text = read(&file)?;
            let lines = String::from_utf8_lossy(&text);
            let names_packages = lines.lines().any(|line| !line.starts_with(['#', '!']) && line.contains(PACKAGES));
            (text, Patterns::Written { names_packages })
        }
        None => (b".env\n.env.*\n".to_vec(), Patterns::Default),
    };
    let mut listed = git(&["ls-files", "-z", "--others", "--ignored", "--exclude-from=/dev/stdin"], &text)?;
    // git lists another repository, such as a worktree inside this checkout, as a directory.
    listed.retain(|path| !path.as_os_str().as_bytes().ends_with(b"/"));
    let asked: BTreeSet<&Path> = listed.iter().flat_map(|file| file.ancestors()).collect();
    let asked = asked.into_iter().filter(|path| *path != Path::new(""));
    // Without `./`, git would take a name that starts with a colon for a pattern.
    let input: Vec<u8> = asked.flat_map(|path| [b"./", path.as_os_str().as_bytes(), b"\0"].concat()).collect();
    let ignored = git(&["check-ignore", "-z", "--stdin", "--no-index"], &input)?;
    let ignored = ignored.iter().filter_map(|path| path.strip_prefix(".").ok()).map(PathBuf::from).collect();
    Ok(Candidates { listed, ignored, patterns })
}

/// git takes any bytes for patterns, but would find none in UTF-16, or between carriage returns.
fn read(file: &Path) -> Result<Vec<u8>> {
    let bytes = text::bytes(file)?;
    if bytes.contains(&0) {
        return Err(StateError::NotUtf8 { path: file.into(), line: 1 }.into());
    }
    Ok(bytes.into_iter().map(|byte| if byte == b'\r' { b'\n' } else { byte }).collect())
}

/// Returns the paths that git prints.
fn run(checkout: &Path, arguments: &[&str], input: &[u8], invocation: &Invocation) -> Result<Vec<PathBuf>> {
    let absent =
        || Failure::new(format!("cannot {DOING}: it is not on PATH")).hint("install git, or set `data = \"empty\"`");
    let mut git = Command::new(programs::real("git".as_ref(), invocation).next().ok_or_else(absent)?);
    // In one of git's hooks, its variables name the worktree's repository and index.
    let is_kept = |(name, _): &&(OsString, OsString)| {
        !name.as_bytes().starts_with(b"GIT_") || name.as_bytes().starts_with(b"GIT_CONFIG_")
    };
    git.env_clear().envs(invocation.environment.iter().filter(is_kept).cloned());
    // git reads a list of patterns only from a regular file.
    let mut stdin = tempfile::tempfile().context(DOING)?;
    stdin.write_all(input).and_then(|()| stdin.rewind()).context(DOING)?;
    let output = git.args(arguments).current_dir(checkout).stdin(stdin).output().context(DOING)?;
    // `check-ignore` ends with 1 if nothing is ignored.
    if !matches!(output.status.code(), Some(0 | 1)) {
        let cause = String::from_utf8_lossy(&output.stderr);
        return Err(Failure::new(format!("cannot {DOING}: {}", cause.trim()))
            .hint(format!("see whether `git status` works in {}", checkout.display())));
    }
    let paths = output.stdout.split(|&byte| byte == 0).filter(|path| !path.is_empty());
    Ok(paths.map(|path| OsStr::from_bytes(path).into()).collect())
}
