//! What a virtual host keeps in the store besides its messages, and how it is rebuilt from there at start-up.

mod damage;
pub mod definitions;
pub mod failover;
mod migration;
pub mod recovery;
pub mod watermarks;
