//! How long a deduplication key is remembered.

use lapin::BasicProperties;
use rustix::process::Signal;

use crate::deduplication::{deduplicating, put_keyed, with_window};
use crate::*;

/// An exchange and its queue, one of which deduplicates.
pub struct Route {
    pub exchange: String,
    pub queue: String,
    /// The name of the one that does.
    owner: String,
}

impl Route {
    /// One through an exchange with `arguments`, and one to each type of queue with them.
    pub async fn each(client: &Client, arguments: Value) -> Result<Vec<Self>> {
        let (exchange, queue) = exchange_and_queue(client, "fanout", arguments.clone()).await?;
        let mut routes = vec![Self { owner: exchange.clone(), exchange, queue }];
        for kind in ["classic", "quorum"] {
            let queue = client.queue(merged(arguments.clone(), json!({ "x-queue-type": kind }))).await?;
            routes.push(Self { exchange: String::new(), owner: queue.clone(), queue });
        }
        Ok(routes)
    }

    /// Publishes each letter with itself as its key, and takes those that arrived.
    pub async fn pass(&self, client: &Client, letters: &str) -> Result<String> {
        put_keyed(client, &self.exchange, &self.queue, letters).await?;
        client.contents(&self.queue).await
    }

    /// Publishes a letter that asks for its key to be kept for `ttl`, and takes it if it arrived.
    pub async fn pass_with_ttl(&self, client: &Client, letter: &str, ttl: Value) -> Result<String> {
        let headers = json!({ "x-deduplication-header": letter, "x-cache-ttl": ttl });
        client.publish(&self.exchange, &self.queue, letter, with_headers(headers)).await?;
        client.contents(&self.queue).await
    }
}

#[tokio::test]
async fn a_queue_has_a_window_only_with_both_a_bound_and_x_deduplicate_by() -> TestResult {
    let (_broker, client) = start().await?;
    let by = json!({ "x-deduplicate-by": "x-deduplication-header" });
    for (arguments, again) in [
        (json!({ "x-cache-size": 1, "x-cache-ttl": HOUR_MS }), "ab"),
        (json!({ "x-cache-ttl": 1 }), "ab"),
        (by.clone(), "ab"),
        (merged(by.clone(), json!({ "x-cache-size": 9 })), ""),
        (merged(by, json!({ "x-cache-ttl": HOUR_MS })), ""),
    ] {
        let queue = client.queue(deduplicating(arguments.clone())).await?;
        for expected in ["ab", again] {
            put_keyed(&client, "", &queue, "abab").await?;
            assert_eq!(client.contents(&queue).await?, expected, "{arguments}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn without_a_window_a_key_goes_with_its_message_however_that_leaves() -> TestResult {
    let (broker, client) = frozen().await?;
    let elsewhere = client.queue(NONE).await?;
    for kind in ["classic", "quorum"] {
        let limits = json!({ "x-queue-type": kind, "x-max-length": 2, "x-delivery-limit": 0 });
        let queue = client.queue(deduplicating(merged(limits, dead_letter_to(&elsewhere)))).await?;
        for way in ["reject", "delivery limit", "length limit", "purge", "move", "expiry"] {
            // A message's own time for its key counts only in a window.
            let keyed = with_headers(json!({ "x-deduplication-header": "a", "x-cache-ttl": HOUR_MS }));
            client
                .put_with(
                    &queue,
                    "a",
                    if way == "expiry" { keyed.with_expiration(MINUTE_MS.to_string().into()) } else { keyed },
                )
                .await?;
            match way {
                "reject" | "delivery limit" => _ = client.reject_next(&queue, way != "reject").await?,
                "length limit" => client.put(&queue, "xy").await?,
                "purge" => _ = client.purge(&queue).await?,
                "move" => _ = ctl(&broker, &["move_messages", &queue, &elsewhere])?,
                _ => assert_changes_after(&broker, MINUTE, [1, 0], async || client.depth(&queue).await).await?,
            }
            put_keyed(&client, "", &queue, "aa").await?;
            assert_eq!(client.contents(&queue).await?.matches('a').count(), 1, "{kind}, after {way}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn without_a_window_the_keys_of_paged_and_waiting_messages_last_through_a_restart() -> TestResult {
    let mut broker = Process::start(&[("memory_budget", "32KiB")]).await?;
    let mut client = broker.client().await?;
    let queue = client.queue(deduplicating(json!({ "x-retry-delays": [HOUR_MS], "x-max-priority": 1 }))).await?;
    let publish = async |client: &Client, priority| {
        for number in 0..100 {
            let keyed = with_headers(json!({ "x-deduplication-header": number })).with_priority(priority);
            client.fill(&queue, number..number + 1, keyed).await?;
        }
        client.depth(&queue).await
    };
    publish(&client, 1).await?;
    client.reject_next(&queue, true).await?;
    for (signal, acknowledged) in [(Signal::KILL, 1), (Signal::TERM, 2)] {
        let message = client.get(&queue).await?;
        assert_eq!(number_of(&message), acknowledged);
        message.ack(Default::default()).await?;
        client.sync().await?;
        client = broker.restart(signal).await?;
        let before = client.depth(&queue).await?;
        assert_eq!(publish(&client, 0).await?, before + 1);
    }
    Ok(())
}

#[tokio::test]
async fn a_message_sets_the_time_for_its_own_key_and_a_restart_keeps_that() -> TestResult {
    let (mut broker, client) = crashable().await?;
    let brief = Route::each(&client, with_window(json!({ "x-cache-ttl": 1 }))).await?;
    let mut lasting = Route::each(&client, with_window(json!({ "x-cache-ttl": HOUR_MS }))).await?;
    lasting.extend(Route::each(&client, with_window(json!({ "x-cache-size": 9 }))).await?);
    for route in &brief {
        assert_eq!(route.pass_with_ttl(&client, "a", json!(HOUR_MS)).await? + &route.pass(&client, "b").await?, "ab");
    }
    for route in &lasting {
        assert_eq!(route.pass(&client, "a").await? + &route.pass_with_ttl(&client, "b", json!(1)).await?, "ab");
    }
    client.sync().await?;
    let client = broker.crash().await?;
    for route in brief.iter().chain(&lasting) {
        eventually("b".to_owned(), async || route.pass(&client, "ab").await).await?;
    }
    Ok(())
}

#[tokio::test]
async fn lowering_a_bound_applies_to_the_keys_that_are_held() -> TestResult {
    let (broker, client) = frozen().await?;
    let window = |size: u64, ttl: u64| {
        let on = json!({ "message-deduplication": true, "deduplicate-by": "x-deduplication-header" });
        merged(on, json!({ "cache-size": size, "cache-ttl": ttl }))
    };
    for route in Route::each(&client, NONE).await? {
        set_policy(&broker, &route.owner, window(9, HOUR_MS))?;
        assert_eq!(route.pass(&client, "abcdabcd").await?, "abcd");
        set_policy(&broker, &route.owner, window(2, HOUR_MS))?;
        assert_eq!(route.pass(&client, "dcb").await?, "b");
        set_policy(&broker, &route.owner, window(2, MINUTE_MS))?;
        assert_changes_after(&broker, MINUTE, ["", "d"], async || route.pass(&client, "d").await).await?;
    }
    Ok(())
}

#[tokio::test]
async fn the_key_of_a_transient_message_keeps_out_no_persistent_one_and_goes_with_a_restart() -> TestResult {
    let (mut broker, client) = crashable().await?;
    let mut routes = Route::each(&client, with_window(json!({ "x-cache-size": 9 }))).await?;
    // A quorum queue stores every message.
    routes.pop();
    let queue = client.queue(deduplicating(NONE)).await?;
    routes.push(Route { exchange: String::new(), owner: queue.clone(), queue });
    // The letter is the key, and a capital one is persistent.
    let publish = async |client: &Client, route: &Route, letters: &str| {
        for letter in letters.chars() {
            let key = table(&json!({ "x-deduplication-header": letter.to_ascii_lowercase() }));
            let properties = if letter.is_uppercase() { persistent() } else { BasicProperties::default() };
            client.publish(&route.exchange, &route.queue, letter.to_string(), properties.with_headers(key)).await?;
        }
        client.depth(&route.queue).await
    };
    for route in &routes {
        assert_eq!(publish(&client, route, "aaAAaBbcc").await?, 4);
    }
    let client = broker.restart(Signal::TERM).await?;
    for route in &routes {
        publish(&client, route, "AaBbc").await?;
        assert_eq!(client.contents(&route.queue).await?, "ABc");
    }
    Ok(())
}
