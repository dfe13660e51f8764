//! What every protocol promises under load, with `leveret-perf` as its client.

use anyhow::{Context, Result};
use leveret::testing::Fault;
use serde_json::Value;

use crate::rig::Rig;
use crate::support::load::{LoadRun, OTHER_LISTENERS, OTHER_PROTOCOLS};
use crate::support::{Client, NONE, Process, TestResult, eventually};

const DURABLE: &str = "--persistent --confirm 100 --ack each --prefetch 100";

/// The queue that a run's messages reach, also over MQTT.
async fn queue_of(client: &Client, scheme: &str) -> Result<String> {
    let name = format!("{scheme}-0");
    client.declare(&name, lapin::options::QueueDeclareOptions { durable: true, ..Default::default() }, NONE).await?;
    client.bind(&name, "amq.topic", &name, NONE).await.map(|()| name)
}

fn run_on(rig: &Rig, scheme: &str, flags: &str) -> Result<LoadRun> {
    let port = rig.port(&format!("{}_port", scheme.trim_end_matches("10")));
    LoadRun::start(rig.broker.amqp_url(), scheme, ([127, 0, 0, 1], port).into(), flags)
}

#[tokio::test]
async fn each_message_arrives_once_and_in_order() -> TestResult {
    let broker = Process::start(&OTHER_LISTENERS).await?;
    for protocol in OTHER_PROTOCOLS {
        for (count, flags) in [(2000, "--producers 2"), (2000, DURABLE), (20, &format!("--size 300KiB {DURABLE}"))] {
            let run = LoadRun::against(&broker, protocol, &format!("--messages {count} {flags}")).await?;
            assert_eq!(run.result().await.context(protocol.0)?["received"], count, "{protocol:?} {flags}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_kill_under_load_loses_nothing_that_was_acknowledged() -> TestResult {
    let mut broker = Process::start(&OTHER_LISTENERS).await?;
    let client = broker.client().await?;
    let mut runs = Vec::new();
    for protocol in OTHER_PROTOCOLS {
        let queue = queue_of(&client, protocol.0).await?;
        let flags = format!("--consumers 0 --time 1h --rate 2000 --keep {DURABLE}");
        runs.push((queue, LoadRun::against(&broker, protocol, &flags).await?));
    }
    for (queue, _) in &runs {
        eventually(true, async || Ok(client.depth(queue).await? > 1000)).await?;
    }
    let client = broker.crash().await?;
    for (queue, run) in runs {
        let acknowledged = run.confirms_before_failure().await?;
        assert!(acknowledged > 500, "{queue}");
        let kept = client.consume(&queue, NONE).await?.take(acknowledged).await?;
        // The generator's number for a message is in its bytes 10 to 15.
        let numbers =
            kept.iter().map(|message| message.data[10..16].iter().rfold(0, |n, byte| n << 8 | *byte as usize));
        assert!(numbers.eq(0..acknowledged), "{queue}");
    }
    Ok(())
}

#[tokio::test]
async fn an_mqtt_session_has_after_a_kill_what_was_acknowledged_for_it() -> TestResult {
    let mut broker = Process::start(&OTHER_LISTENERS).await?;
    let run = async |broker: &Process, flags: &str| {
        LoadRun::against(broker, ("mqtt", "MQTT"), &format!("{flags} --keep {DURABLE}")).await?.result().await
    };
    run(&broker, "--messages 1").await?;
    assert_eq!(run(&broker, "--messages 3000 --consumers 0").await?["confirmed"], 3000);
    broker.crash().await?;
    assert_eq!(run(&broker, "--messages 3000 --producers 0").await?["received"], 3000);
    Ok(())
}

#[tokio::test]
async fn an_alarm_holds_publishers_back_until_it_ends() -> TestResult {
    let rig = Rig::start()?;
    let client = rig.client().await?;
    for (scheme, _) in OTHER_PROTOCOLS {
        let queue = queue_of(&client, scheme).await?;
        rig.broker.block().await?;
        let run = run_on(&rig, scheme, &format!("--messages 10 --consumers 0 --keep {DURABLE}"))?;
        let is_held_back = async || {
            let connections = rig.api("GET", "connections", Value::Null).await?;
            let is_its = |each: &&Value| each["protocol"] != "AMQP 0-9-1" && each["state"] == "blocked";
            Ok(connections.as_array().context("a list")?.iter().any(|each| is_its(&each)))
        };
        eventually(true, is_held_back).await.context(scheme)?;
        assert_eq!(client.depth(&queue).await?, 0, "{scheme}");
        rig.broker.unblock().await?;
        assert_eq!(run.result().await?["confirmed"], 10, "{scheme}");
        assert_eq!(client.depth(&queue).await?, 10, "{scheme}");
    }
    Ok(())
}

#[tokio::test]
async fn a_test_can_lose_the_acknowledgement_of_a_stored_message() -> TestResult {
    let rig = Rig::start()?;
    let client = rig.client().await?;
    for (scheme, _) in OTHER_PROTOCOLS {
        let queue = queue_of(&client, scheme).await?;
        rig.broker.inject(Fault::lose_confirm().queue(&queue).count(1)).await?;
        let run = run_on(&rig, scheme, &format!("--messages 10 --consumers 0 --keep {DURABLE}"))?;
        assert_eq!(run.confirms_before_failure().await?, 0, "{scheme}");
        assert_eq!(client.depth(&queue).await?, 1, "{scheme}");
    }
    Ok(())
}

#[tokio::test]
async fn operators_see_each_clients_protocol() -> TestResult {
    let rig = Rig::start()?;
    let flags = "--producers 0 --consumers 1 --messages 1";
    let _runs = OTHER_PROTOCOLS.map(|(scheme, _)| run_on(&rig, scheme, flags));
    let listed = async || {
        let connections = rig.api("GET", "connections", Value::Null).await?;
        let row =
            |each: &Value| format!("{} {} {}", each["protocol"], each["user_provided_name"], each["container_id"]);
        let mut rows: Vec<_> = connections.as_array().context("a list")?.iter().map(row).collect();
        rows.sort();
        Ok(rows.join("; ").replace('"', ""))
    };
    let expected = "AMQP 1-0 null amqp10-consumer-0; MQTT 5-0 mqtt-consumer-0 null; STOMP 1.2 null null";
    eventually(expected.to_owned(), listed).await?;

    let metrics = reqwest::get(format!("{}/metrics", rig.broker.http_url())).await?.text().await?;
    let audit = rig.api("GET", "audit", Value::Null).await?.to_string();
    for (via, protocol) in [("amqp10", "AMQP 1-0"), ("mqtt", "MQTT 5-0"), ("stomp", "STOMP 1.2")] {
        assert!(metrics.contains(&format!("leveret_protocol_connections{{protocol=\"{protocol}\"}} 1\n")), "{metrics}");
        assert!(
            metrics.contains(&format!("rabbitmq_auth_attempts_succeeded_total{{protocol=\"{via}\"}} 1\n")),
            "{via}"
        );
        assert!(audit.contains(&format!("\"via\":\"{via}\"")), "{audit}");
    }
    rig.api("GET", "health/checks/protocol-listener/amqp10,mqtt5,stomp,web-mqtt,web_stomp", Value::Null).await.map(drop)
}
