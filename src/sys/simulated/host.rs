//! One run of one machine, from its start to its crash.

use std::cell::RefCell;
use std::io;
use std::net::Ipv4Addr;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::SeqCst};
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

use super::scheduler::{Awaited, Scheduler, ThreadId, TimerSlot};
use super::{PlainMutex, SimulatedDisk, World, lock};
use crate::sys::clock::Instant;

/// What every wall clock shows when a simulation begins: the start of 2030.
const WALL_TIME_AT_START: Duration = Duration::from_secs(1_893_456_000);
const TOTAL_MEMORY: u64 = 1 << 30;
const USUAL_RESIDENT_MEMORY: u64 = 16 << 20;

thread_local! {
    static THIS_HOST: RefCell<Option<Arc<Host>>> = const { RefCell::new(None) };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Crash {
    /// The system lives on: it resets the process's connections, and keeps what was written and not synced.
    ProcessKilled,
    /// Peers hear nothing, and any part of what was not synced is lost.
    PowerLost,
}

pub struct Host {
    pub world: Arc<World>,
    pub address: Ipv4Addr,
    pub(super) id: u64,
    disk: Option<Arc<SimulatedDisk>>,
    wall_offset_millis: AtomicI64,
    resident_memory: AtomicU64,
    hash_seed: u64,
    /// How many more locks are taken before a thread stalls, and for how long it then does.
    stall: PlainMutex<Option<(u32, Duration)>>,
    crash: PlainMutex<Option<Crash>>,
}

impl Host {
    /// Starts a machine. Connections to an earlier one at the same address are reset.
    pub fn new(world: Arc<World>, address: Ipv4Addr, disk: Option<Arc<SimulatedDisk>>) -> Arc<Self> {
        let host = Arc::new(Self {
            id: world.scheduler.new_number(),
            hash_seed: world.scheduler.with_random(|random| random.u64(..)),
            world,
            address,
            disk,
            wall_offset_millis: 0.into(),
            resident_memory: USUAL_RESIDENT_MEMORY.into(),
            stall: None.into(),
            crash: None.into(),
        });
        host.world.network.attach(&host);
        host
    }

    /// The host that the calling thread belongs to, if it is part of a simulation.
    #[inline]
    pub fn current() -> Option<Arc<Self>> {
        THIS_HOST.try_with(|host| host.borrow().clone()).ok().flatten()
    }

    pub fn scheduler(&self) -> &Scheduler {
        &self.world.scheduler
    }

    pub fn disk(&self) -> &SimulatedDisk {
        self.disk.as_ref().expect("only hosts with a disk use files")
    }

    pub fn now(&self) -> Instant {
        self.scheduler().now()
    }

    pub fn since_1970(&self) -> Duration {
        let offset = self.wall_offset_millis.load(SeqCst);
        let span = Duration::from_millis(offset.unsigned_abs());
        let correct = WALL_TIME_AT_START + self.scheduler().elapsed();
        if offset < 0 { correct - span } else { correct + span }
    }

    /// Steps the wall clock, so that it is this far ahead of the correct time.
    pub fn set_wall_offset(&self, millis: i64) {
        self.wall_offset_millis.store(millis, SeqCst);
    }

    pub fn random(&self) -> u64 {
        self.scheduler().with_random(|random| random.u64(..))
    }

    pub(super) fn hash_seed(&self) -> u64 {
        self.hash_seed
    }

    pub fn total_memory(&self) -> u64 {
        TOTAL_MEMORY
    }

    pub fn resident_memory(&self) -> u64 {
        self.resident_memory.load(SeqCst)
    }

    /// Makes the process seem to take all of the machine's memory, or only a little again.
    pub fn set_memory_exhausted(&self, exhausted: bool) {
        self.resident_memory.store(if exhausted { TOTAL_MEMORY } else { USUAL_RESIDENT_MEMORY }, SeqCst);
    }

    /// Lets `locks` more locks be taken. The thread that comes to the next one then stands still for `span`.
    pub fn stall_a_thread(&self, locks: u32, span: Duration) {
        *lock(&self.stall) = Some((locks, span));
    }

    /// A point at which the calling thread may lose the processor.
    pub(super) fn before_lock(&self) {
        let mut stall = lock(&self.stall);
        let due = stall.take_if(|(locks, _)| *locks == 0);
        if let Some((locks, _)) = &mut *stall {
            *locks -= 1;
        }
        drop(stall);
        match due {
            Some((_, span)) => self.scheduler().sleep(span),
            None => self.scheduler().maybe_preempt(),
        }
    }

    /// Stops all of its threads where they are. It has to be called from another host.
    pub fn crash(&self, crash: Crash) {
        *lock(&self.crash) = Some(crash);
        self.scheduler().abandon_threads(self.id);
        self.world.network.wake_all();
    }

    pub fn crashed(&self) -> Option<Crash> {
        *lock(&self.crash)
    }

    pub fn is_listening(&self, port: u16) -> bool {
        self.world.network.is_listening(self.id, port)
    }

    pub(super) fn adopt_this_thread(self: &Arc<Self>) {
        let (id, permission) = self.scheduler().add_thread(self.id);
        Scheduler::begin(id, &permission);
        THIS_HOST.set(Some(self.clone()));
    }

    pub fn spawn<T: Send + 'static>(
        self: &Arc<Self>,
        name: &str,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> io::Result<(ThreadId, std::thread::JoinHandle<T>)> {
        struct Exit(Arc<Host>);
        impl Drop for Exit {
            fn drop(&mut self) {
                THIS_HOST.set(None);
                self.0.scheduler().exit();
            }
        }
        let (id, permission) = self.scheduler().add_thread(self.id);
        let host = self.clone();
        let handle = std::thread::Builder::new().name(name.into()).spawn(move || {
            Scheduler::begin(id, &permission);
            THIS_HOST.set(Some(host.clone()));
            let _exit = Exit(host);
            work()
        })?;
        Ok((id, handle))
    }

    /// Runs `main` on a runtime of the calling thread, which gives way to other threads whenever it is idle.
    pub fn run_runtime(self: &Arc<Self>, main: impl Future<Output = ()> + Send + 'static) -> io::Result<()> {
        let host = self.clone();
        let when_idle = move || {
            host.scheduler().wait(Awaited::Task(Handle::current().metrics()), None);
            // With no task to run, Tokio would park the thread where the scheduler cannot see it.
            tokio::spawn(std::future::ready(()));
        };
        let runtime = Builder::new_current_thread().on_thread_park(when_idle).build()?;
        // As a task, `main` is woken through the queue that the scheduler watches.
        runtime.block_on(runtime.spawn(main)).map_err(io::Error::other)?;
        drop(runtime);
        self.await_blocking_work();
        Ok(())
    }

    pub fn spawn_blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> tokio::task::JoinHandle<T> {
        let (done, output) = oneshot::channel();
        let runtime = Handle::current();
        let spawned = self.spawn("blocking", move || {
            let _context = runtime.enter();
            done.send(work()).ok();
        });
        let (thread, _) = spawned.expect("the simulation can start a thread");
        BLOCKING_THREADS.with_borrow_mut(|threads| {
            threads.retain(|thread| self.scheduler().is_running(*thread));
            threads.push(thread);
        });
        tokio::spawn(async { output.await.expect("the blocking work has panicked") })
    }

    /// A real runtime waits for its blocking work when it is dropped.
    fn await_blocking_work(&self) {
        for thread in BLOCKING_THREADS.take() {
            self.scheduler().join(thread);
        }
    }

    pub fn timer(&self, deadline: Instant) -> Timer {
        Timer { world: self.world.clone(), deadline, key: None }
    }
}

thread_local! {
    /// The threads that do the blocking work of this thread's runtime.
    static BLOCKING_THREADS: RefCell<Vec<ThreadId>> = const { RefCell::new(Vec::new()) };
}

/// A future that completes at a simulated time.
pub struct Timer {
    world: Arc<World>,
    deadline: Instant,
    key: Option<TimerSlot>,
}

impl Timer {
    pub fn deadline(&self) -> Instant {
        self.deadline
    }

    /// It has to be polled again afterwards.
    pub fn reset(&mut self, deadline: Instant) {
        self.deadline = deadline;
    }

    pub fn poll(&mut self, context: &mut Context<'_>) -> Poll<()> {
        self.cancel();
        if self.world.scheduler.now() >= self.deadline {
            return Poll::Ready(());
        }
        self.key = Some(self.world.scheduler.set_timer(self.deadline, context.waker().clone()));
        Poll::Pending
    }

    fn cancel(&mut self) {
        if let Some(key) = self.key.take() {
            self.world.scheduler.cancel_timer(key);
        }
    }
}

impl Future for Timer {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        Self::poll(self.get_mut(), context)
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        self.cancel();
    }
}
