//! Reads a request's body whole, where the proxy must look into it.

use std::fs::File;
use std::io::{Read, Write};

use httparse::Status;
use tokio::net::TcpStream;

use super::Reviewed;
use super::request::{ClientRequest, MAX_BODY, malformed, too_large};
use crate::host::docker::DockerError;
use crate::host::http::flow::{self, Broken, Flow};
use crate::host::http::message::{Body, MAX_HEAD};

const PIECE: u64 = 256 << 10;

pub async fn read_body(request: &mut ClientRequest, input: &mut Flow<'_>, client: &TcpStream) -> Reviewed<()> {
    if matches!(request.body, Body::Length(length) if length > MAX_BODY as u64) {
        return Err(too_large());
    }
    ask_for_body(request, client).await;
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

/// Like `read_body`, for a body of any size.
pub async fn save_body(request: &mut ClientRequest, input: &mut Flow<'_>, client: &TcpStream) -> Reviewed<()> {
    ask_for_body(request, client).await;
    let mut file = tempfile::tempfile().map_err(DockerError::io("keep the request's body"))?;
    let mut length = 0;
    while let Some(piece) = next_piece(&mut request.body, input).await? {
        file.write_all(&piece).map_err(DockerError::io("keep the request's body"))?;
        length += piece.len() as u64;
    }
    request.file = Some((file, length));
    Ok(())
}

pub async fn send_file(mut file: &File, to: &TcpStream) -> Result<(), Broken> {
    let mut buffer = vec![0; PIECE as usize];
    while let count @ 1.. = file.read(&mut buffer).or(Err(Broken::Read))? {
        flow::write_all(to, &buffer[..count]).await?;
        tokio::task::yield_now().await;
    }
    Ok(())
}

async fn ask_for_body(request: &mut ClientRequest, client: &TcpStream) {
    if request.remove_header("expect", "100-continue") {
        let _ = flow::write_all(client, b"HTTP/1.1 100 Continue\r\n\r\n").await;
    }
}

/// Takes some of a body's data out of the flow, and leaves in `rest` what is still to come. `None` at the body's end.
pub async fn next_piece(rest: &mut Body, input: &mut Flow<'_>) -> Reviewed<Option<Vec<u8>>> {
    let piece = match rest {
        Body::Length(0) => None,
        Body::Length(length) => {
            let size = PIECE.min(*length);
            *length -= size;
            Some(take(input, whole(size as usize)).await?.0)
        }
        Body::Rest if input.unseen().is_empty() && input.read().await != Ok(true) => None,
        Body::Rest => Some(input.take(input.unseen().len())),
        _ => next_chunk(input, usize::MAX).await?,
    };
    if piece.is_none() {
        *rest = Body::Length(0);
    }
    Ok(piece)
}

/// Takes one chunk's data out of the flow. `None` at the end of the body.
async fn next_chunk(input: &mut Flow<'_>, limit: usize) -> Reviewed<Option<Vec<u8>>> {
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
