//! Finds the synced files that a process has open for writing.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::watcher::Event;
use super::{Name, database};
use crate::common::sys::processes;

/// An answer is used for this long, or for a few times as long as the search took, so that a round with many files
/// does not spend its time searching.
const MIN_LIFETIME: Duration = Duration::from_millis(5);

pub struct Writers {
    roots: Vec<Name>,
    open: BTreeSet<Name>,
    valid_until: Option<Instant>,
    /// The files that were written and have not been closed since. That is the only sign of a writer whose descriptors
    /// cannot be listed, such as root's. `truncate` leaves the same sign, so it counts only while such a process runs.
    unclosed: BTreeSet<Name>,
}

impl Writers {
    pub fn new(roots: Vec<Name>) -> Self {
        Self { roots, open: BTreeSet::new(), valid_until: None, unclosed: BTreeSet::new() }
    }

    pub(super) fn note(&mut self, event: &Event) {
        match event {
            Event::Written(name) => drop(self.unclosed.insert(name.clone())),
            Event::Closed(name) | Event::Replaced(name) => drop(self.unclosed.remove(name)),
            Event::Overflow => self.unclosed.clear(),
            Event::Changed(_) => {}
        }
    }

    /// Drops the cached answer, so that the next question searches again.
    pub fn forget(&mut self) {
        self.valid_until = None;
    }

    pub fn has_open(&mut self, name: &Name) -> bool {
        self.open().contains(name)
    }

    /// Whether a writer would lose something if this were replaced, moved or deleted.
    pub fn is_in_use(&mut self, name: &Name) -> bool {
        let open = self.open();
        open.contains(name)
            || open.range(name.below()).next().is_some()
            || database::of_companion(name).is_some_and(|database| open.contains(&database))
    }

    fn open(&mut self) -> &BTreeSet<Name> {
        let started = Instant::now();
        if self.valid_until.is_none_or(|until| until < started) {
            self.open = search(&self.roots);
            if !self.unclosed.is_subset(&self.open) && has_hidden_process() {
                self.open.extend(self.unclosed.iter().cloned());
            }
            self.valid_until = Some(Instant::now() + MIN_LIFETIME.max(started.elapsed() * 4));
        }
        &self.open
    }
}

/// Whether a process runs whose descriptors this user may not list. A container's init does not count.
fn has_hidden_process() -> bool {
    processes::all().filter(|process| process.state != 'Z').any(|process| {
        let listed = std::fs::read_dir(format!("/proc/{}/fd", process.pid));
        listed.is_err_and(|error| error.kind() == std::io::ErrorKind::PermissionDenied)
    })
}

/// The path's name, if it lies in one of the roots.
pub fn within(path: &std::path::Path, roots: &[Name]) -> Option<Name> {
    Name::of(path).ok().filter(|name| roots.iter().any(|root| name.relative_to(root).is_some()))
}

#[cfg(linux)]
fn search(roots: &[Name]) -> BTreeSet<Name> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    pids.flat_map(|pid| of_process(pid, roots)).collect()
}

/// The files in the roots that one process can write. A process may end at any moment, so errors mean "none".
#[cfg(linux)]
pub fn of_process(pid: i32, roots: &[Name]) -> Vec<Name> {
    use std::os::unix::ffi::OsStrExt;
    use std::os::unix::fs::MetadataExt;

    use crate::common::model::invocation::inode;

    let mut names = Vec::new();
    for link in std::fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten() {
        let Some(name) = link.path().read_link().ok().and_then(|path| within(&path, roots)) else { continue };
        // The link has the owner's write bit if the descriptor is open for writing.
        let is_writable = link.metadata().is_ok_and(|link| link.mode() & 0o200 != 0);
        // A process in a container may have another file at the same path.
        if is_writable && inode(&link.path()) == inode(name.path()) {
            names.push(name);
        }
    }
    // A shared mapping can be written after its descriptor is closed. The list of mappings is slow to read, so it is
    // read only for processes that work in the synced directories.
    if processes::working_directory(pid).is_some_and(|directory| within(&directory, roots).is_some()) {
        let mappings = std::fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
        names.extend(mappings.split(|&byte| byte == b'\n').filter_map(|line| {
            let fields: Vec<&[u8]> = line.splitn(6, |&byte| byte == b' ').collect();
            let [_, [_, b'w', _, b's'], _, _, number, path] = fields[..] else { return None };
            let name = within(std::ffi::OsStr::from_bytes(path.trim_ascii_start()).as_ref(), roots)?;
            let (_, actual) = inode(name.path())?;
            (actual.to_string().as_bytes() == number).then_some(name)
        }));
    }
    names
}

/// macOS has no /proc, and always has lsof.
#[cfg(not(linux))]
fn search(roots: &[Name]) -> BTreeSet<Name> {
    use crate::common::model::logs::OrLog;

    let program = if cfg!(target_os = "macos") { "/usr/sbin/lsof" } else { "/usr/bin/lsof" };
    let mut lsof = std::process::Command::new(program);
    lsof.args(["-b", "-n", "-P", "-w", "-F", "fan", "-u", &rustix::process::getuid().as_raw().to_string()]);
    let listed = lsof.env("LC_ALL", "en_US.UTF-8").output().or_log("list the open files");
    read_lsof(&listed.map(|listed| listed.stdout).unwrap_or_default(), roots)
}

/// Each line is a field, and starts with its letter: `f` begins a descriptor, `a` is its access, and `n` its path.
#[cfg(any(test, not(linux)))]
fn read_lsof(listing: &[u8], roots: &[Name]) -> BTreeSet<Name> {
    use std::os::unix::ffi::OsStrExt;

    let (mut names, mut is_writable) = (BTreeSet::new(), false);
    for line in listing.split(|&byte| byte == b'\n') {
        match line {
            [b'f' | b'p', ..] => is_writable = false,
            [b'a', b'w' | b'u'] => is_writable = true,
            [b'n', path @ ..] if is_writable => names.extend(within(std::ffi::OsStr::from_bytes(path).as_ref(), roots)),
            _ => {}
        }
    }
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_lsof_lists_as_writable_in_a_root_counts() {
        let name = |path: &str| Name::of(path.as_ref()).unwrap();
        let listing = b"p7\nfcwd\na \nn/w\nf3\nar\nn/w/read\nf4\naw\nn/w/a log\nf5\nau\nn/w/db\nf6\nau\nn/x/db\np8\nftxt\nn/w/b\n";
        assert_eq!(read_lsof(listing, &[name("/w")]), [name("/w/a log"), name("/w/db")].into());
    }
}
