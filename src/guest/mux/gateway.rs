//! The gateway container's only process. It listens on a stack's bridges for a publisher that cannot, and carries each
//! connection to that publisher over a link on stdin and stdout.
//!
//! The publisher opens a channel with all the endpoints that it wants, and is told of the first that failed. This side
//! opens a channel with the port of each connection.

use std::io;
use std::os::fd::AsFd;

use tokio::net::TcpStream;

use crate::common::proto::link::gateway::{Endpoint, Listeners};
use crate::common::proto::link::{self, Answer, Link, Mode, Socket};
use crate::common::sys::descriptors::Inherited;

/// Returns when the publisher has ended.
pub fn run() -> io::Result<()> {
    let (input, output) =
        (Inherited::STDIN.as_fd().try_clone_to_owned()?, Inherited::STDOUT.as_fd().try_clone_to_owned()?);
    link::block_on(async {
        let (link, mut incoming) = Link::start(super::join_pipes(input, output)?, Mode::Server);
        let serve = move |port, caller| {
            drop(link::spawn(link::logged("carry a connection", carry(link.clone(), port, caller))))
        };
        let mut listeners = Listeners::default();
        while let Some(channel) = incoming.recv().await {
            let wanted: Vec<Endpoint> = channel.request().await?;
            channel.answer(&Answer::Accepted).await?;
            let failed = listeners.follow(&wanted, serve.clone());
            let failure =
                failed.first().map(|((bridge, port), error)| format!("{}, port {port}: {error}", bridge.device));
            link::send(&mut &channel, &failure).await?;
        }
        Ok(())
    })?
}

async fn carry(link: Link, port: u16, caller: TcpStream) -> io::Result<()> {
    let caller = Socket::tcp(caller)?;
    link::join(link.open(&port).await.inspect_err(|_| caller.abort())?, caller).await;
    Ok(())
}
