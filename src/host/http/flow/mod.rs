//! One direction of a connection. The caller looks at as many bytes as it needs to, and marks the rest as passed. No
//! byte is ever changed.

#[cfg(linux)]
mod splice;

use std::io;

use tokio::io::Interest;
use tokio::net::TcpStream;

use crate::common::sys::scheduling;

const READ_SIZE: usize = 64 << 10;

/// Which side of a flow has failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Broken {
    Read,
    Write,
    /// A write found that the receiver had reset the connection. A later read from that socket will not report it again.
    Reset,
}

impl Broken {
    fn writing(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::ConnectionReset { Self::Reset } else { Self::Write }
    }
}

pub struct Flow<'a> {
    from: &'a TcpStream,
    buffer: Vec<u8>,
    /// How many bytes are to be sent on without being looked at. The count can reach beyond the buffer.
    passed: u64,
}

impl<'a> Flow<'a> {
    pub fn new(from: &'a TcpStream) -> Self {
        Self { from, buffer: Vec::new(), passed: 0 }
    }

    /// The bytes that have been read, and not yet passed.
    pub fn unseen(&self) -> &[u8] {
        usize::try_from(self.passed).ok().and_then(|passed| self.buffer.get(passed..)).unwrap_or_default()
    }

    pub fn pass(&mut self, count: u64) {
        self.passed = self.passed.saturating_add(count);
    }

    /// Takes that many of the unseen bytes out of the flow. All that was passed must have been flushed.
    pub fn take(&mut self, count: usize) -> Vec<u8> {
        let rest = self.buffer.split_off(count);
        std::mem::replace(&mut self.buffer, rest)
    }

    /// Reads what is there without waiting, even if the runtime has not yet seen the socket become readable.
    pub fn read_now(&mut self) -> io::Result<usize> {
        // The buffer is allocated only now, so that an idle connection holds none.
        self.buffer.reserve(READ_SIZE / 2 + if self.buffer.is_empty() { READ_SIZE / 2 } else { 0 });
        let read = rustix::io::read(self.from, rustix::buffer::spare_capacity(&mut self.buffer));
        if self.buffer.is_empty() {
            self.buffer = Vec::new();
        }
        Ok(read?)
    }

    /// Returns false at the end of the stream. The passed bytes in the buffer must have been written.
    pub async fn read(&mut self) -> Result<bool, Broken> {
        tokio::task::coop::consume_budget().await;
        let from = self.from;
        from.async_io(Interest::READABLE, || self.read_now()).await.map(|count| count > 0).or(Err(Broken::Read))
    }

    /// Writes the passed bytes that it has, and then reads once. Returns false at the end of the stream.
    pub async fn advance(&mut self, to: &TcpStream) -> Result<bool, Broken> {
        Ok(self.send(to).await? && self.read().await?)
    }

    /// Writes all passed bytes. Returns false if the stream ended first.
    pub async fn flush(&mut self, to: &TcpStream) -> Result<bool, Broken> {
        while self.send(to).await? {
            if self.passed == 0 {
                return Ok(true);
            } else if !self.read().await? {
                break;
            }
        }
        Ok(false)
    }

    /// Writes passed bytes, as far as that needs no read into the buffer. Returns false at the end of the stream.
    async fn send(&mut self, to: &TcpStream) -> Result<bool, Broken> {
        let count = self.buffer.len().min(self.passed.try_into().unwrap_or(usize::MAX));
        write_all(to, &self.buffer[..count]).await?;
        scheduling::count_relayed(count);
        self.buffer = self.buffer.split_off(count);
        self.passed -= count as u64;
        // A short remainder is not spliced but read with what follows it, so that one write carries both.
        #[cfg(linux)]
        while self.passed >= READ_SIZE as u64
            && let Some(count) = splice::once(self.from, to, self.passed).await?
        {
            if count == 0 {
                return Ok(false);
            }
            self.passed -= count;
        }
        Ok(true)
    }

    /// Passes on the rest of the stream, and then its end.
    pub async fn finish(&mut self, to: &TcpStream) -> Result<(), Broken> {
        self.pass(u64::MAX);
        self.flush(to).await?;
        let _ = rustix::net::shutdown(to, rustix::net::Shutdown::Write);
        Ok(())
    }
}

pub async fn write_all(to: &TcpStream, mut bytes: &[u8]) -> Result<(), Broken> {
    while !bytes.is_empty() {
        bytes = &bytes[write(to, || rustix::io::write(to, bytes)).await?..];
    }
    Ok(())
}

pub async fn write(to: &TcpStream, mut attempt: impl FnMut() -> rustix::io::Result<usize>) -> Result<usize, Broken> {
    // A new socket has room before the runtime knows it.
    match attempt() {
        Err(rustix::io::Errno::AGAIN) => to.async_io(Interest::WRITABLE, || Ok(attempt()?)).await,
        written => written.map_err(Into::into),
    }
    .map_err(Broken::writing)
}
