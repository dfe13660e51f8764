//! `tx.select`, `tx.commit` and `tx.rollback`.

use anyhow::Result;
use lapin::options::*;

use crate::support::*;

pub async fn transactional(client: &Client) -> Result<Client> {
    let channel = client.plain_channel().await?;
    channel.tx_select().await?;
    Ok(channel)
}

#[tokio::test]
async fn publishes_appear_at_commit_and_never_after_a_rollback() -> TestResult {
    let (_broker, client) = start().await?;
    let (queue, tx) = (client.queue(NONE).await?, transactional(&client).await?);
    tx.put(&queue, "xy").await?;
    tx.tx_rollback().await?;
    tx.put(&queue, "ab").await?;
    assert_eq!(tx.depth(&queue).await?, 0);
    tx.tx_commit().await?;
    tx.put(&queue, "z").await?;
    tx.close_channel().await?;
    assert_eq!(client.contents(&queue).await?, "ab");
    Ok(())
}

#[tokio::test]
async fn only_committed_acks_take_effect() -> TestResult {
    let (_broker, client) = start().await?;
    let (queue, tx) = (client.queue(NONE).await?, transactional(&client).await?);
    client.put(&queue, "abc").await?;
    for _ in 0..3 {
        tx.get(&queue).await?;
    }
    tx.basic_ack(2, BasicAckOptions { multiple: true }).await?;
    tx.tx_rollback().await?;
    assert_eq!(tx.depth(&queue).await?, 0, "a rollback does not requeue");
    tx.basic_ack(2, Default::default()).await?;
    tx.tx_commit().await?;
    tx.basic_ack(3, Default::default()).await?;
    tx.close_channel().await?;
    assert_eq!(client.consume(&queue, NONE).await?.letters(2).await?, "ac");
    Ok(())
}

#[tokio::test]
async fn a_reject_waits_for_the_commit() -> TestResult {
    let (_broker, client) = start().await?;
    let (dead, tx) = (client.queue(NONE).await?, transactional(&client).await?);
    let queue = client.queue(dead_letter_to(&dead)).await?;
    client.put(&queue, "ab").await?;
    tx.reject_next(&queue, true).await?;
    tx.reject_next(&queue, false).await?;
    assert_eq!((tx.depth(&queue).await?, tx.depth(&dead).await?), (0, 0));
    tx.tx_commit().await?;
    assert_eq!([client.get(&queue).await?.data, client.get(&dead).await?.data], [b"a", b"b"]);
    Ok(())
}

#[tokio::test]
async fn a_channel_has_transactions_or_confirms_but_not_both() -> TestResult {
    let (_broker, client) = start().await?;
    let tx = transactional(&client).await?;
    assert_refused(tx.confirm_select(Default::default()).await, 406, "cannot switch from tx to confirm mode");
    assert_refused(client.tx_select().await, 406, "cannot switch from confirm to tx mode");
    Ok(())
}

#[tokio::test]
async fn a_commit_fails_when_a_full_queue_refuses_a_message() -> TestResult {
    let (_broker, client) = start().await?;
    let queue = client.queue(json!({ "x-max-length": 1, "x-overflow": "reject-publish" })).await?;
    let tx = transactional(&client).await?;
    tx.put(&queue, "ab").await?;
    assert_refused(tx.tx_commit().await, 406, "partial tx completion");
    Ok(())
}
