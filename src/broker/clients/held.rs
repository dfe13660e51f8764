//! Asking a connection which of a queue's messages it holds. Only its own task knows, so that deliveries cost no more.

use std::sync::Arc;

use tokio::sync::oneshot;

use super::Client;
use crate::ids::OwnerId;
use crate::message::Message;
use crate::queue::Place;
use crate::time::Timestamp;

/// A delivery that has not been settled.
#[derive(Debug)]
pub struct HeldDelivery {
    pub delivered_at: Timestamp,
    pub channel: u16,
    /// `None` if the client has settled it in a transaction that is not committed.
    pub delivery_tag: Option<u64>,
    /// `None` for a get.
    pub consumer_tag: Option<Arc<str>>,
    pub place: Place,
    pub enqueued_at: Timestamp,
    pub redelivered: bool,
    /// `None` if only the store has it.
    pub message: Option<Message>,
}

#[derive(Debug)]
pub struct HeldQuery {
    pub queue: OwnerId,
    /// Only this many of the oldest are wanted.
    pub limit: usize,
    pub answer: oneshot::Sender<Vec<HeldDelivery>>,
}

impl Client {
    /// The answer is dropped if the connection closes first.
    pub fn ask_what_it_holds(&self, queue: OwnerId, limit: usize) -> oneshot::Receiver<Vec<HeldDelivery>> {
        let (answer, receiver) = oneshot::channel();
        if let Some(queries) = &mut *self.held_queries.lock() {
            queries.retain(|query| !query.answer.is_closed());
            queries.push(HeldQuery { queue, limit, answer });
            self.mailbox.request_review();
        }
        receiver
    }

    pub fn take_held_queries(&self) -> Vec<HeldQuery> {
        self.held_queries.lock().as_mut().map(std::mem::take).unwrap_or_default()
    }

    /// Drops the queries that wait, and all later ones.
    pub fn refuse_held_queries(&self) {
        *self.held_queries.lock() = None;
    }
}
