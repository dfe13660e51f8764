//! The tx class. A transaction's publishes and acks wait here, and are applied as one change.

use bytes::Bytes;

use super::deliver::{Receiver, Unacked};
use super::{Channel, ConnectionContext, Parked};
use crate::broker::{ChannelStats, Gauge};
use crate::budget;
use crate::message::Message;
use crate::protocol::amqp091::codec::method::{Method, TxCommitOk};
use crate::protocol::amqp091::codec::{ProtocolError, Result};
use crate::queue::Settlement;
use crate::store::Extent;
use crate::sys::blocking::in_place_if;
use crate::vhost::Publication;

/// How much a connection's open transactions may hold. The last message may pass it, so that any one fits.
const MAX_UNCOMMITTED_BYTES: usize = 64 << 20;
/// A transaction of more bytes or settlements than this waits until the store has caught up with earlier ones.
const LARGE_BYTES: usize = 1 << 20;
const LARGE_SETTLES: usize = 4096;

/// Messages that follow each other in the spool: each one's size, and whether it is mandatory.
type Spooled = (Extent, Vec<(usize, bool)>);

#[derive(Default)]
pub struct Transaction {
    /// These come before `publications`.
    spooled: Vec<Spooled>,
    publications: Vec<Publication>,
    count: u64,
    bytes: usize,
    /// How many of the bytes of `publications` the connection's intake counts.
    reserved: usize,
    is_traced: bool,
    pub settles: Vec<(u64, Unacked, Settlement)>,
}

impl Transaction {
    fn admit(&mut self, size: usize, stats: &ChannelStats, context: &mut ConnectionContext) -> Result<usize> {
        if context.uncommitted_bytes > MAX_UNCOMMITTED_BYTES {
            let text =
                format!("uncommitted messages on this connection exceed {MAX_UNCOMMITTED_BYTES} bytes: commit sooner");
            return Err(ProtocolError::precondition(text));
        }
        let bytes = size + size_of::<Publication>();
        self.bytes += bytes;
        context.uncommitted_bytes += bytes;
        self.count += 1;
        stats.set(Gauge::UncommittedMessages, self.count);
        Ok(bytes)
    }

    pub fn add(
        &mut self,
        publication: Publication,
        stats: &ChannelStats,
        context: &mut ConnectionContext,
    ) -> Result<()> {
        let bytes = self.admit(publication.message.bytes().len(), stats, context)?;
        self.publications.push(publication);
        if !context.intake.reserve(bytes) {
            return self.spool(context);
        }
        self.reserved += bytes;
        Ok(())
    }

    pub fn add_spooled(
        &mut self,
        extent: Extent,
        mandatory: bool,
        stats: &ChannelStats,
        context: &mut ConnectionContext,
    ) -> Result<()> {
        let size = extent.length;
        let added = self.spool(context).and_then(|()| self.admit(size, stats, context));
        self.spooled.push((extent, vec![(size, mandatory)]));
        added.map(drop)
    }

    /// Moves the messages that are in memory to the spool.
    fn spool(&mut self, context: &mut ConnectionContext) -> Result<()> {
        let publications = std::mem::take(&mut self.publications);
        context.intake.release(std::mem::take(&mut self.reserved));
        if publications.is_empty() {
            return Ok(());
        }
        let parts: Vec<&[u8]> = publications.iter().map(|each| &each.message.bytes()[..]).collect();
        let extent = context.intake.allocate(parts.iter().map(|part| part.len()).sum())?;
        let written = context.intake.write(&extent, 0, &parts.concat());
        self.spooled
            .push((extent, publications.iter().map(|each| (each.message.bytes().len(), each.mandatory)).collect()));
        written
    }

    fn read_back(&mut self, context: &mut ConnectionContext) -> Result<()> {
        let mut later = std::mem::take(&mut self.publications);
        while let Some((extent, messages)) = self.spooled.pop() {
            let mut bytes = Bytes::from(context.intake.take(extent)?);
            let is_alone = messages.len() == 1;
            // Each gets an allocation of its own, so that one that stays in a queue does not keep the others.
            let mut next =
                |size| if is_alone { bytes.split_to(size) } else { Bytes::copy_from_slice(&bytes.split_to(size)) };
            let read = messages
                .into_iter()
                .map(|(size, mandatory)| Publication::new(Message::from_bytes(next(size)), mandatory));
            self.publications.extend(read.collect::<Vec<_>>().into_iter().rev());
        }
        self.publications.reverse();
        self.publications.append(&mut later);
        Ok(())
    }

    fn is_large(&self) -> bool {
        self.bytes > LARGE_BYTES || self.settles.len() > LARGE_SETTLES || !self.spooled.is_empty()
    }

    /// The steps that its settlements take.
    fn settling_cost(&self, receiver: &Receiver) -> u64 {
        let are_acks = self.settles.iter().all(|(.., outcome)| *outcome == Settlement::Ack);
        let runs =
            self.settles.chunk_by(|(_, one, outcome), (_, next, other)| (one.source, outcome) == (next.source, other));
        let (mut cost, mut visits) = (0, 0);
        for run in runs {
            let (_, Unacked { source, .. }, outcome) = run[0];
            let retries = || {
                receiver.sources[source as usize]
                    .queue
                    .as_ref()
                    .is_some_and(|queue| queue.inspect(|queue| queue.settings().retry.is_some()))
            };
            let each = match outcome {
                Settlement::Ack => budget::COPY,
                Settlement::Requeue(_) if retries() => budget::SHELVING,
                _ => 4 * budget::COPY,
            };
            cost += each * run.len() as u64;
            visits += 1;
        }
        // Acks are sorted by consumer first.
        cost + budget::QUEUE_VISIT * if are_acks { visits.min(receiver.sources.len() as u64) } else { visits }
    }
}

impl Channel {
    pub(super) fn select_transactions(&mut self) -> Result<()> {
        if self.confirms.is_some() {
            return Err(ProtocolError::precondition("cannot switch from confirm to tx mode"));
        }
        self.transaction.get_or_insert_default();
        self.set_gauge(Gauge::Transactional, 1);
        Ok(())
    }

    pub(super) fn check_transactional(&self) -> Result<()> {
        self.transaction.as_ref().map(drop).ok_or_else(|| ProtocolError::precondition("channel is not transactional"))
    }

    /// Takes what the transaction holds, and begins the next.
    fn end_transaction(&mut self, context: &mut ConnectionContext) -> Transaction {
        let mut ended = self.transaction.as_deref_mut().map(std::mem::take).unwrap_or_default();
        context.uncommitted_bytes -= ended.bytes;
        context.intake.release(ended.reserved);
        ended.spooled.drain(..).for_each(|(extent, _)| context.intake.free(extent));
        self.set_gauge(Gauge::UncommittedMessages, 0);
        self.set_gauge(Gauge::UncommittedAcks, 0);
        ended
    }

    pub(super) fn commit(&mut self, context: &mut ConnectionContext) -> Result<()> {
        self.check_transactional()?;
        let services = context.vhost.services.clone();
        let is_large = self.transaction.as_ref().is_some_and(|transaction| transaction.is_large());
        let turn = if is_large { services.store.try_large_write().map(Some) } else { Some(None) };
        if turn.is_none() || !in_place_if(is_large, || self.try_commit(context))? {
            context.flow.back_off();
            self.leave_unfinished(Parked::Commit, context);
        }
        Ok(())
    }

    /// Returns false, with nothing changed, if another change has a lock that this one needs.
    fn try_commit(&mut self, context: &mut ConnectionContext) -> Result<bool> {
        let Some(transaction) = &mut self.transaction else { return Ok(true) };
        transaction.read_back(context)?;
        if !std::mem::replace(&mut transaction.is_traced, true) {
            context.trace_publishes(self.number, &transaction.publications);
        }
        let settling = self.receiver.as_ref().map_or(0, |receiver| transaction.settling_cost(receiver));
        let vhost = context.vhost.clone();
        let mut change = vhost.change();
        if !change.publish_atomically(&mut transaction.publications, settling)? {
            return Ok(false);
        }
        if let Some(receiver) = &mut self.receiver {
            let settles = std::mem::take(&mut transaction.settles).into_iter();
            receiver.apply_settles(
                settles.map(|(_, unacked, outcome)| (unacked, outcome)).collect(),
                &mut change,
                &self.stats,
                context,
            );
        }
        let finished = change.finish();
        context.flow.note(finished);
        let publications = self.end_transaction(context).publications;
        self.return_unroutable(&publications, context);
        self.reply(false, finished.ticket, Method::TxCommitOk(TxCommitOk {}), context);
        Ok(true)
    }

    /// Drops the publishes. The deliveries that were settled are unacknowledged again.
    pub(super) fn roll_back(&mut self, context: &mut ConnectionContext) {
        let settles = self.end_transaction(context).settles;
        if let Some(receiver) = &mut self.receiver {
            settles.into_iter().for_each(|(tag, unacked, _)| receiver.unacked.insert(tag, unacked));
        }
    }
}
