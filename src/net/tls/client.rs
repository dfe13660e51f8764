//! TLS for connections to other servers.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result, ensure};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_rustls::TlsConnector;

use super::{cryptography, read_authorities, read_certificates, read_key};
use crate::net::{ClientStream, ClientTls};
use crate::sys::net::TcpStream;

const MAX_PEM_BYTES: u64 = 4 << 20;

static SYSTEM_AUTHORITIES: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
    let mut system = RootCertStore::empty();
    system.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    system.into()
});

pub async fn connect(stream: TcpStream, host: &str, tls: &ClientTls) -> Result<Box<dyn ClientStream>> {
    let name = ServerName::try_from(tls.server_name.as_deref().unwrap_or(host).to_owned())?;
    let tls = tls.clone();
    let connector = crate::sys::failure::spawn_blocking(move || connector(&tls)).await??;
    Ok(Box::new(connector.connect(name, stream).await?))
}

pub fn connector(tls: &ClientTls) -> Result<TlsConnector> {
    client_config(tls).map(TlsConnector::from)
}

/// This reads the files, so renewed ones count from the next connection on.
pub fn client_config(tls: &ClientTls) -> Result<Arc<ClientConfig>> {
    let cryptography = cryptography();
    let any_server = AnyServer(cryptography.signature_verification_algorithms);
    let builder = ClientConfig::builder_with_provider(cryptography).with_safe_default_protocol_versions()?;
    let builder = match &tls.ca_file {
        _ if tls.trusts_any_server => builder.dangerous().with_custom_certificate_verifier(Arc::new(any_server)),
        Some(file) => builder.with_root_certificates(read_file(file, read_authorities)?),
        None => builder.with_root_certificates(SYSTEM_AUTHORITIES.clone()),
    };
    let config = match &tls.certificate_file {
        Some(file) => {
            let key = read_file(tls.key_file.as_ref().unwrap_or(file), read_key)?;
            builder.with_client_auth_cert(read_file(file, read_certificates)?, key)?
        }
        None => builder.with_no_client_auth(),
    };
    Ok(Arc::new(config))
}

/// A user has named the file, and it may be a device that never ends.
fn read_file<T>(file: &Path, read: fn(&Path) -> Result<T>) -> Result<T> {
    let metadata = file.metadata().with_context(|| format!("{file:?}"))?;
    ensure!(metadata.is_file() && metadata.len() <= MAX_PEM_BYTES, "{file:?}: it is no PEM file");
    read(file).with_context(|| format!("{file:?}"))
}

/// Takes any certificate. The server still has to hold its key.
#[derive(Debug)]
struct AnyServer(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyServer {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
