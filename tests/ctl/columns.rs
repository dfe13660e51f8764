//! The output that `leveretctl` takes from the API's JSON by name. A renamed field would leave it blank.

use lapin::options::{BasicConsumeOptions, QueueDeclareOptions};
use serde_json::Value;

use crate::pki::request;
use crate::support::{NONE, Process, TestResult, json, with_headers};
use crate::tls::Files;
use crate::tool::{Ctl, start};

/// rabbitmqctl's columns that are accepted, and that the API has no value for.
const ALWAYS_BLANK: &[&str] = &[
    "exclusive_consumer_pid",
    "messages_persistent",
    "messages_ready_ram",
    "messages_unacknowledged_ram",
    "message_bytes_persistent",
    "message_bytes_ram",
    "disk_reads",
    "disk_writes",
    "ssl_hash",
    "ssl_key_exchange",
    "recv_cnt",
    "send_cnt",
    "send_pend",
    "container_id",
    "doc_url",
];

/// Whether a cell is one that some format makes of a missing field.
fn is_blank(cell: &Value) -> bool {
    [json!(null), json!(""), json!("null"), json!([]), json!([null])].contains(cell)
}

/// Runs a list with every column that its help offers, and checks that each has a value in some row.
#[track_caller]
fn assert_columns_filled(broker: &Process, command: &str) {
    let help = broker.ctl(&format!("{command} --help")).ok();
    let offered = help.split_once("Any of ").map_or("", |(_, rest)| rest.split_once("[default").unwrap().0);
    let listed = broker.json(&format!("{command} {offered}"));
    let rows = listed.as_array().unwrap();
    assert!(!rows.is_empty(), "{command} lists nothing");
    for column in rows[0].as_object().unwrap().keys() {
        let blank = rows.iter().all(|row| is_blank(&row[column]));
        assert_eq!(blank, ALWAYS_BLANK.contains(&column.as_str()), "{column} of {command}: {listed}");
    }
}

async fn api_view(broker: &Process, path: &str) -> anyhow::Result<Value> {
    let url = format!("http://{}/api/{path}", broker.listener("HTTP").await?);
    Ok(reqwest::Client::new().get(url).basic_auth("guest", Some("guest")).send().await?.json().await?)
}

#[tokio::test(flavor = "multi_thread")]
async fn every_column_of_queues_and_clients_has_a_value() -> TestResult {
    let files = Files::new()?;
    let broker = files.start(&[]).await?;
    broker.script("set_policy p . {\"max-length\":9}\nset_operator_policy o . {\"max-length\":8}");
    let properties = lapin::ConnectionProperties::default().with_connection_name("named".into());
    let _named = lapin::Connection::connect(&broker.url(), properties).await?;
    let client = files.connect(&broker, Some(&files.authority.issue(request("guest")))).await?;

    let owned = client.queue_with(QueueDeclareOptions::exclusive(), NONE).await?;
    let exclusive = BasicConsumeOptions { exclusive: true, ..Default::default() };
    let _only = client.consume_with(&owned, exclusive, json!({ "x-priority": 1 })).await?;
    let shared = client.queue(json!({ "x-single-active-consumer": true })).await?;
    let _active = client.consume(&shared, NONE).await?;
    let waiting = client.queue(NONE).await?;
    client.put_with(&waiting, "a", lapin::BasicProperties::default().with_timestamp(7)).await?;
    let exchange = client.exchange("headers", json!({ "alternate-exchange": "amq.fanout" })).await?;
    client.bind(&waiting, &exchange, "key", json!({ "region": "EU" })).await?;
    broker.script("set_policy e . {\"alternate-exchange\":\"amq.fanout\"} --apply-to exchanges");

    for list in ["queues", "exchanges", "bindings", "consumers", "connections", "channels"] {
        assert_columns_filled(&broker, &format!("list_{list}"));
    }

    // These fields are part of a pid, or have a fallback, so their columns are never blank.
    client.declare("replicated", QueueDeclareOptions::durable(), json!({ "x-queue-type": "quorum" })).await?;
    for (path, pointers) in [
        ("queues/%2F/replicated", ["/members", "/online", "/node", "/vhost"].as_slice()),
        ("connections", &["/0/node"]),
        ("channels", &["/0/node", "/0/number"]),
        ("consumers", &["/0/channel_details/node", "/0/channel_details/number"]),
    ] {
        let view = api_view(&broker, path).await?;
        for pointer in pointers {
            assert!(view.pointer(pointer).is_some(), "{pointer} of {path}: {view}");
        }
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn every_column_of_settings_has_a_value() -> TestResult {
    let broker = start().await?;
    broker.script(
        r#"add_vhost v --description shop --tags a
           set_topic_permissions guest amq.topic a b
           set_policy p . {"max-length":9}
           set_operator_policy o . {"max-length":8}
           set_vhost_limits {"max-queues":7}
           set_user_limits guest {"max-channels":6}
           set_global_parameter g 5"#,
    );
    for command in [
        "list_vhosts",
        "list_vhost_limits --global",
        "list_users",
        "list_user_limits --global",
        "list_permissions",
        "list_user_permissions guest",
        "list_topic_permissions",
        "list_user_topic_permissions guest",
        "list_policies",
        "list_operator_policies",
        "list_parameters",
        "list_global_parameters",
        "list_feature_flags",
    ] {
        assert_columns_filled(&broker, command);
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn every_column_of_messages_has_a_value() -> TestResult {
    let broker = start().await?;
    let client = broker.client().await?;
    let queue = client.queue(NONE).await?;
    let direct = client.exchange("fanout", NONE).await?;
    client.bind(&queue, &direct, "", NONE).await?;
    let delayed = client.exchange("fanout", json!({ "x-delayed-exchange": true })).await?;
    let arguments = json!({ "x-transaction-check-queue": queue, "x-transaction-timeout": 3_600_000 });
    let transactional = client.exchange("fanout", arguments).await?;
    for (exchange, headers) in [
        (&direct, json!({ "region": "EU" })),
        (&delayed, json!({ "x-delay": 3_600_000 })),
        (&transactional, json!({ "x-transaction": "prepare", "x-transaction-id": "t" })),
    ] {
        client.publish(exchange, "key", b"body", with_headers(headers).with_message_id("m".into())).await?;
    }
    assert_columns_filled(&broker, &format!("peek_queue {queue}"));
    assert_columns_filled(&broker, &format!("list_scheduled {delayed}"));
    assert_columns_filled(&broker, &format!("list_transactions {transactional}"));
    Ok(())
}

fn has_null(json: &Value) -> bool {
    match json {
        Value::Object(fields) => fields.values().any(has_null),
        Value::Array(items) => items.iter().any(has_null),
        other => other.is_null(),
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn every_field_of_the_status_has_a_value() -> TestResult {
    let broker = start().await?;
    broker.script("set_vm_memory_high_watermark absolute 1\nset_disk_free_limit mem_relative 1000000");
    let status = broker.json("status");
    assert!(!has_null(&status), "{status}");

    let mut cluster = broker.json("cluster_status");
    // A node on its own has no cluster address, and speaks no cluster protocol.
    for field in ["cluster_address", "versions"] {
        cluster["nodes"][0].as_object_mut().unwrap().remove(field).unwrap();
    }
    assert!(!has_null(&cluster), "{cluster}");
    assert_eq!(cluster["alarms"].as_array().unwrap().len(), 2, "{cluster}");
    Ok(())
}
