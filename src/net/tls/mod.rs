//! TLS for the listeners: the certificates, reading them again, and the handshake.
//!
//! A connection keeps the certificates that it began with, so a reload disturbs none but those that it revokes.

pub mod client;
mod key;
mod own;
mod public_key;
mod refusal;
mod revocation;
mod rsa_pss;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use rustls::{CertificateError, RootCertStore, ServerConfig};
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

pub use client::connect;
pub use public_key::{PublicKey, read_public_key};

use super::TlsProfile;
use super::certificate::algorithm::KeyType;
use super::certificate::asn1::Element;
use super::certificate::{Certificate, Name};
use crate::audit::{Audit, AuditRecord};
use crate::broker::{Peer, PeerCertificate, TlsSession};
use crate::config::{Config, RevocationCheck, TlsVersion};
use crate::sys::clock::sleep;
use crate::sys::failure;
use crate::sys::net::TcpStream;
use crate::time::WallTime;
use own::OwnCertificate;

const REVOCATION_POLL_INTERVAL: Duration = Duration::from_secs(1);

/// What the files held when they were last read.
struct ServerConfigs {
    messaging: Arc<ServerConfig>,
    browser: Arc<ServerConfig>,
    browser_with_login: Arc<ServerConfig>,
    own: [OwnCertificate; 2],
    clients: Arc<dyn ClientCertVerifier>,
}

pub struct Tls {
    config: Arc<Config>,
    loaded: watch::Sender<Arc<ServerConfigs>>,
    audit: Arc<Audit>,
}

impl Tls {
    /// `None` if no setting asks for TLS.
    pub fn open(config: &Arc<Config>, audit: &Arc<Audit>) -> Result<Option<Arc<Self>>> {
        if !config.asks_for_tls() {
            return Ok(None);
        }
        let loaded = watch::Sender::new(load(config, own_certificates(config)?)?);
        Ok(Some(Arc::new(Self { config: config.clone(), loaded, audit: audit.clone() })))
    }

    /// Reads the files again. If one is at fault, nothing changes.
    pub fn reload(&self) -> Result<()> {
        self.loaded.send_replace(load(&self.config, own_certificates(&self.config)?)?);
        Ok(())
    }

    /// Reads the revocation lists again whenever their files change. It returns only if there are none.
    pub async fn follow_revocation_lists(self: Arc<Self>) {
        let mut known = None;
        while !self.config.tls_client_crl.is_empty() {
            sleep(REVOCATION_POLL_INTERVAL).await;
            let tls = self.clone();
            let follow = move || {
                let current = revocation::versions(&tls.config);
                if known.as_ref() != Some(&current) {
                    tls.reload_revocation_lists(known.is_some());
                }
                current
            };
            known = failure::spawn_blocking(follow).await.ok();
        }
    }

    fn reload_revocation_lists(&self, is_news: bool) {
        let before = self.loaded.borrow().clone();
        match load(&self.config, before.own.clone()) {
            Ok(loaded) => {
                // A full reload may have come meanwhile, with newer certificates.
                self.loaded.send_if_modified(|current| {
                    Arc::ptr_eq(current, &before) && {
                        *current = loaded;
                        true
                    }
                });
                if is_news {
                    tracing::info!("revocation lists reloaded");
                }
            }
            Err(error) => tracing::error!("keeping the revocation lists in use: {error:#}"),
        }
    }

    /// Completes once the certificate that the client of `stream` has shown is revoked, which is audited.
    pub fn revoked(&self, stream: &TlsStream<TcpStream>, peer: &Peer) -> impl Future<Output = ()> + Send + use<> {
        let is_checked = !self.config.tls_client_crl.is_empty();
        let chain = stream.get_ref().1.peer_certificates().filter(|_| is_checked).unwrap_or_default().to_vec();
        let (mut loaded, audit, peer) = (self.loaded.subscribe(), self.audit.clone(), peer.clone());
        async move {
            // The first check is for a reload during the handshake.
            while let [own, intermediates @ ..] = &chain[..] {
                let clients = loaded.borrow_and_update().clients.clone();
                let verdict = clients.verify_client_cert(own, intermediates, UnixTime::now());
                if matches!(verdict, Err(rustls::Error::InvalidCertificate(CertificateError::Revoked))) {
                    return audit_refusal(&audit, &peer, "the client's certificate has been revoked");
                } else if loaded.changed().await.is_err() {
                    break;
                }
            }
            std::future::pending().await
        }
    }

    /// When the first of the broker's own certificates expires.
    pub fn expires_at(&self) -> WallTime {
        let [amqp, https] = &self.loaded.borrow().own;
        amqp.expires_at.min(https.expires_at)
    }

    /// Does the TLS handshake with a client, and records in `peer` what was agreed. A failure is logged.
    pub async fn accept_client(
        &self,
        stream: TcpStream,
        peer: &mut Peer,
        profile: TlsProfile,
    ) -> Option<TlsStream<TcpStream>> {
        let server = match profile {
            TlsProfile::Messaging => self.loaded.borrow().messaging.clone(),
            TlsProfile::Browser => self.loaded.borrow().browser.clone(),
            TlsProfile::BrowserWithLogin => self.loaded.borrow().browser_with_login.clone(),
        };
        let stream = self.accept(server, stream, peer).await?;
        let session = stream.get_ref().1;
        let chain = session.peer_certificates().unwrap_or_default();
        let is_root = |der: &[u8]| Certificate::read(der).is_ok_and(|certificate| certificate.is_self_issued());
        if chain.iter().skip(1).filter(|der| !is_root(der)).count() > self.config.tls_client_chain_depth.into() {
            let error = "the certificate has more intermediates than tls_client_chain_depth allows";
            tracing::warn!(connection = %peer, error, "TLS handshake failed");
            audit_refusal(&self.audit, peer, error);
            return None;
        }
        let certificate = chain.first().and_then(|der| self.describe_certificate(der, peer));
        peer.tls = Some(Arc::new(TlsSession {
            protocol: session.protocol_version()?.as_str()?.to_lowercase().replace('_', "."),
            cipher: session.negotiated_cipher_suite()?.suite().as_str()?.replace("TLS13_", "TLS_"),
            certificate,
        }));
        Some(stream)
    }

    /// `None` if it cannot be read, which is logged. The client may still log in with a password.
    fn describe_certificate(&self, der: &[u8], peer: &Peer) -> Option<PeerCertificate> {
        match Certificate::read(der).and_then(|certificate| certificate.describe(self.config.tls_login_from)) {
            Ok(described) => Some(described),
            Err(error) => {
                tracing::warn!(connection = %peer, %error, "unreadable certificate");
                None
            }
        }
    }

    pub async fn accept_https(&self, stream: TcpStream, peer: &Peer) -> Option<TlsStream<TcpStream>> {
        let server = self.loaded.borrow().browser.clone();
        self.accept(server, stream, peer).await
    }

    async fn accept(&self, server: Arc<ServerConfig>, stream: TcpStream, peer: &Peer) -> Option<TlsStream<TcpStream>> {
        let timeout = self.config.handshake_timeout.to_duration();
        // Boxed, so that the connection's task does not keep room for it.
        match Box::pin(crate::sys::clock::timeout(timeout, TlsAcceptor::from(server).accept(stream))).await {
            Ok(Ok(stream)) => return Some(stream),
            // Load balancers check a port by connecting and hanging up.
            Ok(Err(error)) if error.kind() != std::io::ErrorKind::InvalidData => {
                tracing::debug!(connection = %peer, %error, "TLS handshake abandoned");
            }
            Ok(Err(error)) => {
                let cause = refusal::cause(&error);
                tracing::warn!(connection = %peer, error = &*crate::log::clip(&cause), "TLS handshake failed");
                if refusal::is_of_certificate(&error) {
                    audit_refusal(&self.audit, peer, &cause);
                }
            }
            Err(_) => tracing::warn!(connection = %peer, "TLS handshake timed out"),
        }
        None
    }
}

/// The user is the certificate's subject, if the handshake has got that far.
fn audit_refusal(audit: &Audit, peer: &Peer, reason: &str) {
    let subject = peer.certificate().map_or("", |certificate| &certificate.subject);
    audit.record(
        AuditRecord::action(peer.actor(subject, crate::audit::Interface::Amqp), "use a certificate").refused(reason),
    );
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but is far lighter to build than AWS-LC")]
fn cryptography() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

/// For AMQP and for HTTPS.
fn own_certificates(config: &Config) -> Result<[OwnCertificate; 2]> {
    let own = OwnCertificate::load("tls", [&config.tls_certificate, &config.tls_key], config)?;
    let of_https = match [&config.https_certificate, &config.https_key] {
        [None, None] => own.clone(),
        files => OwnCertificate::load("https", files, config)?,
    };
    Ok([own, of_https])
}

fn load(config: &Config, own: [OwnCertificate; 2]) -> Result<Arc<ServerConfigs>> {
    let versions = match config.tls_min_version {
        TlsVersion::Tls12 => rustls::DEFAULT_VERSIONS,
        TlsVersion::Tls13 => &[&rustls::version::TLS13],
    };
    let server = |own: &OwnCertificate, clients| {
        let builder = ServerConfig::builder_with_provider(cryptography()).with_protocol_versions(versions)?;
        anyhow::Ok(Arc::new(builder.with_client_cert_verifier(clients).with_cert_resolver(own.resolver.clone())))
    };
    let [clients, optional] = client_verifiers(config)?;
    let messaging = server(&own[0], clients.clone())?;
    let browser = server(&own[1], WebPkiClientVerifier::no_client_auth())?;
    let browser_with_login = server(&own[1], optional)?;
    Ok(Arc::new(ServerConfigs { messaging, browser, browser_with_login, own, clients }))
}

/// The verifier that the settings describe, and one like it that never requires a certificate.
fn client_verifiers(config: &Config) -> Result<[Arc<dyn ClientCertVerifier>; 2]> {
    let required = config.tls_require_client_certificate;
    let Some(file) = &config.tls_client_ca else {
        ensure!(!required, "tls_require_client_certificate needs tls_client_ca");
        ensure!(config.tls_client_crl.is_empty(), "tls_client_crl needs tls_client_ca");
        return Ok([WebPkiClientVerifier::no_client_auth(), WebPkiClientVerifier::no_client_auth()]);
    };
    let authorities = read_authorities(file).with_context(|| format!("tls_client_ca {file:?}"))?;
    warn_of_unusable_authorities(&authorities);
    let verifier = WebPkiClientVerifier::builder_with_provider(authorities.into(), cryptography());
    let verifier = verifier.with_crls(revocation::read_lists(config)?);
    let verifier = match config.tls_client_crl_check {
        RevocationCheck::Chain => verifier.enforce_revocation_expiration(),
        RevocationCheck::Peer => verifier.enforce_revocation_expiration().only_check_end_entity_revocation(),
        RevocationCheck::BestEffort => verifier.allow_unknown_revocation_status(),
    };
    const BAD_LISTS: &str = "tls_client_crl must have lists of version 2, each with its crlNumber";
    let optional = verifier.clone().allow_unauthenticated().build().context(BAD_LISTS)?;
    Ok([if required { verifier.build().context(BAD_LISTS)? } else { optional.clone() }, optional])
}

/// A bundle may well hold an authority that no client uses, so this is no reason to refuse the file.
fn warn_of_unusable_authorities(authorities: &RootCertStore) {
    for authority in &authorities.roots {
        let algorithm = Element::first(&authority.subject_public_key_info);
        if let Ok(key_type) = algorithm.and_then(|algorithm| KeyType::of(algorithm.contents))
            && !key_type.can_be_verified()
        {
            tracing::warn!(
                authority = Name::read(&authority.subject).map(|name| name.spell()).unwrap_or_default(),
                %key_type,
                "tls_client_ca has an authority whose type of key is not supported: its certificates will be refused"
            );
        }
    }
}

/// The certificates of a PEM file, as authorities to trust.
fn read_authorities(file: &Path) -> Result<RootCertStore> {
    let mut authorities = RootCertStore::empty();
    for certificate in read_certificates(file)? {
        authorities.add(certificate)?;
    }
    Ok(authorities)
}

fn read_certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let certificates = CertificateDer::pem_slice_iter(&read_pem(file)?).collect::<Result<Vec<_>, _>>();
    let certificates = certificates.context("it is not valid PEM")?;
    ensure!(!certificates.is_empty(), "it holds no certificate in PEM form");
    Ok(certificates)
}

/// The parser's own errors can quote the file, so none is passed on.
fn read_key(file: &Path) -> Result<PrivateKeyDer<'static>> {
    let text = read_pem(file)?;
    let contains = |mark: &[u8]| memchr::memmem::find(&text, mark).is_some();
    let is_encrypted = contains(b"ENCRYPTED PRIVATE KEY-") || contains(b"4,ENCRYPTED");
    match PrivateKeyDer::from_pem_slice(&text) {
        Ok(key) => Ok(key),
        Err(_) if is_encrypted => bail!("it is encrypted; `openssl pkey -in FILE` decrypts it"),
        Err(pem::Error::NoItemsFound) => bail!("it holds no private key in PEM form"),
        Err(_) => bail!("it is not valid PEM"),
    }
}

/// Removes indentation and byte order marks, which the parser refuses. A file joined from others can have many marks.
fn read_pem(file: &Path) -> Result<Vec<u8>> {
    let text = String::from_utf8_lossy(&crate::sys::fs::read(file)?).replace('\u{feff}', "");
    Ok(text.lines().flat_map(|line| [line.trim(), "\n"]).collect::<String>().into_bytes())
}
