//! Backups of a broker that is under load.

use std::cell::Cell;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use fastrand::Rng;

use crate::rig::*;

const BACKLOG_SIZE: usize = 8000;

/// What the clients have been told, and have said, about the numbered messages.
#[derive(Default)]
struct Counts {
    confirmed: Cell<u64>,
    acknowledged: Cell<u64>,
}

struct Taken {
    directory: PathBuf,
    /// A queue that was declared just before it began.
    declared: String,
    confirmed_before: u64,
    acknowledged_after: u64,
}

async fn publish(url: &str, counts: &Counts, mut random: Rng) -> TestResult {
    let mut pipe = Pipe::confirming(url).await?;
    loop {
        (0..random.u8(1..20)).for_each(|_| pipe.publish("amq.fanout", "", PERSISTENT, pipe.published, 100));
        pipe.all_confirmed().await?;
        counts.confirmed.set(pipe.confirmed);
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}

async fn consume(url: &str, counts: &Counts) -> TestResult {
    let mut pipe = Pipe::consuming(url, "busy", 50).await?;
    loop {
        let last = pipe.receive().await?.pop().context("no delivery")?;
        counts.acknowledged.set(last.number + 1);
        pipe.ack(last.tag, true);
    }
}

/// Takes every second backup over TCP.
async fn take(broker: &Process, counts: &Counts, number: u32) -> Result<Taken> {
    let directory = broker.directory().join(format!("backups/{number}"));
    let start = counts.confirmed.get();
    eventually(true, async || Ok(counts.confirmed.get() > start)).await?;
    let mut command = if number.is_multiple_of(2) { control(broker) } else { leveretctl() };
    if !number.is_multiple_of(2) {
        command.args(["--url", &format!("http://{}", broker.listener("HTTP").await?)]);
    }
    command.arg("backup").arg(&directory);
    let declared = broker.client().await?.queue(NONE).await?;
    let confirmed_before = counts.confirmed.get();
    let said = tokio::task::spawn_blocking(move || run(&mut command)).await??;
    assert!(said.contains(" of about ") && said.contains(" is sound: "), "{said}");
    Ok(Taken { directory, declared, confirmed_before, acknowledged_after: counts.acknowledged.get() })
}

#[tokio::test]
async fn a_broker_started_on_a_backup_has_everything_confirmed_before_it_began() -> TestResult {
    let mut random = seeded();
    let broker = Process::start(&[]).await?;
    let client = broker.client().await?;
    let url = broker.url();
    let counts = Counts::default();
    let backlog = sized(500, 10_000);
    for queue in ["left", "right", "busy"] {
        declare(&client, queue, NONE).await?;
        client.bind(queue, "amq.fanout", "", NONE).await?;
    }
    declare(&client, "backlog", NONE).await?;
    Pipe::confirming(&url).await?.fill("backlog", &[PERSISTENT], 0..backlog, BACKLOG_SIZE).await?;

    let mut backups = Vec::new();
    let publishing = publish(&url, &counts, random.fork());
    let backing_up = async {
        for number in 0..sized(3, 12) {
            tokio::time::sleep(Duration::from_millis(random.u64(..300))).await;
            backups.push(take(&broker, &counts, number).await?);
        }
        TestResult::Ok(())
    };
    tokio::select! {
        ended = publishing => ended?,
        ended = consume(&url, &counts) => ended?,
        ended = backing_up => ended?,
    }

    for Taken { directory, declared, confirmed_before, acknowledged_after } in backups {
        let restored = start_on(&directory).await?;
        let url = restored.url();
        let client = restored.client().await?;
        let left = Pipe::contents(&url, "left").await?;
        let busy = Pipe::contents(&url, "busy").await?;
        let end = left.len() as u64;
        let start = (left.len() - busy.len()) as u64;
        assert!(end >= confirmed_before, "it has {end} of {confirmed_before} confirmed messages");
        assert!(left.iter().copied().eq(0..end) && left == Pipe::contents(&url, "right").await?);
        assert!(start <= acknowledged_after && busy.into_iter().eq(start..end), "it is not of one moment");
        assert!(client.has_queue(&declared).await?);
        assert!(client.get("backlog").await?.redelivered);
        client.disconnect().await?;
        Pipe::consuming(&url, "backlog", 200).await?.expect(0..backlog).await?;
    }
    Ok(())
}

#[tokio::test]
async fn the_answer_over_http_is_a_data_directory_by_itself() -> TestResult {
    let broker = Process::start(&[]).await?;
    let directory = tempfile::tempdir()?;
    let client = broker.client().await?;
    let queue = client.queue(NONE).await?;
    client.put(&queue, "abc").await?;
    let answer = reqwest::get(format!("http://guest:guest@{}/api/node/backup", broker.listener("HTTP").await?)).await?;
    fs::write(directory.path().join("tables.mdb"), answer.error_for_status()?.bytes().await?)?;

    let restored = start_on(directory.path()).await?;
    let messages = restored.client().await?.drain(&queue).await?;
    assert!(letters(&messages) == "abc" && messages.iter().all(|message| message.redelivered));
    Ok(())
}

#[tokio::test]
async fn a_directory_that_holds_something_is_refused_and_left_alone() -> TestResult {
    let broker = Process::start(&[]).await?;
    let directory = tempfile::tempdir()?;
    fs::write(directory.path().join("tables.mdb"), "precious")?;
    for (directory, cause) in [(directory.path(), "it is not empty"), (&broker.data_dir(), "is using it")] {
        let (succeeded, text) = outcome(control(&broker).arg("backup").arg(directory))?;
        assert!(!succeeded && text.contains(cause), "{text}");
    }
    assert_eq!(fs::read_to_string(directory.path().join("tables.mdb"))?, "precious");
    Ok(())
}

#[test]
fn an_answer_that_breaks_off_or_is_no_backup_leaves_nothing() -> TestResult {
    for (length, cause) in [(9000, "no whole answer"), (5, "cut short")] {
        let server = TcpListener::bind("127.0.0.1:0")?;
        let directory = tempfile::tempdir()?;
        let url = format!("http://{}", server.local_addr()?);
        std::thread::spawn(move || {
            let (socket, _) = server.accept()?;
            BufReader::new(&socket).lines().map_while(Result::ok).find(String::is_empty);
            write!(&socket, "HTTP/1.1 200 OK\r\nContent-Length: {length}\r\n\r\nbytes")
        });
        let (succeeded, text) = outcome(leveretctl().args(["--url", &url, "backup"]).arg(directory.path()))?;
        assert!(!succeeded && text.contains(cause), "{text}");
        assert_eq!(fs::read_dir(directory.path())?.count(), 0);
    }
    Ok(())
}
