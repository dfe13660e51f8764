//! The listeners of MQTT, STOMP and WebSocket, and their keys that depend on others.

use super::tls::{SHARED_OPTIONS, TlsListener};
use super::{Translated, Translator, is_on, refusal};
use crate::config::built_in_plugins::{MQTT, STOMP, WEB_MQTT, WEB_STOMP};
use crate::config::rabbitmq::plugins::EnabledPlugins;

/// A plugin that has listeners.
struct ListeningPlugin {
    plugin: &'static str,
    /// What its keys begin with, and the names of the settings of its listener without TLS.
    name: &'static str,
    port: u16,
    /// What the names of the settings of its listener with TLS begin with.
    tls_name: &'static str,
}

const OVER_TCP: [ListeningPlugin; 2] = [
    ListeningPlugin { plugin: MQTT, name: "mqtt", port: 1883, tls_name: "mqtts" },
    ListeningPlugin { plugin: STOMP, name: "stomp", port: 61613, tls_name: "stomps" },
];

/// Each with the family of its TLS options, and the usual port for TLS.
const OVER_WEBSOCKET: [(ListeningPlugin, &str, u16); 2] = [
    (ListeningPlugin { plugin: WEB_MQTT, name: "web_mqtt", port: 15675, tls_name: "web_mqtts" }, "web_mqtt.ssl", 15676),
    (
        ListeningPlugin { plugin: WEB_STOMP, name: "web_stomp", port: 15674, tls_name: "web_stomps" },
        "web_stomp.ssl",
        15673,
    ),
];

impl Translator<'_> {
    /// Returns the listeners with TLS.
    pub(super) fn mqtt_and_stomp_listeners(&mut self, plugins: &EnabledPlugins) -> Translated<Vec<TlsListener>> {
        let mut secure = Vec::new();
        for ListeningPlugin { plugin, name, port, tls_name } in OVER_TCP {
            self.listener_family(&format!("{name}.listeners.tcp"), name)?;
            if plugins.is_on(plugin) {
                self.default_port(name, port)?;
            }
            let cause = self.listener_family(&format!("{name}.listeners.ssl"), tls_name)?;
            secure.extend(cause.map(|cause| TlsListener { name: tls_name, options: SHARED_OPTIONS, cause }));
        }
        Ok(secure)
    }

    /// Returns the listeners with TLS.
    pub(super) fn websocket_listeners(&mut self, plugins: &EnabledPlugins) -> Translated<Vec<TlsListener>> {
        let older_port = self.entries.take("web_stomp.port");
        self.copy("web_stomp_port", older_port.as_ref())?;
        let mut secure = Vec::new();
        for (ListeningPlugin { plugin, name, port, tls_name }, options, tls_port) in OVER_WEBSOCKET {
            let plain = format!("{name}.tcp");
            if self.http_listener(&plain, name)?.is_some() || plugins.is_on(plugin) {
                self.default_port(name, port)?;
            }
            self.whole_listener(&plain, name)?;
            if let Some(cause) = self.http_listener(options, tls_name)? {
                self.default_port(tls_name, tls_port)?;
                if self.whole_listener(options, tls_name)? {
                    secure.push(TlsListener { name: tls_name, options, cause });
                }
            }
        }
        Ok(secure)
    }

    /// Reads `family.listener`, which is `none` or `ADDRESS:PORT`. Returns whether the listener is still open.
    fn whole_listener(&mut self, family: &str, name: &str) -> Translated<bool> {
        let Some(entry) = self.entries.take(&format!("{family}.listener")) else { return Ok(true) };
        if entry.is(&["none"]) {
            return self.derive(&format!("{name}_port"), "none").map(|()| false);
        }
        self.listen_at(&[entry], name).map(|()| true)
    }

    pub(super) fn websocket_origins(&mut self) -> Translated {
        let mut chosen = None;
        for family in ["web_mqtt.allow_origins", "web_stomp.allow_origins"] {
            let listed = self.entries.take_family(family);
            let Some(first) = listed.first() else { continue };
            let mut origins = Vec::from_iter(listed.iter().map(|entry| entry.value.clone()));
            origins.sort();
            if *chosen.get_or_insert_with(|| origins.clone()) != origins {
                return Err(refusal(first, "Leveret has one list of origins for MQTT and STOMP"));
            }
            self.set("websocket_origins", origins, first)?;
        }
        Ok(())
    }

    /// Up to RabbitMQ 3.13, MQTT had an anonymous user of its own.
    pub(super) fn anonymous_mqtt_login(&mut self) -> Translated {
        let allowed = self.entries.take("mqtt.allow_anonymous");
        let has_user = !self.entries.get("anonymous_login_user").is_some_and(|user| user.is(&["none"]));
        let is_allowed = allowed.as_ref().map_or(Ok(true), is_on)? && has_user;
        self.derive("mqtt_allow_anonymous", is_allowed)?;
        let anonymous = self.entries.get("anonymous_login_user").map_or("guest", |user| &user.value);
        match self.entries.get("mqtt.default_user") {
            Some(user) if is_allowed && user.value != anonymous => {
                Err(refusal(user, "an MQTT client with no login is anonymous_login_user, as in RabbitMQ 4"))
            }
            _ => Ok(()),
        }
    }
}
