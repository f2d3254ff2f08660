//! The broker's own socket, for the user's commands on the host.

use std::io;
use std::path::Path;
use std::rc::Rc;

use tokio::net::{UnixListener, UnixStream};

use super::{ACCEPT_PAUSE, Broker};
use crate::common::proto::RUNTIME;
use crate::common::proto::link::{self, HEAD_TIMEOUT, Open, Socket};
use crate::host::run::broker::{Reply, Request};

pub async fn serve(broker: &Rc<Broker>, callers: UnixListener) {
    loop {
        match callers.accept().await {
            Ok((caller, _)) if is_the_user_on_the_host(&caller) => {
                drop(broker.tasks.spawn_local(answer(Rc::clone(broker), caller)))
            }
            Ok(_) => {}
            Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
        }
    }
}

/// Containers see `$DUAL_HOME` and run as the user, but may speak only over their own link.
fn is_the_user_on_the_host(caller: &UnixStream) -> bool {
    let is_inside = |pid: i32| Path::new(&format!("/proc/{pid}/root{RUNTIME}")).exists();
    caller
        .peer_cred()
        .is_ok_and(|peer| peer.uid() == rustix::process::geteuid().as_raw() && !peer.pid().is_some_and(is_inside))
}

async fn answer(broker: Rc<Broker>, mut caller: UnixStream) -> io::Result<()> {
    let request: Request = tokio::time::timeout(HEAD_TIMEOUT, link::receive(&mut caller)).await??;
    let reply = match &request {
        Request::Command { container } if *container == broker.container => {
            link::join(broker.link.open(&Open::Command).await?, Socket::new(caller.into_std()?)?).await;
            return Ok(());
        }
        Request::Command { .. } => return Ok(()),
        Request::Reload { container } if *container != broker.container => Reply::OtherContainer,
        Request::Reload { .. } => {
            broker.reload_ports().map_or_else(|error| Reply::Failed(error.to_string()), |()| Reply::Done)
        }
        Request::Retire | Request::Stop => {
            broker.retired.cancel();
            // The asker may want the ports, or to start the next broker.
            broker.ports.borrow_mut().close();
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
