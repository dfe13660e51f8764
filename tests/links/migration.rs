//! The promises of a migration, one at a time. Most are checked against Leveret and against RabbitMQ.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use lapin::options::{BasicConsumeOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable};
use rustix::process::Signal;
use serde_json::Value;

use crate::api::of_type;
use crate::rig::*;
use crate::support::*;
use crate::tool::Ctl;

macro_rules! from_both {
    ($($promise:ident),* $(,)?) => {
        mod from_leveret {
            $(#[tokio::test(flavor = "multi_thread")]
            async fn $promise() -> super::TestResult {
                super::$promise(super::Site::leveret().await?, super::Site::leveret().await?).await
            })*
        }
        mod from_rabbitmq {
            $(#[tokio::test(flavor = "multi_thread")]
            #[ignore = "needs RabbitMQ"]
            async fn $promise() -> super::TestResult {
                super::$promise(super::Site::rabbitmq().await?, super::Site::leveret().await?).await
            })*
        }
    };
}

from_both![
    a_queue_is_left_alone_until_it_has_a_consumer_here_and_then_comes_in_order,
    subscribers_with_exclusive_queues_hear_publishers_on_the_other_side,
    requests_get_their_replies_across_the_two_brokers,
    dead_letters_can_be_redriven_after_they_have_moved,
    what_is_declared_meanwhile_is_copied_and_later_removed_there,
    a_copy_that_has_gone_from_both_sides_is_forgotten,
    a_stream_keeps_its_offsets_and_times,
    going_back_returns_every_message,
    an_alarm_here_costs_no_delivery_and_deletes_no_queue_there,
    backlogs_that_pass_a_length_limit_together_lose_nothing,
    a_queue_that_deletes_itself_stays_while_it_is_used_there,
    a_shovel_starts_here_once_it_is_deleted_there,
];

fn start(old: &Site, new: &Site) {
    new.ctl(&format!("migrate start {}", old.relayed())).ok();
}

async fn progress(new: &Site, queue: &str) -> Result<Value> {
    let status = new.api.get("migration").await?;
    Ok(status["queues"].as_array().unwrap().iter().find(|each| each["name"] == queue).cloned().unwrap_or_default())
}

async fn exclusive_queue(client: &Client) -> Result<String> {
    Ok(client.declare("", QueueDeclareOptions::exclusive(), NONE).await?.name().to_string())
}

async fn a_queue_is_left_alone_until_it_has_a_consumer_here_and_then_comes_in_order(
    old: Site,
    mut new: Site,
) -> TestResult {
    let there = old.client().await?;
    there.subscribe("orders", "amq.topic", "order.*").await?;
    there.fill_through("amq.topic", "order.new", 0..2000, persistent()).await?;
    there.subscribe("idle", "amq.topic", "idle").await?;
    there.put("idle", "ab").await?;
    let check = new.process().json(&format!("migrate check {}", old.relayed()));
    assert_eq!((&check["messages"], &check["clients"]), (&json!(2002), &json!(1)));
    assert!(new.listed("queues", "name").await?.is_empty(), "a check changes nothing");
    start(&old, &new);
    new.restart(Signal::KILL).await?;

    let here = new.client().await?;
    here.put("idle", "c").await?;
    let mut inbox = here.consume("orders", NONE).await?;
    for (number, message) in inbox.take(2000).await?.iter().enumerate() {
        assert_eq!(
            (number_of(message), message.exchange.as_str(), message.routing_key.as_str()),
            (number as u32, "amq.topic", "order.new")
        );
    }
    assert_eq!((there.depth("idle").await?, here.depth("idle").await?), (2, 1));
    assert_eq!(progress(&new, "idle").await?["left"], 2);
    assert!(new.ctl("migrate status").ok().contains("Still connected there: 1 client\n"));

    new.ctl("migrate finish").fails(69, "127.0.0.1:");
    there.disconnect().await?;
    assert!(new.ctl("migrate finish").ok().contains("idle in site: moved 2 of 2"));
    assert_eq!(here.contents("idle").await?, "cab");
    new.ctl("migrate status").fails(69, "no migration is under way");
    Ok(())
}

async fn subscribers_with_exclusive_queues_hear_publishers_on_the_other_side(old: Site, new: Site) -> TestResult {
    let there = old.client().await?;
    let old_queue = exclusive_queue(&there).await?;
    there.bind(&old_queue, "amq.topic", "news.*", NONE).await?;
    start(&old, &new);
    let here = new.client().await?;
    let new_queue = exclusive_queue(&here).await?;
    here.bind(&new_queue, "amq.topic", "news.*", NONE).await?;
    old.await_keys("amq.topic", &["news.*", "news.*"]).await?;

    let mut inboxes = [there.consume(&old_queue, NONE).await?, here.consume(&new_queue, NONE).await?];
    for (publisher, body) in [(&here, "a"), (&there, "b"), (&here, "c")] {
        publisher.send("amq.topic", "news.eu", body).await?;
        for inbox in &mut inboxes {
            let message = inbox.next().await?;
            assert_eq!((&message.data[..], message.routing_key.as_str()), (body.as_bytes(), "news.eu"));
        }
    }
    here.disconnect().await?;
    old.await_keys("amq.topic", &["news.*"]).await?;
    there.disconnect().await?;
    new.await_keys("amq.topic", &[]).await
}

async fn requests_get_their_replies_across_the_two_brokers(old: Site, new: Site) -> TestResult {
    let setup = old.client().await?;
    setup.named_queue("to-old", NONE).await?;
    setup.named_queue("to-new", NONE).await?;
    start(&old, &new);
    for (requester, server, queue) in [(&new, &old, "to-old"), (&old, &new, "to-new")] {
        let server = server.client().await?;
        let mut requests = server.consume(queue, NONE).await?;
        for is_direct in [false, true] {
            let client = requester.client().await?;
            let reply_to = if is_direct { "amq.rabbitmq.reply-to".into() } else { exclusive_queue(&client).await? };
            let mut replies = client
                .consume_with(&reply_to, BasicConsumeOptions { no_ack: true, ..Default::default() }, NONE)
                .await?;
            client.put_with(queue, "q", persistent().with_reply_to(reply_to.into())).await?;
            let request = requests.next().await?;
            request.ack(Default::default()).await?;
            server.send("", request.properties.reply_to().as_ref().unwrap().as_str(), "r").await?;
            assert_eq!(replies.letters(1).await?, "r", "{queue}, direct: {is_direct}");
        }
    }
    Ok(())
}

async fn dead_letters_can_be_redriven_after_they_have_moved(old: Site, new: Site) -> TestResult {
    let there = old.client().await?;
    there.named_queue("dead", NONE).await?;
    there.named_queue("work", dead_letter_to("dead")).await?;
    there.bind("work", "amq.direct", "key", NONE).await?;
    there.send("amq.direct", "key", "a").await?;
    there.reject_next("work", false).await?;
    eventually(1, async || there.depth("dead").await).await?;
    there.disconnect().await?;
    start(&old, &new);
    new.ctl("migrate finish").ok();
    new.ctl("redrive_queue -p site dead").ok();
    let message = new.client().await?.get("work").await?;
    assert_eq!((&message.data[..], message.routing_key.as_str()), (&b"a"[..], "key"));
    Ok(())
}

async fn what_is_declared_meanwhile_is_copied_and_later_removed_there(old: Site, mut new: Site) -> TestResult {
    let there = old.client().await?;
    there.subscribe("both", "amq.topic", "old").await?;
    start(&old, &new);
    let here = new.client().await?;
    there.subscribe("late", "amq.topic", "late").await?;
    here.named_exchange("fresh", "topic").await?;
    here.subscribe("only-here", "fresh", "#").await?;
    here.bind("both", "amq.topic", "new", NONE).await?;
    for site in [&old, &new] {
        site.await_keys("amq.topic", &["late", "new", "old"]).await?;
    }
    old.await_keys("fresh", &["#"]).await?;
    there.send("fresh", "key", "a").await?;
    there.send("amq.topic", "new", "b").await?;
    there.put("late", "c").await?;
    there.disconnect().await?;

    new.restart(Signal::KILL).await?;
    new.ctl("migrate finish").ok();
    let here = new.client().await?;
    assert_eq!(
        [here.contents("only-here").await?, here.contents("both").await?, here.contents("late").await?],
        ["a", "b", "c"]
    );
    assert_eq!(old.listed("queues", "name").await?, ["both", "late"]);
    assert!(!old.client().await?.has_exchange("fresh").await?);
    old.await_keys("amq.topic", &["late", "old"]).await
}

async fn a_copy_that_has_gone_from_both_sides_is_forgotten(old: Site, new: Site) -> TestResult {
    start(&old, &new);
    let (there, here) = (old.client().await?, new.client().await?);
    here.named_queue("reused", NONE).await?;
    eventually(true, async || there.has_queue("reused").await).await?;
    here.delete("reused").await?;
    there.delete("reused").await?;
    // Once the first is copied, the two sides have been compared since the deletions.
    for name in ["later", "reused"] {
        there.named_queue(name, NONE).await?;
        eventually(true, async || here.has_queue(name).await).await?;
    }
    there.disconnect().await?;
    new.ctl("migrate finish").ok();
    assert_eq!(old.listed("queues", "name").await?, ["later", "reused"]);
    Ok(())
}

/// The offset and the body of the first message from `start` on.
async fn first_from(client: &Client, start: AMQPValue) -> Result<(Value, String)> {
    let channel = client.with_prefetch(1).await?;
    let mut arguments = FieldTable::default();
    arguments.insert("x-stream-offset".into(), start);
    let message =
        Inbox(channel.basic_consume("log".into(), "".into(), Default::default(), arguments).await?).next().await?;
    Ok((header(&message, "x-stream-offset"), String::from_utf8(message.data)?))
}

async fn a_stream_keeps_its_offsets_and_times(old: Site, mut new: Site) -> TestResult {
    let there = old.client().await?;
    there.named_queue("log", of_type("stream")).await?;
    there.named_queue("empty", of_type("stream")).await?;
    let now = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
    let first_second = now().as_secs();
    for letters in ["ab", "cd", "ef"] {
        there.put("log", letters).await?;
        tokio::time::sleep(Duration::from_secs(now().as_secs() + 1) - now()).await;
    }
    let last_second = now().as_secs();
    there.put("log", "g").await?;
    start(&old, &new);
    new.client().await?.put("log", "h").await?;
    assert_eq!(first_from(&there, AMQPValue::LongLongInt(7)).await?, (json!(7), "h".into()));
    eventually(json!(0), async || Ok(new.api.get("queues/site/amq.migration.log").await?["messages"].clone())).await?;
    Client::connect(&new.process().url()).await?.sync().await?;
    new.restart(Signal::KILL).await?;

    let here = new.client().await?;
    for start in (first_second - 1..=last_second).map(AMQPValue::Timestamp).chain((0..8).map(AMQPValue::LongLongInt)) {
        assert_eq!(first_from(&here, start.clone()).await?, first_from(&there, start.clone()).await?, "{start:?}");
    }
    there.put("log", "i").await?;
    there.disconnect().await?;
    new.ctl("migrate finish").ok();
    here.put("log", "j").await?;
    let reader = here.with_prefetch(100).await?;
    assert_eq!(reader.consume("log", json!({ "x-stream-offset": "first" })).await?.letters(10).await?, "abcdefghij");
    assert_eq!(here.depth("empty").await?, 0);
    Ok(())
}

async fn going_back_returns_every_message(old: Site, new: Site) -> TestResult {
    let there = old.client().await?;
    there.subscribe("orders", "amq.topic", "order.*").await?;
    there.put("orders", "a").await?;
    start(&old, &new);
    let here = new.client().await?;
    here.send("amq.topic", "order.new", "b").await?;
    new.ctl("migrate cancel").fails(69, "still use this broker");
    new.api
        .put(
            &format!("exchanges/{VHOST}/later"),
            json!({ "type": "direct", "arguments": { "x-delayed-exchange": true } }),
        )
        .await?;
    here.publish("later", "", b"c", with_headers(json!({ "x-delay": 600_000 }))).await?;
    here.disconnect().await?;

    if old.process.is_some() {
        old.api.put("node/alarms/disk", NONE).await?;
        new.ctl("migrate cancel").fails(69, "has an alarm");
        old.api.delete("node/alarms/disk").await?;
    }
    assert!(new.ctl("migrate cancel").ok().contains("Still here: 1 message in the exchange 'later'"));
    let messages = there.drain("orders").await?;
    assert_eq!((letters(&messages), messages[1].routing_key.as_str()), ("ab".into(), "order.new"));
    assert!(!old.listed("exchanges", "name").await?.concat().contains("migration"));
    Ok(())
}

async fn an_alarm_here_costs_no_delivery_and_deletes_no_queue_there(old: Site, new: Site) -> TestResult {
    let there = old.client().await?;
    let auto_delete = QueueDeclareOptions { auto_delete: true, ..QueueDeclareOptions::durable() };
    let fragile = json!({ "x-queue-type": "quorum", "x-delivery-limit": 0 });
    there.declare("fragile", QueueDeclareOptions::durable(), fragile).await?;
    for queue in ["consumed", "idle"] {
        there.declare(queue, auto_delete, NONE).await?;
    }
    start(&old, &new);
    // One link has begun to consume when the alarm comes, and the other has not.
    let here = new.client().await?;
    let early = here.consume("consumed", NONE).await?;
    eventually(1, async || Ok(there.inspect("consumed").await?.consumer_count())).await?;
    new.api.put("node/alarms/disk", NONE).await?;
    let mut inboxes = [early, here.consume("fragile", NONE).await?];
    for queue in ["fragile", "consumed", "idle"] {
        there.put_with(queue, "abc", persistent()).await?;
    }
    for queue in ["fragile", "consumed"] {
        eventually(true, async || Ok(progress(&new, queue).await?["error"].is_string())).await?;
    }
    assert_eq!(there.inspect("fragile").await?.consumer_count(), 0);
    there.disconnect().await?;
    new.ctl("migrate finish").fails(69, "takes no messages");

    new.api.delete("node/alarms/disk").await?;
    for inbox in &mut inboxes {
        assert_eq!(inbox.letters(3).await?, "abc");
    }
    new.ctl("migrate finish").ok();
    assert_eq!(here.contents("idle").await?, "abc");
    assert!(old.client().await?.has_queue("idle").await?, "a consumer has moved the backlog");
    Ok(())
}

async fn backlogs_that_pass_a_length_limit_together_lose_nothing(old: Site, new: Site) -> TestResult {
    let there = old.client().await?;
    for overflow in ["drop-head", "reject-publish"] {
        let arguments = json!({ "x-max-length": 3, "x-overflow": overflow });
        there.declare(overflow, QueueDeclareOptions::durable(), arguments).await?;
        there.put(overflow, "ab").await?;
    }
    there.disconnect().await?;
    start(&old, &new);
    let here = new.client().await?;
    for queue in ["drop-head", "reject-publish"] {
        here.put(queue, "cd").await?;
    }
    new.ctl("migrate finish").fails(69, "'drop-head' in 'site' has 2 there and 2 here");
    here.purge("drop-head").await?;
    new.ctl("migrate finish").ok();
    assert_eq!([here.contents("drop-head").await?, here.contents("reject-publish").await?], ["ab", "cdab"]);
    Ok(())
}

async fn a_queue_that_deletes_itself_stays_while_it_is_used_there(old: Site, new: Site) -> TestResult {
    let there = old.client().await?;
    let auto_delete = QueueDeclareOptions { auto_delete: true, ..QueueDeclareOptions::durable() };
    there.declare("subscriber", auto_delete, NONE).await?;
    let mut subscriber = there.consume("subscriber", NONE).await?;
    there.declare("expiring", QueueDeclareOptions::durable(), NONE).await?;
    start(&old, &new);
    let here = new.client().await?;
    // A push shows that the consumer there is known.
    here.put("subscriber", "a").await?;
    assert_eq!(subscriber.letters(1).await?, "a");
    here.cancel(&here.consume("subscriber", NONE).await?).await?;
    here.put("subscriber", "b").await?;
    assert_eq!(subscriber.letters(1).await?, "b");

    here.put("expiring", "c").await?;
    here.declare("expiring.unlinked", QueueDeclareOptions::exclusive(), NONE).await?;
    let policy = json!({ "pattern": "^expiring", "definition": { "expires": 4000 } });
    new.api.put(&format!("policies/{VHOST}/expiry"), policy).await?;
    eventually(false, async || Ok(new.listed("queues", "name").await?.contains(&"expiring.unlinked".into()))).await?;
    assert_eq!(here.contents("expiring").await?, "c");
    Ok(())
}

async fn a_shovel_starts_here_once_it_is_deleted_there(old: Site, new: Site) -> TestResult {
    old.set(
        "shovel",
        "s",
        json!({ "src-uri": "amqp:///site", "src-queue": "in", "dest-uri": "amqp:///site", "dest-queue": "out" }),
    )
    .await?;
    eventually(2, async || Ok(old.listed("queues", "name").await?.len())).await?;
    start(&old, &new);
    eventually(vec!["terminated".to_owned()], async || new.listed("shovels", "state").await).await?;
    let here = new.client().await?;
    here.put("in", "a").await?;
    assert_eq!(here.consume("out", NONE).await?.letters(1).await?, "a");
    assert_ne!(new.ctl("migrate finish").code, 0);
    old.api.delete("parameters/shovel/site/s").await?;
    eventually(vec!["running".to_owned()], async || new.listed("shovels", "state").await).await?;
    new.ctl("migrate finish").ok();
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stream_that_has_lost_its_start_keeps_its_offsets_through_a_crash() -> TestResult {
    let (old, mut new) = (Site::leveret().await?, Site::leveret().await?);
    let there = old.client().await?;
    there
        .named_queue(
            "log",
            merged(
                of_type("stream"),
                json!({ "x-max-length-bytes": 100_000, "x-stream-max-segment-size-bytes": 10_000 }),
            ),
        )
        .await?;
    there.fill("log", 0..1000, persistent()).await?;
    let first = async |client: &Client| {
        anyhow::Ok(header(
            &client.with_prefetch(1).await?.consume("log", json!({ "x-stream-offset": "first" })).await?.next().await?,
            "x-stream-offset",
        ))
    };
    let expected = first(&there).await?;
    assert!(expected.as_i64() > Some(0));
    there.disconnect().await?;
    start(&old, &new);
    new.ctl("migrate finish").ok();
    new.restart(Signal::KILL).await?;
    let here = new.client().await?;
    assert_eq!(first(&here).await?, expected);
    here.fill("log", 1000..1001, persistent()).await?;
    assert_eq!(here.numbers("log", 2, json!({ "x-stream-offset": 999 })).await?, [999, 1000]);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn crashes_of_either_side_lose_nothing_in_either_direction() -> TestResult {
    let mut sites = [Site::leveret().await?, Site::leveret().await?];
    for queue in ["to-old", "to-new"] {
        sites[0].client().await?.named_queue(queue, NONE).await?;
    }
    start(&sites[0], &sites[1]);
    let mut missing = [0, 1].map(|_| std::collections::BTreeSet::new());
    for round in 0..=6 {
        let clients =
            [sites[0].client().await?.with_prefetch(50).await?, sites[1].client().await?.with_prefetch(50).await?];
        for (side, queue) in [(0, "to-old"), (1, "to-new")] {
            let numbers = 600 * round..600 * (round + 1);
            clients[1 - side].fill(queue, numbers.clone(), persistent()).await?;
            missing[side].extend(numbers);
        }
        let mut inboxes = [clients[0].consume("to-old", NONE).await?, clients[1].consume("to-new", NONE).await?];
        for (inbox, missing) in inboxes.iter_mut().zip(&mut missing) {
            let left = if round == 6 { 0 } else { missing.len() - 100 };
            while missing.len() > left {
                let message = inbox.next().await?;
                missing.remove(&number_of(&message));
                message.ack(Default::default()).await?;
            }
        }
        sites[round as usize % 2].restart(Signal::KILL).await?;
        clients[1 - round as usize % 2].disconnect().await?;
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_start_that_cannot_work_says_why_and_changes_nothing() -> TestResult {
    let (old, new) = (Site::leveret().await?, Site::leveret().await?);
    old.client().await?.named_queue("log", of_type("stream")).await?;
    let url = |site: &Site, login: &str| site.api.root.replace("//", &format!("//{login}@"));
    new.ctl("migrate start rabbit:15672").fails(69, "must look like");
    new.ctl(&format!("migrate start {}", url(&old, "guest:hunter2"))).fails(69, "is wrong");
    new.ctl(&format!("migrate start {}", url(&new, "guest:guest"))).fails(69, "is this broker");
    let here = new.client().await?;
    here.named_queue("log", of_type("stream")).await?;
    here.put("log", "a").await?;
    old.api.put("vhosts/closed", json!({})).await?;
    old.api.status("DELETE", "permissions/closed/guest").await?;
    let refusal = new.ctl(&format!("migrate start {}", url(&old, "guest:guest")));
    assert!(refusal.err.contains("offsets of its own") && refusal.err.contains("'closed'"), "{refusal:?}");
    assert_eq!((new.api.status("GET", "migration").await?, new.api.status("GET", "vhosts/closed").await?), (404, 404));
    assert!(!new.process().log().contains("hunter2"));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_migration_whose_old_broker_is_gone_can_be_abandoned_with_what_was_published_here() -> TestResult {
    let (old, new) = (Site::leveret().await?, Site::leveret().await?);
    old.client().await?.named_queue("log", of_type("stream")).await?;
    start(&old, &new);
    old.cut();
    let here = new.client().await?;
    here.put("log", "a").await?;
    assert!(new.ctl("migrate status").ok().contains("Error: "));
    assert_ne!(new.ctl("migrate finish").code, 0);
    new.ctl("migrate cancel --force").ok();
    assert_eq!(first_from(&here, AMQPValue::LongLongInt(0)).await?, (json!(0), "a".into()));
    Ok(())
}
