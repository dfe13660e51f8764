//! Dead-lettering, and the history that it writes.

use lapin::options::*;

use crate::support::*;

#[tokio::test]
async fn a_dead_letter_says_where_it_came_from_and_why() -> TestResult {
    let (_broker, client) = start().await?;
    let (exchange, dead) = (client.exchange("direct", NONE).await?, client.queue(NONE).await?);
    let queue = client.queue(dead_letter_to(&dead)).await?;
    client.bind(&queue, &exchange, "key", NONE).await?;
    let properties =
        with_headers(json!({ "mine": 1, "CC": ["copy"], "BCC": ["blind"] })).with_expiration("600000".into());
    client.publish(&exchange, "key", "a", properties).await?;
    client.reject_next(&queue, false).await?;

    let letter = client.get(&dead).await?;
    assert_eq!((letter.exchange.as_str(), letter.routing_key.as_str()), ("", dead.as_str()));
    assert_eq!((letter.properties.expiration(), letter.redelivered), (&None, false));
    let time = &header(&letter, "x-death")[0]["time"];
    assert!(time["timestamp"].as_u64() > Some(1_700_000_000), "{time}");
    let death = json!({
        "count": 1, "reason": "rejected", "queue": queue, "time": time, "exchange": exchange,
        "routing-keys": ["key", "copy"], "original-expiration": "600000",
    });
    let expected = json!({
        "mine": 1, "CC": ["copy"], "x-death": [death],
        "x-first-death-exchange": exchange, "x-first-death-queue": queue, "x-first-death-reason": "rejected",
        "x-last-death-exchange": exchange, "x-last-death-queue": queue, "x-last-death-reason": "rejected",
    });
    assert_eq!(headers(&letter), expected);
    Ok(())
}

#[tokio::test]
async fn a_dead_letter_is_routed_by_all_its_keys_unless_the_queue_gives_one() -> TestResult {
    let (_broker, client) = start().await?;
    let exchange = client.exchange("direct", NONE).await?;
    let targets = [client.bound(&exchange, "cc").await?, client.bound(&exchange, "bcc").await?];
    let fixed = client.bound(&exchange, "fixed").await?;
    for (body, key) in [("a", json!({ "x-dead-letter-routing-key": "fixed" })), ("b", NONE)] {
        let queue = client.queue(merged(json!({ "x-dead-letter-exchange": exchange }), key)).await?;
        client.put_with(&queue, body, with_headers(json!({ "CC": ["cc"], "BCC": ["bcc"] }))).await?;
        client.reject_next(&queue, false).await?;
    }
    assert_eq!(client.get(&fixed).await?.data, b"a");
    for target in &targets {
        let letter = client.get(target).await?;
        assert_eq!((letter.data.as_slice(), header(&letter, "BCC")), (&b"b"[..], NONE));
    }
    Ok(())
}

#[tokio::test]
async fn a_retry_loop_counts_each_kind_of_death_with_the_newest_first() -> TestResult {
    let (broker, client) = frozen().await?;
    let work = unique("work");
    let retry = client.queue(merged(dead_letter_to(&work), json!({ "x-message-ttl": MINUTE_MS }))).await?;
    client.declare(&work, QueueDeclareOptions::durable(), dead_letter_to(&retry)).await?;
    client.put(&work, "a").await?;
    for _ in 0..3 {
        client.reject_next(&work, false).await?;
        assert_ready_after(&broker, MINUTE, &client, &work, 1).await?;
    }
    let letter = client.get(&work).await?;
    assert_eq!(deaths(&letter), json!([[retry, "expired", 3], [work, "rejected", 3]]));
    assert_eq!([header(&letter, "x-first-death-queue"), header(&letter, "x-last-death-queue")], [work, retry]);
    Ok(())
}

#[tokio::test]
async fn a_history_that_a_publisher_wrote_is_replaced_at_the_first_death() -> TestResult {
    let (_broker, client) = start().await?;
    let dead = client.queue(NONE).await?;
    let queue = client.queue(dead_letter_to(&dead)).await?;
    let forged =
        json!({ "x-death": [{ "queue": queue, "reason": "rejected", "count": 7 }], "x-first-death-queue": "q" });
    client.put_with(&queue, "a", with_headers(forged.clone())).await?;
    assert_eq!(headers(&client.reject_next(&queue, false).await?), forged);
    let letter = client.get(&dead).await?;
    assert_eq!(deaths(&letter), json!([[queue, "rejected", 1]]));
    assert_eq!(header(&letter, "x-first-death-queue"), queue);
    Ok(())
}

#[tokio::test]
async fn a_cycle_with_no_rejection_in_it_ends() -> TestResult {
    let (broker, client) = frozen().await?;
    for cause in [json!({ "x-message-ttl": MINUTE_MS }), json!({ "x-max-length": 0 })] {
        let exchange = client.exchange("fanout", NONE).await?;
        let looping = client.queue(merged(json!({ "x-dead-letter-exchange": exchange }), cause)).await?;
        client.bind(&looping, &exchange, "", NONE).await?;
        let witness = client.bound(&exchange, "").await?;
        for body in ["a", "b"] {
            client.put(&looping, body).await?;
            broker.advance(HOUR).await?;
            assert_eq!(client.contents(&witness).await?, body);
        }
        assert_eq!((client.depth(&looping).await?, client.depth(&witness).await?), (0, 0));
    }
    Ok(())
}

#[tokio::test]
async fn one_nack_dead_letters_many_in_order() -> TestResult {
    let (_broker, client) = start().await?;
    let dead = client.queue(NONE).await?;
    let queue = client.queue(dead_letter_to(&dead)).await?;
    client.put(&queue, "abc").await?;
    let mut inbox = client.consume(&queue, NONE).await?;
    inbox.take(3).await?[2].nack(BasicNackOptions { multiple: true, requeue: false }).await?;
    assert_eq!(client.consume(&dead, NONE).await?.letters(3).await?, "abc");
    Ok(())
}

#[tokio::test]
async fn purging_and_deleting_dead_letter_nothing_and_a_missing_exchange_drops() -> TestResult {
    let (_broker, client) = start().await?;
    let dead = client.queue(NONE).await?;
    let queue = client.queue(dead_letter_to(&dead)).await?;
    client.put(&queue, "a").await?;
    client.purge(&queue).await?;
    client.put(&queue, "b").await?;
    client.delete(&queue).await?;
    let lossy = client.queue(json!({ "x-dead-letter-exchange": "missing" })).await?;
    client.put(&lossy, "c").await?;
    client.reject_next(&lossy, false).await?;
    assert_eq!((client.depth(&lossy).await?, client.depth(&dead).await?), (0, 0));
    Ok(())
}
