//! What a power cut would leave, judged from the broker's system calls.
//!
//! An answer may leave only once its request has been written to a file of the journal, and that file has been synced.

use std::collections::{HashMap, HashSet};
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use futures::future::try_join_all;
use rustix::process::Signal;

use crate::method;
use crate::rig::*;

const CLIENTS: u64 = 4;
const O_DSYNC: u32 = 0o10000;

/// The numbers of the message bodies and names in a system call's data.
fn labels(line: &str) -> impl Iterator<Item = u64> {
    line.split('<').filter_map(|rest| rest.split_once("/0000020>")?.0.parse().ok())
}

/// The descriptors whose writes return only once they are on the disk.
fn synchronous_descriptors(broker: &Process) -> Result<HashSet<String>> {
    let mut found = HashSet::new();
    for entry in std::fs::read_dir(format!("/proc/{}/fdinfo", broker.pid()))? {
        let entry = entry?;
        let info = std::fs::read_to_string(entry.path()).unwrap_or_default();
        let flags = info.lines().find_map(|line| u32::from_str_radix(line.strip_prefix("flags:")?.trim(), 8).ok());
        found.extend(flags.filter(|flags| flags & O_DSYNC != 0).and(entry.file_name().into_string().ok()));
    }
    Ok(found)
}

/// Returns how many answers it checked.
fn check_trace(trace: &str) -> Result<u64> {
    let mut written = HashMap::<_, Vec<_>>::new();
    let mut durable = HashSet::new();
    let mut begun = HashMap::new();
    let mut asked = HashMap::new();
    let mut answers = 0;
    for line in trace.lines() {
        // A call that another thread's interrupts has one line for its beginning and one for its end.
        let (thread, text) = line.split_once(' ').map(|(thread, text)| (thread, text.trim())).context("a bad line")?;
        let begins = !text.starts_with("<...");
        let ends = !text.ends_with("<unfinished ...>");
        let call = if begins { text } else { begun.remove(thread).unwrap_or_default() };
        if !ends {
            begun.insert(thread, text);
        }
        let Some((name, (_, file))) = call.split_once('(').and_then(|(name, rest)| Some((name, rest.split_once('<')?)))
        else {
            continue;
        };
        let file = file.split_once('>').map_or(file, |(file, _)| file);
        let succeeded = ends && text.rsplit_once(" = ").is_some_and(|(_, result)| !result.starts_with(['-', '?']));
        match (name, file.starts_with("socket:"), file.contains("/journal.") && succeeded) {
            ("recvfrom" | "read", true, _) if ends => asked.extend(labels(text).map(|label| (file, label))),
            ("sendto" | "write" | "writev", true, _) if begins => {
                if let Some(label) = asked.remove(file) {
                    assert!(durable.contains(&label), "request {label} was answered before it was synced: {line}");
                    answers += 1;
                }
            }
            ("fdatasync" | "fsync", _, true) => durable.extend(written.remove(file).unwrap_or_default()),
            (_, _, true) => written.entry(file).or_default().extend(labels(call)),
            _ => {}
        }
    }
    Ok(answers)
}

/// Makes durable changes one at a time, each with a label of its own.
async fn make_changes(url: &str, client: u64, count: u64) -> TestResult {
    let mut confirming = Pipe::confirming(url).await?;
    let mut transacting = Pipe::open(url).await?;
    transacting.call(&method!(1, Tx tx::Select {})).await?;
    for number in client * count..(client + 1) * count {
        let label = String::from_utf8(body(number, 20))?;
        let name = || label.as_str().into();
        match number % 5 {
            0 => confirming.fill("classic", &[PERSISTENT], number..number + 1, 20).await?,
            1 => confirming.fill("quorum", &[TRANSIENT], number..number + 1, 20).await?,
            2 => {
                transacting.publish("", "classic", PERSISTENT, number, 20);
                transacting.call(&method!(1, Tx tx::Commit {})).await?;
            }
            3 => confirming.call(&method!(1, Queue queue::Declare { queue: name(), durable: true })).await?,
            _ => {
                let kind = "direct".into();
                confirming
                    .call(&method!(1, Exchange exchange::Declare { exchange: name(), kind: kind, durable: true }))
                    .await?;
            }
        }
    }
    Ok(())
}

/// The journal lets go of what has been folded, so the tables have to be synced too. LMDB writes a commit's pages, syncs
/// them, and then writes its header through a descriptor that syncs each write.
fn check_tables(trace: &str, synchronous: &HashSet<String>) {
    let calls = trace.lines().filter_map(|line| {
        let (start, rest) = line.split_once('<').filter(|(_, rest)| rest.split('>').next().is_some_and(is_tables))?;
        let (name, descriptor) = start.rsplit_once('(')?;
        Some((name.ends_with("sync"), synchronous.contains(descriptor), labels(rest).count()))
    });
    let mut written = 0;
    let mut synced = 0;
    let mut durable = 0;
    for call in calls {
        match call {
            (true, ..) => synced += std::mem::take(&mut written),
            (_, true, _) => durable += std::mem::take(&mut synced),
            (.., count) => written += count,
        }
    }
    assert!(durable > 0 && written + synced == 0, "{} labels in the tables were not synced", written + synced);
}

fn is_tables(path: &str) -> bool {
    path.ends_with("tables.mdb")
}

#[tokio::test]
#[ignore = "needs strace, and the right to trace"]
async fn no_confirm_or_answer_is_sent_before_its_commit_is_synced() -> TestResult {
    let mut broker = Process::start(&[]).await?;
    let client = broker.client().await?;
    let url = broker.url();
    let count = sized(50, 1000);
    declare(&client, "classic", NONE).await?;
    declare(&client, "quorum", json!({ "x-queue-type": "quorum" })).await?;
    let trace = broker.directory().join("trace");
    let synchronous = synchronous_descriptors(&broker)?;

    // Slow syncs give an early answer every chance to show.
    let mut strace = Command::new("strace")
        .args(["-f", "-y", "-s", "8192", "-p", &broker.pid().to_string(), "-o"])
        .arg(&trace)
        .args(["-e", "trace=read,recvfrom,write,writev,sendto,pwrite64,pwritev,fsync,fdatasync"])
        .args(["-e", "inject=fdatasync:delay_enter=2000"])
        .stderr(Stdio::piped())
        .spawn()
        .context("cannot run strace")?;
    let mut said = BufReader::new(strace.stderr.take().context("no pipe")?).lines();
    let first = said.next().context("strace said nothing")??;
    assert!(first.contains("attached"), "{first}");

    try_join_all((0..CLIENTS).map(|client| make_changes(&url, client, count))).await?;
    broker.stop(Signal::TERM).await?;
    strace.wait()?;
    let trace = std::fs::read_to_string(trace)?;
    assert_eq!(check_trace(&trace)?, CLIENTS * count);
    check_tables(&trace, &synchronous);
    Ok(())
}
