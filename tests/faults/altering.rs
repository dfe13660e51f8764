//! Altering a long queue that is in use, with a kill in the middle.

use std::cell::Cell;

use anyhow::{Result, ensure};
use reqwest::Method;
use rustix::process::Signal;
use serde_json::Value;

use crate::rig::*;

const QUEUE: &str = "orders";
const SIZE: usize = 40;

fn arguments(number: u64) -> Value {
    let kinds = [
        json!({ "x-queue-type": "classic" }),
        json!({ "x-queue-type": "quorum", "x-ack-timeout": HOUR_MS }),
        json!({ "x-queue-type": "classic", "x-max-priority": 5, "x-single-active-consumer": true }),
    ];
    merged(kinds[number as usize % kinds.len()].clone(), json!({ "x-max-length": 1_000_000_000 + number }))
}

/// Counts in `confirmed` the messages that it adds after that many.
async fn keep_publishing(url: &str, confirmed: &Cell<u64>) -> TestResult {
    let mut publisher = Pipe::confirming(url).await?;
    loop {
        let next = confirmed.get();
        publisher.fill(QUEUE, &[PERSISTENT], next..next + 200, SIZE).await?;
        confirmed.set(next + 200);
    }
}

/// Takes the messages in order. `acked` counts them, and is raised before the acks are sent.
async fn keep_consuming(url: &str, acked: &Cell<u64>) -> TestResult {
    let mut consumer = Pipe::consuming(url, QUEUE, 100).await?;
    loop {
        for received in consumer.receive().await? {
            assert_eq!(received.number, acked.replace(acked.get() + 1));
            consumer.ack(received.tag, false);
        }
        consumer.round_trip().await?;
    }
}

async fn alter(broker: &Process, number: u64) -> Result<String> {
    let body = json!({ "arguments": arguments(number) });
    request(broker, Method::PATCH, &format!("/api/queues/%2F/{QUEUE}"), Some(body)).await
}

#[tokio::test]
async fn altering_a_long_queue_under_load_with_a_kill_in_the_middle_loses_and_reorders_nothing() -> TestResult {
    let backlog = sized(30_000, 1_000_000);
    let mut random = seeded();
    for _ in 0..sized(1, 10) {
        let mut broker = Process::start(&[("max_unacked_deliveries", "10000000")]).await?;
        let url = broker.url();
        declare(&broker.client().await?, QUEUE, arguments(0)).await?;
        Pipe::confirming(&url).await?.fill(QUEUE, &[PERSISTENT], 0..backlog, SIZE).await?;

        let (confirmed, acked) = (Cell::new(backlog), Cell::new(0));
        let last = random.u64(3..9);
        let operate = async {
            let mut took = Default::default();
            for number in 1..last {
                let began = std::time::Instant::now();
                alter(&broker, number).await?;
                took = began.elapsed();
            }
            tokio::time::timeout(took.mul_f64(random.f64()), alter(&broker, last)).await.ok();
            broker.signal(Signal::KILL)
        };
        tokio::select! {
            biased;
            operated = operate => operated?,
            ended = keep_publishing(&url, &confirmed) => ended?,
            ended = keep_consuming(&url, &acked) => ended?,
        }
        ensure!(confirmed.get() > backlog && acked.get() > 0, "there was no load");
        broker.exit().await?;
        broker.resume().await?;

        let found = &listed(&broker, "queues").await?[0]["arguments"];
        assert!([arguments(last - 1), arguments(last)].contains(found), "{found} after {last} alterations");
        let numbers = Pipe::contents(&broker.url(), QUEUE).await?;
        let kept = numbers[0]..numbers[0] + numbers.len() as u64;
        assert!(numbers.into_iter().eq(kept.clone()), "the messages are out of order");
        assert!(kept.start <= acked.get() && kept.end >= confirmed.get(), "{kept:?}, {acked:?}, {confirmed:?}");
        println!("{} messages after {last} alterations", kept.end - kept.start);
    }
    Ok(())
}
