//! OAuth 2: the audiences and their providers, and the console's sign-in.

use std::collections::BTreeSet;

use ::config::{Map, Value};

use super::{Translated, Translator, is_on, refusal};
use crate::config::rabbitmq::entries::ConfEntry;

const ROOT: &str = "auth_oauth2";
const SERVERS: &str = "auth_oauth2.resource_servers";
const PROVIDERS: &str = "auth_oauth2.oauth_providers";
const CONSOLE_SERVERS: &str = "management.oauth_resource_servers";
const DISCOVERY_PATH: &str = ".well-known/openid-configuration";

/// Leveret's `oauth_` settings, without that prefix.
type OAuthSettings = Map<String, Value>;

fn words(text: &str) -> Value {
    Vec::from_iter(text.split_whitespace()).into()
}

impl Translator<'_> {
    pub(super) fn oauth(&mut self) -> Translated {
        let cause = self.entries.iter().find(|entry| entry.name_under(ROOT).is_some()).cloned();
        let names_provider =
            |entry: &ConfEntry| [".issuer", ".token_endpoint"].iter().any(|end| entry.key.ends_with(end));
        let knows_provider = self.entries.iter().any(names_provider);
        let mut providers = Map::new();
        for name in self.members(PROVIDERS) {
            providers.insert(name.clone(), self.provider(&format!("{PROVIDERS}.{name}"))?);
        }
        let named = |entry: Option<ConfEntry>| match entry {
            Some(entry) => {
                providers.get(&entry.value).cloned().map(Some).ok_or_else(|| entry.error("names no provider"))
            }
            None => Ok(None),
        };
        let mut servers = Map::new();
        for name in self.members(SERVERS) {
            let prefix = format!("{SERVERS}.{name}");
            let id = self.entries.take(&format!("{prefix}.id")).map_or(name.replace("\\.", "."), |entry| entry.value);
            let mut settings = self.audience(&prefix)?;
            if let Some(provider) = named(self.entries.take(&format!("{prefix}.oauth_provider_id")))? {
                // Nothing of the default provider may be trusted for this audience.
                let others =
                    ["issuer", "jwks_uri", "discovery_url", "signing_keys", "default_key", "algorithms", "tls"];
                settings.extend(others.map(|name| (name.into(), "".into())));
                settings.extend(provider);
            }
            servers.insert(id, Value::from(settings));
        }
        let mut settings = self.audience(ROOT)?;
        let default_provider = named(self.entries.take("auth_oauth2.default_oauth_provider"))?;
        settings.extend(default_provider.map_or_else(|| self.provider(ROOT), Ok)?);
        settings.extend((!servers.is_empty()).then(|| ("resource_servers".into(), servers.into())));
        if let Some(cause) = cause {
            let mut settings = Vec::from_iter(settings);
            settings.sort_by(|one, other| one.0.cmp(&other.0));
            for (name, value) in settings {
                self.set(&format!("oauth_{name}"), value.kind, &ConfEntry { key: ROOT.into(), ..cause.clone() })?;
            }
        }
        self.console_sign_in(knows_provider)
    }

    /// The names that come next in the keys of a family, as they are written.
    fn members(&self, prefix: &str) -> BTreeSet<String> {
        let rests = self.entries.iter().filter_map(|entry| entry.key.strip_prefix(prefix)?.strip_prefix('.'));
        rests.filter_map(|rest| super::super::patterns::parts(rest).next()).map(String::from).collect()
    }

    fn text(&mut self, prefix: &str, key: &str) -> Option<String> {
        self.entries.take(&format!("{prefix}.{key}")).map(|entry| entry.value)
    }

    fn list(&mut self, prefix: &str, key: &str) -> Option<Value> {
        let items = self.numbered(&format!("{prefix}.{key}"));
        (!items.is_empty()).then(|| Vec::from_iter(items.into_iter().map(|entry| entry.value)).into())
    }

    fn table(&mut self, prefix: &str) -> OAuthSettings {
        let family = self.entries.take_family(prefix).into_iter();
        family.map(|entry| (entry.name_under(prefix).unwrap_or_default(), entry.value.into())).collect()
    }

    /// How the tokens for one audience give names and scopes.
    fn audience(&mut self, prefix: &str) -> Translated<OAuthSettings> {
        let scope_prefix =
            self.text(prefix, "scope_prefix").map(|text| if text == "''" { String::new() } else { text });
        let settings = [
            ("resource_server_type", self.text(prefix, "resource_server_type").map(Value::from)),
            ("scope_prefix", scope_prefix.map(Value::from)),
            ("scope_claims", self.text(prefix, "additional_scopes_key").as_deref().map(words)),
            ("username_claims", self.list(prefix, "preferred_username_claims")),
            ("scope_aliases", self.aliases(&format!("{prefix}.scope_aliases"))?),
        ];
        Ok(settings.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect())
    }

    fn aliases(&mut self, prefix: &str) -> Translated<Option<Value>> {
        let mut aliases = OAuthSettings::new();
        for name in self.members(prefix) {
            let [alias, scope] = ["alias", "scope"].map(|key| self.entries.take(&format!("{prefix}.{name}.{key}")));
            match (alias, scope) {
                (Some(alias), Some(scope)) => drop(aliases.insert(alias.value, scope.value.into())),
                (Some(only), None) | (None, Some(only)) => return Err(only.error("needs both .alias and .scope")),
                (None, None) => {}
            }
        }
        aliases.extend(self.table(prefix));
        Ok((!aliases.is_empty()).then(|| aliases.into()))
    }

    /// Where one provider is, and which keys it has.
    fn provider(&mut self, prefix: &str) -> Translated<OAuthSettings> {
        let keys = format!("{prefix}.signing_keys");
        let is_inline = |entry: &&ConfEntry| {
            entry.name_under(&keys).is_some()
                && ["pem:", "map:", "json:"].iter().any(|form| entry.value.starts_with(form))
        };
        if let Some(entry) = self.entries.iter().find(is_inline) {
            return Err(refusal(entry, "Leveret reads signing keys only from files"));
        }
        let keys = self.table(&keys);
        let issuer = self.text(prefix, "issuer");
        let discovery_url = self.discovery_url(prefix, issuer.as_deref());
        let former_name = self.text(prefix, "jwks_url");
        let settings = [
            ("issuer", issuer.map(Value::from)),
            ("discovery_url", discovery_url.map(Value::from)),
            ("jwks_uri", self.text(prefix, "jwks_uri").or(former_name).map(Value::from)),
            ("authorization_endpoint", self.text(prefix, "authorization_endpoint").map(Value::from)),
            ("token_endpoint", self.text(prefix, "token_endpoint").map(Value::from)),
            ("default_key", self.text(prefix, "default_key").map(Value::from)),
            ("algorithms", self.list(prefix, "algorithms")),
            ("signing_keys", (!keys.is_empty()).then(|| keys.into())),
            ("tls", self.client_tls(&format!("{prefix}.https"))?.map(Value::from)),
        ];
        Ok(settings.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect())
    }

    /// `None` if it is the usual one.
    fn discovery_url(&mut self, prefix: &str, issuer: Option<&str>) -> Option<String> {
        let issuer = issuer?.trim_end_matches('/');
        let path = self.text(prefix, "discovery_endpoint_path");
        let family = format!("{prefix}.discovery_endpoint_params");
        let mut query = form_urlencoded::Serializer::new(String::new());
        for entry in self.entries.take_family(&family) {
            query.append_pair(&entry.name_under(&family)?, &entry.value);
        }
        let query = query.finish();
        let url = format!("{issuer}/{}?{query}", path.as_deref().unwrap_or(DISCOVERY_PATH).trim_start_matches('/'));
        (path.is_some() || !query.is_empty()).then(|| url.trim_end_matches('?').into())
    }

    fn console_sign_in(&mut self, knows_provider: bool) -> Translated {
        let Some(enabled) = self.entries.take("management.oauth_enabled") else { return Ok(()) };
        if !is_on(&enabled)? {
            return Ok(());
        }
        // RabbitMQ offers a choice of resource servers, whose own keys go before the common ones.
        let server = self.members(CONSOLE_SERVERS).pop_first();
        let prefixes = server.iter().map(|name| format!("{CONSOLE_SERVERS}.{name}")).chain(["management".into()]);
        let prefixes = Vec::from_iter(prefixes);
        let mut take = |key: &str| {
            Vec::from_iter(prefixes.iter().filter_map(|prefix| self.entries.take(&format!("{prefix}.{key}"))))
                .into_iter()
                .next()
        };
        let [id, client, secret, scopes, provider, metadata] = [
            "id",
            "oauth_client_id",
            "oauth_client_secret",
            "oauth_scopes",
            "oauth_provider_url",
            "oauth_metadata_url",
        ]
        .map(&mut take);
        if provider.is_none() && metadata.is_none() && !knows_provider {
            self.ignore(&enabled, "the console's sign-in needs auth_oauth2.issuer or management.oauth_provider_url");
            return Ok(());
        }
        let client = client.ok_or_else(|| enabled.error("needs management.oauth_client_id"))?;
        self.copy("console_oauth_client_id", Some(&client))?;
        self.copy("console_oauth_client_secret", secret.as_ref())?;
        self.copy("console_oauth_scopes", scopes.as_ref())?;
        if let Some(id) = id.map(|entry| entry.value).or(server.map(|name| name.replace("\\.", "."))) {
            self.derive("console_oauth_resource_server", id)?;
        }
        if let Some(provider) = provider {
            let url = format!("{}/{DISCOVERY_PATH}", provider.value.trim_end_matches('/'));
            self.set("console_oauth_discovery_url", url, &provider)?;
        }
        self.copy("console_oauth_discovery_url", metadata.as_ref())?;
        for endpoint in ["authorization", "token"] {
            let tables = prefixes.iter().rev().map(|prefix| format!("{prefix}.oauth_{endpoint}_endpoint_params"));
            let params = OAuthSettings::from_iter(tables.flat_map(|prefix| self.table(&prefix)));
            self.derive(&format!("console_oauth_{endpoint}_params"), params)?;
        }
        let hides_passwords =
            self.entries.take("management.oauth_disable_basic_auth").as_ref().map_or(Ok(true), is_on)?;
        self.derive("console_password_login", !hides_passwords)
    }
}
