//! Whatever races the deletion of a virtual host goes with it.

use std::cell::Cell;

use anyhow::Result;
use futures::future::try_join_all;
use rustix::process::Signal;
use serde_json::Value;

use crate::api::*;
use crate::method;
use crate::metrics::scrape;
use crate::support::*;

/// One request of each kind that stores something in the virtual host `v`.
fn requests(name: &str) -> [(&'static str, String, Value); 10] {
    let policy = json!({ "pattern": "", "definition": { "max-length": 9 } });
    let held = json!({ "routing_key": "", "payload": "a", "properties": { "delivery_mode": 2, "headers": { "x-delay": 3_600_000 } } });
    [
        ("PUT", format!("queues/v/{name}"), json!({ "durable": true })),
        (
            "PUT",
            format!("exchanges/v/{name}"),
            json!({ "type": "fanout", "durable": true, "arguments": { "x-delayed-exchange": true } }),
        ),
        ("POST", format!("bindings/v/e/{name}/q/{name}"), json!({})),
        ("POST", format!("exchanges/v/{name}/publish"), held),
        ("PUT", format!("policies/v/{name}"), policy.clone()),
        ("PUT", format!("operator-policies/v/{name}"), policy),
        ("PUT", "vhost-limits/v/max-queues".into(), json!({ "value": 100_000 })),
        ("PUT", "node/trace/v".into(), NONE),
        ("PUT", "permissions/v/u".into(), json!({ "configure": "", "write": "", "read": "" })),
        ("PUT", "topic-permissions/v/u".into(), json!({ "exchange": name, "write": "", "read": "" })),
    ]
}

/// Declares, binds and publishes without waiting, until the broker closes the connection.
async fn flood(mut wire: Wire) -> TestResult {
    for batch in 0.. {
        let mut frames = Vec::new();
        for name in (0..10).map(|number| format!("flood-{batch}-{number}")) {
            let name = name.as_str();
            frames.extend(method!(1, Queue queue::Declare { queue: name.into(), durable: true, nowait: true }));
            frames.extend(
                method!(1, Queue queue::Bind { queue: name.into(), exchange: "amq.direct".into(), nowait: true }),
            );
            frames.extend(wire::publish_frames(1, name, &[0x10, 0, 2], b"a"));
        }
        frames.extend(method!(1, Basic basic::Qos {}));
        if wire.call(&frames).await.is_err() {
            break;
        }
    }
    Ok(())
}

/// Deletes `v` once `delay` requests of other clients have been answered.
async fn delete_amid_requests(api: &Api, delay: u32) -> TestResult {
    let (answered, is_deleted) = (tokio::sync::watch::Sender::new(0), Cell::new(false));
    let operator = async |number: usize| {
        let requests = (0..).flat_map(|round| requests(&format!("n{number}-{round}"))).skip(2 * number);
        for (method, path, body) in requests.take_while(|_| !is_deleted.get()) {
            let answer = api.call(method, &path, body).await?;
            assert!(answer.status < 500, "{method} {path}: {answer:?}");
            answered.send_modify(|count| *count += 1);
        }
        anyhow::Ok(())
    };
    let deleting = async {
        answered.subscribe().wait_for(|count| *count >= delay).await?;
        api.delete("vhosts/v").await.map(|()| is_deleted.set(true))
    };
    let wire = Wire::open(&api.amqp_url("v")).await?;
    tokio::try_join!(try_join_all((0..5).map(operator)), flood(wire), deleting).map(drop)
}

/// Everything that is defined, and how many messages and queues there are.
async fn state(api: &Api) -> Result<Value> {
    let (mut state, samples) = (api.get("definitions").await?, scrape(api, "/metrics").await?);
    for name in ["rabbitmq_queues", "rabbitmq_queue_messages", "leveret_scheduled_messages"] {
        state[name] = json!(samples[name]);
    }
    state["tracing"] = api.column("vhosts", "tracing").await?;
    Ok(state)
}

#[tokio::test]
async fn nothing_is_left_after_a_restart_or_in_a_new_host_of_the_same_name() -> TestResult {
    let (mut broker, mut api) = managed(&[]).await?;
    api.add_user("u", "", EVERYTHING).await?;
    let without = state(&api).await?;
    api.put("vhosts/v", NONE).await?;
    let (blank, mut random) = (state(&api).await?, fastrand::Rng::with_seed(1));
    for signal in [None, None, Some(Signal::KILL), None, None, Some(Signal::TERM)].repeat(2) {
        delete_amid_requests(&api, random.u32(1..40)).await?;
        let samples = scrape(&api, "/metrics").await?;
        assert_eq!(samples["rabbitmq_queues_created_total"], samples["rabbitmq_queues_deleted_total"]);
        assert_eq!(state(&api).await?, without);
        api.put("vhosts/v", NONE).await?;
        if let Some(signal) = signal {
            (api, _) = restarted(&mut broker, signal).await?;
        }
        assert_eq!(state(&api).await?, blank);
    }
    Ok(())
}
