//! A WebSocket client that writes frames as it is told.

use anyhow::{Result, ensure};

use crate::rig::RawSocket;
use crate::support::TestResult;

/// The first bytes of whole frames.
pub const TEXT: u8 = 0x81;
pub const BINARY: u8 = 0x82;
pub const CLOSE: u8 = 0x88;
pub const PING: u8 = 0x89;
pub const PONG: u8 = 0x8A;

/// Each of `headers` ends with its line's end.
pub fn upgrade_request(path: &str, headers: &str) -> String {
    format!(
        "GET {path} HTTP/1.1\r\nHost: mq\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\
         Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Version: 13\r\n{headers}\r\n"
    )
}

pub fn masked(first_byte: u8, payload: &[u8]) -> Vec<u8> {
    const MASK: [u8; 4] = [1, 2, 3, 4];
    let mut frame = vec![first_byte];
    match payload.len() {
        length @ ..126 => frame.push(0x80 | length as u8),
        length @ ..65_536 => frame.extend([&[0xFE][..], &(length as u16).to_be_bytes()].concat()),
        length => frame.extend([&[0xFF][..], &(length as u64).to_be_bytes()].concat()),
    }
    frame.extend(MASK);
    frame.extend(payload.iter().zip(MASK.iter().cycle()).map(|(byte, mask)| byte ^ mask));
    frame
}

pub struct WebClient {
    pub socket: RawSocket,
    /// The status and the headers that the request has got.
    pub response: String,
}

impl WebClient {
    pub async fn request(port: u16, path: &str, headers: &str) -> Result<Self> {
        let mut socket = RawSocket::connect(port).await?;
        socket.write(upgrade_request(path, headers).as_bytes()).await?;
        let mut response = String::new();
        while !response.ends_with("\r\r") {
            response += str::from_utf8(&socket.read_to(b'\n').await?)?;
        }
        Ok(Self { socket, response })
    }

    /// Returns the client, and the answer to a `CONNECT` with no login.
    pub async fn stomp(port: u16, headers: &str) -> Result<(Self, String)> {
        let mut client = Self::request(port, "/ws", headers).await?;
        ensure!(client.response.starts_with("HTTP/1.1 101 "), "{}", client.response);
        client.send(TEXT, b"CONNECT\naccept-version:1.2\n\n\0").await?;
        let answer = String::from_utf8(client.read().await?.1)?;
        Ok((client, answer))
    }

    pub async fn send(&mut self, first_byte: u8, payload: &[u8]) -> TestResult {
        self.socket.write(&masked(first_byte, payload)).await
    }

    /// A frame's first byte and its payload.
    pub async fn read(&mut self) -> Result<(u8, Vec<u8>)> {
        let header = self.socket.read(2).await?;
        let length = match header[1] {
            126 => self.socket.read(2).await?,
            127 => self.socket.read(8).await?,
            length => vec![length],
        };
        let length = length.into_iter().fold(0, |number, byte| number << 8 | usize::from(byte));
        Ok((header[0], self.socket.read(length).await?))
    }

    /// The code of the close that comes next.
    pub async fn close_code(&mut self) -> Result<u16> {
        let (kind, payload) = self.read().await?;
        ensure!(kind == CLOSE, "{}", payload.escape_ascii());
        Ok(u16::from_be_bytes(payload[..2].try_into()?))
    }
}
