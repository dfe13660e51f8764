//! RabbitMQ's plugins, and the file `enabled_plugins`.
//!
//! What is built in is always on. The file decides only whether the ports of Prometheus, MQTT, STOMP and
//! WebSocket are opened.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::files::read_terms;
use super::variables::Variables;
use crate::config::ConfigError;
pub use crate::config::built_in_plugins::BUILT_IN;
use crate::config::built_in_plugins::{MQTT, PROMETHEUS, STOMP, WEB_MQTT, WEB_STOMP};
use crate::config::terms::ErlangTerm;

/// The plugins that open a port, and so are on only if they are asked for.
pub const WITH_PORTS: [&str; 5] = [MQTT, PROMETHEUS, STOMP, WEB_MQTT, WEB_STOMP];

pub struct EnabledPlugins {
    /// Where the list is kept, if anywhere.
    pub file: Option<PathBuf>,
    pub names: BTreeSet<String>,
}

impl EnabledPlugins {
    /// Those of this process's environment.
    pub fn of_process() -> Result<Self, ConfigError> {
        Self::read(&Variables::new(&Vec::from_iter(std::env::vars_os())))
    }

    pub(super) fn read(variables: &Variables) -> Result<Self, ConfigError> {
        let file = variables.path("RABBITMQ_ENABLED_PLUGINS_FILE", "etc/rabbitmq/enabled_plugins");
        let names = match (variables.get("RABBITMQ_ENABLED_PLUGINS"), &file) {
            (Some("ALL"), _) => BUILT_IN.map(String::from).into(),
            (Some(list), _) => list.split([',', ' ']).filter(|name| !name.is_empty()).map(String::from).collect(),
            (None, Some(file)) if file.is_file() => {
                read_terms(file)?.iter().filter_map(ErlangTerm::as_text).map(str::to_ascii_lowercase).collect()
            }
            (None, _) => BTreeSet::new(),
        };
        Ok(Self { file, names })
    }

    /// Whether the plugin is built in and, if it opens a port, it or one that depends on it is listed.
    pub fn is_on(&self, name: &str) -> bool {
        match name {
            MQTT if self.names.contains(WEB_MQTT) => true,
            STOMP if self.names.contains(WEB_STOMP) => true,
            _ if WITH_PORTS.contains(&name) => self.names.contains(name),
            _ => BUILT_IN.contains(&name),
        }
    }

    /// The contents of the file.
    pub fn to_text(&self) -> String {
        format!("[{}].\n", Vec::from_iter(self.names.iter().map(String::as_str)).join(","))
    }
}
