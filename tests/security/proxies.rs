//! The PROXY protocol.

use std::fs;

use anyhow::Result;
use rustls::version::TLS13;
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::api::{Api, EVERYTHING, PASSWORD, managed};
use crate::method;
use crate::pki::{Authority, request, tunnel};
use crate::programs::{Program, free_address};
use crate::rig::{admits_from, begin_login, from, is_accepted};
use crate::support::*;

const ON: (&str, &str) = ("proxy_protocol", "true");

fn version_2(command: u8, family: u8, rest: &[u8]) -> Vec<u8> {
    [&b"\r\n\r\n\0\r\nQUIT\n"[..], &[0x20 | command, family], &(rest.len() as u16).to_be_bytes(), rest].concat()
}

/// The address that the broker shows for a client that begins with `header`.
async fn shown_address(broker: &Process, api: &Api, header: &[u8]) -> Result<Value> {
    let mut wire = begin_login(broker, header, "alice", PASSWORD).await?;
    assert!(is_accepted(&mut wire).await?);
    wire.write(&method!(0, Connection connection::TuneOk { channel_max: 1, frame_max: 8192 })).await?;
    wire.call(&method!(0, Connection connection::Open { virtual_host: "/".into() })).await?;
    let hosts = api.column("connections", "peer_host").await?;
    wire.write(&method!(0, Connection connection::Close {})).await?;
    wire.hung_up().await?;
    eventually(json!([]), async || api.get("connections").await).await.map(|()| hosts[0].clone())
}

#[tokio::test]
async fn the_headers_address_is_shown_and_guest_is_judged_by_it() -> TestResult {
    let (broker, api) = managed(&[ON]).await?;
    api.add_user("alice", "", EVERYTHING).await?;
    let ends = [203, 0, 113, 7, 192, 0, 2, 1, 156, 64, 22, 40];
    let with_extension = [&ends[..], &[0xea, 0, 3, 1, 2, 3]].concat();
    let mapped = b"PROXY TCP6 ::ffff:203.0.113.7 ::ffff:192.0.2.1 40000 5672\r\n";
    for (header, address, admits_guest) in [
        (from("203.0.113.7"), "203.0.113.7", false),
        (from("127.0.0.1"), "127.0.0.1", true),
        (b"PROXY TCP6 2001:db8::7 2001:db8::1 40000 5672\r\n".into(), "2001:db8::7", false),
        (mapped.into(), "203.0.113.7", false),
        (version_2(1, 0x11, &ends), "203.0.113.7", false),
        (version_2(1, 0x11, &with_extension), "203.0.113.7", false),
        (version_2(0, 0, &[]), "127.0.0.1", false),
        (b"PROXY UNKNOWN\r\n".into(), "127.0.0.1", false),
        (b"PROXY UNKNOWN 203.0.113.7 192.0.2.1 1 2\r\n".into(), "127.0.0.1", false),
        (version_2(1, 0, &[]), "127.0.0.1", false),
    ] {
        let text = header.escape_ascii().to_string();
        assert_eq!(shown_address(&broker, &api, &header).await?, address, "{text}");
        let mut guest = begin_login(&broker, &header, "guest", "guest").await?;
        assert_eq!(is_accepted(&mut guest).await?, admits_guest, "{text}");
    }
    assert!(broker.logged("login refused").await?.contains("203.0.113.7:40000"));
    Ok(())
}

#[tokio::test]
async fn a_missing_malformed_or_untrusted_header_ends_the_connection() -> TestResult {
    let (broker, _) = managed(&[ON]).await?;
    let endless = [&b"PROXY "[..], &[b'x'; 200]].concat();
    for header in [&b""[..], b"PROXY TCP4 300.0.0.1 192.0.2.1 1 2\r\n", &endless, &version_2(1, 0x11, &[1, 2, 3])] {
        assert!(begin_login(&broker, header, "guest", "guest").await.is_err(), "{}", header.escape_ascii());
    }
    broker.logged("no valid PROXY header").await?;

    let (broker, _) = managed(&[ON, ("proxy_trusted", "10.0.0.0/8,2001:db8::1")]).await?;
    assert!(admits_from(&broker, "127.0.0.1", "guest", "guest").await.is_err());
    broker.logged("proxy_trusted does not list").await?;

    let (broker, _) = managed(&[]).await?;
    assert!(admits_from(&broker, "127.0.0.1", "guest", "guest").await.is_err());
    Ok(())
}

#[tokio::test]
async fn the_http_port_takes_a_header_too() -> TestResult {
    let broker = Process::start(&[("http_proxy_protocol", "true")]).await?;
    for (address, status) in [("127.0.0.1", "200"), ("203.0.113.7", "401")] {
        let mut socket = TcpStream::connect(broker.listener("HTTP").await?).await?;
        let request = "GET /api/whoami HTTP/1.0\r\nAuthorization: Basic Z3Vlc3Q6Z3Vlc3Q=\r\n\r\n";
        socket.write_all(&[from(address), request.into()].concat()).await?;
        let mut answer = String::new();
        within("the answer", socket.read_to_string(&mut answer)).await??;
        assert_eq!(answer.split(' ').nth(1), Some(status), "{answer}");
    }
    Ok(())
}

/// A front end of HAProxy, which gives its clients the address 203.0.113.`number`.
fn front_end(number: usize, address: &str, server: &str, options: &str) -> String {
    format!(
        "listen port{number}\n bind {address}\n tcp-request connection set-src ipv4(203.0.113.{number})\n \
         server broker {server} check inter 200ms {options}\n"
    )
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs haproxy"]
async fn clients_behind_haproxy_have_their_own_addresses() -> TestResult {
    let (directory, authority) = (tempfile::tempdir()?, Authority::new("Shop CA"));
    let (identity, pem) = (authority.issue(request("broker")), directory.path().join("broker.pem"));
    fs::write(&pem, identity.certificate.pem() + &identity.key.serialize_pem())?;
    let pem = pem.display().to_string();
    let broker = Process::start(&[
        ON,
        ("http_proxy_protocol", "true"),
        ("default_user", "alice"),
        ("tls_certificate", &pem),
        ("tls_key", &pem),
        ("amqps_port", "0"),
        ("https_port", "none"),
    ])
    .await?;
    let ports = [
        ("AMQP", "send-proxy"),
        ("AMQP", "send-proxy-v2 proxy-v2-options crc32c,unique-id"),
        ("AMQPS", "send-proxy-v2"),
        ("HTTP", "send-proxy-v2"),
    ];
    let mut conf = String::from("defaults\n mode tcp\n timeout connect 30s\n timeout client 1m\n timeout server 1m\n");
    let mut fronts = Vec::new();
    for (index, (protocol, options)) in ports.into_iter().enumerate() {
        fronts.push(free_address()?);
        conf +=
            &front_end(index + 1, &fronts[index].to_string(), &broker.listener(protocol).await?.to_string(), options);
    }
    fs::write(directory.path().join("haproxy.cfg"), conf)?;
    let _haproxy = Program::start(directory, "haproxy", &["-db", "-f", "haproxy.cfg"], fronts[3]).await?;

    let secure = tunnel(&authority.client(&TLS13, None), fronts[2]).await?.replace("guest:", "alice:");
    let mut clients = Vec::new();
    for url in [0, 1].map(|index| format!("amqp://alice:guest@{}/%2f", fronts[index])).into_iter().chain([secure]) {
        let client = Client::connect(&url).await?;
        let queue = client.queue(NONE).await?;
        client.fill(&queue, 0..200, persistent()).await?;
        assert_eq!(client.numbers(&queue, 200, NONE).await?, Vec::from_iter(0..200));
        clients.push(client);
    }
    let api = Api::new(fronts[3], fronts[0])?.with_login("alice", "guest");
    let hosts = api.column("connections?sort=peer_host", "peer_host").await?;
    assert_eq!(hosts, json!(["203.0.113.1", "203.0.113.2", "203.0.113.3"]));
    assert!(api.column("audit", "address").await?[0].as_str().unwrap().starts_with("203.0.113.4:"));
    // Its health checks fill no log.
    assert!(!broker.log().contains("WARN"), "{}", broker.log());
    Ok(())
}
