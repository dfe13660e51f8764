//! The leader's end of a session link, which passes each message to its session.

use std::sync::Arc;

use tokio::sync::mpsc;

use super::inbox::RelayInbox;
use super::messages::{Attachment, FromClient, FromSession, LinkSender, ToEntry, ToLeader};
use crate::ids::SessionId;
use crate::session::{ResumeRefusal, SessionOrigin};
use crate::sys::hash::HashMap;
use crate::sys::sync::Mutex;

/// What a leader hears from its links that is not for a session it has.
pub enum Arrival {
    Session(Box<AttachedSession>),
    AllAttached { node: u64, has_had_a_leader: bool },
}

pub struct AttachedSession {
    pub attachment: Attachment,
    pub end: SessionEnd,
}

/// One session's use of its link.
pub struct SessionEnd {
    pub origin: SessionOrigin,
    /// How many bytes of output the client had still to read when it was attached.
    pub(super) unread: u64,
    pub(super) inbox: Arc<RelayInbox<FromClient>>,
    to_entry: LinkSender<ToEntry>,
}

impl SessionEnd {
    pub(super) fn send(&self, message: FromSession) {
        (self.to_entry)(ToEntry(self.origin.id, message));
    }

    pub fn refuse(self, refusal: ResumeRefusal) {
        self.send(FromSession::Refused(refusal));
    }
}

/// Dropping it tells its sessions that their node is lost.
pub struct HostedLink {
    node: u64,
    sessions: Mutex<HashMap<SessionId, Arc<RelayInbox<FromClient>>>>,
    to_entry: LinkSender<ToEntry>,
    arrivals: mpsc::UnboundedSender<Arrival>,
}

impl HostedLink {
    pub fn new(node: u64, to_entry: LinkSender<ToEntry>, arrivals: mpsc::UnboundedSender<Arrival>) -> Self {
        Self { node, sessions: Mutex::default(), to_entry, arrivals }
    }

    pub fn receive(&self, message: ToLeader) {
        let node = self.node;
        let arrival = match message {
            ToLeader::Session(id, message) => return self.pass_on(id, message),
            ToLeader::AllAttached { has_had_a_leader } => Arrival::AllAttached { node, has_had_a_leader },
            ToLeader::Attach(attachment) => {
                let origin = SessionOrigin { id: attachment.id, node };
                let end = SessionEnd {
                    origin,
                    unread: attachment.unread,
                    inbox: Arc::default(),
                    to_entry: self.to_entry.clone(),
                };
                self.sessions.lock().insert(origin.id, end.inbox.clone());
                Arrival::Session(Box::new(AttachedSession { attachment: *attachment, end }))
            }
        };
        self.arrivals.send(arrival).ok();
    }

    fn pass_on(&self, id: SessionId, message: FromClient) {
        let mut sessions = self.sessions.lock();
        let inbox = if matches!(message, FromClient::Gone) { sessions.remove(&id) } else { sessions.get(&id).cloned() };
        drop(sessions);
        if let Some(inbox) = inbox {
            inbox.push(message);
        }
    }
}

impl Drop for HostedLink {
    fn drop(&mut self) {
        for inbox in self.sessions.lock().values() {
            inbox.push(FromClient::LinkLost);
        }
    }
}
