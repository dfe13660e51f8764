//! The chain of backends for logins, and the settings of the HTTP backend and of LDAP.

use std::collections::BTreeMap;

use ::config::{Map, Value};

use super::{Translated, Translator, is_on};
use crate::config::rabbitmq::entries::ConfEntry;

/// Sorts `name.2` before `name.10`.
fn position(name: &str) -> (Option<u64>, String) {
    (name.parse().ok(), name.into())
}

fn backend_name(entry: &ConfEntry) -> String {
    // In Erlang's form a pair of backends is a tuple, which has been joined with a colon.
    let names = entry.value.to_ascii_lowercase().replace("rabbit_auth_backend_", "");
    Vec::from_iter(names.split(':').map(|name| if name == "oauth" { "oauth2" } else { name })).join("+")
}

impl Translator<'_> {
    /// The entries of a family such as `auth_ldap.servers.N`, in the order of their numbers.
    pub(super) fn numbered(&mut self, prefix: &str) -> Vec<ConfEntry> {
        let mut family = self.entries.take_family(prefix);
        family.sort_by_key(|entry| position(&entry.name_under(prefix).unwrap_or_default()));
        family
    }

    pub(super) fn backends(&mut self) -> Translated {
        let cached = ["", ".authn", ".authz"].map(|end| self.entries.take(&format!("auth_cache.cached_backend{end}")));
        let cached = Vec::from_iter(cached.iter().flatten().map(backend_name));
        self.chain("auth_backends", "auth_backends", &cached)?;
        self.chain("http_dispatch.auth_backends", "http_auth_backends", &cached)?;
        self.backend_timeout()?;
        for (prefix, setting) in [("auth_http.ssl_options", "auth_http_tls"), ("auth_ldap.ssl_options", "ldap_tls")] {
            if let Some(tls) = self.client_tls(prefix)? {
                self.derive(setting, tls)?;
            }
        }
        self.ldap()
    }

    /// `cached` are the backends that the name `cache` stands for: one, or one each for authentication and authorization.
    fn chain(&mut self, prefix: &str, setting: &str, cached: &[String]) -> Translated {
        let family = self.entries.take_family(prefix);
        let mut pairs: BTreeMap<_, [Option<String>; 2]> = BTreeMap::new();
        for entry in &family {
            let name = entry.name_under(prefix).unwrap_or_default();
            let (number, role) = name.split_once('.').unwrap_or((&name, ""));
            let backend = backend_name(entry);
            let (first, second) = backend.split_once('+').unwrap_or((&backend, &backend));
            let pair = pairs.entry(position(number)).or_default();
            for (index, backend, other_role) in [(0, first, "authz"), (1, second, "authn")] {
                if role == other_role {
                    continue;
                }
                let is_cache = backend == "cache";
                let behind = cached.get(index).or(cached.first()).map_or("internal", String::as_str);
                pair[index] = Some(if is_cache { behind } else { backend }.into());
                if is_cache {
                    self.derive("auth_cache_logins", true)?;
                }
            }
        }
        let chain = pairs.into_values().map(|pair| Vec::from_iter(pair.into_iter().flatten()).join("+"));
        family.first().map_or(Ok(()), |first| self.set(setting, Vec::from_iter(chain).join(","), first))
    }

    /// Leveret has one timeout for all backends, which is the longest of those given.
    fn backend_timeout(&mut self) -> Translated {
        let given = ["auth_http.request_timeout", "auth_ldap.timeout"].map(|key| self.entries.take(key));
        let finite = given.into_iter().flatten().filter(|entry| !entry.is(&["infinity"]));
        let longest = finite.max_by_key(|entry| entry.value.parse().unwrap_or(u64::MAX));
        self.copy("auth_timeout", longest.as_ref())
    }

    /// The value for a setting such as `ldap_tls`, if the family `prefix` has any key for it.
    pub(super) fn client_tls(&mut self, prefix: &str) -> Translated<Option<Map<String, Value>>> {
        let mut tls = Map::new();
        for (key, name) in
            [("cacertfile", "ca"), ("certfile", "certificate"), ("keyfile", "key"), ("sni", "server_name")]
        {
            let entry = self.entries.take(&format!("{prefix}.{key}")).filter(|entry| !entry.is(&["none"]));
            tls.extend(entry.map(|entry| (name.into(), entry.value.into())));
        }
        for key in ["peer_verification", "verify"] {
            match self.entries.take(&format!("{prefix}.{key}")) {
                Some(entry) if !entry.is(&["verify_peer", "verify_none"]) => {
                    return Err(entry.error("must be verify_peer or verify_none"));
                }
                entry => tls.extend(entry.map(|entry| ("verify".into(), entry.is(&["verify_peer"]).into()))),
            }
        }
        Ok((!tls.is_empty()).then_some(tls))
    }

    fn ldap(&mut self) -> Translated {
        let servers = self.numbered("auth_ldap.servers");
        if let Some(first) = servers.first() {
            self.set("ldap_servers", Vec::from_iter(servers.iter().map(|entry| entry.value.as_str())), first)?;
        }
        for (key, encryption) in [("auth_ldap.use_starttls", "starttls"), ("auth_ldap.use_ssl", "tls")] {
            if self.entries.take(key).as_ref().map_or(Ok(false), is_on)? {
                self.derive("ldap_encryption", encryption)?;
            }
        }
        Ok(())
    }
}
