//! Respells what PCRE has and the regex libraries refuse, or read in another way.

use std::iter::Peekable;
use std::str::Chars;

type Rest<'a> = Peekable<Chars<'a>>;

/// Leaves a malformed pattern malformed, for the compiler to refuse.
pub fn respell(source: &str) -> String {
    let (mut rest, mut output) = (source.chars().peekable(), String::new());
    while let Some(letter) = rest.next() {
        match letter {
            '\\' => _ = escape(&mut rest, &mut output),
            '[' => class(&mut rest, &mut output),
            _ => output.push(letter),
        }
    }
    output
}

fn literal(letter: char, output: &mut String) {
    if r"\.+*?()|[]{}^$#&-~ ".contains(letter) {
        output.push('\\');
    }
    output.push(letter);
}

/// What follows a backslash. Says whether it stands for a set of characters.
fn escape(rest: &mut Rest<'_>, output: &mut String) -> bool {
    let letter = rest.next();
    match letter {
        Some('Q') => {
            while let Some(letter) = rest.next().filter(|letter| *letter != '\\' || rest.next_if_eq(&'E').is_none()) {
                literal(letter, output);
            }
        }
        Some('h') => output.push_str(r"[\ \t]"),
        Some('H') => output.push_str(r"[^\ \t]"),
        // These are not the edges of a word.
        Some(letter @ ('<' | '>')) => output.push(letter),
        // The digits belong to it, which matters at the end of a range.
        Some('x') => {
            output.push_str(r"\x");
            output.extend((0..2).map_while(|_| rest.next_if(char::is_ascii_hexdigit)));
        }
        _ => output.extend(['\\'].into_iter().chain(letter)),
    }
    letter.is_some_and(|letter| "dDhHsSwW".contains(letter))
}

/// What follows a `[`. PCRE's classes do not nest and have no operators, and a hyphen that makes no range is itself.
fn class(rest: &mut Rest<'_>, output: &mut String) {
    output.push('[');
    output.extend(rest.next_if_eq(&'^'));
    let (mut is_first, mut may_begin_range, mut ends_range) = (true, false, false);
    while let Some(letter) = rest.next() {
        let mut is_set = false;
        match letter {
            ']' if !is_first => return output.push(']'),
            '-' if may_begin_range && rest.peek() != Some(&']') => {
                output.push('-');
                (may_begin_range, ends_range) = (false, true);
                continue;
            }
            '\\' => is_set = escape(rest, output),
            '[' if rest.peek() == Some(&':') => {
                output.push('[');
                output.extend(rest.by_ref().take_while(|letter| *letter != ']').chain([']']));
                is_set = true;
            }
            '[' | ']' | '-' | '&' | '~' => literal(letter, output),
            _ => output.push(letter),
        }
        (is_first, may_begin_range, ends_range) = (false, !is_set && !ends_range, false);
    }
}
