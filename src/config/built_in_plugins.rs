//! RabbitMQ's plugins that need nothing here.

pub const MQTT: &str = "rabbitmq_mqtt";
pub const PROMETHEUS: &str = "rabbitmq_prometheus";
pub const STOMP: &str = "rabbitmq_stomp";
pub const WEB_MQTT: &str = "rabbitmq_web_mqtt";
pub const WEB_STOMP: &str = "rabbitmq_web_stomp";

/// The plugins whose features Leveret has.
pub const BUILT_IN: [&str; 30] = [
    "rabbitmq_amqp1_0",
    "rabbitmq_auth_backend_cache",
    "rabbitmq_auth_backend_http",
    "rabbitmq_auth_backend_ldap",
    "rabbitmq_auth_backend_oauth2",
    "rabbitmq_auth_mechanism_ssl",
    "rabbitmq_consistent_hash_exchange",
    "rabbitmq_delayed_message_exchange",
    "rabbitmq_event_exchange",
    "rabbitmq_exchange_federation",
    "rabbitmq_federation",
    "rabbitmq_federation_common",
    "rabbitmq_federation_management",
    "rabbitmq_federation_prometheus",
    "rabbitmq_jms_topic_exchange",
    "rabbitmq_management",
    "rabbitmq_management_agent",
    "rabbitmq_message_deduplication",
    MQTT,
    "rabbitmq_peer_discovery_common",
    "rabbitmq_peer_discovery_k8s",
    PROMETHEUS,
    "rabbitmq_queue_federation",
    "rabbitmq_shovel",
    "rabbitmq_shovel_management",
    "rabbitmq_shovel_prometheus",
    STOMP,
    "rabbitmq_web_dispatch",
    WEB_MQTT,
    WEB_STOMP,
];
