//! Sending on the dead letters that wait on a queue's shelves, from the background thread.
//!
//! Pending letters go first, in order. Kept ones are gone through every two seconds, or sooner while some are taken.
//! That reads a letter only if a queue that refused it has room, or if the routes have changed, and it writes
//! nothing unless one is sent.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::dead_letters::{ADMISSION, Fate, Letters, entrance_of, gather};
use super::hosted_queue::{State, UNREADABLE_PAUSE};
use super::publish::Effort;
use super::{Change, HostedQueue, Publication, Vhost};
use crate::budget;
use crate::message::Message;
use crate::queue::dead_letter::DeadLetterTarget;
use crate::queue::{DropCause, Dropped, Fetched, Overflow, Pointer, Queue};
use crate::services::Services;
use crate::store::{self, Held, OwnerId, Packed, ShelfReader};
use crate::time::{Deadline, Millis, Timestamp, WallTime};

const RETRY_INTERVAL: Millis = Millis::new(2000);
/// The pause while the store is behind, or while a lock is taken.
const PAUSE: Millis = Millis::new(5);
/// How many values of a shelf are looked at before other queues have their turn.
const VALUES_AT_ONCE: usize = 32;
/// How many bytes of letters are made at once, beyond the one that passes this.
const BYTES_AT_ONCE: usize = 2 << 20;

/// How far the kept letters have been gone through.
#[derive(Debug, Default)]
pub(super) struct Round {
    /// Before the value that is next. `None` between rounds.
    reader: Option<ShelfReader>,
    /// How many of that value's letters have been tried.
    tried: usize,
    values: u64,
    next_at: Deadline,
    /// When a letter last left.
    last_sent: Timestamp,
    /// Every unroutable letter has been routed under this version of the routes, or will be in this round.
    routed_under: Option<u64>,
    reroutes: bool,
}

/// Where sending stands after one value.
enum Progress {
    GoOn,
    PauseUntil(Deadline),
    Finished,
}

impl Letters {
    pub fn encode(&self) -> Vec<u8> {
        postcard::to_stdvec(self).expect("letters are numbers")
    }

    /// A value that does not decode points to nothing.
    pub fn decode(held: &Held) -> Self {
        let nothing = || Self { reason: None, died_at: WallTime::EPOCH, refusers: Vec::new(), pointers: Vec::new() };
        postcard::from_bytes(&held.value).unwrap_or_else(|_| nothing())
    }
}

impl State {
    pub fn shelve_pending(&mut self, hosted: &Arc<HostedQueue>, services: &Services, all: &[Letters]) {
        for letters in all {
            self.shelves(hosted.id).pending.hold(
                &services.store,
                Deadline::AT_ONCE.into(),
                Packed::new(None, &[&letters.encode()]),
            );
            services.background.arm(&mut self.background_armed, Deadline::AT_ONCE, hosted);
        }
    }

    /// `routes` is the version of the routes that the letters were tried under.
    pub fn shelve_kept(&mut self, hosted: &Arc<HostedQueue>, services: &Services, all: &[Letters], routes: u64) {
        for letters in all {
            let shelves = self.shelves(hosted.id);
            if shelves.kept.count() == 0 {
                let next_at = services.clock.now() + RETRY_INTERVAL;
                shelves.round = Round { next_at, routed_under: Some(routes), ..Round::default() };
            }
            shelves.round.routed_under.take_if(|version| routes < *version);
            shelves.kept.hold(&services.store, Deadline::AT_ONCE.into(), Packed::new(None, &[&letters.encode()]));
            let next_at = shelves.round.next_at;
            services.background.arm(&mut self.background_armed, next_at, hosted);
        }
    }
}

impl HostedQueue {
    /// Does a slice of the work, and returns when there is more.
    pub(super) fn send_shelved(self: &Arc<Self>, vhost: &Vhost) -> Deadline {
        let services = &vhost.services;
        for _ in 0..VALUES_AT_ONCE {
            let has_pending = match &self.state.lock().shelves {
                Some(shelves) => shelves.pending.count() > 0,
                None => return Deadline::NEVER,
            };
            let progress = match has_pending {
                _ if services.store.is_congested() => Ok(Progress::PauseUntil(services.clock.now() + PAUSE)),
                true => self.send_pending(vhost),
                false => self.retry_kept(vhost),
            };
            match progress {
                Ok(Progress::GoOn) => {}
                Ok(Progress::PauseUntil(time)) => return time,
                Ok(Progress::Finished) => return Deadline::NEVER,
                Err(error) => {
                    tracing::error!(queue = &*self.name, %error, "cannot read held dead letters");
                    return services.clock.now() + UNREADABLE_PAUSE;
                }
            }
        }
        Deadline::at(services.clock.now())
    }

    fn send_pending(self: &Arc<Self>, vhost: &Vhost) -> store::Result<Progress> {
        let (services, routes) = (&vhost.services, vhost.routes_version());
        let first = self
            .state
            .lock()
            .shelves
            .as_mut()
            .map(|shelves| shelves.pending.due(&services.store, Deadline::AT_ONCE.into(), 1));
        let Some(first) = first.transpose()?.filter(|first| !first.values.is_empty()) else {
            return Ok(Progress::PauseUntil(services.clock.now() + UNREADABLE_PAUSE));
        };
        let mut letters = Letters::decode(&first.values[0]);
        let mut change = vhost.change();
        let fates = match change.try_letters(self, &letters, &letters.pointers, true) {
            Ok(fates) => fates,
            Err(time) => return Ok(Progress::PauseUntil(time)),
        };
        change.enter();
        change.end_sending(self, letters.pointers.len(), fates, |state, turn, fates| {
            let mut kept = Vec::new();
            for (pointer, fate) in letters.pointers.drain(..fates.len()).zip(fates) {
                match fate {
                    Fate::Done => state.queue.erase_shelved(pointer, turn),
                    Fate::Kept(refusers) => gather(&mut kept, letters.reason, letters.died_at, refusers, pointer),
                }
            }
            state.shelve_kept(self, services, &kept, routes);
            let pending = &mut state.shelves(self.id).pending;
            if letters.pointers.is_empty() {
                pending.remove_first(&services.store, &first, 1);
            } else {
                pending.replace(&services.store, &first.values[0], &letters.encode());
            }
        });
        Ok(Progress::GoOn)
    }

    fn retry_kept(self: &Arc<Self>, vhost: &Vhost) -> store::Result<Progress> {
        let (services, routes, now) = (&vhost.services, vhost.routes_version(), vhost.services.clock.now());
        let (reader, tried, reroutes) = {
            let mut state = self.state.lock();
            let Some(shelves) = state.shelves.as_mut().filter(|shelves| shelves.kept.count() > 0) else {
                return Ok(Progress::Finished);
            };
            let round = &mut shelves.round;
            if round.reader.is_none() && round.next_at > now {
                return Ok(Progress::PauseUntil(round.next_at));
            } else if round.reader.is_none() {
                round.reroutes = round.routed_under.replace(routes) != Some(routes);
            }
            (*round.reader.get_or_insert(shelves.kept.reader()), round.tried, round.reroutes)
        };
        let mut next = None;
        reader.visit(&services.store, |held| next.replace(held).is_some())?;
        let Some(held) = next else {
            if let Some(shelves) = &mut self.state.lock().shelves {
                // The pause doubles while no letter leaves. A round over very many takes long, and so comes less often.
                let Round { last_sent, routed_under, values, .. } = shelves.round;
                let pause = now.since(last_sent).clamp(PAUSE, RETRY_INTERVAL).max(Millis::new(values / 10));
                shelves.round = Round { next_at: now + pause, last_sent, routed_under, ..Round::default() };
            }
            return Ok(Progress::GoOn);
        };
        let mut letters = Letters::decode(&held);
        let untried = letters.pointers.split_off(tried.min(letters.pointers.len()));
        let mut change = vhost.change();
        let is_tried = reroutes || vhost.may_take(&letters.refusers, untried.first());
        let fates = match is_tried {
            true => match change.try_letters(self, &letters, &untried, reroutes) {
                Ok(fates) => fates,
                Err(time) => return Ok(Progress::PauseUntil(time)),
            },
            false => vec![Fate::Kept(letters.refusers.clone()); untried.len()],
        };
        let count = letters.pointers.len() + untried.len();
        change.enter();
        change.end_sending(self, if is_tried { untried.len() } else { 0 }, fates, |state, turn, fates| {
            let (attempted, rest) = untried.split_at(fates.len());
            let (mut kept_anew, has_sent) = (Vec::new(), fates.contains(&Fate::Done));
            for (&pointer, fate) in attempted.iter().zip(fates) {
                match fate {
                    Fate::Done => state.queue.erase_shelved(pointer, turn),
                    Fate::Kept(refusers) if refusers == letters.refusers => letters.pointers.push(pointer),
                    Fate::Kept(refusers) => gather(&mut kept_anew, letters.reason, letters.died_at, refusers, pointer),
                }
            }
            state.shelve_kept(self, services, &kept_anew, routes);
            let shelves = state.shelves(self.id);
            if has_sent {
                shelves.round.last_sent = now;
            }
            shelves.round.tried = if rest.is_empty() { 0 } else { letters.pointers.len() };
            if rest.is_empty() {
                shelves.round.reader = Some(reader.after(&held));
                shelves.round.values += 1;
            }
            letters.pointers.extend(rest);
            if letters.pointers.is_empty() {
                shelves.kept.remove(&services.store, &held);
            } else if letters.pointers.len() < count {
                shelves.kept.replace(&services.store, &held, &letters.encode());
            }
        });
        Ok(Progress::GoOn)
    }
}

impl Vhost {
    /// The queues that refused a letter, or `None` if one has been deleted.
    fn refusers(&self, ids: &[OwnerId]) -> Option<Vec<Arc<HostedQueue>>> {
        ids.iter().map(|id| self.registry.queue(*id)).collect()
    }

    /// Whether trying a letter that these queues refused could end differently now.
    fn may_take(&self, refusers: &[OwnerId], letter: Option<&Pointer>) -> bool {
        let size = letter.map_or(0, |letter| letter.size.into());
        let has_room = |queue: &Arc<HostedQueue>| {
            self.change().with(queue, |queue, turn| queue.has_room(1, size, turn)) != Some(false)
        };
        self.refusers(refusers).is_none_or(|queues| queues.iter().any(has_room))
    }
}

impl Change<'_> {
    /// Tries the first of `pointers`, and returns what became of each of those. An error is when to try again.
    /// Otherwise [`Self::end_sending`] has to follow. `reroutes` says that the routes may have changed.
    fn try_letters(
        &mut self,
        source: &Arc<HostedQueue>,
        letters: &Letters,
        pointers: &[Pointer],
        reroutes: bool,
    ) -> Result<Vec<Fate>, Deadline> {
        match &mut *source.state.lock() {
            State { deleted: true, .. } => return Err(Deadline::at(self.now)),
            state => state.letters_out += pointers.len() as u64,
        }
        let fates = self.send_letters(source, letters, pointers, reroutes);
        if fates.is_err() {
            self.end_sending(source, pointers.len(), Vec::new(), |_, _, _| ());
        }
        fates
    }

    /// If any was sent, the gate is held afterwards.
    fn send_letters(
        &mut self,
        source: &Arc<HostedQueue>,
        letters: &Letters,
        pointers: &[Pointer],
        reroutes: bool,
    ) -> Result<Vec<Fate>, Deadline> {
        let (vhost, now) = (self.vhost, self.now);
        let refusers = vhost.refusers(&letters.refusers).unwrap_or_default();
        let limit = (budget::CHANGE / budget::COPY) as usize / refusers.len().max(1);
        let Some(&first) = pointers.first() else { return Ok(Vec::new()) };
        let fetched = vhost.change().with(source, |queue, turn| {
            let Some(target) = queue.settings().dead_letter.clone() else {
                turn.count(Dropped::Because(DropCause::DeadLetterUnroutable), pointers.len() as u64);
                return Err(Ok(vec![Fate::Done; pointers.len()]));
            };
            let mut bytes = 0;
            let mut fetch =
                |pointer: &Pointer| match (bytes < BYTES_AT_ONCE).then(|| queue.fetch_dead_letter(*pointer, turn))? {
                    Fetched::Message(message) => {
                        bytes += message.bytes().len();
                        Some(message)
                    }
                    Fetched::Later | Fetched::Gone => None,
                };
            let messages: Vec<Message> = pointers.iter().take(limit.max(1)).map_while(&mut fetch).collect();
            match messages.is_empty().then(|| queue.fetch_dead_letter(first, turn)) {
                None => Ok((target, messages)),
                Some(Fetched::Gone) => Err(Ok(vec![Fate::Done])),
                // The page's arrival brings the next attempt forward.
                Some(_) => Err(Err(now + UNREADABLE_PAUSE)),
            }
        });
        let (target, messages) = match fetched.ok_or(Deadline::at(now))? {
            Ok(fetched) => fetched,
            Err(outcome) => return outcome,
        };
        let make = |message: Message| self.dead_letter(source, &target, &message, letters.reason, letters.died_at);
        let mut batch: Vec<_> = messages.into_iter().map(make).collect();
        let mut is_owed = !refusers.is_empty();
        if is_owed && reroutes {
            // A letter whose way no longer leads to any queue that refused it starts afresh.
            let reaches = self.would_reach(&mut batch, entrance_of(&target), &letters.refusers);
            is_owed = *reaches.first().ok_or(now + PAUSE)?;
            batch.truncate(reaches.iter().take_while(|reaches| **reaches == is_owed).count());
        }
        if is_owed {
            return Ok(self.offer_again(&refusers, &target, &batch));
        }
        let fates = self.send_dead_letters(&target, &mut batch, Effort::AtLeastOne);
        if fates.is_empty() { Err(now + PAUSE) } else { Ok(fates) }
    }

    /// Gives each queue that refused the letters as many as it now has room for.
    fn offer_again(
        &mut self,
        refusers: &[Arc<HostedQueue>],
        target: &DeadLetterTarget,
        batch: &[Publication],
    ) -> Vec<Fate> {
        let drops = &self.vhost.services.drops;
        let mut still_refusing = vec![Vec::new(); batch.len()];
        self.enter();
        for hosted in refusers {
            // Asking first keeps a queue that dead-letters what it refuses from doing so at every attempt.
            let taken = self.with(hosted, |queue: &mut Queue, turn| {
                let mut offer = |letter: &&Publication| {
                    let has_room = queue.settings().overflow == Overflow::DropHead
                        || queue.has_room(1, letter.message.body().len() as u64, turn);
                    if has_room {
                        queue.enqueue(letter.message.clone(), ADMISSION, turn);
                    }
                    has_room
                };
                batch.iter().take_while(&mut offer).count()
            });
            still_refusing[taken.unwrap_or(0)..].iter_mut().for_each(|refusers| refusers.push(hosted.id));
        }
        let fate = |refusers: Vec<OwnerId>| {
            if refusers.is_empty() {
                drops.confirmed_dead_letters.fetch_add(1, Relaxed);
            } else if target.at_least_once {
                return Fate::Kept(refusers);
            }
            drops.count(DropCause::DeadLetterRefused, refusers.len() as u64);
            Fate::Done
        };
        still_refusing.into_iter().map(fate).collect()
    }
}
