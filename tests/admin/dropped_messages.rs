//! Each message that is dropped is counted once, under its reason and under no other.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};
use lapin::options::*;
use leveret::testing::TestBroker;
use rustix::process::Signal;
use serde_json::Value;

use crate::api::*;
use crate::kept_dead_letters::RETRY_INTERVAL;
use crate::metrics::scrape;
use crate::support::*;

/// The counters that are not zero: drops by their reason, and deaths as `REASON QUEUE_TYPE STRATEGY`.
async fn counters(api: &Api) -> Result<Value> {
    let short_name = |name: &str| {
        let labels: Vec<_> = name.split('"').skip(1).step_by(2).collect();
        if name.starts_with("leveret_messages_dropped_total{") {
            return Some(labels[0].to_owned());
        }
        let (reason, _) = name.strip_prefix("rabbitmq_global_messages_dead_lettered_")?.split_once("_total{")?;
        let kind = labels[0].strip_prefix("rabbit_")?.strip_suffix("_queue")?;
        Some(format!("{reason} {kind} {}", labels[1]))
    };
    let samples = scrape(api, "/metrics").await?.into_iter().filter(|(_, value)| *value != 0.0);
    Ok(samples.filter_map(|(name, value)| Some((short_name(&name)?, value as u64))).collect())
}

/// A broker, and what its counters should be.
struct Books<B> {
    broker: B,
    api: Api,
    expected: Value,
}

impl Books<Process> {
    async fn open() -> Result<(Self, Client)> {
        let (broker, api) = managed(&[]).await?;
        let client = api.connect().await?;
        Ok((Self { broker, api, expected: json!({}) }, client))
    }
}

impl Books<TestBroker> {
    async fn frozen(settings: &[(&str, &str)]) -> Result<(Self, Client)> {
        let (broker, api, client) = managed_frozen(settings).await?;
        Ok((Self { broker, api, expected: json!({}) }, client))
    }

    /// Skips `span`. The counters have to rise by `amounts` at its very end, and no other may move.
    async fn rise_after(&mut self, span: Duration, amounts: Value) -> TestResult {
        let before = self.expected.clone();
        self.expect(amounts);
        assert_changes_after(&self.broker, span, [before, self.expected.clone()], async || counters(&self.api).await)
            .await
    }
}

impl<B> Books<B> {
    fn expect(&mut self, amounts: Value) {
        for (name, amount) in amounts.as_object().into_iter().flatten() {
            self.expected[name] = json!(self.expected[name].as_u64().unwrap_or(0) + amount.as_u64().unwrap());
        }
    }

    /// Waits until the counters have risen by `amounts` since the last call, and no other has moved.
    async fn rise_by(&mut self, amounts: Value) -> TestResult {
        self.expect(amounts);
        eventually(self.expected.clone(), async || counters(&self.api).await).await
    }
}

#[tokio::test]
async fn a_death_is_counted_by_its_reason_its_queues_type_and_its_strategy() -> TestResult {
    let (mut books, client) = Books::open().await?;
    let dead = client.queue(NONE).await?;
    for (kind, strategy, arguments) in [
        ("classic", "disabled", NONE),
        ("classic", "at_most_once", dead_letter_to(&dead)),
        ("quorum", "disabled", NONE),
        ("quorum", "at_most_once", dead_letter_to(&dead)),
        ("quorum", "at_least_once", keeping_for(&dead)),
    ] {
        let arguments = merged(merged(of_type(kind), arguments), json!({ "x-delivery-limit": 1, "x-max-length": 3 }));
        let (queue, keeps) = (client.queue(arguments).await?, strategy == "at_least_once");
        let died = |reason: &str, count: u32| {
            let confirmed = if keeps { json!({ "confirmed quorum at_least_once": count }) } else { NONE };
            merged(json!({ format!("{reason} {kind} {strategy}"): count }), confirmed)
        };
        client.put(&queue, "a").await?;
        client.reject_next(&queue, false).await?;
        books.rise_by(died("rejected", 1)).await?;
        client.put_with(&queue, "bc", persistent().with_expiration("0".into())).await?;
        books.rise_by(died("expired", 2)).await?;
        client.put(&queue, "d").await?;
        for _ in 0..2 {
            client.reject_next(&queue, true).await?;
        }
        books.rise_by(died("delivery_limit", 1)).await?;
        client.offer(&queue, "efghij", persistent()).await?;
        books.rise_by(if keeps { json!({ "refused": 2 }) } else { died("maxlen", 3) }).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_purge_and_a_delete_count_every_state_that_they_remove() -> TestResult {
    let (mut books, client) = Books::frozen(SHORT_OF_MEMORY).await?;
    let queue = client.queue(json!({ "x-retry-delays": "1h", "x-max-priority": 1 })).await?;
    let load = async || {
        client.fill(&queue, 0..200, persistent()).await?;
        client.fill(&queue, 200..300, lapin::BasicProperties::default().with_priority(1)).await?;
        client.reject_next(&queue, true).await?;
        client.get(&queue).await
    };
    let unacknowledged = load().await?;
    client.purge(&queue).await?;
    books.rise_by(json!({ "purged": 299 })).await?;
    unacknowledged.ack(Default::default()).await?;
    let unacknowledged = load().await?;
    client.delete(&queue).await?;
    unacknowledged.reject(BasicRejectOptions { requeue: false }).await?;
    client.round_trip().await?;
    books.rise_by(json!({ "queue_deleted": 300 })).await?;

    let idle = client.queue(NONE).await?;
    client.put(&idle, "ab").await?;
    books.api.set_policy(&idle, json!({ "expires": HOUR_MS })).await?;
    books.rise_after(HOUR, json!({ "queue_deleted": 2 })).await?;
    client.put(&client.queue(of_type("stream")).await?, "abc").await?;
    books.api.delete("vhosts/%2F").await?;
    books.rise_by(json!({ "queue_deleted": 3 })).await
}

#[tokio::test]
async fn a_stream_counts_what_its_size_and_its_age_drop() -> TestResult {
    let (mut books, client) = Books::frozen(&[]).await?;
    client.put(&client.queue(merged(of_type("stream"), json!({ "x-max-length-bytes": 2 }))).await?, "abcde").await?;
    books.rise_by(json!({ "retention": 3 })).await?;
    client.put(&client.queue(merged(of_type("stream"), json!({ "x-max-age": "1h" }))).await?, "abc").await?;
    books.rise_after(HOUR, json!({ "retention": 2 })).await
}

#[tokio::test]
async fn a_publish_that_is_kept_out_is_counted_for_each_queue_or_exchange_that_did_so() -> TestResult {
    let (mut books, client) = Books::open().await?;
    let keyed = with_headers(json!({ "x-deduplication-header": 1 }));
    for (arguments, expected) in [
        (json!({ "x-message-deduplication": true }), json!({ "duplicate": 4 })),
        (json!({ "x-max-length": 1, "x-overflow": "reject-publish" }), json!({ "refused": 4 })),
        (json!({ "x-max-length": 1, "x-overflow": "reject-publish-dlx" }), json!({ "maxlen classic disabled": 4 })),
    ] {
        let exchange = client.exchange("fanout", NONE).await?;
        for _ in 0..2 {
            client.bind(&client.queue(arguments.clone()).await?, &exchange, "", NONE).await?;
        }
        for _ in 0..3 {
            client.publish(&exchange, "", "a", keyed.clone()).await?;
        }
        books.rise_by(expected).await?;
    }
    let exchange = client.exchange("x-message-deduplication", json!({ "x-cache-size": 9 })).await?;
    for _ in 0..2 {
        client.bound(&exchange, "").await?;
    }
    for _ in 0..3 {
        client.publish(&exchange, "", "a", keyed.clone()).await?;
    }
    books.rise_by(json!({ "duplicate": 2 })).await
}

#[tokio::test]
async fn a_dead_letter_that_does_not_arrive_is_counted_by_what_stopped_it() -> TestResult {
    let (mut books, client) = Books::open().await?;
    let full = client.queue(json!({ "x-max-length": 0, "x-overflow": "reject-publish" })).await?;
    for (arguments, reason) in [
        (json!({ "x-dead-letter-exchange": "missing" }), "dead_letter_unroutable"),
        (dead_letter_to("missing"), "dead_letter_unroutable"),
        (dead_letter_to(&full), "dead_letter_refused"),
        (json!({ "x-dead-letter-exchange": "" }), "dead_letter_cycle"),
    ] {
        client.put(&client.queue(merged(arguments, json!({ "x-message-ttl": 0 }))).await?, "ab").await?;
        books.rise_by(json!({ "expired classic at_most_once": 2, reason: 2 })).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_kept_dead_letter_is_counted_as_dropped_only_when_its_queue_lets_go_of_it() -> TestResult {
    let (mut books, client) = Books::frozen(&[]).await?;
    let full = client.queue(json!({ "x-max-length": 0, "x-overflow": "reject-publish" })).await?;
    let strategy = json!({ "dead-letter-strategy": "at-least-once", "overflow": "reject-publish" });
    books.api.set_policy("keeping", strategy).await?;
    for (name, target, letters) in
        [("keeping-1", "missing", "a"), ("keeping-2", "missing", "bc"), ("keeping-3", &full, "def")]
    {
        let arguments = merged(merged(of_type("quorum"), dead_letter_to(target)), json!({ "x-message-ttl": 0 }));
        client.declare(name, QueueDeclareOptions::durable(), arguments).await?;
        client.put(name, letters).await?;
    }
    books.rise_by(json!({ "expired quorum at_least_once": 6 })).await?;
    client.delete("keeping-1").await?;
    books.rise_by(json!({ "dead_letter_deleted": 1 })).await?;
    books.api.set_policy("keeping", NONE).await?;
    books.broker.advance(RETRY_INTERVAL).await?;
    books.rise_by(json!({ "dead_letter_unroutable": 2, "dead_letter_refused": 3 })).await
}

#[tokio::test]
async fn the_dead_letters_of_one_publish_past_ten_thousand_are_counted() -> TestResult {
    const WIDTH: u32 = 101;
    let (mut books, client) = Books::open().await?;
    let transient = async |arguments| client.queue_with(QueueDeclareOptions::exclusive(), arguments).await;
    let dying_to = |exchange: &str| json!({ "x-message-ttl": 0, "x-dead-letter-exchange": exchange });
    let (first, mut sinks) = (transient(dying_to("amq.direct")).await?, Vec::new());
    for _ in 0..WIDTH {
        client.bind(&transient(dying_to("amq.fanout")).await?, "amq.direct", &first, NONE).await?;
        sinks.push(transient(NONE).await?);
        client.bind(sinks.last().unwrap(), "amq.fanout", "", NONE).await?;
    }
    // Each publish has an allowance of its own.
    for publishes in 1..=2 {
        client.put(&first, "a").await?;
        let excess = WIDTH + WIDTH * WIDTH - 10_000;
        books.rise_by(json!({ "expired classic at_most_once": 1 + WIDTH, "dead_letter_limit": excess })).await?;
        let held = async || Ok(scrape(&books.api, "/metrics").await?["rabbitmq_queue_messages"] as u32);
        eventually(publishes * (10_000 - WIDTH), held).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_scheduled_or_half_message_that_reaches_no_queue_is_counted_by_its_end() -> TestResult {
    let (mut books, client) = Books::frozen(&[]).await?;
    let holding = json!({ "x-transaction-check-queue": "checks", "x-transaction-timeout": HOUR_MS });
    let exchange = client.exchange("fanout", merged(holding, json!({ "x-delayed-exchange": true }))).await?;
    let path = format!("exchanges/%2F/{exchange}");
    let send = async |id: &str, headers: Value| {
        let properties = with_headers(merged(headers, json!({ "x-transaction-id": id }))).with_message_id(id.into());
        client.publish(&exchange, "", "a", properties).await.map(drop)
    };
    let (in_an_hour, verb) = (json!({ "x-delay": HOUR_MS }), |verb: &str| json!({ "x-transaction": verb }));

    send("soon", json!({ "x-delay": MINUTE_MS })).await?;
    books.rise_after(MINUTE, json!({ "held_unroutable": 1 })).await?;
    for id in ["twice", "twice", "left"] {
        send(id, in_an_hour.clone()).await?;
    }
    books.api.delete(&format!("{path}/scheduled/twice")).await?;
    books.rise_by(json!({ "cancelled": 2 })).await?;

    for id in ["1", "2", "3", "4", "left", "left"] {
        send(id, verb("prepare")).await?;
    }
    books.rise_by(json!({ "duplicate": 1 })).await?;
    for (decision, by_client, by_operator, reason) in
        [("rollback", "1", "2", "rolled_back"), ("commit", "3", "4", "held_unroutable")]
    {
        for _ in 0..2 {
            send(by_client, verb(decision)).await?;
        }
        books.api.post(&format!("{path}/transactions/{by_operator}"), json!({ "decision": decision })).await?;
        books.rise_by(json!({ reason: 2 })).await?;
    }
    books.api.delete(&path).await?;
    books.rise_by(json!({ "exchange_deleted": 2 })).await
}

#[tokio::test]
async fn a_reply_to_a_caller_that_has_left_is_counted_as_undelivered() -> TestResult {
    const REPLY_TO: &str = "amq.rabbitmq.reply-to";
    let (mut books, client) = Books::open().await?;
    let (requests, no_ack) = (client.queue(NONE).await?, BasicConsumeOptions { no_ack: true, ..Default::default() });
    let mut replies = client.consume_with(REPLY_TO, no_ack, NONE).await?;
    client.put_with(&requests, "q", persistent().with_reply_to(REPLY_TO.into())).await?;
    let address = client.drain(&requests).await?[0].properties.reply_to().clone().context("no reply-to")?;
    client.put(address.as_str(), "a").await?;
    replies.next().await?;
    client.cancel(&replies).await?;
    client.put(address.as_str(), "bc").await?;
    books.rise_by(json!({ "undelivered": 2 })).await
}

#[tokio::test]
async fn the_messages_that_damage_costs_are_counted() -> TestResult {
    const COUNT: u32 = 100;
    let (mut books, client) = Books::open().await?;
    let queue = client.queue(NONE).await?;
    client.fill(&queue, 0..COUNT / 2, persistent()).await?;
    client.send("", &queue, "the damaged one").await?;
    client.fill(&queue, COUNT / 2..COUNT - 1, persistent()).await?;
    books.broker.stop(Signal::TERM).await?;
    let tables = books.broker.data_dir().join("tables.mdb");
    let mut bytes = fs::read(&tables)?;
    for at in memchr::memmem::find_iter(&bytes.clone(), "the damaged one") {
        bytes[at] ^= 1;
    }
    fs::write(tables, bytes)?;

    let served = books.broker.resume().await?.drain(&queue).await?.len() as u32;
    books.api = Api::of(&books.broker).await?;
    assert!(served < COUNT);
    books.rise_by(json!({ "damaged": COUNT - served })).await
}
