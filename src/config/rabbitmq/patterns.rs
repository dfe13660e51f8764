//! Patterns of keys, which have `{a,b}` for alternatives, `*` for one part of a key, and `**` for all further parts.

/// The patterns without braces that `pattern` stands for.
pub fn alternatives(pattern: &str) -> Vec<String> {
    expand(&mut pattern.chars()).0
}

/// The keys that a pattern stands for, up to the `,` or `}` that ends it, which is returned too.
fn expand(pattern: &mut std::str::Chars<'_>) -> (Vec<String>, Option<char>) {
    let mut keys = vec![String::new()];
    loop {
        match pattern.next() {
            end @ (None | Some(',' | '}')) => return (keys, end),
            Some('{') => {
                let mut endings = Vec::new();
                loop {
                    let (alternative, end) = expand(pattern);
                    endings.extend(alternative);
                    if end != Some(',') {
                        break;
                    }
                }
                keys = keys.iter().flat_map(|key| endings.iter().map(move |ending| format!("{key}{ending}"))).collect();
            }
            Some(character) => keys.iter_mut().for_each(|key| key.push(character)),
        }
    }
}

/// A dot after a backslash belongs to its part, as in `loopback_users.first\.last`.
pub fn parts(key: &str) -> impl Iterator<Item = &str> {
    let mut is_escaped = false;
    key.split(move |character| !std::mem::replace(&mut is_escaped, character == '\\') && character == '.')
}

/// `key` in the letter case of `pattern`, which has no braces, if it matches.
pub fn spelt_as(pattern: &str, key: &str) -> Option<String> {
    let mut given = parts(key);
    let mut spelt = Vec::new();
    for wanted in pattern.split('.') {
        let part = given.next()?;
        spelt.push(if wanted.starts_with('*') { part } else { wanted.eq_ignore_ascii_case(part).then_some(wanted)? });
        if wanted == "**" {
            spelt.extend(&mut given);
        }
    }
    given.next().is_none().then(|| spelt.join("."))
}
