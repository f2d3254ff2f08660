//! Follows HTTP/1 on a connection, to know where each request starts and when it has been answered.
//!
//! httparse reads the heads and the chunks' sizes. Nothing is written anew, so a server and its
//! clients see each other's own bytes, and a body is moved without being looked at.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;

use httparse::Status;
use tokio::net::TcpStream;
use tokio::sync::Notify;

use super::flow::{Broken, Flow};
use super::head::{self, Body, Kind, MAX_HEAD, Request};

/// How many requests a client may send ahead of their responses.
const MAX_PIPELINED: usize = 256;

/// The requests that one server has yet to answer.
#[derive(Default)]
pub struct Exchange {
    unanswered: RefCell<VecDeque<Kind>>,
    /// The server's bytes are no longer followed, so no other server can take over.
    is_opaque: Cell<bool>,
    changed: Notify,
}

impl Exchange {
    /// Sends the request at the start of `client`. False if what follows it is not HTTP.
    pub async fn send(&self, request: &Request, client: &mut Flow<'_>, server: &TcpStream) -> Result<bool, Broken> {
        self.unanswered.borrow_mut().push_back(request.kind);
        client.pass(request.length as u64);
        if !pass_body(request.body, client, server).await? {
            return Ok(false);
        }
        let may_upgrade = matches!(request.kind, Kind::Upgrade | Kind::Connect);
        Ok(self.wait_until(if may_upgrade { 0 } else { MAX_PIPELINED }).await)
    }

    /// Returns once no more than that many requests are unanswered, or false if that cannot be known.
    pub async fn wait_until(&self, unanswered: usize) -> bool {
        while !self.is_opaque.get() && self.unanswered.borrow().len() > unanswered {
            self.changed.notified().await;
        }
        !self.is_opaque.get()
    }

    /// Passes on all that the server sends, and its end.
    pub async fn answer(&self, server: &mut Flow<'_>, client: &TcpStream) -> Result<(), Broken> {
        let followed = self.follow(server, client).await;
        self.is_opaque.set(true);
        self.changed.notify_one();
        followed?;
        server.finish(client).await
    }

    async fn follow(&self, server: &mut Flow<'_>, client: &TcpStream) -> Result<(), Broken> {
        loop {
            let Some(response) = head::response(server.unseen(), self.unanswered.borrow().front().copied()) else {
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

/// False if its end cannot be found.
async fn pass_body(body: Body, from: &mut Flow<'_>, to: &TcpStream) -> Result<bool, Broken> {
    match body {
        Body::Length(length) => from.pass(length),
        Body::Chunked if pass_chunks(from, to).await? => {}
        Body::Chunked | Body::Rest => return Ok(false),
    }
    from.flush(to).await
}

async fn pass_chunks(from: &mut Flow<'_>, to: &TcpStream) -> Result<bool, Broken> {
    let mut is_at_trailers = false;
    loop {
        let step =
            match is_at_trailers {
                false => httparse::parse_chunk_size(from.unseen()).ok(),
                true => httparse::parse_headers(from.unseen(), &mut [httparse::EMPTY_HEADER; 32]).ok().map(|status| {
                    match status {
                        Status::Complete((length, _)) => Status::Complete((length, 0)),
                        Status::Partial => Status::Partial,
                    }
                }),
            };
        match step {
            Some(Status::Complete((length, 0))) => {
                from.pass(length as u64);
                if std::mem::replace(&mut is_at_trailers, true) {
                    return Ok(true);
                }
            }
            // With the line end after the chunk's bytes.
            Some(Status::Complete((length, size))) => from.pass(size.saturating_add(length as u64 + 2)),
            Some(Status::Partial) if from.unseen().len() < MAX_HEAD && from.advance(to).await? => {}
            _ => return Ok(false),
        }
    }
}
