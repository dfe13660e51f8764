//! Ordinary programs, with no code to reconnect or retry, run through kills of the leader on a node that stays up.
//!
//! Each repeats one cycle: confirmed jobs for a work queue, a call answered through an exclusive queue, and one answered
//! by direct reply-to. It fails on any error, and on a message that is missing, repeated or out of order.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use futures::StreamExt;
use lapin::BasicProperties;
use lapin::options::{BasicConsumeOptions, QueueDeclareOptions};
use tokio::sync::watch;

use crate::rig::Cluster;
use crate::support::{Client, Inbox, NONE, TestResult, json, persistent, within};

const KILLS: usize = 10;
/// The node that the program connects to.
const HOME: usize = 0;
const JOBS_PER_CYCLE: u64 = 5;
const REPLY_TO: &str = "amq.rabbitmq.reply-to";

fn url(cluster: &Cluster) -> String {
    format!("{}?heartbeat=3", cluster[HOME].process.url())
}

/// `cycles` counts those that the program has finished.
async fn kill_leaders(cluster: &mut Cluster, mut cycles: watch::Receiver<u64>) -> TestResult {
    let mut whole_cycle = async || {
        let goal = *cycles.borrow() + 2;
        within("a cycle", cycles.wait_for(|done| *done >= goal)).await?.map(drop).context("the program has ended")
    };
    for kill in 1..=KILLS {
        let leader = loop {
            match cluster.settled(&cluster.all()).await? {
                (HOME, _) => drop(cluster[HOME].command(json!({ "command": "transfer_leadership" })).await?),
                (leader, _) => break leader,
            }
        };
        whole_cycle().await.with_context(|| format!("before kill {kill}\n{}", cluster.logs()))?;
        cluster.kill(leader).await?;
        whole_cycle().await.with_context(|| format!("after kill {kill}\n{}", cluster.logs()))?;
        cluster.revive(leader).await?;
    }
    Ok(())
}

/// A cluster that another node than [`HOME`] leads.
async fn start_cluster() -> Result<Cluster> {
    let cluster = Cluster::start(3, &[]).await?;
    cluster[HOME].command(json!({ "command": "transfer_leadership" })).await?;
    cluster.settled(&cluster.all()).await.map(|_| cluster)
}

/// Takes the next message, which has to be `number`, and has to come for the first time.
async fn expect(inbox: &mut Inbox, number: u64) -> Result<lapin::message::Delivery> {
    let message = inbox.0.next().await.context("the consumer was cancelled")??;
    ensure!(message.data == number.to_be_bytes(), "expected {number}, got {message:?}");
    Ok(message)
}

async fn work(mut jobs: Inbox, done: &watch::Sender<u64>) -> TestResult {
    loop {
        let number = *done.borrow();
        expect(&mut jobs, number).await?.ack(Default::default()).await?;
        done.send_replace(number + 1);
    }
}

async fn answer(channel: &Client, mut requests: Inbox) -> TestResult {
    for number in 0.. {
        let request = expect(&mut requests, number).await?;
        let address = request.properties.reply_to().clone().context("no reply-to")?;
        channel.basic_publish("".into(), address, Default::default(), &request.data, Default::default()).await?;
        request.ack(Default::default()).await?;
    }
    Ok(())
}

/// Runs cycles until `cycles` has no receiver.
async fn lapin_program(url: String, cycles: watch::Sender<u64>) -> TestResult {
    let (caller, server) = (Client::connect(&url).await?, Client::connect(&url).await?);
    let (worker, responder) = (server.with_prefetch(2).await?, server.plain_channel().await?);
    let job_queue = worker.queue(NONE).await?;
    let request_queue = responder.queue_with(QueueDeclareOptions::default(), NONE).await?;
    let reply_queue = caller.declare("", QueueDeclareOptions::exclusive(), NONE).await?.name().to_string();
    let no_ack = BasicConsumeOptions { no_ack: true, ..Default::default() };
    let mut replies = Vec::new();
    for address in [&*reply_queue, REPLY_TO] {
        replies.push((address, caller.consume_with(address, no_ack, NONE).await?));
    }
    let (jobs, requests) = (worker.consume(&job_queue, NONE).await?, responder.consume(&request_queue, NONE).await?);
    let jobs_done = watch::Sender::new(0);

    let call = async {
        let (mut job, mut request) = (0u64, 0u64);
        while !cycles.is_closed() {
            for _ in 0..JOBS_PER_CYCLE {
                ensure!(caller.publish("", &job_queue, job.to_be_bytes(), persistent()).await?.is_ack());
                job += 1;
            }
            for (address, inbox) in &mut replies {
                let properties = BasicProperties::default().with_reply_to((*address).into());
                ensure!(caller.publish("", &request_queue, request.to_be_bytes(), properties).await?.is_ack());
                expect(inbox, request).await?;
                request += 1;
            }
            jobs_done.subscribe().wait_for(|done| *done == job).await?;
            cycles.send_modify(|cycles| *cycles += 1);
        }
        Ok(())
    };
    tokio::select! {
        outcome = call => outcome,
        outcome = work(jobs, &jobs_done) => outcome,
        outcome = answer(&responder, requests) => outcome,
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lapin_program_runs_through_ten_kills_of_the_leader() -> TestResult {
    let mut cluster = start_cluster().await?;
    let (cycles, counted) = watch::channel(0);
    let program = tokio::spawn(lapin_program(url(&cluster), cycles));
    let killed = kill_leaders(&mut cluster, counted).await;
    match (within("the program to end", program).await, killed) {
        (Ok(Ok(Err(error))), Err(stage)) => bail!("the program failed: {error:#}\n{stage:#}"),
        (ended, killed) => killed.and_then(|()| ended??),
    }
}

struct KilledOnDrop(Child);

impl Drop for KilledOnDrop {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PYTHON, an interpreter that has pika"]
async fn a_pika_program_runs_through_ten_kills_of_the_leader() -> TestResult {
    let mut cluster = start_cluster().await?;
    let mut command = Command::new(std::env::var_os("PYTHON").context("PYTHON is not set")?);
    command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cluster/pika_application.py")).arg(url(&cluster));
    let mut program = KilledOnDrop(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?);
    let output = BufReader::new(program.0.stdout.take().context("no output")?);
    let (cycles, mut counted) = watch::channel(0);
    std::thread::spawn(move || output.lines().for_each(|_| cycles.send_modify(|cycles| *cycles += 1)));

    kill_leaders(&mut cluster, counted.clone()).await?;
    drop(program.0.stdin.take());
    within("the program to end", counted.wait_for(|_| false)).await?.ok();
    ensure!(program.0.wait()?.success(), "the program failed as it ended");
    Ok(())
}
