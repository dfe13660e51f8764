//! Message ids of every type as deduplication keys.

use super::client::*;

#[tokio::test]
async fn a_repeated_message_id_is_dropped_whatever_its_type() -> TestResult {
    let rig = Rig::start()?;
    let other = rig.client().await?;
    let queue = other.queue(json!({ "x-message-deduplication": true, "x-deduplicate-by": "message-id" })).await?;
    let mut client = Amqp10::connect(&rig).await?;
    let link = client.sender(&*queue).await?;
    let ids = [Item::Ulong(7), Item::Binary(vec![0, 255]), Item::Binary(vec![0, 254]), "i".repeat(300).as_str().into()];
    for id in ids.iter().chain(&ids) {
        client.publish(link, &[sparse(PROPERTIES, [(0, id.clone())]), data("a")]).await?;
    }
    assert_eq!(other.depth(&queue).await?, 4);
    Ok(())
}
