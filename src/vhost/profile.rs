//! The settings of a virtual host itself.

use serde::{Deserialize, Serialize};

use crate::arguments::QueueType;
use crate::limits::Limits;

/// What an operator says about a virtual host.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Profile {
    pub description: String,
    pub tags: Vec<String>,
    pub default_queue_type: QueueType,
    /// By the names in [`Self::LIMITS`].
    pub limits: Limits,
    pub tracing: bool,
    /// It cannot be deleted.
    pub protected: bool,
}

impl Profile {
    pub const LIMITS: [&str; 2] = ["max-connections", "max-queues"];

    pub fn max_connections(&self) -> Option<u64> {
        self.limits.get("max-connections")
    }

    pub fn max_queues(&self) -> Option<u64> {
        self.limits.get("max-queues")
    }
}
