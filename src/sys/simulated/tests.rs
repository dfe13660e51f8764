//! Tests of the simulated system itself.
