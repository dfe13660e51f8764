//! Evaluating a query against a directory. A search that fails is an error and never false, or `not` would make it true.

use anyhow::{Context, Result, anyhow, ensure};
use futures_util::future::BoxFuture;
use ldap3::{Scope, ldap_escape};

use super::connection::Directory;
use super::variables::LdapVariables;
use crate::config::{Config, LdapOperand, LdapQuery};
use crate::pattern::Pattern;
use crate::sys::hash::HashSet;

/// How many groups a user may be in, directly or through others.
const MAX_NESTED_GROUPS: usize = 5000;

pub struct QueryEvaluation<'a> {
    pub directory: &'a mut Directory,
    pub config: &'a Config,
    pub variables: LdapVariables,
}

/// For comparing DNs, which may differ in letter case and in the spaces after their commas.
fn comparable(dn: &str) -> String {
    dn.to_lowercase().replace(", ", ",")
}

impl QueryEvaluation<'_> {
    pub fn holds<'a>(&'a mut self, query: &'a LdapQuery) -> BoxFuture<'a, Result<bool>> {
        Box::pin(async move {
            match query {
                LdapQuery::Constant(answer) => Ok(*answer),
                LdapQuery::Exists(dn) => self.directory.has(&self.variables.in_dn(dn), "(objectClass=*)").await,
                LdapQuery::InGroup { group, attribute } => {
                    let filter = format!("({attribute}={})", ldap_escape(self.variables.user_dn()));
                    self.directory.has(&self.variables.in_dn(group), &filter).await
                }
                LdapQuery::InNestedGroup { group, attribute, is_one_level } => {
                    let scope = if *is_one_level { Scope::OneLevel } else { Scope::Subtree };
                    self.is_in_nested_group(&self.variables.in_dn(group), attribute, scope).await
                }
                LdapQuery::Not(query) => Ok(!self.holds(query).await?),
                LdapQuery::And(all) => Ok(!self.any_gives(all, false).await?),
                LdapQuery::Or(all) => self.any_gives(all, true).await,
                LdapQuery::For(cases) => {
                    let case = cases.iter().find(|(variable, value, _)| self.variables.get(variable) == Some(value));
                    self.holds(&case.context("no case of a 'for' query applies")?.2).await
                }
                LdapQuery::Equals(one, other) => {
                    let one = self.values(one, LdapVariables::in_text).await?;
                    Ok(self.values(other, LdapVariables::in_text).await?.iter().any(|value| one.contains(value)))
                }
                LdapQuery::Match(text, expression) => {
                    let texts = self.values(text, LdapVariables::in_text).await?;
                    let mut is_match = false;
                    for expression in self.values(expression, LdapVariables::in_regex).await? {
                        let pattern = Pattern::new(&expression)
                            .map_err(|fault| anyhow!("a 'match' query is malformed: {fault}"))?;
                        is_match |= texts.iter().any(|text| pattern.is_match(text));
                    }
                    Ok(is_match)
                }
            }
        })
    }

    async fn any_gives(&mut self, queries: &[LdapQuery], wanted: bool) -> Result<bool> {
        for query in queries {
            if self.holds(query).await? == wanted {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn values(&mut self, operand: &LdapOperand, fill: fn(&LdapVariables, &str) -> String) -> Result<Vec<String>> {
        match operand {
            LdapOperand::Text(pattern) => Ok(vec![fill(&self.variables, pattern)]),
            LdapOperand::Attribute { dn, name } => {
                let dn = self.variables.in_dn(dn);
                let entries = self.directory.search(&dn, Scope::Base, "(objectClass=*)", Some(name)).await?;
                Ok(entries.into_iter().flat_map(|entry| entry.attrs.into_values()).flatten().collect())
            }
        }
    }

    /// Goes up from the user, through the groups that have them as a member.
    async fn is_in_nested_group(&mut self, group: &str, attribute: &str, scope: Scope) -> Result<bool> {
        let base = self.config.ldap_group_base.as_ref().or(self.config.ldap_lookup_base.as_ref());
        let base = base.context("in_group_nested needs ldap_group_base")?;
        let mut seen = HashSet::default();
        let mut members = vec![self.variables.user_dn().to_owned()];
        while let Some(member) = members.pop() {
            let filter = format!("({attribute}={})", ldap_escape(&member));
            let found = self.directory.search(base, scope, &filter, None).await?;
            members.extend(found.into_iter().map(|entry| entry.dn).filter(|dn| seen.insert(comparable(dn))));
            if seen.contains(&comparable(group)) {
                return Ok(true);
            }
            ensure!(seen.len() <= MAX_NESTED_GROUPS, "the user is in more than {MAX_NESTED_GROUPS} groups");
        }
        Ok(false)
    }
}
