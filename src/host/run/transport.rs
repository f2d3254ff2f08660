//! Chooses the transport, and connects to the supervisor. No command has started when any of this fails.

use std::io;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use super::{Result, RunError, broker};
use crate::common::model::invocation::Invocation;
use crate::common::model::record::{Record, TransportChoice};
use crate::common::proto::{Framed, Greeting, Relay};
use crate::host::state::workspace_dir::WorkspaceDir;
use crate::host::target::TargetError;
use crate::host::target::docker::supervisor;

pub const HELLO_TIMEOUT: Duration = Duration::from_secs(30);

/// The transports, in order from worst to best.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Transport {
    Plain,
    Stream,
    Direct,
}

impl Transport {
    pub fn name(self) -> &'static str {
        ["plain", "stream", "direct"][self as usize]
    }

    pub fn forced(invocation: &Invocation) -> Result<Option<Self>> {
        let Some(name) = invocation.variable("DUAL_TRANSPORT") else { return Ok(None) };
        let known = [Self::Plain, Self::Stream, Self::Direct]
            .into_iter()
            .find(|transport| name.eq_ignore_ascii_case(transport.name()));
        let unknown = || RunError::UnknownTransport(name.into());
        known.map(Some).ok_or_else(unknown)
    }

    pub fn best(transport: &TransportChoice) -> Self {
        match transport {
            TransportChoice::Direct { .. } => Self::Direct,
            TransportChoice::Stream { .. } => Self::Stream,
            TransportChoice::Plain { .. } => Self::Plain,
        }
    }

    pub fn choose(transport: &TransportChoice, invocation: &Invocation) -> Result<Self> {
        let best = Self::best(transport);
        match Self::forced(invocation)? {
            Some(forced) if forced > best => Err(RunError::TransportUnavailable {
                name: forced.name(),
                why: transport.why().unwrap_or_default().into(),
            }),
            forced => Ok(forced.unwrap_or(best)),
        }
    }
}

/// Connects without waiting for the greeting, so that the session wakes while the shim prepares its request.
pub fn dial(transport: Transport, dir: &WorkspaceDir, record: &Record) -> io::Result<UnixStream> {
    if transport == Transport::Direct { supervisor::dial(dir) } else { broker::open_command(dir, record) }
}

/// Waits for the session's greeting. A paused container accepts the connection but sends nothing.
pub fn greet(dialed: io::Result<UnixStream>, timeout: Duration) -> Result<Relay> {
    let unreachable = |error: io::Error| RunError::Unreachable(error.to_string());
    let mut relay = Relay::new(dialed.and_then(|socket| Framed::new(socket.into(), false)).map_err(unreachable)?);
    match relay.receive::<Greeting>(timeout).map_err(unreachable)? {
        Greeting::CURRENT => Ok(relay),
        Greeting::Hello { .. } => Err(RunError::OtherVersion),
        Greeting::NoSession { process_limit } => Err(TargetError::no_session(process_limit).into()),
    }
}
