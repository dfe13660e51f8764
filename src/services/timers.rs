//! A thread that wakes things when their time comes, and sleeps until then.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::Clock;
use crate::store::OwnerId;
use crate::sys::clock::Instant;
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
    Events,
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
    /// The few that keep to real time whatever a test does to the clock, such as the check for alarms.
    real_time_entries: BTreeMap<(Instant, TimerKey), Weak<dyn Timed>>,
    stopped: bool,
}

struct SharedTimerList {
    clock: Clock,
    fire: Fire,
    list: Mutex<TimerList>,
    changed: Condvar,
    /// Held while a target fires, since a test's skip fires them too.
    firing: Mutex<()>,
    fired: AtomicU64,
}

pub struct Timers {
    shared: Arc<SharedTimerList>,
    thread: Mutex<Option<Thread<()>>>,
}

impl Timers {
    pub fn start(name: &'static str, clock: Clock, fire: Fire, failure: &Failure) -> std::io::Result<Self> {
        let shared = Arc::new(SharedTimerList {
            clock,
            fire,
            list: Mutex::default(),
            changed: Condvar::default(),
            firing: Mutex::default(),
            fired: 0.into(),
        });
        let worker = shared.clone();
        let thread = failure.spawn_thread(name, move || worker.run())?;
        Ok(Self { shared, thread: Mutex::new(Some(thread)) })
    }

    /// Fires `target` after `span` of real time.
    pub fn schedule_in_real_time<T: Timed + 'static>(&self, span: Duration, target: &Arc<T>) {
        let key = (Instant::after(span), target.timer_key());
        self.shared.list.lock().real_time_entries.insert(key, Arc::<T>::downgrade(target));
        self.shared.changed.notify_one();
    }

    /// Fires `target` at `time`. If that has passed, it fires after those that are due already.
    pub fn schedule<T: Timed + 'static>(&self, time: Deadline, target: &Arc<T>) {
        self.insert(time.max(Deadline::at(self.shared.clock.now())), target.timer_key(), Arc::<T>::downgrade(target));
    }

    /// Fires `target` after those that are due already.
    pub fn schedule_now(&self, timer_key: TimerKey, target: Weak<dyn Timed>) {
        self.insert(Deadline::at(self.shared.clock.now()), timer_key, target);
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
            let due = due.max(Deadline::at(self.shared.clock.now()));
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

    /// The earliest time for which a timer is set.
    pub fn next_due(&self) -> Deadline {
        self.shared.list.lock().first_due()
    }

    /// Fires one target that is due, on the caller's thread. If there is none, nothing is firing either, and it
    /// returns how many have been fired since the start.
    pub fn fire_or_count(&self) -> Option<u64> {
        self.shared.fire_or_count()
    }

    /// Has the thread work out its wait again, after a test has changed the clock.
    pub fn notice_clock(&self) {
        let _not_about_to_wait = self.shared.list.lock();
        self.shared.changed.notify_one();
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
        drop(self.shared.firing.lock());
    }
}

impl Drop for Timers {
    fn drop(&mut self) {
        self.request_stop();
    }
}

impl TimerList {
    fn first_due(&self) -> Deadline {
        self.entries.first_key_value().map_or(Deadline::NEVER, |((due, _), _)| *due)
    }

    /// How long it is until something is due.
    fn wait(&self, clock: &Clock) -> Duration {
        let for_entry = match (self.first_due().remaining(clock.now()).min(LONGEST_SLEEP), clock.test()) {
            (wait @ Millis::ZERO, _) | (wait, None) => wait,
            // Its deadlines do not allow for rounding.
            (wait, Some(test)) if test.is_running() => wait + Millis::TICK,
            (_, Some(_)) => LONGEST_SLEEP,
        };
        let for_real_time =
            self.real_time_entries.first_key_value().map_or(Duration::MAX, |((due, _), _)| *due - Instant::now());
        for_entry.to_duration().min(for_real_time)
    }

    fn take_due(&mut self, clock: &Clock) -> Option<Weak<dyn Timed>> {
        if self.stopped {
            return None;
        }
        if let Some(entry) = self.real_time_entries.first_entry().filter(|entry| entry.key().0 <= Instant::now()) {
            return Some(entry.remove());
        }
        Some(self.entries.first_entry().filter(|entry| entry.key().0 <= clock.now())?.remove())
    }
}

impl SharedTimerList {
    fn run(&self) {
        let mut list = self.list.lock();
        while !list.stopped {
            let wait = list.wait(&self.clock);
            if wait > Duration::ZERO {
                self.changed.wait_for(&mut list, wait);
                continue;
            }
            drop(list);
            self.fire_or_count();
            list = self.list.lock();
        }
    }

    fn fire_or_count(&self) -> Option<u64> {
        let _one_at_a_time = self.firing.lock();
        let due = self.list.lock().take_due(&self.clock);
        let Some(target) = due else { return Some(self.fired.load(SeqCst)) };
        self.fired.fetch_add(1, SeqCst);
        if let Some(target) = target.upgrade() {
            (self.fire)(target);
        }
        None
    }
}
