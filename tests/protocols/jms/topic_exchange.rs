//! The exchange type `x-jms-topic`, used as RabbitMQ's JMS client uses it.

use lapin::options::ExchangeDeclareOptions;
use serde_json::{Value, json};

use crate::rig::Rig;
use crate::support::*;

/// What the client compiles from `color IN ('blue', 'red') OR missing = 1 OR flag`.
const TERM: &str = r#"{'or',{'in',{'ident',<<"color">>},[<<"blue">>,<<"red">>]},{'or',{'=',{'ident',<<"missing">>},1},{'ident',<<"flag">>}}}."#;

fn selector(term: &str) -> Value {
    json!({ "rjms_erlang_selector": term, "rjms_version": "3.9.0" })
}

/// Returns the exchange and the queue of a durable subscription to `topic`.
async fn subscribe(client: &Client, topic: &str) -> anyhow::Result<(String, String)> {
    let (exchange, queue) = (unique("jms-dutop-slx"), client.queue(NONE).await?);
    let options = ExchangeDeclareOptions { durable: true, auto_delete: true, ..Default::default() };
    client.declare_exchange(&exchange, "x-jms-topic", options, json!({ "rjms_version": "3.9.0" })).await?;
    client.bind_exchange(&exchange, "amq.topic", topic).await?;
    client.bind(&queue, &exchange, topic, selector(TERM)).await?;
    Ok((exchange, queue))
}

#[tokio::test]
async fn a_subscription_gets_what_its_selector_accepts_even_after_a_crash() -> TestResult {
    let rig = Rig::start()?;
    let (_, queue) = subscribe(&rig.client().await?, "paint.*").await?;
    rig.broker.crash().await?;
    let client = rig.client().await?;
    for (body, headers) in
        [("a", json!({ "color": "red" })), ("b", json!({ "color": "green" })), ("c", json!({ "flag": true }))]
    {
        client.publish("amq.topic", "paint.new", body, with_headers(headers)).await?;
    }
    assert_eq!(client.contents(&queue).await?, "ac");
    Ok(())
}

#[tokio::test]
async fn the_exchange_goes_with_its_last_subscription() -> TestResult {
    let rig = Rig::start()?;
    let client = rig.client().await?;
    let (exchange, queue) = subscribe(&client, "paint").await?;
    client.delete(&queue).await?;
    eventually(false, async || client.has_exchange(&exchange).await).await
}

#[tokio::test]
async fn a_term_that_is_no_selector_closes_the_channel_and_binds_nothing() -> TestResult {
    let rig = Rig::start()?;
    let client = rig.client().await?;
    let (exchange, queue) = (client.exchange("x-jms-topic", NONE).await?, client.queue(NONE).await?);
    let bound = client.channel().await?.bind(&queue, &exchange, "", selector("{'xor',true,true}.")).await;
    assert_refused(bound, 406, "rjms_erlang_selector");
    client.send(&exchange, "", "a").await?;
    assert_eq!(client.depth(&queue).await?, 0);
    Ok(())
}
