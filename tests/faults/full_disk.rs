//! A disk that is nearly full, one that is full, and writes that fail.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Resource, Signal};
use tempfile::TempDir;

use crate::rig::*;

const SIZE: usize = 8000;

/// A file system of 256 MiB.
struct SmallDisk {
    mounted: PathBuf,
    _directory: TempDir,
}

impl SmallDisk {
    fn mount(kind: &str) -> Result<Self> {
        let directory = tempfile::tempdir()?;
        let image = directory.path().join("image");
        let mounted = directory.path().join("disk");
        fs::create_dir(&mounted)?;
        if kind == "tmpfs" {
            run(Command::new("mount").args(["-t", "tmpfs", "-o", "size=256m", "none"]).arg(&mounted))?;
        } else {
            File::create(&image)?.set_len(256 * MIB)?;
            run(Command::new("mkfs.ext4").args(["-q", "-m", "0", "-b", "4096"]).arg(&image))?;
            run(Command::new("mount").args(["-o", "loop"]).arg(&image).arg(&mounted))?;
        }
        Ok(Self { mounted, _directory: directory })
    }

    async fn broker(&self) -> Result<Process> {
        let broker = Process::start_with(|command| {
            command.args(FREE_PORTS).arg("--data-dir");
            command.arg(self.mounted.join("data")).env("LEVERET_MEMORY_BUDGET", "8MiB");
        });
        let broker = broker.await?;
        declare(&broker.client().await?, "orders", NONE).await.map(|()| broker)
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        Command::new("umount").arg("--lazy").arg(&self.mounted).status().ok();
    }
}

/// Takes every byte that is free, as another program might.
fn use_up(path: &Path) -> Result<()> {
    let mut file = File::options().create(true).append(true).open(path)?;
    for size in [1 << 20, 4096] {
        while file.write_all(&vec![1; size]).is_ok() {}
    }
    Ok(())
}

/// Publishes until the broker says that it is blocked.
async fn publish_until_blocked(pipe: &mut Pipe, properties: &[u8]) -> TestResult {
    let most = pipe.published + 256 * MIB / SIZE as u64;
    while !pipe.blocked {
        ensure!(pipe.published < most, "the publisher was never blocked");
        // A batch fits in the socket's buffers, so it can be written even if it is not read.
        (0..8).for_each(|_| pipe.publish("", "orders", properties, pipe.published, SIZE));
        pipe.until(|pipe| pipe.blocked || pipe.confirmed == pipe.published).await?;
    }
    Ok(())
}

/// Waits for the publisher to be let go and confirmed.
async fn recovers(publisher: &mut Pipe) -> TestResult {
    let started = Instant::now();
    publisher.until(|pipe| !pipe.blocked && pipe.confirmed == pipe.published).await?;
    assert!(started.elapsed() < Duration::from_secs(sized(15, 3)), "{:?}", started.elapsed());
    Ok(())
}

#[tokio::test]
async fn below_the_limit_publishers_are_blocked_and_consumers_drain() -> TestResult {
    let mut broker = Process::start(&[]).await?;
    declare(&broker.client().await?, "orders", NONE).await?;
    Pipe::confirming(&broker.url()).await?.fill("orders", &[PERSISTENT], 0..500, SIZE).await?;
    broker.command().env("LEVERET_DISK_FREE_LIMIT", "1000PB");
    broker.restart(Signal::TERM).await?;

    let mut publisher = Pipe::confirming(&broker.url()).await?;
    publish_until_blocked(&mut publisher, PERSISTENT).await?;
    Pipe::consuming(&broker.url(), "orders", 100).await?.expect(0..500).await?;
    assert_eq!((publisher.confirmed, broker.client().await?.depth("orders").await?), (0, 0));
    Ok(())
}

#[tokio::test]
async fn a_write_that_fails_is_confirmed_only_after_a_retry_has_synced_it() -> TestResult {
    let mut broker = Process::start(&[]).await?;
    declare(&broker.client().await?, "orders", NONE).await?;
    let mut publisher = Pipe::confirming(&broker.url()).await?;
    publisher.fill("orders", &[PERSISTENT], 0..100, SIZE).await?;

    limit(&broker, Resource::Fsize, Some(0))?;
    publisher.publish("", "orders", PERSISTENT, 100, SIZE);
    publisher.flush().await?;
    Pipe::consuming(&broker.url(), "orders", 10).await?.expect(0..50).await?;
    broker.logged("part=Journal").await?;
    publish_until_blocked(&mut publisher, PERSISTENT).await?;
    assert_eq!(publisher.confirmed, 100);

    limit(&broker, Resource::Fsize, None)?;
    recovers(&mut publisher).await?;
    broker.crash().await?;
    assert!(Pipe::contents(&broker.url(), "orders").await?.into_iter().eq(50..publisher.published));
    Ok(())
}

#[tokio::test]
async fn a_log_that_cannot_be_written_does_not_stop_the_broker() -> TestResult {
    let mut broker = Process::start(&[]).await?;
    declare(&broker.client().await?, "orders", NONE).await?;
    let url = broker.url();
    let port = broker.address().port().to_string();
    broker.stop(Signal::TERM).await?;

    let mut command = leveret();
    command
        .args(["--bind", "127.0.0.1", "--http-port", "0", "--amqp-port", &port, "--data-dir"])
        .arg(broker.data_dir());
    let mut child = command.stderr(File::options().write(true).open("/dev/full")?).spawn()?;
    let served = async {
        eventually(true, async || Ok(Pipe::open(&url).await.is_ok())).await?;
        Pipe::confirming(&url).await?.fill("orders", &[PERSISTENT], 0..1, SIZE).await
    };
    let served = served.await;
    child.kill()?;
    child.wait()?;
    served
}

#[tokio::test]
#[ignore = "needs root, to mount a small disk"]
async fn a_backlog_that_fills_a_small_disk_drains_and_publishers_go_on() -> TestResult {
    for (kind, properties) in [("ext4", PERSISTENT), ("tmpfs", TRANSIENT)] {
        let disk = SmallDisk::mount(kind)?;
        let broker = disk.broker().await?;
        let mut publisher = Pipe::confirming(&broker.url()).await?;
        let mut drained = 0;
        for _ in 0..sized(1, 3) {
            let numbers = drained..drained + 120 * MIB / SIZE as u64;
            publisher.fill("orders", &[properties], numbers, SIZE).await.context("it was blocked too soon")?;
            publish_until_blocked(&mut publisher, properties).await?;
            Pipe::consuming(&broker.url(), "orders", 200).await?.expect(drained..publisher.published).await?;
            drained = publisher.published;
            recovers(&mut publisher).await?;
            // The alarm may lift before the last of the backlog has left the file.
            eventually(false, async || Ok(listed(&broker, "nodes").await?[0]["disk_free_alarm"] == true)).await?;
        }
        assert!(!broker.log().contains("ERROR"), "{}", broker.log());
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs root, to mount a small disk"]
async fn on_a_disk_with_no_room_at_all_it_stays_up_restarts_and_drains() -> TestResult {
    for kind in ["ext4", "tmpfs"] {
        let disk = SmallDisk::mount(kind)?;
        let mut broker = disk.broker().await?;
        let filler = disk.mounted.join("filler");
        let mut publisher = Pipe::confirming(&broker.url()).await?;
        publisher.fill("orders", &[PERSISTENT], 0..3000, SIZE).await?;
        // Paused, so that the filler cannot take the reserve too.
        broker.signal(Signal::STOP)?;
        use_up(&filler)?;
        broker.signal(Signal::CONT)?;
        publish_until_blocked(&mut publisher, PERSISTENT).await?;
        Pipe::consuming(&broker.url(), "orders", 200).await?.expect(0..1000).await?;

        // A reply to a durable declaration shows that the acks before it are synced.
        declare(&broker.client().await?, "synced", NONE).await?;
        broker.crash().await?;
        Pipe::consuming(&broker.url(), "orders", 200).await?.expect(1000..publisher.confirmed).await?;
        broker.client().await?.purge("orders").await?;

        use_up(&filler)?;
        let mut publisher = Pipe::confirming(&broker.url()).await?;
        publish_until_blocked(&mut publisher, PERSISTENT).await?;
        fs::remove_file(filler)?;
        recovers(&mut publisher).await?;
        broker.crash().await?;
        Pipe::consuming(&broker.url(), "orders", 200).await?.expect(0..publisher.published).await?;
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs root, to mount a small disk"]
async fn an_alarm_ends_although_a_few_transient_messages_remain_in_scratch() -> TestResult {
    // Scratch is copied at once for the first, and only because of the alarm for the second.
    for left in [3 * MIB / SIZE as u64, 16 * MIB / SIZE as u64] {
        let disk = SmallDisk::mount("tmpfs")?;
        let broker = disk.broker().await?;
        declare(&broker.client().await?, "left", json!({ "x-queue-mode": "lazy" })).await?;
        Pipe::confirming(&broker.url()).await?.fill("left", &[TRANSIENT], 0..left, SIZE).await?;
        let mut publisher = Pipe::confirming(&broker.url()).await?;
        publish_until_blocked(&mut publisher, TRANSIENT).await?;
        Pipe::consuming(&broker.url(), "orders", 200).await?.expect(0..publisher.published).await?;
        recovers(&mut publisher).await?;

        // The space is there for the tables too.
        publisher.fill("orders", &[PERSISTENT], 0..100 * MIB / SIZE as u64, SIZE).await?;
        assert!(disk.mounted.join("data/scratch.mdb").exists());
        Pipe::consuming(&broker.url(), "left", 200).await?.expect(0..left).await?;
    }
    Ok(())
}
