use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::common::proto::frames::{MAX_BODY, read_one};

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
    relay.send(&Message::Hello { version: 1 });
    relay.framed.flush();
    let mut bytes = [0; 10];
    socket.read_exact(&mut bytes).unwrap();
    assert_eq!(bytes, [2, 0, 0, 0, 255, 255, 255, 255, 0, 1]);
}

#[test]
fn a_frame_over_the_limit_is_refused_before_it_is_read() {
    let (mut relay, mut socket) = relay_and_socket();
    socket.write_all(&[(MAX_BODY as u32 + 1).to_le_bytes(), [0; 4]].concat()).unwrap();
    assert!(relay.expect(BRIEFLY).unwrap_err().to_string().contains("size limit"));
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
    assert!(relay.expect(BRIEFLY).unwrap_err().to_string().contains("credit"));
}

#[test]
fn a_message_overtakes_only_what_is_unsent() {
    let (mut sender, socket) = relay_and_socket();
    let mut receiver = Relay::new(Framed::new(socket.into(), false).unwrap());
    sender.send(&Message::Started);
    sender.framed.flush();
    sender.send(&Message::Continued);
    sender.framed.send_ahead(&Message::HangUp);
    sender.framed.flush();
    assert_eq!(
        [(); 3].map(|()| receiver.expect(BRIEFLY).unwrap()),
        [Message::Started, Message::HangUp, Message::Continued]
    );
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn malformed_frames_end_in_an_error_and_never_a_panic(
        frames in prop::collection::vec((prop::sample::select(&[u32::MAX, u32::MAX, 1, 9][..]), 0..24_u8, any::<Vec<u8>>()), 0..6),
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
        let error = std::iter::repeat_with(|| relay.expect(BRIEFLY)).find_map(Result::err).unwrap();
        prop_assert_ne!(error.kind(), std::io::ErrorKind::TimedOut);
    }
}
