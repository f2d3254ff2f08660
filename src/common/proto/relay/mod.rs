//! Carries a command's streams over its one socket. Each stream is a channel with its own flow control, which reads a
//! source on one side and writes a sink on the other. The socket itself is always read, so a stalled channel delays
//! neither another channel nor a signal.

mod end;
mod offers;
mod sink;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

pub use end::End;
pub use offers::Reading;
use rustix::io::Errno;
use serde::Serialize;
use serde::de::DeserializeOwned;

use self::end::{Kind, ReadError};
use self::sink::Sink;
use super::frames::{self, Frame, Framed};
use super::message::{FIRST_CONNECTION, Fault, Flow, TERMINAL, ToCaller};
use crate::common::sys::descriptors::{self, Holder};
use crate::common::sys::poll::{self, Interest};

/// How many bytes may be in flight on one channel. This bounds the memory that a stalled reader costs.
const WINDOW: usize = 1 << 20;
const CHUNK: usize = 256 << 10;
const WIDE_PIPE: usize = 512 << 10;
/// The most that a wide pipe can hold. Each of its slots takes up to eight pages when it is filled by a splice from a
/// socket.
const PIPE_CAPACITY: usize = 8 * WIDE_PIPE;

/// Pipes are widened only after a command has moved this many bytes, because their size counts against a limit that all
/// of the user's pipes share.
const WIDEN_AFTER: usize = 8 << 20;

pub struct Relay {
    pub framed: Framed,
    sources: BTreeMap<u32, Source>,
    sinks: BTreeMap<u32, Sink>,
    connections: u32,
    is_held: bool,
    /// How many more bytes must move before the socket and the pipes are widened. `None` once they are.
    until_wide: Option<usize>,
    widens_pipes: bool,
    /// The pipe through which a busy relay splices other pipes' pages to the socket.
    staging: Option<(PipeReader, PipeWriter)>,
    /// The error of a failed write to one of the command's descriptors. A reader that has left does not count.
    pub lost_bytes: Option<Errno>,
    /// The first fault that either side has had.
    pub fault: Option<Fault>,
}

struct Source {
    channel: u32,
    end: End,
    reading: Reading,
    /// How many more bytes may be sent. It goes below zero when `drain` empties the pipe.
    credit: isize,
    is_paused: bool,
    takes_reset_for_end: bool,
}

fn is_descriptor(channel: u32) -> bool {
    channel != TERMINAL && channel < FIRST_CONNECTION
}

impl Relay {
    pub fn new(framed: Framed) -> Self {
        Self {
            until_wide: Some(WIDEN_AFTER),
            widens_pipes: false,
            staging: None,
            framed,
            sources: BTreeMap::new(),
            sinks: BTreeMap::new(),
            connections: 0,
            is_held: false,
            lost_bytes: None,
            fault: None,
        }
    }

    pub fn send(&mut self, message: &impl Serialize) {
        self.framed.send(message);
    }

    /// Lets a busy relay widen its pipes. Only the runner may do that, because the caller's pipes belong to others.
    pub fn widen_when_busy(&mut self) {
        self.widens_pipes = true;
    }

    /// While the relay is held, it sends only what was queued before.
    pub fn hold(&mut self, is_held: bool) {
        self.is_held = is_held;
        for channel in self.sinks.keys().copied().collect::<Vec<u32>>() {
            self.settle(channel, Ok(()));
        }
    }

    pub fn is_held(&self) -> bool {
        self.is_held
    }

    pub fn add_source(&mut self, channel: u32, end: End, reading: Reading) {
        let source =
            Source { channel, end, reading, credit: WINDOW as isize, is_paused: false, takes_reset_for_end: false };
        self.sources.insert(channel, source);
    }

    /// Treats a reset on this channel as an end of file. Node's child process lives on when its parent exits with
    /// messages unread.
    pub fn take_reset_for_end(&mut self, channel: u32) {
        self.sources.entry(channel).and_modify(|source| source.takes_reset_for_end = true);
    }

    pub fn add_sink(&mut self, channel: u32, end: End) {
        self.sinks.insert(channel, Sink::new(end));
    }

    /// Makes a pipe for one of the command's inputs, and returns the command's end.
    pub fn add_input(&mut self, channel: u32) -> io::Result<PipeReader> {
        let (reader, writer) = io::pipe()?;
        let mut sink = Sink::new(End::private(writer)?);
        if !cfg!(linux) {
            sink.reader = Some(reader.try_clone()?);
        }
        self.sinks.insert(channel, sink);
        Ok(reader)
    }

    /// Carries a connection that the runner has accepted to the caller's socket at that index.
    pub fn open(&mut self, index: u32, socket: impl Into<OwnedFd>) {
        let channel = FIRST_CONNECTION + self.connections;
        self.connections = (self.connections + 1) % FIRST_CONNECTION;
        self.send(&ToCaller::Connected { channel, index });
        self.answer(channel, Ok(socket));
    }

    /// Joins a connection to a channel, or closes the channel if there is no connection.
    pub fn answer(&mut self, channel: u32, socket: io::Result<impl Into<OwnedFd>>) {
        let ends =
            socket.map(Into::into).and_then(|socket| Ok((End::private(socket.try_clone()?)?, End::private(socket)?)));
        match ends {
            Ok((source, sink)) => {
                self.add_source(channel, source, Reading::Ahead);
                self.add_sink(channel, sink);
            }
            Err(_) => self.close(channel),
        }
    }

    pub fn close(&mut self, channel: u32) {
        self.sources.remove(&channel);
        self.sinks.remove(&channel);
        self.framed.send_flow(&Flow::EndOfFile { channel });
        self.framed.send_flow(&Flow::ReaderLeft { channel });
    }

    pub fn pause(&mut self, channel: u32, is_paused: bool) {
        if let Some(source) = self.sources.get_mut(&channel) {
            source.is_paused = is_paused;
        }
    }

    /// Closes the channels that end with the command. Those of its descriptors stay, because processes that it left
    /// running may still use them.
    pub fn end_command(&mut self) {
        self.sources
            .retain(|&channel, source| is_descriptor(channel) && !matches!(source.reading, Reading::Tokens { .. }));
        self.sinks.retain(|&channel, _| channel < FIRST_CONNECTION);
    }

    /// Whether bytes wait for a slow reader.
    pub fn has_backlog(&self) -> bool {
        self.sinks.values().any(|sink| sink.backlog() > 0)
    }

    pub fn has_channels(&self) -> bool {
        !self.sinks.is_empty() || !self.sources.is_empty()
    }

    /// Sends all that the command has written so far, with or without credit. The output then arrives ahead of the
    /// message that the command has stopped or ended.
    pub fn drain(&mut self) {
        let channels: Vec<u32> = self.sources.range(..FIRST_CONNECTION).map(|(&channel, _)| channel).collect();
        for channel in channels {
            let has_room = |source: &Source| source.credit > -(PIPE_CAPACITY as isize);
            while self.sources.get(&channel).is_some_and(has_room) && self.read(channel) {}
        }
    }

    /// The next message of those that have arrived. The bytes and `Flow` messages ahead of it are handled on the way.
    pub fn message<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        while let Some(frame) = self.framed.frame()? {
            match frame {
                Frame::Bytes(channel, bytes) => self.deliver(channel, &bytes)?,
                Frame::Flow(flow) => self.handle_flow(flow),
                Frame::Message(body) => return frames::decode(&body).map(Some),
            }
        }
        Ok(None)
    }

    fn deliver(&mut self, channel: u32, bytes: &[u8]) -> io::Result<()> {
        let Some(sink) = self.sinks.get_mut(&channel) else { return Ok(()) };
        if sink.backlog() + bytes.len() > WINDOW + PIPE_CAPACITY + CHUNK {
            return Err(io::Error::other("the other side sent more than it had credit for"));
        }
        let outcome = sink.accept(bytes);
        self.count(bytes.len());
        self.settle(channel, outcome);
        Ok(())
    }

    fn handle_flow(&mut self, flow: Flow) {
        match flow {
            Flow::Credit { channel, bytes } => {
                if let Some(source) = self.sources.get_mut(&channel) {
                    source.credit = source.credit.saturating_add_unsigned(bytes as usize).min(WINDOW as isize);
                }
            }
            Flow::EndOfFile { channel } => {
                if let Some(sink) = self.sinks.get_mut(&channel) {
                    sink.at_end_of_file = true;
                    self.settle(channel, Ok(()));
                }
            }
            // Closing our end of the pipe gives the writer its SIGPIPE.
            Flow::ReaderLeft { channel } => drop(self.sources.remove(&channel)),
            Flow::Shutdown { channel } => {
                if let Some(sink) = self.sinks.get_mut(&channel) {
                    sink.shuts_down = true;
                }
            }
            Flow::Offer { channel, bytes, is_token } => {
                if let Some(sink) = self.sinks.get_mut(&channel) {
                    let outcome = sink.offer(&bytes, is_token);
                    self.settle(channel, outcome);
                }
            }
            Flow::Taken { channel, count } => {
                if let Some(source) = self.sources.get_mut(&channel)
                    && let Err(fault) = source.take(count as usize)
                {
                    self.fail(channel, fault);
                }
            }
            Flow::Fault(fault) => drop(self.fault.get_or_insert(fault)),
            // `Framed` took the descriptors when it read this frame.
            Flow::Descriptors => {}
        }
    }

    /// Waits for the next message. The socket's end and the deadline are errors.
    pub fn receive<T: DeserializeOwned>(&mut self, timeout: Duration) -> io::Result<T> {
        let deadline = Instant::now() + timeout;
        loop {
            if let Some(message) = self.message()? {
                return Ok(message);
            }
            if self.framed.is_closed() {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            let left = deadline.checked_duration_since(Instant::now()).ok_or(io::ErrorKind::TimedOut)?;
            self.wait(&[], Some(left))?;
        }
    }

    /// Waits until a descriptor is ready, and moves the bytes that can be moved. Returns which of `others` can be read.
    pub fn wait(&mut self, others: &[BorrowedFd<'_>], timeout: Option<Duration>) -> io::Result<Vec<bool>> {
        self.framed.flush();
        let may_read = !self.is_held && self.framed.backlog() < CHUNK;
        let wants_more = |source: &Source| source.credit > 0 && !source.is_paused && source.reading.wants_more();
        // The time-outs are computed before `wants_more` is asked. Otherwise a pause could end between the two, and
        // never wake us.
        let own_timeouts = self
            .sinks
            .values()
            .filter_map(Sink::timeout)
            .chain(self.sources.values().filter_map(|source| source.reading.timeout()));
        let timeout = if self.is_held { timeout } else { own_timeouts.chain(timeout).min() };
        let sources = self.sources.iter().filter(|(_, source)| may_read && wants_more(source));
        let sinks = self.sinks.iter().filter(|(_, sink)| !self.is_held && sink.waits_for_room());
        let ends = sources
            .map(|(&channel, source)| (Some(channel), (source.end.as_fd(), Interest::Read)))
            .chain(sinks.map(|(&channel, sink)| (Some(channel), (sink.end.as_fd(), Interest::Write))))
            .chain((!self.framed.is_closed()).then(|| (None, (self.framed.as_fd(), Interest::Read))))
            .chain((self.framed.backlog() > 0).then(|| (None, (self.framed.as_fd(), Interest::Write))));
        let (channels, mut watched): (Vec<Option<u32>>, Vec<(BorrowedFd<'_>, Interest)>) = ends.unzip();
        let interests: Vec<Interest> = watched.iter().map(|(_, interest)| *interest).collect();
        watched.extend(others.iter().map(|&other| (other, Interest::Read)));

        let mut ready = poll::wait(&watched, timeout)?;
        for (index, channel) in channels.iter().enumerate().filter(|&(index, _)| ready[index]) {
            match (*channel, interests[index]) {
                (Some(channel), Interest::Read) => drop(self.read(channel)),
                (Some(channel), Interest::Write) => {
                    let outcome = self.sinks.get_mut(&channel).map_or(Ok(()), Sink::flush);
                    self.settle(channel, outcome);
                }
                (None, Interest::Read) => self.read_socket(),
                (None, Interest::Write) => {}
            }
        }
        if !self.is_held {
            self.report_offers(false);
        }
        Ok(ready.split_off(channels.len()))
    }

    fn read_socket(&mut self) {
        #[cfg(linux)]
        if self.staging.is_some() {
            if let Some((channel, count)) = self.framed.splice_to(|channel| self.sinks.get(&channel)?.open_pipe()) {
                self.sinks.entry(channel).and_modify(|sink| sink.owed += count);
                self.settle(channel, Ok(()));
            }
            return;
        }
        self.framed.fill();
    }

    /// Reads the channel's source once. Returns whether it had any bytes.
    fn read(&mut self, channel: u32) -> bool {
        let Some(source) = self.sources.get_mut(&channel) else { return false };
        let outcome = match source.reading {
            #[cfg(linux)]
            Reading::Ahead
                if source.end.kind == Kind::Pipe
                    && !self.is_held
                    && let Some(staging) = &self.staging =>
            {
                self.framed.splice_from(channel, source.end.as_fd(), staging, CHUNK).map_err(ReadError::Os)
            }
            Reading::Ahead => self.framed.send_from(channel, |buffer| source.end.read(buffer, CHUNK)),
            _ => source.next_offer().map(|offer| match &offer {
                Flow::Offer { bytes, .. } if !bytes.is_empty() => {
                    self.framed.send_flow(&offer);
                    bytes.len()
                }
                _ => 0,
            }),
        };
        match outcome {
            Ok(count @ 1..) => {
                source.credit -= if matches!(source.reading, Reading::Ahead) { count as isize } else { 0 };
                self.count(count);
                return true;
            }
            Err(ReadError::Os(Errno::AGAIN | Errno::INTR)) => {}
            Err(ReadError::Handle) if is_descriptor(channel) => self.fail(channel, Fault::Handle { channel }),
            // The command closed its socket with input unread.
            Err(ReadError::Os(Errno::CONNRESET)) if source.end.is_private && is_descriptor(channel) => {
                self.settle(channel, Err(Errno::PIPE));
                self.end_source(channel);
            }
            Err(ReadError::Os(error))
                if is_descriptor(channel) && !(error == Errno::CONNRESET && source.takes_reset_for_end) =>
            {
                self.fail(channel, Fault::Read { channel, cause: io::Error::from(error).to_string() });
            }
            // An error on a terminal means that it has hung up.
            Ok(0) | Err(_) => self.end_source(channel),
        }
        false
    }

    fn end_source(&mut self, channel: u32) {
        let Some(source) = self.sources.remove(&channel) else { return };
        if source.end.is_private && source.end.kind == Kind::Socket && !poll::has_failed(source.end.as_fd()) {
            self.framed.send_flow(&Flow::Shutdown { channel });
        }
        self.framed.send_flow(&Flow::EndOfFile { channel });
    }

    /// Ends a channel with a fault. No end of file is sent, so that the reader does not take partial input for
    /// complete.
    fn fail(&mut self, channel: u32, fault: Fault) {
        self.sources.remove(&channel);
        self.framed.send_flow(&Flow::Fault(fault.clone()));
        self.fault.get_or_insert(fault);
    }

    /// Counts the bytes that have moved, and widens the socket and the pipes once there are enough.
    fn count(&mut self, moved: usize) {
        let Some(left) = self.until_wide else { return };
        self.until_wide = left.checked_sub(moved);
        if self.until_wide.is_some() {
            return;
        }
        if self.widens_pipes {
            let sinks = self.sinks.values().filter(|sink| !sink.is_narrow).map(|sink| &sink.end);
            for end in self.sources.values().map(|source| &source.end).chain(sinks) {
                descriptors::set_pipe_size(end.as_fd(), WIDE_PIPE);
            }
        }
        if cfg!(linux)
            && let Ok((reader, writer)) = io::pipe()
        {
            descriptors::set_pipe_size(reader.as_fd(), WIDE_PIPE);
            self.staging = Some((reader, writer));
        }
        descriptors::widen_socket(self.framed.as_fd());
    }

    /// Follows each write to a sink. It closes the sink if that has failed or is finished, and otherwise credits the
    /// sender.
    fn settle(&mut self, channel: u32, outcome: Result<(), Errno>) {
        let Some(sink) = self.sinks.get_mut(&channel) else { return };
        if let Err(error) = outcome {
            if is_descriptor(channel) && !matches!(error, Errno::PIPE | Errno::CONNRESET) {
                self.lost_bytes = Some(error);
            }
            self.sinks.remove(&channel);
            self.framed.send_flow(&Flow::ReaderLeft { channel });
        } else if sink.at_end_of_file && sink.backlog() == 0 {
            if let Some(sink) = self.sinks.remove(&channel) {
                sink.finish();
            }
        } else if sink.owed >= WINDOW / 4 && !self.is_held {
            let bytes = std::mem::take(&mut sink.owed) as u32;
            self.framed.send_flow(&Flow::Credit { channel, bytes });
        }
    }
}

impl Holder for Relay {
    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        let ends = self.sources.values().map(|source| &source.end).chain(self.sinks.values().map(|sink| &sink.end));
        let staging = self.staging.iter().flat_map(|(reader, writer)| [reader.as_fd(), writer.as_fd()]);
        ends.map(AsFd::as_fd).chain([self.framed.as_fd()]).chain(staging).collect()
    }
}
