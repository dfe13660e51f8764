//! LDAP: a login is a bind as the user, and queries about groups give the tags and the permissions.

mod connection;
mod query;
mod variables;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use anyhow::{Context, Result, anyhow, ensure};
use futures_util::future::BoxFuture;
use ldap3::{Scope, ldap_escape};

use crate::auth::backend::{Backend, BackendError, Purpose, Question, QuestionKind};
use crate::auth::principal::{Grants, Subject};
use crate::auth::{Credentials, Principal};
use crate::config::{BackendKind, Config, LdapBind, LdapQuery};
use connection::Directory;
use query::QueryEvaluation;
use variables::LdapVariables;

pub struct LdapBackend {
    config: Arc<Config>,
    preferred_server: Arc<AtomicUsize>,
}

fn denied(reason: &str) -> BackendError {
    BackendError::Denied(reason.into())
}

impl LdapBackend {
    pub fn new(config: &Arc<Config>) -> Result<Self> {
        ensure!(!config.ldap_servers.is_empty(), "it needs ldap_servers");
        ensure!(
            config.ldap_lookup_attribute.is_none() || config.ldap_lookup_base.is_some(),
            "it needs ldap_lookup_base"
        );
        for (name, bind, password) in [
            ("lookup", &config.ldap_lookup_bind, &config.ldap_lookup_pass),
            ("query", &config.ldap_query_bind, &config.ldap_query_pass),
        ] {
            ensure!(!matches!(bind, LdapBind::Dn(_)) || password.is_some(), "ldap_{name}_bind needs ldap_{name}_pass");
        }
        let names_user = ["${username}", "${ad_user}"].iter().any(|name| config.ldap_user_dn_pattern.contains(name));
        ensure!(names_user, "ldap_user_dn_pattern needs ${{username}}");
        ensure!(!config.ldap_user_dn_pattern.starts_with('"'), "ldap_user_dn_pattern must not be in double quotes");
        connection::check_settings(config)?;
        Ok(Self { config: config.clone(), preferred_server: Arc::default() })
    }

    async fn log_in(&self, who: &Credentials, purpose: Purpose) -> Result<Principal, BackendError> {
        let config = &*self.config;
        let queries_as_user = config.ldap_query_bind == LdapBind::AsUser;
        let password = match who.secret.as_deref().filter(|_| purpose == Purpose::Authentication || queries_as_user) {
            _ if who.user.trim().is_empty() => return Err(BackendError::NotApplicable),
            // Many directories take that for an anonymous bind, and accept it.
            Some([]) => return Err(denied("the password is empty")),
            Some(password) => Some(str::from_utf8(password).map_err(|_| denied("the password is not UTF-8"))?),
            None if queries_as_user => return Err(denied("a login without a password needs ldap_query_bind")),
            None => None,
        };
        let mut directory = Directory::new(&self.config, &self.preferred_server);
        let mut subject = Subject { name: who.user.clone(), ..Subject::default() };
        match password {
            Some(password) => {
                let bound_as;
                (subject.dn, bound_as) = self.bind_as_user(&mut directory, &who.user, password).await?;
                subject.bind = queries_as_user.then(|| (bound_as, password.into()));
            }
            None => subject.dn = self.find_without_password(&mut directory, &who.user).await?,
        }
        if !config.ldap_tags.is_empty() && !queries_as_user {
            self.bind_for_queries(&mut directory, &subject).await?;
        }
        let mut evaluation =
            QueryEvaluation { directory: &mut directory, config, variables: LdapVariables::of(&subject, None) };
        for (tag, query) in &config.ldap_tags {
            if evaluation.holds(query).await? {
                subject.tags.push(tag.clone());
            }
        }
        let queries = [&config.ldap_vhost_query, &config.ldap_resource_query, &config.ldap_topic_query];
        let tags = subject.tags.clone();
        let allows_all = queries.iter().all(|query| **query == LdapQuery::ALWAYS);
        let grants = if allows_all { Grants::Everything } else { Grants::Asked(BackendKind::Ldap, subject.into()) };
        Ok(Principal::new(who.user.clone(), tags, grants, BackendKind::Ldap))
    }

    /// Returns the user's DN, and the name that they were bound by.
    async fn bind_as_user(
        &self,
        directory: &mut Directory,
        user: &str,
        password: &str,
    ) -> Result<(String, String), BackendError> {
        let config = &*self.config;
        let variables = LdapVariables::of_name(user);
        let by_pattern = variables.in_dn(&config.ldap_user_dn_pattern);
        let looks_up_first = config.ldap_lookup_attribute.is_some() && config.ldap_lookup_bind != LdapBind::AsUser;
        let bind_name = if looks_up_first {
            directory.bind_as_service(&config.ldap_lookup_bind, &config.ldap_lookup_pass).await?;
            self.look_up(directory, user).await?
        } else {
            config
                .ldap_user_bind_pattern
                .as_ref()
                .map_or_else(|| by_pattern.clone(), |pattern| variables.in_dn(pattern))
        };
        if !directory.bind(&bind_name, password).await? {
            return Err(denied("invalid credentials"));
        }
        let dn = match &config.ldap_lookup_attribute {
            Some(_) if looks_up_first => bind_name.clone(),
            // The password is right, so an entry that cannot be found only leaves the user out of every group.
            Some(_) => match self.look_up(directory, user).await {
                Err(BackendError::Denied(_)) => by_pattern,
                found => found?,
            },
            None => by_pattern,
        };
        Ok((dn, bind_name))
    }

    async fn find_without_password(&self, directory: &mut Directory, user: &str) -> Result<String, BackendError> {
        let config = &*self.config;
        if config.ldap_lookup_attribute.is_some() && config.ldap_lookup_bind != LdapBind::AsUser {
            directory.bind_as_service(&config.ldap_lookup_bind, &config.ldap_lookup_pass).await?;
        } else {
            directory.bind_as_service(&config.ldap_query_bind, &config.ldap_query_pass).await?;
        }
        if config.ldap_lookup_attribute.is_some() {
            return self.look_up(directory, user).await;
        }
        let dn = LdapVariables::of_name(user).in_dn(&config.ldap_user_dn_pattern);
        if directory.has(&dn, "(objectClass=*)").await? { Ok(dn) } else { Err(denied("the user has no entry")) }
    }

    async fn look_up(&self, directory: &mut Directory, user: &str) -> Result<String, BackendError> {
        let config = &*self.config;
        let attribute = config.ldap_lookup_attribute.as_deref().unwrap_or_default();
        let filter = format!(
            "({attribute}={})",
            ldap_escape(LdapVariables::of_name(user).in_text(&config.ldap_user_dn_pattern))
        );
        let base = config.ldap_lookup_base.as_deref().unwrap_or_default();
        match &directory.search(base, Scope::Subtree, &filter, None).await?[..] {
            [entry] => Ok(entry.dn.clone()),
            [] => Err(denied("no entry has this name")),
            _ => Err(denied("more than one entry has this name")),
        }
    }

    async fn bind_for_queries(&self, directory: &mut Directory, subject: &Subject) -> Result<()> {
        match &subject.bind {
            Some((name, password)) if directory.bind(name, password).await? => Ok(()),
            Some(_) => Err(anyhow!("the user's password has changed since the login")),
            None => directory.bind_as_service(&self.config.ldap_query_bind, &self.config.ldap_query_pass).await,
        }
    }

    fn query_for(&self, kind: QuestionKind) -> &LdapQuery {
        match kind {
            QuestionKind::Vhost => &self.config.ldap_vhost_query,
            QuestionKind::Resource => &self.config.ldap_resource_query,
            QuestionKind::Topic => &self.config.ldap_topic_query,
        }
    }

    async fn decide(&self, subject: &Subject, question: &Question) -> Result<bool> {
        let config = &*self.config;
        let query = self.query_for(question.kind());
        let mut directory = Directory::new(&self.config, &self.preferred_server);
        self.bind_for_queries(&mut directory, subject).await?;
        let variables = LdapVariables::of(subject, Some(question));
        QueryEvaluation { directory: &mut directory, config, variables }
            .holds(query)
            .await
            .context("a query has failed")
    }
}

impl Backend for LdapBackend {
    fn identify<'a>(
        &'a self,
        who: &'a Credentials,
        purpose: Purpose,
    ) -> BoxFuture<'a, Result<Principal, BackendError>> {
        Box::pin(self.log_in(who, purpose))
    }

    fn standing_answer(&self, kind: QuestionKind) -> Option<bool> {
        if let LdapQuery::Constant(answer) = self.query_for(kind) { Some(*answer) } else { None }
    }

    fn answer<'a>(&'a self, subject: &'a Subject, question: &'a Question) -> BoxFuture<'a, Result<bool, BackendError>> {
        Box::pin(async { Ok(self.decide(subject, question).await?) })
    }
}
