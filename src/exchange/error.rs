//! Why a type of exchange does not accept a binding, or its own arguments.

use crate::selector::FilterError;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RouterError {
    #[error("x-match must be all, any, all-with-x or any-with-x, not '{}'", .0.escape_ascii())]
    UnknownMatchMode(Box<[u8]>),
    #[error("x-match must be a string, not the byte array '{}'", .0.escape_ascii())]
    BinaryMatchMode(Box<[u8]>),
    #[error("x-match must be a string, not the {type_name} {value}")]
    MatchModeType { type_name: &'static str, value: String },
    #[error("the binding key must be an integer, not '{}'", .0.escape_ascii())]
    WeightNotInteger(Box<[u8]>),
    #[error("the binding key must be greater than 0")]
    WeightNotPositive,
    #[error("hash-header must be a string, not {type_name}")]
    HashHeaderType { type_name: &'static str },
    #[error("the property {0} cannot be hashed")]
    UnsupportedHashProperty(String),
    #[error("hash-header and hash-property are mutually exclusive")]
    TwoHashSources,
    #[error("the binding key must be empty, not '{}'", .0.escape_ascii())]
    KeyNotEmpty(Box<[u8]>),
    #[error(transparent)]
    Filter(#[from] FilterError),
}
