//! What counts as a duplicate.

use lapin::types::AMQPValue;

use crate::deduplication::{deduplicating, put_keyed, with_window};
use crate::deduplication_keys::Route;
use crate::*;

#[tokio::test]
async fn integer_keys_are_equal_at_any_width_and_differ_from_text() -> TestResult {
    use AMQPValue::*;
    let (_broker, client) = start().await?;
    for route in Route::each(&client, with_window(json!({ "x-cache-size": 9 }))).await? {
        for (letter, key) in [
            ("a", ShortShortUInt(7)),
            ("-", ShortInt(7)),
            ("-", LongUInt(7)),
            ("-", LongLongInt(7)),
            ("b", LongString("7".into())),
            ("c", ShortShortInt(-1)),
            ("-", LongLongInt(-1)),
            ("d", ShortShortUInt(255)),
            ("e", Void),
            ("f", Void),
        ] {
            let mut headers = table(&NONE);
            headers.insert("x-deduplication-header".into(), key);
            client.publish(&route.exchange, &route.queue, letter, persistent().with_headers(headers)).await?;
        }
        assert_eq!(client.contents(&route.queue).await?, "abcdef");
    }
    Ok(())
}

#[tokio::test]
async fn a_dead_letter_is_no_duplicate_in_an_exchange_or_a_queue() -> TestResult {
    let (_broker, client) = start().await?;
    for route in Route::each(&client, with_window(json!({ "x-cache-size": 9 }))).await? {
        let target = merged(dead_letter_to(&route.queue), json!({ "x-dead-letter-exchange": route.exchange }));
        let dying = client.queue(merged(target, json!({ "x-message-ttl": 0 }))).await?;
        assert_eq!(route.pass(&client, "aa").await?, "a");
        put_keyed(&client, "", &dying, "aa").await?;
        eventually(2, async || client.depth(&route.queue).await).await?;
        assert_eq!(route.pass(&client, "a").await?, "aa");
    }
    Ok(())
}

#[tokio::test]
async fn a_retried_redriven_or_moved_message_is_no_duplicate() -> TestResult {
    let (broker, client) = frozen().await?;
    let aside = client.queue(NONE).await?;
    for deduplication in [deduplicating(NONE), with_window(json!({ "x-cache-size": 9 }))] {
        let retries = merged(dead_letter_to(&aside), json!({ "x-retry-delays": [MINUTE_MS] }));
        let queue = client.queue(merged(deduplication, retries)).await?;
        put_keyed(&client, "", &queue, "a").await?;
        client.reject_next(&queue, true).await?;
        client.round_trip().await?;
        assert_ready_after(&broker, MINUTE, &client, &queue, 1).await?;
        client.reject_next(&queue, false).await?;
        put_keyed(&client, "", &aside, "aa").await?;
        ctl(&broker, &["move_messages", &aside, &queue, "--filter", "\"x-death\" IS NULL"])?;
        ctl(&broker, &["redrive_queue", &aside])?;
        put_keyed(&client, "", &queue, "a").await?;
        assert_eq!(client.contents(&queue).await?, "aaa");
    }
    Ok(())
}

#[tokio::test]
async fn a_dead_letter_that_a_client_publishes_again_is_checked() -> TestResult {
    let (_broker, client) = start().await?;
    let dead = client.queue(NONE).await?;
    let queue = client.queue(with_window(merged(dead_letter_to(&dead), json!({ "x-cache-size": 9 })))).await?;
    put_keyed(&client, "", &queue, "a").await?;
    client.reject_next(&queue, false).await?;
    client.put_with(&queue, "a", client.get(&dead).await?.properties).await?;
    assert_eq!(client.depth(&queue).await?, 0);
    Ok(())
}
