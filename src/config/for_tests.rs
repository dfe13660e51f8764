//! The settings of a test broker.

use super::{Config, ConfigError};
use crate::time::Millis;

impl Config {
    /// What a test broker's settings are unless they are set.
    pub(crate) fn test_defaults() -> Self {
        Self {
            // A test that holds a message while it skips an hour seldom means to have its channel closed. This is longer
            // than all skips together can be.
            consumer_timeout: Millis::from_mins(200 * 366 * 24 * 60),
            // Test runners seldom read the log, and a pipe that is full would stop the broker.
            log_level: "error".into(),
            ..Self::in_memory()
        }
    }

    /// Takes out whatever would make a test broker keep data or reach other nodes.
    pub(crate) fn for_test(self) -> Result<Self, ConfigError> {
        if self.amqp_port.is_none() || self.http_port.is_none() {
            return Err(ConfigError(
                "a test broker needs its amqp_port and its http_port, so neither can be none".into(),
            ));
        }
        let data_dir = Self::default().data_dir;
        Ok(Self {
            memory: true,
            data_dir,
            cluster_secret: None,
            cluster_previous_secret: None,
            cluster_peers: Vec::new(),
            cluster_seed: None,
            ..self
        })
    }
}
