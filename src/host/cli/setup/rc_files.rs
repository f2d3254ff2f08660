//! dual's one line in each of the shells' start-up files. Taking it out leaves the file as it was.

use std::io::Write;
use std::path::{Path, PathBuf};

use crate::common::model::invocation::Invocation;
use crate::common::model::report::{Context, Result};
use crate::host::cli::Shell;
use crate::host::cli::shell_code::{utf8, word};
use crate::host::state::programs;
use crate::host::state::{Home, files, user_home};

/// How the line ends says what else it takes to undo it.
const MARK: &str = "# added by dual";
const WITH_FILE: &str = ", as was this file";
const WITH_BREAK: &str = ", as was the line break above";

pub struct RcFile {
    pub path: PathBuf,
    /// Whether `dual setup` adds the line. Taking it out looks at all the files.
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
        // A bash login shell reads only the first of the next three that exists, so none is made to hide another.
        file(user.join(".bash_profile"), false, &sh),
        file(user.join(".bash_login"), false, &sh),
        file(user.join(".profile"), true, &sh),
        file(user.join(".bashrc"), true, &sh),
        // All three, as /etc/zprofile (macOS's path_helper) and the user's own lines reorder PATH between them.
        file(zsh.join(".zshenv"), has("zsh"), &sh),
        file(zsh.join(".zprofile"), has("zsh"), &sh),
        file(zsh.join(".zshrc"), has("zsh"), &sh),
        file(fish_directory.join("config.fish"), has("fish"), &fish),
    ])
}

impl RcFile {
    /// Says whether the file changed.
    pub fn add(&self) -> Result<bool> {
        let doing = format!("add a line to {}", self.path.display());
        let ending = match self.read()? {
            Some(bytes) if bytes.split(|&byte| byte == b'\n').any(|line| self.is_ours(line)) => return Ok(false),
            Some(bytes) if bytes.last().is_some_and(|&last| last != b'\n') => WITH_BREAK,
            Some(_) => "",
            None => WITH_FILE,
        };
        let line = format!("{}{} {MARK}{ending}\n", if ending == WITH_BREAK { "\n" } else { "" }, self.command);
        std::fs::create_dir_all(self.path.parent().unwrap_or(Path::new("/"))).context(&doing)?;
        let mut file = std::fs::File::options().create(true).append(true).open(&self.path).context(&doing)?;
        file.write_all(line.as_bytes()).context(&doing).map(|()| true)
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
        self.path
            .exists()
            .then(|| std::fs::read(&self.path).context(format_args!("read {}", self.path.display())))
            .transpose()
    }
}
