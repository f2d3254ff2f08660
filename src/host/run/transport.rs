//! Opens the way into a container. Nothing has run when any of this fails.

use std::io;
use std::time::Duration;

use crate::common::model::invocation::Invocation;
use crate::common::model::record::{Reach, Record};
use crate::common::model::report::{Context, Failure, Hint, Result};
use crate::common::proto::{Link, Message, Relay, VERSION};
use crate::host::state::slot::Slot;
use crate::host::target::docker::{self, Engine, ExecRequest};

pub const PATIENCE: Duration = Duration::from_secs(60);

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
        let unknown = || {
            Failure::new(format!("DUAL_TRANSPORT cannot be `{}`", name.display()))
                .hint("use direct, stream or plain, or unset it")
        };
        known.map(Some).ok_or_else(unknown)
    }

    pub fn best(reach: &Reach) -> Self {
        match reach {
            Reach::Direct { .. } => Self::Direct,
            Reach::Stream { .. } => Self::Stream,
            Reach::Plain { .. } => Self::Plain,
        }
    }

    pub fn choose(reach: &Reach, invocation: &Invocation) -> Result<Self> {
        let best = Self::best(reach);
        match Self::forced(invocation)? {
            Some(forced) if forced > best => {
                let message = format!(
                    "the `{}` transport does not work here: {}",
                    forced.name(),
                    reach.why().unwrap_or_default()
                );
                Err(Failure::new(message).hint("unset DUAL_TRANSPORT"))
            }
            forced => Ok(forced.unwrap_or(best)),
        }
    }
}

/// Reaches the supervisor, and waits for its greeting. `patience` is for `direct`, where a paused
/// container takes the connection and says nothing.
pub fn greet(
    transport: Transport,
    slot: &Slot,
    record: &Record,
    invocation: &Invocation,
    patience: Duration,
) -> Result<Relay> {
    let (link, patience): (io::Result<Link>, Duration) = match transport {
        Transport::Direct => {
            (docker::dial_supervisor(slot).and_then(|socket| Link::socket(socket.into(), false)), patience)
        }
        _ => {
            let argv = [record.reach.supervisor().unwrap_or_default(), &["session".into()]].concat();
            let (socket, early) =
                Engine::find(invocation)?.exec(record, ExecRequest { argv, ..ExecRequest::default() })?.start()?;
            (Link::exec(socket, &early), PATIENCE)
        }
    };
    let next = "`dual down` makes the next command start afresh";
    let mut relay = Relay::new(link.context("reach the supervisor").hint(next)?);
    match relay.expect(patience) {
        Ok(Message::Hello { version: VERSION }) => Ok(relay),
        Ok(_) => Err(Failure::new("the supervisor is of another version than this dual")
            .hint("install dual again, with the supervisor of the same release")),
        Err(error) => {
            let noise = relay.link.noise().replace("OCI runtime ", "");
            Err(if noise.is_empty() { error.to_string() } else { noise }).context("start the supervisor").hint(next)
        }
    }
}
