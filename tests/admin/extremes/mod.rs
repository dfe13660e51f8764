//! An extreme value of any argument, policy key or header either works or is refused, and the broker goes on.

mod rules;

use anyhow::{Context, Result, bail, ensure};
use lapin::ExchangeKind;
use lapin::options::*;
use lapin::types::{AMQPValue, FieldTable};
use rustix::process::Signal;
use serde_json::Value;

use self::rules::*;
use crate::api::*;
use crate::method;
use crate::support::*;

/// One value for one name.
struct Case {
    name: &'static str,
    kind: &'static str,
    value: AMQPValue,
    is_taken: bool,
    beside: Value,
}

fn cases(rows: &[&[Row]]) -> Vec<Case> {
    let mut cases = Vec::new();
    for (name, kinds, takes, beside) in rows.concat() {
        let beside: Value = serde_json::from_str(beside).unwrap();
        // That one closes the channel at a moment of its own, and has a test to itself.
        let is_no_time = |value: &AMQPValue| name == "x-consumer-timeout" && *value == AMQPValue::LongLongInt(0);
        for value in values().into_iter().filter(|value| !is_no_time(value)) {
            // A refusal does not depend on the type.
            let is_taken = takes(&value);
            for kind in kinds.iter().take(if is_taken { kinds.len() } else { 1 }) {
                cases.push(Case { name, kind, value: value.clone(), is_taken, beside: beside.clone() });
            }
        }
    }
    cases
}

impl Case {
    fn describe(&self) -> String {
        format!("{} on {} = {:.80}", self.name, self.kind, format!("{:?}", self.value))
    }

    fn fields(&self, more: Value) -> FieldTable {
        let mut fields = table(&merged(self.beside.clone(), more));
        fields.insert(self.name.into(), self.value.clone());
        fields
    }

    /// The value, if JSON has one that the broker reads as the same.
    fn json(&self) -> Option<Value> {
        Some(match &self.value {
            AMQPValue::LongLongInt(number) => json!(number),
            AMQPValue::Double(number) if number.is_finite() => json!(number),
            AMQPValue::LongString(text) => json!(str::from_utf8(text.as_bytes()).ok()?),
            AMQPValue::Boolean(flag) => json!(flag),
            AMQPValue::FieldArray(items) if items.as_slice().is_empty() => json!([]),
            AMQPValue::FieldTable(_) => json!({ "": {} }),
            _ => return None,
        })
    }
}

/// A broker with the queue `sink`, which gets dead letters and questions about half messages.
struct Trial {
    broker: Process,
    api: Api,
    client: Client,
}

impl Trial {
    async fn start() -> Result<Self> {
        let (broker, api) = managed(&[]).await?;
        let client = api.connect().await?.with_prefetch(10).await?;
        client.declare("sink", QueueDeclareOptions::durable(), NONE).await?;
        client.bind("sink", "amq.fanout", "", NONE).await?;
        Ok(Self { broker, api, client })
    }

    /// Checks that `outcome` is what the table says, and opens a new channel after a refusal.
    async fn judge<T>(&mut self, case: &Case, outcome: Result<T, impl Into<anyhow::Error>>) -> Result<Option<T>> {
        match outcome.map_err(Into::into) {
            Ok(value) if case.is_taken => Ok(Some(value)),
            Ok(_) => bail!("it was taken"),
            Err(error) if !case.is_taken && refusal(&error).is_some_and(|(code, _)| code == 406) => {
                self.client = self.client.with_prefetch(10).await?;
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    /// Sets a policy with the case's value, and says whether it was taken.
    async fn put_policy(&self, case: &Case, key: &str, name: &str) -> Result<bool> {
        let Some(value) = case.json() else { return Ok(false) };
        let apply_to = match case.kind {
            "fanout" => "exchanges".into(),
            "stream" => "streams".into(),
            kind => format!("{kind}_queues"),
        };
        let beside = case.beside.as_object().into_iter().flatten().map(|(name, value)| (&name[2..], value.clone()));
        let definition = merged(beside.collect(), json!({ key: value }));
        let policy = json!({ "pattern": format!("^{name}$"), "apply-to": apply_to, "definition": definition });
        let answer = self.api.call("PUT", &format!("policies/%2F/{name}"), policy).await?;
        let names_the_key = answer.body["reason"].as_str().is_some_and(|reason| reason.contains(key));
        ensure!(if case.is_taken { answer.status == 201 } else { answer.status == 400 && names_the_key }, "{answer:?}");
        Ok(case.is_taken)
    }

    /// Has two messages delivered, of which one is rejected and the other requeued.
    async fn use_queue(&self, queue: &str) -> TestResult {
        let channel = self.client.with_prefetch(10).await?;
        let mut inbox = channel.consume(queue, NONE).await?;
        for (id, requeue) in [(1, false), (2, true)] {
            self.client.put_with(queue, "a", with_headers(json!({ "id": id }))).await?;
            inbox.next().await?.reject(BasicRejectOptions { requeue }).await?;
        }
        Ok(())
    }

    /// Has a message routed, and leaves a scheduled one and a half message if the exchange holds those.
    async fn use_exchange(&self, exchange: &str) -> TestResult {
        self.client.bind("sink", exchange, "1", NONE).await?;
        let half = json!({ "id": 3, "x-transaction": "prepare", "x-transaction-id": "a" });
        for headers in [json!({ "id": 1 }), json!({ "id": 2, "x-delay": 3_600_000 }), half] {
            let confirmation = self.client.publish(exchange, "", "a", with_headers(headers)).await?;
            ensure!(confirmation.is_ack() && confirmation.take_message().is_none(), "a message was not routed");
        }
        Ok(())
    }

    /// Checks that everything can be shown, and is the same after a crash and after a clean stop.
    async fn finish(mut self) -> TestResult {
        self.client.sync().await?;
        for path in ["queues", "exchanges", "consumers", "/metrics", "queues/%2F/sink/messages?count=1000"] {
            self.api.get(path).await?;
        }
        let definitions = self.api.get("definitions").await?;
        for signal in [Signal::KILL, Signal::TERM] {
            let (api, client) = restarted(&mut self.broker, signal).await?;
            ensure!(api.get("definitions").await? == definitions, "the definitions differ after {signal:?}");
            client.put("sink", "a").await?;
        }
        Ok(())
    }
}

/// Tries each case on one broker.
async fn try_each(cases: Vec<Case>, attempt: impl AsyncFn(&mut Trial, &Case, &str) -> TestResult) -> TestResult {
    let mut trial = Trial::start().await?;
    for (number, case) in cases.iter().enumerate() {
        attempt(&mut trial, case, &format!("case-{number}")).await.with_context(|| case.describe())?;
    }
    trial.finish().await
}

async fn declare_exchange(client: &Client, name: &str, kind: &str, arguments: FieldTable) -> TestResult {
    let (kind, options) =
        (ExchangeKind::Custom(kind.into()), ExchangeDeclareOptions { durable: true, ..Default::default() });
    Ok(client.exchange_declare(name.into(), kind, options, arguments).await?)
}

#[tokio::test]
async fn as_an_argument_of_a_queue() -> TestResult {
    try_each(cases(&[QUEUE_SETTINGS, QUEUE_ARGUMENTS]), async |trial, case, name| {
        let declare = async |client: &Client| {
            client.queue_declare(name.into(), QueueDeclareOptions::durable(), case.fields(of_type(case.kind))).await
        };
        let outcome = declare(&trial.client).await;
        if trial.judge(case, outcome).await?.is_some() {
            trial.use_queue(name).await?;
            declare(&trial.client).await.context("declaring it again")?;
        }
        Ok(())
    })
    .await
}

#[tokio::test]
async fn as_an_argument_of_an_exchange() -> TestResult {
    try_each(cases(&[EXCHANGE_SETTINGS, EXCHANGE_ARGUMENTS]), async |trial, case, name| {
        let outcome = declare_exchange(&trial.client, name, case.kind, case.fields(NONE)).await;
        if trial.judge(case, outcome).await?.is_some() {
            trial.use_exchange(name).await?;
            declare_exchange(&trial.client, name, case.kind, case.fields(NONE)).await.context("declaring it again")?;
        }
        Ok(())
    })
    .await
}

#[tokio::test]
async fn as_a_key_of_a_policy() -> TestResult {
    let mut all = cases(&[QUEUE_SETTINGS, EXCHANGE_SETTINGS]);
    all.iter_mut().for_each(|case| case.name = case.name.trim_start_matches("x-"));
    all.extend(cases(&[POLICY_KEYS]));
    try_each(all, async |trial, case, name| {
        if !trial.put_policy(case, case.name, name).await? {
            return Ok(());
        } else if case.kind == "fanout" {
            declare_exchange(&trial.client, name, case.kind, table(&NONE)).await?;
            return trial.use_exchange(name).await;
        }
        trial.client.declare(name, QueueDeclareOptions::durable(), of_type(case.kind)).await?;
        ensure!(trial.api.queue(name).await?["policy"] == name, "the policy does not apply");
        trial.use_queue(name).await
    })
    .await
}

#[tokio::test]
async fn as_an_argument_of_a_consumer() -> TestResult {
    try_each(cases(&[CONSUMER_ARGUMENTS]), async |trial, case, _| {
        let queue = case.kind;
        trial.client.declare(queue, QueueDeclareOptions::durable(), of_type(case.kind)).await?;
        let channel = trial.client.with_prefetch(1).await?;
        let outcome = channel.basic_consume(queue.into(), "".into(), Default::default(), case.fields(NONE)).await;
        if let Some(_consumer) = trial.judge(case, outcome).await? {
            // Whatever it takes or passes over, another consumer is served.
            let other = trial.client.with_prefetch(1).await?;
            let mut inbox = other.consume(queue, NONE).await?;
            trial.client.put(queue, "ab").await?;
            inbox.next().await?;
            trial.api.get("consumers").await?;
        }
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_consumer_timeout_of_zero_closes_the_channel_and_loses_nothing() -> TestResult {
    let (trial, no_time) = (Trial::start().await?, json!({ "x-consumer-timeout": 0 }));
    for (of_queue, of_consumer) in [(no_time.clone(), NONE), (NONE, no_time)] {
        let (queue, mut wire) = (trial.client.queue(of_queue).await?, Wire::open(&trial.broker.url()).await?);
        trial.client.put(&queue, "a").await?;
        wire.call(&method!(1, Basic basic::Consume { queue: queue.as_str().into(), arguments: table(&of_consumer) }))
            .await?;
        wire.call(&[]).await?;
        wire.content().await?;
        wire.closed(406, "used: 0 ms").await?;
        eventually(1, async || trial.client.depth(&queue).await).await?;
    }
    trial.finish().await
}

#[tokio::test]
async fn as_an_argument_of_a_binding() -> TestResult {
    try_each(cases(&[BINDING_ARGUMENTS]), async |trial, case, name| {
        declare_exchange(&trial.client, name, case.kind, table(&NONE)).await?;
        let bind = async |client: &Client| {
            client.queue_bind("sink".into(), name.into(), "".into(), Default::default(), case.fields(NONE)).await
        };
        let outcome = bind(&trial.client).await;
        if trial.judge(case, outcome).await?.is_some() {
            trial.client.publish(name, "", "a", persistent().with_headers(case.fields(NONE))).await?;
            trial.client.queue_unbind("sink".into(), name.into(), "".into(), case.fields(NONE)).await?;
            let left = trial.api.get(&format!("exchanges/%2F/{name}/bindings/source")).await?;
            ensure!(left == json!([]), "it cannot be unbound");
            bind(&trial.client).await?;
        }
        Ok(())
    })
    .await
}

#[tokio::test]
async fn as_a_header() -> TestResult {
    let mut trial = Trial::start().await?;
    let client = trial.client.with_prefetch(1000).await?;
    // Each message passes every feature that reads a header.
    let holding =
        json!({ "x-delayed-exchange": true, "x-transaction-check-queue": "sink", "x-transaction-timeout": 1 });
    let window = json!({ "x-message-deduplication": true, "x-cache-ttl": 1 });
    let entrance = client.exchange("fanout", merged(holding, window)).await?;
    let work = client
        .queue(merged(dead_letter_to("sink"), json!({ "x-message-groups": true, "x-delivery-limit": 1 })))
        .await?;
    client.bind(&work, &entrance, "", NONE).await?;
    let stream = client.queue(json!({ "x-queue-type": "stream", "x-message-deduplication": true })).await?;
    let _reader = client.consume(&stream, json!({ "x-stream-filter": "a" })).await?;
    let selector = "id + 1 > id * id OR -id / id BETWEEN 0 AND 1 OR id LIKE '%a_' OR id IN (1, 2) OR id IS NULL";
    for (kind, arguments, binding) in [
        ("fanout", NONE, json!({ "x-filter-jms-selector": selector })),
        ("fanout", NONE, json!({ "x-filter-tags": "a" })),
        ("headers", NONE, json!({ "id": 0 })),
        ("x-consistent-hash", json!({ "hash-header": "id" }), NONE),
    ] {
        let exchange = client.exchange(kind, arguments).await?;
        client.bind_exchange(&exchange, &entrance, "").await?;
        client.bind(&stream, &exchange, "1", binding).await?;
    }

    let rows: Vec<Row> =
        HEADERS.iter().map(|&(name, takes, beside)| (name, &["a message"][..], takes, beside)).collect();
    let mut inbox = client.consume(&work, NONE).await?;
    for case in cases(&[&rows]) {
        let mut attempt = async || {
            let mut headers = case.fields(NONE);
            if case.name == "x-cache-ttl" {
                headers.insert("x-deduplication-header".into(), AMQPValue::LongString(unique("key").into()));
            }
            let outcome = trial.client.publish(&entrance, "", "a", persistent().with_headers(headers.clone())).await;
            let is_held = case.name == "x-delay" && matches!(case.value, AMQPValue::LongLongInt(1..));
            if trial.judge(&case, outcome).await?.is_none() || is_held {
                return Ok(());
            } else if headers.contains_key("x-transaction") {
                headers.insert("x-transaction".into(), AMQPValue::LongString("commit".into()));
                trial.client.publish(&entrance, "", "", persistent().with_headers(headers)).await?;
            }
            for _ in 0..2 {
                inbox.next().await?.reject(BasicRejectOptions { requeue: true }).await?;
            }
            anyhow::Ok(())
        };
        attempt().await.with_context(|| case.describe())?;
    }
    client.round_trip().await?;
    trial.api.post("queues/%2F/sink/redrive", NONE).await?;
    trial.finish().await
}
