//! Filling in `${username}` and the like. A value stays text, whatever it is put into.

use std::borrow::Cow;

use ldap3::dn_escape;

use crate::auth::backend::Question;
use crate::auth::principal::Subject;

const USER_DN: &str = "user_dn";

pub struct LdapVariables(Vec<(&'static str, String)>);

impl LdapVariables {
    pub fn of_name(user: &str) -> Self {
        let mut all = vec![("username", user.into()), ("variable_map.username", user.into())];
        if let Some((domain, name)) = user.split_once('\\') {
            all.extend([("ad_domain", domain.into()), ("ad_user", name.into())]);
        }
        Self(all)
    }

    pub fn of(subject: &Subject, question: Option<&Question>) -> Self {
        let mut variables = Self::of_name(&subject.name);
        let mut add = |name, value: &str| variables.0.push((name, value.into()));
        add(USER_DN, &subject.dn);
        match question {
            None => {}
            Some(Question::Vhost { vhost, .. }) => add("vhost", vhost),
            Some(Question::Resource { vhost, kind, name, permission }) => {
                add("vhost", vhost);
                add("resource", kind.name());
                add("name", name);
                add("permission", &permission.to_string());
            }
            Some(Question::Topic { vhost, exchange, permission, key, .. }) => {
                add("vhost", vhost);
                add("variable_map.vhost", vhost);
                add("resource", "topic");
                add("name", exchange);
                add("permission", &permission.to_string());
                add("routing_key", &String::from_utf8_lossy(key));
            }
        }
        variables
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(known, _)| *known == name).map(|(_, value)| value.as_str())
    }

    pub fn user_dn(&self) -> &str {
        self.get(USER_DN).unwrap_or_default()
    }

    /// It makes one pass, so a value that looks like a variable is not filled in again.
    fn fill<'a>(&'a self, mut pattern: &str, escape: impl Fn(&str, &'a str) -> Cow<'a, str>) -> String {
        let mut filled = String::new();
        while let Some((before, rest)) = pattern.split_once("${")
            && let Some((name, after)) = rest.split_once('}')
        {
            filled += before;
            filled += &self.get(name).map_or_else(|| format!("${{{name}}}").into(), |value| escape(name, value));
            pattern = after;
        }
        filled + pattern
    }

    pub fn in_text(&self, pattern: &str) -> String {
        self.fill(pattern, |_, value| value.into())
    }

    /// A pattern with no `=`, such as Active Directory's `${username}@example.com`, is no DN, and has nothing to escape.
    pub fn in_dn(&self, pattern: &str) -> String {
        let is_dn = pattern.contains('=');
        self.fill(pattern, |name, value| if is_dn && name != USER_DN { dn_escape(value) } else { value.into() })
    }

    pub fn in_regex(&self, pattern: &str) -> String {
        self.fill(pattern, |_, value| fancy_regex::escape(value))
    }
}
