use std::cell::RefCell;
use std::collections::BTreeMap;

use lapin::options::BasicRejectOptions;

use crate::*;

fn grouped(more: Value) -> Value {
    merged(json!({ "x-message-groups": true }), more)
}

async fn put_group(client: &Client, queue: &str, group: &str, letters: &str) -> TestResult {
    client.put_with(queue, letters, with_headers(json!({ "x-group-id": group }))).await
}

#[tokio::test]
async fn one_message_of_a_group_is_out_at_a_time_while_others_pass() -> TestResult {
    let (_broker, client) = start().await?;
    for (arguments, header) in [
        (NONE, "x-group-id"),
        (json!({ "x-queue-type": "quorum" }), "JMSXGroupID"),
        (json!({ "x-group-header": "customer" }), "customer"),
    ] {
        let queue = client.queue(grouped(arguments)).await?;
        client.put_with(&queue, "ab", with_headers(json!({ header: "one" }))).await?;
        client.put_with(&queue, "mn", with_headers(json!({ header: 2 }))).await?;
        client.put(&queue, "xy").await?;
        let mut inbox = client.consume(&queue, NONE).await?;
        let first = inbox.take(4).await?;
        assert_eq!(letters(&first), "amxy");
        first[1].ack(Default::default()).await?;
        assert_eq!(inbox.letters(1).await?, "n");
        first[0].reject(BasicRejectOptions { requeue: false }).await?;
        assert_eq!(inbox.letters(1).await?, "b");
    }
    Ok(())
}

#[tokio::test]
async fn a_queue_without_the_argument_ignores_groups() -> TestResult {
    let (_broker, client) = start().await?;
    let queue = client.queue(NONE).await?;
    put_group(&client, &queue, "one", "ab").await?;
    assert_eq!(client.consume(&queue, NONE).await?.letters(2).await?, "ab");
    Ok(())
}

#[tokio::test]
async fn competing_consumers_that_requeue_at_random_keep_each_groups_order() -> TestResult {
    const GROUPS: u32 = 10;
    const EACH: u32 = 20;
    let (broker, client) = frozen().await?;
    let queue = client.queue(grouped(json!({ "x-retry-delays": [0, MINUTE_MS] }))).await?;
    for number in 0..GROUPS * EACH {
        client.fill(&queue, number..number + 1, with_headers(json!({ "x-group-id": number % GROUPS }))).await?;
    }
    let done = RefCell::new(BTreeMap::<u32, u32>::new());
    let mut consumers = Vec::new();
    for _ in 0..4 {
        let channel = client.with_prefetch(3).await?;
        consumers.push((channel.consume(&queue, NONE).await?, channel));
    }
    let work = async |inbox: &mut Inbox, seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        while done.borrow().values().sum::<u32>() < GROUPS * EACH {
            let message = inbox.next().await?;
            let (group, place) = (number_of(&message) % GROUPS, number_of(&message) / GROUPS);
            assert_eq!(place, *done.borrow_mut().entry(group).or_default(), "group {group}");
            if random.u8(..4) == 0 {
                message.reject(BasicRejectOptions { requeue: true }).await?;
            } else {
                done.borrow_mut().insert(group, place + 1);
                message.ack(Default::default()).await?;
            }
        }
        Ok(())
    };
    let workers = consumers.iter_mut().zip(0..).map(|((inbox, _), seed)| Box::pin(work(inbox, seed)));
    let skip = broker.advance_with_consumers(24 * HOUR, WAIT_TIMEOUT);
    let ((worked, ..), skipped) = tokio::join!(futures::future::select_all(workers), skip);
    worked.and(Ok(skipped?))
}

#[tokio::test]
async fn a_group_waits_behind_its_retry_through_a_crash() -> TestResult {
    let (mut broker, client) = crashable().await?;
    let queue = client.queue(grouped(json!({ "x-retry-delays": "1h" }))).await?;
    put_group(&client, &queue, "waiting", "ab").await?;
    put_group(&client, &queue, "busy", "mn").await?;
    client.reject_next(&queue, true).await?;
    assert_eq!(client.get(&queue).await?.data, b"m");
    client.put(&queue, "x").await?;

    let client = broker.crash().await?;
    let mut inbox = client.consume(&queue, NONE).await?;
    let first = inbox.take(2).await?;
    assert_eq!(letters(&first), "mx");
    first[0].ack(Default::default()).await?;
    assert_eq!(inbox.letters(1).await?, "n");
    Ok(())
}

#[tokio::test]
async fn a_stuck_group_of_a_hundred_thousand_holds_up_no_other() -> TestResult {
    let broker = Process::start(&[("memory_budget", "1MiB")]).await?;
    let (client, stuck) = (broker.client().await?, with_headers(json!({ "x-group-id": "stuck" })));
    let (queue, publisher) = (client.queue(grouped(NONE)).await?, client.plain_channel().await?);
    let publish = || publisher.basic_publish("".into(), queue.as_str().into(), Default::default(), b"a", stuck.clone());
    for _ in 0..100 {
        futures::future::try_join_all((0..1000).map(|_| publish())).await?;
    }
    publisher.round_trip().await?;
    put_group(&client, &queue, "other", "m").await?;
    assert_eq!(client.consume(&queue, NONE).await?.letters(2).await?, "am");
    Ok(())
}

#[tokio::test]
async fn a_wrong_argument_is_refused_by_name() -> TestResult {
    let (_broker, client) = start().await?;
    assert_bad_queue(&client, json!({ "x-message-groups": 1 }), "x-message-groups").await?;
    assert_bad_queue(&client, grouped(json!({ "x-group-header": 1 })), "x-group-header").await?;
    assert_bad_queue(&client, grouped(json!({ "x-queue-type": "stream" })), "x-message-groups").await
}

#[tokio::test]
async fn priorities_order_the_groups_but_not_the_messages_of_one() -> TestResult {
    let (mut broker, client) = crashable().await?;
    let mut queues = Vec::new();
    for arguments in [json!({ "x-max-priority": 9 }), json!({ "x-queue-type": "quorum" })] {
        let queue = client.queue(grouped(arguments)).await?;
        for (letter, group, priority) in [("a", 1, 0), ("b", 1, 9), ("c", 1, 5), ("m", 2, 9)] {
            client
                .put_with(&queue, letter, with_headers(json!({ "x-group-id": group })).with_priority(priority))
                .await?;
        }
        queues.push(queue);
    }
    let client = broker.crash().await?;
    for queue in queues {
        assert_eq!(client.contents(&queue).await?, "mabc");
    }
    Ok(())
}

#[tokio::test]
async fn a_lazy_queue_gets_a_group_in_order_from_many_paged_priorities() -> TestResult {
    let (mut broker, client) = crashable().await?;
    let queue = client.queue(grouped(json!({ "x-max-priority": 9, "x-queue-mode": "lazy" }))).await?;
    for priority in 0..10 {
        let properties = with_headers(json!({ "x-group-id": 1 })).with_priority(priority as u8);
        client.fill(&queue, priority * 100..(priority + 1) * 100, properties).await?;
    }
    let client = broker.crash().await?;
    let messages = within("the backlog", client.drain(&queue)).await??;
    assert!(messages.iter().map(number_of).eq(0..1000));
    Ok(())
}
