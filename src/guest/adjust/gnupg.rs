//! Points GnuPG at a command's stand-ins for the caller's agent.

use std::path::PathBuf;

use crate::common::proto::adjustments::{GNUPG_SOCKETS, GNUPG_VARIABLE};
use crate::common::proto::calls::{PARENT, PREFIX};

/// In place of a socket, GnuPG also accepts a file that names one, and expands variables in that name. So each command
/// finds its own stand-in, and a command that has none starts an agent in the container.
pub fn redirect(stand_ins: &[String]) {
    for name in GNUPG_SOCKETS {
        let mut starts = stand_ins.iter().filter_map(|path| path.rsplit('/').next()?.strip_suffix(name));
        let Some(subdirectory) = starts.next() else { continue };
        let directory = PathBuf::from(format!("/run/user/{}/gnupg", rustix::process::getuid().as_raw()));
        let file = directory.join(subdirectory).join(name);
        if !file.is_file() {
            let text = format!("%Assuan%\nsocket={PARENT}/{PREFIX}${{{GNUPG_VARIABLE}}}{name}\n");
            let _ = super::write(&file, text.as_bytes(), 0o600);
        }
    }
}
