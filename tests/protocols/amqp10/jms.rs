//! What JMS clients ask for, in the frames that Qpid JMS sends.

use std::time::Duration;

use anyhow::Result;

use super::client::*;

const SELECTOR: u64 = 0x468c_0000_0004;
const NO_LOCAL: u64 = 0x468c_0000_0003;

fn durable_source(topic: &str, filters: Vec<Item>) -> Item {
    let fields =
        [(0, topic.into()), (1, 2.into()), (2, symbol("never")), (7, Item::Map(filters)), (10, symbol("topic"))];
    sparse(SOURCE, fields)
}

async fn announce(client: &mut Amqp10, topic: &str, letters: &str) -> TestResult {
    let (link, _) = client.attach("producer", sparse(TARGET, [(0, topic.into()), (6, symbol("topic"))])).await?;
    for letter in letters.split_inclusive(|_| true) {
        let properties = described(APPLICATION_PROPERTIES, Item::Map(items!["letter", letter]));
        assert_eq!(client.publish(link, &[properties, data(letter)]).await?, ACCEPTED);
    }
    Ok(())
}

/// Attaches the durable subscription, takes what it has, and detaches it.
async fn visit(client: &mut Amqp10, source: Item) -> Result<String> {
    let (link, _) = client.attach("subscription", source).await?;
    let bodies = client.rest_of(link).await?;
    client.detach(link, false).await.map(|_| bodies)
}

#[tokio::test]
async fn a_durable_subscription_collects_until_its_topic_changes_or_it_is_closed() -> TestResult {
    let rig = Rig::start()?;
    let client = &mut Amqp10::connect(&rig).await?;
    announce(client, "prices", "a").await?;
    assert_eq!(visit(client, durable_source("prices", vec![])).await?, "");
    announce(client, "prices", "b").await?;
    assert_eq!(visit(client, durable_source("prices", vec![])).await?, "b");
    announce(client, "prices", "c").await?;
    assert_eq!(visit(client, durable_source("news", vec![])).await?, "");

    let (link, _) = client.attach("subscription", Null).await?;
    assert_condition(client.attach("subscription", durable_source("news", vec![])).await, "amqp:resource-locked");
    assert_eq!(client.detach(link, true).await?, "");
    assert_condition(client.attach("subscription", Null).await, "amqp:not-found");
    Ok(())
}

#[tokio::test]
async fn a_subscription_gets_what_its_selector_accepts_and_with_no_local_none_of_its_own() -> TestResult {
    let rig = Rig::start()?;
    let client = &mut Amqp10::connect(&rig).await?;
    let selector = |text: &str| items![symbol("jms-selector"), described(SELECTOR, text.into())];
    let filters = [selector("letter = 'a' OR letter = 'c'"), items![symbol("no-local"), outcome(NO_LOCAL)]].concat();
    visit(client, durable_source("prices", filters.clone())).await?;
    announce(client, "prices", "a").await?;
    let mut other = Amqp10::open(&rig, items!["other"]).await?;
    other.begin(0, 100).await?;
    announce(&mut other, "prices", "bc").await?;
    assert_eq!(visit(client, durable_source("prices", filters)).await?, "c");
    assert_condition(visit(client, durable_source("prices", selector("1 = 1) OR (1 = 1"))).await, "amqp:invalid-field");
    Ok(())
}

#[tokio::test]
async fn a_browser_sees_the_messages_and_leaves_them() -> TestResult {
    let rig = Rig::start()?;
    let mut client = Amqp10::connect(&rig).await?;
    client.put("q", "abc").await?;
    let (link, _) = client.attach("browser", sparse(SOURCE, [(0, "q".into()), (6, symbol("copy"))])).await?;
    client.grant(link, 1).await?;
    assert_eq!(client.receive(link).await?.body(), "a");
    assert_eq!(client.rest_of(link).await?, "bc");
    assert_eq!(rig.client().await?.contents("q").await?, "abc");
    Ok(())
}

#[tokio::test]
async fn a_delivery_delay_holds_a_message_for_any_queue() -> TestResult {
    let rig = Rig::start()?;
    let (mut client, other) = (Amqp10::connect(&rig).await?, rig.client().await?);
    let link = client.sender("q").await?;
    let delay = Item::Map(items![symbol("x-opt-delivery-delay"), Item::Long(3_600_000)]);
    assert_eq!(client.publish(link, &[described(ANNOTATIONS, delay), data("a")]).await?, ACCEPTED);
    assert_eq!(other.depth("q").await?, 0);
    rig.broker.advance(Duration::from_secs(3601)).await?;
    assert_eq!(other.contents("q").await?, "a");
    Ok(())
}

#[tokio::test]
async fn a_client_id_that_is_in_use_is_refused_to_a_client_that_wants_it_alone() -> TestResult {
    let rig = Rig::start()?;
    let _first = Amqp10::connect(&rig).await?;
    let fields = [items!["tests"], vec![Null; 7], items![symbol("sole-connection-for-container")]].concat();
    let close = Amqp10::open(&rig, fields).await?.expect(CLOSE).await?;
    assert_eq!(close.at(0).at(2).get("invalid-field").text(), "container-id");
    Ok(())
}

#[tokio::test]
async fn a_delayed_message_that_is_sent_on_waits_only_if_it_is_given_a_new_delay() -> TestResult {
    let rig = Rig::start()?;
    let (mut client, other) = (Amqp10::connect(&rig).await?, rig.client().await?);
    let (first, second) = (client.sender("first").await?, client.sender("second").await?);
    let delay = items![symbol("x-opt-delivery-delay"), Item::Long(3_600_000)];
    client.publish(first, &[described(ANNOTATIONS, Item::Map(delay.clone())), data("a")]).await?;
    rig.broker.advance(Duration::from_secs(3601)).await?;
    let receiver = client.receiver("first", 1).await?;
    let Item::Described(_, annotations) = client.receive(receiver).await?.section(ANNOTATIONS) else { panic!() };
    let Item::Map(kept) = *annotations else { panic!() };

    for (added, body) in [(delay, "b"), (vec![], "c")] {
        let annotations = Item::Map([kept.clone(), added].concat());
        client.publish(second, &[described(ANNOTATIONS, annotations), data(body)]).await?;
    }
    assert_eq!(other.contents("second").await?, "c");
    rig.broker.advance(Duration::from_secs(3601)).await?;
    assert_eq!(other.contents("second").await?, "b");
    Ok(())
}

#[tokio::test]
async fn qpid_jms_gets_a_dead_letter_without_the_time_at_which_it_expires() -> TestResult {
    let rig = Rig::start()?;
    let arguments = json!({ "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead" });
    let queue = rig.client().await?.queue(arguments).await?;
    let product = Item::Map(items![symbol("product"), "QpidJMS"]);
    let mut client = Amqp10::open(&rig, [items!["jms"], vec![Null; 8], vec![product]].concat()).await?;
    client.begin(0, 100).await?;
    let (sender, dead) = (client.sender(&*queue).await?, client.receiver("dead", 1).await?);
    let expiry = Item::Encoded(vec![0x83, 0, 0, 0, 0, 0, 0, 0, 9]);
    let own = described(APPLICATION_PROPERTIES, Item::Map(items!["size", "large"]));
    client.publish(sender, &[sparse(PROPERTIES, [(3, "order".into()), (8, expiry.clone())]), own, data("a")]).await?;
    let receiver = client.receiver(&queue, 1).await?;
    let received = client.receive(receiver).await?;
    assert_eq!(*received.section(PROPERTIES).at(8), expiry);
    client.settle(&received, outcome(REJECTED)).await?;

    let letter = client.receive(dead).await?;
    assert_eq!([3, 8].map(|index| letter.section(PROPERTIES).at(index).clone()).to_vec(), items!["order", Null]);
    assert_eq!(letter.section(APPLICATION_PROPERTIES).get("size").text(), "large");
    Ok(())
}
