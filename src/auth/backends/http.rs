//! RabbitMQ's HTTP backend: a web service that answers `allow` or `deny` about users, virtual hosts, resources and topics.

use anyhow::{Context, Result, anyhow, ensure};
use futures_util::future::BoxFuture;
use hyper::StatusCode;

use super::web::{WebClient, WebUrl, encode_form};
use crate::auth::backend::{Backend, BackendError, Purpose, Question};
use crate::auth::principal::{Grants, Subject};
use crate::auth::{Credentials, Principal};
use crate::config::{BackendKind, Config};

const MAX_TAGS: usize = 256;

/// A setting's name and its URL.
type UrlSetting = (&'static str, Option<WebUrl>);

pub struct HttpBackend {
    client: WebClient,
    posts: bool,
    user: UrlSetting,
    vhost: UrlSetting,
    resource: UrlSetting,
    topic: UrlSetting,
}

/// The words after `allow`, or `None` for `deny`. Any other answer is an error that does not quote it, since an error
/// page may repeat the password.
fn read_verdict(body: &[u8]) -> Result<Option<Vec<String>>> {
    let text = String::from_utf8_lossy(body).to_lowercase();
    let mut words = text.split_whitespace();
    match words.next() {
        Some("allow") => Ok(Some(words.take(MAX_TAGS).map(String::from).collect())),
        Some("deny") => Ok(None),
        _ => Err(anyhow!("its answer is neither allow nor deny")),
    }
}

impl HttpBackend {
    pub fn new(config: &Config) -> Result<Self> {
        ensure!(config.auth_http_user_url.is_some(), "it needs auth_http_user_url");
        let endpoint = |name, url: &Option<String>| anyhow::Ok((name, url.as_deref().map(WebUrl::parse).transpose()?));
        Ok(Self {
            client: WebClient::new(&config.auth_http_tls)?,
            posts: config.auth_http_method == "post",
            user: endpoint("auth_http_user_url", &config.auth_http_user_url)?,
            vhost: endpoint("auth_http_vhost_url", &config.auth_http_vhost_url)?,
            resource: endpoint("auth_http_resource_url", &config.auth_http_resource_url)?,
            topic: endpoint("auth_http_topic_url", &config.auth_http_topic_url)?,
        })
    }

    async fn ask(&self, (setting, url): &UrlSetting, form: String) -> Result<Option<Vec<String>>> {
        let url = url.as_ref().with_context(|| format!("{setting} is not set"))?;
        let (status, body) =
            if self.posts { self.client.post(url, &form).await } else { self.client.get(url, &form).await }?;
        ensure!(matches!(status, StatusCode::OK | StatusCode::CREATED), "{url} answers {status}");
        read_verdict(&body).with_context(|| url.to_string())
    }

    fn form_of(&self, subject: &Subject, question: &Question) -> (&UrlSetting, String) {
        let mut fields: Vec<(&str, Vec<u8>)> = vec![("username", subject.name.clone().into())];
        let mut add = |name, value: &str| fields.push((name, value.into()));
        let endpoint = match question {
            Question::Vhost { vhost, address } => {
                add("vhost", vhost);
                add("ip", &address.map(|address| address.to_string()).unwrap_or_default());
                &self.vhost
            }
            Question::Resource { vhost, kind, name, permission } => {
                add("vhost", vhost);
                add("resource", kind.name());
                add("name", name);
                add("permission", &permission.to_string());
                &self.resource
            }
            Question::Topic { vhost, exchange, permission, key, client_id } => {
                add("vhost", vhost);
                add("resource", "topic");
                add("name", exchange);
                add("permission", &permission.to_string());
                add("variable_map.username", &subject.name);
                add("variable_map.vhost", vhost);
                client_id.iter().for_each(|id| add("variable_map.client_id", id));
                fields.push(("routing_key", key.clone()));
                &self.topic
            }
        };
        fields.push(("tags", subject.tags.join(" ").into()));
        (endpoint, encode_form(fields.iter().map(|(name, value)| (*name, &value[..]))))
    }
}

impl Backend for HttpBackend {
    fn identify<'a>(
        &'a self,
        who: &'a Credentials,
        purpose: Purpose,
    ) -> BoxFuture<'a, Result<Principal, BackendError>> {
        Box::pin(async move {
            let password = who.secret.as_deref().map(|password| ("password", password));
            let form = encode_form([("username", who.user.as_bytes())].into_iter().chain(password));
            let denied = || BackendError::Denied("it has denied the login".into());
            let mut tags = self.ask(&self.user, form).await?.ok_or_else(denied)?;
            // As in RabbitMQ, only the backend that checks the password gives tags this way.
            tags.retain(|_| purpose == Purpose::Authentication);
            let subject = Subject { name: who.user.clone(), tags: tags.clone(), ..Subject::default() };
            Ok(Principal::new(
                who.user.clone(),
                tags,
                Grants::Asked(BackendKind::Http, subject.into()),
                BackendKind::Http,
            ))
        })
    }

    fn answer<'a>(&'a self, subject: &'a Subject, question: &'a Question) -> BoxFuture<'a, Result<bool, BackendError>> {
        let (endpoint, form) = self.form_of(subject, question);
        Box::pin(async move { Ok(self.ask(endpoint, form).await?.is_some_and(|more_words| more_words.is_empty())) })
    }
}
