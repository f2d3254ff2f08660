//! `dual setup`, and its undoing.

use std::path::{Path, PathBuf};

use super::shell_code::{export, path_script, prompt_script, text};
use super::{Shell, lifecycle, manual, rc_files, shim};
use crate::common::model::invocation::Invocation;
use crate::common::model::report::{self, Context, Failure, Result, quote};
use crate::host::config::{Config, upgrade};
use crate::host::hook::agents::settings;
use crate::host::state::last_trusted::LastTrusted;
use crate::host::state::programs;
use crate::host::state::workspace_dir::WorkspaceDir;
use crate::host::state::{Home, files, links, shims, user_home};
use crate::host::target::bundle::{self, FOREIGN_PREFIX};

pub fn install(invocation: &Invocation, modifies_path: bool) -> Result<()> {
    let home = Home::for_installing(invocation)?;
    let root = text(home.root.clone())?;
    if root.contains([':', '\n']) {
        return Err(Failure::new(format!("{root} cannot go on PATH, as it has a colon or a line break"))
            .hint("set DUAL_HOME to another directory"));
    }
    files::private_directory(&home.root)?;
    install_binaries(&home)?;
    for (shell, language) in [(Shell::Sh, "sh"), (Shell::Fish, "fish")] {
        let mut snippet = path_script(shell, &home.bin())?;
        if home.root != user_home()?.join(".dual") {
            snippet.push_str(&format!("{}\n", export(shell, "DUAL_HOME", std::slice::from_ref(&root))));
        }
        snippet.push_str(&format!("\n{}", prompt_script(shell, &home.bin())?));
        files::write(&home.snippet(language), snippet.as_bytes(), 0o644)?;
    }
    // `man` looks beside each directory on PATH.
    for (name, page) in manual::pages()? {
        files::write(&home.root.join("share/man/man1").join(name), &page, 0o644)?;
    }
    links::renew(&home)?;
    upgrade::run(&home, invocation)?;
    shim::link_from_policy(&Config::without_workspace(home.clone()), invocation)?;
    bundle::sweep(&home)?;
    report::note(format!("installed in {root}, with shims for {}", shims::list(&home).join(", ")));

    let source = format!(". {}", quote(&text(home.snippet("sh"))?));
    if modifies_path {
        let wanted = rc_files::all(&home, invocation)?.into_iter().filter(|file| file.is_wanted);
        report_edits(
            "put the shims on PATH in",
            wanted.map(|file| (file.add(), file.path)),
            &format!("add `{source}` to it yourself"),
        );
    }
    if invocation.search_path().first() != Some(&home.bin()) {
        report::note(format!("to use it in this shell, run: {source}"));
    }
    Ok(())
}

/// A file that is the same already is left alone: running containers know a build by its date.
fn install_binaries(home: &Home) -> Result<()> {
    let directory =
        std::env::current_exe().ok().and_then(|binary| binary.parent().map(PathBuf::from)).unwrap_or_default();
    let supervisors = files::entries(&directory).into_iter().filter_map(|file| {
        let name = file
            .file_name()?
            .to_str()
            .filter(|name| name.starts_with(FOREIGN_PREFIX) && !name.contains('.') && file.is_file())?;
        Some((file.clone(), home.libexec().join(name)))
    });
    for (source, target) in [(programs::own_binary(), home.binary())].into_iter().chain(supervisors) {
        let bytes = std::fs::read(&source).context(format_args!("read {}", source.display()))?;
        if std::fs::read(&target).ok().as_ref() != Some(&bytes) {
            files::write(&target, &bytes, 0o755)?;
        }
    }
    Ok(())
}

pub fn uninstall(invocation: &Invocation, modifies_path: bool) -> Result<()> {
    let home = Home::for_installing(invocation)?;
    let dirs = WorkspaceDir::all(&home);
    for dir in &dirs {
        if dir.is_leased()? {
            return Err(Failure::new("routed commands are still running")
                .hint("end them, or run `dual down --all`; `dual status --all` lists them"));
        }
    }
    if !dirs.is_empty()
        && let Err(failure) = lifecycle::remove_all(&home, invocation)
    {
        failure.hint("dual's containers are left; `docker ps -a --filter label=dual.home` lists them").print();
        dirs.iter().for_each(crate::host::run::broker::stop);
    }
    if modifies_path {
        let edits = rc_files::all(&home, invocation)?.into_iter().map(|file| (file.remove(), file.path));
        report_edits("took dual's line out of", edits, "take dual's line out yourself");
    }
    let edits = settings::uninstall(&home, invocation).into_iter();
    report_edits("took the hook out of", edits, "take dual's hook out yourself");

    shims::list(&home).iter().try_for_each(|name| files::remove(&home.bin().join(name)))?;
    dirs.iter().try_for_each(WorkspaceDir::forget_setup)?;
    // DUAL_HOME may be a directory that holds other things, so only what is known to be ours goes.
    let pages = manual::pages()?.into_iter().map(|(name, _)| home.root.join("share/man/man1").join(name));
    let own = [home.binary(), home.snippet("sh"), home.snippet("fish"), home.root.join("audit.lock")];
    own.into_iter()
        .chain(pages)
        .chain([links::file(&home), shims::list_file(&home), home.sockets(), home.terminals()])
        .chain(bundle::installed(&home))
        .chain(dirs.into_iter().map(|dir| dir.directory))
        .try_for_each(|path| files::remove(&path))?;
    LastTrusted::roots(&home).try_for_each(|root| LastTrusted::of(&home, &root).remove())?;
    for directory in ["workspaces", "bin", "libexec", "run", "share/man/man1", "share/man", "share", ""] {
        let _ = std::fs::remove_dir(home.root.join(directory));
    }
    report::note(match home.root.exists() {
        true => format!("uninstalled; your config, trust records and audit log are kept in {}", home.root.display()),
        false => "uninstalled".into(),
    });
    report::note("a shell that is open needs `hash -r`");
    Ok(())
}

/// A file that cannot be edited, as under Nix, is reported, and does not stop the rest.
fn report_edits(did: &str, edits: impl Iterator<Item = (Result<bool>, PathBuf)>, instead: &str) {
    let home = user_home().unwrap_or_default();
    let mut changed: Vec<String> = Vec::new();
    for (outcome, path) in edits {
        match outcome {
            Ok(true) => changed.push(
                path.strip_prefix(&home).map_or(path.clone(), |rest| Path::new("~").join(rest)).display().to_string(),
            ),
            Ok(false) => {}
            Err(failure) => failure.hint(instead).print(),
        }
    }
    if !changed.is_empty() {
        report::note(format!("{did} {}", changed.join(", ")));
    }
}
