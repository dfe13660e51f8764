//! Connections that vanish, names that are fought over, and running out of descriptors.

use std::cell::Cell;

use anyhow::Result;
use fastrand::Rng;
use futures::future::try_join_all;
use rustix::process::Resource;

use crate::method;
use crate::rig::*;
use crate::support::wire::{publish_frames, usual_tuning};

const NAMES: [&str; 3] = ["raced-0", "raced-1", "raced-2"];
const AT_ONCE: u64 = 8;

fn descriptors(broker: &Process) -> Result<usize> {
    Ok(std::fs::read_dir(format!("/proc/{}/fd", broker.pid()))?.count())
}

/// Gets as far as chance has it, and goes without a word.
async fn vanish(url: &str, random: &mut Rng) -> TestResult {
    let stage = random.u8(..8);
    let mut wire = if stage < 2 { Wire::connect(url).await? } else { Wire::open(url).await? };
    let raced = NAMES[random.usize(..NAMES.len())];
    let own = format!("own-{}", random.u64(..));
    let queue = || if stage == 2 { raced.into() } else { own.as_str().into() };
    let consume = method!(1, Basic basic::Consume { queue: queue(), nowait: stage > 3 });
    if stage == 1 {
        wire.tune(usual_tuning()).await?;
    } else if stage == 3 {
        wire.call(&method!(1, Queue queue::Declare { queue: queue(), durable: true, auto_delete: true })).await?;
        wire.call(&consume).await?;
    } else if stage > 1 {
        wire.write(&[method!(1, Queue queue::Declare { queue: queue(), exclusive: true }), consume].concat()).await?;
    }
    if stage > 1 {
        let frames = [
            method!(1, Queue queue::Bind { queue: queue(), exchange: "amq.topic".into(), routing_key: own.as_str().into() }),
            publish_frames(1, &own, PERSISTENT, &[0; 6000]),
            method!(1, Queue queue::Bind { queue: queue(), exchange: raced.into() }),
            publish_frames(1, &own, PERSISTENT, &[0; 6000]),
        ]
        .concat();
        wire.write(&frames[..random.usize(..=frames.len())]).await?;
    }
    if random.u8(..4) > 0 {
        socket2::SockRef::from(&wire.socket).set_linger(Some(std::time::Duration::ZERO))?;
    }
    Ok(())
}

/// Declares, binds and deletes the same few names until `done`. Losing a race closes its channel.
async fn race(url: &str, mut random: Rng, done: &Cell<bool>) -> TestResult {
    let mut pipe = Pipe::open(url).await?;
    while !done.get() {
        let [one, other] = [(); 2].map(|()| NAMES[random.usize(..NAMES.len())]);
        let request = match random.u8(..8) {
            0 | 1 => method!(1, Queue queue::Declare { queue: one.into(), durable: true }),
            2 => method!(1, Exchange exchange::Declare { exchange: one.into(), kind: "topic".into(), durable: true }),
            3 | 4 => method!(1, Queue queue::Bind { queue: one.into(), exchange: other.into() }),
            5 => method!(1, Exchange exchange::Bind { source: one.into(), destination: other.into() }),
            6 => method!(1, Queue queue::Delete { queue: one.into() }),
            _ => method!(1, Exchange exchange::Delete { exchange: one.into() }),
        };
        if let Err(error) = pipe.call(&request).await {
            assert!(
                ["closed with 404", "closed with 405"].iter().any(|code| error.to_string().starts_with(code)),
                "{error}"
            );
            pipe.call(&[method!(1, Channel channel::CloseOk {}), method!(1, Channel channel::Open {})].concat())
                .await?;
        }
    }
    Ok(())
}

async fn churn(broker: &Process, random: &mut Rng, count: u64) -> TestResult {
    let url = &broker.url();
    let done = Cell::new(false);
    let racers: Vec<_> = (0..3).map(|_| race(url, random.fork(), &done)).collect();
    let vanishers = (0..AT_ONCE).map(|_| random.fork()).map(async |mut random| {
        for _ in 0..count / AT_ONCE {
            vanish(url, &mut random).await?;
        }
        TestResult::Ok(())
    });
    let vanishing = async { try_join_all(vanishers).await.map(|_| done.set(true)) };
    tokio::try_join!(try_join_all(racers), vanishing).map(drop)
}

async fn assert_nothing_is_left(broker: &Process) -> TestResult {
    for list in ["connections", "channels", "consumers", "queues", "bindings"] {
        eventually(Vec::new(), async || listed(broker, list).await).await?;
    }
    Ok(())
}

#[tokio::test]
async fn connections_that_vanish_amid_races_leave_nothing_behind() -> TestResult {
    let mut random = seeded();
    let mut broker = start_unsynced(&[]).await?;
    broker.ready().await?;
    let count = sized(1000, 100_000);
    let idle_descriptors = descriptors(&broker)?;
    let mut warm = 0;
    // The first tenth brings the allocator's and the tables' capacity to where it stays.
    for count in [count / 10, count] {
        let bystander = Bystander::start(&broker).await?;
        churn(&broker, &mut random, count).await?;
        bystander.finish()?;
        eventually(0, async || Ok(listed(&broker, "connections").await?.len())).await?;
        let mut pipe = Pipe::open(&broker.url()).await?;
        for name in NAMES {
            pipe.call(&method!(1, Queue queue::Delete { queue: name.into() })).await?;
            pipe.call(&method!(1, Exchange exchange::Delete { exchange: name.into() })).await?;
        }
        drop(pipe);
        assert_nothing_is_left(&broker).await?;
        eventually(0, async || Ok(descriptors(&broker)?.saturating_sub(idle_descriptors))).await?;
        if warm == 0 {
            warm = broker.anonymous_memory()?;
        }
    }
    memory_falls_under(&broker, warm + sized(6, 4) * MIB).await?;
    broker.crash().await?.disconnect().await?;
    assert_nothing_is_left(&broker).await
}

#[tokio::test]
async fn running_out_of_descriptors_refuses_new_connections_and_harms_no_old_one() -> TestResult {
    let broker = start_unsynced(&[("memory_budget", "256KiB")]).await?;
    declare(&broker.client().await?, "orders", NONE).await?;
    let bystander = Bystander::start(&broker).await?;
    let mut old = Pipe::confirming(&broker.url()).await?;
    limit(&broker, Resource::Nofile, Some(128))?;
    let mut admitted = Vec::new();
    let refusal = loop {
        match Wire::open(&broker.url()).await {
            Ok(wire) => admitted.push(wire),
            Err(refusal) => break refusal,
        }
    };
    assert!(admitted.len() > 50 && !refusal.to_string().contains("gave up"), "after {}: {refusal}", admitted.len());

    // This backlog makes the broker open a file.
    old.fill("orders", &[TRANSIENT], 0..2000, 8000).await?;
    old.consume("orders", 100).await?;
    old.expect(0..2000).await?;
    drop(admitted);
    eventually(true, async || Ok(Wire::open(&broker.url()).await.is_ok())).await?;
    assert!(!broker.log().contains("ERROR"), "{}", broker.log());
    bystander.finish().map(drop)
}
