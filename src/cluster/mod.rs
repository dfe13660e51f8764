//! Replication of the journal, on openraft.
//!
//! The journal is the Raft [`log`] and the tables are the state [`machine`]. A [`Member`] is this
//! node's part in a cluster. While it leads it has a [`Leadership`], in which a broker commits through
//! Raft; otherwise it takes clients to the node that does. This module knows nothing of AMQP.
//!
//! | Files | Job |
//! |---|---|
//! | `log`, `machine`, `identity`, `retry` | The store, as openraft asks for it |
//! | `opening`, `tls`, `stream`, `wire`, `messages` | What passes between nodes |
//! | `network`, `listener`, `admission`, `inbound`, `snapshot` | Calling other nodes, and answering them |
//! | `replicated_log`, `pipeline`, `window` | Keeping several entries in flight: from the broker, and to each follower |
//! | `member`, `thread`, `runtime`, `maintenance` | A running node: its state, its thread and its background tasks |
//! | `leader`, `leadership`, `hand_over`, `forwarding` | Who leads, leading, stepping down, and others' clients |
//! | `health`, `trim` | Watching the disk: its faults, and the room that the journal takes |
//! | `drain` | Staying out of leadership while an operator has the node out of service |
//! | `founding`, `joining`, `membership`, `commands`, `format`, `report` | Forming a cluster, changing it, and describing it |
//! | `peer`, `status`, `error` | Plain types, which are all that `disabled` keeps in a build without the feature `cluster` |

mod admission;
mod commands;
mod drain;
mod error;
mod format;
mod forwarding;
mod founding;
mod hand_over;
mod health;
mod identity;
mod inbound;
mod joining;
mod leader;
mod leadership;
mod listener;
mod log;
mod machine;
mod maintenance;
mod member;
mod membership;
mod messages;
mod network;
mod opening;
mod peer;
mod pipeline;
mod replicated_log;
mod report;
mod retry;
mod runtime;
mod snapshot;
mod status;
mod stream;
#[cfg(test)]
mod tests;
mod thread;
mod tls;
mod trim;
mod types;
mod window;
mod wire;

use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::watch;

pub use commands::ClusterCommand;
pub use error::ClusterError;
pub use forwarding::{EntryNode, ForwardedClient};
pub use leader::Leader;
pub use leadership::Leadership;
pub use member::Member;
pub use membership::{MembershipRecord, leave_if_alone};
pub use peer::{Contact, NodeStream};
pub use status::{ClusterStatus, NodeStats, NodeStatus, Role};
pub use tls::ClusterTls;

use crate::store::{Replica, blocking};

/// The data directory, keys and settings that a node needs in order to be a member.
#[derive(Clone)]
pub struct Setup {
    pub replica: Replica,
    pub tls: ClusterTls,
    pub contact: Contact,
    /// The longest election timeout, from which the other times follow.
    pub timeout: Duration,
    /// How much of the journal is kept for nodes that fall behind.
    pub log_size: u64,
    pub memory_used: fn() -> u64,
    /// Whether an operator has taken the node out of service.
    pub is_draining: watch::Receiver<bool>,
    /// The runtime that serves clients. Raft has its own.
    pub clients: Handle,
}

impl Setup {
    /// The silence after which a node counts as gone. By then the others can have a new leader.
    fn silence_timeout(&self) -> Duration {
        2 * self.timeout
    }

    /// The time between heartbeats, and between the rounds of each background task.
    fn tick(&self) -> Duration {
        self.timeout / 6
    }
}

type Result<T, E = ClusterError> = std::result::Result<T, E>;
