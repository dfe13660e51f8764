//! A crash marks as `redelivered` what may have been seen. A clean stop keeps the marks that there are, and adds none.

use anyhow::Result;
use rustix::process::Signal;

use crate::method;
use crate::rig::*;

const COUNT: u64 = 400;
const DELIVERED: u16 = 150;
const QUEUES: [&str; 2] = ["classic", "quorum"];

async fn broker_with_paged_backlogs() -> Result<Process> {
    let broker = Process::start(&[("memory_budget", "256KiB")]).await?;
    for queue in QUEUES {
        declare(&broker.client().await?, queue, json!({ "x-queue-type": queue })).await?;
        Pipe::confirming(&broker.url()).await?.fill(queue, &[PERSISTENT], 0..COUNT, 16_000).await?;
    }
    Ok(broker)
}

/// Stops the broker twice, so that the marks pass through a run that delivers nothing.
async fn assert_marked_after_clean_stops(broker: &mut Process, marked: u64, count: u64) -> TestResult {
    broker.restart(Signal::TERM).await?;
    broker.restart(Signal::TERM).await?;
    for queue in QUEUES {
        let messages = Pipe::consuming(&broker.url(), queue, 0).await?.hold(count).await?;
        let mut found: Vec<_> = messages.iter().filter(|each| each.redelivered).map(|each| each.number).collect();
        found.sort_unstable();
        assert_eq!(found, Vec::from_iter(0..marked), "{queue}");
    }
    Ok(())
}

#[tokio::test]
async fn deliveries_that_a_stop_cuts_off_are_marked() -> TestResult {
    let mut broker = broker_with_paged_backlogs().await?;
    let mut consumers = Vec::new();
    for queue in QUEUES {
        let mut consumer = Pipe::consuming(&broker.url(), queue, DELIVERED).await?;
        consumer.hold(DELIVERED.into()).await?;
        consumers.push(consumer);
    }
    assert_marked_after_clean_stops(&mut broker, DELIVERED.into(), COUNT).await
}

#[tokio::test]
async fn deliveries_that_are_requeued_just_before_a_stop_are_marked() -> TestResult {
    let mut broker = broker_with_paged_backlogs().await?;
    let mut consumers = Vec::new();
    for queue in QUEUES {
        let mut consumer = Pipe::consuming(&broker.url(), queue, DELIVERED).await?;
        consumer.hold(DELIVERED.into()).await?;
        consumer.call(&method!(1, Basic basic::Cancel { consumer_tag: "c".into() })).await?;
        consumers.push(consumer);
    }
    for consumer in &mut consumers {
        consumer.push(&method!(1, Basic basic::Nack { multiple: true, requeue: true }));
        consumer.round_trip().await?;
    }
    assert_marked_after_clean_stops(&mut broker, DELIVERED.into(), COUNT).await
}

#[tokio::test]
async fn a_crash_does_not_mark_a_backlog_that_nobody_has_taken_from() -> TestResult {
    let mut broker = broker_with_paged_backlogs().await?;
    broker.crash().await?;
    assert_marked_after_clean_stops(&mut broker, 0, COUNT).await
}

#[tokio::test]
async fn what_a_crash_has_marked_stays_marked_and_later_messages_are_not() -> TestResult {
    let mut broker = broker_with_paged_backlogs().await?;
    let mut consumers = Vec::new();
    for queue in QUEUES {
        let mut consumer = Pipe::consuming(&broker.url(), queue, 0).await?;
        consumer.hold(COUNT).await?;
        consumers.push(consumer);
    }
    broker.crash().await?;
    for queue in QUEUES {
        Pipe::confirming(&broker.url()).await?.fill(queue, &[PERSISTENT], COUNT..COUNT + 10, 20).await?;
    }
    assert_marked_after_clean_stops(&mut broker, COUNT, COUNT + 10).await
}
