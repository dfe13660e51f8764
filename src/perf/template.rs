//! Text in which `{n}` stands for a number and `{n%K}` for its remainder.
//!
//! The numbers are padded with zeros to a fixed width, so they can be rewritten inside an encoded frame.

use std::num::NonZeroU64;
use std::str::FromStr;

use anyhow::{Context, Result};

/// The modulus of a plain `{n}`, which gives it twelve digits.
const UNBOUNDED: u64 = 1_000_000_000_000;

/// The place of one number.
#[derive(Clone, Copy, Debug)]
pub struct NumberField {
    offset: usize,
    width: usize,
    pub modulus: u64,
}

impl NumberField {
    pub fn moved_by(self, distance: usize) -> Self {
        Self { offset: self.offset + distance, ..self }
    }

    #[inline]
    pub fn write(&self, bytes: &mut [u8], number: u64) {
        let mut rest = number % self.modulus;
        for digit in bytes[self.offset..][..self.width].iter_mut().rev() {
            *digit = b'0' + (rest % 10) as u8;
            rest /= 10;
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Template {
    text: Vec<u8>,
    pub fields: Vec<NumberField>,
}

impl Template {
    pub fn render(&self, number: u64) -> Vec<u8> {
        let mut text = self.text.clone();
        for field in &self.fields {
            field.write(&mut text, number);
        }
        text
    }
}

impl FromStr for Template {
    type Err = anyhow::Error;

    fn from_str(mut source: &str) -> Result<Self> {
        const FORM: &str = "a number is written {n} or {n%K}, where K is at least 1";
        let mut template = Self::default();
        while let Some((literal, rest)) = source.split_once("{n") {
            let (inside, rest) = rest.split_once('}').context(FORM)?;
            let modulus = match inside {
                "" => UNBOUNDED,
                _ => inside.strip_prefix('%').and_then(|digits| digits.parse::<NonZeroU64>().ok()).context(FORM)?.get(),
            };
            let offset = template.text.len() + literal.len();
            let width = (modulus - 1).to_string().len();
            template.fields.push(NumberField { offset, width, modulus });
            template.text.extend(literal.bytes().chain(std::iter::repeat_n(b'0', width)));
            source = rest;
        }
        template.text.extend(source.bytes());
        Ok(template)
    }
}

#[test]
fn numbers_keep_their_width() {
    let template: Template = "a.{n%1000}.{n%1}.{n}".parse().unwrap();
    assert_eq!(template.render(2007), b"a.007.0.000000002007");
    assert!(["{n", "{n%0}", "{name}"].iter().all(|wrong| wrong.parse::<Template>().is_err()));
}
