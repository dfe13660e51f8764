//! `leveret-perf`, run against a broker.

mod support;

use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::Value;
use support::{Broker, TestResult, unique};

/// The JSON that it printed, and its complaint if it failed.
fn attempt(broker: &Broker, flags: &str) -> Result<(Value, Option<String>)> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_leveret-perf"));
    let output = command.args(["--quiet", "--url", broker.url()]).args(flags.split(' ')).output()?;
    let complaint = (!output.status.success()).then(|| String::from_utf8_lossy(&output.stderr).into_owned());
    Ok((serde_json::from_slice(&output.stdout).unwrap_or_default(), complaint))
}

fn perf(broker: &Broker, flags: &str) -> Result<Value> {
    let (result, complaint) = attempt(broker, flags)?;
    ensure!(complaint.is_none(), "{flags}: {complaint:?}");
    Ok(result)
}

#[tokio::test]
async fn every_kind_of_load_delivers_all_its_messages() -> TestResult {
    let broker = Broker::start().await?;
    for (flags, deliveries) in [
        ("--producers 3 --queues 3 --consumers 2 --idle-connections 2", 100),
        ("--size 200KiB --ack multiple --prefetch 10", 100),
        ("--exchange-type fanout --queues 3 --ack each", 300),
        ("--exchange-type topic --bindings 20 --binding-key a.{n%20}.* --routing-key a.{n%20}.{n}", 100),
        ("--exchange-type headers --queues 3 --binding-arg h={n%3} --header other=1 --header h={n%3}", 100),
        ("--ack random --unacked 20 --rate 1000", 100),
        ("--request-reply --producers 2", 100),
        ("--exchange-type headers --queues 3 --binding-arg h={n%3} --header h={n%3} --property content_type=a/b", 100),
        ("--exchange-type direct --queues 2 --redeclare", 100),
    ] {
        let result = perf(&broker, &format!("--messages 100 {flags}"))?;
        assert_eq!((&result["published"], &result["received"]), (&100.into(), &deliveries.into()), "{flags}");
        assert!(result["latency_us"]["p50"].as_f64() > Some(0.0), "{flags}");
    }
    Ok(())
}

#[tokio::test]
async fn one_run_drains_the_backlog_that_another_kept() -> TestResult {
    let (broker, backlog) = (Broker::start().await?, format!("--name {} --messages 500", unique("backlog")));
    let filled = perf(&broker, &format!("{backlog} --consumers 0 --persistent --confirm 50 --keep"))?;
    assert_eq!(filled["confirmed"], 500);
    assert_eq!(perf(&broker, &format!("{backlog} --producers 0 --ack each --prefetch 50"))?["received"], 500);
    Ok(())
}

#[tokio::test]
async fn messages_that_never_arrive_fail_the_run() -> TestResult {
    let flags = "--messages 10 --exchange-type direct --routing-key elsewhere --timeout 3s";
    let (result, complaint) = attempt(&Broker::start().await?, flags)?;
    assert_eq!(result["lost"], 10);
    assert!(complaint.is_some_and(|complaint| complaint.contains("10 lost")));
    Ok(())
}

#[tokio::test]
async fn a_refusal_is_reported_in_the_brokers_words() -> TestResult {
    let (_, complaint) = attempt(&Broker::start().await?, "--exchange-type headers --binding-arg x-match=some")?;
    assert!(complaint.is_some_and(|complaint| complaint.contains("406") && complaint.contains("x-match")));
    Ok(())
}
