//! The threads of a broker, embedded or in the program: when one fails, and when those for clients are blocked.

use std::process::Command;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use tempfile::TempDir;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use super::*;
use crate::broker::{Broker, Peer};
use crate::manage::admin::ClusterRequest;
use crate::manage::http::{Routes, Site};
use crate::net::{ClientHandler, Listener};
use crate::services::{Timed, TimerKey};
use crate::store::{Disk, LaneId, OwnerId, Replica, Seq, Space, Store};
use crate::sys::clock::Instant;
use crate::sys::failure::Failure;
use crate::time::Deadline;

const ELECTION_TIMEOUT: Duration = Duration::from_millis(1500);
const SPACE: Space = Space { owner: OwnerId::new(1 << 40), kind: 1 };

async fn soon<T>(future: impl Future<Output = T>) -> T {
    crate::sys::clock::timeout(Duration::from_secs(30), future).await.expect("it happens in time")
}

/// Panics wherever it is run.
struct Bug;

impl Timed for Bug {
    fn timer_key(&self) -> TimerKey {
        TimerKey::Owner(SPACE.owner)
    }
    fn fire(self: Arc<Self>) {
        panic!("a bug");
    }
}

impl Wake for Bug {
    fn wake(self: Arc<Self>) {
        panic!("a bug");
    }
}

impl ClientHandler for Bug {
    async fn serve(self: Arc<Self>, _: impl AsyncRead + AsyncWrite + Unpin + Send, _: Peer) {
        panic!("a bug");
    }

    fn close_clients(&self) {}
}

/// Starts a cluster of one node.
async fn start_member(directory: &TempDir) -> (Server, Arc<Broker>) {
    let settings = [
        ("cluster_secret", "the secret of a test"),
        ("cluster_port", "0"),
        ("cluster_election_timeout", &ELECTION_TIMEOUT.as_millis().to_string()),
        ("node_name", &directory.path().display().to_string()),
    ];
    let config = Config::in_memory().data_dir(directory.path());
    let config = settings.iter().fold(config, |config, (name, value)| config.set(name, value).unwrap());
    let server = Server::start(config).await.unwrap();
    let broker = server.node.state.snapshot().state.serving_broker().unwrap().clone();
    (server, broker)
}

async fn connect(server: &Server) -> lapin::Result<lapin::Connection> {
    soon(lapin::Connection::connect(&server.amqp_url(), lapin::ConnectionProperties::default())).await
}

/// Has `fault` befall one of two embedded brokers.
async fn assert_stops_alone(expected: &str, fault: impl AsyncFnOnce(&Server, &Arc<Broker>)) {
    let directory = TempDir::new().unwrap();
    let (server, broker) = start_member(&directory).await;
    let bystander = Server::start(Config::in_memory()).await.unwrap();
    let client = connect(&server).await.unwrap();
    let mut events = std::pin::pin!(client.events_listener());

    fault(&server, &broker).await;
    let cause = soon(server.failed()).await.to_string();
    assert!(cause.contains(expected), "{cause}");
    while !matches!(soon(events.next()).await.expect("the client is told"), lapin::Event::Error(_)) {}
    assert!(connect(&server).await.is_err());
    assert_eq!(soon(server.stop()).await.unwrap_err().to_string(), cause);

    connect(&bystander).await.unwrap();
    bystander.stop().await.unwrap();
    Disk::open(directory.path()).expect("the directory is free");
}

#[tokio::test]
async fn a_panic_in_a_timer_stops_its_broker_alone() {
    let bug = Arc::new(Bug);
    assert_stops_alone("\"timers\" panicked: a bug", async |_, broker| {
        broker.services.timers.schedule(Deadline::AT_ONCE, &bug)
    })
    .await;
}

#[tokio::test]
async fn a_panic_in_the_pager_stops_its_broker_alone() {
    let lane = LaneId { owner: OwnerId::new(1), lane: 0 };
    let fault = async |_: &Server, broker: &Arc<Broker>| broker.store().load(lane, Seq::FIRST, 1, |_| panic!("a bug"));
    assert_stops_alone("\"pager\" panicked: a bug", fault).await;
}

#[tokio::test]
async fn a_panic_as_a_commit_is_reported_stops_its_broker_alone() {
    let fault = async |_: &Server, broker: &Arc<Broker>| {
        let _not_yet_committed = broker.store().gate();
        broker.store().wake_at(broker.store().put(SPACE, b"key", vec![1]), Waker::from(Arc::new(Bug)));
    };
    assert_stops_alone("panicked: a bug", fault).await;
}

#[tokio::test]
async fn an_entry_that_the_folder_cannot_decode_stops_its_broker_alone() {
    let fault = async |_: &Server, broker: &Arc<Broker>| {
        Replica::new(broker.store().disk().clone()).fold(99, Some(Bytes::from_static(&[0xff; 20]).into()));
    };
    assert_stops_alone("journal entry 99 does not decode", fault).await;
}

#[tokio::test]
async fn a_panic_in_a_connection_fails_the_node() {
    let failure = Failure::default();
    let listener = crate::sys::net::bind(([127, 0, 0, 1], 0).into()).unwrap();
    let _client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    let listeners = vec![(
        Listener { socket: listener.into(), tls: None, tls_profile: Default::default(), proxy: None },
        Arc::new(Bug) as _,
    )];
    let stop = CancellationToken::new();
    let stop_on_failure = async {
        failure.wait().await;
        stop.cancel();
    };
    soon(async { tokio::join!(failure.guard(crate::net::serve_all(listeners, None, stop.clone())), stop_on_failure) })
        .await;
    assert!(failure.cause().unwrap().ends_with("panicked: a bug"));
}

#[tokio::test]
async fn a_panic_in_an_http_handler_stops_its_broker_alone() {
    async fn handler() {
        panic!("a bug");
    }
    for method in ["GET", "POST"] {
        let fault = async |server: &Server, _: &Arc<Broker>| {
            let routes = Routes::new().route("/bug", axum::routing::any(handler));
            let site = Site::new(server.node.management.clone(), || routes);
            let (node, _) = ServerNode::open(Config::in_memory(), HostProcess::Embedding).await.unwrap();
            let sockets = ApiSockets::bind(&node, HostProcess::Embedding).unwrap();
            let mut client = TcpStream::connect(sockets.http_address()).await.unwrap();
            let _web = server.node.failure.guard(async { sockets.serve(site) }).await;
            client.write_all(format!("{method} /bug HTTP/1.1\r\nHost: test\r\n\r\n").as_bytes()).await.unwrap();
            soon(server.failed()).await;
        };
        assert_stops_alone("panicked: a bug", fault).await;
    }
}

#[tokio::test]
async fn a_failed_store_commits_nothing_more() {
    let disk = Disk::temporary().unwrap();
    let (store, _) = Store::open(disk.clone(), disk.local_log().unwrap()).unwrap();
    store.synced(store.put(SPACE, b"before", vec![1])).await.unwrap();
    disk.failure.report("a bug");
    assert!(soon(store.synced(store.put(SPACE, b"after", vec![2]))).await.is_err());
    store.close().unwrap_err();
    disk.fold_now().unwrap();
    assert_eq!(Replica::new(disk).records(SPACE).unwrap(), [[1]]);
}

/// The test runs again in a process of its own, which has the program's hook.
#[test]
fn a_panic_in_any_thread_ends_the_program() {
    const IN_CHILD: &str = "PANIC_IN_A_THREAD";
    if std::env::var_os(IN_CHILD).is_some() {
        tracing_subscriber::fmt().with_ansi(false).with_writer(std::io::stderr).init();
        program::exit_on_panic();
        std::thread::spawn(|| panic!("a bug")).join().ok();
        return;
    }
    let mut child = Command::new(std::env::current_exe().unwrap());
    let output = child.arg("a_panic_in_any_thread_ends_the_program").env(IN_CHILD, "1").output().unwrap();
    let log = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(101), "{log}");
    assert!(log.contains("ERROR") && log.contains("panicked at src/server/tests.rs") && log.contains("a bug"), "{log}");
}

/// Both nodes have this test's one thread for their clients.
#[tokio::test]
async fn client_workers_that_are_blocked_cause_no_election() {
    let directories = [TempDir::new().unwrap(), TempDir::new().unwrap()];
    let (leader, _) = start_member(&directories[0]).await;
    let (follower, _) = start_member(&directories[1]).await;
    let address = leader.node.state.member().unwrap().setup().contact.address.clone();
    follower.node.change_cluster(ClusterRequest::Join { address }).await.unwrap();
    let term = async || follower.node.state.member().unwrap().status().await.term;
    let before = term().await;
    let client = connect(&follower).await.unwrap();

    crate::sys::thread::sleep(3 * ELECTION_TIMEOUT);
    assert!(leader.node.state.member().unwrap().leads() && follower.node.state.member().unwrap().follows());
    soon(client.create_channel()).await.unwrap();
    assert_eq!(term().await, before);
}

#[test]
fn a_member_lets_go_of_its_directory_when_its_runtime_is_dropped() {
    let directory = TempDir::new().unwrap();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let running = runtime.block_on(start_member(&directory));
    drop(runtime);
    drop(running);
    let began = Instant::now();
    while let Err(error) = Disk::open(directory.path()) {
        assert!(began.elapsed() < Duration::from_secs(30), "{error}");
        crate::sys::thread::sleep(Duration::from_millis(10));
    }
}
