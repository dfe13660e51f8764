//! Data directories with every kind of record, which every later version has to read.
//!
//! Those of a released format are never made again. A new format gets a folder of its own:
//!
//! ```sh
//! LEVERET_FAULTS_SAMPLES=$PWD/tests/faults/upgrades/format-2 cargo test --test faults new_samples
//! ```

use std::fs;
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::Result;
use lapin::BasicProperties;
use rustix::process::Signal;
use serde_json::Value;

use crate::rig::*;

const DEFINITIONS: &str = include_str!("definitions.json");
/// Nearly the longest delay there is, in milliseconds.
const DECADE: u64 = 315_000_000_000;
/// When the first sample's delays begin to end, in seconds since 1970. From then on they are not looked for.
const DELAYS_END: u64 = 2_113_000_000;

/// How a sample was left, which is also its folder's name.
#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    /// Everything is in the journal.
    Crashed,
    /// Everything is in the tables, with the note of a clean stop.
    Stopped,
    /// The one member of a cluster.
    Member,
}

impl State {
    const ALL: [Self; 3] = [Self::Crashed, Self::Stopped, Self::Member];

    fn folder(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    async fn start(self) -> Result<Process> {
        let settings = [
            ("node_name", "leveret@sample"),
            ("cluster_secret", "the secret of a sample"),
            ("cluster_port", "0"),
            ("cluster_advertise", "127.0.0.1"),
        ];
        let mut broker = Process::start(if self == Self::Member { &settings } else { &settings[..1] }).await?;
        broker.ready().await.map(|()| broker)
    }
}

/// Large enough to be stored on its own, once for all its queues.
fn large() -> Vec<u8> {
    body(1, 17_000)
}

fn every_property() -> BasicProperties {
    with_headers(json!({ "text": "a", "number": 1, "list": [true, 1.5], "table": { "inner": null } }))
        .with_content_type("text/plain".into())
        .with_content_encoding("utf-8".into())
        .with_priority(3)
        .with_correlation_id("correlation".into())
        .with_reply_to("replies".into())
        .with_message_id("id".into())
        .with_timestamp(1_700_000_000)
        .with_type("type".into())
        .with_user_id("guest".into())
        .with_app_id("app".into())
}

fn keyed(key: &str) -> BasicProperties {
    with_headers(json!({ "x-deduplication-header": key }))
}

fn grouped(group: &str) -> BasicProperties {
    with_headers(json!({ "x-group-id": group }))
}

fn half(verb: &str) -> BasicProperties {
    with_headers(json!({ "x-transaction": verb, "x-transaction-id": "t" }))
}

async fn furnish(broker: &Process) -> TestResult {
    http(broker, "/api/definitions", Some(serde_json::from_str(DEFINITIONS)?)).await?;
    let client = broker.client().await?;
    declare(&client, "deleted", NONE).await?;
    client.put("deleted", "a").await?;
    client.delete("deleted").await?;

    client.put_with("orders", "abc", every_property()).await?;
    let first = client.get("orders").await?;
    let second = client.get("orders").await?;
    second.ack(Default::default()).await?;
    first.reject(lapin::options::BasicRejectOptions { requeue: true }).await?;
    client.publish("events", "order.new", large(), with_headers(json!({ "BCC": ["hidden"] }))).await?;
    for (letter, priority) in [("a", 1), ("b", 5), ("c", 0)] {
        client.put_with("ranked", letter, persistent().with_priority(priority)).await?;
    }
    client.put("history", "abc").await?;
    client.put("counted", "a").await?;
    client.reject_next("counted", true).await?;
    client.reject_next("counted", true).await?;
    client.put_with("retrying", "ab", grouped("stuck")).await?;
    client.put_with("retrying", "c", grouped("free")).await?;
    client.reject_next("retrying", true).await?;
    client.put("dying", "d").await?;
    client.reject_next("dying", false).await?;

    client.put_with("unique", "a", keyed("k")).await?;
    client.publish("once", "", "o", keyed("k")).await?;
    let delayed = with_headers(json!({ "x-delay": DECADE })).with_message_id("scheduled".into());
    client.publish("later", "", large(), delayed).await?;
    client.publish("patient", "", "p", half("prepare")).await?;
    client.publish("hasty", "", "h", half("prepare")).await?;
    eventually(1, async || client.depth("checks").await).await?;
    // Its confirm shows that all of the above is synced.
    client.put("orders", "d").await
}

/// Returns the stopped broker.
async fn make(state: State) -> Result<Process> {
    let mut broker = state.start().await?;
    if state == State::Crashed {
        return kill_unfolded(&mut broker, furnish).await.map(|()| broker);
    }
    furnish(&broker).await?;
    // The note of the clean stop has to tell the messages from before this crash from the one after.
    let client = broker.crash().await?;
    client.put("orders", "e").await?;
    client.disconnect().await?;
    assert!(broker.stop(Signal::TERM).await?.success());
    Ok(broker)
}

/// Whether `found` has all that `expected` has. A later version may have more to say.
fn covers(found: &Value, expected: &Value) -> bool {
    match expected {
        Value::Object(fields) => fields.iter().all(|(name, value)| covers(&found[name], value)),
        _ => found == expected,
    }
}

/// The items of `definitions.json` that the broker does not have.
async fn missing_definitions(broker: &Process) -> Result<Vec<Value>> {
    let expected: Value = serde_json::from_str(DEFINITIONS)?;
    let found: Value = serde_json::from_str(&http(broker, "/api/definitions", None).await?)?;
    let items = |list: &Value| list.as_array().cloned().unwrap_or_default();
    let lists = expected.as_object().into_iter().flatten().map(|(kind, list)| (items(list), items(&found[kind])));
    let lacking = |(mut expected, found): (Vec<_>, Vec<_>)| {
        expected.retain(|item| !found.iter().any(|found| covers(found, item)));
        expected
    };
    Ok(lists.flat_map(lacking).collect())
}

async fn read_queues(client: &Client, state: State) -> TestResult {
    let orders = client.drain("orders").await?;
    assert_eq!(letters(&orders), if state == State::Crashed { "acd" } else { "acde" });
    assert!(orders[1].properties == every_property() && orders[..3].iter().all(|message| message.redelivered));
    assert!(state != State::Stopped || !orders[3].redelivered);
    for queue in ["left", "right"] {
        let message = client.get(queue).await?;
        assert!(message.data == large() && header(&message, "BCC").is_null());
        assert_eq!((message.exchange.as_str(), message.routing_key.as_str()), ("events", "order.new"));
    }
    assert_eq!(client.contents("ranked").await?, "bac");
    assert_eq!(header(&client.get("counted").await?, "x-delivery-count"), 2);
    let reader = client.with_prefetch(10).await?;
    assert_eq!(reader.consume("history", json!({ "x-stream-offset": 1 })).await?.letters(2).await?, "bc");
    assert!(!client.has_queue("deleted").await?);

    client.put_with("unique", "b", keyed("k")).await?;
    assert_eq!(client.contents("unique").await?, "a");
    client.put_with("unique", "c", keyed("k")).await?;
    assert_eq!(client.contents("unique").await?, "c");
    client.publish("once", "", "again", keyed("k")).await?;
    Ok(())
}

async fn read_shelves(broker: &Process, client: &Client) -> TestResult {
    if SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs() < DELAYS_END {
        assert_eq!(client.contents("retrying").await?, "c");
        assert_eq!(client.purge("retrying").await?, 2);
        let scheduled = listed(broker, "exchanges/%2f/later/scheduled").await?;
        assert!(scheduled.len() == 1 && scheduled[0]["payload"] == str::from_utf8(&large())?);
        run(control(broker).args(["cancel_scheduled", "later", "scheduled"]))?;
    }
    for (exchange, checks, parked) in [("patient", 0, false), ("hasty", 1, true)] {
        let held = listed(broker, &format!("exchanges/%2f/{exchange}/transactions")).await?;
        assert!(covers(&held[0], &json!({ "id": "t", "checks": checks, "parked": parked })), "{held:?}");
        client.publish(exchange, "", "", half("commit")).await?;
    }
    let mut released = client.drain("released").await?;
    released.retain(|message| message.exchange.as_str() != "later");
    assert_eq!((letters(&released), client.contents("checks").await?), ("oph".into(), "h".into()));

    declare(client, "graveyard", NONE).await?;
    let letter = client.get("graveyard").await?;
    assert!(letter.data == b"d" && deaths(&letter) == json!([["dying", "rejected", 1]]));
    Ok(())
}

/// A definition is stored under a digest of its name, which a later version has to arrive at too.
async fn delete_definitions(broker: &mut Process) -> TestResult {
    let commands = [
        "clear_permissions -p shop ann",
        "clear_topic_permissions -p shop ann",
        "clear_policy -p shop brief",
        "clear_operator_policy -p shop cap",
        "clear_vhost_limits -p shop",
        "clear_global_parameter colour",
        "delete_user leaving",
        "delete_queue -p shop quiet",
    ];
    commands.iter().try_for_each(|command| run(control(broker).args(command.split(' '))).map(drop))?;
    let client = broker.client().await?;
    client.unbind("left", "events", "order.*", NONE).await?;
    client.exchange_delete("once".into(), Default::default()).await?;
    let gone = missing_definitions(broker).await?;
    assert_eq!(gone.len(), commands.len() + 3, "{gone:?}");
    broker.crash().await?;
    assert_eq!(missing_definitions(broker).await?, gone);
    Ok(())
}

/// Starts a broker on a copy of `sample`.
async fn examine(sample: &Path, state: State) -> TestResult {
    println!("opening {}", sample.display());
    let mut broker = state.start().await?;
    broker.stop(Signal::KILL).await?;
    replace_data(&broker, &Default::default())?;
    copy(sample, &broker.data_dir())?;
    let report = run(&mut tool("check", &broker.data_dir()))?;
    assert_eq!(report.contains(" 0 messages in the tables"), state == State::Crashed, "{report}");

    let client = broker.resume().await?;
    assert_eq!(missing_definitions(&broker).await?, [NONE; 0]);
    run(control(&broker).args(["authenticate_user", "ann", "sample"]))?;
    read_queues(&client, state).await?;
    read_shelves(&broker, &client).await?;
    assert!(!broker.log().contains("ERROR"), "{}", broker.log());
    delete_definitions(&mut broker).await
}

fn copy(from: &Path, to: &Path) -> TestResult {
    fs::create_dir_all(to)?;
    for name in ["FORMAT", "journal.0", "journal.1", "tables.mdb", "cluster.json"] {
        if from.join(name).exists() {
            fs::write(to.join(name), fs::read(from.join(name))?)?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn the_committed_samples_of_every_format_are_read_in_full() -> TestResult {
    let broker = Process::start(&[]).await?;
    let samples = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/faults/upgrades");
    for format in 1..=fs::read_to_string(broker.data_dir().join("FORMAT"))?.trim().parse::<u32>()? {
        for state in State::ALL {
            examine(&samples.join(format!("format-{format}")).join(state.folder()), state).await?;
        }
    }
    Ok(())
}

/// The sample's queue has `x-cache-size` and no `x-deduplicate-by`. It was sent a, b and c, and a was consumed.
#[tokio::test]
async fn a_window_of_format_1_keeps_the_keys_of_the_messages_that_are_still_in_its_queue() -> TestResult {
    let sample = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/faults/upgrades/format-1/window");
    let directory = tempfile::tempdir()?;
    copy(&sample, directory.path())?;
    let mut broker = start_on(directory.path()).await?;
    for _ in 0..2 {
        let client = broker.client().await?;
        for key in ["a", "b", "c"] {
            client.put_with("window", key, with_headers(json!({ "x-deduplication-header": key }))).await?;
        }
        assert_eq!(client.depth("window").await?, 3);
        broker.crash().await?;
    }
    assert_eq!(broker.client().await?.contents("window").await?, "bca");
    Ok(())
}

#[tokio::test]
async fn new_samples_are_read_in_full() -> TestResult {
    for state in State::ALL {
        let broker = make(state).await?;
        examine(&broker.data_dir(), state).await?;
        if let Some(folder) = std::env::var_os("LEVERET_FAULTS_SAMPLES") {
            copy(&broker.data_dir(), &Path::new(&folder).join(state.folder()))?;
        }
    }
    Ok(())
}
