//! Declaring, redeclaring and deleting queues and exchanges.

use lapin::options::*;

use crate::support::*;

#[tokio::test]
async fn a_declare_reports_ready_messages_and_consumers() -> TestResult {
    let (_broker, client) = start().await?;
    let (queue, reader) = (client.queue(NONE).await?, client.with_prefetch(1).await?);
    client.put(&queue, "abc").await?;
    let mut inbox = reader.consume(&queue, NONE).await?;
    inbox.next().await?;
    let again = client.declare(&queue, QueueDeclareOptions::durable(), NONE).await?;
    assert_eq!((again.message_count(), again.consumer_count()), (2, 1));
    Ok(())
}

#[tokio::test]
async fn the_broker_names_a_queue_and_an_empty_name_then_means_that_queue() -> TestResult {
    let (_broker, client) = start().await?;
    let queue = client.declare("", QueueDeclareOptions::exclusive(), NONE).await?.name().to_string();
    assert!(queue.starts_with("amq.gen-"), "{queue}");
    client.bind("", "amq.direct", "", NONE).await?;
    client.send("amq.direct", &queue, "a").await?;
    assert_eq!(client.contents("").await?, "a");
    Ok(())
}

#[tokio::test]
async fn line_breaks_are_dropped_from_declared_names() -> TestResult {
    let (_broker, client) = start().await?;
    let name = unique("queue");
    let declared = client.declare(&format!("{name}\r\n"), QueueDeclareOptions::durable(), NONE).await?;
    assert_eq!(declared.name().as_str(), name);
    Ok(())
}

#[tokio::test]
async fn a_queue_is_redeclared_only_as_it_is() -> TestResult {
    let (_broker, client) = start().await?;
    let (durable, ttl) = (QueueDeclareOptions::durable(), json!({ "x-message-ttl": 5 }));
    let queue = client.queue(ttl.clone()).await?;
    client.declare(&queue, durable, json!({ "x-message-ttl": 5, "x-queue-type": "classic", "other": 1 })).await?;
    for (options, arguments, name, text) in [
        (QueueDeclareOptions::default(), ttl.clone(), "durable", "received 'false' but current is 'true'"),
        (durable.auto_delete(), ttl.clone(), "auto_delete", "received 'true' but current is 'false'"),
        (durable, json!({ "x-message-ttl": 6 }), "x-message-ttl", "received '6' but current is '5'"),
        (durable, NONE, "x-message-ttl", "received none but current is the value '5' of type 'long'"),
        (durable, merged(ttl.clone(), json!({ "x-expires": 9 })), "x-expires", "but current is none"),
        (durable, merged(ttl.clone(), json!({ "x-queue-type": "quorum" })), "x-queue-type", "current is 'classic'"),
    ] {
        let error = client.channel().await?.declare(&queue, options, arguments).await.unwrap_err();
        let (code, reply) = refusal(&error).unwrap();
        assert_eq!(code, 406);
        assert!(reply.contains(&format!("inequivalent arg '{name}' for queue '{queue}'")), "{reply}");
        assert!(reply.ends_with(text), "{reply}");
    }
    Ok(())
}

#[tokio::test]
async fn a_bad_queue_argument_is_refused_with_its_cause() -> TestResult {
    let (_broker, client) = start().await?;
    for (arguments, text) in [
        (json!({ "x-expires": 0 }), "{value_zero,0}"),
        (json!({ "x-message-ttl": -1 }), "{value_negative,-1}"),
        (json!({ "x-message-ttl": "1" }), "\"expected integer, got longstr\""),
        (json!({ "x-message-ttl": 315_360_000_001_i64 }), "{value_too_large,315360000001}"),
        (json!({ "x-max-length": 1.5 }), "\"expected integer, got double\""),
        (json!({ "x-max-length-bytes": -1 }), "{value_negative,-1}"),
        (json!({ "x-max-priority": 256 }), "{max_value_exceeded,256}"),
        (json!({ "x-overflow": "spill" }), "invalid_overflow"),
        (json!({ "x-dead-letter-exchange": 1 }), "invalid type 'long' for arg 'x-dead-letter-exchange'"),
        (json!({ "x-dead-letter-routing-key": "k" }), "routing_key_but_no_dlx_defined"),
        (json!({ "x-single-active-consumer": "true" }), "{unacceptable_type,longstr}"),
        (json!({ "x-queue-mode": "idle" }), "unsupported queue mode 'idle'"),
        (json!({ "x-queue-type": "Quorum" }), "unsupported queue type 'Quorum'"),
        (json!({ "x-max-age": "1D" }), "of queue type rabbit_classic_queue"),
        (json!({ "x-queue-type": "quorum", "x-max-priority": 1 }), "of queue type rabbit_quorum_queue"),
        (json!({ "x-queue-type": "quorum", "x-dead-letter-strategy": "twice" }), "invalid_dlx_strategy"),
        (json!({ "x-queue-type": "stream", "x-message-ttl": 1 }), "of queue type rabbit_stream_queue"),
        (json!({ "x-queue-type": "stream", "x-max-age": "1d" }), "invalid_max_age"),
    ] {
        assert_refused(client.channel().await?.queue(arguments).await, 406, text);
    }
    Ok(())
}

#[tokio::test]
async fn an_exchange_is_redeclared_only_as_it_is() -> TestResult {
    let (_broker, client) = start().await?;
    let durable = ExchangeDeclareOptions { durable: true, ..Default::default() };
    let exchange = client.exchange("direct", NONE).await?;
    client.declare_exchange(&exchange, "direct", durable, json!({ "other": 1 })).await?;
    for (kind, options, arguments, text) in [
        ("fanout", durable, NONE, "inequivalent arg 'type'"),
        ("direct", Default::default(), NONE, "inequivalent arg 'durable'"),
        ("direct", ExchangeDeclareOptions { auto_delete: true, ..durable }, NONE, "inequivalent arg 'auto_delete'"),
        ("direct", ExchangeDeclareOptions { internal: true, ..durable }, NONE, "inequivalent arg 'internal'"),
        ("direct", durable, json!({ "alternate-exchange": "a" }), "inequivalent arg 'alternate-exchange'"),
        ("sideways", durable, NONE, "unknown exchange type 'sideways'"),
    ] {
        assert_refused(client.channel().await?.declare_exchange(&exchange, kind, options, arguments).await, 406, text);
    }
    Ok(())
}

#[tokio::test]
async fn the_built_in_exchanges_exist_and_their_prefix_is_reserved() -> TestResult {
    let (_broker, client) = start().await?;
    let durable = ExchangeDeclareOptions { durable: true, ..Default::default() };
    for kind in ["direct", "fanout", "topic", "headers"] {
        client.declare_exchange(&format!("amq.{kind}"), kind, durable, NONE).await?;
    }
    client.declare_exchange("amq.match", "headers", durable, NONE).await?;
    assert_refused(client.declare_exchange("amq.new", "direct", durable, NONE).await, 403, "reserved prefix 'amq.*'");
    Ok(())
}

#[tokio::test]
async fn an_exclusive_queue_belongs_to_its_connection_and_goes_with_it() -> TestResult {
    let (broker, owner) = start().await?;
    let (queue, other) = (owner.queue_with(QueueDeclareOptions::exclusive(), NONE).await?, broker.client().await?);
    let locked = "cannot obtain exclusive access to locked queue";
    assert_refused(other.channel().await?.inspect(&queue).await, 405, locked);
    assert_refused(other.channel().await?.bind(&queue, "amq.direct", "k", NONE).await, 405, locked);
    assert_refused(other.channel().await?.consume(&queue, NONE).await, 405, locked);
    assert_refused(other.channel().await?.drain(&queue).await, 405, locked);
    assert_refused(other.channel().await?.purge(&queue).await, 405, locked);
    assert_refused(other.channel().await?.delete(&queue).await, 405, locked);

    other.put(&queue, "a").await?;
    assert_eq!(owner.channel().await?.contents(&queue).await?, "a");
    owner.disconnect().await?;
    eventually(false, async || other.has_queue(&queue).await).await
}

#[tokio::test]
async fn an_auto_delete_queue_goes_with_its_last_consumer() -> TestResult {
    let (_broker, client) = start().await?;
    let queue = client.queue_with(QueueDeclareOptions::durable().auto_delete(), NONE).await?;
    let other = client.channel().await?;
    let (first, _second) = (client.consume(&queue, NONE).await?, other.consume(&queue, NONE).await?);
    client.cancel(&first).await?;
    assert!(client.has_queue(&queue).await?);
    other.close_channel().await?;
    eventually(false, async || client.has_queue(&queue).await).await
}

#[tokio::test]
async fn an_auto_delete_exchange_goes_with_its_last_binding_and_so_do_those_upstream() -> TestResult {
    let (_broker, client) = start().await?;
    let (outer, inner) = (unique("outer"), unique("inner"));
    let options = ExchangeDeclareOptions { auto_delete: true, ..Default::default() };
    client.declare_exchange(&outer, "fanout", options, NONE).await?;
    client.declare_exchange(&inner, "direct", options, NONE).await?;
    client.bind_exchange(&inner, &outer, "").await?;
    let (first, second) = (client.bound(&inner, "a").await?, client.bound(&inner, "b").await?);
    client.unbind(&first, &inner, "a", NONE).await?;
    assert!(client.has_exchange(&inner).await?);
    client.delete(&second).await?;
    assert!(!client.has_exchange(&inner).await? && !client.has_exchange(&outer).await?);
    Ok(())
}

#[tokio::test]
async fn a_purge_removes_ready_messages_and_leaves_unacknowledged_ones() -> TestResult {
    let (_broker, client) = start().await?;
    let queue = client.queue(NONE).await?;
    client.put(&queue, "abc").await?;
    let held = client.get(&queue).await?;
    assert_eq!(client.purge(&queue).await?, 2);
    held.reject(BasicRejectOptions { requeue: true }).await?;
    assert_eq!(client.contents(&queue).await?, "a");
    Ok(())
}

#[tokio::test]
async fn a_delete_honours_its_conditions_and_takes_the_bindings() -> TestResult {
    let (_broker, client) = start().await?;
    let exchange = client.exchange("fanout", NONE).await?;
    let (full, used) = (client.bound(&exchange, "").await?, client.queue(NONE).await?);
    client.put(&full, "ab").await?;
    let _inbox = client.consume(&used, NONE).await?;

    let if_empty = QueueDeleteOptions { if_empty: true, ..Default::default() };
    assert_refused(client.channel().await?.queue_delete(full.as_str().into(), if_empty).await, 406, "not empty");
    let if_unused = QueueDeleteOptions { if_unused: true, ..Default::default() };
    assert_refused(client.channel().await?.queue_delete(used.as_str().into(), if_unused).await, 406, "in use");
    let if_unbound = ExchangeDeleteOptions { if_unused: true, nowait: false };
    assert_refused(client.channel().await?.exchange_delete(exchange.as_str().into(), if_unbound).await, 406, "in use");

    assert_eq!((client.delete(&full).await?, client.delete(&full).await?), (2, 0));
    client.declare(&full, QueueDeclareOptions::durable(), NONE).await?;
    assert!(!client.send(&exchange, "", "c").await?);
    Ok(())
}

#[tokio::test]
async fn a_binding_needs_both_its_ends_but_an_unbind_needs_nothing() -> TestResult {
    let (_broker, client) = start().await?;
    let queue = client.queue(NONE).await?;
    assert_refused(client.channel().await?.bind(&queue, "missing", "", NONE).await, 404, "no exchange 'missing'");
    assert_refused(client.channel().await?.bind("missing", "amq.topic", "", NONE).await, 404, "no queue 'missing'");
    assert_refused(client.channel().await?.bind(&queue, "", "k", NONE).await, 403, "on the default exchange");
    client.unbind("missing", "missing", "", NONE).await
}

#[tokio::test]
async fn another_connection_cannot_unbind_an_exclusive_queue() -> TestResult {
    let (broker, owner) = start().await?;
    let queue = owner.queue_with(QueueDeclareOptions { exclusive: true, ..Default::default() }, NONE).await?;
    owner.bind(&queue, "amq.direct", &queue, NONE).await?;
    assert_refused(broker.client().await?.unbind(&queue, "amq.direct", &queue, NONE).await, 405, "RESOURCE_LOCKED");
    assert!(owner.send("amq.direct", &queue, "a").await?);
    Ok(())
}
