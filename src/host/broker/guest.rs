//! Answers what the container asks of the host. Every request counts as this workspace's, whatever it claims.

use std::io;
use std::rc::Rc;

use super::Broker;
use crate::common::model::settings::MAX_PORTS;
use crate::common::proto::link::{self, Answer, Channel, Incoming, ToHost};

/// Returns when the link has ended.
pub async fn serve(broker: &Rc<Broker>, mut incoming: Incoming) {
    while let Some(channel) = incoming.recv().await {
        broker.spawn("answer the container", answer(Rc::clone(broker), channel));
    }
}

async fn answer(broker: Rc<Broker>, channel: Channel) -> io::Result<()> {
    let asked = match channel.request().await {
        Ok(ToHost::Servers(servers)) if servers.len() <= MAX_PORTS => {
            channel.answer(&Answer::Accepted).await?;
            return link::send(&mut &channel, &broker.publish(servers).await).await;
        }
        Ok(ToHost::Host { address, waits }) if broker.may_reach(address) => {
            channel.answer(&Answer::Accepted).await?;
            return broker.join_host(channel, address, waits).await;
        }
        Ok(ToHost::Sibling(directories)) => {
            channel.answer(&Answer::Accepted).await?;
            return link::send(&mut &channel, &broker.sibling_around(&directories)).await;
        }
        Ok(ToHost::Call) => {
            channel.answer(&Answer::Accepted).await?;
            return broker.serve_call(channel).await;
        }
        Ok(ToHost::Engine) if let Some(proxy) = broker.proxy() => {
            channel.answer(&Answer::Accepted).await?;
            return proxy.serve_channel(channel).await;
        }
        Ok(open) => format!("{open:?}"),
        Err(_) => "an unreadable request".into(),
    };
    broker.log_refusal(&asked);
    channel.answer(&Answer::Refused("the host does not offer that".into())).await
}
