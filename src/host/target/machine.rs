//! What follows from where the engine runs: on this kernel, or on a machine of its own, as on every Mac.

use std::path::Path;

/// A virtual machine's shared folders never carry these from the host, and a Mac has other things or nothing there.
const KERNEL_DIRECTORIES: [&str; 5] = ["/dev", "/sys", "/proc", "/lib/modules", "/var/lib/docker"];
const SERVICE_DIRECTORIES: [&str; 2] = ["/run", "/var/run"];

/// What the host has at a path, with symlinks followed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OnHost {
    Nothing,
    Socket,
    Other,
}

impl OnHost {
    pub fn at(path: &Path) -> Self {
        match path.metadata() {
            Ok(found) if std::os::unix::fs::FileTypeExt::is_socket(&found.file_type()) => Self::Socket,
            Ok(_) => Self::Other,
            Err(_) => Self::Nothing,
        }
    }
}

/// Whether a bind source means a path of the engine's machine, which the host must not resolve or look for.
pub fn is_the_engines(source: &Path, engine_is_local: bool, on_host: OnHost) -> bool {
    let is_under = |directories: &[&str]| directories.iter().any(|directory| source.starts_with(directory));
    !engine_is_local && (is_under(&KERNEL_DIRECTORIES) || is_under(&SERVICE_DIRECTORIES) && on_host != OnHost::Other)
}

/// Whether `network = "host"` gives the container this machine's localhost. `is_same_namespace` is known
/// only where the supervisor's process can be seen.
pub fn has_our_network(engine_is_local: bool, is_same_namespace: Option<bool>) -> bool {
    engine_is_local && is_same_namespace != Some(false)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_virtual_machines_sockets_and_devices_are_its_own() {
        for (source, is_local, on_host, expected) in [
            ("/run/host-services/ssh-auth.sock", false, OnHost::Nothing, true),
            ("/var/run/docker.sock", false, OnHost::Socket, true),
            ("/var/run/docker.sock", false, OnHost::Nothing, true),
            ("/dev/fuse", false, OnHost::Other, true),
            ("/var/run/docker.sock", true, OnHost::Socket, false),
            ("/run/media/me/disk", false, OnHost::Other, false),
            ("/Users/me/typo", false, OnHost::Nothing, false),
            ("/running", false, OnHost::Nothing, false),
        ] {
            assert_eq!(is_the_engines(source.as_ref(), is_local, on_host), expected, "{source} {is_local}");
        }
    }

    #[test]
    fn the_hosts_network_is_ours_only_on_this_kernel_and_in_this_namespace() {
        for (is_local, is_same, expected) in
            [(false, None, false), (true, Some(false), false), (true, Some(true), true), (true, None, true)]
        {
            assert_eq!(has_our_network(is_local, is_same), expected, "{is_local} {is_same:?}");
        }
    }
}
