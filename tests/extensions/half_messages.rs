use crate::*;

/// An exchange for half messages, its check queue, and a queue that is bound to it with the empty key.
struct Outbox {
    exchange: String,
    checks: String,
    queue: String,
}

impl Outbox {
    async fn new(client: &Client, more: Value) -> Result<Self> {
        let checks = client.queue(NONE).await?;
        let arguments = merged(json!({ "x-transaction-check-queue": checks, "x-transaction-timeout": HOUR_MS }), more);
        let (exchange, queue) = exchange_and_queue(client, "direct", arguments).await?;
        Ok(Self { exchange, checks, queue })
    }

    async fn prepare(&self, client: &Client, id: &str, body: &str) -> TestResult {
        assert!(send(client, &self.exchange, body, instruction("prepare", id)).await?);
        Ok(())
    }

    /// Says whether the id was held. Neither the key nor the body of an answer matters.
    async fn answer(&self, client: &Client, verb: &str, id: &str) -> Result<bool> {
        let confirmation = client.publish(&self.exchange, "other", "?", with_headers(instruction(verb, id))).await?;
        Ok(confirmation.take_message().inspect(|returned| assert_eq!(returned.reply_code, 312)).is_none())
    }
}

fn instruction(verb: &str, id: &str) -> Value {
    json!({ "x-transaction": verb, "x-transaction-id": id })
}

#[tokio::test]
async fn a_commit_from_any_connection_routes_the_message_once_and_a_rollback_drops_it() -> TestResult {
    let (broker, client) = start().await?;
    let (outbox, other) = (Outbox::new(&client, NONE).await?, broker.client().await?);
    for (id, body) in [("1", "a"), ("1", "x"), ("2", "b")] {
        outbox.prepare(&client, id, body).await?;
    }
    assert_eq!(client.depth(&outbox.queue).await?, 0);
    for (verb, id, held) in
        [("rollback", "2", true), ("commit", "2", false), ("commit", "1", true), ("commit", "1", false)]
    {
        assert_eq!(outbox.answer(&other, verb, id).await?, held, "{verb} {id}");
    }
    send(&client, &outbox.exchange, "c", NONE).await?;
    let messages = client.drain(&outbox.queue).await?;
    assert_eq!(letters(&messages), "ac");
    assert_eq!(headers(&messages[0]), json!({ "x-transaction-id": "1" }));
    Ok(())
}

#[tokio::test]
async fn a_silent_publisher_is_asked_up_to_the_limit_and_the_message_then_parked() -> TestResult {
    let (broker, client) = frozen().await?;
    let times = json!({ "x-transaction-check-interval": 5 * MINUTE_MS, "x-transaction-check-limit": 2 });
    let outbox = Outbox::new(&client, times).await?;
    for id in ["a", "b"] {
        outbox.prepare(&client, id, id).await?;
        for (count, wait) in [(1, HOUR), (2, 5 * MINUTE)] {
            assert_ready_after(&broker, wait, &client, &outbox.checks, 1).await?;
            let check = client.drain(&outbox.checks).await?.remove(0);
            assert_eq!(headers(&check), merged(instruction("check", id), json!({ "x-transaction-checks": count })));
            assert_eq!(check.data, id.as_bytes());
        }
    }
    broker.advance(24 * HOUR).await?;
    assert_eq!((client.depth(&outbox.checks).await?, client.depth(&outbox.queue).await?), (0, 0));
    assert!(outbox.answer(&client, "commit", "a").await?);
    assert_eq!(headers(&client.get(&outbox.queue).await?), json!({ "x-transaction-id": "a" }));
    Ok(())
}

#[tokio::test]
async fn a_crash_keeps_what_is_held_and_every_answer() -> TestResult {
    let (mut broker, client) = crashable().await?;
    let outbox = Outbox::new(&client, NONE).await?;
    for id in ["a", "b", "c"] {
        outbox.prepare(&client, id, id).await?;
    }
    outbox.answer(&client, "commit", "a").await?;
    outbox.answer(&client, "rollback", "b").await?;

    let client = broker.crash().await?;
    for (id, held) in [("a", false), ("b", false), ("c", true)] {
        assert_eq!(outbox.answer(&client, "commit", id).await?, held, "{id}");
    }
    assert_eq!(client.contents(&outbox.queue).await?, "ac");
    Ok(())
}

#[tokio::test]
async fn a_crash_keeps_the_time_of_a_check() -> TestResult {
    let (broker, client) = frozen().await?;
    let outbox = Outbox::new(&client, NONE).await?;
    outbox.prepare(&client, "a", "a").await?;
    broker.advance(20 * MINUTE).await?;

    broker.crash().await?;
    let client = connect(&broker).await?;
    assert_ready_after(&broker, 40 * MINUTE, &client, &outbox.checks, 1).await?;
    assert_eq!(header(&client.get(&outbox.checks).await?, "x-transaction-checks"), 1);
    Ok(())
}

#[tokio::test]
async fn a_half_message_can_be_delayed_filtered_grouped_and_retried() -> TestResult {
    let (broker, client) = frozen().await?;
    let outbox = Outbox::new(&client, json!({ "x-delayed-exchange": true })).await?;
    let queue = client.queue(json!({ "x-message-groups": true, "x-retry-delays": [MINUTE_MS] })).await?;
    client.bind(&queue, &outbox.exchange, "", json!({ "x-filter-tags": "paid" })).await?;
    for (id, tag) in [("x", "unpaid"), ("a", "paid"), ("b", "paid")] {
        let headers =
            merged(instruction("prepare", id), json!({ "x-delay": HOUR_MS, "TAGS": tag, "x-group-id": "one" }));
        send(&client, &outbox.exchange, id, headers).await?;
        outbox.answer(&client, "commit", id).await?;
    }
    assert_ready_after(&broker, HOUR, &client, &queue, 2).await?;
    assert_eq!(client.reject_next(&queue, true).await?.data, b"a");
    client.round_trip().await?;
    broker.advance(MINUTE - TICK).await?;
    assert_eq!(client.contents(&queue).await?, "");
    broker.advance(TICK).await?;
    let again = client.get(&queue).await?;
    assert_eq!(again.data, b"a");
    again.ack(Default::default()).await?;
    assert_eq!(client.get(&queue).await?.data, b"b");
    Ok(())
}

#[tokio::test]
async fn a_wrong_instruction_is_refused_by_name_and_a_plain_exchange_ignores_it() -> TestResult {
    let (_broker, client) = start().await?;
    let outbox = Outbox::new(&client, NONE).await?;
    let (plain, queue) = exchange_and_queue(&client, "direct", NONE).await?;
    for (headers, name) in [
        (instruction("maybe", "1"), "'x-transaction'"),
        (json!({ "x-transaction": "prepare" }), "x-transaction-id"),
        (json!({ "x-transaction": "commit", "x-transaction-id": 1 }), "x-transaction-id"),
    ] {
        assert_refused(send(&client.channel().await?, &outbox.exchange, "a", headers.clone()).await, 406, name);
        send(&client, &plain, "a", headers).await?;
    }
    assert_eq!(client.contents(&queue).await?, "aaa");
    for name in ["x-transaction-check-queue", "x-transaction-timeout", "x-transaction-check-limit"] {
        assert_refused(client.channel().await?.exchange("direct", json!({ name: -1 })).await, 406, name);
    }
    Ok(())
}

#[tokio::test]
async fn a_message_that_follows_a_commit_does_not_overtake_it() -> TestResult {
    let (_broker, client) = start().await?;
    let outbox = Outbox::new(&client, NONE).await?;
    let batch = [
        ("a", NONE),
        ("b", instruction("prepare", "1")),
        ("?", instruction("commit", "1")),
        ("d", instruction("prepare", "2")),
        ("c", NONE),
        ("?", instruction("commit", "2")),
        ("e", NONE),
    ];
    send_together(&client, &outbox.exchange, batch.map(|(body, headers)| (body.into(), headers))).await?;
    assert_eq!(client.contents(&outbox.queue).await?, "abcde");
    Ok(())
}
