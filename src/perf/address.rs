//! A broker's URL. It displays without its password.

use std::fmt;

use anyhow::{Context, Result, bail};
use axum::http::Uri;
use percent_encoding::percent_decode_str;

use super::minimal::OtherProtocol;

#[derive(Debug, PartialEq)]
pub struct BrokerUrl {
    /// `None` is AMQP 0-9-1.
    pub protocol: Option<OtherProtocol>,
    /// Without the brackets of an IPv6 address.
    pub host: String,
    pub port: u16,
    pub has_tls: bool,
    pub user: Vec<u8>,
    pub password: Vec<u8>,
    pub vhost: Vec<u8>,
}

impl BrokerUrl {
    pub fn parse(url: &str) -> Result<Self> {
        const FORM: &str =
            "a URL must have the form amqp://USER:PASSWORD@HOST:PORT/VHOST, or begin with amqps, amqp10, mqtt or stomp";
        let uri: Uri = url.parse().context(FORM)?;
        let scheme = uri.scheme_str().context(FORM)?.to_ascii_lowercase();
        let (protocol, usual_port) = match &*scheme {
            "amqp" => (None, 5672),
            "amqps" => (None, 5671),
            "amqp10" => (Some(OtherProtocol::Amqp10), 5672),
            "mqtt" => (Some(OtherProtocol::Mqtt), 1883),
            "stomp" => (Some(OtherProtocol::Stomp), 61613),
            _ => bail!(FORM),
        };
        let authority = uri.authority().context(FORM)?;
        let (login, place) = authority.as_str().rsplit_once('@').unwrap_or(("guest:guest", authority.as_str()));
        let port = if place == authority.host() { usual_port } else { authority.port_u16().context(FORM)? };
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let vhost = uri.path().strip_prefix('/').filter(|vhost| !vhost.is_empty()).unwrap_or("/");
        let [user, password, vhost] = [user, password, vhost].map(|part| percent_decode_str(part).collect());
        let host = authority.host().trim_matches(['[', ']']).into();
        Ok(Self { protocol, host, port, has_tls: scheme == "amqps", user, password, vhost })
    }
}

impl fmt::Display for BrokerUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port, .. } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

#[test]
fn a_url_is_decoded_and_its_missing_parts_are_the_usual_ones() {
    assert_eq!(BrokerUrl::parse("amqp://h").unwrap(), BrokerUrl::parse("amqp://guest:guest@h:5672/%2F").unwrap());
    let address = BrokerUrl::parse("amqp://me:p%40ss@[::1]:1/shop").unwrap();
    assert_eq!((&*address.to_string(), &*address.password, &*address.vhost), ("[::1]:1", &b"p@ss"[..], &b"shop"[..]));
    assert!(matches!(BrokerUrl::parse("AMQPS://h").unwrap(), BrokerUrl { port: 5671, has_tls: true, .. }));
    assert!(["mqtts://h", "h:5672", "amqp://h:99999"].iter().all(|url| BrokerUrl::parse(url).is_err()));
}
