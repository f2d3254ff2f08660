//! The messages of one connection to a runner, with an enum for each direction. A change to any of them, or to what
//! they hold, needs a new `VERSION`.
//!
//! The runner sends a `Greeting`, and the other side answers with a `SessionRequest`. For a command, the caller then
//! sends only `ToRunner` and the runner only `ToCaller`. `Flow` messages travel apart from these, in both directions.

use serde::{Deserialize, Serialize};

use super::adjustments::Adjustments;
use super::findings::Finding;
use crate::common::sys::limits::Limits;
use crate::common::sys::signals::{Dispositions, LinuxSignal};
pub use crate::common::sys::spawn::Refusal;
use crate::common::sys::terminal::{Modes, Size};

pub const VERSION: u32 = 8;

/// The channel between the caller's terminal and the command's pty.
pub const TERMINAL: u32 = 0;
/// The channels for connections count up from here. The lower numbers are for the command's descriptors.
pub const FIRST_CONNECTION: u32 = 1 << 30;

/// The channel for one of the command's descriptors.
pub fn channel_of(descriptor: i32) -> u32 {
    descriptor.unsigned_abs() + 1
}

/// The runner's first message. `Hello` keeps its bytes in every version, so that any two builds can tell that they differ.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Greeting {
    Hello {
        version: u32,
    },
    /// From the listener, which cannot fork a session and hangs up. It has the limit on processes, if that is the cause.
    NoSession {
        process_limit: Option<u64>,
    },
}

impl Greeting {
    pub const CURRENT: Self = Self::Hello { version: VERSION };
}

/// The answer to the greeting. It says what the connection is for.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum SessionRequest {
    /// From a caller: run this command. `ToRunner` and `ToCaller` messages follow.
    Run(Box<Command>),
    /// From a broker: turn this connection into the link.
    Link,
    /// From the router: make `SOCKETS_AT_ONCE` TCP sockets in the container's network. They come with a `Handover`.
    Sockets { is_ipv6: bool },
    /// From a broker: make a listening socket, which comes with a `Handover`. The broker confirms with a `Handover` of
    /// its own, and only then does the session move the socket to this path.
    Listen(std::path::PathBuf),
}

/// Accompanies the sockets that a `SessionRequest` asked for, or confirms that they have arrived.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Handover;

/// What the caller tells the runner while the command runs.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum ToRunner {
    Signal {
        signal: LinuxSignal,
        whole_group: bool,
    },
    /// The caller was continued, or moved between foreground and background.
    Resume {
        continued: bool,
        foreground: Option<Modes>,
    },
    Resize(Size),
    /// Keys are waiting in the caller's terminal. The runner answers `WantsKeys` if the command is reading.
    KeysWaiting,
    /// Keys that the caller's terminal has echoed already.
    Typed(Vec<u8>),
    /// The caller's terminal has hung up.
    HangUp,
    /// One of the command's `visible_pids` has ended.
    ProcessEnded(i32),
    /// Whether the caller has a witness, which is a process that stands for the command's descendants.
    Witnessed(bool),
    /// The witness got this signal.
    SignalDescendants(LinuxSignal),
}

/// What the runner tells the caller, from the request until the command has ended.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum ToCaller {
    Started,
    NotStarted(Refusal),
    /// The runner has passed on a `Signal` that asks the command to end.
    Signalled,
    WantsKeys(KeyMode),
    Stopped(LinuxSignal),
    /// Something on the runner's side continued the stopped command.
    Continued,
    /// The command has connected to the socket at this index of its `sockets`. The channel carries that connection.
    Connected {
        channel: u32,
        index: u32,
    },
    Finding(Finding),
    Ended(Outcome),
    /// Whether processes have survived a signal to the command. `true` comes before `Ended`, and asks the caller to go on
    /// passing signals until `false`.
    Survivors(bool),
}

/// Messages about the channels, which either side may send. The relay handles them itself.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Flow {
    /// The receiver has written out this many bytes, so the sender may send as many more.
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
    /// The command shut its socket down for writing. Unlike a close, that also affects the socket's other holders.
    Shutdown {
        channel: u32,
    },
    /// A copy of input that is still in the caller's descriptor. An offer needs no credit.
    Offer {
        channel: u32,
        bytes: Vec<u8>,
        is_token: bool,
    },
    /// The command has read this many bytes of the offer. For a token, zero means that the offer was withdrawn.
    Taken {
        channel: u32,
        count: u32,
    },
    Fault(Fault),
    /// Accompanies a batch of descriptors that did not fit on the next message.
    Descriptors,
}

/// Why a descriptor can no longer be carried. The command is then ended, because there is no way to give it the error.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum Fault {
    #[error("cannot read descriptor {}: {cause}", channel.saturating_sub(1))]
    Read { channel: u32, cause: String },
    #[error("a handle was sent over descriptor {}, and the `stream` transport carries only bytes", channel.saturating_sub(1))]
    Handle { channel: u32 },
    #[error("another process read descriptor {} at the same time as the command", channel.saturating_sub(1))]
    Raced { channel: u32 },
}

/// All that the runner needs to start a command.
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
    /// The paths at which the runner offers stand-ins for the caller's sockets.
    pub sockets: Vec<String>,
    /// Directories that exist on both sides but are not shared. The supervisor reports what the command writes there.
    pub unshared: Vec<Vec<u8>>,
    /// The workspace's id, if the command's `connect`, `bind` and `listen` calls are to wait for that workspace's mux.
    pub monitor: Option<String>,
    /// Processes on the caller's side that the command finds alive when it probes them with signal 0.
    pub visible_pids: Vec<i32>,
    pub adjustments: Adjustments,
}

/// What one of the command's descriptors is connected to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Descriptor {
    /// The next of the descriptors that were passed with the request.
    Passed,
    Terminal,
    Null,
    /// A pipe that the command reads, with its channel.
    Input(u32),
    /// A pipe that the command writes, with its channel. Descriptors may share a channel, which keeps their output in
    /// order.
    Output(u32),
    /// A socket that carries both directions. `is_ipc` marks Node's channel to its parent.
    Socket {
        channel: u32,
        is_ipc: bool,
    },
    /// A descriptor that cannot be carried. It is open, so that its number is not reused, but every use of it fails.
    Unusable,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Terminal {
    pub size: Size,
    /// The terminal's modes. `None` while the caller is in the background, where the modes belong to another program.
    pub foreground: Option<Modes>,
}

/// What the caller's terminal still does while keys are relayed. The command's pty does the rest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyMode {
    /// Turn Ctrl-C, Ctrl-\ and Ctrl-Z into signals, so that they reach the caller's whole job.
    pub signals: bool,
    /// Turn line feeds into CR LF, because other programs that write to the terminal rely on that.
    pub newlines: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Code(u8),
    Signal(LinuxSignal),
}
