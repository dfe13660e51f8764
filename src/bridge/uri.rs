//! AMQP URIs, as RabbitMQ's shovels and federation read them. No error quotes a URI, since it has a password.

use std::fmt;
use std::time::Duration;

use percent_encoding::percent_decode_str;

use crate::net::{ApiUrl, ClientTls, UrlLogin};

const MAX_URI_BYTES: usize = 8192;
const DEFAULT_HEARTBEAT: u16 = 10;
const DEFAULT_CONNECTION_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone, PartialEq, Eq)]
pub struct AmqpUri {
    /// `None` for this broker.
    pub address: Option<(String, u16)>,
    pub tls: Option<ClientTls>,
    pub user: Option<String>,
    pub password: Option<String>,
    pub vhost: String,
    /// Seconds; 0 for none.
    pub heartbeat: u16,
    pub connection_timeout: Duration,
    pub logs_in_by_certificate: bool,
    /// As it was written, without the login and the query.
    shown: String,
}

impl AmqpUri {
    /// `default_vhost` holds if the URI names none. The error completes the sentence "the URI ...".
    pub fn parse(text: &str, default_vhost: &str) -> Result<Self, String> {
        if text.len() > MAX_URI_BYTES {
            return Err(format!("is longer than {MAX_URI_BYTES} bytes"));
        }
        let (scheme, rest) = text.trim_ascii().split_once("://").unwrap_or_default();
        let scheme = scheme.to_ascii_lowercase();
        let (tls, default_port) = match &*scheme {
            "amqp" => (None, 5672),
            "amqps" => (Some(ClientTls::default()), 5671),
            _ => return Err("does not begin with amqp:// or amqps://".into()),
        };
        let (authority, rest) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (login, host) = authority.rsplit_once('@').unwrap_or(("", authority));
        // What looks like a host and a port would be a user and the start of a password, which status would show.
        if login.is_empty() && host.contains(':') && rest.contains('@') {
            return Err("has a '/' or a '?' in its password, or an '@' after its host: percent-encode it".into());
        }
        let vhost = path.strip_prefix('/').unwrap_or(path);
        let decoded = percent_decode_str(vhost).decode_utf8().ok().filter(|name| name.len() <= 255);
        let decoded = decoded.filter(|_| !vhost.contains('/')).ok_or("has no valid virtual host: write '/' as %2F")?;
        let address = (!host.is_empty()).then(|| ApiUrl::host_and_port(host, default_port));
        let UrlLogin { name, password } = UrlLogin::parse(login);
        let mut uri = Self {
            address: address.map(|address| address.ok_or("has no valid host and port")).transpose()?,
            tls,
            user: name,
            password,
            vhost: if decoded.is_empty() { default_vhost.into() } else { decoded.into() },
            heartbeat: DEFAULT_HEARTBEAT,
            connection_timeout: DEFAULT_CONNECTION_TIMEOUT,
            logs_in_by_certificate: false,
            shown: format!("{scheme}://{host}{path}"),
        };
        for (name, value) in form_urlencoded::parse(query.as_bytes()) {
            uri.set_option(&name, &value).ok_or_else(|| format!("has no valid value for '{name}'"))?;
        }
        Ok(uri)
    }

    /// As in RabbitMQ, an option that it does not know is ignored.
    fn set_option(&mut self, name: &str, value: &str) -> Option<()> {
        match (name, &mut self.tls) {
            ("heartbeat", _) => self.heartbeat = value.parse().ok()?,
            ("connection_timeout", _) => {
                self.connection_timeout = Duration::from_millis(value.parse::<u32>().ok().filter(|n| *n > 0)?.into());
            }
            ("auth_mechanism", _) => self.logs_in_by_certificate |= value.eq_ignore_ascii_case("external"),
            ("cacertfile", Some(tls)) => tls.ca_file = Some(value.into()),
            ("certfile", Some(tls)) => tls.certificate_file = Some(value.into()),
            ("keyfile", Some(tls)) => tls.key_file = Some(value.into()),
            ("server_name_indication", Some(tls)) => tls.server_name = (value != "disable").then(|| value.into()),
            ("verify", Some(tls)) if value == "verify_none" => tls.trusts_any_server = true,
            ("verify", Some(_)) if value != "verify_peer" => return None,
            _ => {}
        }
        Some(())
    }

    /// A virtual host of this broker.
    pub fn local(vhost: &str) -> Self {
        Self::parse("amqp://", vhost).expect("it is a valid URI")
    }

    /// The same login and virtual host, on this broker.
    pub fn made_local(self) -> Self {
        Self { address: None, tls: None, ..self }
    }
}

impl fmt::Display for AmqpUri {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.shown)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_uri_gives_an_address_a_login_and_a_virtual_host_and_shows_no_secret() {
        for (text, shown, address, user, password, vhost) in [
            ("amqp://", "amqp://", None, None, None, "own"),
            ("amqp:///%2F", "amqp:///%2F", None, None, None, "/"),
            ("amqp://ops:s@/a%20b", "amqp:///a%20b", None, Some("ops"), Some("s"), "a b"),
            (" AMQP://mq/\r\n", "amqp://mq/", Some(("mq", 5672)), None, None, "own"),
            ("amqps://o:p@s:s@[::1]?password=x", "amqps://[::1]", Some(("::1", 5671)), Some("o"), Some("p@s:s"), "own"),
            ("amqp://o:%2F@mq:80/v@w", "amqp://mq:80/v@w", Some(("mq", 80)), Some("o"), Some("/"), "v@w"),
        ] {
            let uri = AmqpUri::parse(text, "own").unwrap();
            let found = uri.address.as_ref().map(|(host, port)| (&**host, *port));
            assert_eq!(
                (&*uri.to_string(), found, uri.user.as_deref(), uri.password.as_deref(), &*uri.vhost),
                (shown, address, user, password, vhost)
            );
        }
    }

    #[test]
    fn a_malformed_uri_is_refused_without_being_quoted() {
        let ends = ["mq:x", ":5672", "mq:65536", "m q", "mq/a/b", "mq/%FF", "mq?heartbeat=x", "mq?verify=maybe"];
        let texts = ends.map(|end| format!("amqps://ops:secret@{end}"));
        for text in texts.iter().map(String::as_str).chain(["secret", "http://mq", "amqp://ops:1/secret@mq"]) {
            assert!(AmqpUri::parse(text, "/").is_err_and(|error| !error.contains("secret")), "{text}");
        }
    }
}
