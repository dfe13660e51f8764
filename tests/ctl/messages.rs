//! The commands that look at messages and move them.

use crate::support::{NONE, TestResult, dead_letter_to, eventually, json, persistent, with_headers};
use crate::tool::{Ctl, start};

#[tokio::test(flavor = "multi_thread")]
async fn messages_are_peeked_at_and_moved_by_a_filter() -> TestResult {
    let broker = start().await?;
    let client = broker.client().await?;
    let from = client.queue(NONE).await?;
    let to = client.queue(NONE).await?;
    client.put(&from, "ab").await?;
    client.put_with(&from, "cde", with_headers(json!({ "region": "E&U" }))).await?;
    let filter = "--filter `region = 'E&U'`";

    assert_eq!(broker.script(&format!("peek_queue {from} payload --offset 1 --count 2")), "b\nc\n");
    let whole = broker.json(&format!("peek_queue {from} {filter}"));
    assert_eq!((&whole[0]["payload"], &whole[0]["properties"]["headers"]["region"]), (&json!("c"), &json!("E&U")));
    broker.ctl(&format!("peek_queue {from} --filter `region =`")).fails(65, "column");
    broker.ctl(&format!("move_messages {from} {to} --filter ``")).fails(64, "expected a condition");
    broker.ctl(&format!("move_messages {from} nowhere")).fails(65, "nowhere");
    broker.ctl(&format!("move_messages nowhere {to}")).fails(65, "no queue 'nowhere'");

    assert_eq!(broker.json(&format!("move_messages {from} {to} {filter} --count 2")), json!({ "moved": 2 }));
    assert_eq!([client.contents(&from).await?, client.contents(&to).await?], ["abe", "cd"]);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_long_move_tells_of_its_progress() -> TestResult {
    let broker = start().await?;
    let client = broker.client().await?;
    let from = client.queue(NONE).await?;
    let to = client.queue(NONE).await?;
    client.fill(&from, 0..3000, persistent()).await?;
    let run = broker.ctl(&format!("move_messages {from} {to}"));
    assert!(run.err.contains(" so far"), "{run:?}");
    assert!(run.ok().ends_with("Moved 3000 messages\n"));
    assert_eq!(client.depth(&to).await?, 3000);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn dead_letters_are_redriven_to_where_they_died() -> TestResult {
    let broker = start().await?;
    let client = broker.client().await?;
    let dead = client.queue(NONE).await?;
    let work = client.queue(dead_letter_to(&dead)).await?;
    client.put(&work, "a").await?;
    client.reject_next(&work, false).await?;
    eventually(1, async || client.depth(&dead).await).await?;
    assert_eq!(broker.script(&format!("redrive_queue {dead}")), "Moved 1 messages\n");
    assert_eq!(client.contents(&work).await?, "a");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_route_is_explained_and_nothing_is_published() -> TestResult {
    let broker = start().await?;
    let client = broker.client().await?;
    let queue = client.queue(NONE).await?;
    client.bind(&queue, "amq.topic", "orders.*", json!({ "x-filter-jms-selector": "total > 10" })).await?;
    let matched = broker.script("explain_route amq.topic orders.new -H total=11");
    assert!(
        matched.starts_with("yes 'amq.topic' -> queue") && matched.ends_with(&format!("Routed to [{queue}]\n")),
        "{matched}"
    );
    let missed = broker.script(r#"explain_route amq.topic orders.new --properties {"headers":{"total":9}}"#);
    assert!(missed.starts_with("no ") && missed.ends_with("Routed to no queue\n"), "{missed}");
    assert_eq!(broker.json(&format!("explain_route `` {queue}"))["queues"], json!([queue]));
    assert_eq!(client.depth(&queue).await?, 0);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn scheduled_messages_are_listed_and_cancelled() -> TestResult {
    let broker = start().await?;
    let client = broker.client().await?;
    let exchange = client.exchange("fanout", json!({ "x-delayed-exchange": true })).await?;
    for (id, delay) in [("late", 7_200_000), ("soon/1", 3_600_000)] {
        client
            .publish(&exchange, "", b"x", with_headers(json!({ "x-delay": delay })).with_message_id(id.into()))
            .await?;
    }
    assert_eq!(broker.script(&format!("list_scheduled {exchange} message_id")), "soon/1\nlate\n");
    let left = broker.script(&format!("cancel_scheduled {exchange} soon/1\nlist_scheduled {exchange}"));
    assert!(left.ends_with("Z\tlate\t\tx\n") && left.lines().count() == 1, "{left}");
    broker.ctl(&format!("cancel_scheduled {exchange} soon/1")).fails(65, "holds no message 'soon/1'");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn half_messages_are_listed_and_resolved() -> TestResult {
    let broker = start().await?;
    let client = broker.client().await?;
    let arguments =
        json!({ "x-transaction-check-queue": client.queue(NONE).await?, "x-transaction-timeout": 3_600_000 });
    let exchange = client.exchange("fanout", arguments).await?;
    let queue = client.bound(&exchange, "").await?;
    for id in ["a", "b"] {
        let half = with_headers(json!({ "x-transaction": "prepare", "x-transaction-id": id }));
        client.publish(&exchange, "", id.as_bytes(), half).await?;
    }
    let left = broker.script(&format!("resolve_transaction {exchange} a rollback\nlist_transactions {exchange}"));
    assert_eq!(left, "b\t0\tfalse\t\tb\n");
    broker.script(&format!("resolve_transaction {exchange} b commit"));
    broker.ctl(&format!("resolve_transaction {exchange} a commit")).fails(65, "holds no transaction 'a'");
    assert_eq!(client.get(&queue).await?.data, b"b");
    assert_eq!(client.depth(&queue).await?, 0);
    Ok(())
}
