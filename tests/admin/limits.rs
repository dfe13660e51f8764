//! The limits of virtual hosts and users.

use crate::api::*;
use crate::support::*;

#[tokio::test]
async fn a_connection_past_a_limit_is_refused_until_another_closes() -> TestResult {
    for limit in ["vhost-limits/%2F/max-connections", "user-limits/guest/max-connections"] {
        let (_broker, api) = managed(&[]).await?;
        api.put(limit, json!({ "value": 1 })).await?;
        let first = api.connect().await?;
        assert_refused(api.connect().await, 530, "limit (1) is reached");
        first.disconnect().await?;
        eventually(json!([]), async || api.get("connections").await).await?;
        let _second = api.connect().await?;
        api.put(limit, json!({ "value": -1 })).await?;
        api.connect().await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_users_channels_are_counted_over_all_their_connections() -> TestResult {
    let (_broker, api) = managed(&[]).await?;
    api.put("user-limits/guest/max-channels", json!({ "value": 2 })).await?;
    let (_first, second) = (api.connect().await?, api.connect().await?);
    assert_refused(second.channel().await, 530, "user limit of (2)");
    Ok(())
}

#[tokio::test]
async fn the_limit_on_queues_holds_on_every_way_in_and_survives_a_crash() -> TestResult {
    let (mut broker, api) = managed(&[]).await?;
    api.put("vhost-limits/%2F/max-queues", json!({ "value": 1 })).await?;
    api.put("queues/%2F/first", json!({ "durable": true })).await?;
    let (client, api) = (broker.crash().await?, Api::of(&broker).await?);
    assert_refused(client.queue(NONE).await, 406, "(1) is reached");
    api.call("PUT", "queues/%2F/second", NONE).await?.assert_refused(400, "(1) is reached");
    let file = json!({ "queues": [{ "name": "second" }] });
    api.call("POST", "definitions/%2F", file).await?.assert_refused(400, "(1) is reached");
    api.put("queues/%2F/first", json!({ "durable": true })).await?;
    api.delete("vhost-limits/%2F/max-queues").await?;
    api.put("queues/%2F/second", NONE).await
}
