//! Logging in, opening, and what ends a connection or a session.

use super::client::*;
use crate::rig::Listening;

#[tokio::test]
async fn a_client_without_sasl_is_told_the_header_that_it_needs() -> TestResult {
    let rig = Rig::start()?;
    let mut socket = rig.socket("amqp_port").await?;
    socket.write(b"AMQP\x00\x01\x00\x00").await?;
    assert_eq!(socket.rest().await?, b"AMQP\x03\x01\x00\x00");
    Ok(())
}

#[tokio::test]
async fn a_wrong_password_gets_the_outcome_auth() -> TestResult {
    assert_eq!(Amqp10::log_in(&Rig::start()?, "wrong").await?.1, Item::Ubyte(1));
    Ok(())
}

#[tokio::test]
async fn an_open_that_cannot_be_accepted_is_answered_with_its_cause() -> TestResult {
    let rig = Rig::start()?;
    for (fields, condition) in [
        (items!["c", "vhost:missing"], "amqp:unauthorized-access"),
        (items!["c", Null, 511], "amqp:frame-size-too-small"),
        (items!["c", Null, Null, Null, 1], "amqp:not-allowed"),
    ] {
        assert_eq!(Amqp10::open(&rig, fields).await?.error(CLOSE).await?, condition);
    }
    Ok(())
}

#[tokio::test]
async fn an_idle_connection_gets_empty_frames() -> TestResult {
    let rig = Rig::start()?;
    let mut client = Amqp10::open(&rig, items!["c", Null, Null, Null, 100]).await?;
    assert_eq!(client.socket.read(8).await?, [0, 0, 0, 8, 2, 0, 0, 0]);
    Ok(())
}

#[tokio::test]
async fn a_bad_frame_closes_the_connection_and_its_deliveries_return() -> TestResult {
    let rig = Rig::start()?;
    Amqp10::connect(&rig).await?.put("q", "a").await?;
    for (frame, condition) in [
        (&[0, 9, 0, 0, 2, 0, 0, 0][..], "amqp:connection:framing-error"),
        (&[0, 0, 0, 8, 1, 0, 0, 0], "amqp:connection:framing-error"),
        (&[0, 0, 0, 10, 2, 0, 0, 0, 0, 0x53], "amqp:decode-error"),
    ] {
        let mut client = Amqp10::connect(&rig).await?;
        let link = client.receiver("q", 1).await?;
        assert_eq!(client.receive(link).await?.body(), "a");
        client.socket.write(frame).await?;
        assert_eq!(client.error(CLOSE).await?, condition);
    }
    Ok(())
}

#[tokio::test]
async fn an_unknown_handle_ends_its_session_and_no_other() -> TestResult {
    let rig = Rig::start()?;
    let mut client = Amqp10::connect(&rig).await?;
    client.begin(1, 10).await?;
    client.grant(77, 1).await?;
    assert_eq!(client.error(END).await?, "amqp:session:unattached-handle");
    client.channel = 0;
    client.put("q", "a").await.map(drop)
}
