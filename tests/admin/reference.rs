//! The requests of `requests.txt` get the answers that RabbitMQ gives.

use anyhow::{Context, Result};
use serde_json::Value;

use crate::api::*;
use crate::support::*;

const REQUESTS: &str = include_str!("requests.txt");

/// The fields, by how their names begin, that RabbitMQ has and Leveret lacks. docs/http-api.md gives the kinds.
const ABSENT: &str = "auth_mechanisms cached_segments callbacks cluster_links config_files context_switches cowboy_opts \
    crypto_lib_version deliveries disk_free_details disk_reads disk_writes experiment_level explanation \
    fd_used_details garbage_collection gc_ idle_since incoming internal io_ log_files mem_calculation_strategy \
    mem_used_details message_bytes_dlx message_bytes_paged_out message_bytes_persistent message_bytes_ram \
    messages_paged_out messages_persistent messages_ready_ messages_unacknowledged_ram metrics_gc_queue_length mnesia_ \
    msg_store_ net_ticktime open_files outgoing peer_cert_ pending_raft_commands proc_used_details publishers publishes \
    queue_index_ ra_open_file_metrics readers recv_cnt recv_oct reductions require_level sample_retention_policies \
    segments send_cnt send_oct send_pend socket_opts sockets_used_details ssl_ storage_version totals type_specific \
    user_who_performed_action";

/// Opens a connection that consumes from a queue of its own, and returns its name once the broker shows it.
async fn connect(api: &Api, vhost: &str, user: &str) -> Result<(Client, Inbox, String)> {
    api.permit(vhost, user, EVERYTHING).await?;
    let client = Client::connect(&api.as_user(user).amqp_url(vhost)).await?;
    client.declare("held", lapin::options::QueueDeclareOptions::exclusive(), NONE).await?;
    let inbox = client.consume("held", NONE).await?;
    client.put("held", "a").await?;
    // RabbitMQ's figures are some seconds old.
    for (path, figure) in [("queues/{}/held", "/messages_unacknowledged"), ("vhosts/{}/channels", "/0/consumer_count")]
    {
        let shown = async || Ok(api.get(&path.replace("{}", vhost)).await?.pointer(figure).cloned());
        eventually(Some(json!(1)), shown).await?;
    }
    let name = escaped(&api.get(&format!("vhosts/{vhost}/connections")).await?[0]["name"]);
    Ok((client, inbox, name))
}

/// Sends every request, and checks its status. `name` begins the names of the virtual hosts and users.
async fn run(api: &Api, name: &str) -> Result<Vec<(&'static str, Answer)>> {
    let node = api.get("overview").await?["node"].as_str().context("no node")?.to_owned();
    let (mut answers, mut open, mut wrong) = (Vec::new(), None::<(Client, Inbox, String)>, Vec::new());
    for row in rows(REQUESTS) {
        if row == "connect" {
            open = Some(connect(api, name, name).await?);
            continue;
        }
        let connection = open.as_ref().map_or("", |(.., name)| name);
        let line =
            row.replace("$NODE", &node).replace("$CONNECTION", connection).replace("$V", name).replace("$U", name);
        let [status, user, method, path, body] = words(&line);
        let sender = match user {
            "root" => api.clone(),
            "-" => api.anonymous(),
            user => api.as_user(user),
        };
        let answer = sender.send(method, path, body.to_owned()).await?;
        if answer.status.to_string() != status.trim_end_matches(['=', '~']) {
            wrong.push(format!("{row}\n  {} gave {} {}", api.root, answer.status, answer.body));
        }
        answers.push((row, answer));
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    Ok(answers)
}

/// Notes where `ours` lacks a field of `theirs`, or has another type there.
fn compare_shapes(theirs: &Value, ours: &Value, path: &str, faults: &mut Vec<String>) {
    match (theirs, ours) {
        (Value::Object(theirs), Value::Object(ours)) => {
            for (name, value) in theirs {
                match ours.get(name) {
                    Some(ours) => compare_shapes(value, ours, &format!("{path}.{name}"), faults),
                    None if name.contains('@') || ABSENT.split(' ').any(|absent| name.starts_with(absent)) => {}
                    None => faults.push(format!("{path}.{name} is missing")),
                }
            }
        }
        (Value::Array(theirs), Value::Array(ours)) => {
            let identity = |item: &Value| ["name", "destination", "routing_key"].map(|field| item[field].clone());
            for item in theirs {
                if let Some(ours) = ours.iter().find(|ours| identity(ours) == identity(item)) {
                    compare_shapes(item, ours, path, faults);
                }
            }
        }
        // Erlang writes an empty object as a list, and nothing in several ways.
        (Value::Array(empty), Value::Object(_)) if empty.is_empty() => {}
        (Value::Null, _) => {}
        (Value::String(empty), _) if empty.is_empty() => {}
        _ if std::mem::discriminant(theirs) == std::mem::discriminant(ours) => {}
        _ => faults.push(format!("{path} is {ours}, not like {theirs}")),
    }
}

#[tokio::test]
async fn every_request_gets_the_status_that_rabbitmq_gives() -> TestResult {
    let (_broker, api) = managed(&[]).await?;
    run(&api, "compared").await.map(drop)
}

/// `REFERENCE_HTTP` and `REFERENCE_AMQP` are addresses such as `127.0.0.1:15672`, where guest can log in.
#[tokio::test]
#[ignore = "needs RabbitMQ 4.2.5"]
async fn statuses_errors_and_shapes_are_those_of_a_running_rabbitmq() -> TestResult {
    let address = |name| anyhow::Ok(std::env::var(name).with_context(|| format!("{name} is not set"))?.parse()?);
    let reference = Api::new(address("REFERENCE_HTTP")?, address("REFERENCE_AMQP")?)?;
    let ((_broker, api), name) = (managed(&[]).await?, unique("compared"));
    let mut report = Vec::new();
    for ((row, theirs), (_, ours)) in run(&reference, &name).await?.into_iter().zip(run(&api, &name).await?) {
        let mut faults = Vec::new();
        let [status, _] = words(row);
        if status.ends_with('~') {
            continue;
        } else if theirs.body.get("error").is_none() {
            compare_shapes(&theirs.body, &ours.body, "", &mut faults);
        } else if theirs.body["error"] != ours.body["error"] {
            faults.push(format!("{} is not the error of {}", ours.body, theirs.body));
        }
        if status.ends_with('=')
            && (&theirs.body, theirs.headers.get("location")) != (&ours.body, ours.headers.get("location"))
        {
            faults.push(format!("{ours:?} is not {theirs:?}"));
        }
        report.extend(faults.into_iter().map(|fault| format!("{row}\n  {fault}")));
    }
    assert!(report.is_empty(), "{}", report.join("\n"));
    Ok(())
}
