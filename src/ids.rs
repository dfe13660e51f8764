//! The numbers that name things. Each has a type of its own, so that one cannot be passed for another.

use std::ops::{Add, AddAssign, Sub};

/// Defines a type that is a `u64` in memory, when it is stored and when it is printed.
macro_rules! number_type {
    ($(#[$attribute:meta])* pub struct $name:ident;) => {
        $(#[$attribute])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
        #[repr(transparent)]
        #[serde(transparent)]
        pub struct $name(u64);

        #[allow(dead_code, reason = "not every type is converted in both directions")]
        impl $name {
            #[inline(always)]
            pub const fn new(number: u64) -> Self {
                Self(number)
            }

            /// The bare number, for storing it or showing it.
            #[inline(always)]
            pub const fn get(self) -> u64 {
                self.0
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                std::fmt::Display::fmt(&self.0, f)
            }
        }

        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                std::fmt::Debug::fmt(&self.0, f)
            }
        }
    };
}
pub(crate) use number_type;

number_type! {
    /// The number of a client's connection. A running broker never gives one out twice.
    pub struct ConnectionId;
}

/// Names a session on every node of a cluster. It is random, and no client learns it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
pub struct SessionId([u8; 16]);

impl SessionId {
    pub fn random() -> Self {
        Self(crate::sys::random::secret())
    }

    pub fn to_bytes(self) -> [u8; 16] {
        self.0
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        bytes.try_into().ok().map(Self)
    }
}

number_type! {
    /// The number of a virtual host, an exchange or a queue. None that the store has seen is reused.
    pub struct OwnerId;
}

impl OwnerId {
    /// Owns the records that belong to no virtual host.
    pub const BROKER: Self = Self(0);

    pub fn to_be_bytes(self) -> [u8; 8] {
        self.0.to_be_bytes()
    }
}

number_type! {
    /// Names the commit that holds a change. Tickets pass in order.
    pub struct Ticket;
}

impl Ticket {
    /// The ticket of a change that stored nothing. It has always passed, and it is the default.
    pub const NONE: Self = Self(0);
    /// Comes after every commit.
    pub const MAX: Self = Self(u64::MAX);
}

number_type! {
    /// A message's sequence number in its lane.
    pub struct Seq;
}

impl Seq {
    pub const FIRST: Self = Self(0);
    /// Comes after every message.
    pub const MAX: Self = Self(u64::MAX);

    /// For numbers that were read from the disk, which may be damaged.
    #[inline]
    pub fn saturating_add(self, count: u64) -> Self {
        Self(self.0.saturating_add(count))
    }

    #[inline]
    pub fn previous(self) -> Option<Self> {
        self.0.checked_sub(1).map(Self)
    }

    /// Each number of `range`, in order.
    pub fn each_in(range: &std::ops::Range<Self>) -> impl Iterator<Item = Self> + use<> {
        (range.start.0..range.end.0).map(Self)
    }
}

impl Add<u64> for Seq {
    type Output = Self;

    #[inline(always)]
    fn add(self, count: u64) -> Self {
        Self(self.0 + count)
    }
}

impl AddAssign<u64> for Seq {
    #[inline(always)]
    fn add_assign(&mut self, count: u64) {
        self.0 += count;
    }
}

/// How many messages lie between two sequence numbers.
impl Sub for Seq {
    type Output = u64;

    #[inline(always)]
    fn sub(self, earlier: Self) -> u64 {
        self.0 - earlier.0
    }
}

#[test]
fn a_number_is_stored_as_a_bare_one_even_as_the_key_of_a_map() {
    let map = std::collections::BTreeMap::from([(OwnerId::new(u64::MAX), Seq::new(7))]);
    let json = serde_json::to_string(&map).unwrap();
    assert_eq!(json, r#"{"18446744073709551615":7}"#);
    assert_eq!(map, serde_json::from_str(&json).unwrap());
    assert_eq!(postcard::to_stdvec(&Seq::new(300)).unwrap(), postcard::to_stdvec(&300u64).unwrap());
}
