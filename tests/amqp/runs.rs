//! Many requests in one write. Each has to come to what it would alone, wherever it is among ordinary ones.

use amq_protocol::protocol::AMQPClass;

use crate::method;
use crate::support::wire::*;
use crate::support::*;

/// A message for each of `letters`.
fn publishes(exchange: &str, key: &str, properties: &[u8], letters: &str) -> Vec<u8> {
    let publish = method!(1, Basic basic::Publish { exchange: exchange.into(), routing_key: key.into() });
    let whole = |letter| [publish.clone(), header_frame(1, 1, properties), frame(BODY, 1, &[letter])].concat();
    letters.bytes().flat_map(whole).collect()
}

fn sized(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

/// Properties with one header. `value` has its type and its length.
fn one_header(name: &str, value: &[u8]) -> Vec<u8> {
    [&[0x20, 0][..], &sized(&[&[name.len() as u8], name.as_bytes(), value].concat())].concat()
}

fn text(text: &str) -> Vec<u8> {
    [&b"S"[..], &sized(text.as_bytes())].concat()
}

async fn send(wire: &mut Wire, frames: &[Vec<u8>]) -> Result<AMQPClass, anyhow::Error> {
    wire.call(&[frames.concat(), method!(1, Basic basic::Qos {})].concat()).await
}

#[tokio::test]
async fn a_fault_among_ordinary_publishes_is_refused_and_keeps_those_before_it() -> TestResult {
    let broker = Process::start(&[("max_message_size", "100")]).await?;
    let client = broker.client().await?;
    let queue = client.queue(NONE).await?;
    let with = |properties: &[u8]| publishes("", &queue, properties, "x");
    let immediate = method!(1, Basic basic::Publish { routing_key: queue.as_str().into(), immediate: true });
    let content = [header_frame(1, 1, NO_PROPERTIES), frame(BODY, 1, b"x")].concat();
    for (fault, code, cause) in [
        (with(b"\x00\x10\x05alice"), 406, "user_id"),
        (with(b"\x01\x00\x04soon"), 406, "expiration"),
        (with(b"\x02\x00\x15amq.rabbitmq.reply-to"), 406, "fast reply consumer"),
        (with(&one_header("CC", &text("elsewhere"))), 406, "CC"),
        (with(&one_header("BCC", &text("elsewhere"))), 406, "BCC"),
        (with(&one_header("odd", b"?")), 501, "unknown field type"),
        (publish_frames(1, &queue, NO_PROPERTIES, &[0; 101]), 406, "larger than"),
        (publishes("missing", &queue, NO_PROPERTIES, "x"), 404, "missing"),
        ([immediate, content].concat(), 540, "immediate"),
    ] {
        let mut wire = Wire::open(&broker.url()).await?;
        let ordinary = |letters| publishes("", &queue, NO_PROPERTIES, letters);
        wire.write(&[ordinary("abc"), fault, ordinary("de")].concat()).await?;
        wire.closed(code, cause).await?;
        assert_eq!(client.contents(&queue).await?, "abc", "{code} {cause}");
    }
    Ok(())
}

#[tokio::test]
async fn messages_with_one_key_go_their_own_ways_where_more_than_the_key_decides() -> TestResult {
    let (broker, client) = start().await?;
    let red = one_header("colour", &text("red"));
    let selector = json!({ "x-filter-jms-selector": "colour = 'red'" });
    let mut wire = Wire::open(broker.url()).await?;
    for (kind, arguments, is_behind_another) in [
        ("direct", selector.clone(), false),
        ("fanout", selector.clone(), false),
        ("topic", selector, true),
        ("headers", json!({ "colour": "red" }), false),
        ("headers", json!({ "colour": "red" }), true),
    ] {
        let (choosing, queue) = (client.exchange(kind, NONE).await?, client.queue(NONE).await?);
        client.bind(&queue, &choosing, "key", arguments).await?;
        let mut first = choosing.clone();
        if is_behind_another {
            first = client.exchange("direct", NONE).await?;
            client.bind_exchange(&choosing, &first, "key").await?;
        }
        let runs = [(&red[..], "ab"), (NO_PROPERTIES, "cd"), (&red, "e"), (NO_PROPERTIES, "f")];
        send(&mut wire, &runs.map(|(properties, letters)| publishes(&first, "key", properties, letters))).await?;
        assert_eq!(client.contents(&queue).await?, "abe", "{kind}");
    }
    Ok(())
}

#[tokio::test]
async fn a_change_of_key_or_a_copy_ends_a_run_of_one_route() -> TestResult {
    let (broker, client) = start().await?;
    let exchange = client.exchange("direct", NONE).await?;
    let (one, two) = (client.bound(&exchange, "one").await?, client.bound(&exchange, "two").await?);
    let copied = one_header("CC", &[&b"A"[..], &sized(&text("two"))].concat());
    let runs = [
        ("one", NO_PROPERTIES, "abc"),
        ("one", &copied, "d"),
        ("one", NO_PROPERTIES, "ef"),
        ("two", NO_PROPERTIES, "gh"),
        ("none", NO_PROPERTIES, "ij"),
        ("one", NO_PROPERTIES, "k"),
    ];
    let frames = runs.map(|(key, properties, letters)| publishes(&exchange, key, properties, letters));
    send(&mut Wire::open(broker.url()).await?, &frames).await?;
    assert_eq!((&*client.contents(&one).await?, &*client.contents(&two).await?), ("abcdefk", "dgh"));
    Ok(())
}

#[tokio::test]
async fn an_unknown_tag_among_acks_closes_the_channel_and_keeps_the_acks_before_it() -> TestResult {
    let (broker, client) = start().await?;
    let queue = client.queue(NONE).await?;
    client.put(&queue, "abcdef").await?;
    let mut wire = Wire::open(broker.url()).await?;
    for _ in 0..6 {
        wire.call(&method!(1, Basic basic::Get { queue: queue.as_str().into() })).await?;
        wire.content().await?;
    }
    wire.write(&[5, 1, 3, 3, 2].map(|tag| method!(1, Basic basic::Ack { delivery_tag: tag })).concat()).await?;
    wire.closed(406, "unknown delivery tag 3").await?;
    assert_eq!(client.contents(&queue).await?, "bdf");
    Ok(())
}
