//! What a test needs of the machine. A test sees the programs that every Linux has and those that it has declared,
//! and no others, so it cannot pass here by a tool that another machine lacks.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Mutex};

use regex_lite::Regex;

use super::{engine_socket, is_root};

/// Where `tests/install-tools` puts what Debian has no package for.
pub const INSTALLED: &str = "/opt/dual-ci";
/// The PATH that the tests were started with.
const MACHINE_PATH: &str = "DUAL_TEST_PATH";

/// The shells, coreutils, util-linux and the like.
const EVERYWHERE: &str = "[ awk base64 basename bash cat chgrp chmod chown cksum cmp comm cp cut date dd df diff dirname \
    du echo env expr false find flock fold getconf getent grep groups gzip head hostname id install kill ldd ln locale \
    ls md5sum mkdir mkfifo mktemp mount mv nice nl nohup nproc nsenter od paste printenv printf pwd readlink realpath \
    rm rmdir sed seq setpriv setsid sh sha256sum sleep sort split stat stty sync tac tail tar tee test timeout touch \
    tr true truncate tty umount uname uniq unshare wc which whoami xargs yes";

/// The needs that stand for several programs or files.
const GROUPS: [(&str, &[&str]); 7] = [
    ("engine", &["docker", "busybox", "node", "npm", "npx"]),
    ("procps", &["ps", "pgrep", "pkill"]),
    ("musl", &["patchelf", "/usr/bin/musl-ldd"]),
    ("postgres", &["pg_createcluster", "psql"]),
    ("services", &["pg_createcluster", "psql", "python3", "/opt/dual-ci/docker-clients/python/testcontainers"]),
    ("grpc", &["python3", "/opt/dual-ci/grpc/python/grpc", "/opt/dual-ci/proxies/bin/grpcurl"]),
    ("managers", &["/opt/dual-ci/package-managers/wheels"]),
];

/// "gate" and "matrix" ask nothing of the machine. They choose the test's suite.
const NOT_PROGRAMS: [&str; 5] = ["root", "scratch", "cluster", "gate", "matrix"];

thread_local! {
    /// `None` outside a test, as in the benchmark, which may use whatever the machine has.
    static DECLARED: RefCell<Option<Vec<&'static str>>> = const { RefCell::new(None) };
}

/// Starts this process again with only the programs that every Linux has on its own PATH.
pub fn restrict_own_path() {
    if std::env::var_os(MACHINE_PATH).is_none() {
        let mut again = Command::new(std::env::current_exe().unwrap());
        again.args(std::env::args_os().skip(1)).env(MACHINE_PATH, machine_path()).env("PATH", links_to(&[]));
        panic!("cannot start again: {}", again.exec());
    }
}

/// Removes the directories that were on the tests' PATHs.
pub fn clean_up() {
    fs::remove_dir_all(links_directory()).unwrap();
}

/// Why this machine does not meet the need, if it does not.
pub fn lack(need: &str) -> Option<String> {
    match need {
        "root" if !is_root() => Some("it takes root".into()),
        "scratch" if scratch().is_none() => Some("XDG_RUNTIME_DIR is not set".into()),
        "engine" if engine_socket().is_err() => engine_socket().err(),
        _ => members(need).find(|member| find(member).is_none()).map(|member| format!("{member} is not installed")),
    }
}

pub fn run_with<T>(needs: &[&'static str], test: impl FnOnce() -> T) -> T {
    DECLARED.set(Some(needs.iter().flat_map(|&need| members(need).chain([need])).collect()));
    test()
}

pub fn is_declared(need: &str) -> bool {
    DECLARED.with_borrow(|declared| declared.as_ref().is_none_or(|declared| declared.contains(&need)))
}

#[track_caller]
pub fn need(need: &str) {
    let is_met = is_declared(need) || EVERYWHERE.split_whitespace().any(|program| program == need);
    assert!(is_met, "the test uses {need}; add \"{need}\" to its needs");
}

/// A full path bypasses PATH, so this checks that the test has declared each program that a script names by one.
#[track_caller]
pub fn check_script(script: &str) {
    static FULL_PATH: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?:^|[^\w}/.])(/usr/s?bin/([\w.-]+))").unwrap());
    for found in FULL_PATH.captures_iter(script).filter(|found| Path::new(&found[1]).exists()) {
        need(&found[2]);
    }
}

/// Finds a program that the test has declared. It skips shims, because the developer may have dual installed.
#[track_caller]
pub fn real(name: &str) -> PathBuf {
    need(name);
    find(name).unwrap_or_else(|| panic!("{name} is not installed"))
}

/// The PATH for the test's commands.
pub fn path() -> OsString {
    DECLARED.with_borrow(|declared| declared.as_ref().map_or_else(machine_path, |names| links_to(names).into()))
}

/// The system's directories come first, because the ordinary user that runs the commands can read them.
pub fn machine_path() -> OsString {
    std::env::var_os(MACHINE_PATH).unwrap_or_else(|| {
        let mut path = OsString::from(format!("/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin:{INSTALLED}/bin:"));
        path.push(std::env::var_os("PATH").unwrap_or_default());
        path
    })
}

/// A directory that the user can write, and that no container mounts unless it is asked to.
pub fn scratch() -> Option<PathBuf> {
    if is_root() { Some("/var/cache".into()) } else { std::env::var_os("XDG_RUNTIME_DIR").map(Into::into) }
}

pub fn find(name: &str) -> Option<PathBuf> {
    if name.starts_with('/') {
        return Path::new(name).exists().then(|| name.into());
    }
    let mut all = which::which_in_all(name, Some(machine_path()), "/").ok()?;
    all.find(|path| !path.canonicalize().unwrap().ends_with("dual"))
}

fn members(need: &str) -> impl Iterator<Item = &str> {
    let group = GROUPS.iter().find(|(name, _)| *name == need).map(|(_, members)| members.to_vec());
    let is_program = !NOT_PROGRAMS.contains(&need);
    group.unwrap_or_else(|| if is_program { vec![need] } else { Vec::new() }).into_iter()
}

/// The directory is in /tmp, so that a container with the `host` image has it too.
fn links_directory() -> PathBuf {
    format!("/tmp/dual-test-programs-{}", std::process::id()).into()
}

fn links_to(declared: &[&'static str]) -> PathBuf {
    static MADE: Mutex<BTreeMap<Vec<&str>, PathBuf>> = Mutex::new(BTreeMap::new());
    let mut made = MADE.lock().unwrap();
    let directory = links_directory().join(if declared.is_empty() { 0 } else { made.len() + 1 }.to_string());
    let make = || {
        fs::create_dir_all(&directory).unwrap();
        for readable in [&links_directory(), &directory] {
            fs::set_permissions(readable, PermissionsExt::from_mode(0o755)).unwrap();
        }
        for name in EVERYWHERE.split_whitespace().chain(declared.iter().copied()).filter(|name| !name.contains('/')) {
            let link = directory.join(name);
            if !link.is_symlink()
                && let Some(program) = find(name)
            {
                symlink(program, link).unwrap();
            }
        }
        directory
    };
    made.entry(declared.to_vec()).or_insert_with(make).clone()
}
