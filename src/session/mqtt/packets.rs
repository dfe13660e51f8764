//! The QoS 2 exchanges of a stored session that are under way. Each is a record of the session's queue for QoS 1.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::MqttSession;
use crate::message::mqtt_section::MqttQos;
use crate::queue::Settlement;
use crate::services::Section;
use crate::session::{DeliveryId, Result, SessionChannel};
use crate::store::{Store, Ticket};
use crate::vhost::{Finished, HostedQueue};

/// A packet id, and who has chosen it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MqttPacketKey {
    FromClient(u16),
    ToClient(u16),
}

impl MqttPacketKey {
    fn to_bytes(self) -> [u8; 3] {
        let (Self::FromClient(id) | Self::ToClient(id)) = self;
        let [high, low] = id.to_be_bytes();
        [matches!(self, Self::ToClient(_)).into(), high, low]
    }

    fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let &[is_to_client, high, low] = bytes else { return None };
        let id = u16::from_be_bytes([high, low]);
        Some(if is_to_client == 1 { Self::ToClient(id) } else { Self::FromClient(id) })
    }

    /// Sets its record, or deletes it.
    pub(super) fn write(self, store: &Store, queue: &HostedQueue, value: Option<Bytes>) {
        let space = Section::MqttPackets.of(queue.id);
        match value {
            Some(value) => store.put(space, &self.to_bytes(), value),
            None => store.delete(space, &self.to_bytes()),
        };
    }
}

impl SessionChannel<'_> {
    pub(super) fn packet_owner(&mut self, session: &MqttSession) -> Result<Arc<HostedQueue>> {
        let queue = self.ensure_session_queue(session, MqttQos::AtLeastOnce)?;
        queue.own_records();
        Ok(queue)
    }

    /// Sets or deletes the record of a packet id, in one commit with the ack of `delivery`.
    pub fn store_mqtt_packet(
        &mut self,
        session: &MqttSession,
        key: MqttPacketKey,
        value: Option<&[u8]>,
        delivery: Option<DeliveryId>,
    ) -> Result<Option<Ticket>> {
        let queue = self.context.vhost.queue(&session.queue_name(MqttQos::AtLeastOnce))?;
        queue.own_records();
        let mut record = value.map(Bytes::copy_from_slice);
        let ack = delivery.map(|id| (id, Settlement::Ack));
        let ticket =
            self.commit_all(&[], ack.as_slice(), &mut (), &mut |store| key.write(store, &queue, record.take()))?;
        if let Some((ticket, value)) = ticket.zip(value) {
            self.context.flow.note(Finished { ticket, journaled_bytes: value.len(), ..Finished::default() });
        }
        Ok(ticket)
    }

    pub(super) fn stored_packets(&self, queue: &HostedQueue) -> Result<Vec<(MqttPacketKey, Vec<u8>)>> {
        let mut packets = Vec::new();
        self.context.broker.store().scan(Section::MqttPackets.of(queue.id), &[], |key, value| {
            match MqttPacketKey::from_bytes(key).zip(value) {
                Some((key, value)) => packets.push((key, value.into())),
                None => tracing::error!(queue = &*queue.name, "the record of an MQTT packet is damaged"),
            }
            true
        })?;
        Ok(packets)
    }
}
