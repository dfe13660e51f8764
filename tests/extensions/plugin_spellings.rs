//! The ways in which code for RabbitMQ's deduplication and delayed-message plugins writes its values.

use anyhow::Context;
use lapin::options::{ExchangeDeclareOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, ExchangeKind};

use crate::deduplication::{put_keyed, with_window};
use crate::deduplication_keys::Route;
use crate::*;

const DEDUPLICATING: &str = "x-message-deduplication";

/// `number` in each integer type, and as text.
fn spellings(number: i8) -> Vec<AMQPValue> {
    use AMQPValue::*;
    vec![
        ShortShortInt(number),
        ShortShortUInt(number as u8),
        ShortInt(number.into()),
        ShortUInt(number as u16),
        LongInt(number.into()),
        LongUInt(number as u32),
        LongLongInt(number.into()),
        LongString(number.to_string().into()),
    ]
}

fn field(name: &str, value: AMQPValue) -> FieldTable {
    let mut table = FieldTable::default();
    table.insert(name.into(), value);
    table
}

fn delayed_by(delay: AMQPValue) -> BasicProperties {
    persistent().with_headers(field("x-delay", delay))
}

async fn pass(client: &Client, (exchange, queue): &(String, String), letters: &str) -> Result<String> {
    put_keyed(client, exchange, queue, letters).await?;
    client.contents(queue).await
}

#[tokio::test]
async fn a_bound_is_the_same_in_any_integer_type_and_as_text() -> TestResult {
    let (broker, client) = frozen().await?;
    for name in ["x-cache-size", "x-cache-ttl"] {
        for value in spellings(2) {
            let (exchange, kind) = (unique("exchange"), ExchangeKind::Custom(DEDUPLICATING.into()));
            let declare = async |channel: &Client, value| {
                channel
                    .exchange_declare((&*exchange).into(), kind.clone(), Default::default(), field(name, value))
                    .await
            };
            declare(&client, value.clone()).await?;
            declare(&client, AMQPValue::LongString("2".into())).await?;
            declare(&client, AMQPValue::LongInt(2)).await?;
            assert_refused(declare(&client.channel().await?, AMQPValue::LongString("3".into())).await, 406, name);
            let route = (exchange.clone(), client.bound(&exchange, "").await?);
            if name == "x-cache-size" {
                assert_eq!(pass(&client, &route, "ababca").await?, "abca", "{value:?}");
            } else {
                assert_eq!(pass(&client, &route, "a").await?, "a");
                assert_changes_after(&broker, 2 * TICK, ["", "a"], async || pass(&client, &route, "a").await).await?;
            }
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_queues_switch_can_be_text() -> TestResult {
    let (_broker, client) = start().await?;
    for (text, is_on) in [("true", true), ("True", true), ("false", false)] {
        let queue = client.queue(json!({ DEDUPLICATING: text })).await?;
        client.declare(&queue, QueueDeclareOptions::durable(), json!({ DEDUPLICATING: is_on })).await?;
        assert_eq!(pass(&client, &(String::new(), queue), "aa").await?, if is_on { "a" } else { "aa" }, "{text}");
    }
    Ok(())
}

#[tokio::test]
async fn bounds_as_text_hold_through_a_crash_whatever_x_cache_persistence_says() -> TestResult {
    let (mut broker, client) = crashable().await?;
    let mut routes = Vec::new();
    for persistence in ["memory", "disk"] {
        let bounds = json!({ "x-cache-size": "2", "x-cache-ttl": "3600000", "x-cache-persistence": persistence });
        routes.extend(Route::each(&client, with_window(bounds)).await?);
    }
    for route in &routes {
        assert_eq!(route.pass(&client, "abc").await?, "abc");
    }
    client.sync().await?;
    let client = broker.crash().await?;
    for route in &routes {
        assert_eq!(route.pass(&client, "cba").await?, "a");
    }
    Ok(())
}

#[tokio::test]
async fn a_messages_own_time_for_its_key_can_be_text_or_a_float() -> TestResult {
    let (broker, client) = frozen().await?;
    for route in Route::each(&client, with_window(json!({ "x-cache-ttl": HOUR_MS }))).await? {
        for (letter, ttl) in [("a", json!("60000")), ("b", json!(60_000.5))] {
            assert_eq!(route.pass_with_ttl(&client, letter, ttl).await?, letter);
            assert_changes_after(&broker, MINUTE, ["", letter], async || route.pass(&client, letter).await).await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn the_plugins_policy_keys_keep_their_x_and_override_the_arguments() -> TestResult {
    let (broker, client) = frozen().await?;
    for (size, ttl) in [(json!(1), json!(MINUTE_MS)), (json!("1"), json!("60000"))] {
        let route =
            exchange_and_queue(&client, DEDUPLICATING, json!({ "x-cache-size": 9, "x-cache-ttl": HOUR_MS })).await?;
        set_policy(&broker, &route.0, json!({ "x-cache-size": size, "x-cache-persistence": "disk" }))?;
        assert_eq!(pass(&client, &route, "aaba").await?, "aba");
        set_policy(&broker, &route.0, json!({ "x-cache-ttl": ttl }))?;
        assert_changes_after(&broker, MINUTE, ["", "a"], async || pass(&client, &route, "a").await).await?;
    }
    for (argument, key, expected) in
        [(false, json!(true), "a"), (false, json!("true"), "a"), (true, json!(false), "aa")]
    {
        let queue = client.queue(json!({ DEDUPLICATING: argument })).await?;
        set_policy(&broker, &queue, json!({ DEDUPLICATING: key }))?;
        assert_eq!(pass(&client, &(String::new(), queue), "aa").await?, expected, "{key}");
    }
    Ok(())
}

#[tokio::test]
async fn the_plugins_policy_switch_leaves_exchanges_alone() -> TestResult {
    let (broker, client) = crashable().await?;
    let route = exchange_and_queue(&client, "fanout", NONE).await?;
    set_policy(&broker, &route.0, json!({ DEDUPLICATING: true, "x-cache-size": 9 }))?;
    assert_eq!(pass(&client, &route, "aa").await?, "aa");
    Ok(())
}

#[tokio::test]
async fn a_delay_can_be_any_number_or_digits_and_comes_negated_without_its_fraction() -> TestResult {
    let (broker, client) = frozen().await?;
    let (exchange, queue) =
        exchange_and_queue(&client, "x-delayed-message", json!({ "x-delayed-type": "fanout" })).await?;
    for delay in spellings(20).into_iter().chain([AMQPValue::Float(20.9), AMQPValue::Double(20.9)]) {
        client.publish(&exchange, "", "a", delayed_by(delay.clone())).await?;
        assert_ready_after(&broker, 20 * TICK, &client, &queue, 1).await.with_context(|| format!("{delay:?}"))?;
        assert_eq!(header(&client.drain(&queue).await?[0], "x-delay"), -20, "{delay:?}");
    }
    Ok(())
}

#[tokio::test]
async fn a_delay_of_any_other_type_means_none() -> TestResult {
    let (_broker, client) = start().await?;
    let (exchange, queue) =
        exchange_and_queue(&client, "x-delayed-message", json!({ "x-delayed-type": "fanout" })).await?;
    let others = json!(["soon", "", "3600000 ms", "-3600000", -3.6e6, 0.9, true, null, [HOUR_MS], { "ms": HOUR_MS }]);
    for delay in others.as_array().into_iter().flatten() {
        send(&client, &exchange, "a", json!({ "x-delay": delay })).await?;
        let messages = client.drain(&queue).await?;
        assert_eq!(messages.iter().map(|message| header(message, "x-delay")).collect::<Value>(), json!([delay]));
    }
    for delay in [AMQPValue::Timestamp(HOUR_MS), AMQPValue::Double(f64::NAN)] {
        client.publish(&exchange, "", "a", delayed_by(delay.clone())).await?;
        assert_eq!(client.contents(&queue).await?, "a", "{delay:?}");
    }
    Ok(())
}

#[tokio::test]
async fn a_delayed_exchange_that_routes_as_a_deduplicating_one_checks_a_message_when_it_is_due() -> TestResult {
    let (mut broker, client) = crashable().await?;
    let routing = json!({ "x-delayed-type": DEDUPLICATING });
    let (unbounded, durable) =
        (client.channel().await?, ExchangeDeclareOptions { durable: true, ..Default::default() });
    let refused = unbounded.declare_exchange("unbounded", "x-delayed-message", durable, routing.clone()).await;
    assert_refused(refused, 406, "x-cache-size");
    let exchange = client.exchange("x-delayed-message", merged(routing, json!({ "x-cache-size": "9" }))).await?;
    let queue = client.bound(&exchange, "any key").await?;
    let send = async |client: &Client, letter: &str, key: u8, delay: u64| {
        send(client, &exchange, letter, json!({ "x-deduplication-header": key, "x-delay": delay })).await
    };
    // The one that is due first is the original, whichever was published first.
    send(&client, "-", 1, HOUR_MS).await?;
    send(&client, "a", 1, 1).await?;
    send(&client, "-", 2, HOUR_MS).await?;
    eventually(1, async || client.depth(&queue).await).await?;
    send(&client, "b", 2, 0).await?;

    let client = broker.crash().await?;
    for (letter, key, delay) in [("-", 1, 0), ("-", 2, 1), ("c", 3, 1), ("-", 3, 1), ("d", 4, 1)] {
        send(&client, letter, key, delay).await?;
    }
    assert_eq!(client.consume(&queue, NONE).await?.letters(4).await?, "abcd");
    Ok(())
}
