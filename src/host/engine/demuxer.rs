//! Splits an exec's output into stdout and stderr. The engine starts each piece with a header: the stream's number,
//! three zeroes, and a length.

use std::io;

use bytes::{Buf, Bytes, BytesMut};
use tokio_util::codec::{Decoder, LengthDelimitedCodec};

const HEADER: usize = 8;

pub struct ExecDemuxer(LengthDelimitedCodec);

#[derive(Debug, PartialEq)]
pub struct Piece {
    pub is_stderr: bool,
    pub bytes: Bytes,
}

impl Default for ExecDemuxer {
    fn default() -> Self {
        Self(
            LengthDelimitedCodec::builder()
                .length_field_offset(4)
                .length_adjustment(HEADER as isize)
                .num_skip(0)
                .new_codec(),
        )
    }
}

impl Decoder for ExecDemuxer {
    type Item = Piece;
    type Error = io::Error;

    fn decode(&mut self, input: &mut BytesMut) -> io::Result<Option<Piece>> {
        Ok(self.0.decode(input)?.map(|mut frame| {
            let is_stderr = frame[0] != 1;
            frame.advance(HEADER);
            Piece { is_stderr, bytes: frame.freeze() }
        }))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn the_framing_is_undone_wherever_it_is_cut(pieces in any::<Vec<(bool, Vec<u8>)>>(), size in 1..40_usize) {
            let wrap = |(is_stderr, bytes): &(bool, Vec<u8>)| [&[1 + u8::from(*is_stderr), 0, 0, 0], &(bytes.len() as u32).to_be_bytes(), &bytes[..]].concat();
            let (mut demuxer, mut input, mut seen) = (ExecDemuxer::default(), BytesMut::new(), Vec::new());
            for chunk in pieces.iter().flat_map(wrap).collect::<Vec<u8>>().chunks(size) {
                input.extend(chunk);
                seen.extend(std::iter::from_fn(|| demuxer.decode(&mut input).unwrap()).map(|piece| (piece.is_stderr, piece.bytes.to_vec())));
            }
            prop_assert_eq!(seen, pieces);
        }
    }
}
