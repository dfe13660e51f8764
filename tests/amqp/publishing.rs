//! Confirms, returns and the checks on a message.

use lapin::BasicProperties;

use crate::support::*;

#[tokio::test]
async fn every_publish_is_confirmed_whatever_kind_of_queue_it_reaches() -> TestResult {
    let (_broker, client) = start().await?;
    let targets = [client.queue(NONE).await?, unique("nowhere"), client.queue_with(Default::default(), NONE).await?];
    let mut confirms = Vec::new();
    for (index, queue) in targets.iter().cycle().take(300).enumerate() {
        let properties = BasicProperties::default().with_delivery_mode(1 + index as u8 % 2);
        confirms
            .push(client.basic_publish("".into(), queue.as_str().into(), Default::default(), b"m", properties).await?);
    }
    for confirm in confirms {
        assert!(within("a confirm", confirm).await??.is_ack());
    }
    assert_eq!((client.depth(&targets[0]).await?, client.depth(&targets[2]).await?), (100, 100));
    Ok(())
}

#[tokio::test]
async fn an_unroutable_mandatory_message_comes_back_before_its_confirm() -> TestResult {
    let (_broker, client) = start().await?;
    let properties = persistent().with_message_id("17".into());
    let confirm = client.publish("amq.direct", "nobody", "a", properties.clone()).await?;
    assert!(confirm.is_ack());
    let back = confirm.take_message().unwrap();
    assert_eq!((back.reply_code, back.reply_text.as_str()), (312, "NO_ROUTE"));
    assert_eq!((back.exchange.as_str(), back.routing_key.as_str()), ("amq.direct", "nobody"));
    assert_eq!((back.data.as_slice(), &back.properties), (&b"a"[..], &properties));
    Ok(())
}

#[tokio::test]
async fn publishing_to_a_missing_exchange_closes_the_channel() -> TestResult {
    let (_broker, client) = start().await?;
    let exchange = client.exchange("fanout", NONE).await?;
    client.send(&exchange, "", "a").await?;
    client.exchange_delete(exchange.as_str().into(), Default::default()).await?;
    assert_refused(client.send(&exchange, "", "b").await, 404, &format!("no exchange '{exchange}'"));
    Ok(())
}

#[tokio::test]
async fn every_property_reaches_the_consumer() -> TestResult {
    let (_broker, client) = start().await?;
    let queue = client.queue(NONE).await?;
    let properties = with_headers(json!({ "list": [1, "two", null], "nested": { "pi": 3.5 } }))
        .with_content_type("text/plain".into())
        .with_content_encoding("gzip".into())
        .with_priority(7)
        .with_correlation_id("c".into())
        .with_reply_to("r".into())
        .with_expiration("600000".into())
        .with_message_id("m".into())
        .with_timestamp(1234)
        .with_type("t".into())
        .with_user_id("guest".into())
        .with_app_id("a".into())
        .with_cluster_id("z".into());
    client.put_with(&queue, "a", properties.clone()).await?;
    assert_eq!(client.get(&queue).await?.properties, properties);
    Ok(())
}

#[tokio::test]
async fn a_bad_property_is_refused_and_what_came_before_it_is_kept() -> TestResult {
    let (_broker, client) = start().await?;
    let queue = client.queue(NONE).await?;
    let expiring = |text: &str| persistent().with_expiration(text.into());
    for (properties, text) in [
        (persistent().with_user_id("bob".into()), "user_id property set to 'bob' but authenticated user was 'guest'"),
        (expiring("soon"), "invalid expiration 'soon': no_integer"),
        (expiring("-1"), "invalid expiration '-1': {value_negative,-1}"),
        (expiring("1.5"), "invalid expiration '1.5': {leftover_string,\".5\"}"),
        (expiring("315360000001"), "{value_too_large,315360000001}"),
    ] {
        let channel = client.channel().await?;
        channel.basic_publish("".into(), queue.as_str().into(), Default::default(), b"a", persistent()).await?;
        assert_refused(channel.put_with(&queue, "x", properties).await, 406, text);
    }
    eventually(5, async || client.depth(&queue).await).await
}

#[tokio::test]
async fn concurrent_publishers_each_keep_their_order() -> TestResult {
    let (broker, client) = start().await?;
    let (queue, other) = (client.queue(NONE).await?, broker.client().await?);
    let ((), (), numbers) = tokio::try_join!(
        client.fill(&queue, 0..500, persistent()),
        other.fill(&queue, 500..1000, Default::default()),
        client.numbers(&queue, 1000, NONE),
    )?;
    let (first, second): (Vec<u32>, Vec<u32>) = numbers.into_iter().partition(|&number| number < 500);
    assert!(first.into_iter().chain(second).eq(0..1000));
    Ok(())
}

#[tokio::test]
async fn a_burst_into_a_wide_fan_out_reaches_every_queue_in_order() -> TestResult {
    let (broker, client) = start().await?;
    let exchange = client.exchange("fanout", NONE).await?;
    let mut queues = Vec::new();
    for _ in 0..100 {
        let queue = client.queue_with(lapin::options::QueueDeclareOptions::exclusive(), NONE).await?;
        client.bind(&queue, &exchange, "", NONE).await?;
        queues.push(queue);
    }
    // One write of more copies than a connection may make before it lets the others have the thread.
    let publish = crate::method!(1, Basic basic::Publish { exchange: exchange.as_str().into() });
    let message = |number: u16| {
        [
            &publish[..],
            &wire::header_frame(1, 2, wire::NO_PROPERTIES),
            &wire::frame(wire::BODY, 1, &number.to_be_bytes()),
        ]
        .concat()
    };
    let burst: Vec<u8> = (0..1000).flat_map(message).chain(crate::method!(1, Channel channel::Close {})).collect();
    let mut publisher = Wire::open(broker.url()).await?;
    publisher.call(&burst).await?;
    for queue in &queues {
        eventually(1000, async || client.depth(queue).await).await?;
    }
    let seen = client.consume(&queues[99], NONE).await?.take(1000).await?;
    assert!(seen.iter().zip(0_u16..).all(|(message, number)| message.data == number.to_be_bytes()));
    Ok(())
}
