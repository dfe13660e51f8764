//! Listing queues and clients, and deleting and closing them.

use lapin::options::QueueDeclareOptions;

use crate::support::{Client, NONE, TestResult, Wire, eventually, json};
use crate::tool::{Ctl, start};

#[tokio::test(flavor = "multi_thread")]
async fn lists_show_current_counts_and_name_a_channel_alike() -> TestResult {
    let broker = start().await?;
    let client = broker.client().await?.with_prefetch(1).await?;
    client.declare("jobs", QueueDeclareOptions::durable(), json!({ "x-max-length": 9 })).await?;
    client.bind("jobs", "amq.topic", "a.#", NONE).await?;
    client.put("jobs", "abc").await?;
    let mut inbox = client.consume("jobs", NONE).await?;
    inbox.next().await?;

    assert_eq!(broker.ctl("-q list_queues").ok(), "name\tmessages\njobs\t3\n");
    let queue = broker.script("list_queues messages_ready messages_unacknowledged consumers policy arguments");
    assert_eq!(queue, "2\t1\t1\t\t[{\"x-max-length\",9},{\"x-queue-type\",\"classic\"}]\n");
    assert!(broker.script("list_exchanges").starts_with("\tdirect\namq.direct\tdirect\n"));
    assert!(broker.script("list_bindings").ends_with("amq.topic\texchange\tjobs\tqueue\ta.#\t[]\n"));

    let channel = broker.script("list_consumers channel_pid");
    let connection = broker.script("list_connections pid");
    let expected = format!("{}\t{}\t1\n", channel.trim(), connection.trim());
    assert!(broker.script("list_channels pid connection messages_unacknowledged").contains(&expected));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_name_cannot_forge_a_row_or_drive_the_terminal() -> TestResult {
    let broker = start().await?;
    let name = "a\t9\u{1b}[2J\"";
    broker.client().await?.declare(name, QueueDeclareOptions::durable(), NONE).await?;
    assert_eq!(broker.script("list_queues"), "a\\t9\\u{1b}[2J\"\t0\n");
    assert_eq!(broker.json("list_queues name"), json!([{ "name": name }]));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_queue_is_deleted_only_if_its_conditions_hold() -> TestResult {
    let broker = start().await?;
    let client = broker.client().await?;
    let queue = client.queue(NONE).await?;
    client.put(&queue, "abc").await?;
    broker.ctl(&format!("delete_queue {queue} --if-empty")).fails(69, "not empty");
    assert_eq!(broker.script(&format!("purge_queue {queue}\nlist_queues messages")), "0\n");
    let inbox = client.consume(&queue, NONE).await?;
    broker.ctl(&format!("delete_queue {queue} --if-unused")).fails(69, "in use");
    client.cancel(&inbox).await?;

    client.put(&queue, "de").await?;
    assert!(broker.ctl(&format!("delete_queue {queue}")).ok().ends_with("deleted with 2 ready messages\n"));
    broker.ctl(&format!("delete_queue {queue}")).fails(64, "No such queue");
    broker.ctl(&format!("purge_queue {queue}")).fails(65, "not found");
    Ok(())
}

/// As the tests of the Java and .NET clients do it.
#[tokio::test(flavor = "multi_thread")]
async fn a_connection_is_found_by_its_port_or_its_name_and_closed_by_its_pid() -> TestResult {
    let broker = start().await?;
    let properties = lapin::ConnectionProperties::default().with_connection_name("bystander".into());
    let bystander = lapin::Connection::connect(&broker.url(), properties).await?;
    let mut wire = Wire::open(&broker.url()).await?;

    let listed = broker.ctl("-n rabbit@localhost list_connections -q pid peer_port client_properties").ok();
    assert!(listed.contains(r#"{"connection_name","bystander"}"#), "{listed}");
    let port = format!("\t{}\t", wire.socket.local_addr()?.port());
    let (pid, _) = listed.lines().find_map(|line| line.split_once(&port)).unwrap();
    broker.script(&format!("close_connection {pid} `Closed für a test`"));
    wire.closed(320, "Closed für a test").await?;

    bystander.create_channel().await?;
    broker.script(&format!("close_connection {pid} again"));
    broker.ctl("close_connection bystander why").fails(65, "not a connection's pid");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn closing_many_connections_spares_those_not_named() -> TestResult {
    let broker = start().await?;
    broker.script(
        "add_vhost v\nadd_user ann pw\nset_permissions_globally ann .* .* .*\nset_permissions -p v guest .* .* .*",
    );
    let mut clients = Vec::new();
    for (login, vhost) in
        [("guest:guest", "%2f"), ("ann:pw", "%2f"), ("ann:pw", "v"), ("guest:guest", "%2f"), ("guest:guest", "v")]
    {
        clients.push(Client::connect(&format!("amqp://{login}@{}/{vhost}", broker.address())).await?);
    }
    for (command, output, left) in [
        ("close_all_connections --limit 1 why", "Closed 1 connections\n", "ann\t/\nann\tv\nguest\t/\nguest\tv\n"),
        ("close_all_user_connections ann why", "", "guest\t/\nguest\tv\n"),
        ("close_all_connections why", "Closed 1 connections\n", "guest\tv\n"),
        ("close_all_connections --global why", "Closed 1 connections\n", ""),
    ] {
        assert_eq!(broker.script(command), output);
        eventually(left.to_owned(), async || Ok(broker.script("list_connections user vhost"))).await?;
    }
    Ok(())
}
