use super::client::Stomp;
use crate::rig::Rig;
use crate::support::TestResult;

#[tokio::test]
async fn bad_input_gets_an_error_that_names_it_and_the_connection_ends() -> TestResult {
    let rig = Rig::start_with(&[("max_message_size", "1000")])?;
    let long = "a".repeat(256);
    for (frame, cause) in [
        ("PUBLISH\n\n\0", "Bad command: Could not interpret command \"PUBLISH\""),
        ("SEND\n\n\0", "Missing destination"),
        ("SEND\ndestination\n\n\0", "no colon"),
        ("SEND\ndestination:/queue/a\\t\n\n\0", "unknown escape"),
        ("SEND\ndestination:/queue/a/b\n\n\0", "Invalid destination"),
        ("SEND\ndestination:/queues/a\n\n\0", "Unknown destination"),
        (&format!("SEND\ndestination:/topic/{long}\n\n\0"), "longer than 255 bytes"),
        (&format!("SEND\ndestination:/topic/a\ncorrelation-id:{long}\n\n\0"), "'correlation-id' must be"),
        ("SEND\ndestination:/topic/a\npriority:256\n\n\0", "'priority' must be"),
        ("SEND\ndestination:/topic/a\ncontent-length:1\n\nab\0", "no NUL follows"),
        ("SEND\ndestination:/topic/a\ncontent-length:1001\n\n", "at most 1000 bytes"),
        ("SEND\ndestination:/exchange/missing/a\n\n\0", "not_found: NOT_FOUND - no exchange 'missing'"),
        ("SEND\ndestination:/queue/a\nx-max-length:many\n\n\0", "x-max-length"),
        ("SUBSCRIBE\ndestination:/topic/a\ndurable:true\n\n\0", "'id' is required"),
        ("ACK\nid:1\n\n\0", "Invalid header"),
        ("BEGIN\ntransaction:t\n\n\0BEGIN\ntransaction:t\n\n\0", "has begun already"),
        ("CONNECT\n\n\0", "connected already"),
    ] {
        let mut client = Stomp::connect(&rig).await?;
        client.socket.write(frame.as_bytes()).await?;
        let error = client.error().await?;
        assert!(error.contains(cause), "{frame:?}: {error}");
    }
    Ok(())
}

#[tokio::test]
async fn a_client_without_a_good_login_can_do_nothing() -> TestResult {
    let rig = Rig::start_with(&[("stomp_default_user", "")])?;
    for (head, cause) in [
        ("SEND\ndestination:/queue/a", "Illegal command"),
        ("CONNECT", "Missing login"),
        ("CONNECT\nlogin:guest", "Access refused for user 'guest'"),
        ("CONNECT\nlogin:guest\npasscode:guest\nhost:mq.example", "Virtual host 'mq.example' access denied"),
        ("CONNECT\naccept-version:2.0", "Version mismatch"),
    ] {
        let mut client = Stomp::unconnected(&rig).await?;
        client.cast(&format!("{head}\n\n\0SEND\ndestination:/queue/a"), "").await?;
        let error = client.error().await?;
        assert!(error.contains(cause), "{head:?}: {error}");
    }
    assert!(!rig.client().await?.has_queue("a").await?);
    Ok(())
}

#[tokio::test]
async fn a_client_may_leave_out_connect_if_the_setting_allows_it() -> TestResult {
    let rig = Rig::start_with(&[("stomp_implicit_connect", "true")])?;
    Stomp::unconnected(&rig).await?.put("/queue/a", "x").await?;
    assert_eq!(rig.client().await?.contents("a").await?, "x");
    Ok(())
}

#[tokio::test]
async fn frames_that_are_sent_without_waiting_are_all_carried_out() -> TestResult {
    let rig = Rig::start()?;
    let mut client = Stomp::unconnected(&rig).await?;
    let sends: String = "abc".chars().map(|body| format!("SEND\ndestination:/queue/a\n\n{body}\0\r\n")).collect();
    client.socket.write(format!("CONNECT\n\n\0{sends}DISCONNECT\nreceipt:end\n\n\0").as_bytes()).await?;
    assert!(client.socket.rest().await?.ends_with(b"RECEIPT\nreceipt-id:end\n\n\0\n"));
    assert_eq!(rig.client().await?.contents("a").await?, "abc");
    Ok(())
}

#[tokio::test]
async fn the_broker_sends_heart_beats_and_gives_up_a_client_that_sends_none() -> TestResult {
    let rig = Rig::start()?;
    let mut client = Stomp::unconnected(&rig).await?;
    client.cast("CONNECT\naccept-version:1.1\nheart-beat:10,1500", "").await?;
    assert_eq!(client.read().await?.header("heart-beat"), "1000,1000");
    assert_eq!(client.socket.read(2).await?, b"\n\n");
    assert!(client.error().await?.contains("heart-beats have stopped"));
    Ok(())
}
