//! Who a client is, and what it may do.
//!
//! | Files | Job |
//! |---|---|
//! | `authenticator`, `login`, `throttle` | A login: through the chain of backends, slowed after failures, and audited |
//! | `principal`, `scopes` | What a login gives: a name, tags, grants and an expiry |
//! | `authorizer`, `publish` | Checking a request against those grants, without waiting |
//! | `backend`, `answers` | What a backend has to do, and the cache of what it has said |
//! | `backends` | OAuth 2, HTTP and LDAP. They open sockets, so they lie above `net`, and only `server` makes them |

mod answers;
mod authenticator;
mod authorizer;
mod backend;
#[cfg_attr(not(feature = "auth-backends"), path = "backends/disabled.rs")]
pub mod backends;
mod error;
mod login;
mod principal;
mod publish;
mod scopes;
mod throttle;

pub use answers::AwaitedAnswer;
pub use authenticator::{Authenticator, LOGIN_PROTOCOLS, LoginCounts};
pub use authorizer::Authorizer;
pub use error::LoginError;
pub use login::{Credentials, Login, Users};
pub use principal::Principal;
pub use publish::check_properties;
