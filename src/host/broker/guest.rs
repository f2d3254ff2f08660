//! What the container asks of the host. Whatever it claims, it is this workspace that asks.

use std::cell::Cell;
use std::io;
use std::rc::Rc;

use super::Broker;
use crate::common::model::settings::MAX_PORTS;
use crate::common::proto::link::{self, Answer, Channel, Incoming, Open};
use crate::host::state::audit::{self, Entry};

/// After so many, refusals are no longer logged, so that they cannot rotate the history away.
const MAX_LOGGED: u32 = 100;

/// Returns when the link has ended.
pub async fn serve(broker: &Rc<Broker>, mut incoming: Incoming) {
    let refusals = Rc::new(Cell::new(0));
    while let Some(channel) = incoming.recv().await {
        broker.tasks.spawn_local(answer(Rc::clone(broker), channel, Rc::clone(&refusals)));
    }
}

async fn answer(broker: Rc<Broker>, channel: Channel, refusals: Rc<Cell<u32>>) -> io::Result<()> {
    let asked = match channel.request().await {
        Ok(Open::Servers(servers)) if servers.len() <= MAX_PORTS => {
            channel.answer(&Answer::Accepted).await?;
            return link::send(&mut &channel, &broker.publish(servers).await).await;
        }
        Ok(Open::Host { address, can_refuse }) if broker.may_reach(address) => {
            channel.answer(&Answer::Accepted).await?;
            return broker.join_host(channel, address, can_refuse).await;
        }
        Ok(open) => format!("{open:?}"),
        Err(_) => "an unreadable request".into(),
    };
    if refusals.replace(refusals.get().saturating_add(1)) < MAX_LOGGED {
        let call = broker.invocation.with_argv(vec![broker.dir.id.clone().into(), asked.into()]);
        let _ = audit::append(
            &broker.home,
            &Entry::new("block", &call, None, "not offered to a container".into(), "broker"),
        );
    }
    channel.answer(&Answer::Refused("the host does not offer that".into())).await
}
