//! The user's processes on macOS, and their TCP sockets.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use libc::c_int;

const PROC_PIDFDSOCKETINFO: c_int = 3;
const SOCKINFO_TCP: c_int = 2;

/// `struct socket_fdinfo`, which the libc crate lacks, with names for the fields that are read.
#[repr(C, align(8))]
struct SocketInfo {
    _file_and_socket: [u8; 256],
    kind: c_int,
    _reserved: u32,
    /// Both in network byte order.
    peer_port: c_int,
    local_port: c_int,
    _rest: [u8; 520],
}

pub struct ProcessSocket {
    pub pid: c_int,
    pub local_port: u16,
    /// This is 0 for a listener.
    pub peer_port: u16,
}

/// The fields that macOS has of Linux's `Stat`, under the same names.
#[derive(Clone)]
pub struct Stat {
    pub pid: c_int,
    pub ppid: c_int,
    pub pgrp: c_int,
    pub starttime: u64,
    /// `T` if the process is stopped, `Z` if it has ended, and otherwise `R`.
    pub state: char,
}

pub fn pids() -> Vec<c_int> {
    let mut pids: Vec<c_int> = vec![0; 1 << 15];
    // SAFETY: it writes no more than the length it is given.
    let count = unsafe { libc::proc_listallpids(pids.as_mut_ptr().cast(), size_of_val(&pids[..]) as c_int) };
    pids.truncate(count.max(0) as usize);
    pids
}

pub fn sockets() -> impl Iterator<Item = ProcessSocket> {
    pids().into_iter().flat_map(|pid| descriptors(pid).filter_map(move |descriptor| socket(pid, descriptor)))
}

fn descriptors(pid: c_int) -> impl Iterator<Item = c_int> {
    let list = |all: &mut [libc::proc_fdinfo]| {
        let buffer = if all.is_empty() { std::ptr::null_mut() } else { all.as_mut_ptr().cast() };
        // SAFETY: it writes no more than the length it is given. With no buffer, it says how much it needs.
        let bytes = unsafe { libc::proc_pidinfo(pid, libc::PROC_PIDLISTFDS, 0, buffer, size_of_val(all) as c_int) };
        bytes.max(0) as usize / size_of::<libc::proc_fdinfo>()
    };
    let mut all = vec![libc::proc_fdinfo { proc_fd: 0, proc_fdtype: 0 }; list(&mut [])];
    let count = list(&mut all);
    let sockets = all.into_iter().take(count).filter(|entry| entry.proc_fdtype == libc::PROX_FDTYPE_SOCKET as u32);
    sockets.map(|entry| entry.proc_fd)
}

fn socket(pid: c_int, descriptor: c_int) -> Option<ProcessSocket> {
    // SAFETY: all zeros is a value of this struct, and the call writes no more than its size.
    let info = unsafe {
        let (mut info, size): (SocketInfo, c_int) = (std::mem::zeroed(), size_of::<SocketInfo>() as c_int);
        (libc::proc_pidfdinfo(pid, descriptor, PROC_PIDFDSOCKETINFO, (&raw mut info).cast(), size) > 0)
            .then_some(info)?
    };
    let port = |field: c_int| u16::from_be(field as u16);
    (info.kind == SOCKINFO_TCP).then(|| ProcessSocket {
        pid,
        local_port: port(info.local_port),
        peer_port: port(info.peer_port),
    })
}

pub fn working_directory(pid: c_int) -> Option<PathBuf> {
    // SAFETY: all zeros is a value of this struct, and the call writes no more than its size.
    let info = unsafe {
        let (mut info, size) = (std::mem::zeroed::<libc::proc_vnodepathinfo>(), size_of::<libc::proc_vnodepathinfo>());
        (libc::proc_pidinfo(pid, libc::PROC_PIDVNODEPATHINFO, 0, (&raw mut info).cast(), size as c_int) > 0)
            .then_some(info)?
    };
    let path = info.pvi_cdir.vip_path.as_flattened().iter().map(|&byte| byte as u8).take_while(|&byte| byte != 0);
    Some(OsStr::from_bytes(&path.collect::<Vec<u8>>()).into())
}

pub fn program(pid: c_int) -> Option<PathBuf> {
    let mut path = vec![0_u8; libc::PROC_PIDPATHINFO_MAXSIZE as usize];
    // SAFETY: it writes no more than the length it is given.
    let length = unsafe { libc::proc_pidpath(pid, path.as_mut_ptr().cast(), path.len() as u32) };
    (length > 0).then(|| OsStr::from_bytes(&path[..length as usize]).into())
}

pub fn name_of(pid: u32) -> Option<String> {
    let mut name = [0_u8; 64];
    // SAFETY: it writes no more than the length it is given.
    let length = unsafe { libc::proc_name(pid as i32, name.as_mut_ptr().cast(), name.len() as u32) };
    (length > 0).then(|| String::from_utf8_lossy(&name[..length as usize]).into_owned())
}

pub fn stat(pid: c_int) -> Option<Stat> {
    // SAFETY: all zeros is a value of this struct, and the call writes no more than its size.
    let info = unsafe {
        let (mut info, size) = (std::mem::zeroed::<libc::proc_bsdinfo>(), size_of::<libc::proc_bsdinfo>());
        (libc::proc_pidinfo(pid, libc::PROC_PIDTBSDINFO, 0, (&raw mut info).cast(), size as c_int) > 0)
            .then_some(info)?
    };
    let state = match info.pbi_status {
        libc::SSTOP => 'T',
        libc::SZOMB => 'Z',
        _ => 'R',
    };
    let starttime = info.pbi_start_tvsec * 1_000_000 + info.pbi_start_tvusec;
    Some(Stat { pid, ppid: info.pbi_ppid as c_int, pgrp: info.pbi_pgid as c_int, starttime, state })
}

pub fn arguments(pid: c_int) -> Option<Vec<String>> {
    let (count, words) = start_words(pid)?;
    Some(words[..count].iter().map(|word| String::from_utf8_lossy(word).trim_end_matches('\0').into()).collect())
}

/// The process's variables as `NAME=value`, each ended by a NUL.
pub fn assignments(pid: c_int) -> Option<Vec<u8>> {
    start_words(pid).map(|(count, words)| words[count..].concat())
}

/// The count of the process's arguments, and the arguments followed by its variables. Ahead of them the kernel gives
/// that count, and the program's path with its padding.
fn start_words(pid: c_int) -> Option<(usize, Vec<Vec<u8>>)> {
    let (mut name, mut all) = ([libc::CTL_KERN, libc::KERN_PROCARGS2, pid], vec![0_u8; 1 << 20]);
    let mut length = all.len();
    // SAFETY: it writes no more than the length it is given.
    let outcome = unsafe {
        libc::sysctl(name.as_mut_ptr(), 3, all.as_mut_ptr().cast(), &raw mut length, std::ptr::null_mut(), 0)
    };
    if outcome != 0 {
        return None;
    }
    let (count, rest) = all.get(..length)?.split_first_chunk()?;
    let words = rest.split_inclusive(|&byte| byte == 0).skip(1).skip_while(|word| *word == [0]);
    let words: Vec<Vec<u8>> = words.map(Vec::from).collect();
    Some((words.len().min(c_int::from_ne_bytes(*count) as usize), words))
}
