//! Backing up, checking and compacting a member's data directory.

use std::path::Path;

use rustix::process::Signal;

use crate::rig::{Cluster, STEADY};
use crate::support::{NONE, Process, TestResult, leveret, persistent};
use crate::tool::{Ctl, Run};

fn run(tool: &str, directory: &Path) -> String {
    Run::of(leveret().arg("--data-dir").arg(directory), tool, "").ok()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_member_is_checked_and_compacted_and_then_leads_with_everything() -> TestResult {
    let mut cluster = Cluster::start(3, &[STEADY]).await?;
    let [leader, member, _] = cluster.roles().await?;
    let client = cluster[leader].client().await?;
    let queue = client.queue(NONE).await?;
    for (round, signal) in [(0, Signal::KILL), (1, Signal::TERM)] {
        client.fill(&queue, 100 * round..100 * (round + 1), persistent()).await?;
        cluster.stop(member, signal).await?;
        for (tool, said) in [("check", "is sound"), ("compact", "went from"), ("check", "is sound")] {
            assert!(run(tool, &cluster[member].process.data_dir()).contains(said));
        }
        cluster.revive(member).await?;
        cluster.caught_up(member).await?;
    }
    cluster[member].process.script(&format!("transfer_leadership {}", cluster[member].name));
    assert_eq!(cluster[member].client().await?.numbers(&queue, 200, NONE).await?, Vec::from_iter(0..200));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backup_through_a_follower_starts_alone_or_founds_a_new_cluster() -> TestResult {
    let cluster = Cluster::start(2, &[STEADY]).await?;
    let [_, follower] = cluster.roles().await?;
    let client = cluster[follower].client().await?;
    let queue = client.queue(NONE).await?;
    client.put(&queue, "abc").await?;

    let mut alone = Process::start(&[]).await?;
    let mut second = Cluster::default();
    second.add(&[STEADY]).await?;
    for process in [&mut alone, &mut second.nodes[0].process] {
        process.stop(Signal::KILL).await?;
        std::fs::remove_dir_all(process.data_dir())?;
        cluster[follower].process.script(&format!("backup `{}`", process.data_dir().display()));
    }
    assert_eq!(alone.resume().await?.contents(&queue).await?, "abc");
    second.revive(0).await?;
    second.add(&[STEADY]).await?;
    second[1].join(&second[0]).await?;
    second[1].process.script("transfer_leadership n1");
    assert_eq!(second[1].client().await?.contents(&queue).await?, "abc");
    Ok(())
}
