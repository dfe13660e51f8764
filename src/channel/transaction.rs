//! The tx class. A transaction's publishes and acks wait here, and are applied as one change.

use super::deliver::Unacked;
use super::{Channel, Link};
use crate::broker::{ChannelStats, Gauge};
use crate::codec::ProtocolError;
use crate::codec::method::{Method, TxCommitOk};
use crate::queue::Outcome;
use crate::vhost::{Publication, Result};

/// How much a connection's open transactions may hold. The last message may pass it, so that any one fits.
const MAX_UNCOMMITTED_BYTES: usize = 64 << 20;

#[derive(Default)]
pub struct Transaction {
    publications: Vec<Publication>,
    bytes: usize,
    pub settles: Vec<(u64, Unacked, Outcome)>,
}

impl Transaction {
    pub fn add(&mut self, publication: Publication, stats: &ChannelStats, link: &mut Link) -> Result<()> {
        if link.uncommitted_bytes > MAX_UNCOMMITTED_BYTES {
            let text =
                format!("uncommitted messages on this connection exceed {MAX_UNCOMMITTED_BYTES} bytes: commit sooner");
            return Err(ProtocolError::precondition(text));
        }
        let bytes = publication.message.bytes().len() + size_of::<Publication>();
        self.bytes += bytes;
        link.uncommitted_bytes += bytes;
        self.publications.push(publication);
        stats.set(Gauge::UncommittedMessages, self.publications.len() as u64);
        Ok(())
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
    fn end_transaction(&mut self, link: &mut Link) -> Transaction {
        let ended = self.transaction.as_deref_mut().map(std::mem::take).unwrap_or_default();
        link.uncommitted_bytes -= ended.bytes;
        self.set_gauge(Gauge::UncommittedMessages, 0);
        self.set_gauge(Gauge::UncommittedAcks, 0);
        ended
    }

    pub(super) fn commit(&mut self, link: &mut Link) -> Result<()> {
        self.check_transactional()?;
        let vhost = link.vhost.clone();
        let mut change = vhost.change();
        if let Some(transaction) = &mut self.transaction {
            link.trace_publishes(self.number, &transaction.publications);
            change.publish_atomically(&mut transaction.publications)?;
        }
        let Transaction { publications, settles, .. } = self.end_transaction(link);
        if let Some(receiver) = &mut self.receiver {
            receiver.settling.extend(settles.into_iter().map(|(_, unacked, outcome)| (unacked, outcome)));
            receiver.apply_settles(&mut change, &self.stats, link);
        }
        link.feeds_store = change.stored;
        let ticket = change.finish();
        self.return_unroutable(&publications, link);
        self.reply(false, ticket, Method::TxCommitOk(TxCommitOk {}), link);
        Ok(())
    }

    /// Drops the publishes. The deliveries that were settled are unacknowledged again.
    pub(super) fn roll_back(&mut self, link: &mut Link) {
        let settles = self.end_transaction(link).settles;
        if let Some(receiver) = &mut self.receiver {
            settles.into_iter().for_each(|(tag, unacked, _)| receiver.unacked.insert(tag, unacked));
        }
    }
}
