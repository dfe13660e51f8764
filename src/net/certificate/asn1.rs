//! DER as a tree of elements, with no schema.
//!
//! The typed decoders of `x509-cert` refuse certificates that rustls verifies and RabbitMQ accepts, for a long serial
//! number, a `UniversalString` or a large OID, and they reorder the attributes of a name.

use anyhow::{Context, Result, ensure};
use der::{Decode, Encode, Length, Reader, SliceReader};

pub const INTEGER: u8 = 0x02;
pub const BIT_STRING: u8 = 0x03;
pub const OCTET_STRING: u8 = 0x04;
pub const OID: u8 = 0x06;
pub const SEQUENCE: u8 = 0x30;

/// The tag of a field that a schema marks `[number] EXPLICIT`.
pub const fn explicit(number: u8) -> u8 {
    0xA0 | number
}

#[derive(Clone, Copy)]
pub struct Element<'a> {
    pub tag: u8,
    pub contents: &'a [u8],
    /// The tag, the length and the contents.
    pub encoded: &'a [u8],
}

impl<'a> Element<'a> {
    /// The element that `bytes` begin with.
    pub fn first(bytes: &'a [u8]) -> Result<Self> {
        let mut reader = SliceReader::new(bytes)?;
        let tag = reader.read_byte()?;
        let length = Length::decode(&mut reader)?;
        let contents = reader.read_slice(length)?;
        Ok(Self { tag, contents, encoded: &bytes[..usize::try_from(reader.position())?] })
    }

    pub fn all(mut bytes: &'a [u8]) -> Result<Vec<Self>> {
        let mut elements = Vec::new();
        while !bytes.is_empty() {
            let element = Self::first(bytes)?;
            bytes = &bytes[element.encoded.len()..];
            elements.push(element);
        }
        Ok(elements)
    }

    pub fn children(self) -> Result<Vec<Self>> {
        Self::all(self.contents)
    }

    /// The first `N` children. There may be more.
    pub fn fields<const N: usize>(self) -> Result<[Self; N]> {
        self.children()?.first_chunk().copied().context("an ASN.1 field is missing")
    }

    /// In dotted form. An arc may be as large as a UUID.
    pub fn oid(self) -> Result<String> {
        ensure!(self.tag == OID && self.contents.last().is_some_and(|last| *last < 0x80), "an OID is malformed");
        let mut text = String::new();
        for digits in self.contents.split_inclusive(|byte| *byte < 0x80) {
            let arc = digits.iter().try_fold(0u128, |arc, byte| Some(arc.checked_mul(128)? | u128::from(byte & 0x7F)));
            let arc = arc.context("an OID is too large")?;
            // The first number holds two arcs.
            let root = (arc / 40).min(2);
            text += &if text.is_empty() { format!("{root}.{}", arc - root * 40) } else { format!(".{arc}") };
        }
        Ok(text)
    }

    /// For the field that has the extensions of a certificate or a revocation list: the value of the one with this OID.
    pub fn extension(self, oid: &str) -> Result<Option<Self>> {
        for extension in Self::first(self.contents)?.children()? {
            if let [id, .., value] = extension.children()?[..]
                && id.oid().is_ok_and(|id| id == oid)
            {
                return Self::first(value.contents).map(Some);
            }
        }
        Ok(None)
    }

    /// An unsigned integer's bytes, without the zeros that lead them.
    pub fn magnitude(self) -> &'a [u8] {
        &self.contents[self.contents.iter().take_while(|byte| **byte == 0).count()..]
    }
}

pub fn encode(tag: u8, contents: &[&[u8]]) -> Result<Vec<u8>> {
    let contents = contents.concat();
    Ok([vec![tag], Length::try_from(contents.len())?.to_der()?, contents].concat())
}
