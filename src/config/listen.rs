//! The ports and addresses that a node listens on.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use super::Config;

/// An item of a setting such as `amqp_bind`. What it leaves out comes from the listener's other settings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BindAddress {
    pub(super) ip: Option<IpAddr>,
    pub(super) port: Option<u16>,
}

impl Config {
    pub(crate) fn asks_for_tls(&self) -> bool {
        let files =
            [&self.tls_certificate, &self.tls_key, &self.tls_client_ca, &self.https_certificate, &self.https_key];
        files.iter().any(|file| file.is_some())
            || self.tls_require_client_certificate
            || !self.tls_client_crl.is_empty()
    }

    pub(crate) fn trusts_proxy(&self, address: IpAddr) -> bool {
        self.proxy_trusted.as_ref().map_or(address.is_loopback(), |all| all.iter().any(|net| net.contains(&address)))
    }

    /// Where to listen, given a listener's `port` and `bind` settings. A port of `None` switches the listener off.
    pub(crate) fn listen_addresses(&self, port: Option<u16>, bind: &[BindAddress], tls: bool) -> Vec<SocketAddr> {
        let Some(port) = port else { return Vec::new() };
        let ip = self.plaintext_bind.filter(|_| !tls).unwrap_or(self.bind);
        let items = if bind.is_empty() { &[BindAddress::default()] } else { bind };
        let mut addresses: Vec<SocketAddr> = Vec::new();
        for item in items {
            let address = SocketAddr::new(item.ip.unwrap_or(ip), item.port.unwrap_or(port));
            if !addresses.iter().any(|earlier| covers(*earlier, address)) {
                addresses.retain(|earlier| !covers(address, *earlier));
                addresses.push(address);
            }
        }
        addresses
    }
}

/// Whether a socket at `wide` takes the clients of `narrow` too, so that the two cannot both be bound.
fn covers(wide: SocketAddr, narrow: SocketAddr) -> bool {
    let is_wildcard = wide.ip() == Ipv6Addr::UNSPECIFIED || (wide.ip().is_unspecified() && narrow.is_ipv4());
    wide.port() == narrow.port() && (is_wildcard || wide == narrow)
}
