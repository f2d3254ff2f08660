//! `dual setup --uninstall`.

use std::path::PathBuf;
use std::time::Duration;

use super::{Edit, rc_files, report_edits};
use crate::common::model::invocation::Invocation;
use crate::common::model::report::{self, Failure, Result};
use crate::host::agents::settings;
use crate::host::cli::{lifecycle, manual, mise, servers};
use crate::host::state::identity::Identity;
use crate::host::state::lock::{Lock, Mode};
use crate::host::state::workspace_dir::WorkspaceDir;
use crate::host::state::{Home, files, shims};
use crate::host::target::bundle;

/// How long to wait for a router that may be stopped.
const ROUTER_TIMEOUT: Duration = Duration::from_secs(10);

pub fn uninstall(invocation: &Invocation, modifies_path: bool) -> Result<()> {
    let home = Home::for_installing(invocation)?;
    let dirs = WorkspaceDir::all(&home);
    for dir in &dirs {
        // A workspace whose file is damaged must not keep dual from being uninstalled.
        let is_busy = match Identity::with_id(&home, &dir.id) {
            Ok(Some(identity)) => servers::is_busy(&home, &identity, invocation)?,
            _ => dir.is_leased()?,
        };
        if is_busy {
            return Err(Failure::new("routed commands are still running").hint(
                "end those that `dual status --all` lists, or run `dual down --all`, which also removes their `anonymous_volumes`",
            ));
        }
    }
    if !dirs.is_empty()
        && let Err(failure) = lifecycle::remove_all(&home, invocation)
    {
        if failure.code == report::REFUSED {
            return Err(failure);
        }
        failure.hint("dual's containers are left; `docker ps -a --filter label=dual.home` lists them").print();
        dirs.iter().for_each(crate::host::run::broker::stop);
    }
    if modifies_path {
        let edits = rc_files::all(&home, invocation)?.into_iter().map(|file| (file.remove(), file.path));
        report_edits("took dual's line out of", edits.map(with_hint("take dual's line out yourself")));
    }
    let edits = settings::uninstall(&home, invocation).into_iter();
    report_edits("took the hook out of", edits.map(with_hint("take dual's hook out yourself")));

    // This goes first, because the next set-up links every shim again only if this file is missing.
    files::remove(&home.snippet("sh"))?;
    shims::list(&home).iter().try_for_each(|name| files::remove(&home.bin().join(name)))?;
    mise::uninstall(&home, invocation)?;
    dirs.iter().try_for_each(WorkspaceDir::forget_setup)?;
    end_router(&home)?;
    // DUAL_HOME may be a directory that holds other things, so only what is known to be ours goes.
    let pages = manual::pages()?.into_iter().map(|(name, _)| home.manual_pages().join(name));
    let own = [home.binary(), home.bin().join(shims::STAGED), home.snippet("fish"), home.audit_lock()];
    own.into_iter()
        .chain(pages)
        .chain([home.links(), home.shim_list(), home.migrated(), home.agent_shell()])
        .chain(home.run_files())
        .chain(bundle::installed(&home))
        .chain(dirs.into_iter().map(|dir| dir.directory))
        .try_for_each(|path| files::remove(&path))?;
    // Each workspace's file stays, because it says whose the volumes and the private homes are.
    for identity in Identity::all(&home)? {
        identity.update(&home, |stored| stored.last_trusted = None)?;
    }
    let pages = home.manual_pages();
    let directories = [home.workspaces(), home.checkouts(), home.bin(), home.libexec(), home.run()];
    let parents = pages.ancestors().take_while(|directory| directory.starts_with(&home.root));
    for directory in directories.iter().map(PathBuf::as_path).chain(parents) {
        // This fails, as it should, on a directory that still holds something.
        let _ = std::fs::remove_dir(directory);
    }
    report::note(match home.root.exists() {
        true => format!("uninstalled; your config, trust records and audit log are kept in {}", home.root.display()),
        false => "uninstalled".into(),
    });
    report::note("a shell that is open needs `hash -r`");
    Ok(())
}

/// The router ends when it finds its socket gone. Until then it holds ports, and may write its files again.
fn end_router(home: &Home) -> Result<()> {
    files::remove(&home.sockets())?;
    if home.router_lock().exists() {
        Lock::on_file(&home.router_lock())?.try_take_within(Mode::Exclusive, ROUTER_TIMEOUT, || {})?;
    }
    Ok(())
}

fn with_hint(hint: &str) -> impl Fn(Edit) -> Edit {
    move |(outcome, path)| (outcome.map_err(|failure| failure.hint(hint)), path)
}
