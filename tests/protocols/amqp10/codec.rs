//! AMQP 1.0's types, written apart from the broker's own codec.

#[derive(Clone, Debug, PartialEq)]
pub enum Item {
    Null,
    Bool(bool),
    Ubyte(u8),
    Uint(u32),
    Ulong(u64),
    Long(i64),
    Binary(Vec<u8>),
    Text(String),
    Symbol(String),
    List(Vec<Item>),
    /// Keys and values in turn.
    Map(Vec<Item>),
    Described(u64, Box<Item>),
    /// Any other value, encoded.
    Encoded(Vec<u8>),
}

pub use Item::Null;

macro_rules! items {
    ($($item:expr),* $(,)?) => { vec![$($crate::amqp10::codec::Item::from($item)),*] };
}

macro_rules! conversions {
    ($($type:ty => $variant:ident),*) => {$(
        impl From<$type> for Item {
            fn from(value: $type) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

conversions!(bool => Bool, u32 => Uint, &str => Text);

pub fn symbol(name: &str) -> Item {
    Item::Symbol(name.into())
}

pub fn described(code: u64, value: Item) -> Item {
    Item::Described(code, value.into())
}

pub fn composite(code: u64, fields: Vec<Item>) -> Item {
    described(code, Item::List(fields))
}

impl Item {
    pub fn encode(&self) -> Vec<u8> {
        let sized = |code, bytes: &[u8]| [&[code][..], &(bytes.len() as u32).to_be_bytes(), bytes].concat();
        let counted = |items: &[Item]| [(items.len() as u32).to_be_bytes().into(), encode_all(items)].concat();
        match self {
            Null => vec![0x40],
            Self::Bool(value) => vec![0x56, *value as u8],
            Self::Ubyte(value) => vec![0x50, *value],
            Self::Uint(value) => [&[0x70][..], &value.to_be_bytes()].concat(),
            Self::Ulong(value) => [&[0x80][..], &value.to_be_bytes()].concat(),
            Self::Long(value) => [&[0x81][..], &value.to_be_bytes()].concat(),
            Self::Binary(bytes) => sized(0xb0, bytes),
            Self::Text(text) => sized(0xb1, text.as_bytes()),
            Self::Symbol(text) => sized(0xb3, text.as_bytes()),
            Self::List(items) => sized(0xd0, &counted(items)),
            Self::Map(items) => sized(0xd1, &counted(items)),
            Self::Described(code, value) => [vec![0], Self::Ulong(*code).encode(), value.encode()].concat(),
            Self::Encoded(bytes) => bytes.clone(),
        }
    }

    pub fn decode(rest: &mut &[u8]) -> Self {
        let start = *rest;
        let code = *rest.split_off_first().unwrap();
        if code == 0 {
            let Self::Ulong(descriptor) = Self::decode(rest) else { panic!("a descriptor is a number") };
            return described(descriptor, Self::decode(rest));
        }
        let number = |bytes: &[u8]| bytes.iter().fold(0, |number, byte| number << 8 | u64::from(*byte));
        let width = if code & 0x10 == 0 { 1 } else { 4 };
        let length = match code >> 4 {
            4 => 0,
            fixed @ 5..=9 => 1 << (fixed - 5),
            _ => number(rest.split_off(..width).unwrap()) as usize,
        };
        let data = rest.split_off(..length).unwrap();
        match code {
            0x40 => Null,
            0x41 | 0x42 | 0x56 => Self::Bool(code == 0x41 || data == [1]),
            0x50 => Self::Ubyte(data[0]),
            0x43 | 0x52 | 0x70 => Self::Uint(number(data) as u32),
            0x44 | 0x53 | 0x80 => Self::Ulong(number(data)),
            0x55 => Self::Long((data[0] as i8).into()),
            0x81 => Self::Long(number(data) as i64),
            0xa0 | 0xb0 => Self::Binary(data.into()),
            0xa1 | 0xb1 => Self::Text(String::from_utf8(data.into()).unwrap()),
            0xa3 | 0xb3 => Self::Symbol(String::from_utf8(data.into()).unwrap()),
            0x45 => Self::List(Vec::new()),
            0xc0 | 0xd0 => Self::List(decode_all(&data[width..])),
            0xc1 | 0xd1 => Self::Map(decode_all(&data[width..])),
            _ => Self::Encoded(start[..start.len() - rest.len()].into()),
        }
    }

    pub fn code(&self) -> u64 {
        if let Self::Described(code, _) = self { *code } else { 0 }
    }

    pub fn text(&self) -> &str {
        if let Self::Text(text) | Self::Symbol(text) = self { text } else { "" }
    }

    /// A field of a list, or null.
    pub fn at(&self, index: usize) -> &Self {
        match self {
            Self::Described(_, value) => value.at(index),
            Self::List(items) => items.get(index).unwrap_or(&Null),
            _ => &Null,
        }
    }

    /// A value of a map, or null.
    pub fn get(&self, key: &str) -> &Self {
        match self {
            Self::Described(_, value) => value.get(key),
            Self::Map(items) => items.chunks(2).find(|entry| entry[0].text() == key).map_or(&Null, |entry| &entry[1]),
            _ => &Null,
        }
    }
}

pub fn encode_all(items: &[Item]) -> Vec<u8> {
    items.iter().flat_map(Item::encode).collect()
}

pub fn decode_all(mut rest: &[u8]) -> Vec<Item> {
    std::iter::from_fn(|| (!rest.is_empty()).then(|| Item::decode(&mut rest))).collect()
}
