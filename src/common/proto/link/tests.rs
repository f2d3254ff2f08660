#![expect(clippy::disallowed_methods, reason = "the tests wait for what their tasks return")]

use std::net::{Shutdown, TcpListener};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tokio::net::{TcpStream, UnixStream};

use super::*;

fn run(test: impl Future<Output = ()>) {
    block_on(async { tokio::time::timeout(Duration::from_secs(60), test).await.unwrap() }).unwrap();
}

fn pair() -> (Link, Incoming) {
    let (ours, theirs) = UnixStream::pair().unwrap();
    (Link::start(ours, Mode::Client).0, Link::start(theirs, Mode::Server).1)
}

/// A client and a server, with a channel between them.
async fn connection(link: &Link, incoming: &mut Incoming) -> [TcpStream; 2] {
    let opened = link.open(&ToGuest::Command).await.unwrap();
    let accepted = incoming.recv().await.unwrap();
    assert_eq!(accepted.request::<ToGuest>().await.unwrap(), ToGuest::Command);
    accepted.answer(&Answer::Accepted).await.unwrap();
    [opened, accepted].map(|channel| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let outer = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        tokio::task::spawn_local(join(channel, Socket::new(listener.accept().unwrap().0).unwrap()));
        outer.set_nonblocking(true).unwrap();
        TcpStream::from_std(outer).unwrap()
    })
}

async fn rest(socket: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    socket.read_to_end(&mut bytes).await.map(|_| bytes)
}

#[test]
fn a_half_closed_connection_still_carries_the_answer() {
    run(async {
        let (link, mut incoming) = pair();
        let [mut client, mut server] = connection(&link, &mut incoming).await;
        client.write_all(b"question").await.unwrap();
        client.shutdown().await.unwrap();
        assert_eq!(rest(&mut server).await.unwrap(), b"question");
        let answer = vec![7; 3 << 20];
        let (_, got) =
            tokio::join!(async { (server.write_all(&answer).await, server.shutdown().await) }, rest(&mut client));
        assert!(got.unwrap() == answer);
    });
}

#[test]
fn a_reset_is_not_an_end_of_file() {
    run(async {
        let (link, mut incoming) = pair();
        let [mut client, server] = connection(&link, &mut incoming).await;
        Socket::new(server.into_std().unwrap()).unwrap().abort();
        assert_eq!(rest(&mut client).await.unwrap_err().kind(), io::ErrorKind::ConnectionReset);
    });
}

#[test]
fn a_writer_learns_that_its_reader_left() {
    run(async {
        let (link, mut incoming) = pair();
        let [client, mut server] = connection(&link, &mut incoming).await;
        client.into_std().unwrap().shutdown(Shutdown::Both).unwrap();
        while server.write_all(&[0; 4096]).await.is_ok() {}
    });
}

#[test]
fn a_stalled_channel_takes_a_bounded_amount_and_holds_up_no_other() {
    run(async {
        let (link, mut incoming) = pair();
        let [mut writer, _never_read] = connection(&link, &mut incoming).await;
        let mut taken = 0;
        while let Ok(count) = tokio::time::timeout(Duration::from_millis(300), writer.write(&[0; 1 << 16])).await {
            taken += count.unwrap();
            assert!(taken < 64 << 20);
        }
        let [mut client, mut server] = connection(&link, &mut incoming).await;
        client.write_u8(42).await.unwrap();
        assert_eq!(server.read_u8().await.unwrap(), 42);
    });
}

/// Each side's first frame is a ping, and here it arrives when neither side has room to answer.
#[test]
fn pings_that_cross_on_a_full_link_do_not_stop_it() {
    run(async {
        let ((ours, mut near), (theirs, mut far)) = (tokio::io::duplex(1024), tokio::io::duplex(1024));
        let ends = [Link::start(ours, Mode::Client), Link::start(theirs, Mode::Server)].map(|(link, mut incoming)| {
            tokio::task::spawn_local(async move {
                let sent = link.open(&ToGuest::Command).await.unwrap();
                (&sent).write_all(&[7; 200_000]).await.unwrap();
                let received = incoming.recv().await.unwrap();
                received.request::<ToGuest>().await.unwrap();
                (&received).read_exact(&mut vec![0; 200_000]).await.unwrap();
                (link, incoming, sent, received)
            })
        });
        tokio::time::sleep(Duration::from_millis(50)).await;
        tokio::task::spawn_local(async move { tokio::io::copy_bidirectional(&mut near, &mut far).await });
        let all = tokio::time::timeout(Duration::from_secs(10), futures_util::future::join_all(ends)).await.unwrap();
        assert!(all.iter().all(Result::is_ok));
    });
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_bytes_on_a_channel_end_in_an_error_or_a_close(length in 0..40_u8, bytes in any::<Vec<u8>>()) {
        run(async {
            let (link, mut incoming) = pair();
            let (request, stream) = oneshot::channel();
            link.requests.send(request).unwrap();
            let channel = Channel::new(stream.await.unwrap(), None);
            (&channel).write_all(&[&[length, 0, 0, 0], &bytes[..]].concat()).await.unwrap();
            drop(channel);
            let (accepted, (inner, _outer)) = (incoming.recv().await.unwrap(), std::os::unix::net::UnixStream::pair().unwrap());
            let _ = accepted.request::<ToGuest>().await;
            join(accepted, Socket::new(inner).unwrap()).await;
        });
    }
}
