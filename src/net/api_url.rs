//! The URL of a management API, as people type it.

use std::fmt;
use std::net::Ipv6Addr;

use hyper::Uri;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

/// People type these in a path, but a request can carry them only escaped.
const ESCAPED_IN_PATH: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`').add(b'{').add(b'}');

/// Where a management API is served. It holds no login, so it is safe to show.
pub struct ApiUrl {
    pub is_https: bool,
    /// In lower case, and in brackets if it is an IPv6 address.
    host: String,
    pub port: u16,
    path: String,
}

/// The `name:password@` of a URL, decoded. An empty part counts as missing.
pub struct UrlLogin {
    pub name: Option<String>,
    pub password: Option<String>,
}

impl ApiUrl {
    /// Returns `None` unless `text` is an `http` or `https` URL. A query or a fragment is ignored.
    pub fn parse(text: &str) -> Option<(Self, UrlLogin)> {
        let (scheme, rest) = text.trim_ascii().split_once("://")?;
        let is_https = match scheme.to_ascii_lowercase().as_str() {
            "http" => false,
            "https" => true,
            _ => return None,
        };
        let rest = rest.split(['?', '#']).next()?;
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        // The login is taken out first, because `Uri` refuses many characters that passwords have.
        let (login, address) = authority.rsplit_once('@').unwrap_or(("", authority));
        let uri: Uri = format!("/{}", utf8_percent_encode(path, ESCAPED_IN_PATH)).parse().ok()?;
        let (host, port) = read_address(address, default_port(is_https))?;
        let url = Self { is_https, host, port, path: resolve_dots(uri.path()) };
        Some((url, UrlLogin::parse(login)))
    }

    /// Reads `HOST` or `HOST:PORT` as it stands in a URL of any scheme. The host comes without brackets.
    pub fn host_and_port(address: &str, default_port: u16) -> Option<(String, u16)> {
        read_address(address, default_port).map(|(host, port)| (host.trim_matches(['[', ']']).into(), port))
    }

    /// The name or address to connect to, without brackets.
    pub fn host(&self) -> &str {
        self.host.trim_matches(['[', ']'])
    }

    /// The value of the `Host` header, which leaves out a default port.
    pub fn authority(&self) -> String {
        if self.port == default_port(self.is_https) {
            self.host.clone()
        } else {
            format!("{}:{}", self.host, self.port)
        }
    }

    /// What comes before `/api` in every request, for a broker behind a reverse proxy.
    pub fn path_prefix(&self) -> &str {
        self.path.trim_end_matches('/').trim_end_matches("/api")
    }
}

impl fmt::Display for ApiUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = if self.is_https { "https" } else { "http" };
        write!(f, "{scheme}://{}{}", self.authority(), self.path)
    }
}

impl UrlLogin {
    pub fn parse(login: &str) -> Self {
        let decode = |part: &str| (!part.is_empty()).then(|| percent_decode_str(part).decode_utf8_lossy().into_owned());
        let (name, password) = login.split_once(':').unwrap_or((login, ""));
        Self { name: decode(name), password: decode(password) }
    }
}

fn default_port(is_https: bool) -> u16 {
    if is_https { 443 } else { 80 }
}

fn read_address(address: &str, default_port: u16) -> Option<(String, u16)> {
    let uri: Uri = format!("http://{address}/").parse().ok()?;
    let host = uri.host()?;
    // `Uri` reports a malformed port as no port, which would send the login to the default one.
    let port = match address.strip_prefix(host)? {
        "" | ":" => default_port,
        port => port.strip_prefix(':').filter(|digits| !digits.starts_with('+'))?.parse().ok()?,
    };
    Some((canonical_host(host)?, port))
}

fn canonical_host(host: &str) -> Option<String> {
    match host.strip_prefix('[') {
        Some(rest) => Some(format!("[{}]", rest.strip_suffix(']')?.parse::<Ipv6Addr>().ok()?)),
        None if host.is_empty() || host.contains(['[', ']']) => None,
        None => Some(host.to_ascii_lowercase()),
    }
}

/// Removes the segments `.` and `..` from an absolute path, as a browser does.
fn resolve_dots(path: &str) -> String {
    let mut segments = Vec::new();
    for segment in path.split('/').skip(1) {
        if segment == ".." {
            segments.pop();
        } else if segment != "." {
            segments.push(segment);
        }
    }
    format!("/{}", segments.join("/"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_gives_a_host_a_port_and_a_prefix() {
        for (text, shown, host, port, prefix) in [
            ("http://mq", "http://mq/", "mq", 80, ""),
            (" HTTPS://MQ:443/api/\n", "https://mq/api/", "mq", 443, ""),
            ("https://mq:80/a b/é/api?x#y", "https://mq:80/a%20b/%C3%A9/api", "mq", 80, "/a%20b/%C3%A9"),
            ("http://ops:secret@mq:/a/../b/./c", "http://mq/b/c", "mq", 80, "/b/c"),
            ("http://[0:0::1]:15672/", "http://[::1]:15672/", "::1", 15672, ""),
            ("https://[::1]", "https://[::1]/", "::1", 443, ""),
        ] {
            let (url, _) = ApiUrl::parse(text).unwrap();
            assert_eq!((&*url.to_string(), url.host(), url.port, url.path_prefix()), (shown, host, port, prefix));
        }
    }

    #[test]
    fn a_login_may_have_any_character_that_does_not_end_the_host() {
        for (text, name, password) in [
            ("http://mq/a@b", None, None),
            ("http://ops:@mq", Some("ops"), None),
            ("http://:secret@mq", None, Some("secret")),
            ("http://o%70s:p@ss:é [+%2F@mq", Some("ops"), Some("p@ss:é [+/")),
        ] {
            let (_, login) = ApiUrl::parse(text).unwrap();
            assert_eq!((login.name.as_deref(), login.password.as_deref()), (name, password));
        }
    }

    #[test]
    fn a_malformed_url_is_refused() {
        for text in ["mq:15672", "amqp://mq"] {
            assert!(ApiUrl::parse(text).is_none(), "{text}");
        }
        for address in ["", "ops@", ":80", "m q", "mq:65536", "mq:x", "mq:+80", "::1", "[::1", "[::1]x", "[mq]"] {
            assert!(ApiUrl::parse(&format!("http://{address}")).is_none(), "{address}");
        }
    }
}
