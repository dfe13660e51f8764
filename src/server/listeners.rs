//! The list of a node's listeners, and binding them. A new protocol adds its rows to [`CLIENT_LISTENERS`].

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use super::ServerError;
use crate::config::{BindAddress, Config};
use crate::manage::admin::BoundListener;
use crate::net::{ClientSpawner, Listener, Tls};
use crate::sys::net::TcpListener;

pub struct ListenerSpec {
    /// RabbitMQ's name for it, which the management API shows.
    pub name: &'static str,
    /// Its name in the log and in errors.
    label: &'static str,
    settings: fn(&Config) -> (Option<u16>, &[BindAddress]),
    /// A listener with TLS is opened only if there is a certificate.
    tls: bool,
    is_proxied: fn(&Config) -> bool,
}

const AMQP: ListenerSpec = ListenerSpec {
    name: "amqp",
    label: "AMQP",
    settings: |config| (config.amqp_port, &config.amqp_bind),
    tls: false,
    is_proxied: |config| config.proxy_protocol,
};
const AMQPS: ListenerSpec = ListenerSpec {
    name: "amqp/ssl",
    label: "AMQPS",
    settings: |config| (config.amqps_port, &config.amqps_bind),
    tls: true,
    is_proxied: |config| config.proxy_protocol,
};
pub const HTTP: ListenerSpec = ListenerSpec {
    name: "http",
    label: "HTTP",
    settings: |config| (config.http_port, &config.http_bind),
    tls: false,
    is_proxied: |config| config.http_proxy_protocol,
};
pub const HTTPS: ListenerSpec = ListenerSpec {
    name: "https",
    label: "HTTPS",
    settings: |config| (config.https_port, &config.https_bind),
    tls: true,
    is_proxied: |config| config.http_proxy_protocol,
};
pub const PROMETHEUS: ListenerSpec = ListenerSpec {
    name: "http/prometheus",
    label: "Prometheus",
    settings: |config| (config.prometheus_port, &config.prometheus_bind),
    tls: false,
    is_proxied: |_| false,
};
pub const PROMETHEUS_TLS: ListenerSpec = ListenerSpec {
    name: "https/prometheus",
    label: "Prometheus over TLS",
    settings: |config| (config.prometheus_tls_port, &config.prometheus_tls_bind),
    tls: true,
    is_proxied: |_| false,
};

#[derive(Clone, Copy)]
pub enum ClientProtocol {
    Amqp091,
}

/// The listeners that are open while the node is running, in the order in which they are bound.
const CLIENT_LISTENERS: &[(ClientProtocol, &ListenerSpec)] =
    &[(ClientProtocol::Amqp091, &AMQP), (ClientProtocol::Amqp091, &AMQPS)];

/// The port that each listener last had, by its name and the address that it asked for. One that the system chose is
/// kept when the node starts again.
pub type ListenerPorts = BTreeMap<(&'static str, SocketAddr), u16>;

/// A listener's name and address.
#[derive(Clone, Copy)]
pub struct ListenerInfo {
    pub label: &'static str,
    pub bound: BoundListener,
}

impl ListenerInfo {
    pub fn log(&self) {
        tracing::info!("listening for {} on {}", self.label, self.bound.address);
        if self.bound.protocol == AMQPS.name {
            // Testcontainers for Go waits for these words of RabbitMQ's.
            tracing::info!("started TLS (SSL) listener on {}", self.bound.address);
        }
    }
}

/// Binds the listener `name` at `wanted`, and returns the address that it got. `label` names it in errors.
pub fn bind(
    name: &'static str,
    label: &str,
    wanted: SocketAddr,
    ports: &mut ListenerPorts,
) -> Result<(SocketAddr, TcpListener), ServerError> {
    let port = ports.entry((name, wanted)).or_insert(wanted.port());
    let wanted = SocketAddr::new(wanted.ip(), *port);
    let bound = crate::sys::net::bind(wanted).and_then(|socket| Ok((socket.local_addr()?, socket)));
    let (address, socket) =
        bound.map_err(|error| ServerError(format!("cannot listen for {label} on {wanted}: {error}")))?;
    *port = address.port();
    Ok((address, socket))
}

impl ListenerSpec {
    /// A socket for each of its addresses. It has none if it is switched off, or needs TLS and that is off.
    pub fn bind(
        &self,
        config: &Arc<Config>,
        tls: Option<&Arc<Tls>>,
        ports: &mut ListenerPorts,
    ) -> Result<Vec<(ListenerInfo, Listener)>, ServerError> {
        let (port, addresses) = (self.settings)(config);
        let mut listeners = Vec::new();
        for wanted in config.listen_addresses(port.filter(|_| !self.tls || tls.is_some()), addresses, self.tls) {
            let (address, socket) = bind(self.name, self.label, wanted, ports)?;
            let bound = BoundListener { protocol: self.name, address, tls: self.tls };
            let proxy = (self.is_proxied)(config).then(|| config.clone());
            let listener = Listener { socket: socket.into(), tls: tls.filter(|_| self.tls).cloned(), proxy };
            listeners.push((ListenerInfo { label: self.label, bound }, listener));
        }
        Ok(listeners)
    }
}

/// The ports for clients, bound and not yet accepting.
#[derive(Clone, Default)]
pub struct ClientListeners(Vec<(ClientProtocol, ListenerInfo, Listener)>);

impl ClientListeners {
    pub fn bind(config: &Arc<Config>, tls: Option<&Arc<Tls>>, ports: &mut ListenerPorts) -> Result<Self, ServerError> {
        let mut listeners = Vec::new();
        for &(protocol, spec) in CLIENT_LISTENERS {
            listeners.extend(spec.bind(config, tls, ports)?.into_iter().map(|(info, socket)| (protocol, info, socket)));
        }
        if listeners.is_empty() {
            return Err(ServerError(
                "no client could connect: amqp_port is none, and there is no port with TLS".into(),
            ));
        }
        Ok(Self(listeners))
    }

    /// The address that a client on this machine is given.
    pub fn first_address(&self) -> SocketAddr {
        self.0[0].1.bound.address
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
