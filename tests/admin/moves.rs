//! Where a move or a redrive stops, and which deaths a redrive believes.

use anyhow::Context;
use rustix::process::Signal;
use serde_json::Value;

use crate::api::*;
use crate::support::*;

/// A policy for each way of being full at two one-letter messages.
fn limits() -> impl Iterator<Item = Value> {
    ["max-length", "max-length-bytes"].into_iter().flat_map(|limit| {
        ["drop-head", "reject-publish", "reject-publish-dlx"].map(|overflow| json!({ limit: 2, "overflow": overflow }))
    })
}

#[tokio::test]
async fn both_stop_at_any_length_limit_say_so_and_go_on_when_repeated() -> TestResult {
    let (_broker, api) = managed(&[]).await?;
    let client = api.connect().await?;
    let dead = client.queue(NONE).await?;
    for kind in ["classic", "quorum"] {
        let target = client.queue(merged(of_type(kind), dead_letter_to(&dead))).await?;
        for (verb, body) in [("move", json!({ "to_queue": target })), ("redrive", NONE)] {
            for limit in limits() {
                let (path, case) = (format!("queues/%2F/{dead}/{verb}"), format!("{verb} to {kind} with {limit}"));
                api.set_policy(&target, limit).await?;
                for letter in ["a", "b", "c"] {
                    client.put(&target, letter).await?;
                    client.reject_next(&target, false).await?;
                }
                client.put(&target, "x").await?;
                for moved in [1, 0] {
                    let text = format!("'{target}' in vhost '/' is full; {moved} messages had been moved");
                    api.call("POST", &path, body.clone()).await?.assert_refused(400, &text);
                }
                assert_eq!(client.contents(&target).await?, "xa", "{case}");
                assert_eq!(api.post(&path, body.clone()).await?, json!({ "moved": 2 }), "{case}");
                assert_eq!([client.contents(&target).await?, client.contents(&dead).await?], ["bc", ""], "{case}");
            }
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_small_message_is_not_moved_past_one_that_does_not_fit() -> TestResult {
    let (_broker, api) = managed(&[]).await?;
    let client = api.connect().await?;
    let (from, to) = (client.queue(NONE).await?, client.queue(json!({ "x-max-length-bytes": 3 })).await?);
    for body in ["a", "long", "b"] {
        client.send("", &from, body).await?;
    }
    let answer = api.call("POST", &format!("queues/%2F/{from}/move"), json!({ "to_queue": to })).await?;
    answer.assert_refused(400, "1 messages had been moved");
    assert_eq!([client.contents(&from).await?, client.contents(&to).await?], ["longb", "a"]);
    Ok(())
}

#[tokio::test]
async fn a_long_move_of_a_paged_backlog_ends_its_progress_with_the_error_and_holds_through_a_crash() -> TestResult {
    let (mut broker, api) = managed(SHORT_OF_MEMORY).await?;
    let client = api.connect().await?;
    let (from, to) = (client.queue(NONE).await?, client.queue(json!({ "x-max-length": 1100 })).await?);
    client.fill(&from, 0..1300, persistent()).await?;
    let lines = api.post(&format!("queues/%2F/{from}/move?progress=true"), json!({ "to_queue": to })).await?;
    let last: Value = match lines.as_str() {
        Some(lines) => serde_json::from_str(lines.lines().last().context("no progress")?)?,
        None => lines,
    };
    assert_eq!((&last["done"], &last["moved"]), (&json!(true), &json!(1100)), "{last}");
    assert!(last["reason"].to_string().contains("is full"), "{last}");

    let client = broker.crash().await?;
    assert_eq!((client.depth(&to).await?, client.depth(&from).await?), (1100, 200));
    assert_eq!(client.numbers(&to, 1100, NONE).await?, Vec::from_iter(0..1100));
    assert_eq!(client.numbers(&from, 200, NONE).await?, Vec::from_iter(1100..1300));
    Ok(())
}

/// The headers of a message that has died in `queue`.
fn forged_history(queue: &str) -> Value {
    let death =
        json!({ "queue": queue, "reason": "rejected", "count": 7, "exchange": "forged", "routing-keys": ["forged"] });
    json!({ "x-death": [death], "x-first-death-queue": queue, "x-last-death-queue": queue })
}

#[tokio::test]
async fn a_redrive_leaves_a_message_whose_history_its_publisher_wrote() -> TestResult {
    let (mut broker, api) = managed(&[]).await?;
    let client = api.connect().await?;
    let (dead, staging) = (client.queue(NONE).await?, client.queue(NONE).await?);
    let victim = client.queue(dead_letter_to(&dead)).await?;
    client.put(&victim, "a").await?;
    client.reject_next(&victim, false).await?;
    let genuine = client.drain(&dead).await?.remove(0).properties;

    client.put_with(&dead, "b", genuine).await?;
    client.put_with(&dead, "c", with_headers(forged_history(&victim))).await?;
    let properties = json!({ "delivery_mode": 2, "headers": forged_history(&victim) });
    let over_http = json!({ "routing_key": dead, "payload": "d", "properties": properties });
    api.post("exchanges/%2F/amq.default/publish", over_http).await?;
    client.put_with(&staging, "e", with_headers(forged_history(&victim))).await?;
    api.post(&format!("queues/%2F/{staging}/move"), json!({ "to_queue": dead })).await?;

    let redrive = format!("queues/%2F/{dead}/redrive");
    assert_eq!(api.post(&redrive, NONE).await?["moved"], 0);
    let (api, client) = restarted(&mut broker, Signal::TERM).await?;
    assert_eq!(api.post(&redrive, NONE).await?["moved"], 0);
    assert_eq!([client.contents(&dead).await?, client.contents(&victim).await?], ["bcde", ""]);
    Ok(())
}

#[tokio::test]
async fn a_real_death_does_not_make_a_forged_one_believed() -> TestResult {
    let (_broker, api) = managed(&[]).await?;
    let client = api.connect().await?;
    let (dead, victim) = (client.queue(NONE).await?, client.queue(NONE).await?);
    let (own, redrive) = (client.queue(dead_letter_to(&dead)).await?, format!("queues/%2F/{dead}/redrive"));
    // A forged death in its own queue would lend its address to the real one.
    for claimed in [&victim, &own] {
        client.put_with(&own, "a", with_headers(forged_history(claimed))).await?;
        client.reject_next(&own, false).await?;
        for count in 1..=2 {
            eventually(1, async || client.depth(&dead).await).await?;
            assert_eq!(api.post(&redrive, NONE).await?, json!({ "moved": 1 }));
            let message = client.reject_next(&own, false).await?;
            assert_eq!((message.exchange.as_str(), message.routing_key.as_str()), ("", &*own));
            assert_eq!(deaths(&message), json!([[own, "rejected", count]]));
        }
        assert_eq!(client.purge(&dead).await?, 1);
    }
    client.put_with(&own, "b", with_headers(forged_history(&victim))).await?;
    client.reject_next(&own, false).await?;
    client.delete(&own).await?;
    assert_eq!(api.post(&redrive, NONE).await?["moved"], 0);
    assert_eq!([client.contents(&dead).await?, client.contents(&victim).await?], ["b", ""]);
    Ok(())
}
