//! The test broker inside a test's process.

use std::net::TcpStream;

use super::*;

#[test]
fn it_needs_no_runtime_and_stops_when_it_is_dropped() -> TestResult {
    let broker = TestBroker::start()?;
    let before = broker.now().wait()?;
    futures::executor::block_on(broker.advance(HOUR))?;
    assert!(broker.now().wait()? >= before + HOUR);

    let mut socket = TcpStream::connect(("127.0.0.1", broker.amqp_port()))?;
    drop(broker);
    assert!(!matches!(std::io::Read::read(&mut socket, &mut [0]), Ok(1..)));
    Ok(())
}

#[tokio::test]
async fn a_control_can_be_waited_for_inside_a_runtime() -> TestResult {
    let broker = TestBroker::start()?;
    for _ in 0..200 {
        broker.advance(HOUR).wait()?;
    }
    assert!(broker.now().wait()? > std::time::SystemTime::now() + 199 * HOUR);
    Ok(())
}

#[tokio::test]
async fn two_hundred_brokers_run_at_once_and_share_nothing() -> TestResult {
    let brokers: Vec<_> = (0..200).map(|_| TestBroker::start()).collect::<Result<_, _>>()?;
    brokers[0].inject(Fault::nack()).await?;
    brokers[0].advance(HOUR).await?;
    let client = connect(&brokers[199]).await?;
    client.put(&client.queue(NONE).await?, "a").await?;
    assert!(brokers[199].now().await? < brokers[0].now().await?);
    assert!(brokers[0].published().await?.is_empty());
    Ok(())
}

#[test]
fn a_bad_setting_or_file_fails_the_start_with_its_cause() {
    let cause = |name, value| TestBroker::start_with(&[(name, value)]).err().map(|error| error.to_string());
    assert!(cause("hartbeat", "1").unwrap().contains("did you mean heartbeat"));
    assert!(cause("load_definitions", "missing.json").unwrap().contains("missing.json"));
    assert!(cause("http_port", "none").unwrap().contains("http_port"));
}
