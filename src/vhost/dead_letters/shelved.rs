//! Sending on the dead letters that wait on a queue's shelves, from the background thread.
//!
//! The pending shelf goes first, in order. The kept shelf is retried in rounds: every two seconds, or sooner while some
//! of its dead letters are being taken. A round reads a dead letter only if a queue that refused it has room, or if the
//! routes have changed. It writes nothing unless one is sent.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::{DeadLetterGroup, SendOutcome, add_to_groups, options_for};
use crate::budget;
use crate::ids::OwnerId;
use crate::message::Message;
use crate::queue::dead_letter::DeadLetterTarget;
use crate::queue::{Admitted, DeadLetterPointer, DropCause, Dropped, FetchedDeadLetter, Queue, RefusalCost, Turn};
use crate::services::{Clock, Services};
use crate::store::{self, Held, Packed, ShelfReader};
use crate::time::{Deadline, Millis, Timestamp, WallTime};
use crate::vhost::publish::BatchLimit;
use crate::vhost::queues::hosted::{QueueState, UNREADABLE_PAUSE};
use crate::vhost::{Change, HostedQueue, Publication, Vhost};

const RETRY_INTERVAL: Millis = Millis::new(2000);
/// The pause while the store is behind, or while a lock is taken.
const PAUSE: Millis = Millis::new(5);
/// How many values of a shelf are looked at before other queues have their turn.
const VALUES_AT_ONCE: usize = 32;
/// How many bytes of dead letters are made at once, beyond the one that passes this.
const BYTES_AT_ONCE: usize = 2 << 20;

/// The state of the rounds that retry a queue's kept dead letters. Each value on the shelf is one [`DeadLetterGroup`].
#[derive(Debug, Default)]
pub struct RetryRound {
    /// Stands before the next value. It is `None` between rounds.
    reader: Option<ShelfReader>,
    /// How many of that value's dead letters have been tried.
    tried: usize,
    /// How many values this round has been through.
    values: u64,
    /// When the next round begins.
    next_at: Deadline,
    /// When a dead letter was last sent.
    last_sent: Timestamp,
    /// Every unroutable dead letter has been routed under this version of the routes, or will be in this round.
    routed_under: Option<u64>,
    /// The routes have changed since the last round, so this one routes every dead letter again.
    reroutes: bool,
}

impl RetryRound {
    /// Ends a round, and sets the time of the next.
    fn end(&mut self, clock: &Clock) {
        let Self { last_sent, routed_under, values, .. } = *self;
        // The pause doubles while nothing is sent. A round over very many values takes long, and so comes less often.
        let pause = clock.now().since(last_sent).clamp(PAUSE, RETRY_INTERVAL).max(Millis::new(values / 10));
        *self = Self { next_at: clock.after_interval(pause), last_sent, routed_under, ..Self::default() };
    }
}

/// Where a round of retries stands. The fields are those of [`RetryRound`].
#[derive(Clone, Copy)]
struct RoundPosition {
    reader: ShelfReader,
    tried: usize,
    reroutes: bool,
}

/// What came of reading some shelved dead letters from their queue.
enum FetchedBatch {
    Messages(Arc<DeadLetterTarget>, Vec<Message>),
    /// This many of the first ones are gone, or have nowhere to go.
    Dropped(usize),
    /// The first one is being paged in.
    Later,
}

/// Where sending stands after one value.
enum ShelfProgress {
    GoOn,
    PauseUntil(Deadline),
    Finished,
}

impl DeadLetterGroup {
    pub fn encode(&self) -> Vec<u8> {
        postcard::to_stdvec(self).expect("dead letters are numbers")
    }

    /// A value that does not decode points to nothing.
    pub fn decode(held: &Held) -> Self {
        let nothing = || Self { reason: None, died_at: WallTime::EPOCH, refusers: Vec::new(), pointers: Vec::new() };
        postcard::from_bytes(&held.value).unwrap_or_else(|_| nothing())
    }
}

impl QueueState {
    pub fn shelve_pending(&mut self, hosted: &Arc<HostedQueue>, services: &Services, all: &[DeadLetterGroup]) {
        for group in all {
            self.shelves(hosted.id).pending.hold(
                &services.store,
                Deadline::AT_ONCE.into(),
                Packed::new(None, &[&group.encode()]),
            );
            services.background.arm(&mut self.background_armed, Deadline::AT_ONCE, hosted);
        }
    }

    /// `routes` is the version of the routes that the dead letters were tried under.
    pub fn shelve_kept(
        &mut self,
        hosted: &Arc<HostedQueue>,
        services: &Services,
        all: &[DeadLetterGroup],
        routes: u64,
    ) {
        for group in all {
            let shelves = self.shelves(hosted.id);
            if shelves.kept.count() == 0 {
                let next_at = services.clock.now() + RETRY_INTERVAL;
                shelves.round = RetryRound { next_at, routed_under: Some(routes), ..RetryRound::default() };
            }
            if shelves.round.routed_under.is_some_and(|version| routes < version) {
                shelves.round.routed_under = None;
            }
            shelves.kept.hold(&services.store, Deadline::AT_ONCE.into(), Packed::new(None, &[&group.encode()]));
            let next_at = shelves.round.next_at;
            services.background.arm(&mut self.background_armed, next_at, hosted);
        }
    }
}

impl HostedQueue {
    /// How many dead letters wait behind a target that is missing or has refused one.
    pub fn kept_dead_letters(&self) -> u64 {
        let state = self.state.lock();
        let is_blocked = state.shelves.as_ref().is_some_and(|shelves| shelves.kept.count() > 0);
        if is_blocked { state.queue.unsent().count } else { 0 }
    }

    /// Does a slice of the work, and returns the time at which there is more to do.
    pub(in crate::vhost) fn send_shelved(self: &Arc<Self>, vhost: &Vhost) -> Deadline {
        let services = &vhost.services;
        for _ in 0..VALUES_AT_ONCE {
            let has_pending = match &self.state.lock().shelves {
                Some(shelves) => shelves.pending.count() > 0,
                None => return Deadline::NEVER,
            };
            let progress = if services.store.is_congested() {
                Ok(ShelfProgress::PauseUntil(services.clock.after_pause(PAUSE)))
            } else if has_pending {
                self.send_pending(vhost)
            } else {
                self.retry_kept(vhost)
            };
            match progress {
                Ok(ShelfProgress::GoOn) => {}
                Ok(ShelfProgress::PauseUntil(time)) => return time,
                Ok(ShelfProgress::Finished) => return Deadline::NEVER,
                Err(error) => {
                    tracing::error!(queue = &*self.name, %error, "cannot read held dead letters");
                    return services.clock.now() + UNREADABLE_PAUSE;
                }
            }
        }
        Deadline::at(services.clock.now())
    }

    fn send_pending(self: &Arc<Self>, vhost: &Vhost) -> store::Result<ShelfProgress> {
        let services = &vhost.services;
        let routes = vhost.routes_version();
        let first = match &mut self.state.lock().shelves {
            Some(shelves) => Some(shelves.pending.due(&services.store, Deadline::AT_ONCE.into(), 1)?),
            None => None,
        };
        let Some(first) = first.filter(|first| !first.values.is_empty()) else {
            return Ok(ShelfProgress::PauseUntil(services.clock.now() + UNREADABLE_PAUSE));
        };
        let mut group = DeadLetterGroup::decode(&first.values[0]);
        let mut change = vhost.change();
        let outcomes = match change.try_sending(self, &group, &group.pointers, true) {
            Ok(outcomes) => outcomes,
            Err(time) => return Ok(ShelfProgress::PauseUntil(time)),
        };
        change.enter();
        change.end_sending(self, group.pointers.len(), outcomes, |state, turn, outcomes| {
            let mut kept = Vec::new();
            for (pointer, outcome) in group.pointers.drain(..outcomes.len()).zip(outcomes) {
                match outcome {
                    SendOutcome::Done => state.queue.erase_shelved(pointer, turn),
                    SendOutcome::Kept(refusers) => {
                        add_to_groups(&mut kept, group.reason, group.died_at, refusers, pointer)
                    }
                }
            }
            state.shelve_kept(self, services, &kept, routes);
            let pending = &mut state.shelves(self.id).pending;
            if group.pointers.is_empty() {
                pending.remove_first(&services.store, &first, 1);
            } else {
                pending.replace(&services.store, &first.values[0], &group.encode());
            }
        });
        Ok(ShelfProgress::GoOn)
    }

    /// Takes one step of the current round, or begins a round if one is due.
    fn retry_kept(self: &Arc<Self>, vhost: &Vhost) -> store::Result<ShelfProgress> {
        let routes = vhost.routes_version();
        let now = vhost.services.clock.now();
        let position = {
            let mut state = self.state.lock();
            let Some(shelves) = state.shelves.as_mut().filter(|shelves| shelves.kept.count() > 0) else {
                return Ok(ShelfProgress::Finished);
            };
            let round = &mut shelves.round;
            if round.reader.is_none() {
                if round.next_at > now {
                    return Ok(ShelfProgress::PauseUntil(round.next_at));
                }
                round.reroutes = round.routed_under != Some(routes);
                round.routed_under = Some(routes);
            }
            let reader = *round.reader.get_or_insert(shelves.kept.reader());
            RoundPosition { reader, tried: round.tried, reroutes: round.reroutes }
        };
        let mut next = None;
        position.reader.visit(&vhost.services.store, |held| {
            next = Some(held);
            false
        })?;
        if let Some(held) = next {
            return Ok(self.retry_value(vhost, &held, position, routes, now));
        }
        if let Some(shelves) = &mut self.state.lock().shelves {
            shelves.round.end(&vhost.services.clock);
        }
        Ok(ShelfProgress::GoOn)
    }

    /// Retries the dead letters of one value on the kept shelf, and rewrites the value without those that leave it.
    fn retry_value(
        self: &Arc<Self>,
        vhost: &Vhost,
        held: &Held,
        position: RoundPosition,
        routes: u64,
        now: Timestamp,
    ) -> ShelfProgress {
        let services = &vhost.services;
        let mut group = DeadLetterGroup::decode(held);
        let count = group.pointers.len();
        let untried = group.pointers.split_off(position.tried.min(count));
        let mut change = vhost.change();
        let is_worth_trying = position.reroutes || vhost.may_take(&group.refusers, untried.first());
        let outcomes = if is_worth_trying {
            match change.try_sending(self, &group, &untried, position.reroutes) {
                Ok(outcomes) => outcomes,
                Err(time) => return ShelfProgress::PauseUntil(time),
            }
        } else {
            vec![SendOutcome::Kept(group.refusers.clone()); untried.len()]
        };
        let in_flight = if is_worth_trying { untried.len() } else { 0 };
        change.enter();
        change.end_sending(self, in_flight, outcomes, |state, turn, outcomes| {
            let (attempted, rest) = untried.split_at(outcomes.len());
            let has_sent = outcomes.contains(&SendOutcome::Done);
            // A dead letter that a different set of queues now refuses is put on the shelf again, in another group.
            let mut kept_anew = Vec::new();
            for (&pointer, outcome) in attempted.iter().zip(outcomes) {
                match outcome {
                    SendOutcome::Done => state.queue.erase_shelved(pointer, turn),
                    SendOutcome::Kept(refusers) if refusers == group.refusers => group.pointers.push(pointer),
                    SendOutcome::Kept(refusers) => {
                        add_to_groups(&mut kept_anew, group.reason, group.died_at, refusers, pointer)
                    }
                }
            }
            state.shelve_kept(self, services, &kept_anew, routes);

            let shelves = state.shelves(self.id);
            if has_sent {
                shelves.round.last_sent = now;
            }
            if rest.is_empty() {
                shelves.round.tried = 0;
                shelves.round.reader = Some(position.reader.after(held));
                shelves.round.values += 1;
            } else {
                shelves.round.tried = group.pointers.len();
            }
            group.pointers.extend(rest);
            if group.pointers.is_empty() {
                shelves.kept.remove(&services.store, held);
            } else if group.pointers.len() < count {
                shelves.kept.replace(&services.store, held, &group.encode());
            }
        });
        ShelfProgress::GoOn
    }
}

impl Vhost {
    /// The queues that refused a dead letter, or `None` if one has been deleted.
    fn refusers(&self, ids: &[OwnerId]) -> Option<Vec<Arc<HostedQueue>>> {
        ids.iter().map(|id| self.registry.queue(*id)).collect()
    }

    /// Whether one of the queues that refused a dead letter now has room for it, or has been deleted.
    fn may_take(&self, refusers: &[OwnerId], pointer: Option<&DeadLetterPointer>) -> bool {
        let size = pointer.map_or(0, |pointer| pointer.size.into());
        let has_room = |queue: &Arc<HostedQueue>| {
            self.change().with(queue, |queue, turn| queue.has_room(1, size, RefusalCost::Retry, turn)) != Some(false)
        };
        self.refusers(refusers).is_none_or(|queues| queues.iter().any(has_room))
    }
}

/// Reads up to `limit` dead letters from the start of `pointers`, which is not empty, as far as they are in memory.
fn fetch_batch(queue: &mut Queue, pointers: &[DeadLetterPointer], limit: usize, turn: &mut Turn) -> FetchedBatch {
    let Some(target) = queue.settings().dead_letter.clone() else {
        turn.count(Dropped::Because(DropCause::DeadLetterUnroutable), pointers.len() as u64);
        return FetchedBatch::Dropped(pointers.len());
    };
    let mut messages = Vec::new();
    let mut bytes = 0;
    for &pointer in pointers.iter().take(limit) {
        match queue.fetch_dead_letter(pointer, turn) {
            FetchedDeadLetter::Message(message) => {
                bytes += message.bytes().len();
                messages.push(message);
            }
            FetchedDeadLetter::Gone if messages.is_empty() => return FetchedBatch::Dropped(1),
            FetchedDeadLetter::Later if messages.is_empty() => return FetchedBatch::Later,
            FetchedDeadLetter::Gone | FetchedDeadLetter::Later => break,
        }
        if bytes >= BYTES_AT_ONCE {
            break;
        }
    }
    FetchedBatch::Messages(target, messages)
}

/// Returns how many messages the queue took from the start of `batch`.
fn enqueue_while_room(queue: &mut Queue, batch: &[Publication], turn: &mut Turn) -> usize {
    for (taken, Publication { message, admission, .. }) in batch.iter().enumerate() {
        // Asking first keeps a queue that dead-letters what it refuses from doing so at every attempt.
        if !queue.accepts(&[message], turn) || queue.enqueue(message.clone(), *admission, turn) == Admitted::Refused {
            return taken;
        }
    }
    batch.len()
}

impl Change<'_> {
    /// Tries to send dead letters from the start of `pointers`, and returns the outcome for each one that it tried.
    /// [`Self::end_sending`] has to follow, unless the result is an error, which gives the time to try again.
    /// `reroutes` says that the routes may have changed.
    fn try_sending(
        &mut self,
        source: &Arc<HostedQueue>,
        group: &DeadLetterGroup,
        pointers: &[DeadLetterPointer],
        reroutes: bool,
    ) -> Result<Vec<SendOutcome>, Deadline> {
        match &mut *source.state.lock() {
            QueueState { deleted: true, .. } => return Err(Deadline::at(self.now)),
            state => state.dead_letters_in_flight += pointers.len() as u64,
        }
        let outcomes = self.fetch_and_send(source, group, pointers, reroutes);
        if outcomes.is_err() {
            self.end_sending(source, pointers.len(), Vec::new(), |_, _, _| ());
        }
        outcomes
    }

    /// The work of [`Self::try_sending`]. If any dead letter was sent, the gate is held afterwards.
    fn fetch_and_send(
        &mut self,
        source: &Arc<HostedQueue>,
        group: &DeadLetterGroup,
        pointers: &[DeadLetterPointer],
        reroutes: bool,
    ) -> Result<Vec<SendOutcome>, Deadline> {
        if pointers.is_empty() {
            return Ok(Vec::new());
        }
        let now = self.now;
        let clock = &self.vhost.services.clock;
        let after_pause = || clock.after_pause(PAUSE);
        let refusers = self.vhost.refusers(&group.refusers).unwrap_or_default();
        let limit = (budget::CHANGE / budget::COPY) as usize / refusers.len().max(1);
        let fetched = self.vhost.change().with(source, |queue, turn| fetch_batch(queue, pointers, limit.max(1), turn));
        let (target, messages) = match fetched {
            Some(FetchedBatch::Messages(target, messages)) => (target, messages),
            Some(FetchedBatch::Dropped(count)) => return Ok(vec![SendOutcome::Done; count]),
            // The page's arrival brings the next attempt forward.
            Some(FetchedBatch::Later) => return Err(now + UNREADABLE_PAUSE),
            None => return Err(Deadline::at(now)),
        };
        let make = |message: Message| self.make_dead_letter(source, &target, &message, group.reason, group.died_at);
        let mut batch: Vec<_> = messages.into_iter().map(make).collect();

        // The other queues have taken these already, so only the ones that refused them may get them again.
        let mut only_to_refusers = !refusers.is_empty();
        if only_to_refusers && reroutes {
            // A dead letter whose route no longer leads to any queue that refused it is routed afresh.
            let reaches = self.would_reach(&mut batch, options_for(&target), &group.refusers);
            only_to_refusers = *reaches.first().ok_or_else(after_pause)?;
            batch.truncate(reaches.iter().take_while(|reaches| **reaches == only_to_refusers).count());
        }
        if only_to_refusers {
            return Ok(self.offer_again(&refusers, &target, &batch));
        }
        let outcomes = self.send_dead_letters(&target, &mut batch, BatchLimit::AtLeastOne);
        if outcomes.is_empty() { Err(after_pause()) } else { Ok(outcomes) }
    }

    /// Gives each queue that refused the dead letters as many as it now has room for.
    fn offer_again(
        &mut self,
        refusers: &[Arc<HostedQueue>],
        target: &DeadLetterTarget,
        batch: &[Publication],
    ) -> Vec<SendOutcome> {
        let mut still_refusing = vec![Vec::new(); batch.len()];
        self.enter();
        for hosted in refusers {
            let taken = self.with(hosted, |queue, turn| enqueue_while_room(queue, batch, turn)).unwrap_or(0);
            for refusers in &mut still_refusing[taken..] {
                refusers.push(hosted.id);
            }
        }
        let drops = &self.vhost.services.drops;
        let mut outcomes = Vec::with_capacity(batch.len());
        for refusers in still_refusing {
            if refusers.is_empty() {
                drops.confirmed_dead_letters.fetch_add(1, Relaxed);
                outcomes.push(SendOutcome::Done);
            } else if target.at_least_once {
                outcomes.push(SendOutcome::Kept(refusers));
            } else {
                drops.count(DropCause::DeadLetterRefused, refusers.len() as u64);
                outcomes.push(SendOutcome::Done);
            }
        }
        outcomes
    }
}
