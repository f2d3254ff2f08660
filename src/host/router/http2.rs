//! Follows cleartext HTTP/2 (RFC 9113) on a connection, to read the names in each request.
//!
//! A client may send no request until it has the server's SETTINGS, and the request tells which server that is. So the
//! router sends empty SETTINGS of its own, and acknowledges the client's. To the client, the server's SETTINGS are then
//! an update. Each side's one acknowledgement too many is taken out, and every request and response passes unchanged.

use loona_hpack::{Decoder, Encoder};
use tokio::net::TcpStream;

use super::head::{Names, PREFACE};
use crate::host::http::flow::{self, Broken, Flow};

const FRAME_HEADER: usize = 9;
/// The limit on a block of headers, on the table that they refer to, and on all that comes before the first request.
const MAX_HELD: usize = 1 << 20;

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const GOAWAY: u8 = 7;
const CONTINUATION: u8 = 9;

const ACK: u8 = 0x1;
const END_STREAM: u8 = 0x1;
const END_HEADERS: u8 = 0x4;
const PADDED: u8 = 0x8;
const PRIORITY: u8 = 0x20;

const GRPC: &str = "application/grpc";
const SETTING_SIZE: usize = 6;
/// RFC 9218 allows this setting only in the first SETTINGS, and those were the router's.
const NO_RFC7540_PRIORITIES: [u8; 2] = [0, 9];

#[derive(Debug, Clone, Copy)]
struct Frame {
    /// This includes the frame's header.
    length: usize,
    kind: u8,
    flags: u8,
    stream: [u8; 4],
}

impl Frame {
    fn at(bytes: &[u8]) -> Option<Self> {
        let &[high, middle, low, kind, flags, stream @ ..] = bytes.first_chunk::<FRAME_HEADER>()?;
        Some(Self { length: FRAME_HEADER + u32::from_be_bytes([0, high, middle, low]) as usize, kind, flags, stream })
    }

    fn is_ack(self) -> bool {
        self.flags & ACK != 0
    }
}

/// A frame that concerns the whole connection.
fn frame(kind: u8, flags: u8, payload: &[u8]) -> Vec<u8> {
    frame_on([0; 4], kind, flags, payload)
}

fn frame_on(stream: [u8; 4], kind: u8, flags: u8, payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags], &stream, payload].concat()
}

/// Whether a server's first bytes are its SETTINGS, which many send as soon as they have accepted.
pub fn is_greeting(bytes: &[u8; 5]) -> bool {
    matches!(bytes, [0, 0, length, SETTINGS, 0] if usize::from(*length) % SETTING_SIZE == 0)
}

/// The client's side of a connection.
pub struct Requests {
    headers: Headers,
    /// All that the server has yet to be sent.
    held: Vec<u8>,
    /// The client has yet to acknowledge the router's SETTINGS.
    owes_ack: bool,
}

/// The server's side of a connection.
pub struct Responses {
    /// How many of the client's SETTINGS the router has acknowledged already.
    acknowledged: usize,
    /// These two describe the first request.
    stream: [u8; 4],
    is_grpc: bool,
}

/// Stands in for the server until the first request has come, and returns that request's names. `input` must start with
/// the preface.
pub async fn open(input: &mut Flow<'_>, client: &TcpStream) -> Result<(Names, Requests, Responses), Broken> {
    let mut requests = Requests { headers: Headers::new(), held: input.take(PREFACE.len()), owes_ack: true };
    let mut acknowledged = 0;
    flow::write_all(client, &frame(SETTINGS, 0, &[])).await?;
    loop {
        // Nothing has been passed, so nothing is written to the socket that is given here.
        let next = next_frame(input, client).await?.ok_or(Broken::Read)?;
        if next.kind == DATA || requests.held.len() > MAX_HELD {
            return Err(Broken::Read);
        }
        let bytes = input.take(next.length);
        match next.kind {
            SETTINGS if next.is_ack() => requests.owes_ack = false,
            PING if !next.is_ack() => flow::write_all(client, &frame(PING, ACK, &bytes[FRAME_HEADER..])).await?,
            _ => requests.held.extend(&bytes),
        }
        if next.kind == SETTINGS && !next.is_ack() {
            acknowledged += 1;
            flow::write_all(client, &frame(SETTINGS, ACK, &[])).await?;
        }
        if let Some(names) = requests.headers.read(next, &bytes)? {
            let responses = Responses { acknowledged, stream: next.stream, is_grpc: requests.headers.has_seen_grpc };
            return Ok((names, requests, responses));
        }
    }
}

impl Requests {
    /// Passes on all that the client sends. A connection cannot change its server, so it fails at the first request for
    /// which `is_for_server` is false.
    pub async fn send(
        mut self,
        input: &mut Flow<'_>,
        server: &TcpStream,
        mut is_for_server: impl AsyncFnMut(Names) -> bool,
    ) -> Result<(), Broken> {
        flow::write_all(server, &std::mem::take(&mut self.held)).await?;
        while let Some(next) = next_frame(input, server).await? {
            if next.kind == SETTINGS && next.is_ack() && std::mem::take(&mut self.owes_ack) {
                input.flush(server).await?;
                input.take(next.length);
                continue;
            }
            if next.kind != DATA
                && let Some(names) = self.headers.read(next, &input.unseen()[..next.length])?
                && !is_for_server(names).await
            {
                return Err(Broken::Read);
            }
            input.pass(next.length as u64);
        }
        input.finish(server).await
    }
}

impl Responses {
    /// Fails the first request, and ends the connection. gRPC has its own way to fail, and shows the cause only then.
    pub fn bad_gateway(self, cause: &str) -> Vec<u8> {
        let unavailable = [(":status", "200"), ("content-type", GRPC), ("grpc-status", "14"), ("grpc-message", cause)];
        let fields = if self.is_grpc { &unavailable[..] } else { &[(":status", "502")] }.iter();
        let block = Encoder::new().encode(fields.map(|(name, value)| (name.as_bytes(), value.as_bytes())));
        let goodbye = frame(GOAWAY, 0, &[self.stream, [0; 4]].concat());
        [frame_on(self.stream, HEADERS, END_STREAM | END_HEADERS, &block), goodbye].concat()
    }

    /// Passes on all that the server sends, and then the end of its stream.
    pub async fn send(mut self, output: &mut Flow<'_>, client: &TcpStream) -> Result<(), Broken> {
        while self.acknowledged > 0
            && let Some(next) = next_frame(output, client).await?
        {
            if next.kind != SETTINGS {
                output.pass(next.length as u64);
                continue;
            }
            output.flush(client).await?;
            let bytes = output.take(next.length);
            if next.is_ack() {
                self.acknowledged -= 1;
            } else {
                let settings = bytes[FRAME_HEADER..].chunks(SETTING_SIZE);
                let kept: Vec<&[u8]> =
                    settings.filter(|setting| !setting.starts_with(&NO_RFC7540_PRIORITIES)).collect();
                flow::write_all(client, &frame(SETTINGS, 0, &kept.concat())).await?;
            }
        }
        output.finish(client).await
    }
}

/// Reads until a frame starts the unseen bytes. Unless it is DATA, all of it is there. It is `None` at the stream's end.
async fn next_frame(flow: &mut Flow<'_>, to: &TcpStream) -> Result<Option<Frame>, Broken> {
    loop {
        match Frame::at(flow.unseen()) {
            Some(frame) if frame.kind == DATA || frame.length <= flow.unseen().len() => return Ok(Some(frame)),
            Some(frame) if frame.length > MAX_HELD => return Err(Broken::Read),
            _ if flow.advance(to).await? => {}
            _ => return Ok(None),
        }
    }
}

/// Decodes a client's blocks of headers. Each may refer to the earlier ones, so none can be left out.
struct Headers {
    decoder: Decoder<'static>,
    block: Vec<u8>,
    has_seen_grpc: bool,
}

impl Headers {
    fn new() -> Self {
        let mut decoder = Decoder::new();
        decoder.set_max_allowed_table_size(MAX_HELD);
        Self { decoder, block: Vec::new(), has_seen_grpc: false }
    }

    /// Takes a whole frame, and returns the names of the request whose headers it ends.
    fn read(&mut self, frame: Frame, bytes: &[u8]) -> Result<Option<Names>, Broken> {
        let payload = &bytes[FRAME_HEADER..];
        self.block.extend(match frame.kind {
            HEADERS => fragment(frame.flags, payload).ok_or(Broken::Read)?,
            CONTINUATION if self.block.len() < MAX_HELD => payload,
            CONTINUATION => return Err(Broken::Read),
            _ => return Ok(None),
        });
        if frame.flags & END_HEADERS == 0 {
            return Ok(None);
        }
        let [mut method, mut authority, mut host, mut origin, mut referer] = [const { None::<String> }; 5];
        let decoded = self.decoder.decode_with_cb(&std::mem::take(&mut self.block), |name, value| {
            self.has_seen_grpc |= &*name == b"content-type" && value.starts_with(GRPC.as_bytes());
            let field = match &*name {
                b":method" => &mut method,
                b":authority" => &mut authority,
                b"host" => &mut host,
                b"origin" => &mut origin,
                b"referer" => &mut referer,
                _ => return,
            };
            field.get_or_insert_with(|| String::from_utf8_lossy(&value).into());
        });
        decoded.or(Err(Broken::Read))?;
        // A block with no method holds a request's trailers.
        Ok(method.map(|_| Names::new(authority.or(host).as_deref(), [origin.as_deref(), referer.as_deref()])))
    }
}

/// The part of a HEADERS frame's payload that belongs to the block.
fn fragment(flags: u8, payload: &[u8]) -> Option<&[u8]> {
    let (padding, rest) = if flags & PADDED == 0 { (&0, payload) } else { payload.split_first()? };
    rest.get(if flags & PRIORITY == 0 { 0 } else { 5 }..rest.len().checked_sub((*padding).into())?)
}

/// The names of all requests in a client's frames, as far as those can be read.
#[cfg(any(test, fuzzing))]
pub fn names_in(mut bytes: &[u8]) -> Vec<Names> {
    let (mut headers, mut all) = (Headers::new(), Vec::new());
    while let Some(frame) = Frame::at(bytes)
        && let Some((whole, rest)) = bytes.split_at_checked(frame.length)
        && let Ok(names) = headers.read(frame, whole)
    {
        all.extend(names);
        bytes = rest;
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_request_gives_its_name_however_it_is_framed() {
        let mut encoder = Encoder::new();
        let mut request = |field: &str, value: &str| {
            encoder.encode([(&b":method"[..], &b"POST"[..]), (field.as_bytes(), value.as_bytes())])
        };
        let (first, again) = (request(":authority", "a.localhost:1"), request(":authority", "a.localhost:1"));
        let (by_host, nameless) = (request("host", "b.localhost"), request(":authority", "localhost:1"));
        let trailers = encoder.encode([(&b"host"[..], &b"c.localhost"[..])]);
        let frames = [
            frame(SETTINGS, 0, &[]),
            frame(HEADERS, PADDED | PRIORITY, &[&[2, 0, 0, 0, 0, 16], &first[..4], &[0, 0]].concat()),
            frame(CONTINUATION, END_HEADERS, &first[4..]),
            frame(DATA, END_HEADERS, &by_host),
            frame(HEADERS, END_HEADERS, &again),
            frame(HEADERS, END_HEADERS, &by_host),
            frame(HEADERS, END_HEADERS, &nameless),
            frame(HEADERS, END_HEADERS, &trailers),
            frame(HEADERS, END_HEADERS | PADDED, &[9, 0]),
            frame(HEADERS, END_HEADERS, &again),
        ];
        let names = names_in(&frames.concat());
        let hosts: Vec<Option<&str>> = names.iter().map(|names| names.host.as_deref()).collect();
        assert_eq!(hosts, [Some("a"), Some("a"), Some("b"), None]);
    }
}
