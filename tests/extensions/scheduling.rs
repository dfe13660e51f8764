use std::time::{Duration, UNIX_EPOCH};

use lapin::types::{AMQPValue, FieldTable};

use crate::*;

fn delayed() -> Value {
    json!({ "x-delayed-exchange": true })
}

#[tokio::test]
async fn a_delayed_message_is_never_early_and_its_delay_comes_negated() -> TestResult {
    let (broker, client) = frozen().await?;
    for (kind, arguments, delay) in [
        ("x-delayed-message", json!({ "x-delayed-type": "direct" }), json!(HOUR_MS)),
        ("topic", delayed(), json!("3600000")),
    ] {
        let (exchange, queue) = exchange_and_queue(&client, kind, arguments).await?;
        send(&client, &exchange, "a", json!({ "x-delay": delay })).await?;
        assert_ready_after(&broker, HOUR, &client, &queue, 1).await?;
        let message = client.drain(&queue).await?.remove(0);
        assert_eq!(header(&message, "x-delay"), -3_600_000);

        client.publish(&exchange, "", "b", message.properties.clone()).await?;
        assert_eq!(client.contents(&queue).await?, "b");
    }
    Ok(())
}

#[tokio::test]
async fn a_level_delays_and_is_removed() -> TestResult {
    let (broker, client) = frozen().await?;
    let (exchange, queue) = exchange_and_queue(&client, "fanout", delayed()).await?;
    send(&client, &exchange, "z", json!({ "x-delay-level": 18, "kept": 1 })).await?;
    send(&client, &exchange, "a", json!({ "x-delay-level": 1, "kept": 1 })).await?;
    let second = Duration::from_secs(1);
    for (wait, body) in [(second, b"a"), (2 * HOUR - second, b"z")] {
        assert_ready_after(&broker, wait, &client, &queue, 1).await?;
        let message = client.drain(&queue).await?.remove(0);
        assert_eq!((&message.data[..], headers(&message)), (&body[..], json!({ "kept": 1 })));
    }
    Ok(())
}

#[tokio::test]
async fn a_time_outranks_a_delay_and_equal_times_keep_their_order() -> TestResult {
    let (broker, client) = frozen().await?;
    let (exchange, queue) = exchange_and_queue(&client, "direct", delayed()).await?;
    let due = broker.now().await?.duration_since(UNIX_EPOCH)? + 10 * MINUTE;
    let times = json!({ "x-deliver-at": due.as_millis(), "x-delay": HOUR_MS });
    for letter in ["a", "b", "c", "d"] {
        send(&client, &exchange, letter, times.clone()).await?;
    }
    assert_ready_after(&broker, 10 * MINUTE, &client, &queue, 4).await?;
    let messages = client.drain(&queue).await?;
    assert_eq!(letters(&messages), "abcd");
    assert_eq!(headers(&messages[0]), times);

    let (mut stamped, second) = (FieldTable::default(), (due + HOUR).as_secs());
    stamped.insert("x-deliver-at".into(), AMQPValue::Timestamp(second));
    client.publish(&exchange, "", "e", persistent().with_headers(stamped)).await?;
    assert_ready_after(&broker, Duration::from_secs(second) - due, &client, &queue, 1).await?;
    assert_eq!(client.contents(&queue).await?, "e");
    Ok(())
}

#[tokio::test]
async fn a_message_with_no_future_time_or_on_a_plain_exchange_is_routed_at_once() -> TestResult {
    let (_broker, client) = start().await?;
    let (exchange, queue) = exchange_and_queue(&client, "direct", delayed()).await?;
    for headers in [NONE, json!({ "x-delay": 0 }), json!({ "x-delay": -5 }), json!({ "x-deliver-at": 1000 })] {
        send(&client, &exchange, "a", headers).await?;
    }
    let plain = client.exchange("direct", NONE).await?;
    client.bind(&queue, &plain, "", NONE).await?;
    send(&client, &plain, "b", json!({ "x-delay": HOUR_MS, "x-delay-level": "soon" })).await?;
    assert_eq!(client.contents(&queue).await?, "aaaab");
    Ok(())
}

#[tokio::test]
async fn a_held_message_is_not_returned_and_follows_the_bindings_of_its_time() -> TestResult {
    let (broker, client) = frozen().await?;
    let (exchange, queue) = (client.exchange("direct", delayed()).await?, client.queue(NONE).await?);
    assert!(!send(&client, &exchange, "x", NONE).await?);
    assert!(send(&client, &exchange, "z", json!({ "x-delay": HOUR_MS })).await?);
    send(&client, &exchange, "a", json!({ "x-delay": 10 * MINUTE_MS })).await?;
    broker.advance(9 * MINUTE).await?;
    client.bind(&queue, &exchange, "", NONE).await?;
    assert_ready_after(&broker, MINUTE, &client, &queue, 1).await?;
    assert_eq!(client.contents(&queue).await?, "a");
    Ok(())
}

#[tokio::test]
async fn a_wrong_time_or_argument_is_refused_by_name() -> TestResult {
    let (_broker, client) = start().await?;
    let exchange = client.exchange("direct", delayed()).await?;
    for (name, value) in [
        ("x-delay", json!(11 * 366 * 24 * HOUR_MS)),
        ("x-delay-level", json!(0)),
        ("x-delay-level", json!(19)),
        ("x-deliver-at", json!(true)),
        ("x-deliver-at", json!(i64::MAX)),
    ] {
        assert_refused(send(&client.channel().await?, &exchange, "a", json!({ name: value })).await, 406, name);
    }
    for (kind, arguments, name) in [
        ("x-delayed-message", NONE, "x-delayed-type"),
        ("x-delayed-message", json!({ "x-delayed-type": "none" }), "x-delayed-type"),
        ("direct", json!({ "x-delayed-exchange": "yes" }), "x-delayed-exchange"),
    ] {
        assert_refused(client.channel().await?.exchange(kind, arguments).await, 406, name);
    }
    Ok(())
}

#[tokio::test]
async fn deleting_the_exchange_drops_what_it_holds() -> TestResult {
    let (broker, client) = frozen().await?;
    let (exchange, queue) = (client.exchange("fanout", delayed()).await?, client.queue(NONE).await?);
    send(&client, &exchange, "x", json!({ "x-delay": MINUTE_MS })).await?;
    client.exchange_delete(exchange.as_str().into(), Default::default()).await?;
    client.declare_exchange(&exchange, "fanout", Default::default(), delayed()).await?;
    client.bind(&queue, &exchange, "", NONE).await?;
    send(&client, &exchange, "a", json!({ "x-delay": HOUR_MS })).await?;
    assert_ready_after(&broker, HOUR, &client, &queue, 1).await?;
    assert_eq!(client.contents(&queue).await?, "a");
    Ok(())
}

#[tokio::test]
async fn held_messages_survive_a_crash_and_released_ones_do_not_come_again() -> TestResult {
    let (broker, client) = frozen().await?;
    let (exchange, queue) = exchange_and_queue(&client, "direct", delayed()).await?;
    for (letter, minutes) in [("z", 60), ("a", 1), ("b", 10), ("c", 10)] {
        send(&client, &exchange, letter, json!({ "x-delay": minutes * MINUTE_MS })).await?;
    }
    broker.advance(MINUTE).await?;
    assert_eq!(client.contents(&queue).await?, "a");

    broker.crash().await?;
    let client = connect(&broker).await?;
    for (minutes, count, expected) in [(9, 2, "bc"), (50, 1, "z")] {
        assert_ready_after(&broker, minutes * MINUTE, &client, &queue, count).await?;
        assert_eq!(client.contents(&queue).await?, expected);
    }
    Ok(())
}

#[tokio::test]
async fn a_duplicate_is_not_scheduled_and_a_released_message_meets_the_filters() -> TestResult {
    let (broker, client) = frozen().await?;
    let arguments = merged(delayed(), json!({ "x-message-deduplication": true, "x-cache-size": 10 }));
    let (exchange, queue) = (client.exchange("fanout", arguments).await?, client.queue(NONE).await?);
    client.bind(&queue, &exchange, "", json!({ "x-filter-jms-selector": "size > 1" })).await?;
    for (letter, key, size) in [("a", 1, 2), ("b", 1, 2), ("c", 2, 1), ("d", 3, 2)] {
        send(&client, &exchange, letter, json!({ "x-delay": HOUR_MS, "x-deduplication-header": key, "size": size }))
            .await?;
    }
    assert_ready_after(&broker, HOUR, &client, &queue, 2).await?;
    assert_eq!(client.contents(&queue).await?, "ad");
    Ok(())
}

#[tokio::test]
async fn a_released_message_with_no_time_to_live_reaches_a_waiting_consumer() -> TestResult {
    let (broker, client) = frozen().await?;
    let (exchange, queue) = exchange_and_queue(&client, "direct", json!({ "x-delayed-exchange": true })).await?;
    let mut inbox = client.consume(&queue, NONE).await?;
    client.publish(&exchange, "", "a", with_headers(json!({ "x-delay": HOUR_MS })).with_expiration("0".into())).await?;
    broker.advance(HOUR).await?;
    assert_eq!(inbox.letters(1).await?, "a");
    Ok(())
}
