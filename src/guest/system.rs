//! The few changes to a container's own files, for which the binary is run there as root.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use crate::common::proto::calls::{Directory, ENGINE_SOCKET};

/// Not every resolver knows that names under `localhost` are loopback.
pub fn add_host_name(name: &str) -> io::Result<()> {
    let (mut hosts, mut text) = (File::options().read(true).append(true).open("/etc/hosts")?, String::new());
    hosts.read_to_string(&mut text)?;
    if text.split_whitespace().any(|word| word == name) { Ok(()) } else { writeln!(hosts, "\n127.0.0.1\t{name}") }
}

/// Lets a session make `/run/user/UID`, where GnuPG looks first for its agent.
pub fn open_user_directories() -> io::Result<()> {
    fs::create_dir_all("/run/user")?;
    fs::set_permissions("/run/user", PermissionsExt::from_mode(0o1777))
}

/// Puts the engine's socket where its clients look. It replaces nothing.
pub fn link_engine(directory: &Directory) -> io::Result<()> {
    // For a login shell, which may set PATH anew. The directory may be read-only.
    let _ = symlink(directory.bin().join("docker"), "/usr/local/bin/docker");
    let link = Path::new(ENGINE_SOCKET);
    if link.read_link().is_ok_and(|target| target == directory.engine_socket()) {
        return Ok(());
    }
    link.parent().map_or(Ok(()), fs::create_dir_all)?;
    symlink(directory.engine_socket(), link)
}
