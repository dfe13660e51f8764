//! Messages whose queues take long to find.

use std::cell::Cell;

use anyhow::Result;
use serde_json::Value;

use crate::method;
use crate::rig::*;

/// A broker whose queue `target` is bound to `amq.fanout` with `count` selectors.
async fn broker_with_selectors(count: u64, selector: impl Fn(u64) -> String) -> Result<Process> {
    let broker = start_unsynced(&[]).await?;
    declare(&broker.client().await?, "target", NONE).await?;
    let bind = |number| {
        let arguments = table(&json!({ "x-filter-jms-selector": selector(number) }));
        method!(1, Queue queue::Bind { queue: "target".into(), exchange: "amq.fanout".into(), nowait: true, arguments: arguments })
    };
    Pipe::open(&broker.url()).await?.send_each(0..count, bind).await.map(|()| broker)
}

fn with_long_header() -> Vec<u8> {
    encode(&with_headers(json!({ "text": "a".repeat(100_000) })))
}

#[tokio::test]
async fn cc_keys_times_bindings_cost_little_memory_and_make_one_copy() -> TestResult {
    let broker = start_unsynced(&[]).await?;
    let bindings = sized(2000, 100_000);
    let mut pipe = Pipe::confirming(&broker.url()).await?;
    declare_fanout(&broker.url(), "behind", 1, NONE).await?;
    pipe.send_each(0..bindings, |number| {
        let source = "amq.fanout".into();
        let destination = "behind".into();
        let key = number.to_string().into();
        method!(1, Exchange exchange::Bind { source: source, destination: destination, routing_key: key, nowait: true })
    })
    .await?;
    let keys: Value = (0..10_000).map(|number| number.to_string()).collect();

    let bystander = Bystander::start(&broker).await?;
    let watch = MemoryWatch::start(&broker)?;
    pipe.publish("amq.fanout", "", &encode(&with_headers(json!({ "CC": keys }))), 0, 20);
    pipe.all_confirmed().await?;
    assert_memory("the route", watch.growth()?, 24 * MIB);
    bystander.finish()?;
    assert_eq!(Pipe::contents(&broker.url(), &member("behind", 0)).await?, [0]);
    Ok(())
}

#[tokio::test]
async fn many_headers_times_queues_that_read_them_do_not_disturb_the_bystander() -> TestResult {
    let broker = start_unsynced(&[]).await?;
    let count = sized(2000, 10_000);
    declare_fanout(&broker.url(), "wide", count, json!({ "x-message-deduplication": true })).await?;
    let mut consumers = Pipe::open(&broker.url()).await?;
    let filter = json!({ "x-filter-jms-selector": "wanted" });
    consumers
        .send_each(0..count, |number| {
            let queue = member("wide", number).into();
            let tag = number.to_string().into();
            method!(1, Basic basic::Consume { queue: queue, consumer_tag: tag, nowait: true, arguments: table(&filter) })
        })
        .await?;
    let many: Value = (0..4000).map(|number| (format!("h{number}"), true)).collect();
    let properties = encode(&with_headers(merged(many, json!({ "x-deduplication-header": "a" }))));

    let bystander = Bystander::start(&broker).await?;
    let mut pipe = Pipe::confirming(&broker.url()).await?;
    (0..2).for_each(|number| pipe.publish("wide", "", &properties, number, 20));
    pipe.publish("wide", "", &encode(&with_headers(json!({ "wanted": true }))), 2, 20);
    pipe.all_confirmed().await?;
    assert!(consumers.hold(count).await?.iter().all(|message| message.number == 2));
    assert_eq!(Metrics::of(&broker).await?.dropped("duplicate")?, count);
    bystander.finish().map(drop)
}

/// A declaration waits for the route, and every later publisher would wait behind the declaration.
#[tokio::test]
async fn a_costly_route_beside_declarations_does_not_disturb_the_bystander() -> TestResult {
    let broker = broker_with_selectors(sized(2000, 20_000), |number| format!("text LIKE '%b{number}%'")).await?;
    let client = broker.client().await?;
    let mut pipe = Pipe::confirming(&broker.url()).await?;
    let bystander = Bystander::start(&broker).await?;
    let is_routed = Cell::new(false);
    let before = cpu_time(broker.pid())?;
    pipe.publish("amq.fanout", "", &with_long_header(), 0, 20);
    let routing = async { pipe.all_confirmed().await.map(|()| is_routed.set(true)) };
    let declaring = async {
        while !is_routed.get() {
            client.queue(NONE).await?;
        }
        Ok(())
    };
    tokio::try_join!(routing, declaring)?;
    bystander.finish_within((cpu_time(broker.pid())? - before) / 3).map(drop)
}

#[tokio::test]
async fn a_route_past_the_limit_is_refused_and_reaches_no_queue() -> TestResult {
    // A selector counts by its length, and each of these accepts the message at its first term.
    let broker = broker_with_selectors(400, |number| format!("TRUE OR other = '{number:04000}'")).await?;
    let bystander = Bystander::start(&broker).await?;
    let mut pipe = Pipe::confirming(&broker.url()).await?;
    pipe.publish("amq.fanout", "", PERSISTENT, 0, 20);
    pipe.all_confirmed().await?;
    pipe.publish("amq.fanout", "", &with_long_header(), 1, 20);
    let refusal = pipe.all_confirmed().await.expect_err("it was confirmed").to_string();
    assert!(refusal.starts_with("closed with 406") && refusal.contains("routing takes too long"), "{refusal}");
    bystander.finish()?;
    assert_eq!(Pipe::contents(&broker.url(), "target").await?, [0]);
    Ok(())
}
