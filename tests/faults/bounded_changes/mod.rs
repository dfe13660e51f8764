//! No client chooses how much work one change is, whatever it multiplies by what.

mod consumers;
mod definitions;
mod rings;
mod routes;
mod transactions;
