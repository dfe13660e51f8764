//! Relaying a cluster's clients to their sessions on the leader, and on to the next leader.
//!
//! Every client of a cluster is relayed, even by the leader itself, so that it can move. One *session link* carries all
//! the clients of an entry node to one leader's broker. [`crate::session`] says how a session is resumed.
//!
//! | Files | Job |
//! |---|---|
//! | `entry`, `clients` | The entry node: one client's socket, and all the clients |
//! | `unfinished`, `unread` | What the entry node keeps for a client: its input and its output |
//! | `host`, `held`, `link` | The leader: one client's connection, its output until the commit, and all of a node's |
//! | `messages`, `inbox`, `carrier` | What passes over a link: within a node, or between two |

mod carrier;
mod clients;
mod entry;
mod held;
mod host;
mod inbox;
mod link;
mod messages;
#[cfg(test)]
mod tests;
mod unfinished;
mod unread;

pub use carrier::Carrier;
pub use clients::{LinkGuard, RelayLimits, RelayedClients};
pub use entry::{ClientFrame, Relay, RelayCloser, RelayFraming, relay};
pub use host::{HostedProtocol, host};
pub use link::{Arrival, AttachedSession, HostedLink};
pub use messages::{Attachment, LinkSender, RelayedInput, ToEntry, ToLeader};
