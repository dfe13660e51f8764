//! Entries go to the followers without waiting for the answers to earlier ones.

use std::fs;

use anyhow::Result;
use futures::FutureExt;

use crate::rig::{Cluster, Node};
use crate::support::{NONE, TestResult, eventually, persistent, within};

fn has_in_journal(node: &Node, text: &str) -> Result<bool> {
    let [one, other] = ["journal.0", "journal.1"].map(|name| fs::read(node.process.data_dir().join(name)));
    Ok(memchr::memmem::find(&[one?, other?].concat(), text.as_bytes()).is_some())
}

#[tokio::test]
async fn followers_store_later_entries_while_their_answers_are_held_up_and_nothing_is_confirmed_early() -> TestResult {
    let cluster = Cluster::start(3, &[("cluster_election_timeout", "4s")]).await?;
    let [leader, followers @ ..] = cluster.roles::<3>().await?;
    let client = cluster[leader].client().await?;
    let queue = client.queue(NONE).await?;
    client.put(&queue, "ab").await?;
    client.purge(&queue).await?;

    cluster.network.cut_one_way(&followers, &[leader]);
    let bodies = ["the first in flight", "the second in flight", "the third in flight"];
    let mut confirms = Vec::new();
    for body in bodies {
        let publish =
            client.basic_publish("".into(), queue.as_str().into(), Default::default(), body.as_bytes(), persistent());
        confirms.push(publish.await?);
        for follower in followers {
            eventually(true, async || has_in_journal(&cluster[follower], body)).await?;
        }
    }
    assert!(confirms.iter_mut().all(|confirm| confirm.now_or_never().is_none()));

    cluster.network.heal();
    for confirm in confirms {
        assert!(within("a confirm", confirm).await??.is_ack());
    }
    assert_eq!(client.contents(&queue).await?, bodies.concat());
    Ok(())
}
