//! Publisher confirms for one channel.
//!
//! A publish is confirmed once every queue it reached has accepted it; for a persistent message in
//! a durable queue, that means synced. Confirms go out in order, one event for each run of
//! publishes with the same answer.

use std::collections::VecDeque;

use super::{EventSink, Result, SessionChannel, SessionContext, SessionError, SessionEvent};
use crate::broker::Gauge;
use crate::services::Count;
use crate::store::Ticket;
use crate::vhost::Publication;

/// Consecutive publishes that get the same answer once `ticket` has passed.
#[derive(Clone, Copy, Debug)]
struct PendingConfirm {
    last: u64,
    ticket: Ticket,
    refused: bool,
}

#[derive(Debug, Default)]
pub(super) struct Confirms {
    published: u64,
    answered: u64,
    pending: VecDeque<PendingConfirm>,
    /// No later publish is confirmed before this has passed.
    pub earliest: Ticket,
}

impl Confirms {
    /// For a channel whose first `count` publishes have been answered.
    pub fn after(count: u64) -> Self {
        Self { published: count, answered: count, ..Self::default() }
    }

    pub fn answered(&self) -> u64 {
        self.answered
    }

    pub fn published(&self) -> u64 {
        self.published
    }

    pub fn is_waiting(&self) -> bool {
        !self.pending.is_empty()
    }

    /// Numbers a batch whose durable messages `ticket` covers.
    pub fn add(&mut self, batch: &[Publication], ticket: Ticket) {
        for publication in batch {
            self.published += 1;
            let ticket = if publication.durable { ticket.max(self.earliest) } else { self.earliest };
            let refused = publication.refused;
            match self.pending.back_mut() {
                Some(run) if run.refused == refused && run.ticket >= ticket => run.last = self.published,
                _ => self.pending.push_back(PendingConfirm { last: self.published, ticket, refused }),
            }
        }
    }

    /// Takes the longest run at the front that is due and has one answer.
    fn take_due(&mut self, context: &mut SessionContext) -> Option<PendingConfirm> {
        let mut run = self.pending.pop_front_if(|run| context.may_answer(run.ticket))?;
        while let Some(next) =
            self.pending.pop_front_if(|next| next.refused == run.refused && context.may_answer(next.ticket))
        {
            run = next;
        }
        Some(run)
    }
}

impl SessionChannel<'_> {
    /// Has each later publish answered with [`SessionEvent::Confirmed`] or [`SessionEvent::Refused`].
    pub fn enable_confirms(&mut self) -> Result<()> {
        if self.state.transaction.is_some() {
            return Err(SessionError::ConfirmsInTransaction);
        }
        self.state.confirms.get_or_insert_default();
        self.state.stats.set(Gauge::Confirming, 1);
        Ok(())
    }

    /// How many of the publishes that it has taken are still to be confirmed or refused.
    pub fn unconfirmed_count(&self) -> u64 {
        let routed = self.state.confirms.as_ref().map_or(0, |confirms| confirms.published - confirms.answered);
        routed + self.state.publishing.unrouted_count() as u64
    }

    pub(super) fn send_confirms(&mut self, sink: &mut impl EventSink) {
        let Some(confirms) = &mut self.state.confirms else { return };
        while let Some(PendingConfirm { last, refused, .. }) = confirms.take_due(self.context) {
            let count = last - confirms.answered;
            confirms.answered = last;
            if refused {
                sink.event(self.state.number, SessionEvent::Refused { last, count });
            } else {
                sink.event(self.state.number, SessionEvent::Confirmed { last, count });
                self.state.stats.traffic.count(Count::Confirmed, count);
            }
        }
        self.state.stats.set(Gauge::Unconfirmed, confirms.published - confirms.answered);
    }
}
