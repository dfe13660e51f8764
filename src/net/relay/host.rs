//! The leader's loop for one relayed client. It stands where the socket loop does on a single node.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::{Buf, Bytes};

use super::held::HeldOutput;
use super::link::SessionEnd;
use super::messages::{FromClient, FromSession};
use crate::broker::{Broker, CloseReason};
use crate::net::Protocol;
use crate::net::socket::{FAIR_SHARE, MAX_ROUNDS, take_turns};
use crate::session::{Checkpoint, Receipt};
use crate::store::Ticket;
use crate::sys::clock::{Instant, Sleep, sleep_until};

/// This much output may be on its way to the client before the protocol counts any as unread.
const OUTPUT_WINDOW: u64 = 1 << 20;
/// The entry node is told at once when this much more input has been consumed.
const REPORT_EVERY: u64 = 32 << 10;
/// The entry node keeps input until it is committed, so no more is consumed while this much is not.
const MAX_UNCOMMITTED_INPUT: u64 = 16 << 20;

/// What the leader needs of a protocol's connection beyond [`Protocol`]. The entry node sends its heartbeats.
pub trait HostedProtocol: Protocol {
    /// `None` while the output so far cannot be described. After the last one, the session has ended.
    fn checkpoint(&mut self) -> Option<Checkpoint>;
    fn take_receipt(&mut self, receipt: Receipt);
    /// The client has read some of its output.
    fn note_reading(&mut self);
    /// Whether it has taken input that is still to be handled.
    fn has_waiting_input(&self) -> bool;
    /// Why it reads no input until an alarm ends.
    fn blocked_by(&self) -> Option<&'static str>;
    fn close(&mut self, reason: CloseReason, now: Instant);
    /// Ends the connection with nothing more said, since the client has gone or its node has.
    fn hang_up(&mut self, is_node_lost: bool);
}

struct HostedClient<P> {
    connection: P,
    broker: Arc<Broker>,
    end: SessionEnd,
    input: VecDeque<Bytes>,
    held: HeldOutput,
    /// Counts of the input's bytes.
    consumed: u64,
    reported: u64,
    committed: u64,
    /// Counts of the output's bytes.
    produced: u64,
    written: u64,
    blocked_by: Option<&'static str>,
    /// It is to be closed once it has consumed the input that came before the request.
    close_after: Option<(u64, CloseReason)>,
    has_hung_up: bool,
    is_forgotten: bool,
    is_finished: bool,
    /// The commit that it has asked to be woken by.
    awaited: Ticket,
    timer: Sleep,
}

/// Serves `connection` over a session link, until its entry node has forgotten it or is lost.
pub async fn host(connection: impl HostedProtocol, broker: Arc<Broker>, end: SessionEnd) {
    let mut host = HostedClient {
        connection,
        broker,
        produced: end.unread,
        end,
        input: VecDeque::new(),
        held: HeldOutput::default(),
        consumed: 0,
        reported: 0,
        committed: 0,
        written: 0,
        blocked_by: None,
        close_after: None,
        has_hung_up: false,
        is_forgotten: false,
        is_finished: false,
        awaited: Ticket::NONE,
        timer: sleep_until(Instant::now()),
    };
    for turn in 0.. {
        if poll_fn(|context| host.poll(context)).await {
            break;
        }
        take_turns(turn).await;
    }
}

impl<P: HostedProtocol> HostedClient<P> {
    /// Ready with whether it is over. If not, it has had its share of the thread.
    fn poll(&mut self, context: &mut Context<'_>) -> Poll<bool> {
        let mut moved = 0;
        for _ in 0..MAX_ROUNDS {
            let now = Instant::now();
            self.connection.begin_round(now);
            if !self.read_inbox() {
                return Poll::Ready(true);
            }
            let could_consume = self.may_consume();
            let consumed = self.consume(now);
            let is_done = |through: u64| self.connection.wants_input() && through <= self.consumed;
            let is_blocked = self.connection.blocked_by().is_some();
            if let Some((_, reason)) = self.close_after.take_if(|(through, _)| is_blocked || is_done(*through)) {
                self.connection.close(reason, now);
            }
            self.connection.advance(now);
            let produced = self.hold_output();
            self.send(now);
            if self.is_forgotten && self.connection.is_finished(now) {
                self.broker.sessions.forget(self.broker.store(), self.end.origin.id);
                return Poll::Ready(true);
            }
            moved += consumed + produced;
            if moved >= FAIR_SHARE || self.connection.has_had_its_share() {
                break;
            }
            let has_input = !self.input.is_empty() && (consumed > 0 || !could_consume)
                || self.has_hung_up && !self.connection.has_waiting_input()
                || self.close_after.is_some() && self.input.is_empty();
            // A connection that has just stopped reading needs another round, in which it asks to be woken.
            let is_busy = if self.may_consume() {
                has_input || self.connection.has_more_to_do(produced > 0)
            } else {
                could_consume
            };
            let has_mail = produced > 0 && self.connection.has_more_to_do(true);
            if !is_busy && !has_mail && self.may_sleep(context, now) {
                return Poll::Pending;
            }
        }
        Poll::Ready(false)
    }

    /// Returns false if the link is lost.
    fn read_inbox(&mut self) -> bool {
        for message in self.end.inbox.take() {
            match message {
                FromClient::Input(bytes) => self.input.push_back(bytes),
                FromClient::Receipt { written, receipt } => {
                    if std::mem::replace(&mut self.written, written) < written {
                        self.connection.note_reading();
                    }
                    self.connection.take_receipt(receipt);
                }
                FromClient::Close(reason) => {
                    let waiting: usize = self.input.iter().map(Bytes::len).sum();
                    self.close_after = Some((self.consumed + waiting as u64, reason));
                }
                FromClient::HungUp => self.has_hung_up = true,
                FromClient::Gone => {
                    self.is_forgotten = true;
                    self.connection.hang_up(false);
                }
                FromClient::LinkLost => {
                    self.connection.hang_up(true);
                    return false;
                }
            }
        }
        self.note_unread();
        true
    }

    fn note_unread(&mut self) {
        let unread = if self.has_hung_up { 0 } else { self.produced.saturating_sub(self.written + OUTPUT_WINDOW) };
        self.connection.outbox().set_unread_elsewhere(unread as usize);
    }

    fn may_consume(&self) -> bool {
        self.connection.wants_input() && self.consumed - self.committed < MAX_UNCOMMITTED_INPUT
    }

    /// Hands the connection some input, and returns how many bytes it took.
    fn consume(&mut self, now: Instant) -> usize {
        if self.has_hung_up && self.input.is_empty() {
            // If it has requests to finish, it wants no more input, and ends by itself.
            self.connection.end_input();
        }
        // What a blocked client has left behind is not waited for, since its deliveries may be what keeps the alarm up.
        let is_used_up = self.input.is_empty() && self.connection.wants_input() && !self.connection.has_waiting_input();
        if self.has_hung_up && (is_used_up || self.connection.blocked_by().is_some()) {
            self.connection.hang_up(false);
        }
        if !self.may_consume() {
            return 0;
        }
        self.connection.take_interruption();
        let Some(mut bytes) = self.input.pop_front() else { return 0 };
        let used = self.connection.input(&bytes, now);
        self.connection.received(used);
        self.consumed += used as u64;
        bytes.advance(used);
        if bytes.is_empty() {
            return used;
        }
        // Only input that the entry node could not divide into frames ends in the middle of one.
        if used == 0
            && self.connection.wants_input()
            && !self.connection.has_more_to_do(false)
            && (self.has_hung_up || !self.input.is_empty())
        {
            if let Some(next) = self.input.front_mut() {
                *next = [&bytes[..], next].concat().into();
            }
            return 1;
        }
        self.input.push_front(bytes);
        used
    }

    /// Returns how many bytes of output there were.
    fn hold_output(&mut self) -> usize {
        let Some(checkpoint) = self.connection.checkpoint() else { return 0 };
        let bytes = self.connection.outbox().take();
        let size = bytes.iter().map(Bytes::len).sum();
        self.held.add(checkpoint, bytes, self.consumed, || self.broker.store().latest());
        if size > 0 {
            self.produced += size as u64;
            self.note_unread();
            self.connection.sent(size);
        }
        size
    }

    fn send(&mut self, now: Instant) {
        let must_report = self.consumed - self.reported >= REPORT_EVERY;
        let released = self.held.release(self.broker.store().committed(), now, must_report);
        if let Some(batch) = released.or_else(|| must_report.then(Default::default)) {
            self.committed = self.committed.max(batch.consumed);
            self.reported = self.consumed;
            self.end.send(FromSession::Output { consumed: self.consumed, updates: batch.updates, bytes: batch.bytes });
        }
        if self.blocked_by != self.connection.blocked_by() {
            self.blocked_by = self.connection.blocked_by();
            self.end.send(FromSession::Blocked(self.blocked_by.map(String::from)));
        }
        if !self.is_finished && !self.held.has_output() && self.connection.is_finished(now) {
            self.is_finished = true;
            self.end.send(FromSession::Finished);
        }
    }

    /// Arranges the next round. Returns false if that is due already.
    fn may_sleep(&mut self, context: &mut Context<'_>, now: Instant) -> bool {
        let store = self.broker.store();
        let (ticket, progress_due) = self.held.awaited(now);
        if let Some(ticket) = ticket {
            let committed = store.committed();
            if ticket <= committed {
                return false;
            } else if self.awaited <= committed || ticket < self.awaited {
                self.awaited = ticket;
                store.wake_at(ticket, context.waker().clone());
            }
        }
        let own_deadline = self.connection.deadline().filter(|_| !self.connection.is_finished(now));
        if let Some(deadline) = own_deadline.into_iter().chain(progress_due).min() {
            if deadline != self.timer.deadline() {
                self.timer.reset(deadline);
            }
            if Pin::new(&mut self.timer).poll(context).is_ready() {
                return false;
            }
        }
        self.end.inbox.register_waker(context.waker()) && self.connection.register_waker(context.waker())
    }
}
