//! The list of a node's listeners, and binding them. A new protocol adds its rows to [`CLIENT_LISTENERS`].

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use super::ServerError;
use crate::config::Config;
use crate::manage::admin::BoundListener;
use crate::net::{ClientSpawner, Listener, Tls};
use crate::sys::net::TcpListener;

pub struct ListenerSpec {
    /// RabbitMQ's name for it, which the management API shows.
    pub name: &'static str,
    /// Its name in the log and in errors.
    label: &'static str,
    port: fn(&Config) -> u16,
    /// A listener with TLS is opened only if there is a certificate.
    tls: bool,
}

pub const AMQP: ListenerSpec =
    ListenerSpec { name: "amqp", label: "AMQP", port: |config| config.amqp_port, tls: false };
const AMQPS: ListenerSpec =
    ListenerSpec { name: "amqp/ssl", label: "AMQPS", port: |config| config.amqps_port, tls: true };
pub const HTTP: ListenerSpec =
    ListenerSpec { name: "http", label: "HTTP", port: |config| config.http_port, tls: false };
pub const HTTPS: ListenerSpec =
    ListenerSpec { name: "https", label: "HTTPS", port: |config| config.https_port, tls: true };

#[derive(Clone, Copy)]
pub enum ClientProtocol {
    Amqp091,
}

/// The listeners that are open while the node is running, in the order in which they are bound.
const CLIENT_LISTENERS: &[(ClientProtocol, &ListenerSpec)] =
    &[(ClientProtocol::Amqp091, &AMQP), (ClientProtocol::Amqp091, &AMQPS)];

/// Where each listener was last bound, by its name. A port that the system chose is kept when the node starts again.
pub type ListenerAddresses = BTreeMap<&'static str, SocketAddr>;

/// A listener's name and address.
#[derive(Clone, Copy)]
pub struct ListenerInfo {
    pub label: &'static str,
    pub bound: BoundListener,
}

impl ListenerInfo {
    pub fn log(&self) {
        tracing::info!("listening for {} on {}", self.label, self.bound.address);
    }
}

/// Binds a port, and returns the address that it got. `label` names it in errors.
pub fn bind(label: &str, wanted: SocketAddr) -> Result<(SocketAddr, TcpListener), ServerError> {
    let bound = crate::sys::net::bind(wanted).and_then(|socket| Ok((socket.local_addr()?, socket)));
    bound.map_err(|error| ServerError(format!("cannot listen for {label} on {wanted}: {error}")))
}

impl ListenerSpec {
    /// `None` if it needs TLS, and that is off.
    pub fn bind(
        &self,
        config: &Config,
        tls: Option<&Arc<Tls>>,
        earlier: &ListenerAddresses,
    ) -> Result<Option<(ListenerInfo, Listener)>, ServerError> {
        if self.tls && tls.is_none() {
            return Ok(None);
        }
        let port = earlier.get(self.name).map_or_else(|| (self.port)(config), SocketAddr::port);
        let wanted = if self.tls { SocketAddr::new(config.bind, port) } else { config.plaintext_address(port) };
        let (address, socket) = bind(self.label, wanted)?;
        let bound = BoundListener { protocol: self.name, address, tls: self.tls };
        let listener = Listener { socket, tls: tls.filter(|_| self.tls).cloned() };
        Ok(Some((ListenerInfo { label: self.label, bound }, listener)))
    }
}

/// The ports for clients, bound and not yet accepting.
#[derive(Default)]
pub struct ClientListeners(Vec<(ClientProtocol, ListenerInfo, Listener)>);

impl ClientListeners {
    pub fn bind(config: &Config, tls: Option<&Arc<Tls>>, earlier: &ListenerAddresses) -> Result<Self, ServerError> {
        let mut listeners = Vec::new();
        for &(protocol, spec) in CLIENT_LISTENERS {
            if let Some((info, listener)) = spec.bind(config, tls, earlier)? {
                listeners.push((protocol, info, listener));
            }
        }
        Ok(Self(listeners))
    }

    /// In the order in which the log and the management API list them, which ends with plain AMQP.
    pub fn info(&self) -> Vec<ListenerInfo> {
        self.0.iter().rev().map(|(_, info, _)| *info).collect()
    }

    /// Pairs each listener with the handler of its protocol, for [`crate::net::serve_all`].
    pub fn with_handlers(
        self,
        handler_of: impl Fn(ClientProtocol) -> Arc<dyn ClientSpawner>,
    ) -> Vec<(Listener, Arc<dyn ClientSpawner>)> {
        self.0.into_iter().map(|(protocol, _, listener)| (listener, handler_of(protocol))).collect()
    }
}
