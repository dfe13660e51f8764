//! One run from start to end: declare, connect, load, wait for the last message, report and clean up.

use std::cell::RefCell;
use std::io::{self, Write};
use std::rc::Rc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use tokio::signal::ctrl_c;
use tokio::sync::{oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::client::LoadClient;
use super::consumer::LoadConsumer;
use super::envelope::now;
use super::minimal::ClientPurpose;
use super::options::LoadOptions;
use super::other::OtherClient;
use super::producer::LoadProducer;
use super::report::{self, LoadReport};
use super::tally::{Counts, LoadTally};
use super::topology;

/// How often the run looks whether it is over. The times in the result do not depend on it.
const CHECK_PERIOD: Duration = Duration::from_millis(20);
const PROGRESS_PERIOD: Duration = Duration::from_secs(1);
/// When some messages are not meant to arrive, this much silence ends the run.
const SILENCE_WITH_LOSS: Duration = Duration::from_secs(1);

type Tasks = JoinSet<Result<()>>;

pub async fn run(options: LoadOptions) -> Result<()> {
    let options = Rc::new(options);
    let client = if options.has_queues() { Some(LoadClient::connect(&options, 0).await?) } else { None };
    let outcome = tokio::select! {
        outcome = measure(client, &options) => outcome,
        _ = ctrl_c() => Err(anyhow!("interrupted")),
    };
    if options.keep {
        return outcome;
    }
    let cleaned = tokio::select! {
        cleaned = topology::delete(&options) => cleaned,
        _ = ctrl_c() => Err(anyhow!("interrupted")),
    };
    outcome.and(cleaned.context("cannot delete the queues"))
}

async fn measure(client: Option<LoadClient>, options: &Rc<LoadOptions>) -> Result<()> {
    let mut declare_rate = 0.0;
    if let Some(mut client) = client {
        let declaring = Instant::now();
        let leftover = topology::declare(&mut client, options).await?;
        if let Some(queue) =
            leftover.filter(|_| options.producers > 0 && options.consumers > 0 && !options.ignore_others)
        {
            bail!("the queue {queue:?} holds messages of an earlier run, which could not be told from new ones");
        }
        declare_rate = options.queues() as f64 / declaring.elapsed().as_secs_f64();
        client.close().await?;
    }

    let mut idle = Tasks::new();
    for number in 0..options.idle_connections {
        match options.protocol() {
            None => idle.spawn_local(stay_idle(LoadClient::connect(options, number).await?)),
            Some(protocol) => {
                let client = OtherClient::connect(options, protocol, ClientPurpose::Idle, number).await?;
                idle.spawn_local(client.log_in(options).await?.stay_idle())
            }
        };
    }
    let tally = Rc::<RefCell<LoadTally>>::default();
    let report = load(options, &tally, declare_rate).await.map_err(|error| match tally.borrow().counts.confirmed {
        0 => error,
        confirmed => error.context(format!("after {confirmed} confirms")),
    })?;
    writeln!(io::stdout(), "{}", serde_json::to_string(&report)?)?;
    if options.hold {
        end_of_input().await;
    }
    reap(&mut idle).context("an idle connection has failed")?;
    report.verdict()
}

async fn stay_idle(mut client: LoadClient) -> Result<()> {
    loop {
        client.transfer(&mut &[][..]).await?;
        client.receive(|_, _| {})?;
    }
}

/// Reads on a thread of its own, so that heartbeats go on and Ctrl-C need not wait for it.
async fn end_of_input() {
    let (ended, end) = oneshot::channel();
    thread::spawn(|| ended.send(io::copy(&mut io::stdin(), &mut io::sink())));
    _ = end.await;
}

/// Collects the tasks that have ended, and fails if one of them did.
fn reap(tasks: &mut Tasks) -> Result<()> {
    while let Some(ended) = tasks.try_join_next() {
        ended??;
    }
    Ok(())
}

/// A producer or a consumer that has connected.
enum Connected<T> {
    Amqp091(T),
    Other(OtherClient),
}

async fn load(options: &Rc<LoadOptions>, tally: &Rc<RefCell<LoadTally>>, declare_rate: f64) -> Result<LoadReport> {
    let mut producers = Vec::new();
    let mut consumers = Vec::new();
    for number in 0..options.producers {
        producers.push(match options.protocol() {
            None => Connected::Amqp091(LoadProducer::connect(options, number).await?),
            Some(protocol) => {
                let client = OtherClient::connect(options, protocol, ClientPurpose::Sender, number.into()).await?;
                Connected::Other(client.log_in(options).await?)
            }
        });
    }
    for number in 0..options.consumers {
        consumers.push(match options.protocol() {
            None => Connected::Amqp091(LoadConsumer::connect(options, number).await?),
            Some(protocol) => {
                Connected::Other(OtherClient::connect(options, protocol, ClientPurpose::Receiver, number).await?)
            }
        });
    }

    let mut load = Load { options, tally: tally.clone(), producing: Tasks::new(), consuming: Tasks::new() };
    let (stop, stopped) = watch::channel(());
    let (subscribed, mut subscriptions) = watch::channel(0);
    let mut start = now();
    for consumer in consumers {
        let (options, tally, subscribed, stopped) =
            (options.clone(), tally.clone(), subscribed.clone(), stopped.clone());
        match consumer {
            Connected::Amqp091(consumer) => {
                load.consuming.spawn_local(consumer.run(options, tally, subscribed, stopped))
            }
            Connected::Other(consumer) => {
                load.consuming.spawn_local(consumer.consume(options, tally, subscribed, stopped))
            }
        };
    }
    if !producers.is_empty() {
        let all_subscribed = subscriptions.wait_for(|count| *count == LoadConsumer::subscriptions(options));
        tokio::select! {
            ready = timeout(options.timeout, all_subscribed) => {
                ready.context("the broker has not accepted the consumers")??;
            }
            Some(failed) = load.consuming.join_next() => failed??,
        }
        start = now();
    }
    let started = Instant::now();
    for producer in producers {
        let (options, tally) = (options.clone(), tally.clone());
        match producer {
            Connected::Amqp091(producer) => load.producing.spawn_local(producer.run(options, tally, started)),
            Connected::Other(producer) => load.producing.spawn_local(producer.produce(options, tally, started)),
        };
    }

    let lost = load.watch(started).await?;
    stop.send_replace(());
    while let Some(ended) = load.consuming.join_next().await {
        ended??;
    }
    Ok(LoadReport::new(&mut load.tally.borrow_mut(), start, lost, declare_rate))
}

struct Load<'a> {
    options: &'a LoadOptions,
    tally: Rc<RefCell<LoadTally>>,
    producing: Tasks,
    consuming: Tasks,
}

impl Load<'_> {
    /// Prints progress until the load is over, and returns how many deliveries never came.
    async fn watch(&mut self, started: Instant) -> Result<u64> {
        let options = self.options;
        let mut shown_at = started;
        let mut shown_counts = Counts::default();
        let mut changed_at = started;
        let mut last_counts = Counts::default();
        loop {
            reap(&mut self.producing).and(reap(&mut self.consuming))?;
            let counts = self.tally.borrow().counts;
            if shown_at.elapsed() >= PROGRESS_PERIOD && !options.quiet {
                let line =
                    report::progress(&mut self.tally.borrow_mut(), shown_counts, shown_at.elapsed(), started.elapsed());
                eprintln!("{line}");
                shown_at = Instant::now();
                shown_counts = counts;
            }
            if counts != last_counts {
                changed_at = Instant::now();
                last_counts = counts;
            }
            let silence = changed_at.elapsed().saturating_sub(options.delay.unwrap_or_default());

            if !self.producing.is_empty() {
                let cause =
                    if self.tally.borrow().blocked_producers > 0 { "blocked publishing" } else { "done nothing" };
                ensure!(silence < options.timeout, "the broker has {cause} for {:?}", options.timeout);
            } else if let Some(lost) = self.ending(started.elapsed(), silence) {
                return Ok(lost);
            }
            sleep(CHECK_PERIOD).await;
        }
    }

    /// With no producer at work: `None` while there is more to wait for, and then the number of lost deliveries.
    fn ending(&self, elapsed: Duration, silence: Duration) -> Option<u64> {
        let options = self.options;
        let counts = self.tally.borrow().counts;
        let is_drain = options.producers == 0;
        if options.consumers == 0 || is_drain && options.time.is_some_and(|time| elapsed >= time) {
            return Some(0);
        }
        let expected = if is_drain { options.messages? } else { (counts.published - counts.nacked) * options.copies() };
        match expected.saturating_sub(counts.received) {
            0 => Some(0),
            _ if options.allow_loss => (silence >= SILENCE_WITH_LOSS).then_some(0),
            missing => (silence >= options.timeout).then_some(missing),
        }
    }
}
