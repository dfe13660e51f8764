//! Permissions and topic permissions.

use serde_json::json;

use crate::manage::admin::VhostView;
use crate::manage::ctl::error::{ApiResultExt, CtlError, CtlExit, Result};
use crate::manage::ctl::output::CommandOutput;
use crate::manage::ctl::session::CtlSession;
use crate::manage::ctl::table::{ListColumn, TextTable, columns};

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub enum PermissionsSubcommand {
    /// Sets what a user may configure, write and read in a virtual host
    SetPermissions(GrantArgs),
    /// As set_permissions, in every virtual host that exists
    SetPermissionsGlobally(GrantArgs),
    /// Shuts a user out of a virtual host
    ClearPermissions { user: String },
    /// Lists the permissions in a virtual host
    ListPermissions,
    /// Lists a user's permissions in every virtual host
    ListUserPermissions { user: String },
    /// Sets the routing keys that a user may publish and bind with at a topic exchange
    SetTopicPermissions { user: String, exchange: String, write: String, read: String },
    /// Removes a user's topic permissions for one exchange, or for all
    ClearTopicPermissions { user: String, exchange: Option<String> },
    /// Lists the topic permissions in a virtual host
    ListTopicPermissions,
    /// Lists a user's topic permissions in every virtual host
    ListUserTopicPermissions { user: String },
}

#[derive(clap::Args)]
pub struct GrantArgs {
    user: String,
    /// A pattern for the names that the user may declare and delete
    configure: String,
    /// A pattern for the names that the user may publish to
    write: String,
    /// A pattern for the names that the user may consume from
    read: String,
}

impl GrantArgs {
    fn put(&self, session: &CtlSession, vhost: &str) -> Result<serde_json::Value> {
        // A `PermissionsSpec` cannot hold a malformed pattern, and it is the broker that words the refusal of one.
        let patterns = json!({ "configure": self.configure, "write": self.write, "read": self.read });
        session.api.put(route!("permissions/{}/{}", vhost, self.user), &patterns)
    }
}

impl PermissionsSubcommand {
    pub fn run(self, session: &CtlSession) -> Result<CommandOutput> {
        let api = &session.api;
        let vhost = session.vhost();
        match self {
            Self::SetPermissions(grant) => {
                begin_change(session, "Setting permissions", &grant.user)?;
                session.done(grant.put(session, vhost)?)
            }
            Self::SetPermissionsGlobally(grant) => {
                session.announce(format!("Setting permissions for user \"{}\" in all virtual hosts ...", grant.user));
                require_user(session, &grant.user)?;
                for vhost in api.get::<Vec<VhostView>>("vhosts")? {
                    grant.put(session, &vhost.name)?;
                }
                Ok(CommandOutput::Done)
            }
            Self::ClearPermissions { user } => {
                begin_change(session, "Clearing permissions", &user)?;
                let answer = api.delete(route!("permissions/{}/{}", vhost, user)).optional()?;
                answer.map_or(Ok(CommandOutput::Done), |answer| session.done(answer))
            }
            Self::ListPermissions => {
                session.announce(format!("Listing permissions for vhost \"{vhost}\" ..."));
                let columns = columns!["user", "configure", "write", "read"];
                list_of_vhost(session, "permissions", columns).map(CommandOutput::Table)
            }
            Self::ListUserPermissions { user } => {
                session.announce(format!("Listing permissions for user \"{user}\" ..."));
                let columns = columns!["vhost", "configure", "write", "read"];
                list_of_user(session, &user, "permissions", columns).map(CommandOutput::Table)
            }
            Self::SetTopicPermissions { user, exchange, write, read } => {
                begin_change(session, &format!("Setting topic permissions on \"{exchange}\""), &user)?;
                // The patterns are sent unchecked, as in `GrantArgs::put`.
                let patterns = json!({ "exchange": exchange, "write": write, "read": read });
                api.put(route!("topic-permissions/{}/{}", vhost, user), &patterns)?;
                Ok(CommandOutput::Done)
            }
            Self::ClearTopicPermissions { user, exchange: None } => {
                begin_change(session, "Clearing topic permissions", &user)?;
                api.delete(route!("topic-permissions/{}/{}", vhost, user)).optional()?;
                Ok(CommandOutput::Done)
            }
            Self::ClearTopicPermissions { user, exchange: Some(exchange) } => {
                begin_change(session, &format!("Clearing topic permissions on \"{exchange}\""), &user)?;
                api.delete(route!("topic-permissions/{}/{}/{}", vhost, user, exchange)).optional()?;
                Ok(CommandOutput::Done)
            }
            Self::ListTopicPermissions => {
                session.announce(format!("Listing topic permissions for vhost \"{vhost}\" ..."));
                let columns = columns!["user", "exchange", "write", "read"];
                list_of_vhost(session, "topic-permissions", columns).map(CommandOutput::Table)
            }
            Self::ListUserTopicPermissions { user } => {
                session.announce(format!("Listing topic permissions for user \"{user}\" ..."));
                let columns = columns!["vhost", "exchange", "write", "read"];
                let table = list_of_user(session, &user, "topic-permissions", columns)?;
                // This is the one list that rabbitmqctl prints without a header.
                Ok(CommandOutput::Table(table.without_headers()))
            }
        }
    }
}

/// Announces a change, and checks that its user and its virtual host exist.
fn begin_change(session: &CtlSession, action: &str, user: &str) -> Result<()> {
    let vhost = session.vhost();
    session.announce(format!("{action} for user \"{user}\" in vhost \"{vhost}\" ..."));
    require_user(session, user)?;
    if !session.has_vhost(vhost)? {
        return Err(CtlExit::Unavailable.because(format!("Virtual host {vhost} does not exist")));
    }
    Ok(())
}

fn require_user(session: &CtlSession, user: &str) -> Result<()> {
    if session.has_user(user)? { Ok(()) } else { Err(CtlExit::NoUser.because(format!("User {user} does not exist"))) }
}

fn list_of_vhost(session: &CtlSession, list: &str, columns: &[ListColumn]) -> Result<TextTable> {
    let vhost = session.vhost();
    let path = format!("{}/{list}", route!("vhosts/{}", vhost));
    TextTable::fetch(&session.api, &path, columns).or_missing(|| CtlError::no_vhost(vhost))
}

fn list_of_user(session: &CtlSession, user: &str, list: &str, columns: &[ListColumn]) -> Result<TextTable> {
    let path = format!("{}/{list}", route!("users/{}", user));
    // In these lists rabbitmqctl reports a missing user with 69, not with its usual 67.
    let missing = || CtlExit::Unavailable.because(format!("{{:no_such_user, \"{user}\"}}"));
    TextTable::fetch(&session.api, &path, columns).or_missing(missing)
}
