//! Who a client is, and what it may do.

mod authorizer;
mod error;
mod login;
mod publish;

pub use authorizer::Authorizer;
pub use error::LoginError;
pub use login::LoginCredentials;
pub use publish::check_properties;
