//! How each of the caller's descriptors reaches the command.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};

use rustix::fs::{FileType, OFlags, Stat, fcntl_getfl, fstat, stat};

use super::job_server::JobServer;
use super::keyboard::Keyboard;
use super::{RemoteCommand, Streams};
use crate::common::proto::{Descriptor, End, Reading, Relay, channel_of};
use crate::common::sys::descriptors::Inherited;

#[derive(Default)]
pub struct Plan {
    pub descriptors: Vec<(RawFd, Descriptor)>,
    pub passed: Vec<Inherited>,
    pub keyboard: Option<Keyboard>,
    /// The command's `MAKEFLAGS`, if the job server gets new descriptor numbers on the other side.
    pub make_flags: Option<String>,
    sources: Vec<(u32, End, Reading)>,
    sinks: Vec<(u32, End)>,
    /// Each output's device and inode.
    outputs: Vec<((u64, u64), Descriptor)>,
    /// The descriptors that the caller releases once the command has started.
    spare: Vec<Inherited>,
}

impl Plan {
    pub fn new(request: &RemoteCommand) -> io::Result<Self> {
        let mut plan = Self::default();
        let given: Vec<(RawFd, Inherited)> = match request.streams {
            Streams::ToStderr => {
                plan.descriptors.push((0, Descriptor::Null));
                vec![(1, Inherited::STDERR), (2, Inherited::STDERR)]
            }
            Streams::Callers => {
                let inherited = Inherited::all();
                plan.keyboard = Keyboard::find(&inherited, request);
                inherited.into_iter().map(|descriptor| (descriptor.number(), descriptor)).collect()
            }
        };
        if !request.passes_descriptors
            && let Some(server) = JobServer::find(&request.environment, &given)
        {
            plan.relay_tokens(server)?;
        }
        for (number, descriptor) in given {
            if plan.descriptors.iter().any(|(planned, _)| *planned == number) {
                continue;
            }
            let way = if plan.keyboard.as_ref().is_some_and(|keyboard| keyboard.is(descriptor.as_fd())) {
                Descriptor::Terminal
            } else if request.passes_descriptors {
                plan.passed.push(descriptor);
                Descriptor::Passed
            } else {
                plan.relay(number, descriptor.as_fd(), request)?
            };
            plan.descriptors.push((number, way));
            // dual may still have something to say on stderr.
            if descriptor != Inherited::STDERR && way != Descriptor::Terminal {
                plan.spare.push(descriptor);
            }
        }
        Ok(plan)
    }

    fn relay_tokens(&mut self, server: JobServer) -> io::Result<()> {
        let end = |descriptor: &OwnedFd| End::shared(descriptor.as_fd());
        let (takes, gives) = (channel_of(server.numbers.0), channel_of(server.numbers.1));
        self.sources.push((takes, end(&server.reader)?, Reading::tokens(end(&server.writer)?)));
        self.sinks.push((gives, end(&server.writer)?));
        self.descriptors
            .extend([(server.numbers.0, Descriptor::Input(takes)), (server.numbers.1, Descriptor::Output(gives))]);
        self.make_flags = server.make_flags;
        Ok(())
    }

    fn relay(&mut self, number: RawFd, descriptor: BorrowedFd<'_>, request: &RemoteCommand) -> io::Result<Descriptor> {
        let (file, flags) = (fstat(descriptor)?, fcntl_getfl(descriptor)?);
        let kind = FileType::from_raw_mode(file.st_mode);
        if kind == FileType::CharacterDevice && stat("/dev/null").is_ok_and(|null| null.st_rdev == file.st_rdev) {
            return Ok(Descriptor::Null);
        }
        let (access, can_peek) = (flags & OFlags::RWMODE, End::can_peek(descriptor));
        // A descriptor that cannot be peeked at must be read ahead. That is done only if the descriptor is surely meant
        // for the command, because it may be the calling script's own.
        let is_meant = || {
            number == 0
                || request.argv.iter().any(|word| word.as_encoded_bytes().ends_with(format!("/fd/{number}").as_bytes()))
        };
        let reads = !matches!(number, 1 | 2)
            && access != OFlags::WRONLY
            && kind != FileType::Directory
            && (can_peek || is_meant());
        let writes = number != 0 && access != OFlags::RDONLY && (number <= 2 || kind != FileType::Socket || can_peek);

        let channel = channel_of(number);
        if reads && !(writes && flags.contains(OFlags::APPEND)) {
            let reading = if can_peek { Reading::offers(writes) } else { Reading::Ahead };
            self.sources.push((channel, End::shared(descriptor)?, reading));
            if writes {
                self.sinks.push((channel, End::shared(descriptor)?));
            }
            let is_ipc = request.environment.get("NODE_CHANNEL_FD").is_some_and(|named| *named == *number.to_string());
            return Ok(if writes { Descriptor::Socket { channel, is_ipc } } else { Descriptor::Input(channel) });
        }
        if writes { self.output(channel, descriptor, &file) } else { Ok(Descriptor::Unusable) }
    }

    /// Descriptors for the same file share a pipe, which keeps their output in order.
    fn output(&mut self, channel: u32, descriptor: BorrowedFd<'_>, file: &Stat) -> io::Result<Descriptor> {
        let identity = (file.st_dev as _, file.st_ino as _);
        if let Some((_, earlier)) = self.outputs.iter().find(|(other, _)| *other == identity) {
            return Ok(*earlier);
        }
        self.sinks.push((channel, End::shared(descriptor)?));
        self.outputs.push((identity, Descriptor::Output(channel)));
        Ok(Descriptor::Output(channel))
    }

    /// Starts relaying. Call this only once the command has started, because until then another program may have to
    /// read the input.
    pub fn connect(&mut self, relay: &mut Relay) -> io::Result<()> {
        self.sources.drain(..).for_each(|(channel, end, reading)| relay.add_source(channel, end, reading));
        self.sinks.drain(..).for_each(|(channel, end)| relay.add_sink(channel, end));
        for (_, descriptor) in &self.descriptors {
            if let Descriptor::Socket { channel, is_ipc: true } = descriptor {
                relay.take_reset_for_end(*channel);
            }
        }
        if let Some(keyboard) = &self.keyboard {
            keyboard.connect(relay)?;
        }
        // Close our copies, or a reader never sees the command close its own.
        Inherited::release(self.spare.drain(..));
        Ok(())
    }
}
