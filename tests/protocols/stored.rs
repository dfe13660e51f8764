//! A data directory with what only AMQP 1.0 and MQTT store, which every later version has to read.
//!
//! That of a released format is never made again. A new format gets a folder of its own:
//!
//! ```sh
//! LEVERET_PROTOCOLS_SAMPLE=$PWD/tests/protocols/stored/format-2 cargo test --test protocols new_sample
//! ```

use std::fs;
use std::path::Path;

use anyhow::Result;
use lapin::options::QueueDeclareOptions;
use rustix::process::Signal;

use crate::amqp10::client::{
    ANNOTATIONS, Amqp10, HEADER, Item, MODIFIED, PROPERTIES, composite, data, encode_all, sparse, symbol,
};
use crate::mqtt::client::{self as mqtt, Connect, DUP, PUBCOMP, PUBREC, PUBREL, QOS_1, QOS_2, RETAIN, user_property};
use crate::support::{NONE, Process, TestResult};

const SETTINGS: [(&str, &str); 2] = [("node_name", "leveret@sample"), ("mqtt_port", "0")];

fn bare_message() -> [Item; 2] {
    [sparse(PROPERTIES, [(0, Item::Ulong(7)), (3, "subject".into())]), data("a")]
}

async fn make() -> Result<Process> {
    let mut broker = Process::start(&SETTINGS).await?;
    let other = broker.client().await?;
    other.declare("q", QueueDeclareOptions::durable(), NONE).await?;
    let mut client = Amqp10::connect(&broker).await?;
    let (sender, receiver) = (client.sender("q").await?, client.receiver("q", 1).await?);
    client.publish(sender, &[&[composite(HEADER, vec![true.into()])][..], &bare_message()].concat()).await?;
    let received = client.receive(receiver).await?;
    let annotations = Item::Map(vec![symbol("x-tried"), "once".into()]);
    client.settle(&received, composite(MODIFIED, vec![true.into(), false.into(), annotations])).await?;
    client.detach(receiver, true).await?;

    Connect::lasting("member").subscribed(&broker, "$share/g/a.b/#", 1).await?.close().await?;
    let mut subscriber = Connect::lasting("subscriber").subscribed(&broker, "a.b/+", 2).await?;
    let mut publisher = Connect::lasting("publisher").open(&broker).await?;
    publisher.send(QOS_2, 7, "a.b/c", &[], "b").await?;
    publisher.answer(PUBREC, 7).await?;
    subscriber.next().await?;
    subscriber.close().await?;
    publisher.publish_with(QOS_1 | RETAIN, "a.b/c", &user_property("k", "v"), "c").await?;
    broker.stop(Signal::KILL).await.map(|_| broker)
}

fn copy(from: &Path, to: &Path) -> TestResult {
    fs::create_dir_all(to)?;
    let names = ["FORMAT", "journal.0", "journal.1", "tables.mdb"];
    Ok(names.into_iter().try_for_each(|name| fs::write(to.join(name), fs::read(from.join(name))?))?)
}

async fn examine(sample: &Path) -> TestResult {
    let mut broker = Process::start(&SETTINGS).await?;
    broker.stop(Signal::KILL).await?;
    fs::remove_dir_all(broker.data_dir())?;
    copy(sample, &broker.data_dir())?;
    broker.resume().await?;

    let mut client = Amqp10::connect(&broker).await?;
    let link = client.receiver("q", 1).await?;
    let received = client.receive(link).await?;
    assert!(received.payload.ends_with(&encode_all(&bare_message())));
    assert_eq!(received.section(ANNOTATIONS).get("x-tried").text(), "once");

    let mut publisher = Connect::lasting("publisher").open(&broker).await?;
    publisher.send(QOS_2 | DUP, 7, "a.b/c", &[], "b").await?;
    publisher.answer(PUBREC, 7).await?;
    publisher.acknowledge(PUBREL, 7).await?;
    assert_eq!(publisher.answer(PUBCOMP, 7).await?, 0);
    publisher.publish("a.b/d", "d").await?;
    let mut subscriber = Connect::lasting("subscriber").open(&broker).await?;
    let unfinished = subscriber.next().await?;
    assert_eq!((unfinished.flags, &*unfinished.payload), (QOS_2 | DUP, "b"));
    assert_eq!(subscriber.take(2).await?, "cd");
    assert_eq!(Connect::lasting("member").open(&broker).await?.take(3).await?, "bcd");
    let retained = mqtt::subscriber(&broker, "+/c", 0).await?.next().await?;
    assert_eq!((&*retained.topic, &*retained.payload, retained.properties), ("a.b/c", "c", user_property("k", "v")));
    Ok(())
}

#[tokio::test]
async fn the_committed_sample_of_every_format_is_read_in_full() -> TestResult {
    let broker = Process::start(&[]).await?;
    for format in 2..=fs::read_to_string(broker.data_dir().join("FORMAT"))?.trim().parse::<u32>()? {
        examine(&Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/protocols/stored/format-{format}"))).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_new_sample_is_read_in_full() -> TestResult {
    let broker = make().await?;
    examine(&broker.data_dir()).await?;
    std::env::var_os("LEVERET_PROTOCOLS_SAMPLE").map_or(Ok(()), |folder| copy(&broker.data_dir(), Path::new(&folder)))
}
