use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;

use tempfile::TempDir;

use super::keys::{self, Treatment};
use crate::config::{Config, Flags, LogFormat, LoginFrom, NodeAddress, TlsVersion};

const COOKIE: &str = "a-cookie-of-twenty-bytes";

/// The file tree of an image, and its variables.
struct Image {
    root: TempDir,
    variables: Vec<(String, String)>,
    flags: Flags,
}

impl Image {
    fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        let variables = vec![(super::ROOT_VARIABLE.into(), root.path().display().to_string())];
        Self { root, variables, flags: Flags::default() }
    }

    fn with_conf(text: &str) -> Self {
        Self::new().file("rabbitmq.conf", text)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.root.path().join("etc/rabbitmq").join(name)
    }

    fn file(self, name: &str, contents: impl AsRef<[u8]>) -> Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
        self
    }

    /// `@NAME` is the path of that file.
    fn variable(mut self, name: &str, value: &str) -> Self {
        let value = value.strip_prefix('@').map_or(value.into(), |file| self.path(file).display().to_string());
        self.variables.push((name.into(), value));
        self
    }

    fn load(&self) -> Result<(Config, Vec<String>), String> {
        let variables = self.variables.iter().map(|(name, value)| (name.into(), value.into()));
        let (config, warnings) = Config::load_with(&self.flags, variables).map_err(|error| error.to_string())?;
        Ok((Config { data_dir: PathBuf::new(), ..config }, warnings))
    }

    #[track_caller]
    fn config(&self) -> Config {
        self.load().unwrap().0
    }

    #[track_caller]
    fn assert_refused(&self, parts: &[&str]) {
        let error = self.load().expect_err("it was accepted");
        assert!(parts.iter().all(|part| error.contains(part)) && !error.contains("hunter2"), "{error}");
    }
}

fn conf(text: &str) -> Config {
    Image::with_conf(text).config()
}

fn amqp_addresses(config: &Config) -> Vec<String> {
    config.listen_addresses(config.amqp_port, &config.amqp_bind, false).iter().map(SocketAddr::to_string).collect()
}

fn peers(config: &Config) -> Vec<String> {
    config.cluster_peers.iter().map(NodeAddress::address).collect()
}

#[test]
fn every_key_of_the_table_is_found_in_any_letter_case_and_sets_a_setting_that_exists() {
    for (pattern, treatment) in keys::all() {
        assert!(pattern.chars().all(|each| each.is_ascii_alphanumeric() || "_.*".contains(each)), "{pattern}");
        let key = pattern.replace("**", "1.2").replace('*', "1");
        assert_eq!(keys::find(&key.to_uppercase()).map(|(spelt, _)| spelt), Some(key));
        if let Treatment::Sets(name, _) = treatment {
            assert!(Config::NAMES.contains(&name), "{name}");
        }
    }
}

#[test]
fn values_are_read_as_rabbitmq_reads_them() {
    for (written, value) in [
        ("plain words  # a comment", "plain words"),
        ("cut#here", "cut"),
        ("'with # and space '  # a comment", "with # and space "),
        ("\"double\"", "\"double\""),
        ("a=b'c", "a=b'c"),
        ("'''\ntwo\nlines\n'''", "two\nlines"),
        ("$(SECRET)-$(default_user)", "from$(outside)-shop"),
        ("$(< secret.txt)", "in a file"),
    ] {
        let image = Image::with_conf(&format!("default_pass = {written}\ndefault_user=shop"));
        let image = image.variable("SECRET", "from$(outside)").file("secret.txt", "in a file\r\n");
        assert_eq!(image.config().default_pass, value);
    }
}

#[test]
fn a_file_means_the_same_however_an_editor_saved_it() {
    let clean = "# Café\nloopback_users.Ann = true\nlog.console.level = warning\ndisk_free_limit.absolute = 2GB\ndefault_pass = é\n";
    let utf16 = |text: String| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    let typed = "\n\t Loopback_Users.Ann\t=\tTRUE \n \nLOG.console.level=Warning\ndisk_free_limit.absolute = 2 gb\ndefault_pass = é";
    for bytes in [
        format!("\u{feff}{}", clean.replace('\n', "\r\n")).into_bytes(),
        clean.replace('\n', "\r").into_bytes(),
        utf16(format!("\u{feff}{clean}")),
        [b"# Caf\xe9\n", clean.as_bytes()].concat(),
        typed.into(),
    ] {
        assert_eq!(Image::new().file("rabbitmq.conf", bytes).config(), conf(clean));
    }
    assert_eq!(conf(clean).loopback_users, ["Ann"]);
    Image::new().file("rabbitmq.conf", b"\ndefault_pass = hunter2\xe9").assert_refused(&["line 2", "not UTF-8"]);
}

#[test]
fn later_files_win_then_variables_then_leverets_own_settings() {
    let mut image = Image::with_conf("heartbeat = 1\nchannel_max = 1\ndefault_user = a\ninclude more/*.conf")
        .file("more/frames.conf", "frame_max = 16KB")
        .file("conf.d/20-b.conf", "heartbeat = 3\ndefault_vhost = b\nlisteners.tcp.1 = 10.0.0.1:1")
        .file("conf.d/10-a.conf", "heartbeat = 2\nchannel_max = 2\ndefault_user = b")
        .file("conf.d/30-c.conf.bak", "heartbeat = 4")
        .variable("RABBITMQ_DEFAULT_USER", "c")
        .variable("RABBITMQ_DEFAULT_VHOST", "c")
        .variable("LEVERET_DEFAULT_VHOST", "d");
    image.flags = Flags { amqp_port: Some("2".into()), bind: Some("localhost".into()), ..Flags::default() };
    for image in [&image.config(), &image.variable("RABBITMQ_CONFIG_FILES", "@conf.d").config()] {
        assert_eq!((image.heartbeat, image.channel_max, image.frame_max), (3, 2, 16_384));
        assert_eq!([&image.default_user, &image.default_vhost], ["c", "d"]);
        assert_eq!(amqp_addresses(image), ["127.0.0.1:2"]);
    }
}

#[test]
fn a_file_is_found_by_flag_or_variable_and_the_usual_paths_only_in_the_image() {
    let outside = || {
        let mut image = Image::with_conf("heartbeat = 1")
            .file("shop.conf", "heartbeat = 2")
            .file("leveret.conf", "heartbeat = '3s'");
        image.variables.clear();
        image
    };
    assert_eq!(outside().config(), Config { data_dir: PathBuf::new(), ..Config::default() });
    for (name, value, heartbeat) in [
        ("RABBITMQ_CONFIG_FILE", "@shop", 2),
        ("RABBITMQ_CONFIG_FILE", "@shop.conf", 2),
        ("LEVERET_CONFIG", "@shop.conf", 2),
        ("LEVERET_CONFIG", "@leveret.conf", 3),
    ] {
        assert_eq!(outside().variable(name, value).config().heartbeat, heartbeat, "{name}={value}");
    }
    outside().variable("LEVERET_CONFIG", "@missing.conf").assert_refused(&["missing.conf"]);
}

#[test]
fn every_fault_is_named_with_its_line_and_no_secret() {
    let text =
        "hearbeat = 1\n\ntcp_listen_options.backlogg = 1\nheartbeat = soon\nauth_backends.1 = kerberos\namqp_port = 1";
    Image::with_conf(text).assert_refused(&[
        "rabbitmq.conf, line 1: unknown key \"hearbeat\"; did you mean heartbeat?",
        "line 3: unknown key \"tcp_listen_options.backlogg\"",
        "line 4: heartbeat must be",
        "line 5: auth_backends.1",
        "line 6: unknown key \"amqp_port\"; set LEVERET_AMQP_PORT",
    ]);
    for (text, cause) in [
        ("default_pass hunter2", "line 1: expected KEY = VALUE"),
        ("default_pass = '''a\nb'''\ndefault_user =", "line 3: default_user has no value"),
        ("default_pass = 'hunter2' too", "closing quote"),
        ("default_pass = $(UNSET)", "$(UNSET), which is not set"),
        ("default_pass = a$(hunter2)b", "that is not set"),
        ("default_pass = encrypted:hunter2", "is encrypted"),
        ("default_pass = $(default_user)\ndefault_user = $(default_pass)", "circle"),
        ("include rabbitmq.conf", "deep"),
    ] {
        Image::with_conf(text).assert_refused(&[cause]);
    }
}

#[test]
fn references_and_includes_cannot_multiply_the_work() {
    let doubling =
        (0..9).map(|level| format!("node_tags.{level} = {}\n", format!("$(node_tags.{})", level + 1).repeat(50)));
    Image::with_conf(&(doubling.collect::<String>() + "node_tags.9 = ''")).assert_refused(&["is longer than"]);
    let mut image = Image::with_conf("include 0");
    for level in 0..8 {
        image = image.file(&level.to_string(), format!("include {}\n", level + 1).repeat(50));
    }
    image.assert_refused(&["more than 5000 settings"]);
    Image::new().file("advanced.config", "[".repeat(100_000)).assert_refused(&["advanced.config, line 1"]);
}

#[test]
fn what_is_harmless_is_logged_once_and_what_is_not_is_refused() {
    let harmless =
        ["tcp_listen_options.backlog", "deprecated_features.permit.x", "cluster_partition_handling", "delegate_count"];
    let text: String = harmless.iter().map(|key| format!("{key} = 1\n{key} = 2\n")).collect();
    let (config, warnings) =
        Image::with_conf(&format!("{text}auth_backends.1 = internal\nproxy_protocol = false")).load().unwrap();
    assert_eq!((config, warnings.len()), (Image::new().config(), harmless.len()));
    assert!(harmless.iter().zip(&warnings).all(|(key, warning)| warning.starts_with(&format!("ignoring {key} ("))));

    for line in [
        "auth_oauth2.require_acr = x",
        "auth_oauth2.signing_keys.one = pem:x",
        "auth_ldap.ssl_options.crl_check = peer",
        "credential_validator.min_length = 30",
        "definitions.import_backend = https",
        "cluster_formation.peer_discovery_backend = consul",
        "raft.data_dir = /disk",
    ] {
        Image::with_conf(line).assert_refused(&[line.split(' ').next().unwrap(), "is refused"]);
    }
}

#[test]
fn limits_are_absolute_or_relative_to_the_memory() {
    let limits = |text: &str| {
        let config = conf(&format!("total_memory_available_override_value = 10GB\n{text}"));
        (config.memory_high_watermark.unwrap(), config.disk_free_limit)
    };
    assert_eq!(limits(""), (6_000_000_000, 50_000_000));
    assert_eq!(
        limits("vm_memory_high_watermark.relative = 0.5\ndisk_free_limit.relative = 1.5"),
        (5_000_000_000, 15_000_000_000)
    );
    let both = "vm_memory_high_watermark.absolute = 2Gi\nvm_memory_high_watermark.relative = 0.5\ndisk_free_limit.absolute = 1G";
    assert_eq!(limits(both), (2 << 30, 1_000_000_000));
    Image::with_conf("vm_memory_high_watermark.relative = 40").assert_refused(&["must be a share"]);
    Image::with_conf("vm_memory_high_watermark.absolute = 0.4").assert_refused(&["must be a size"]);

    let config =
        conf("max_message_size = 536870912\nconnection_max = 7\nranch_connection_max = infinity\nconsumer_timeout = 5");
    assert_eq!(
        (config.max_message_size, config.max_connections, config.consumer_timeout.get()),
        (128 << 20, Some(7), 5)
    );
}

#[test]
fn the_listeners_are_those_that_rabbitmq_would_open() {
    for (text, addresses) in [
        ("listeners.tcp.default = 5673", &["[::]:5673"][..]),
        (
            "listeners.tcp.a = 127.0.0.1:1\nlisteners.tcp.b = ::1:1\nlisteners.tcp.c = 2",
            &["127.0.0.1:1", "[::1]:1", "[::]:2"],
        ),
        ("listeners.tcp.1 = 0.0.0.0:1\nlisteners.tcp.2 = :::1", &["[::]:1"]),
        ("listeners.tcp = none", &[]),
    ] {
        assert_eq!(amqp_addresses(&conf(text)), addresses);
    }
    let with_variable = |text| amqp_addresses(&Image::with_conf(text).variable("RABBITMQ_NODE_PORT", "2").config());
    assert_eq!([with_variable(""), with_variable("listeners.tcp.1 = 127.0.0.1:1")], [["[::]:2"], ["127.0.0.1:1"]]);
    let ports = |config: Config| [config.http_port, config.https_port, config.amqps_port, config.prometheus_port];
    let tls = "management.ssl.certfile = c\nmanagement.ssl.port = 1";
    assert_eq!(ports(conf(tls)), [None, Some(1), None, None]);
    assert_eq!(
        ports(conf(&format!("{tls}\nmanagement.tcp.port = 2\nprometheus.tcp.port = 3"))),
        [Some(2), Some(1), None, Some(3)]
    );
    assert_eq!(conf("management.listener.port = 4\nmanagement.listener.ssl = false").http_port, Some(4));
    assert_eq!(conf("ssl_options.certfile = c").tls_certificate, None);
    Image::with_conf("listeners.ssl.default = 5671").assert_refused(&["needs ssl_options.certfile"]);
}

#[test]
fn tls_is_no_weaker_than_in_rabbitmq() {
    let base =
        "listeners.ssl.default = 5671\nssl_options.certfile = c\nssl_options.keyfile = k\nssl_options.cacertfile = a\n";
    assert_eq!(conf(base).tls_client_ca, None);
    let config = conf(&format!(
        "{base}ssl_options.verify = verify_peer\nssl_options.versions.1 = tlsv1.3\nssl_options.depth = 1\n\
         ssl_cert_login_from = subject_alternative_name\nssl_cert_login_san_type = uri\nmanagement.ssl.certfile = m"
    ));
    assert_eq!((config.tls_client_ca, config.tls_require_client_certificate), (Some("a".into()), true));
    assert_eq!(
        (config.tls_min_version, config.tls_client_chain_depth, config.tls_login_from),
        (TlsVersion::Tls13, 1, LoginFrom::Uri)
    );
    assert_eq!([config.tls_key, config.https_certificate], [Some("k".into()), Some("m".into())]);
    assert_eq!(config.auth_mechanisms, ["PLAIN", "AMQPLAIN", "ANONYMOUS"]);
    Image::with_conf("management.ssl.certfile = c\nmanagement.ssl.verify = verify_peer")
        .assert_refused(&["requires no certificate"]);
    assert_eq!(conf("anonymous_login_user = none").auth_mechanisms, ["PLAIN", "AMQPLAIN"]);
}

#[test]
fn guest_and_the_log_follow_the_file() {
    for text in ["loopback_users.guest = false", "loopback_users = none\nloopback_users.guest = true"] {
        assert!(conf(text).loopback_users.is_empty());
    }
    assert_eq!(conf("loopback_users.first\\.last = true").loopback_users, ["first.last"]);
    let config =
        conf("log.console = true\nlog.file.level = debug\nlog.default.level = critical\nlog.console.formatter = json");
    assert_eq!((&*config.log_level, config.log_format), ("error", LogFormat::Json));
}

#[test]
fn the_images_variables_name_the_first_user_directly_or_in_files() {
    let image = Image::new().file("password", "from a file\n").variable("RABBITMQ_DEFAULT_USER", "shop\r");
    let image = image.variable("RABBITMQ_DEFAULT_PASS_FILE", "@password").variable("RABBITMQ_DEFAULT_VHOST", "");
    let (config, warnings) = image.load().unwrap();
    assert_eq!(
        ([&*config.default_user, &config.default_pass, &config.default_vhost], warnings),
        (["shop", "from a file", "/"], vec![])
    );
    image.variable("RABBITMQ_DEFAULT_PASS", "hunter2").assert_refused(&["both set"]);
    Image::new()
        .variable("RABBITMQ_DEFAULT_PASS_FILE", "@missing")
        .assert_refused(&["RABBITMQ_DEFAULT_PASS_FILE", "missing"]);
}

#[test]
fn the_arguments_of_erl_are_read_however_they_are_quoted() {
    for path in ["\"/d e.json\"", "\\\"/d e.json\\\"", "'\"/d e.json\"'"] {
        let arguments = format!(
            "+S 2:2 -rabbitmq_management load_definitions {path} -rabbit log_levels [{{default, error}}] disk_free_limit 7"
        );
        let config = Image::new().variable("RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS", &arguments).config();
        assert_eq!(
            (config.load_definitions, &*config.log_level, config.disk_free_limit),
            (vec!["/d e.json".into()], "error", 7)
        );
    }
    let image = Image::new().variable("RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS", "-rabbit load_definitions /d.json");
    assert_eq!(image.config().load_definitions, [PathBuf::from("/d.json")]);
}

#[test]
fn erlangs_own_format_gives_the_same_settings() {
    let terms = r#"% A comment.
        [{rabbit, [{loopback_users, []}, {default_user, <<"shop">>}, {tcp_listeners, [{"127.0.0.1", 1}, {{10,0,0,1}, 2}]},
                   {vm_memory_high_watermark, {absolute, "1GB"}}, {consumer_timeout, undefined}, {credit_flow_default_credit, {400, 200}}]},
         {rabbitmq_management, [{listener, [{port, 3}, {ssl, false}]}, {load_definitions, "/d.json"}]}, {kernel, []}]."#;
    let same = "loopback_users = none\ndefault_user = shop\nlisteners.tcp.1 = 127.0.0.1:1\nlisteners.tcp.2 = 10.0.0.1:2\n\
                vm_memory_high_watermark.absolute = 1GB\nconsumer_timeout = infinity\nmanagement.tcp.port = 3\nload_definitions = /d.json";
    for name in ["rabbitmq.config", "advanced.config"] {
        assert_eq!(Image::new().file(name, terms).config(), conf(same));
    }
    let terms = "[{rabbit, [{default_user_tags, []}]}, {kernel, [{inet_dist_use_interface, {127,0,0,1}}]}].";
    let config = Image::new().file("advanced.config", terms).config();
    assert_eq!((config.default_user_tags, config.cluster_bind), (vec![], Some([127, 0, 0, 1].into())));
    for (terms, cause) in [
        ("[{rabbitmq_trust_store, [{directory, \"/trusted\"}]}].", "is refused"),
        ("[{ra, [{data_dir, \"/disk\"}]}].", "is refused"),
        (&format!("[{{rabbit, [{{odd, [{}1]}}]}}].", "1,".repeat(100_000)), "more than 5000"),
        ("[{rabbit, [{auth_backends, [rabbit_auth_backend_amqp]}]}].", "auth_backends"),
        ("[{rabbit, [{ssl_options, [{verify_fun, {a, b}}]}]}].", "verify_fun"),
        ("[{rabbit, [{default_pass, {encrypted, <<\"hunter2\">>}}]}].", "is encrypted"),
        ("[{rabbit, [\n{default_pass <<\"hunter2\">>}]}].", "line 2"),
    ] {
        Image::new().file("advanced.config", terms).assert_refused(&[cause]);
    }
}

/// Leveret's own form of some settings.
fn own(toml: &str) -> Config {
    Image::new().file("leveret.toml", toml).variable("LEVERET_CONFIG", "@leveret.toml").config()
}

#[test]
fn backends_keep_their_order_their_pairs_and_their_queries() {
    let text = "auth_backends.10 = internal\nauth_backends.2.authn = ldap\nauth_backends.2.authz = internal\n\
                auth_backends.3 = cache\nauth_cache.cached_backend = rabbit_auth_backend_http\nauth_cache.cache_ttl = 5000\n\
                auth_ldap.servers.1 = one\nauth_ldap.use_ssl = true\nauth_ldap.ssl_options.cacertfile = /ca.pem\n\
                auth_http.user_path = https://logins/user\nproxy_protocol = true\nmanagement.disable_basic_auth = true";
    let same = r#"auth_backends = ["ldap+internal", "http", "internal"]
        auth_cache_logins = true
        auth_cache_ttl = "5s"
        ldap_servers = ["one"]
        ldap_encryption = "tls"
        ldap_tls = { ca = "/ca.pem" }
        auth_http_user_url = "https://logins/user"
        proxy_protocol = true
        http_basic_auth = false"#;
    assert_eq!(conf(text), own(same));

    assert_eq!(conf("auth_backends.1 = oauth"), own("auth_backends = 'oauth2'"));

    let terms = r#"[{rabbit, [{auth_backends, [{rabbit_auth_backend_ldap, rabbit_auth_backend_internal}]}]},
        {rabbitmq_auth_backend_ldap, [{vhost_access_query, {in_group, "cn=${vhost},dc=shop"}},
                                      {tag_queries, [{administrator, {in_group, "cn=ops,dc=shop"}}]}]}]."#;
    let same = r#"auth_backends = ["ldap+internal"]
        ldap_vhost_query = "cn=${vhost},dc=shop"
        ldap_tags = { administrator = "cn=ops,dc=shop" }"#;
    assert_eq!(Image::new().file("advanced.config", terms).config(), own(same));
}

#[test]
fn the_console_signs_in_for_the_first_resource_server_if_it_has_a_provider() {
    let text = "auth_oauth2.resource_servers.1.id = prod\nauth_oauth2.resource_servers.2.id = dev\n\
                auth_oauth2.resource_servers.2.oauth_provider_id = lab\nauth_oauth2.oauth_providers.lab.issuer = https://lab\n\
                auth_oauth2.issuer = https://sso\nmanagement.oauth_enabled = true\nmanagement.oauth_scopes = openid\n\
                management.oauth_resource_servers.1.id = dev\nmanagement.oauth_resource_servers.1.oauth_client_id = ui\n\
                management.oauth_resource_servers.2.id = prod\nmanagement.oauth_resource_servers.2.oauth_client_id = other";
    let config = conf(text);
    let console = [&config.console_oauth_resource_server, &config.console_oauth_client_id].map(Option::as_deref);
    assert_eq!((console, &*config.console_oauth_scopes), ([Some("dev"), Some("ui")], "openid"));
    let audiences = config.oauth_audiences().unwrap().into_iter();
    let mut issuers =
        Vec::from_iter(audiences.map(|each| [each.oauth_resource_server_id, each.oauth_issuer].map(Option::unwrap)));
    issuers.sort();
    assert_eq!(issuers, [["dev", "https://lab"], ["prod", "https://sso"]]);

    let text =
        "auth_oauth2.jwks_url = https://sso/keys\nmanagement.oauth_enabled = true\nmanagement.oauth_client_id = ui";
    let (config, warnings) = Image::with_conf(text).load().unwrap();
    assert!(config.console_password_login && warnings[0].contains("needs auth_oauth2.issuer"), "{warnings:?}");
}

#[test]
fn enabled_plugins_opens_the_prometheus_port_and_names_what_is_missing() {
    let plugins = "% Ours.\r\n[rabbitmq_management,\r\n 'rabbitmq_prometheus', rabbitmq_amqp1_0, rabbitmq_stream].\r\n";
    let (config, warnings) = Image::new().file("enabled_plugins", plugins).load().unwrap();
    assert_eq!(config.prometheus_port, Some(15692));
    assert_eq!(warnings, ["ignoring the plugin rabbitmq_stream: it is not built into Leveret"]);
    assert_eq!(Image::new().file("enabled_plugins", "[].").config().prometheus_port, None);
}

fn protocol_ports(config: &Config) -> [Option<u16>; 4] {
    [config.mqtt_port, config.stomp_port, config.web_mqtt_port, config.web_stomp_port]
}

#[test]
fn a_plugin_opens_its_port_and_those_of_its_dependencies_unless_a_key_says_otherwise() {
    for (plugins, text, ports) in [
        ("[].", "mqtt.prefetch = 5\nweb_stomp.tcp.backlog = 1", [None; 4]),
        ("[rabbitmq_mqtt].", "", [Some(1883), None, None, None]),
        ("[rabbitmq_web_stomp].", "", [None, Some(61613), None, Some(15674)]),
        ("[rabbitmq_web_mqtt].", "mqtt.listeners.tcp = none\nweb_mqtt.tcp.port = 1", [None, None, Some(1), None]),
        (
            "[rabbitmq_web_stomp].",
            "stomp.listeners.tcp.1 = 1\nweb_stomp.tcp.listener = none",
            [None, Some(1), None, None],
        ),
        ("[].", "web_mqtt.tcp.ip = ::1\nweb_stomp.tcp.listener = ::1:2", [None, None, Some(15675), Some(2)]),
    ] {
        let config = Image::with_conf(text).file("enabled_plugins", plugins).config();
        assert_eq!(protocol_ports(&config), ports, "{plugins} {text}");
    }
}

#[test]
fn the_keys_of_mqtt_stomp_and_websocket_mean_the_same_in_every_form() {
    let text = "mqtt.listeners.tcp.1 = 127.0.0.1:1\nmqtt.listeners.ssl.1 = 2\nssl_options.certfile = c\n\
                mqtt.max_session_expiry_interval_seconds = infinity\nmqtt.allow_anonymous = false\n\
                stomp.default_user = shop\nstomp.default_pass = secret\nstomp.listeners.tcp = none\n\
                web_stomp.ssl.port = 3\nweb_stomp.ssl.certfile = w\nweb_stomp.ws_frame = binary\n\
                web_mqtt.tcp.listener = none\nweb_mqtt.allow_origins.1 = HTTPS://Shop.example:443/";
    let terms = r#"[{rabbit, [{ssl_options, [{certfile, "c"}]}]},
        {rabbitmq_mqtt, [{tcp_listeners, [{"127.0.0.1", 1}]}, {ssl_listeners, [2]}, {allow_anonymous, false},
                         {max_session_expiry_interval_seconds, infinity}]},
        {rabbitmq_stomp, [{tcp_listeners, []}, {default_user, [{login, <<"shop">>}, {passcode, <<"secret">>}]}]},
        {rabbitmq_web_stomp, [{ssl_config, [{port, 3}, {certfile, "w"}]}, {ws_frame, binary}]},
        {rabbitmq_web_mqtt, [{tcp_config, []}, {allow_origins, ["https://shop.example"]}]}]."#;
    let same = r#"mqtt_port = 1
        mqtt_bind = "127.0.0.1"
        mqtts_port = 2
        mqtts_bind = "auto"
        web_stomps_port = 3
        amqps_port = "none"
        https_port = "none"
        tls_certificate = "c"
        tls_key = "c"
        https_certificate = "w"
        https_key = "w"
        mqtt_max_session_expiry = "none"
        mqtt_allow_anonymous = false
        stomp_default_user = "shop"
        stomp_default_pass = "secret"
        web_stomp_binary = true
        websocket_origins = ["https://shop.example"]"#;
    assert_eq!(conf(text), own(same));
    assert_eq!(Image::new().file("advanced.config", terms).config(), own(same));
}

#[test]
fn mqtt_and_stomp_admit_no_client_that_rabbitmq_would_refuse() {
    assert!(!conf("anonymous_login_user = none").mqtt_allow_anonymous);
    let terms = "[{rabbitmq_stomp, [{default_user, []}]}].";
    assert_eq!(Image::new().file("advanced.config", terms).config().stomp_default_user, None);
    let verified = "stomp.listeners.ssl.1 = 1\nssl_options.certfile = c\nssl_options.cacertfile = a\nssl_options.verify = verify_peer";
    assert!(conf(verified).tls_require_client_certificate);
    for text in [
        "mqtt.default_user = sensor\nmqtt.default_pass = hunter2",
        "mqtt.ssl_cert_client_id_from = distinguished_name",
        "web_mqtt.ssl.certfile = c\nweb_mqtt.ssl.verify = verify_peer",
        "web_mqtt.allow_origins.1 = https://a\nweb_stomp.allow_origins.1 = https://b",
    ] {
        Image::with_conf(text).assert_refused(&["is refused"]);
    }
}

#[test]
fn classic_discovery_needs_a_cookie_that_is_long_enough() {
    let nodes =
        "cluster_formation.classic_config.nodes.1 = rabbit@mq1\ncluster_formation.classic_config.nodes.2 = rabbit@mq2";
    let config = Image::with_conf(nodes).file("../../var/lib/rabbitmq/.erlang.cookie", format!("{COOKIE}\n")).config();
    assert_eq!((config.cluster_secret.as_deref(), &config.cluster_seed), (Some(COOKIE), &None));
    assert_eq!(peers(&config), ["mq1:25672", "mq2:25672"]);

    let short = Image::with_conf(nodes).variable("RABBITMQ_ERLANG_COOKIE", "hunter2");
    short.assert_refused(&["at least 16 characters"]);
    assert_eq!(peers(&short.variable("LEVERET_CLUSTER_SECRET", COOKIE).config()).len(), 2);
    assert_eq!(Image::new().variable("RABBITMQ_ERLANG_COOKIE", "hunter2").config().cluster_secret, None);
}

#[test]
fn the_first_pod_of_a_stateful_set_is_the_seed() {
    let image = || {
        Image::with_conf("cluster_formation.peer_discovery_backend = k8s").variable("RABBITMQ_ERLANG_COOKIE", COOKIE)
    };
    let config = image().variable("RABBITMQ_NODENAME", "rabbit@mq-server-4.nodes.shop").config();
    assert_eq!(peers(&config), [0, 1, 2].map(|pod| format!("mq-server-{pod}.nodes.shop:25672")));
    assert_eq!(config.cluster_seed.as_ref(), config.cluster_peers.first());
    assert_eq!(config.advertised(25672), "mq-server-4.nodes.shop:25672");
    image().variable("RABBITMQ_NODENAME", "rabbit@10.0.0.7").assert_refused(&["StatefulSet"]);
}
