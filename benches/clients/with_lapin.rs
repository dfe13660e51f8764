//! Publishes COUNT messages of 1 KiB with lapin, and then consumes and acks each: `with_lapin URL COUNT`.

use anyhow::{Context, Result};
use futures::StreamExt;
use lapin::Connection;
use lapin::options::QueueDeclareOptions;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let argument = |position| std::env::args().nth(position).context("usage: with_lapin URL COUNT");
    let count: usize = argument(2)?.parse()?;
    let connection = Connection::connect(&argument(1)?, Default::default()).await?;
    let channel = connection.create_channel().await?;
    let exclusive = QueueDeclareOptions { exclusive: true, ..Default::default() };
    let queue = channel.queue_declare("".into(), exclusive, Default::default()).await?.name().clone();
    for _ in 0..count {
        channel.basic_publish("".into(), queue.clone(), Default::default(), &[0; 1024], Default::default()).await?;
    }
    channel.basic_qos(100, Default::default()).await?;
    let mut consumer = channel.basic_consume(queue, "".into(), Default::default(), Default::default()).await?;
    for _ in 0..count {
        consumer.next().await.context("the broker has cancelled the consumer")??.ack(Default::default()).await?;
    }
    Ok(connection.close(200, "".into()).await?)
}
