//! Asking a connection which of a queue's messages it holds. Only its own task knows, so that deliveries cost no more.

use std::sync::Arc;

use tokio::sync::oneshot;

use super::Client;
use crate::ids::OwnerId;
use crate::message::Message;
use crate::queue::{LeaseSummary, Place};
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
pub enum HeldQuery {
    /// The oldest deliveries from one queue, up to the limit.
    Oldest { queue: OwnerId, limit: usize, answer: oneshot::Sender<Vec<HeldDelivery>> },
    /// Every delivery in brief, with its queue.
    Summaries(oneshot::Sender<Vec<(OwnerId, LeaseSummary)>>),
}

impl HeldQuery {
    fn is_abandoned(&self) -> bool {
        match self {
            Self::Oldest { answer, .. } => answer.is_closed(),
            Self::Summaries(answer) => answer.is_closed(),
        }
    }
}

impl Client {
    /// The answer is dropped if the connection closes first.
    pub fn ask_what_it_holds(&self, queue: OwnerId, limit: usize) -> oneshot::Receiver<Vec<HeldDelivery>> {
        let (answer, receiver) = oneshot::channel();
        self.ask(HeldQuery::Oldest { queue, limit, answer });
        receiver
    }

    /// As [`Self::ask_what_it_holds`], for all queues.
    pub fn ask_for_summaries(&self) -> oneshot::Receiver<Vec<(OwnerId, LeaseSummary)>> {
        let (answer, receiver) = oneshot::channel();
        self.ask(HeldQuery::Summaries(answer));
        receiver
    }

    fn ask(&self, query: HeldQuery) {
        if let Some(queries) = &mut *self.held_queries.lock() {
            queries.retain(|query| !query.is_abandoned());
            queries.push(query);
            self.mailbox.request_review();
        }
    }

    pub fn take_held_queries(&self) -> Vec<HeldQuery> {
        self.held_queries.lock().as_mut().map(std::mem::take).unwrap_or_default()
    }

    /// Drops the queries that wait, and all later ones.
    pub fn refuse_held_queries(&self) {
        *self.held_queries.lock() = None;
    }
}
