//! Tests of an application that uses lapin.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures::StreamExt;
use lapin::options::QueueDeclareOptions;
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Channel, Connection, Consumer};
use leveret::testing::{Fault, TestBroker};

// The application.

const LADDER: [&str; 4] = ["orders.wait.1h", "orders.wait.4h", "orders.wait.12h", "orders.dead"];

async fn connect(url: &str) -> Result<(Connection, Channel)> {
    let connection = Connection::connect(url, Default::default()).await?;
    let channel = connection.create_channel().await?;
    channel.confirm_select(Default::default()).await?;
    for name in ["orders", "orders.dead"] {
        channel.queue_declare(name.into(), QueueDeclareOptions::durable(), FieldTable::default()).await?;
    }
    for (name, hours) in LADDER.into_iter().zip([1, 4, 12]) {
        let mut arguments = FieldTable::default();
        arguments.insert("x-message-ttl".into(), AMQPValue::LongInt(hours * 3_600_000));
        arguments.insert("x-dead-letter-exchange".into(), AMQPValue::LongString("".into()));
        arguments.insert("x-dead-letter-routing-key".into(), AMQPValue::LongString("orders".into()));
        channel.queue_declare(name.into(), QueueDeclareOptions::durable(), arguments).await?;
    }
    Ok((connection, channel))
}

async fn publish(channel: &Channel, queue: &str, id: &str, failures: u32) -> Result<()> {
    let mut headers = FieldTable::default();
    headers.insert("failures".into(), AMQPValue::LongUInt(failures));
    let properties = BasicProperties::default().with_message_id(id.into()).with_delivery_mode(2).with_headers(headers);
    let confirm = channel.basic_publish("".into(), queue.into(), Default::default(), b"an order", properties).await?;
    ensure!(confirm.await?.is_ack(), "the broker refused the order");
    Ok(())
}

async fn place_order(url: &str, id: &str) -> Result<()> {
    let attempt = async || publish(&connect(url).await?.1, "orders", id, 0).await;
    if attempt().await.is_err() { attempt().await } else { Ok(()) }
}

async fn ship_orders(channel: &Channel, mut orders: Consumer, mut ship: impl FnMut(&str) -> Result<()>) -> Result<()> {
    let mut shipped = HashSet::new();
    while let Some(order) = orders.next().await.transpose()? {
        let id = order.properties.message_id().as_ref().context("an order has an id")?.to_string();
        if shipped.contains(&id) || ship(&id).is_ok() {
            shipped.insert(id);
        } else {
            let headers = order.properties.headers().clone().unwrap_or_default();
            let failures = headers.inner().get("failures").and_then(AMQPValue::as_long_uint).unwrap_or(0);
            publish(channel, LADDER[failures as usize], &id, failures + 1).await?;
        }
        order.ack(Default::default()).await?;
    }
    Ok(())
}

// Its tests.

/// Runs the consumer for as long as `scenario` takes.
async fn with_worker(
    broker: &TestBroker,
    ship: impl FnMut(&str) -> Result<()>,
    scenario: impl AsyncFnOnce() -> Result<()>,
) -> Result<()> {
    let (_connection, channel) = connect(broker.amqp_url()).await?;
    let orders = channel.basic_consume("orders".into(), "".into(), Default::default(), Default::default()).await?;
    tokio::select! {
        outcome = scenario() => outcome,
        ended = ship_orders(&channel, orders, ship) => bail!("the consumer has ended: {ended:?}"),
    }
}

#[tokio::test]
async fn a_failing_order_is_retried_for_17_hours_and_then_set_aside() -> Result<()> {
    let broker = TestBroker::start()?;
    broker.freeze().await?;
    let start = broker.now().await?;
    place_order(broker.amqp_url(), "17").await?;

    let a_day = async || Ok(broker.advance_with_consumers(Duration::from_hours(24), Duration::from_secs(5)).await?);
    with_worker(&broker, |_| bail!("the warehouse is down"), a_day).await?;

    let mut steps = Vec::new();
    for message in broker.published().await? {
        steps.push(format!("{} after {} h", message.queues[0], message.time.duration_since(start)?.as_secs() / 3600));
    }
    let expected = [
        "orders after 0 h",
        "orders.wait.1h after 0 h",
        "orders.wait.4h after 1 h",
        "orders.wait.12h after 5 h",
        "orders.dead after 17 h",
    ];
    assert_eq!(steps, expected);
    Ok(())
}

#[tokio::test]
async fn an_order_that_is_delivered_twice_is_shipped_once() -> Result<()> {
    let broker = TestBroker::start()?;
    broker.inject(Fault::redeliver().queue("orders")).await?;
    place_order(broker.amqp_url(), "17").await?;

    let mut shipments = Vec::new();
    let ship = |id: &str| {
        shipments.push(id.to_owned());
        Ok(())
    };
    with_worker(&broker, ship, async || Ok(broker.idle().await?)).await?;

    assert_eq!(shipments, ["17"]);
    Ok(())
}

#[tokio::test]
async fn an_order_is_sent_again_with_the_same_id_when_its_confirm_is_lost() -> Result<()> {
    let broker = TestBroker::start()?;
    broker.inject(Fault::lose_confirm().queue("orders").count(1)).await?;

    place_order(broker.amqp_url(), "17").await?;

    let published = broker.published().await?;
    let ids: Vec<_> = published.iter().map(|message| &message.properties["message_id"]).collect();
    assert_eq!(ids, ["17", "17"]);
    Ok(())
}
