//! The engine's own framing of an exec's output: a stream's number, three zeroes, and a length.

const HEADER: usize = 8;

#[derive(Default)]
pub struct ExecDemuxer {
    header: Vec<u8>,
    remaining: usize,
}

impl ExecDemuxer {
    /// Hands each piece of payload to `deliver`, which is told whether it is from stderr.
    pub fn open(&mut self, mut bytes: &[u8], mut deliver: impl FnMut(bool, &[u8])) {
        while !bytes.is_empty() {
            let wanted = if self.header.len() < HEADER { HEADER - self.header.len() } else { self.remaining };
            let (piece, rest) = bytes.split_at(wanted.min(bytes.len()));
            bytes = rest;
            if self.header.len() < HEADER {
                self.header.extend(piece);
                let [_, _, _, _, a, b, c, d] = self.header[..] else { continue };
                self.remaining = u32::from_be_bytes([a, b, c, d]) as usize;
            } else {
                self.remaining -= piece.len();
                deliver(self.header[0] != 1, piece);
            }
            if self.remaining == 0 {
                self.header.clear();
            }
        }
    }
}
