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

/// Which of the two methods of [`Timed`] a thread calls.
type Fire = fn(Arc<dyn Timed>);

#[derive(Default)]
struct TimerList {
    /// By time, then by the target's key.
    entries: BTreeMap<(Deadline, TimerKey), Weak<dyn Timed>>,
    stopped: bool,
}

#[derive(Default)]
struct SharedTimerList {
    list: Mutex<TimerList>,
    changed: Condvar,
}

pub struct Timers {
    clock: Clock,
    shared: Arc<SharedTimerList>,
    thread: Mutex<Option<Thread<()>>>,
}

impl Timers {
    pub fn start(name: &'static str, clock: Clock, fire: Fire, failure: &Failure) -> std::io::Result<Self> {
        let shared = Arc::<SharedTimerList>::default();
        let worker = shared.clone();
        let thread = failure.spawn_thread(name, move || worker.run(clock, fire))?;
        Ok(Self { clock, shared, thread: Mutex::new(Some(thread)) })
    }

    /// Fires `target` at `time`. If that has passed, it fires after those that are due already.
    pub fn schedule<T: Timed + 'static>(&self, time: Deadline, target: &Arc<T>) {
        self.insert(time.max(Deadline::at(self.clock.now())), target.timer_key(), Arc::<T>::downgrade(target));
    }

    fn insert(&self, time: Deadline, timer_key: TimerKey, target: Weak<dyn Timed>) {
        let key = (time, timer_key);
        let mut list = self.shared.list.lock();
        list.entries.insert(key, target);
        if list.entries.first_key_value().is_some_and(|(first, _)| *first == key) {
            self.shared.changed.notify_one();
        }
    }

    /// Makes sure that `target` fires by `due`. The target keeps `armed`, which is [`Deadline::NEVER`] while no timer is
    /// set, and calls [`Self::disarm`] when it fires.
    #[inline]
    pub fn arm<T: Timed + 'static>(&self, armed: &mut Deadline, due: Deadline, target: &Arc<T>) {
        if due < *armed {
            // A time in the past would go before every timer that waits, so one busy target could starve the others.
            let due = due.max(Deadline::at(self.clock.now()));
            if due < *armed {
                self.disarm(armed, &**target);
                *armed = due;
                self.insert(due, target.timer_key(), Arc::<T>::downgrade(target));
            }
        }
    }

    pub fn disarm<T: Timed>(&self, armed: &mut Deadline, target: &T) {
        let time = std::mem::replace(armed, Deadline::NEVER);
        if time != Deadline::NEVER {
            self.shared.list.lock().entries.remove(&(time, target.timer_key()));
        }
    }

    fn request_stop(&self) {
        self.shared.list.lock().stopped = true;
        self.shared.changed.notify_one();
    }

    /// Returns once nothing is firing, and nothing will.
    pub fn stop(&self) {
        self.request_stop();
        let thread = self.thread.lock().take();
        if let Some(thread) = thread {
            // If the thread has panicked, `failure` has reported that already.
            thread.join().ok();
        }
    }
}

impl Drop for Timers {
    fn drop(&mut self) {
        self.request_stop();
    }
}

impl SharedTimerList {
    fn run(&self, clock: Clock, fire: Fire) {
        let mut list = self.list.lock();
        while !list.stopped {
            let Some(first) = list.entries.first_entry() else {
                self.changed.wait(&mut list);
                continue;
            };
            let (due, _) = *first.key();
            let wait = due.remaining(clock.now());
            if wait > Millis::ZERO {
                self.changed.wait_for(&mut list, wait.min(LONGEST_SLEEP).to_duration());
                continue;
            }
            let target = first.remove();
            drop(list);
            if let Some(target) = target.upgrade() {
                fire(target);
            }
            list = self.list.lock();
        }
    }
}
