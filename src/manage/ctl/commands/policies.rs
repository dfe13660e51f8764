//! Policies, operator policies and parameters.

use serde_json::json;

use crate::manage::ctl::cell;
use crate::manage::ctl::failure::{ApiResultExt, CtlExit, Result};
use crate::manage::ctl::report::CommandOutput;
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
        let (Self { name, pattern, definition, priority, apply_to }, vhost) = (self, session.vhost());
        session.announce(format!(
            "Setting {kind} \"{name}\" for pattern \"{pattern}\" to \"{definition}\" with priority \"{priority}\" \
             for vhost \"{vhost}\" ..."
        ));
        session.require_vhost()?;
        let body = json!({ "pattern": pattern, "definition": document(&definition)?, "priority": priority, "apply-to": apply_to });
        session.api.put(&format!("{path}/{}", route!("{}/{}", vhost, name)), &body).map(|_| CommandOutput::Done)
    }
}

impl PoliciesSubcommand {
    pub fn run(self, session: &CtlSession) -> Result<CommandOutput> {
        let (api, vhost) = (&session.api, session.vhost());
        let clear = |path: &str| {
            api.delete(path)
                .or_missing(|| CtlExit::Unavailable.because("Parameter does not exist"))
                .map(|_| CommandOutput::Done)
        };
        let list_policies = |kind, path: &str| {
            session.announce(format!("Listing {kind} for vhost \"{vhost}\" ..."));
            session.require_vhost()?;
            let columns = columns!["vhost", "name", "pattern", "apply-to", "definition" => cell::encoded, "priority"];
            TextTable::fetch(api, path, columns).map(CommandOutput::Table)
        };
        match self {
            Self::SetPolicy(policy) => policy.put(session, "policy", "policies"),
            Self::SetOperatorPolicy(policy) => policy.put(session, "operator policy override", "operator-policies"),
            Self::ClearPolicy { name } => {
                session.announce(format!("Clearing policy \"{name}\" on vhost \"{vhost}\" ..."));
                clear(route!("policies/{}/{}", vhost, name))
            }
            Self::ClearOperatorPolicy { name } => {
                session.announce(format!("Clearing operator policy \"{name}\" on vhost \"{vhost}\" ..."));
                clear(route!("operator-policies/{}/{}", vhost, name))
            }
            Self::ListPolicies => list_policies("policies", route!("policies/{}", vhost)),
            Self::ListOperatorPolicies => {
                list_policies("operator policy overrides", route!("operator-policies/{}", vhost))
            }
            Self::SetParameter { component, name, value } => {
                session.announce(format!(
                    "Setting runtime parameter \"{name}\" for component \"{component}\" to \"{value}\" in vhost \"{vhost}\" ..."
                ));
                session.require_vhost()?;
                let body = json!({ "value": document(&value)? });
                api.put(route!("parameters/{}/{}/{}", component, vhost, name), &body).map(|_| CommandOutput::Done)
            }
            Self::ClearParameter { component, name } => {
                session.announce(format!(
                    "Clearing runtime parameter \"{name}\" for component \"{component}\" on vhost \"{vhost}\" ..."
                ));
                clear(route!("parameters/{}/{}/{}", component, vhost, name))
            }
            Self::ListParameters => {
                session.announce(format!("Listing runtime parameters for vhost \"{vhost}\" ..."));
                session.require_vhost()?;
                let rows = api.list("parameters")?.into_iter().filter(|row| row["vhost"] == vhost).collect();
                Ok(CommandOutput::Table(TextTable::new(columns!["component", "name", "value" => cell::encoded], rows)))
            }
            Self::SetGlobalParameter { name, value } => {
                session.announce(format!("Setting global runtime parameter \"{name}\" to \"{value}\" ..."));
                api.put(route!("global-parameters/{}", name), &json!({ "value": document(&value)? }))
                    .map(|_| CommandOutput::Done)
            }
            Self::ClearGlobalParameter { name } => {
                session.announce(format!("Clearing global runtime parameter \"{name}\" ..."));
                clear(route!("global-parameters/{}", name))
            }
            Self::ListGlobalParameters => {
                session.announce("Listing global runtime parameters ...");
                TextTable::fetch(api, "global-parameters", columns!["name", "value" => cell::encoded])
                    .map(CommandOutput::Table)
            }
        }
    }
}
