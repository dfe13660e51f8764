//! Finds the broker, and opens a socket to it.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use hyper::http::{header, request};
use percent_encoding::percent_decode_str;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use url::{Position, Url};

use super::failure::{Cause, CtlError, CtlExit, Result};
use super::options::TargetOptions;
use crate::config::{Config, Flags};
use crate::net::{cryptography, read_authorities};
use crate::sys::net::ControlSocket;

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<S: AsyncRead + AsyncWrite + Unpin + Send> Stream for S {}

pub enum Target {
    /// A data directory.
    Local(PathBuf),
    Remote(Box<RemoteTarget>),
}

pub struct RemoteTarget {
    /// Without its login, so that it can be shown.
    url: Url,
    authorization: String,
    tls: Option<TlsConnector>,
}

impl Target {
    pub fn find(place: &TargetOptions) -> Result<Self> {
        let flags = Flags { config: place.config.clone(), data_dir: place.data_dir.clone(), ..Flags::default() };
        match place.url.as_deref().filter(|url| !url.is_empty()) {
            Some(_) if flags.config.is_some() || flags.data_dir.is_some() => {
                Err(CtlExit::Usage.because("--url (or LEVERETCTL_URL) and --data-dir or --config name two brokers"))
            }
            Some(url) => RemoteTarget::new(url, place).map(|remote| Self::Remote(remote.into())),
            None => {
                let (config, _) = Config::load(&flags).map_err(|error| CtlExit::Configuration.because(error))?;
                Ok(Self::Local(config.data_dir))
            }
        }
    }

    /// A request for `path` under `/api`.
    pub fn request(&self, path: &str) -> request::Builder {
        let request = request::Builder::new();
        let Self::Remote(remote) = self else {
            return request.uri(format!("/api/{path}")).header(header::HOST, "localhost");
        };
        let prefix = remote.url.path().trim_end_matches('/').trim_end_matches("/api");
        request
            .uri(format!("{prefix}/api/{path}"))
            .header(header::HOST, &remote.url[Position::BeforeHost..Position::AfterPort])
            .header(header::AUTHORIZATION, &remote.authorization)
    }

    pub async fn connect(&self) -> Result<Box<dyn Stream>> {
        match self {
            Self::Local(directory) => {
                Ok(Box::new(ControlSocket::connect(directory).await.map_err(|error| no_local(directory, &error))?))
            }
            Self::Remote(remote) => remote.connect().await,
        }
    }
}

fn no_local(directory: &Path, error: &io::Error) -> CtlError {
    let directory = directory.display();
    if error.kind() == io::ErrorKind::PermissionDenied {
        return CtlExit::NoPermission.because(format!("Only root or the owner of {directory} can reach its broker"));
    }
    unreachable(format!(
        "unable to reach a broker with the data directory {directory}: {error}\n\
         If it runs elsewhere, name it with --data-dir, --config or --url."
    ))
}

fn unreachable(reason: String) -> CtlError {
    CtlError { cause: Cause::Unreachable, ..CtlExit::Unavailable.because(reason) }
}

impl RemoteTarget {
    fn new(text: &str, place: &TargetOptions) -> Result<Self> {
        let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut url = url.ok_or_else(|| CtlExit::Usage.because("--url must look like https://mq.example.com:15671"))?;
        let authorization = format!("Basic {}", BASE64_STANDARD.encode(login(&url, place)?));
        url.set_username("").and(url.set_password(None)).expect("an http URL can have a login");
        let tls = (url.scheme() == "https").then(|| connector(place.ca_file.as_deref())).transpose()?;
        Ok(Self { url, authorization, tls })
    }

    async fn connect(&self) -> Result<Box<dyn Stream>> {
        let (url, host) = (&self.url, self.url.host_str().unwrap_or_default().trim_matches(['[', ']']));
        let stream = TcpStream::connect((host, url.port_or_known_default().unwrap_or_default())).await;
        let stream = stream.map_err(|error| unreachable(format!("unable to reach a broker at {url}: {error}")))?;
        stream.set_nodelay(true).ok();
        let Some(tls) = &self.tls else { return Ok(Box::new(stream)) };
        let name = ServerName::try_from(host.to_owned()).map_err(|error| CtlExit::Usage.because(error))?;
        let stream = tls.connect(name, stream).await;
        Ok(Box::new(stream.map_err(|error| CtlExit::Unavailable.because(format!("TLS with {url} failed: {error}")))?))
    }
}

/// `name:password`, from the options or else from the URL.
fn login(url: &Url, place: &TargetOptions) -> Result<String> {
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let name = place.login_name.clone().or_else(|| Some(decode(url.username())).filter(|name| !name.is_empty()));
    let password = match (&name, place.login_password.clone().or_else(|| url.password().map(decode))) {
        (_, Some(password)) => password,
        (None, None) => "guest".into(),
        (Some(name), None) if io::stdin().is_terminal() => rpassword::prompt_password(format!("Password of {name}: "))
            .map_err(|error| CtlExit::Usage.because(error))?,
        (Some(name), None) => {
            return Err(CtlExit::Usage.because(format!("set LEVERETCTL_PASSWORD to log in as {name}")));
        }
    };
    Ok(format!("{}:{password}", name.as_deref().unwrap_or("guest")))
}

fn connector(ca_file: Option<&Path>) -> Result<TlsConnector> {
    let authorities = match ca_file {
        Some(file) => read_authorities(file).map_err(|error| CtlExit::Usage.because(format!("{file:?}: {error:#}")))?,
        None => {
            let mut system = RootCertStore::empty();
            system.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            system
        }
    };
    let builder = ClientConfig::builder_with_provider(cryptography()).with_safe_default_protocol_versions();
    let builder = builder.map_err(|error| CtlExit::Software.because(error))?;
    Ok(Arc::new(builder.with_root_certificates(authorities).with_no_client_auth()).into())
}
