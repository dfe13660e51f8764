//! Dead letters are counted by why they died, and each group can be redriven alone.

use futures_util::future::try_join_all;

use crate::api::*;
use crate::support::*;

#[tokio::test]
async fn a_large_group_is_found_behind_more_reasons_than_are_counted_and_is_redriven_alone() -> TestResult {
    let (_broker, api) = managed(SHORT_OF_MEMORY).await?;
    let client = api.connect().await?;
    let dead = client.queue(NONE).await?;
    let work = client.queue(dead_letter_to(&dead)).await?;
    let reasons = (0..1500).map(|number| format!("order {number}")).chain(vec!["timeout".into(); 30]);
    let publish = |reason| client.publish("", &work, b"x", with_headers(json!({ "x-reject-reason": reason })));
    try_join_all(reasons.map(publish)).await?;
    let mut inbox = client.consume(&work, NONE).await?;
    let last = inbox.take(1530).await?.pop().unwrap();
    client.cancel(&inbox).await?;
    last.nack(lapin::options::BasicNackOptions { multiple: true, requeue: false }).await?;
    eventually(1530, async || client.depth(&dead).await).await?;
    client.put(&dead, "ab").await?;

    let view = api.get(&format!("queues/%2F/{dead}/dead-letters")).await?;
    let first = &view["groups"][0];
    assert_eq!(
        json!([first["count"], first["reason"], first["queue"], first["reject_reason"]]),
        json!([30, "rejected", work, "timeout"])
    );
    assert_eq!(json!([view["other_dead_letters"], view["never_died"], view["unread"]]), json!([501, 2, 0]));
    assert_eq!(api.get(&format!("queues/%2F/{dead}/dead-letters?count=32")).await?["unread"], 1500);

    let redrive = format!("queues/%2F/{dead}/redrive");
    api.call("POST", &redrive, json!({ "group": "" })).await?.assert_refused(400, "group");
    assert_eq!(api.post(&redrive, json!({ "group": first["id"] })).await?, json!({ "moved": 30 }));
    assert_eq!(client.depth(&dead).await?, 1502);
    Ok(())
}
