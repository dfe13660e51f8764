//! Queues and exchanges as permissions and errors name them.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ResourceKind {
    Exchange,
    Queue,
}

impl ResourceKind {
    /// Stored bindings are found by these names, so they are part of the data format.
    pub fn name(self) -> &'static str {
        match self {
            Self::Exchange => "exchange",
            Self::Queue => "queue",
        }
    }
}

impl fmt::Display for ResourceKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// One queue or exchange, which need not exist.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resource {
    pub kind: ResourceKind,
    pub name: Arc<str>,
    /// `None` for a declaration that is checked apart from any virtual host, as those in a file of definitions are.
    pub vhost: Option<Arc<str>>,
}

impl Resource {
    pub fn without_vhost(kind: ResourceKind, name: &str) -> Self {
        Self { kind, name: name.into(), vhost: None }
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} '{}'", self.kind, self.name)?;
        match &self.vhost {
            Some(vhost) => write!(f, " in vhost '{vhost}'"),
            None => Ok(()),
        }
    }
}

/// What a user may be allowed to do with a queue or an exchange.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Permission {
    Configure,
    Write,
    Read,
}

impl fmt::Display for Permission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Configure => "configure",
            Self::Write => "write",
            Self::Read => "read",
        })
    }
}
