//! Property tests of the codec against amq-protocol.
