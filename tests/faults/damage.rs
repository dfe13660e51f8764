//! Flipped bits and files cut short.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use rustix::process::Signal;

use crate::rig::*;

const COUNT: u64 = 1200;
const SIZE: usize = 60;
const ADVICE: &str = "restore it from a backup";

/// A broker whose queues `orders` and `other` each held the numbered messages when `signal` stopped it:
/// in the journal after `KILL`, and otherwise in the tables.
async fn stopped_with_messages(signal: Signal) -> Result<Process> {
    let mut broker = Process::start(&[]).await?;
    let fill = async |broker: &Process| {
        let client = broker.client().await?;
        let mut pipe = Pipe::confirming(&broker.url()).await?;
        for (queue, size) in [("other", SIZE + 1), ("orders", SIZE)] {
            declare(&client, queue, NONE).await?;
            for start in (0..COUNT).step_by(200) {
                pipe.fill(queue, &[PERSISTENT], start..start + 200, size).await?;
            }
        }
        Ok(())
    };
    if signal == Signal::KILL {
        kill_unfolded(&mut broker, fill).await?;
    } else {
        fill(&broker).await?;
        broker.stop(signal).await?;
    }
    Ok(broker)
}

/// Flips a bit in each stored copy of a message, and returns the bytes around it as they then are.
fn flip_message(broker: &Process, number: u64) -> Result<Vec<u8>> {
    let mut files = files(&broker.data_dir())?;
    let mut label = body(number, SIZE)[..20].to_vec();
    for bytes in files.values_mut() {
        let copies: Vec<_> = memchr::memmem::find_iter(bytes, &label).collect();
        copies.into_iter().for_each(|at| bytes[at + 15] ^= 1);
    }
    label[15] ^= 1;
    replace_data(broker, &files).map(|()| label)
}

fn is_set_aside(broker: &Process, bytes: &[u8]) -> Result<bool> {
    let kept = fs::read_dir(broker.data_dir().join("damaged"))?.map(|file| fs::read(file?.path()));
    Ok(kept.collect::<Result<Vec<_>, _>>()?.iter().any(|kept| memchr::memmem::find(kept, bytes).is_some()))
}

#[tokio::test]
async fn a_damaged_message_is_named_and_set_aside_and_the_rest_is_served() -> TestResult {
    let mut random = seeded();
    for signal in [Signal::TERM, Signal::KILL].repeat(sized(1, 10)) {
        let mut broker = stopped_with_messages(signal).await?;
        let number = random.u64(..COUNT);
        run(&mut tool("check", &broker.data_dir()))?;
        let flipped = flip_message(&broker, number)?;
        let (sound, report) = outcome(&mut tool("check", &broker.data_dir()))?;
        assert!(!sound && report.contains("queue \"orders\"") && !report.contains("\"other\""), "{report}");

        broker.resume().await?;
        let served = Pipe::contents(&broker.url(), "orders").await?;
        let range = broker.logged("queue=\"orders\" range=\"").await?;
        let (first, last) = range.split('"').next().and_then(|range| range.split_once('-')).context("no range")?;
        let lost = first.parse()?..=last.parse()?;
        assert!(lost.contains(&number) && lost.clone().count() <= 256, "{lost:?}");
        assert!(served.into_iter().eq((0..COUNT).filter(|number| !lost.contains(number))));
        assert!(Pipe::contents(&broker.url(), "other").await?.into_iter().eq(0..COUNT));
        assert!(is_set_aside(&broker, &flipped)?);
        let metrics = http(&broker, "/metrics/per-object", None).await?;
        assert!(metrics.contains(&format!("queue=\"orders\",range=\"{first}-{last}\"")), "{metrics}");

        broker.stop(Signal::TERM).await?;
        run(&mut tool("check", &broker.data_dir()))?;
    }
    Ok(())
}

#[tokio::test]
async fn a_backup_of_damaged_messages_names_them_and_fails() -> TestResult {
    let mut broker = stopped_with_messages(Signal::TERM).await?;
    flip_message(&broker, COUNT - 1)?;
    broker.resume().await?;
    let (succeeded, text) = outcome(control(&broker).arg("backup").arg(broker.directory().join("backup")))?;
    assert!(!succeeded && text.contains("queue \"orders\" in vhost \"/\": messages "), "{text}");
    Ok(())
}

#[tokio::test]
async fn a_damaged_half_message_is_named_and_set_aside() -> TestResult {
    let mut broker = Process::start(&[]).await?;
    let client = broker.client().await?;
    let mut pipe = Pipe::confirming(&broker.url()).await?;
    let exchange = client.exchange("fanout", json!({ "x-transaction-check-queue": "checks" })).await?;
    let queue = client.bound(&exchange, "").await?;
    let say =
        |verb, id: u64| encode(&with_headers(json!({ "x-transaction": verb, "x-transaction-id": id.to_string() })));
    (0..3).for_each(|id| pipe.publish(&exchange, "", &say("prepare", id), id, SIZE));
    pipe.all_confirmed().await?;
    broker.stop(Signal::TERM).await?;
    let flipped = flip_message(&broker, 1)?;

    broker.resume().await?;
    let mut pipe = Pipe::confirming(&broker.url()).await?;
    (0..3).for_each(|id| pipe.publish(&exchange, "", &say("commit", id), 9, SIZE));
    pipe.all_confirmed().await?;
    assert_eq!(Pipe::contents(&broker.url(), &queue).await?, [0, 2]);
    broker.logged(&format!("exchange=\"{exchange}\" range=")).await?;
    assert!(is_set_aside(&broker, &flipped)?);
    Ok(())
}

/// Starts the broker on `files`. It has to serve everything, or say what it lost, or refuse with advice.
/// Returns whether it served everything.
async fn is_harmless(broker: &mut Process, files: &BTreeMap<PathBuf, Vec<u8>>) -> Result<bool> {
    replace_data(broker, files)?;
    let (passed_check, report) = outcome(&mut tool("check", &broker.data_dir()))?;
    broker.launch()?;
    if broker.ready().await.is_err() {
        assert_eq!(broker.exit().await?.code(), Some(1), "{}", broker.log());
        assert!(broker.log().contains(ADVICE) && !passed_check, "{}\n{report}", broker.log());
        return Ok(false);
    }
    let mut whole = true;
    for queue in ["orders", "other"] {
        let served =
            Pipe::contents(&broker.url(), queue).await.with_context(|| format!("{}\n{report}", broker.log()))?;
        assert!(served.is_sorted_by(|one, next| one < next));
        if served.len() as u64 != COUNT {
            broker.logged(&format!("queue=\"{queue}\" range=")).await?;
            assert!(!passed_check, "{report}");
            whole = false;
        }
    }
    broker.stop(Signal::KILL).await?;
    Ok(whole)
}

#[tokio::test]
async fn a_bit_flipped_anywhere_is_never_delivered_and_never_passed_over() -> TestResult {
    let mut random = seeded();
    let mut broker = stopped_with_messages(Signal::TERM).await?;
    // Compacting leaves no dead pages to waste a flip on.
    run(&mut tool("compact", &broker.data_dir()))?;
    let sound = files(&broker.data_dir())?;
    let tables = PathBuf::from("tables.mdb");
    let mut harmful = 0;
    // Keys, lists and LMDB's own structure lie among the bytes that are neither text nor empty space.
    let is_structure =
        |around: &[u8]| around.iter().any(|byte| *byte != 0) && !around.iter().any(|byte| b"<>/".contains(byte));
    let targets: Vec<_> = sound[&tables].windows(24).enumerate().filter(|(_, around)| is_structure(around)).collect();
    for _ in 0..sized(30, 1000) {
        let mut files = sound.clone();
        let at = targets[random.usize(..targets.len())].0 + 12;
        let bit = random.u8(..8);
        files.get_mut(&tables).context("no tables")?[at] ^= 1 << bit;
        let harmless = is_harmless(&mut broker, &files).await.with_context(|| format!("bit {bit} of byte {at}"))?;
        harmful += u32::from(!harmless);
    }
    assert!(harmful > 0, "no flip hit anything");
    Ok(())
}

#[tokio::test]
async fn a_file_that_is_cut_short_or_missing_is_refused_with_advice() -> TestResult {
    let mut random = seeded();
    for (signal, name) in [(Signal::TERM, "tables.mdb"), (Signal::KILL, "journal.0")] {
        let mut broker = stopped_with_messages(signal).await?;
        let sound = files(&broker.data_dir())?;
        let name = PathBuf::from(name);
        let length = sound[&name].len();
        for keep in [0, 100, 8192].into_iter().chain((0..sized(4, 100)).map(|_| random.usize(..length))) {
            let mut files = sound.clone();
            files.get_mut(&name).context("no file")?.truncate(keep);
            let harmless = is_harmless(&mut broker, &files).await.with_context(|| format!("{name:?} cut at {keep}"))?;
            assert!(!harmless || keep > 8192);
        }
        let mut files = sound.clone();
        files.remove(&name);
        assert!(!is_harmless(&mut broker, &files).await?);
    }
    Ok(())
}

#[tokio::test]
async fn a_file_cut_short_under_a_running_broker_stops_it_with_advice() -> TestResult {
    let mut broker = stopped_with_messages(Signal::TERM).await?;
    broker.resume().await?;
    fs::File::options().write(true).open(broker.data_dir().join("tables.mdb"))?.set_len(8192)?;
    assert!(Pipe::contents(&broker.url(), "orders").await.is_err());
    assert_eq!(broker.exit().await?.code(), Some(1));
    broker.logged("leveret check").await.map(drop)
}
