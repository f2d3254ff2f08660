//! Fits a command's variables to what the image has.

mod git_index;
mod gnupg;
mod locale;
mod tools;
mod variables;
mod virtualenv;

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use self::variables::Variables;
use crate::common::proto::adjustments::{self, Replacement};
use crate::common::proto::{Command, Finding, Refusal, Relay, ToCaller};
use crate::common::sys::processes;

/// Applies the command's adjustments. Returns the program to run, if that must not be looked up on PATH.
pub fn command(command: &mut Command, relay: &mut Relay, cache: &mut Cache) -> Result<Option<PathBuf>, Refusal> {
    let asked = std::mem::take(&mut command.adjustments);
    if asked.pid_namespace.is_some() && asked.pid_namespace == processes::pid_namespace() {
        command.visible_pids.clear();
    }
    let mut variables = Variables(&mut command.environment);
    cache.expire();
    for replacement in &asked.replacements {
        replace(replacement, &mut variables, cache);
    }
    if asked.checks_shell {
        replace_shell(&mut variables, cache);
    }
    locale::provide(&asked.locales, &mut variables, cache);
    let name = OsStr::from_bytes(command.argv.first().map_or(&[], |name| name));
    if let Some(tools) = &asked.tools {
        tools::redirect(tools, name, OsStr::from_bytes(&command.directory).as_ref(), &mut variables, cache);
    }
    gnupg::redirect(&command.sockets);
    if let Some(index) = &asked.git_index {
        let failed = |error: io::Error| Refusal::Failed(format!("cannot write the copy of git's index: {error}"));
        variables.set(adjustments::GIT_INDEX_VARIABLE, git_index::place(index).map_err(failed)?);
    }

    let Some(root) = asked.virtualenv.as_deref().map(Path::new) else { return Ok(None) };
    let program = virtualenv::program(root, name, &variables);
    if let Some(cause) = virtualenv::fault(root) {
        let is_needed = program.as_deref().is_some_and(virtualenv::needs_interpreter);
        relay.send(&ToCaller::Finding(Finding::NoInterpreter { cause: cause.clone(), is_needed }));
        if is_needed {
            return Err(Refusal::Failed(cause));
        }
    }
    Ok(program.filter(|program| program.exists()))
}

/// Remembers facts about the image for commands that come in quick succession. In a layered file system, looking them
/// up takes longer than a quick command.
#[derive(Default)]
pub struct Cache {
    answers: HashMap<(&'static str, OsString), Option<OsString>>,
    since: Option<Instant>,
}

impl Cache {
    const LIFE: Duration = Duration::from_secs(1);

    fn expire(&mut self) {
        if self.since.is_none_or(|since| since.elapsed() > Self::LIFE) {
            *self = Self { answers: HashMap::new(), since: Some(Instant::now()) };
        }
    }

    fn get(&mut self, topic: &'static str, key: &OsStr, look: impl FnOnce() -> Option<OsString>) -> Option<OsString> {
        self.answers.entry((topic, key.into())).or_insert_with(look).clone()
    }

    fn holds(&mut self, topic: &'static str, key: impl AsRef<OsStr>, look: impl FnOnce() -> bool) -> bool {
        self.get(topic, key.as_ref(), || look().then(OsString::new)).is_some()
    }
}

fn replace(replacement: &Replacement, variables: &mut Variables<'_>, cache: &mut Cache) {
    let Replacement { variable, path, with, files } = replacement;
    let mut lacking = files.iter().filter(|file| !Path::new(&file.path).exists());
    if !cache.holds("exists", path, || Path::new(path).exists())
        && lacking.try_for_each(|file| write(file.path.as_ref(), &file.bytes, file.mode)).is_ok()
        && let Some(value) = variables.get(variable).and_then(OsStr::to_str)
    {
        variables.set(variable, adjustments::replace(value, path, with));
    }
}

/// If the image lacks `$SHELL`, uses the same shell in another directory, or else bash or sh.
fn replace_shell(variables: &mut Variables<'_>, cache: &mut Cache) {
    let Some(shell) = variables.get("SHELL").map(Path::new).filter(|shell| shell.is_absolute()) else { return };
    let other = || {
        if shell.exists() {
            return None;
        }
        let names = shell.file_name().into_iter().chain(["bash", "sh"].map(OsStr::new));
        let mut paths =
            names.flat_map(|name| ["/bin", "/usr/bin", "/usr/local/bin"].map(|bin| Path::new(bin).join(name)));
        paths.find(|path| path.exists()).map(PathBuf::into_os_string)
    };
    if let Some(other) = cache.get("shell", shell.as_os_str(), other) {
        variables.set("SHELL", other);
    }
}

fn make_directory(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Writes the file atomically, because another session may be reading it.
fn write(path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
    let directory = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    make_directory(directory)?;
    let mut file = tempfile::NamedTempFile::new_in(directory)?;
    file.write_all(bytes)?;
    file.as_file().set_permissions(fs::Permissions::from_mode(mode))?;
    Ok(file.persist(path).map(drop)?)
}
