//! The events of users, permissions and connections, with RabbitMQ's headers.

use serde_json::{Value as Json, json};

use super::access::{Access, AccessChange, User};
use super::{Client, Peer};
use crate::message::json::{from_table, from_value};
use crate::services::Services;

/// `access` is the state before the change.
pub(super) fn report_access_change(services: &Services, access: &Access, change: &AccessChange) {
    match change {
        AccessChange::PutUser(user) => report_user(services, access.user(&user.name).as_deref(), user),
        AccessChange::DeleteUser(name) if access.user(name).is_some() => {
            services.report("user.deleted", || json!({ "name": name }))
        }
        AccessChange::PutPermissions(permissions) => services.report("permission.created", || json!(permissions)),
        AccessChange::PutTopicPermissions(topic) => services.report("topic.permission.created", || json!(topic)),
        AccessChange::DeletePermissions { user, vhost } => {
            services.report("permission.deleted", || json!({ "user": user, "vhost": vhost }))
        }
        AccessChange::DeleteTopicPermissions { user, vhost, exchange } => services
            .report("topic.permission.deleted", || json!({ "user": user, "vhost": vhost, "exchange": exchange })),
        AccessChange::DeleteUser(_) | AccessChange::DeleteVhost(_) => {}
    }
}

fn report_user(services: &Services, old: Option<&User>, new: &User) {
    let name = || json!({ "name": new.name });
    match old {
        None => services.report("user.created", name),
        Some(old) if old.password == new.password => {}
        Some(_) if new.password.to_base64().is_empty() => services.report("user.password.cleared", name),
        Some(_) => services.report("user.password.changed", name),
    }
    if old.is_none_or(|old| old.tags != new.tags) {
        services.report("user.tags.set", || json!({ "name": new.name, "tags": new.tags }));
    }
    if old.map_or(!new.limits.0.is_empty(), |old| old.limits != new.limits) {
        let is_cleared = old.is_some_and(|old| new.limits.0.len() < old.limits.0.len());
        services.report(if is_cleared { "user.limits.cleared" } else { "user.limits.set" }, || {
            let mut headers = json!(new.limits.0);
            headers["name"] = "limits".into();
            headers["username"] = new.name.as_str().into();
            headers
        });
    }
}

impl Peer {
    /// `headers`, with those that describe the socket.
    pub fn added_to(&self, mut headers: Json) -> Json {
        headers["peer_host"] = self.remote.ip().to_string().into();
        headers["peer_port"] = self.remote.port().into();
        headers["host"] = self.local.ip().to_string().into();
        headers["port"] = self.local.port().into();
        headers["ssl"] = self.tls.is_some().into();
        if let Some(certificate) = self.certificate() {
            headers["peer_cert_subject"] = certificate.subject.as_str().into();
            headers["peer_cert_issuer"] = certificate.issuer.as_str().into();
        }
        headers
    }
}

impl Client {
    /// Reports an event that this client has caused.
    #[inline]
    pub fn report(&self, key: &str, headers: impl FnOnce() -> Json) {
        self.vhost.report(key, || {
            let mut headers = headers();
            headers["user_who_performed_action"] = self.negotiated.user.as_str().into();
            headers
        });
    }

    /// What stands where RabbitMQ has the id of a process, so that the events of one connection can be matched.
    fn pid(&self) -> String {
        format!("<{}>", self.id.get())
    }

    pub fn channel_pid(&self, number: u16) -> String {
        format!("<{}.{number}>", self.id.get())
    }

    pub fn report_connection(&self, key: &str) {
        let negotiated = &self.negotiated;
        self.report(key, || {
            let mut headers = self.peer.added_to(json!({
                "name": self.peer.to_string(),
                "pid": self.pid(),
                "node": self.vhost.services.events.node_name,
                "type": if self.peer.link.is_some() { "direct" } else { "network" },
                "protocol": negotiated.protocol,
                "user": negotiated.user,
                "auth_mechanism": negotiated.mechanism,
                "channel_max": negotiated.channel_max,
                "frame_max": negotiated.frame_max,
                "timeout": negotiated.heartbeat,
                "connected_at": self.connected_at,
                "client_properties": from_table(negotiated.properties.view()),
            }));
            if let Some(name) = negotiated.properties.get("connection_name") {
                headers["user_provided_name"] = from_value(name);
            }
            headers
        });
    }

    pub fn report_channel(&self, key: &str, number: u16) {
        self.report(key, || {
            json!({
                "name": format!("{} ({number})", self.peer),
                "number": number,
                "pid": self.channel_pid(number),
                "connection": self.pid(),
                "user": self.negotiated.user,
            })
        });
    }
}
