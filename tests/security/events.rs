//! `amq.rabbitmq.event` and `amq.rabbitmq.log`.

use anyhow::Result;
use serde_json::Value;

use crate::api::{EVERYTHING, managed, restarted};
use crate::method;
use crate::rig::admits;
use crate::support::*;

const EVENTS: &str = "amq.rabbitmq.event";

/// A queue that has the messages of `exchange` with these keys.
async fn watch(client: &Client, exchange: &str, keys: &[&str]) -> Result<String> {
    let queue = client.queue(NONE).await?;
    for key in keys {
        client.bind(&queue, exchange, key, NONE).await?;
    }
    Ok(queue)
}

/// The next events, each as its key and these headers.
async fn next_events(client: &Client, queue: &str, count: usize, names: &[&str]) -> Result<Value> {
    let mut events = Vec::new();
    for _ in 0..count {
        let event = client.get(queue).await?;
        event.ack(Default::default()).await?;
        let fields = names.iter().map(|name| header(&event, name));
        events.push(Value::from_iter([json!(event.routing_key.as_str())].into_iter().chain(fields)));
    }
    Ok(events.into())
}

#[tokio::test]
async fn events_name_what_has_changed_and_who_did_it() -> TestResult {
    let (broker, api) = managed(&[]).await?;
    let alice = api.add_user("alice", "policymaker", EVERYTHING).await?;
    let watcher = broker.client().await?;
    let queue = watch(&watcher, EVENTS, &["queue.*", "exchange.*", "policy.*", "vhost.*", "user.deleted"]).await?;
    let client = alice.connect().await?;
    client.declare("orders", Default::default(), NONE).await?;
    client.declare("orders", Default::default(), NONE).await?;
    alice.put("exchanges/%2F/sales", json!({ "type": "fanout" })).await?;
    alice.set_policy("nothing", json!({ "max-length": 1 })).await?;
    api.delete("queues/%2F/orders").await?;
    api.delete("users/alice").await?;
    let expected = json!([
        ["queue.created", "orders", "alice"],
        ["exchange.created", "sales", "alice"],
        ["policy.set", "nothing", "alice"],
        ["queue.deleted", "orders", "guest"],
        ["user.deleted", "alice", "guest"],
    ]);
    assert_eq!(next_events(&watcher, &queue, 5, &["name", "user_who_performed_action"]).await?, expected);
    Ok(())
}

#[tokio::test]
async fn a_dropped_connection_reports_its_consumers_and_channels() -> TestResult {
    let broker = Process::start(&[]).await?;
    let watcher = broker.client().await?;
    let work = watcher.queue(NONE).await?;
    let queue = watch(&watcher, EVENTS, &["consumer.*", "channel.closed", "connection.closed"]).await?;
    let mut wire = Wire::open(&broker.url()).await?;
    wire.call(&method!(1, Basic basic::Consume { queue: work.as_str().into(), consumer_tag: "worker".into() })).await?;
    drop(wire);
    let expected = json!([
        ["consumer.created", "worker", work],
        ["consumer.deleted", "worker", work],
        ["channel.closed", null, null],
        ["connection.closed", null, null],
    ]);
    assert_eq!(next_events(&watcher, &queue, 4, &["consumer_tag", "queue"]).await?, expected);
    Ok(())
}

#[tokio::test]
async fn a_binding_gets_events_after_a_crash_and_no_client_can_forge_one() -> TestResult {
    let mut broker = Process::start(&[]).await?;
    let queue = watch(&broker.client().await?, EVENTS, &["user.authentication.failure"]).await?;
    let (_, client) = restarted(&mut broker, rustix::process::Signal::KILL).await?;
    assert_refused(client.channel().await?.send(EVENTS, "user.authentication.failure", "").await, 403, "internal");
    assert_refused(client.channel().await?.bind_exchange(EVENTS, "amq.fanout", "").await, 403, "internal");
    assert_refused(client.channel().await?.queue(json!({ "x-dead-letter-exchange": EVENTS })).await, 403, "internal");
    assert!(!admits(&broker, "mallory", "wrong").await?);
    let expected = json!([["user.authentication.failure", "mallory", "127.0.0.1"]]);
    assert_eq!(next_events(&client, &queue, 1, &["name", "peer_host"]).await?, expected);
    Ok(())
}

#[tokio::test]
async fn only_one_virtual_host_has_the_exchanges_and_it_gets_the_events_of_all() -> TestResult {
    let (_broker, api) = managed(&[("event_vhost", "ops")]).await?;
    assert!(!api.connect().await?.has_exchange(EVENTS).await?);
    api.put("vhosts/ops", NONE).await?;
    let watcher = Client::connect(&api.amqp_url("ops")).await?;
    let queue = watch(&watcher, EVENTS, &["queue.created"]).await?;
    api.put("queues/%2F/orders", json!({})).await?;
    assert_eq!(next_events(&watcher, &queue, 1, &["vhost"]).await?, json!([["queue.created", "/"]]));
    Ok(())
}

#[tokio::test]
async fn the_log_exchange_has_each_line_under_its_level() -> TestResult {
    let broker = Process::start(&[]).await?;
    let watcher = broker.client().await?;
    let queue = watch(&watcher, "amq.rabbitmq.log", &["warning"]).await?;
    assert!(!admits(&broker, "mallory", "wrong").await?);
    let line = String::from_utf8(watcher.get(&queue).await?.data)?;
    assert!(line.contains("login refused") && line.contains("mallory"), "{line}");
    Ok(())
}

#[tokio::test]
async fn the_log_is_for_administrators_unless_the_settings_open_it() -> TestResult {
    for (setting, is_open) in [("auto", false), ("true", true)] {
        let (_broker, api) = managed(&[("log_exchange", setting)]).await?;
        let alice = api.add_user("alice", "monitoring", EVERYTHING).await?;
        let bound = alice.connect().await?.bound("amq.rabbitmq.log", "#").await;
        let by_api = alice.call("POST", "bindings/%2F/e/amq.rabbitmq.log/e/amq.fanout", json!({})).await?;
        if is_open {
            assert_eq!((bound.is_ok(), by_api.status), (true, 201));
        } else {
            assert_refused(bound, 403, "needs the tag administrator");
            by_api.assert_refused(401, "needs the tag administrator");
        }
    }
    Ok(())
}

#[tokio::test]
async fn no_policy_leads_the_log_elsewhere() -> TestResult {
    let (broker, api) = managed(&[]).await?;
    let watcher = broker.client().await?;
    let (warnings, diverted) =
        (watch(&watcher, "amq.rabbitmq.log", &["warning"]).await?, watcher.bound("amq.fanout", "").await?);
    api.set_policy("amq.rabbitmq", json!({ "alternate-exchange": "amq.fanout" })).await?;
    api.put("vhosts/logged", NONE).await?;
    assert!(!admits(&broker, "mallory", "wrong").await?);
    watcher.get(&warnings).await?;
    assert_eq!(watcher.depth(&diverted).await?, 0);
    Ok(())
}

#[tokio::test]
async fn no_policy_sends_messages_to_the_event_or_the_log_exchange() -> TestResult {
    let (_broker, api) = managed(&[]).await?;
    for key in ["dead-letter-exchange", "alternate-exchange"] {
        for target in [EVENTS, "amq.rabbitmq.log"] {
            let policy = json!({ "pattern": "", "definition": { key: target } });
            api.call("PUT", "policies/%2F/forge", policy).await?.assert_refused(400, "only the broker may send");
        }
    }
    Ok(())
}

#[tokio::test]
async fn links_report_their_states() -> TestResult {
    let (broker, api) = managed(&[]).await?;
    let watcher = broker.client().await?;
    let queue = watch(&watcher, EVENTS, &["shovel.#", "federation.#"]).await?;
    let shovel = json!({ "src-uri": "amqp://", "src-queue": "a", "dest-uri": "amqp://", "dest-queue": "b" });
    api.put("parameters/shovel/%2F/mover", json!({ "value": shovel })).await?;
    let expected = json!([["shovel.worker.status", "mover", "starting"], ["shovel.worker.status", "mover", "running"]]);
    assert_eq!(next_events(&watcher, &queue, 2, &["name", "status"]).await?, expected);
    api.delete("parameters/shovel/%2F/mover").await?;
    assert_eq!(next_events(&watcher, &queue, 1, &["name"]).await?, json!([["shovel.worker.removed", "mover"]]));

    api.put("parameters/federation-upstream/%2F/up", json!({ "value": { "uri": "amqp://127.0.0.1:1" } })).await?;
    api.set_policy("amq.match", json!({ "federation-upstream": "up" })).await?;
    let expected = ["starting", "error"].map(|status| json!(["federation.link.status", "amq.match", "up", status]));
    assert_eq!(next_events(&watcher, &queue, 2, &["exchange", "upstream", "status"]).await?, json!(expected));
    Ok(())
}
