//! Definitions as RabbitMQ's older versions and its plugins wrote them, and loading them at a start.

use std::fs;

use anyhow::Result;
use serde_json::Value;

use crate::api::*;
use crate::support::*;

fn policy(name: &str, definition: Value) -> Value {
    json!({ "vhost": "/", "name": name, "pattern": format!("^{name}"), "apply-to": "queues", "definition": definition })
}

fn user(name: &str) -> Value {
    json!({ "name": name, "password": PASSWORD, "tags": "administrator" })
}

async fn load(path: &std::path::Path, more: &[(&str, &str)]) -> Result<(Process, Api)> {
    managed(&[&[("load_definitions", path.to_str().unwrap())], more].concat()).await
}

#[tokio::test]
async fn mirroring_keys_are_dropped_with_a_note_and_so_is_a_policy_with_nothing_else() -> TestResult {
    let (broker, api) = managed(&[]).await?;
    let policies = [
        policy("mixed", json!({ "ha-mode": "exactly", "ha-params": 2, "dead-letter-exchange": "failed" })),
        policy("only", json!({ "ha-mode": "all", "ha-sync-mode": "automatic" })),
    ];
    let report = api.post("definitions?notes=true", json!({ "policies": policies })).await?;
    assert!(report["notes"][0].as_str().unwrap().contains("dropped ha-mode, ha-params"), "{report}");
    assert!(report["notes"][1].as_str().unwrap().contains("is left out"), "{report}");
    assert_eq!(api.column("policies", "definition").await?, json!([{ "dead-letter-exchange": "failed" }]));
    assert_eq!(api.column("policies", "apply-to").await?, json!(["queues"]));
    broker.logged("dropped ha-mode").await.map(drop)
}

#[tokio::test]
async fn a_mirroring_policys_limit_does_not_spread_to_quorum_queues() -> TestResult {
    let (_broker, api) = managed(&[]).await?;
    let queues = ["classic", "quorum"].map(|kind| json!({ "vhost": "/", "name": format!("q-{kind}"), "type": kind }));
    let policies = [policy("q", json!({ "ha-mode": "all", "max-length": 1 }))];
    api.post("definitions", json!({ "policies": policies, "queues": queues })).await?;
    assert_eq!(api.column("queues", "policy").await?, json!(["q", null]));
    Ok(())
}

#[tokio::test]
async fn shovels_and_federation_are_stored_exported_and_deleted_with_their_virtual_host() -> TestResult {
    let (mut broker, api) = managed(&[]).await?;
    let uri = "amqp://far:hunter2@127.0.0.1:1";
    let parameter = |component, value| json!({ "vhost": "v", "component": component, "name": "link", "value": value });
    let parameters = json!([
        parameter("shovel", json!({ "src-uri": uri, "src-queue": "in", "dest-uri": [uri], "dest-queue": "out" })),
        parameter("federation-upstream", json!({ "uri": uri })),
        parameter("federation-upstream-set", json!([{ "upstream": "link" }])),
    ]);
    let policies = [policy("federated", json!({ "federation-upstream-set": "all" }))];
    api.post("definitions", json!({ "vhosts": [{ "name": "v" }], "parameters": parameters, "policies": policies }))
        .await?;
    broker.logged("127.0.0.1:1").await?;
    assert!(!broker.log().contains("hunter2"));

    let (api, _) = restarted(&mut broker, rustix::process::Signal::KILL).await?;
    let export = api.get("definitions").await?;
    assert_eq!(
        (&export["parameters"], &export["policies"][0]["definition"]),
        (&parameters, &policies[0]["definition"])
    );
    api.delete("parameters/shovel/v/link").await?;
    let (api, _) = restarted(&mut broker, rustix::process::Signal::KILL).await?;
    assert_eq!(api.column("parameters", "component").await?, json!(["federation-upstream", "federation-upstream-set"]));
    api.delete("vhosts/v").await?;
    api.put("vhosts/v", NONE).await?;
    let (api, _) = restarted(&mut broker, rustix::process::Signal::KILL).await?;
    assert_eq!(api.get("parameters").await?, json!([]));
    Ok(())
}

#[tokio::test]
async fn a_check_lists_every_fault_once_and_changes_nothing() -> TestResult {
    let (_broker, api) = managed(&[]).await?;
    let before = api.get("definitions").await?;
    let binding = |source, queue| json!({ "source": source, "destination": queue, "destination_type": "queue" });
    let mut file = json!({
        "exchanges": [{ "name": "odd", "type": "tropic" }],
        "queues": [{ "name": "sound" }, { "name": "odd", "arguments": { "x-max-length": "many" } }],
        "bindings": [binding("odd", "sound"), binding("amq.topic", "odd"), binding("amq.topic", "none"), binding("amq.rabbitmq.event", "sound")],
    });
    let places = |report: &Value, kind: &str| -> Vec<String> {
        report[kind]
            .as_array()
            .unwrap()
            .iter()
            .map(|line| line.as_str().unwrap().split(' ').next().unwrap().into())
            .collect()
    };
    let report = api.post("definitions/%2F?check=true", file.clone()).await?;
    assert_eq!(places(&report, "faults"), ["exchanges[0]", "queues[1]", "bindings[2]"]);
    assert_eq!(report["notes"], json!([]));
    file = json!({ "queues": [file["queues"][0]] });
    for query in ["check=true", "check=1", "check"] {
        assert_eq!(api.post(&format!("definitions/%2F?{query}"), file.clone()).await?["faults"], json!([]));
    }
    assert_eq!(api.get("definitions").await?, before);
    Ok(())
}

#[tokio::test]
async fn json_that_is_not_definitions_is_refused() -> TestResult {
    let (_broker, api) = managed(&[]).await?;
    for file in [json!({ "name": "shop", "version": "1.0" }), json!({ "error": "not_authorized" })] {
        api.call("POST", "definitions", file).await?.assert_refused(400, "not a file of definitions");
    }
    api.post("definitions", json!({ "rabbit_version": "3.6.16" })).await.map(drop)
}

#[tokio::test]
async fn a_folder_is_loaded_as_one_whatever_the_order_and_the_encoding_of_its_files() -> TestResult {
    let folder = tempfile::tempdir()?;
    let queues = format!("\u{feff}{}", json!({ "queues": [{ "vhost": "v", "name": "café" }] }));
    fs::write(folder.path().join("1.json"), queues.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>())?;
    fs::write(folder.path().join("2.json"), json!({ "vhosts": [{ "name": "v" }] }).to_string())?;
    fs::write(folder.path().join("README.md"), "Not definitions.")?;
    let (_broker, api) = load(folder.path(), &[]).await?;
    assert_eq!(api.column("queues", "name").await?, json!(["café"]));
    Ok(())
}

#[tokio::test]
async fn users_in_the_file_replace_the_default_user_and_its_permissions() -> TestResult {
    let file = tempfile::NamedTempFile::new()?;
    for name in ["other", "first"] {
        fs::write(&file, json!({ "users": [user(name)] }).to_string())?;
        let (_broker, api) = load(file.path(), &[("default_user", "first"), ("default_pass", "chosen")]).await?;
        assert_eq!(api.as_user(name).column("users", "name").await?, json!([name]));
        assert_eq!(api.as_user(name).get("permissions").await?, json!([]));
    }
    Ok(())
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_crash_before_the_first_import_does_not_leave_guest_behind() -> TestResult {
    let folder = tempfile::tempdir()?;
    let (file, data) = (folder.path().join("definitions.json"), folder.path().join("data"));
    // The broker reads a pipe once it has stored its default user, and waits there until it is killed.
    rustix::fs::mkfifoat(rustix::fs::CWD, &file, rustix::fs::Mode::RWXU)?;
    let settings = |command: &mut std::process::Command| {
        command.args(["--bind", "127.0.0.1", "--amqp-port", "0", "--http-port", "0", "--data-dir"]).arg(&data);
        command.env("LEVERET_LOAD_DEFINITIONS", &file);
    };
    let mut first = leveret();
    settings(&mut first);
    let mut first = first.spawn()?;
    let pipe = file.clone();
    let writer = within("a reader", tokio::task::spawn_blocking(|| fs::File::options().write(true).open(pipe))).await;
    first.kill()?;
    first.wait()?;
    drop(writer???);

    fs::remove_file(&file)?;
    fs::write(&file, json!({ "users": [user("own")] }).to_string())?;
    let broker = Process::start_with(settings).await?;
    assert_eq!(Api::of(&broker).await?.as_user("own").column("users", "name").await?, json!(["own"]));
    Ok(())
}

#[tokio::test]
async fn unchanged_definitions_can_be_skipped_so_that_a_new_password_lasts() -> TestResult {
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, json!({ "users": [user("own")] }).to_string())?;
    let (mut broker, api) = load(file.path(), &[("skip_unchanged_definitions", "true")]).await?;
    api.as_user("own").put("users/own", json!({ "password": "new", "tags": "administrator" })).await?;
    for (users, password) in [(json!([user("own")]), "new"), (json!([user("own"), user("more")]), PASSWORD)] {
        fs::write(&file, json!({ "users": users }).to_string())?;
        broker.stop(rustix::process::Signal::KILL).await?;
        broker.launch()?;
        broker.ready().await?;
        Api::of(&broker).await?.with_login("own", password).get("whoami").await?;
    }
    Ok(())
}
