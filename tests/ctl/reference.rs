//! The same commands for `leveretctl` and for `rabbitmqctl`.
//!
//! `RABBITMQCTL` is the command, with any arguments of its own, and `REFERENCE_AMQP` is that broker's AMQP
//! address, such as `127.0.0.1:5672`. The test keeps to a virtual host and a user that it makes and deletes.

use std::process::Command;

use anyhow::Context;
use lapin::options::QueueDeclareOptions;

use crate::support::{Client, NONE, TestResult, json, unique};
use crate::tool::{Ctl, Run, start};

/// `@` stands for the name of both the virtual host and the user.
const SET_UP: &str = r"add_vhost @ --description `a b` --tags x,y
    -q add_user @ secret
    set_permissions -p @ @ .*|\. .* .*";

const COMMANDS: &str = r#"add_user @ again
    set_user_tags @ monitoring other
    authenticate_user @ secret --formatter json
    authenticate_user @ wrong
    change_password @-none x
    list_permissions -p @
    list_permissions -p @-none
    set_permissions -p @-none @ a b c
    list_user_permissions @ --formatter json
    set_topic_permissions -p @ @ amq.topic a b
    list_user_topic_permissions @
    set_policy -p @ p ^jobs {"max-length":5,"expires":100000000} --priority 2 --apply-to queues
    set_policy -p @ p . {"misspelt":1}
    list_policies -p @ -q
    clear_policy -p @ none
    list_vhost_limits -p @
    list_user_limits --user @
    set_vhost_limits -p @ {"max-queues":50,"max-connections":9}
    list_vhost_limits -p @
    list_parameters -p @ --formatter json
    set_user_limits @ {"max-channels":5}
    list_queues -p @
    list_queues -p @ -s name,durable type arguments policy effective_policy_definition messages_ready message_bytes
    list_queues -p @ name arguments policy operator_policy --formatter json
    list_queues -p @ unknown
    list_exchanges -p @ name type durable internal --formatter csv
    list_bindings -p @ --no-table-headers
    list_consumers -p @ queue_name ack_required prefetch_count active arguments
    trace_off -p @ -q
    delete_queue -p @ jobs --if-empty
    purge_queue -p @ none
    delete_queue -p @ jobs
    close_all_connections -p @ why"#;

const TEAR_DOWN: &str = "delete_vhost @\ndelete_user @";

/// The exit code and the lines of output. Rows have no fixed order.
fn comparable(run: &Run) -> (i32, Vec<&str>) {
    let mut lines: Vec<_> = run.out.lines().collect();
    lines.sort_unstable();
    (run.code, lines)
}

async fn fill(address: &str, name: &str) -> anyhow::Result<impl Sized> {
    let client = Client::connect(&format!("amqp://{name}:secret@{address}/{name}")).await?.with_prefetch(1).await?;
    client.declare("jobs", QueueDeclareOptions::durable(), json!({ "x-dead-letter-exchange": "dé\"x" })).await?;
    client.bind("jobs", "amq.topic", "a.#", NONE).await?;
    client.put("jobs", "abc").await?;
    let mut inbox = client.consume("jobs", json!({ "x-priority": 2 })).await?;
    inbox.next().await?;
    Ok((client, inbox))
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs RabbitMQ, named by RABBITMQCTL and REFERENCE_AMQP"]
async fn output_and_exit_codes_are_those_of_rabbitmqctl() -> TestResult {
    let variable = |name| std::env::var(name).with_context(|| format!("set {name}"));
    let command = variable("RABBITMQCTL")?;
    let address = variable("REFERENCE_AMQP")?;
    let (program, arguments) = command.split_once(' ').unwrap_or((&command, ""));
    let broker = start().await?;
    let name = unique("ctl");
    let mut differences = Vec::new();
    let mut compare = |script: &str| {
        for line in script.replace('@', &name).lines().map(str::trim) {
            let ours = broker.ctl(line);
            let theirs = Run::of(&mut Command::new(program), &format!("{arguments} {line}"), "");
            if comparable(&ours) != comparable(&theirs) {
                differences.push(format!("{line}\n  leveretctl:  {ours:?}\n  rabbitmqctl: {theirs:?}"));
            }
        }
    };
    compare(SET_UP);
    let own_address = broker.address().to_string();
    let clients = tokio::try_join!(fill(&own_address, &name), fill(&address, &name));
    if clients.is_ok() {
        compare(COMMANDS);
    }
    compare(TEAR_DOWN);
    assert!(differences.is_empty(), "{}", differences.join("\n"));
    clients.map(drop)
}
