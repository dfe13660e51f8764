//! `kill -9` at random moments under mixed load.

mod ledger;
mod load;
mod redelivery;
mod settlements;

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use fastrand::Rng;
use futures::FutureExt;
use futures::future::{LocalBoxFuture, join_all, select_all, try_join_all};
use rustix::process::Signal;

use crate::rig::*;
use load::{Declarations, Entry, Flow, TRANSACTION_SIZE};

/// Every queue is drained and accounted for after this many rounds.
const ROUNDS_PER_AUDIT: usize = 25;
/// Only audits read these, so they hold nothing but what was committed.
const UNREAD: [&str; 2] = ["left", "right"];

struct Load {
    flows: Vec<Flow>,
    declarations: Declarations,
}

impl Load {
    async fn declare(client: &Client) -> Result<Self> {
        let quorum = json!({ "x-queue-type": "quorum", "x-delivery-limit": 1000 });
        let expiring = merged(dead_letter_to("expired"), json!({ "x-message-ttl": 10 }));
        let fan = [("classic", NONE), ("quorum", quorum), ("left", NONE), ("right", NONE)];
        let dying = [("expiring", expiring), ("rejecting", dead_letter_to("rejected"))];
        let flows = [
            Flow::declare(client, "fan-out", Entry::Confirmed, &fan, &["classic", "quorum", "left", "right"]).await?,
            Flow::declare(client, "tx", Entry::Transaction, &[("tx-a", NONE), ("tx-b", NONE)], &["tx-a", "tx-b"])
                .await?,
            Flow::declare(client, "dying", Entry::Confirmed, &dying, &["expired", "rejected"]).await?,
            Flow::declare(
                client,
                "passing",
                Entry::Confirmed,
                &[("relaying", NONE), ("moving", NONE)],
                &["relayed", "moved"],
            )
            .await?,
            Flow::declare(client, "half", Entry::Half, &[("committed", NONE)], &["committed"]).await?,
            Flow::declare(client, "delayed", Entry::Delayed, &[("due", NONE)], &["due"]).await?,
        ];
        Ok(Self { flows: flows.into(), declarations: Declarations::default() })
    }

    /// Runs the clients, and sends `signal` after `time`. They read on to the end of what the broker sent.
    /// In most rounds the time counts from when every flow is moving, however slow the machine is.
    async fn round(&self, broker: &Process, random: &mut Rng, time: Duration, signal: Signal) -> TestResult {
        let url = broker.url();
        let signalled = Cell::new(false);
        let mut clients = carriers(broker, &url);
        clients.push(self.declarations.change(&url, random.fork()).boxed_local());
        for flow in &self.flows {
            clients.push(flow.publish(&url, random.fork(), usize::MAX).boxed_local());
            for (outlet, (queue, _)) in flow.outlets.iter().enumerate() {
                if !UNREAD.contains(queue) && random.u8(..4) > 0 {
                    clients.push(flow.consume(&url, outlet, random.fork(), None).boxed_local());
                }
            }
        }
        let clients =
            clients.into_iter().map(|client| client.map(|ended| if signalled.get() { Ok(()) } else { ended }));
        let promises = || self.flows.iter().map(|flow| flow.sent.borrow().promised.len());
        let before = promises().collect::<Vec<_>>();
        let waits = random.u8(..5) > 0;
        let (ends, sent) = tokio::join!(join_all(clients), async {
            let is_moving = async || Ok(!waits || promises().zip(&before).all(|(now, before)| now > *before));
            let moved = eventually(true, is_moving).await.context("a flow got no confirm");
            tokio::time::sleep(time).await;
            signalled.set(true);
            broker.signal(signal).and(moved)
        });
        ends.into_iter().chain([sent]).collect::<TestResult>().context("a client failed before the signal")
    }

    /// Sends a last batch down each flow, consumes up to it, and checks that nothing is missing.
    async fn audit(&self, broker: &Process, random: &mut Rng) -> TestResult {
        let url = broker.url();
        let mut consumers = Vec::new();
        for flow in &self.flows {
            flow.publish(&url, random.fork(), 1).await?;
            let last = flow.sent.borrow().promised.last().copied();
            consumers.extend((0..flow.outlets.len()).map(|outlet| flow.consume(&url, outlet, random.fork(), last)));
        }
        tokio::select! {
            drained = try_join_all(consumers) => drop(drained?),
            (ended, ..) = select_all(carriers(broker, &url)) => bail!("a client failed: {ended:?}"),
        }
        let mut delivered = std::collections::BTreeMap::new();
        for flow in &self.flows {
            for (queue, seen) in &flow.outlets {
                seen.borrow().assert_nothing_lost(queue, &flow.sent.borrow());
                delivered.insert(*queue, seen.borrow());
            }
            flow.sent.borrow_mut().promised.clear();
        }
        let of = |queue| &delivered[queue].delivered;
        assert!(of("left") == of("right"), "a fan-out reached one queue and not another");
        assert!(of("tx-a") == of("tx-b"), "a transaction reached one queue and not another");
        let whole = |number: &u64| {
            (0..TRANSACTION_SIZE).all(|part| of("tx-a").contains(&(number - number % TRANSACTION_SIZE + part)))
        };
        assert!(of("tx-a").iter().all(whole), "a transaction was torn");
        Ok(())
    }
}

/// The clients that take messages from one queue to another.
fn carriers<'a>(broker: &'a Process, url: &'a str) -> Vec<LocalBoxFuture<'a, TestResult>> {
    vec![
        load::reject(url, "rejecting").boxed_local(),
        load::relay(url, "relaying", "relayed").boxed_local(),
        load::move_messages(broker, "moving", "moved").boxed_local(),
    ]
}

#[tokio::test]
async fn nothing_confirmed_is_lost_altered_reordered_or_torn_by_kills_under_load() -> TestResult {
    let mut random = seeded();
    let mut broker = Process::start(&[("memory_budget", "1MiB")]).await?;
    let load = Load::declare(&broker.client().await?).await?;
    let mut kills = 0;
    let mut start_up = Duration::ZERO;
    for round in 1.. {
        // A long round lets the journal be folded.
        let millis = if random.u8(..8) == 0 { random.u64(400..800) } else { random.u64(..sized(200, 80)) };
        let signal = if random.u8(..15) == 0 { Signal::TERM } else { Signal::KILL };
        load.round(&broker, &mut random, Duration::from_millis(millis), signal).await?;
        broker.exit().await?;
        kills += u32::from(signal == Signal::KILL);
        while random.u8(..4) == 0 {
            broker.launch()?;
            tokio::time::sleep(start_up.mul_f64(random.f64())).await;
            broker.stop(Signal::KILL).await?;
            kills += 1;
        }
        assert!(!broker.log().contains("ERROR"), "{}", broker.log());

        let launched = Instant::now();
        broker.launch()?;
        broker.ready().await?;
        start_up = launched.elapsed();
        load.declarations.assert_held(&broker).await?;
        let finished = kills >= sized(25, 1000);
        if finished || round % ROUNDS_PER_AUDIT == 0 {
            load.audit(&broker, &mut random).await.with_context(|| format!("in the audit after {kills} kills"))?;
            assert!(!broker.log().contains("ERROR"), "{}", broker.log());
            broker.stop(Signal::KILL).await?;
            run(&mut tool("check", &broker.data_dir()))?;
            if finished {
                break;
            }
            broker.resume().await?;
        }
    }
    for flow in &load.flows {
        let repeats: u64 = flow.outlets.iter().map(|(_, seen)| seen.borrow().repeats).sum();
        println!("{}: {} sent, {repeats} repeats, through {kills} kills", flow.name, flow.sent.borrow().end);
    }
    Ok(())
}
