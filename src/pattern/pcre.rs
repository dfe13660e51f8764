//! Rewrites the PCRE syntax that the regex libraries would refuse, or would read differently.

use std::iter::Peekable;
use std::str::Chars;

type Characters<'a> = Peekable<Chars<'a>>;

/// Leaves a malformed pattern malformed, for the compiler to refuse.
pub fn translate(source: &str) -> String {
    let mut rest = source.chars().peekable();
    let mut output = String::new();
    while let Some(character) = rest.next() {
        match character {
            '\\' => {
                escape(&mut rest, &mut output);
            }
            '[' => class(&mut rest, &mut output),
            _ => output.push(character),
        }
    }
    output
}

fn literal(character: char, output: &mut String) {
    if r"\.+*?()|[]{}^$#&-~ ".contains(character) {
        output.push('\\');
    }
    output.push(character);
}

/// Rewrites what follows a backslash. Returns whether it stands for a set of characters.
fn escape(rest: &mut Characters<'_>, output: &mut String) -> bool {
    let character = rest.next();
    match character {
        Some('Q') => {
            while let Some(character) =
                rest.next().filter(|character| *character != '\\' || rest.next_if_eq(&'E').is_none())
            {
                literal(character, output);
            }
        }
        Some('h') => output.push_str(r"[\ \t]"),
        Some('H') => output.push_str(r"[^\ \t]"),
        // The regex libraries would read these as the edges of a word, but in PCRE they are literals.
        Some(character @ ('<' | '>')) => output.push(character),
        // The digits are consumed here, so that a range in a class sees the escape as one character.
        Some('x') => {
            output.push_str(r"\x");
            output.extend((0..2).map_while(|_| rest.next_if(char::is_ascii_hexdigit)));
        }
        _ => output.extend(['\\'].into_iter().chain(character)),
    }
    character.is_some_and(|character| "dDhHsSwW".contains(character))
}

/// Rewrites what follows a `[`. PCRE's classes do not nest and have no operators, and a hyphen that makes no range is itself.
fn class(rest: &mut Characters<'_>, output: &mut String) {
    output.push('[');
    output.extend(rest.next_if_eq(&'^'));
    let mut is_first = true;
    let mut may_begin_range = false;
    let mut ends_range = false;
    while let Some(character) = rest.next() {
        let mut is_set = false;
        match character {
            ']' if !is_first => return output.push(']'),
            '-' if may_begin_range && rest.peek() != Some(&']') => {
                output.push('-');
                may_begin_range = false;
                ends_range = true;
                continue;
            }
            '\\' => is_set = escape(rest, output),
            '[' if rest.peek() == Some(&':') => {
                output.push('[');
                output.extend(rest.by_ref().take_while(|character| *character != ']').chain([']']));
                is_set = true;
            }
            '[' | ']' | '-' | '&' | '~' => literal(character, output),
            _ => output.push(character),
        }
        is_first = false;
        may_begin_range = !is_set && !ends_range;
        ends_range = false;
    }
}
