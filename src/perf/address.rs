//! An `amqp://` URL. It displays without its password.

use std::fmt;

use anyhow::{Context, Result, ensure};
use axum::http::Uri;
use percent_encoding::percent_decode_str;

#[derive(Debug, PartialEq)]
pub struct BrokerUrl {
    host_and_port: String,
    pub user: Vec<u8>,
    pub password: Vec<u8>,
    pub vhost: Vec<u8>,
}

impl BrokerUrl {
    pub fn parse(url: &str) -> Result<Self> {
        const FORM: &str = "--url must have the form amqp://USER:PASSWORD@HOST:PORT/VHOST";
        let uri: Uri = url.parse().context(FORM)?;
        ensure!(uri.scheme_str().is_some_and(|scheme| scheme.eq_ignore_ascii_case("amqp")), FORM);
        let authority = uri.authority().context(FORM)?;
        let (login, place) = authority.as_str().rsplit_once('@').unwrap_or(("guest:guest", authority.as_str()));
        let port = if place == authority.host() { 5672 } else { authority.port_u16().context(FORM)? };
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let vhost = uri.path().strip_prefix('/').filter(|vhost| !vhost.is_empty()).unwrap_or("/");
        let [user, password, vhost] = [user, password, vhost].map(|part| percent_decode_str(part).collect());
        Ok(Self { host_and_port: format!("{}:{port}", authority.host()), user, password, vhost })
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
