//! `dual env`, and the other shell code that puts the shims on PATH.

use std::path::{Path, PathBuf};

use super::Shell;
use crate::common::model::invocation::Invocation;
use crate::common::model::report::{self, Failure, Result, quote};
use crate::common::proto::RUNTIME;
use crate::host::state::Home;

pub fn run(invocation: &Invocation, shell: Shell) -> Result<()> {
    let bin = Home::locate(invocation)?.bin();
    let others = invocation.search_path().into_iter().filter(|entry| *entry != bin);
    let path: Vec<String> = [bin.clone()].into_iter().chain(others).map(text).collect::<Result<_>>()?;
    let docker = docker_bin(invocation, &bin)?;
    report::answer(format!("{}\n{}", export(shell, "PATH", &path), export(shell, "DOCKER_BIN", &[docker])))
}

/// Like `dual env`, for a file that is sourced later: it builds on the PATH of that moment.
pub fn session_script(invocation: &Invocation) -> Result<String> {
    let bin = Home::locate(invocation)?.bin();
    let (path, docker) = (path_script(Shell::Sh, &bin)?, docker_bin(invocation, &bin)?);
    // The header is about the file that `dual setup` writes.
    let path: String = path.split_inclusive('\n').skip_while(|line| line.starts_with('#')).collect();
    Ok(format!("{path}export DOCKER_BIN={}\n", quote(&docker)))
}

/// Shell code that moves the shims' directory to the front of PATH.
pub fn path_script(shell: Shell, bin: &Path) -> Result<String> {
    let template = match shell {
        Shell::Fish => include_str!("../../../shimdir/env.fish"),
        _ => include_str!("../../../shimdir/env.sh"),
    };
    fill(template, shell, bin)
}

/// Shell code that keeps it there. It builds on `path_script`, and may end the file that it is in.
pub fn prompt_script(shell: Shell, bin: &Path) -> Result<String> {
    let template = match shell {
        Shell::Fish => include_str!("../../../shimdir/prompt.fish"),
        _ => include_str!("../../../shimdir/prompt.sh"),
    };
    fill(template, shell, bin)
}

fn fill(template: &str, shell: Shell, bin: &Path) -> Result<String> {
    Ok(template.replace("@RUNTIME@", RUNTIME).replace("@BIN@", &word(shell, &text(bin.into())?)))
}

fn docker_bin(invocation: &Invocation, bin: &Path) -> Result<String> {
    text(invocation.variable("DOCKER_BIN").map_or(bin.join("docker"), PathBuf::from))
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
