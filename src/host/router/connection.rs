//! One connection to a port on the host, from its first byte to its end.

use std::rc::{Rc, Weak};
use std::time::Duration;

use tokio::net::TcpStream;

use super::exchange::Exchange;
use super::head::{self, Names, Opening, RequestHead};
use super::member::Member;
use super::routing::Route;
use super::table::Destination;
use super::{Router, http2, page};
use crate::common::model::logs::OrLog;
use crate::common::proto::link;
use crate::host::http::flow::{self, Broken, Flow};
use crate::host::http::message::Kind;

/// How long the rest of a first line or a ClientHello may take. After that, the bytes may be another protocol's.
const OPENING_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a client has to read the router's own response.
const LINGER_TIMEOUT: Duration = Duration::from_secs(2);

/// A connection to a workspace's server.
struct Upstream {
    /// A client may stay connected long after the workspace has left, and must not keep its spare sockets open.
    member: Weak<Member>,
    socket: TcpStream,
}

impl Upstream {
    fn leads_to(&self, member: &Rc<Member>) -> bool {
        self.member.as_ptr() == Rc::as_ptr(member)
    }
}

struct Connection<'a> {
    client: &'a TcpStream,
    input: Flow<'a>,
    route: Route,
}

pub async fn serve(router: Rc<Router>, client: TcpStream, destination: Destination) {
    let port = destination.port;
    let Some(route) = Route::new(router, destination, &client).or_log("look at a connection") else { return };
    if let Err(broken) = (Connection { client: &client, input: Flow::new(&client), route }).run().await {
        log::debug!("a connection to port {port} broke: {broken:?}");
        link::abort(&client);
    }
}

impl Connection<'_> {
    async fn run(&mut self) -> Result<(), Broken> {
        if self.route.destination.workspace.is_some() {
            let upstream = self.connect(&Names::default(), None).await.ok_or(Broken::Write)?;
            return self.join(upstream).await;
        }
        let mut early = None;
        if self.input.read_now().is_err() {
            // The client has sent nothing yet. It may be about to send a name, or be waiting for the server to speak
            // first. Even where no server may answer without a name, only a server's greeting tells the two apart.
            let chosen = self.route.choose(&Names::default()).await;
            let may_answer = chosen.is_some();
            if self.input.read_now().is_err() {
                let server = self.dial(chosen.or_else(|| self.route.servers().into_iter().next())).await;
                let server = server.ok_or(Broken::Write)?;
                if self.server_speaks_first(&server).await? {
                    return if may_answer { self.join(server).await } else { Err(Broken::Write) };
                }
                early = Some(server);
            }
        }
        let names = loop {
            match self.opening(head::opening).await? {
                Opening::Http(request) => return self.serve_http(request, early).await,
                Opening::BadHttp(status) => return self.respond(page::refusal(status).as_bytes()).await,
                Opening::Opaque(names) => break names,
                Opening::Http2 | Opening::Unsure if self.route.needs_no_name() => break Names::default(),
                Opening::Http2 => {
                    // A server waits only so long for a preface, and a client may idle for longer before its first request.
                    drop(early);
                    return self.serve_http2().await;
                }
                Opening::Unsure if let Some(server) = self.try_as_other_protocol().await? => {
                    return self.join(server).await;
                }
                Opening::Unsure | Opening::Incomplete => {}
            }
        };
        let upstream = self.connect(&names, early).await.ok_or(Broken::Write)?;
        self.join(upstream).await
    }

    /// Waits until the server or the client has sent something.
    async fn server_speaks_first(&mut self, server: &Upstream) -> Result<bool, Broken> {
        let mut greeting = [0; 5];
        tokio::select! {
            biased;
            read = self.input.read() => return read.map(|_| false),
            _ = server.socket.peek(&mut greeting) => {}
        }
        match &greeting {
            // An HTTP response to no request is the server's time-out for a connection that a browser made ahead.
            b"HTTP/" => Err(Broken::Write),
            // The client of such a server does not wait for it, and its name is yet to come.
            _ if http2::is_greeting(&greeting) => self.input.read().await.map(|_| false),
            _ => Ok(true),
        }
    }

    /// The client has stalled after a few bytes, such as `GE`. They may be all that another protocol's client says, so
    /// the likely server is sent them. Returns that server if it answers, and `None` once the client has gone on.
    async fn try_as_other_protocol(&mut self) -> Result<Option<Upstream>, Broken> {
        let has_content = head::has_content(self.input.unseen());
        let server = if has_content { None } else { self.connect(&Names::default(), None).await };
        let Some(server) = server else { return self.input.read().await.map(|_| None) };
        let sent = self.input.unseen().len();
        flow::write_all(&server.socket, self.input.unseen()).await?;
        if self.server_speaks_first(&server).await? {
            self.input.take(sent);
            return Ok(Some(server));
        }
        link::abort(&server.socket);
        Ok(None)
    }

    /// Reads until `parse` can tell what the client is sending, or the client stalls while that is unsure.
    async fn opening(&mut self, parse: fn(&[u8]) -> Opening) -> Result<Opening, Broken> {
        loop {
            let unseen = self.input.unseen();
            let opening = if unseen.is_empty() { Opening::Incomplete } else { parse(unseen) };
            let has_more = match opening {
                Opening::Incomplete => self.input.read().await?,
                Opening::Unsure => match tokio::time::timeout(OPENING_TIMEOUT, self.input.read()).await {
                    Ok(read) => read?,
                    Err(_) => return Ok(Opening::Unsure),
                },
                clear => return Ok(clear),
            };
            if !has_more {
                return Ok(Opening::Opaque(Names::default()));
            }
        }
    }

    /// Connects to the server that the names choose. The `early` connection is used if it leads to that server.
    async fn connect(&mut self, names: &Names, early: Option<Upstream>) -> Option<Upstream> {
        let chosen = self.route.choose(names).await?;
        if let Some(upstream) = early.filter(|early| early.leads_to(&chosen)) {
            return Some(upstream);
        }
        if let Some(upstream) = self.dial(Some(Rc::clone(&chosen))).await {
            return Some(upstream);
        }
        // The member's server has ended or moved since the last scan.
        chosen.scan().await;
        let chosen = self.route.choose(names).await;
        self.dial(chosen).await
    }

    async fn dial(&self, member: Option<Rc<Member>>) -> Option<Upstream> {
        let member = member?;
        Some(Upstream {
            socket: member.connect(self.route.destination.port).await.or_log("connect to a server")?,
            member: Rc::downgrade(&member),
        })
    }

    async fn join(&mut self, Upstream { socket, .. }: Upstream) -> Result<(), Broken> {
        let requests = async { self.input.finish(&socket).await.map(|()| None::<()>) };
        both(requests, Flow::new(&socket).finish(self.client), &socket).await.map(drop)
    }

    async fn serve_http(&mut self, mut request: RequestHead, mut early: Option<Upstream>) -> Result<(), Broken> {
        loop {
            let Some(upstream) = self.connect(&request.names, early.take()).await else {
                let listed = self.route.listed();
                // A script that polls until the port has a server must see the connection fail, and not a response.
                if listed.is_empty() {
                    return Err(Broken::Write);
                }
                let shown = if request.is_local { &listed[..] } else { &[] };
                let page = page::bad_gateway(self.route.destination.port, shown, request.kind != Kind::Head);
                return self.respond(page.as_bytes()).await;
            };
            let (exchange, mut output, client) = (Exchange::default(), Flow::new(&upstream.socket), self.client);
            let requests = self.send_requests(request, &upstream, &exchange);
            match both(requests, exchange.answer(&mut output, client), &upstream.socket).await? {
                Some(next) => request = next,
                None => return Ok(()),
            }
        }
    }

    async fn serve_http2(&mut self) -> Result<(), Broken> {
        let (mut last, requests, responses) = http2::open(&mut self.input, self.client).await?;
        let Some(upstream) = self.connect(&last, None).await else {
            return self.respond(&responses.bad_gateway(&page::no_server(self.route.destination.port))).await;
        };
        let (route, server) = (&mut self.route, &upstream.socket);
        let is_for_server = async |names: Names| {
            if names == last {
                return true;
            }
            last = names;
            route.choose(&last).await.is_some_and(|chosen| upstream.leads_to(&chosen))
        };
        let requests = async { requests.send(&mut self.input, server, is_for_server).await.map(|()| None::<()>) };
        both(requests, responses.send(&mut Flow::new(server), self.client), server).await.map(drop)
    }

    /// Returns the first request that is not for this server, once all earlier requests are answered.
    async fn send_requests(
        &mut self,
        mut request: RequestHead,
        to: &Upstream,
        exchange: &Exchange,
    ) -> Result<Option<RequestHead>, Broken> {
        while exchange.send(&request, &mut self.input, &to.socket).await? {
            request = match self.opening(head::next_request).await? {
                Opening::Http(next) => next,
                Opening::BadHttp(status) if exchange.wait_until(0).await => {
                    return self.respond(page::refusal(status).as_bytes()).await.and(Err(Broken::Read));
                }
                Opening::BadHttp(_) => return Err(Broken::Read),
                _ => break,
            };
            if !self.route.choose(&request.names).await.is_some_and(|chosen| to.leads_to(&chosen)) {
                return if exchange.wait_until(0).await { Ok(Some(request)) } else { Err(Broken::Write) };
            }
        }
        self.input.finish(&to.socket).await.map(|()| None)
    }

    async fn respond(&mut self, response: &[u8]) -> Result<(), Broken> {
        flow::write_all(self.client, response).await?;
        let _ = rustix::net::shutdown(self.client, rustix::net::Shutdown::Write);
        // Closing with input unread would reset the connection, and the response could be lost.
        let discard = async { while Flow::new(self.client).read().await == Ok(true) {} };
        let _ = tokio::time::timeout(LINGER_TIMEOUT, discard).await;
        Ok(())
    }
}

/// Runs both directions until they have ended, or until the client sends a request for another server.
async fn both<T>(
    requests: impl Future<Output = Result<Option<T>, Broken>>,
    responses: impl Future<Output = Result<(), Broken>>,
    server: &TcpStream,
) -> Result<Option<T>, Broken> {
    let (mut requests, mut responses) = (std::pin::pin!(requests), std::pin::pin!(responses));
    let outcome = tokio::select! {
        biased;
        sent = &mut requests => match sent {
            Ok(Some(_)) | Err(Broken::Read) => sent,
            // A server that no longer reads may still have a response to deliver.
            Ok(None) | Err(Broken::Write) => responses.await.map(|()| None),
            Err(Broken::Reset) => responses.await.and(sent),
        },
        answered = &mut responses => match answered {
            Ok(()) => match requests.await {
                Err(Broken::Read) => Err(Broken::Read),
                _ => Ok(None),
            },
            Err(broken) => Err(broken),
        },
    };
    outcome.inspect_err(|_| link::abort(server))
}
