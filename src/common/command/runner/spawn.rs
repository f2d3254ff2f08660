//! Turns a request into a process: opens its descriptors, and finds its program.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ffi::OsStr;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use rustix::process::Pid;

use super::pty::Pty;
use crate::common::proto::{Command, Descriptor, End, Reading, Refusal, Relay};
use crate::common::sys::descriptors;
use crate::common::sys::process::{self, Forker, Launch};
use crate::common::sys::spawn::{Filter, NetworkCalls, Spawn};

/// Starts the command as the leader of a new process group, and returns its pid.
pub fn spawn(
    command: &Command,
    program: Option<&Path>,
    relay: &mut Relay,
    pty: Option<&Pty>,
    monitor: Option<(BorrowedFd<'_>, NetworkCalls)>,
    forker: &Forker,
) -> Result<Pid, Refusal> {
    let spawn = Spawn {
        descriptors: open_descriptors(command, relay, pty)?,
        launch: Launch::new(&words(&command.argv), &words(&command.environment))?,
        programs: process::c_strings(&program.map_or_else(|| candidates(command), |program| vec![program.into()]))?,
        directory: OsStr::from_bytes(&command.directory).as_ref(),
        directory_inode: command.directory_inode,
        foreground: pty.and_then(Pty::foreground),
        filter: monitor.map(|(socket, network)| Filter { socket, network, pids: &command.visible_pids }),
        limits: &command.limits,
        signals: &command.signals,
    };
    spawn.start(forker)
}

fn open_descriptors(command: &Command, relay: &mut Relay, pty: Option<&Pty>) -> io::Result<Vec<(RawFd, OwnedFd)>> {
    let mut passed = relay.framed.take_descriptors().into_iter();
    let mut outputs: BTreeMap<u32, OwnedFd> = BTreeMap::new();
    let missing = || io::Error::other("a descriptor did not arrive");
    let mut open = |descriptor: Descriptor| match descriptor {
        Descriptor::Passed => passed.next().ok_or_else(missing),
        Descriptor::Terminal => pty.ok_or_else(missing)?.for_command(),
        Descriptor::Null => descriptors::null(),
        Descriptor::Unusable => descriptors::unusable(),
        Descriptor::Socket { channel, .. } => {
            let (ours, theirs) = UnixStream::pair()?;
            relay.answer(channel, Ok(ours));
            Ok(theirs.into())
        }
        Descriptor::Input(channel) => Ok(relay.add_input(channel)?.into()),
        Descriptor::Output(channel) => match outputs.entry(channel) {
            Entry::Occupied(writer) => writer.get().try_clone(),
            Entry::Vacant(place) => {
                let (reader, writer) = io::pipe()?;
                relay.add_source(channel, End::private(reader)?, Reading::Ahead);
                place.insert(writer.into()).try_clone()
            }
        },
    };
    command.descriptors.iter().map(|&(number, descriptor)| Ok((number, open(descriptor)?))).collect()
}

fn words(list: &[Vec<u8>]) -> Vec<&OsStr> {
    list.iter().map(|word| OsStr::from_bytes(word)).collect()
}

/// The paths to try for the program: its name in each directory of the command's own PATH, unless the name is a path
/// already.
fn candidates(command: &Command) -> Vec<PathBuf> {
    let Some(name) = command.argv.first().filter(|name| !name.is_empty()) else { return Vec::new() };
    if name.contains(&b'/') {
        return vec![OsStr::from_bytes(name).into()];
    }
    let path = command.environment.iter().find_map(|entry| entry.strip_prefix(b"PATH=")).unwrap_or_default();
    let directories = std::env::split_paths(OsStr::from_bytes(path));
    directories.map(|directory| Path::new(".").join(directory).join(OsStr::from_bytes(name))).collect()
}
