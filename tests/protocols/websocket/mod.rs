//! MQTT and STOMP over WebSocket, through a socket. `tests/console/websocket.test.js` has a real browser.

mod client;
#[cfg(feature = "tls")]
mod tls;

use client::{BINARY, CLOSE, PING, PONG, TEXT, WebClient, masked};

use crate::rig::{Listening, Rig};
use crate::support::{TestResult, eventually};

const PORT: &str = "web_stomp_port";

#[tokio::test]
async fn each_stomp_frame_is_one_message_which_is_text_if_it_can_be() -> TestResult {
    let rig = Rig::start()?;
    let (mut client, _) = WebClient::stomp(rig.port(PORT), "").await?;
    let large = "é".repeat(300_000);
    let bodies = [(TEXT, "é\0\n\n".as_bytes()), (TEXT, b""), (BINARY, b"\xFF"), (TEXT, large.as_bytes()), (TEXT, b"a")];
    let mut frames = Vec::new();
    for (_, body) in bodies {
        let head = format!("SEND\ndestination:/queue/a\ncontent-length:{}\n\n", body.len());
        frames.extend([head.as_bytes(), body, b"\0"].concat());
    }
    frames.extend(b"SUBSCRIBE\ndestination:/queue/a\nid:1\n\n\0");
    client.send(BINARY, &frames).await?;
    for (kind, body) in bodies {
        let message = client.read().await?;
        assert!(
            message.0 == kind && message.1.starts_with(b"MESSAGE\n") && message.1.ends_with(&[body, b"\0\n"].concat())
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_ping_within_a_message_is_answered_and_what_precedes_a_close_is_carried_out() -> TestResult {
    let rig = Rig::start()?;
    let (mut client, _) = WebClient::stomp(rig.port(PORT), "").await?;
    let frames = [
        masked(0x01, b"SEND\ndestination:/queue/a\nreceipt:r\n\n\xC3"),
        masked(PING, b"there?"),
        masked(0x80, b"\xA9\0"),
        masked(CLOSE, &4000_u16.to_be_bytes()),
    ];
    client.socket.write(&frames.concat()).await?;
    assert_eq!(client.read().await?, (PONG, b"there?".into()));
    assert!(client.read().await?.1.starts_with(b"RECEIPT\n"));
    assert_eq!((client.close_code().await?, client.socket.rest().await?), (4000, Vec::new()));
    assert_eq!(rig.client().await?.contents("a").await?, "é");
    Ok(())
}

#[tokio::test]
async fn a_broken_frame_ends_the_connection_and_its_messages_return() -> TestResult {
    let rig = Rig::start()?;
    let (mut client, _) = WebClient::stomp(rig.port(PORT), "").await?;
    client.send(TEXT, b"SEND\ndestination:/queue/a\n\nx\0SUBSCRIBE\ndestination:/queue/a\nack:client\n\n\0").await?;
    client.read().await?;
    client.socket.write(b"\x81\x01a").await?;
    assert_eq!(client.close_code().await?, 1002);
    assert_eq!(rig.client().await?.contents("a").await?, "x");
    Ok(())
}

#[tokio::test]
async fn a_client_that_does_not_read_leaves_its_messages_in_the_queue() -> TestResult {
    const COUNT: u32 = 200;
    let rig = Rig::start()?;
    let (amqp, (mut client, _)) = (rig.client().await?, WebClient::stomp(rig.port(PORT), "").await?);
    client.send(TEXT, b"SUBSCRIBE\ndestination:/queue/a\nreceipt:r\n\n\0").await?;
    client.read().await?;
    let body = "x".repeat(256 << 10);
    for _ in 0..COUNT {
        amqp.send("", "a", &body).await?;
    }
    assert!(amqp.depth("a").await? > COUNT / 2);
    for _ in 0..COUNT {
        assert!(client.read().await?.1.len() > body.len());
    }
    eventually(0, async || amqp.depth("a").await).await
}

#[tokio::test]
async fn a_page_of_another_site_cannot_log_in_as_guest() -> TestResult {
    let rig = Rig::start()?;
    for (origin, answer) in
        [("http://localhost:3000", "CONNECTED"), ("https://shop.example", "ERROR"), ("null", "ERROR")]
    {
        let (_, got) = WebClient::stomp(rig.port(PORT), &format!("Origin: {origin}\r\n")).await?;
        assert!(got.starts_with(answer), "{origin}: {got}");
    }
    Ok(())
}

#[tokio::test]
async fn listed_origins_are_trusted_and_all_others_refused() -> TestResult {
    let rig = Rig::start_with(&[("websocket_origins", "https://shop.example/")])?;
    for headers in ["Origin: https://shop.example\r\n", ""] {
        assert!(WebClient::stomp(rig.port(PORT), headers).await?.1.starts_with("CONNECTED"));
    }
    let refused = WebClient::request(rig.port(PORT), "/ws", "Origin: http://localhost\r\n").await?;
    assert!(refused.response.starts_with("HTTP/1.1 403 "));
    Ok(())
}

#[tokio::test]
async fn the_settings_choose_the_path_the_kind_of_message_and_the_login() -> TestResult {
    let settings = [("web_stomp_path", "/"), ("web_stomp_binary", "true"), ("web_stomp_http_auth", "true")];
    let rig = Rig::start_with(&settings)?;
    assert!(WebClient::request(rig.port(PORT), "/ws", "").await?.response.starts_with("HTTP/1.1 404 "));
    let mut client = WebClient::request(rig.port(PORT), "/?a=b", "Authorization: Basic Z3Vlc3Q6Z3Vlc3Q=\r\n").await?;
    client.send(TEXT, b"CONNECT\nlogin:nobody\n\n\0").await?;
    let (kind, frame) = client.read().await?;
    assert!(kind == BINARY && frame.starts_with(b"CONNECTED"));
    Ok(())
}

#[tokio::test]
async fn a_request_that_does_not_end_is_given_up() -> TestResult {
    let rig = Rig::start_with(&[("handshake_timeout", "50ms")])?;
    let mut socket = rig.socket(PORT).await?;
    socket.write(b"GET /ws HTTP/1.1\r\n").await?;
    assert!(socket.rest().await?.starts_with(b"HTTP/1.1 408 "));
    Ok(())
}

#[cfg(feature = "mqtt")]
#[tokio::test]
async fn mqtt_needs_its_subprotocol_and_binary_messages() -> TestResult {
    let rig = Rig::start()?;
    let port = rig.port("web_mqtt_port");
    assert!(WebClient::request(port, "/ws", "").await?.response.starts_with("HTTP/1.1 400 "));
    let mut client = WebClient::request(port, "/ws", "Sec-WebSocket-Protocol: mqtt\r\n").await?;
    client.send(BINARY, b"\x10\x0D\0\x04MQTT\x04\x02\0\0\0\x01a").await?;
    assert_eq!(client.read().await?, (BINARY, b"\x20\x02\0\0".into()));
    client.send(TEXT, b"a").await?;
    assert_eq!(client.close_code().await?, 1003);
    Ok(())
}

#[cfg(feature = "mqtt")]
#[tokio::test]
async fn mqtt_and_stomp_share_a_port_and_are_told_apart_by_subprotocol() -> TestResult {
    let port = std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
    let _rig = Rig::start_with(&[("web_mqtt_port", &port.to_string()), (PORT, &port.to_string())])?;
    for (offered, chosen) in [("mqttv3.1", "mqttv3.1"), ("v10.stomp, v12.stomp", "v12.stomp")] {
        let client = WebClient::request(port, "/ws", &format!("Sec-WebSocket-Protocol: {offered}\r\n")).await?;
        assert!(client.response.contains(&format!("Sec-WebSocket-Protocol: {chosen}\r")), "{}", client.response);
    }
    assert!(WebClient::stomp(port, "").await?.1.starts_with("CONNECTED"));
    Ok(())
}
