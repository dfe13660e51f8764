//! A dry run says what its operation would do, and changes nothing.

use anyhow::Result;
use lapin::options::{ExchangeDeclareOptions, QueueDeclareOptions};
use serde_json::Value;

use crate::api::*;
use crate::support::*;

pub async fn dry_run(api: &Api, method: &str, path: &str, body: Value) -> Result<Value> {
    let answer = api.call(method, &format!("{path}?dry_run=true"), body).await?;
    assert_eq!((answer.status, &answer.body["dry_run"]), (200, &json!(true)), "{answer:?}");
    Ok(answer.body)
}

/// The sentences of one kind of effect.
pub fn said<'a>(run: &'a Value, kind: &str) -> Vec<&'a str> {
    let effects = run["effects"].as_array().into_iter().flatten();
    effects.filter(|effect| effect["kind"] == kind).filter_map(|effect| effect["text"].as_str()).collect()
}

pub fn policy(pattern: &str, definition: Value) -> Value {
    json!({ "pattern": pattern, "apply-to": "queues", "definition": definition })
}

pub async fn declare(client: &Client, name: &str, arguments: Value) -> TestResult {
    client.declare(name, QueueDeclareOptions::durable(), arguments).await.map(drop)
}

async fn schedule(client: &Client, exchange: &str, id: &str) -> TestResult {
    let properties = with_headers(json!({ "x-delay": HOUR_MS })).with_message_id(id.into());
    client.publish(exchange, "", b"x", properties).await.map(drop)
}

#[tokio::test]
async fn a_route_that_has_none_refuses_and_any_spelling_of_the_flag_is_one() -> TestResult {
    let (_broker, api) = managed(&[]).await?;
    api.call("PUT", "queues/%2F/q?dry_run=true", NONE).await?.assert_refused(400, "no dry run");
    api.call("POST", "node/stop_app?dry_run=true", NONE).await?.assert_refused(400, "no dry run");
    assert!(!api.has_queue("q").await?);
    api.put("queues/%2F/q", NONE).await?;
    for flag in
        ["dry_run", "dry_run=1", "dry-run=true", "dryrun=true", "dryRun=1", "DRY_RUN", "dry_run=false&dry_run=true"]
    {
        assert_eq!(api.status("DELETE", &format!("queues/%2F/q?{flag}")).await?, 200, "{flag}");
    }
    let flag = json!({ "dry_run": true });
    for (method, path, body) in [
        ("PUT", "policies/%2F/p", merged(policy("q", json!({ "max-length": 0 })), flag.clone())),
        ("DELETE", "queues/%2F/q", flag),
        ("POST", "definitions/%2F", json!({ "dryRun": true, "queues": [] })),
    ] {
        api.call(method, path, body).await?.assert_refused(400, "belongs in the query");
    }
    let reader = api.add_user("reader", "management", ["", "", ".*"]).await?;
    assert_eq!(reader.status("DELETE", "queues/%2F/q?dry_run=true").await?, 401);
    assert_eq!(api.status("DELETE", "queues/%2F/q?dry_run=false").await?, 204);
    Ok(())
}

#[tokio::test]
async fn purging_and_deleting_count_messages_in_every_state() -> TestResult {
    let (_broker, api) = managed(&[]).await?;
    let client = api.connect().await?;
    declare(&client, "q", merged(keeping_for("nowhere"), json!({ "x-retry-delays": "1h" }))).await?;
    client.put("q", "abcdefg").await?;
    for requeue in [false, false, false, true] {
        client.reject_next("q", requeue).await?;
    }
    let _held = client.get("q").await?;
    declare(&client, "feeder", dead_letter_to("q")).await?;
    let exchange =
        client.exchange("fanout", json!({ "x-delayed-exchange": true, "x-transaction-check-queue": "q" })).await?;
    schedule(&client, &exchange, "id").await?;

    let purge = dry_run(&api, "DELETE", "queues/%2F/q/contents", NONE).await?;
    assert_eq!(said(&purge, "lost"), ["2 ready messages", "1 message waiting to retry"]);
    assert_eq!(said(&purge, "stays"), ["1 unacknowledged message", "3 kept dead letters"]);
    let delete = dry_run(&api, "DELETE", "queues/%2F/q", NONE).await?;
    assert_eq!((&delete["messages_lost"], &delete["vhost"]), (&json!(7), &json!("/")));
    let checker = format!("Exchange '{exchange}' names it as check queue");
    assert_eq!(
        said(&delete, "reference"),
        [&checker, "Queue 'feeder' can dead-letter into it, through the default exchange"]
    );
    api.call("DELETE", "queues/%2F/q?dry_run=true&if-empty=true", NONE).await?.assert_refused(400, "not empty");

    api.put("vhost-limits/%2F/max-queues", json!({ "value": 9 })).await?;
    let vhost = dry_run(&api, "DELETE", "vhosts/%2F", NONE).await?;
    assert_eq!(vhost["messages_lost"], 8);
    assert!(said(&vhost, "removed").ends_with(&["1 permission: of 'guest'", "1 limit: max-queues = 9"]), "{vhost}");
    assert_eq!(client.depth("q").await?, 2);
    Ok(())
}

#[tokio::test]
async fn deleting_an_exchange_lists_what_names_it_in_arguments_and_policies() -> TestResult {
    let (_broker, api) = managed(&[]).await?;
    let definitions = json!({
        "exchanges": [{ "name": "x", "type": "fanout" }, { "name": "front", "type": "direct", "arguments": { "alternate-exchange": "x" } }],
        "queues": [{ "name": "a", "arguments": { "x-dead-letter-exchange": "x" } }, { "name": "b" },
                   { "name": "c", "arguments": { "x-dead-letter-exchange": "other" } }],
        "policies": [merged(policy("^[bc]", json!({ "dead-letter-exchange": "x" })), json!({ "name": "p" }))],
    });
    api.post("definitions/%2F", definitions).await?;
    let expected = [
        "Policy 'p' names it as dead-letter exchange",
        "Queue 'a' names it as dead-letter exchange",
        "Queue 'b' names it as dead-letter exchange, by policy 'p'",
        "Exchange 'front' names it as alternate exchange",
    ];
    assert_eq!(said(&dry_run(&api, "DELETE", "exchanges/%2F/x", NONE).await?, "reference"), expected);
    Ok(())
}

#[tokio::test]
async fn what_goes_with_a_binding_a_connection_or_a_user_is_followed_to_its_messages() -> TestResult {
    let (_broker, api) = managed(&[]).await?;
    let client = api.add_user("own", "", EVERYTHING).await?.connect().await?;
    let options = ExchangeDeclareOptions { auto_delete: true, ..ExchangeDeclareOptions::default() };
    client.declare_exchange("x", "fanout", options, json!({ "x-delayed-exchange": true })).await?;
    client.declare("private", QueueDeclareOptions::exclusive(), NONE).await?;
    client.declare("passing", QueueDeclareOptions::durable().auto_delete(), NONE).await?;
    client.bind("private", "x", "k", NONE).await?;
    schedule(&client, "x", "id").await?;
    client.put("private", "ab").await?;
    client.put("passing", "abcd").await?;
    let mut inbox = client.consume("passing", NONE).await?;
    let _held = inbox.take(4).await?;

    let unbind = dry_run(&api, "DELETE", "bindings/%2F/e/x/q/private/k", NONE).await?;
    assert_eq!(said(&unbind, "lost"), ["1 scheduled message in exchange 'x'"]);
    let connection = format!("connections/{}", escaped(&api.get("connections").await?[0]["name"]));
    for path in [&connection, "connections/username/own", "users/own"] {
        assert_eq!(dry_run(&api, "DELETE", path, NONE).await?["messages_lost"], 7, "{path}");
    }
    assert_eq!(client.depth("private").await?, 2);
    Ok(())
}

#[tokio::test]
async fn a_policy_says_what_it_displaces_and_drops_and_where_that_goes() -> TestResult {
    let (_broker, api) = managed(&[]).await?;
    let client = api.connect().await?;
    declare(&client, "orders", NONE).await?;
    client.fill("orders", 0..100, persistent()).await?;
    api.put("policies/%2F/old", policy("^orders", json!({ "queue-mode": "lazy" }))).await?;
    let try_with = async |definition| dry_run(&api, "PUT", "policies/%2F/cap", policy("^orders", definition)).await;

    let run = try_with(json!({ "max-length": 10, "dead-letter-exchange": "daed" })).await?;
    assert_eq!(run["messages_lost"], 90);
    assert!(said(&run, "warning")[0].contains("daed"), "{run}");
    assert_eq!(said(&run, "changed"), ["Queue 'orders' gets policy 'cap' in place of 'old'; it loses queue-mode"]);
    let to_fanout = json!({ "max-length": 10, "dead-letter-exchange": "amq.fanout" });
    assert_eq!(try_with(to_fanout.clone()).await?["messages_lost"], 90);
    client.bind(&client.queue(json!({ "x-max-length": 5 })).await?, "amq.fanout", "", NONE).await?;
    let run = try_with(to_fanout).await?;
    assert!(run["messages_dead_lettered"] == 5 && run["messages_lost"] == 85, "{run}");
    for harmless in [json!({ "max-length": 10, "overflow": "reject-publish" }), json!({ "message-ttl": 0 })] {
        assert_eq!(try_with(harmless).await?["messages_lost"], 0);
    }
    let unsuited = try_with(json!({ "max-age": "1h" })).await?;
    assert!(
        said(&unsuited, "warning").concat().contains("a classic queue does not take the key 'max-age'"),
        "{unsuited}"
    );

    api.put("policies/%2F/under", merged(policy("^orders", json!({ "max-length": 1 })), json!({ "priority": -1 })))
        .await?;
    for path in ["policies/%2F/old", "parameters/policy/%2F/old"] {
        assert_eq!(dry_run(&api, "DELETE", path, NONE).await?["messages_lost"], 99, "{path}");
    }
    assert_eq!(client.depth("orders").await?, 100);
    Ok(())
}

#[tokio::test]
async fn a_byte_limit_is_forecast_exactly_for_a_paged_queue_with_priorities() -> TestResult {
    let (_broker, api) = managed(SHORT_OF_MEMORY).await?;
    let client = api.connect().await?;
    declare(&client, "q", json!({ "x-max-priority": 2 })).await?;
    client.fill("q", 0..3000, persistent()).await?;
    for size in 1..20 {
        client.publish("", "q", &vec![0; size * 1000], persistent().with_priority(size as u8 % 3)).await?;
    }
    for limit in [150_000, 60_000] {
        let definition = policy("^q", json!({ "max-length-bytes": limit }));
        let run = dry_run(&api, "PUT", "policies/%2F/cap", definition.clone()).await?;
        let staying = client.depth("q").await? - run["messages_lost"].as_u64().unwrap() as u32;
        api.put("policies/%2F/cap", definition).await?;
        eventually(true, async || Ok(api.queue("q").await?["message_bytes"].as_u64() <= Some(limit))).await?;
        assert_eq!((client.depth("q").await?, &run["estimated"]), (staying, &json!(false)));
    }
    Ok(())
}

#[tokio::test]
async fn a_streams_new_max_age_counts_the_messages_that_are_older() -> TestResult {
    let (broker, api, client) = managed_frozen(&[]).await?;
    declare(&client, "s", of_type("stream")).await?;
    for letters in ["abc", "de"] {
        client.put("s", letters).await?;
        broker.advance(HOUR).await?;
    }
    for (age, lost) in [("3h", 0), ("90m", 3), ("1s", 4)] {
        let run = dry_run(&api, "PUT", "policies/%2F/p", policy("^s", json!({ "max-age": age }))).await?;
        assert_eq!(run["messages_lost"], lost, "{age}");
    }
    Ok(())
}

#[tokio::test]
async fn an_import_dead_letters_to_an_exchange_of_the_same_file_as_its_dry_run_says() -> TestResult {
    let (_broker, api) = managed(&[]).await?;
    let client = api.connect().await?;
    declare(&client, "orders", NONE).await?;
    client.put("orders", "abc").await?;
    let file = json!({
        "policies": [merged(policy("^orders", json!({ "max-length": 1, "dead-letter-exchange": "dlx" })), json!({ "name": "cap" }))],
        "exchanges": [{ "name": "dlx", "type": "fanout" }],
        "queues": [{ "name": "dead" }, { "name": "orders", "durable": false }],
        "bindings": [{ "source": "dlx", "destination": "dead", "destination_type": "queue" }],
    });
    let run = dry_run(&api, "POST", "definitions/%2F", file.clone()).await?;
    assert_eq!((&run["messages_lost"], &run["messages_dead_lettered"]), (&json!(0), &json!(2)));
    assert_eq!(said(&run, "added"), ["1 binding", "1 exchange", "1 policy", "1 queue"]);
    let skipped =
        "it differs from what exists, which is kept: durable is 'true' in the broker, and 'false' in the file";
    assert!(said(&run, "warning")[0].ends_with(skipped), "{run}");
    assert!(!api.has_queue("dead").await?);

    let report = api.post("definitions/%2F?notes=true", file.clone()).await?;
    assert_eq!(report["entries"]["skipped"], json!({ "queues": 1 }));
    eventually(2, async || client.depth("dead").await).await?;
    let again = api.post("definitions/%2F?notes=true", file.clone()).await?;
    assert_eq!(again["entries"]["unchanged"], json!({ "bindings": 1, "exchanges": 1, "policies": 1, "queues": 1 }));

    api.call("POST", "definitions", file).await?.assert_refused(400, "choose the virtual host");
    let users = json!({ "users": [{ "name": "ann", "password": "p", "tags": "" }] });
    api.call("POST", "definitions/%2F?notes=true", users.clone())
        .await?
        .assert_refused(400, "cannot take the file's users");
    assert_eq!(api.call("POST", "definitions/%2F", users).await?.status, 204, "as in RabbitMQ");
    Ok(())
}

#[tokio::test]
async fn a_move_and_a_redrive_do_what_their_dry_runs_say() -> TestResult {
    let (_broker, api) = managed(&[]).await?;
    let client = api.connect().await?;
    declare(&client, "dead", NONE).await?;
    for (queue, letters) in [("gone", "ab"), ("work", "cde")] {
        declare(&client, queue, dead_letter_to("dead")).await?;
        client.put(queue, letters).await?;
        for _ in letters.chars() {
            client.reject_next(queue, false).await?;
        }
    }
    client.delete("gone").await?;
    client.put("dead", "f").await?;
    declare(&client, "small", json!({ "x-max-length": 1 })).await?;

    let left = ["2 messages that died in queue 'gone', which no longer exists", "1 message that never died"];
    let run = dry_run(&api, "POST", "queues/%2F/dead/redrive", NONE).await?;
    assert_eq!((&run["messages_moved"], said(&run, "stays")), (&json!(3), left.to_vec()));
    let done = api.post("queues/%2F/dead/redrive", NONE).await?;
    assert_eq!(json!([done["moved"], done["left"][0]["text"], done["left"][1]["text"]]), json!([3, left[0], left[1]]));

    for body in [json!({ "to_queue": "small", "filter": "1 = 1" }), json!({ "to_queue": "small" })] {
        let run = dry_run(&api, "POST", "queues/%2F/dead/move", body).await?;
        assert!(run["messages_moved"] == 1 && said(&run, "warning")[0].contains("leaves 2 messages"), "{run}");
    }
    let stopped = api.call("POST", "queues/%2F/dead/move", json!({ "to_queue": "small" })).await?;
    assert_eq!(json!([stopped.status, stopped.body["moved"], stopped.body["full_queue"]]), json!([400, 1, "small"]));
    Ok(())
}

#[tokio::test]
async fn held_messages_are_cancelled_singly_and_a_commit_that_reaches_nothing_says_so() -> TestResult {
    let (_broker, api) = managed(&[]).await?;
    let client = api.connect().await?;
    let arguments =
        json!({ "x-delayed-exchange": true, "x-transaction-check-queue": "c", "x-transaction-timeout": HOUR_MS });
    let exchange = client.exchange("fanout", arguments).await?;
    let scheduled = format!("exchanges/%2F/{exchange}/scheduled");
    for _ in 0..3 {
        schedule(&client, &exchange, "same").await?;
    }
    assert_eq!(dry_run(&api, "DELETE", &format!("{scheduled}/same"), NONE).await?["messages_lost"], 3);
    let keys = api.column(&scheduled, "key").await?;
    let one = format!("{scheduled}?key={}", escaped(&keys[1]));
    assert_eq!([api.status("DELETE", &one).await?, api.status("DELETE", &one).await?], [204, 404]);
    assert_eq!(api.column(&scheduled, "key").await?, json!([keys[0], keys[2]]));
    assert_eq!(
        api.call("DELETE", &format!("{scheduled}/same?report=true"), NONE).await?.body,
        json!({ "cancelled": 2 })
    );

    client
        .publish(&exchange, "", b"x", with_headers(json!({ "x-transaction": "prepare", "x-transaction-id": "t" })))
        .await?;
    let (half, commit) = (format!("exchanges/%2F/{exchange}/transactions/t"), json!({ "decision": "commit" }));
    let queue = client.bound(&exchange, "").await?;
    assert_eq!(dry_run(&api, "POST", &half, commit.clone()).await?["messages_moved"], 1);
    client.delete(&queue).await?;
    assert_eq!(dry_run(&api, "POST", &half, commit.clone()).await?["messages_lost"], 1);
    assert_eq!(api.post(&format!("{half}?report=true"), commit).await?, json!({ "outcome": "unroutable" }));
    assert_eq!(api.get("vhosts/%2F").await?["message_stats"]["drop_unroutable"], 1);
    Ok(())
}

#[tokio::test]
async fn taking_a_users_access_away_counts_the_auto_delete_queue_that_goes_with_a_consumer() -> TestResult {
    let (_broker, api) = managed(&[]).await?;
    let worker = api.add_user("worker", "", EVERYTHING).await?.connect().await?.with_prefetch(1).await?;
    worker.declare("jobs", QueueDeclareOptions { auto_delete: true, ..Default::default() }, NONE).await?;
    worker.put("jobs", "abc").await?;
    let _inbox = worker.consume("jobs", NONE).await?;
    let reading = |pattern| json!({ "configure": "", "write": "", "read": pattern });
    for (method, path, body, lost) in [
        ("PUT", "permissions/%2F/worker", reading("^jobs$"), 0),
        ("PUT", "permissions/%2F/worker", reading("^other$"), 3),
        ("DELETE", "permissions/%2F/worker", NONE, 3),
        ("POST", "users/bulk-delete", json!({ "users": ["worker", "nobody"] }), 3),
        ("POST", "queues/%2F/jobs/get", json!({ "count": 9, "ackmode": "reject_requeue_false" }), 2),
        ("POST", "queues/%2F/jobs/get", json!({ "count": 9, "ackmode": "ack_requeue_true" }), 0),
    ] {
        assert_eq!(dry_run(&api, method, path, body).await?["messages_lost"], lost, "{method} {path}");
    }
    assert_eq!(api.queue("jobs").await?["messages"], 3);
    api.put("permissions/%2F/worker", reading("^other$")).await?;
    eventually(false, async || api.has_queue("jobs").await).await
}
