//! The annotations of the `modified` outcome.

use super::client::*;
use crate::support::{NONE, eventually};

/// Takes the next message of `queue` on a new connection, and gives it back with `annotations`.
async fn modify(rig: &Rig, queue: &str, is_undeliverable: bool, annotations: &[(&str, &str)]) -> anyhow::Result<Item> {
    let mut client = Amqp10::connect(rig).await?;
    let link = client.receiver(queue, 1).await?;
    let received = client.receive(link).await?;
    let annotations = annotations.iter().flat_map(|(name, text)| items![symbol(name), *text]).collect();
    client.settle(&received, composite(MODIFIED, items![true, is_undeliverable, Item::Map(annotations)])).await?;
    client.detach(link, true).await?;
    rig.broker.idle().await?;
    Ok(received.section(ANNOTATIONS))
}

#[tokio::test]
async fn annotations_accumulate_across_crashes_and_reach_the_dead_letter() -> TestResult {
    let rig = Rig::start()?;
    for kind in ["classic", "quorum"] {
        let client = rig.client().await?;
        let dead = client.queue(NONE).await?;
        let arguments =
            json!({ "x-queue-type": kind, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": dead });
        let queue = client.queue(arguments).await?;
        let mut sender = Amqp10::connect(&rig).await?;
        let link = sender.sender(&*queue).await?;
        sender.publish(link, &[composite(HEADER, items![true]), data("a")]).await?;

        modify(&rig, &queue, false, &[("x-first", "1"), ("x-latest", "1")]).await?;
        rig.broker.crash().await?;
        modify(&rig, &queue, false, &[("x-latest", "2")]).await?;
        rig.broker.crash().await?;
        modify(&rig, &queue, false, &[]).await?;
        modify(&rig, &queue, true, &[("x-last", "3")]).await?;

        let client = rig.client().await?;
        eventually(1, async || client.depth(&dead).await).await?;
        let annotations = modify(&rig, &dead, true, &[]).await?;
        assert_eq!(
            ["x-first", "x-latest", "x-last"].map(|name| annotations.get(name).text()),
            ["1", "2", "3"],
            "{kind}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn an_annotation_cannot_move_a_message_to_another_group() -> TestResult {
    let rig = Rig::start()?;
    let queue = rig.client().await?.queue(json!({ "x-message-groups": true, "x-group-header": "x-account" })).await?;
    let mut sender = Amqp10::connect(&rig).await?;
    let link = sender.sender(&*queue).await?;
    sender.publish(link, &[described(ANNOTATIONS, Item::Map(items![symbol("x-account"), "mine"])), data("a")]).await?;
    modify(&rig, &queue, false, &[("x-account", "other"), ("x-note", "kept")]).await?;
    let annotations = modify(&rig, &queue, true, &[]).await?;
    assert_eq!(["x-account", "x-note"].map(|name| annotations.get(name).text()), ["mine", "kept"]);
    Ok(())
}
