//! The node: its status, stopping and starting, alarms and the firehose.

use crate::support::{NONE, TestResult, Wire, eventually, json, wire};
use crate::tool::{Ctl, start};

#[tokio::test(flavor = "multi_thread")]
async fn status_gives_the_level_of_compatibility_and_the_listeners() -> TestResult {
    let broker = start().await?;
    let status = broker.script("set_cluster_name shop\nset_disk_free_limit 2MB\nstatus --unit mb");
    let listener = format!("Interface: 127.0.0.1, port: {}, protocol: amqp,", broker.address().port());
    for line in ["\nRabbitMQ version: 4.2.5\n", "\nProduct name: Leveret\n", "watermark: 2 mb\n", &listener] {
        assert!(status.contains(line), "{line} in {status}");
    }
    let status = broker.json("status");
    let cluster = broker.json("cluster_status");
    assert_eq!((&status["rabbitmq_version"], &status["disk_free_limit"]), (&json!("4.2.5"), &json!(2_000_000)));
    assert_eq!((&cluster["cluster_name"], &cluster["running_nodes"]), (&json!("shop"), &json!([status["node"]])));
    assert!(broker.script("cluster_status").contains("Cluster name: shop\n"));
    assert!(broker.script("enable_feature_flag all\nlist_feature_flags").contains("quorum_queue\tenabled\n"));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn stop_app_and_start_app_keep_messages_and_the_port() -> TestResult {
    let broker = start().await?;
    let client = broker.client().await?;
    let queue = client.queue(NONE).await?;
    client.put(&queue, "ab").await?;
    broker.ctl("reset").fails(64, "stop_app");

    assert_eq!(broker.script("stop_app\nstop_app\nping\neval rabbit:is_running()."), "Ping succeeded\nfalse\n");
    assert!(broker.client().await.is_err());
    broker.ctl("list_queues").fails(64, "start_app");
    broker.ctl("await_startup -t 0.1").fails(75, "timed out");

    broker.script("start_app\nstart_app\nawait_startup");
    assert_eq!(broker.client().await?.contents(&queue).await?, "ab");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn stop_and_shutdown_return_when_the_data_directory_is_free() -> TestResult {
    for command in ["stop", "shutdown"] {
        let mut broker = start().await?;
        let _client = broker.client().await?;
        broker.script(command);
        let config = leveret::Config::in_memory().data_dir(broker.data_dir());
        leveret::Server::start(config).await?.stop().await?;
        assert!(broker.exit().await?.success());
    }
    let mut broker = start().await?;
    broker.script("shutdown --no-wait");
    assert!(broker.exit().await?.success());
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn an_alarm_blocks_publishers_until_it_is_lifted_and_consumers_carry_on() -> TestResult {
    let broker = start().await?;
    let eval = |resource| {
        [
            format!("eval `rabbit_alarm:set_alarm({{{{resource_limit, {resource}, node()}}, []}}).`"),
            format!("eval `rabbit_alarm:clear_alarm({{resource_limit, {resource}, node()}}).`"),
        ]
    };
    for (resource, [raise, lift]) in [
        ("memory", ["set_vm_memory_high_watermark 0.000000001", "set_vm_memory_high_watermark 0.9"].map(String::from)),
        ("memory", ["absolute 1kB", "absolute 1TB"].map(|size| format!("set_vm_memory_high_watermark {size}"))),
        ("disk", ["set_disk_free_limit mem_relative 1000000", "set_disk_free_limit 1"].map(String::from)),
        ("memory", eval("memory")),
        ("disk", eval("disk")),
    ] {
        let publisher = broker.client().await?;
        let consumer = broker.client().await?;
        let queue = consumer.queue(NONE).await?;
        consumer.put(&queue, "a").await?;
        broker.script(&raise);
        assert_eq!(broker.json("status")["alarms"][0]["resource"], resource);
        let watch = async {
            eventually(true, async || Ok(publisher.connection.status().blocked())).await?;
            assert_eq!(consumer.contents(&queue).await?, "a");
            broker.script(&lift);
            anyhow::Ok(())
        };
        tokio::try_join!(publisher.put(&queue, "b"), watch)?;
        assert_eq!(broker.json("status")["alarms"], json!([]));
    }
    broker.ctl("set_vm_memory_high_watermark 2").fails(65, "between 0.0 and 1.0");
    broker.ctl("set_disk_free_limit lots").fails(65, "lots");
    broker.ctl("eval halt().").fails(69, "runs no Erlang");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn set_env_changes_a_setting_for_the_clients_to_come() -> TestResult {
    let broker = start().await?;
    let set = |assignment| broker.ctl(&format!("eval `application:set_env(rabbit, {assignment}).`"));
    for assignment in ["channel_max, 48", "heartbeat, 7", "consumer_timeout, 1"] {
        assert_eq!(set(assignment).ok(), "ok\n");
    }
    let mut wire = Wire::connect(&broker.url()).await?;
    let offer = wire.tune(wire::usual_tuning()).await?;
    assert_eq!((offer.channel_max, offer.heartbeat), (48, 7));
    wire.hung_up().await?;

    set("channel_max, 0").ok();
    let client = broker.client().await?;
    let queue = client.queue(NONE).await?;
    client.put(&queue, "a").await?;
    client.get(&queue).await?;
    broker.logged("Timeout value used: 1 ms").await?;

    set("channel_max, 70000").fails(69, "from 0 to 65535");
    set("amqp_port, 1").fails(69, "can change while the broker runs");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn the_firehose_runs_between_trace_on_and_trace_off() -> TestResult {
    let broker = start().await?;
    let client = broker.client().await?;
    let queue = client.queue(NONE).await?;
    let trace = client.bound("amq.rabbitmq.trace", "publish.#").await?;
    for (command, letter) in [("trace_off", "a"), ("trace_on", "b"), ("trace_off", "c")] {
        broker.script(command);
        client.put(&queue, letter).await?;
    }
    assert_eq!(client.contents(&trace).await?, "b");
    Ok(())
}

#[test]
#[ignore = "needs systemd-analyze"]
fn systemd_accepts_the_unit() -> TestResult {
    let unit = concat!(env!("CARGO_MANIFEST_DIR"), "/config/leveret.service");
    let output = std::process::Command::new("systemd-analyze").args(["verify", unit]).output()?;
    // An unknown key is only a warning.
    let remarks = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && !remarks.contains("leveret"), "{remarks}");
    Ok(())
}
