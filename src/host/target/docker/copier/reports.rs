//! The connection to the copier's container, which carries its reports and its orders.

use std::io::{ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use tokio_util::codec::{Decoder, LinesCodec};

use super::error::CopyError;
use crate::common::proto::copier::{Order, Report};
use crate::host::engine::{ExecDemuxer, Piece, without_wrapping};
use crate::host::target::docker::exec::Streams;

/// A copier that works sends its progress many times a second, even while it waits for the disk.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_STDERR: usize = 1024;

pub struct Reports {
    socket: UnixStream,
    unread: BytesMut,
    demuxer: ExecDemuxer,
    stdout: BytesMut,
    stderr: Vec<u8>,
}

impl Reports {
    pub fn new(streams: Streams) -> Result<Self, CopyError> {
        let (socket, early, _) = streams.into_blocking()?;
        let (unread, demuxer) = (BytesMut::from(&early[..]), ExecDemuxer::default());
        Ok(Self { socket, unread, demuxer, stdout: BytesMut::new(), stderr: Vec::new() })
    }

    pub fn order(&mut self, order: &Order) -> Result<(), CopyError> {
        self.socket.write_all(format!("{}\n", serde_json::json!(order)).as_bytes()).map_err(|_| self.ended())
    }

    pub fn next(&mut self, deadline: Option<Instant>) -> Result<Report, CopyError> {
        loop {
            if let Some(line) = LinesCodec::new().decode(&mut self.stdout).map_err(|_| CopyError::OutOfTurn)? {
                return serde_json::from_str(&line).map_err(|_| CopyError::OutOfTurn);
            }
            match self.demuxer.decode(&mut self.unread).map_err(|_| CopyError::OutOfTurn)? {
                Some(Piece { is_stderr: false, bytes }) => self.stdout.extend(bytes),
                Some(Piece { bytes, .. }) => self.stderr.extend(bytes.iter().take(MAX_STDERR - self.stderr.len())),
                None => self.read(deadline)?,
            }
        }
    }

    fn read(&mut self, deadline: Option<Instant>) -> Result<(), CopyError> {
        let left = deadline.map_or(Duration::MAX, |deadline| deadline.saturating_duration_since(Instant::now()));
        if left.is_zero() {
            return Err(CopyError::Deadline);
        }
        // macOS refuses this on a socket whose peer has closed, where nothing can block any more.
        let _ = self.socket.set_read_timeout(Some(left.min(SILENCE_TIMEOUT)));
        let mut chunk = [0; 4096];
        match self.socket.read(&mut chunk) {
            Ok(count @ 1..) => self.unread.extend(&chunk[..count]),
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                return Err(if left <= SILENCE_TIMEOUT { CopyError::Deadline } else { CopyError::Silent });
            }
            Ok(0) | Err(_) => return Err(self.ended()),
        }
        Ok(())
    }

    fn ended(&self) -> CopyError {
        CopyError::Ended(without_wrapping(&String::from_utf8_lossy(&self.stderr)))
    }
}
