//! The list of a node's listeners, and binding them. A new protocol adds its rows to [`CLIENT_LISTENERS`].

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use super::ServerError;
use crate::config::{BindAddress, Config};
use crate::manage::admin::BoundListener;
use crate::net::{ClientSpawner, Listener, Tls, TlsProfile};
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
const MQTT: ListenerSpec = ListenerSpec {
    name: "mqtt",
    label: "MQTT",
    settings: |config| (config.mqtt_port, &config.mqtt_bind),
    tls: false,
    is_proxied: |config| config.mqtt_proxy_protocol,
};
const MQTTS: ListenerSpec = ListenerSpec {
    name: "mqtt/ssl",
    label: "MQTT over TLS",
    settings: |config| (config.mqtts_port, &config.mqtts_bind),
    tls: true,
    is_proxied: |config| config.mqtt_proxy_protocol,
};
const STOMP: ListenerSpec = ListenerSpec {
    name: "stomp",
    label: "STOMP",
    settings: |config| (config.stomp_port, &config.stomp_bind),
    tls: false,
    is_proxied: |config| config.stomp_proxy_protocol,
};
const STOMPS: ListenerSpec = ListenerSpec {
    name: "stomp/ssl",
    label: "STOMP over TLS",
    settings: |config| (config.stomps_port, &config.stomps_bind),
    tls: true,
    is_proxied: |config| config.stomp_proxy_protocol,
};
const WEB_MQTT: ListenerSpec = ListenerSpec {
    name: "http/web-mqtt",
    label: "Web MQTT",
    settings: |config| (config.web_mqtt_port, &config.web_mqtt_bind),
    tls: false,
    is_proxied: |config| config.web_mqtt_proxy_protocol,
};
const WEB_MQTTS: ListenerSpec = ListenerSpec {
    name: "https/web-mqtt",
    label: "Web MQTT over TLS",
    settings: |config| (config.web_mqtts_port, &config.web_mqtts_bind),
    tls: true,
    is_proxied: |config| config.web_mqtt_proxy_protocol,
};
const WEB_STOMP: ListenerSpec = ListenerSpec {
    name: "http/web-stomp",
    label: "Web STOMP",
    settings: |config| (config.web_stomp_port, &config.web_stomp_bind),
    tls: false,
    is_proxied: |config| config.web_stomp_proxy_protocol,
};
const WEB_STOMPS: ListenerSpec = ListenerSpec {
    name: "https/web-stomp",
    label: "Web STOMP over TLS",
    settings: |config| (config.web_stomps_port, &config.web_stomps_bind),
    tls: true,
    is_proxied: |config| config.web_stomp_proxy_protocol,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientProtocol {
    /// 0-9-1 or 1.0, as the client's first bytes say.
    Amqp,
    Mqtt,
    Stomp,
    /// With both, the client's subprotocol decides.
    WebSocket {
        mqtt: bool,
        stomp: bool,
    },
}

impl ClientProtocol {
    const WEB_MQTT: Self = Self::WebSocket { mqtt: true, stomp: false };
    const WEB_STOMP: Self = Self::WebSocket { mqtt: false, stomp: true };

    /// A Cargo feature that it needs, and that this build lacks.
    fn missing_feature(self) -> Option<&'static str> {
        match self {
            Self::WebSocket { .. } if !cfg!(feature = "websocket") => Some("websocket"),
            Self::Mqtt | Self::WebSocket { mqtt: true, .. } if !cfg!(feature = "mqtt") => Some("mqtt"),
            Self::Stomp | Self::WebSocket { stomp: true, .. } if !cfg!(feature = "stomp") => Some("stomp"),
            _ => None,
        }
    }

    fn tls_profile(self, config: &Config) -> TlsProfile {
        match self {
            Self::Amqp | Self::Mqtt | Self::Stomp => TlsProfile::Messaging,
            Self::WebSocket { mqtt: true, .. } if config.mqtt_certificate_login => TlsProfile::BrowserWithLogin,
            Self::WebSocket { stomp: true, .. } if config.stomp_certificate_login => TlsProfile::BrowserWithLogin,
            Self::WebSocket { .. } => TlsProfile::Browser,
        }
    }
}

/// The listeners that are open while the node is running, in the order in which they are bound.
const CLIENT_LISTENERS: &[(ClientProtocol, &ListenerSpec)] = &[
    (ClientProtocol::Amqp, &AMQP),
    (ClientProtocol::Amqp, &AMQPS),
    (ClientProtocol::Mqtt, &MQTT),
    (ClientProtocol::Mqtt, &MQTTS),
    (ClientProtocol::Stomp, &STOMP),
    (ClientProtocol::Stomp, &STOMPS),
    (ClientProtocol::WEB_MQTT, &WEB_MQTT),
    (ClientProtocol::WEB_MQTT, &WEB_MQTTS),
    (ClientProtocol::WEB_STOMP, &WEB_STOMP),
    (ClientProtocol::WEB_STOMP, &WEB_STOMPS),
];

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
        if self.tls && tls.is_none() && port.is_some() && !addresses.is_empty() {
            tracing::warn!("not listening for {}: it has addresses, but tls_certificate is not set", self.label);
        }
        let wanted = self.addresses(config).into_iter().filter(|_| !self.tls || tls.is_some());
        wanted.map(|wanted| self.bind_at(wanted, config, tls, ports)).collect()
    }

    fn addresses(&self, config: &Config) -> Vec<SocketAddr> {
        let (port, addresses) = (self.settings)(config);
        config.listen_addresses(port, addresses, self.tls)
    }

    fn bind_at(
        &self,
        wanted: SocketAddr,
        config: &Arc<Config>,
        tls: Option<&Arc<Tls>>,
        ports: &mut ListenerPorts,
    ) -> Result<(ListenerInfo, Listener), ServerError> {
        let (address, socket) = bind(self.name, self.label, wanted, ports)?;
        let proxy = (self.is_proxied)(config).then(|| config.clone());
        let tls = tls.filter(|_| self.tls).cloned();
        Ok((self.info(address), Listener { socket: socket.into(), tls, tls_profile: TlsProfile::default(), proxy }))
    }

    fn info(&self, address: SocketAddr) -> ListenerInfo {
        ListenerInfo { label: self.label, bound: BoundListener { protocol: self.name, address, tls: self.tls } }
    }

    fn refusal(&self, wanted: SocketAddr, reason: &str) -> ServerError {
        ServerError(format!("cannot listen for {} on {wanted}: {reason}", self.label))
    }
}

#[derive(Clone)]
struct ClientListener {
    protocol: ClientProtocol,
    /// Two if Web MQTT and Web STOMP share it.
    info: Vec<ListenerInfo>,
    listener: Listener,
}

impl ClientListener {
    /// Lets Web STOMP use this listener of Web MQTT's.
    fn share(&mut self, spec: &ListenerSpec, config: &Config) -> Result<(), ServerError> {
        let BoundListener { address, tls, .. } = self.info[0].bound;
        if tls != spec.tls || self.listener.proxy.is_some() != (spec.is_proxied)(config) {
            return Err(spec.refusal(address, "Web MQTT is there, and they differ in TLS or in the PROXY protocol"));
        }
        self.protocol = ClientProtocol::WebSocket { mqtt: true, stomp: true };
        self.info.push(spec.info(address));
        Ok(())
    }
}

/// The ports for clients, bound and not yet accepting.
#[derive(Clone, Default)]
pub struct ClientListeners(Vec<ClientListener>);

impl ClientListeners {
    pub fn bind(config: &Arc<Config>, tls: Option<&Arc<Tls>>, ports: &mut ListenerPorts) -> Result<Self, ServerError> {
        let mut listeners: Vec<ClientListener> = Vec::new();
        for &(protocol, spec) in CLIENT_LISTENERS {
            for wanted in spec.addresses(config) {
                if let Some(feature) = protocol.missing_feature() {
                    let reason = format!("it needs the Cargo feature `{feature}`, which this build of Leveret lacks");
                    return Err(spec.refusal(wanted, &reason));
                }
                if spec.tls && tls.is_none() {
                    // Only AMQP has a port for TLS without being asked.
                    if protocol == ClientProtocol::Amqp {
                        continue;
                    }
                    return Err(spec.refusal(wanted, "it needs tls_certificate and tls_key"));
                }
                let is_shared = |earlier: &&mut ClientListener| {
                    (earlier.protocol, protocol) == (ClientProtocol::WEB_MQTT, ClientProtocol::WEB_STOMP)
                        && earlier.info[0].bound.address == wanted
                };
                if let Some(earlier) = listeners.iter_mut().find(is_shared) {
                    earlier.share(spec, config)?;
                } else {
                    let (info, listener) = spec.bind_at(wanted, config, tls, ports)?;
                    listeners.push(ClientListener { protocol, info: vec![info], listener });
                }
            }
        }
        for ClientListener { protocol, listener, .. } in &mut listeners {
            listener.tls_profile = protocol.tls_profile(config);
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
        self.0[0].info[0].bound.address
    }

    /// In the order in which the log and the management API list them, which ends with plain AMQP.
    pub fn info(&self) -> Vec<ListenerInfo> {
        self.0.iter().flat_map(|listener| &listener.info).rev().copied().collect()
    }

    /// Pairs each listener with the handler of its protocol, for [`crate::net::serve_all`].
    pub fn with_handlers(
        self,
        handler_of: impl Fn(ClientProtocol) -> Arc<dyn ClientSpawner>,
    ) -> Vec<(Listener, Arc<dyn ClientSpawner>)> {
        self.0.into_iter().map(|ClientListener { protocol, listener, .. }| (listener, handler_of(protocol))).collect()
    }
}
