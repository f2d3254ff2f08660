//! Opens the way into a container. Nothing has run when any of this fails.

use std::io;
use std::time::Duration;

use super::{Result, RunError};
use crate::common::model::invocation::Invocation;
use crate::common::model::record::{Record, TransportChoice};
use crate::common::proto::{Link, Message, Relay, VERSION};
use crate::host::state::workspace_dir::WorkspaceDir;
use crate::host::target::docker::{self, Engine, ExecRequest};

pub const HELLO_TIMEOUT: Duration = Duration::from_secs(60);

/// Worst first.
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

/// Reaches the supervisor, and waits for its greeting. `timeout` is for `direct`, where a paused
/// container takes the connection and says nothing.
pub fn connect(
    transport: Transport,
    dir: &WorkspaceDir,
    record: &Record,
    invocation: &Invocation,
    timeout: Duration,
) -> Result<Relay> {
    let (link, timeout): (io::Result<Link>, Duration) = match transport {
        Transport::Direct => {
            (docker::supervisor::dial(dir).and_then(|socket| Link::socket(socket.into(), false)), timeout)
        }
        _ => {
            let argv = [record.transport.supervisor().unwrap_or_default(), &["session".into()]].concat();
            let (socket, early) =
                Engine::find(invocation)?.exec(record, ExecRequest { argv, ..ExecRequest::default() })?.start()?;
            (Link::exec(socket, &early), HELLO_TIMEOUT)
        }
    };
    let mut relay = Relay::new(link.map_err(|error| RunError::Unreachable(error.to_string()))?);
    match relay.expect(timeout) {
        Ok(Message::Hello { version: VERSION }) => Ok(relay),
        Ok(_) => Err(RunError::OtherVersion),
        Err(error) => {
            let said = relay.link.startup_stderr().replace("OCI runtime ", "");
            Err(RunError::Unreachable(if said.is_empty() { error.to_string() } else { said }))
        }
    }
}
