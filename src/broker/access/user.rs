//! A user, with the tags that say what they may manage.

use serde::{Deserialize, Serialize};

use super::PasswordHash;
use crate::limits::Limits;

/// The tags that have a meaning. A user may carry others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tag {
    Administrator,
    Monitoring,
    Policymaker,
    Management,
    Impersonator,
}

impl Tag {
    pub fn name(self) -> &'static str {
        match self {
            Self::Administrator => "administrator",
            Self::Monitoring => "monitoring",
            Self::Policymaker => "policymaker",
            Self::Management => "management",
            Self::Impersonator => "impersonator",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct User {
    pub name: String,
    pub password: PasswordHash,
    pub tags: Vec<String>,
    /// By the names in [`Self::LIMITS`].
    pub limits: Limits,
}

impl User {
    pub const LIMITS: [&str; 2] = ["max-connections", "max-channels"];

    pub fn has_tag(&self, tag: Tag) -> bool {
        self.tags.iter().any(|name| name == tag.name())
    }

    pub fn max_connections(&self) -> Option<u64> {
        self.limits.get("max-connections")
    }

    /// Counted over all of the user's connections.
    pub fn max_channels(&self) -> Option<u64> {
        self.limits.get("max-channels")
    }
}

/// The name of the data directory's owner, in logs and lists.
pub const OWNER_NAME: &str = "(local)";

/// Whose permissions the local end of a link has.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LinkUser {
    Owner,
    Named(String),
}

impl LinkUser {
    pub fn name(&self) -> &str {
        if let Self::Named(name) = self { name } else { OWNER_NAME }
    }
}
