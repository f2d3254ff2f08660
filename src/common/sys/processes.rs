//! Facts about other processes.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
#[cfg(linux)]
use std::path::PathBuf;

#[cfg(linux)]
pub use procfs_core::process::Stat;
#[cfg(linux)]
use procfs_core::{FromRead, process::StatFlags};

#[cfg(not(linux))]
pub use super::libproc::{Stat, program, stat, working_directory};
#[cfg(not(linux))]
use super::libproc::{assignments, pids};

/// Every process, but for those whose process group is init's or lies outside this pid namespace. macOS lists only
/// the user's own.
pub fn all() -> impl Iterator<Item = Stat> {
    listed().filter(|process| process.pgrp > 1)
}

#[cfg(not(linux))]
fn listed() -> impl Iterator<Item = Stat> {
    pids().into_iter().filter_map(stat)
}

#[cfg(linux)]
fn listed() -> impl Iterator<Item = Stat> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    let processes = entries.filter(|entry| entry.file_name().as_encoded_bytes().iter().all(u8::is_ascii_digit));
    processes.filter_map(|entry| Stat::from_file(entry.path().join("stat")).ok())
}

#[cfg(linux)]
pub fn stat(pid: i32) -> Option<Stat> {
    Stat::from_file(format!("/proc/{pid}/stat")).ok()
}

/// Whether the process belongs to this container, which matters where the host's processes are visible too. It does if
/// it has the same mounts. Anyone may read a process's list of mounts, and their ids are unique.
#[cfg(linux)]
pub fn is_of_this_container(pid: u32) -> bool {
    let first_mount = |pid: u32| {
        let file = std::fs::File::open(format!("/proc/{pid}/mountinfo")).ok()?;
        std::io::BufRead::lines(std::io::BufReader::with_capacity(64, file)).next()?.ok()
    };
    first_mount(pid).is_some_and(|mount| first_mount(std::process::id()) == Some(mount))
}

/// This container's processes. A process that has given itself other mounts, as a browser's sandbox does, is known by
/// its ancestors.
#[cfg(linux)]
pub fn of_this_container() -> Vec<Stat> {
    let (mut own, mut others): (Vec<Stat>, Vec<Stat>) =
        listed().partition(|process| is_of_this_container(process.pid.unsigned_abs()));
    let mut next = 0;
    while let Some(parent) = own.get(next).map(|process| process.pid) {
        own.extend(others.extract_if(.., |process| process.ppid == parent));
        next += 1;
    }
    own.sort_by_key(|process| process.pid);
    own
}

/// The pids of the process's children, of their children and so on. Most kernels list a thread's children, which spares
/// reading about every process of the machine.
pub fn descendants(pid: i32) -> Vec<i32> {
    let has_lists = std::path::Path::new("/proc/thread-self/children").exists();
    let mut others: Vec<Stat> = if has_lists { Vec::new() } else { listed().collect() };
    let (mut found, mut next) = (vec![pid], 0);
    while let Some(&parent) = found.get(next) {
        let threads = std::fs::read_dir(format!("/proc/{parent}/task")).into_iter().flatten().flatten();
        for list in threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("children")).ok()) {
            found.extend(list.split_whitespace().filter_map(|child| child.parse::<i32>().ok()));
        }
        found.extend(others.extract_if(.., |process| process.ppid == parent).map(|child| child.pid));
        next += 1;
    }
    found.split_off(1)
}

/// A process that has ended and is not yet reaped has no arguments.
#[cfg(linux)]
pub fn arguments(pid: i32) -> Option<Vec<String>> {
    let bytes = std::fs::read(format!("/proc/{pid}/cmdline")).ok()?;
    Some(String::from_utf8_lossy(&bytes).trim_end_matches('\0').split_terminator('\0').map(String::from).collect())
}

/// Two processes on one kernel mean the same by a pid if this is the same for both. It is `None` on macOS.
pub fn pid_namespace() -> Option<u64> {
    Some(rustix::fs::stat("/proc/self/ns/pid").ok()?.st_ino)
}

/// This process's group. It is 0 if the group's leader lies outside this pid namespace, as in a sandbox.
pub fn own_group() -> i32 {
    // SAFETY: the call has no arguments, and cannot fail.
    unsafe { libc::getpgrp() }
}

/// This process's session, which can be 0 like its group.
pub fn own_session() -> i32 {
    // SAFETY: the call takes no pointer, and cannot fail for this process.
    unsafe { libc::getsid(0) }
}

/// Whether the process exists, even if it belongs to another user.
pub fn exists(pid: i32) -> bool {
    let pid = rustix::process::Pid::from_raw(pid.max(0));
    pid.is_some_and(|pid| rustix::process::test_kill_process(pid) != Err(rustix::io::Errno::SRCH))
}

pub fn runs_this_program(pid: i32) -> bool {
    program(pid) == program(std::process::id() as i32)
}

/// Whether the process blocks or ignores this signal, which must be from 1 to 31.
#[cfg(linux)]
pub fn blocks_or_ignores(process: &Stat, signal: i32) -> bool {
    let is_exiting = process.flags & StatFlags::PF_EXITING.bits() != 0;
    !is_exiting && (process.blocked | process.sigignore) & 1 << (signal - 1) != 0
}

/// libproc does not tell, so any process may.
#[cfg(not(linux))]
pub fn blocks_or_ignores(_: &Stat, _: i32) -> bool {
    true
}

#[cfg(linux)]
pub fn program(pid: i32) -> Option<PathBuf> {
    std::fs::read_link(format!("/proc/{pid}/exe")).ok()
}

#[cfg(linux)]
pub fn working_directory(pid: i32) -> Option<PathBuf> {
    std::fs::read_link(format!("/proc/{pid}/cwd")).ok()
}

/// The process, its parent, and so on upwards.
pub fn lineage(pid: i32) -> impl Iterator<Item = i32> {
    std::iter::successors(Some(pid), |&pid| parent(pid))
}

pub fn parent(pid: i32) -> Option<i32> {
    stat(pid).map(|process| process.ppid)
}

#[cfg(linux)]
fn assignments(pid: i32) -> Option<Vec<u8>> {
    std::fs::read(format!("/proc/{pid}/environ")).ok()
}

/// The variables that the process was started with.
pub fn environment(pid: i32) -> Option<Vec<(OsString, OsString)>> {
    let variable = |entry: &[u8]| {
        let (name, value) = entry.split_at(entry.iter().position(|&byte| byte == b'=')?);
        Some((OsStr::from_bytes(name).into(), OsStr::from_bytes(&value[1..]).into()))
    };
    Some(
        assignments(pid)?.split(|&byte| byte == 0).take_while(|entry| !entry.is_empty()).filter_map(variable).collect(),
    )
}
