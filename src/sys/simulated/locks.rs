//! Locks at which a simulation can switch threads.
//!
//! A simulated thread never blocks on the real lock, since its holder could not run meanwhile. It lets the others run
//! until the lock is free. Outside a simulation, these behave exactly as the locks that they wrap.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::{MutexGuard, RwLockReadGuard, RwLockUpgradableReadGuard, RwLockWriteGuard};

use super::Host;
use super::scheduler::{Awaited, Signal};
use crate::sys::clock::Instant;

/// Repeats `attempt` until it succeeds, or for up to `limit`.
fn acquire_within<G>(host: &Host, limit: Option<Duration>, attempt: impl Fn() -> Option<G>) -> Option<G> {
    let scheduler = host.scheduler();
    host.before_lock();
    if let Some(guard) = attempt() {
        return Some(guard);
    }
    let deadline = limit.map(Instant::after);
    scheduler.wait(Awaited::Lock, deadline);
    loop {
        let guard = attempt();
        if guard.is_some() || deadline.is_some_and(|deadline| deadline <= scheduler.now()) {
            return guard;
        }
        scheduler.keep_waiting_for_lock(deadline);
    }
}

fn acquire<G>(host: &Host, attempt: impl Fn() -> Option<G>) -> G {
    acquire_within(host, None, attempt).expect("a wait with no limit ends only with the lock")
}

#[derive(Debug, Default)]
pub struct Mutex<T>(parking_lot::Mutex<T>);

impl<T> Mutex<T> {
    pub fn new(value: T) -> Self {
        Self(value.into())
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        if_simulated!(host => acquire(&host, || self.0.try_lock()));
        self.0.lock()
    }

    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        self.0.try_lock()
    }

    pub fn try_lock_for(&self, limit: Duration) -> Option<MutexGuard<'_, T>> {
        if_simulated!(host => acquire_within(&host, Some(limit), || self.0.try_lock()));
        self.0.try_lock_for(limit)
    }
}

impl<T> From<T> for Mutex<T> {
    fn from(value: T) -> Self {
        Self::new(value)
    }
}

#[derive(Debug, Default)]
pub struct RwLock<T> {
    lock: parking_lot::RwLock<T>,
    /// As with the real lock, a waiting writer keeps new readers out. So reading twice can deadlock here too.
    waiting_writers: AtomicUsize,
}

impl<T> RwLock<T> {
    pub fn new(value: T) -> Self {
        Self { lock: value.into(), waiting_writers: 0.into() }
    }

    pub fn read(&self) -> RwLockReadGuard<'_, T> {
        if_simulated!(host => acquire(&host, || self.try_read()));
        self.lock.read()
    }

    pub fn try_read(&self) -> Option<RwLockReadGuard<'_, T>> {
        if self.waiting_writers.load(SeqCst) > 0 { None } else { self.lock.try_read() }
    }

    pub fn try_read_for(&self, limit: Duration) -> Option<RwLockReadGuard<'_, T>> {
        if_simulated!(host => acquire_within(&host, Some(limit), || self.try_read()));
        self.lock.try_read_for(limit)
    }

    /// Upgrading blocks on the real lock, so no reader of such a lock may wait or take another lock.
    pub fn upgradable_read(&self) -> RwLockUpgradableReadGuard<'_, T> {
        if_simulated!(host => acquire(&host, || self.lock.try_upgradable_read()));
        self.lock.upgradable_read()
    }

    pub fn write(&self) -> RwLockWriteGuard<'_, T> {
        if_simulated!(host => self.as_waiting_writer(|| acquire(&host, || self.lock.try_write())));
        self.lock.write()
    }

    pub fn try_write_for(&self, limit: Duration) -> Option<RwLockWriteGuard<'_, T>> {
        if_simulated!(host => self.as_waiting_writer(|| acquire_within(&host, Some(limit), || self.lock.try_write())));
        self.lock.try_write_for(limit)
    }

    fn as_waiting_writer<G>(&self, wait: impl FnOnce() -> G) -> G {
        self.waiting_writers.fetch_add(1, SeqCst);
        let guard = wait();
        self.waiting_writers.fetch_sub(1, SeqCst);
        guard
    }
}

impl<T> From<T> for RwLock<T> {
    fn from(value: T) -> Self {
        Self::new(value)
    }
}

#[derive(Debug, Default)]
pub struct Condvar(parking_lot::Condvar);

impl Condvar {
    pub fn notify_one(&self) {
        if_simulated!(host => host.scheduler().notify(Signal::of(self)));
        self.0.notify_one();
    }

    pub fn wait<T>(&self, guard: &mut MutexGuard<'_, T>) {
        if_simulated!(host => self.wait_simulated(&host, guard, None));
        self.0.wait(guard);
    }

    pub fn wait_for<T>(&self, guard: &mut MutexGuard<'_, T>, limit: Duration) {
        if_simulated!(host => self.wait_simulated(&host, guard, Some(Instant::after(limit))));
        self.0.wait_for(guard, limit);
    }

    pub fn wait_while<T>(&self, guard: &mut MutexGuard<'_, T>, mut condition: impl FnMut(&mut T) -> bool) {
        while condition(guard) {
            self.wait(guard);
        }
    }

    pub fn wait_while_for<T>(
        &self,
        guard: &mut MutexGuard<'_, T>,
        mut condition: impl FnMut(&mut T) -> bool,
        limit: Duration,
    ) {
        let deadline = Instant::after(limit);
        while condition(guard) && Instant::now() < deadline {
            self.wait_for(guard, deadline - Instant::now());
        }
    }

    fn wait_simulated<T>(&self, host: &Host, guard: &mut MutexGuard<'_, T>, deadline: Option<Instant>) {
        let mutex = MutexGuard::mutex(guard);
        MutexGuard::unlocked(guard, || {
            host.scheduler().wait(Awaited::Signal(Signal::of(self)), deadline);
            acquire(host, || (!mutex.is_locked()).then_some(()));
        });
    }
}
