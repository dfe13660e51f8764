//! Finds the broker, and opens a socket to it.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine as _};
use hyper::http::{header, request};
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::error::{Cause, CtlError, CtlExit, Result};
use super::options::TargetOptions;
use crate::config::{Config, Flags};
use crate::net::{ApiUrl, ClientTls, UrlLogin};
use crate::sys::net::ControlSocket;

/// Where the systemd unit keeps its data.
const SERVICE_DIRECTORY: &str = "/var/lib/leveret";

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<S: AsyncRead + AsyncWrite + Unpin + Send> Stream for S {}

pub enum Target {
    /// The data directories that may hold the control socket of a broker on this machine. The first that does is used.
    Local(Vec<PathBuf>),
    Remote(Box<RemoteTarget>),
}

pub struct RemoteTarget {
    url: ApiUrl,
    authorization: String,
    tls: Option<TlsConnector>,
}

impl Target {
    pub fn find(options: &TargetOptions) -> Result<Self> {
        let flags = Flags { config: options.config.clone(), data_dir: options.data_dir.clone(), ..Flags::default() };
        match options.url.as_deref().filter(|url| !url.is_empty()) {
            Some(_) if flags.config.is_some() || flags.data_dir.is_some() => {
                Err(CtlExit::Usage.because("--url (or LEVERETCTL_URL) and --data-dir or --config name two brokers"))
            }
            Some(url) => RemoteTarget::new(url, options).map(|remote| Self::Remote(remote.into())),
            None => {
                let named = Config::named_data_dir(&flags).map_err(|error| CtlExit::Configuration.because(error))?;
                Ok(Self::Local(named.map_or_else(usual_directories, |directory| vec![directory])))
            }
        }
    }

    pub fn remote_host(&self) -> Option<&str> {
        if let Self::Remote(remote) = self { Some(remote.url.host()) } else { None }
    }

    /// A request for `path` under `/api`.
    pub fn request(&self, path: &str) -> request::Builder {
        let request = request::Builder::new();
        let Self::Remote(remote) = self else {
            return request.uri(format!("/api/{path}")).header(header::HOST, "localhost");
        };
        let prefix = remote.url.path_prefix();
        request
            .uri(format!("{prefix}/api/{path}"))
            .header(header::HOST, remote.url.authority())
            .header(header::AUTHORIZATION, &remote.authorization)
    }

    pub async fn connect(&self) -> Result<Box<dyn Stream>> {
        match self {
            Self::Local(directories) => {
                let mut failure = None;
                for directory in directories {
                    match ControlSocket::connect(directory).await {
                        Ok(socket) => return Ok(Box::new(socket)),
                        Err(error) => failure = Some(local_connect_error(directory, &error)),
                    }
                }
                Err(failure.expect("there is a directory"))
            }
            Self::Remote(remote) => remote.connect().await,
        }
    }
}

/// The user's own directory or, if the user has never run a broker that keeps data, also the service's.
fn usual_directories() -> Vec<PathBuf> {
    let own = Config::default().data_dir;
    let service = Some(PathBuf::from(SERVICE_DIRECTORY)).filter(|service| service.is_dir() && !own.exists());
    [own].into_iter().chain(service).collect()
}

fn local_connect_error(directory: &Path, error: &io::Error) -> CtlError {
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
    fn new(text: &str, options: &TargetOptions) -> Result<Self> {
        let (url, login) = ApiUrl::parse(text)
            .ok_or_else(|| CtlExit::Usage.because("--url must look like https://mq.example.com:15671"))?;
        let authorization = format!("Basic {}", BASE64_STANDARD.encode(credentials(login, options)?));
        let tls = if url.is_https { Some(connector(options.ca_file.as_deref())?) } else { None };
        Ok(Self { url, authorization, tls })
    }

    async fn connect(&self) -> Result<Box<dyn Stream>> {
        let url = &self.url;
        let stream = TcpStream::connect((url.host(), url.port)).await;
        let stream = stream.map_err(|error| unreachable(format!("unable to reach a broker at {url}: {error}")))?;
        stream.set_nodelay(true).ok();
        let Some(tls) = &self.tls else { return Ok(Box::new(stream)) };
        let name = ServerName::try_from(url.host().to_owned()).map_err(|error| CtlExit::Usage.because(error))?;
        let stream = tls.connect(name, stream).await;
        Ok(Box::new(stream.map_err(|error| CtlExit::Unavailable.because(format!("TLS with {url} failed: {error}")))?))
    }
}

/// Returns `name:password`. The options take precedence over the URL.
fn credentials(in_url: UrlLogin, options: &TargetOptions) -> Result<String> {
    let name = options.login_name.clone().or(in_url.name);
    let password = match (&name, options.login_password.clone().or(in_url.password)) {
        (_, Some(password)) => password,
        (None, None) => "guest".into(),
        (Some(name), None) => ask_for_password(name)?,
    };
    Ok(format!("{}:{password}", name.as_deref().unwrap_or("guest")))
}

fn ask_for_password(name: &str) -> Result<String> {
    if !io::stdin().is_terminal() {
        return Err(CtlExit::Usage.because(format!("set LEVERETCTL_PASSWORD to log in as {name}")));
    }
    rpassword::prompt_password(format!("Password of {name}: ")).map_err(|error| CtlExit::Usage.because(error))
}

fn connector(ca_file: Option<&Path>) -> Result<TlsConnector> {
    let tls = ClientTls { ca_file: ca_file.map(Path::to_owned), ..ClientTls::default() };
    crate::net::connector(&tls).map_err(|error| CtlExit::Usage.because(format!("{error:#}")))
}
