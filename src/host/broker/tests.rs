//! A broker with an in-memory link to a stand-in supervisor. Time is paused, so a time-out passes at once.

use std::time::Duration;

use futures_util::FutureExt;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::task::{JoinHandle, LocalSet};
use tokio::time::{Instant, sleep};

use super::*;
use crate::common::proto::link::{Answer, Channel, Killed, Mode, Socket, ToGuest, ToHost};
use crate::host::daemon::Timeouts;
use crate::host::daemon::broker::{BrokerClient, BrokerReply, BrokerRequest};
use crate::host::state::Home;

const CONTAINER: &str = "container";
const RECORD: &str = r#"{"version": 1, "id": "container", "name": "", "shape": {}, "environment": [], "user": null,
    "build": "build", "reach": {"Stream": {"supervisor": ["dual"], "why": ""}}, "is_set_up": true}"#;
/// The stand-in supervisor never answers a request to end the server on this port.
const SILENT_PORT: u16 = 9;
const AN_HOUR: Duration = Duration::from_secs(3600);

struct Running {
    broker: Rc<Broker>,
    serving: JoinHandle<()>,
    /// The supervisor's end of the link.
    supervisor: Link,
    /// The task that carries the link's bytes. Aborting it cuts the link.
    wire: JoinHandle<()>,
    _home: TempDir,
}

async fn with_broker(test: impl AsyncFnOnce(Running)) {
    LocalSet::new().run_until(async { test(Running::start()).await }).await;
}

impl Running {
    fn start() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let home = Home { root: directory.path().into() };
        let dir = WorkspaceDir::named(&home, "dual-test");
        std::fs::create_dir_all(&dir.directory).unwrap();
        let mut record: Record = serde_json::from_str(RECORD).unwrap();
        // With ports, the broker would start a router.
        record.localhost.auto_ports = false;

        let ((ours, mut near), (mut far, theirs)) = (tokio::io::duplex(1 << 16), tokio::io::duplex(1 << 16));
        let wire = link::spawn(async move { drop(tokio::io::copy_bidirectional(&mut near, &mut far).await) });
        let (link, incoming) = Link::start(ours, Mode::Client);
        let (supervisor, mut channels) = Link::start(theirs, Mode::Server);
        link::spawn(async move {
            while let Some(channel) = channels.recv().await {
                link::spawn(logged("answer the broker", answer_as_supervisor(channel)));
            }
        });

        let daemon = BrokerClient::new(&home, &dir, "build").daemon;
        let tenure = daemon.take_tenure().unwrap().unwrap();
        let listener = tenure.listen().unwrap();
        let invocation = Invocation { argv: vec!["dual".into()], ..Invocation::default() };
        let broker = Broker::new(daemon, &listener, dir, invocation, record, link);
        let serving = link::spawn(Rc::clone(&broker).serve(tenure, listener, incoming).map(drop));
        Self { broker, serving, supervisor, wire, _home: directory }
    }

    async fn send(&self, request: &BrokerRequest) -> UnixStream {
        let mut connection = self.broker.daemon.connect().await.unwrap();
        connection.write_all(format!("{}\n", serde_json::to_string(request).unwrap()).as_bytes()).await.unwrap();
        connection
    }

    async fn ask(&self, request: BrokerRequest) -> BrokerReply {
        let mut line = String::new();
        BufReader::new(self.send(&request).await).read_line(&mut line).await.unwrap();
        serde_json::from_str(&line).unwrap()
    }

    async fn start_command(&self) -> UnixStream {
        let mut command = self.send(&BrokerRequest::Command { container: CONTAINER.into() }).await;
        assert!(echoes(&mut command).await);
        command
    }

    /// Returns how long the broker takes to end.
    async fn end(self) -> Duration {
        let started = Instant::now();
        tokio::time::timeout(AN_HOUR, self.serving).await.expect("the broker does not end").unwrap();
        started.elapsed()
    }
}

/// Its commands echo their input.
async fn answer_as_supervisor(channel: Channel) -> io::Result<()> {
    let request = channel.request().await?;
    channel.answer(&Answer::Accepted).await?;
    match request {
        ToGuest::Offer(_) => link::send(&mut &channel, &false).await,
        ToGuest::Watch(_) => link::send(&mut &channel, &()).await,
        ToGuest::Kill(SILENT_PORT) => std::future::pending().await,
        ToGuest::Kill(_) => link::send(&mut &channel, &Killed::Ended).await,
        ToGuest::Command => {
            let (session, command) = UnixStream::pair()?;
            let (mut input, mut output) = command.into_split();
            link::spawn(async move { drop(tokio::io::copy(&mut input, &mut output).await) });
            link::join(channel, Socket::unix(session.into_std()?)?).await;
            Ok(())
        }
        other => panic!("the broker asked for {other:?}"),
    }
}

async fn echoes(command: &mut UnixStream) -> bool {
    command.write_u8(7).await.is_ok() && command.read_u8().await.is_ok_and(|byte| byte == 7)
}

#[tokio::test(start_paused = true)]
async fn a_broker_serves_only_its_own_container() {
    with_broker(async |running| {
        assert_eq!(running.ask(BrokerRequest::Reload { container: CONTAINER.into() }).await, BrokerReply::Done);
        let container = || "other".to_string();
        assert_eq!(running.ask(BrokerRequest::Reload { container: container() }).await, BrokerReply::OtherContainer);
        assert!(!echoes(&mut running.send(&BrokerRequest::Command { container: container() }).await).await);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_retired_broker_makes_way_at_once_and_ends_with_its_last_command() {
    with_broker(async |running| {
        let mut command = running.start_command().await;
        assert_eq!(running.ask(BrokerRequest::Retire).await, BrokerReply::Done);
        assert!(running.broker.has_made_way.is_cancelled() && !running.broker.daemon.socket.exists());
        sleep(AN_HOUR).await;
        assert!(echoes(&mut command).await && !running.serving.is_finished());
        drop(command);
        running.end().await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_stopped_broker_does_not_wait_for_its_commands() {
    with_broker(async |running| {
        let _command = running.start_command().await;
        assert_eq!(running.ask(BrokerRequest::Stop).await, BrokerReply::Done);
        assert_eq!(running.end().await, Duration::ZERO);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn after_its_link_has_ended_a_broker_waits_only_a_moment_for_a_silent_caller() {
    with_broker(async |running| {
        let _silent = running.broker.daemon.connect().await.unwrap();
        running.start_command().await;
        running.wire.abort();
        let timeouts = Timeouts::default();
        assert!((timeouts.drain..timeouts.request / 2).contains(&running.end().await));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_broker_whose_socket_is_removed_retires() {
    with_broker(async |running| {
        let mut command = running.start_command().await;
        std::fs::remove_dir_all(running.broker.daemon.home.run()).unwrap();
        sleep(2 * Timeouts::default().tick).await;
        assert!(running.broker.has_made_way.is_cancelled());
        assert!(echoes(&mut command).await);
        drop(command);
        assert!(!running.broker.daemon.home.run().exists());
        running.end().await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_silent_supervisor_is_a_failure_and_holds_up_no_other_request() {
    with_broker(async |running| {
        let started = Instant::now();
        let other = async { (running.ask(BrokerRequest::Kill(80)).await, started.elapsed()) };
        let (silent, (other, took)) = tokio::join!(running.ask(BrokerRequest::Kill(SILENT_PORT)), other);
        assert!(matches!(silent, BrokerReply::Failed(_)) && took < started.elapsed(), "{silent:?} after {took:?}");
        assert_eq!(other, BrokerReply::Killed(Killed::Ended));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn the_container_is_refused_what_it_is_not_offered() {
    with_broker(async |running| {
        let host_port = ToHost::Host { address: "127.0.0.1:1".parse().unwrap(), waits: link::Waits::Call };
        for request in [host_port, ToHost::Engine] {
            let refusal = running.supervisor.open(&request).await.unwrap().accepted().await.unwrap_err();
            assert!(refusal.to_string().contains("does not offer"), "{request:?}: {refusal}");
        }
    })
    .await;
}
