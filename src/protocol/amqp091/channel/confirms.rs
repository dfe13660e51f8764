//! Publisher confirms for one channel.
//!
//! A publish is confirmed once every queue it reached has accepted it; for a persistent message in
//! a durable queue, that means synced. Confirms go out in order, one frame for each run of
//! publishes with the same answer.

use std::collections::VecDeque;

use super::{Channel, ConnectionContext};
use crate::broker::Gauge;
use crate::protocol::amqp091::codec::method::{BasicAck, BasicNack, ConfirmSelect, ConfirmSelectOk, Method};
use crate::protocol::amqp091::codec::{ProtocolError, Result};
use crate::services::Count;
use crate::store::Ticket;
use crate::vhost::Publication;

#[derive(Clone, Copy, Debug)]
struct Run {
    last: u64,
    ticket: Ticket,
    refused: bool,
}

#[derive(Debug, Default)]
pub struct Confirms {
    published: u64,
    answered: u64,
    waiting: VecDeque<Run>,
}

impl Confirms {
    pub fn is_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Numbers a batch whose durable messages `ticket` covers.
    pub fn note(&mut self, batch: &[Publication], ticket: Ticket) {
        for publication in batch {
            self.published += 1;
            let ticket = if publication.durable { ticket } else { Ticket::NONE };
            match self.waiting.back_mut() {
                Some(run) if run.refused == publication.refused && run.ticket >= ticket => run.last = self.published,
                _ => self.waiting.push_back(Run { last: self.published, ticket, refused: publication.refused }),
            }
        }
    }
}

impl Channel {
    pub(super) fn select_confirms(&mut self, select: ConfirmSelect, context: &mut ConnectionContext) -> Result<()> {
        if self.transaction.is_some() {
            return Err(ProtocolError::precondition("cannot switch from tx to confirm mode"));
        }
        self.confirms.get_or_insert_default();
        self.set_gauge(Gauge::Confirming, 1);
        self.reply(select.no_wait, Ticket::NONE, Method::ConfirmSelectOk(ConfirmSelectOk {}), context);
        Ok(())
    }

    pub(super) fn send_confirms(&mut self, context: &mut ConnectionContext) {
        let Some(confirms) = &mut self.confirms else { return };
        while let Some(mut run) = confirms.waiting.pop_front_if(|run| context.has_passed(run.ticket)) {
            while let Some(next) =
                confirms.waiting.pop_front_if(|next| next.refused == run.refused && context.has_passed(next.ticket))
            {
                run = next;
            }
            let count = run.last - std::mem::replace(&mut confirms.answered, run.last);
            let (delivery_tag, multiple, out) = (run.last, count > 1, context.out.buffer());
            if run.refused {
                BasicNack { delivery_tag, multiple, requeue: false }.write(self.number, out);
            } else {
                BasicAck { delivery_tag, multiple }.write(self.number, out);
                self.stats.traffic.count(Count::Confirmed, count);
            }
        }
        self.stats.set(Gauge::Unconfirmed, confirms.published - confirms.answered);
    }
}
