//! What a session does in each round, apart from its client's requests: following the broker's load, sending
//! confirms, taking its mail, and watching its deadlines.

use std::future::poll_fn;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::task::Poll;
use std::time::Duration;

use super::flow::BrokerLoad;
use super::{EventSink, FlowControl, LONG_WORK, Result, Session, SessionContext, SessionError};
use crate::broker::{Alarm, CloseReason};
use crate::queue::{Delivery, Mail};
use crate::sys::blocking::in_place_if;
use crate::sys::clock::Instant;

/// A client that leaves this much unread, and reads nothing for [`UNREAD_TIMEOUT`], is cut off during a memory alarm.
const MUCH_UNREAD: usize = 2 << 20;
const UNREAD_TIMEOUT: Duration = Duration::from_secs(15);

impl Session {
    /// Follows the alarms, the store's congestion and the consumers' pace. Returns whether an alarm had blocked the
    /// session and has now ended.
    pub fn begin_round(&mut self, now: Instant) -> bool {
        let SessionContext { broker, client, waker, mailbox, flow, is_under_test, watermark_deadline, .. } =
            &mut self.context;
        if let Some(client) = client.as_ref().filter(|_| *is_under_test) {
            client.is_at_rest.store(false, SeqCst);
        }
        let store = broker.store();
        let mut load = BrokerLoad { committed: store.committed(), ..BrokerLoad::default() };
        load.paced = mailbox.is_paced();
        watermark_deadline.take_if(|(ticket, _)| *ticket <= load.committed || store.allows_unmarked_deliveries());
        if flow.is_blocked() || flow.has_stored_lately() && store.is_congested() {
            if let Some(client) = client {
                broker.alarms.wake_on_change(client.id, waker.clone());
            }
            // The load is read again once the waker is registered, since it may have just changed.
            load.congested = store.is_congested();
            load.overloaded = store.is_overloaded();
            load.alarmed = broker.alarms.raised().next().is_some();
        }
        let is_unblocked = flow.begin_round(now, load);
        if is_unblocked && let Some(client) = client {
            client.blocked.store(false, Relaxed);
        }
        is_unblocked
    }

    #[inline]
    pub fn flow(&self) -> &FlowControl {
        &self.context.flow
    }

    /// The alarm that forbids publishing, if there is one. Call [`Self::block`] in place of a publish during it.
    #[inline]
    pub fn alarm(&self) -> Option<Alarm> {
        self.context.broker.alarms.raised().next()
    }

    /// Has the session want no input until the alarms have ended.
    pub fn block(&mut self) {
        self.context.flow.block();
        if let Some(client) = &self.context.client {
            client.blocked.store(true, Relaxed);
        }
    }

    /// Counts bytes that have been read from the client.
    pub fn note_received(&mut self, bytes: usize) {
        self.context.flow.received(bytes);
        if let Some(client) = &self.context.client {
            client.received_bytes.fetch_add(bytes as u64, Relaxed);
        }
    }

    /// Counts bytes that have been written to the client.
    pub fn note_sent(&mut self, bytes: usize) {
        if bytes > 0 && !self.is_recorded() {
            self.note_reading();
        }
        if let Some(client) = &self.context.client {
            client.sent_bytes.fetch_add(bytes as u64, Relaxed);
        }
    }

    /// Whether the client holds at most one delivery, and waits for no confirm.
    #[inline]
    pub fn is_in_lockstep(&self) -> bool {
        self.context.unacked <= 1 && self.context.waiting_channels.is_empty()
    }

    /// Says that the client has read some of its output.
    pub fn note_reading(&mut self) {
        self.unread_check = None;
    }

    /// When the next round is due, if nothing else brings one about.
    pub fn deadline(&self) -> Option<Instant> {
        let context = &self.context;
        let watermark = context.watermark_deadline.map(|(_, deadline)| deadline);
        let expiry = context.authorizer.expires();
        let deadlines =
            [self.ack_check, self.unread_check, context.flow.deadline(), context.intake.deadline(), watermark, expiry];
        deadlines.into_iter().flatten().min()
    }

    /// Waits until the mailbox is notified. It is for a caller that has no socket to watch as well.
    pub async fn notified(&mut self) {
        let mailbox = &self.context.mailbox;
        poll_fn(|task| if mailbox.register_waker(task.waker()) { Poll::Pending } else { Poll::Ready(()) }).await;
        mailbox.clear_notification();
    }

    /// Fails if the whole session has to end.
    pub fn check_health(&mut self, now: Instant) -> Result<()> {
        if let Some(reason) = self.context.client.as_ref().and_then(|client| client.close_request()) {
            return Err(SessionError::Closed(reason));
        } else if self.context.authorizer.expires().is_some_and(|time| time <= now) {
            return Err(SessionError::Closed(CloseReason::TokenExpired));
        }
        self.context.intake.check_stall(now)
    }

    /// Whether the client has to be cut off, because messages that it does not read could keep a memory alarm up for
    /// ever. `unsent_bytes` are those that the caller has encoded and not yet written.
    pub fn must_cut_off_reader(&mut self, unsent_bytes: usize, now: Instant) -> bool {
        if unsent_bytes + self.context.mailbox.bytes() < MUCH_UNREAD {
            self.unread_check = None;
            return false;
        }
        if *self.unread_check.get_or_insert(now + UNREAD_TIMEOUT) > now {
            return false;
        }
        self.unread_check = Some(now + UNREAD_TIMEOUT);
        self.context.broker.services.memory.is_alarmed()
    }

    /// Sends the confirms that have become due, and resumes stalled consumers.
    pub fn poll(&mut self, sink: &mut impl EventSink) {
        let mut index = 0;
        while let Some(&number) = self.context.waiting_channels.get(index) {
            let mut is_waiting = false;
            if let Some(mut channel) = self.channel(number) {
                channel.send_confirms(sink);
                channel.resume_stalled();
                is_waiting = channel.state.is_waiting();
            }
            if is_waiting {
                index += 1;
            } else {
                self.context.waiting_channels.remove(index);
            }
        }
    }

    /// Hands over what queues have sent to the session's consumers, and returns whether any message was among it.
    /// While the client is behind with its reading, call [`Self::hold_back_mail`] instead.
    pub fn take_mail(&mut self, sink: &mut impl EventSink) -> bool {
        let mail = self.mail_for_client(true);
        let has_deliveries = !mail.deliveries.is_empty();
        in_place_if(mail.notices.len() > 4 * LONG_WORK, || self.handle_mail(mail, sink));
        has_deliveries
    }

    /// Lets the mailbox fill, so that the queues stop. If deliveries have ack timeouts, what has come is handed over all
    /// the same, since a timeout starts only then.
    pub fn hold_back_mail(&mut self, sink: &mut impl EventSink) {
        if self.context.has_ack_timeouts {
            self.hand_over_mail(sink);
        }
    }

    /// Handles the mail that has come, and makes no room for more.
    pub(super) fn hand_over_mail(&mut self, sink: &mut impl EventSink) {
        let mail = self.mail_for_client(false);
        self.handle_mail(mail, sink);
    }

    /// The mail, unless it has to wait for a watermark.
    #[inline]
    fn mail_for_client(&mut self, makes_room: bool) -> Mail {
        let context = &mut self.context;
        let mut synced = context.synced_watermarks();
        loop {
            match context.mailbox.take(synced, makes_room) {
                Ok(mail) => {
                    context.hold_output_for(&mail);
                    return mail;
                }
                Err(ticket) if context.is_watermark_synced(ticket) => synced = ticket,
                Err(_) => return Mail::default(),
            }
        }
    }

    fn handle_mail(&mut self, mail: Mail, sink: &mut impl EventSink) {
        let made_room = mail.bytes() > 0 || !mail.notices.is_empty();
        if !mail.deliveries.is_empty() {
            sink.expect_deliveries(mail.bytes());
            self.deliver_by_channel(mail.deliveries, sink);
        }
        for (to, notice) in mail.notices {
            if let Some(mut channel) = self.channel(to.channel) {
                channel.handle_notice(to.source, notice, sink);
            }
        }
        let has_stalled =
            |number: &u16| self.channels.get(*number).is_some_and(|channel| channel.has_stalled_consumers());
        if made_room && self.context.waiting_channels.iter().any(has_stalled) {
            // A different channel goes first each time, so that none starves.
            self.context.waiting_channels.rotate_left(1);
            self.context.mailbox.notify();
        }
    }

    /// Looks a channel up once for each run of deliveries to it.
    fn deliver_by_channel(&mut self, mut deliveries: Vec<Delivery>, sink: &mut impl EventSink) {
        let now = self.context.delivery_time();
        let mut rest = &mut deliveries[..];
        while let Some(number) = rest.first().map(|first| first.to.channel) {
            let count = self.channel(number).map_or(0, |mut channel| channel.deliver(rest, now, sink));
            rest = &mut rest[count.max(1)..];
        }
    }
}
