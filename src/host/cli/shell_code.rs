//! The code that dual writes for shells to run.

use std::path::{Path, PathBuf};

use super::Shell;
use crate::common::model::invocation::Invocation;
use crate::common::model::report::{Failure, Result, quote};
use crate::common::proto::RUNTIME;
use crate::host::state::Home;

/// Shell code that moves the shims' directory to the front of PATH.
pub fn path_script(shell: Shell, bin: &Path) -> Result<String> {
    let template = match shell {
        Shell::Fish => include_str!("../../../shimdir/env.fish"),
        _ => include_str!("../../../shimdir/env.sh"),
    };
    fill(template, shell, bin)
}

/// Shell code that puts the shims first again at each prompt, and within a line. It must follow `path_script` and come last in its file,
/// because it may return early.
pub fn prompt_script(shell: Shell, bin: &Path) -> Result<String> {
    let template = match shell {
        Shell::Fish => include_str!("../../../shimdir/prompt.fish"),
        _ => concat!(
            include_str!("../../../shimdir/prompt.sh"),
            include_str!("../../../shimdir/prompt.bash"),
            include_str!("../../../shimdir/prompt.zsh"),
        ),
    };
    fill(template, shell, bin)
}

/// The files that keep the shims first in a coding agent's shell, with their text.
pub fn agent_scripts(home: &Home) -> Result<[(PathBuf, String); 2]> {
    let fill_all = |template: &str| -> Result<String> {
        let text = fill(template, Shell::Sh, &home.bin())?.replace("@BASH_ENV@", &quote(&home.bash_env()));
        let text = text.replace("@SNIPPET@", &quote(&utf8(home.snippet("sh"))?));
        Ok(text.replace("@DIRECTORY@", &quote(&utf8(home.agent_shell())?)))
    };
    Ok([
        (home.agent_script(), fill_all(include_str!("../../../shimdir/agent.sh"))?),
        (home.agent_shell().join(".zshenv"), fill_all(include_str!("../../../shimdir/agent.zshenv"))?),
    ])
}

/// What the user types, in their own shell, to put the shims first.
pub fn source_command(home: &Home, invocation: &Invocation) -> String {
    let file = |shell: Shell, language: &str| word(shell, &home.snippet(language).to_string_lossy());
    if invocation.path_variable("SHELL").is_some_and(|shell| shell.ends_with("fish")) {
        format!("source {}", file(Shell::Fish, "fish"))
    } else {
        format!(". {}", file(Shell::Sh, "sh"))
    }
}

fn fill(template: &str, shell: Shell, bin: &Path) -> Result<String> {
    Ok(template.replace("@RUNTIME@", RUNTIME).replace("@BIN@", &word(shell, &utf8(bin.into())?)))
}

/// A statement that exports a variable. Several values make a list, as for PATH.
pub fn export(shell: Shell, name: &str, values: &[String]) -> String {
    match shell {
        Shell::Fish => format!(
            "set -gx {name} {};",
            values.iter().map(|value| word(shell, value)).collect::<Vec<String>>().join(" ")
        ),
        _ => format!("export {name}={};", word(shell, &values.join(":"))),
    }
}

/// Quotes text as one shell word. fish needs its own quoting, because it treats `\` as an escape inside single quotes.
pub fn word(shell: Shell, text: &str) -> String {
    match shell {
        Shell::Fish => format!("'{}'", text.replace('\\', "\\\\").replace('\'', "\\'")),
        _ => quote(text),
    }
}

pub fn utf8(path: PathBuf) -> Result<String> {
    let not_utf8 =
        |path: std::ffi::OsString| Failure::new(format!("{} is not UTF-8", path.display())).hint("rename it");
    path.into_os_string().into_string().map_err(not_utf8)
}
