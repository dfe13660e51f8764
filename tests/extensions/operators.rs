use crate::*;

#[tokio::test]
async fn a_redriven_message_starts_over_with_its_old_address_and_survives_a_crash() -> TestResult {
    let (mut broker, client) = crashable().await?;
    let (exchange, dead) = (client.exchange("direct", NONE).await?, client.queue(NONE).await?);
    let retries = json!({ "x-retry-delays": [10], "x-delivery-limit": 1 });
    let queue = client.queue(merged(dead_letter_to(&dead), retries)).await?;
    client.bind(&queue, &exchange, "paid", NONE).await?;
    client.send(&exchange, "paid", "a").await?;
    for _ in 0..2 {
        client.reject_next(&queue, true).await?;
    }
    eventually(1, async || client.depth(&dead).await).await?;
    client.sync().await?;
    ctl(&broker, &["redrive_queue", &dead])?;

    let client = broker.crash().await?;
    let message = client.reject_next(&queue, true).await?;
    assert_eq!((message.exchange.as_str(), message.routing_key.as_str()), (&*exchange, "paid"));
    assert_eq!(header(&message, "x-delivery-count"), NONE);
    assert_eq!(header(&client.get(&queue).await?, "x-delivery-count"), 1);
    assert_eq!(client.depth(&dead).await?, 0);
    Ok(())
}

#[tokio::test]
async fn a_dead_letter_that_is_moved_back_and_dies_the_same_way_is_not_dropped_as_a_cycle() -> TestResult {
    let (broker, client) = frozen().await?;
    let expiring_to = |next: &str| merged(dead_letter_to(next), json!({ "x-message-ttl": HOUR_MS }));
    let dead = client.queue(NONE).await?;
    let first = client.queue(expiring_to(&client.queue(expiring_to(&dead)).await?)).await?;
    client.put(&first, "a").await?;
    assert_ready_after(&broker, 2 * HOUR, &client, &dead, 1).await?;
    ctl(&broker, &["move_messages", &dead, &first])?;
    assert_ready_after(&broker, 2 * HOUR, &client, &dead, 1).await?;
    assert_eq!(client.get(&dead).await?.data, b"a");
    Ok(())
}

#[tokio::test]
async fn moving_messages_from_behind_a_busy_group_keeps_the_order_of_the_rest() -> TestResult {
    let (broker, client) = crashable().await?;
    let (queue, other) = (client.queue(json!({ "x-message-groups": true })).await?, client.queue(NONE).await?);
    for (letters, wrong) in [("ab", false), ("xy", true), ("c", false)] {
        client.put_with(&queue, letters, with_headers(json!({ "x-group-id": 1, "wrong": wrong }))).await?;
    }
    let mut inbox = client.consume(&queue, NONE).await?;
    ctl(&broker, &["move_messages", &queue, &other, "--filter", "wrong"])?;
    for letter in [b"a", b"b", b"c"] {
        let message = inbox.next().await?;
        assert_eq!(message.data, letter);
        message.ack(Default::default()).await?;
    }
    assert_eq!(client.contents(&other).await?, "xy");
    Ok(())
}
