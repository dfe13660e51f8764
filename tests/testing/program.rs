//! `leveret --test`, and the controls over HTTP.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use super::*;

/// A broker whose home, working and temporary directories are all one empty directory.
struct TestProcess {
    child: Child,
    addresses: Value,
    directory: TempDir,
}

impl TestProcess {
    fn start(prepare: impl FnOnce(&mut Command)) -> Result<Self> {
        let directory = tempfile::tempdir()?;
        let mut command = leveret();
        command.arg("--test").current_dir(&directory).envs(["HOME", "TMPDIR"].map(|name| (name, directory.path())));
        prepare(command.stdin(Stdio::piped()).stdout(Stdio::piped()));
        let mut child = command.spawn()?;
        let mut line = String::new();
        BufReader::new(child.stdout.take().unwrap()).read_line(&mut line)?;
        Ok(Self { child, addresses: serde_json::from_str(&line)?, directory })
    }

    fn url(&self, name: &str) -> &str {
        self.addresses[name].as_str().unwrap()
    }

    async fn control(&self, name: &str, body: Value) -> Result<(u16, Value)> {
        post(self.url("http_url"), name, "guest", body).await
    }

    fn files(&self) -> Result<usize> {
        Ok(std::fs::read_dir(&self.directory)?.count())
    }
}

async fn post(root: &str, control: &str, password: &str, body: Value) -> Result<(u16, Value)> {
    let request = reqwest::Client::new().post(format!("{root}/api/test/{control}"));
    let response = request.basic_auth("guest", Some(password)).json(&body).send().await?;
    Ok((response.status().as_u16(), response.json().await?))
}

#[tokio::test]
async fn it_prints_its_addresses_keeps_no_file_and_exits_with_0_when_stdin_closes() -> TestResult {
    let mut broker = TestProcess::start(|command| {
        command.args(["--data-dir", "data", "--set", "memory_budget=256KiB"]);
    })?;
    let Value::Object(addresses) = &broker.addresses else { panic!("not an object") };
    assert_eq!(Vec::from_iter(addresses.keys()), ["amqp_url", "http_url", "amqp_port", "http_port"]);
    assert_eq!(broker.url("amqp_url"), format!("amqp://guest:guest@127.0.0.1:{}/%2F", addresses["amqp_port"]));
    assert_eq!(broker.url("http_url"), format!("http://127.0.0.1:{}", addresses["http_port"]));
    let client = Client::connect(broker.url("amqp_url")).await?;
    let queue = client.queue(NONE).await?;
    client.fill(&queue, 0..4000, Default::default()).await?;
    assert_eq!(client.numbers(&queue, 3000, NONE).await?.len(), 3000);
    eventually(0, async || broker.files()).await?;
    assert_eq!(broker.child.wait()?.code(), Some(0));
    assert_eq!(broker.files()?, 0);
    Ok(())
}

#[tokio::test]
async fn every_control_answers_over_http() -> TestResult {
    let broker = TestProcess::start(|_| {})?;
    let client = Client::connect(broker.url("amqp_url")).await?;
    let queue = client.queue(json!({ "x-message-ttl": HOUR_MS })).await?;
    let (_, start) = broker.control("clock", json!({ "frozen": true })).await?;
    assert_eq!(
        broker.control("faults", json!({ "kind": "nack", "exchange": "amq.default", "count": 1 })).await?.0,
        200
    );
    assert_eq!(client.offer(&queue, "abc", persistent()).await?, "bc");
    let _held = client.get(&queue).await?;

    let later = json!({ "now_ms": start["now_ms"].as_u64().unwrap() + HOUR_MS, "frozen": true });
    assert_eq!(broker.control("clock", json!({ "advance_ms": HOUR_MS })).await?, (200, later));
    let (status, busy) = broker.control("idle", json!({ "timeout_ms": 0 })).await?;
    let in_the_way =
        json!({ "vhost": "/", "name": queue, "messages_ready": 0, "messages_unacknowledged": 1, "consumers": 0 });
    assert_eq!((status, &busy["idle"], &busy["queues"]), (409, &json!(false), &json!([in_the_way])));
    let (_, found) = broker.control("publishes", json!({ "queue": queue, "routing_key": queue })).await?;
    let expected = json!({
        "vhost": "/", "exchange": "", "routing_key": queue, "properties": { "delivery_mode": 2 }, "payload": "a",
        "payload_encoding": "string", "payload_bytes": 1, "queues": [queue], "outcome": "nacked", "time_ms": start["now_ms"],
    });
    assert_eq!((&found["publishes"][0], &found["forgotten"]), (&expected, &json!(0)));
    assert_eq!(broker.control("faults", json!({ "kind": "cut" })).await?, (200, json!({ "connections_cut": 1 })));
    assert_eq!(broker.control("idle", json!({})).await?, (200, json!({ "idle": true, "queues": [] })));

    for (control, is_kept) in [("crash", true), ("reset", false)] {
        assert_eq!(broker.control(control, json!({})).await?, (200, json!({})));
        assert_eq!(Client::connect(broker.url("amqp_url")).await?.has_queue(&queue).await?, is_kept);
    }
    Ok(())
}

#[tokio::test]
async fn a_bad_control_is_refused_with_its_cause() -> TestResult {
    let broker = TestProcess::start(|_| {})?;
    for (control, body, cause) in [
        ("clock", json!({ "advance_ms": -1 }), "advance_ms"),
        ("clock", json!({ "advance_ms": u64::MAX }), "100 years"),
        ("clock", json!({ "advance": 1 }), "unknown field `advance`"),
        ("faults", json!({}), "kind"),
        ("faults", json!({ "kind": "explode" }), "lose-confirm"),
        ("faults", json!({ "kind": "nack", "count": 0 }), "count"),
        ("faults", json!({ "kind": "nack", "queue": "q".repeat(256) }), "queue"),
        ("faults", json!({ "kind": "block", "queue": "q" }), "whole broker"),
        ("idle", json!({ "timeout_ms": u64::MAX }), "timeout_ms"),
        ("crash", json!({ "hard": true }), "hard"),
    ] {
        let (status, answer) = broker.control(control, body).await?;
        assert!(status == 400 && answer["reason"].as_str().unwrap().contains(cause), "{control}: {status} {answer}");
    }
    Ok(())
}

#[tokio::test]
async fn the_controls_need_the_login_of_the_url_even_once_that_user_is_deleted() -> TestResult {
    let broker = TestProcess::start(|_| {})?;
    let root = broker.url("http_url");
    assert_eq!(post(root, "reset", "wrong", json!({})).await?.0, 401);
    let delete = reqwest::Client::new().delete(format!("{root}/api/users/guest")).basic_auth("guest", Some("guest"));
    delete.send().await?.error_for_status()?;
    assert_eq!(broker.control("reset", json!({})).await?.0, 200);
    Client::connect(broker.url("amqp_url")).await.map(drop)
}

#[tokio::test]
async fn an_ordinary_broker_has_no_controls() -> TestResult {
    let broker = Process::start(&[]).await?;
    let root = format!("http://{}", broker.listener("HTTP").await?);
    for control in ["clock", "faults", "crash", "reset", "idle", "publishes"] {
        assert_eq!(post(&root, control, "guest", json!({})).await?.0, 404);
    }
    Ok(())
}

#[tokio::test]
async fn the_rabbitmq_conf_of_production_gives_its_limits_but_not_its_ports_or_its_cluster() -> TestResult {
    let taken = std::net::TcpListener::bind("127.0.0.1:0")?;
    let file = tempfile::NamedTempFile::with_suffix(".conf")?;
    let lines = [
        &format!("listeners.tcp.default = {}", taken.local_addr()?.port()),
        "max_message_size = 10",
        "cluster_formation.peer_discovery_backend = classic_config",
        "cluster_formation.classic_config.nodes.1 = rabbit@one.invalid",
    ];
    std::fs::write(&file, lines.join("\n"))?;
    let broker = TestProcess::start(|command| {
        command.arg("--config").arg(file.path());
    })?;
    let client = Client::connect(broker.url("amqp_url")).await?;
    assert_refused(client.send("", "key", "eleven long").await, 406, "larger than");
    Ok(())
}
