//! A dead letter's headers always fit its receiver's `frame_max`, and its history is bounded.

use amq_protocol::frame::{AMQPFrame, parse_frame};
use amq_protocol::protocol::connection;
use anyhow::{Context, Result, bail};
use lapin::message::Delivery;
use lapin::options::QueueDeclareOptions;
use serde_json::Value;

use crate::method;
use crate::streams::from;
use crate::support::*;

/// A connection with a small `frame_max`, which checks the size of every content header.
struct Receiver {
    wire: Wire,
    frame_max: usize,
}

impl Receiver {
    async fn open(url: &str, frame_max: usize) -> Result<Self> {
        let tuning = connection::TuneOk { frame_max: frame_max as u32, ..wire::usual_tuning() };
        Ok(Self { wire: Wire::open_tuned(url, tuning).await?, frame_max })
    }

    async fn consume(&mut self, queue: &str, arguments: Value) -> TestResult {
        self.wire.call(&method!(1, Basic basic::Qos { prefetch_count: 1000 })).await?;
        let consume = method!(1, Basic basic::Consume { queue: queue.into(), arguments: table(&arguments) });
        self.wire.call(&consume).await.map(drop)
    }

    async fn get(&mut self, queue: &str) -> Result<Value> {
        self.wire.write(&method!(1, Basic basic::Get { queue: queue.into() })).await?;
        self.next().await
    }

    /// The headers of the next message.
    async fn next(&mut self) -> Result<Value> {
        self.wire.method().await?;
        let (properties, _) = self.wire.content().await?;
        let frame = wire::header_frame(1, 0, &properties);
        assert!(frame.len() <= self.frame_max, "a frame of {} bytes, over {}", frame.len(), self.frame_max);
        let Ok((_, AMQPFrame::Header(_, header))) = parse_frame(frame.as_slice()) else { bail!("a malformed header") };
        let mut message = Delivery::mock(0, "".into(), "".into(), false, Vec::new());
        message.properties = header.properties;
        Ok(headers(&message))
    }
}

#[tokio::test]
async fn a_reject_reason_is_cut_to_fit_a_small_frame() -> TestResult {
    let broker = Process::start(&[]).await?;
    let client = broker.client().await?;
    let queue = client.queue(NONE).await?;
    client.put_with(&queue, "a", with_headers(json!({ "own": "kept" }))).await?;
    let message = client.get(&queue).await?;
    let about = with_headers(json!({ "x-delivery-tag": message.delivery_tag }));
    client.publish("amq.delivery", "reason", "é".repeat(2048), about).await?;
    message.reject(lapin::options::BasicRejectOptions { requeue: true }).await?;
    client.round_trip().await?;
    let headers = Receiver::open(&broker.url(), 4096).await?.get(&queue).await?;
    assert_eq!(headers["own"], "kept");
    assert!(headers["x-reject-reason"].as_str().is_some_and(|reason| reason.starts_with(&"é".repeat(2000))));
    Ok(())
}

fn dying_to(queue: &str) -> Value {
    merged(dead_letter_to(queue), json!({ "x-message-ttl": 0 }))
}

#[tokio::test]
async fn headers_of_any_size_fit_a_consumer_and_a_get_and_the_stored_message_keeps_them() -> TestResult {
    let (broker, client) = start().await?;
    for (kind, frame_max) in [("classic", 4096), ("quorum", 8192), ("stream", 8192)] {
        let dead = client.queue(json!({ "x-queue-type": kind })).await?;
        let queue = client.queue(dying_to(&dead)).await?;
        let sizes: Vec<_> = (frame_max - 700..frame_max + 20).step_by(11).chain([100_000]).collect();
        for &size in &sizes {
            client.put_with(&queue, "a", with_headers(json!({ "large": "x".repeat(size), "small": size }))).await?;
        }
        let start = if kind == "stream" { from("first") } else { NONE };
        // On the second round a quorum queue adds a header of its own.
        for consumes in if kind == "stream" { &[true][..] } else { &[true, false] } {
            let mut receiver = Receiver::open(broker.url(), frame_max).await?;
            if *consumes {
                receiver.consume(&dead, start.clone()).await?;
            }
            for &size in &sizes {
                let seen = if *consumes { receiver.next().await? } else { receiver.get(&dead).await? };
                assert_eq!(seen["small"], size);
                if seen["large"].is_null() {
                    assert!(size > frame_max - 100, "a header of {size} bytes had room in {frame_max}");
                    assert_eq!((&seen["x-omitted-headers"], &seen["x-death"][0]["queue"]), (&json!(1), &json!(queue)));
                } else {
                    assert_eq!((seen["large"].as_str().map(str::len), &seen["x-omitted-headers"]), (Some(size), &NONE));
                }
            }
            receiver.wire.call(&method!(1, Channel channel::Close {})).await?;
        }
        let whole = client.with_prefetch(1000).await?;
        for (message, size) in whole.consume(&dead, start).await?.take(sizes.len()).await?.iter().zip(sizes) {
            assert_eq!(header(message, "large").as_str().map(str::len), Some(size));
            assert_eq!(deaths(message), json!([[queue, "expired", 1]]));
        }
    }
    Ok(())
}

#[tokio::test]
async fn the_largest_headers_are_left_out_first_and_counted() -> TestResult {
    let (broker, client) = start().await?;
    let dead = client.queue(NONE).await?;
    let own: Value = (1..=40).rev().map(|size| (format!("size-{size}"), "x".repeat(size * 20))).collect();
    client.put_with(&client.queue(dying_to(&dead)).await?, "a", with_headers(own.clone())).await?;
    eventually(1, async || client.depth(&dead).await).await?;
    let seen = Receiver::open(broker.url(), 8192).await?.get(&dead).await?;
    let kept = 40 - seen["x-omitted-headers"].as_u64().context("nothing was omitted")?;
    assert!(kept >= 10, "only {kept} were kept");
    for (size, name) in (1..=40).map(|size| (size, format!("size-{size}"))) {
        assert_eq!(&seen[&name], if size <= kept { &own[&name] } else { &NONE }, "{name}");
    }
    Ok(())
}

#[tokio::test]
async fn a_long_history_loses_its_oldest_deaths_at_64_kib_and_more_for_a_small_frame() -> TestResult {
    let (broker, client) = start().await?;
    let dead = client.queue(NONE).await?;
    // The last to be died in comes first. Each death takes about 600 bytes, since it has the name twice.
    let chain: Vec<_> = (0..130).map(|number| format!("{:-<255}", unique(&number.to_string()))).collect();
    for (queue, next) in chain.iter().zip([&dead].into_iter().chain(&chain)) {
        client.declare(queue, QueueDeclareOptions::exclusive(), dying_to(next)).await?;
    }
    client.put_with(&chain[129], "a", with_headers(json!({ "own": "x".repeat(3000) }))).await?;
    eventually(1, async || client.depth(&dead).await).await?;

    for (frame_max, expected) in [(8192, 5..9), (131_072, 100..110)] {
        let mut receiver = Receiver::open(broker.url(), frame_max).await?;
        let seen = receiver.get(&dead).await?;
        let history = seen["x-death"].as_array().context("no history")?;
        assert!(expected.contains(&history.len()), "{} deaths in {frame_max} bytes", history.len());
        assert!(history.iter().zip(&chain).all(|(death, queue)| death["queue"] == **queue));
        assert_eq!((seen["own"].as_str().map(str::len), &seen["x-omitted-headers"]), (Some(3000), &NONE));
        assert!(frame_max == 8192 || seen["x-first-death-queue"] == chain[129]);
        receiver.wire.call(&method!(1, Channel channel::Close {})).await?;
    }
    Ok(())
}
