//! Random mixes of delays, skips, faults and crashes, against a model of what has to arrive when.

use std::collections::BTreeMap;

use super::*;

/// The ways in which a message is delayed. Each ends in the same queue.
struct Routes {
    last: String,
    delaying: String,
    /// Queues that dead-letter to one another and finally to `last`, each with the time from its start to that end.
    chain: Vec<(String, u64)>,
    retrying: String,
}

const RETRY_MS: u64 = 7 * MINUTE_MS;

async fn declare(client: &Client, random: &mut fastrand::Rng) -> Result<Routes> {
    let last = client.queue(NONE).await?;
    let delaying = client.exchange("direct", json!({ "x-delayed-exchange": true })).await?;
    let mut chain = vec![(last.clone(), 0)];
    for kind in ["classic", "quorum", "classic"] {
        let (next, rest) = &chain[chain.len() - 1];
        let ttl = random.u64(1..HOUR_MS);
        let queue =
            client.queue(merged(dead_letter_to(next), json!({ "x-queue-type": kind, "x-message-ttl": ttl }))).await?;
        chain.push((queue, rest + ttl));
    }
    for (queue, _) in &chain {
        client.bind(queue, &delaying, queue, NONE).await?;
    }
    let retrying = client.queue(json!({ "x-retry-delays": [RETRY_MS] })).await?;
    Ok(Routes { last, delaying, chain, retrying })
}

async fn run(seed: u64) -> TestResult {
    let random = &mut fastrand::Rng::with_seed(seed);
    let (broker, mut client) = frozen_with(&[("memory_budget", "64KiB")]).await?;
    let routes = declare(&client, random).await?;
    let mut now = 0;
    let mut due_by_body = BTreeMap::new();
    let mut retries_due = Vec::new();
    for number in 0..150 {
        let (queue, rest) = &routes.chain[random.usize(..routes.chain.len())];
        let delay = random.u64(1..2 * HOUR_MS);
        let body = format!("{number:02000}");
        let delayed = with_headers(json!({ "x-delay": delay }));
        match random.u8(..10) {
            0..4 => {
                client.publish(&routes.delaying, queue, &body, delayed).await?;
                due_by_body.insert(body, now + delay + rest);
            }
            4 => {
                broker.inject(Fault::nack().count(1)).await?;
                assert!(client.publish(&routes.delaying, queue, &body, delayed).await?.is_nack());
            }
            5 => {
                broker.inject(Fault::lose_confirm().count(1)).await?;
                assert!(client.publish(&routes.delaying, queue, &body, delayed).await.is_err());
                due_by_body.insert(body, now + delay + rest);
                client = connect(&broker).await?;
            }
            6 => {
                client.put(&routes.retrying, "r").await?;
                client.reject_next(&routes.retrying, true).await?;
                retries_due.push(now + RETRY_MS);
            }
            7 => {
                broker.crash().await?;
                client = connect(&broker).await?;
            }
            _ => {
                // Half of the skips end exactly on a deadline, or just short of it.
                let to_deadline = due_by_body.values().min().map(|due| due - now - random.u64(..2));
                let span = to_deadline.filter(|_| random.bool()).unwrap_or(delay);
                broker.advance(Duration::from_millis(span)).await?;
                now += span;
                let mut expected: Vec<_> = due_by_body.extract_if(.., |_, due| *due <= now).collect();
                expected.sort_by_key(|(_, due)| *due);
                let arrived = letters(&client.drain(&routes.last).await?);
                assert!(
                    arrived == String::from_iter(expected.into_iter().map(|(body, _)| body)),
                    "seed {seed}, step {number}"
                );
                let retried = retries_due.extract_if(.., |due| *due <= now).count();
                assert_eq!(client.drain(&routes.retrying).await?.len(), retried, "seed {seed}, step {number}");
            }
        }
    }
    Ok(())
}

#[tokio::test]
async fn everything_arrives_once_on_time_and_in_order_through_faults_and_crashes() -> TestResult {
    for seed in 0..5 {
        run(seed).await?;
    }
    Ok(())
}
