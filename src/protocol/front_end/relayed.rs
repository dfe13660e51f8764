//! The session of a front end in a cluster. To the relay, the front end is a client whose frames are requests, so its
//! session moves to a new leader as any other does.

use std::io;
use std::sync::Arc;
use std::task::Waker;

use super::admission::SessionAdmission;
use super::connection::{FrontEndClient, SessionAccess};
use super::encoding::{decode, encode, whole_length};
use super::open::OpenSession;
use super::runner::{
    CHANNEL, EventTarget, MAX_UNREAD_ANSWERS, MAX_WAITING_WEIGHT, OUTBOX_LOW, RequestRunner, RunnerPhase,
};
use super::{Dismissal, FrontEndEvent};
use crate::auth::Authenticator;
use crate::broker::{Broker, Client, CloseReason, Peer};
use crate::message::FieldTable;
use crate::net::relay::{ClientFrame, HostedProtocol, Relay, RelayCloser, RelayFraming, RelayedClients, RelayedInput};
use crate::net::{Outbox, Protocol};
use crate::session::{Checkpoint, Receipt, RecordUpdate, Session, SessionOrigin};
use crate::sys::clock::Instant;

/// The entry node's end.
pub struct RelayedSession {
    relay: Relay<Self>,
    /// The start of an event whose rest has not been taken from the relay.
    partial_event: Vec<u8>,
    has_events_waiting: bool,
    is_closed: bool,
}

impl RelayFraming for RelayedSession {
    const INPUT: RelayedInput = RelayedInput::Requests;
    const HEARTBEAT: &[u8] = &[];

    fn next_frame(input: &[u8], _: bool, _: usize) -> ClientFrame {
        whole_length(input).map_or(ClientFrame::Incomplete, |length| ClientFrame::Whole { channel: CHANNEL, length })
    }

    /// None of these protocols has a way to say it.
    fn blocked_notice(_: Option<&str>, _: &FieldTable) -> Vec<u8> {
        Vec::new()
    }

    fn close_request(reason: CloseReason) -> Vec<u8> {
        let mut event = Vec::new();
        encode(&FrontEndEvent::Dismissed(Dismissal::Closed(reason)), &mut event);
        event
    }

    /// The front end is told of the close when the relay stops.
    fn close_answer() -> Vec<u8> {
        Vec::new()
    }
}

impl RelayedSession {
    pub fn new(clients: Arc<RelayedClients>, peer: Peer) -> (Self, RelayCloser) {
        let (relay, closer) = Relay::new(clients, peer);
        (Self { relay, partial_event: Vec::new(), has_events_waiting: false, is_closed: false }, closer)
    }

    fn hand_over(&mut self, part: &[u8], client: &mut dyn FrontEndClient) {
        let mut joined = std::mem::take(&mut self.partial_event);
        let mut rest = part;
        if !joined.is_empty() {
            joined.extend_from_slice(part);
            if whole_length(&joined).is_none() {
                self.partial_event = joined;
                return;
            }
            rest = &joined;
        }
        while let Some(event) = decode(&mut rest).filter(|_| !self.is_closed) {
            let event = event.unwrap_or_else(|error| {
                tracing::error!(%error, "the leader has sent an event in a form that is not known");
                FrontEndEvent::Closed
            });
            self.is_closed = matches!(event, FrontEndEvent::Closed);
            client.event(event);
        }
        self.partial_event = rest.to_vec();
    }
}

impl SessionAccess for RelayedSession {
    fn begin_round(&mut self, now: Instant) {
        self.relay.begin_round(now);
    }

    fn exchange(&mut self, client: &mut dyn FrontEndClient, now: Instant) {
        if self.takes_requests() {
            let batch = std::mem::take(&mut client.context().batch);
            let mut frames = Vec::with_capacity(batch.weight);
            batch.requests.iter().for_each(|request| encode(request, &mut frames));
            self.relay.input(&frames, now);
        }
        self.relay.advance(now);
        while !self.relay.outbox().is_empty() && (client.unsent_bytes() < OUTBOX_LOW || !self.relay.is_relaying()) {
            for part in self.relay.outbox().take() {
                self.hand_over(&part, client);
            }
            self.relay.sent(0);
        }
        self.has_events_waiting = !self.relay.outbox().is_empty();
        if !self.relay.is_relaying() && !std::mem::replace(&mut self.is_closed, true) {
            client.event(FrontEndEvent::Closed);
        }
    }

    fn takes_requests(&self) -> bool {
        self.relay.is_relaying() && self.relay.wants_input()
    }

    fn waiting_weight(&self) -> usize {
        0
    }

    fn has_events_waiting(&self) -> bool {
        self.has_events_waiting
    }

    fn has_had_its_share(&self) -> bool {
        false
    }

    /// The leader counts the bytes of requests and events.
    fn note_traffic(&mut self, _: usize, _: usize) {}

    fn deadline(&self) -> Option<Instant> {
        self.relay.deadline().filter(|_| !self.is_closed)
    }

    fn register_waker(&self, waker: &Waker) -> bool {
        self.relay.register_waker(waker)
    }
}

#[derive(Default)]
struct EventWriter {
    outbox: Outbox,
    /// The outbox's size after the last delivery.
    delivered_bytes: usize,
    /// There has been some other event than a delivery since the last checkpoint.
    has_answers: bool,
}

impl EventTarget for EventWriter {
    fn event(&mut self, event: FrontEndEvent<'_>) {
        encode(&event, self.outbox.buffer());
        match event {
            FrontEndEvent::Delivered(_) => self.delivered_bytes = self.outbox.len(),
            _ => self.has_answers = true,
        }
    }

    fn unsent_bytes(&self) -> usize {
        self.outbox.len()
    }

    fn expect_deliveries(&mut self, bytes: usize) {
        self.outbox.buffer().reserve(bytes);
    }
}

/// The leader's end.
pub struct HostedSession {
    runner: RequestRunner,
    writer: EventWriter,
    is_end_recorded: bool,
}

impl HostedSession {
    fn in_phase(phase: RunnerPhase) -> Self {
        Self { runner: RequestRunner::new(phase), writer: EventWriter::default(), is_end_recorded: false }
    }

    /// For a client whose session is not open. An earlier leader has sent it `greeted` answers.
    pub fn new(
        broker: Arc<Broker>,
        authenticator: Arc<Authenticator>,
        peer: Peer,
        origin: SessionOrigin,
        greeted: u8,
    ) -> Self {
        let admission = SessionAdmission::new(broker, authenticator, peer).relayed_from(origin, greeted);
        Self::in_phase(RunnerPhase::Admission(admission.into()))
    }

    pub fn resumed(session: Session, client: Arc<Client>, authenticator: Arc<Authenticator>) -> Self {
        Self::in_phase(RunnerPhase::Open(OpenSession::new(session, client, authenticator).into()))
    }

    fn is_closed(&self) -> bool {
        matches!(self.runner.phase, RunnerPhase::Closed)
    }
}

impl Protocol for HostedSession {
    fn begin_round(&mut self, now: Instant) {
        self.runner.begin_round(now);
    }

    fn wants_input(&self) -> bool {
        self.runner.queue.weight < MAX_WAITING_WEIGHT
            && self.writer.outbox.len() <= self.writer.delivered_bytes + MAX_UNREAD_ANSWERS
            && !self.is_closed()
    }

    fn input(&mut self, bytes: &[u8], _: Instant) -> usize {
        let mut rest = bytes;
        while let Some(size) = whole_length(rest) {
            let Some(Ok(request)) = decode(&mut rest) else {
                tracing::error!("another node has sent a request in a form that is not known");
                self.runner.end();
                break;
            };
            self.runner.queue.push(request, size);
        }
        bytes.len() - rest.len()
    }

    fn take_interruption(&mut self) -> bool {
        false
    }

    fn input_partial(&mut self, _: &mut [u8], _: Instant) -> Option<Vec<u8>> {
        None
    }

    fn advance(&mut self, now: Instant) {
        self.runner.advance(now, &mut self.writer);
    }

    fn outbox(&mut self) -> &mut Outbox {
        &mut self.writer.outbox
    }

    fn received(&mut self, bytes: usize) {
        self.runner.open_mut().into_iter().for_each(|open| open.session.note_received(bytes));
    }

    fn sent(&mut self, bytes: usize) {
        self.runner.open_mut().into_iter().for_each(|open| open.session.note_sent(bytes));
        self.writer.delivered_bytes = self.writer.delivered_bytes.min(self.writer.outbox.len());
    }

    fn has_more_to_do(&self, wrote: bool) -> bool {
        wrote && self.runner.has_mail_waiting() && self.writer.outbox.len() < OUTBOX_LOW
    }

    fn has_had_its_share(&self) -> bool {
        self.runner.has_had_its_share()
    }

    fn register_waker(&self, waker: &Waker) -> bool {
        self.runner.register_waker(waker)
    }

    fn deadline(&self) -> Option<Instant> {
        self.runner.deadline()
    }

    fn is_finished(&self, _: Instant) -> bool {
        self.is_closed() && self.writer.outbox.own_bytes() == 0
    }

    fn lost(&self, _: &io::Error) {}
}

impl HostedProtocol for HostedSession {
    fn checkpoint(&mut self) -> Option<Checkpoint> {
        let mut checkpoint = Checkpoint::default();
        match &mut self.runner.phase {
            RunnerPhase::Open(open) => checkpoint = open.session.checkpoint()?,
            RunnerPhase::Admission(admission) if self.writer.has_answers => {
                checkpoint.updates.push(RecordUpdate::Greeted(admission.answers()))
            }
            RunnerPhase::Closed if !std::mem::replace(&mut self.is_end_recorded, true) => {
                checkpoint = Checkpoint { updates: vec![RecordUpdate::Ended], output_awaits_commit: true }
            }
            _ => {}
        }
        checkpoint.output_awaits_commit |= std::mem::take(&mut self.writer.has_answers);
        Some(checkpoint)
    }

    fn take_receipt(&mut self, receipt: Receipt) {
        if let Some(open) = self.runner.open_mut() {
            open.session.take_receipt(receipt);
        }
    }

    fn note_reading(&mut self) {
        self.runner.open_mut().into_iter().for_each(|open| open.session.note_reading());
        self.writer.delivered_bytes = self.writer.delivered_bytes.min(self.writer.outbox.len());
    }

    fn has_waiting_input(&self) -> bool {
        self.runner.queue.weight > 0
    }

    fn blocked_by(&self) -> Option<&'static str> {
        self.runner.blocked_by()
    }

    fn close(&mut self, reason: CloseReason, _: Instant) {
        match &self.runner.phase {
            RunnerPhase::Open(open) => open.client.close(reason),
            RunnerPhase::Admission(_) => {
                self.writer.event(FrontEndEvent::Dismissed(Dismissal::Closed(reason)));
                self.runner.end();
            }
            RunnerPhase::Closed => {}
        }
    }

    fn hang_up(&mut self, is_node_lost: bool) {
        if let Some(open) = self.runner.open_mut().filter(|_| is_node_lost) {
            open.session.note_entry_node_lost();
        }
        self.runner.end();
    }
}
