//! One client's connection. Each request gets a connection of its own to the engine, which is sent
//! nothing but that request, unless it answers by taking the connection over.

use std::future::poll_fn;
use std::os::fd::{AsFd, OwnedFd};
use std::task::Poll;
use std::time::Duration;

use rustix::net::{Shutdown, shutdown};
use tokio::net::TcpStream;

use super::body::{read_body, save_body, send_file};
use super::lines::pass_lines;
use super::request::ClientRequest;
use super::{Action, DockerError, Proxy, Refusal, Reviewed, Starting};
use crate::common::model::logs::OrLog;
use crate::common::proto::link::{self, Channel, Socket};
use crate::common::sys::descriptors;
use crate::host::engine::Reply;
use crate::host::http::body::pass_body;
use crate::host::http::flow::{self, Broken, Flow};
use crate::host::http::message::{self, Body, Kind};
use crate::host::policy::socket::Client;

/// A refused client may send a whole build context before it reads the answer. This is how long it may pause meanwhile.
const LINGER_TIMEOUT: Duration = Duration::from_secs(2);
/// How long such a client may take in all.
const MAX_LINGER: Duration = Duration::from_secs(120);
/// A refused body up to this size is read, so that the connection can go on.
const SMALL_BODY: u64 = 64 << 10;

/// What becomes of the connection after a request.
#[derive(PartialEq, Eq)]
enum Next {
    Request,
    /// Bytes pass both ways.
    Raw,
    Close,
}

/// Reading and writing are the same for every kind of stream socket.
fn stream(socket: OwnedFd) -> std::io::Result<TcpStream> {
    rustix::io::ioctl_fionbio(&socket, true)?;
    TcpStream::from_std(socket.into())
}

impl Proxy {
    pub async fn serve(&self, client: OwnedFd) {
        let Some(client) = stream(client).or_log("serve a docker client") else { return };
        let mut input = Flow::new(&client);
        while self.serve_one(&mut input, &client).await == Ok(Next::Request) {}
        let _ = shutdown(&client, Shutdown::Write);
        // Closing with input unread would reset the connection, and the response could be lost.
        let discard =
            async { while tokio::time::timeout(LINGER_TIMEOUT, Flow::new(&client).read()).await == Ok(Ok(true)) {} };
        let _ = tokio::time::timeout(MAX_LINGER, discard).await;
    }

    /// Serves a client whose connection comes over a link.
    pub async fn serve_channel(&self, channel: Channel) -> std::io::Result<()> {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        descriptors::widen_socket(theirs.as_fd());
        let mut carrying = std::pin::pin!(link::join(channel, Socket::unix(ours)?));
        tokio::select! {
            () = &mut carrying => {}
            () = self.serve(theirs.into()) => carrying.await,
        }
        Ok(())
    }

    async fn serve_one(&self, input: &mut Flow<'_>, client: &TcpStream) -> Result<Next, Broken> {
        let mut request = loop {
            match ClientRequest::parse(input.unseen()) {
                Ok(Some((request, length))) => {
                    input.take(length);
                    break request;
                }
                Ok(None) if input.read().await? => {}
                Ok(None) => return Ok(Next::Close),
                Err(refusal) => return respond(client, &refusal.reply(), Kind::Plain, Next::Close).await,
            }
        };
        let reviewed = async {
            if self.reads_body(&request) {
                read_body(&mut request, input, client).await?;
            } else if self.reads_context(&request)? {
                save_body(&mut request, input, client).await?;
            }
            let action = match self.review_while_clearing(&mut request).await? {
                Action::Answer(reply) => return Ok(Err(reply)),
                action => action,
            };
            let engine = self.owner.api.connect().await?;
            descriptors::widen_socket(engine.as_fd());
            Ok(Ok((stream(engine).map_err(DockerError::io("reach the engine"))?, action)))
        };
        match reviewed.await.unwrap_or_else(|refusal: Refusal| Err(refusal.reply())) {
            Ok((engine, mut action)) => {
                let next = self.forward(&request, &mut action, input, (client, &engine)).await;
                if next.is_err() && matches!(action, Action::Transfer(_)) {
                    // A pull whose client has left may still set its tag, until the engine closes the connection.
                    let _ = shutdown(&engine, Shutdown::Write);
                    let _ = tokio::time::timeout(MAX_LINGER, async {
                        while Flow::new(&engine).read().await == Ok(true) {}
                    })
                    .await;
                }
                self.end_transfer(&mut action).await;
                next
            }
            Err(reply) => {
                // The refused body is read, because the next request follows it.
                if matches!(request.body, Body::Length(..=SMALL_BODY))
                    && !request.remove_header("expect", "100-continue")
                {
                    let _ = tokio::time::timeout(LINGER_TIMEOUT, read_body(&mut request, input, client)).await;
                }
                let next =
                    if request.body == Body::Length(0) && !request.is_last() { Next::Request } else { Next::Close };
                respond(client, &reply, request.kind(), next).await
            }
        }
    }

    async fn forward(
        &self,
        request: &ClientRequest,
        action: &mut Action,
        input: &mut Flow<'_>,
        (client, engine): (&TcpStream, &TcpStream),
    ) -> Result<Next, Broken> {
        let (mut output, is_sent) = (Flow::new(engine), std::cell::Cell::new(false));
        let next = {
            let sending = async {
                flow::write_all(engine, &request.to_bytes()).await?;
                if let Some((file, _)) = &request.file {
                    send_file(file, engine).await?;
                }
                is_sent.set(pass_body(request.body, input, engine).await?);
                // A client that leaves must end a `logs --follow`, as it does without the proxy.
                if !is_sent.get() || input.unseen().is_empty() && !input.read().await? {
                    let _ = shutdown(engine, Shutdown::Write);
                }
                Ok(())
            };
            let mut sending = std::pin::pin!(sending);
            let mut answering = std::pin::pin!(self.answer(request, action, &mut output, client));
            tokio::select! {
                biased;
                sent = &mut sending => match sent {
                    Err(Broken::Read) => Err(Broken::Read),
                    // An engine that has stopped reading may still send an answer that says why.
                    _ => answering.await,
                },
                next = &mut answering => match next? {
                    // The engine may answer before it has read the end of the body.
                    next if !is_sent.get() && request.body != Body::Length(0) => {
                        let rest = poll_fn(|context| match sending.as_mut().poll(context) {
                            Poll::Pending if !is_sent.get() => Poll::Pending,
                            _ => Poll::Ready(()),
                        });
                        let _ = tokio::time::timeout(LINGER_TIMEOUT, rest).await;
                        Ok(next)
                    }
                    next => Ok(next),
                },
            }?
        };
        match next {
            Next::Raw if is_sent.get() => join(input, &mut output, client, engine).await,
            Next::Raw => output.finish(client).await.map(|()| Next::Close),
            _ if !is_sent.get() || request.is_last() => Ok(Next::Close),
            next => Ok(next),
        }
    }

    /// Says whether the client gets this line of the answer.
    async fn read_line(&self, action: &mut Action, line: &serde_json::Value) -> bool {
        match action {
            Action::Events(_, hidden) if self.client == Client::Stack => return !self.hides_event(line, hidden).await,
            Action::Events(selection, _) => return self.shows_event(selection, line),
            Action::Transfer(transfer) => transfer.follow(line),
            Action::Load => drop(self.follow_load(line).await.or_log("claim a loaded image")),
            _ => {}
        }
        true
    }

    /// Passes the response on, unless it is one that lasts as long as the connection.
    async fn answer(
        &self,
        request: &ClientRequest,
        action: &mut Action,
        output: &mut Flow<'_>,
        client: &TcpStream,
    ) -> Result<Next, Broken> {
        loop {
            let Some(response) = message::response(output.unseen(), Some(request.kind())) else {
                if output.read().await? {
                    continue;
                }
                return Ok(Next::Close);
            };
            if response.is_final
                && let Action::Start(Starting { container, files_lock, ports_lock }) = action
            {
                drop(files_lock.take());
                self.publish_ports(container).await.or_log("publish a container's ports");
                drop(ports_lock.take());
            }
            if response.is_final && matches!(action, Action::Remove) {
                self.refresh_publishers(vec![self.owner.root.clone()]).await.or_log("free a removed container's ports");
            }
            // The engine has chosen a save's images before it answers, and a load that reads the archive may need the name.
            if response.is_final && matches!(action, Action::Transfer(transfer) if transfer.is_save) {
                self.end_transfer(action).await;
            }
            // A client of HTTP/1.0 gets its events in such a body.
            if response.body == Body::Rest && !matches!(action, Action::Events(..)) {
                return Ok(Next::Raw);
            }
            output.pass(response.length as u64);
            if response.is_final && action.reads_lines() {
                output.flush(client).await?;
                let end =
                    pass_lines(response.body, output, client, async |line| self.read_line(action, line).await).await?;
                if let Action::Transfer(transfer) = action {
                    transfer.is_whole = true;
                }
                self.end_transfer(action).await;
                return flow::write_all(client, &end)
                    .await
                    .map(|()| if response.body == Body::Rest { Next::Close } else { Next::Request });
            }
            if !pass_body(response.body, output, client).await? {
                return Ok(Next::Close);
            } else if response.is_final {
                return Ok(Next::Request);
            }
        }
    }

    /// As `review`. A request that makes or starts something also has the removed worktrees cleared away.
    async fn review_while_clearing(&self, request: &mut ClientRequest) -> Reviewed<Action> {
        let makes_network = request.target.words() == ["networks", "create"];
        let is_for_container =
            matches!(request.target.words()[..], ["containers", "create"] | ["containers", _, "start"]);
        if !self.is_own || request.method != "POST" || !makes_network && !is_for_container {
            return self.review(request).await;
        }
        let as_sent = request.target.clone();
        let attempt = async || {
            request.target = as_sent.clone();
            self.review(request).await
        };
        let has_failed = |outcome: &Reviewed<Action>| match outcome {
            Ok(Action::Answer(reply)) => makes_network && reply.status >= 400,
            Ok(_) => false,
            Err(refusal) => refusal.status == 403,
        };
        self.owner.while_clearing(attempt, has_failed).await
    }
}

impl Action {
    fn reads_lines(&self) -> bool {
        match self {
            Self::Events(..) | Self::Load => true,
            Self::Transfer(transfer) => !transfer.is_save,
            _ => false,
        }
    }
}

/// Passes bytes both ways until the engine closes its side.
async fn join(
    input: &mut Flow<'_>,
    output: &mut Flow<'_>,
    client: &TcpStream,
    engine: &TcpStream,
) -> Result<Next, Broken> {
    let mut answering = std::pin::pin!(output.finish(client));
    tokio::select! {
        answered = &mut answering => answered,
        sent = input.finish(engine) => if sent == Err(Broken::Read) { sent } else { answering.await },
    }
    .map(|()| Next::Close)
}

async fn respond(client: &TcpStream, reply: &Reply, kind: Kind, next: Next) -> Result<Next, Broken> {
    let reason = hyper::StatusCode::from_u16(reply.status).ok().and_then(|status| status.canonical_reason());
    let (body, close) = (format!("{}\n", reply.body), if next == Next::Close { "Connection: close\r\n" } else { "" });
    let head = format!(
        "HTTP/1.1 {} {}\r\nContent-Type: application/json\r\nContent-Length: {}\r\n{close}\r\n",
        reply.status,
        reason.unwrap_or_default(),
        body.len()
    );
    flow::write_all(client, [head, if kind == Kind::Head { String::new() } else { body }].concat().as_bytes())
        .await
        .map(|()| next)
}
