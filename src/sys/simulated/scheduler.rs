//! Runs the threads of a simulation one at a time, and keeps its time.
//!
//! A thread runs until it waits, or until it is preempted at a lock. The next is then picked at random from those
//! that can run. When none can, time jumps to the next deadline, so waiting costs nothing.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use tokio::runtime::{Handle, RuntimeMetrics};

use super::{Host, PlainMutex, lock};
use crate::sys::clock::Instant;

/// The time that passes at each lock and each switch, so that a loop which waits for the time makes progress.
const STEP: Duration = Duration::from_nanos(250);

thread_local! {
    static THIS_THREAD: Cell<ThreadId> = const { Cell::new(ThreadId(0)) };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ThreadId(u64);

/// How often a thread that could go on is made to give way.
#[derive(Clone, Copy, Debug)]
pub struct Preemption {
    /// It happens at one lock in this many.
    pub one_in: u32,
    /// One time in ten, the thread then stays away for up to this long.
    pub longest_pause: Duration,
}

/// Names something that threads wait for, by its address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Signal(usize);

impl Signal {
    pub fn of<T>(object: &T) -> Self {
        Self(std::ptr::from_ref(object).addr())
    }
}

/// What a thread waits for, apart from its deadline.
pub(super) enum Awaited {
    Nothing,
    Deadline,
    Signal(Signal),
    /// The thread tries the lock again once another thread has run.
    Lock,
    Exit(ThreadId),
    /// A task to run on the thread's runtime.
    Task(RuntimeMetrics),
}

/// Lets one thread know that it is the one to run.
#[derive(Default)]
pub(super) struct RunPermit {
    granted: PlainMutex<bool>,
    changed: std::sync::Condvar,
}

impl RunPermit {
    fn grant(&self) {
        *lock(&self.granted) = true;
        self.changed.notify_one();
    }

    fn take(&self) {
        let waited = self.changed.wait_while(lock(&self.granted), |granted| !*granted);
        *waited.expect("nothing panics under this lock") = false;
    }
}

struct ScheduledThread {
    id: ThreadId,
    host: u64,
    awaited: Awaited,
    deadline: Option<Instant>,
    permission: Arc<RunPermit>,
}

/// Timers fire in order of their deadlines, and then in the order in which they were set.
pub(super) type TimerSlot = (Instant, u64);

struct Schedule {
    random: fastrand::Rng,
    threads: Vec<ScheduledThread>,
    timers: BTreeMap<TimerSlot, Waker>,
    next_number: u64,
}

impl Schedule {
    fn new_number(&mut self) -> u64 {
        self.next_number += 1;
        self.next_number
    }

    fn this_thread(&mut self) -> Option<&mut ScheduledThread> {
        let id = THIS_THREAD.get();
        self.threads.iter_mut().find(|thread| thread.id == id)
    }

    fn release(&mut self, is_over: impl Fn(&Awaited) -> bool) {
        for thread in self.threads.iter_mut().filter(|thread| is_over(&thread.awaited)) {
            thread.awaited = Awaited::Nothing;
        }
    }

    fn take_due_timers(&mut self, now: Instant) -> Vec<Waker> {
        let mut due = Vec::new();
        while let Some(timer) = self.timers.first_entry().filter(|timer| timer.key().0 <= now) {
            due.push(timer.remove());
        }
        due
    }

    fn pick(&mut self, now: Instant) -> Option<&ScheduledThread> {
        let can_run = |thread: &&ScheduledThread| match &thread.awaited {
            Awaited::Nothing => true,
            Awaited::Task(runtime) => runtime.global_queue_depth() > 0,
            _ => thread.deadline.is_some_and(|deadline| deadline <= now),
        };
        let runnable: Vec<_> = self.threads.iter().filter(can_run).collect();
        self.random.choice(runnable)
    }

    fn next_deadline(&self) -> Option<Instant> {
        let next_timer = self.timers.keys().next().map(|(deadline, _)| *deadline);
        self.threads.iter().filter_map(|thread| thread.deadline).chain(next_timer).min()
    }
}

pub struct Scheduler {
    /// The real time at the start. Only differences from it are ever seen.
    origin: Instant,
    elapsed_nanos: AtomicU64,
    preemption: Preemption,
    schedule: PlainMutex<Schedule>,
}

impl Scheduler {
    pub(super) fn new(seed: u64, preemption: Preemption) -> Self {
        let schedule = Schedule {
            random: fastrand::Rng::with_seed(seed),
            threads: Vec::new(),
            timers: BTreeMap::new(),
            next_number: 0,
        };
        Self { origin: Instant::real_now(), elapsed_nanos: 0.into(), preemption, schedule: schedule.into() }
    }

    /// The simulated time since the start.
    pub fn elapsed(&self) -> Duration {
        Duration::from_nanos(self.elapsed_nanos.load(SeqCst))
    }

    pub fn now(&self) -> Instant {
        self.origin + self.elapsed()
    }

    fn advance(&self, span: Duration) {
        self.elapsed_nanos.fetch_add(span.as_nanos() as u64, SeqCst);
    }

    pub fn with_random<T>(&self, draw: impl FnOnce(&mut fastrand::Rng) -> T) -> T {
        draw(&mut lock(&self.schedule).random)
    }

    /// A span of up to `longest`, most often a short one.
    pub(super) fn random_delay(&self, longest: Duration) -> Duration {
        longest.mul_f64(self.with_random(|random| random.f64() * random.f64()))
    }

    pub(super) fn new_number(&self) -> u64 {
        lock(&self.schedule).new_number()
    }

    /// Adds a thread that can run. The real thread has to call [`Self::begin`] first of all.
    pub(super) fn add_thread(&self, host: u64) -> (ThreadId, Arc<RunPermit>) {
        let mut schedule = lock(&self.schedule);
        let id = ThreadId(schedule.new_number());
        let permission = Arc::<RunPermit>::default();
        if schedule.threads.is_empty() {
            permission.grant();
        }
        let thread =
            ScheduledThread { id, host, awaited: Awaited::Nothing, deadline: None, permission: permission.clone() };
        schedule.threads.push(thread);
        (id, permission)
    }

    pub(super) fn begin(id: ThreadId, permission: &RunPermit) {
        THIS_THREAD.set(id);
        permission.take();
    }

    /// Removes the calling thread, and lets another run.
    pub(super) fn exit(&self) {
        let id = THIS_THREAD.get();
        let mut schedule = lock(&self.schedule);
        schedule.threads.retain(|thread| thread.id != id);
        schedule.release(|awaited| match awaited {
            Awaited::Exit(other) => *other == id,
            other => matches!(other, Awaited::Lock),
        });
        drop(schedule);
        self.next_to_run().1.grant();
    }

    /// The threads of `host` never run again. Nothing of theirs is dropped, just as in a crash.
    pub(super) fn abandon_threads(&self, host: u64) {
        lock(&self.schedule).threads.retain(|thread| thread.host != host);
    }

    /// Lets other threads run until `awaited` happens or `deadline` passes.
    pub(super) fn wait(&self, awaited: Awaited, deadline: Option<Instant>) {
        lock(&self.schedule).release(|awaited| matches!(awaited, Awaited::Lock));
        self.switch(awaited, deadline);
    }

    /// Waits again for a lock that is still held. Nothing has changed, so the other waiters do not try theirs.
    pub(super) fn keep_waiting_for_lock(&self, deadline: Option<Instant>) {
        self.switch(Awaited::Lock, deadline);
    }

    fn switch(&self, awaited: Awaited, deadline: Option<Instant>) {
        let mut schedule = lock(&self.schedule);
        let this = schedule.this_thread().expect("only a scheduled thread runs");
        this.awaited = awaited;
        this.deadline = deadline;
        let own_permission = this.permission.clone();
        drop(schedule);
        let (next, permission) = self.next_to_run();
        if next != THIS_THREAD.get() {
            permission.grant();
            own_permission.take();
        }
    }

    fn next_to_run(&self) -> (ThreadId, Arc<RunPermit>) {
        self.advance(STEP);
        loop {
            let now = self.now();
            let mut schedule = lock(&self.schedule);
            let due = schedule.take_due_timers(now);
            if !due.is_empty() {
                // A task that its own runtime's thread wakes does not show in the runtime's metrics.
                if let Some(this) = schedule.this_thread().filter(|this| matches!(this.awaited, Awaited::Task(_))) {
                    this.awaited = Awaited::Nothing;
                }
                drop(schedule);
                due.into_iter().for_each(Waker::wake);
            } else if let Some(next) = schedule.pick(now) {
                return (next.id, next.permission.clone());
            } else {
                let deadline = schedule.next_deadline().expect("every thread waits for another: a deadlock");
                self.advance(deadline - now);
            }
        }
    }

    pub(super) fn maybe_preempt(&self) {
        self.advance(STEP);
        let draw = self.with_random(|random| random.u32(..10 * self.preemption.one_in));
        match draw {
            0 => self.sleep(self.random_delay(self.preemption.longest_pause)),
            1..10 => self.wait(Awaited::Nothing, None),
            _ => {}
        }
    }

    pub(super) fn notify(&self, signal: Signal) {
        lock(&self.schedule).release(|awaited| matches!(awaited, Awaited::Signal(other) if *other == signal));
    }

    pub fn sleep(&self, span: Duration) {
        self.wait(Awaited::Deadline, Some(self.now() + span));
    }

    pub(super) fn is_running(&self, thread: ThreadId) -> bool {
        lock(&self.schedule).threads.iter().any(|other| other.id == thread)
    }

    pub fn join(&self, thread: ThreadId) {
        while self.is_running(thread) {
            self.wait(Awaited::Exit(thread), None);
        }
    }

    pub(super) fn set_timer(&self, deadline: Instant, waker: Waker) -> TimerSlot {
        let mut schedule = lock(&self.schedule);
        let key = (deadline, schedule.new_number());
        schedule.timers.insert(key, waker);
        key
    }

    pub(super) fn cancel_timer(&self, key: TimerSlot) {
        // Dropping a waker can drop a task, and with it other timers, so the lock is released first.
        let waker = lock(&self.schedule).timers.remove(&key);
        drop(waker);
    }

    pub fn block_on<F: Future>(&self, runtime: &Handle, work: F) -> F::Output {
        struct Woken(AtomicBool);
        impl Wake for Woken {
            fn wake(self: Arc<Self>) {
                self.0.store(true, SeqCst);
                if let Some(host) = Host::current() {
                    host.scheduler().notify(Signal::of(&*self));
                }
            }
        }
        let _context = runtime.enter();
        let woken = Arc::new(Woken(false.into()));
        let waker = Waker::from(woken.clone());
        let mut work = std::pin::pin!(work);
        loop {
            if let Poll::Ready(output) = work.as_mut().poll(&mut Context::from_waker(&waker)) {
                return output;
            }
            while !woken.0.swap(false, SeqCst) {
                self.wait(Awaited::Signal(Signal::of(&*woken)), None);
            }
        }
    }
}
