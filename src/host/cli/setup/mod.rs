//! `dual setup`: installs the binary, the shims and the manual, and puts the shims on PATH in the shells' start-up
//! files.

mod binaries;
pub mod policy_shims;
mod rc_files;
mod uninstall;

use std::path::{Path, PathBuf};

pub use uninstall::uninstall;

use self::rc_files::RcFile;
use super::shell_code::{agent_scripts, export, path_script, prompt_script, source_command, utf8};
use super::{Shell, install_hook, manual, mise, trust};
use crate::common::model::invocation::Invocation;
use crate::common::model::report::{self, Failure, Result};
use crate::host::config::files::Texts;
use crate::host::config::{Config, migrate};
use crate::host::state::trust::Records;
use crate::host::state::{Home, files, links, shims, user_home};
use crate::host::target::bundle;

/// The outcome of editing one file, which is true if the file changed, and the file's path.
type Edit = (Result<bool>, PathBuf);

pub fn install(invocation: &Invocation, modifies_path: bool) -> Result<()> {
    let home = Home::for_installing(invocation)?;
    let root = utf8(home.root.clone())?;
    if root.contains([':', '\n']) {
        return Err(Failure::new(format!("{root} cannot go on PATH, because it has a colon or a line break"))
            .hint("set DUAL_HOME to another directory"));
    }
    files::private_directory(&home.root)?;
    // `env.sh` is written last, so after an interrupted first set-up the next one still counts as the first.
    let is_first = files::is_absent(&home.snippet("sh"));
    binaries::install(&home)?;
    write_snippet(&home, Shell::Fish, "fish")?;
    agent_scripts(&home)?.iter().try_for_each(|(file, text)| files::write(file, text.as_bytes(), 0o644))?;
    for (name, page) in manual::pages()? {
        files::write(&home.manual_pages().join(name), &page, 0o644)?;
    }
    links::renew(&home)?;
    migrate::run(&home, invocation)?;
    policy_shims::link(&Config::without_workspace(home.clone()), invocation)?;
    mise::install(&home, invocation)?;
    // Skip this on an upgrade, because a missing shim then means that the user removed it.
    if is_first {
        link_for_trusted_files(&home, invocation)?;
    }
    write_snippet(&home, Shell::Sh, "sh")?;
    bundle::sweep(&home)?;
    report::note(format!("installed in {root}, with shims for {}", shims::list(&home).join(", ")));
    binaries::report_missing(&home);

    if modifies_path {
        let wanted = rc_files::all(&home, invocation)?.into_iter().filter(|file| file.is_wanted);
        let add = |file: RcFile| {
            (file.add().map_err(|failure| failure.hint(format!("add `{}` to it yourself", file.command))), file.path)
        };
        report_edits("put the shims on PATH in", wanted.map(add));
    }
    install_hook::suggest(&home, invocation);
    if invocation.search_path().first() != Some(&home.bin()) {
        report::note(format!("to use it in this shell, run: {}", source_command(&home, invocation)));
    }
    Ok(())
}

/// Links the shims that trusted files ask for, because a command without its shim runs on the host. Trust records can
/// be older than the install: they survive an uninstall, and `dual trust` works before `dual setup`.
fn link_for_trusted_files(home: &Home, invocation: &Invocation) -> Result<()> {
    for (root, text) in Records::all(home)? {
        trust::link_shims(&Texts::stored(&root, &text).parse().layer, home, invocation)?;
    }
    Ok(())
}

fn write_snippet(home: &Home, shell: Shell, language: &str) -> Result<()> {
    let mut snippet = path_script(shell, &home.bin())?;
    if home.root != user_home()?.join(".dual") {
        snippet.push_str(&format!("{}\n", export(shell, "DUAL_HOME", &[utf8(home.root.clone())?])));
    }
    snippet.push_str(&format!("\n{}", prompt_script(shell, &home.bin())?));
    Ok(files::write(&home.snippet(language), snippet.as_bytes(), 0o644)?)
}

/// Prints the files that changed. A file that cannot be edited, as under Nix, is reported and does not stop the others.
fn report_edits(did: &str, edits: impl Iterator<Item = Edit>) {
    let home = user_home().unwrap_or_default();
    let mut changed: Vec<String> = Vec::new();
    for (outcome, path) in edits {
        match outcome {
            Ok(true) => changed.push(
                path.strip_prefix(&home).map_or(path.clone(), |rest| Path::new("~").join(rest)).display().to_string(),
            ),
            Ok(false) => {}
            Err(failure) => failure.print(),
        }
    }
    if !changed.is_empty() {
        report::note(format!("{did} {}", changed.join(", ")));
    }
}
