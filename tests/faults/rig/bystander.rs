//! A well-behaved client on a connection and a thread of its own, which also watches the broker's memory.
//!
//! Over and over it publishes a persistent message, and waits for the confirm and the delivery. Each wait is
//! measured on the clock, and in the CPU time that the broker used during it, which a busy machine does not stretch.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::Pid;
use tokio::sync::oneshot;

use super::{MIB, PERSISTENT, Pipe, Process, cpu_time, is_long, status_bytes};
use crate::method;

const PAUSE: Duration = Duration::from_millis(2);
const P99_LIMIT: Duration = Duration::from_millis(50);
/// For the short form. A debug build takes some twenty times as long as a release build over one change.
const STALL_LIMIT: Duration = Duration::from_secs(2);
const QUEUE: &str = "bystander";

pub struct Bystander {
    stop: Arc<AtomicBool>,
    thread: JoinHandle<Result<Seen>>,
}

#[derive(Default)]
struct Seen {
    waits: Vec<Duration>,
    /// The most CPU time that the broker used during one wait.
    stall: Duration,
    peak_memory: u64,
}

impl Bystander {
    pub async fn start(broker: &Process) -> Result<Self> {
        let url = broker.url();
        let process = broker.pid();
        let stop = Arc::new(AtomicBool::new(false));
        let (ready, is_ready) = oneshot::channel();
        let stopped = stop.clone();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let thread = thread::spawn(move || runtime.block_on(work(&url, process, ready, &stopped)));
        is_ready.await.context("the bystander could not start")?;
        Ok(Self { stop, thread })
    }

    /// Fails if it saw an error or was kept waiting. Returns the most memory that the broker used meanwhile.
    pub fn finish(self) -> Result<u64> {
        self.finish_within(STALL_LIMIT)
    }

    /// As [`Self::finish`], where a wait in the short form may take `limit` of the broker's CPU time.
    pub fn finish_within(self, limit: Duration) -> Result<u64> {
        self.stop.store(true, SeqCst);
        let Seen { mut waits, stall, peak_memory } = self.thread.join().unwrap().context("the bystander was hurt")?;
        waits.sort_unstable();
        let count = waits.len();
        let p99 = waits[waits.len() * 99 / 100];
        let longest = waits[waits.len() - 1];
        println!(
            "bystander: {count} messages, p99 {p99:.1?}, longest {longest:.1?}, in CPU time {stall:?}; broker: {} MiB",
            peak_memory / MIB
        );
        if is_long() {
            ensure!(p99 < P99_LIMIT, "the bystander's p99 was {p99:?}");
        } else {
            ensure!(stall < limit, "the broker worked for {stall:?} while the bystander waited, not under {limit:?}");
        }
        Ok(peak_memory)
    }
}

async fn work(url: &str, process: Pid, ready: oneshot::Sender<()>, stop: &AtomicBool) -> Result<Seen> {
    let mut pipe = Pipe::confirming(url).await?;
    pipe.call(&method!(1, Queue queue::Declare { queue: QUEUE.into(), durable: true, auto_delete: true })).await?;
    pipe.consume(QUEUE, 1).await?;
    ready.send(()).ok();
    let mut seen = Seen::default();
    for number in 0.. {
        // The last message is sent after the trouble has ended.
        let last = stop.load(SeqCst);
        let started = Instant::now();
        let cpu_before = cpu_time(process)?;
        pipe.fill(QUEUE, &[PERSISTENT], number..number + 1, 100).await?;
        ensure!(!pipe.blocked, "it was blocked");
        pipe.expect(number..number + 1).await?;
        // A client with a steady rate would have had more messages waiting through a stall.
        seen.waits.extend(std::iter::successors(Some(started.elapsed()), |time| time.checked_sub(P99_LIMIT / 5)));
        seen.stall = seen.stall.max(cpu_time(process)? - cpu_before);
        seen.peak_memory = seen.peak_memory.max(status_bytes(process, "RssAnon")?);
        if last {
            break;
        }
        tokio::time::sleep(PAUSE).await;
    }
    Ok(seen)
}
