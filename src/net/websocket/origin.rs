//! The header `Origin`, by which a browser says whose page opens a WebSocket.
//!
//! A browser lets a page of any site connect to `localhost`. Such a client is on this machine, and yet acts for a stranger.

use std::net::IpAddr;

/// Whether the page is one of `listed`, or comes from this machine. `origin` is in lower case.
///
/// The origin `null` is not trusted, since any page can give that to a frame of its own.
pub fn is_trusted_origin(origin: &str, listed: &[String]) -> bool {
    origin == "file://" || listed.iter().any(|each| each == origin) || host_of(origin).is_some_and(is_loopback)
}

fn host_of(origin: &str) -> Option<&str> {
    let (_, authority) = origin.split_once("://")?;
    let is_port = |port: &str| port.bytes().all(|byte| byte.is_ascii_digit());
    Some(authority.rsplit_once(':').filter(|(_, port)| is_port(port)).map_or(authority, |(host, _)| host))
}

fn is_loopback(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse();
    host == "localhost" || host.ends_with(".localhost") || address.is_ok_and(|address: IpAddr| address.is_loopback())
}
