//! Any node serves any client.

use std::net::IpAddr;

use reqwest::Method;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpSocket;

use crate::network::CONFIDENTIAL;
use crate::pki::{Authority, request, tunnel};
use crate::rig::{Cluster, STEADY, assert_fails};
use crate::support::{Client, NONE, TestResult, Wire, eventually, json, persistent, within};
use crate::tool::{Ctl, Run, leveretctl};

#[tokio::test]
async fn a_follower_serves_amqp_as_the_leader_does_and_nothing_crosses_in_the_clear() -> TestResult {
    let cluster = Cluster::start(3, &[STEADY]).await?;
    let [_, one, other] = cluster.roles().await?;
    let publisher = cluster[one].client().await?;
    let consumer = cluster[other].client().await?;
    let queue = publisher.queue(NONE).await?;
    let mut inbox = consumer.consume(&queue, NONE).await?;
    for body in [CONFIDENTIAL.into(), String::new(), CONFIDENTIAL.repeat(50_000)] {
        publisher.publish("", &queue, &body, persistent()).await?;
        assert!(inbox.next().await?.data == body.as_bytes());
    }
    assert!(!cluster.network.has_overheard());
    consumer.disconnect().await?;
    eventually(3, async || publisher.depth(&queue).await).await?;

    let mut wire = Wire::connect(&cluster[one].process.url()).await?;
    wire.write(b"GET / HTTP/1.1\r\n\r\n").await?;
    let mut answer = Vec::new();
    within("the protocol header", wire.socket.read_to_end(&mut answer)).await??;
    assert_eq!(answer, b"AMQP\0\0\x09\x01");

    let mut wire = Wire::open(&cluster[one].process.url()).await?;
    cluster[one].control("stop_app").await?;
    wire.closed(320, "shutdown").await
}

/// An address of this machine that is not a loopback one, if it has any.
fn outward_address() -> Option<IpAddr> {
    let routes = std::fs::read_to_string("/proc/self/net/fib_trie").ok()?;
    let lines: Vec<_> = routes.lines().collect();
    let own = lines.windows(2).filter(|pair| pair[1].contains("/32 host LOCAL"));
    own.filter_map(|pair| pair[0].rsplit(' ').next()?.parse().ok()).find(|address: &IpAddr| !address.is_loopback())
}

#[tokio::test]
async fn a_client_is_known_by_its_own_address_and_not_the_followers() -> TestResult {
    let cluster = Cluster::start(2, &[STEADY]).await?;
    let [_, follower] = cluster.roles().await?;
    let node = &cluster[follower];
    let wire = Wire::open(&node.process.url()).await?;
    let name = format!("{} -> {}", wire.socket.local_addr()?, node.process.address());
    let seen = node.get("connections").await?;
    assert_eq!((&seen[0]["name"], &seen[0]["node"]), (&json!(name), &json!(node.name)));

    let Some(outward) = outward_address() else { return Ok(()) };
    let mut wire = Wire::connect(&node.process.url()).await?;
    let socket = TcpSocket::new_v4()?;
    socket.bind((outward, 0).into())?;
    wire.socket = socket.connect(node.process.address()).await?;
    wire.log_in("PLAIN", b"\0guest\0guest").await?;
    wire.closed(403, "").await?;
    let remote = reqwest::Client::builder().no_proxy().local_address(outward).build()?;
    let response = remote.get(node.url("api/overview")).basic_auth("guest", Some("guest")).send().await?;
    assert_eq!(response.status(), 401);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn tls_ends_at_the_follower_and_the_leader_knows_the_clients_certificate() -> TestResult {
    let authority = Authority::new("CA");
    let files = tempfile::tempdir()?;
    let own = authority.issue(request("follower"));
    let orders = authority.issue(request("orders"));
    let write = |name, pem: String| {
        let path = files.path().join(name);
        std::fs::write(&path, pem).map(|()| path.display().to_string())
    };
    let [certificate, key, trusted] = [
        write("certificate", own.certificate.pem())?,
        write("key", own.key.serialize_pem())?,
        write("ca", authority.pem())?,
    ];
    let mut cluster = Cluster::start(1, &[STEADY]).await?;
    let tls = [("tls_certificate", &*certificate), ("tls_key", &key), ("tls_client_ca", &trusted)];
    cluster.add(&[tls, [STEADY, ("amqps_port", "0"), ("https_port", "0")]].concat()).await?;
    cluster[1].join(&cluster[0]).await?;

    let follower = &cluster[1].process;
    follower.script("add_user CN=orders,O=Shop ``\nset_permissions CN=orders,O=Shop .* .* .*");
    let connector = authority.client(&rustls::version::TLS13, Some(&orders));
    let url = tunnel(&connector, follower.listener("AMQPS").await?).await?;
    let client = Client::connect(&(url + "?auth_mechanism=external")).await?;
    client.put(&client.queue(NONE).await?, "a").await?;
    let https = format!("-s --url https://{} --ca-file `{trusted}`", follower.listener("HTTPS").await?);
    let listed = Run::of(&mut leveretctl(), &format!("{https} list_connections user ssl_protocol"), "").ok();
    assert_eq!(listed, "CN=orders,O=Shop\ttlsv1.3\n");

    // Only the follower has a certificate to expire.
    let check = "health/checks/certificate-expiration/9000/years";
    assert_fails(cluster[1].get(check).await, "expiring");
    cluster[0].get(check).await.map(drop)
}

#[tokio::test]
async fn a_follower_answers_for_the_cluster_and_for_itself() -> TestResult {
    let cluster = Cluster::start(3, &[STEADY]).await?;
    let node = &cluster[2];
    node.call(Method::PUT, "queues/%2f/q", json!({ "durable": true, "arguments": { "x-queue-type": "quorum" } }))
        .await?;
    assert_eq!(cluster[1].get("queues/%2f/q").await?["online"].as_array().map(Vec::len), Some(3));
    let expected = json!([
        { "name": "n0", "running": true, "role": "leader", "lag": 0 },
        { "name": "n1", "running": true, "role": "follower", "lag": 0 },
        { "name": "n2", "running": true, "role": "follower", "lag": 0 },
    ]);
    eventually(expected, async || node.get("nodes?columns=name,running,role,lag").await).await?;
    assert_eq!(node.get("health/checks/cluster").await?["leader"], "n0");
    assert!(node.get("nodes/n2/memory").await?["memory"]["total"]["rss"].as_u64() > Some(0));
    node.get("health/checks/node-is-quorum-critical").await?;
    node.get("health/checks/local-alarms").await?;
    node.get(&format!("health/checks/port-listener/{}", node.process.address().port())).await?;
    let metrics = reqwest::Client::builder()
        .no_proxy()
        .build()?
        .get(cluster[0].url("metrics"))
        .basic_auth("guest", Some("guest"));
    let metrics = metrics.send().await?.text().await?;
    for line in [r#"leveret_cluster_node_leader{node="n0"} 1"#, r#"leveret_cluster_node_lag_entries{node="n2"} 0"#] {
        assert!(metrics.contains(line), "{metrics}");
    }

    // A user made on the leader can manage a follower, within that user's tags.
    node.call(Method::PUT, "users/ada", json!({ "password": "p", "tags": ["monitoring"] })).await?;
    let as_ada = async |method, path| {
        let request = reqwest::Client::builder().no_proxy().build()?.request(method, node.url(path));
        Ok(request
            .basic_auth("ada", Some("p"))
            .json(&json!({ "command": "force_standalone" }))
            .send()
            .await?
            .status()
            .as_u16())
    };
    eventually(200, async || as_ada(Method::GET, "api/node/cluster").await).await?;
    assert_eq!(as_ada(Method::POST, "api/node/cluster").await?, 401);
    let status = node.get("node/status").await?;
    assert_eq!((&status["name"], &status["running"], &status["serving"]), (&json!("n2"), &json!(true), &json!(true)));
    Ok(())
}

#[tokio::test]
async fn the_cluster_port_hangs_up_on_unauthenticated_callers_and_carries_on() -> TestResult {
    let cluster = Cluster::start(2, &[STEADY]).await?;
    for bytes in [&b"AMQP\0\0\x09\x01"[..], &[0x16, 3, 1, 0xff, 0xff, 1, 2, 3], &[0; 4096]] {
        let mut socket = tokio::net::TcpStream::connect(cluster[0].process.listener("the cluster").await?).await?;
        socket.write_all(bytes).await?;
        within("the node to hang up", socket.read_to_end(&mut Vec::new())).await?.ok();
    }
    cluster[0].process.logged("did not prove the cluster secret").await?;
    cluster[1].client().await?.queue(NONE).await.map(drop)
}
