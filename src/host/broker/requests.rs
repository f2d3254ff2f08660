//! The broker's own socket, for the user's commands on the host.

use std::io;
use std::rc::Rc;

use tokio::net::{UnixListener, UnixStream};

use super::Broker;
use crate::common::proto::link::{self, HEAD_TIMEOUT, Open, Socket};
use crate::host::run::broker::{Reply, Request};
use crate::host::sync::Moment;

pub async fn serve(broker: &Rc<Broker>, callers: UnixListener) {
    loop {
        let caller = link::accept_if(&callers, link::is_the_user_on_the_host).await;
        broker.spawn("answer a command", answer(Rc::clone(broker), caller));
    }
}

async fn answer(broker: Rc<Broker>, mut caller: UnixStream) -> io::Result<()> {
    let request: Request = tokio::time::timeout(HEAD_TIMEOUT, link::receive(&mut caller)).await??;
    log::debug!("asked for {request:?}");
    let reply = match &request {
        Request::Command { container } if broker.serves(container) => {
            link::join(broker.link.open(&Open::Command).await?, Socket::unix(caller.into_std()?)?).await;
            return Ok(());
        }
        Request::Sync { container, is_call } if broker.serves(container) => {
            return broker.sync_for(caller, *is_call).await;
        }
        Request::LastRound { container, ends_commands } if broker.serves(container) => {
            return broker.settle(Moment::Last { ends_commands: *ends_commands }, &mut caller, false).await;
        }
        Request::Command { .. } | Request::Sync { .. } | Request::LastRound { .. } => return Ok(()),
        Request::Reload { container } if !broker.serves(container) => Reply::OtherContainer,
        Request::Reload { .. } => Rc::clone(&broker)
            .reload()
            .await
            .inspect_err(|error| log::warn!("cannot open the ports: {error}"))
            .map_or_else(|error| Reply::Failed(error.to_string()), |()| Reply::Done),
        Request::Kill(port) => match broker.link.ask(&Open::Kill(*port)).await {
            Ok((killed, _)) => Reply::Killed(killed),
            Err(error) => Reply::Failed(error.to_string()),
        },
        Request::Retire | Request::Stop => {
            // The asker may want the ports, or to start the next broker.
            broker.close_ports().await;
            broker.retired.cancel();
            tokio::task::yield_now().await;
            Reply::Done
        }
    };
    let sent = link::send(&mut caller, &reply).await;
    if request == Request::Stop {
        broker.stopped.cancel();
    }
    sent
}
