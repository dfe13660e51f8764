//! The record that an entry node keeps of a session, and the updates to it. These pass between nodes, so a change to
//! any of them needs a new version of the nodes' protocol.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::auth::Principal;
use crate::broker::SessionClaims;
use crate::ids::{OwnerId, Seq, SessionId};
use crate::message::FieldTable;
use crate::queue::{GrantedCredit, Place, Settlement};
use crate::session::{DeliveryId, DeliveryRange};
use crate::time::WallTime;

/// What the handshake settled.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LoginRecord {
    pub principal: Arc<Principal>,
    pub vhost: Arc<str>,
    pub protocol: String,
    pub mechanism: String,
    pub client_id: Option<Arc<str>>,
    pub properties: FieldTable,
    pub channel_max: u16,
    pub frame_max: u32,
    pub heartbeat: u16,
    pub connected_at: WallTime,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChannelMode {
    /// With confirms, how many publishes have had theirs.
    pub confirmed: Option<u64>,
    pub is_transactional: bool,
    pub prefetch: u16,
    pub shared_prefetch: u16,
    pub last_timed_out: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ConsumerRecord {
    pub tag: Arc<str>,
    pub queue: OwnerId,
    pub no_ack: bool,
    pub exclusive: bool,
    pub prefetch: u16,
    pub granted: GrantedCredit,
    pub arguments: FieldTable,
    /// In a stream, the next offset that it has not been given.
    pub offset: Option<Seq>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DeliveryKind {
    ToAcknowledge,
    FromStream,
    /// The entry node's receipt settles it.
    NoAck,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeliveryRecord {
    pub kind: DeliveryKind,
    /// The number of its consumer's subscription; 0 for a get.
    pub subscription: u64,
    pub queue: OwnerId,
    pub place: Place,
    pub returns: u32,
}

impl DeliveryRecord {
    /// The same, for the message `count` places later.
    #[inline]
    pub fn later_by(self, count: u32) -> Self {
        Self { place: Place { seq: self.place.seq + count.into(), ..self.place }, ..self }
    }
}

/// The first field is the channel, where there is one. A *position* counts the bytes that the client has sent on it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum RecordUpdate {
    /// The client has been sent this many of the handshake's replies.
    Greeted(u8),
    Opened(Box<LoginRecord>),
    Ended,
    ChannelOpened(u16),
    /// It has given back all that it held, and waits for the client to agree that it is closed.
    ChannelReleased(u16),
    ChannelClosed(u16),
    Declared(u16, Arc<str>),
    Subscribed(u16, u64, Box<ConsumerRecord>),
    Unsubscribed(u16, u64),
    /// Deliveries with consecutive numbers, of messages in consecutive places.
    Delivered {
        channel: u16,
        first_id: u64,
        count: u32,
        first: DeliveryRecord,
    },
    Settled(u16, DeliveryRange),
    /// The client has said why it is about to reject a delivery.
    Reason(u16, DeliveryId, Vec<u8>),
    SettledInTransaction(u16, DeliveryRange, Settlement),
    /// The input between two positions is a publish of the open transaction.
    PublishedInTransaction(u16, u64, u64),
    TransactionEnded {
        channel: u16,
        is_committed: bool,
    },
    /// This many of the session's deliveries without acks have been settled, in all.
    ReceiptsApplied(u64),
    /// The requests up to `position` are done.
    Progress {
        channel: u16,
        position: u64,
        mode: Option<ChannelMode>,
        wants_receipt: bool,
    },
    /// The client has given a new token.
    Renewed(Arc<Principal>),
    /// A subscription has this limit to its credit.
    Granted(u16, u64, u64),
}

/// The positions of one channel's input that an entry node sends again to a new leader.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct RepeatedInput {
    pub channel: u16,
    pub start: u64,
    /// Up to here are the publishes of an open transaction, which an earlier leader has checked.
    pub accepted: u64,
    pub end: u64,
}

/// What the entry node has taken in, as far as the session has to know.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Receipt {
    /// How many deliveries without acks, in all.
    pub deliveries: u64,
    /// The channels and positions of the [`RecordUpdate::Progress`] that wanted this.
    pub positions: Vec<(u16, u64)>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ChannelRecord {
    pub is_released: bool,
    pub mode: ChannelMode,
    pub last_declared: Option<Arc<str>>,
    /// By the numbers of their subscriptions.
    pub consumers: BTreeMap<u64, ConsumerRecord>,
    pub last_delivery: u64,
    pub unsettled: BTreeMap<u64, DeliveryRecord>,
    pub reasons: BTreeMap<u64, Vec<u8>>,
    pub uncommitted: Vec<(DeliveryRange, Settlement)>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SessionRecord {
    pub greeted: u8,
    /// `None` during the handshake.
    pub login: Option<LoginRecord>,
    pub has_ended: bool,
    pub channels: BTreeMap<u16, ChannelRecord>,
    /// The deliveries without acks that may still be in their queues, and how many came before those.
    pub received: VecDeque<DeliveryRecord>,
    pub receipts_applied: u64,
}

impl ChannelRecord {
    fn settle(&mut self, range: DeliveryRange) {
        let last = match range {
            DeliveryRange::One(DeliveryId(id)) => {
                self.unsettled.remove(&id);
                self.reasons.remove(&id);
                return;
            }
            DeliveryRange::Through(DeliveryId(id)) => id,
            DeliveryRange::All => u64::MAX,
        };
        self.unsettled = self.unsettled.split_off(&last.saturating_add(1));
        self.reasons = self.reasons.split_off(&last.saturating_add(1));
    }
}

impl SessionRecord {
    pub fn apply(&mut self, update: RecordUpdate) {
        match update {
            RecordUpdate::Greeted(count) => self.greeted = count,
            RecordUpdate::Opened(login) => self.login = Some(*login),
            RecordUpdate::Renewed(principal) => {
                self.login.iter_mut().for_each(|login| login.principal = principal.clone())
            }
            RecordUpdate::Ended => *self = Self { login: self.login.take(), has_ended: true, ..Self::default() },
            RecordUpdate::ChannelOpened(channel) => *self.channel(channel) = ChannelRecord::default(),
            RecordUpdate::ChannelReleased(channel) => {
                *self.channel(channel) = ChannelRecord { is_released: true, ..ChannelRecord::default() }
            }
            RecordUpdate::ChannelClosed(channel) => drop(self.channels.remove(&channel)),
            RecordUpdate::Declared(channel, queue) => self.channel(channel).last_declared = Some(queue),
            RecordUpdate::Subscribed(channel, number, consumer) => {
                self.channel(channel).consumers.insert(number, *consumer);
            }
            RecordUpdate::Unsubscribed(channel, number) => drop(self.channel(channel).consumers.remove(&number)),
            RecordUpdate::Granted(channel, number, limit) => {
                self.channel(channel).consumers.entry(number).and_modify(|consumer| consumer.granted.limit = limit);
            }
            RecordUpdate::Delivered { channel, first_id, count, first } => {
                self.deliver(channel, first_id, count, first)
            }
            RecordUpdate::Settled(channel, range) => self.channel(channel).settle(range),
            RecordUpdate::Reason(channel, id, reason) => drop(self.channel(channel).reasons.insert(id.0, reason)),
            RecordUpdate::SettledInTransaction(channel, range, outcome) => {
                self.channel(channel).uncommitted.push((range, outcome))
            }
            RecordUpdate::TransactionEnded { channel, is_committed } => {
                let channel = self.channel(channel);
                for (range, _) in std::mem::take(&mut channel.uncommitted).into_iter().filter(|_| is_committed) {
                    channel.settle(range);
                }
            }
            RecordUpdate::ReceiptsApplied(count) => {
                let newly = count.saturating_sub(self.receipts_applied) as usize;
                self.received.drain(..newly.min(self.received.len()));
                self.received.shrink_to(2 * self.received.len());
                self.receipts_applied = count;
            }
            RecordUpdate::Progress { channel, mode: Some(mode), .. } => self.channel(channel).mode = mode,
            RecordUpdate::Progress { mode: None, .. } | RecordUpdate::PublishedInTransaction(..) => {}
        }
    }

    fn channel(&mut self, number: u16) -> &mut ChannelRecord {
        self.channels.entry(number).or_default()
    }

    fn deliver(&mut self, channel: u16, first_id: u64, count: u32, first: DeliveryRecord) {
        let channel = self.channels.entry(channel).or_default();
        channel.last_delivery = first_id + u64::from(count) - 1;
        if let Some(consumer) = channel.consumers.get_mut(&first.subscription) {
            consumer.granted.used += u64::from(count);
            if first.kind == DeliveryKind::FromStream {
                consumer.offset = Some(first.later_by(count).place.seq);
            }
        }
        let deliveries = (0..count).map(|offset| first.later_by(offset));
        if first.kind == DeliveryKind::NoAck {
            return self.received.extend(deliveries);
        }
        channel.unsettled.extend((first_id..).zip(deliveries));
    }

    /// How many deliveries without acks it has taken in.
    pub fn received_count(&self) -> u64 {
        self.receipts_applied + self.received.len() as u64
    }

    /// The deliveries that keep a message from other consumers.
    pub(super) fn held(&self) -> impl Iterator<Item = &DeliveryRecord> {
        let unsettled = self.channels.values().flat_map(|channel| channel.unsettled.values());
        unsettled.chain(&self.received).filter(|delivery| delivery.kind != DeliveryKind::FromStream)
    }

    pub fn claims(&self, id: SessionId) -> SessionClaims {
        SessionClaims { id, deliveries: self.held().map(|held| (held.queue, held.place, held.returns)).collect() }
    }
}
