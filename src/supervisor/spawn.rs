//! Starts the command, as the caller's shell would have.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ffi::OsStr;
use std::io;
use std::os::fd::{OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::process::{Pid, WaitOptions, setpgid, waitpid};

use super::pty::Pty;
use crate::invocation::inode;
use crate::sys::{descriptors, process, signals};
use crate::wire::{Command, Descriptor, End, Refusal, Relay};

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

/// The command leads a process group of its own, with the pid that this returns.
pub fn spawn(command: &Command, relay: &mut Relay, pty: Option<&Pty>) -> Result<Pid, Refusal> {
    let given = open_descriptors(command, relay, pty)?;
    let start = || prepare(command, &given, pty).err().unwrap_or_else(|| exec(command));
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

/// Tries each directory of the command's own PATH, as execvp does.
fn exec(command: &Command) -> Refusal {
    let words = |list: &'_ [Vec<u8>]| list.iter().map(|word| OsStr::from_bytes(word).to_owned()).collect::<Vec<_>>();
    let (argv, environment) = (words(&command.argv), words(&command.environment));
    let Some(name) = argv.first().filter(|name| !name.is_empty()) else { return Refusal::NotFound };
    let has_slash = name.as_bytes().contains(&b'/');
    let path = command.environment.iter().find_map(|entry| entry.strip_prefix(b"PATH=")).unwrap_or_default();
    let candidates: Vec<PathBuf> = match has_slash {
        true => vec![name.into()],
        false => std::env::split_paths(OsStr::from_bytes(path))
            .map(|directory| Path::new(".").join(directory).join(name))
            .collect(),
    };
    let errors: Vec<io::Error> =
        candidates.iter().map(|candidate| process::exec(candidate, &argv, &environment)).collect();
    let is_there = |(candidate, _): &(&PathBuf, io::Error)| candidate.is_file() || has_slash && candidate.exists();
    candidates.iter().zip(errors).find(is_there).map_or(Refusal::NotFound, |(program, error)| {
        Refusal::NotRunnable(format!("{}: {}", program.display(), process::why_not_run(&error)))
    })
}
