//! A system moves while it runs: its clients switch over one at a time.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use futures::StreamExt;
use lapin::options::BasicRejectOptions;
use tokio::sync::watch;
use tokio::task::JoinHandle;

use crate::api::of_type;
use crate::rig::*;
use crate::support::*;

/// Each publisher's exchange and routing key.
const PUBLISHERS: [(&str, &str); 7] = [
    ("", "work"),
    ("tasks", "job"),
    ("events", "eu.paid"),
    ("events", "us.paid"),
    ("", "retried"),
    ("tasks", "park"),
    ("logs", "line"),
];
/// Each queue, and the routing keys of the messages that it gets. Nobody consumes the last.
const QUEUES: [(&str, &[&str]); 7] = [
    ("work", &["work"]),
    ("jobs", &["job"]),
    ("audit", &["eu.paid", "us.paid"]),
    ("europe", &["eu.paid"]),
    ("retried", &["retried"]),
    ("log", &["line"]),
    ("parked", &["park"]),
];

#[derive(Default)]
struct Books {
    /// How many messages have been confirmed, by routing key. They are numbered from 0.
    confirmed: BTreeMap<&'static str, u32>,
    /// The numbers in the order in which they were consumed, by queue and routing key.
    consumed: BTreeMap<(&'static str, String), Vec<u32>>,
}

type SharedBooks = Arc<Mutex<Books>>;

/// It connects to the URL that it is given, and ends when there is none.
struct MovingClient {
    url: watch::Sender<Option<String>>,
    task: JoinHandle<TestResult>,
    progress: Box<dyn Fn(&Books) -> usize>,
}

async fn leave(client: Client) -> TestResult {
    client.close_channel().await?;
    client.disconnect().await
}

async fn publish(
    mut urls: watch::Receiver<Option<String>>,
    (exchange, key): (&str, &'static str),
    books: SharedBooks,
) -> TestResult {
    let mut next = 0;
    while let Some(url) = { urls.borrow_and_update().clone() } {
        let client = Client::connect(&url).await?;
        while !urls.has_changed()? {
            client.fill_through(exchange, key, next..next + 2, persistent()).await?;
            next += 2;
            books.lock().unwrap().confirmed.insert(key, next);
            tokio::time::sleep(Duration::from_millis(25)).await;
        }
        leave(client).await?;
    }
    Ok(())
}

async fn consume(mut urls: watch::Receiver<Option<String>>, queue: &'static str, books: SharedBooks) -> TestResult {
    let mut offset = 0;
    while let Some(url) = { urls.borrow_and_update().clone() } {
        let client = Client::connect(&url).await?.with_prefetch(20).await?;
        let mut inbox =
            client.consume(queue, if queue == "log" { json!({ "x-stream-offset": offset }) } else { NONE }).await?;
        loop {
            let message = tokio::select! {
                _ = urls.changed() => break,
                Some(message) = inbox.0.next() => message?,
            };
            if queue == "retried" && deaths(&message).as_array().is_none_or(Vec::is_empty) {
                message.reject(BasicRejectOptions { requeue: false }).await?;
                continue;
            }
            offset = header(&message, "x-stream-offset").as_i64().map_or(0, |offset| offset + 1);
            books
                .lock()
                .unwrap()
                .consumed
                .entry((queue, message.routing_key.to_string()))
                .or_default()
                .push(number_of(&message));
            message.ack(Default::default()).await?;
        }
        leave(client).await?;
    }
    Ok(())
}

async fn declare(client: &Client) -> TestResult {
    for (exchange, kind) in [("tasks", "direct"), ("events", "topic"), ("logs", "fanout")] {
        client.named_exchange(exchange, kind).await?;
    }
    client.named_queue("work", NONE).await?;
    client.named_queue("jobs", of_type("quorum")).await?;
    client.bind("jobs", "tasks", "job", NONE).await?;
    client.subscribe("parked", "tasks", "park").await?;
    client.subscribe("audit", "events", "#").await?;
    client.subscribe("europe", "events", "eu.*").await?;
    client.named_queue("retried", dead_letter_to("waiting")).await?;
    client.named_queue("waiting", merged(json!({ "x-message-ttl": 100 }), dead_letter_to("retried"))).await?;
    client.named_queue("log", of_type("stream")).await?;
    client.bind("log", "logs", "", NONE).await
}

async fn await_progress(client: &MovingClient, books: &SharedBooks) -> TestResult {
    let count = || (client.progress)(&books.lock().unwrap());
    let before = count();
    eventually(true, async || Ok(count() >= before + 10 || client.task.is_finished())).await
}

async fn move_live_system(old: Site, publishers_first: bool) -> Result<()> {
    let new = Site::leveret().await?;
    let setup = old.client().await?;
    declare(&setup).await?;
    leave(setup).await?;
    let books = SharedBooks::default();
    let publishers = PUBLISHERS.map(|address| {
        let (url, urls) = watch::channel(Some(old.url()));
        let progress = Box::new(move |books: &Books| books.confirmed.get(address.1).map_or(0, |count| *count as usize));
        MovingClient { url, task: tokio::spawn(publish(urls, address, books.clone())), progress }
    });
    let consumers = Vec::from_iter(QUEUES[..6].iter().map(|&(queue, keys)| {
        let (url, urls) = watch::channel(Some(old.url()));
        // The slowest of its keys counts, so a consumer has to get messages from every publisher, wherever that is.
        let count = move |books: &Books, key: &&str| books.consumed.get(&(queue, key.to_string())).map_or(0, Vec::len);
        let progress = Box::new(move |books: &Books| keys.iter().map(|key| count(books, key)).min().unwrap());
        MovingClient { url, task: tokio::spawn(consume(urls, queue, books.clone())), progress }
    }));
    await_progress(&consumers[0], &books).await?;

    let url = old.api.root.replace("//", "//guest:guest@");
    assert!(new.ctl(&format!("migrate check {url}")).ok().contains("The migration can start."));
    new.ctl(&format!("migrate start {url}")).ok();
    let order = if publishers_first {
        publishers.iter().chain(&consumers[..])
    } else {
        consumers.iter().chain(&publishers[..])
    };
    for (moved, client) in order.enumerate() {
        if moved == 12 {
            new.ctl("migrate finish").fails(69, "still use the old broker");
        }
        client.url.send_replace(Some(new.url()));
        await_progress(client, &books).await?;
        futures::future::try_join_all(consumers.iter().map(|consumer| await_progress(consumer, &books))).await?;
    }
    assert!(new.ctl("migrate finish").ok().contains("parked in site: moved"));

    for publisher in publishers {
        await_progress(&publisher, &books).await?;
        publisher.url.send_replace(None);
        publisher.task.await??;
    }
    let confirmed = books.lock().unwrap().confirmed.clone();
    let parked = new.client().await?.numbers("parked", confirmed["park"] as usize, NONE).await?;
    books.lock().unwrap().consumed.insert(("parked", "park".into()), parked);
    for (queue, key) in QUEUES.iter().flat_map(|(queue, keys)| keys.iter().map(move |key| (*queue, *key))) {
        let consumed = || books.lock().unwrap().consumed[&(queue, key.to_owned())].clone();
        eventually(true, async || Ok(consumed().len() >= confirmed[key] as usize)).await.ok();
        let mut numbers = consumed();
        if queue != "log" {
            numbers.sort_unstable();
        }
        assert_eq!(numbers, Vec::from_iter(0..confirmed[key]), "{queue} gets each message of {key} once");
    }
    for consumer in consumers {
        consumer.url.send_replace(None);
        consumer.task.await??;
    }
    for list in ["queues", "exchanges"] {
        for site in [&old, &new] {
            let names = site.listed(list, "name").await?;
            assert!(!names.iter().any(|name| name.contains("migration")), "{names:?}");
        }
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_live_leveret_moves_with_its_publishers_first() -> TestResult {
    move_live_system(Site::leveret().await?, true).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_live_leveret_moves_with_its_consumers_first() -> TestResult {
    move_live_system(Site::leveret().await?, false).await
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs RabbitMQ"]
async fn a_live_rabbitmq_moves_with_its_publishers_first() -> TestResult {
    move_live_system(Site::rabbitmq().await?, true).await
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs RabbitMQ"]
async fn a_live_rabbitmq_moves_with_its_consumers_first() -> TestResult {
    move_live_system(Site::rabbitmq().await?, false).await
}
