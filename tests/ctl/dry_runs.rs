//! `--dry-run` changes nothing, whatever the command.

use crate::support::{NONE, TestResult, dead_letter_to, eventually};
use crate::tool::{Ctl, start};

#[tokio::test(flavor = "multi_thread")]
async fn a_command_says_what_it_would_do_or_refuses() -> TestResult {
    let broker = start().await?;
    let client = broker.client().await?;
    let (queue, other) = (client.queue(NONE).await?, client.queue(NONE).await?);
    client.put(&queue, "abc").await?;
    for (command, verdict) in [
        (format!("purge_queue {queue}"), "3 messages would be lost"),
        (format!("delete_queue {queue}"), "3 messages would be lost"),
        ("delete_vhost /".into(), "3 messages would be lost"),
        (r#"set_policy cap .* {"max-length":1}"#.into(), "2 messages would be lost"),
        (format!("move_messages {queue} {other}"), "3 messages would be moved"),
        ("delete_user guest".into(), "1 open connection"),
        ("close_all_user_connections guest why".into(), "1 open connection"),
    ] {
        let output = broker.ctl(&format!("{command} --dry-run")).ok();
        assert!(output.starts_with("Dry run: ") && output.contains(verdict), "{command}: {output}");
    }
    assert_eq!(broker.json(&format!("--dry-run purge_queue {queue}"))["messages_lost"], 3);
    for command in ["stop_app", "add_vhost v", "close_all_connections why"] {
        broker.ctl(&format!("{command} --dry-run")).fails(64, "no dry run");
    }
    assert_eq!(client.contents(&queue).await?, "abc");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_redrive_takes_one_group_and_says_what_it_left() -> TestResult {
    let broker = start().await?;
    let client = broker.client().await?;
    let dead = client.queue(NONE).await?;
    let queues = [client.queue(dead_letter_to(&dead)).await?, client.queue(dead_letter_to(&dead)).await?];
    for queue in [&queues[0], &queues[0], &queues[1]] {
        client.put(queue, "a").await?;
        client.reject_next(queue, false).await?;
    }
    eventually(3, async || client.depth(&dead).await).await?;
    assert_eq!(broker.script(&format!("list_dead_letters {dead} count reason")), "2\trejected\n1\trejected\n");
    let ids = broker.script(&format!("list_dead_letters {dead} id"));
    let largest = ids.lines().next().unwrap();
    assert_eq!(broker.script(&format!("redrive_queue {dead} --group {largest}")), "Moved 2 messages\n");
    client.delete(&queues[1]).await?;
    assert!(broker.script(&format!("redrive_queue {dead}")).contains("Left 1 message that died in queue"));
    Ok(())
}
