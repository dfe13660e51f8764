//! Memory stays bounded, whatever the backlog and however a client behaves.

mod back_pressure;
mod consumers;
mod deduplication;
mod large_messages;

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::Signal;
use tokio::io::AsyncWriteExt;

use crate::method;
use crate::rig::*;
use crate::support::wire::{BODY, frame, header_frame, publish_frames};

const SIZE: usize = 8000;
/// What a broker with a budget of 8 MiB may use in all.
const BOUND: u64 = 64 * MIB;

/// How many messages make a flood, which is well past the bound.
fn flood() -> u64 {
    sized(100, 1024) * MIB / SIZE as u64
}

async fn frugal_broker() -> Result<Process> {
    let broker = start_unsynced(&[("memory_budget", "8MiB")]).await?;
    declare(&broker.client().await?, "orders", NONE).await.map(|()| broker)
}

/// Waits until the number of ready messages in `queue` has stopped changing, and returns it.
async fn settled_depth(client: &Client, queue: &str) -> Result<u64> {
    let mut last = None;
    loop {
        tokio::time::sleep(Duration::from_millis(500)).await;
        let depth = client.depth(queue).await?;
        if last.replace(depth) == Some(depth) {
            return Ok(depth.into());
        }
    }
}

/// Writes `frames` over and over, reading nothing, until `total` bytes have gone or the broker stops reading.
async fn write_blindly(pipe: &mut Pipe, frames: &[u8], total: u64) -> u64 {
    let mut written = 0;
    while written < total
        && let Ok(Ok(())) = tokio::time::timeout(Duration::from_secs(2), pipe.wire.socket.write_all(frames)).await
    {
        written += frames.len() as u64;
    }
    written
}

#[tokio::test]
async fn consumers_that_never_read_or_never_ack_cost_bounded_memory() -> TestResult {
    let broker = frugal_broker().await?;
    Pipe::confirming(&broker.url()).await?.fill("orders", &[PERSISTENT, TRANSIENT], 0..flood(), SIZE).await?;
    let watch = async |name: &str, frames: &[u8], reads: bool| {
        memory_falls_under(&broker, BOUND * 3 / 4).await?;
        let before = broker.anonymous_memory()?;
        let bystander = Bystander::start(&broker).await?;
        let mut pipe = Pipe::open(&broker.url()).await?;
        pipe.push(frames);
        pipe.flush().await?;
        let mut received = 0;
        while reads && received < flood() {
            received += pipe.receive().await?.len() as u64;
        }
        let left = settled_depth(&broker.client().await?, "orders").await?;
        assert!(reads || left > flood() / 2, "{name} was sent all but {left} messages");
        let held =
            listed(&broker, "queues?columns=memory").await?.iter().filter_map(|queue| queue["memory"].as_u64()).max();
        assert!(held.is_some_and(|held| held < BOUND / 2), "for {name}, the queue holds {held:?} bytes");
        assert_memory(name, bystander.finish()?.saturating_sub(before), BOUND * 3 / 4);
        drop(pipe);
        let client = broker.client().await?;
        eventually(flood(), async || Ok(client.depth("orders").await?.into())).await
    };
    let consume = method!(1, Basic basic::Consume { queue: "orders".into() });
    let get = method!(1, Basic basic::Get { queue: "orders".into() });
    watch("a consumer that never reads", &consume, false).await?;
    watch("a client that gets and never reads", &get.repeat(20_000), false).await?;
    watch("a consumer that never acks", &consume, true).await?;
    Pipe::consuming(&broker.url(), "orders", 200).await?.expect(0..flood()).await
}

/// A broker whose queue `orders` has three times as many tiny messages as one connection may leave unacknowledged.
async fn broker_past_the_limit() -> Result<(Process, u64)> {
    let settings = [("memory_budget", "8MiB"), ("max_unacked_deliveries", "10000")];
    let broker = start_unsynced(sized(&settings[..], &settings[..1])).await?;
    let limit = sized(10_000, 500_000);
    declare(&broker.client().await?, "orders", NONE).await?;
    Pipe::confirming(&broker.url()).await?.fill("orders", &[PERSISTENT], 0..3 * limit, 20).await?;
    Ok((broker, limit))
}

/// Each unacknowledged delivery takes some memory, however small its message.
#[tokio::test]
async fn a_consumer_that_never_acks_gets_no_more_past_the_limit() -> TestResult {
    /// More than can be on their way to a connection when it reaches the limit.
    const IN_FLIGHT: u64 = 15_000;
    let (broker, limit) = broker_past_the_limit().await?;
    let bystander = Bystander::start(&broker).await?;
    let mut pipe = Pipe::consuming(&broker.url(), "orders", 0).await?;
    let mut received = 0;
    let mut last_tag = 0;
    while received < limit || received < 3 * limit - settled_depth(&broker.client().await?, "orders").await? {
        pipe.receive().await?.iter().for_each(|message| (received, last_tag) = (received + 1, message.tag));
        assert!(received < limit + IN_FLIGHT, "{received} deliveries are unacknowledged");
    }
    assert_memory("unacknowledged deliveries", bystander.finish()?, sized(BOUND / 2, 2 * BOUND));
    pipe.ack(last_tag, true);
    pipe.expect(received..3 * limit).await
}

#[tokio::test]
async fn a_get_is_refused_a_tenth_past_the_limit_on_unacknowledged_deliveries() -> TestResult {
    let (broker, limit) = broker_past_the_limit().await?;
    let mut wire = Wire::open(&broker.url()).await?;
    let gets = method!(1, Basic basic::Get { queue: "orders".into() }).repeat(100);
    for number in 0..limit + limit / 10 {
        if number % 100 == 0 {
            wire.write(&gets).await?;
        }
        wire.call(&[]).await.with_context(|| format!("after {number} gets"))?;
        wire.content().await?;
    }
    wire.closed(406, "too many unacknowledged deliveries").await?;
    let client = broker.client().await?;
    eventually(3 * limit, async || Ok(client.depth("orders").await?.into())).await
}

#[tokio::test]
async fn a_publisher_that_ignores_confirms_and_returns_costs_bounded_memory() -> TestResult {
    let broker = frugal_broker().await?;
    let bystander = Bystander::start(&broker).await?;
    let mut pipe = Pipe::confirming(&broker.url()).await?;
    let unroutable = [
        method!(1, Basic basic::Publish { routing_key: "nowhere".into(), mandatory: true }),
        header_frame(1, SIZE as u64, PERSISTENT),
        frame(BODY, 1, &[0; SIZE]),
        publish_frames(1, "orders", PERSISTENT, b"kept"),
    ];
    let total = flood() * SIZE as u64;
    let written = write_blindly(&mut pipe, &unroutable.concat().repeat(16), total).await;
    assert!(written < total, "all {} MiB were read", written / MIB);
    assert_memory("a publisher that never reads", bystander.finish()?, BOUND);
    Ok(())
}

#[tokio::test]
async fn a_transaction_that_is_never_committed_costs_bounded_memory() -> TestResult {
    let broker = frugal_broker().await?;
    let bystander = Bystander::start(&broker).await?;
    let mut pipe = Pipe::open(&broker.url()).await?;
    pipe.call(&method!(1, Tx tx::Select {})).await?;
    write_blindly(&mut pipe, &publish_frames(1, "orders", PERSISTENT, &[0; SIZE]), 2 * flood() * SIZE as u64).await;
    pipe.wire.closed(406, "commit sooner").await?;
    assert_memory("an open transaction", bystander.finish()?, BOUND);
    assert_eq!(broker.client().await?.depth("orders").await?, 0);
    Ok(())
}

/// A control group with a memory limit, inside the one that the tests run in.
struct Cap(PathBuf);

impl Cap {
    fn new(bytes: u64) -> Result<Self> {
        let groups = fs::read_to_string("/proc/self/cgroup")?;
        let own = |controller: &str| groups.lines().find_map(|line| Some(line.split_once(controller)?.1));
        let (parent, file) = match own(":memory:") {
            Some(path) => (format!("/sys/fs/cgroup/memory{path}"), "memory.limit_in_bytes"),
            None => (format!("/sys/fs/cgroup{}", own("::").context("no control group")?), "memory.max"),
        };
        let cap = Self(PathBuf::from(parent).join(unique("leveret")));
        fs::create_dir(&cap.0)?;
        fs::write(cap.0.join(file), bytes.to_string()).context("the memory controller is not delegated")?;
        Ok(cap)
    }

    #[allow(unsafe_code, reason = "the broker reads its limit as it starts")]
    fn confine(&self, command: &mut std::process::Command) -> TestResult {
        let members = File::options().write(true).open(self.0.join("cgroup.procs"))?;
        // SAFETY: between fork and exec this makes one write, and allocates nothing.
        unsafe { command.pre_exec(move || (&members).write_all(b"0")) };
        Ok(())
    }
}

impl Drop for Cap {
    fn drop(&mut self) {
        fs::remove_dir(&self.0).ok();
    }
}

#[tokio::test]
#[ignore = "needs root, to make a control group"]
async fn under_a_cap_of_256_mib_a_far_larger_backlog_fills_and_drains() -> TestResult {
    let cap = Cap::new(256 * MIB)?;
    let count = sized(600, 10 * 1024) * MIB / SIZE as u64;
    let mut broker = Process::start(&[]).await?;
    cap.confine(broker.command())?;
    declare(&broker.restart(Signal::TERM).await?, "orders", NONE).await?;
    let limit = listed(&broker, "nodes").await?[0]["mem_limit"].as_u64().context("no limit")?;
    assert!(limit < 256 * MIB, "the limit is {limit}");

    Pipe::confirming(&broker.url()).await?.fill("orders", &[PERSISTENT, TRANSIENT], 0..count, SIZE).await?;
    assert_memory("the full broker", broker.anonymous_memory()?, limit);
    Pipe::consuming(&broker.url(), "orders", 500).await?.expect(0..count).await?;
    assert!(!broker.log().contains("blocking publishers"), "{}", broker.log());
    Ok(())
}
