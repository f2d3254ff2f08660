//! Bytes in, bytes out, always in one piece.

#[derive(Default)]
pub struct Queue {
    buffer: Vec<u8>,
    start: usize,
}

impl Queue {
    pub fn bytes(&self) -> &[u8] {
        &self.buffer[self.start..]
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.with_room(bytes.len()).extend_from_slice(bytes);
    }

    pub fn consume(&mut self, count: usize) -> &[u8] {
        self.start += count;
        &self.buffer[self.start - count..self.start]
    }

    /// The last bytes that were pushed.
    pub fn tail(&mut self, count: usize) -> &mut [u8] {
        let start = self.buffer.len() - count;
        &mut self.buffer[start..]
    }

    pub fn with_room(&mut self, room: usize) -> &mut Vec<u8> {
        // Moves no more than was consumed since the last move.
        if self.start >= self.bytes().len() {
            self.buffer.drain(..std::mem::take(&mut self.start));
        }
        self.buffer.reserve(room);
        &mut self.buffer
    }
}
