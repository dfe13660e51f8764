//! A channel's life, and the methods that end it.

use amq_protocol::protocol::connection::TuneOk;

use crate::method;
use crate::support::wire::*;
use crate::support::*;

#[tokio::test]
async fn misused_methods_get_rabbitmqs_replies() -> TestResult {
    let broker = Broker::start().await?;
    let cases = [
        (method!(1, Channel channel::Flow { active: false }), 540, "NOT_IMPLEMENTED - active=false"),
        (method!(1, Basic basic::Recover { requeue: false }), 540, "NOT_IMPLEMENTED - requeue=false"),
        (frame(METHOD, 1, b"\0\x3c\0\x0a\0\0\0\x01\0\0\0"), 540, "NOT_IMPLEMENTED - prefetch_size!=0 (1)"),
        (
            [method!(1, Basic basic::Publish { immediate: true }), header_frame(1, 0, NO_PROPERTIES)].concat(),
            540,
            "immediate=true",
        ),
        (method!(1, Basic basic::Ack { delivery_tag: 5 }), 406, "PRECONDITION_FAILED - unknown delivery tag 5"),
        (method!(1, Basic basic::Ack { delivery_tag: 0 }), 406, "unknown delivery tag 0"),
        (method!(1, Basic basic::Nack { delivery_tag: 5, multiple: true }), 406, "unknown delivery tag 5"),
        (method!(1, Basic basic::Reject { delivery_tag: 5 }), 406, "unknown delivery tag 5"),
        (method!(1, Tx tx::Commit {}), 406, "channel is not transactional"),
        (method!(1, Tx tx::Rollback {}), 406, "channel is not transactional"),
        (method!(1, Basic basic::Get {}), 404, "NOT_FOUND - no previously declared queue"),
        (method!(1, Basic basic::Get { queue: "missing".into() }), 404, "no queue 'missing' in vhost"),
        (method!(1, Basic basic::Consume { queue: "missing".into() }), 404, "no queue 'missing' in vhost"),
        (method!(1, Queue queue::Purge { queue: "missing".into() }), 404, "no queue 'missing' in vhost"),
        (
            method!(1, Queue queue::Declare { queue: "amq.q".into() }),
            403,
            "queue name 'amq.q' contains reserved prefix",
        ),
        (method!(1, Exchange exchange::Delete {}), 403, "operation not permitted on the default exchange"),
        (method!(1, Exchange exchange::Delete { exchange: "amq.topic".into() }), 403, "deletion of system exchange"),
    ];
    for (frames, code, text) in cases {
        let mut wire = Wire::open(broker.url()).await?;
        wire.write(&frames).await?;
        wire.closed(code, text).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_failed_channel_ignores_frames_until_close_ok_and_can_then_reopen() -> TestResult {
    let (broker, client) = start().await?;
    let queue = client.queue(NONE).await?;
    let mut wire = Wire::open(broker.url()).await?;
    wire.write(&[method!(1, Tx tx::Commit {}), publish_frames(1, &queue, NO_PROPERTIES, b"a")].concat()).await?;
    wire.closed(406, "channel is not transactional").await?;
    wire.call(&[method!(1, Channel channel::CloseOk {}), method!(1, Channel channel::Open {})].concat()).await?;
    wire.write(&publish_frames(1, &queue, NO_PROPERTIES, b"b")).await?;
    assert_eq!(client.get(&queue).await?.data, b"b");
    Ok(())
}

#[tokio::test]
async fn channel_max_limits_how_many_channels_are_open() -> TestResult {
    let broker = Broker::start().await?;
    let mut wire = Wire::open_tuned(broker.url(), TuneOk { channel_max: 2, ..usual_tuning() }).await?;
    wire.call(&method!(2, Channel channel::Open {})).await?;
    wire.write(&method!(3, Channel channel::Open {})).await?;
    wire.closed(530, "number of channels opened (2) has reached the negotiated channel_max (2)").await
}

#[tokio::test]
async fn methods_sent_with_no_wait_get_no_reply() -> TestResult {
    let (broker, client) = start().await?;
    let (queue, exchange) = (unique("queue"), unique("exchange"));
    let (q, x) = (|| queue.as_str().into(), || exchange.as_str().into());
    let frames = [
        method!(1, Confirm confirm::Select { nowait: true }),
        method!(1, Exchange exchange::Declare { exchange: x(), kind: "fanout".into(), nowait: true }),
        method!(1, Queue queue::Declare { queue: q(), durable: true, nowait: true }),
        method!(1, Queue queue::Bind { queue: q(), exchange: x(), nowait: true }),
        method!(1, Queue queue::Purge { queue: q(), nowait: true }),
        method!(1, Basic basic::Consume { queue: q(), consumer_tag: "c".into(), nowait: true }),
        method!(1, Basic basic::Cancel { consumer_tag: "c".into(), nowait: true }),
        method!(1, Basic basic::Qos {}),
    ];
    let reply = Wire::open(broker.url()).await?.call(&frames.concat()).await?;
    assert_eq!(method_frame(1, reply), method!(1, Basic basic::QosOk {}));
    assert!(client.send(&exchange, "", "a").await?);
    Ok(())
}

#[tokio::test]
async fn a_consumer_tag_cannot_be_used_twice() -> TestResult {
    let (broker, client) = start().await?;
    let queue = client.queue(NONE).await?;
    let consume = method!(1, Basic basic::Consume { queue: queue.as_str().into(), consumer_tag: "c".into() });
    let mut wire = Wire::open(broker.url()).await?;
    wire.call(&consume).await?;
    wire.write(&consume).await?;
    wire.closed(530, "NOT_ALLOWED - attempt to reuse consumer tag 'c'").await
}

#[tokio::test]
async fn what_was_published_just_before_a_close_is_kept() -> TestResult {
    let (broker, client) = start().await?;
    let queue = client.queue(NONE).await?;
    let frames = [publish_frames(1, &queue, NO_PROPERTIES, b"a"), method!(0, Connection connection::Close {})];
    Wire::open(broker.url()).await?.call(&frames.concat()).await?;
    assert_eq!(client.get(&queue).await?.data, b"a");
    Ok(())
}
