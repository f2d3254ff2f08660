//! Starts the command, as the caller's shell would have.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ffi::{CString, OsStr};
use std::io;
use std::os::fd::{OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::process::{Pid, WaitOptions, setpgid, waitpid};

use super::pty::Pty;
use crate::common::model::invocation::inode;
use crate::common::proto::{Command, Descriptor, End, Refusal, Relay};
use crate::common::sys::process::{self, Launch};
use crate::common::sys::{descriptors, signals};

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

/// The command leads a process group of its own, with the pid that this returns.
pub fn spawn(command: &Command, relay: &mut Relay, pty: Option<&Pty>) -> Result<Pid, Refusal> {
    let given = open_descriptors(command, relay, pty)?;
    let launch = Launch::new(&words(&command.argv), &words(&command.environment))?;
    let candidates = process::c_strings(&candidates(command))?;
    let start = || prepare(command, &given, pty).err().unwrap_or_else(|| exec(&launch, &candidates));
    // Our copies of the descriptors close on return, or a reader would never see end of file.
    match signals::with_all_blocked(|| process::vfork(&start))? {
        (pid, None) => Ok(pid),
        (pid, Some(refusal)) => {
            let _ = waitpid(Some(pid), WaitOptions::empty());
            Err(refusal)
        }
    }
}

fn open_descriptors(command: &Command, relay: &mut Relay, pty: Option<&Pty>) -> io::Result<Vec<(RawFd, OwnedFd)>> {
    let mut passed = relay.link.take_descriptors().into_iter();
    let mut outputs: BTreeMap<u32, OwnedFd> = BTreeMap::new();
    let missing = || io::Error::other("a descriptor did not arrive");
    let mut open = |descriptor: Descriptor| match descriptor {
        Descriptor::Passed => passed.next().ok_or_else(missing),
        Descriptor::Terminal => pty.ok_or_else(missing)?.for_command(),
        Descriptor::Null => descriptors::null(),
        Descriptor::Input(channel) => {
            let (reader, writer) = io::pipe()?;
            relay.add_sink(channel, End::private(writer)?);
            Ok(reader.into())
        }
        Descriptor::Output(channel) => match outputs.entry(channel) {
            Entry::Occupied(writer) => writer.get().try_clone(),
            Entry::Vacant(place) => {
                let (reader, writer) = io::pipe()?;
                relay.add_source(channel, End::private(reader)?);
                place.insert(writer.into()).try_clone()
            }
        },
    };
    command.descriptors.iter().map(|&(number, descriptor)| Ok((number, open(descriptor)?))).collect()
}

fn prepare(command: &Command, given: &[(RawFd, OwnedFd)], pty: Option<&Pty>) -> Result<(), Refusal> {
    setpgid(None, None).map_err(io::Error::from)?;
    #[cfg(target_os = "linux")]
    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL)).map_err(io::Error::from)?;
    if let Some(pty) = pty.filter(|pty| pty.in_foreground) {
        pty.give_to(rustix::process::getpid());
    }
    let entered = std::env::set_current_dir(OsStr::from_bytes(&command.directory));
    if entered.is_err() || command.directory_inode.is_some_and(|wanted| inode(Path::new(".")) != Some(wanted)) {
        return Err(Refusal::Directory);
    }
    descriptors::arrange(given)?;
    command.limits.adopt();
    command.signals.adopt();
    Ok(())
}

fn words(list: &[Vec<u8>]) -> Vec<&OsStr> {
    list.iter().map(|word| OsStr::from_bytes(word)).collect()
}

/// The name in each directory of the command's own PATH, unless it is a path.
fn candidates(command: &Command) -> Vec<PathBuf> {
    let Some(name) = command.argv.first().filter(|name| !name.is_empty()) else { return Vec::new() };
    if name.contains(&b'/') {
        return vec![OsStr::from_bytes(name).into()];
    }
    let path = command.environment.iter().find_map(|entry| entry.strip_prefix(b"PATH=")).unwrap_or_default();
    let directories = std::env::split_paths(OsStr::from_bytes(path));
    directories.map(|directory| Path::new(".").join(directory).join(OsStr::from_bytes(name))).collect()
}

fn exec(launch: &Launch, candidates: &[CString]) -> Refusal {
    // Looking before each try would cost a walk of its path, so only a failure is looked into.
    candidates.iter().for_each(|candidate| drop(launch.exec(candidate)));
    let programs = candidates.iter().map(|candidate| (candidate, Path::new(OsStr::from_bytes(candidate.as_bytes()))));
    let mut present = programs.filter(|(_, path)| path.is_file() || candidates.len() == 1 && path.exists());
    present.next().map_or(Refusal::NotFound, |(candidate, path)| {
        let cause = process::why_not_run(&launch.exec(candidate));
        Refusal::NotRunnable(format!("{}: {cause}", path.display()))
    })
}
