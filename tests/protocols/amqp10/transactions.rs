//! Local transactions.

use anyhow::Result;

use super::client::*;

struct Transaction {
    coordinator: u32,
    id: Item,
}

impl Transaction {
    async fn declare(client: &mut Amqp10) -> Result<Self> {
        let (coordinator, _) = client.attach("coordinator", outcome(0x30)).await?;
        let declared = client.transfer(coordinator, Null, &[described(VALUE, outcome(0x31))]).await?;
        Ok(Self { coordinator, id: declared.at(0).clone() })
    }

    fn state(&self, outcome: Item) -> Item {
        composite(0x34, items![self.id.clone(), outcome])
    }

    /// Returns the condition with which it is rejected, if it is.
    async fn discharge(&self, client: &mut Amqp10, fails: bool) -> Result<String> {
        let discharge = described(VALUE, composite(0x32, items![self.id.clone(), fails]));
        Ok(client.transfer(self.coordinator, Null, &[discharge]).await?.at(0).at(0).text().into())
    }
}

/// Takes `a` from the queue `in`, and sends `b` to `out`, in an open transaction.
async fn begin_move(rig: &Rig, out: &str) -> Result<(Amqp10, Transaction)> {
    let mut client = Amqp10::connect(rig).await?;
    client.put("in", "a").await?;
    let transaction = Transaction::declare(&mut client).await?;
    let (receiver, sender) = (client.receiver("in", 1).await?, client.sender(out).await?);
    let received = client.receive(receiver).await?;
    client.settle(&received, transaction.state(outcome(ACCEPTED))).await?;
    let state = client.transfer(sender, transaction.state(Null), &[data("b")]).await?;
    assert_eq!(state, transaction.state(outcome(ACCEPTED)));
    client.detach(receiver, true).await?;
    Ok((client, transaction))
}

async fn contents(rig: &Rig, out: &str) -> Result<[String; 2]> {
    let client = rig.client().await?;
    Ok([client.contents("in").await?, client.contents(out).await?])
}

#[tokio::test]
async fn a_commit_publishes_and_settles_and_nothing_shows_before_it() -> TestResult {
    let rig = Rig::start()?;
    let (mut client, transaction) = begin_move(&rig, "out").await?;
    assert_eq!(contents(&rig, "out").await?, ["", ""]);
    assert_eq!(transaction.discharge(&mut client, false).await?, "");
    client.send(CLOSE, vec![]).await?;
    client.expect(CLOSE).await?;
    assert_eq!(contents(&rig, "out").await?, ["", "b"]);
    Ok(())
}

#[tokio::test]
async fn a_rollback_returns_the_deliveries_and_ends_the_transaction() -> TestResult {
    let rig = Rig::start()?;
    let (mut client, transaction) = begin_move(&rig, "out").await?;
    assert_eq!(transaction.discharge(&mut client, true).await?, "");
    assert_eq!(transaction.discharge(&mut client, false).await?, "amqp:transaction:unknown-id");
    client.sync().await?;
    assert_eq!(contents(&rig, "out").await?, ["a", ""]);
    Ok(())
}

#[tokio::test]
async fn detaching_the_coordinator_rolls_its_transactions_back() -> TestResult {
    let rig = Rig::start()?;
    let (mut client, transaction) = begin_move(&rig, "out").await?;
    client.detach(transaction.coordinator, true).await?;
    assert_eq!(contents(&rig, "out").await?, ["a", ""]);
    Ok(())
}

#[tokio::test]
async fn a_commit_that_a_full_queue_refuses_is_rolled_back() -> TestResult {
    let rig = Rig::start()?;
    let other = rig.client().await?;
    let full = other.queue(json!({ "x-max-length": 1, "x-overflow": "reject-publish" })).await?;
    other.put(&full, "z").await?;
    let (mut client, transaction) = begin_move(&rig, &full).await?;
    assert_eq!(transaction.discharge(&mut client, false).await?, "amqp:transaction:rollback");
    client.sync().await?;
    assert_eq!(contents(&rig, &full).await?, ["a", "z"]);
    Ok(())
}

#[tokio::test]
async fn a_transaction_that_has_lost_a_message_cannot_commit() -> TestResult {
    let rig = Rig::start()?;
    let (mut client, transaction) = begin_move(&rig, "out").await?;
    let anonymous = client.sender(Null).await?;
    assert_eq!(client.transfer(anonymous, transaction.state(Null), &[data("c")]).await?.code(), REJECTED);
    assert_eq!(transaction.discharge(&mut client, false).await?, "amqp:transaction:rollback");
    Ok(())
}

#[tokio::test]
async fn a_transaction_that_sends_to_a_deleted_queue_cannot_commit() -> TestResult {
    let rig = Rig::start()?;
    let (mut client, transaction) = begin_move(&rig, "out").await?;
    let sender = client.sender("gone").await?;
    rig.api("DELETE", "queues/%2F/gone", json!(null)).await?;
    client.transfer(sender, transaction.state(Null), &[data("c")]).await?;
    assert_eq!(transaction.discharge(&mut client, false).await?, "amqp:transaction:rollback");
    assert_eq!(client.error(DETACH).await?, "amqp:resource-deleted");
    client.sync().await?;
    assert_eq!(contents(&rig, "out").await?, ["a", ""]);
    Ok(())
}

#[tokio::test]
async fn a_modified_outcome_annotates_its_message_only_if_it_is_committed() -> TestResult {
    let rig = Rig::start()?;
    let mut client = Amqp10::connect(&rig).await?;
    client.put("q", "a").await?;
    let receiver = client.receiver("q", 3).await?;
    let mut received = client.receive(receiver).await?;
    let modified = composite(MODIFIED, items![false, false, Item::Map(items![symbol("x-why"), "busy"])]);
    for (fails, annotation) in [(true, ""), (false, "busy")] {
        let transaction = Transaction::declare(&mut client).await?;
        client.settle(&received, transaction.state(modified.clone())).await?;
        transaction.discharge(&mut client, fails).await?;
        received = client.receive(receiver).await?;
        assert_eq!(received.section(ANNOTATIONS).get("x-why").text(), annotation);
    }
    Ok(())
}
