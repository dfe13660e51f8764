//! Length limits, and what happens at them.

use lapin::options::*;

use crate::support::*;

#[tokio::test]
async fn a_full_queue_does_what_its_overflow_says() -> TestResult {
    let (_broker, client) = start().await?;
    let dead = client.queue(NONE).await?;
    for limit in ["x-max-length", "x-max-length-bytes"] {
        for (kind, overflow, accepted, kept, dropped) in [
            ("classic", "drop-head", "abcde", "de", "abc"),
            ("classic", "reject-publish", "ab", "ab", ""),
            ("classic", "reject-publish-dlx", "ab", "ab", "cde"),
            ("quorum", "drop-head", "abcde", "de", "abc"),
            ("quorum", "reject-publish", "abc", "abc", ""),
        ] {
            let arguments = json!({ "x-queue-type": kind, limit: 2, "x-overflow": overflow });
            let queue = client.queue(merged(arguments.clone(), dead_letter_to(&dead))).await?;
            assert_eq!(client.offer(&queue, "abcde", persistent()).await?, accepted, "{arguments}");
            assert_eq!(client.contents(&queue).await?, kept, "{arguments}");
            eventually(dropped.len() as u32, async || client.depth(&dead).await).await?;
            let letters_dropped = client.drain(&dead).await?;
            assert_eq!(letters(&letters_dropped), dropped, "{arguments}");
            assert!(letters_dropped.iter().all(|message| deaths(message) == json!([[queue, "maxlen", 1]])));
        }
    }
    Ok(())
}

#[tokio::test]
async fn unacknowledged_messages_do_not_count_until_they_return() -> TestResult {
    let (_broker, client) = start().await?;
    for (overflow, kept) in [("drop-head", "cd"), ("reject-publish", "abcd")] {
        let queue = client.queue(json!({ "x-max-length": 2, "x-overflow": overflow })).await?;
        client.put(&queue, "ab").await?;
        client.get(&queue).await?;
        let last = client.get(&queue).await?;
        client.put(&queue, "cd").await?;
        last.nack(BasicNackOptions { multiple: true, requeue: true }).await?;
        assert_eq!(client.contents(&queue).await?, kept);
    }
    Ok(())
}

#[tokio::test]
async fn a_length_of_zero_still_feeds_a_ready_consumer() -> TestResult {
    let (_broker, client) = start().await?;
    let queue = client.queue(json!({ "x-max-length": 0 })).await?;
    client.put(&queue, "x").await?;
    let mut inbox = client.consume(&queue, NONE).await?;
    client.put(&queue, "a").await?;
    assert_eq!(inbox.letters(1).await?, "a");
    Ok(())
}

#[tokio::test]
async fn one_full_queue_nacks_a_fan_out_that_the_others_still_take() -> TestResult {
    let (_broker, client) = start().await?;
    let exchange = client.exchange("fanout", NONE).await?;
    let full = client.queue(json!({ "x-max-length": 0, "x-overflow": "reject-publish" })).await?;
    client.bind(&full, &exchange, "", NONE).await?;
    let roomy = client.bound(&exchange, "").await?;
    assert!(client.publish(&exchange, "", "a", persistent()).await?.is_nack());
    assert_eq!(client.get(&roomy).await?.data, b"a");
    Ok(())
}

#[tokio::test]
async fn a_requeue_past_the_limit_drops_the_head_although_a_consumer_could_take_it() -> TestResult {
    let (_broker, client) = start().await?;
    let dead = client.queue(NONE).await?;
    let queue = client.queue(merged(dead_letter_to(&dead), json!({ "x-max-length": 1 }))).await?;
    let mut inbox = client.consume(&queue, NONE).await?;
    client.put(&queue, "abc").await?;
    inbox.take(3).await?[2].nack(lapin::options::BasicNackOptions { multiple: true, requeue: true }).await?;
    assert_eq!(inbox.letters(1).await?, "c");
    assert_eq!(client.consume(&dead, NONE).await?.letters(2).await?, "ab");
    Ok(())
}
