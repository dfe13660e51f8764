//! How quickly a test broker starts and skips time, and how much memory it takes. It prints a Markdown table.

#[path = "../tests/support/mod.rs"]
mod support;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use leveret::testing::TestBroker;
use serde_json::{Value, json};
use support::{Client, NONE, dead_letter_to, merged, with_headers};
use sysinfo::{ProcessesToUpdate, System};

const ROUNDS: usize = 51;
const AT_ONCE: usize = 200;
const DAY: Duration = Duration::from_hours(24);

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    // This comes first, since later scenarios would leave free memory for it to reuse.
    let megabytes = memory_of_each().await?;
    println!("| Scenario | Median | Slowest in ten |\n|---|---:|---:|");
    report("Embedded, from the start to an AMQP greeting", start_embedded).await?;
    report("`leveret --test`, the same", start_process).await?;
    report("Skipping a day: a chain of 24 queues with a TTL of an hour", async || skip_a_chain().await).await?;
    report("Skipping a day: 1,000 scheduled messages, each at another time", async || skip_a_schedule().await).await?;
    let broker = TestBroker::start()?;
    report("`crash`", async || timed(async { Ok(broker.crash().await?) }).await).await?;
    report("`reset`", async || timed(async { Ok(broker.reset().await?) }).await).await?;
    println!(
        "| Resident memory of each of {AT_ONCE} embedded brokers, with a client and a message | {megabytes:.2} MB | |"
    );
    Ok(())
}

async fn report(scenario: &str, round: impl AsyncFn() -> Result<Duration>) -> Result<()> {
    let mut times = Vec::new();
    for _ in 0..ROUNDS {
        times.push(round().await?.as_secs_f64() * 1000.0);
    }
    times.sort_by(f64::total_cmp);
    println!("| {scenario} | {:.2} ms | {:.2} ms |", times[ROUNDS / 2], times[ROUNDS * 9 / 10]);
    Ok(())
}

async fn timed(work: impl Future<Output = Result<()>>) -> Result<Duration> {
    let began = Instant::now();
    work.await.map(|()| began.elapsed())
}

/// Waits for the first bytes of `connection.start`.
fn await_greeting(port: u16) -> Result<()> {
    let mut socket = TcpStream::connect(("127.0.0.1", port))?;
    socket.write_all(b"AMQP\0\0\x09\x01")?;
    Ok(socket.read_exact(&mut [0; 7])?)
}

async fn start_embedded() -> Result<Duration> {
    let began = Instant::now();
    let broker = TestBroker::start()?;
    await_greeting(broker.amqp_port())?;
    Ok(began.elapsed())
}

async fn start_process() -> Result<Duration> {
    let began = Instant::now();
    let mut child = support::leveret().arg("--test").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let mut line = String::new();
    BufReader::new(child.stdout.take().context("stdout is piped")?).read_line(&mut line)?;
    await_greeting(serde_json::from_value(serde_json::from_str::<Value>(&line)?["amqp_port"].take())?)?;
    let time = began.elapsed();
    ensure!(child.wait()?.success(), "the broker failed");
    Ok(time)
}

async fn frozen_broker() -> Result<(TestBroker, Client, String)> {
    let broker = TestBroker::start()?;
    broker.freeze().await?;
    let client = Client::connect(broker.amqp_url()).await?;
    let last = client.queue(NONE).await?;
    Ok((broker, client, last))
}

async fn skip_a_day(broker: &TestBroker, client: &Client, last: &str, expected: u32) -> Result<Duration> {
    let time = timed(async { Ok(broker.advance(DAY).await?) }).await?;
    ensure!(client.depth(last).await? == expected, "not every message has arrived");
    client.disconnect().await.map(|()| time)
}

async fn skip_a_chain() -> Result<Duration> {
    let (broker, client, last) = frozen_broker().await?;
    let mut first = last.clone();
    for _ in 0..24 {
        first = client.queue(merged(dead_letter_to(&first), json!({ "x-message-ttl": 3_600_000 }))).await?;
    }
    client.put(&first, "a").await?;
    skip_a_day(&broker, &client, &last, 1).await
}

async fn skip_a_schedule() -> Result<Duration> {
    let (broker, client, last) = frozen_broker().await?;
    let exchange = client.exchange("fanout", json!({ "x-delayed-exchange": true })).await?;
    client.bind(&last, &exchange, "", NONE).await?;
    for number in 1..=1000 {
        client.publish(&exchange, "", "a", with_headers(json!({ "x-delay": number * 86_400 }))).await?;
    }
    skip_a_day(&broker, &client, &last, 1000).await
}

fn resident_bytes() -> Result<u64> {
    let pid = sysinfo::get_current_pid().map_err(anyhow::Error::msg)?;
    let mut system = System::new()?;
    system.refresh_processes(ProcessesToUpdate::Some(&[pid]), false);
    Ok(system.process(pid).context("this process is running")?.memory())
}

/// In megabytes, with the clients' own memory counted too.
async fn memory_of_each() -> Result<f64> {
    let before = resident_bytes()?;
    let mut running = Vec::new();
    for _ in 0..AT_ONCE {
        let (broker, client, queue) = frozen_broker().await?;
        client.put(&queue, "a").await?;
        running.push((broker, client));
    }
    Ok((resident_bytes()? - before) as f64 / AT_ONCE as f64 / 1e6)
}
