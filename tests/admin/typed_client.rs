//! `rabbitmq_http_client`, on which `rabbitmqadmin` is built, refuses an answer with a field missing.

use rabbitmq_http_client::api::Client as Typed;
use rabbitmq_http_client::commons::*;
use rabbitmq_http_client::password_hashing::base64_encoded_salted_password_hash_sha256;
use rabbitmq_http_client::requests::*;

use crate::api::*;
use crate::support::*;

fn typed(api: &Api) -> Typed<String, &'static str, &'static str> {
    Typed::from_http_client(api.http.clone(), format!("{}/api", api.root), "guest", "guest")
}

#[tokio::test]
async fn it_manages_queues_exchanges_bindings_and_messages() -> TestResult {
    let (_broker, api) = managed(&[]).await?;
    let client = typed(&api);
    client.declare_classic_queue("/", "classic").await?;
    client.declare_quorum_queue("/", "quorum").await?;
    client.declare_stream("/", &StreamParams::with_expiration_and_length_limit("stream", "7D", 1 << 30)).await?;
    client.declare_exchange("/", &ExchangeParams::durable_topic("x", None)).await?;
    client.bind_queue("/", "quorum", "x", Some("a.#"), json!({ "n": 1 }).as_object().cloned()).await?;
    client.bind_exchange("/", "x", "amq.fanout", None, None).await?;
    assert!(client.publish_message("/", "x", "a.b", "hello", Default::default()).await?.routed);

    assert_eq!(client.get_queue_info("/", "quorum").await?.message_count, 1);
    assert_eq!(client.list_queues_with_details().await?.len(), 3);
    assert_eq!(client.list_queues_in_paged("/", &PaginationParams::new(2, 2)).await?.len(), 1);
    assert_eq!(client.list_streams().await?.len(), 1);
    assert_eq!(client.list_exchanges().await?.len(), 10);
    assert_eq!(client.get_exchange_info("/", "x").await?.exchange_type, "topic");
    assert_eq!(client.list_bindings().await?.len(), 5);
    assert_eq!(client.get_messages("/", "quorum", 1, "ack_requeue_true").await?[0].payload, "hello");
    assert_eq!(client.export_vhost_definitions_as_data("/").await?.queues.len(), 3);
    assert_eq!(client.export_cluster_wide_definitions_as_data().await?.bindings.len(), 2);

    let binding = client.list_exchange_bindings_with_source("/", "x").await?.remove(0);
    client.delete_binding(&BindingDeletionParams::from_binding_info(&binding), false).await?;
    assert_eq!(client.list_queue_bindings("/", "quorum").await?.len(), 1);
    client.purge_queue("/", "quorum").await?;
    client.delete_queues("/", &["classic", "quorum", "stream"], false).await?;
    Ok(client.delete_exchange("/", "x", false).await?)
}

#[tokio::test]
async fn it_manages_virtual_hosts_users_policies_and_limits() -> TestResult {
    let (_broker, api) = managed(&[]).await?;
    let client = typed(&api);
    client
        .create_vhost(&VirtualHostParams::named("v").with_default_queue_type(QueueType::Quorum).with_tags(vec!["t"]))
        .await?;
    let hash = base64_encoded_salted_password_hash_sha256(b"salt", PASSWORD);
    client.create_user(&UserParams::management("u", &hash)).await?;
    assert_eq!(api.as_user("u").get("whoami").await?["name"], "u");
    assert_eq!(client.list_users_without_permissions().await?.len(), 1);
    client.grant_full_permissions("u", "v").await?;
    client
        .declare_topic_permissions(&TopicPermissions { user: "u", vhost: "v", write: "a", read: "b", exchange: "x" })
        .await?;
    let policy = PolicyParams::new("v", "p", ".*", PolicyDefinitionBuilder::new().max_length(5).build());
    client.declare_policy(&policy).await?;
    client.declare_operator_policy(&policy).await?;
    client.set_user_limit("u", EnforcedLimitParams::new(UserLimitTarget::MaxChannels, 5)).await?;
    client.set_vhost_limit("v", EnforcedLimitParams::new(VirtualHostLimitTarget::MaxQueues, 5)).await?;
    client.set_cluster_name("warren").await?;
    client.set_cluster_tags(json!({ "region": "eu" }).as_object().cloned().unwrap()).await?;

    assert_eq!(client.get_vhost("v").await?.default_queue_type.as_deref(), Some("quorum"));
    assert_eq!([client.list_vhosts().await?.len(), client.list_users().await?.len()], [2, 2]);
    assert_eq!(client.current_user().await?.name, "guest");
    assert_eq!(client.get_permissions("v", "u").await?.read, ".*");
    assert_eq!(client.get_topic_permissions_of("v", "u").await?.read, "b");
    assert_eq!([client.list_policies().await?.len(), client.list_operator_policies().await?.len()], [1, 1]);
    assert_eq!([client.list_all_user_limits().await?.len(), client.list_all_vhost_limits().await?.len()], [1, 1]);
    assert_eq!(client.list_runtime_parameters().await?.len(), 2);
    assert_eq!(client.list_global_runtime_parameters().await?.len(), 2);
    assert_eq!(client.get_cluster_name().await?.name, "warren");
    assert_eq!(client.get_cluster_tags().await?.0["region"], "eu");
    assert_eq!(client.export_cluster_wide_definitions_as_data().await?.users.len(), 2);

    client.enable_vhost_deletion_protection("v").await?;
    assert!(client.delete_vhost("v", false).await.is_err());
    client.disable_vhost_deletion_protection("v").await?;
    client.delete_vhost("v", false).await?;
    Ok(client.delete_users(vec!["u"]).await?)
}

#[tokio::test]
async fn it_reads_the_node_and_its_clients() -> TestResult {
    let (broker, api) = managed(&[]).await?;
    let (client, amqp) = (typed(&api), api.connect().await?);
    let _inbox = amqp.consume(&amqp.queue(NONE).await?, NONE).await?;
    let overview = client.overview().await?;
    assert_eq!((overview.rabbitmq_version.as_str(), overview.product_name.as_str()), ("4.2.5", "Leveret"));
    assert_eq!(client.list_nodes().await?[0].name, overview.node);
    assert!(client.get_node_memory_footprint(&overview.node).await?.breakdown.is_some());
    client.enable_all_stable_feature_flags().await?;
    client.list_deprecated_features_in_use().await?;
    client.rebalance_queue_leaders().await?;
    client.health_check_cluster_wide_alarms().await?;
    client.health_check_if_node_is_quorum_critical().await?;
    client.health_check_port_listener(broker.address().port()).await?;
    client.health_check_protocol_listener(SupportedProtocol::AMQP).await?;
    assert!(client.health_check_protocol_listener(SupportedProtocol::MQTT).await.is_err());

    let (connection, channel) = (client.list_connections().await?.remove(0), client.list_channels().await?.remove(0));
    assert_eq!(client.get_connection_info(&connection.name).await?.username, "guest");
    assert_eq!(client.get_channel_info(&channel.name).await?.consumer_count, 1);
    assert_eq!([client.list_user_connections("guest").await?.len(), client.list_consumers().await?.len()], [1, 1]);
    client.close_connection(&connection.name, Some("done"), false).await?;
    eventually(0, async || Ok(client.list_connections().await?.len())).await
}
