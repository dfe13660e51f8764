//! Frames: how content is split and joined, and what a bad one costs.

use amq_protocol::protocol::connection::TuneOk;

use crate::method;
use crate::support::wire::*;
use crate::support::*;

#[tokio::test]
async fn a_body_is_split_again_for_the_consumers_frame_max() -> TestResult {
    let (broker, client) = start().await?;
    let queue = client.queue(NONE).await?;
    let body: Vec<u8> = (0..300_000_u32).map(|index| (index % 251) as u8).collect();
    client.publish("", &queue, &body, persistent()).await?;

    let mut wire = Wire::open_tuned(broker.url(), TuneOk { frame_max: 8192, ..usual_tuning() }).await?;
    wire.call(&method!(1, Basic basic::Get { queue: queue.as_str().into() })).await?;
    let (_, parts) = wire.content().await?;
    assert!(parts.iter().all(|part| part.len() + 8 <= 8192));
    assert!(parts.concat() == body);
    Ok(())
}

#[tokio::test]
async fn content_of_two_channels_may_interleave_and_arrive_a_byte_at_a_time() -> TestResult {
    let (broker, client) = start().await?;
    let (one, two) = (client.queue(NONE).await?, client.queue(NONE).await?);
    let mut wire = Wire::open(broker.url()).await?;
    wire.call(&method!(2, Channel channel::Open {})).await?;
    let frames = [
        publish_method(1, &one),
        publish_method(2, &two),
        header_frame(2, 4, NO_PROPERTIES),
        header_frame(1, 4, NO_PROPERTIES),
        frame(BODY, 1, b"aa"),
        frame(HEARTBEAT, 0, b""),
        frame(BODY, 2, b"xx"),
        frame(BODY, 2, b""),
        frame(BODY, 1, b"bb"),
        frame(BODY, 2, b"yy"),
    ];
    for byte in frames.concat() {
        wire.write(&[byte]).await?;
    }
    assert_eq!(client.get(&one).await?.data, b"aabb");
    assert_eq!(client.get(&two).await?.data, b"xxyy");
    Ok(())
}

#[tokio::test]
async fn an_empty_body_has_no_frame() -> TestResult {
    let (broker, client) = start().await?;
    let queue = client.queue(NONE).await?;
    client.publish("", &queue, b"", persistent()).await?;
    let mut wire = Wire::open(broker.url()).await?;
    wire.call(&method!(1, Basic basic::Get { queue: queue.as_str().into() })).await?;
    assert!(wire.content().await?.1.is_empty());
    wire.call(&method!(1, Basic basic::Qos {})).await.map(drop)
}

#[tokio::test]
async fn properties_are_delivered_byte_for_byte_even_after_a_crash() -> TestResult {
    let mut broker = Process::start(&[]).await?;
    let queue = broker.client().await?.queue(NONE).await?;
    // Headers out of order with the tags U and L, delivery mode 2, and a correlation id that is not text.
    let properties = b"\x34\x00\0\0\0\x10\x01zU\x00\x01\x01aL\0\0\0\0\0\0\0\x02\x02\x02\xff\x00";
    let mut wire = Wire::open(&broker.url()).await?;
    wire.call(&method!(1, Confirm confirm::Select {})).await?;
    wire.call(&publish_frames(1, &queue, properties, b"m")).await?;

    broker.crash().await?;
    let mut wire = Wire::open(&broker.url()).await?;
    wire.call(&method!(1, Basic basic::Get { queue: queue.as_str().into() })).await?;
    assert_eq!(wire.content().await?.0, properties);
    Ok(())
}

#[tokio::test]
async fn a_bad_frame_closes_its_own_connection_and_no_other() -> TestResult {
    let (broker, bystander) = start().await?;
    let publish = publish_method(1, "nowhere");
    let (header, qos) = (header_frame(1, 1, NO_PROPERTIES), method!(1, Basic basic::Qos {}));
    let cases: [(&[&[u8]], u16, &str); 16] = [
        (&[&frame(9, 1, b"abc")], 501, "unknown_frame"),
        (&[b"\x08\0\0\0\0\0\0\0"], 501, "invalid_frame_end_marker"),
        (&[&frame(BODY, 1, &[0; 9000])], 501, "frame_too_large"),
        (&[&frame(METHOD, 1, b"\0\x32\0\x0a\0")], 501, "cannot decode"),
        (&[&frame(METHOD, 1, b"\0\x32\0\x0a\0\0\x01\xff\0\0\0\0\0")], 501, "Malformed UTF-8"),
        (&[&method!(1, Basic basic::QosOk {})], 503, "unimplemented method"),
        (&[&method!(0, Basic basic::Qos {})], 504, "unexpected method in connection state running"),
        (&[&method!(2, Basic basic::Qos {})], 504, "expected 'channel.open'"),
        (&[&method!(1, Channel channel::Open {})], 504, "second 'channel.open' seen"),
        (&[&frame(HEARTBEAT, 1, b"")], 505, "type 8"),
        (&[&frame(BODY, 0, b"a")], 505, "type 3"),
        (&[&header], 505, "expected method frame"),
        (&[&frame(BODY, 1, b"a")], 505, "expected method frame"),
        (&[&publish, &qos], 505, "expected content header for class 60"),
        (&[&publish, &frame(HEADER, 1, b"\0\x32\0\0\0\0\0\0\0\0\0\0\0\0")], 505, "got one for class 50"),
        (&[&publish, &header, &qos], 505, "expected content body"),
    ];
    for (frames, code, text) in cases {
        let mut wire = Wire::open_tuned(broker.url(), TuneOk { frame_max: 8192, ..usual_tuning() }).await?;
        wire.write(&frames.concat()).await?;
        wire.closed(code, text).await?;
    }
    bystander.round_trip().await
}

#[tokio::test]
async fn frames_that_do_not_decode_are_answered_with_a_close() -> TestResult {
    let broker = Process::start(&[]).await?;
    let publish = publish_method(1, "nowhere");
    let cases = [
        frame(METHOD, 1, b"\0\x32\0\x0a\0\0\0\0\0\0\0\x03\x01aZ"),
        [publish.clone(), header_frame(1, 0, b"\x80\0\x05a")].concat(),
        [publish, header_frame(1, 1, NO_PROPERTIES), frame(BODY, 1, b"ab")].concat(),
    ];
    for frames in cases {
        let mut wire = Wire::open(&broker.url()).await?;
        wire.write(&frames).await?;
        wire.closed(501, "FRAME_ERROR").await?;
    }
    let mut wire = Wire::open(&broker.url()).await?;
    wire.write(&frame(METHOD, 1, b"\0\x3c\0\x63")).await?;
    wire.closed(503, "unknown method 60.99").await
}

#[tokio::test]
async fn damaged_conversations_never_hurt_the_broker() -> TestResult {
    let broker = Process::start(&[]).await?;
    let arguments = table(&json!({ "x-max-priority": 3, "x-message-ttl": 1, "x-dead-letter-exchange": "amq.topic" }));
    let conversation = [
        method!(1, Queue queue::Declare { queue: "q".into(), auto_delete: true, arguments: arguments }),
        method!(1, Queue queue::Bind { queue: "q".into(), exchange: "amq.topic".into(), routing_key: "#".into() }),
        method!(1, Basic basic::Consume { queue: "q".into(), consumer_tag: "c".into() }),
        publish_frames(1, "q", b"\x29\x00\0\0\0\x0e\x02CCA\0\0\0\x06S\0\0\0\x01q\x02\x019", b"body"),
        method!(1, Basic basic::Nack { multiple: true }),
        method!(1, Channel channel::Close {}),
    ]
    .concat();
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..300 {
        let (mut wire, mut damaged) = (Wire::open(&broker.url()).await?, conversation.clone());
        damaged[rng.usize(..conversation.len())] = rng.u8(..);
        wire.write(&damaged).await?;
        tokio::io::AsyncWriteExt::shutdown(&mut wire.socket).await?;
        wire.hung_up().await?;
    }
    broker.client().await?.sync().await
}

#[tokio::test]
async fn a_message_over_the_size_limit_closes_only_its_channel() -> TestResult {
    let broker = Process::start(&[("max_message_size", "1000")]).await?;
    let client = broker.client().await?;
    let queue = client.queue(NONE).await?;
    client.publish("", &queue, [0; 1000], persistent()).await?;
    let outcome = client.channel().await?.publish("", &queue, [0; 1001], persistent()).await;
    assert_refused(outcome, 406, "message size 1001 is larger than configured max size 1000");
    assert_eq!(client.depth(&queue).await?, 1);
    Ok(())
}
