//! Both ends of some busy links are killed again and again.

use std::collections::BTreeSet;

use anyhow::Result;
use rustix::process::Signal;

use crate::rig::*;
use crate::support::*;

const KILLS_OF_EACH_END: u32 = 100;
const PER_ROUND: u32 = 30;
/// The queues at the destination. The shovels take from queues of the same names.
const QUEUES: [&str; 3] = ["pushed", "pulled", "federated"];

/// Whether each link has moved something since its broker started.
async fn are_busy(sites: &[Site; 2]) -> Result<bool> {
    let lists = [(&sites[0], "shovels"), (&sites[1], "shovels"), (&sites[1], "federation-links")];
    for (site, list) in lists {
        let link = &site.api.get(list).await?[0];
        if link["forwarded"] == 0 || (link["state"] != "running" && link["status"] != "running") {
            return Ok(false);
        }
    }
    Ok(true)
}

#[tokio::test(flavor = "multi_thread")]
async fn killing_either_end_100_times_under_load_loses_nothing() -> TestResult {
    let mut sites = [Site::leveret().await?, Site::leveret().await?];
    let [source, destination] = &sites;
    let (from, to) = (source.client().await?, destination.client().await?);
    let keys = |queue: &str, from: String, to: String| json!({ "src-uri": from, "src-queue": queue, "dest-uri": to, "dest-queue": queue, "src-prefetch-count": 5, "reconnect-delay": 0.01 });
    for queue in QUEUES {
        from.named_queue(queue, NONE).await?;
        to.named_queue(queue, NONE).await?;
    }
    source.set("shovel", "s", keys("pushed", "amqp:///site".into(), destination.uri())).await?;
    destination.set("shovel", "s", keys("pulled", source.uri(), "amqp:///site".into())).await?;
    to.named_exchange("news", "fanout").await?;
    to.bind("federated", "news", "", NONE).await?;
    destination.federate("news", source, json!({ "prefetch-count": 5, "reconnect-delay": 0.01 })).await?;
    source.await_keys("news", &[""]).await?;

    let mut random = fastrand::Rng::with_seed(17);
    let mut order: Vec<_> = (0..2 * KILLS_OF_EACH_END as usize).map(|kill| kill % 2).collect();
    random.shuffle(&mut order);
    let mut published = 0;
    for victim in order {
        let publisher = sites[0].client().await?;
        let mut publish = async || {
            let numbers = published..published + PER_ROUND;
            published = numbers.end;
            let [pushed, pulled] =
                ["pushed", "pulled"].map(|queue| publisher.fill(queue, numbers.clone(), persistent()));
            let federated = publisher.fill_through("news", "", numbers.clone(), persistent());
            tokio::try_join!(pushed, pulled, federated)
        };
        within("the links to be busy", async {
            while !are_busy(&sites).await? {
                publish().await?;
            }
            publish().await
        })
        .await??;
        sites[victim].restart(Signal::KILL).await?;
    }

    let to = sites[1].client().await?.with_prefetch(500).await?;
    for queue in QUEUES {
        let mut missing: BTreeSet<_> = (0..published).collect();
        let mut inbox = to.consume(queue, NONE).await?;
        while !missing.is_empty() {
            let message = inbox
                .next()
                .await
                .map_err(|error| error.context(format!("{queue} lacks {} messages", missing.len())))?;
            missing.remove(&number_of(&message));
            message.ack(Default::default()).await?;
        }
    }
    Ok(())
}
