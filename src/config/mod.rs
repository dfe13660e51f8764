//! The broker's settings.
//!
//! The table in this file is the one place that names a setting: the file, the `LEVERET_*` variables and
//! [`Config::set`] all go through it, so a value means the same wherever it was written.

mod auth;
pub mod built_in_plugins;
mod endpoint;
mod for_tests;
mod ldap_query;
mod listen;
mod parse;
#[cfg(feature = "program")]
mod rabbitmq;
#[cfg(feature = "program")]
mod sources;
mod terms;
#[cfg(test)]
mod tests;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::{env, fmt};

use ::config::Value;
use ipnet::IpNet;

pub use auth::{BackendKind, BackendPair, ClientTls, LdapBind, LdapEncryption};
pub use endpoint::{NodeAddress, is_node_name};
pub use ldap_query::{LdapOperand, LdapQuery};
pub use listen::BindAddress;
#[cfg(feature = "ctl")]
pub use rabbitmq::plugins;
#[cfg(feature = "program")]
pub use sources::Flags;

use crate::time::Millis;

const MIB: usize = 1 << 20;
const LARGEST_MESSAGE: u64 = 128 * MIB as u64;
const FRAME_SIZES: RangeInclusive<u64> = 8192..=128 * MIB as u64;
pub(crate) const LONGEST_CONSOLE_SESSION: Millis = Millis::from_mins(12 * 60);
pub(crate) const MECHANISMS: [&str; 4] = ["PLAIN", "AMQPLAIN", "ANONYMOUS", "EXTERNAL"];
/// The settings that can change while the broker runs. Each is read when a client connects or subscribes.
pub(crate) const ADJUSTABLE: [&str; 4] = ["channel_max", "consumer_timeout", "heartbeat", "loopback_users"];

/// Each row is `name: type = default, parser;`. A name that ends in `_pass` or `_secret` is never shown.
macro_rules! settings {
    ($($(#[$doc:meta])* $name:ident: $type:ty = $default:expr, $parse:expr;)*) => {
        /// The settings of one broker. The default is what `leveret` runs with when given none.
        #[derive(Clone, PartialEq)]
        pub struct Config { $($(#[$doc])* pub(crate) $name: $type),* }

        impl Default for Config {
            fn default() -> Self {
                Self { $($name: $default),* }
            }
        }

        impl fmt::Debug for Config {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct("Config")
                    $(.field(stringify!($name), if is_secret(stringify!($name)) { &"(hidden)" } else { &self.$name }))*
                    .finish()
            }
        }

        impl Config {
            const NAMES: &[&str] = &[$(stringify!($name)),*];

            /// `None` for an unknown name. The error says what the setting expects.
            fn assign(&mut self, name: &str, value: &Value) -> Option<Result<(), String>> {
                match name {
                    $(stringify!($name) => Some($parse(value).map(|parsed| self.$name = parsed)),)*
                    _ => None,
                }
            }
        }
    };
}

settings! {
    data_dir: PathBuf = default_data_dir(), parse::path;
    /// Keep nothing when the broker stops.
    memory: bool = false, parse::switch;
    bind: IpAddr = Ipv6Addr::UNSPECIFIED.into(), parse::address;
    /// Where the listeners without TLS are. `None` follows `bind`.
    plaintext_bind: Option<IpAddr> = None, parse::or_auto(parse::address);
    /// Each listener has a port, which is `None` if it is off, and may have addresses of its own.
    amqp_port: Option<u16> = Some(5672), parse::port;
    amqp_bind: Vec<BindAddress> = Vec::new(), parse::bind_addresses;
    amqps_port: Option<u16> = Some(5671), parse::port;
    amqps_bind: Vec<BindAddress> = Vec::new(), parse::bind_addresses;
    http_port: Option<u16> = Some(15672), parse::port;
    http_bind: Vec<BindAddress> = Vec::new(), parse::bind_addresses;
    https_port: Option<u16> = Some(15671), parse::port;
    https_bind: Vec<BindAddress> = Vec::new(), parse::bind_addresses;
    prometheus_port: Option<u16> = None, parse::port;
    prometheus_bind: Vec<BindAddress> = Vec::new(), parse::bind_addresses;
    prometheus_tls_port: Option<u16> = None, parse::port;
    prometheus_tls_bind: Vec<BindAddress> = Vec::new(), parse::bind_addresses;
    mqtt_port: Option<u16> = None, parse::port;
    mqtt_bind: Vec<BindAddress> = Vec::new(), parse::bind_addresses;
    mqtts_port: Option<u16> = None, parse::port;
    mqtts_bind: Vec<BindAddress> = Vec::new(), parse::bind_addresses;
    stomp_port: Option<u16> = None, parse::port;
    stomp_bind: Vec<BindAddress> = Vec::new(), parse::bind_addresses;
    stomps_port: Option<u16> = None, parse::port;
    stomps_bind: Vec<BindAddress> = Vec::new(), parse::bind_addresses;
    web_mqtt_port: Option<u16> = None, parse::port;
    web_mqtt_bind: Vec<BindAddress> = Vec::new(), parse::bind_addresses;
    web_mqtts_port: Option<u16> = None, parse::port;
    web_mqtts_bind: Vec<BindAddress> = Vec::new(), parse::bind_addresses;
    web_stomp_port: Option<u16> = None, parse::port;
    web_stomp_bind: Vec<BindAddress> = Vec::new(), parse::bind_addresses;
    web_stomps_port: Option<u16> = None, parse::port;
    web_stomps_bind: Vec<BindAddress> = Vec::new(), parse::bind_addresses;
    /// Where the Prometheus ports have the metrics, besides `/metrics`.
    prometheus_path: String = "/metrics".into(), parse::url_path;
    /// Whether that path gives a sample for each queue.
    prometheus_per_object: bool = false, parse::switch;
    prometheus_login: bool = false, parse::switch;
    /// The API and the console are under this path too. It is empty, or begins and does not end with a slash.
    http_path_prefix: String = String::new(), parse::url_path;
    /// The header `Strict-Transport-Security`.
    http_hsts: Option<String> = None, parse::optional(parse::header_value);
    console_session_timeout: Millis = LONGEST_CONSOLE_SESSION, parse::session_timeout;
    /// Whether the AMQP listeners, and those of each other protocol, expect the header of the PROXY protocol.
    proxy_protocol: bool = false, parse::switch;
    http_proxy_protocol: bool = false, parse::switch;
    mqtt_proxy_protocol: bool = false, parse::switch;
    stomp_proxy_protocol: bool = false, parse::switch;
    web_mqtt_proxy_protocol: bool = false, parse::switch;
    web_stomp_proxy_protocol: bool = false, parse::switch;
    /// Where that header may come from. `None` is this machine.
    proxy_trusted: Option<Vec<IpNet>> = None, parse::or_auto(parse::networks);
    /// With `tls_key`, this switches the TLS listeners on.
    tls_certificate: Option<PathBuf> = None, parse::optional(parse::path);
    tls_key: Option<PathBuf> = None, parse::optional(parse::path);
    /// For the HTTP and WebSocket listeners, if they are to have another certificate than the rest.
    https_certificate: Option<PathBuf> = None, parse::optional(parse::path);
    https_key: Option<PathBuf> = None, parse::optional(parse::path);
    /// Where to look for certificates that the broker's own chains lack.
    tls_intermediates: Vec<PathBuf> = Vec::new(), parse::paths;
    tls_min_version: TlsVersion = TlsVersion::Tls12, parse::one_of(&[("1.2", TlsVersion::Tls12), ("1.3", TlsVersion::Tls13)]);
    /// How many intermediate certificates a client may have.
    tls_client_chain_depth: u16 = 10, parse::number;
    /// The authorities whose client certificates are accepted.
    tls_client_ca: Option<PathBuf> = None, parse::optional(parse::path);
    /// The files and folders of certificate revocation lists.
    tls_client_crl: Vec<PathBuf> = Vec::new(), parse::paths;
    tls_client_crl_check: RevocationCheck = RevocationCheck::Chain, parse::one_of(&RevocationCheck::NAMES);
    tls_require_client_certificate: bool = false, parse::switch;
    tls_login_from: LoginFrom = LoginFrom::DistinguishedName, parse::one_of(&LoginFrom::NAMES);
    auth_mechanisms: Vec<&'static str> = MECHANISMS.into(), parse::some_of(&MECHANISMS);
    /// Whom the mechanism ANONYMOUS logs in as.
    anonymous_user: String = "guest".into(), parse::name;
    anonymous_pass: String = "guest".into(), parse::text;
    auth_backends: Vec<BackendPair> = vec![BackendPair::INTERNAL], auth::backends;
    /// For the HTTP API and the console. `None` follows `auth_backends`.
    http_auth_backends: Option<Vec<BackendPair>> = None, parse::or_auto(auth::backends);
    /// How long a backend may take over one answer.
    auth_timeout: Millis = Millis::from_secs(5), parse::time_within(Millis::new(1), Millis::from_mins(5));
    auth_cache_ttl: Millis = Millis::from_secs(15), parse::time_within(Millis::from_secs(1), Millis::from_mins(24 * 60));
    /// Whether a backend's answers serve later logins with the same password too.
    auth_cache_logins: bool = false, parse::switch;
    login_throttle: bool = true, parse::switch;
    /// Whether the HTTP API takes passwords.
    http_basic_auth: bool = true, parse::switch;
    auth_http_method: &'static str = "get", parse::word(&["get", "post"]);
    auth_http_user_url: Option<String> = None, parse::optional(parse::url);
    auth_http_vhost_url: Option<String> = None, parse::optional(parse::url);
    auth_http_resource_url: Option<String> = None, parse::optional(parse::url);
    auth_http_topic_url: Option<String> = None, parse::optional(parse::url);
    auth_http_tls: ClientTls = ClientTls::default(), auth::client_tls;
    /// The audience that a token must have.
    oauth_resource_server_id: Option<String> = None, parse::optional(parse::trimmed);
    oauth_resource_server_type: Option<String> = None, parse::optional(parse::trimmed);
    oauth_verify_audience: bool = true, parse::switch;
    oauth_issuer: Option<String> = None, parse::optional(parse::url);
    /// More values that a token's `iss` may have.
    oauth_accepted_issuers: Vec<String> = Vec::new(), parse::list;
    /// Without these, the issuer's discovery document gives them.
    oauth_discovery_url: Option<String> = None, parse::optional(parse::url);
    oauth_jwks_uri: Option<String> = None, parse::optional(parse::url);
    oauth_authorization_endpoint: Option<String> = None, parse::optional(parse::url);
    oauth_token_endpoint: Option<String> = None, parse::optional(parse::url);
    oauth_tls: ClientTls = ClientTls::default(), auth::client_tls;
    /// Files, by the ids of their keys.
    oauth_signing_keys: Vec<(String, PathBuf)> = Vec::new(), parse::table(parse::path);
    oauth_default_key: Option<String> = None, parse::optional(parse::trimmed);
    /// With none, each key may use any algorithm of its type.
    oauth_algorithms: Vec<String> = Vec::new(), parse::list;
    /// `None` is the audience and a dot.
    oauth_scope_prefix: Option<String> = None, parse::or_auto(parse::text_or_empty);
    oauth_scope_claims: Vec<String> = Vec::new(), parse::list;
    oauth_scope_aliases: Vec<(String, String)> = Vec::new(), parse::table(parse::trimmed);
    oauth_username_claims: Vec<String> = Vec::new(), parse::list;
    oauth_resource_servers: Vec<(String, auth::OAuthOverrides)> = Vec::new(), parse::table(auth::oauth_overrides);
    /// This switches the console's single sign-on on.
    console_oauth_client_id: Option<String> = None, parse::optional(parse::trimmed);
    console_oauth_client_secret: Option<String> = None, parse::optional(parse::trimmed);
    /// The audience at whose provider the console signs in. `None` is the first.
    console_oauth_resource_server: Option<String> = None, parse::or_auto(parse::trimmed);
    console_oauth_scopes: String = "openid profile".into(), parse::trimmed;
    console_oauth_discovery_url: Option<String> = None, parse::optional(parse::url);
    console_oauth_authorization_params: Vec<(String, String)> = Vec::new(), parse::table(parse::trimmed);
    console_oauth_token_params: Vec<(String, String)> = Vec::new(), parse::table(parse::trimmed);
    console_password_login: bool = true, parse::switch;
    ldap_servers: Vec<String> = Vec::new(), parse::list;
    /// `None` is 389, or 636 with TLS.
    ldap_port: Option<u16> = None, parse::or_auto(parse::number);
    ldap_encryption: LdapEncryption = LdapEncryption::None, parse::one_of(&LdapEncryption::NAMES);
    ldap_tls: ClientTls = ClientTls::default(), auth::client_tls;
    ldap_user_dn_pattern: String = "${username}".into(), parse::trimmed;
    ldap_user_bind_pattern: Option<String> = None, parse::optional(parse::trimmed);
    ldap_lookup_attribute: Option<String> = None, parse::optional(parse::name);
    ldap_lookup_base: Option<String> = None, parse::optional(parse::trimmed);
    ldap_lookup_bind: LdapBind = LdapBind::AsUser, auth::ldap_bind;
    ldap_lookup_pass: Option<String> = None, parse::optional(parse::text);
    ldap_query_bind: LdapBind = LdapBind::AsUser, auth::ldap_bind;
    ldap_query_pass: Option<String> = None, parse::optional(parse::text);
    /// Where nested groups are looked for. `None` follows `ldap_lookup_base`.
    ldap_group_base: Option<String> = None, parse::optional(parse::trimmed);
    ldap_tags: Vec<(String, LdapQuery)> = Vec::new(), ldap_query::tag_queries;
    ldap_vhost_query: LdapQuery = LdapQuery::ALWAYS, ldap_query::query;
    ldap_resource_query: LdapQuery = LdapQuery::ALWAYS, ldap_query::query;
    ldap_topic_query: LdapQuery = LdapQuery::ALWAYS, ldap_query::query;
    /// The sockets of clients on this node.
    max_connections: Option<usize> = None, parse::or_auto(parse::count(0..=1_000_000_000));
    max_message_size: usize = LARGEST_MESSAGE as usize, parse::size(1..=LARGEST_MESSAGE);
    frame_max: u32 = 131_072, parse::size(FRAME_SIZES);
    /// 0 leaves only the protocol's limit.
    channel_max: u16 = 2047, parse::number;
    /// Seconds; 0 proposes no heartbeats.
    heartbeat: u16 = 60, parse::seconds;
    handshake_timeout: Millis = Millis::from_secs(10), parse::millis;
    consumer_timeout: Millis = Millis::from_mins(30), parse::millis;
    /// For each connection. Deliveries go out in batches of up to some thousands, which would overrun a lower limit.
    max_unacked_deliveries: usize = 500_000, parse::count(10_000..=1_000_000_000);
    /// For a client whose user name has no virtual host in it. `None` follows `default_vhost`.
    mqtt_vhost: Option<String> = None, parse::or_auto(parse::name);
    mqtt_exchange: String = "amq.topic".into(), parse::name;
    /// Whether a client with no login is `anonymous_user`.
    mqtt_allow_anonymous: bool = true, parse::switch;
    mqtt_certificate_login: bool = false, parse::switch;
    /// `None` is no limit.
    mqtt_max_session_expiry: Option<Millis> = Some(Millis::from_mins(24 * 60)), parse::time_limit;
    /// For clients that give no Receive Maximum. It is never 0.
    mqtt_prefetch: u16 = 1000, parse::prefetch;
    mqtt_topic_alias_maximum: u16 = 16, parse::number;
    mqtt_durable_queue_type: &'static str = "classic", parse::word(&["classic", "quorum"]);
    /// For each virtual host.
    mqtt_max_retained_messages: usize = 1_000_000, parse::count(0..=1_000_000_000);
    mqtt_max_retained_bytes: u64 = 1 << 30, parse::size(0..=u64::MAX);
    /// For a client that names none. `None` follows `default_vhost`.
    stomp_vhost: Option<String> = None, parse::or_auto(parse::name);
    /// The exchange of the destinations `/topic/...`.
    stomp_exchange: String = "amq.topic".into(), parse::name;
    /// Whom a client with no login is. With `None`, it is refused.
    stomp_default_user: Option<String> = Some("guest".into()), parse::optional(parse::name);
    stomp_default_pass: String = "guest".into(), parse::text;
    stomp_certificate_login: bool = false, parse::switch;
    /// Whether a client may leave out `CONNECT`.
    stomp_implicit_connect: bool = false, parse::switch;
    /// What a `NACK` without the header `requeue` does.
    stomp_nack_requeue: bool = true, parse::switch;
    stomp_hide_server_info: bool = false, parse::switch;
    /// Each is empty for the root, or begins and does not end with a slash.
    web_mqtt_path: String = "/ws".into(), parse::url_path;
    web_stomp_path: String = "/ws".into(), parse::url_path;
    /// Whether frames that are UTF-8 go out as binary messages too.
    web_stomp_binary: bool = false, parse::switch;
    /// Whether the header `Authorization` of the upgrade takes the place of the login in `CONNECT`.
    web_stomp_http_auth: bool = false, parse::switch;
    /// The pages that may open a WebSocket, in lower case. With none, any may.
    websocket_origins: Vec<String> = Vec::new(), parse::origins;
    /// The bytes of messages that queues keep in memory. `None` follows the memory that the process may use.
    memory_budget: Option<usize> = None, parse::or_auto(parse::size(0..=u64::MAX));
    /// Publishers are blocked while the process takes this much. `None` follows the memory that it may use.
    memory_high_watermark: Option<u64> = None, parse::or_auto(parse::size(0..=u64::MAX));
    disk_free_limit: u64 = 50_000_000, parse::size(0..=u64::MAX);
    default_user: String = "guest".into(), parse::name;
    default_pass: String = "guest".into(), parse::text;
    default_vhost: String = "/".into(), parse::name;
    default_user_tags: Vec<String> = vec!["administrator".into()], parse::list;
    /// The patterns for configuring, writing and reading.
    default_permissions: [String; 3] = [".*"; 3].map(String::from), parse::permissions;
    /// For virtual hosts that are given none.
    default_queue_type: &'static str = "classic", parse::word(&["classic", "quorum", "stream"]);
    /// The files and folders of definitions to import at every start.
    load_definitions: Vec<PathBuf> = Vec::new(), parse::paths;
    skip_unchanged_definitions: bool = false, parse::switch;
    /// The users who may connect only from this machine.
    loopback_users: Vec<String> = vec!["guest".into()], parse::list;
    /// `None` is `leveret@` and the host's name.
    node_name: Option<String> = None, parse::or_auto(parse::node_name);
    /// It is set at every start.
    cluster_name: Option<String> = None, parse::optional(parse::name);
    /// Shared by the nodes of a cluster. Without it, a node runs alone and opens no cluster port.
    cluster_secret: Option<String> = None, parse::optional(parse::secret);
    /// Also accepted, and used with nodes that have no other, while the secret is rotated.
    cluster_previous_secret: Option<String> = None, parse::optional(parse::secret);
    /// `None` is `amqp_port` plus 20000.
    cluster_port: Option<u16> = None, parse::or_auto(parse::number);
    /// `None` follows `bind`.
    cluster_bind: Option<IpAddr> = None, parse::or_auto(parse::address);
    /// Where other nodes reach this one. `None` is the address that is bound, or the host's name if that is a wildcard.
    cluster_advertise: Option<NodeAddress> = None, parse::or_auto(parse::endpoint);
    cluster_peers: Vec<NodeAddress> = Vec::new(), parse::endpoints;
    /// The only node that may found the cluster. It does not wait for peers that do not answer.
    cluster_seed: Option<NodeAddress> = None, parse::optional(parse::endpoint);
    cluster_election_timeout: Millis = Millis::new(600), parse::election_timeout;
    /// How long a node's clients wait for a leader before they are closed.
    cluster_failover_timeout: Millis = Millis::from_secs(20), parse::millis;
    cluster_log_size: u64 = 64 * MIB as u64, parse::size(MIB as u64..=1 << 36);
    log_level: String = "info".into(), parse::log_level;
    log_format: LogFormat = LogFormat::Text, parse::one_of(&[("text", LogFormat::Text), ("json", LogFormat::Json)]);
    /// Whether the log goes to `amq.rabbitmq.log` while something is bound to that.
    /// `None` is on, but only for the bindings of administrators.
    log_exchange: Option<bool> = None, parse::or_auto(parse::switch);
    /// Where the exchanges for events and for the log are. `None` follows `default_vhost`.
    event_vhost: Option<String> = None, parse::or_auto(parse::name);
    /// The file for audit records. Without it, they go to the log.
    audit_log: Option<PathBuf> = None, parse::optional(parse::path);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TlsVersion {
    Tls12,
    Tls13,
}

/// Which of a client's certificates need a current revocation list from their issuer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RevocationCheck {
    Chain,
    Peer,
    /// None does, and the lists that there are apply to all.
    BestEffort,
}

impl RevocationCheck {
    const NAMES: [(&str, Self); 3] = [("chain", Self::Chain), ("peer", Self::Peer), ("best_effort", Self::BestEffort)];
}

/// The part of a client's certificate that names its user.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoginFrom {
    DistinguishedName,
    CommonName,
    DnsName,
    Email,
    Uri,
}

impl LoginFrom {
    const NAMES: [(&str, Self); 5] = [
        ("distinguished_name", Self::DistinguishedName),
        ("common_name", Self::CommonName),
        ("dns", Self::DnsName),
        ("email", Self::Email),
        ("uri", Self::Uri),
    ];
}

/// A setting that is unknown or has a bad value, or a file that cannot be read. It displays as one line for each fault.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);

impl Config {
    /// For tests: a broker that keeps nothing and listens on free loopback ports.
    pub fn in_memory() -> Self {
        let free = Some(0);
        let free_ports =
            Self { amqp_port: free, http_port: free, amqps_port: free, https_port: free, ..Self::default() };
        Self { memory: true, bind: Ipv4Addr::LOCALHOST.into(), ..free_ports }
    }

    /// Keeps durable data in `path`.
    #[must_use]
    pub fn data_dir(self, path: impl Into<PathBuf>) -> Self {
        Self { data_dir: path.into(), memory: false, ..self }
    }

    /// Changes any setting, by the name that it has in the configuration file.
    pub fn set(mut self, name: &str, value: &str) -> Result<Self, ConfigError> {
        self.apply(name, &value.into())?;
        Ok(self)
    }

    /// Changes one of the settings that a running broker can follow. `None` for any other name.
    pub(crate) fn adjusted(&self, name: &str, value: &str) -> Option<Result<Self, ConfigError>> {
        ADJUSTABLE.contains(&name).then(|| self.clone().set(name, value))
    }

    /// The name of this node, in RabbitMQ's form unless one is set. A cluster can rename it.
    pub(crate) fn node_name(&self) -> String {
        self.node_name.clone().unwrap_or_else(|| format!("leveret@{}", endpoint::host_name()))
    }

    pub(crate) fn event_vhost(&self) -> &str {
        self.event_vhost.as_ref().unwrap_or(&self.default_vhost)
    }

    /// Whether `user` may connect from an address that is, or is not, this machine's loopback.
    pub(crate) fn admits_from(&self, user: &str, loopback: bool) -> bool {
        loopback || !self.loopback_users.iter().any(|restricted| restricted == user)
    }

    fn apply(&mut self, written_name: &str, value: &Value) -> Result<(), ConfigError> {
        let name = canonical(written_name);
        let outcome = self.assign(&name, value).ok_or_else(|| unknown_setting(written_name))?;
        outcome.map_err(|expected| {
            let found = if is_secret(&name) { String::new() } else { format!(", not {}", parse::describe(value)) };
            ConfigError(format!("{name} must be {expected}{found}"))
        })
    }
}

fn canonical(name: &str) -> String {
    name.to_ascii_lowercase().replace('-', "_")
}

fn is_secret(name: &str) -> bool {
    name.ends_with("_pass") || name.ends_with("_secret")
}

fn unknown_setting(name: &str) -> ConfigError {
    ConfigError(format!("unknown setting {name:?}{}", did_you_mean(&canonical(name), Config::NAMES.iter().copied())))
}

/// The end of an error that suggests the nearest of the `known` names, if one is near.
fn did_you_mean<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> String {
    const LONGEST: usize = 200;
    let likenesses = known.filter(|_| name.len() <= LONGEST).map(|known| (strsim::jaro(known, name), known));
    let nearest = likenesses.filter(|(likeness, _)| *likeness > 0.8).max_by(|a, b| a.0.total_cmp(&b.0));
    nearest.map(|(_, known)| format!("; did you mean {known}?")).unwrap_or_default()
}

/// RabbitMQ's default high watermark, which is 60% of the memory that the process may use.
pub(crate) fn default_watermark(total_memory: u64) -> u64 {
    total_memory / 100 * 60
}

fn default_data_dir() -> PathBuf {
    // The XDG specification says to ignore a relative path.
    let xdg = env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    xdg.unwrap_or_else(|| env::home_dir().unwrap_or_default().join(".local/share")).join("leveret")
}
