//! Reads an answer that comes as lines of JSON, such as events or a load's progress, while it passes to the client.

use serde_json::Value;
use tokio::net::TcpStream;

use super::body::next_piece;
use crate::host::http::flow::{self, Broken, Flow};
use crate::host::http::message::Body;

/// Passes on a body without the lines that `keep` rejects. A body with a `Content-Length` keeps all its lines. Returns the
/// body's last bytes for the caller to send, so that the caller can act before the client sees the end.
pub async fn pass_lines(
    body: Body,
    from: &mut Flow<'_>,
    to: &TcpStream,
    mut keep: impl AsyncFnMut(&Value) -> bool,
) -> Result<Vec<u8>, Broken> {
    let (mut rest, mut unread, mut kept) = (body, Vec::new(), Vec::new());
    loop {
        let piece = next_piece(&mut rest, from).await.or(Err(Broken::Read))?;
        unread.extend(piece.iter().flatten());
        let whole = match piece {
            Some(_) => unread.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1),
            None => unread.len(),
        };
        for line in unread[..whole].split_inclusive(|byte| *byte == b'\n') {
            // In `application/json-seq`, a record separator starts each line.
            match serde_json::from_slice(line.strip_prefix(b"\x1e").unwrap_or(line)) {
                Ok(value) if !keep(&value).await && !matches!(body, Body::Length(_)) => {}
                _ => kept.extend(line),
            }
        }
        unread.drain(..whole);
        if body == Body::Chunked && !kept.is_empty() {
            flow::write_all(to, &[format!("{:x}\r\n", kept.len()).as_bytes(), &kept, b"\r\n"].concat()).await?;
            kept.clear();
        } else if body == Body::Rest {
            flow::write_all(to, &std::mem::take(&mut kept)).await?;
        }
        if piece.is_none() {
            return Ok(if body == Body::Chunked { b"0\r\n\r\n".into() } else { kept });
        }
    }
}
