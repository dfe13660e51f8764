//! Addresses within the console.
//!
//! Names go in the query, not the path: browsers rewrite the segments `.` and `..` however they are escaped.

use std::fmt;

use maud::Render;

/// The fields of a query or a form.
#[derive(Clone, Debug, Default)]
pub struct Params(Vec<(String, String)>);

impl Params {
    pub fn parse(encoded: &[u8]) -> Self {
        Self(form_urlencoded::parse(encoded).into_owned().collect())
    }

    /// Drops the spaces at the ends of one field.
    #[must_use]
    pub fn trimming(mut self, name: &str) -> Self {
        for (_, value) in self.0.iter_mut().filter(|(each, _)| each == name) {
            *value = value.trim().into();
        }
        self
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    pub fn find(&self, name: &str) -> Option<&str> {
        self.iter().find_map(|(each, value)| (each == name).then_some(value))
    }

    /// Empty for a field that is missing.
    pub fn get(&self, name: &str) -> &str {
        self.find(name).unwrap_or_default()
    }

    /// `None` for a field that is missing or empty.
    pub fn filled(&self, name: &str) -> Option<&str> {
        self.find(name).filter(|value| !value.is_empty())
    }

    /// A name that the user typed, without the spaces at its ends.
    pub fn trimmed(&self, name: &str) -> &str {
        self.get(name).trim()
    }

    pub fn has(&self, name: &str) -> bool {
        self.filled(name).is_some()
    }
}

#[derive(Clone, Debug)]
pub struct Url {
    pub path: &'static str,
    pub query: Params,
}

impl Url {
    pub fn new(path: &'static str) -> Self {
        Self { path, query: Params::default() }
    }

    /// Something that has a name of its own, such as a user.
    pub fn named(path: &'static str, name: &str) -> Self {
        Self::new(path).with("name", name)
    }

    /// Something in a virtual host.
    pub fn hosted(path: &'static str, vhost: &str, name: &str) -> Self {
        Self::new(path).with("vhost", vhost).with("name", name)
    }

    #[must_use]
    pub fn with(self, name: &str, value: impl fmt::Display) -> Self {
        self.with_text(name, value.to_string())
    }

    fn with_text(self, name: &str, value: String) -> Self {
        let mut url = self.without(name);
        url.query.0.push((name.into(), value));
        url
    }

    #[must_use]
    pub fn without(mut self, name: &str) -> Self {
        self.query.0.retain(|(each, _)| each != name);
        self
    }

    /// The same query at another path.
    pub fn at(&self, path: &'static str) -> Self {
        Self { path, query: self.query.clone() }
    }

    /// Narrowed to a virtual host, if one is given.
    #[must_use]
    pub fn within(self, vhost: Option<&str>) -> Self {
        match vhost {
            Some(vhost) => self.with("vhost", vhost),
            None => self,
        }
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(self.query.iter()).finish();
        write!(f, "{}{}{query}", self.path, if query.is_empty() { "" } else { "?" })
    }
}

impl Render for Url {
    fn render_to(&self, buffer: &mut String) {
        self.to_string().render_to(buffer);
    }
}
