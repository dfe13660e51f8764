//! Writing deliveries as transfers, within the client's frame size and its sessions' windows.

use bytes::{Buf, Bytes};

use super::codec::{TRANSFER_OVERHEAD, write_transfer};
use super::connection::{Amqp10Connection, LinkNumber};
use super::convert::{DeliveryHistory, StoredMessage};
use super::error::{ErrorCondition, message_too_large};
use super::outgoing::{OutgoingLink, OutgoingSupply};
use super::session::AmqpSession;
use super::settling::UnsettledDelivery;
use crate::message::{Message, Properties};
use crate::protocol::front_end::{FrontEndContext, FrontEndDelivery};
use crate::queue::Settlement;

/// The most that a connection's deliveries may come to while they wait for windows. One message always fits.
const MAX_QUEUED_BYTES: usize = 256 << 20;
/// A smaller piece of a payload is cheaper to copy than to write as a part of its own.
const BY_REFERENCE: usize = 16 << 10;

/// A delivery that takes several frames, or that waits for its session's window.
pub struct QueuedTransfer {
    pub link: LinkNumber,
    /// What has yet to be sent.
    payload: [Bytes; 3],
    pub weight: usize,
    /// `None` if no queue waits for its outcome, or once it is among the session's unsettled deliveries.
    pub unsettled: Option<UnsettledDelivery>,
    /// Its delivery id, once it has been begun.
    id: Option<u32>,
}

/// Gives a delivery its id and its link's credit. It takes `unsettled` if the client is to settle it.
#[inline]
fn begin_delivery(
    session: &mut AmqpSession,
    link: &mut OutgoingLink,
    unsettled: &mut Option<UnsettledDelivery>,
) -> u32 {
    let number = session.delivery_count;
    session.delivery_count += 1;
    link.delivery_count = link.delivery_count.wrapping_add(1);
    // One that was on its way when the client lowered the credit is sent all the same, as the protocol allows.
    link.credit = link.credit.saturating_sub(1);
    if let Some(unsettled) = unsettled.take_if(|_| !link.sends_settled) {
        session.unsettled.insert(number, unsettled);
    }
    number as u32
}

impl Amqp10Connection {
    #[inline]
    pub fn deliver(&mut self, delivery: &FrontEndDelivery<'_>, context: &mut FrontEndContext) {
        let number = LinkNumber::of_consumer(delivery.consumer);
        let Some(OutgoingLink { supply: OutgoingSupply::Consumer(consumer), .. }) = self.outgoing.get_mut(&number)
        else {
            return context.settle(delivery.id, Settlement::Restore);
        };
        consumer.received += 1;
        let (unsettled, history) = UnsettledDelivery::of(number, delivery, consumer.counting);
        self.send_stored(number, &delivery.message, delivery.properties, history, Some(unsettled), context);
    }

    #[inline]
    pub fn send_stored(
        &mut self,
        number: LinkNumber,
        message: &Message,
        properties: Properties<'_>,
        history: DeliveryHistory,
        mut unsettled: Option<UnsettledDelivery>,
        context: &mut FrontEndContext,
    ) {
        let Some(link) = self.outgoing.get_mut(&number) else { return };
        let Some(session) = self.sessions.get_mut(&link.place.0) else { return };
        let start = &mut self.buffers.bytes;
        start.clear();
        let mqtt_exchange = &self.terms.config.mqtt_exchange;
        let rejects_expired = self.terms.releases_only_unseen;
        let stored = StoredMessage { message, properties, history, mqtt_exchange, rejects_expired };
        let [body, footer] = stored.write_start(start);
        let size = start.len() + body.len() + footer.len();
        let is_allowed = link.max_message_size == 0 || size as u64 <= link.max_message_size;
        if !is_allowed || session.room() == 0 || size + TRANSFER_OVERHEAD > self.terms.max_frame_size as usize {
            let [body, footer] = [body, footer].map(|part| message.bytes().slice_ref(part));
            let payload = [Bytes::copy_from_slice(start), body, footer];
            return self.queue_transfer(number, payload, unsettled, context);
        }
        let id = begin_delivery(session, link, &mut unsettled);
        session.count_sent_transfer();
        write_transfer(context.output(), link.place, id, link.sends_settled, false, size);
        context.output().extend_from_slice(start);
        context.write_part(message, body);
        context.output().extend_from_slice(footer);
        if let Some(sent) = unsettled {
            context.settle(sent.id, Settlement::Ack);
        }
    }

    pub fn queue_transfer(
        &mut self,
        number: LinkNumber,
        payload: [Bytes; 3],
        unsettled: Option<UnsettledDelivery>,
        context: &mut FrontEndContext,
    ) {
        let Some(link) = self.outgoing.get_mut(&number) else { return };
        let Some(session) = self.sessions.get_mut(&link.place.0) else { return };
        let size = payload.iter().map(Bytes::len).sum::<usize>();
        let weight = size + size_of::<QueuedTransfer>();
        let is_full = self.work.queued_bytes > MAX_QUEUED_BYTES && session.room() == 0;
        session.queued.push_back(QueuedTransfer { link: number, payload, weight, unsettled, id: None });
        self.work.queued_bytes += weight;
        link.queued += 1;
        let (channel, max_size) = (session.channel, link.max_message_size);
        if max_size != 0 && size as u64 > max_size {
            self.fail_link(number, &message_too_large(size, max_size), context);
        } else if is_full {
            let text =
                format!("deliveries that wait for the sessions' incoming windows exceed {MAX_QUEUED_BYTES} bytes");
            self.fail_link(number, &ErrorCondition::ResourceLimitExceeded.because(text), context);
        } else {
            self.work.visit(number, link);
            self.send_queued(channel, context);
        }
    }

    /// Sends as much as the window takes, and then lets the links that it has held back go on.
    pub fn send_queued(&mut self, channel: u16, context: &mut FrontEndContext) {
        let Some(session) = self.sessions.get_mut(&channel) else { return };
        let max_payload = self.terms.max_frame_size as usize - TRANSFER_OVERHEAD;
        while session.remote_window > 0
            && let Some(mut transfer) = session.queued.pop_front()
        {
            let Some(link) = self.outgoing.get_mut(&transfer.link) else { continue };
            let id = *transfer.id.get_or_insert_with(|| begin_delivery(session, link, &mut transfer.unsettled));
            let left = transfer.payload.iter().map(Bytes::len).sum::<usize>();
            session.count_sent_transfer();
            write_transfer(
                context.output(),
                link.place,
                id,
                link.sends_settled,
                left > max_payload,
                left.min(max_payload),
            );
            write_payload(&mut transfer.payload, max_payload, context);
            if left > max_payload {
                session.queued.push_front(transfer);
                continue;
            }
            if let Some(sent) = transfer.unsettled {
                context.settle(sent.id, Settlement::Ack);
            }
            self.work.queued_bytes -= transfer.weight;
            link.queued -= 1;
            self.work.visit(transfer.link, link);
        }
        if session.room() > 0 {
            for number in session.starved.drain(..) {
                if let Some(link) = self.outgoing.get_mut(&number) {
                    link.is_starved = false;
                    self.work.visit(number, link);
                }
            }
        }
    }
}

/// Moves the first `length` bytes of `payload`, or all of it, to the output.
fn write_payload(payload: &mut [Bytes; 3], mut length: usize, context: &mut FrontEndContext) {
    for part in payload {
        let taken = part.len().min(length);
        length -= taken;
        if taken < BY_REFERENCE {
            context.output().extend_from_slice(&part[..taken]);
            part.advance(taken);
        } else {
            context.outbox.push_shared(part.split_to(taken));
        }
    }
}
