//! What the listeners of STOMP with TLS ask of their clients, with and without WebSocket.

use std::fs;
use std::sync::Arc;

use anyhow::{Context, Result};
use rcgen::{CertifiedKey, KeyPair, generate_simple_self_signed};
use rustls::pki_types::PrivateKeyDer;
use rustls::{ClientConfig, RootCertStore};
use serde_json::Value;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::client::{TEXT, masked, upgrade_request};
use crate::rig::Rig;
use crate::support::{TestResult, within};

/// Each signs itself, and has its name as that of a host.
struct Certificates {
    directory: TempDir,
    client: CertifiedKey<KeyPair>,
    servers: RootCertStore,
}

impl Certificates {
    fn new() -> Result<Self> {
        let (directory, mut servers) = (tempfile::tempdir()?, RootCertStore::empty());
        let make = |name: &str| -> Result<_> {
            let made = generate_simple_self_signed([name.to_owned()])?;
            fs::write(directory.path().join(name), made.cert.pem() + &made.signing_key.serialize_pem())?;
            Ok(made)
        };
        for name in ["messaging", "web"] {
            servers.add(make(name)?.cert.der().clone())?;
        }
        Ok(Self { client: make("guest")?, directory, servers })
    }

    fn broker(&self, certificate_login: &str) -> Result<Rig> {
        let [own, web, client] =
            ["messaging", "web", "guest"].map(|name| self.directory.path().join(name).display().to_string());
        Rig::start_with(&[
            ("stomps_port", "0"),
            ("web_stomps_port", "0"),
            ("tls_certificate", &own),
            ("tls_key", &own),
            ("https_certificate", &web),
            ("https_key", &web),
            ("tls_client_ca", &client),
            ("tls_require_client_certificate", "true"),
            ("tls_login_from", "dns"),
            ("stomp_default_user", ""),
            ("stomp_certificate_login", certificate_login),
        ])
    }

    /// Whether a client with a certificate and no login, or else with a login and no certificate, is connected.
    #[allow(deprecated, reason = "the broker uses ring too")]
    async fn connects(&self, rig: &Rig, is_web: bool, shows_certificate: bool) -> Result<bool> {
        let builder = ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
        let builder = builder.with_safe_default_protocol_versions()?.with_root_certificates(self.servers.clone());
        let (config, frame) = if shows_certificate {
            let key = PrivateKeyDer::Pkcs8(self.client.signing_key.serialize_der().into());
            (builder.with_client_auth_cert(vec![self.client.cert.der().clone()], key)?, &b"CONNECT\n\n\0"[..])
        } else {
            (builder.with_no_client_auth(), &b"CONNECT\nlogin:guest\npasscode:guest\n\n\0"[..])
        };
        let (protocol, name, request) = match is_web {
            true => ("https/web-stomp", "web", [upgrade_request("/ws", "").into_bytes(), masked(TEXT, frame)].concat()),
            false => ("stomp/ssl", "messaging", frame.into()),
        };
        let overview = rig.api("GET", "overview", Value::Null).await?;
        let listener = overview["listeners"].as_array().into_iter().flatten().find(|each| each["protocol"] == protocol);
        let socket = TcpStream::connect(format!("127.0.0.1:{}", listener.context("it is on")?["port"])).await?;
        let mut stream = TlsConnector::from(Arc::new(config)).connect(name.try_into()?, socket).await?;
        stream.write_all(&request).await.ok();
        let mut answer = Vec::new();
        within("an answer", BufReader::new(stream).read_until(0, &mut answer)).await?.ok();
        Ok(String::from_utf8_lossy(&answer).contains("CONNECTED\n"))
    }
}

#[tokio::test]
async fn a_websocket_is_asked_for_a_certificate_only_to_log_in_and_never_needs_one() -> TestResult {
    let certificates = Certificates::new()?;
    for has_login in [false, true] {
        let rig = certificates.broker(&has_login.to_string())?;
        for is_web in [false, true] {
            assert_eq!(certificates.connects(&rig, is_web, true).await?, has_login, "web: {is_web}");
            assert_eq!(certificates.connects(&rig, is_web, false).await?, is_web, "login: {has_login}");
        }
    }
    Ok(())
}

#[test]
fn a_port_for_tls_without_a_certificate_stops_the_start() {
    let error = Rig::start_with(&[("web_stomps_port", "0")]).err().map(|error| error.to_string());
    assert!(error.as_ref().is_some_and(|error| error.contains("it needs tls_certificate")), "{error:?}");
}
