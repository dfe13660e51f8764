//! The lists of queues, exchanges, bindings, connections, channels and consumers.
//!
//! Every column of rabbitmqctl's is accepted. One that the API has no figure for stays empty, as RabbitMQ leaves
//! those that do not apply to a type of queue.

use serde_json::{Value as Json, json};

use crate::manage::ctl::api::READ_TIMEOUT;
use crate::manage::ctl::cell::{self, Cell};
use crate::manage::ctl::error::{ApiResultExt, CtlError, Result};
use crate::manage::ctl::output::{self, CommandOutput};
use crate::manage::ctl::session::CtlSession;
use crate::manage::ctl::table::{ColumnSet, TextTable, columns};

const QUEUES: ColumnSet = ColumnSet {
    default: "name,messages",
    all: columns![
        "name", "type", "state", "durable", "auto_delete", "exclusive", "arguments" => cell::arguments,
        "policy", "operator_policy", "effective_policy_definition" => cell::definition,
        "pid" = "name" => cell::queue_pid, "owner_pid" = "owner_pid_details.name" => cell::connection_pid,
        "messages", "messages_ready", "messages_unacknowledged", "messages_delayed", "messages_ram",
        "message_bytes", "message_bytes_ready", "message_bytes_unacknowledged", "memory", "duplicates_dropped",
        "consumers", "consumer_capacity", "consumer_utilisation", "exclusive_consumer_tag", "single_active_consumer_tag",
        "oldest_message_age_seconds",
        "leader" = "node", "members" => replicas, "online" => replicas,
        "exclusive_consumer_pid", "head_message_timestamp", "messages_persistent", "messages_ready_ram",
        "messages_unacknowledged_ram", "message_bytes_persistent", "message_bytes_ram", "disk_reads", "disk_writes",
    ],
};

const EXCHANGES: ColumnSet = ColumnSet {
    default: "name,type",
    all: columns![
        "name", "type", "durable", "auto_delete", "internal", "arguments" => cell::arguments, "policy",
        "messages_scheduled", "half_messages", "duplicates_dropped",
    ],
};

const BINDINGS: ColumnSet = ColumnSet {
    default: "source_name,source_kind,destination_name,destination_kind,routing_key,arguments",
    all: columns![
        "source_name" = "source", "source_kind" => |_, _| String::from("exchange").into(),
        "destination_name" = "destination", "destination_kind" = "destination_type",
        "routing_key", "arguments" => cell::arguments,
    ],
};

const CONNECTIONS: ColumnSet = ColumnSet {
    default: "user,peer_host,peer_port,state",
    all: columns![
        "pid" = "name" => cell::connection_pid, "name", "user", "vhost", "state", "channels", "connected_at",
        "host" => cell::address, "port", "peer_host" => cell::address, "peer_port",
        "protocol" => cell::protocol, "auth_mechanism", "client_properties" => cell::arguments, "user_provided_name",
        "timeout", "frame_max", "channel_max", "recv_oct", "send_oct",
        "ssl", "ssl_protocol", "ssl_cipher", "peer_cert_subject", "peer_cert_issuer", "peer_cert_validity",
        "ssl_hash", "ssl_key_exchange", "recv_cnt", "send_cnt", "send_pend", "container_id",
    ],
};

const MQTT_CONNECTIONS: ColumnSet = ColumnSet {
    default: "client_id,conn_name",
    all: columns![
        "client_id" = "client_properties.client_id", "conn_name" = "name", "pid" = "name" => cell::connection_pid,
        "user", "vhost", "connection_state" = "state", "protocol" => cell::protocol,
        "host" => cell::address, "port", "peer_host" => cell::address, "peer_port", "recv_oct", "send_oct",
        "ssl", "ssl_protocol", "ssl_cipher", "user_property" = "client_properties.user_property" => cell::arguments,
        "clean_sess", "exchange", "messages_unacknowledged", "messages_unconfirmed", "prefetch", "recv_cnt",
        "retainer_pid", "send_cnt", "send_pend", "ssl_hash", "ssl_key_exchange", "ssl_login_name", "will_msg",
    ],
};

const STOMP_CONNECTIONS: ColumnSet = ColumnSet {
    default: "session_id,conn_name",
    all: columns![
        "session_id" = "client_properties.session_id", "conn_name" = "name", "auth_login" = "user", "auth_mechanism",
        "connection" = "name" => cell::connection_pid, "connection_state" = "state", "protocol" => cell::protocol,
        "host" => cell::address, "port", "peer_host" => cell::address, "peer_addr" = "peer_host" => cell::address,
        "peer_port", "channels", "channel_max", "frame_max", "client_properties" => cell::arguments,
        "ssl", "ssl_protocol", "ssl_cipher", "channel", "implicit_connect", "ssl_hash", "ssl_key_exchange", "version",
    ],
};

const CHANNELS: ColumnSet = ColumnSet {
    default: "pid,user,consumer_count,messages_unacknowledged",
    all: columns![
        "pid" = "connection_details.name" => cell::channel_pid,
        "connection" = "connection_details.name" => cell::connection_pid,
        "name", "number", "user", "vhost", "transactional", "confirm", "consumer_count",
        "messages_unacknowledged", "messages_unconfirmed", "messages_uncommitted", "acks_uncommitted",
        "prefetch_count", "global_prefetch_count",
    ],
};

const CONSUMERS: ColumnSet = ColumnSet {
    default: "queue_name,channel_pid,consumer_tag,ack_required,prefetch_count,active,arguments",
    all: columns![
        "queue_name" = "queue.name", "channel_pid" = "channel_details" => cell::consumer_channel_pid, "consumer_tag",
        "ack_required", "prefetch_count", "active", "activity_status", "arguments" => cell::arguments,
        "messages_unacknowledged",
    ],
};

/// The API gives no replicas for a classic queue, where rabbitmqctl shows its node.
fn replicas(field: &Json, row: &Json) -> Cell {
    if field.is_null() { cell::words(&json!([row["node"]]), row) } else { cell::words(field, row) }
}

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
#[allow(clippy::enum_variant_names, reason = "they are the names of the commands")]
pub enum ListingsSubcommand {
    /// Lists the queues of a virtual host
    ListQueues {
        #[arg(help = QUEUES.help())]
        columns: Vec<String>,
        /// Only those that are available, which is all
        #[arg(long)]
        online: bool,
        /// Only those that are not available, which is none
        #[arg(long)]
        offline: bool,
        /// Only those that this node serves, which is all
        #[arg(long)]
        local: bool,
    },
    /// Lists the exchanges of a virtual host
    ListExchanges {
        #[arg(help = EXCHANGES.help())]
        columns: Vec<String>,
    },
    /// Lists the bindings of a virtual host
    ListBindings {
        #[arg(help = BINDINGS.help())]
        columns: Vec<String>,
    },
    /// Lists the consumers of a virtual host
    ListConsumers {
        #[arg(help = CONSUMERS.help())]
        columns: Vec<String>,
    },
    /// Lists the connections to every virtual host
    ListConnections {
        #[arg(help = CONNECTIONS.help())]
        columns: Vec<String>,
    },
    /// Lists the connections that speak MQTT
    ListMqttConnections {
        #[arg(help = MQTT_CONNECTIONS.help())]
        columns: Vec<String>,
    },
    /// Lists the connections that speak STOMP
    ListStompConnections {
        #[arg(help = STOMP_CONNECTIONS.help())]
        columns: Vec<String>,
    },
    /// Lists the channels of every connection
    ListChannels {
        #[arg(help = CHANNELS.help())]
        columns: Vec<String>,
    },
}

impl ListingsSubcommand {
    pub fn run(self, session: &CtlSession) -> Result<CommandOutput> {
        let vhost = session.vhost();
        let table = match self {
            Self::ListQueues { columns, online, offline, local } => {
                let time_limit = session.options.timeout.unwrap_or(READ_TIMEOUT).as_secs_f64();
                let banners =
                    [format!("Timeout: {time_limit:?} seconds ..."), format!("Listing queues for vhost {vhost} ...")];
                let queues = list(session, &QUEUES, &columns, &banners, route!("queues/{}", vhost))?;
                // No queue is ever offline.
                if offline && !online && !local { TextTable::new(&[], Vec::new()) } else { queues }
            }
            Self::ListExchanges { columns } => {
                let banner = format!("Listing exchanges for vhost {vhost} ...");
                list(session, &EXCHANGES, &columns, &[banner], route!("exchanges/{}", vhost))?
            }
            Self::ListBindings { columns } => {
                let banner = format!("Listing bindings for vhost {vhost}...");
                list(session, &BINDINGS, &columns, &[banner], route!("bindings/{}", vhost))?
            }
            Self::ListConsumers { columns } => {
                let banner = format!("Listing consumers in vhost {vhost} ...");
                list(session, &CONSUMERS, &columns, &[banner], route!("consumers/{}", vhost))?
            }
            Self::ListConnections { columns } => {
                list(session, &CONNECTIONS, &columns, &["Listing connections ...".into()], "connections")?
            }
            Self::ListMqttConnections { columns } => connections_of(session, "MQTT", &MQTT_CONNECTIONS, &columns)?,
            Self::ListStompConnections { columns } => connections_of(session, "STOMP", &STOMP_CONNECTIONS, &columns)?,
            Self::ListChannels { columns } => {
                list(session, &CHANNELS, &columns, &["Listing channels ...".into()], "channels")?
            }
        };
        Ok(CommandOutput::Table(table))
    }
}

fn connections_of(session: &CtlSession, protocol: &str, column_set: &ColumnSet, names: &[String]) -> Result<TextTable> {
    let columns = column_set.choose(names)?;
    session.announce(format!("Listing {protocol} connections ..."));
    let mut rows = session.api.rows("connections")?;
    rows.retain(|row| row["protocol"].as_str().is_some_and(|name| name.contains(protocol)));
    Ok(TextTable::new(&columns, rows))
}

fn list(
    session: &CtlSession,
    column_set: &ColumnSet,
    names: &[String],
    banners: &[String],
    path: &str,
) -> Result<TextTable> {
    let columns = column_set.choose(names)?;
    for banner in banners {
        session.announce(banner);
    }
    if let Some(table) = TextTable::fetch(&session.api, path, &columns).optional()? {
        return Ok(table);
    }
    // rabbitmqctl lists nothing for a virtual host that does not exist, and succeeds.
    output::to_stderr(&CtlError::no_vhost(session.vhost()).text);
    Ok(TextTable::new(&columns, Vec::new()))
}
