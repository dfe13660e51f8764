//! A transaction times its fan-out.

use std::time::Instant;

use anyhow::Result;
use rustix::process::Signal;

use crate::method;
use crate::rig::*;

async fn transactional(broker: &Process) -> Result<Pipe> {
    let mut pipe = Pipe::open(&broker.url()).await?;
    pipe.call(&method!(1, Tx tx::Select {})).await.map(|()| pipe)
}

async fn commit(pipe: &mut Pipe, count: u64, size: usize) -> TestResult {
    (0..count).for_each(|number| pipe.publish("wide", "", PERSISTENT, number, size));
    pipe.call(&method!(1, Tx tx::Commit {})).await
}

/// Waits until the queues together hold this many ready messages.
async fn all_queues_hold(broker: &Process, count: u64) -> TestResult {
    eventually(count, async || Metrics::of(broker).await?.count("rabbitmq_queue_messages_ready ")).await
}

#[tokio::test]
async fn a_transaction_stores_each_payload_once_for_all_its_queues_and_restarts_whole() -> TestResult {
    const QUEUES: u64 = 72;
    const SIZE: usize = 15_000;
    let mut broker = Process::start(&[]).await?;
    let count = sized(400, 4000);
    let payloads = count * SIZE as u64;
    declare_fanout(&broker.url(), "wide", QUEUES, NONE).await?;
    kill_unfolded(&mut broker, async |broker| commit(&mut transactional(broker).await?, count, SIZE).await).await?;
    let journal = file_size(&broker, "journal.0") + file_size(&broker, "journal.1");
    assert!((payloads..2 * payloads).contains(&journal), "the journal took {journal} bytes for {payloads}");

    broker.resume().await?;
    broker.restart(Signal::TERM).await?;
    let tables = file_size(&broker, "tables.mdb");
    assert!((payloads..2 * payloads).contains(&tables), "the tables took {tables} bytes for {payloads}");
    all_queues_hold(&broker, QUEUES * count).await?;
    for number in [0, QUEUES / 2, QUEUES - 1] {
        Pipe::consuming(&broker.url(), &member("wide", number), 100).await?.expect(0..count).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_transaction_past_the_limit_is_refused_with_nothing_changed() -> TestResult {
    let mut broker = Process::start(&[]).await?;
    declare_fanout(&broker.url(), "wide", 200, NONE).await?;
    declare(&broker.client().await?, "input", NONE).await?;
    Pipe::confirming(&broker.url()).await?.fill("input", &[PERSISTENT], 0..1, 20).await?;
    let mut pipe = transactional(&broker).await?;
    pipe.consume("input", 1).await?;
    let tag = pipe.hold(1).await?[0].tag;

    pipe.ack(tag, false);
    let refusal = commit(&mut pipe, 3000, 20).await.expect_err("600,000 copies were committed").to_string();
    assert!(refusal.starts_with("closed with 406") && refusal.contains("too large for one commit"), "{refusal}");
    all_queues_hold(&broker, 1).await?;
    broker.client().await?.sync().await?;

    broker.crash().await?;
    // The second is the message that waited for the sync.
    all_queues_hold(&broker, 2).await?;
    assert_eq!(Pipe::contents(&broker.url(), "input").await?, [0]);
    commit(&mut transactional(&broker).await?, 10, 20).await?;
    Pipe::consuming(&broker.url(), &member("wide", 199), 100).await?.expect(0..10).await
}

#[tokio::test]
async fn a_transaction_that_commits_too_many_bytes_of_half_messages_is_refused() -> TestResult {
    const COUNT: u64 = 130;
    let broker = start_unsynced(&[]).await?;
    let client = broker.client().await?;
    let queue = client.queue(NONE).await?;
    let checks = json!({ "x-transaction-check-queue": "checks", "x-transaction-timeout": 3_600_000 });
    let exchange = client.exchange("fanout", checks).await?;
    client.bind(&queue, &exchange, "", NONE).await?;
    let instruct = |pipe: &mut Pipe, verb: &str, number: u64, size| {
        let headers = json!({ "x-transaction": verb, "x-transaction-id": number.to_string() });
        pipe.publish(&exchange, "", &encode(&with_headers(headers)), number, size);
    };
    let mut publisher = Pipe::confirming(&broker.url()).await?;
    for number in 0..COUNT {
        instruct(&mut publisher, "prepare", number, MIB as usize);
        publisher.all_confirmed().await?;
    }
    let mut pipe = transactional(&broker).await?;
    (0..COUNT).for_each(|number| instruct(&mut pipe, "commit", number, 20));
    let refusal = commit(&mut pipe, 0, 0).await.expect_err("it was committed").to_string();
    assert!(refusal.starts_with("closed with 406") && refusal.contains("too large for one commit"), "{refusal}");
    assert_eq!(client.depth(&queue).await?, 0);

    (0..COUNT).for_each(|number| instruct(&mut publisher, "commit", number, 20));
    publisher.all_confirmed().await?;
    Pipe::consuming(&broker.url(), &queue, 10).await?.expect(0..COUNT).await
}

#[tokio::test]
async fn the_longest_hold_of_the_gate_rises_with_a_large_transaction() -> TestResult {
    let started = Instant::now();
    let broker = Process::start(&[]).await?;
    let longest_hold = async || Metrics::of(&broker).await?.sum("leveret_gate_longest_hold_seconds ");
    declare_fanout(&broker.url(), "wide", 10, NONE).await?;
    let before = longest_hold().await?;
    let mut pipe = transactional(&broker).await?;
    // On a busy machine a small change can hold the gate for long too, and then only a larger one holds it longer.
    for count in [2500, 10_000, 40_000] {
        commit(&mut pipe, count, 20).await?;
        let after = longest_hold().await?;
        assert!((before..started.elapsed().as_secs_f64()).contains(&after), "it went from {before} s to {after} s");
        if after > before {
            return Ok(());
        }
    }
    panic!("it stayed at {before} s");
}
