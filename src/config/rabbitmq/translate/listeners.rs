//! The ports and addresses to listen on.

use std::net::{IpAddr, SocketAddr};

use super::tls::{SHARED_OPTIONS, TlsListener};
use super::{Translated, Translator, is_on};
use crate::config::built_in_plugins::PROMETHEUS;
use crate::config::parse;
use crate::config::rabbitmq::entries::ConfEntry;
use crate::config::rabbitmq::plugins::{BUILT_IN, EnabledPlugins};

const PROMETHEUS_PORT: u16 = 15692;
const PROMETHEUS_TLS_PORT: u16 = 15691;

pub(super) fn address(entry: &ConfEntry, text: &str) -> Translated<IpAddr> {
    parse::address(&text.into()).map_err(|expected| entry.error(format_args!("must have {expected}, not {text:?}")))
}

impl Translator<'_> {
    pub(super) fn listeners(&mut self) -> Translated {
        let plugins = EnabledPlugins::read(self.variables)?;
        for name in plugins.names.iter().filter(|name| !BUILT_IN.contains(&name.as_str())) {
            self.warnings.push(format!("ignoring the plugin {name}: it is not built into Leveret"));
        }
        self.listener_family("listeners.tcp", "amqp")?;
        let mut secure = Vec::new();
        if let Some(cause) = self.listener_family("listeners.ssl", "amqps")? {
            secure.push(TlsListener { name: "amqps", options: SHARED_OPTIONS, cause });
        }
        secure.extend(self.mqtt_and_stomp_listeners(&plugins)?);
        secure.extend(self.management_listeners()?);
        secure.extend(self.prometheus_listeners(plugins.is_on(PROMETHEUS))?);
        secure.extend(self.websocket_listeners(&plugins)?);
        self.tls(&secure)
    }

    /// Reads `family.NAME = [ADDRESS:]PORT` and `family = none`. Returns an entry that opens a port, if one does.
    pub(super) fn listener_family(&mut self, family: &str, name: &str) -> Translated<Option<ConfEntry>> {
        if let Some(entry) = self.entries.take(family) {
            if !entry.is(&["none"]) {
                return Err(entry.error(format_args!("must be none: give a port with {family}.default")));
            }
            return self.derive(&format!("{name}_port"), "none").map(|()| None);
        }
        let listeners = self.entries.take_family(family);
        self.listen_at(&listeners, name)?;
        Ok(listeners.into_iter().next())
    }

    /// Gives `NAME_port` and `NAME_bind` the values `[ADDRESS:]PORT` of `listeners`, if there are any.
    pub(super) fn listen_at(&mut self, listeners: &[ConfEntry], name: &str) -> Translated {
        let mut addresses = Vec::new();
        let mut first_port = None;
        for entry in listeners {
            let (host, port) = entry.value.rsplit_once(':').map_or((None, &*entry.value), |(a, b)| (Some(a), b));
            let port: u16 = port.parse().map_err(|_| entry.error("must be PORT or ADDRESS:PORT"))?;
            let host = host.map(|host| address(entry, host)).transpose()?.filter(|_| !self.own.has("bind"));
            // The first port is left to its own setting, which a flag can override.
            addresses.push(match (host, port == *first_port.get_or_insert(port)) {
                (Some(host), true) => host.to_string(),
                (None, true) => "auto".into(),
                (Some(host), false) => SocketAddr::new(host, port).to_string(),
                (None, false) => port.to_string(),
            });
        }
        if let Some(port) = first_port {
            self.derive(&format!("{name}_port"), port)?;
            self.derive(&format!("{name}_bind"), addresses)?;
        }
        Ok(())
    }

    /// Gives `NAME_port` a value, unless a key has.
    pub(super) fn default_port(&mut self, name: &str, port: u16) -> Translated {
        let setting = format!("{name}_port");
        if self.settings.has(&setting) { Ok(()) } else { self.derive(&setting, port) }
    }

    /// Reads `family.ip` and `family.port`. As in RabbitMQ, any key of the family opens the port, and that is returned.
    pub(super) fn http_listener(&mut self, family: &str, name: &str) -> Translated<Option<ConfEntry>> {
        let cause = self.entries.iter().find(|entry| entry.name_under(family).is_some()).cloned();
        let port = self.entries.take(&format!("{family}.port"));
        self.copy(&format!("{name}_port"), port.as_ref())?;
        self.bind_address(&format!("{family}.ip"), name)?;
        Ok(cause)
    }

    /// Gives `NAME_bind` the address in `key`, unless Leveret's own `bind` overrides it.
    pub(super) fn bind_address(&mut self, key: &str, name: &str) -> Translated {
        let Some(entry) = self.entries.take(key).filter(|_| !self.own.has("bind")) else { return Ok(()) };
        self.set(&format!("{name}_bind"), address(&entry, &entry.value)?.to_string(), &entry)
    }

    fn management_listeners(&mut self) -> Translated<Option<TlsListener>> {
        // The form of RabbitMQ 3.7 has one listener, with or without TLS.
        let is_secure = self.entries.take("management.listener.ssl").filter(|entry| is_on(entry) != Ok(false));
        let older = self.http_listener("management.listener", if is_secure.is_some() { "https" } else { "http" })?;
        let plain = self.http_listener("management.tcp", "http")?.or(older.filter(|_| is_secure.is_none()));
        let secure = match (self.http_listener("management.ssl", "https")?, is_secure) {
            (Some(cause), _) => TlsListener { name: "https", options: "management.ssl", cause },
            (None, Some(cause)) => TlsListener { name: "https", options: "management.listener.ssl_opts", cause },
            (None, None) => return Ok(None),
        };
        if plain.is_none() {
            self.derive("http_port", "none")?;
        }
        Ok(Some(secure))
    }

    fn prometheus_listeners(&mut self, is_enabled: bool) -> Translated<Option<TlsListener>> {
        let is_off = self.entries.take("prometheus.tcp.listener").is_some();
        let plain = self.http_listener("prometheus.tcp", "prometheus")?;
        let secure = self.http_listener("prometheus.ssl", "prometheus_tls")?;
        if is_off {
            self.derive("prometheus_port", "none")?;
        } else if plain.is_some() || is_enabled {
            self.default_port("prometheus", PROMETHEUS_PORT)?;
        }
        if secure.is_some() {
            self.default_port("prometheus_tls", PROMETHEUS_TLS_PORT)?;
        }
        Ok(secure.map(|cause| TlsListener { name: "prometheus_tls", options: "prometheus.ssl", cause }))
    }
}
