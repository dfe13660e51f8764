//! Messages to the client, from their PUBLISH to their last acknowledgement.
//!
//! A message at QoS 1 stays in its queue until the PUBACK. One at QoS 2 leaves its queue before it is sent, so that it
//! can never go out under a second packet id or to a second client. A stored session takes it over in the same commit:
//!
//! | When | The record of its packet id | Once that is synced |
//! |---|---|---|
//! | It is next to go out | The message | PUBLISH |
//! | The PUBREC has come | No message | PUBREL |
//! | The PUBCOMP has come | Deleted | |

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::MqttIo;
use super::answers::MqttAnswer;
use super::calls::MqttRequest;
use super::codec::ReasonCode;
use super::codec::packets::{AcknowledgementPacket, PUBREL};
use super::outgoing::{HeldMessage, OutgoingMessage, PublishWriter};
use super::subscriptions::SubscriptionMatch;
use crate::message::Message;
use crate::message::mqtt_section::MqttQos;
use crate::queue::Settlement;
use crate::session::{DeliveryId, MqttPacketKey};
use crate::sys::clock::Instant;
use crate::sys::hash::HashMap;
use crate::time::Millis;

/// Half of the packet ids stay free, so that finding one is quick.
pub(super) const MAX_IN_FLIGHT: u16 = 1 << 15;
/// No more messages at QoS 2 go out while a session has stored this much of them.
const MAX_STORED_BYTES: usize = 4 << 20;

/// What a session stores under a packet id of its own. This is part of the data format.
#[derive(Serialize, Deserialize)]
struct SentRecord {
    /// The records are in the order of these numbers.
    order: u64,
    /// `None` once the client has it.
    message: Option<SentRecordMessage>,
}

#[derive(Serialize, Deserialize)]
struct SentRecordMessage {
    message: Message,
    retain: bool,
    identifiers: Vec<u32>,
    age: Millis,
}

/// What a packet id waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum PacketStage {
    Puback(Option<DeliveryId>),
    /// The sync of its message, which is of this many bytes.
    Storing(u32),
    /// Its turn to be sent again, in a resumed session.
    Resending(u32),
    Pubrec(u32),
    /// The sync of the record that the client has the message, or in a resumed session the CONNACK.
    Releasing,
    Pubcomp,
}

#[derive(Default)]
pub(super) struct SentMessages {
    in_flight: HashMap<u16, PacketStage>,
    last_id: u16,
    /// What only QoS 2 in a stored session needs.
    stored: Option<Box<StoredMessages>>,
    writer: PublishWriter,
}

#[derive(Default)]
struct StoredMessages {
    /// Those that wait for their sync.
    storing: VecDeque<HeldMessage>,
    bytes: usize,
    /// How many are [`PacketStage::Resending`]. They do not count against the Receive Maximum yet.
    resending: usize,
    last_order: u64,
    /// The packet ids whose PUBREL follows the CONNACK.
    released: Vec<u16>,
}

impl StoredMessages {
    fn record(&mut self, message: Option<SentRecordMessage>) -> Vec<u8> {
        self.last_order += 1;
        postcard::to_stdvec(&SentRecord { order: self.last_order, message }).expect("a record is bytes and numbers")
    }
}

fn store(
    packet_id: u16,
    value: Option<Vec<u8>>,
    delivery: Option<DeliveryId>,
    answer: MqttAnswer,
    io: &mut MqttIo<'_>,
) {
    io.request(MqttRequest::StorePacket { key: MqttPacketKey::ToClient(packet_id), value, delivery }, answer);
}

#[inline]
fn settle(delivery: Option<DeliveryId>, outcome: Settlement, io: &mut MqttIo<'_>) {
    if let Some(id) = delivery {
        io.context.settle(id, outcome);
    }
}

#[inline]
fn has_to_store(qos: MqttQos, io: &MqttIo<'_>) -> bool {
    qos == MqttQos::ExactlyOnce && io.terms.session.is_stored
}

impl SentMessages {
    /// Takes the records of a stored session, and returns the messages that have to be sent again.
    pub fn resume(&mut self, records: Vec<(u16, Vec<u8>)>, now: Instant) -> VecDeque<HeldMessage> {
        let decode = |(id, bytes): (u16, Vec<u8>)| Some((id, postcard::from_bytes::<SentRecord>(&bytes).ok()?));
        let mut records: Vec<_> = records.into_iter().filter_map(decode).collect();
        records.sort_by_key(|(_, record)| record.order);
        let mut unfinished = VecDeque::new();
        for (packet_id, SentRecord { order, message }) in records {
            let stored = self.stored.get_or_insert_default();
            stored.last_order = order;
            let Some(SentRecordMessage { message, retain, identifiers, age }) = message else {
                stored.released.push(packet_id);
                self.in_flight.insert(packet_id, PacketStage::Releasing);
                continue;
            };
            stored.resending += 1;
            stored.bytes += message.bytes().len();
            self.in_flight.insert(packet_id, PacketStage::Resending(message.bytes().len() as u32));
            let wanted = SubscriptionMatch { qos: MqttQos::ExactlyOnce, retain, identifiers: identifiers.into() };
            let mut held = HeldMessage::new(message, wanted, age, now);
            held.is_duplicate = true;
            held.stored_as = Some(packet_id);
            unfinished.push_back(held);
        }
        unfinished
    }

    pub fn repeat_pubrels(&mut self, io: &mut MqttIo<'_>) {
        for packet_id in self.stored.as_mut().map(|stored| std::mem::take(&mut stored.released)).unwrap_or_default() {
            self.pubrel(packet_id, io);
        }
    }

    #[inline]
    pub fn shrink(&mut self) {
        if self.in_flight.is_empty() {
            self.in_flight = HashMap::default();
            self.stored = None;
        }
    }

    #[inline]
    fn has_quota(&self, qos: MqttQos, io: &MqttIo<'_>) -> bool {
        let resending = || self.stored.as_ref().map_or(0, |stored| stored.resending);
        qos == MqttQos::AtMostOnce || self.in_flight.len() - resending() < io.terms.receive_maximum.into()
    }

    /// Whether [`Self::send`] may be called for a message at `qos`.
    #[inline]
    pub fn may_send_at_once(&self, qos: MqttQos, io: &MqttIo<'_>) -> bool {
        self.has_quota(qos, io)
            && !has_to_store(qos, io)
            && self.stored.as_ref().is_none_or(|stored| stored.storing.is_empty())
    }

    /// Whether [`Self::send_held`] may be called.
    pub fn has_room_for(&self, held: &HeldMessage, io: &MqttIo<'_>) -> bool {
        let qos = held.wanted.qos;
        if !has_to_store(qos, io) {
            return self.may_send_at_once(qos, io);
        }
        let may_store = || self.stored.as_ref().is_none_or(|stored| stored.bytes < MAX_STORED_BYTES);
        self.has_quota(qos, io) && (held.stored_as.is_some() || may_store())
    }

    fn free_packet_id(&mut self) -> u16 {
        loop {
            self.last_id = self.last_id.checked_add(1).unwrap_or(1);
            if !self.in_flight.contains_key(&self.last_id) {
                return self.last_id;
            }
        }
    }

    #[inline(always)]
    pub fn send(&mut self, outgoing: &OutgoingMessage<'_>, io: &mut MqttIo<'_>) {
        let qos = outgoing.wanted.qos;
        let packet_id = if qos == MqttQos::AtMostOnce { 0 } else { self.free_packet_id() };
        if !self.writer.write(outgoing, packet_id, io) {
            return settle(outgoing.delivery, Settlement::Reject, io);
        }
        if qos == MqttQos::AtLeastOnce {
            self.in_flight.insert(packet_id, PacketStage::Puback(outgoing.delivery));
            return;
        } else if qos == MqttQos::ExactlyOnce {
            self.in_flight.insert(packet_id, PacketStage::Pubrec(0));
        }
        settle(outgoing.delivery, Settlement::Ack, io);
    }

    pub fn send_held(&mut self, mut held: HeldMessage, io: &mut MqttIo<'_>) {
        let now = io.context.now;
        if held.stored_as.is_some() {
            return self.send_from_record(&held, io);
        } else if held.has_expired(now) {
            return settle(held.delivery, Settlement::Reject, io);
        } else if !has_to_store(held.wanted.qos, io) {
            return held.as_outgoing(now, |outgoing| self.send(outgoing, io));
        }
        let packet_id = self.free_packet_id();
        let size = held.message.bytes().len();
        self.in_flight.insert(packet_id, PacketStage::Storing(size as u32));
        let stored = self.stored.get_or_insert_default();
        let record = stored.record(Some(SentRecordMessage {
            message: held.message.clone(),
            retain: held.wanted.retain,
            identifiers: held.wanted.identifiers.to_vec(),
            age: held.age(now),
        }));
        store(packet_id, Some(record), held.delivery.take(), MqttAnswer::Publish, io);
        held.stored_as = Some(packet_id);
        stored.bytes += size;
        stored.storing.push_back(held);
    }

    /// Sends the next message whose record has been synced.
    pub fn send_stored(&mut self, io: &mut MqttIo<'_>) {
        if let Some(held) = self.stored.as_mut().and_then(|stored| stored.storing.pop_front()) {
            self.send_from_record(&held, io);
        }
    }

    /// The client may have answered a message of an earlier connection before its turn has come.
    fn send_from_record(&mut self, held: &HeldMessage, io: &mut MqttIo<'_>) {
        let Some(packet_id) = held.stored_as else { return };
        let Some(&(PacketStage::Storing(size) | PacketStage::Resending(size))) = self.in_flight.get(&packet_id) else {
            return;
        };
        if held.as_outgoing(io.context.now, |outgoing| self.writer.write(outgoing, packet_id, io)) {
            self.set_stage(packet_id, Some(PacketStage::Pubrec(size)));
        } else {
            self.forget(packet_id, io);
        }
    }

    /// Moves a QoS 2 exchange on, or with `None` ends it.
    fn set_stage(&mut self, packet_id: u16, stage: Option<PacketStage>) {
        let size_of = |stage| match stage {
            Some(PacketStage::Storing(size) | PacketStage::Resending(size) | PacketStage::Pubrec(size)) => {
                size as usize
            }
            _ => 0,
        };
        let old = match stage {
            Some(stage) => self.in_flight.insert(packet_id, stage),
            None => self.in_flight.remove(&packet_id),
        };
        if let Some(stored) = &mut self.stored {
            stored.bytes = stored.bytes + size_of(stage) - size_of(old);
            stored.resending -= usize::from(matches!(old, Some(PacketStage::Resending(_))));
        }
    }

    fn forget(&mut self, packet_id: u16, io: &mut MqttIo<'_>) {
        self.set_stage(packet_id, None);
        if io.terms.session.is_stored {
            store(packet_id, None, None, MqttAnswer::Nothing, io);
        }
    }

    /// A refusal makes the message a dead letter.
    #[inline]
    pub fn puback(&mut self, packet: AcknowledgementPacket, io: &mut MqttIo<'_>) {
        if let Some(&PacketStage::Puback(delivery)) = self.in_flight.get(&packet.packet_id) {
            self.in_flight.remove(&packet.packet_id);
            settle(delivery, if packet.is_failure { Settlement::Reject } else { Settlement::Ack }, io);
        }
    }

    pub fn pubrec(
        &mut self,
        AcknowledgementPacket { packet_id, is_failure }: AcknowledgementPacket,
        io: &mut MqttIo<'_>,
    ) {
        match self.in_flight.get(&packet_id) {
            Some(PacketStage::Pubrec(_) | PacketStage::Resending(_)) if is_failure => self.forget(packet_id, io),
            Some(PacketStage::Pubrec(_) | PacketStage::Resending(_)) if io.terms.session.is_stored => {
                self.set_stage(packet_id, Some(PacketStage::Releasing));
                let record = self.stored.get_or_insert_default().record(None);
                store(packet_id, Some(record), None, MqttAnswer::Pubrel(packet_id), io);
            }
            Some(PacketStage::Pubrec(_) | PacketStage::Pubcomp) => self.pubrel(packet_id, io),
            None if !is_failure => {
                io.terms.writer.acknowledge(
                    io.context.output(),
                    PUBREL,
                    packet_id,
                    ReasonCode::PacketIdentifierNotFound,
                );
            }
            _ => {}
        }
    }

    pub fn pubrel(&mut self, packet_id: u16, io: &mut MqttIo<'_>) {
        self.set_stage(packet_id, Some(PacketStage::Pubcomp));
        io.terms.writer.acknowledge(io.context.output(), PUBREL, packet_id, ReasonCode::Success);
    }

    pub fn pubcomp(&mut self, packet: AcknowledgementPacket, io: &mut MqttIo<'_>) {
        if self.in_flight.get(&packet.packet_id) == Some(&PacketStage::Pubcomp) {
            self.forget(packet.packet_id, io);
        }
    }
}
