//! The audit trail.

use std::fs;
use std::path::Path;

use anyhow::Result;
use serde_json::Value;

use crate::api::{Answer, EVERYTHING, managed};
use crate::mocks::{Key, Provider};
use crate::rig::{admits, start};
use crate::support::*;

fn records(file: &Path) -> Result<Vec<Value>> {
    let text = fs::read_to_string(file).unwrap_or_default();
    Ok(text
        .split_inclusive('\n')
        .filter(|line| line.ends_with('\n'))
        .map(serde_json::from_str)
        .collect::<Result<_, _>>()?)
}

fn summary(record: &Value) -> String {
    ["user", "via", "action", "outcome"].map(|field| record[field].as_str().unwrap_or_default()).join(" | ")
}

#[tokio::test]
async fn it_says_who_did_what_from_where_and_how_that_ended() -> TestResult {
    let (broker, api) = managed(&[("audit_log", "audit.jsonl")]).await?;
    let alice = api.add_user("alice", "management", ["^own", ".*", ".*"]).await?;
    let client = alice.connect().await?;
    for queue in ["own-a", "own-b"] {
        client.declare(queue, Default::default(), NONE).await?;
    }
    client.put("own-a", "ab").await?;
    assert!(client.queue(NONE).await.is_err());
    assert!(!admits(&broker, "mallory\n{\"forged\": 1}", "wrong").await?);
    alice.get("queues/%2F/own-a/messages").await?;
    alice
        .post("queues/%2F/own-a/get", json!({ "count": 1, "ackmode": "ack_requeue_false", "encoding": "auto" }))
        .await?;
    alice.post("queues/%2F/own-a/move", json!({ "to_queue": "own-b" })).await?;
    assert_eq!(alice.status("GET", "audit").await?, 401);
    assert_eq!(api.status("DELETE", "queues/%2F/missing").await?, 404);

    let expected = [
        "guest | api | log in | ok",
        "guest | api | PUT /users/{user} | ok",
        "guest | api | PUT /permissions/{vhost}/{user} | ok",
        "alice | amqp | log in | ok",
        "alice | amqp | use a resource | refused",
        "mallory\n{\"forged\": 1} | amqp | log in | refused",
        "alice | api | log in | ok",
        "alice | api | read messages | ok",
        "alice | api | POST /queues/{vhost}/{queue}/get | ok",
        "alice | api | move messages | ok",
        "alice | api | POST /queues/{vhost}/{queue}/move | ok",
        "alice | api | GET /audit | refused",
        "guest | api | DELETE /queues/{vhost}/{queue} | failed",
    ];
    let file = broker.directory().join("audit.jsonl");
    eventually(expected.map(String::from).to_vec(), async || Ok(Vec::from_iter(records(&file)?.iter().map(summary))))
        .await?;
    let written = records(&file)?;
    assert!(written.iter().all(|record| record["address"].as_str().unwrap().starts_with("127.0.0.1:")));
    assert_eq!(written[9]["details"], json!({ "vhost": "/", "queue": "own-a", "to_queue": "own-b", "moved": "1" }));
    assert_eq!(api.get("audit").await?, Value::from_iter(written.into_iter().rev()));
    Ok(())
}

#[tokio::test]
async fn the_file_can_be_rotated_and_without_one_the_log_has_the_records() -> TestResult {
    let (broker, api) = managed(&[("audit_log", "audit.jsonl")]).await?;
    let file = broker.directory().join("audit.jsonl");
    let last_name = async || Ok(records(&file)?.pop().map(|record| record["details"]["vhost"].clone()));
    for name in ["first", "second"] {
        api.put(&format!("vhosts/{name}"), NONE).await?;
        eventually(Some(json!(name)), last_name).await?;
        fs::rename(&file, file.with_extension(name))?;
    }

    let (broker, api) = managed(&[("log_format", "json")]).await?;
    api.put("vhosts/third", NONE).await?;
    assert!(broker.logged("PUT /vhosts").await?.contains("third"));
    Ok(())
}

#[tokio::test]
async fn no_secret_reaches_the_trail_the_log_or_the_events() -> TestResult {
    let provider = Provider::start(Key::ecdsa()).await?;
    let (broker, api) = start(&provider.settings(), &[("log_level", "debug")]).await?;
    let watcher = broker.client().await?;
    let queue = watcher.bound("amq.rabbitmq.event", "#").await?;
    watcher.bind(&queue, "amq.rabbitmq.log", "#", NONE).await?;

    let (token, lapsed) = (provider.token(json!({})), provider.token(json!({ "exp": 1 })));
    api.put("users/bob", json!({ "password": "hunter2", "tags": "" })).await?;
    api.permit("%2F", "bob", EVERYTHING).await?;
    api.call("PUT", "users/bob", json!({ "password": ["hunter2"], "tags": 7 })).await?;
    api.post("definitions", json!({ "users": [{ "name": "carol", "password": "hunter2", "tags": "" }] })).await?;
    let uri = "amqp://bob:hunter2@127.0.0.1:1";
    api.put("parameters/federation-upstream/%2F/up", json!({ "value": { "uri": uri } })).await?;
    api.call("PUT", "parameters/shovel/%2F/bad", json!({ "value": { "src-uri": format!("{uri}/a/b c") } })).await?;
    let message = json!({ "routing_key": "", "payload": "hunter2", "payload_encoding": "string", "properties": {} });
    api.post("exchanges/%2F/amq.fanout/publish", message).await?;
    for (name, secret) in [("bob", "hunter2"), ("bob", "hunter2!"), ("", &token), ("", &lapsed), (&token, "")] {
        admits(&broker, name, secret).await?;
        api.with_login(name, secret).status("GET", "whoami").await?;
        Answer::to(api.anonymous().request("GET", "whoami").bearer_auth(secret)).await?;
    }
    api.put("vhosts/last", NONE).await?;

    let mut told = api.get("audit").await?.to_string();
    let mut inbox = watcher.consume(&queue, NONE).await?;
    loop {
        let message = inbox.next().await?;
        told += &format!("{} {}\n", headers(&message), String::from_utf8_lossy(&message.data));
        if message.routing_key.as_str() == "vhost.created" {
            break;
        }
    }
    told += &broker.log();
    assert!(told.contains("federation-upstream") && told.contains("the token expired"));
    for secret in ["hunter2", token.rsplit('.').next().unwrap(), lapsed.rsplit('.').next().unwrap(), &token[..80]] {
        assert_eq!(told.lines().find(|line| line.contains(secret)), None);
    }
    Ok(())
}

#[tokio::test]
async fn a_request_cannot_choose_what_its_record_says() -> TestResult {
    let (_broker, api) = managed(&[]).await?;
    let padded = json!({ "pad": "x".repeat(100_000), "tags": "administrator", "password": "p", "user": null });
    api.put("users/new?tags=none&user=other", padded).await?;
    api.put("global-parameters/pin", json!({ "value": 7331 })).await?;
    api.post("definitions", json!({ "users": [{ "name": "imported", "password": "p", "tags": "" }] })).await?;
    let details = api.column("audit", "details").await?;
    assert_eq!(details[1], json!({ "users": "imported", "vhosts": "" }));
    assert_eq!(details[2], json!({ "name": "pin" }));
    let whole = json!({
        "user": "new", "tags": "administrator", "password": "(given)", "query.tags": "none", "query.user": "other",
    });
    assert_eq!(details[3], whole);
    Ok(())
}
