//! A channel: one ordered stream of a session's requests. The other files add the requests, subject by subject.

use std::sync::Arc;
use std::task::Context;

use futures_util::future::BoxFuture;

use super::confirms::Confirms;
use super::deliver::DeliveryState;
use super::failover::InputPosition;
use super::get::PendingGet;
use super::publish::PublishState;
use super::transaction::Transaction;
use super::{EventSink, FlowControl, Result, SessionContext};
use crate::audit::AuditRecord;
use crate::auth::AwaitedAnswer;
use crate::broker::{ChannelStats, CloseReason};
use crate::store::Ticket;
use crate::sys::clock::Instant;

/// The parts that many channels never use are boxed, and made on first use, so that an idle channel is small.
pub(super) struct ChannelState {
    pub number: u16,
    pub stats: Arc<ChannelStats>,
    pub publishing: PublishState,
    pub confirms: Option<Box<Confirms>>,
    pub transaction: Option<Box<Transaction>>,
    pub deliveries: Option<Box<DeliveryState>>,
    pub pending_get: Option<PendingGet>,
    pub input: InputPosition,
    /// The name of a server-named queue that a backend is being asked about.
    pub proposed_name: Option<Box<str>>,
    /// It has left work for a later round.
    is_deferred: bool,
    pub is_released: bool,
}

impl ChannelState {
    pub fn new(number: u16, stats: Arc<ChannelStats>, input: InputPosition) -> Self {
        Self {
            number,
            stats,
            publishing: PublishState::default(),
            confirms: None,
            transaction: None,
            deliveries: None,
            pending_get: None,
            input,
            proposed_name: None,
            is_deferred: false,
            is_released: false,
        }
    }

    /// Whether a publish waits for its confirm, or a consumer for room.
    pub fn is_waiting(&self) -> bool {
        self.confirms.as_ref().is_some_and(|confirms| confirms.is_waiting()) || self.has_stalled_consumers()
    }

    pub fn has_stalled_consumers(&self) -> bool {
        self.deliveries.as_ref().is_some_and(|deliveries| !deliveries.stalled.is_empty())
    }

    /// How many consumers and deliveries it holds.
    pub fn held_count(&self) -> usize {
        let Some(deliveries) = &self.deliveries else { return 0 };
        deliveries.sources.len() + deliveries.unacked.len() + deliveries.settling.len()
    }
}

/// A channel, borrowed from its session for a run of requests.
pub struct SessionChannel<'a> {
    pub(super) state: &'a mut ChannelState,
    pub(super) context: &'a mut SessionContext,
}

impl SessionChannel<'_> {
    /// Applies the publishes and settlements that have gathered, as far as one change may. Returns whether that was
    /// all of them. If not, [`Self::defer`] the rest. An error is about a publish.
    ///
    /// Publishes come first, so that a crash never keeps an ack and loses what was published before it.
    pub fn flush(&mut self, sink: &mut impl EventSink) -> Result<bool> {
        Ok(self.flush_publishes(sink)? && self.flush_settlements())
    }

    /// Whether the change with this ticket is on disk. If not, the mailbox is notified when to ask again.
    pub fn is_synced(&mut self, ticket: Ticket) -> bool {
        self.context.may_answer(ticket)
    }

    #[inline]
    pub fn flow(&self) -> &FlowControl {
        &self.context.flow
    }

    /// What the last request that was undecided waits for.
    pub fn take_awaited_answer(&self) -> Option<AwaitedAnswer> {
        self.context.authorizer.take_awaited()
    }

    /// While a request is repeated, `since` is when it was first made. No answer that held then has to be asked for again.
    pub fn set_request_start(&mut self, since: Option<Instant>) {
        self.context.authorizer.request_start = since;
    }

    /// Whether `wait` has completed. If not, it notifies the mailbox when it does.
    pub fn has_completed(&self, wait: &mut BoxFuture<'static, ()>) -> bool {
        wait.as_mut().poll(&mut Context::from_waker(&self.context.waker)).is_ready()
    }

    /// Audits a request that was not allowed. If a backend has refused it, the next request asks that again.
    pub fn note_refusal(&self, reason: &str) {
        let SessionContext { broker, client, authorizer, vhost, .. } = &*self.context;
        authorizer.principal().forget_refusals();
        if let Some(client) = client {
            broker.audit.record(
                AuditRecord::action(client.actor(), "use a resource").with("vhost", &vhost.name).refused(reason),
            );
        }
    }

    /// Counts the time that has passed against the session's share of this round. Call it after a request that
    /// is not batched.
    pub fn note_work(&mut self) {
        self.context.flow.note_time(Instant::now());
    }

    /// Ends the round with work left on this channel. The session wants no input until [`Self::end_deferral`].
    pub fn defer(&mut self) {
        if !self.state.is_deferred {
            self.state.is_deferred = true;
            self.context.flow.add_unfinished();
        }
    }

    pub fn is_deferred(&self) -> bool {
        self.state.is_deferred
    }

    /// Pauses the session for a moment, since a request has to wait for something that will not wake it.
    pub fn back_off(&mut self) {
        self.context.flow.back_off();
    }

    /// Has another round follow this one.
    pub fn notify(&self) {
        self.context.mailbox.notify();
    }

    pub fn is_recorded(&self) -> bool {
        self.context.recorder.is_some()
    }

    /// A ticket that covers every change so far.
    pub fn latest_ticket(&self) -> Ticket {
        self.context.broker.store().latest()
    }

    /// Closes the older connections that have this one's client id. Returns whether they have all gone.
    pub fn take_over(&self, ends_session: bool) -> bool {
        let Some(client) = &self.context.client else { return true };
        let predecessors = self.context.broker.clients.predecessors_of(client);
        predecessors.iter().for_each(|older| older.close(CloseReason::TakenOver { ends_session }));
        predecessors.is_empty()
    }

    /// Takes up deferred work again. Wait for a round in which [`FlowControl::may_go_on`].
    pub fn end_deferral(&mut self) {
        if self.state.is_deferred {
            self.state.is_deferred = false;
            self.context.flow.remove_unfinished();
        }
    }
}
