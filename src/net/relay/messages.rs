//! What passes over a session link. A change to any of these types needs a new version of the nodes' protocol.

use std::sync::Arc;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::broker::{CloseReason, Peer};
use crate::ids::SessionId;
use crate::session::{Receipt, RecordUpdate, RepeatedInput, ResumeRefusal, SessionRecord};

/// Takes messages to the other end of a link, in order. It never waits.
pub type LinkSender<M> = Arc<dyn Fn(M) + Send + Sync>;

/// What an entry node passes on of a client.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum RelayedInput {
    /// The client's own frames.
    Amqp091,
    /// The requests of a front end, which speaks the client's protocol on the entry node.
    Requests,
}

/// A client as its entry node presents it to a leader.
#[derive(Debug, Serialize, Deserialize)]
pub struct Attachment {
    pub id: SessionId,
    pub peer: Peer,
    pub input: RelayedInput,
    pub record: SessionRecord,
    pub repeated: Vec<RepeatedInput>,
    /// How many bytes of output the client has still to read.
    pub unread: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ToLeader {
    Attach(Box<Attachment>),
    /// Every client that the node had when the link was made has been attached.
    AllAttached {
        has_had_a_leader: bool,
    },
    Session(SessionId, FromClient),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FromClient {
    /// Whole frames, as long as the client's input makes any.
    Input(#[serde(skip)] Bytes),
    /// `written` counts the bytes of output that the client's socket has taken since it was attached.
    Receipt {
        written: u64,
        receipt: Receipt,
    },
    Close(CloseReason),
    /// No more input will come.
    HungUp,
    /// The entry node has forgotten the client.
    Gone,
    /// The leader has given up on the link.
    #[serde(skip)]
    LinkLost,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ToEntry(pub SessionId, pub FromSession);

#[derive(Debug, Serialize, Deserialize)]
pub enum FromSession {
    /// Whole frames, and the updates that describe them. `consumed` counts the bytes of this link's input that the
    /// session has taken.
    Output {
        consumed: u64,
        updates: Vec<RecordUpdate>,
        #[serde(skip)]
        bytes: Vec<Bytes>,
    },
    /// Why the leader reads no input, or that it reads again.
    Blocked(Option<String>),
    Refused(ResumeRefusal),
    /// No more output will come.
    Finished,
}

/// A message whose bulk is sent as it is, after the rest.
pub trait Carried: Serialize + DeserializeOwned + Send {
    fn take_payload(&mut self) -> Vec<Bytes>;
    fn set_payload(&mut self, payload: Bytes);
}

impl Carried for ToLeader {
    fn take_payload(&mut self) -> Vec<Bytes> {
        if let Self::Session(_, FromClient::Input(bytes)) = self { vec![std::mem::take(bytes)] } else { Vec::new() }
    }

    fn set_payload(&mut self, payload: Bytes) {
        if let Self::Session(_, FromClient::Input(bytes)) = self {
            *bytes = payload;
        }
    }
}

impl Carried for ToEntry {
    fn take_payload(&mut self) -> Vec<Bytes> {
        if let FromSession::Output { bytes, .. } = &mut self.1 { std::mem::take(bytes) } else { Vec::new() }
    }

    fn set_payload(&mut self, payload: Bytes) {
        if let FromSession::Output { bytes, .. } = &mut self.1 {
            bytes.push(payload);
        }
    }
}
