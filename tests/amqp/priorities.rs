//! Priority queues.

use crate::support::*;

#[tokio::test]
async fn higher_priorities_go_first_and_those_above_the_maximum_count_as_it() -> TestResult {
    let (_broker, client) = start().await?;
    for (arguments, expected) in [
        (json!({ "x-max-priority": 3 }), "bcdae"),
        (json!({ "x-max-priority": 255 }), "cbdae"),
        (json!({ "x-max-priority": 0 }), "bcdae"),
        (NONE, "abcde"),
    ] {
        let queue = client.queue(arguments).await?;
        client.put(&queue, "a").await?;
        for (body, priority) in [("b", 3), ("c", 255), ("d", 1), ("e", 0)] {
            client.put_with(&queue, body, persistent().with_priority(priority)).await?;
        }
        assert_eq!(client.contents(&queue).await?, expected);
    }
    Ok(())
}

#[tokio::test]
async fn a_requeued_message_returns_to_its_own_level() -> TestResult {
    let (_broker, client) = start().await?;
    let queue = client.queue(json!({ "x-max-priority": 2 })).await?;
    client.put(&queue, "ab").await?;
    let held = client.get(&queue).await?;
    client.put_with(&queue, "Z", persistent().with_priority(2)).await?;
    held.reject(lapin::options::BasicRejectOptions { requeue: true }).await?;
    assert_eq!(client.contents(&queue).await?, "Zab");
    Ok(())
}

#[tokio::test]
async fn a_full_priority_queue_drops_what_it_would_deliver_next() -> TestResult {
    let (_broker, client) = start().await?;
    let queue = client.queue(json!({ "x-max-priority": 3, "x-max-length": 2 })).await?;
    for (body, priority) in [("a", 1), ("b", 3), ("c", 2)] {
        client.put_with(&queue, body, persistent().with_priority(priority)).await?;
    }
    assert_eq!(client.contents(&queue).await?, "ca");
    Ok(())
}
