//! Passes a body on without looking at it.

use httparse::Status;
use tokio::net::TcpStream;

use super::flow::{Broken, Flow};
use super::message::{Body, MAX_HEAD};

/// False if its end cannot be found.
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
        let step =
            match is_at_trailers {
                false => httparse::parse_chunk_size(from.unseen()).ok(),
                true => httparse::parse_headers(from.unseen(), &mut [httparse::EMPTY_HEADER; 32]).ok().map(|status| {
                    match status {
                        Status::Complete((length, _)) => Status::Complete((length, 0)),
                        Status::Partial => Status::Partial,
                    }
                }),
            };
        match step {
            Some(Status::Complete((length, 0))) => {
                from.pass(length as u64);
                if std::mem::replace(&mut is_at_trailers, true) {
                    return Ok(true);
                }
            }
            // With the line end after the chunk's bytes.
            Some(Status::Complete((length, size))) => from.pass(size.saturating_add(length as u64 + 2)),
            Some(Status::Partial) if from.unseen().len() < MAX_HEAD && from.advance(to).await? => {}
            _ => return Ok(false),
        }
    }
}
