//! A call's environment on the host.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use crate::common::model::environment::{Environment, is_among};
use crate::common::model::invocation::{ENGINE_VARIABLES, Invocation, inode};
use crate::common::proto::RUNTIME;
use crate::common::proto::calls::{CALLER, LOGICAL_DIRECTORY, PARENT, PREFIX};
use crate::common::sys::processes;
use crate::host::guard::UNROUTED;
use crate::host::run::loop_detector;
use crate::host::state::{Home, shims};

/// These variables belong to one command on the host, and are not passed to the calls from its container.
const OF_ONE_COMMAND: &[&str] =
    &[loop_detector::VARIABLE, UNROUTED, "MAKEFLAGS", "CARGO_MAKEFLAGS", "NODE_CHANNEL_*", "PWD", LOGICAL_DIRECTORY];
/// docker gets the caller's variables, because compose files and `-e NAME` need them. These are the exceptions, which
/// keep the host's values.
const OF_THE_HOST: &[&str] = &[
    "PATH",
    "HOME",
    "USER",
    "LOGNAME",
    "SHELL",
    "TMPDIR",
    "LD_*",
    "DYLD_*",
    "XDG_*",
    "DBUS_*",
    "SSH_*",
    "BROWSER",
    "GIT_CONFIG_PARAMETERS",
    "DOCKER_BIN",
    "DUAL_HOME",
    CALLER,
];

/// The environment of the shim whose command makes the call. If that shim has ended, this is the broker's environment.
pub fn of_host(caller: &Environment, root: &Path, home: &Home, broker: &Invocation) -> Environment {
    let mut all = of_shim(caller, root).unwrap_or_else(|| {
        let mut all = Environment(broker.environment.clone());
        all.remove("DUAL_ALLOW");
        all
    });
    all.0.retain(|(name, _)| !is_among(name, OF_ONE_COMMAND));
    // Directories in the workspace are taken off PATH, because the container can write programs there.
    let is_the_hosts =
        |entry: &PathBuf| entry.is_absolute() && !entry.canonicalize().unwrap_or(entry.clone()).starts_with(root);
    let path = Invocation { environment: all.0.clone(), ..Invocation::default() }.search_path();
    all.set("PATH", std::env::join_paths(path.into_iter().filter(is_the_hosts)).unwrap_or_default());
    all.set("DUAL_HOME", &home.root);
    all
}

/// The container can claim any pid, so the process must be a shim in this workspace. The container was given that
/// shim's variables anyway.
fn of_shim(caller: &Environment, root: &Path) -> Option<Environment> {
    let pid: i32 = caller.get(CALLER)?.to_str()?.parse().ok()?;
    let program = processes::program(pid)?;
    let name = program.file_name()?.to_str()?.trim_end_matches(" (deleted)");
    if !shims::is_own_name(name.as_ref()) || !processes::working_directory(pid)?.starts_with(root) {
        return None;
    }
    processes::environment(pid).map(Environment)
}

/// The call's directory as the user spells it. compose names a project after this path, so a call must use the same
/// spelling as a command that is typed on the host.
pub fn logical_directory(caller: &Environment, directory: &Path) -> PathBuf {
    let through_link = || {
        let link = Path::new(caller.get(LOGICAL_DIRECTORY)?);
        let below = directory.strip_prefix(link.canonicalize().ok()?).ok()?;
        Some(link.components().chain(below.components()).collect())
    };
    let spellings = through_link().into_iter().chain(caller.get("PWD").map(PathBuf::from));
    let mut valid = spellings.filter(|path| path.is_absolute() && inode(path) == inode(directory));
    valid.next().unwrap_or_else(|| directory.into())
}

/// The environment for a call of docker. `socket` is the `DOCKER_HOST` that dual gave the caller.
pub fn for_docker(caller: &Environment, host: &Environment, socket: &str) -> Environment {
    let has_own_engine = caller.get("DOCKER_HOST").is_some_and(|address| address != socket);
    let is_the_hosts = |name: &OsStr| {
        let is_set_by_caller = name != "DOCKER_HOST" && caller.get(name).is_some();
        is_among(name, OF_THE_HOST)
            || name != "DOCKER_HOST" && caller.get(name).is_some_and(names_a_stand_in)
            || is_among(name, &ENGINE_VARIABLES) && !has_own_engine && !is_set_by_caller
    };
    let callers = caller.0.iter().filter(|(name, _)| !is_the_hosts(name) && !is_among(name, OF_ONE_COMMAND));
    Environment(callers.chain(host.0.iter().filter(|(name, _)| is_the_hosts(name))).cloned().collect())
}

/// Whether the value names a stand-in that dual made for one of the host's files or sockets.
fn names_a_stand_in(value: &OsStr) -> bool {
    value.to_str().is_some_and(|text| text.contains(RUNTIME) || text.contains(&format!("{PARENT}/{PREFIX}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn environment(text: &str) -> Environment {
        Environment(
            text.split(' ').filter_map(|word| word.split_once('=')).map(|(n, v)| (n.into(), v.into())).collect(),
        )
    }

    #[test]
    fn a_call_spells_its_directory_through_the_link_that_the_user_entered() {
        let temporary = tempfile::tempdir().unwrap();
        let root = temporary.path().canonicalize().unwrap();
        std::fs::create_dir_all(root.join("real/api")).unwrap();
        std::os::unix::fs::symlink("real", root.join("link")).unwrap();
        for (variables, directory, expected) in [
            ("DUAL_PWD=@/link PWD=@/real", "real", "link"),
            ("DUAL_PWD=@/link PWD=@/real/api", "real/api", "link/api"),
            ("DUAL_PWD=@/link/api PWD=@/real", "real", "real"),
            ("DUAL_PWD=@/gone", "real", "real"),
            ("PWD=@/link", "real", "link"),
            ("PWD=@/link", "real/api", "real/api"),
        ] {
            let caller = environment(&variables.replace('@', root.to_str().unwrap()));
            let found = logical_directory(&caller, &root.join(directory));
            assert_eq!(found.as_os_str(), root.join(expected), "{variables}");
        }
    }

    #[test]
    fn docker_has_the_callers_variables_and_the_hosts_programs_and_engine() {
        let host = environment("PATH=/host DOCKER_HOST=real DOCKER_CERT_PATH=/certs PORT=1");
        for (caller, expected) in [
            (
                "PORT=2 DUAL_ALLOW=stop PATH=/in LD_PRELOAD=x DUAL_HOME=/in DOCKER_HOST=ours",
                "PORT=2 DUAL_ALLOW=stop PATH=/host DOCKER_HOST=real DOCKER_CERT_PATH=/certs",
            ),
            ("PORT=/.dual-runtime/run/copy", "PATH=/host DOCKER_HOST=real DOCKER_CERT_PATH=/certs PORT=1"),
            ("DOCKER_HOST=ssh://other", "DOCKER_HOST=ssh://other PATH=/host"),
            ("DOCKER_CERT_PATH=/own", "DOCKER_CERT_PATH=/own PATH=/host DOCKER_HOST=real"),
        ] {
            assert_eq!(for_docker(&environment(caller), &host, "ours").0, environment(expected).0);
        }
    }
}
