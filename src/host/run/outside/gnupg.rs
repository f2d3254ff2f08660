//! Relays the caller's gpg agent, whose socket no variable names.

use std::io;
use std::os::unix::fs::FileTypeExt;
use std::path::PathBuf;

use super::Context;
use super::sockets::Relays;
use crate::common::model::environment::Environment;
use crate::common::proto::adjustments::{GNUPG_SOCKETS, GNUPG_VARIABLE};
use crate::host::run::transport::Transport;
use crate::host::state::{files, user_home};
use crate::host::target::docker::Engine;

pub fn relay(context: &Context<'_>, relays: &mut Relays, environment: &mut Environment) {
    let Some(directory) = directory(context) else { return };
    for name in GNUPG_SOCKETS.into_iter().filter(|name| directory.join(name).exists()) {
        relays.add(&directory.join(name), Some(name));
    }
    environment.set(GNUPG_VARIABLE, relays.id());
    // gpg tells the agent where to ask for a passphrase, and would name the container's terminal.
    if let (None, Ok(terminal)) = (environment.get("GPG_TTY"), rustix::termios::ttyname(io::stdin(), Vec::new())) {
        environment.set("GPG_TTY", &*terminal.to_string_lossy());
    }
}

/// The directory of the agent's socket, if that is to be relayed. Only a shared HOME has the keyring that goes with the
/// agent.
fn directory(context: &Context<'_>) -> Option<PathBuf> {
    let Context { workspace, record, invocation, transport } = *context;
    let home = user_home().ok()?.join(".gnupg");
    let has_keyring = !workspace.settings.private_home && record.spec.mounts_runtime();
    let is_usual = invocation.path_variable("GNUPGHOME").is_none_or(|chosen| chosen == home);
    if !has_keyring || !is_usual || transport == Transport::Plain {
        return None;
    }

    let usual = || format!("/run/user/{}", rustix::process::getuid().as_raw()).into();
    let runtime: PathBuf = invocation.path_variable("XDG_RUNTIME_DIR").map_or_else(usual, Into::into);
    let has_agent =
        |directory: &PathBuf| directory.join(GNUPG_SOCKETS[0]).metadata().is_ok_and(|it| it.file_type().is_socket());
    let directory = [runtime.join("gnupg"), home.clone()].into_iter().find(has_agent)?;

    // Once a container has /run/user, its gpg no longer looks in HOME.
    let mark = workspace.dir.directory.join("user-directories.json");
    if files::read_json::<String>(&mark).ok().as_ref() != Some(&record.id) {
        if directory == home && context.reaches(&home) {
            return None;
        }
        let argv = [record.transport.supervisor()?, &["user-directories".into()]].concat();
        Engine::find(invocation).and_then(|engine| engine.exec_as_root(record, argv)).ok()?;
        let _ = files::write_json(&mark, &record.id);
    }
    Some(directory)
}
