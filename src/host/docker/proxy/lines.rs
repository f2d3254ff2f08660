//! Reads an answer that comes as lines of JSON, such as events or a load's progress, while it passes to the client.

use serde_json::Value;
use tokio::net::TcpStream;

use super::body::next_chunk;
use crate::host::http::flow::{self, Broken, Flow};

pub const LAST_CHUNK: &[u8] = b"0\r\n\r\n";

/// Passes on the lines of a chunked body that `keep` accepts, and every line that is not JSON. The caller sends
/// `LAST_CHUNK`, and so can act before the client sees the end.
pub async fn pass_lines(
    from: &mut Flow<'_>,
    to: &TcpStream,
    mut keep: impl AsyncFnMut(&Value) -> bool,
) -> Result<(), Broken> {
    let mut unread: Vec<u8> = Vec::new();
    loop {
        let chunk = next_chunk(from, usize::MAX).await.or(Err(Broken::Read))?;
        unread.extend(chunk.iter().flatten());
        let whole = match chunk {
            Some(_) => unread.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1),
            None => unread.len(),
        };
        let mut kept: Vec<u8> = Vec::new();
        for line in unread[..whole].split_inclusive(|byte| *byte == b'\n') {
            // In `application/json-seq`, a record separator starts each line.
            match serde_json::from_slice(line.strip_prefix(b"\x1e").unwrap_or(line)) {
                Ok(value) if !keep(&value).await => {}
                _ => kept.extend(line),
            }
        }
        unread.drain(..whole);
        if !kept.is_empty() {
            flow::write_all(to, &[format!("{:x}\r\n", kept.len()).as_bytes(), &kept, b"\r\n"].concat()).await?;
        }
        if chunk.is_none() {
            return Ok(());
        }
    }
}
