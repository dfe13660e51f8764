//! What survives a clean stop and `kill -9`.

use std::cell::Cell;
use std::time::Duration;

use lapin::options::*;
use rustix::process::Signal;

use crate::streams::from;
use crate::support::*;
use crate::transactions::transactional;

const STOPS: [Signal; 2] = [Signal::TERM, Signal::KILL];

#[tokio::test]
async fn what_is_durable_survives_and_what_is_transient_does_not() -> TestResult {
    for stop in STOPS {
        let mut broker = Process::start(&[]).await?;
        let client = broker.client().await?;
        let (outer, inner) = (client.exchange("topic", NONE).await?, client.exchange("headers", NONE).await?);
        let (durable, transient) = (client.queue(NONE).await?, client.queue_with(Default::default(), NONE).await?);
        let exclusive = QueueDeclareOptions { exclusive: true, ..QueueDeclareOptions::durable() };
        let exclusive = client.queue_with(exclusive, NONE).await?;
        client.declare_exchange("transient", "fanout", Default::default(), NONE).await?;
        client.bind_exchange(&inner, &outer, "a.*").await?;
        client.bind(&durable, &inner, "", json!({ "colour": "red" })).await?;
        client.bind(&durable, "amq.direct", "k", NONE).await?;
        client.bind(&durable, "transient", "", NONE).await?;
        client.bind(&transient, "amq.fanout", "", NONE).await?;
        client.put(&durable, "a").await?;
        client.put_with(&durable, "x", Default::default()).await?;
        client.put(&durable, "b").await?;

        let client = broker.restart(stop).await?;
        assert!(!client.has_queue(&transient).await? && !client.has_queue(&exclusive).await?);
        assert!(!client.has_exchange("transient").await? && !client.send("amq.fanout", "", "x").await?);
        client.publish(&outer, "a.b", "c", with_headers(json!({ "colour": "red" }))).await?;
        client.publish(&outer, "a.b", "x", with_headers(json!({ "colour": "blue" }))).await?;
        client.send("amq.direct", "k", "d").await?;
        assert_eq!(client.contents(&durable).await?, "abcd");
    }
    Ok(())
}

#[tokio::test]
async fn deletes_unbinds_and_purges_survive() -> TestResult {
    for stop in STOPS {
        let mut broker = Process::start(&[]).await?;
        let client = broker.client().await?;
        let (exchange, deleted) = (client.exchange("fanout", NONE).await?, client.queue(NONE).await?);
        let (purged, reborn) = (client.bound("amq.direct", "k").await?, client.bound("amq.fanout", "").await?);
        client.put(&purged, "xy").await?;
        client.put(&reborn, "xy").await?;

        let client = broker.restart(stop).await?;
        client.exchange_delete(exchange.as_str().into(), Default::default()).await?;
        client.delete(&deleted).await?;
        client.delete(&reborn).await?;
        client.declare(&reborn, QueueDeclareOptions::durable(), NONE).await?;
        client.put(&reborn, "a").await?;
        client.unbind(&purged, "amq.direct", "k", NONE).await?;
        client.purge(&purged).await?;

        let client = broker.restart(stop).await?;
        assert!(!client.has_exchange(&exchange).await? && !client.has_queue(&deleted).await?);
        assert!(!client.send("amq.direct", "k", "x").await? && !client.send("amq.fanout", "", "x").await?);
        assert_eq!([client.contents(&purged).await?, client.contents(&reborn).await?], ["", "a"]);
    }
    Ok(())
}

#[tokio::test]
async fn acknowledged_messages_stay_gone_and_delivered_ones_return_flagged() -> TestResult {
    // After a crash the broker cannot know that "e" was never delivered.
    for (stop, flags) in [(Signal::TERM, [true, true, false]), (Signal::KILL, [true; 3])] {
        let mut broker = Process::start(&[]).await?;
        let client = broker.client().await?;
        let queue = client.queue(NONE).await?;
        client.put(&queue, "abcde").await?;
        client.get(&queue).await?;
        client.get(&queue).await?.ack(Default::default()).await?;
        client.basic_get(queue.as_str().into(), BasicGetOptions { no_ack: true }).await?;
        client.get(&queue).await?;
        client.sync().await?;

        let messages = broker.restart(stop).await?.drain(&queue).await?;
        assert_eq!(letters(&messages), "ade");
        assert_eq!(messages.iter().map(|message| message.redelivered).collect::<Vec<_>>(), flags);
    }
    Ok(())
}

#[tokio::test]
async fn a_crash_in_mid_flow_loses_no_confirmed_message_and_splits_no_fan_out() -> TestResult {
    let mut broker = Process::start(&[]).await?;
    let client = broker.client().await?;
    let (first, second) = (client.queue(NONE).await?, client.queue(json!({ "x-queue-type": "quorum" })).await?);
    let confirmed = Cell::new(0);
    let publishing = async {
        let both = with_headers(json!({ "CC": [second] }));
        while client.fill(&first, confirmed.get()..confirmed.get() + 50, both.clone()).await.is_ok() {
            confirmed.set(confirmed.get() + 50);
        }
    };
    let crashing = async {
        eventually(true, async || Ok(confirmed.get() >= 500)).await?;
        broker.crash().await
    };
    let client = tokio::join!(publishing, crashing).1?;

    let kept = client.depth(&first).await?;
    assert!(kept >= confirmed.get());
    for queue in [&first, &second] {
        assert_eq!(client.depth(queue).await?, kept);
        assert!(client.numbers(queue, kept as usize, NONE).await?.into_iter().eq(0..kept));
    }
    Ok(())
}

#[tokio::test]
async fn a_crash_leaves_each_dead_letter_in_exactly_one_queue() -> TestResult {
    let mut broker = Process::start(&[]).await?;
    let client = broker.client().await?;
    let dead = client.queue(NONE).await?;
    let queue = client.queue(dead_letter_to(&dead)).await?;
    client.fill(&queue, 0..600, persistent()).await?;
    let mut inbox = client.consume(&queue, NONE).await?;
    for number in 0..400 {
        inbox.next().await?.reject(BasicRejectOptions { requeue: false }).await?;
        if number == 100 {
            client.sync().await?;
        }
    }

    let client = broker.crash().await?;
    let moved = client.depth(&dead).await?;
    assert!(moved > 100 && client.depth(&queue).await? == 600 - moved);
    assert!(client.numbers(&dead, moved as usize, NONE).await?.into_iter().eq(0..moved));
    assert!(client.numbers(&queue, 600 - moved as usize, NONE).await?.into_iter().eq(moved..600));
    Ok(())
}

#[tokio::test]
async fn a_crash_keeps_a_transaction_whole_or_not_at_all() -> TestResult {
    let mut broker = Process::start(&[]).await?;
    let client = broker.client().await?;
    let [source, left, right] = [client.queue(NONE).await?, client.queue(NONE).await?, client.queue(NONE).await?];
    client.fill(&source, 0..500, persistent()).await?;
    let (tx, committed) = (transactional(&client).await?, Cell::new(0));
    let move_one = async || {
        tx.get(&source).await?.ack(Default::default()).await?;
        tx.put(&left, "l").await?;
        tx.put(&right, "r").await?;
        anyhow::Ok(tx.tx_commit().await?)
    };
    let moving = async {
        while move_one().await.is_ok() {
            committed.set(committed.get() + 1);
        }
    };
    let crashing = async {
        eventually(true, async || Ok(committed.get() >= 20)).await?;
        broker.crash().await
    };
    let client = tokio::join!(moving, crashing).1?;

    let moved = client.depth(&left).await?;
    assert!(moved >= committed.get());
    assert_eq!((client.depth(&right).await?, client.depth(&source).await?), (moved, 500 - moved));
    Ok(())
}

#[tokio::test]
async fn time_runs_on_while_the_broker_is_down() -> TestResult {
    let mut broker = Process::start(&[]).await?;
    let client = broker.client().await?;
    let (dead, unused) = (client.queue(NONE).await?, client.queue(json!({ "x-expires": 1000 })).await?);
    let by_queue = client.queue(merged(dead_letter_to(&dead), json!({ "x-message-ttl": 1000 }))).await?;
    let by_message = client.queue(dead_letter_to(&dead)).await?;
    client.put(&by_queue, "x").await?;
    client.put_with(&by_message, "x", persistent().with_expiration("1000".into())).await?;
    client.put_with(&by_message, "a", persistent().with_expiration("600000".into())).await?;
    broker.stop(Signal::KILL).await?;
    // No broker runs that could tell when this has passed, and any longer wait does as well.
    tokio::time::sleep(Duration::from_millis(1100)).await;

    let client = broker.resume().await?;
    assert_eq!([client.contents(&by_queue).await?, client.contents(&by_message).await?], ["", "a"]);
    eventually(2, async || client.depth(&dead).await).await?;
    eventually(false, async || client.send("", &unused, "x").await).await
}

#[tokio::test]
async fn limits_priorities_and_exchange_arguments_still_hold() -> TestResult {
    for stop in STOPS {
        let mut broker = Process::start(&[]).await?;
        let client = broker.client().await?;
        let arguments = json!({ "x-max-priority": 9, "x-max-length-bytes": 4, "x-overflow": "reject-publish" });
        let queue = client.queue(arguments.clone()).await?;
        client.bind(&queue, "amq.fanout", "", NONE).await?;
        let exchange = client.exchange("direct", json!({ "alternate-exchange": "amq.fanout" })).await?;
        client.put(&queue, "ab").await?;
        client.put_with(&queue, "Z", persistent().with_priority(9)).await?;

        let client = broker.restart(stop).await?;
        client.declare(&queue, QueueDeclareOptions::durable(), arguments).await?;
        client.publish(&exchange, "", "M", persistent().with_priority(5)).await?;
        assert_eq!(client.offer(&queue, "x", persistent()).await?, "");
        assert_eq!(client.contents(&queue).await?, "ZMab");
    }
    Ok(())
}

#[tokio::test]
async fn a_hashing_exchange_sends_each_key_where_it_did_before() -> TestResult {
    let mut broker = Process::start(&[]).await?;
    let client = broker.client().await?;
    let mut routes = Vec::new();
    for kind in ["x-consistent-hash", "x-modulus-hash"] {
        let exchange = client.exchange(kind, NONE).await?;
        client.bound(&exchange, "2").await?;
        routes.push((client.bound(&exchange, "3").await?, exchange.clone()));
        client.bound(&exchange, "1").await?;
    }
    let shares = async |client: Client| {
        let mut shares = Vec::new();
        for (queue, exchange) in &routes {
            for key in ('a'..='z').map(String::from) {
                client.publish(exchange, &key, &key, Default::default()).await?;
            }
            shares.push(client.contents(queue).await?);
        }
        anyhow::Ok(shares)
    };
    assert_eq!(shares(client).await?, shares(broker.crash().await?).await?);
    Ok(())
}

#[tokio::test]
async fn a_dead_letters_history_goes_on_after_a_crash() -> TestResult {
    let mut broker = Process::start(&[]).await?;
    let client = broker.client().await?;
    client.declare("again", QueueDeclareOptions::durable(), dead_letter_to("again")).await?;
    client.put("again", "a").await?;
    client.reject_next("again", false).await?;
    client.sync().await?;

    let client = broker.crash().await?;
    client.reject_next("again", false).await?;
    assert_eq!(deaths(&client.get("again").await?), json!([["again", "rejected", 2]]));
    Ok(())
}

#[tokio::test]
async fn a_quorum_queue_keeps_transient_messages_and_delivery_counts() -> TestResult {
    for stop in STOPS {
        let mut broker = Process::start(&[]).await?;
        let client = broker.client().await?;
        let queue = client.queue(json!({ "x-queue-type": "quorum" })).await?;
        client.put_with(&queue, "a", Default::default()).await?;
        client.reject_next(&queue, true).await?;
        client.reject_next(&queue, true).await?;
        client.sync().await?;
        assert_eq!(header(&broker.restart(stop).await?.get(&queue).await?, "x-delivery-count"), 2);
    }
    Ok(())
}

#[tokio::test]
async fn a_stream_keeps_what_was_read_and_its_offsets_go_on() -> TestResult {
    for stop in STOPS {
        let mut broker = Process::start(&[]).await?;
        let client = broker.client().await?;
        let queue = client.queue(json!({ "x-queue-type": "stream" })).await?;
        client.fill(&queue, 0..5, Default::default()).await?;
        client.numbers(&queue, 5, from("first")).await?;

        let client = broker.restart(stop).await?;
        client.fill(&queue, 5..8, persistent()).await?;
        let reader = client.with_prefetch(10).await?;
        for (number, message) in (0..).zip(reader.consume(&queue, from("first")).await?.take(8).await?) {
            assert_eq!((number_of(&message), header(&message, "x-stream-offset")), (number, json!(number)));
            assert!(!message.redelivered);
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_large_message_survives_in_each_queue_that_still_holds_it() -> TestResult {
    let mut broker = Process::start(&[]).await?;
    let client = broker.client().await?;
    let (first, second) = (client.bound("amq.fanout", "").await?, client.bound("amq.fanout", "").await?);
    let body = b"0123456789abcdefg".repeat(300_000);
    client.publish("amq.fanout", "", &body, persistent()).await?;
    let client = broker.restart(Signal::TERM).await?;
    assert!(client.get(&first).await?.data == body);
    client.delete(&first).await?;
    assert!(broker.crash().await?.get(&second).await?.data == body);
    Ok(())
}
