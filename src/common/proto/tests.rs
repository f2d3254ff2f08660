use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::link::MAX_BODY;
use super::*;

const BRIEFLY: Duration = Duration::from_secs(10);

fn relay_and_socket() -> (Relay, UnixStream) {
    let (ours, theirs) = UnixStream::pair().unwrap();
    (Relay::new(Link::socket(ours.into(), true).unwrap()), theirs)
}

fn frame(channel: u32, body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32).to_le_bytes(), &channel.to_le_bytes(), body].concat()
}

#[test]
fn the_greeting_keeps_its_bytes_in_every_version() {
    let (mut relay, mut socket) = relay_and_socket();
    relay.send(&Message::Hello { version: 1 });
    relay.link.flush();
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
    let mut receiver = Relay::new(Link::socket(socket.into(), false).unwrap());
    sender.send(&Message::Started);
    sender.link.flush();
    sender.send(&Message::Continued);
    sender.link.send_ahead(&Message::HangUp);
    sender.link.flush();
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

    #[test]
    fn the_engines_framing_is_undone_wherever_it_is_cut(pieces in any::<Vec<(bool, Vec<u8>)>>(), size in 1..40_usize) {
        let wrap = |(is_stderr, bytes): &(bool, Vec<u8>)| [&[1 + u8::from(*is_stderr), 0, 0, 0], &(bytes.len() as u32).to_be_bytes(), &bytes[..]].concat();
        let (mut demuxer, mut seen, mut sent) = (ExecDemuxer::default(), <[Vec<u8>; 2]>::default(), <[Vec<u8>; 2]>::default());
        for chunk in pieces.iter().flat_map(wrap).collect::<Vec<u8>>().chunks(size) {
            demuxer.open(chunk, |is_stderr, piece| seen[usize::from(is_stderr)].extend(piece));
        }
        pieces.iter().for_each(|(is_stderr, bytes)| sent[usize::from(*is_stderr)].extend(bytes));
        prop_assert_eq!(seen, sent);
    }
}
