//! Passes a body on without looking at it.

use httparse::Status;
use tokio::net::TcpStream;

use super::flow::{Broken, Flow};
use super::message::{Body, MAX_HEAD};

/// Returns false if the body's end cannot be found.
pub async fn pass_body(body: Body, from: &mut Flow<'_>, to: &TcpStream) -> Result<bool, Broken> {
    match body {
        Body::Length(length) => from.pass(length),
        Body::Chunked if pass_chunks(from, to).await? => {}
        Body::Chunked | Body::Rest => return Ok(false),
    }
    from.flush(to).await
}

async fn pass_chunks(from: &mut Flow<'_>, to: &TcpStream) -> Result<bool, Broken> {
    let mut is_at_trailers = false;
    loop {
        let step = if is_at_trailers { trailers(from.unseen()) } else { size_line(from.unseen()) };
        match step {
            Some(Status::Complete((length, 0))) => {
                from.pass(length as u64);
                if std::mem::replace(&mut is_at_trailers, true) {
                    return Ok(true);
                }
            }
            // The two bytes are the line end that follows the chunk's data.
            Some(Status::Complete((length, size))) => from.pass(size.saturating_add(length as u64 + 2)),
            Some(Status::Partial) if from.unseen().len() < MAX_HEAD && from.advance(to).await? => {}
            _ => return Ok(false),
        }
    }
}

/// Parses the fields after the last chunk. Gives their length, with a size of 0 like the last chunk's.
fn trailers(bytes: &[u8]) -> Option<Status<(usize, u64)>> {
    match httparse::parse_headers(bytes, &mut [httparse::EMPTY_HEADER; 32]).ok()? {
        Status::Complete((length, _)) => Some(Status::Complete((length, 0))),
        Status::Partial => Some(Status::Partial),
    }
}

/// Gives the line's length and the chunk's size. A line with a bare line feed is refused: httparse takes that for part
/// of an extension, while some servers end the line there, and so would find other chunks.
fn size_line(bytes: &[u8]) -> Option<Status<(usize, u64)>> {
    match httparse::parse_chunk_size(bytes).ok()? {
        Status::Complete((length, _)) if bytes[..length - 1].contains(&b'\n') => None,
        status => Some(status),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

    use super::*;

    async fn pair() -> (TcpStream, TcpStream) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let near = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        (near, listener.accept().await.unwrap().0)
    }

    #[test]
    fn a_chunks_size_is_on_one_line() {
        for (bytes, expected) in [
            ("a;b=c\r\n\n", Some(Status::Complete((7, 10)))),
            ("a;b", Some(Status::Partial)),
            ("0;nT\n\r\n", None),
            ("2;\nxx\r\n", None),
            ("2\nxx\r\n", None),
        ] {
            assert_eq!(size_line(bytes.as_bytes()), expected, "{bytes:?}");
        }
    }

    #[tokio::test]
    async fn a_chunked_body_ends_wherever_it_is_cut_while_its_sender_stays() {
        for size in [5, 40_000, 300_000] {
            let body = format!("{size:x}\r\n{}\r\n0\r\nDigest: a\r\n\r\n", "x".repeat(size)).into_bytes();
            for cut in (1..10).chain(body.len() - 22..body.len()) {
                let ((mut sender, from), (to, mut receiver)) = (pair().await, pair().await);
                let (mut flow, mut received) = (Flow::new(&from), vec![0; body.len()]);
                let sending = async {
                    sender.write_all(&body[..cut]).await?;
                    tokio::time::sleep(Duration::from_millis(2)).await;
                    sender.write_all(&body[cut..]).await
                };
                let all = async {
                    tokio::join!(sending, pass_body(Body::Chunked, &mut flow, &to), receiver.read_exact(&mut received))
                };
                let (_, has_ended, _) = tokio::time::timeout(Duration::from_secs(20), all).await.expect("no end");
                assert!(has_ended == Ok(true) && received == body, "{size} bytes, cut at {cut}");
            }
        }
    }
}
