//! The faults that a test can ask for.

use super::*;

#[tokio::test]
async fn a_nack_refuses_only_the_publishes_that_it_is_narrowed_to() -> TestResult {
    let (broker, client) = frozen().await?;
    let exchange = client.exchange("fanout", NONE).await?;
    let (one, other) = (client.bound(&exchange, "").await?, client.queue(NONE).await?);
    broker.inject(Fault::nack().queue(&one).count(2)).await?;
    broker.inject(Fault::nack().vhost("another")).await?;
    assert_eq!(client.offer(&other, "x", persistent()).await?, "x");
    assert_eq!(client.offer(&one, "abc", persistent()).await?, "c");
    broker.inject(Fault::nack().exchange(&exchange)).await?;
    for _ in 0..3 {
        assert!(client.publish(&exchange, "", "d", persistent()).await?.is_nack());
    }
    client.put(&one, "e").await?;
    broker.clear_faults().await?;
    client.send(&exchange, "", "f").await?;
    assert_eq!(client.contents(&one).await?, "cef");
    Ok(())
}

#[tokio::test]
async fn a_nacked_message_leaves_no_deduplication_key_and_is_not_scheduled() -> TestResult {
    let (broker, client) = frozen().await?;
    let exchange = client
        .exchange(
            "fanout",
            json!({ "x-message-deduplication": true, "x-cache-size": 10, "x-deduplicate-by": "message-id", "x-delayed-exchange": true }),
        )
        .await?;
    let queue = client.bound(&exchange, "").await?;
    broker.inject(Fault::nack().count(1)).await?;
    for (body, is_nack) in [("a", true), ("b", false)] {
        let properties = with_headers(json!({ "x-delay": 1000 })).with_message_id("1".into());
        assert_eq!(client.publish(&exchange, "", body, properties).await?.is_nack(), is_nack);
    }
    broker.advance(HOUR).await?;
    assert_eq!(client.contents(&queue).await?, "b");
    Ok(())
}

#[tokio::test]
async fn a_lost_confirm_is_for_a_stored_message_and_nothing_after_it_is_published() -> TestResult {
    let (broker, client) = frozen().await?;
    let (early, queue) = (client.queue(NONE).await?, client.queue(NONE).await?);
    broker.inject(Fault::lose_confirm().queue(&queue).count(1)).await?;
    let mut confirms = Vec::new();
    for (key, body) in [(&early, "a"), (&queue, "b"), (&queue, "c")] {
        confirms.push(
            client
                .basic_publish("".into(), key.as_str().into(), Default::default(), body.as_bytes(), persistent())
                .await,
        );
    }
    let mut confirmed = Vec::new();
    for confirm in confirms {
        confirmed.push(within("an answer", async { confirm?.await }).await?.is_ok());
    }
    assert_eq!(confirmed, [true, false, false]);
    broker.crash().await?;
    let client = connect(&broker).await?;
    client.put(&queue, "d").await?;
    assert_eq!(client.contents(&queue).await?, "bd");
    Ok(())
}

#[tokio::test]
async fn an_ack_before_a_lost_confirm_counts_and_nothing_after_it_does() -> TestResult {
    let (broker, client) = frozen().await?;
    let (input, output) = (client.queue(NONE).await?, client.queue(NONE).await?);
    client.put(&input, "ab").await?;
    let mut worker = Wire::open(broker.amqp_url()).await?;
    worker.call(&method!(1, Confirm confirm::Select {})).await?;
    for _ in 0..2 {
        worker.call(&method!(1, Basic basic::Get { queue: input.as_str().into() })).await?;
        worker.content().await?;
    }
    broker.inject(Fault::lose_confirm().count(1)).await?;
    let frames = [
        method!(1, Basic basic::Ack { delivery_tag: 1 }),
        wire::publish_frames(1, &output, wire::NO_PROPERTIES, b"c"),
        method!(1, Basic basic::Ack { delivery_tag: 2 }),
        method!(1, Queue queue::Delete { queue: output.as_str().into() }),
    ];
    worker.write(&frames.concat()).await?;
    worker.hung_up().await?;
    broker.idle().await?;
    assert_eq!([client.contents(&input).await?, client.contents(&output).await?], ["b", "c"]);
    Ok(())
}

#[tokio::test]
async fn a_cut_does_not_take_a_new_connection_for_one_from_before_a_crash() -> TestResult {
    let (broker, client) = frozen().await?;
    let queue = client.queue(NONE).await?;
    client.put(&queue, "a").await?;
    broker.crash().await?;
    let unrelated = connect(&broker).await?;
    broker.inject(Fault::cut().queue(&queue)).await?;
    unrelated.round_trip().await
}

#[tokio::test]
async fn a_transaction_is_refused_whole_or_loses_its_answer() -> TestResult {
    let (broker, client) = frozen().await?;
    let (one, other) = (client.queue(NONE).await?, client.queue(NONE).await?);
    let commit_both = async || {
        let channel = connect(&broker).await?.plain_channel().await?;
        channel.tx_select().await?;
        for queue in [&one, &other] {
            channel.basic_publish("".into(), queue.as_str().into(), Default::default(), b"a", persistent()).await?;
        }
        anyhow::Ok(within("the commit", channel.tx_commit()).await??)
    };
    broker.inject(Fault::nack().queue(&other).count(1)).await?;
    assert_refused(commit_both().await, 406, "a test has refused a publish");
    assert_eq!((client.depth(&one).await?, client.depth(&other).await?), (0, 0));
    broker.inject(Fault::lose_confirm().count(1)).await?;
    assert_eq!(refusal(&commit_both().await.unwrap_err()), None);
    assert_eq!((client.depth(&one).await?, client.depth(&other).await?), (1, 1));
    Ok(())
}

#[tokio::test]
async fn each_acked_message_comes_once_more_whatever_the_queue_does_with_requeues() -> TestResult {
    let delayed = json!({ "x-retry-delays": "1h", "x-delivery-limit": 0 });
    for arguments in [NONE, delayed, json!({ "x-queue-type": "quorum", "x-delivery-limit": -1 })] {
        let (broker, client) = frozen().await?;
        let queue = client.queue(arguments).await?;
        client.put(&queue, "ab").await?;
        broker.inject(Fault::redeliver().queue(&queue)).await?;
        let consumer = client.with_prefetch(1).await?;
        let mut inbox = consumer.consume(&queue, NONE).await?;
        for (body, is_marked) in [(b"a", false), (b"a", true), (b"b", false), (b"b", true)] {
            let message = inbox.next().await?;
            assert_eq!((&message.data[..], message.redelivered), (&body[..], is_marked));
            ack(&message).await?;
        }
        broker.idle().await?;
        assert_eq!(client.depth(&queue).await?, 0);
    }
    Ok(())
}

#[tokio::test]
async fn a_count_is_how_many_acks_are_lost_and_an_exchange_narrows_which() -> TestResult {
    let (broker, client) = frozen().await?;
    let exchange = client.exchange("fanout", NONE).await?;
    let queue = client.bound(&exchange, "").await?;
    client.put(&queue, "a").await?;
    client.send(&exchange, "", "b").await?;
    broker.inject(Fault::redeliver().exchange(&exchange).count(2)).await?;
    let mut seen = Vec::new();
    while let Some(message) = client.basic_get(queue.as_str().into(), Default::default()).await? {
        ack(&message.delivery).await?;
        seen.push(message.delivery);
    }
    assert_eq!(letters(&seen), "abbb");
    Ok(())
}

#[tokio::test]
async fn a_backlog_that_is_paged_out_comes_twice_and_whole() -> TestResult {
    let (broker, client) = frozen_with(&[("memory_budget", "256KiB")]).await?;
    let queue = client.queue(NONE).await?;
    client.fill(&queue, 0..3000, persistent()).await?;
    broker.inject(Fault::redeliver().exchange("")).await?;
    let mut numbers = client.numbers(&queue, 6000, NONE).await?;
    numbers.sort();
    assert_eq!(numbers, Vec::from_iter((0..6000).map(|number| number / 2)));
    Ok(())
}

#[tokio::test]
async fn a_cut_drops_the_connections_that_use_a_queue_or_an_exchange_and_requeues_what_they_held() -> TestResult {
    let (broker, bystander) = frozen().await?;
    let exchange = bystander.exchange("fanout", NONE).await?;
    let queue = bystander.queue(NONE).await?;
    let (publisher, consumer) = (connect(&broker).await?, connect(&broker).await?);
    publisher.send(&exchange, "", "a").await?;
    broker.inject(Fault::cut().exchange(&exchange)).await?;
    assert_cut(&publisher).await?;

    let mut inbox = consumer.consume(&queue, NONE).await?;
    connect(&broker).await?.put(&queue, "b").await?;
    inbox.next().await?;
    broker.inject(Fault::cut().queue(&queue)).await?;
    assert!(bystander.drain(&queue).await?[0].redelivered);
    assert_cut(&consumer).await?;

    let newer = connect(&broker).await?;
    broker.inject(Fault::cut().count(1)).await?;
    assert_cut(&bystander).await?;
    newer.round_trip().await
}

#[tokio::test]
async fn a_block_holds_publishers_until_it_is_lifted() -> TestResult {
    let (broker, client) = frozen().await?;
    let queue = client.queue(NONE).await?;
    let publisher = connect(&broker).await?;
    broker.block().await?;
    let lift = async {
        eventually(true, async || Ok(publisher.connection.status().blocked())).await?;
        broker.advance(HOUR).await?;
        assert_eq!(client.depth(&queue).await?, 0);
        Ok(broker.unblock().await?)
    };
    let (published, lifted) = tokio::join!(publisher.put(&queue, "a"), lift);
    published.and(lifted)?;
    assert_eq!(client.contents(&queue).await?, "a");
    Ok(())
}

#[test]
fn only_so_many_faults_can_be_armed() -> TestResult {
    let broker = TestBroker::start()?;
    let refusal = (0..=1000).find_map(|count| Some((count, broker.inject(Fault::nack()).wait().err()?.to_string())));
    assert_eq!(refusal, Some((1000, "at most 1000 faults can be armed at once".into())));
    Ok(())
}
