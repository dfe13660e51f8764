//! The HTTP request that opens a WebSocket, and its answers.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use sha1::{Digest, Sha1};

/// Browsers send the cookies of every port of the host.
const MAX_REQUEST_BYTES: usize = 32 << 10;
const MAX_HEADERS: usize = 100;
/// RFC 6455, section 1.3.
const ACCEPT_SUFFIX: &str = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11";

#[derive(Debug)]
pub struct UpgradeRequest {
    /// Without its query, and without a slash at its end.
    pub path: String,
    pub subprotocols: Vec<String>,
    /// In lower case.
    pub origin: Option<String>,
    /// The user and the password of basic authentication.
    pub login: Option<(Vec<u8>, Vec<u8>)>,
    /// Any bytes after these are the client's first frames.
    pub length: usize,
    key: String,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum UpgradeRefusal {
    #[error("the request is not valid: {0}")]
    Malformed(&'static str),
    #[error("the request must have at most {MAX_REQUEST_BYTES} bytes and {MAX_HEADERS} headers")]
    TooLarge,
    #[error("the request has not come in time")]
    TimedOut,
    #[error("the method must be GET")]
    WrongMethod,
    #[error("this port speaks only WebSocket, in version 13")]
    NotWebSocket,
    #[error("there is no WebSocket at this path")]
    UnknownPath,
    #[error("the client must ask for the subprotocol {0}")]
    NoSubprotocol(&'static str),
    #[error("the origin {0:?} is not in websocket_origins")]
    UnlistedOrigin(String),
}

impl UpgradeRefusal {
    pub fn response(&self) -> String {
        let (status, headers) = match self {
            Self::Malformed(_) | Self::NoSubprotocol(_) => ("400 Bad Request", ""),
            Self::UnlistedOrigin(_) => ("403 Forbidden", ""),
            Self::UnknownPath => ("404 Not Found", ""),
            Self::WrongMethod => ("405 Method Not Allowed", "Allow: GET\r\n"),
            Self::TimedOut => ("408 Request Timeout", ""),
            Self::NotWebSocket => ("426 Upgrade Required", "Upgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"),
            Self::TooLarge => ("431 Request Header Fields Too Large", ""),
        };
        let body = format!("{self}\n");
        format!(
            "HTTP/1.1 {status}\r\n{headers}Connection: close\r\nContent-Type: text/plain; charset=utf-8\r\n\
             X-Content-Type-Options: nosniff\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        )
    }
}

fn basic_login(authorization: &str) -> Option<(Vec<u8>, Vec<u8>)> {
    let (_, encoded) = authorization.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))?;
    let decoded = BASE64_STANDARD.decode(encoded.trim()).ok()?;
    let colon = decoded.iter().position(|byte| *byte == b':')?;
    Some((decoded[..colon].into(), decoded[colon + 1..].into()))
}

impl UpgradeRequest {
    /// `None` if the request is not complete. The first `seen` bytes have been offered before.
    pub fn parse(bytes: &[u8], seen: usize) -> Result<Option<Self>, UpgradeRefusal> {
        let bytes = &bytes[..bytes.len().min(MAX_REQUEST_BYTES)];
        let is_full = bytes.len() == MAX_REQUEST_BYTES;
        // Only a line's end can complete it, so a client that sends byte after byte does not have each parsed again.
        if seen > 0 && !is_full && !bytes[seen..].contains(&b'\n') {
            return Ok(None);
        }
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut request = httparse::Request::new(&mut headers);
        match request.parse(bytes) {
            Ok(httparse::Status::Complete(length)) => Self::check(&request, length).map(Some),
            Ok(httparse::Status::Partial) if !is_full => Ok(None),
            Ok(httparse::Status::Partial) | Err(httparse::Error::TooManyHeaders) => Err(UpgradeRefusal::TooLarge),
            Err(_) => Err(UpgradeRefusal::Malformed("it is not HTTP/1.1")),
        }
    }

    fn check(request: &httparse::Request<'_, '_>, length: usize) -> Result<Self, UpgradeRefusal> {
        let values = |name: &'static str| {
            let named = request.headers.iter().filter(move |header| header.name.eq_ignore_ascii_case(name));
            named.map(|header| String::from_utf8_lossy(header.value))
        };
        let items =
            |name| values(name).flat_map(|list| Vec::from_iter(list.split(',').map(|item| item.trim().to_owned())));
        let has_item = |name, wanted: &str| items(name).any(|item| item.eq_ignore_ascii_case(wanted));
        if request.method != Some("GET") {
            return Err(UpgradeRefusal::WrongMethod);
        }
        let is_upgrade = has_item("connection", "upgrade") && has_item("upgrade", "websocket");
        if !is_upgrade || request.version != Some(1) || !has_item("sec-websocket-version", "13") {
            return Err(UpgradeRefusal::NotWebSocket);
        }
        if values("host").count() != 1 || values("origin").count() > 1 {
            return Err(UpgradeRefusal::Malformed("it must have one Host, and at most one Origin"));
        }
        let is_key = |key: &String| BASE64_STANDARD.decode(key).is_ok_and(|nonce| nonce.len() == 16);
        let key = items("sec-websocket-key").next().filter(is_key);
        let target = request.path.unwrap_or_default();
        Ok(Self {
            key: key.ok_or(UpgradeRefusal::Malformed("Sec-WebSocket-Key must be 16 bytes in base64"))?,
            path: target.split_once('?').map_or(target, |(path, _)| path).trim_end_matches('/').into(),
            subprotocols: items("sec-websocket-protocol").collect(),
            origin: values("origin").next().map(|origin| origin.trim().to_ascii_lowercase()),
            login: values("authorization").find_map(|value| basic_login(&value)),
            length,
        })
    }

    /// The response that opens the WebSocket. It agrees to no extension.
    pub fn accept(&self, subprotocol: Option<&str>) -> String {
        let digest = BASE64_STANDARD.encode(Sha1::new().chain_update(&self.key).chain_update(ACCEPT_SUFFIX).finalize());
        let subprotocol = subprotocol.map(|name| format!("Sec-WebSocket-Protocol: {name}\r\n")).unwrap_or_default();
        format!(
            "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\
             Sec-WebSocket-Accept: {digest}\r\n{subprotocol}\r\n"
        )
    }
}
