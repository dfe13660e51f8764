//! What AMQP 1.0, MQTT and STOMP share. Each of them is a [`FrontEnd`]: it turns its client's frames into
//! [requests](SessionRequest), and the [events](FrontEndEvent) that come back into frames.
//!
//! A front end runs on the node that has the socket, and never sees the broker. Requests and events are plain data, so
//! in a cluster they pass to the leader and back as a client's frames do. A failover repeats what was unfinished and
//! carries nothing out twice, and the front end does not notice it.
//!
//! | Files | Job |
//! |---|---|
//! | `requests`, `events` | What passes between a front end and its session |
//! | `context`, `transaction` | What a front end is given: its output, its requests, and room for what is unfinished |
//! | `connection` | A front end as a protocol of the socket loop |
//! | `runner`, `admission`, `open`, `round`, `calls`, `verdicts` | Carrying the requests out, on the node that has the broker |
//! | `local`, `relayed` | The way from the one to the other: within a node, or to a cluster's leader |
//! | `encoding` | Requests and events as bytes |

mod admission;
mod calls;
mod connection;
mod context;
mod encoding;
mod events;
mod local;
mod open;
#[cfg(feature = "cluster")]
mod relayed;
mod requests;
mod round;
mod runner;
mod transaction;
mod verdicts;

use std::sync::Arc;

pub use connection::{FrontEndConnection, SessionAccess};
pub use context::{FrontEndContext, Pieces};
pub use events::{
    CallReply, Dismissal, FrontEndDelivery, FrontEndEvent, PublishVerdict, QueueDescription, RequestError,
    RequestErrorKind,
};
pub use local::LocalSession;
#[cfg(feature = "cluster")]
pub use relayed::{HostedSession, RelayedSession};
pub use requests::{ClientCredentials, ConsumerRequest, OpenRequest, PublishFlags, SessionCall, SessionRequest};
pub use transaction::PendingTransaction;

use crate::broker::Peer;
use crate::config::Config;
use crate::sys::clock::Instant;

/// What a front end knows of its client from the start.
pub struct ClientOrigin<'a> {
    pub config: &'a Arc<Config>,
    pub peer: &'a Peer,
    pub is_websocket: bool,
}

/// What a front end has made of the start of its input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InputUse {
    /// It has handled this many bytes. With none, it must not want input until it is ready for the same frame again.
    Used(usize),
    /// It has handled nothing, and is to be offered the same input again once that is this long. Check the length
    /// against a limit first.
    NeedsLength(usize),
    /// The same, once the input has one more of this byte or is longer than `limit`.
    NeedsByte { byte: u8, limit: usize },
}

/// One protocol's state machine for one connection.
///
/// It first calls [`SessionCall::LogIn`] and [`SessionCall::Open`], and ends with [`FrontEndContext::close`]. No request
/// waits or fails as it is made. Each publish and each call is answered by an event, in the order of the requests.
/// Permissions, limits, alarms, flow control and syncing are seen to before that.
pub trait FrontEnd: Send + 'static {
    fn new(origin: &ClientOrigin<'_>) -> Self;

    /// Handles the first frame of `bytes`, which are never empty.
    fn input(&mut self, bytes: &[u8], context: &mut FrontEndContext) -> InputUse;

    /// False while its next frame has to wait for an answer.
    fn wants_input(&self) -> bool;

    /// Answers and deliveries still come after [`FrontEndContext::close`], until the session has closed. What is
    /// written for them is sent.
    fn event(&mut self, event: FrontEndEvent<'_>, context: &mut FrontEndContext);

    /// Follows each run of frames or events, and comes at the deadline. Send here what has been gathered.
    fn advance(&mut self, context: &mut FrontEndContext);

    /// Whether [`Self::advance`] has more to write once the client has read what is in the outbox.
    fn awaits_room(&self) -> bool {
        false
    }

    fn deadline(&self) -> Option<Instant>;

    /// The client has hung up, or has fallen silent. Make the last requests, and then close.
    fn lose_client(&mut self, loss: ClientLoss, context: &mut FrontEndContext);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientLoss {
    HungUp,
    /// It has sent nothing for longer than [`FrontEndContext::keep_alive`] allows, or has not logged in in time. It may
    /// still read why it is closed.
    Silent,
}
