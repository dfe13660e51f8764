//! Three tests of an application that uses lapin.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures::StreamExt;
use lapin::options::{BasicConsumeOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Channel, Connection, Consumer};
use leveret::testing::{Fault, TestBroker};

const HOUR: Duration = Duration::from_hours(1);
const WAITS: [u32; 3] = [1, 4, 12];

/// Connects, and declares a queue for orders, one for each wait, and one for orders that keep failing.
async fn connect(url: &str) -> Result<(Connection, Channel)> {
    let connection = Connection::connect(url, Default::default()).await?;
    let channel = connection.create_channel().await?;
    channel.confirm_select(Default::default()).await?;
    for name in ["orders", "orders.dead"] {
        channel.queue_declare(name.into(), QueueDeclareOptions::durable(), FieldTable::default()).await?;
    }
    for hours in WAITS {
        let mut arguments = FieldTable::default();
        arguments.insert("x-message-ttl".into(), AMQPValue::LongUInt(hours * 3_600_000));
        arguments.insert("x-dead-letter-exchange".into(), AMQPValue::LongString("".into()));
        arguments.insert("x-dead-letter-routing-key".into(), AMQPValue::LongString("orders".into()));
        channel
            .queue_declare(format!("orders.wait.{hours}h").into(), QueueDeclareOptions::durable(), arguments)
            .await?;
    }
    Ok((connection, channel))
}

async fn publish(channel: &Channel, queue: &str, order: &[u8], properties: BasicProperties) -> Result<()> {
    let persistent = properties.with_delivery_mode(2);
    let confirm = channel.basic_publish("".into(), queue.into(), Default::default(), order, persistent).await?;
    ensure!(confirm.await?.is_ack(), "the broker refused the order");
    Ok(())
}

/// Sends an order, and sends it again if no confirm comes.
async fn send_order(url: &str, order: &[u8]) -> Result<()> {
    let attempt = async || publish(&connect(url).await?.1, "orders", order, Default::default()).await;
    if attempt().await.is_err() { attempt().await } else { Ok(()) }
}

/// Charges each order once. One that fails goes to its next wait, and after the last to `orders.dead`.
async fn charge_orders(channel: &Channel, mut orders: Consumer, mut charge: impl FnMut(&[u8]) -> bool) -> Result<()> {
    let mut charged = HashSet::new();
    while let Some(order) = orders.next().await.transpose()? {
        if charged.contains(&order.data) || charge(&order.data) {
            charged.insert(order.data.clone());
        } else {
            let failures =
                order.properties.headers().as_ref().and_then(|all| all.inner().get("failures")?.as_long_uint());
            let failures = failures.unwrap_or(0);
            let next =
                WAITS.get(failures as usize).map_or("orders.dead".into(), |hours| format!("orders.wait.{hours}h"));
            let mut headers = FieldTable::default();
            headers.insert("failures".into(), AMQPValue::LongUInt(failures + 1));
            publish(channel, &next, &order.data, BasicProperties::default().with_headers(headers)).await?;
        }
        order.ack(Default::default()).await?;
    }
    Ok(())
}

/// Runs the consumer, with `charge`, for as long as `scenario` takes.
async fn while_consuming<T>(
    broker: &TestBroker,
    charge: impl FnMut(&[u8]) -> bool,
    scenario: impl AsyncFnOnce() -> Result<T>,
) -> Result<T> {
    let (_connection, channel) = connect(broker.amqp_url()).await?;
    let options = BasicConsumeOptions::default();
    let orders = channel.basic_consume("orders".into(), "".into(), options, FieldTable::default()).await?;
    tokio::select! {
        outcome = scenario() => outcome,
        ended = charge_orders(&channel, orders, charge) => anyhow::bail!("the consumer has ended: {ended:?}"),
    }
}

#[tokio::test]
async fn an_order_that_keeps_failing_is_retried_for_17_hours_and_then_given_up() -> Result<()> {
    let broker = TestBroker::start()?;
    while_consuming(
        &broker,
        |_| false,
        async || {
            send_order(broker.amqp_url(), b"order 17").await?;
            broker.advance_with_consumers(24 * HOUR, Duration::from_secs(10)).await?;
            Ok(())
        },
    )
    .await?;

    let published = broker.published().await?;
    let queues: Vec<_> = published.iter().map(|message| &message.queues[0]).collect();
    assert_eq!(queues, ["orders", "orders.wait.1h", "orders.wait.4h", "orders.wait.12h", "orders.dead"]);
    assert_eq!(published[4].time.duration_since(published[1].time)?.as_secs() / 3600, 17);
    Ok(())
}

#[tokio::test]
async fn an_order_that_is_delivered_twice_is_charged_once() -> Result<()> {
    let broker = TestBroker::start()?;
    broker.inject(Fault::redeliver().queue("orders")).await?;
    let mut charges = 0;
    let charge = |_: &[u8]| {
        charges += 1;
        true
    };
    while_consuming(&broker, charge, async || {
        send_order(broker.amqp_url(), b"order 17").await?;
        Ok(broker.idle().await?)
    })
    .await?;

    assert_eq!(charges, 1);
    Ok(())
}

#[tokio::test]
async fn an_order_whose_confirm_is_lost_is_sent_again() -> Result<()> {
    let broker = TestBroker::start()?;
    broker.inject(Fault::lose_confirm().queue("orders").count(1)).await?;

    send_order(broker.amqp_url(), b"order 17").await?;

    let bodies: Vec<_> = broker.published().await?.into_iter().map(|message| message.body).collect();
    assert_eq!(bodies, [b"order 17", b"order 17"]);
    Ok(())
}
