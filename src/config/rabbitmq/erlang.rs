//! Settings in Erlang's own form, from `advanced.config` or the arguments of `erl`, as keys of `rabbitmq.conf`.

use std::path::Path;

use super::entries::ConfEntries;
use super::files::read_terms;
use super::keys;
use crate::config::ConfigError;
use crate::config::terms::{self, ErlangTerm};

pub const ARGUMENTS_VARIABLES: [&str; 2] = ["RABBITMQ_SERVER_START_ARGS", "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS"];
const MAX_TERMS: usize = 5000;

/// Each application that has settings for Leveret, and what its keys begin with.
const APPLICATIONS: [(&str, &str); 18] = [
    ("kernel", "kernel."),
    ("osiris", "stream."),
    ("ra", "raft."),
    ("rabbitmq_auth_backend_cache", "auth_cache."),
    ("rabbitmq_auth_backend_http", "auth_http."),
    ("rabbitmq_auth_backend_ldap", "auth_ldap."),
    ("rabbitmq_auth_backend_oauth2", "auth_oauth2."),
    ("rabbitmq_trust_store", "trust_store."),
    ("rabbitmq_web_dispatch", "http_dispatch."),
    ("rabbit", ""),
    ("rabbitmq_management", "management."),
    ("rabbitmq_management_agent", "management_agent."),
    ("rabbitmq_mqtt", "mqtt."),
    ("rabbitmq_prometheus", "prometheus."),
    ("rabbitmq_stomp", "stomp."),
    ("rabbitmq_web_mqtt", "web_mqtt."),
    ("rabbitmq_web_stomp", "web_stomp."),
    ("ssl", "ssl_options."),
];

/// The keys that `rabbitmq.conf` spells differently.
const RENAMED: &[(&str, &str)] = &[
    ("auth_ldap.vhost_access_query", "auth_ldap.queries.vhost_access"),
    ("auth_ldap.resource_access_query", "auth_ldap.queries.resource_access"),
    ("auth_ldap.topic_access_query", "auth_ldap.queries.topic_access"),
    ("auth_ldap.tag_queries", "auth_ldap.queries.tags"),
    ("auth_ldap.pool_size", "auth_ldap.connection_pool_size"),
    ("auth_oauth2.extra_scopes_source", "auth_oauth2.additional_scopes_key"),
    ("auth_oauth2.key_config.cacertfile", "auth_oauth2.https.cacertfile"),
    ("auth_oauth2.key_config.peer_verification", "auth_oauth2.https.peer_verification"),
    ("kernel.inet_dist_use_interface", "distribution.listener.interface"),
    ("kernel.inet_dist_listen_min", "distribution.listener.port_range.min"),
    ("tcp_listeners", "listeners.tcp"),
    ("ssl_listeners", "listeners.ssl"),
    ("cluster_nodes", "cluster_formation.classic_config.nodes"),
    ("cluster_formation.peer_discovery_k8s", "cluster_formation.k8s"),
    ("definitions.local_path", "definitions.local.path"),
    ("vm_memory_high_watermark", "vm_memory_high_watermark.relative"),
    ("disk_free_limit", "disk_free_limit.absolute"),
    ("disk_free_limit.mem_relative", "disk_free_limit.relative"),
    ("log_levels.default", "log.default.level"),
    ("management.tcp_config", "management.tcp"),
    ("management.ssl_config", "management.ssl"),
    ("prometheus.tcp_config", "prometheus.tcp"),
    ("prometheus.ssl_config", "prometheus.ssl"),
    ("mqtt.tcp_listeners", "mqtt.listeners.tcp"),
    ("mqtt.ssl_listeners", "mqtt.listeners.ssl"),
    ("stomp.tcp_listeners", "stomp.listeners.tcp"),
    ("stomp.ssl_listeners", "stomp.listeners.ssl"),
    ("stomp.default_user.login", "stomp.default_user"),
    ("stomp.default_user.passcode", "stomp.default_pass"),
    ("web_mqtt.tcp_config", "web_mqtt.tcp"),
    ("web_mqtt.ssl_config", "web_mqtt.ssl"),
    ("web_stomp.tcp_config", "web_stomp.tcp"),
    ("web_stomp.ssl_config", "web_stomp.ssl"),
    ("ssl_options.protocol_version", "ssl_options.versions"),
];

pub struct ErlangReader<'a> {
    entries: &'a mut ConfEntries,
    warnings: &'a mut Vec<String>,
    origin: String,
    terms_read: usize,
}

impl<'a> ErlangReader<'a> {
    pub fn new(entries: &'a mut ConfEntries, warnings: &'a mut Vec<String>, origin: String) -> Self {
        Self { entries, warnings, origin, terms_read: 0 }
    }

    pub fn read_file(&mut self, path: &Path) -> Result<(), ConfigError> {
        for application in read_terms(path)? {
            let (name, settings) = self.pair(&application)?;
            for setting in settings.items() {
                let (key, value) = self.pair(setting)?;
                self.setting(name, key, value)?;
            }
        }
        Ok(())
    }

    /// Reads `-APPLICATION KEY VALUE KEY VALUE ...`, and returns the value of `-setcookie`.
    pub fn read_arguments(&mut self, arguments: &str) -> Result<Option<String>, ConfigError> {
        // A shell would have removed these backslashes, and people write them whether or not there is one.
        let arguments = arguments.replace("\\\"", "\"");
        let mut rest = arguments.trim();
        let mut flag = "";
        let mut cookie = None;
        while !rest.is_empty() {
            let word;
            (word, rest) = first_word(rest);
            if word.starts_with(['-', '+']) {
                flag = &word[1..];
                if !is_application(flag) && flag != "setcookie" {
                    self.ignore(word);
                }
            } else if flag == "setcookie" {
                cookie = Some(word.trim_matches(['"', '\'']).to_owned());
            } else if is_application(flag) {
                let value;
                (value, rest) = argument_value(rest);
                self.setting(flag, word, &value)?;
            }
        }
        Ok(cookie)
    }

    fn fault(&self, problem: impl std::fmt::Display) -> ConfigError {
        ConfigError(format!("{}: {problem}", self.origin))
    }

    fn count_term(&mut self) -> Result<(), ConfigError> {
        self.terms_read += 1;
        if self.terms_read > MAX_TERMS {
            Err(self.fault(format_args!("there are more than {MAX_TERMS} values")))
        } else {
            Ok(())
        }
    }

    fn ignore(&mut self, what: &str) {
        self.warnings.push(format!("ignoring {what} ({}): Leveret has nothing that it could set", self.origin));
    }

    fn pair<'term>(&self, term: &'term ErlangTerm) -> Result<(&'term str, &'term ErlangTerm), ConfigError> {
        term.as_pair().ok_or_else(|| self.fault("expected [{application, [{key, value}]}]"))
    }

    fn setting(&mut self, application: &str, key: &str, value: &ErlangTerm) -> Result<(), ConfigError> {
        self.count_term()?;
        let Some((_, prefix)) = APPLICATIONS.iter().find(|(name, _)| *name == application) else {
            self.ignore(&format!("{application}.{key}"));
            return Ok(());
        };
        let key = format!("{prefix}{key}");
        // Each of these has one value in Erlang, which replaces all that `rabbitmq.conf` has said of it.
        if ["vm_memory_high_watermark", "disk_free_limit"].contains(&key.as_str()) {
            self.entries.clear(&key);
            if let Some((kind, limit)) = value.as_pair() {
                return self.value(&format!("{key}.{kind}"), limit);
            }
        }
        self.value(&key, value)
    }

    fn value(&mut self, key: &str, value: &ErlangTerm) -> Result<(), ConfigError> {
        self.count_term()?;
        let key = RENAMED.iter().find(|(old, _)| *old == key).map_or(key, |(_, new)| new);
        let key = &*key.replace("auth_oauth2.key_config.", "auth_oauth2.");
        match (key, value) {
            _ if key.starts_with("auth_ldap.queries.") => self.put(key, &value.to_string()),
            ("auth_ldap.dn_lookup_bind" | "auth_ldap.other_bind", _) if let Some((dn, password)) = value.as_pair() => {
                self.put(&format!("{key}.user_dn"), dn);
                self.value(&format!("{key}.password"), password)?;
            }
            (_, ErlangTerm::List(aliases)) if key.ends_with(".scope_aliases") => {
                for (index, alias) in aliases.iter().enumerate() {
                    self.count_term()?;
                    let (name, scopes) = self.pair(alias)?;
                    let scopes = Vec::from_iter(scopes.items().iter().chain([scopes]).filter_map(ErlangTerm::as_text));
                    self.put(&format!("{key}.{}.alias", index + 1), name);
                    self.put(&format!("{key}.{}.scope", index + 1), &scopes.join(" "));
                }
            }
            (_, ErlangTerm::Text(text)) => self.put(key, text),
            (_, ErlangTerm::Tuple(_)) if matches!(value.as_pair(), Some(("encrypted", _))) => {
                self.put(key, "encrypted:")
            }
            ("cluster_formation.classic_config.nodes", ErlangTerm::Tuple(nodes_and_type))
                if !nodes_and_type.is_empty() =>
            {
                self.value(key, &nodes_and_type[0])?;
            }
            (_, ErlangTerm::List(items)) if items.is_empty() && (is_listeners(key) || key == "loopback_users") => {
                self.entries.clear(key);
                self.put(key, "none");
            }
            ("web_mqtt.tcp" | "web_mqtt.ssl" | "web_stomp.tcp" | "web_stomp.ssl", ErlangTerm::List(items))
                if items.is_empty() =>
            {
                self.put(&format!("{key}.listener"), "none");
            }
            ("stomp.default_user", ErlangTerm::List(items)) if items.is_empty() => self.put(key, ""),
            ("loopback_users" | "default_user_tags", ErlangTerm::List(names)) => {
                self.entries.clear(key);
                // Without any key, an empty list of tags would leave the default.
                if names.is_empty() {
                    self.put(&format!("{key}.administrator"), "false");
                }
                for name in names.iter().filter_map(ErlangTerm::as_text) {
                    self.count_term()?;
                    self.put(&format!("{key}.{}", name.replace('.', "\\.")), "true");
                }
            }
            ("default_permissions", ErlangTerm::List(patterns)) => {
                for (permission, pattern) in ["configure", "write", "read"].iter().zip(patterns) {
                    self.value(&format!("{key}.{permission}"), pattern)?;
                }
            }
            (_, ErlangTerm::List(items)) => self.list(key, items)?,
            (_, ErlangTerm::Tuple(parts)) => self.put(key, &tuple_text(parts)),
        }
        Ok(())
    }

    /// A list of pairs gives a key for each name, and any other list a key for each position.
    fn list(&mut self, key: &str, items: &[ErlangTerm]) -> Result<(), ConfigError> {
        let is_positional = is_listeners(key) || key.ends_with("auth_backends");
        if is_positional || items.iter().all(|item| item.as_pair().is_none()) {
            self.entries.clear(key);
        }
        for (index, item) in items.iter().enumerate() {
            match item.as_pair().filter(|_| !is_positional) {
                // The management plugin has taken its TLS options both within this list and beside it.
                Some(("ssl_opts", options)) if key.ends_with(".ssl") => self.value(key, options)?,
                Some((name, value)) => self.value(&format!("{key}.{name}"), value)?,
                None => self.value(&format!("{key}.{}", index + 1), item)?,
            }
        }
        Ok(())
    }

    /// RabbitMQ accepts any key in this form, so one that is not known is refused only if it may be about checking peers.
    fn put(&mut self, key: &str, value: &str) {
        if keys::find(key).is_some() || key.starts_with("ssl_options.verify") || key.contains(".ssl.verify") {
            self.entries.put(key, value, &self.origin);
        } else {
            self.ignore(key);
        }
    }
}

/// `{127,0,0,1}` as an address, and `{Address, Port}` as `ADDRESS:PORT`.
fn tuple_text(parts: &[ErlangTerm]) -> String {
    let text = |part: &ErlangTerm| match part {
        ErlangTerm::Text(text) => text.clone(),
        ErlangTerm::List(parts) | ErlangTerm::Tuple(parts) => tuple_text(parts),
    };
    let texts: Vec<_> = parts.iter().map(text).collect();
    let groups: Result<Vec<u16>, _> = texts.iter().map(|text| text.parse()).collect();
    match groups.ok().and_then(|groups| <[u16; 8]>::try_from(groups).ok()) {
        Some(groups) => std::net::Ipv6Addr::from(groups).to_string(),
        None => texts.join(if texts.len() == 4 { "." } else { ":" }),
    }
}

fn is_listeners(key: &str) -> bool {
    key.ends_with("listeners.tcp") || key.ends_with("listeners.ssl")
}

fn is_application(flag: &str) -> bool {
    flag.starts_with("rabbit") || APPLICATIONS.iter().any(|(name, _)| *name == flag)
}

fn first_word(text: &str) -> (&str, &str) {
    text.split_once(char::is_whitespace).map_or((text, ""), |(word, rest)| (word, rest.trim_start()))
}

/// A term, or else a word as it stands, such as a path without quotes.
fn argument_value(text: &str) -> (ErlangTerm, &str) {
    match terms::leading(text).filter(|(rest, _)| rest.is_empty() || rest.starts_with(char::is_whitespace)) {
        // Quotes around a term were meant for a shell.
        Some((rest, ErlangTerm::Text(inner))) if let Some(("", term)) = terms::leading(&inner) => {
            (term, rest.trim_start())
        }
        Some((rest, term)) => (term, rest.trim_start()),
        None => {
            let (word, rest) = first_word(text);
            (ErlangTerm::Text(word.into()), rest)
        }
    }
}
