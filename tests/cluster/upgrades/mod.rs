//! Clusters that an earlier version has left, and nodes of another version.
//!
//! The samples in `format-1` are three nodes that ran cluster protocol 1, and are never made again. They were given
//! the user `ann`, a policy, and the messages `abc` in a queue and in a stream. Then `a` was taken from the queue, the
//! lead was moved, and `d` was published. One follower was stopped, `e` was published, and the other two were stopped:
//! all by SIGTERM in one sample, and by SIGKILL in the other.

mod next_version;

use std::fs;
use std::net::SocketAddr;
use std::path::Path;

use rustix::process::Signal;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::rig::{Cluster, STEADY, assert_fails, retry};
use crate::support::{TestResult, json, within};

/// The nodes know each other at this port and the next two, so runs of the test take turns at them.
const FIRST_PORT: u16 = 26190;

async fn open_sample(name: &str) -> TestResult {
    let sample = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cluster/upgrades/format-1").join(name);
    let mut cluster = Cluster::default();
    for node in 0..3 {
        let address = SocketAddr::from(([127, 0, 0, 1], FIRST_PORT + node));
        let listener = retry("a sample's port", async || Ok(TcpListener::bind(address).await?)).await?;
        cluster.network.add_on(node.into(), listener)?;
        let node = cluster.add_at(address, &[STEADY]).await?;
        cluster.stop(node, Signal::KILL).await?;
        let directory = cluster[node].process.data_dir();
        fs::remove_dir_all(&directory)?;
        fs::create_dir(&directory)?;
        for file in fs::read_dir(sample.join(&cluster[node].name))? {
            let file = file?;
            fs::write(directory.join(file.file_name()), fs::read(file.path())?)?;
        }
    }
    for node in cluster.all() {
        cluster.revive(node).await?;
    }
    cluster.settled(&cluster.all()).await?;

    // Each node leads in turn, which shows that it has everything.
    for (node, letter) in cluster.nodes.iter().zip(["b", "c", "d"]) {
        node.command(json!({ "command": "transfer_leadership", "to": node.name })).await?;
        assert_eq!(node.get("policies/%2f/cap").await?["pattern"], "^orders$");
        assert_eq!(node.get("permissions/ann/ann").await?["read"], ".*");
        let client = node.client().await?;
        let reader = client.with_prefetch(10).await?;
        assert_eq!(reader.consume("history", json!({ "x-stream-offset": "first" })).await?.letters(3).await?, "abc");
        let message = client.get("orders").await?;
        assert_eq!(message.data, letter.as_bytes());
        message.ack(Default::default()).await?;
        client.sync().await?;
    }
    assert_eq!(cluster[0].client().await?.contents("orders").await?, "e");
    assert!(!cluster.logs().contains("ERROR"), "{}", cluster.logs());
    Ok(())
}

#[tokio::test]
async fn a_cluster_of_format_1_opens_whole_whether_it_was_stopped_or_killed() -> TestResult {
    open_sample("stopped").await?;
    open_sample("killed").await
}

/// How a node of a much later version opens a connection.
const LATER: &[u8] = b"LEVERET\0\0\0\x62\0\0\0\x63";

#[tokio::test]
async fn a_node_of_another_version_is_refused_with_the_reason_at_both_ends() -> TestResult {
    let reason = "it speaks cluster protocol 98 to 99, and this node speaks 2";
    let cluster = Cluster::start(1, &[STEADY]).await?;
    let mut socket = TcpStream::connect(cluster[0].address).await?;
    socket.write_all(LATER).await?;
    within("the node to hang up", socket.read_to_end(&mut Vec::new())).await?.ok();
    let logged = cluster[0].process.logged("refused a node of another version").await?;
    assert!(logged.contains(reason), "{logged}");

    let other = TcpListener::bind("127.0.0.1:0").await?;
    let join = cluster[0].command(json!({ "command": "join", "address": other.local_addr()? }));
    let answer = async {
        let (mut socket, _) = other.accept().await?;
        socket.write_all(LATER).await?;
        socket.read_to_end(&mut Vec::new()).await
    };
    assert_fails(tokio::join!(join, answer).0, reason);
    Ok(())
}

#[tokio::test]
async fn a_connection_whose_offer_of_versions_was_changed_on_the_way_is_refused() -> TestResult {
    let mut cluster = Cluster::start(1, &[STEADY]).await?;
    let joining = cluster.add(&[STEADY]).await?;
    let relay = TcpListener::bind("127.0.0.1:0").await?;
    let join = cluster[joining].command(json!({ "command": "join", "address": relay.local_addr()? }));
    let carry = async {
        let (mut caller, _) = relay.accept().await?;
        let mut listener = TcpStream::connect(cluster[0].address).await?;
        let mut opening = [0; 16];
        caller.read_exact(&mut opening).await?;
        assert_eq!(&opening, b"LEVERET\0\0\0\x02\0\0\0\x02\x01");
        opening[10] = 1;
        listener.write_all(&opening).await?;
        tokio::io::copy_bidirectional(&mut caller, &mut listener).await
    };
    assert_fails(tokio::join!(join, carry).0, "the opening of the connection was changed on its way");
    Ok(())
}
