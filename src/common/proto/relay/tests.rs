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

fn offer(relay: &mut Relay, bytes: &[u8]) {
    relay.handle_flow(Flow::Offer { channel: 1, bytes: bytes.to_vec(), is_token: false });
}

/// All that the relay has told its caller since the last call.
fn reports(relay: &mut Relay, caller: &UnixStream, has_ended: bool) -> Vec<Frame> {
    relay.report_offers(has_ended);
    relay.framed.flush();
    let mut heard = Framed::new(caller.try_clone().unwrap().into(), false).unwrap();
    heard.fill();
    std::iter::from_fn(|| heard.frame().unwrap()).collect()
}

fn taken(count: u32) -> Frame {
    Frame::Flow(Flow::Taken { channel: 1, count })
}

#[test]
fn only_what_a_command_has_read_of_its_pipe_is_taken() {
    for count in [0, 2, 4] {
        let (mut relay, caller) = relay_and_socket();
        let mut input = relay.add_input(1).unwrap();
        offer(&mut relay, b"a\nb\n");
        assert_eq!(reports(&mut relay, &caller, false), []);
        input.read_exact(&mut vec![0; count]).unwrap();
        drop(input);
        // A child that another test has forked may hold the pipe for a moment, so the reader's leaving is not checked.
        let mut said = reports(&mut relay, &caller, true);
        said.retain(|frame| !matches!(frame, Frame::Flow(Flow::ReaderLeft { .. })));
        assert_eq!(said, if count == 0 { Vec::new() } else { vec![taken(count as u32)] });
    }
}

#[test]
fn an_unread_offer_does_not_keep_the_relay_busy() {
    let (mut relay, _caller) = relay_and_socket();
    let _input = relay.add_input(1).unwrap();
    offer(&mut relay, b"a");
    let (started, mut wakings) = (Instant::now(), 0);
    while let Some(left) = Duration::from_millis(200).checked_sub(started.elapsed()) {
        relay.wait(&[], Some(left)).unwrap();
        wakings += 1;
    }
    assert!(wakings < 50, "{wakings} wakings");
}

#[test]
fn a_line_that_a_command_has_read_from_its_socket_is_taken() {
    let (mut relay, caller) = relay_and_socket();
    let (ours, mut commands) = UnixStream::pair().unwrap();
    relay.answer(1, Ok(ours));
    for _ in 0..2 {
        offer(&mut relay, b"a\n");
        commands.read_exact(&mut [0; 2]).unwrap();
        assert_eq!(reports(&mut relay, &caller, false), [taken(2)]);
    }
}

#[test]
fn a_socket_has_failed_once_its_peer_has_closed_and_not_before() {
    let (ours, theirs) = UnixStream::pair().unwrap();
    theirs.shutdown(std::net::Shutdown::Write).unwrap();
    assert!(!poll::has_failed(ours.as_fd()));
    drop(theirs);
    let deadline = Instant::now() + BRIEFLY;
    while !poll::has_failed(ours.as_fd()) {
        assert!(Instant::now() < deadline);
        std::thread::yield_now();
    }
}

#[test]
fn a_callers_socket_with_a_stalled_reader_does_not_block() {
    let (callers, _stalled) = UnixStream::pair().unwrap();
    callers.set_write_timeout(Some(BRIEFLY)).unwrap();
    let (started, bytes) = (Instant::now(), vec![0; 16 << 20]);
    assert!(End::shared(callers.as_fd()).unwrap().write(&bytes).unwrap() < bytes.len());
    assert!(started.elapsed() < BRIEFLY);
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
