//! Input that no client library would send, on both ports.

use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::method;
use crate::rig::*;
use crate::support::wire::*;

const DEPTH: u32 = 25_000;

/// A table, with its length, whose one field is an array in an array, and so on.
fn nested_table(depth: u32) -> Vec<u8> {
    let levels = (0..depth).rev().flat_map(|inner| [&b"A"[..], &(inner * 5).to_be_bytes()].concat());
    (2 + depth * 5).to_be_bytes().into_iter().chain(*b"\x01a").chain(levels).collect()
}

#[tokio::test]
async fn each_bad_frame_gets_its_close_code_and_hurts_nobody_else() -> TestResult {
    let mut random = seeded();
    let broker = start_unsynced(&[]).await?;
    let bystander = Bystander::start(&broker).await?;
    let publish = publish_method(1, "nowhere");
    let content = |size, properties: &[u8]| [publish.clone(), header_frame(1, size, properties)].concat();
    let cases = [
        (frame(7, 1, b""), 501, "unknown_frame"),
        (b"\x01\0\x01\xff\xff\xff\xff".to_vec(), 501, "frame_too_large"),
        (b"\x01\0\x01\0\0\0\x01ab".to_vec(), 501, "invalid_frame_end_marker"),
        (frame(METHOD, 1, b"\0\x32\0\x0a\0\0\0\0\xff\xff\xff\xff"), 501, "ends in the middle"),
        (frame(METHOD, 1, &[&b"\0\x32\0\x0a\0\0\0\0"[..], &nested_table(DEPTH)].concat()), 501, "nested"),
        (content(0, &[&b"\x20\0"[..], &nested_table(DEPTH)].concat()), 501, "nested"),
        ([content(3, TRANSIENT), frame(BODY, 1, b"ab"), frame(BODY, 1, b"cd")].concat(), 501, "longer than"),
        (content(u64::MAX, TRANSIENT), 406, "message size 18446744073709551615"),
        (method!(65_535, Basic basic::Qos {}), 504, "expected 'channel.open'"),
        (frame(BODY, 1, b"a"), 505, "expected method frame"),
        ([content(1, TRANSIENT), publish.clone()].concat(), 505, "expected content body"),
    ];
    for (frames, code, text) in cases.iter().cycle().take(cases.len() * sized(2, 200)) {
        let mut wire = Wire::open(&broker.url()).await?;
        let (start, rest) = frames.split_at(random.usize(..frames.len()));
        wire.write(start).await?;
        wire.write(rest).await?;
        let sent = Instant::now();
        wire.closed(*code, text).await?;
        assert!(sent.elapsed() < Duration::from_secs(sized(5, 1)), "{code} came after {:?}", sent.elapsed());
    }
    // Before it has logged in, a client may send only small frames.
    for (depth, text) in [(1500, "nested"), (DEPTH, "frame_too_large")] {
        let mut wire = Wire::connect(&broker.url()).await?;
        wire.greet().await?;
        wire.write(&frame(METHOD, 0, &[&b"\0\x0a\0\x0b"[..], &nested_table(depth)].concat())).await?;
        wire.closed(501, text).await?;
    }
    bystander.finish().map(drop)
}

/// Sends `request`, and returns all that comes back before the broker hangs up.
async fn exchange_with(mut socket: TcpStream, request: &[u8]) -> Result<String> {
    let mut answer = Vec::new();
    // The broker may hang up before it has read it all, which resets the socket.
    socket.write_all(request).await.ok();
    within("the broker to hang up", socket.read_to_end(&mut answer)).await?.ok();
    Ok(String::from_utf8_lossy(&answer).into_owned())
}

fn post(length: impl std::fmt::Display, body: &str) -> String {
    let login = "Authorization: Basic Z3Vlc3Q6Z3Vlc3Q=\r\nContent-Type: application/json\r\nConnection: close";
    format!("POST /api/definitions HTTP/1.1\r\nHost: x\r\n{login}\r\nContent-Length: {length}\r\n\r\n{body}")
}

#[tokio::test]
async fn each_bad_http_request_gets_its_status_and_hurts_nobody_else() -> TestResult {
    let broker = start_unsynced(&[]).await?;
    let bystander = Bystander::start(&broker).await?;
    let port = broker.listener("HTTP").await?;
    let nested = format!("{{\"queues\":[{{\"arguments\":{{\"a\":{}", "[".repeat(DEPTH as usize));
    let cases = [
        ("AMQP\0\0\x09\x01".into(), 400),
        ("GET /api/overview HTTP/1.1\r\nContent-Length: -1\r\n\r\n".into(), 400),
        (format!("GET /api/overview HTTP/1.1\r\n{}\r\n", "A: b\r\n".repeat(1000)), 431),
        (post(u64::MAX, ""), 431),
        (post(1u64 << 40, ""), 413),
        (post(nested.len(), &nested), 400),
    ];
    for (request, status) in cases.iter().cycle().take(cases.len() * sized(1, 200)) {
        let answer = exchange_with(TcpStream::connect(port).await?, request.as_bytes()).await?;
        assert!(answer.starts_with(&format!("HTTP/1.1 {status} ")), "{request:.80}: {answer}");
    }
    bystander.finish().map(drop)
}

#[tokio::test]
async fn nothing_is_allocated_for_a_size_that_is_only_declared() -> TestResult {
    let broker = Process::start(&[]).await?;
    let mut wire = Wire::open(&broker.url()).await?;
    let port = broker.listener("HTTP").await?;
    let before = status_bytes(broker.pid(), "VmSize")?;
    let mut requests = Vec::new();
    for channel in 2..400 {
        wire.call(&method!(channel, Channel channel::Open {})).await?;
        let start =
            [publish_method(channel, "q"), header_frame(channel, 128 * MIB, TRANSIENT), frame(BODY, channel, b"a")];
        wire.write(&start.concat()).await?;
        requests.push(TcpStream::connect(port).await?);
        requests.last_mut().unwrap().write_all(post(30 * MIB, "{").as_bytes()).await?;
    }
    wire.call(&method!(1, Basic basic::Qos {})).await?;
    listed(&broker, "nodes").await?;
    // Untouched memory is not resident, so this looks at addresses, which the allocator takes 1 GiB at a time.
    let growth = status_bytes(broker.pid(), "VmSize")?.saturating_sub(before);
    assert!(growth < 4096 * MIB, "{} MiB", growth / MIB);
    Ok(())
}

#[tokio::test]
async fn a_client_that_falls_silent_before_it_is_open_is_dropped_on_time() -> TestResult {
    let timeout = Duration::from_secs(sized(3, 10));
    let broker = Process::start(sized(&[("handshake_timeout", "3s")][..], &[])).await?;
    let started = Instant::now();
    let port = broker.listener("HTTP").await?;
    let mut wires = Vec::new();
    for stage in 0..4 {
        let mut wire = Wire::connect(&broker.url()).await?;
        match stage {
            0 => wire.write(b"AMQ").await?,
            1 => drop(wire.greet().await?),
            2 => wire.log_in("PLAIN", b"\0guest\0guest").await?,
            _ => _ = wire.tune(usual_tuning()).await?,
        }
        wires.push((wire.socket, String::new()));
    }
    for request in [String::new(), "GET /api/overview HTTP/1.1\r\nHo".into(), post(100, "{")] {
        wires.push((TcpStream::connect(port).await?, request));
    }
    let silence = async |(socket, request): (TcpStream, String)| {
        exchange_with(socket, request.as_bytes()).await.map(|_| started.elapsed())
    };
    for waited in futures::future::try_join_all(wires.into_iter().map(silence)).await? {
        // Even the short form's margin ends before the default timeout would.
        assert!((timeout..timeout + Duration::from_secs(sized(6, 1))).contains(&waited), "{waited:?}");
    }
    Ok(())
}
