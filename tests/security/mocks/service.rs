//! A web service for the HTTP backend.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use axum::Router;
use axum::http::Uri;
use tokio::sync::watch;

use crate::support::{TestResult, within};

/// The fields of a request, with its path as `about`.
pub type Question = HashMap<String, String>;
/// Without an answer, the request waits for a rule that has one.
type Rule = Box<dyn Fn(&Question) -> Option<String> + Send + Sync>;

pub struct Service {
    url: String,
    rule: watch::Sender<Rule>,
    asked: watch::Sender<Vec<Question>>,
}

impl Service {
    /// At first it allows everything to those whose password is `right`.
    pub async fn start() -> Result<Self> {
        let rule = watch::Sender::new(Box::new(|question: &Question| Some(Self::usual(question).into())) as Rule);
        let asked = watch::Sender::new(Vec::new());
        let shared = Arc::new((rule.clone(), asked.clone()));
        let answer = async move |uri: Uri, body: String| {
            let form = uri.query().unwrap_or(&body).as_bytes();
            let mut question = Question::from_iter(form_urlencoded::parse(form).into_owned());
            question.insert("about".into(), uri.path()[1..].into());
            shared.1.send_modify(|asked| asked.push(question.clone()));
            let mut rules = shared.0.subscribe();
            let rule = rules.wait_for(|rule| rule(&question).is_some()).await.unwrap();
            rule(&question).unwrap()
        };
        Ok(Self { url: super::serve(|_| Router::new().fallback(answer)).await?, rule, asked })
    }

    pub fn usual(question: &Question) -> &'static str {
        if question.get("password").is_none_or(|password| password == "right") { "allow" } else { "deny" }
    }

    /// For a broker that asks it about all but its own users.
    pub fn settings(&self) -> Vec<(&'static str, String)> {
        let url = |path| format!("{}/{path}", self.url);
        vec![
            ("auth_backends", "internal,http".into()),
            ("auth_http_user_url", url("user")),
            ("auth_http_vhost_url", url("vhost")),
            ("auth_http_resource_url", url("resource")),
            ("auth_http_topic_url", url("topic")),
        ]
    }

    pub fn answer_by(&self, rule: impl Fn(&Question) -> Option<&str> + Send + Sync + 'static) {
        drop(self.rule.send_replace(Box::new(move |question| rule(question).map(String::from))));
    }

    pub fn asked_about(&self, about: &str) -> Vec<Question> {
        self.asked.borrow().iter().filter(|question| question["about"] == about).cloned().collect()
    }

    /// Waits for `count` requests whose `field` has `value`.
    pub async fn was_asked(&self, count: usize, field: &str, value: &str) -> TestResult {
        let is_meant = |question: &&Question| question.get(field).is_some_and(|given| given == value);
        let mut asked = self.asked.subscribe();
        within(value, asked.wait_for(|asked| asked.iter().filter(is_meant).count() >= count)).await??;
        Ok(())
    }
}
