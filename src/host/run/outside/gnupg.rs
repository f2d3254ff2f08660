//! Relays the caller's gpg agent, whose socket no variable names.

use std::io;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use sha1::{Digest, Sha1};

use super::Context;
use super::sockets::Relays;
use crate::common::model::environment::Environment;
use crate::common::proto::adjustments::{GNUPG_SOCKETS, GNUPG_VARIABLE};
use crate::host::run::transport::Transport;
use crate::host::state::{files, user_home};
use crate::host::target::docker::Engine;

/// The digits of z-base-32.
const DIGITS: &[u8; 32] = b"ybndrfg8ejkmcpqxot1uwisza345h769";

pub fn relay(context: &Context<'_>, relays: &mut Relays, environment: &mut Environment) {
    let Some((home, subdirectory)) = home(context) else { return };
    let Some(directory) = directory(context, &home, &subdirectory) else { return };
    // The stand-ins' names start with the subdirectory in which the container's gpg will look for them.
    for name in GNUPG_SOCKETS.into_iter().filter(|name| directory.join(name).exists()) {
        relays.add(&directory.join(name), Some(&format!("{subdirectory}{name}")));
    }
    environment.set(GNUPG_VARIABLE, format!("{}{subdirectory}", relays.id()));
    // gpg tells the agent where to ask for a passphrase, and would name the container's terminal.
    if let (None, Ok(terminal)) = (environment.get("GPG_TTY"), rustix::termios::ttyname(io::stdin(), Vec::new())) {
        environment.set("GPG_TTY", &*terminal.to_string_lossy());
    }
}

/// GnuPG's home directory, and the subdirectory of `/run/user/UID/gnupg` that belongs to it. `None` if the container
/// lacks the keyring that goes with the agent.
fn home(context: &Context<'_>) -> Option<(PathBuf, String)> {
    let Context { workspace, record, invocation, transport } = *context;
    if workspace.settings.private_home || !record.spec.mounts_runtime() || transport == Transport::Plain {
        return None;
    }
    let users = user_home().ok()?;
    let usual = users.join(".gnupg");
    let home = match invocation.variable("GNUPGHOME").map(Path::new) {
        Some(chosen) if let Ok(rest) = chosen.strip_prefix("~") => users.join(rest),
        Some(chosen) => invocation.directory.as_ref()?.join(chosen),
        None => usual.clone(),
    };
    if home == usual {
        Some((usual, String::new()))
    } else if context.has(&home) {
        let subdirectory = subdirectory(&home);
        Some((home, subdirectory))
    } else {
        None
    }
}

/// GnuPG names it by the first 120 bits of the SHA-1 of the home directory's path.
fn subdirectory(home: &Path) -> String {
    let path = home.as_os_str().as_encoded_bytes();
    let path = &path[..path.iter().rposition(|&byte| byte != b'/').map_or(0, |last| last + 1)];
    let bits = Sha1::digest(path)[..15].iter().fold(0, |bits, &byte| bits << 8 | u128::from(byte));
    let digits = (0..24).rev().map(|place| char::from(DIGITS[(bits >> (5 * place)) as usize % 32]));
    "d.".chars().chain(digits).collect()
}

/// The directory of the agent's socket, if that is to be relayed.
fn directory(context: &Context<'_>, home: &Path, subdirectory: &str) -> Option<PathBuf> {
    let Context { workspace, record, invocation, .. } = *context;
    let usual = || format!("/run/user/{}", rustix::process::getuid().as_raw()).into();
    let runtime: PathBuf = invocation.path_variable("XDG_RUNTIME_DIR").map_or_else(usual, Into::into);
    let has_agent =
        |directory: &PathBuf| directory.join(GNUPG_SOCKETS[0]).metadata().is_ok_and(|it| it.file_type().is_socket());
    let directory = [runtime.join("gnupg").join(subdirectory), home.into()].into_iter().find(has_agent)?;

    // Once a container has /run/user, its gpg no longer looks in HOME.
    let mark = workspace.dir.directory.join("user-directories.json");
    if files::read_json::<String>(&mark).ok().as_ref() != Some(&record.id) {
        if directory == home && context.reaches(home) {
            return None;
        }
        let argv = [record.transport.supervisor()?, &["user-directories".into()]].concat();
        Engine::find(invocation).and_then(|engine| engine.exec_as_root(record, argv)).ok()?;
        let _ = files::write_json(&mark, &record.id);
    }
    Some(directory)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_subdirectory_is_the_one_that_gpgconf_prints() {
        for home in ["/srv/keys", "/srv/keys/"] {
            assert_eq!(super::subdirectory(home.as_ref()), "d.zqtisdnkdigmcwgk1qt79nu7");
        }
    }
}
