//! What the container asks of the host. Whatever it claims, it is this workspace that asks.

use std::cell::Cell;
use std::rc::Rc;

use super::Broker;
use crate::common::proto::link::{Answer, Channel, Incoming};
use crate::host::state::audit::{self, Entry};

/// After so many, refusals are no longer logged, so that they cannot rotate the history away.
const MAX_LOGGED: u32 = 100;

/// Returns when the link has ended.
pub async fn serve(broker: &Rc<Broker>, mut incoming: Incoming) {
    let refusals = Rc::new(Cell::new(0));
    while let Some(channel) = incoming.recv().await {
        tokio::task::spawn_local(refuse(Rc::clone(broker), channel, Rc::clone(&refusals)));
    }
}

/// The host offers the container nothing.
async fn refuse(broker: Rc<Broker>, channel: Channel, refusals: Rc<Cell<u32>>) {
    let asked = channel.request().await.map_or_else(|_| "an unreadable request".into(), |open| format!("{open:?}"));
    if refusals.replace(refusals.get().saturating_add(1)) < MAX_LOGGED {
        let call = broker.invocation.with_argv(vec![broker.dir.id.clone().into(), asked.into()]);
        let _ = audit::append(
            &broker.home,
            &Entry::new("block", &call, None, "not offered to a container".into(), "broker"),
        );
    }
    let _ = channel.answer(&Answer::Refused("the host does not offer that".into())).await;
}
