//! `leveretctl` under the names of RabbitMQ's tools, as health checks and entrypoints call them.

use std::fs;
use std::os::unix::process::CommandExt;

use crate::support::{Process, TestResult};
use crate::tool::{Ctl, Run, leveretctl, start};

/// Runs a line that begins with a tool's name.
fn run(broker: &Process, line: &str) -> Run {
    let (name, rest) = line.split_once(' ').unwrap();
    Run::of(broker.tool().arg0(format!("/usr/sbin/{name}")), rest, "")
}

#[tokio::test(flavor = "multi_thread")]
async fn the_checks_exit_as_rabbitmqs_do_when_all_is_well_in_an_alarm_and_when_stopped() -> TestResult {
    let mut broker = start().await?;
    let listener = format!("rabbitmq-diagnostics check_port_listener {}", broker.address().port());
    let checks = [
        ("rabbitmq-diagnostics -q ping", [0, 0, 0]),
        ("rabbitmq-diagnostics -q check_running", [0, 0, 69]),
        ("rabbitmq-diagnostics is_running", [0, 0, 0]),
        ("rabbitmq-diagnostics -q check_local_alarms", [0, 69, 64]),
        ("rabbitmq-diagnostics check_alarms", [0, 69, 64]),
        ("rabbitmq-diagnostics alarms", [0, 0, 64]),
        (&listener, [0, 0, 64]),
        ("rabbitmq-diagnostics check_port_listener 1", [69, 69, 64]),
        ("rabbitmq-diagnostics check_protocol_listener amqp091", [0, 0, 64]),
        ("rabbitmq-diagnostics check_protocol_listener mqtt", [69, 69, 64]),
        ("rabbitmq-diagnostics check_port_connectivity", [0, 0, 64]),
        ("rabbitmq-diagnostics check_port_connectivity --address 127.0.0.2", [69, 69, 64]),
        ("rabbitmq-diagnostics check_virtual_hosts", [0, 0, 64]),
        ("rabbitmq-diagnostics check_certificate_expiration --within 1 --unit weeks", [0, 0, 64]),
        ("rabbitmq-diagnostics listeners", [0, 0, 64]),
        ("rabbitmqctl node_health_check", [0, 0, 64]),
        ("rabbitmq-queues rebalance all", [0, 0, 64]),
        ("rabbitmq-queues rebalance some", [69, 69, 69]),
        ("rabbitmq-queues check_if_node_is_quorum_critical", [0, 0, 64]),
        ("rabbitmq-upgrade revive", [0, 0, 69]),
        ("rabbitmq-upgrade await_online_quorum_plus_one -t 5", [0, 0, 64]),
    ];
    for (state, change) in ["ping", "set_vm_memory_high_watermark 0", "stop_app"].into_iter().enumerate() {
        broker.ctl(change).ok();
        for (line, codes) in checks {
            let outcome = run(&broker, line);
            assert_eq!(outcome.code, codes[state], "after {change}, {line}: {outcome:?}");
        }
    }
    broker.stop(rustix::process::Signal::TERM).await?;
    for (line, _) in checks {
        assert_eq!(run(&broker, line).code, 69, "{line}");
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn the_log_level_changes_while_the_broker_runs() -> TestResult {
    let broker = start().await?;
    let _unlogged = broker.client().await?;
    run(&broker, "rabbitmqctl set_log_level loud").fails(69, "must be one of");
    assert!(!broker.log().contains("connection opened"));
    run(&broker, "rabbitmqctl set_log_level debug").ok();
    let _logged = broker.client().await?;
    broker.logged("connection opened").await.map(drop)
}

#[tokio::test(flavor = "multi_thread")]
async fn plugins_are_enabled_without_a_broker_if_they_are_built_in() -> TestResult {
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, "[rabbitmq_stream].")?;
    let plugins = |line| {
        Run::of(leveretctl().arg0("rabbitmq-plugins").env("RABBITMQ_ENABLED_PLUGINS_FILE", file.path()), line, "")
    };
    plugins("is_enabled rabbitmq_prometheus").fails(69, "not enabled");
    plugins("enable --offline rabbitmq_prometheus rabbitmq_management").ok();
    plugins("--offline enable rabbitmq_web_dispatch rabbitmq_sharding").fails(70, "not found: rabbitmq_sharding");
    assert_eq!(plugins("-q list -E -m").ok(), "rabbitmq_management\nrabbitmq_prometheus\n");
    plugins("disable rabbitmq_prometheus").ok();
    assert_eq!(fs::read_to_string(&file)?, "[rabbitmq_management,rabbitmq_stream].\n");
    plugins("is_enabled rabbitmq_mqtt").fails(69, "not enabled");
    plugins("enable rabbitmq_web_mqtt").ok();
    plugins("is_enabled rabbitmq_mqtt rabbitmq_amqp1_0 rabbitmq_jms_topic_exchange").ok();
    assert!(Run::of(&mut leveretctl(), "plugins list -E -m", "").ok().contains("\nrabbitmq_management\n"));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_script_for_rabbitmq_3_can_set_a_mirroring_policy() -> TestResult {
    let broker = start().await?;
    let line = r#"set_policy ha .* {"ha-mode":"all","queue-mode":"lazy"}"#;
    broker.ctl(line).fails(69, "ha-mode");
    assert!(run(&broker, &format!("rabbitmqctl {line}")).ok().contains("dropped ha-mode"));
    assert!(broker.script("list_policies").contains(r#"{"queue-mode":"lazy"}"#));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_folder_of_definitions_is_checked_with_the_names_of_its_files() -> TestResult {
    let broker = start().await?;
    let folder = broker.directory().join("definitions");
    fs::create_dir(&folder)?;
    fs::write(folder.join("a.json"), r#"{"queues": [{"vhost": "v", "name": "q"}, {"vhost": "w", "name": "q"}]}"#)?;
    fs::write(folder.join("b.json"), r#"{"vhosts": [{"name": "v"}, {}]}"#)?;
    let checked = broker.ctl("import_definitions --check definitions");
    assert!(checked.err.contains("b.json: vhosts[1]"), "{checked:?}");
    checked.fails(70, "a.json: queues[1]");
    fs::write(folder.join("b.json"), r#"{"vhosts": [{"name": "v"}, {"name": "w"}]}"#)?;
    assert_eq!(broker.script("import_definitions --check definitions\nlist_vhosts"), "/\n");
    assert_eq!(broker.script("import_definitions definitions\nlist_queues -p w name"), "q\n");
    Ok(())
}
