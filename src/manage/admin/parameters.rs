//! Global parameters, and the parameters of virtual hosts.
//!
//! RabbitMQ keeps policies and limits as parameters, so its tools and exports name them that way too.
//! Those of shovels and federation are run by [`crate::bridge`]. Any other component is refused.

use std::borrow::Cow;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::caller::vhost_missing;
use super::policies::{PolicyKind, policies_of};
use super::{Admin, DeclareOutcome, Error, Named, Result, input};
use crate::bridge::{SHOVEL, UPSTREAM, UPSTREAM_SET, check_logins, check_parameter};
use crate::broker::CLUSTER_NAME;
use crate::broker::access::Tag;
use crate::limits::Limits;
use crate::vhost::{Parameter, Profile, Vhost};

/// The name under which wrong passwords in the URIs of links are counted.
const LINK_PASSWORDS: &str = "(links)";
/// The one parameter of the component `vhost-limits`.
const LIMITS: &str = "limits";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Component {
    Limits,
    Policies(PolicyKind),
    /// One that describes a link to another broker.
    Bridge,
}

impl Component {
    const ALL: [(&str, Self); 6] = [
        (SHOVEL, Self::Bridge),
        (UPSTREAM, Self::Bridge),
        (UPSTREAM_SET, Self::Bridge),
        ("vhost-limits", Self::Limits),
        ("operator_policy", Self::Policies(PolicyKind::Operator)),
        ("policy", Self::Policies(PolicyKind::Policy)),
    ];

    pub(super) fn named(name: &str) -> Result<Self> {
        let found = Self::ALL.into_iter().find_map(|(known, component)| (known == name).then_some(component));
        found.ok_or_else(|| Error::validation(format!("component {name} not found")))
    }
}

pub(super) fn vhost_limits(value: Json) -> Result<Limits> {
    let object = input::as_object(value).ok_or_else(|| Error::validation("the limits must be an object"))?;
    input::limits(&object, &Profile::LIMITS).map_err(Error::validation)
}

/// Checks only that it says where the link leads. An error never quotes the value, whose URIs have passwords.
pub(super) fn bridge_parameter(component: &str, name: &str, value: Json, set_by: Option<String>) -> Result<Parameter> {
    input::name("parameter's name", name)?;
    let link = |value: Json, required: &[&str]| {
        let object = input::as_object(value).ok_or_else(|| Error::validation("expected an object"))?;
        match required.iter().find(|key| !object.contains_key(**key)) {
            Some(key) => Err(Error::validation(format!("Key \"{key}\" not found"))),
            None => Ok(Json::from(object)),
        }
    };
    let value = match (component, value) {
        (SHOVEL, value) => link(value, &["src-uri", "dest-uri"])?,
        (UPSTREAM, value) => link(value, &["uri"])?,
        (_, Json::Array(members)) => {
            members.into_iter().map(|member| link(member, &["upstream"])).collect::<Result<_>>()?
        }
        _ => return Err(Error::validation("expected a list of upstreams")),
    };
    Ok(Parameter { component: component.into(), name: name.into(), value: value.to_string(), set_by })
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ParameterView {
    pub vhost: Arc<str>,
    pub component: Cow<'static, str>,
    pub name: String,
    pub value: Json,
    /// The user whose permissions a link has on this broker. An export has it, so that an import does not lift them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub set_by: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct GlobalParameterView {
    pub name: String,
    pub value: Json,
}

named!(ParameterView => name, GlobalParameterView => name);

/// Policies have a list of their own, so they are included only when their component is `wanted`.
pub(super) fn parameters_of(vhost: &Vhost, wanted: Option<&str>) -> Vec<ParameterView> {
    let mut views = Vec::new();
    for (component, kind) in Component::ALL {
        let view = |name, value| ParameterView {
            vhost: vhost.name.clone(),
            component: component.into(),
            name,
            value,
            set_by: None,
        };
        match kind {
            _ if wanted.map_or(component == "policy", |wanted| wanted != component) => {}
            Component::Bridge => {
                let own = vhost.parameters(component).into_iter();
                views.extend(own.map(|Parameter { name, value, set_by, .. }| ParameterView {
                    set_by,
                    ..view(name, serde_json::from_str(&value).unwrap_or_default())
                }));
            }
            Component::Limits => {
                let limits = Some(vhost.profile().limits).filter(|limits| !limits.0.is_empty());
                views.extend(limits.map(|limits| view(LIMITS.into(), json!(limits))));
            }
            Component::Policies(kind) => {
                views.extend(policies_of(vhost, kind).into_iter().map(|policy| view(policy.name, json!(policy.spec))));
            }
        }
    }
    views
}

pub(super) fn check_global(name: &str, value: &Json) -> Result<()> {
    input::name("parameter's name", name)?;
    if name == CLUSTER_NAME { input::name("cluster's name", value.as_str().unwrap_or_default()) } else { Ok(()) }
}

impl Admin {
    pub fn cluster_name(&self) -> String {
        self.broker().cluster_name()
    }
}

#[derive(Clone, Copy)]
pub struct ParameterAdmin<'a> {
    pub(super) admin: &'a Admin,
}

impl ParameterAdmin<'_> {
    pub fn list(self, component: Option<&str>, vhost: Option<&str>) -> Result<Vec<ParameterView>> {
        self.admin.caller.require(Tag::Policymaker)?;
        Ok(self.admin.visible_vhosts(vhost)?.iter().flat_map(|vhost| parameters_of(vhost, component)).collect())
    }

    pub fn get(self, component: &str, vhost: &str, name: &str) -> Result<ParameterView> {
        self.list(Some(component), Some(vhost))?.into_iter().find(|each| each.name == name).ok_or(Error::NotFound)
    }

    /// Takes the same tag as the policy or the limits that it stands for.
    pub async fn put(self, component: &str, vhost: &str, name: &str, value: Json) -> Result<DeclareOutcome> {
        self.admin.caller.require(Tag::Policymaker)?;
        match Component::named(component)? {
            Component::Policies(kind) => self.admin.policies().put(kind, vhost, name, input::convert(&value)?).await,
            Component::Bridge => {
                let vhost = self.admin.visible_vhost(vhost).map_err(vhost_missing)?;
                let existed = vhost.put_parameter(self.checked_link(component, &vhost, name, value).await?);
                tracing::info!(component, name, vhost = &*vhost.name, by = self.admin.caller.name(), "parameter set");
                self.admin.app.bridge.follow_definitions();
                self.admin.synced(DeclareOutcome::new(!existed)).await
            }
            Component::Limits if name == LIMITS => self.replace_limits(vhost, vhost_limits(value)?).await,
            Component::Limits => Err(Error::validation(format!("the parameter of {component} is named '{LIMITS}'"))),
        }
    }

    async fn checked_link(self, component: &str, vhost: &Vhost, name: &str, value: Json) -> Result<Parameter> {
        let Admin { caller, management, .. } = self.admin;
        let parameter = bridge_parameter(component, name, value, self.link_owner())?;
        // The check tells whether the password in a URI is right, so it is slowed as a login is.
        let turn = match caller.address.filter(|_| !caller.is(Tag::Administrator)) {
            Some(address) => management.authenticator.turn_to_guess(address.ip(), LINK_PASSWORDS).await?,
            None => None,
        };
        let broker = self.admin.broker();
        let logins = check_logins(broker, &parameter, &vhost.name);
        if let Err(reason) = &logins {
            let record = self.admin.record_of("use a login in a link", &[("vhost", &vhost.name), ("name", name)]);
            management.authenticator.note_http_refusal(record, reason);
        }
        if let Some(turn) = turn {
            turn.conclude(logins.is_ok()).await?;
        }
        logins
            .and_then(|()| check_parameter(broker, &parameter, &vhost.name))
            .map(|()| parameter)
            .map_err(Error::validation)
    }

    /// Whose permissions a link has where it names no login. A link outlives a token, so a caller from another backend
    /// lends it all permissions as an administrator, and otherwise none.
    fn link_owner(self) -> Option<String> {
        let caller = &self.admin.caller;
        let outside =
            || (!caller.is(Tag::Administrator)).then(|| format!("{} (not a user of this broker)", caller.name()));
        caller.stored_name().map(String::from).or_else(outside)
    }

    pub async fn delete(self, component: &str, vhost: &str, name: &str) -> Result<()> {
        self.get(component, vhost, name)?;
        match Component::named(component)? {
            Component::Policies(kind) => self.admin.policies().delete(kind, vhost, name).await,
            Component::Bridge => {
                self.admin.visible_vhost(vhost)?.delete_parameter(component, name);
                tracing::info!(component, name, vhost, by = self.admin.caller.name(), "parameter cleared");
                self.admin.app.bridge.follow_definitions();
                self.admin.sync().await
            }
            Component::Limits => {
                self.replace_limits(vhost, Limits::default()).await?;
                Ok(())
            }
        }
    }

    async fn replace_limits(self, vhost: &str, mut limits: Limits) -> Result<DeclareOutcome> {
        let vhost = self.admin.administered_vhost(vhost).map_err(vhost_missing)?;
        vhost.update_profile(|profile| std::mem::swap(&mut profile.limits, &mut limits));
        self.admin.sync().await?;
        Ok(DeclareOutcome::new(limits.0.is_empty()))
    }

    pub fn list_global(self) -> Result<Vec<GlobalParameterView>> {
        self.admin.caller.require(Tag::Policymaker)?;
        Ok(self
            .admin
            .broker()
            .globals
            .all()
            .into_iter()
            .map(|(name, value)| GlobalParameterView { name, value })
            .collect())
    }

    pub fn get_global(self, name: &str) -> Result<GlobalParameterView> {
        self.admin.caller.require(Tag::Policymaker)?;
        Ok(GlobalParameterView {
            name: name.into(),
            value: self.admin.broker().globals.get(name).ok_or(Error::NotFound)?,
        })
    }

    pub async fn put_global(self, name: &str, value: Json) -> Result<DeclareOutcome> {
        self.admin.caller.require(Tag::Policymaker)?;
        check_global(name, &value)?;
        let existed = self.admin.broker().globals.set(name, Some(value));
        self.admin.sync().await?;
        Ok(DeclareOutcome::new(!existed))
    }

    pub async fn delete_global(self, name: &str) -> Result<()> {
        self.get_global(name)?;
        self.admin.broker().globals.set(name, None);
        self.admin.sync().await
    }

    pub async fn set_cluster_name(self, name: &str) -> Result<()> {
        self.admin.require_administrator()?;
        self.put_global(CLUSTER_NAME, name.into()).await?;
        Ok(())
    }
}
