//! Who a client is, and what it may do.

mod authorizer;
mod publish;

pub use authorizer::Authorizer;
pub use publish::mark_copies;
