//! `dual env`.

use std::path::PathBuf;

use super::Shell;
use crate::invocation::Invocation;
use crate::report::{self, Failure, Result, quote};
use crate::store::Home;

pub fn run(invocation: &Invocation, shell: Shell) -> Result<()> {
    report::answer(exports(invocation, shell)?)
}

pub fn exports(invocation: &Invocation, shell: Shell) -> Result<String> {
    let bin = Home::locate(invocation)?.bin();
    let others = invocation.search_path().into_iter().filter(|entry| *entry != bin);
    let path: Vec<String> = [bin.clone()].into_iter().chain(others).map(text).collect::<Result<_>>()?;
    let docker = text(invocation.variable("DOCKER_BIN").map_or(bin.join("docker"), PathBuf::from))?;
    Ok(format!("{}\n{}", export(shell, "PATH", &path), export(shell, "DOCKER_BIN", &[docker])))
}

/// The values are the parts of a list such as PATH.
pub fn export(shell: Shell, name: &str, values: &[String]) -> String {
    match shell {
        Shell::Fish => format!(
            "set -gx {name} {};",
            values.iter().map(|value| word(shell, value)).collect::<Vec<String>>().join(" ")
        ),
        _ => format!("export {name}={};", word(shell, &values.join(":"))),
    }
}

/// shlex's quoting holds in fish too, except that fish reads `\` within single quotes.
pub fn word(shell: Shell, text: &str) -> String {
    match shell {
        Shell::Fish => format!("'{}'", text.replace('\\', "\\\\").replace('\'', "\\'")),
        _ => quote(text),
    }
}

pub fn text(path: PathBuf) -> Result<String> {
    let not_text =
        |path: std::ffi::OsString| Failure::new(format!("{} is not UTF-8", path.display())).hint("rename it");
    path.into_os_string().into_string().map_err(not_text)
}
