//! Users, virtual hosts and permissions.

use crate::support::{Client, NONE, TestResult, assert_refused, json};
use crate::tool::{Ctl, Run, start};

#[tokio::test(flavor = "multi_thread")]
async fn a_new_user_can_do_what_they_are_permitted_even_after_a_crash() -> TestResult {
    let mut broker = start().await?;
    broker.script("add_vhost /test\nadd_user ann secret\nset_permissions -p /test ann ^ann\\. .* .*");
    broker.crash().await?;
    let client = Client::connect(&format!("amqp://ann:secret@{}/%2ftest", broker.address())).await?;
    client.declare("ann.jobs", Default::default(), NONE).await?;
    assert_refused(client.declare("jobs", Default::default(), NONE).await, 403, "configure access");

    assert_eq!(broker.script("list_permissions -p /test"), "ann\t^ann\\.\t.*\t.*\n");
    broker.script("set_permissions_globally ann a b c\nclear_permissions -p /test ann");
    assert_eq!(broker.script("list_user_permissions ann"), "/\ta\tb\tc\n");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn passwords_come_from_an_argument_or_a_line_of_input() -> TestResult {
    let broker = start().await?;
    Run::of(&mut broker.tool(), "add_user ann", "\u{feff}two words \r\nignored\n").ok();
    assert_eq!(broker.script("authenticate_user ann `two words `"), "Success\n");
    broker.ctl("add_user ann other").fails(70, "already exists");
    broker.ctl("authenticate_user ann other").fails(65, "invalid credentials");
    broker.ctl("add_user bob").fails(65, "Password is not provided");

    broker.script("set_user_tags ann monitoring x\nchange_password ann -- -dash\nauthenticate_user ann -- -dash\nclear_password ann");
    broker.ctl("authenticate_user ann -- -dash").fails(65, "invalid credentials");
    broker.ctl("authenticate_user ann ``").fails(65, "invalid credentials");
    assert_eq!(broker.json("list_users")[0], json!({ "user": "ann", "tags": ["monitoring", "x"] }));

    let hash = broker.script("hash_password pw");
    broker.script(&format!("add_user bob {} --pre-hashed-password\nauthenticate_user bob pw", hash.trim()));
    broker.script("delete_user ann\ndelete_user ann");
    for line in ["change_password ann x", "clear_password ann", "set_user_tags ann", "set_permissions ann a b c"] {
        broker.ctl(line).fails(67, "does not exist");
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_name_is_never_taken_for_part_of_a_route() -> TestResult {
    let broker = start().await?;
    broker.client().await?.queue(NONE).await?;
    for name in ["bulk-delete", "detailed", "..", "a/b?c#d%2F é"] {
        broker.script(&format!("add_user `{name}` p\nadd_vhost `{name}`\nset_permissions -p `{name}` `{name}` a b c"));
        assert_eq!(
            broker.script(&format!("list_permissions -p `{name}`\nlist_queues -p `{name}`")),
            format!("{name}\ta\tb\tc\n")
        );
        broker.script(&format!("delete_user `{name}`\ndelete_vhost `{name}`"));
    }
    assert_eq!(broker.script("list_users\nlist_vhosts"), "guest\t[administrator]\n/\n");

    broker.script("set_topic_permissions guest amq.topic a b\nset_topic_permissions guest logs c d");
    broker.ctl("clear_topic_permissions guest ``").fails(65, "a name is empty");
    assert_eq!(broker.script("clear_topic_permissions guest logs\nlist_topic_permissions"), "guest\tamq.topic\ta\tb\n");
    assert_eq!(broker.script("clear_topic_permissions guest\nlist_user_topic_permissions guest"), "");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_virtual_host_keeps_what_a_command_does_not_name() -> TestResult {
    let broker = start().await?;
    broker.script(
        "add_vhost v --description `the shop` --tags a,b --default-queue-type quorum
         add_vhost v
         enable_vhost_deletion_protection v
         set_vhost_tags v c",
    );
    let listed = broker.script("list_vhosts name,description tags default_queue_type");
    assert_eq!(listed.lines().last(), Some("v\tthe shop\t[c]\tquorum"));
    broker.ctl("delete_vhost v").fails(69, "protected");
    broker.script("update_vhost_metadata v --description new\ndisable_vhost_deletion_protection v");
    assert_eq!(broker.json("list_vhosts description tags")[1], json!({ "description": "new", "tags": ["c"] }));
    broker.script("delete_vhost v");
    broker.ctl("delete_vhost v").fails(65, "Virtual host 'v' does not exist");
    broker.ctl("add_vhost v --default-queue-type lazy").fails(65, "lazy");
    Ok(())
}
