//! Follows HTTP/1 on a connection, to know where each request starts and when it has been answered.
//!
//! httparse reads the heads and the chunks' sizes. Nothing is rewritten, so a server and its
//! clients see each other's own bytes, and a body is moved without being looked at.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;

use tokio::net::TcpStream;
use tokio::sync::Notify;

use super::head::RequestHead;
use crate::host::http::body::pass_body;
use crate::host::http::flow::{Broken, Flow};
use crate::host::http::message::{self, Kind};

/// How many requests a client may send ahead of their responses.
const MAX_PIPELINED: usize = 256;

/// The requests that one server has yet to answer.
#[derive(Default)]
pub struct Exchange {
    unanswered: RefCell<VecDeque<Kind>>,
    /// The server's bytes are no longer parsed as HTTP, so no other server can take over.
    is_opaque: Cell<bool>,
    changed: Notify,
}

impl Exchange {
    /// Sends the request at the start of `client`. Returns false if what follows the request is not HTTP.
    pub async fn send(&self, request: &RequestHead, client: &mut Flow<'_>, server: &TcpStream) -> Result<bool, Broken> {
        self.unanswered.borrow_mut().push_back(request.kind);
        client.pass(request.length as u64);
        if !pass_body(request.body, client, server).await? {
            return Ok(false);
        }
        let may_upgrade = matches!(request.kind, Kind::Upgrade | Kind::Connect);
        Ok(self.wait_until(if may_upgrade { 0 } else { MAX_PIPELINED }).await)
    }

    /// Waits until no more than that many requests are unanswered. Returns false if that cannot be known.
    pub async fn wait_until(&self, unanswered: usize) -> bool {
        while !self.is_opaque.get() && self.unanswered.borrow().len() > unanswered {
            self.changed.notified().await;
        }
        !self.is_opaque.get()
    }

    /// Passes on all that the server sends, and then the end of its stream.
    pub async fn answer(&self, server: &mut Flow<'_>, client: &TcpStream) -> Result<(), Broken> {
        let followed = self.follow(server, client).await;
        self.is_opaque.set(true);
        self.changed.notify_one();
        followed?;
        server.finish(client).await
    }

    async fn follow(&self, server: &mut Flow<'_>, client: &TcpStream) -> Result<(), Broken> {
        loop {
            let Some(response) = message::response(server.unseen(), self.unanswered.borrow().front().copied()) else {
                if server.read().await? {
                    continue;
                }
                return Ok(());
            };
            server.pass(response.length as u64);
            if !pass_body(response.body, server, client).await? {
                return Ok(());
            }
            if response.is_final {
                self.unanswered.borrow_mut().pop_front();
                self.changed.notify_one();
            }
        }
    }
}
