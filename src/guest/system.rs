//! The one-off jobs for which the host runs this binary in a container, most of them as root.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use procfs_core::process::Stat;

use crate::common::proto::calls::{Directory, ENGINE_SOCKET};
use crate::common::sys::processes;

/// Adds the name to /etc/hosts, because not every resolver knows that names under `localhost` are loopback.
pub fn add_host_name(name: &str) -> io::Result<()> {
    let (mut hosts, mut text) = (File::options().read(true).append(true).open("/etc/hosts")?, String::new());
    hosts.read_to_string(&mut text)?;
    if text.split_whitespace().any(|word| word == name) { Ok(()) } else { writeln!(hosts, "\n127.0.0.1\t{name}") }
}

/// Puts `length` bytes of stdin at the start of /etc/hosts, in place of the lines from the last call.
pub fn set_hosts(length: &OsStr) -> io::Result<()> {
    const END: &str = "# The lines above are from the host's /etc/hosts.\n";
    let mut lines = vec![0; length.to_string_lossy().parse().map_err(io::Error::other)?];
    io::Read::read_exact(&mut io::stdin(), &mut lines)?;
    let old = fs::read_to_string("/etc/hosts")?;
    let new = String::from_utf8_lossy(&lines).into_owned()
        + END
        + old.split_once(END).map_or(old.as_str(), |(_, engines)| engines);
    write_hosts(&new)
}

/// Puts these lines at the end of /etc/hosts, in place of the lines from the last call.
pub fn set_services(lines: &[OsString]) -> io::Result<()> {
    const MARK: &str = " # A container of the workspace's stack.";
    let old = fs::read_to_string("/etc/hosts")?;
    let kept = old.lines().filter(|line| !line.ends_with(MARK)).map(|line| format!("{line}\n"));
    write_hosts(&kept.chain(lines.iter().map(|line| format!("{}{MARK}\n", line.display()))).collect::<String>())
}

/// The file is a mount, so it must be written in place. It is never empty meanwhile.
fn write_hosts(new: &str) -> io::Result<()> {
    let mut hosts = File::options().write(true).open("/etc/hosts")?;
    hosts.write_all(new.as_bytes())?;
    hosts.set_len(new.len() as u64)
}

/// Lets a session make `/run/user/UID`, where GnuPG looks first for its agent.
pub fn open_user_directories() -> io::Result<()> {
    fs::create_dir_all("/run/user")?;
    fs::set_permissions("/run/user", PermissionsExt::from_mode(0o1777))
}

/// Puts the engine's socket where its clients look. It replaces nothing.
pub fn link_engine(directory: &Directory) -> io::Result<()> {
    // This link is for a login shell, which may set PATH anew. Its directory may be read-only.
    let _ = symlink(directory.bin().join("docker"), "/usr/local/bin/docker");
    let link = Path::new(ENGINE_SOCKET);
    if link.read_link().is_ok_and(|target| target == directory.engine_socket()) {
        return Ok(());
    }
    link.parent().map_or(Ok(()), fs::create_dir_all)?;
    symlink(directory.engine_socket(), link)
}

/// Runs the command as `UID:GID`, because Kubernetes cannot choose the user of an exec. Returns only on failure.
pub fn exec_as(user: &OsStr, argv: &[OsString]) -> io::Error {
    match (user_ids(user), argv) {
        (Some((uid, gid)), [program, arguments @ ..]) => Command::new(program).args(arguments).uid(uid).gid(gid).exec(),
        _ => io::ErrorKind::InvalidInput.into(),
    }
}

/// Reads `UID:GID`.
pub fn user_ids(user: &OsStr) -> Option<(u32, u32)> {
    let (uid, gid) = user.to_str()?.split_once(':')?;
    uid.parse().ok().zip(gid.parse().ok())
}

/// The container's processes, as `ps -eo pid,ppid,args` lists them.
pub fn processes() -> Vec<String> {
    let line = |stat: Stat| Some(format!("{} {} {}", stat.pid, stat.ppid, processes::arguments(stat.pid)?.join(" ")));
    processes::of_this_container().into_iter().filter_map(line).collect()
}

/// The image's variables, as `NAME=value`. Kubernetes has no way to ask for them.
pub fn environment() -> Vec<String> {
    std::env::vars_os().map(|(name, value)| format!("{}={}", name.display(), value.display())).collect()
}
