//! A consumer of a stream offset that is still to come waits for it.

use lapin::BasicProperties;

use crate::streams::from;
use crate::support::*;

#[tokio::test]
async fn it_begins_at_exactly_that_offset_whatever_the_stream_held() -> TestResult {
    let (_broker, client) = start().await?;
    let reader = client.with_prefetch(10).await?;
    for (before, after) in [("", "abcdef"), ("ab", "cdef")] {
        let (stream, mut inboxes) = (client.queue(json!({ "x-queue-type": "stream" })).await?, Vec::new());
        client.put(&stream, before).await?;
        for offset in 2..6 {
            inboxes.push((offset, reader.consume(&stream, from(offset)).await?));
        }
        client.put(&stream, after).await?;
        for (offset, mut inbox) in inboxes {
            let messages = inbox.take(6 - offset).await?;
            assert_eq!(letters(&messages), "abcdef"[offset..]);
            assert_eq!(header(&messages[0], "x-stream-offset"), offset);
        }
    }
    Ok(())
}

#[tokio::test]
async fn its_filter_holds_from_that_offset_on() -> TestResult {
    let (_broker, client) = start().await?;
    let (stream, reader) = (client.queue(json!({ "x-queue-type": "stream" })).await?, client.with_prefetch(10).await?);
    let mut inbox = reader.consume(&stream, merged(from(2), json!({ "x-stream-filter": "wanted" }))).await?;
    for (letters, value) in [("ab", "wanted"), ("c", "other"), ("d", "wanted")] {
        client.put_with(&stream, letters, with_headers(json!({ "x-stream-filter-value": value }))).await?;
    }
    assert_eq!(inbox.letters(1).await?, "d");
    Ok(())
}

#[tokio::test]
async fn it_waits_through_paging_and_retention_after_a_crash() -> TestResult {
    let mut broker = Process::start(&[("memory_budget", "64KiB")]).await?;
    let client = broker.client().await?;
    let stream = client.queue(json!({ "x-queue-type": "stream", "x-max-length-bytes": 200 << 10 })).await?;
    client.fill(&stream, 0..300, BasicProperties::default()).await?;

    let client = broker.crash().await?;
    let reader = client.with_prefetch(100).await?;
    let mut inbox = reader.consume(&stream, from(750)).await?;
    client.fill(&stream, 300..800, BasicProperties::default()).await?;
    assert!(inbox.take(50).await?.iter().map(number_of).eq(750..800));
    Ok(())
}
