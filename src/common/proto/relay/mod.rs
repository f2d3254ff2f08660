//! Carries a command's streams over its one socket, each with its own flow control. The socket itself is always
//! read, so a stalled channel delays neither the others nor a signal.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::io::Errno;

use super::channel::{End, Sink, Source, WINDOW};
use super::frames::{Frame, Framed};
use super::{FIRST_CONNECTION, Message, TERMINAL};
use crate::common::sys::descriptors::{self, Holder};
use crate::common::sys::poll::{self, Interest};

const CHUNK: usize = 256 << 10;
/// The most that a pipe holds, unless its owner was allowed to make it larger.
const PIPE_CAPACITY: usize = 1 << 20;

/// Pipes are widened only for a command that has moved this much: their room counts against a
/// limit that all of the user's pipes share.
const WIDEN_AFTER: usize = 8 << 20;

pub struct Relay {
    pub framed: Framed,
    sources: BTreeMap<u32, Source>,
    sinks: BTreeMap<u32, Sink>,
    connections: u32,
    is_held: bool,
    /// Counts down to the widening of the pipes, where they are ours to widen.
    until_wide: Option<usize>,
    /// A descriptor of the command's failed for another reason than that its reader left.
    pub lost_bytes: Option<Errno>,
}

impl Relay {
    pub fn new(framed: Framed) -> Self {
        Self {
            until_wide: None,
            framed,
            sources: BTreeMap::new(),
            sinks: BTreeMap::new(),
            connections: 0,
            is_held: false,
            lost_bytes: None,
        }
    }

    pub fn send(&mut self, message: &Message) {
        self.framed.send(message);
    }

    /// For the side whose pipes are its own.
    pub fn widen_when_busy(&mut self) {
        self.until_wide = Some(WIDEN_AFTER);
    }

    /// While held, nothing is sent but what was queued before.
    pub fn hold(&mut self, is_held: bool) {
        self.is_held = is_held;
        for channel in self.sinks.keys().copied().collect::<Vec<u32>>() {
            self.settle(channel, Ok(()));
        }
    }

    pub fn is_held(&self) -> bool {
        self.is_held
    }

    pub fn add_source(&mut self, channel: u32, end: End) {
        self.sources.insert(channel, Source::new(end));
    }

    pub fn add_sink(&mut self, channel: u32, end: End) {
        self.sinks.insert(channel, Sink::new(end));
    }

    /// Carries a connection that was accepted here to the other side.
    pub fn open(&mut self, socket: impl Into<OwnedFd>) {
        let channel = FIRST_CONNECTION + self.connections;
        self.connections = (self.connections + 1) % FIRST_CONNECTION;
        self.send(&Message::Open { channel });
        self.answer(channel, Ok(socket));
    }

    /// Joins a connection to a channel, or closes the channel if there is no connection.
    pub fn answer(&mut self, channel: u32, socket: io::Result<impl Into<OwnedFd>>) {
        let ends =
            socket.map(Into::into).and_then(|socket| Ok((End::private(socket.try_clone()?)?, End::private(socket)?)));
        match ends {
            Ok((source, sink)) => {
                self.add_source(channel, source);
                self.add_sink(channel, sink);
            }
            Err(_) => self.close(channel),
        }
    }

    pub fn close(&mut self, channel: u32) {
        self.sources.remove(&channel);
        self.sinks.remove(&channel);
        self.send(&Message::EndOfFile { channel });
        self.send(&Message::ReaderLeft { channel });
    }

    pub fn pause(&mut self, channel: u32, is_paused: bool) {
        if let Some(source) = self.sources.get_mut(&channel) {
            source.is_paused = is_paused;
        }
    }

    /// Keeps only the command's output.
    pub fn end_input(&mut self) {
        self.sources.clear();
        self.sinks.retain(|&channel, _| channel < FIRST_CONNECTION);
    }

    /// Whether bytes wait for a slow reader.
    pub fn has_backlog(&self) -> bool {
        self.sinks.values().any(|sink| sink.backlog() > 0)
    }

    pub fn has_sinks(&self) -> bool {
        !self.sinks.is_empty()
    }

    /// Sends all that the command has written so far, with or without credit, so that it arrives
    /// ahead of the message that says that it stopped or ended.
    pub fn drain(&mut self) {
        let channels: Vec<u32> = self.sources.range(..FIRST_CONNECTION).map(|(&channel, _)| channel).collect();
        for channel in channels {
            let has_room = |source: &Source| source.credit > -(PIPE_CAPACITY as isize);
            while self.sources.get(&channel).is_some_and(has_room) && self.read(channel) {}
        }
    }

    /// The next message that is not about a channel's flow, of those that have arrived.
    pub fn message(&mut self) -> io::Result<Option<Message>> {
        while let Some(frame) = self.framed.frame()? {
            match frame {
                Frame::Bytes(channel, bytes) => {
                    let Some(sink) = self.sinks.get_mut(&channel) else { continue };
                    if sink.backlog() + bytes.len() > WINDOW + PIPE_CAPACITY + CHUNK {
                        return Err(io::Error::other("the other side sent more than it had credit for"));
                    }
                    let (outcome, count) = (sink.accept(&bytes), bytes.len());
                    self.count(count);
                    self.settle(channel, outcome);
                }
                Frame::Message(Message::Credit { channel, bytes }) => {
                    if let Some(source) = self.sources.get_mut(&channel) {
                        source.credit = source.credit.saturating_add_unsigned(bytes as usize).min(WINDOW as isize);
                    }
                }
                Frame::Message(Message::EndOfFile { channel }) => {
                    if let Some(sink) = self.sinks.get_mut(&channel) {
                        sink.at_end_of_file = true;
                        self.settle(channel, Ok(()));
                    }
                }
                // Closing our end of the pipe gives the writer its SIGPIPE.
                Frame::Message(Message::ReaderLeft { channel }) => drop(self.sources.remove(&channel)),
                Frame::Message(Message::Descriptors) => {}
                Frame::Message(message) => return Ok(Some(message)),
            }
        }
        Ok(None)
    }

    /// Waits for the next message. The socket's end and the deadline are errors.
    pub fn expect(&mut self, timeout: Duration) -> io::Result<Message> {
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

    /// Waits until something is ready and moves what bytes it can. Says which of `others` can be read.
    pub fn wait(&mut self, others: &[BorrowedFd<'_>], timeout: Option<Duration>) -> io::Result<Vec<bool>> {
        self.framed.flush();
        let may_read = !self.is_held && self.framed.backlog() < CHUNK;
        let sources = self.sources.iter().filter(|(_, source)| may_read && source.credit > 0 && !source.is_paused);
        let sinks = self.sinks.iter().filter(|(_, sink)| !self.is_held && sink.backlog() > 0);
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
                (None, Interest::Read) => self.framed.fill(),
                (None, Interest::Write) => {}
            }
        }
        Ok(ready.split_off(channels.len()))
    }

    /// Reads once. Says whether there was anything.
    fn read(&mut self, channel: u32) -> bool {
        let Some(source) = self.sources.get_mut(&channel) else { return false };
        match self.framed.send_from(channel, |buffer| descriptors::read_more(source.end.as_fd(), buffer, CHUNK)) {
            Err(Errno::AGAIN | Errno::INTR) => false,
            Ok(0) | Err(_) => {
                self.sources.remove(&channel);
                self.send(&Message::EndOfFile { channel });
                false
            }
            Ok(count) => {
                source.credit -= count as isize;
                self.count(count);
                true
            }
        }
    }

    fn count(&mut self, moved: usize) {
        let Some(left) = self.until_wide else { return };
        self.until_wide = left.checked_sub(moved);
        if self.until_wide.is_none() {
            let ends = self.sources.values().map(|source| &source.end).chain(self.sinks.values().map(|sink| &sink.end));
            ends.map(AsFd::as_fd)
                .chain([self.framed.as_fd()])
                .for_each(|pipe| descriptors::widen(pipe, PIPE_CAPACITY / 2));
        }
    }

    /// After a write to a sink: credits the sender, or closes what is done.
    fn settle(&mut self, channel: u32, outcome: Result<(), Errno>) {
        let Some(sink) = self.sinks.get_mut(&channel) else { return };
        if let Err(error) = outcome {
            if channel != TERMINAL && channel < FIRST_CONNECTION && !matches!(error, Errno::PIPE | Errno::CONNRESET) {
                self.lost_bytes = Some(error);
            }
            self.sinks.remove(&channel);
            self.send(&Message::ReaderLeft { channel });
        } else if sink.at_end_of_file && sink.backlog() == 0 {
            self.sinks.remove(&channel).into_iter().for_each(Sink::finish);
        } else if sink.owed >= WINDOW / 4 && !self.is_held {
            let bytes = std::mem::take(&mut sink.owed) as u32;
            self.send(&Message::Credit { channel, bytes });
        }
    }
}

impl Holder for Relay {
    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        let ends = self.sources.values().map(|source| &source.end).chain(self.sinks.values().map(|sink| &sink.end));
        ends.map(AsFd::as_fd).chain([self.framed.as_fd()]).collect()
    }
}
