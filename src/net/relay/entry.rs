//! One client on its entry node. The node divides the input into frames and keeps them until they are done, keeps the
//! session's record, and speaks to the client itself when no leader can: heartbeats, being blocked, and the close.

use std::future::poll_fn;
use std::io;
use std::marker::PhantomData;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use smallvec::SmallVec;

use super::clients::{EntryEvent, RelayedClients, Uplink};
use super::inbox::RelayInbox;
use super::messages::{Attachment, FromClient, FromSession, RelayedInput, ToLeader};
use super::unfinished::UnfinishedInput;
use super::unread::UnreadOutput;
use crate::broker::{CloseReason, Peer};
use crate::ids::SessionId;
use crate::message::FieldTable;
use crate::net::socket::serve_until_lost;
use crate::net::{ClientStream, Heartbeat, HeartbeatAction, Outbox, Protocol};
use crate::session::{Receipt, RecordUpdate, ResumeRefusal, SessionRecord};
use crate::sys::clock::{Instant, timeout_at};

/// A client may be this far ahead of its session, and as far as the second while all together are within the third.
const OWN_WINDOW: u64 = 64 << 10;
const LARGEST_WINDOW: u64 = 1 << 20;
const SHARED_WINDOW: u64 = 32 << 20;
/// The session is told when this much more output has been written.
const REPORT_EVERY: u64 = 128 << 10;
/// How long the leader gets to close a client when this node asks it to.
const LEADER_CLOSE_TIMEOUT: Duration = Duration::from_millis(500);
/// How long the client gets to answer a close, and to read what it is still owed.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(3);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(30);
const NO_LEADER: &str = "the cluster has no leader";

/// How a client's input begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientFrame {
    Whole {
        channel: u16,
        length: usize,
    },
    Heartbeat {
        length: usize,
    },
    Incomplete,
    /// The session is given all that follows as it is, and says what is wrong.
    Malformed,
}

/// What an entry node needs to know of a protocol.
pub trait RelayFraming {
    const INPUT: RelayedInput;
    /// Empty if the relay is to see to no heartbeats.
    const HEARTBEAT: &[u8];

    /// `is_first` says that the client has sent nothing before `input`.
    fn next_frame(input: &[u8], is_first: bool, frame_max: usize) -> ClientFrame;
    /// Tells a client with these `properties` why it is blocked, or that it no longer is.
    fn blocked_notice(reason: Option<&str>, properties: &FieldTable) -> Vec<u8>;
    fn close_request(reason: CloseReason) -> Vec<u8>;
    /// The bytes with which either side answers a close.
    fn close_answer() -> Vec<u8>;
}

enum RelayPhase {
    Relaying,
    /// The leader has been asked to close the client. At that time this node does so.
    AskedToClose(CloseReason, Instant),
    /// This node has had the last word, and reads only until the client answers or hangs up.
    Closing(Instant),
    /// The socket closes once the outbox is empty.
    Flushing(Instant),
}

/// Counts of the bytes that have passed over the present link.
#[derive(Default)]
struct LinkCounts {
    sent: u64,
    consumed: u64,
    received: u64,
    reported_written: u64,
}

pub struct Relay<F> {
    clients: Arc<RelayedClients>,
    id: SessionId,
    peer: Peer,
    inbox: Arc<RelayInbox<EntryEvent>>,
    link: Option<Uplink>,
    counts: LinkCounts,
    interrupted_since: Option<Instant>,
    record: SessionRecord,
    input: UnfinishedInput,
    /// What the session is still to be told, if anything.
    receipt: Option<Receipt>,
    output: UnreadOutput,
    phase: RelayPhase,
    heartbeat: Option<Heartbeat>,
    blocked_by_leader: Option<String>,
    is_told_blocked: bool,
    has_input: bool,
    is_malformed: bool,
    has_hung_up: bool,
    is_hang_up_sent: bool,
    framing: PhantomData<fn() -> F>,
}

/// Closes one relayed client.
pub struct RelayCloser(Arc<RelayInbox<EntryEvent>>);

impl RelayCloser {
    /// Waits until the client has been served. If `closing` completes first, the client is closed for that reason.
    pub async fn watch(self, mut serving: Pin<&mut impl Future>, closing: impl Future<Output = CloseReason>) {
        tokio::select! {
            biased;
            _ = &mut serving => return,
            reason = closing => self.0.push(EntryEvent::Close(reason)),
        }
        serving.await;
    }
}

/// Serves a client of a cluster, which has sent `first_input` so far. See [`RelayCloser::watch`] for `closing`.
pub async fn relay<F: RelayFraming>(
    clients: Arc<RelayedClients>,
    stream: impl ClientStream,
    peer: Peer,
    first_input: &[u8],
    closing: impl Future<Output = CloseReason>,
) {
    let (mut relay, closer) = Relay::<F>::new(clients, peer);
    relay.relay_frames(first_input);
    let serving = pin!(async {
        if let Some(relay) = serve_until_lost(stream, |_| relay).await {
            Box::pin(relay.finish_input()).await;
        }
    });
    closer.watch(serving, closing).await;
}

impl<F: RelayFraming> Relay<F> {
    pub fn new(clients: Arc<RelayedClients>, peer: Peer) -> (Self, RelayCloser) {
        let id = SessionId::random();
        let inbox = clients.add(id);
        let relay = Self {
            input: UnfinishedInput::new(clients.input_room.clone()),
            output: UnreadOutput::new(clients.output_room.clone()),
            inbox: inbox.clone(),
            clients,
            id,
            peer,
            link: None,
            counts: LinkCounts::default(),
            interrupted_since: None,
            record: SessionRecord::default(),
            receipt: None,
            phase: RelayPhase::Relaying,
            heartbeat: None,
            blocked_by_leader: None,
            is_told_blocked: false,
            has_input: false,
            is_malformed: false,
            has_hung_up: false,
            is_hang_up_sent: false,
            framing: PhantomData,
        };
        (relay, RelayCloser(inbox))
    }

    /// Sees to it that a leader gets what the client sent before it hung up.
    async fn finish_input(mut self) {
        self.has_hung_up = true;
        self.heartbeat = None;
        loop {
            self.begin_round(Instant::now());
            self.output.discard();
            self.advance(Instant::now());
            if !self.is_relaying() {
                return;
            }
            let event = poll_fn(|task| if self.register_waker(task.waker()) { Poll::Pending } else { Poll::Ready(()) });
            timeout_at(self.deadline().unwrap_or(Instant::after(FLUSH_TIMEOUT)), event).await.ok();
        }
    }

    pub fn is_relaying(&self) -> bool {
        matches!(self.phase, RelayPhase::Relaying | RelayPhase::AskedToClose(..))
    }

    fn handle(&mut self, event: EntryEvent, now: Instant) -> io::Result<()> {
        match event {
            EntryEvent::Interrupted(since) => self.interrupted_since = since,
            _ if !self.is_relaying() => {}
            EntryEvent::Linked(link, _roll_call) => self.attach(link, now),
            EntryEvent::FromLink(number, _) if self.link.as_ref().is_none_or(|link| link.number != number) => {}
            EntryEvent::FromLink(_, FromSession::Output { consumed, updates, bytes }) => {
                self.note_consumed(consumed);
                for part in bytes {
                    self.counts.received += part.len() as u64;
                    self.output.push(part);
                }
                return updates.into_iter().try_for_each(|update| self.apply(update, now));
            }
            EntryEvent::FromLink(_, FromSession::Blocked(reason)) => self.blocked_by_leader = reason,
            EntryEvent::FromLink(_, FromSession::Finished) => self.phase = RelayPhase::Flushing(now + FLUSH_TIMEOUT),
            EntryEvent::FromLink(_, FromSession::Refused(ResumeRefusal::Lost)) => {
                self.close(CloseReason::SessionLost, now)
            }
            EntryEvent::FromLink(_, FromSession::Refused(ResumeRefusal::ClosedOnRequest)) => {
                self.output.push(F::close_answer().into());
                self.stop_relaying(now);
            }
            EntryEvent::Close(_) if matches!(self.phase, RelayPhase::AskedToClose(..)) => {}
            EntryEvent::Close(reason) if self.link.is_some() && self.interrupted_since.is_none() => {
                self.send(FromClient::Close(reason.clone()));
                self.phase = RelayPhase::AskedToClose(reason, now + LEADER_CLOSE_TIMEOUT);
            }
            EntryEvent::Close(reason) => self.close(reason, now),
        }
        Ok(())
    }

    fn attach(&mut self, link: Uplink, now: Instant) {
        self.drop_link();
        if self.record.has_ended {
            return self.stop_relaying(now);
        }
        self.counts.received = self.output.len() as u64;
        let attachment = Attachment {
            id: self.id,
            peer: self.peer.clone(),
            input: F::INPUT,
            record: self.record.clone(),
            repeated: self.input.rewind(),
            unread: self.counts.received,
        };
        (link.send)(ToLeader::Attach(Box::new(attachment)));
        self.link = Some(link);
        if let RelayPhase::AskedToClose(reason, _) = &self.phase {
            self.send(FromClient::Close(reason.clone()));
        }
    }

    fn apply(&mut self, update: RecordUpdate, now: Instant) -> io::Result<()> {
        match update {
            RecordUpdate::Opened(ref login) if !F::HEARTBEAT.is_empty() => {
                self.heartbeat = Heartbeat::new(login.heartbeat, now)
            }
            RecordUpdate::Progress { channel, position, wants_receipt, .. } => {
                self.input.finish(channel, position);
                if wants_receipt {
                    self.receipt.get_or_insert_default().positions.push((channel, position));
                }
            }
            RecordUpdate::PublishedInTransaction(channel, start, end) => {
                self.input.keep_for_transaction(channel, start, end)?
            }
            RecordUpdate::TransactionEnded { channel, .. } | RecordUpdate::ChannelReleased(channel) => {
                self.input.end_transaction(channel)
            }
            _ => {}
        }
        let received = self.record.received_count();
        self.record.apply(update);
        if self.record.received_count() > received {
            self.receipt.get_or_insert_default();
        }
        Ok(())
    }

    fn has_room_on_link(&self) -> bool {
        let unconsumed = self.counts.sent - self.counts.consumed;
        unconsumed < OWN_WINDOW || unconsumed < LARGEST_WINDOW && self.clients.unconsumed.load(Relaxed) < SHARED_WINDOW
    }

    fn send_input(&mut self, bytes: Bytes) {
        self.counts.sent += bytes.len() as u64;
        self.clients.unconsumed.fetch_add(bytes.len() as u64, Relaxed);
        self.send(FromClient::Input(bytes));
    }

    /// Sends the input that has had to wait for a link, or for room on it.
    fn send_waiting_input(&mut self) -> io::Result<()> {
        while self.link.is_some()
            && self.input.has_unsent()
            && self.has_room_on_link()
            && let Some(bytes) = self.input.next_unsent()?
        {
            self.send_input(bytes);
        }
        if self.has_hung_up && self.link.is_some() && !self.input.has_unsent() && !self.is_hang_up_sent {
            self.is_hang_up_sent = true;
            self.send(FromClient::HungUp);
        }
        Ok(())
    }

    fn send_receipt(&mut self) {
        let written = self.counts.received.saturating_sub(self.output.len() as u64).max(self.counts.reported_written);
        if self.receipt.is_some() || written - self.counts.reported_written >= REPORT_EVERY {
            let receipt =
                Receipt { deliveries: self.record.received_count(), ..self.receipt.take().unwrap_or_default() };
            self.counts.reported_written = written;
            self.send(FromClient::Receipt { written, receipt });
        }
    }

    /// Divides `input` into frames and passes them on. Returns how many bytes that was.
    fn relay_frames(&mut self, input: &[u8]) -> usize {
        let frame_max =
            self.record.login.as_ref().map_or(self.clients.limits.frame_max, |login| login.frame_max as usize);
        let mut runs = SmallVec::<[(u16, std::ops::Range<usize>); 4]>::new();
        let mut used = 0;
        while used < input.len() {
            let frame = if self.is_malformed {
                ClientFrame::Malformed
            } else {
                F::next_frame(&input[used..], !self.has_input, frame_max)
            };
            let (channel, length) = match frame {
                ClientFrame::Incomplete => break,
                ClientFrame::Heartbeat { length } => {
                    used += length;
                    continue;
                }
                ClientFrame::Whole { channel, length } => (channel, length),
                ClientFrame::Malformed => (0, input.len() - used),
            };
            self.has_input = true;
            self.is_malformed = frame == ClientFrame::Malformed;
            match runs.last_mut() {
                Some((last, run)) if *last == channel && run.end == used => run.end += length,
                _ => runs.push((channel, used..used + length)),
            }
            used += length;
        }
        if runs.is_empty() {
            return used;
        }
        let all = Bytes::from(runs.iter().map(|(_, run)| &input[run.clone()]).collect::<SmallVec<[_; 4]>>().concat());
        let is_sent = self.link.is_some() && !self.input.has_unsent();
        if is_sent {
            self.send_input(all.clone());
        }
        // Each run has memory of its own, so that one which stays long does not keep the others.
        let is_single = runs.len() == 1;
        for (channel, run) in runs.into_iter().filter(|_| !self.record.has_ended) {
            self.input.add(channel, if is_single { all.clone() } else { Bytes::copy_from_slice(&input[run]) }, is_sent);
        }
        used
    }

    /// When the client has waited too long for a leader.
    fn leader_deadline(&self) -> Option<Instant> {
        let limits = &self.clients.limits;
        let is_open = self.record.login.is_some() && !self.record.has_ended;
        Some(self.interrupted_since? + if is_open { limits.failover_timeout } else { limits.login_timeout })
    }

    fn tell_blocked(&mut self, now: Instant) {
        let Some(login) = self.record.login.as_ref().filter(|_| !self.record.has_ended) else { return };
        let is_leaderless =
            self.interrupted_since.is_some_and(|since| now >= since + self.clients.limits.blocked_after);
        let reason = if is_leaderless { Some(NO_LEADER) } else { self.blocked_by_leader.as_deref() };
        if std::mem::replace(&mut self.is_told_blocked, reason.is_some()) != reason.is_some() {
            self.output.push(F::blocked_notice(reason, &login.properties).into());
        }
    }

    fn check_heartbeat(&mut self, now: Instant) {
        let is_listening = self.wants_input();
        match self.heartbeat.as_mut().map(|heartbeat| heartbeat.check(now, is_listening)) {
            Some(HeartbeatAction::Missed) => {
                let user = self.record.login.as_ref().map(|login| &login.principal.name);
                let reason = "missed heartbeats from the client";
                tracing::warn!(connection = %self.peer, user, reason, "hanging up on a connection");
                self.leave_link();
                self.phase = RelayPhase::Flushing(now);
            }
            Some(HeartbeatAction::Send) if self.output.len() == 0 && !self.record.has_ended => {
                self.output.push(F::HEARTBEAT.into())
            }
            _ => {}
        }
    }

    /// Closes the client without the leader.
    fn close(&mut self, reason: CloseReason, now: Instant) {
        if let Some(login) = self.record.login.as_ref().filter(|_| !self.record.has_ended) {
            tracing::warn!(connection = %self.peer, user = login.principal.name, %reason, "closing a connection");
        }
        self.stop_relaying(now);
        if self.record.login.is_none() && self.record.greeted == 0 {
            self.phase = RelayPhase::Flushing(now);
        } else if !self.record.has_ended {
            self.output.push(F::close_request(reason).into());
        }
    }

    fn stop_relaying(&mut self, now: Instant) {
        self.leave_link();
        self.phase = RelayPhase::Closing(now + CLOSE_TIMEOUT);
    }

    fn close_if_failed(&mut self, outcome: io::Result<()>, now: Instant) {
        if let Err(error) = outcome {
            tracing::error!(connection = %self.peer, %error, "cannot read a client's input back from the disk");
            self.close(CloseReason::SessionLost, now);
        }
    }
}

impl<F> Relay<F> {
    fn send(&self, message: FromClient) {
        if let Some(link) = &self.link {
            (link.send)(ToLeader::Session(self.id, message));
        }
    }

    fn note_consumed(&mut self, consumed: u64) {
        let newly = consumed.clamp(self.counts.consumed, self.counts.sent) - self.counts.consumed;
        self.counts.consumed += newly;
        self.clients.unconsumed.fetch_sub(newly, Relaxed);
    }

    /// Forgets all that belongs to the present link, and tells its leader nothing.
    fn drop_link(&mut self) {
        self.note_consumed(u64::MAX);
        self.counts = LinkCounts::default();
        self.link = None;
        self.receipt = None;
        self.blocked_by_leader = None;
        self.is_hang_up_sent = false;
    }

    fn leave_link(&mut self) {
        self.send(FromClient::Gone);
        self.drop_link();
    }
}

impl<F> Drop for Relay<F> {
    fn drop(&mut self) {
        self.leave_link();
        self.clients.remove(self.id);
    }
}

impl<F: RelayFraming> Protocol for Relay<F> {
    fn begin_round(&mut self, now: Instant) {
        for event in self.inbox.take() {
            let outcome = self.handle(event, now);
            self.close_if_failed(outcome, now);
        }
        let outcome = self.send_waiting_input();
        self.close_if_failed(outcome, now);
    }

    fn wants_input(&self) -> bool {
        match self.phase {
            RelayPhase::Relaying | RelayPhase::AskedToClose(..) => !self.input.has_unsent() && self.has_room_on_link(),
            RelayPhase::Closing(_) => true,
            RelayPhase::Flushing(_) => false,
        }
    }

    fn input(&mut self, bytes: &[u8], now: Instant) -> usize {
        if self.is_relaying() {
            return self.relay_frames(bytes);
        }
        // Hanging up on unread input would reset the socket, and the client might never see why it was closed.
        let answer = F::close_answer();
        if bytes.ends_with(&answer) {
            self.phase = RelayPhase::Flushing(now + CLOSE_TIMEOUT);
        }
        bytes.len().saturating_sub(answer.len())
    }

    fn take_interruption(&mut self) -> bool {
        false
    }

    fn input_partial(&mut self, _: &mut [u8], _: Instant) -> Option<Vec<u8>> {
        None
    }

    fn advance(&mut self, now: Instant) {
        match &self.phase {
            RelayPhase::Closing(_) | RelayPhase::Flushing(_) => {}
            RelayPhase::AskedToClose(reason, due) if *due <= now => self.close(reason.clone(), now),
            _ if self.leader_deadline().is_some_and(|deadline| deadline <= now) => {
                self.close(CloseReason::NoLeader, now)
            }
            _ => {
                self.send_receipt();
                self.tell_blocked(now);
                self.check_heartbeat(now);
            }
        }
    }

    fn outbox(&mut self) -> &mut Outbox {
        if let Err(error) = self.output.fill_outbox() {
            tracing::error!(connection = %self.peer, %error, "cannot read a client's output back from the disk");
            self.output.discard();
            self.leave_link();
            self.phase = RelayPhase::Flushing(Instant::now());
        }
        &mut self.output.outbox
    }

    fn received(&mut self, _: usize) {
        if let Some(heartbeat) = &mut self.heartbeat {
            heartbeat.heard = true;
        }
    }

    fn sent(&mut self, bytes: usize) {
        if let Some(heartbeat) = &mut self.heartbeat {
            heartbeat.sent |= bytes > F::HEARTBEAT.len();
        }
        self.send_receipt();
    }

    fn has_more_to_do(&self, wrote: bool) -> bool {
        wrote && self.output.outbox.is_empty() && self.output.len() > 0
    }

    fn has_had_its_share(&self) -> bool {
        false
    }

    fn register_waker(&self, waker: &Waker) -> bool {
        self.inbox.register_waker(waker)
    }

    fn deadline(&self) -> Option<Instant> {
        let asked = match self.phase {
            RelayPhase::Closing(deadline) | RelayPhase::Flushing(deadline) => return Some(deadline),
            RelayPhase::AskedToClose(_, due) => Some(due),
            RelayPhase::Relaying => None,
        };
        let can_be_told = !self.is_told_blocked && self.record.login.is_some() && !self.record.has_ended;
        let blocked =
            self.interrupted_since.filter(|_| can_be_told).map(|since| since + self.clients.limits.blocked_after);
        [asked, blocked, self.leader_deadline(), self.heartbeat.as_ref().map(Heartbeat::deadline)]
            .into_iter()
            .flatten()
            .min()
    }

    fn is_finished(&self, now: Instant) -> bool {
        match self.phase {
            RelayPhase::Relaying | RelayPhase::AskedToClose(..) => false,
            RelayPhase::Closing(deadline) => now >= deadline,
            RelayPhase::Flushing(deadline) => now >= deadline || self.output.len() == 0,
        }
    }

    fn lost(&self, error: &io::Error) {
        if let Some(login) = self.record.login.as_ref().filter(|_| self.is_relaying() && !self.record.has_ended) {
            tracing::info!(connection = %self.peer, user = login.principal.name, %error, "a client went away without closing");
        }
    }
}
