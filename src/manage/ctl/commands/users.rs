//! Users, their passwords, tags and limits.

use serde_json::json;

use super::limits;
use crate::broker::access::{Hashing, PasswordHash};
use crate::manage::admin::{Limits, LoginSpec, LoginView, UserLimitsView, UserSpec};
use crate::manage::ctl::api::read_view;
use crate::manage::ctl::cell;
use crate::manage::ctl::error::{ApiResultExt, CtlError, CtlExit, Result};
use crate::manage::ctl::output::CommandOutput;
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
        match self {
            Self::AddUser { user, password, pre_hashed } => {
                session.announce(format!("Adding user \"{user}\" ..."));
                add_user(session, &user, session::password(password)?, pre_hashed)
            }
            Self::DeleteUser { user } => {
                session.announce(format!("Deleting user \"{user}\" ..."));
                session.done(api.delete(route!("users/{}", user)).optional()?.unwrap_or_default())
            }
            Self::ChangePassword(LoginArgs { user, password }) => {
                session.announce(format!("Changing password for user \"{user}\" ..."));
                let password = Some(session::password(password)?);
                change_user(session, &user, &UserSpec { password, ..UserSpec::default() })
            }
            Self::ClearPassword { user } => {
                session.announce(format!("Clearing password for user \"{user}\" ..."));
                change_user(session, &user, &UserSpec { password_hash: Some(String::new()), ..UserSpec::default() })
            }
            Self::AuthenticateUser(LoginArgs { user, password }) => {
                session.announce(format!("Authenticating user \"{user}\" ..."));
                authenticate(session, &user, session::password(password)?)
            }
            Self::HashPassword { password } => {
                // The hash is made here, so that it needs no broker and the password is sent nowhere.
                let hash = PasswordHash::new(Hashing::default(), session::password(password)?.as_bytes());
                Ok(CommandOutput::Line(hash.to_base64()))
            }
            Self::SetUserTags { user, tags } => {
                session.announce(format!("Setting tags for user \"{user}\" to [{}] ...", tags.join(", ")));
                change_user(session, &user, &UserSpec { tags: Some(tags), ..UserSpec::default() })
            }
            Self::ListUsers => {
                session.announce("Listing users ...");
                let columns = columns!["user" = "name", "tags" => cell::words];
                TextTable::fetch(api, "users", columns).map(CommandOutput::Table)
            }
            Self::SetUserLimits { user, definition } => {
                session.announce(format!("Setting user limits to \"{definition}\" for user \"{user}\" ..."));
                change_user(session, &user, &UserSpec { limits: limits::parse(&definition)?, ..UserSpec::default() })
            }
            Self::ClearUserLimits { user, limit } => clear_limits(session, &user, &limit),
            Self::ListUserLimits { global: true, .. } => {
                session.announce("Listing limits for all users ...");
                let columns = columns!["user", "limits" = "value" => cell::encoded];
                TextTable::fetch(api, "user-limits", columns).map(CommandOutput::Table)
            }
            Self::ListUserLimits { user, .. } => {
                session.announce(format!("Listing limits for user \"{user}\" ..."));
                Ok(limits::show(limits_of(session, &user)?.as_ref(), "{}"))
            }
        }
    }
}

fn add_user(session: &CtlSession, user: &str, password: String, pre_hashed: bool) -> Result<CommandOutput> {
    // The API would replace an existing user, where rabbitmqctl refuses.
    if session.has_user(user)? {
        return Err(CtlExit::Software.because(format!("User \"{user}\" already exists")));
    }
    let mut spec = UserSpec { tags: Some(Vec::new()), ..UserSpec::default() };
    if pre_hashed {
        spec.password_hash = Some(password);
    } else {
        spec.password = Some(password);
    }
    session.api.put(route!("users/{}", user), &spec).or_invalid(CtlExit::BadData)?;
    Ok(CommandOutput::Note("Done. The user can reach no virtual host until set_permissions lets them.".into()))
}

/// Changes what `spec` gives, and keeps the rest.
fn change_user(session: &CtlSession, user: &str, spec: &UserSpec) -> Result<CommandOutput> {
    session.api.patch(route!("users/{}", user), spec).or_missing(|| CtlError::no_user(user))?;
    Ok(CommandOutput::Done)
}

fn authenticate(session: &CtlSession, user: &str, password: String) -> Result<CommandOutput> {
    let login = LoginSpec { username: user.into(), password: Some(password) };
    let answer: LoginView = read_view(&session.api.post("node/authenticate", &login)?)?;
    if !answer.authenticated {
        let reason = format!("Error: failed to authenticate user \"{user}\"\nuser '{user}' - invalid credentials");
        return Err(CtlExit::BadData.because(reason));
    }
    Ok(CommandOutput::Document { lines: vec!["Success".into()], json: json!({ "message": "Success" }) })
}

fn limits_of(session: &CtlSession, user: &str) -> Result<Option<Limits>> {
    let views: Vec<UserLimitsView> =
        session.api.get(route!("user-limits/{}", user)).or_missing(|| CtlError::no_user(user))?;
    Ok(views.into_iter().next().map(|view| view.value))
}

/// `limit` is the name of one limit, or `all`.
fn clear_limits(session: &CtlSession, user: &str, limit: &str) -> Result<CommandOutput> {
    let what = if limit == "all" { "all limits".into() } else { format!("\"{limit}\" limit") };
    session.announce(format!("Clearing {what} for user \"{user}\" ..."));
    for name in limits_of(session, user)?.unwrap_or_default().0.keys() {
        if limit == "all" || limit == name {
            session.api.delete(route!("user-limits/{}/{}", user, name))?;
        }
    }
    Ok(CommandOutput::Done)
}
