use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::common::proto::frames::{MAX_BODY, encode_flow, read_one};
use crate::common::proto::{Greeting, ToRunner};

const BRIEFLY: Duration = Duration::from_secs(10);

fn relay_and_socket() -> (Relay, UnixStream) {
    let (ours, theirs) = UnixStream::pair().unwrap();
    (Relay::new(Framed::new(ours.into(), true).unwrap()), theirs)
}

fn frame(channel: u32, body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32).to_le_bytes(), &channel.to_le_bytes(), body].concat()
}

#[test]
fn the_greeting_keeps_its_bytes_in_every_version() {
    let (mut relay, mut socket) = relay_and_socket();
    relay.send(&Greeting::Hello { version: 1 });
    relay.framed.flush();
    let mut bytes = [0; 10];
    socket.read_exact(&mut bytes).unwrap();
    assert_eq!(bytes, [2, 0, 0, 0, 255, 255, 255, 255, 0, 1]);
}

#[test]
fn a_frame_over_the_limit_is_refused_before_it_is_read() {
    let (mut relay, mut socket) = relay_and_socket();
    socket.write_all(&[(MAX_BODY as u32 + 1).to_le_bytes(), [0; 4]].concat()).unwrap();
    assert!(relay.receive::<ToRunner>(BRIEFLY).unwrap_err().to_string().contains("size limit"));
}

#[test]
fn one_message_is_not_taken_from_a_frame_that_is_cut_off_or_too_large() {
    let error =
        |length: usize| read_one::<u8>(&mut &[&(length as u64).to_le_bytes()[..], &[7]].concat()[..]).unwrap_err();
    assert_eq!(error(2).kind(), io::ErrorKind::UnexpectedEof);
    assert!(error(MAX_BODY + 1).to_string().contains("size limit"));
}

#[test]
fn a_sender_that_ignores_its_credit_is_cut_off() {
    let (mut relay, mut socket) = relay_and_socket();
    let (_stalled_reader, writer) = std::io::pipe().unwrap();
    relay.add_sink(1, End::private(writer).unwrap());
    std::thread::spawn(move || while socket.write_all(&frame(1, &[0; 1 << 16])).is_ok() {});
    assert!(relay.receive::<ToRunner>(BRIEFLY).unwrap_err().to_string().contains("credit"));
}

#[test]
fn a_message_overtakes_only_what_is_unsent() {
    let (mut sender, socket) = relay_and_socket();
    let mut receiver = Relay::new(Framed::new(socket.into(), false).unwrap());
    sender.send(&ToCaller::Started);
    sender.framed.flush();
    sender.send(&ToCaller::Continued);
    sender.framed.send_ahead(&ToCaller::Signalled);
    sender.framed.flush();
    assert_eq!(
        [(); 3].map(|()| receiver.receive::<ToCaller>(BRIEFLY).unwrap()),
        [ToCaller::Started, ToCaller::Signalled, ToCaller::Continued]
    );
}

#[cfg(linux)]
#[test]
fn a_frame_that_does_not_fit_its_pipe_is_left_with_the_rest() {
    let (mut relay, mut socket) = relay_and_socket();
    // While `Framed` accepts descriptors, it reads past a header.
    relay.framed.take_descriptors();
    let (mut reader, writer) = std::io::pipe().unwrap();
    socket.write_all(&frame(1, b"first, second")[..15]).unwrap();
    assert_eq!(relay.framed.splice_to(|_| Some(writer.as_fd())), Some((1, 7)));
    socket.write_all(b"second").unwrap();
    assert_eq!(relay.framed.splice_to(|_| None), None);
    assert!(matches!(relay.framed.frame().unwrap(), Some(Frame::Bytes(1, rest)) if rest[..] == *b"second"));
    drop(writer);
    assert_eq!(io::read_to_string(&mut reader).unwrap(), "first, ");
}

#[test]
fn a_busy_channel_keeps_its_bytes_in_order_wherever_its_frames_are_cut() {
    let sent: Vec<u8> = (0..1_u32 << 18).flat_map(u32::to_le_bytes).collect();
    for (body, piece) in [(CHUNK, 1 << 20), (70_001, 4099), (1021, 515), (9000, 9011)] {
        let (ours, mut socket) = UnixStream::pair().unwrap();
        let mut relay = Relay::new(Framed::new(ours.into(), false).unwrap());
        let (mut reader, writer) = std::io::pipe().unwrap();
        relay.add_sink(1, End::private(writer).unwrap());
        relay.count(WIDEN_AFTER + 1);
        let mut wire: Vec<u8> = sent.chunks(body).flat_map(|bytes| frame(1, bytes)).collect();
        wire.extend(encode_flow(&Flow::EndOfFile { channel: 1 }));
        let writing = std::thread::spawn(move || {
            wire.chunks(piece).for_each(|bytes| socket.write_all(bytes).unwrap());
            socket
        });
        let reading = std::thread::spawn(move || {
            // The pipe fills up first.
            std::thread::sleep(Duration::from_millis(20));
            let mut received = Vec::new();
            reader.read_to_end(&mut received).map(|_| received).unwrap()
        });
        while relay.has_channels() {
            relay.wait(&[], Some(BRIEFLY)).unwrap();
            assert_eq!(relay.message::<ToRunner>().unwrap(), None);
        }
        assert!(reading.join().unwrap() == sent, "frames of {body}, cut every {piece}");
        writing.join().unwrap();
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn malformed_frames_end_in_an_error_and_never_a_panic(
        frames in prop::collection::vec((prop::sample::select(&[u32::MAX, u32::MAX - 1, 1, 9][..]), 0..10_u8, any::<Vec<u8>>()), 0..6),
        tail in any::<Vec<u8>>(),
    ) {
        let (mut relay, mut socket) = relay_and_socket();
        let (channel, _far_end) = UnixStream::pair().unwrap();
        relay.answer(1, Ok(channel));
        for (channel, kind, rest) in &frames {
            socket.write_all(&frame(*channel, &[&[*kind], &rest[..]].concat())).unwrap();
        }
        socket.write_all(&tail).unwrap();
        drop(socket);
        let error = std::iter::repeat_with(|| relay.receive::<ToRunner>(BRIEFLY)).find_map(Result::err).unwrap();
        prop_assert_ne!(error.kind(), std::io::ErrorKind::TimedOut);
    }
}
