//! Users, their passwords, tags and limits.

use serde_json::{Value as Json, json};

use super::vhosts::{limits, list_limits};
use crate::manage::ctl::cell::{self, items};
use crate::manage::ctl::failure::{ApiResultExt, CtlError, CtlExit, Result};
use crate::manage::ctl::report::CommandOutput;
use crate::manage::ctl::session::{self, CtlSession};
use crate::manage::ctl::table::{TextTable, columns};

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub enum UsersSubcommand {
    /// Creates a user, with no tags and no permissions
    AddUser {
        user: String,
        /// [default: a line of standard input]
        password: Option<String>,
        /// The password is a salted SHA-256 hash, as hash_password gives it
        #[arg(long = "pre-hashed-password")]
        pre_hashed: bool,
    },
    /// Deletes a user, and closes their connections
    DeleteUser { user: String },
    /// Gives a user a new password
    ChangePassword(LoginArgs),
    /// Leaves a user with no password, so that only a certificate logs them in
    ClearPassword { user: String },
    /// Checks a user's password
    AuthenticateUser(LoginArgs),
    /// Prints a salted hash of a password, for a file of definitions
    HashPassword {
        /// [default: a line of standard input]
        password: Option<String>,
    },
    /// Replaces a user's tags
    SetUserTags {
        user: String,
        /// Such as administrator, monitoring, policymaker, management and impersonator
        tags: Vec<String>,
    },
    /// Lists users and their tags
    ListUsers,
    /// Limits a user's connections and channels
    SetUserLimits {
        user: String,
        /// Such as {"max-connections": 10, "max-channels": 100}
        definition: String,
    },
    /// Removes limits from a user
    ClearUserLimits {
        user: String,
        #[arg(value_parser = ["max-connections", "max-channels", "all"])]
        limit: String,
    },
    /// Shows the limits of a user, or of all
    ListUserLimits {
        #[arg(long, default_value = "guest")]
        user: String,
        /// Of every user
        #[arg(long)]
        global: bool,
    },
}

#[derive(clap::Args)]
pub struct LoginArgs {
    user: String,
    /// [default: a line of standard input]
    password: Option<String>,
}

impl UsersSubcommand {
    pub fn run(self, session: &CtlSession) -> Result<CommandOutput> {
        let api = &session.api;
        let change = |user: &str, fields: Json| {
            api.patch(route!("users/{}", user), &fields)
                .or_missing(|| CtlError::no_user(user))
                .map(|_| CommandOutput::Done)
        };
        match self {
            Self::AddUser { user, password, pre_hashed } => {
                session.announce(format!("Adding user \"{user}\" ..."));
                let (field, password) =
                    (if pre_hashed { "password_hash" } else { "password" }, session::password(password)?);
                if session.has_user(&user)? {
                    return Err(CtlExit::Software.because(format!("User \"{user}\" already exists")));
                }
                api.put(route!("users/{}", user), &json!({ field: password, "tags": [] }))
                    .or_invalid(CtlExit::BadData)?;
                Ok(CommandOutput::Note(
                    "Done. The user can reach no virtual host until set_permissions lets them.".into(),
                ))
            }
            Self::DeleteUser { user } => {
                session.announce(format!("Deleting user \"{user}\" ..."));
                api.delete(route!("users/{}", user)).optional().map(|_| CommandOutput::Done)
            }
            Self::ChangePassword(LoginArgs { user, password }) => {
                session.announce(format!("Changing password for user \"{user}\" ..."));
                change(&user, json!({ "password": session::password(password)? }))
            }
            Self::ClearPassword { user } => {
                session.announce(format!("Clearing password for user \"{user}\" ..."));
                change(&user, json!({ "password_hash": "" }))
            }
            Self::AuthenticateUser(LoginArgs { user, password }) => {
                session.announce(format!("Authenticating user \"{user}\" ..."));
                let login = json!({ "username": user, "password": session::password(password)? });
                if api.post("node/authenticate", &login)?["authenticated"] == true {
                    return Ok(CommandOutput::Document {
                        lines: vec!["Success".into()],
                        json: json!({ "message": "Success" }),
                    });
                }
                let refusal =
                    format!("Error: failed to authenticate user \"{user}\"\nuser '{user}' - invalid credentials");
                Err(CtlExit::BadData.because(refusal))
            }
            Self::HashPassword { password } => {
                // Made here, so that it needs no broker and the password goes nowhere.
                let hash = crate::broker::access::PasswordHash::new(
                    Default::default(),
                    session::password(password)?.as_bytes(),
                );
                Ok(CommandOutput::Line(hash.to_base64()))
            }
            Self::SetUserTags { user, tags } => {
                session.announce(format!("Setting tags for user \"{user}\" to [{}] ...", tags.join(", ")));
                change(&user, json!({ "tags": tags }))
            }
            Self::ListUsers => {
                session.announce("Listing users ...");
                TextTable::fetch(api, "users", columns!["user" = "name", "tags" => cell::words])
                    .map(CommandOutput::Table)
            }
            Self::SetUserLimits { user, definition } => {
                session.announce(format!("Setting user limits to \"{definition}\" for user \"{user}\" ..."));
                change(&user, json!({ "limits": limits(&definition)? }))
            }
            Self::ClearUserLimits { user, limit } => {
                let what = if limit == "all" { "all limits".into() } else { format!("\"{limit}\" limit") };
                session.announce(format!("Clearing {what} for user \"{user}\" ..."));
                let held = api.get(route!("user-limits/{}", user)).or_missing(|| CtlError::no_user(&user))?;
                let names = items(&held).filter_map(|each| each["value"].as_object()).flat_map(|limits| limits.keys());
                for name in names.filter(|name| limit == "all" || limit == **name) {
                    api.delete(route!("user-limits/{}/{}", user, name))?;
                }
                Ok(CommandOutput::Done)
            }
            Self::ListUserLimits { global: true, .. } => {
                session.announce("Listing limits for all users ...");
                TextTable::fetch(api, "user-limits", columns!["user", "limits" = "value" => cell::encoded])
                    .map(CommandOutput::Table)
            }
            Self::ListUserLimits { user, .. } => {
                session.announce(format!("Listing limits for user \"{user}\" ..."));
                let held = api.get(route!("user-limits/{}", user)).or_missing(|| CtlError::no_user(&user))?;
                Ok(list_limits(&held, "{}"))
            }
        }
    }
}
