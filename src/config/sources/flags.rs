//! The settings that can be given on the command line.

use std::path::PathBuf;

use super::SettingsLayer;
use crate::config::ConfigError;

/// The settings that have a flag. Values stay text here, so that they are checked like those of any other source.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Flags {
    /// A file of settings: TOML, or a rabbitmq.conf
    #[arg(long, value_name = "FILE", global = true)]
    pub config: Option<PathBuf>,
    /// Where durable data is kept [default: ~/.local/share/leveret]
    #[arg(long, value_name = "DIRECTORY", global = true)]
    pub data_dir: Option<String>,
    /// The address to listen on [default: ::, which is every IPv4 and IPv6 address]
    #[arg(long, value_name = "ADDRESS")]
    pub bind: Option<String>,
    /// The AMQP port; 0 picks a free one [default: 5672]
    #[arg(long, value_name = "PORT", allow_negative_numbers = true)]
    pub amqp_port: Option<String>,
    /// The HTTP port; 0 picks a free one [default: 15672]
    #[arg(long, value_name = "PORT", allow_negative_numbers = true)]
    pub http_port: Option<String>,
    /// Listen for MQTT on this port, usually 1883
    #[arg(long, value_name = "PORT", allow_negative_numbers = true)]
    pub mqtt_port: Option<String>,
    /// Listen for STOMP on this port, usually 61613
    #[arg(long, value_name = "PORT", allow_negative_numbers = true)]
    pub stomp_port: Option<String>,
    /// This node's name in a cluster [default: leveret@HOSTNAME]
    #[arg(long, value_name = "NAME")]
    pub node_name: Option<String>,
    /// The port for other nodes, opened when LEVERET_CLUSTER_SECRET is set [default: the AMQP port plus 20000]
    #[arg(long, value_name = "PORT", allow_negative_numbers = true)]
    pub cluster_port: Option<String>,
    /// Where other nodes reach this one [default: --bind, or the host's name if that is a wildcard]
    #[arg(long, value_name = "HOST[:PORT]", visible_alias = "advertise")]
    pub cluster_advertise: Option<String>,
    /// Keep nothing when the broker stops
    #[arg(long)]
    pub memory: bool,
    /// A file or folder of definitions to import at the start
    #[arg(long, value_name = "PATH")]
    pub load_definitions: Option<String>,
    /// Any setting, by the name that it has in the configuration file; can be repeated
    #[arg(long, value_name = "NAME=VALUE")]
    pub set: Vec<String>,
    /// Run a broker for tests on free ports, print its URLs as JSON, and exit when stdin closes
    #[arg(long)]
    pub test: bool,
}

impl Flags {
    pub(super) fn layer(&self) -> Result<SettingsLayer, ConfigError> {
        let mut layer = SettingsLayer::default();
        for assignment in &self.set {
            let parts = assignment.split_once('=').ok_or_else(|| ConfigError("expected NAME=VALUE".into()));
            parts
                .and_then(|(name, value)| layer.set(name.trim(), value.into()))
                .map_err(|error| error.within("--set"))?;
        }
        if self.memory || self.test {
            layer.set("memory", true.into())?;
        }
        let values = [
            ("data-dir", &self.data_dir),
            ("bind", &self.bind),
            ("amqp-port", &self.amqp_port),
            ("http-port", &self.http_port),
            ("mqtt-port", &self.mqtt_port),
            ("stomp-port", &self.stomp_port),
            ("load-definitions", &self.load_definitions),
            ("node-name", &self.node_name),
            ("cluster-port", &self.cluster_port),
            ("cluster-advertise", &self.cluster_advertise),
        ];
        for (flag, value) in values {
            if let Some(value) = value {
                layer.set(flag, value.as_str().into()).map_err(|error| error.within(format_args!("--{flag}")))?;
            }
        }
        Ok(layer)
    }
}
