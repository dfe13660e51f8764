//! The data directory's format, and its lock.

use std::fs;

use rustix::process::Signal;

use crate::rig::*;

#[tokio::test]
async fn a_newer_format_is_refused_and_left_untouched() -> TestResult {
    let mut broker = Process::start(&[]).await?;
    broker.client().await?.sync().await?;
    broker.stop(Signal::KILL).await?;
    fs::write(broker.data_dir().join("FORMAT"), "2\n")?;
    let before = files(&broker.data_dir())?;
    replace_data(&broker, &before)?;

    broker.launch()?;
    broker.logged("it has format 2, and this Leveret reads only up to 1: run a newer Leveret").await?;
    assert_eq!(broker.exit().await?.code(), Some(1));
    for name in ["check", "compact"] {
        let (succeeded, text) = outcome(&mut tool(name, &broker.data_dir()))?;
        assert!(!succeeded && text.contains("run a newer Leveret"), "{text}");
    }
    assert!(files(&broker.data_dir())? == before && fs::read_dir(broker.data_dir())?.count() == before.len());
    Ok(())
}

#[tokio::test]
async fn a_second_broker_is_refused_and_touches_nothing() -> TestResult {
    let broker = Process::start(&[("memory_budget", "256KiB")]).await?;
    declare(&broker.client().await?, "orders", NONE).await?;
    Pipe::confirming(&broker.url()).await?.fill("orders", &[PERSISTENT, TRANSIENT], 0..1000, 8000).await?;
    broker.signal(Signal::STOP)?;
    let state = async || {
        let describe =
            |file: fs::DirEntry| Ok((file.file_name(), file.metadata()?.len(), file.metadata()?.modified()?));
        fs::read_dir(broker.data_dir())?.map(|file| describe(file?)).collect::<anyhow::Result<Vec<_>>>()
    };
    let is_still =
        |task: fs::DirEntry| fs::read_to_string(task.path().join("stat")).is_ok_and(|stat| stat.contains(") T "));
    eventually(true, async || Ok(fs::read_dir(format!("/proc/{}/task", broker.pid()))?.flatten().all(is_still)))
        .await?;
    let before = state().await?;

    let mut second = leveret();
    second.args(["--bind", "127.0.0.1", "--amqp-port", "0", "--http-port", "0", "--data-dir"]).arg(broker.data_dir());
    let (started, text) = outcome(&mut second)?;
    assert!(!started && text.contains("another broker is using it"), "{text}");
    assert_eq!(state().await?, before);
    broker.signal(Signal::CONT)?;
    Pipe::consuming(&broker.url(), "orders", 100).await?.expect(0..1000).await
}
