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
    host_and_port: String,
    pub user: Vec<u8>,
    pub password: Vec<u8>,
    pub vhost: Vec<u8>,
}

impl BrokerUrl {
    pub fn parse(url: &str) -> Result<Self> {
        const FORM: &str =
            "a URL must have the form amqp://USER:PASSWORD@HOST:PORT/VHOST, or begin with amqp10, mqtt or stomp";
        let uri: Uri = url.parse().context(FORM)?;
        let (protocol, usual_port) = match &*uri.scheme_str().context(FORM)?.to_ascii_lowercase() {
            "amqp" => (None, 5672),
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
        Ok(Self { protocol, host_and_port: format!("{}:{port}", authority.host()), user, password, vhost })
    }
}

impl fmt::Display for BrokerUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.host_and_port)
    }
}

#[test]
fn a_url_is_decoded_and_its_missing_parts_are_the_usual_ones() {
    assert_eq!(BrokerUrl::parse("amqp://h").unwrap(), BrokerUrl::parse("amqp://guest:guest@h:5672/%2F").unwrap());
    let address = BrokerUrl::parse("amqp://me:p%40ss@[::1]:1/shop").unwrap();
    assert_eq!((&*address.to_string(), &*address.password, &*address.vhost), ("[::1]:1", &b"p@ss"[..], &b"shop"[..]));
    assert!(["amqps://h", "h:5672", "amqp://h:99999"].iter().all(|url| BrokerUrl::parse(url).is_err()));
}
