//! Reads a request's body whole, where the proxy must look into it.

use httparse::Status;
use tokio::net::TcpStream;

use super::Reviewed;
use super::request::{ClientRequest, MAX_BODY, malformed, too_large};
use crate::host::http::flow::{self, Flow};
use crate::host::http::message::{Body, MAX_HEAD};

pub async fn read_body(request: &mut ClientRequest, input: &mut Flow<'_>, client: &TcpStream) -> Reviewed<()> {
    if matches!(request.body, Body::Length(length) if length > MAX_BODY as u64) {
        return Err(too_large());
    }
    if request.remove_header("expect", "100-continue") {
        let _ = flow::write_all(client, b"HTTP/1.1 100 Continue\r\n\r\n").await;
    }
    let content = match request.body {
        Body::Length(length) => take(input, whole(length as usize)).await?.0,
        _ => {
            let mut content: Vec<u8> = Vec::new();
            while let Some(chunk) = next_chunk(input, MAX_BODY - content.len()).await? {
                content.extend(chunk);
            }
            content
        }
    };
    (request.content, request.body) = (Some(content), Body::Length(0));
    Ok(())
}

/// Takes one chunk's data out of the flow. `None` at the end of the body.
pub async fn next_chunk(input: &mut Flow<'_>, limit: usize) -> Reviewed<Option<Vec<u8>>> {
    let (_, size) = take(input, |bytes| complete(bytes, httparse::parse_chunk_size(bytes))).await?;
    let size = usize::try_from(size).ok().filter(|size| *size <= limit).ok_or_else(too_large)?;
    if size > 0 {
        let (mut data, ()) = take(input, whole(size.saturating_add(2))).await?;
        data.truncate(size);
        return Ok(Some(data));
    }
    let trailers = |bytes: &[u8]| {
        let mut headers = [httparse::EMPTY_HEADER; 32];
        Ok(complete(bytes, httparse::parse_headers(bytes, &mut headers))?.map(|(length, _)| (length, ())))
    };
    take(input, trailers).await.map(|_| None)
}

fn whole(length: usize) -> impl Fn(&[u8]) -> Reviewed<Option<(usize, ())>> {
    move |bytes| Ok((bytes.len() >= length).then_some((length, ())))
}

fn complete<T>(bytes: &[u8], parsed: Result<Status<T>, impl std::fmt::Display>) -> Reviewed<Option<T>> {
    match parsed.map_err(malformed)? {
        Status::Complete(parsed) => Ok(Some(parsed)),
        Status::Partial if bytes.len() < MAX_HEAD => Ok(None),
        Status::Partial => Err(too_large()),
    }
}

/// Reads until `parse` says how many bytes make the next piece.
async fn take<T>(
    input: &mut Flow<'_>,
    parse: impl Fn(&[u8]) -> Reviewed<Option<(usize, T)>>,
) -> Reviewed<(Vec<u8>, T)> {
    loop {
        match parse(input.unseen())? {
            Some((length, parsed)) => return Ok((input.take(length), parsed)),
            None if input.read().await == Ok(true) => {}
            None => return Err(malformed("it ends early")),
        }
    }
}
