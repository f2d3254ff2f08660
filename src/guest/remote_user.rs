//! Makes the files of a dev container's remote user the caller's. These jobs run as root.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::io::{self, PipeWriter, Read, Write};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{MetadataExt, lchown};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant, SystemTime};

use rustix::process::{Pid, WaitOptions, getpid, set_child_subreaper, setsid, wait};

use super::writes;
use crate::common::model::remote_user::{HANDED_OVER, OwnerChange};
use crate::common::sys::{descriptors, process};

/// The shortest pause between two passes over the files while a command runs.
const MIN_PAUSE: Duration = Duration::from_secs(2);

/// Changes the owner of the image's files, once for each container. `request` is in JSON.
pub fn hand_over(request: &str) -> io::Result<()> {
    let change: OwnerChange = serde_json::from_str(request)?;
    let mut outcome = Ok(());
    if !Path::new(HANDED_OVER).exists() {
        // The host takes a long silence for a failure.
        outcome = change_trees(&change, SystemTime::UNIX_EPOCH, || drop(io::stderr().write_all(b".")));
    }
    for directory in change.directories.iter().filter(|path| path.symlink_metadata().is_ok_and(|it| it.uid() == 0)) {
        outcome = outcome.and(lchown(directory, Some(change.to.0), Some(change.to.1)));
    }
    // A service's own command waits for this file, so it is written after a failure too.
    fs::write(HANDED_OVER, "").and(outcome)
}

/// Runs a command, and changes the owner of what it writes. Returns its exit code once its files are the caller's. A
/// child goes on with that for as long as anything runs that the command started.
pub fn run_and_hand_over(request: &str, argv: &[OsString]) -> io::Result<u8> {
    let change: OwnerChange = serde_json::from_str(request)?;
    let (mut reader, writer) = io::pipe()?;
    process::fork(move || follow(&change, argv, writer).is_err().into())?;
    let mut code = [0];
    reader.read_exact(&mut code).map(|()| code[0])
}

fn follow(change: &OwnerChange, argv: &[OsString], mut code: PipeWriter) -> io::Result<()> {
    let since = writes::now();
    set_child_subreaper(Some(getpid()))?;
    let command = match Command::new(&argv[0]).args(&argv[1..]).spawn() {
        Ok(child) => Pid::from_child(&child),
        Err(error) => {
            eprintln!("dual: cannot run {}: {error}", argv[0].display());
            return code.write_all(&[127]);
        }
    };
    // This process must outlive a signal to the command's group, and must not keep the command's output open.
    setsid()?;
    let null = descriptors::null()?;
    rustix::stdio::dup2_stdout(&null).and_then(|()| rustix::stdio::dup2_stderr(&null))?;
    let pass = || {
        let started = Instant::now();
        // A file system that has no owners, such as a virtual machine's shared folder, may refuse.
        let _ = change_trees(change, since, || {});
        // The passes take about a hundredth of a core.
        Instant::now() + MIN_PAUSE.max(started.elapsed() * 100)
    };
    let mut next = Instant::now() + MIN_PAUSE;
    let mut is_passed = false;
    while let Ok(ended) = wait(WaitOptions::NOHANG) {
        match ended {
            Some((pid, status)) if pid == command => {
                (next, is_passed) = (pass(), true);
                let number = status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal));
                // The parent has gone if the command was interrupted.
                let _ = code.write_all(&[number.unwrap_or(1) as u8]);
            }
            Some(_) => is_passed = false,
            None if Instant::now() > next => next = pass(),
            None => std::thread::sleep(Duration::from_millis(50)),
        }
    }
    if !is_passed {
        pass();
    }
    Ok(())
}

/// Changes the files whose ctime is `since` or later. It goes on after an error, and returns the first.
fn change_trees(change: &OwnerChange, since: SystemTime, on_progress: impl Fn()) -> io::Result<()> {
    let mount_points = mount_points(&fs::read("/proc/self/mountinfo")?);
    let (uid, gid) = change.to;
    let is_writable = |top: &&PathBuf| top.metadata().is_ok_and(|top| top.uid() == uid || top.mode() & 0o002 != 0);
    let tops = change.trees.iter().chain(change.writable_trees.iter().filter(is_writable));
    let mut rest: Vec<PathBuf> = tops.filter_map(|top| top.canonicalize().ok()).collect();
    let is_due = |file: &Metadata| {
        let changed = SystemTime::UNIX_EPOCH + Duration::new(file.ctime().unsigned_abs(), file.ctime_nsec() as u32);
        changed >= since
    };
    let (mut outcome, mut count) = (Ok(()), 0);
    while let Some(path) = rest.pop() {
        let mut visit = || {
            let file = path.symlink_metadata()?;
            let new_uid = (file.uid() == change.from_uid && file.uid() != uid).then_some(uid);
            let new_gid = (Some(file.gid()) == change.from_gid && file.gid() != gid).then_some(gid);
            if file.is_dir() {
                let children = path.read_dir()?.flatten().map(|entry| entry.path());
                rest.extend(children.filter(|child| !mount_points.contains(child)));
            }
            let is_theirs = new_uid.is_some() || new_gid.is_some() && change.from_uid != 0;
            if is_theirs && is_due(&file) { lchown(&path, new_uid, new_gid) } else { Ok(()) }
        };
        match visit() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            visited => outcome = outcome.and(visited),
        }
        count += 1;
        if count % 500 == 0 {
            on_progress();
        }
    }
    outcome
}

/// Device numbers cannot tell the mounts apart, because a bind mount may be of the file system that holds the image.
fn mount_points(mountinfo: &[u8]) -> HashSet<PathBuf> {
    let unescape = |written: &[u8]| {
        let mut pieces = written.split(|&byte| byte == b'\\');
        let mut path = pieces.next().unwrap_or_default().to_vec();
        for (octal, text) in pieces.filter_map(|piece| piece.split_at_checked(3)) {
            path.push(octal.iter().fold(0, |byte: u8, digit| byte << 3 | digit & 7));
            path.extend(text);
        }
        PathBuf::from(OsString::from_vec(path))
    };
    let lines = mountinfo.split(|&byte| byte == b'\n');
    lines.filter_map(|line| line.split(|&byte| byte == b' ').nth(4)).map(unescape).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_mount_point_is_read_whatever_its_name() {
        let found = super::mount_points(b"1 0 8:1 / / rw - ext4 a rw\n2 1 8:1 /x /my\\040code\\134s rw - ext4 a rw\n");
        assert_eq!(found, ["/", "/my code\\s"].map(Into::into).into());
    }
}
