//! Link credit, drains and session windows.

use super::client::*;

#[tokio::test]
async fn credit_limits_deliveries_and_an_echo_tells_what_is_left() -> TestResult {
    let rig = Rig::start()?;
    let mut client = Amqp10::connect(&rig).await?;
    client.put("q", "abcde").await?;
    let link = client.receiver("q", 2).await?;
    for _ in 0..2 {
        let received = client.receive(link).await?;
        client.settle(&received, outcome(ACCEPTED)).await?;
    }
    client.send(FLOW, items![0, 100, 0, 100, link, 0, 2, Null, false, true]).await?;
    let flow = client.flow_of(link).await?;
    assert_eq!([5, 6, 7].map(|index| flow.at(index).clone()).to_vec(), items![2, 0, 3]);
    Ok(())
}

#[tokio::test]
async fn a_drain_uses_up_the_credit_even_when_its_count_wraps() -> TestResult {
    let rig = Rig::start()?;
    let mut client = Amqp10::connect(&rig).await?;
    let link = client.receiver("q", 0).await?;
    assert_eq!(*client.drain(link, u32::MAX).await?.at(5), u32::MAX.into());
    client.put("q", "abc").await?;
    client.send(FLOW, items![0, 100, 0, 100, link, u32::MAX, 2, Null, true]).await?;
    assert_eq!(*client.flow_of(link).await?.at(5), 1.into());
    assert_eq!(rig.client().await?.contents("q").await?, "c");
    Ok(())
}

#[tokio::test]
async fn a_closed_window_leaves_messages_in_their_queue_and_holds_up_no_other_session() -> TestResult {
    let rig = Rig::start()?;
    let mut client = Amqp10::connect(&rig).await?;
    let large = "a".repeat(2000);
    let sender = client.sender("q").await?;
    for body in [&large, "b", "c"] {
        client.publish(sender, &[data(body)]).await?;
    }
    client.begin(1, 1).await?;
    let (slow, _) = client.attach("slow", composite(SOURCE, items!["q"])).await?;
    client.send(FLOW, items![0, 1, 0, 100, slow, 0, 100]).await?;
    client.sync().await?;
    client.channel = 0;
    let quick = client.receiver("q", 1).await?;
    assert_eq!(client.receive(quick).await?.body(), "b");

    client.channel = 1;
    client.send(FLOW, items![1, 100, 0, 100]).await?;
    assert_eq!([client.receive(slow).await?.body(), client.receive(slow).await?.body()], [&large, "c"]);
    Ok(())
}

#[tokio::test]
async fn a_settled_delivery_that_is_cut_short_by_a_detach_is_not_lost() -> TestResult {
    let rig = Rig::start()?;
    let mut client = Amqp10::connect(&rig).await?;
    let sender = client.sender("q").await?;
    client.publish(sender, &[data(&"a".repeat(2000))]).await?;
    client.send(ATTACH, items!["settled", 9, true, Item::Ubyte(1), Null, composite(SOURCE, items!["q"])]).await?;
    client.send(FLOW, items![0, 1, 0, 100, 9, 0, 1]).await?;
    client.expect(TRANSFER).await?;
    client.detach(9, true).await?;
    assert_eq!(rig.client().await?.depth("q").await?, 1);
    Ok(())
}

#[tokio::test]
async fn a_message_that_is_larger_than_a_link_takes_ends_the_link_and_stays_in_its_queue() -> TestResult {
    let rig = Rig::start()?;
    let mut client = Amqp10::connect(&rig).await?;
    client.put("q", "a").await?;
    let source = composite(SOURCE, items!["q"]);
    let fields = [(0, "small".into()), (1, 9.into()), (2, true.into()), (5, source), (10, Item::Ulong(10))];
    client.write_frame(0, &sparse(ATTACH, fields).encode()).await?;
    client.expect(ATTACH).await?;
    client.grant(9, 1).await?;
    assert_eq!(client.error(DETACH).await?, "amqp:link:message-size-exceeded");
    client.sync().await?;
    assert_eq!(rig.client().await?.contents("q").await?, "a");
    Ok(())
}

#[tokio::test]
async fn a_sender_gets_more_credit_as_it_uses_it() -> TestResult {
    let rig = Rig::start()?;
    let mut client = Amqp10::connect(&rig).await?;
    let link = client.sender("/exchanges/amq.fanout").await?;
    let Item::Uint(credit) = *client.flow_of(link).await?.at(6) else { panic!("a flow has credit") };
    for _ in 0..credit / 2 {
        client.start(link, Null, &[data("a")]).await?;
    }
    assert_eq!(*client.flow_of(link).await?.at(6), credit.into());
    Ok(())
}

#[tokio::test]
async fn an_echo_follows_the_deliveries_that_are_on_their_way_and_the_link_goes_on() -> TestResult {
    let rig = Rig::start()?;
    let mut client = Amqp10::connect(&rig).await?;
    let sender = client.put("q", "ab").await?;
    let (link, _) = client.attach("receiver", composite(SOURCE, items!["q"])).await?;
    client.send(FLOW, items![0, 100, 0, 100, link, 0, 3, Null, false, true]).await?;
    let flow = client.flow_of(link).await?;
    assert_eq!([5, 6, 7].map(|index| flow.at(index).clone()).to_vec(), items![2, 1, 0]);
    client.publish(sender, &[data("c")]).await?;
    for body in ["a", "b", "c"] {
        assert_eq!(client.receive(link).await?.body(), body);
    }
    Ok(())
}
