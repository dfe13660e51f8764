//! What one user may do in one virtual host.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::pattern::Pattern;
use crate::resource::Permission;
use crate::sys::hash::HashMap;

const CLIENT_ID: &str = "{client_id}";

/// The names of the queues and exchanges that a user may use.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Permissions {
    pub user: String,
    pub vhost: String,
    pub configure: Pattern,
    pub write: Pattern,
    pub read: Pattern,
}

impl Permissions {
    pub fn full(user: &str, vhost: &str) -> Self {
        let all = Pattern::new(".*").expect("the pattern is valid");
        Self { user: user.into(), vhost: vhost.into(), configure: all.clone(), write: all.clone(), read: all }
    }

    #[inline]
    pub fn pattern(&self, permission: Permission) -> &Pattern {
        match permission {
            Permission::Configure => &self.configure,
            Permission::Write => &self.write,
            Permission::Read => &self.read,
        }
    }
}

/// The routing keys that a user may publish and bind with on one topic exchange.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TopicPermissions {
    pub user: String,
    pub vhost: String,
    pub exchange: String,
    pub write: Pattern,
    pub read: Pattern,
}

impl TopicPermissions {
    /// Fills in the variables, as literal text. `None` allows nothing.
    fn expand(&self, pattern: &Pattern, client_id: Option<&str>) -> Option<Pattern> {
        let user = fancy_regex::escape(&self.user);
        let vhost = fancy_regex::escape(&self.vhost);
        // Escaping has put a backslash before each brace of a value, so no value is taken for a variable.
        let mut text = pattern.as_str().replace("{username}", &user).replace("{vhost}", &vhost);
        if let Some(id) = client_id {
            text = text.replace(CLIENT_ID, &fancy_regex::escape(id));
        }
        Pattern::new(&text).ok()
    }

    fn patterns(&self, client_id: Option<&str>) -> (String, TopicPatterns) {
        let [write, read] = [&self.write, &self.read].map(|pattern| self.expand(pattern, client_id));
        (self.exchange.clone(), TopicPatterns { write, read })
    }
}

/// Topic permissions with their variables filled in. A pattern that then does not compile is `None`, and allows nothing.
#[derive(Clone, Debug)]
struct TopicPatterns {
    write: Option<Pattern>,
    read: Option<Pattern>,
}

/// A user's permissions in a virtual host, ready to be checked.
#[derive(Clone, Debug)]
pub struct Grant {
    permissions: Permissions,
    /// By the name of the exchange.
    topics: HashMap<String, TopicPatterns>,
    /// The topic permissions that differ with the client id.
    per_client: Vec<TopicPermissions>,
}

impl Grant {
    pub fn new<'a>(permissions: Permissions, given: impl Iterator<Item = &'a TopicPermissions>) -> Self {
        let mut grant = Self { permissions, topics: HashMap::default(), per_client: Vec::new() };
        for topic in given {
            grant.topics.extend([topic.patterns(None)]);
            if [&topic.write, &topic.read].iter().any(|pattern| pattern.as_str().contains(CLIENT_ID)) {
                grant.per_client.push(topic.clone());
            }
        }
        grant
    }

    /// What a client with this id may do.
    pub fn for_client(self: Arc<Self>, client_id: Option<&str>) -> Arc<Self> {
        if client_id.is_none() || self.per_client.is_empty() {
            return self;
        }
        let mut topics = self.topics.clone();
        topics.extend(self.per_client.iter().map(|topic| topic.patterns(client_id)));
        Arc::new(Self { permissions: self.permissions.clone(), topics, per_client: Vec::new() })
    }

    pub fn permissions(&self) -> &Permissions {
        &self.permissions
    }

    /// Whether the user may use the queue or exchange `name`. The default exchange goes by `amq.default`.
    #[inline]
    pub fn allows(&self, permission: Permission, name: &str) -> bool {
        permits(self.permissions.pattern(permission), name.as_bytes())
    }

    /// False when [`Self::allows_topic`] is always true.
    #[inline]
    pub fn restricts_topics(&self) -> bool {
        !self.topics.is_empty()
    }

    /// Whether the user may publish (write) or bind (read) with this key on a topic exchange.
    pub fn allows_topic(&self, permission: Permission, exchange: &str, routing_key: &[u8]) -> bool {
        self.topics.get(exchange).is_none_or(|topic| {
            let pattern = if permission == Permission::Read { &topic.read } else { &topic.write };
            pattern.as_ref().is_some_and(|pattern| permits(pattern, routing_key))
        })
    }
}

/// In a permission, unlike a policy, the empty pattern stands for `^$`.
#[inline]
fn permits(pattern: &Pattern, name: &[u8]) -> bool {
    if pattern.as_str().is_empty() { name.is_empty() } else { pattern.is_match_bytes(name) }
}
