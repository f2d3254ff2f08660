//! The messages. Any change to them or to what they hold needs a new `VERSION`.

use serde::{Deserialize, Serialize};

use super::adjustments::Adjustments;
use crate::common::sys::limits::Limits;
use crate::common::sys::signals::{Dispositions, LinuxSignal};
pub use crate::common::sys::spawn::Refusal;
use crate::common::sys::terminal::{Modes, Size};

pub const VERSION: u32 = 5;

/// The channel between the caller's terminal and the command's pty.
pub const TERMINAL: u32 = 0;
/// Channels for connections count up from here; those below are for the command's descriptors.
pub const FIRST_CONNECTION: u32 = 1 << 30;

/// The channel for one of the command's descriptors.
pub fn channel_of(descriptor: i32) -> u32 {
    descriptor.unsigned_abs() + 1
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Message {
    /// Stays first, so that every version can read it.
    Hello {
        version: u32,
    },

    // From the host. The first four each begin a session.
    Run(Box<Command>),
    /// From a broker: no command, but the link.
    Link,
    /// From the router: no command, but some new TCP sockets of the container's. They come on `Descriptors`.
    Sockets {
        is_ipv6: bool,
    },
    /// From a broker: no command, but a listening socket to put at this path.
    Listen(std::path::PathBuf),
    /// It comes with that socket, and goes back once the broker has it. Only then does the path lead there.
    Listener,
    /// Carries the descriptors that do not fit on `Run`, ahead of it.
    Descriptors,
    Signal {
        signal: LinuxSignal,
        whole_group: bool,
    },
    /// The shim was continued, or moved between foreground and background.
    Resume {
        continued: bool,
        foreground: Option<Modes>,
    },
    Resize(Size),
    /// Keys wait in the caller's terminal. Is the command reading?
    KeysWaiting,
    /// Keys that the caller's terminal has echoed already.
    Typed(Vec<u8>),
    HangUp,
    /// One of the command's `editors` has ended.
    EditorEnded(i32),

    // From the supervisor.
    Started,
    NotStarted(Refusal),
    /// A `Signal` that asks the command to end was passed on.
    Signalled,
    WantsKeys(KeyMode),
    Stopped(LinuxSignal),
    /// Something in the container continued the stopped command.
    Continued,
    /// What the command left in its `unshared` directories. It comes just before `Ended`.
    Wrote(Vec<Vec<u8>>),
    Ended(Outcome),
    /// A server of the command's is not the one that bare `localhost` means.
    Elsewhere(Notice),
    /// Why the command's calls cannot be monitored.
    Unmonitored(String),
    /// Why the command's virtualenv does not work in the container. If it `is_needed`, the command is not started.
    NoInterpreter {
        cause: String,
        is_needed: bool,
    },

    // From either, about channels.
    /// A new connection from inside to one of the command's `sockets`.
    Open {
        channel: u32,
        index: u32,
    },
    /// This many bytes have been written out, so as many more may be sent.
    Credit {
        channel: u32,
        bytes: u32,
    },
    EndOfFile {
        channel: u32,
    },
    ReaderLeft {
        channel: u32,
    },
    /// The command shut its socket down for writing, which its other holders see too.
    Shutdown {
        channel: u32,
    },
    /// Input that the shim has not yet taken from the caller. It needs no credit.
    Offer {
        channel: u32,
        bytes: Vec<u8>,
        is_token: bool,
    },
    /// The command has read this much of the offer. For a token, none means that it was withdrawn.
    Taken {
        channel: u32,
        count: u32,
    },
    Fault(Fault),
}

/// Why a descriptor can no longer be carried. The command is ended, as it cannot be told.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum Fault {
    #[error("cannot read descriptor {}: {cause}", channel.saturating_sub(1))]
    Read { channel: u32, cause: String },
    #[error("a handle was sent over descriptor {}, and the `stream` transport carries only bytes", channel.saturating_sub(1))]
    Handle { channel: u32 },
    #[error("another process read descriptor {} at the same time as the command", channel.saturating_sub(1))]
    Raced { channel: u32 },
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Command {
    pub argv: Vec<Vec<u8>>,
    pub environment: Vec<Vec<u8>>,
    pub directory: Vec<u8>,
    /// The device and inode that the directory must have, where the kernel is shared.
    pub directory_inode: Option<(u64, u64)>,
    pub limits: Limits,
    pub signals: Dispositions,
    pub descriptors: Vec<(i32, Descriptor)>,
    pub terminal: Option<Terminal>,
    /// Where to offer sockets of the caller's.
    pub sockets: Vec<String>,
    /// Directories that only look like the host's.
    pub unshared: Vec<Vec<u8>>,
    /// The workspace's id, if the command's `connect`, `bind` and `listen` are to wait for its mux.
    pub monitor: Option<String>,
    /// Pids of the host's that the command may ask about with signal 0, and is to find alive.
    pub editors: Vec<i32>,
    pub adjustments: Adjustments,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Notice {
    pub port: u16,
    /// The server's own.
    pub url: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Descriptor {
    /// The next of those that came with the request.
    Passed,
    Terminal,
    Null,
    /// A pipe that the command reads.
    Input(u32),
    /// A pipe that it writes. Descriptors may share one, which keeps their order.
    Output(u32),
    /// Both directions. `is_ipc` is for Node's channel to its parent.
    Socket {
        channel: u32,
        is_ipc: bool,
    },
    /// One that cannot be carried. It is open, so that its number is not reused, and every use fails.
    Unusable,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Terminal {
    pub size: Size,
    /// `None` in the background, where the modes are another program's.
    pub foreground: Option<Modes>,
}

/// How much the caller's terminal should still do, while the pty does the rest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyMode {
    /// Turn Ctrl-C and its kin into signals, so that they reach the caller's whole job.
    pub signals: bool,
    /// Turn line feeds into CR LF, which others that write to the terminal rely on.
    pub newlines: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Code(u8),
    Signal(LinuxSignal),
}
