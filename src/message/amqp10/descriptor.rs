//! The described types of the specification, each of which has a number and a name.

use super::AmqpValue;

macro_rules! descriptors {
    ($($variant:ident = $code:literal, $name:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u8)]
        pub enum Descriptor {
            $($variant = $code,)*
        }

        impl Descriptor {
            /// A peer may send either the number or the name.
            #[inline]
            pub fn of(value: AmqpValue<'_>) -> Option<Self> {
                match value {
                    $(AmqpValue::Ulong($code) => Some(Self::$variant),)*
                    AmqpValue::Symbol(name) => Self::named(name),
                    _ => None,
                }
            }

            #[cold]
            fn named(name: &[u8]) -> Option<Self> {
                match name.strip_prefix(b"amqp:")? {
                    $($name => Some(Self::$variant),)*
                    _ => None,
                }
            }
        }
    };
}

descriptors! {
    Open = 0x10, b"open:list";
    Begin = 0x11, b"begin:list";
    Attach = 0x12, b"attach:list";
    Flow = 0x13, b"flow:list";
    Transfer = 0x14, b"transfer:list";
    Disposition = 0x15, b"disposition:list";
    Detach = 0x16, b"detach:list";
    End = 0x17, b"end:list";
    Close = 0x18, b"close:list";
    Error = 0x1d, b"error:list";
    Received = 0x23, b"received:list";
    Accepted = 0x24, b"accepted:list";
    Rejected = 0x25, b"rejected:list";
    Released = 0x26, b"released:list";
    Modified = 0x27, b"modified:list";
    Source = 0x28, b"source:list";
    Target = 0x29, b"target:list";
    DeleteOnClose = 0x2b, b"delete-on-close:list";
    Coordinator = 0x30, b"coordinator:list";
    Declare = 0x31, b"declare:list";
    Discharge = 0x32, b"discharge:list";
    Declared = 0x33, b"declared:list";
    TransactionalState = 0x34, b"transactional-state:list";
    SaslMechanisms = 0x40, b"sasl-mechanisms:list";
    SaslInit = 0x41, b"sasl-init:list";
    SaslChallenge = 0x42, b"sasl-challenge:list";
    SaslResponse = 0x43, b"sasl-response:list";
    SaslOutcome = 0x44, b"sasl-outcome:list";
    Header = 0x70, b"header:list";
    DeliveryAnnotations = 0x71, b"delivery-annotations:map";
    MessageAnnotations = 0x72, b"message-annotations:map";
    Properties = 0x73, b"properties:list";
    ApplicationProperties = 0x74, b"application-properties:map";
    Data = 0x75, b"data:binary";
    Sequence = 0x76, b"amqp-sequence:list";
    Value = 0x77, b"amqp-value:*";
    Footer = 0x78, b"footer:map";
}
