//! Fuzzes what the other side may send. The first byte picks the layer, and the second the size of the pieces.

use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use super::tunnel::CHUNK;
use super::*;
use crate::common::proto::frames::{Frame, encode, encode_flow};
use crate::common::proto::{End, Fault, Flow, Framed, Greeting, Reading, Relay, SessionRequest, ToCaller, ToRunner};

/// A larger input might not fit into a socket that nobody reads yet.
const MAX_INPUT: usize = 32 << 10;
const DEADLINE: Duration = Duration::from_secs(15);

pub fn check(input: &[u8]) {
    let [layer, size, bytes @ ..] = &input[..input.len().min(MAX_INPUT)] else { return };
    let size = usize::from(*size) + 1;
    match layer % 4 {
        0 => assert_eq!(read_frames(bytes, size), read_frames(bytes, MAX_INPUT)),
        1 => relay_ends(bytes),
        2 => run(channel_delivers_its_chunks(bytes, size)),
        _ => run(link_ends(bytes, size, if layer & 4 == 0 { Mode::Server } else { Mode::Client })),
    }
}

/// The frames in these bytes, when they arrive in pieces of that size, and whether an error ended them.
fn read_frames(bytes: &[u8], size: usize) -> (Vec<Frame>, bool) {
    let (ours, mut theirs) = UnixStream::pair().unwrap();
    let (mut framed, mut all, mut sent) = (Framed::new(ours.into(), size.is_multiple_of(2)).unwrap(), Vec::new(), 0);
    for piece in bytes.chunks(size) {
        theirs.write_all(piece).unwrap();
        sent += piece.len() as u64;
        while framed.heard < sent {
            framed.fill();
        }
        while let Some(frame) = framed.frame().transpose() {
            let Ok(frame) = frame else { return (all, true) };
            if let Frame::Message(body) = &frame {
                survives_encoding::<SessionRequest>(body);
                survives_encoding::<ToRunner>(body);
                survives_encoding::<ToCaller>(body);
            }
            all.push(frame);
        }
    }
    (all, false)
}

/// If the body is a message of that type, then the message is the same after it is written and read again.
fn survives_encoding<T: Serialize + DeserializeOwned + PartialEq + std::fmt::Debug>(body: &[u8]) {
    if let Ok(message) = frames::decode::<T>(body) {
        assert_eq!(frames::read_one::<T>(&mut &encode(&message)[..]).unwrap(), message);
    }
}

/// A relay with a channel of each kind ends on any input, and consumes the caller's input only from its start.
fn relay_ends(bytes: &[u8]) {
    const INPUT: &[u8] = b"one\ntwo\nthree\n";
    let (ours, mut theirs) = UnixStream::pair().unwrap();
    let mut relay = Relay::new(Framed::new(ours.into(), false).unwrap());
    let ((socket, _far_end), (_unread, output)) = (UnixStream::pair().unwrap(), io::pipe().unwrap());
    let ((mut input, mut feeder), (tokens, mut server)) = (io::pipe().unwrap(), io::pipe().unwrap());
    feeder.write_all(INPUT).and_then(|()| server.write_all(b"++")).unwrap();
    drop(feeder);
    relay.answer(1, Ok(socket));
    relay.add_sink(2, End::private(output).unwrap());
    relay.add_source(3, End::shared(input.as_fd()).unwrap(), Reading::offers(true));
    relay.add_source(4, End::private(tokens).unwrap(), Reading::tokens(End::private(server).unwrap()));
    theirs.write_all(bytes).and_then(|()| theirs.shutdown(std::net::Shutdown::Write)).unwrap();

    let error = std::iter::repeat_with(|| relay.receive::<ToRunner>(DEADLINE)).find_map(Result::err).unwrap();
    assert_ne!(error.kind(), io::ErrorKind::TimedOut);
    let mut left = Vec::new();
    input.read_to_end(&mut left).unwrap();
    assert!(INPUT.ends_with(&left));
}

fn run(work: impl Future<Output = ()>) {
    block_on(async { tokio::time::timeout(DEADLINE, work).await.unwrap() }).unwrap();
}

/// What the channel was opened for, and the bytes that come out of its socket.
async fn accept_channel(channel: Channel) -> Option<(ToHost, Vec<u8>)> {
    let open = channel.request().await.ok()?;
    let _ = channel.answer(&Answer::Accepted).await;
    let ((inner, mut outer), mut delivered) = (tokio::net::UnixStream::pair().unwrap(), Vec::new());
    outer.shutdown().await.unwrap();
    let socket = Socket::new(inner.into_std().unwrap()).unwrap();
    tokio::join!(join(channel, socket), outer.read_to_end(&mut delivered)).1.unwrap();
    Some((open, delivered))
}

async fn channel_delivers_its_chunks(bytes: &[u8], size: usize) {
    if bytes.is_empty() {
        return;
    }
    let (ours, theirs) = tokio::io::duplex(size);
    let ((link, _unused), (_other, mut incoming)) =
        (Link::start(ours, Mode::Client), Link::start(theirs, Mode::Server));
    let (request, stream) = oneshot::channel();
    link.requests.send(request).unwrap();
    let channel = Channel::new(stream.await.unwrap(), None);
    (&channel).write_all(bytes).await.unwrap();
    drop(channel);
    assert_eq!(accept_channel(incoming.recv().await.unwrap()).await, unchunked(bytes));
}

/// A second decoder of the format, to compare with. A chunk that is cut off counts as far as it came.
fn unchunked(bytes: &[u8]) -> Option<(ToHost, Vec<u8>)> {
    let (header, rest) = bytes.split_first_chunk()?;
    let (head, mut rest) = rest.split_at_checked(frames::decode_header(*header).0)?;
    let mut chunks = Vec::new();
    while let Some((length, after)) = rest.split_first_chunk()
        && let length @ 1..=CHUNK = u32::from_be_bytes(*length) as usize
    {
        let (chunk, after) = after.split_at(length.min(after.len()));
        chunks.extend(chunk);
        rest = after;
    }
    Some((postcard::from_bytes(head).ok()?, chunks))
}

/// The link and each of its channels end when the connection does.
async fn link_ends(bytes: &[u8], size: usize, mode: Mode) {
    let (ours, theirs) = tokio::io::duplex(size);
    let ((link, mut incoming), (mut reader, mut writer)) = (Link::start(ours, mode), tokio::io::split(theirs));
    let mut sink = tokio::io::sink();
    let feed = async { (writer.write_all(bytes).await, writer.shutdown().await) };
    let serve = async {
        while let Some(channel) = incoming.recv().await {
            let _ = channel.request::<ToHost>().await;
            let _ = tokio::io::copy(&mut &channel, &mut tokio::io::sink()).await;
        }
    };
    let _ = tokio::join!(link.ask::<Published>(&ToHost::Call), feed, tokio::io::copy(&mut reader, &mut sink), serve);
}

pub fn seeds() -> Vec<Vec<u8>> {
    let messages = [
        encode(&Greeting::CURRENT),
        encode(&SessionRequest::Run(Box::default())),
        encode(&ToRunner::Typed(b"keys".into())),
    ];
    let flows = [
        Flow::Credit { channel: 1, bytes: 9 },
        Flow::Offer { channel: 2, bytes: b"line\n".into(), is_token: false },
        Flow::Taken { channel: 3, count: 4 },
        Flow::Taken { channel: 4, count: 0 },
        Flow::Shutdown { channel: 1 },
        Flow::EndOfFile { channel: 1 },
        Flow::ReaderLeft { channel: 3 },
        Flow::Fault(Fault::Raced { channel: 1 }),
    ];
    let frames = messages.into_iter().chain(flows.iter().map(encode_flow));
    let frames: Vec<Vec<u8>> = frames.map(|frame| [b"\x02\0\0\0\x01\0\0\0hi", &frame[..]].concat()).collect();
    let server = Server { port: 3000, addresses: LOOPBACKS.into() };
    let host = ToHost::Host { address: (LOOPBACKS[1], 5432).into(), waits: super::Waits::Call };
    let channels = [ToHost::Call, ToHost::Servers(vec![server]), ToHost::Engine, host]
        .map(|open| [&encode(&open)[..], b"\0\0\0\x02hi\0\0\0\x01!\0\0\0\0"].concat());
    // A frame of yamux has a version, a kind, flags, a stream and a length.
    let data = |flags: u8, stream: u8, body: &[u8]| {
        [&[0, 0, 0, flags, 0, 0, 0, stream][..], &(body.len() as u32).to_be_bytes(), body].concat()
    };
    let answer = [encode(&Answer::Accepted), encode(&Published::default())].concat();
    let link =
        [data(1, 1, &channels[1]), data(2, 2, &answer), b"\0\x02\0\x01\0\0\0\0\0\0\0\x07".into(), data(8, 1, b"")];

    let with = |layer: u8, bytes: &[u8]| [&[layer, 4], bytes].concat();
    let frames = frames.iter().flat_map(|bytes| [with(0, bytes), with(1, bytes)]);
    frames.chain(channels.iter().map(|bytes| with(2, bytes))).chain([with(3, &link.concat())]).collect()
}
