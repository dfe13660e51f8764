//! A thread that wakes things when their time comes, and sleeps until then.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::Clock;
use crate::message::Millis;
use crate::sys::failure::Failure;
use crate::sys::sync::{Condvar, Mutex};
use crate::sys::thread::Thread;

/// A longer wait could overflow the system's deadline.
const LONGEST_SLEEP: Millis = 3_600_000;

pub trait Timed: Send + Sync {
    /// Tells it apart from the other targets of the same timers, and orders those that are due together.
    fn timer_key(&self) -> u64;
    /// Does a bounded slice of whatever is due, and arms the timer again if there is more.
    fn fire(self: Arc<Self>) {}

    /// The same on the background thread, where a slice may take long.
    fn fire_in_background(self: Arc<Self>) {}
}

type Fire = fn(Arc<dyn Timed>);

#[derive(Default)]
struct Agenda {
    /// By time, then by the target's key.
    entries: BTreeMap<(Millis, u64), Weak<dyn Timed>>,
    stopped: bool,
}

#[derive(Default)]
struct Shared {
    agenda: Mutex<Agenda>,
    changed: Condvar,
}

pub struct Timers {
    clock: Clock,
    shared: Arc<Shared>,
    thread: Mutex<Option<Thread<()>>>,
}

impl Timers {
    pub fn start(name: &'static str, clock: Clock, fire: Fire, failure: &Failure) -> std::io::Result<Self> {
        let shared = Arc::<Shared>::default();
        let worker = shared.clone();
        let thread = failure.spawn_thread(name, move || worker.run(clock, fire))?;
        Ok(Self { clock, shared, thread: Mutex::new(Some(thread)) })
    }

    /// Fires `target` at `time`. If that has passed, it fires after those that are due already.
    pub fn schedule<T: Timed + 'static>(&self, time: Millis, target: &Arc<T>) {
        self.insert(time.max(self.clock.now()), target);
    }

    fn insert<T: Timed + 'static>(&self, time: Millis, target: &Arc<T>) {
        let key = (time, target.timer_key());
        let mut agenda = self.shared.agenda.lock();
        agenda.entries.insert(key, Arc::<T>::downgrade(target));
        if agenda.entries.first_key_value().is_some_and(|(first, _)| *first == key) {
            self.shared.changed.notify_one();
        }
    }

    /// Makes sure that `target` fires by `due`. It keeps `armed`, and clears it when it fires.
    #[inline]
    pub fn arm<T: Timed + 'static>(&self, armed: &mut Option<Millis>, due: Option<Millis>, target: &Arc<T>) {
        if let Some(due) = due.filter(|due| armed.is_none_or(|armed| *due < armed)) {
            // A time that has passed would go before all that wait, and could do so again and again.
            let due = due.max(self.clock.now());
            if armed.is_none_or(|armed| due < armed) {
                self.disarm(armed, &**target);
                *armed = Some(due);
                self.insert(due, target);
            }
        }
    }

    pub fn disarm<T: Timed>(&self, armed: &mut Option<Millis>, target: &T) {
        if let Some(time) = armed.take() {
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

impl Shared {
    fn run(&self, clock: Clock, fire: Fire) {
        let mut agenda = self.agenda.lock();
        while !agenda.stopped {
            match agenda.entries.first_entry().map(|first| (first.key().0.saturating_sub(clock.now()), first)) {
                None => self.changed.wait(&mut agenda),
                Some((0, first)) => {
                    let target = first.remove();
                    drop(agenda);
                    if let Some(target) = target.upgrade() {
                        fire(target);
                    }
                    agenda = self.agenda.lock();
                }
                Some((wait, _)) => {
                    self.changed.wait_for(&mut agenda, Duration::from_millis(wait.min(LONGEST_SLEEP)));
                }
            }
        }
    }
}
