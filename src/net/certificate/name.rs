//! Distinguished names, spelt exactly as RabbitMQ spells them, since the spelling is the name of a user.
//!
//! That is RFC 4514 with RabbitMQ's own keywords, every byte from `~` up escaped, and text after a dotted OID.

use anyhow::Result;

use super::asn1::Element;

const COMMON_NAME: &str = "2.5.4.3";
const EMAIL_ADDRESS: &str = "1.2.840.113549.1.9.1";
const USER_ID: &str = "0.9.2342.19200300.100.1.1";

/// Any other attribute goes by its OID.
const KEYWORDS: [(&str, &str); 16] = [
    (COMMON_NAME, "CN"),
    ("2.5.4.4", "SN"),
    ("2.5.4.5", "SERIALNUMBER"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("2.5.4.12", "TITLE"),
    ("2.5.4.42", "GIVENNAME"),
    ("2.5.4.43", "INITIALS"),
    ("2.5.4.44", "GENERATIONQUALIFIER"),
    ("2.5.4.65", "PSEUDONYM"),
    ("0.9.2342.19200300.100.1.25", "DC"),
    (EMAIL_ADDRESS, "EMAILADDRESS"),
    (USER_ID, "UID"),
];

const UTF8_STRING: u8 = 0x0C;
const NUMERIC_STRING: u8 = 0x12;
const PRINTABLE_STRING: u8 = 0x13;
const TELETEX_STRING: u8 = 0x14;
const IA5_STRING: u8 = 0x16;
const VISIBLE_STRING: u8 = 0x1A;
const UNIVERSAL_STRING: u8 = 0x1C;
const BMP_STRING: u8 = 0x1E;

/// How many columns Erlang fills with a binary's bytes before it starts a new line.
const ERLANG_LINE_WIDTH: usize = 77;

/// The relative distinguished names and their attributes, both in the certificate's order.
pub struct Name<'a>(Vec<Vec<Attribute<'a>>>);

struct Attribute<'a> {
    oid: String,
    value: Element<'a>,
}

impl<'a> Name<'a> {
    /// From the contents of a `Name`.
    pub fn read(name: &'a [u8]) -> Result<Self> {
        let attribute = |pair: Element<'a>| {
            let [oid, value] = pair.fields()?;
            Ok(Attribute { oid: oid.oid()?, value })
        };
        let part = |set: Element<'a>| set.children()?.into_iter().map(attribute).collect();
        Element::all(name)?.into_iter().map(part).collect::<Result<_>>().map(Self)
    }

    pub fn spell(&self) -> String {
        let part = |attributes: &Vec<Attribute>| Vec::from_iter(attributes.iter().map(Attribute::spell)).join("+");
        Vec::from_iter(self.0.iter().rev().map(part)).join(",")
    }

    /// All of them, unescaped and joined with commas. `None` if they are not text.
    pub fn common_names(&self) -> Option<String> {
        let names = self.0.iter().flatten().filter(|attribute| attribute.oid == COMMON_NAME);
        String::from_utf8(names.map(Attribute::text).collect::<Option<Vec<_>>>()?.join(&b',')).ok()
    }
}

impl Attribute<'_> {
    fn keyword(&self) -> Option<&'static str> {
        KEYWORDS.iter().find(|(oid, _)| *oid == self.oid).map(|(_, keyword)| *keyword)
    }

    fn spell(&self) -> String {
        let value = self.text().unwrap_or_else(|| erlang_binary(self.value.encoded));
        format!("{}={}", self.keyword().unwrap_or(&self.oid), escape(&value))
    }

    /// The value as UTF-8, if RabbitMQ would take it for text.
    fn text(&self) -> Option<Vec<u8>> {
        let bytes = self.value.contents;
        // Where Erlang has no schema for an attribute, only the five types of a DirectoryString are text.
        let has_schema = self.keyword().is_some() && self.oid != USER_ID;
        match self.value.tag {
            // Erlang decodes this one to characters, which RabbitMQ then takes for bytes.
            UTF8_STRING if self.oid == EMAIL_ADDRESS => {
                Some(str::from_utf8(bytes).ok().and_then(latin_1).unwrap_or_else(|| bytes.to_vec()))
            }
            UTF8_STRING | PRINTABLE_STRING => Some(bytes.to_vec()),
            IA5_STRING | NUMERIC_STRING | VISIBLE_STRING if has_schema => Some(bytes.to_vec()),
            TELETEX_STRING => code_points::<1>(bytes).map(String::into_bytes),
            BMP_STRING => code_points::<2>(bytes).map(String::into_bytes),
            UNIVERSAL_STRING => code_points::<4>(bytes).map(String::into_bytes),
            _ => None,
        }
    }
}

/// Text in which every character takes `WIDTH` bytes.
fn code_points<const WIDTH: usize>(bytes: &[u8]) -> Option<String> {
    let (characters, []) = bytes.as_chunks::<WIDTH>() else { return None };
    let number = |bytes: &[u8; WIDTH]| bytes.iter().fold(0, |number, byte| number << 8 | u32::from(*byte));
    characters.iter().map(number).map(char::from_u32).collect()
}

fn latin_1(text: &str) -> Option<Vec<u8>> {
    text.chars().map(|character| u8::try_from(character).ok()).collect()
}

fn escape(value: &[u8]) -> String {
    let mut text = String::new();
    for (index, &byte) in value.iter().enumerate() {
        let is_special = match byte {
            b'"' | b'+' | b',' | b';' | b'<' | b'>' | b'\\' => true,
            b'#' => index == 0,
            b' ' => index == 0 || index == value.len() - 1,
            _ => false,
        };
        if is_special {
            text.push('\\');
        }
        if (b' '..b'~').contains(&byte) {
            text.push(byte.into());
        } else {
            text += &format!("\\{byte:02X}");
        }
    }
    text
}

/// Bytes as Erlang prints them, which is how RabbitMQ shows a value that is not text.
fn erlang_binary(bytes: &[u8]) -> Vec<u8> {
    erlang_string(bytes).unwrap_or_else(|| erlang_numbers(bytes))
}

/// In quotes, if every character is printable Latin-1.
fn erlang_string(bytes: &[u8]) -> Option<Vec<u8>> {
    let (characters, end) = match str::from_utf8(bytes) {
        Ok(text) if !text.is_ascii() => (latin_1(text)?, "\"/utf8>>"),
        _ => (bytes.to_vec(), "\">>"),
    };
    let mut text = b"<<\"".to_vec();
    for character in characters {
        match character {
            b'"' | b'\\' => text.extend([b'\\', character]),
            0x08..=0x0D => text.extend([b'\\', b"btnvfr"[usize::from(character - 0x08)]]),
            0x1B => text.extend(b"\\e"),
            b' '..=b'~' | 0xA0.. => text.push(character),
            _ => return None,
        }
    }
    text.extend(end.bytes());
    Some(text)
}

fn erlang_numbers(bytes: &[u8]) -> Vec<u8> {
    let mut text = String::from("<<");
    let mut column = 0;
    for (index, byte) in bytes.iter().enumerate() {
        let number = if index + 1 < bytes.len() { format!("{byte},") } else { byte.to_string() };
        if column + number.len() > ERLANG_LINE_WIDTH {
            text += "\n  ";
            column = 0;
        }
        text += &number;
        column += number.len();
    }
    (text + ">>").into_bytes()
}

/// Every expected spelling is what RabbitMQ 4.2.5 showed for the same name.
#[cfg(test)]
mod tests {
    use const_oid::ObjectIdentifier;

    use super::super::asn1::{OID, SEQUENCE, encode};
    use super::*;

    const SET: u8 = 0x31;

    fn attribute(oid: &str, tag: u8, value: impl AsRef<[u8]>) -> Vec<u8> {
        let oid = encode(OID, &[ObjectIdentifier::new_unwrap(oid).as_bytes()]).unwrap();
        encode(SEQUENCE, &[&oid, &encode(tag, &[value.as_ref()]).unwrap()]).unwrap()
    }

    /// Each part is one attribute, or several end to end.
    fn with_name<T>(parts: &[Vec<u8>], read: impl Fn(&Name) -> T) -> T {
        let sets: Vec<_> = parts.iter().flat_map(|part| encode(SET, &[part]).unwrap()).collect();
        read(&Name::read(&sets).unwrap())
    }

    fn spell(parts: &[Vec<u8>]) -> String {
        with_name(parts, |name| name.spell())
    }

    fn common_name(text: &str) -> Vec<u8> {
        attribute(COMMON_NAME, UTF8_STRING, text)
    }

    #[test]
    fn an_attribute_goes_by_rabbitmqs_keyword_or_else_by_its_oid() {
        let numbers = [4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 15, 17, 42, 43, 44, 46, 65, 97];
        assert_eq!(
            spell(&numbers.map(|number| attribute(&format!("2.5.4.{number}"), PRINTABLE_STRING, "ab"))),
            "2.5.4.97=ab,PSEUDONYM=ab,2.5.4.46=ab,GENERATIONQUALIFIER=ab,INITIALS=ab,GIVENNAME=ab,2.5.4.17=ab,\
             2.5.4.15=ab,2.5.4.13=ab,TITLE=ab,OU=ab,O=ab,2.5.4.9=ab,ST=ab,L=ab,C=ab,SERIALNUMBER=ab,SN=ab"
        );
        let largest_uuid = [&[0x69, 0x83][..], &[0xFF; 17], &[0x7F]].concat();
        for (oid, dotted) in [(&largest_uuid[..], format!("2.25.{}", u128::MAX)), (&[0x88, 0x37, 1], "2.999.1".into())]
        {
            let pair = encode(SEQUENCE, &[&encode(OID, &[oid]).unwrap(), &[UTF8_STRING, 1, b'a']]).unwrap();
            assert_eq!(spell(&[pair]), format!("{dotted}=a"));
        }
    }

    #[test]
    fn special_and_unprintable_bytes_are_escaped() {
        for (value, spelt) in [
            ("a~b=c#d", r"CN=a\7Eb=c#d"),
            (" a ", r"CN=\ a\ "),
            ("#a", r"CN=\#a"),
            (" ", r"CN=\ "),
            (r#"a"+,;<>\b"#, r#"CN=a\"\+\,\;\<\>\\b"#),
            ("a\0\n\x7F/", r"CN=a\00\0A\7F/"),
            ("", "CN="),
        ] {
            assert_eq!(spell(&[common_name(value)]), spelt);
        }
    }

    #[test]
    fn each_type_of_string_is_read_as_rabbitmq_reads_it() {
        for (oid, tag, value, spelt) in [
            (COMMON_NAME, UTF8_STRING, "Mü".as_bytes(), r"CN=M\C3\BC"),
            (COMMON_NAME, TELETEX_STRING, b"M\xFC", r"CN=M\C3\BC"),
            (COMMON_NAME, BMP_STRING, b"\x5F\x20\x03\xBB", r"CN=\E5\BC\A0\CE\BB"),
            (COMMON_NAME, UNIVERSAL_STRING, b"\0\x01\xF6\0", r"CN=\F0\9F\98\80"),
            ("1.2.3.4", BMP_STRING, b"\0M\0\xFC", r"1.2.3.4=M\C3\BC"),
            ("0.9.2342.19200300.100.1.25", IA5_STRING, b"12", "DC=12"),
            (EMAIL_ADDRESS, IA5_STRING, b"12", "EMAILADDRESS=12"),
            (EMAIL_ADDRESS, UTF8_STRING, "ü@x".as_bytes(), r"EMAILADDRESS=\FC@x"),
            (USER_ID, UTF8_STRING, b"12", "UID=12"),
            (USER_ID, IA5_STRING, b"12", r"UID=\<\<22\,2\,49\,50\>\>"),
            ("2.5.4.16", SEQUENCE, b"\x0C\x0Babcdefghi\xC3\xBC", r#"2.5.4.16=\<\<\"0\\r\\f\\vabcdefghi\FC\"/utf8\>\>"#),
            ("1.2.3.4", NUMERIC_STRING, b"12", r"1.2.3.4=\<\<18\,2\,49\,50\>\>"),
            (
                "1.2.3.4",
                IA5_STRING,
                b"abcdefghijabcdefghijab",
                concat!(
                    r"1.2.3.4=\<\<22\,22\,97\,98\,99\,100\,101\,102\,103\,104\,105\,106\,97\,98\,99\,100\,101\,102\,",
                    r"103\,104\,105\,\0A  106\,97\,98\>\>"
                ),
            ),
        ] {
            assert_eq!(spell(&[attribute(oid, tag, value)]), spelt);
        }
    }

    #[test]
    fn the_attributes_of_one_part_keep_their_order() {
        let several = [attribute("2.5.4.11", UTF8_STRING, "bb"), common_name("z"), common_name("a")].concat();
        assert_eq!(spell(&[attribute("2.5.4.10", UTF8_STRING, "s"), several]), "OU=bb+CN=z+CN=a,O=s");
    }

    #[test]
    fn common_names_are_joined_unescaped_in_the_certificates_order() {
        let parts = [common_name("Users"), attribute("2.5.4.10", UTF8_STRING, "s"), common_name("Mü+ller")];
        assert_eq!(with_name(&parts, |name| name.common_names()).unwrap(), "Users,Mü+ller");
    }
}
