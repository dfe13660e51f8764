//! Exporting and importing definitions.

use anyhow::{Context, Result};
use serde_json::Value;

use crate::api::*;
use crate::support::*;

/// The salt `salt` and the password `p`, hashed with MD5.
const MD5_HASH: &str = "c2FsdBnxnpwxhT38j58ZNQngE7Y=";

fn shop() -> Value {
    json!({
        "users": [{ "name": "clerk", "password_hash": MD5_HASH, "tags": "administrator", "limits": { "max-channels": 9.0 } }],
        "vhosts": [{ "name": "shop", "metadata": { "description": "Café", "default_queue_type": "quorum" } }],
        "permissions": [{ "user": "clerk", "vhost": "shop", "configure": ".*", "write": ".*", "read": ".*" }],
        "topic_permissions": [{ "user": "clerk", "vhost": "shop", "exchange": "orders", "write": "^new", "read": "" }],
        "global_parameters": [{ "name": "cluster_name", "value": "warren" }],
        "parameters": [{ "vhost": "shop", "component": "vhost-limits", "name": "limits", "value": [["max-queues", 9]] }],
        "policies": [{ "vhost": "shop", "name": "cap", "pattern": ".*", "definition": { "max-length": 9 } }],
        "exchanges": [{ "vhost": "shop", "name": "orders", "type": "topic", "durable": true }],
        "queues": [{ "vhost": "shop", "name": "packing", "durable": true }],
        "bindings": [{ "vhost": "shop", "source": "orders", "destination": "packing", "destination_type": "queue", "routing_key": "#" }],
    })
}

/// An export without its users' salted hashes, which differ between brokers.
async fn export(api: &Api) -> Result<Value> {
    let mut file = api.get("definitions").await?;
    file["users"].as_array_mut().unwrap().retain(|user| user["name"] != "guest");
    Ok(file)
}

#[tokio::test]
async fn an_export_makes_another_broker_the_same_and_an_import_can_be_repeated() -> TestResult {
    let ((_first, first), (mut broker, second)) = (managed(&[]).await?, managed(&[]).await?);
    first.post("definitions", shop()).await?;
    let file = export(&first).await?;
    second.post("definitions", file.clone()).await?;
    assert!(Client::connect(&second.as_user("clerk").amqp_url("shop")).await?.send("orders", "new", "a").await?);
    second.post("definitions", file.clone()).await?;

    broker.crash().await?;
    let second = Api::of(&broker).await?;
    assert_eq!(export(&second).await?, file);
    let queue = second.get("queues/shop/packing").await?;
    assert_eq!(json!([queue["type"], queue["policy"], queue["messages"]]), json!(["quorum", "cap", 1]));
    Ok(())
}

#[tokio::test]
async fn one_virtual_hosts_definitions_can_be_put_in_another() -> TestResult {
    let (_broker, api) = managed(&[]).await?;
    api.post("definitions", shop()).await?;
    let file = api.get("definitions/shop").await?;
    api.post("definitions/%2F", file.clone()).await?;
    let copy = api.get("definitions/%2F").await?;
    for section in ["queues", "exchanges", "bindings", "policies", "parameters"] {
        assert_eq!((&copy[section], file[section].as_array().map(Vec::len)), (&file[section], Some(1)));
    }
    Ok(())
}

#[tokio::test]
async fn what_does_not_say_otherwise_is_durable() -> TestResult {
    let (mut broker, api) = managed(&[]).await?;
    let file = json!({
        "queues": [{ "name": "kept" }, { "name": "lost", "durable": false }],
        "exchanges": [{ "name": "kept", "type": "topic" }],
    });
    api.post("definitions/%2F", file).await?;
    broker.crash().await?;
    let api = Api::of(&broker).await?;
    assert_eq!(api.column("queues", "name").await?, json!(["kept"]));
    assert_eq!(api.get("exchanges/%2F/kept").await?["durable"], true);
    Ok(())
}

#[tokio::test]
async fn queue_types_may_be_named_by_their_modules_or_left_undefined() -> TestResult {
    let (_broker, api) = managed(&[]).await?;
    let metadata = json!({ "default_queue_type": "rabbit_quorum_queue" });
    let file = json!({
        "vhosts": [{ "name": "v", "default_queue_type": "undefined", "metadata": metadata }],
        "queues": [{ "vhost": "v", "name": "a", "type": "rabbit_classic_queue" }, { "vhost": "v", "name": "b" }],
    });
    api.post("definitions", file).await?;
    assert_eq!(api.column("queues", "type").await?, json!(["classic", "quorum"]));
    Ok(())
}

#[tokio::test]
async fn a_faulty_entry_is_named_and_nothing_changes() -> TestResult {
    let (_broker, api) = managed(&[]).await?;
    let before = api.get("definitions").await?;
    for (section, change, cause) in [
        ("users", json!({ "hashing_algorithm": "rot13" }), "rot13"),
        ("vhosts", json!({ "default_queue_type": "lazy" }), "lazy"),
        ("permissions", json!({ "user": "nobody" }), "no user 'nobody'"),
        ("permissions", json!({ "read": "(" }), "read"),
        ("parameters", json!({ "component": "spade" }), "spade"),
        ("parameters", json!({ "component": "shovel" }), "src-uri"),
        ("policies", json!({ "definition": { "ha-mode": "all", "ha-mood": "all" } }), "ha-mood"),
        ("exchanges", json!({ "type": "tropic" }), "tropic"),
        ("queues", json!({ "vhost": "nowhere" }), "no virtual host 'nowhere'"),
        ("queues", json!({ "arguments": { "x-message-ttl": "1s" } }), "x-message-ttl"),
        ("bindings", json!({ "destination": "none" }), "no queue 'none'"),
        ("bindings", json!({ "arguments": { "x-filter-jms-selector": "a >" } }), "x-filter-jms-selector"),
    ] {
        let mut file = shop();
        file[section][0] = merged(file[section][0].take(), change);
        let answer = api.call("POST", "definitions", file).await?;
        answer.assert_refused(400, &format!("{section}[0]"));
        answer.assert_refused(400, cause);
    }
    api.call("POST", "definitions", json!({ "queus": [{ "name": "q" }] })).await?.assert_refused(400, "queus");
    assert_eq!(api.get("definitions").await?, before);
    Ok(())
}

#[tokio::test]
async fn a_file_is_read_as_editors_save_it_and_as_forms_upload_it() -> TestResult {
    let text = format!("\u{feff}\r\n{:#}\r\n\r\n", shop()).replace(",\n", ",\r\n");
    let form =
        format!("--b\r\ncontent-disposition: form-data; name=\"file\"; filename=\"d\"\r\n\r\n{text}\r\n--b--\r\n");
    for (content_type, body) in [("text/plain", text), ("multipart/form-data; boundary=b", form)] {
        let (_broker, api) = managed(&[]).await?;
        Answer::to(api.request("POST", "definitions").header("content-type", content_type).body(body)).await?;
        assert_eq!(api.get("vhosts/shop").await?["description"], "Café");
    }
    Ok(())
}

#[tokio::test]
async fn definitions_are_loaded_at_start_up_and_their_users_displace_guest() -> TestResult {
    let directory = tempfile::tempdir()?;
    let (file, data) = (directory.path().join("definitions.json"), directory.path().join("data"));
    let settings = |command: &mut std::process::Command| {
        command.args(["--bind", "127.0.0.1", "--amqp-port", "0", "--http-port", "0", "--data-dir"]).arg(&data);
        command.env("LEVERET_LOAD_DEFINITIONS", &file);
    };
    std::fs::write(&file, r#"{"queues": [{"name": "q", "vhost": "missing"}]}"#)?;
    let mut failing = leveret();
    settings(&mut failing);
    let output = failing.output()?;
    let complaint = String::from_utf8(output.stderr)?;
    assert!(!output.status.success() && complaint.contains("definitions.json: queues[0]"), "{complaint}");

    std::fs::write(&file, shop().to_string())?;
    let broker = Process::start_with(settings).await?;
    let clerk = Api::of(&broker).await?.as_user("clerk");
    assert!(Client::connect(&clerk.amqp_url("shop")).await?.send("orders", "new", "a").await?);
    assert_eq!(clerk.column("users", "name").await?, json!(["clerk"]));
    Ok(())
}

/// Checks that every entry of `file` is among those of `export`, with the same values.
fn assert_contained(file: &Value, export: &Value) {
    for section in [
        "users",
        "vhosts",
        "permissions",
        "topic_permissions",
        "parameters",
        "policies",
        "queues",
        "exchanges",
        "bindings",
    ] {
        let (given, kept) = (file[section].as_array().unwrap(), export[section].as_array().unwrap());
        assert_eq!(given.len(), kept.len(), "{section}");
        given.iter().for_each(|entry| assert!(kept.contains(entry), "{entry} is not among {}", export[section]));
    }
}

/// `DEFINITION_SAMPLES` is a directory with two exports of one shop, made by RabbitMQ over HTTP and by `rabbitmqctl`.
#[tokio::test]
#[ignore = "needs the sample exports"]
async fn real_exports_of_rabbitmq_are_imported() -> TestResult {
    let directory =
        std::path::PathBuf::from(std::env::var_os("DEFINITION_SAMPLES").context("DEFINITION_SAMPLES is not set")?);
    let over_http: Value = serde_json::from_slice(&std::fs::read(directory.join("definitions.json"))?)?;
    for name in ["definitions.json", "definitions-ctl.json"] {
        let ((_broker, api), file) = (managed(&[]).await?, std::fs::read(directory.join(name))?);
        if name == "definitions-ctl.json" {
            api.send("POST", "definitions", file.clone()).await?.assert_refused(400, "no exchange 'notify'");
            assert_eq!(api.column("vhosts", "name").await?, json!(["/"]));
            api.put("vhosts/shop", NONE).await?;
            api.put("exchanges/shop/notify", json!({ "type": "fanout", "durable": true, "internal": true })).await?;
        }
        for _ in 0..2 {
            let answer = api.send("POST", "definitions", file.clone()).await?;
            assert_eq!(answer.status, 204, "{name}: {}", answer.body);
        }
        assert_contained(&over_http, &api.get("definitions").await?);
        assert_eq!(api.get("global-parameters/owner").await?["value"], json!({ "team": "platform" }));
        assert_eq!(api.get("queues/shop/orders.fulfilment").await?["policy"], "orders-dlx");
        assert_eq!(api.get("queues/shop/orders.retry.30s").await?["policy"], Value::Null);
        assert_eq!(api.get("queues/%2Fstaging/orders.smoke").await?["operator_policy"], "cap");
        api.with_login("data-team", "dätä-sample-pw").get("whoami").await?;
        Client::connect(&api.with_login("legacy-erp", "erp-sample-pw").amqp_url("shop")).await?;
        let login = json!({ "username": "cert-only", "password": "" });
        assert_eq!(api.post("node/authenticate", login).await?["authenticated"], false);
    }
    Ok(())
}
