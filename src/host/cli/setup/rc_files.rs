//! Adds dual's line to the shells' start-up files, and removes it again. Removing the line leaves each file as it was
//! before.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use crate::common::model::invocation::Invocation;
use crate::common::model::report::{Context, Result};
use crate::common::sys::signals::Override;
use crate::host::cli::Shell;
use crate::host::cli::shell_code::{utf8, word};
use crate::host::state::programs;
use crate::host::state::{Home, files, user_home};

/// The comment that ends dual's line. `WITH_FILE` or `WITH_BREAK` may follow, and tell `remove` what else to undo.
const MARK: &str = "# added by dual";
const WITH_FILE: &str = ", as was this file";
const WITH_BREAK: &str = ", as was the line break above";

pub struct RcFile {
    pub path: PathBuf,
    /// Whether `dual setup` adds the line to this file. Uninstalling checks every file.
    pub is_wanted: bool,
    pub command: String,
}

pub fn all(home: &Home, invocation: &Invocation) -> Result<Vec<RcFile>> {
    let user = user_home()?;
    let (sh, fish) = (word(Shell::Sh, &utf8(home.snippet("sh"))?), word(Shell::Fish, &utf8(home.snippet("fish"))?));
    let (sh, fish) = (format!("if [ -f {sh} ]; then . {sh}; fi"), format!("if test -f {fish}; source {fish}; end"));
    let has = |shell: &str| {
        programs::real(shell.as_ref(), invocation).next().is_some()
            || invocation.path_variable("SHELL").is_some_and(|own| own.ends_with(shell))
    };
    let file = |path: PathBuf, may_make: bool, command: &String| RcFile {
        is_wanted: may_make || path.exists(),
        path,
        command: command.clone(),
    };
    let zsh = invocation.path_variable("ZDOTDIR").unwrap_or(&user);
    let fish_directory =
        invocation.path_variable("XDG_CONFIG_HOME").map_or(user.join(".config"), PathBuf::from).join("fish");
    Ok(vec![
        // A bash login shell reads only the first of these three files that exists. So dual creates only the last,
        // which cannot hide another.
        file(user.join(".bash_profile"), false, &sh),
        file(user.join(".bash_login"), false, &sh),
        file(user.join(".profile"), true, &sh),
        file(user.join(".bashrc"), true, &sh),
        // zsh needs the line in all three files, because macOS's /etc/zprofile and the user's own lines reorder PATH
        // between them.
        file(zsh.join(".zshenv"), has("zsh"), &sh),
        file(zsh.join(".zprofile"), has("zsh"), &sh),
        file(zsh.join(".zshrc"), has("zsh"), &sh),
        file(fish_directory.join("config.fish"), has("fish"), &fish),
    ])
}

impl RcFile {
    /// Adds the line. Returns whether the file changed.
    pub fn add(&self) -> Result<bool> {
        let doing = format!("add a line to {}", self.path.display());
        let mut contents = self.read()?;
        if let Some(bytes) = &mut contents {
            bytes.truncate(bytes.len() - self.partial_line_length(bytes));
        }
        let ending = match &contents {
            Some(bytes) if bytes.split(|&byte| byte == b'\n').any(|line| self.is_ours(line)) => return Ok(false),
            Some(bytes) if bytes.last().is_some_and(|&last| last != b'\n') => WITH_BREAK,
            Some(_) => "",
            None => WITH_FILE,
        };
        let line = format!("{}{} {MARK}{ending}\n", if ending == WITH_BREAK { "\n" } else { "" }, self.command);
        match contents {
            Some(bytes) => append_at(&self.path, bytes.len() as u64, &line).context(doing)?,
            // Write through a dangling link, because replacing it would lose the user's link.
            None if self.path.is_symlink() => append_at(&self.path, 0, &line).context(doing)?,
            None => files::write(&self.path, line.as_bytes(), 0o644)?,
        }
        Ok(true)
    }

    /// The length of a partial copy of dual's line that an interrupted set-up left at the end of the file, or 0.
    fn partial_line_length(&self, bytes: &[u8]) -> usize {
        let last = bytes.rsplit(|&byte| byte == b'\n').next().unwrap_or_default();
        if format!("{} {MARK}", self.command).as_bytes().starts_with(last) { last.len() } else { 0 }
    }

    pub fn remove(&self) -> Result<bool> {
        let bytes = self.read()?.unwrap_or_default();
        let (ours, others): (Vec<&[u8]>, Vec<&[u8]>) =
            bytes.split_inclusive(|&byte| byte == b'\n').partition(|line| self.is_ours(line));
        let Some(line) = ours.last() else { return Ok(false) };
        let says = |ending: &str| line.trim_ascii_end().ends_with(ending.as_bytes());
        let mut rest = others.concat();
        if says(WITH_BREAK) && bytes.ends_with(line) {
            rest.pop();
        }
        if rest.is_empty() && says(WITH_FILE) && !self.path.is_symlink() {
            files::remove(&self.path)
        } else {
            files::rewrite(&self.path, &rest)
        }?;
        Ok(true)
    }

    fn is_ours(&self, line: &[u8]) -> bool {
        line.starts_with(format!("{} {MARK}", self.command).as_bytes())
    }

    fn read(&self) -> Result<Option<Vec<u8>>> {
        match std::fs::read(&self.path) {
            Err(error) if files::is_absence(&error) => Ok(None),
            read => read.map(Some).context(format_args!("read {}", self.path.display())),
        }
    }
}

/// Writes the whole text after the first `length` bytes, or else nothing. The file is changed in place, so that it
/// keeps its links and its owner.
fn append_at(path: &Path, length: u64, text: &str) -> io::Result<()> {
    let _too_large_is_an_error = Override::ignore(libc::SIGXFSZ);
    let file = File::options().create(true).truncate(false).write(true).open(path)?;
    let written = file.write_all_at(text.as_bytes(), length).and_then(|()| file.sync_all());
    written.or_else(|error| file.set_len(length).and(Err(error)))
}
