//! Certificates made for one test, and a tunnel that lets plain clients speak TLS.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Result;
use rcgen::{
    BasicConstraints, CertificateParams, CertificateRevocationListParams, CertifiedIssuer, DistinguishedName, DnType,
    IsCa, KeyIdMethod, KeyPair, RevokedCertParams, date_time_ymd,
};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore, SupportedProtocolVersion};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsConnector;

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

pub struct Identity {
    pub certificate: rcgen::Certificate,
    pub key: KeyPair,
    /// The intermediate certificates that it shows too.
    pub chain: Vec<CertificateDer<'static>>,
}

/// For `O=Shop, CN=name`, valid at 127.0.0.1.
pub fn request(name: &str) -> CertificateParams {
    let mut request = CertificateParams::new(["127.0.0.1".into()]).unwrap();
    request.distinguished_name = DistinguishedName::new();
    request.distinguished_name.push(DnType::OrganizationName, "Shop");
    request.distinguished_name.push(DnType::CommonName, name);
    request
}

impl Authority {
    pub fn new(name: &str) -> Self {
        let mut request = request(name);
        request.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(request, KeyPair::generate().unwrap()).unwrap())
    }

    /// An authority that this one has certified.
    pub fn intermediate(&self, name: &str) -> Self {
        let mut request = request(name);
        request.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::signed_by(request, KeyPair::generate().unwrap(), &self.0).unwrap())
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    pub fn issue(&self, request: CertificateParams) -> Identity {
        let key = KeyPair::generate().unwrap();
        Identity { certificate: request.signed_by(&key, &self.0).unwrap(), key, chain: Vec::new() }
    }

    pub fn issue_with_chain(&self, request: CertificateParams) -> Identity {
        Identity { chain: vec![self.0.der().clone()], ..self.issue(request) }
    }

    /// A revocation list, in PEM, of the certificates with these serial numbers.
    #[allow(dead_code, reason = "only the suite `security` uses it")]
    pub fn revoke(&self, serials: &[u64]) -> String {
        let revoked = |serial: &u64| RevokedCertParams {
            serial_number: (*serial).into(),
            revocation_time: date_time_ymd(2020, 1, 1),
            reason_code: None,
            invalidity_date: None,
        };
        let list = CertificateRevocationListParams {
            this_update: date_time_ymd(2020, 1, 1),
            next_update: date_time_ymd(4000, 1, 1),
            crl_number: (serials.len() as u64 + 1).into(),
            issuing_distribution_point: None,
            revoked_certs: serials.iter().map(revoked).collect(),
            key_identifier_method: KeyIdMethod::Sha256,
        };
        list.signed_by(&self.0).unwrap().pem().unwrap()
    }

    /// A client that trusts this authority alone.
    pub fn client(&self, version: &'static SupportedProtocolVersion, identity: Option<&Identity>) -> TlsConnector {
        let mut roots = RootCertStore::empty();
        roots.add(self.0.der().clone()).unwrap();
        #[allow(deprecated, reason = "the broker is built with ring")]
        let builder = ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
        let builder = builder.with_protocol_versions(&[version]).unwrap().with_root_certificates(roots);
        let config = match identity {
            None => builder.with_no_client_auth(),
            Some(Identity { certificate, key, chain }) => {
                let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
                builder.with_client_auth_cert([&[certificate.der().clone()], &chain[..]].concat(), key).unwrap()
            }
        };
        Arc::new(config).into()
    }
}

/// Shakes hands with `server`, and gives an AMQP URL whose one connection goes through.
pub async fn tunnel(client: &TlsConnector, server: SocketAddr) -> Result<String> {
    let mut secure = client.connect(server.ip().into(), TcpStream::connect(server).await?).await?;
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("amqp://guest:guest@{}/%2f", listener.local_addr()?);
    tokio::spawn(async move { tokio::io::copy_bidirectional(&mut listener.accept().await?.0, &mut secure).await });
    Ok(url)
}
