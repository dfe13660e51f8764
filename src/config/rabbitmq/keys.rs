//! Every key of `rabbitmq.conf`, from RabbitMQ 3.8 to 4.3 and its bundled plugins, and what Leveret does with it.
//!
//! Each row has a [pattern](super::patterns). The first row that matches a key decides.

use std::sync::LazyLock;

use super::patterns::{alternatives, spelt_as};
use super::translate::values::{self, Converter};

#[derive(Clone, Copy)]
pub enum Treatment {
    /// It gives this setting.
    Sets(&'static str, Converter),
    /// A function in `translate` reads it together with related keys.
    Combined,
    /// Leaving it out does no harm. The text says why.
    Ignored(&'static str),
    /// Leaving it out would weaken security or lose data. The text says what Leveret lacks.
    Refused(&'static str),
    /// These values describe what Leveret does anyway. Any other is refused.
    Only(&'static [&'static str], &'static str),
}

use Treatment::{Combined, Ignored, Only, Refused, Sets};

const ERLANG: Treatment = Ignored("it tunes Erlang, or a part of RabbitMQ that Leveret does not have");
const SOCKETS: Treatment = Ignored("Leveret tunes its sockets itself");
const REPLICATION: Treatment = Ignored("Leveret keeps every durable queue on every node, and follows the majority");
const DISCOVERY: Treatment = Ignored("Leveret does not need it to find its peers");
const LOG_OUTPUT: Treatment = Ignored("Leveret logs to standard error, with one level and in its own layout");
const TLS_TUNING: Treatment = Ignored("Leveret has only strong ciphers, and never renegotiates");
const STATISTICS: Treatment = Ignored("Leveret's statistics are always on");
const HTTP_TUNING: Treatment = Ignored("Leveret's HTTP server has its own limits and headers");
const STREAM_PROTOCOL: Treatment = Ignored("Leveret does not speak the stream protocol, and opens no port for it");
const LINK_TUNING: Treatment = Ignored("each shovel and upstream takes its settings from its own definition and URIs");
const BACKEND_TUNING: Treatment = Ignored("Leveret has its own limits for backends, and always checks a server's name");
const NO_SERVER_REVOCATION: &str =
    "Leveret checks only its clients' certificates against revocation lists, as ssl_options says";
const INLINE_KEYS: Treatment = Refused("Leveret reads certificates and keys only from PEM files");
const OFF: &[&str] = &["false"];

/// Lists that several rows share. A row names one as `<name>`.
const LISTS: &[(&str, &str)] = &[
    (
        "<socket>",
        "{backlog,buffer,delay_send,dontroute,exit_on_close,fd,high_msgq_watermark,high_watermark,keepalive,linger.on,\
         linger.timeout,low_msgq_watermark,low_watermark,nodelay,port,priority,recbuf,send_timeout,send_timeout_close,\
         sndbuf,tos}",
    ),
    (
        "<tls tuning>",
        "{bypass_pem_cache,ciphers.*,client_renegotiation,dh,dhfile,honor_cipher_order,honor_ecc_order,log_alert,\
         log_level,psk_identity,reuse_session,reuse_sessions,secure_renegotiate}",
    ),
    ("<tls files>", "{cacertfile,certfile,keyfile,versions.*,verify,fail_if_no_peer_cert,depth}"),
    ("<inline keys>", "{cert,cacerts.*,key.DSAPrivateKey,key.PrivateKeyInfo,key.RSAPrivateKey}"),
    ("<tls>", "{<tls files>,<tls tuning>,<inline keys>,crl_check,password,sni}"),
    (
        "<tls server>",
        "{ssl_options,management.ssl,management.listener.ssl_opts,prometheus.ssl,web_mqtt.ssl,web_stomp.ssl}",
    ),
    ("<backend tls>", "{auth_http,auth_ldap}.ssl_options"),
    ("<provider>", "auth_oauth2{,.oauth_providers.*}"),
    ("<http>", "{compress,idle_timeout,inactivity_timeout,max_keepalive,request_timeout,shutdown_timeout}"),
    ("<log category>", "{channel,connection,federation,mirroring,queue,ra,upgrade,user}"),
];

#[rustfmt::skip]
const TABLE: &[(&str, Treatment)] = &[
    // Listeners.
    ("listeners.{tcp,ssl}{,.*}", Combined),
    ("{management,prometheus}.{tcp,ssl}.{ip,port}", Combined),
    ("management.listener.{ip,port,ssl}", Combined),
    ("prometheus.tcp.listener", Combined),
    ("{connection_max,max_connections,ranch_connection_max}", Combined),
    ("distribution.listener.interface", Combined),
    ("distribution.listener.port_range.min", Sets("cluster_port", values::same)),
    ("proxy_protocol", Sets("proxy_protocol", values::same)),
    ("tcp_listen_options{,.<socket>}", SOCKETS),
    ("{num_acceptors.{tcp,ssl},reverse_dns_lookups,distribution.listener.port_range.max}", SOCKETS),

    // TLS.
    ("<tls server>.<tls files>", Combined),
    ("ssl_cert_login_{from,san_type}", Combined),
    ("ssl_cert_login_san_index", Only(&["0"], "Leveret takes the first alternative name of a certificate")),
    ("ssl_options.{crl_check,crl_sources.*{,.path,.timeout}}", Combined),
    ("<tls server>.crl_check", Only(OFF, NO_SERVER_REVOCATION)),
    ("<tls server>.<inline keys>", INLINE_KEYS),
    ("<tls server>.password", Ignored("Leveret takes only keys that are not encrypted")),
    ("{<tls server>.<tls tuning>,ssl_options,ssl_allow_poodle_attack,ssl_handshake_timeout}", TLS_TUNING),
    ("trust_store.**", Refused("Leveret has no list of trusted client certificates, and would accept others too")),

    // Clients.
    ("heartbeat", Sets("heartbeat", values::same)),
    ("frame_max", Sets("frame_max", values::frame_size)),
    ("{channel_max,max_channels_per_connection}", Sets("channel_max", values::same)),
    ("handshake_timeout", Sets("handshake_timeout", values::timeout)),
    ("consumer_timeout", Sets("consumer_timeout", values::timeout)),
    ("max_message_size", Combined),
    ("default_queue_type", Sets("default_queue_type", values::queue_type)),
    ("message_interceptors.**", Refused("Leveret does not add these headers to messages")),
    ("{product.{name,version},motd_file,node_tags.*,cluster_tags.*}", Ignored("it is only a label")),
    (
        "{deprecated_features.permit.*,queue_types.{classic,quorum,stream}.enabled,exchange_types.local_random.enabled,\
         quorum_queue.property_equivalence.relaxed_checks_on_redeclaration}",
        Ignored("Leveret has no switches for its features"),
    ),

    // Limits.
    ("{vm_memory_high_watermark,disk_free_limit}.{absolute,relative}", Combined),
    ("total_memory_available_override_value", Combined),
    (
        "{channel_max_per_node,consumer_max_per_channel,vhost_max,cluster_exchange_limit,cluster_queue_limit}",
        Only(&["infinity"], "Leveret does not have this limit: set limits on users and virtual hosts instead"),
    ),
    (
        "{default_limits,default_policies,default_users,runtime_parameters.limits}.**",
        Refused("Leveret adds nothing to new virtual hosts: put users, limits and policies in the definitions"),
    ),

    // Users and logins.
    ("default_user", Sets("default_user", values::same)),
    ("default_pass", Sets("default_pass", values::password)),
    ("default_vhost", Sets("default_vhost", values::same)),
    ("{default_user_tags.*,default_permissions.{configure,write,read},loopback_users{,.*}}", Combined),
    ("{auth_mechanisms.*,anonymous_login_user}", Combined),
    ("anonymous_login_pass", Sets("anonymous_pass", values::password)),
    (
        "password_hashing_module",
        Only(
            &["rabbit_password_hashing_sha256", "rabbit_password_hashing_sha512", "rabbit_password_hashing_md5"],
            "Leveret does not have this hash",
        ),
    ),
    (
        "credential_validator.{validation_backend,min_length,regexp}",
        Only(&["rabbit_credential_validator_accept_everything"], "Leveret has no rules for passwords"),
    ),

    // Backends for logins.
    ("{{,http_dispatch.}auth_backends.*,auth_cache.cached_backend}{,.authn,.authz}", Combined),
    ("auth_cache.cache_ttl", Sets("auth_cache_ttl", values::same)),
    ("auth_http.http_method", Sets("auth_http_method", values::same)),
    ("auth_http.user_path", Sets("auth_http_user_url", values::same)),
    ("auth_http.vhost_path", Sets("auth_http_vhost_url", values::same)),
    ("auth_http.resource_path", Sets("auth_http_resource_url", values::same)),
    ("auth_http.topic_path", Sets("auth_http_topic_url", values::same)),
    ("{auth_http.request_timeout,auth_ldap.{timeout,servers.*,use_ssl,use_starttls}}", Combined),
    ("auth_ldap.port", Sets("ldap_port", values::same)),
    ("auth_ldap.user_dn_pattern", Sets("ldap_user_dn_pattern", values::same)),
    ("auth_ldap.user_bind_pattern", Sets("ldap_user_bind_pattern", values::unless_none)),
    ("auth_ldap.dn_lookup_attribute", Sets("ldap_lookup_attribute", values::unless_none)),
    ("auth_ldap.dn_lookup_base", Sets("ldap_lookup_base", values::unless_none)),
    ("auth_ldap.dn_lookup_bind{,.user_dn}", Sets("ldap_lookup_bind", values::same)),
    ("auth_ldap.dn_lookup_bind.password", Sets("ldap_lookup_pass", values::password)),
    ("auth_ldap.other_bind{,.user_dn}", Sets("ldap_query_bind", values::same)),
    ("auth_ldap.other_bind.password", Sets("ldap_query_pass", values::password)),
    ("auth_ldap.group_lookup_base", Sets("ldap_group_base", values::unless_none)),
    ("auth_ldap.queries.tags", Sets("ldap_tags", values::same)),
    ("auth_ldap.queries.vhost_access", Sets("ldap_vhost_query", values::same)),
    ("auth_ldap.queries.resource_access", Sets("ldap_resource_query", values::same)),
    ("auth_ldap.queries.topic_access", Sets("ldap_topic_query", values::same)),
    ("<backend tls>.{cacertfile,certfile,keyfile,sni,verify}", Combined),
    ("auth_oauth2.resource_server_id", Sets("oauth_resource_server_id", values::same)),
    ("auth_oauth2.verify_aud", Sets("oauth_verify_audience", values::same)),
    (
        "{auth_oauth2{,.resource_servers.*}.{additional_scopes_key,preferred_username_claims.*,resource_server_type,\
         scope_aliases.*{,.alias,.scope},scope_prefix},\
         auth_oauth2.{default_oauth_provider,jwks_url,resource_servers.*.{id,oauth_provider_id}},\
         <provider>.{algorithms.*,authorization_endpoint,default_key,discovery_endpoint_{params.*,path},issuer,\
         jwks_uri,signing_keys.*,token_endpoint,https.{cacertfile,peer_verification,verify}}}",
        Combined,
    ),
    ("{<backend tls>,<provider>.https}.crl_check", Only(OFF, NO_SERVER_REVOCATION)),
    ("<backend tls>.<inline keys>", INLINE_KEYS),
    ("<provider>.end_session_endpoint", Ignored("logging out ends only the console's own session")),
    (
        "{auth_cache.{cache_module,cache_module_args.**,cache_refusals},auth_http.connection_timeout,\
         auth_ldap.{anon_auth,connection_pool_size,idle_timeout,log,servers},\
         <backend tls>{,.{<tls tuning>,depth,fail_if_no_peer_cert,hostname_verification,password,versions.*}},\
         <provider>.https.{depth,fail_if_no_peer_cert,hostname_verification}}",
        BACKEND_TUNING,
    ),
    ("{auth_cache,auth_http,auth_ldap,auth_oauth2}.**", Refused("Leveret does not know this key, which may restrict logins")),

    // Definitions.
    ("{load_definitions,definitions.local.path,management.load_definitions}", Combined),
    ("definitions.skip_if_unchanged", Sets("skip_unchanged_definitions", values::same)),
    (
        "definitions.import_backend",
        Only(
            &["local", "local_filesystem", "rabbit_definitions_import_local_filesystem",
              "rabbitmq_definitions_import_local_filesystem"],
            "Leveret loads definitions only from a file or a folder",
        ),
    ),
    ("definitions.{hashing.algorithm,https.url,tls.<tls>}", Ignored("Leveret does not need it for local definitions")),

    // The cluster and the store.
    ("cluster_name", Sets("cluster_name", values::same)),
    ("cluster_formation.{peer_discovery_backend,classic_config.nodes.*,target_cluster_size_hint}", Combined),
    ("cluster_formation.k8s.{hostname_suffix,ordinal_start,seed_node}", Combined),
    (
        "cluster_formation.{\
         discovery_retry_interval,discovery_retry_limit,internal_lock_retries,lock_retry_limit,lock_retry_timeout,\
         node_type,node_cleanup.{interval,only_log_warning},randomized_startup_delay_range.{min,max},\
         registration.enabled,proxy.{http_proxy,https_proxy,proxy_exclusions.*},dns.hostname,\
         k8s.{address_type,cert_path,host,namespace_path,port,scheme,service_name,token_path,tls.<tls files>},\
         aws.{access_key_id,ec2_instance_states.*,hostname_path{,.*},instance_tags{,.*},region,secret_key,\
         use_autoscaling_group,use_private_ip},\
         {consul,etcd}.{cluster_name,host,lock_timeout,lock_wait_time,port,scheme,ssl_options{,.<tls>}},\
         consul.{acl_token,deregister_after,domain_suffix,include_nodes_with_warnings,lock_prefix,svc,svc_addr,\
         svc_addr_auto,svc_addr_nic,svc_addr_use_nodename,svc_id,svc_meta{,.*},svc_port,svc_tags{,.*},svc_ttl,\
         use_longname},\
         etcd.{endpoints{,.*},key_prefix,node_ttl,password,username}}",
        DISCOVERY,
    ),
    ("aws.prefer_imdsv2", DISCOVERY),
    ("{raft,stream}.data_dir", Refused("Leveret keeps all data in one directory: name it with LEVERET_DATA_DIR")),
    ("prevent_startup_if_node_was_reset", Only(OFF, "Leveret starts on an empty directory")),
    (
        "{cluster_partition_handling{,.pause_if_all_down.{recover,nodes.*}},queue_{master,leader}_locator,\
         mirroring_sync_{batch_size,max_throughput},cluster_keepalive_interval,net_ticktime,\
         consumer_disconnected_timeout,quorum_queue.initial_cluster_size,\
         quorum_queue.continuous_membership_reconciliation.{auto_remove,enabled,interval,target_group_size,\
         trigger_interval}}",
        REPLICATION,
    ),
    (
        "{background_gc_{enabled,target_interval},classic_queue.default_version,default_worker_pool_size,\
         delegate_count,erlang.K,hipe_compile,initial_frame_max,memory_monitor_interval,\
         message_store_shutdown_timeout,metadata_store.khepri.{default_timeout,snapshot_interval},\
         mnesia_table_loading_retry_{limit,timeout},queue_index_embed_msgs_below,socket_writer.gc_threshold,\
         vhost_restart_strategy,vm_memory_calculation_strategy,vm_memory_high_watermark_paging_ratio,\
         {raft,quorum_queue}.{segment_max_entries,snapshot_chunk_size,wal_max_{batch_size,entries,size_bytes}},\
         raft.{wal_hibernate_after,adaptive_failure_detector.{detection_threshold,heartbeat_interval,poll_interval,\
         scaling_factor}},\
         quorum_queue.{commands_soft_limit,compress_mem_tables,{,segment_,wal_}compute_checksums,\
         max_append_entries_rpc_batch_size,segment_max_size_bytes},\
         sysmon_handler.{thresholds.{busy_ports,busy_processes},triggers.{distribution_port,port,\
         process.{garbage_collection,heap_size,long_scheduled_execution}}},\
         tracing.{dir,password,username},event_exchange.protocol}",
        ERLANG,
    ),

    // The log and the events.
    ("event_exchange.vhost", Sets("event_vhost", values::same)),
    ("log.exchange", Sets("log_exchange", values::same)),
    ("log.{{console,default,file}.level,{console,file}.formatter,console}", Combined),
    (
        "log.{dir,error_logger_format_depth,summarize_process_state,file,journald,syslog,\
         {exchange,journald,syslog,<log category>}.level,<log category>.file,\
         {default,file,<log category>}.rotation.{compress,count,date,size},\
         console.{stdio,use_colors,color_esc_seqs.{alert,critical,debug,emergency,error,info,notice,warning}},\
         {exchange,syslog}.formatter,{console,exchange,file,syslog}.formatter.{level_format,single_line,time_format,\
         json.{field_map,verbosity_map},plaintext.format},journald.fields,\
         syslog.{facility,host,identity,ip,multiline_mode,port,protocol,transport,ssl_options.<tls>}}",
        LOG_OUTPUT,
    ),
    ("{management.http_log_dir,http_dispatch.access_log_dir}", LOG_OUTPUT),

    // Management and metrics.
    ("management.path_prefix", Sets("http_path_prefix", values::same)),
    ("management.login_session_timeout", Sets("console_session_timeout", values::minutes)),
    ("management.hsts.policy", Sets("http_hsts", values::same)),
    ("management.disable_basic_auth", Sets("http_basic_auth", values::opposite)),
    ("management.enable_uaa", Only(OFF, "it has been replaced by management.oauth_enabled")),
    (
        "management.{oauth_{enabled,disable_basic_auth,resource_servers.*.id},{,oauth_resource_servers.*.}oauth_{client_id,\
         client_secret,metadata_url,provider_url,scopes,{authorization,token}_endpoint_params.*}}",
        Combined,
    ),
    (
        "management.{oauth_{initiated_logon_type,response_type,resource_servers.**},\
         uaa_{client_id,client_secret,location},credential_encryption_secret}",
        Ignored("the console signs in by authorization code, and only for the first resource server"),
    ),
    (
        "management.restrictions.operator_policy_changes.disabled",
        Only(OFF, "every administrator of Leveret may change operator policies"),
    ),
    ("management.restrictions.quorum_queue_replica_operations.disabled", REPLICATION),
    (
        "{collect_statistics{,_interval},management_agent.disable_metrics_collector,\
         {management_agent,prometheus}.filter_aggregated_queue_metrics_pattern,\
         management.{db_cache_multiplier,delegate_count,disable_stats,enable_queue_totals,rates_mode,\
         sample_retention_policies.*.*}}",
        STATISTICS,
    ),
    (
        "{{management,prometheus}.{tcp,ssl}.{<http>,backlog,max_connections},management.listener.server.<http>,\
         management.{cors.{allow_origins{,.*},max_age},csp.policy,definitions.require_json_extension,\
         headers.{content_type_options,frame_options,referrer_policy,xss_protection},\
         http.{hide_allow_header,max_body_size},require_auth_for_api_reference,listener.ssl_opts}}",
        HTTP_TUNING,
    ),
    ("prometheus.path", Sets("prometheus_path", values::same)),
    ("prometheus.return_per_object_metrics", Sets("prometheus_per_object", values::same)),
    ("prometheus.authentication.enabled", Sets("prometheus_login", values::same)),

    // MQTT, STOMP and WebSocket.
    ("{mqtt,stomp}.listeners.{tcp,ssl}{,.*}", Combined),
    ("{{web_mqtt,web_stomp}.{{tcp,ssl}.{ip,listener,port},allow_origins{,.*}},web_stomp.port}", Combined),
    ("mqtt.{allow_anonymous,default_pass,default_user}", Combined),
    ("mqtt.proxy_protocol", Sets("mqtt_proxy_protocol", values::same)),
    ("mqtt.vhost", Sets("mqtt_vhost", values::same)),
    ("mqtt.exchange", Sets("mqtt_exchange", values::same)),
    ("mqtt.ssl_cert_login", Sets("mqtt_certificate_login", values::same)),
    ("mqtt.max_session_expiry_interval_seconds", Sets("mqtt_max_session_expiry", values::seconds_or_none)),
    ("mqtt.subscription_ttl", Sets("mqtt_max_session_expiry", values::timeout)),
    ("mqtt.prefetch", Sets("mqtt_prefetch", values::same)),
    ("mqtt.topic_alias_maximum", Sets("mqtt_topic_alias_maximum", values::same)),
    ("mqtt.durable_queue_type", Sets("mqtt_durable_queue_type", values::same)),
    ("mqtt.sparkplug", Only(OFF, "Leveret does not rewrite Sparkplug's topics, so bindings to them would miss")),
    ("mqtt.message_interceptors.**", Only(OFF, "Leveret does not add these headers to messages")),
    ("mqtt.ssl_cert_client_id_from", Refused("Leveret does not compare a client's id with its certificate")),
    ("mqtt.ssl_cert_login_san_{index,type}", Ignored("it serves only mqtt.ssl_cert_client_id_from")),
    ("mqtt.retained_message_store{,_dets_sync_interval}", Ignored("Leveret keeps retained messages in its own store")),
    ("mqtt.{disconnect_on_unauthorized,mailbox_soft_limit}", Ignored("Leveret has no switch for it")),
    ("stomp.proxy_protocol", Sets("stomp_proxy_protocol", values::same)),
    ("stomp.default_vhost", Sets("stomp_vhost", values::same)),
    ("stomp.default_topic_exchange", Sets("stomp_exchange", values::same)),
    ("stomp.default_user", Sets("stomp_default_user", values::same)),
    ("stomp.default_pass", Sets("stomp_default_pass", values::password)),
    ("stomp.ssl_cert_login", Sets("stomp_certificate_login", values::same)),
    ("stomp.implicit_connect", Sets("stomp_implicit_connect", values::same)),
    ("stomp.default_nack_requeue", Sets("stomp_nack_requeue", values::same)),
    ("stomp.hide_server_info", Sets("stomp_hide_server_info", values::same)),
    ("web_mqtt.proxy_protocol", Sets("web_mqtt_proxy_protocol", values::same)),
    ("web_mqtt.ws_path", Sets("web_mqtt_path", values::same)),
    ("web_stomp.proxy_protocol", Sets("web_stomp_proxy_protocol", values::same)),
    ("web_stomp.ws_path", Sets("web_stomp_path", values::same)),
    ("web_stomp.ws_frame", Sets("web_stomp_binary", values::is_binary)),
    ("web_stomp.use_http_auth", Sets("web_stomp_http_auth", values::same)),
    (
        "{{mqtt,stomp}.tcp_listen_options{,.<socket>},{mqtt,stomp,web_mqtt,web_stomp}.num_acceptors.{tcp,ssl},\
         {web_mqtt,web_stomp}.{{tcp,ssl}.backlog,use_file_handle_cache}}",
        SOCKETS,
    ),
    (
        "{{mqtt,web_mqtt,web_stomp}.max_connections,{mqtt,stomp}.login_timeout,\
         mqtt.max_packet_size_{,un}authenticated,stomp.max_frame_size{,_unauthenticated},\
         {web_mqtt,web_stomp}.ws_opts.max_frame_size}",
        Ignored("max_connections, handshake_timeout and max_message_size hold for every protocol"),
    ),
    (
        "{web_mqtt,web_stomp}.{hsts.policy,ws_opts.{compress,idle_timeout},cowboy_opts.{idle_timeout,max_empty_lines,\
         max_header_{name,value}_length,max_headers,max_keepalive,max_request_line_length,timeout}}",
        HTTP_TUNING,
    ),

    // Other protocols, and links to other brokers.
    (
        "{session_max_per_connection,link_max_per_session,amqp1_0.{convert_amqp091_headers_to_app_props,\
         convert_app_props_to_amqp091_headers,default_user,default_vhost,protocol_strict_mode}}",
        Ignored("Leveret speaks AMQP 1.0 as RabbitMQ 4 does, with limits of its own"),
    ),
    (
        "stream.{listeners.{tcp,ssl}{,.*},tcp_listen_options{,.<socket>},ssl_cert_login,num_acceptors.{tcp,ssl},\
         max_connections,advertised_{,tls_}{host,port},credits_required_for_unblocking,{,initial_}frame_max,heartbeat,\
         initial_credits,max_super_stream_partitions,max_uncompressed_sub_entry_batch_size,read_ahead{,_limit},\
         replication.{address_family,port_range.{min,max}}}",
        STREAM_PROTOCOL,
    ),
    (
        "{{amqp_client,amqp10_client}.ssl_options{,.<tls>},\
         shovel.{delete_after_duration_floor,operating_mode,local.max_credit,topology.predeclared},\
         federation.{{exchanges,queues}.connection_close_timeout,\
         {,exchanges.,queues.}shutdown.{link_batch_size,throttle_delay,timeout}}}",
        LINK_TUNING,
    ),
];

/// The rows, with one for each of their alternatives.
static ROWS: LazyLock<Vec<(String, Treatment)>> = LazyLock::new(|| {
    let mut rows = Vec::new();
    for (pattern, treatment) in TABLE {
        // A list may name those before it.
        let pattern = LISTS.iter().rev().fold((*pattern).to_owned(), |text, (name, list)| text.replace(name, list));
        rows.extend(alternatives(&pattern).into_iter().map(|key| (key, *treatment)));
    }
    rows
});

/// The key as the table spells it, and its treatment.
pub fn find(key: &str) -> Option<(String, Treatment)> {
    const LONGEST: usize = 500;
    let first = key.bytes().next().filter(|_| key.len() <= LONGEST)?.to_ascii_lowercase();
    let mut candidates = ROWS.iter().filter(|(pattern, _)| pattern.as_bytes()[0] == first);
    candidates.find_map(|(pattern, treatment)| Some((spelt_as(pattern, key)?, *treatment)))
}

pub fn all() -> impl Iterator<Item = (&'static str, Treatment)> {
    ROWS.iter().map(|(pattern, treatment)| (pattern.as_str(), *treatment))
}
