//! The permissions in a token, as RabbitMQ writes them: `read:VHOST/NAME` or `write:VHOST/EXCHANGE/KEY`.
//!
//! Each part is percent-encoded, and `*` in it stands for any text. `{vhost}` is the client's virtual host, and any
//! other `{name}` is that claim of the token. What they stand for is plain text, even if it has a `*`.

use serde::{Deserialize, Serialize};

use crate::resource::Permission;

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Piece {
    Text(Vec<u8>),
    Anything,
    Vhost,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Scope {
    permission: Permission,
    vhost: Vec<Piece>,
    name: Vec<Piece>,
    /// Without it, the scope allows no key on a topic exchange.
    key: Option<Vec<Piece>>,
}

/// Looks a claim up by its name.
pub type Claims<'lookup, 'token> = &'lookup dyn Fn(&str) -> Option<&'token str>;

fn pieces(mut pattern: &str, claims: Claims<'_, '_>) -> Option<Vec<Piece>> {
    let decode = |text: &str| Piece::Text(percent_encoding::percent_decode_str(&text.replace('+', " ")).collect());
    let mut pieces = Vec::new();
    while let Some(at) = pattern.find(['*', '{']) {
        pieces.push(decode(&pattern[..at]));
        if let Some(rest) = pattern[at..].strip_prefix('*') {
            pieces.push(Piece::Anything);
            pattern = rest;
            continue;
        }
        let name;
        (name, pattern) = pattern[at + 1..].split_once('}')?;
        // No longer text could be part of a name.
        let claim = || claims(name).filter(|value| (1..=255).contains(&value.len()));
        pieces.push(if name == "vhost" { Piece::Vhost } else { Piece::Text(claim()?.into()) });
    }
    pieces.push(decode(pattern));
    // Each connection keeps these, and a token can have thousands.
    pieces.retain(|piece| !matches!(piece, Piece::Text(text) if text.is_empty()));
    pieces.shrink_to_fit();
    Some(pieces)
}

impl Scope {
    /// `None` for a scope of another form, and for one that names a claim which the token lacks.
    pub fn parse(text: &str, claims: Claims<'_, '_>) -> Option<Self> {
        let (permission, patterns) = text.split_once(':')?;
        let permission = match permission {
            "configure" => Permission::Configure,
            "write" => Permission::Write,
            "read" => Permission::Read,
            _ => return None,
        };
        let mut parts = patterns.split('/').map(|part| pieces(part, claims));
        let scope = Self { permission, vhost: parts.next()??, name: parts.next()??, key: None };
        match (parts.next(), parts.next()) {
            (None, _) => Some(scope),
            (Some(key), None) => Some(Self { key: Some(key?), ..scope }),
            _ => None,
        }
    }
}

/// The texts that must follow each other, with anything between them.
pub struct Wildcard(Vec<Vec<u8>>);

impl Wildcard {
    fn of(pieces: &[Piece], vhost: &str) -> Self {
        let text = |piece: &Piece| if let Piece::Text(text) = piece { text.clone() } else { vhost.into() };
        Self(
            pieces
                .split(|piece| matches!(piece, Piece::Anything))
                .map(|run| run.iter().flat_map(text).collect())
                .collect(),
        )
    }

    /// For a pattern without variables.
    pub fn parse(pattern: &str) -> Option<Self> {
        Some(Self::of(&pieces(pattern, &|_| None)?, ""))
    }

    pub fn matches(&self, text: &[u8]) -> bool {
        let [first, middle @ .., last] = &self.0[..] else { return self.0[0] == text };
        let between = text.strip_prefix(&first[..]).and_then(|rest| rest.strip_suffix(&last[..]));
        let after = |rest: &[u8], part: &Vec<u8>| Some(memchr::memmem::find(rest, part)? + part.len());
        between.and_then(|rest| middle.iter().try_fold(rest, |rest, part| Some(&rest[after(rest, part)?..]))).is_some()
    }

    fn matches_everything(&self) -> bool {
        self.0.len() > 1 && self.0.iter().all(Vec::is_empty)
    }
}

/// The scopes for one virtual host, ready to be checked: each one's permission, names and keys.
pub struct VhostScopes(Vec<(Permission, Wildcard, Option<Wildcard>)>);

impl VhostScopes {
    /// `None` if no scope is for this virtual host.
    pub fn new(scopes: &[Scope], vhost: &str) -> Option<Self> {
        let wildcard = |pieces: &Vec<Piece>| Wildcard::of(pieces, vhost);
        let here = scopes.iter().filter(|scope| wildcard(&scope.vhost).matches(vhost.as_bytes()));
        let here = Vec::from_iter(
            here.map(|scope| (scope.permission, wildcard(&scope.name), scope.key.as_ref().map(wildcard))),
        );
        (!here.is_empty()).then_some(Self(here))
    }

    fn keys(&self, permission: Permission, name: &str) -> impl Iterator<Item = Option<&Wildcard>> {
        let matching = self.0.iter().filter(move |scope| scope.0 == permission && scope.1.matches(name.as_bytes()));
        matching.map(|scope| scope.2.as_ref())
    }

    pub fn allows_some(&self, permission: Permission) -> bool {
        self.0.iter().any(|scope| scope.0 == permission)
    }

    pub fn allows(&self, permission: Permission, name: &str) -> bool {
        self.keys(permission, name).next().is_some()
    }

    pub fn allows_topic(&self, permission: Permission, exchange: &str, key: &[u8]) -> bool {
        self.keys(permission, exchange).flatten().any(|keys| keys.matches(key))
    }

    pub fn allows_every_topic(&self, permission: Permission, exchange: &str) -> bool {
        self.keys(permission, exchange).flatten().any(Wildcard::matches_everything)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reads(scope: &str, vhost: &str, name: &str) -> bool {
        let scope = Scope::parse(scope, &|claim| (claim == "sub").then_some("a*"));
        VhostScopes::new(scope.as_slice(), vhost).is_some_and(|scopes| scopes.allows(Permission::Read, name))
    }

    #[test]
    fn a_scope_is_an_encoded_wildcard_and_its_variables_are_plain_text() {
        for (scope, vhost, name, expected) in [
            ("read:*/*", "/", "", true),
            ("read:%2F/a*b*a", "/", "aba", true),
            ("read:%2F/a*b*a", "/", "ab", false),
            ("read:*/ab*ba", "/", "aba", false),
            ("read:*/*-x", "/", "a-x-x", true),
            ("read:*/a.c", "/", "abc", false),
            ("read:*/%2A", "/", "a", false),
            ("read:*/a%20b", "/", "a b", true),
            ("read:v/*", "v2", "a", false),
            ("write:*/*", "/", "a", false),
            ("read:*", "/", "a", false),
            ("read:*/*/*/*", "/", "a", false),
            ("read:*/q-{vhost}-{sub}", "v", "q-v-a*", true),
            ("read:*/q-{vhost}-{sub}", "v", "q-v-ab", false),
            ("read:*/{missing}*", "v", "missing", false),
            ("read:*/{sub", "v", "a*", false),
        ] {
            assert_eq!(reads(scope, vhost, name), expected, "{scope} for {name} in {vhost}");
        }
    }
}
