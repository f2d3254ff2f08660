//! The bytes that pass between builds, and the lock that makes one daemon of many.

use std::io::{Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::thread::JoinHandle;

use serde::Serialize;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::broker::{AnyBroker, BrokerReply, BrokerRequest};
use super::publisher::{Published, PublisherClient, PublisherReply, PublisherRequest};
use super::router::{MemberInfo, Publication, RouterClient, RouterReply, RouterRequest};
use super::wire::{self, Caller, Protocol};
use super::{Presence, Timeouts};
use crate::host::state::Home;
use crate::host::state::workspace_dir::WorkspaceDir;

const PORTS: &str = r#"[{"port":5432,"on_host":32768}]"#;

fn home() -> (TempDir, Home) {
    let directory = tempfile::tempdir().unwrap();
    let home = Home { root: directory.path().into() };
    std::fs::create_dir_all(home.sockets()).unwrap();
    (directory, home)
}

fn json(message: &impl Serialize) -> String {
    String::from_utf8(wire::line(message).unwrap()).unwrap().strip_suffix('\n').unwrap().into()
}

fn legacy_frame(body: &[u8]) -> Vec<u8> {
    [&[body.len() as u8, 0, 0, 0, 255, 255, 255, 255], body].concat()
}

/// Stands for a daemon. It serves two callers in turn, and returns what `answer` has noted of each.
fn stand_in(socket: &Path, answer: fn(UnixStream) -> Vec<u8>) -> JoinHandle<Vec<Vec<u8>>> {
    let listener = UnixListener::bind(socket).unwrap();
    std::thread::spawn(move || listener.incoming().take(2).map(|caller| answer(caller.unwrap())).collect())
}

#[test]
fn every_daemon_is_retired_by_the_same_line() {
    let lines = [json(&BrokerRequest::Retire), json(&RouterRequest::Retire), json(&PublisherRequest::Retire)];
    assert_eq!(lines, [r#""Retire""#; 3]);
    assert_eq!(json(&wire::RETIRE), lines[0]);
}

#[test]
fn what_goes_to_a_broker_or_publisher_of_another_build_keeps_its_text() {
    let ports = PublisherReply::Ports(vec![Published { port: 5432, on_host: 32768 }]);
    for (sent, expected) in [
        (json(&BrokerRequest::Stop), r#""Stop""#),
        (json(&BrokerRequest::Reload { container: "a".into() }), r#"{"Reload":{"container":"a"}}"#),
        (json(&BrokerReply::Done), r#""Done""#),
        (json(&PublisherRequest::List), r#""List""#),
        (json(&PublisherRequest::Refresh), r#""Refresh""#),
        (json(&PublisherRequest::Stop), r#""Stop""#),
        (json(&ports), r#"{"Ports":[{"port":5432,"on_host":32768}]}"#),
    ] {
        assert_eq!(sent, expected);
    }
}

#[test]
fn the_router_and_a_legacy_router_understand_each_others_members() {
    let join = r#"{"Join":{"member":{"id":"","root":"","container":"","build":"","supervisor":null,"environment":[]},"is_new":true}}"#;
    let publish = r#"{"Publish":{"id":"a","publication":{"name":"","declared":[],"sees_listen":false,"servers":[],"inherited":[]}}}"#;
    assert_eq!(json(&RouterRequest::Join { member: MemberInfo::default(), is_new: true }), join);
    assert_eq!(json(&RouterRequest::Publish { id: "a".into(), publication: Publication::default() }), publish);
    for legacy in [join.replace("[]", r#"[["HOME","/h"]]"#), publish.replace("[]}", "[[80,8080]]}")] {
        serde_json::from_str::<RouterRequest>(&legacy).unwrap();
    }
    for (reply, text) in
        [(RouterReply::Done, "null"), (RouterReply::Ports(Vec::new()), "[]"), (RouterReply::Verdict(false), "false")]
    {
        assert_eq!((json(&reply), serde_json::from_str::<RouterReply>(text).unwrap()), (text.into(), reply));
    }
}

/// Sends the bytes to a daemon's side of a connection. Returns the request, the reply's bytes, and what was left unread.
async fn exchange<P: Protocol>(sent: &[u8], reply: P::Reply) -> (P, Vec<u8>, Vec<u8>) {
    let (mut client, daemon) = tokio::net::UnixStream::pair().unwrap();
    client.write_all(sent).await.unwrap();
    client.shutdown().await.unwrap();
    let (request, mut caller) = Caller::<P>::receive(daemon, &Timeouts::default()).await.unwrap().unwrap();
    let (mut replied, mut rest) = (Vec::new(), Vec::new());
    caller.reply(&reply).await.unwrap();
    caller.connection.read_to_end(&mut rest).await.unwrap();
    drop(caller);
    client.read_to_end(&mut replied).await.unwrap();
    (request, replied, rest)
}

#[tokio::test]
async fn a_legacy_request_gets_a_legacy_reply() {
    // The frame of a request with this id starts with the byte of a quotation mark, as a line of JSON may.
    let container = "c".repeat(32);
    let reload = [&[2, 32], container.as_bytes()].concat();
    for (body, request) in
        [(&[0][..], BrokerRequest::Retire), (&[1], BrokerRequest::Stop), (&reload, BrokerRequest::Reload { container })]
    {
        assert_eq!(exchange(&legacy_frame(body), BrokerReply::Done).await, (request, legacy_frame(&[0]), Vec::new()));
    }
    for (byte, request) in
        [(b"l", PublisherRequest::List), (b"r", PublisherRequest::Refresh), (b"s", PublisherRequest::Stop)]
    {
        let reply = PublisherReply::Ports(serde_json::from_str(PORTS).unwrap());
        assert_eq!(exchange(byte, reply).await, (request, format!("{PORTS}\n").into(), Vec::new()));
    }
}

#[tokio::test]
async fn the_stream_after_a_request_is_left_unread_however_long_the_line_is() {
    for length in [1, 10_000] {
        let request = BrokerRequest::Command { container: "c".repeat(length) };
        let sent = format!("{}\nstream\n", json(&request));
        assert_eq!(
            exchange(sent.as_bytes(), BrokerReply::Done).await,
            (request, "\"Done\"\n".into(), "stream\n".into())
        );
    }
}

#[test]
fn a_legacy_broker_is_stopped_by_its_own_frame() {
    let (_directory, home) = home();
    let broker = AnyBroker(home.sockets().join("broker.sock"));
    let heard = stand_in(&broker.0, |mut caller| {
        let mut frame = vec![0; 9];
        if caller.read_exact(&mut frame).is_err() {
            return Vec::new();
        }
        caller.write_all(&legacy_frame(&[0])).unwrap();
        frame
    });
    broker.tell(&BrokerRequest::Stop).unwrap();
    assert_eq!(heard.join().unwrap(), [Vec::new(), legacy_frame(&[1])]);
}

#[test]
fn a_legacy_publisher_is_stopped_by_its_own_byte() {
    let (_directory, home) = home();
    let publisher = PublisherClient::new(&home, &WorkspaceDir::named(&home, "dual-a"));
    let heard = stand_in(&publisher.daemon.socket, |mut caller| {
        let mut byte = vec![0];
        caller.read_exact(&mut byte).unwrap();
        if byte != b"s" {
            caller.write_all(PORTS.as_bytes()).unwrap();
        }
        byte
    });
    publisher.stop().unwrap();
    assert_eq!(heard.join().unwrap(), [b"\"", b"s"]);
}

#[tokio::test(start_paused = true)]
async fn only_an_absent_daemon_counts_as_having_no_ports() {
    let (_directory, home) = home();
    let router = RouterClient::new(&home);
    let publisher = PublisherClient::new(&home, &WorkspaceDir::named(&home, "dual-a"));
    let call = || serde_json::from_str(r#"{"id": "a", "from": 1, "to": 2, "can_refuse": false}"#).unwrap();
    assert!(router.call(call()).await.unwrap().is_none() && !router.holds(2).await.unwrap());
    assert_eq!(publisher.list().await.unwrap(), []);

    let _silent = [&router.daemon, &publisher.daemon].map(|daemon| UnixListener::bind(&daemon.socket).unwrap());
    assert!(router.call(call()).await.is_err() && router.holds(2).await.is_err());
    assert!(publisher.list().await.is_err());
}

#[tokio::test]
async fn one_daemon_has_the_lock_and_removes_only_its_own_socket() {
    let (_directory, home) = home();
    let daemon = RouterClient::new(&home).daemon;
    assert_eq!(daemon.presence(), Presence::Absent);
    let tenure = daemon.take_tenure().unwrap().unwrap();
    assert!(daemon.presence() == Presence::Running && daemon.take_tenure().unwrap().is_none());

    let (replaced, current) = (tenure.listen().unwrap(), tenure.listen().unwrap());
    assert!(!replaced.file.is_in_place());
    drop(replaced);
    assert!(current.file.is_in_place());
    drop(current);
    assert!(!daemon.socket.exists());
}

#[test]
fn a_reply_is_read_after_the_daemon_has_closed_its_end() {
    let (caller, mut daemon) = UnixStream::pair().unwrap();
    daemon.write_all(b"\"Done\"\n").unwrap();
    drop(daemon);
    assert!(matches!(wire::read_reply(caller, Timeouts::default().answer), Ok(BrokerReply::Done)));
}

/// A socket that nobody listens on refuses with the same error as a full backlog does on macOS.
#[cfg(not(linux))]
#[tokio::test]
async fn a_daemon_that_refuses_while_it_has_its_lock_is_only_busy() {
    let (_directory, home) = home();
    let mut daemon = RouterClient::new(&home).daemon;
    let socket = tokio::net::UnixSocket::new_stream().unwrap();
    socket.bind(&daemon.socket).unwrap();
    assert!(wire::is_absent(&daemon.connect().await.unwrap_err()));

    let _tenure = daemon.take_tenure().unwrap().unwrap();
    daemon.timeouts.answer = std::time::Duration::from_millis(30);
    assert_eq!(daemon.send_blocking(&RouterRequest::Retire).unwrap_err().kind(), std::io::ErrorKind::TimedOut);

    daemon.timeouts = Timeouts::default();
    let (connected, _listener) = tokio::join!(biased; daemon.connect(), async { socket.listen(1).unwrap() });
    connected.unwrap();
}
