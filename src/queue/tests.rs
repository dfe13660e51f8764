//! The queue against a simple model.
