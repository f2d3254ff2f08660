//! The broker's own socket, for the user's commands on the host.

use std::convert::Infallible;
use std::io;
use std::rc::Rc;

use tokio::net::UnixStream;

use super::Broker;
use crate::common::proto::link::{self, Socket, ToGuest};
use crate::host::daemon::broker::{BrokerReply, BrokerRequest};
use crate::host::daemon::life::Listener;
use crate::host::daemon::wire::Caller;
use crate::host::sync::Moment;

pub async fn serve(broker: &Rc<Broker>, listener: &Listener) -> Infallible {
    loop {
        broker.spawn("answer a command", answer(Rc::clone(broker), listener.accept().await));
    }
}

async fn answer(broker: Rc<Broker>, connection: UnixStream) -> io::Result<()> {
    let Some((request, mut caller)) = Caller::receive(connection, &broker.daemon.timeouts).await? else {
        return Ok(());
    };
    log::debug!("asked for {request:?}");
    let reply = match &request {
        BrokerRequest::Command { container } if broker.serves(container) => {
            link::join(broker.link.open(&ToGuest::Command).await?, Socket::unix(caller.connection.into_std()?)?).await;
            return Ok(());
        }
        BrokerRequest::Sync { container, is_call } if broker.serves(container) => {
            return broker.sync_for(caller.connection, *is_call).await;
        }
        BrokerRequest::LastRound { container, ends_commands } if broker.serves(container) => {
            return broker.settle(Moment::Last { ends_commands: *ends_commands }, &mut caller.connection, false).await;
        }
        // These name another container. Their callers expect a stream and no reply, so the broker hangs up.
        BrokerRequest::Command { .. } | BrokerRequest::Sync { .. } | BrokerRequest::LastRound { .. } => return Ok(()),
        BrokerRequest::Reload { container } | BrokerRequest::Memory { container } if !broker.serves(container) => {
            BrokerReply::OtherContainer
        }
        BrokerRequest::Reload { .. } => match Rc::clone(&broker).reload().await {
            Ok(()) => BrokerReply::Done,
            Err(error) => {
                log::warn!("cannot open the ports: {error}");
                BrokerReply::Failed(error.to_string())
            }
        },
        BrokerRequest::Kill(port) => match broker.link.ask(&ToGuest::Kill(*port)).await {
            Ok((killed, _)) => BrokerReply::Killed(killed),
            Err(error) => BrokerReply::Failed(error.to_string()),
        },
        BrokerRequest::Memory { .. } => BrokerReply::Memory(broker.link.ask(&ToGuest::Memory).await?.0),
        BrokerRequest::Retire | BrokerRequest::Stop => {
            broker.retired.cancel();
            // The caller may want the ports next, or to start another broker.
            broker.has_made_way.cancelled().await;
            BrokerReply::Done
        }
    };
    let sent = caller.reply(&reply).await;
    if request == BrokerRequest::Stop {
        broker.stopped.cancel();
    }
    sent
}
