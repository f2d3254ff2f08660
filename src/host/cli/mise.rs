//! Keeps the shims first for what `mise run` and `mise exec` start. mise puts its own tools first on PATH, so a task's
//! `node` would otherwise run on the host.
//!
//! dual's `mise` is a script and not a shim. mise links its own shims to whichever `mise` is first on PATH, and only a
//! script learns through which of those links it was called.

use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::shell_code::utf8;
use crate::common::model::invocation::{Invocation, inode};
use crate::common::model::report::{Context, Failure, NOT_FOUND, Result, quote};
use crate::host::daemon;
use crate::host::state::{Home, files, programs, shims, user_home};

/// Its arguments are the script's path, the mise that was there at `dual setup`, the path that was called, and then
/// mise's own arguments.
pub const ROLE: &str = "__mise";
const NAME: &str = "mise";
/// These subcommands print or check the shell's PATH, so they must get it unchanged.
const ABOUT_PATH: [&str; 11] =
    ["activate", "deactivate", "direnv", "doctor", "dr", "e", "env", "hook-env", "implode", "sh", "shell"];

/// Writes the script if mise is installed.
pub fn install(home: &Home, invocation: &Invocation) -> Result<()> {
    let script = home.bin().join(NAME);
    let Some(real) = real(&script, invocation).or_else(|| usual_place().filter(|file| file.exists())) else {
        return Ok(());
    };
    let [dual, own, real] = [home.binary(), script, real].map(|path| utf8(path).map(|text| quote(&text)));
    Ok(shims::add_script(home, NAME, &format!("exec {} {ROLE} {} {} \"$0\" \"$@\"\n", dual?, own?, real?))?)
}

/// Removes the script, and points mise's own shims back to mise.
pub fn uninstall(home: &Home, invocation: &Invocation) -> Result<()> {
    let script = home.bin().join(NAME);
    if let Some(real) = real(&script, invocation).or_else(usual_place) {
        let links = files::entries(&own_shims(invocation)?);
        for link in links.into_iter().filter(|link| link.read_link().is_ok_and(|target| target == script)) {
            files::remove(&link)?;
            std::os::unix::fs::symlink(&real, &link).context(format_args!("link {}", link.display()))?;
        }
    }
    Ok(shims::remove_script(home, NAME)?)
}

/// Becomes mise, and so returns only on failure.
pub fn main(invocation: &Invocation) -> Result<i32> {
    let [_, script, last_known, called, arguments @ ..] = invocation.arguments() else {
        return Err(daemon::misused(ROLE));
    };
    let (script, called) = (Path::new(script), Path::new(called));
    let real = real(script, invocation).unwrap_or_else(|| last_known.into());
    let (bin, mut path) = (script.parent().unwrap_or(script), invocation.search_path());
    let mut command = Command::new(&real);
    if !called.ends_with(NAME) {
        command.arg0(called).args(arguments);
    } else if path.iter().any(|entry| entry == bin) && may_start_programs(arguments) {
        // mise adds its tools behind whatever comes before its own shims on PATH.
        let own_shims = own_shims(invocation)?;
        path.retain(|entry| entry != bin && *entry != own_shims);
        let path =
            std::env::join_paths([bin.into(), own_shims].into_iter().chain(path)).context("set PATH for mise")?;
        command.env("PATH", path).env("MISE_ACTIVATE_AGGRESSIVE", "false");
        command.args(with_shim(arguments, |name| Some(bin.join(name)).filter(|shim| shim.is_symlink())));
    } else {
        command.args(arguments);
    }
    let failure = Failure::new(format!("cannot run {}: {}", real.display(), command.exec()));
    Err(failure.hint(format!("install mise again, or remove {}", script.display())).code(NOT_FOUND))
}

fn may_start_programs(arguments: &[OsString]) -> bool {
    let subcommand = arguments.iter().find(|word| !word.as_encoded_bytes().starts_with(b"-"));
    subcommand.is_none_or(|word| ABOUT_PATH.iter().all(|name| word != name))
}

/// `mise exec` looks for its command among mise's tools first, whatever PATH says. So it is given the shim's path.
fn with_shim(arguments: &[OsString], shim: impl Fn(&OsStr) -> Option<PathBuf>) -> Vec<OsString> {
    let mut arguments = arguments.to_vec();
    let Some(dashes) = arguments.iter().position(|word| word == "--") else { return arguments };
    let is_subcommand = |word: &&OsString| ["exec", "x", "run", "r", "watch", "w"].iter().any(|name| *word == name);
    if arguments[..dashes].iter().find(is_subcommand).is_some_and(|word| word == "exec" || word == "x")
        && let Some(command) = arguments.get_mut(dashes + 1)
        && command.to_str().is_some_and(shims::is_valid_name)
        && let Some(shim) = shim(command)
    {
        *command = shim.into();
    }
    arguments
}

fn real(script: &Path, invocation: &Invocation) -> Option<PathBuf> {
    programs::real(NAME.as_ref(), invocation).find(|program| inode(program) != inode(script))
}

/// Where mise's installer puts it. People call it there by its full path, so it need not be on PATH.
fn usual_place() -> Option<PathBuf> {
    Some(user_home().ok()?.join(".local/bin").join(NAME))
}

fn own_shims(invocation: &Invocation) -> Result<PathBuf> {
    let data = invocation.path_variable("XDG_DATA_HOME").map_or(user_home()?.join(".local/share"), Into::into);
    let data = invocation.path_variable("MISE_DATA_DIR").map_or(data.join(NAME), Into::into);
    Ok(invocation.path_variable("MISE_SHIMS_DIR").map_or(data.join("shims"), Into::into))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_command_of_exec_becomes_its_shim() {
        let shim = |name: &OsStr| Some(Path::new("/shims").join(name)).filter(|_| name != "terraform");
        for (line, expected) in [
            ("exec -- node -v", Some("exec -- /shims/node -v")),
            ("-C app x node@22 -- node -- node", Some("-C app x node@22 -- /shims/node -- node")),
            ("exec -- terraform", None),
            ("exec -- ./node", None),
            ("exec --", None),
            ("run x -- node", None),
            ("test -- node", None),
        ] {
            let words: Vec<OsString> = line.split(' ').map(Into::into).collect();
            assert_eq!(with_shim(&words, shim).join(" ".as_ref()), expected.unwrap_or(line));
        }
    }
}
