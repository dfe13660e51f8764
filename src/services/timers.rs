//! A thread that wakes things when their time comes, and sleeps until then.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use super::Clock;
use crate::store::OwnerId;
use crate::sys::failure::Failure;
use crate::sys::sync::{Condvar, Mutex};
use crate::sys::thread::Thread;
use crate::time::{Deadline, Millis};

/// A longer wait could overflow the system's deadline.
const LONGEST_SLEEP: Millis = Millis::new(3_600_000);

/// Tells the targets of timers apart, and orders those that are due together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TimerKey {
    /// Freeing memory when the broker is short of it.
    Shedding,
    /// A queue or an exchange.
    Owner(OwnerId),
    Alarms,
}

pub trait Timed: Send + Sync {
    fn timer_key(&self) -> TimerKey;
    /// Does a bounded slice of whatever is due, and arms the timer again if there is more.
    fn fire(self: Arc<Self>) {}

    /// The same on the background thread, where a slice may take long.
    fn fire_in_background(self: Arc<Self>) {}
}

type Fire = fn(Arc<dyn Timed>);

#[derive(Default)]
struct Agenda {
    /// By time, then by the target's key.
    entries: BTreeMap<(Deadline, TimerKey), Weak<dyn Timed>>,
    stopped: bool,
}

#[derive(Default)]
struct SharedAgenda {
    agenda: Mutex<Agenda>,
    changed: Condvar,
}

pub struct Timers {
    clock: Clock,
    shared: Arc<SharedAgenda>,
    thread: Mutex<Option<Thread<()>>>,
}

impl Timers {
    pub fn start(name: &'static str, clock: Clock, fire: Fire, failure: &Failure) -> std::io::Result<Self> {
        let shared = Arc::<SharedAgenda>::default();
        let worker = shared.clone();
        let thread = failure.spawn_thread(name, move || worker.run(clock, fire))?;
        Ok(Self { clock, shared, thread: Mutex::new(Some(thread)) })
    }

    /// Fires `target` at `time`. If that has passed, it fires after those that are due already.
    pub fn schedule<T: Timed + 'static>(&self, time: Deadline, target: &Arc<T>) {
        self.insert(time.max(Deadline::at(self.clock.now())), target);
    }

    fn insert<T: Timed + 'static>(&self, time: Deadline, target: &Arc<T>) {
        let key = (time, target.timer_key());
        let mut agenda = self.shared.agenda.lock();
        agenda.entries.insert(key, Arc::<T>::downgrade(target));
        if agenda.entries.first_key_value().is_some_and(|(first, _)| *first == key) {
            self.shared.changed.notify_one();
        }
    }

    /// Makes sure that `target` fires by `due`. The target keeps `armed`, which is [`Deadline::NEVER`] while no timer is
    /// set, and calls [`Self::disarm`] when it fires.
    #[inline]
    pub fn arm<T: Timed + 'static>(&self, armed: &mut Deadline, due: Deadline, target: &Arc<T>) {
        if due < *armed {
            // A time that has passed would go before all that wait, and could do so again and again.
            let due = due.max(Deadline::at(self.clock.now()));
            if due < *armed {
                self.disarm(armed, &**target);
                *armed = due;
                self.insert(due, target);
            }
        }
    }

    pub fn disarm<T: Timed>(&self, armed: &mut Deadline, target: &T) {
        let time = std::mem::replace(armed, Deadline::NEVER);
        if time != Deadline::NEVER {
            self.shared.agenda.lock().entries.remove(&(time, target.timer_key()));
        }
    }

    fn request_stop(&self) {
        self.shared.agenda.lock().stopped = true;
        self.shared.changed.notify_one();
    }

    /// Returns once nothing is firing, and nothing will.
    pub fn stop(&self) {
        self.request_stop();
        let thread = self.thread.lock().take();
        thread.map(Thread::join);
    }
}

impl Drop for Timers {
    fn drop(&mut self) {
        self.request_stop();
    }
}

impl SharedAgenda {
    fn run(&self, clock: Clock, fire: Fire) {
        let mut agenda = self.agenda.lock();
        while !agenda.stopped {
            match agenda.entries.first_entry().map(|first| (first.key().0.remaining(clock.now()), first)) {
                None => self.changed.wait(&mut agenda),
                Some((Millis::ZERO, first)) => {
                    let target = first.remove();
                    drop(agenda);
                    if let Some(target) = target.upgrade() {
                        fire(target);
                    }
                    agenda = self.agenda.lock();
                }
                Some((wait, _)) => {
                    self.changed.wait_for(&mut agenda, wait.min(LONGEST_SLEEP).to_duration());
                }
            }
        }
    }
}
