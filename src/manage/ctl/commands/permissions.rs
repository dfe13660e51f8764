//! Permissions and topic permissions.

use serde_json::json;

use crate::manage::ctl::cell::text;
use crate::manage::ctl::failure::{ApiResultExt, CtlError, CtlExit, Result};
use crate::manage::ctl::report::CommandOutput;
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
    fn put(&self, session: &CtlSession, vhost: &str) -> Result<CommandOutput> {
        let patterns = json!({ "configure": self.configure, "write": self.write, "read": self.read });
        session.api.put(route!("permissions/{}/{}", vhost, self.user), &patterns).map(|_| CommandOutput::Done)
    }
}

impl PermissionsSubcommand {
    pub fn run(self, session: &CtlSession) -> Result<CommandOutput> {
        let (api, vhost) = (&session.api, session.vhost());
        let begin = |what: &str, user: &str| {
            session.announce(format!("{what} for user \"{user}\" in vhost \"{vhost}\" ..."));
            require_user(session, user)?;
            let missing = || CtlExit::Unavailable.because(format!("Virtual host {vhost} does not exist"));
            session.has_vhost(vhost)?.then_some(()).ok_or_else(missing)
        };
        let of_vhost = |path: &str, columns: &[ListColumn]| {
            TextTable::fetch(api, path, columns).or_missing(|| CtlError::no_vhost(vhost)).map(CommandOutput::Table)
        };
        // rabbitmqctl's code for a missing user is not 67 in these lists.
        let of_user = |path: &str, user: &str, columns: &[ListColumn]| {
            TextTable::fetch(api, path, columns)
                .or_missing(|| CtlExit::Unavailable.because(format!("{{:no_such_user, \"{user}\"}}")))
        };
        match self {
            Self::SetPermissions(grant) => {
                begin("Setting permissions", &grant.user)?;
                grant.put(session, vhost)
            }
            Self::SetPermissionsGlobally(grant) => {
                session.announce(format!("Setting permissions for user \"{}\" in all virtual hosts ...", grant.user));
                require_user(session, &grant.user)?;
                let vhosts = api.list("vhosts?columns=name")?;
                vhosts.iter().try_fold(CommandOutput::Done, |_, vhost| grant.put(session, &text(&vhost["name"])))
            }
            Self::ClearPermissions { user } => {
                begin("Clearing permissions", &user)?;
                api.delete(route!("permissions/{}/{}", vhost, user)).optional().map(|_| CommandOutput::Done)
            }
            Self::ListPermissions => {
                session.announce(format!("Listing permissions for vhost \"{vhost}\" ..."));
                of_vhost(route!("vhosts/{}/permissions", vhost), columns!["user", "configure", "write", "read"])
            }
            Self::ListUserPermissions { user } => {
                session.announce(format!("Listing permissions for user \"{user}\" ..."));
                of_user(route!("users/{}/permissions", user), &user, columns!["vhost", "configure", "write", "read"])
                    .map(CommandOutput::Table)
            }
            Self::SetTopicPermissions { user, exchange, write, read } => {
                begin(&format!("Setting topic permissions on \"{exchange}\""), &user)?;
                let patterns = json!({ "exchange": exchange, "write": write, "read": read });
                api.put(route!("topic-permissions/{}/{}", vhost, user), &patterns).map(|_| CommandOutput::Done)
            }
            Self::ClearTopicPermissions { user, exchange: None } => {
                begin("Clearing topic permissions", &user)?;
                api.delete(route!("topic-permissions/{}/{}", vhost, user)).optional().map(|_| CommandOutput::Done)
            }
            Self::ClearTopicPermissions { user, exchange: Some(exchange) } => {
                begin(&format!("Clearing topic permissions on \"{exchange}\""), &user)?;
                api.delete(route!("topic-permissions/{}/{}/{}", vhost, user, exchange))
                    .optional()
                    .map(|_| CommandOutput::Done)
            }
            Self::ListTopicPermissions => {
                session.announce(format!("Listing topic permissions for vhost \"{vhost}\" ..."));
                of_vhost(route!("vhosts/{}/topic-permissions", vhost), columns!["user", "exchange", "write", "read"])
            }
            Self::ListUserTopicPermissions { user } => {
                session.announce(format!("Listing topic permissions for user \"{user}\" ..."));
                let columns = columns!["vhost", "exchange", "write", "read"];
                // The one list that rabbitmqctl prints without a header.
                Ok(CommandOutput::Table(
                    of_user(route!("users/{}/topic-permissions", user), &user, columns)?.without_headers(),
                ))
            }
        }
    }
}

fn require_user(session: &CtlSession, user: &str) -> Result<()> {
    session.has_user(user)?.then_some(()).ok_or_else(|| CtlExit::NoUser.because(format!("User {user} does not exist")))
}
