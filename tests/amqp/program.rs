//! The `leveret` program: its settings, its errors and its shutdown.

use std::net::TcpListener;
use std::process::Command;

use anyhow::Result;
use rustix::process::Signal;

use crate::support::wire::usual_tuning;
use crate::support::*;

const FREE_PORTS: [&str; 6] = ["--bind", "127.0.0.1", "--amqp-port", "0", "--http-port", "0"];

/// Runs a broker that must refuse to start, and returns its last line.
fn complaint(prepare: impl FnOnce(&mut Command) -> &mut Command) -> Result<String> {
    let (directory, mut command) = (tempfile::tempdir()?, leveret());
    command.envs([("LEVERET_BIND", "127.0.0.1"), ("LEVERET_AMQP_PORT", "0"), ("LEVERET_HTTP_PORT", "0")]);
    let output = prepare(command.current_dir(&directory).env("LEVERET_DATA_DIR", "data")).output()?;
    let log = String::from_utf8(output.stderr)?;
    assert!(!output.status.success() && !log.contains("panicked"), "{log}");
    Ok(log.lines().last().unwrap_or_default().to_owned())
}

fn config_file(text: &str) -> Result<tempfile::NamedTempFile> {
    let file = tempfile::Builder::new().suffix(".toml").tempfile()?;
    std::fs::write(&file, text)?;
    Ok(file)
}

#[tokio::test]
async fn with_no_settings_it_makes_a_data_directory_and_lets_guest_in() -> TestResult {
    let home = tempfile::tempdir()?;
    let broker = Process::start_with(|command| {
        command.args(FREE_PORTS).env("HOME", home.path()).env_remove("XDG_DATA_HOME");
    })
    .await?;
    broker.client().await?.sync().await?;
    assert!(home.path().join(".local/share/leveret").is_dir());
    Ok(())
}

#[tokio::test]
async fn flags_override_variables_which_override_the_file() -> TestResult {
    let file = config_file("channel_max = 11\nheartbeat = \"12s\"\ndata_dir = \"from-file\"\n")?;
    let broker = Process::start_with(|command| {
        command.args(FREE_PORTS).args(["--data-dir", "from-flag", "--config"]).arg(file.path());
        command.envs([("LEVERET_CHANNEL_MAX", "22"), ("LEVERET_DATA_DIR", "from-variable")]);
    })
    .await?;
    let offer = Wire::connect(&broker.url()).await?.tune(usual_tuning()).await?;
    assert_eq!((offer.channel_max, offer.heartbeat), (22, 12));
    let made = ["from-file", "from-variable", "from-flag"].map(|name| broker.directory().join(name).exists());
    assert_eq!(made, [false, false, true]);
    Ok(())
}

#[tokio::test]
async fn an_unknown_variable_is_only_a_warning() -> TestResult {
    let broker = Process::start(&[("port_5672_tcp", "tcp://leveret:5672")]).await?;
    broker.logged("LEVERET_PORT_5672_TCP").await?;
    broker.client().await?.round_trip().await
}

#[test]
fn a_bad_setting_stops_the_start_and_is_named() -> TestResult {
    for (text, named) in [("colour = 1", "colour"), ("amqp_port = 0\nmemory_budget = \"lots\"", "memory_budget")] {
        let file = config_file(text)?;
        let line = complaint(|command| command.arg("--config").arg(file.path()))?;
        assert!(line.contains(named), "{line}");
    }
    let line = complaint(|command| command.args(["--config", "missing.toml"]))?;
    assert!(line.contains("missing.toml"), "{line}");
    let line = complaint(|command| command.env("LEVERET_CHANNEL_MAX", "many"))?;
    assert!(line.to_lowercase().contains("channel_max"), "{line}");
    Ok(())
}

#[test]
fn a_port_in_use_stops_the_start_and_is_named() -> TestResult {
    let taken = TcpListener::bind("127.0.0.1:0")?;
    let port = taken.local_addr()?.port().to_string();
    let line = complaint(|command| command.args(["--amqp-port", &port]))?;
    assert!(line.contains(&port) && line.contains("in use"), "{line}");
    Ok(())
}

#[tokio::test]
async fn two_brokers_cannot_share_a_data_directory() -> TestResult {
    let first = Process::start(&[]).await?;
    let line = complaint(|command| command.arg("--data-dir").arg(first.data_dir()))?;
    assert!(line.contains(first.data_dir().to_str().unwrap()), "{line}");
    first.client().await?.sync().await
}

#[tokio::test]
async fn a_signal_closes_clients_with_320_and_exits_even_if_they_do_not_answer() -> TestResult {
    for signal in [Signal::TERM, Signal::INT] {
        let mut broker = Process::start(&[]).await?;
        let (mut wire, _silent) = (Wire::open(&broker.url()).await?, Wire::connect(&broker.url()).await?);
        broker.signal(signal)?;
        wire.closed(320, "CONNECTION_FORCED").await?;
        assert!(broker.exit().await?.success());
    }
    Ok(())
}

#[tokio::test]
async fn in_memory_it_keeps_nothing() -> TestResult {
    let mut broker = Process::start_with(|command| {
        command.args(FREE_PORTS).args(["--memory", "--data-dir", "data"]);
    })
    .await?;
    let client = broker.client().await?;
    let queue = client.queue(NONE).await?;
    client.put(&queue, "a").await?;
    assert!(!broker.restart(Signal::TERM).await?.has_queue(&queue).await?);
    assert!(!broker.data_dir().exists());
    Ok(())
}
