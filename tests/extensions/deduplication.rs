use crate::*;

pub fn deduplicating(more: Value) -> Value {
    merged(json!({ "x-message-deduplication": true }), more)
}

/// A queue has a window only if it also says what the key is.
pub fn with_window(bounds: Value) -> Value {
    deduplicating(merged(json!({ "x-deduplicate-by": "x-deduplication-header" }), bounds))
}

/// Publishes each letter with itself as its key.
pub async fn put_keyed(client: &Client, exchange: &str, routing_key: &str, letters: &str) -> TestResult {
    for letter in letters.chars().map(String::from) {
        let properties = with_headers(json!({ "x-deduplication-header": letter }));
        let confirmation = client.publish(exchange, routing_key, &letter, properties).await?;
        assert!(confirmation.is_ack() && confirmation.take_message().is_none(), "{letter} was not accepted");
    }
    Ok(())
}

#[tokio::test]
async fn a_queue_with_no_window_remembers_a_key_until_its_message_leaves() -> TestResult {
    let (_broker, client) = start().await?;
    let queue = client.queue(deduplicating(NONE)).await?;
    put_keyed(&client, "", &queue, "abab").await?;
    let held = client.get(&queue).await?;
    put_keyed(&client, "", &queue, "a").await?;
    assert_eq!(client.depth(&queue).await?, 1);
    held.ack(Default::default()).await?;
    put_keyed(&client, "", &queue, "ab").await?;
    client.put(&queue, "xx").await?;
    assert_eq!(client.contents(&queue).await?, "baxx");
    Ok(())
}

#[tokio::test]
async fn a_window_forgets_its_oldest_keys_by_number_or_by_age() -> TestResult {
    let (broker, client) = frozen().await?;
    let (exchange, queue) =
        exchange_and_queue(&client, "x-message-deduplication", json!({ "x-cache-size": 2 })).await?;
    put_keyed(&client, &exchange, "any", "abacbca").await?;
    assert_eq!(client.contents(&queue).await?, "abca");

    let queue = client.queue(with_window(json!({ "x-cache-ttl": HOUR_MS }))).await?;
    put_keyed(&client, "", &queue, "a").await?;
    assert_changes_after(&broker, HOUR, [1, 2], async || {
        put_keyed(&client, "", &queue, "a").await?;
        client.depth(&queue).await
    })
    .await
}

#[tokio::test]
async fn the_key_can_be_another_header_or_the_message_id() -> TestResult {
    let (_broker, client) = start().await?;
    for (by, properties) in
        [("order", with_headers(json!({ "order": 7 }))), ("message-id", persistent().with_message_id("7".into()))]
    {
        let queue = client.queue(deduplicating(json!({ "x-deduplicate-by": by }))).await?;
        client.put_with(&queue, "ab", properties).await?;
        put_keyed(&client, "", &queue, "cc").await?;
        assert_eq!(client.contents(&queue).await?, "acc");
    }
    let plain = client.queue(NONE).await?;
    put_keyed(&client, "", &plain, "aa").await?;
    assert_eq!(client.contents(&plain).await?, "aa");
    Ok(())
}

#[tokio::test]
async fn a_message_that_a_full_queue_nacked_leaves_no_key() -> TestResult {
    let (_broker, client) = start().await?;
    let (window, limit) =
        (with_window(json!({ "x-cache-size": 10 })), json!({ "x-max-length": 1, "x-overflow": "reject-publish" }));
    for (of_exchange, of_queue) in [(window.clone(), NONE), (NONE, window)] {
        let exchange = client.exchange("fanout", of_exchange).await?;
        let queue = client.queue(merged(of_queue, limit.clone())).await?;
        client.bind(&queue, &exchange, "", NONE).await?;
        put_keyed(&client, &exchange, "", "a").await?;
        let keyed = with_headers(json!({ "x-deduplication-header": "b" }));
        assert!(client.publish(&exchange, "", "b", keyed).await?.is_nack());
        assert_eq!(client.contents(&queue).await?, "a");
        put_keyed(&client, &exchange, "", "abb").await?;
        assert_eq!(client.contents(&queue).await?, "b");
    }
    Ok(())
}

#[tokio::test]
async fn resending_everything_after_a_crash_gets_each_message_in_once() -> TestResult {
    const COUNT: u32 = 3000;
    let window = with_window(json!({ "x-cache-size": COUNT }));
    for (of_exchange, of_queue) in [(window.clone(), NONE), (NONE, window), (NONE, deduplicating(NONE))] {
        let (mut broker, client) = crashable().await?;
        let (exchange, queue) = (client.exchange("fanout", of_exchange).await?, client.queue(of_queue).await?);
        client.bind(&queue, &exchange, "", NONE).await?;
        let publish = async |client: &Client, count: u32| {
            let mut confirms = Vec::new();
            for number in 0..count {
                let (body, keyed) = (number.to_be_bytes(), with_headers(json!({ "x-deduplication-header": number })));
                confirms.push(
                    client.basic_publish(exchange.as_str().into(), "".into(), Default::default(), &body, keyed).await?,
                );
            }
            anyhow::Ok(confirms)
        };
        publish(&client, 2000).await?.swap_remove(1000).await?;

        let client = broker.crash().await?;
        assert!(client.depth(&queue).await? > 1000);
        for confirm in publish(&client, COUNT).await? {
            assert!(confirm.await?.is_ack());
        }
        assert_eq!(client.depth(&queue).await?, COUNT);
        let messages = client.consume(&queue, NONE).await?.take(COUNT as usize).await?;
        assert!(messages.iter().zip(0u32..).all(|(message, number)| message.data == number.to_be_bytes()));
    }
    Ok(())
}

#[tokio::test]
async fn a_stream_and_a_transaction_drop_duplicates_too() -> TestResult {
    let (_broker, client) = start().await?;
    let stream = client.queue(deduplicating(json!({ "x-queue-type": "stream", "x-cache-size": 9 }))).await?;
    let transacted = client.plain_channel().await?;
    transacted.tx_select().await?;
    for letter in ["a", "b", "a"] {
        transacted.publish("", &stream, letter, with_headers(json!({ "x-deduplication-header": letter }))).await?;
    }
    transacted.tx_commit().await?;
    put_keyed(&client, "", &stream, "bc").await?;
    let reader = client.with_prefetch(10).await?;
    assert_eq!(reader.consume(&stream, json!({ "x-stream-offset": "first" })).await?.letters(3).await?, "abc");
    Ok(())
}

#[tokio::test]
async fn a_wrong_argument_is_refused_by_name() -> TestResult {
    let (_broker, client) = start().await?;
    assert_refused(client.channel().await?.exchange("direct", deduplicating(NONE)).await, 406, "x-cache-size");
    for (name, value) in [
        ("x-message-deduplication", json!("yes")),
        ("x-cache-size", json!(0)),
        ("x-cache-ttl", json!("1s")),
        ("x-deduplicate-by", json!(1)),
    ] {
        let arguments = merged(deduplicating(json!({ "x-cache-size": 1 })), json!({ name: value }));
        assert_refused(client.channel().await?.exchange("direct", arguments.clone()).await, 406, name);
        assert_bad_queue(&client, arguments, name).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_window_is_the_same_however_its_messages_are_batched() -> TestResult {
    let (_broker, client) = start().await?;
    let letters = "abcabbacca";
    for split in 1..letters.len() {
        let (exchange, queue) =
            exchange_and_queue(&client, "x-message-deduplication", json!({ "x-cache-size": 2 })).await?;
        for batch in [&letters[..split], &letters[split..], "ca"] {
            let keyed = batch.chars().map(|letter| (letter.into(), json!({ "x-deduplication-header": letter })));
            send_together(&client, &exchange, keyed).await?;
        }
        assert_eq!(client.contents(&queue).await?, "abcabca", "split at {split}");
    }
    Ok(())
}

#[tokio::test]
async fn a_returned_message_leaves_no_key() -> TestResult {
    let (_broker, client) = start().await?;
    let exchange = client.exchange("fanout", deduplicating(json!({ "x-cache-size": 10 }))).await?;
    assert!(!send(&client, &exchange, "a", json!({ "x-deduplication-header": "a" })).await?);
    let queue = client.bound(&exchange, "").await?;
    put_keyed(&client, &exchange, "", "aa").await?;
    assert_eq!(client.contents(&queue).await?, "a");
    Ok(())
}

#[tokio::test]
async fn a_window_that_a_policy_takes_away_leaves_no_key_for_ever() -> TestResult {
    let (broker, client) = crashable().await?;
    let queue = client.queue(deduplicating(NONE)).await?;
    ctl(
        &broker,
        &["set_policy", "window", &queue, r#"{"cache-size": 10, "deduplicate-by": "x-deduplication-header"}"#],
    )?;
    for expected in ["a", ""] {
        put_keyed(&client, "", &queue, "a").await?;
        assert_eq!(client.contents(&queue).await?, expected);
    }
    ctl(&broker, &["clear_policy", "window"])?;
    put_keyed(&client, "", &queue, "aa").await?;
    assert_eq!(client.contents(&queue).await?, "a");
    Ok(())
}
