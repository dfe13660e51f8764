//! Policies, operator policies and parameters.

use serde_json::json;

use crate::bridge::{SHOVEL, UPSTREAM};
use crate::manage::admin::{ImportReport, ParameterSpec, ParameterView, is_mirroring_key};
use crate::manage::ctl::api::read_view;
use crate::manage::ctl::cell;
use crate::manage::ctl::error::{ApiResultExt, CtlExit, Result};
use crate::manage::ctl::output::CommandOutput;
use crate::manage::ctl::session::{CtlSession, document};
use crate::manage::ctl::table::{TextTable, columns};

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub enum PoliciesSubcommand {
    /// Sets a policy, which applies at once to the queues and exchanges that it matches
    SetPolicy(PolicyArgs),
    /// Removes a policy
    ClearPolicy { name: String },
    /// Lists the policies of a virtual host
    ListPolicies,
    /// Sets an operator policy, which bounds what policies and arguments may ask for
    SetOperatorPolicy(PolicyArgs),
    /// Removes an operator policy
    ClearOperatorPolicy { name: String },
    /// Lists the operator policies of a virtual host
    ListOperatorPolicies,
    /// Sets a parameter of a virtual host
    SetParameter {
        /// vhost-limits, policy or operator_policy
        component: String,
        name: String,
        /// JSON
        value: String,
    },
    /// Removes a parameter of a virtual host
    ClearParameter { component: String, name: String },
    /// Lists the parameters of a virtual host
    ListParameters,
    /// Sets a global parameter
    SetGlobalParameter {
        name: String,
        /// JSON
        #[arg(allow_negative_numbers = true)]
        value: String,
    },
    /// Removes a global parameter
    ClearGlobalParameter { name: String },
    /// Lists the global parameters
    ListGlobalParameters,
}

#[derive(clap::Args)]
pub struct PolicyArgs {
    name: String,
    /// A regular expression for the names that it applies to
    pattern: String,
    /// Such as {"max-length": 1000}
    definition: String,
    /// Of the policies that match, the highest applies
    #[arg(long, default_value = "0", allow_negative_numbers = true)]
    priority: i64,
    /// all, exchanges, queues, classic_queues, quorum_queues or streams
    #[arg(long, default_value = "all", value_name = "KIND")]
    apply_to: String,
}

impl PolicyArgs {
    fn put(self, session: &CtlSession, kind: &str, path: &str) -> Result<CommandOutput> {
        let Self { name, pattern, definition, priority, apply_to } = self;
        let vhost = session.vhost();
        session.announce(format!(
            "Setting {kind} \"{name}\" for pattern \"{pattern}\" to \"{definition}\" with priority \"{priority}\" \
             for vhost \"{vhost}\" ..."
        ));
        session.require_vhost()?;
        // A `PolicySpec` cannot hold a malformed pattern or kind, and it is the broker that words the refusal of one.
        let mut body = json!({
            "pattern": pattern,
            "definition": document(&definition)?,
            "priority": priority,
            "apply-to": apply_to,
        });
        // RabbitMQ 4 refuses these keys, and so does the API. Scripts for RabbitMQ 3 set them, and an import drops them.
        let is_mirroring =
            body["definition"].as_object().is_some_and(|keys| keys.keys().any(|key| is_mirroring_key(key)));
        if is_mirroring && session.options.has_rabbitmq_name && path == "policies" {
            body["name"] = name.into();
            let report =
                session.api.post(route!("definitions/{}?notes=true", vhost), &json!({ "policies": [body] }))?;
            return session.outcome(report, |report| {
                Ok(CommandOutput::Note(read_view::<ImportReport>(&report)?.notes.join("; ")))
            });
        }
        session.done(session.api.put(&format!("{path}/{}", route!("{}/{}", vhost, name)), &body)?)
    }
}

impl PoliciesSubcommand {
    pub fn run(self, session: &CtlSession) -> Result<CommandOutput> {
        let api = &session.api;
        let vhost = session.vhost();
        match self {
            Self::SetPolicy(policy) => policy.put(session, "policy", "policies"),
            Self::SetOperatorPolicy(policy) => policy.put(session, "operator policy override", "operator-policies"),
            Self::ClearPolicy { name } => {
                session.announce(format!("Clearing policy \"{name}\" on vhost \"{vhost}\" ..."));
                clear(session, route!("policies/{}/{}", vhost, name))
            }
            Self::ClearOperatorPolicy { name } => {
                session.announce(format!("Clearing operator policy \"{name}\" on vhost \"{vhost}\" ..."));
                clear(session, route!("operator-policies/{}/{}", vhost, name))
            }
            Self::ListPolicies => list_policies(session, "policies", route!("policies/{}", vhost)),
            Self::ListOperatorPolicies => {
                list_policies(session, "operator policy overrides", route!("operator-policies/{}", vhost))
            }
            Self::SetParameter { component, name, value } => {
                // The output of scripts is often logged, and a link's URIs have passwords.
                let shown = if [SHOVEL, UPSTREAM].contains(&&*component) { "..." } else { &value };
                session.announce(format!(
                    "Setting runtime parameter \"{name}\" for component \"{component}\" to \"{shown}\" \
                     in vhost \"{vhost}\" ..."
                ));
                session.require_vhost()?;
                let spec = ParameterSpec { value: document(&value)? };
                session.done(api.put(route!("parameters/{}/{}/{}", component, vhost, name), &spec)?)
            }
            Self::ClearParameter { component, name } => {
                session.announce(format!(
                    "Clearing runtime parameter \"{name}\" for component \"{component}\" on vhost \"{vhost}\" ..."
                ));
                clear(session, route!("parameters/{}/{}/{}", component, vhost, name))
            }
            Self::ListParameters => {
                session.announce(format!("Listing runtime parameters for vhost \"{vhost}\" ..."));
                session.require_vhost()?;
                let parameters: Vec<ParameterView> = api.get("parameters")?;
                let rows = parameters.iter().filter(|view| *view.vhost == *vhost).map(|view| json!(view)).collect();
                Ok(CommandOutput::Table(TextTable::new(columns!["component", "name", "value" => cell::encoded], rows)))
            }
            Self::SetGlobalParameter { name, value } => {
                session.announce(format!("Setting global runtime parameter \"{name}\" to \"{value}\" ..."));
                api.put(route!("global-parameters/{}", name), &ParameterSpec { value: document(&value)? })?;
                Ok(CommandOutput::Done)
            }
            Self::ClearGlobalParameter { name } => {
                session.announce(format!("Clearing global runtime parameter \"{name}\" ..."));
                clear(session, route!("global-parameters/{}", name))
            }
            Self::ListGlobalParameters => {
                session.announce("Listing global runtime parameters ...");
                let columns = columns!["name", "value" => cell::encoded];
                TextTable::fetch(api, "global-parameters", columns).map(CommandOutput::Table)
            }
        }
    }
}

/// To rabbitmqctl a policy is a parameter too, so the error is the same for both.
fn clear(session: &CtlSession, path: &str) -> Result<CommandOutput> {
    session.done(session.api.delete(path).or_missing(|| CtlExit::Unavailable.because("Parameter does not exist"))?)
}

fn list_policies(session: &CtlSession, kind: &str, path: &str) -> Result<CommandOutput> {
    session.announce(format!("Listing {kind} for vhost \"{}\" ...", session.vhost()));
    session.require_vhost()?;
    let columns = columns!["vhost", "name", "pattern", "apply-to", "definition" => cell::encoded, "priority"];
    TextTable::fetch(&session.api, path, columns).map(CommandOutput::Table)
}
