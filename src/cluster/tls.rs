//! TLS between nodes, with no certificates to manage.
//!
//! A node picks a random salt when it starts, and derives an Ed25519 key from that and the secret. A caller is told
//! the salt, and derives the same key. Each end accepts only that key from the other (raw public keys, RFC 7250), so
//! TLS 1.3's own handshake has both prove that they hold the secret, and neither sends it.
//!
//! Anyone who reaches the port learns the public key, and can test guesses of the secret against it. The derivation
//! makes each guess costly, and the salt keeps a table of guesses from serving for another node or another start.
//! The salt is the listener's, so an unauthenticated caller cannot make a node derive a key.

use std::io;
use std::sync::Arc;

use argon2::{Algorithm, Argon2, Params, Version};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{AlwaysResolvesClientRawPublicKeys, Resumption};
use rustls::crypto::ring::sign::any_eddsa_type;
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::AlwaysResolvesServerRawPublicKeys;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::sign::CertifiedKey;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, Error, ServerConfig, SignatureScheme,
};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::peer::NodeStream;
use crate::sys::failure;
use crate::sys::hash::HashMap;
use crate::sys::net::TcpStream;
use crate::sys::sync::Mutex;

/// The costs of Argon2id that OWASP's Password Storage Cheat Sheet asks for.
const MEMORY_KIB: u32 = 19 * 1024;
const PASSES: u32 = 2;
/// How many keys of other nodes are kept. Past that, they are all derived anew as they are needed.
const MAX_KEYS: usize = 64;
/// What comes before the seed in an Ed25519 key's PKCS #8 form (RFC 8410).
const PKCS8_HEAD: [u8; 16] = [0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20];

pub type Salt = [u8; 16];

#[derive(Clone)]
pub struct ClusterTls {
    secret: Arc<str>,
    salt: Salt,
    acceptor: TlsAcceptor,
    /// By the salt of the node that is called.
    connectors: Arc<Mutex<HashMap<Salt, TlsConnector>>>,
    /// Held through a derivation, so that many calls to one node cost only one.
    deriving: Arc<Mutex<()>>,
}

impl ClusterTls {
    /// This blocks.
    pub fn new(secret: &str) -> io::Result<Self> {
        let salt: Salt = crate::sys::random::secret();
        let TlsEnds { acceptor, connector } = TlsEnds::derive(secret, &salt)?;
        let connectors = Arc::new(Mutex::new(HashMap::from_iter([(salt, connector)])));
        Ok(Self { secret: secret.into(), salt, acceptor, connectors, deriving: Arc::default() })
    }

    /// What a caller needs in order to connect.
    pub fn salt(&self) -> &Salt {
        &self.salt
    }

    pub async fn accept(&self, socket: TcpStream) -> io::Result<NodeStream> {
        Ok(self.acceptor.accept(socket).await?.into())
    }

    /// `salt` is that of the node at the other end.
    pub async fn connect(&self, socket: TcpStream, salt: Salt) -> io::Result<NodeStream> {
        let connected = self.connector(salt).await?.connect(socket.peer_addr()?.ip().into(), socket).await;
        connected.map(NodeStream::from).map_err(|error| match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(Error::InvalidCertificate(_)) => io::Error::other("it has another cluster secret"),
            _ => io::Error::other(format!("it does not answer as a cluster port does ({error})")),
        })
    }

    async fn connector(&self, salt: Salt) -> io::Result<TlsConnector> {
        if let Some(connector) = self.known_connector(&salt) {
            return Ok(connector);
        }
        // The blocking work keeps the key, so it is not wasted if the caller gives up.
        let tls = self.clone();
        failure::spawn_blocking(move || tls.derive_connector(salt)).await?
    }

    fn known_connector(&self, salt: &Salt) -> Option<TlsConnector> {
        self.connectors.lock().get(salt).cloned()
    }

    fn derive_connector(&self, salt: Salt) -> io::Result<TlsConnector> {
        let _one_at_a_time = self.deriving.lock();
        if let Some(connector) = self.known_connector(&salt) {
            return Ok(connector);
        }
        let TlsEnds { connector, .. } = TlsEnds::derive(&self.secret, &salt)?;
        let mut connectors = self.connectors.lock();
        if connectors.len() >= MAX_KEYS {
            connectors.clear();
        }
        connectors.insert(salt, connector.clone());
        Ok(connector)
    }
}

/// Both ends of the connections to one node.
struct TlsEnds {
    acceptor: TlsAcceptor,
    connector: TlsConnector,
}

impl TlsEnds {
    fn derive(secret: &str, salt: &Salt) -> io::Result<Self> {
        let mut seed = [0; 32];
        let argon2 = Params::new(MEMORY_KIB, PASSES, 1, Some(seed.len()))
            .map(|costs| Argon2::new(Algorithm::Argon2id, Version::V0x13, costs));
        let derived = argon2.and_then(|argon2| argon2.hash_password_into(secret.as_bytes(), salt, &mut seed));
        derived.map_err(|error| io::Error::other(error.to_string()))?;
        Self::with_key(&seed).map_err(io::Error::other)
    }

    fn with_key(seed: &[u8; 32]) -> Result<Self, Error> {
        let key = any_eddsa_type(&[&PKCS8_HEAD[..], seed].concat().into())?;
        let public = CertificateDer::from(key.public_key().ok_or(Error::NoCertificatesPresented)?.to_vec());
        #[allow(deprecated, reason = "the provider that rustls prefers is a large build of C")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let verifier =
            Arc::new(SameKey { public: public.clone(), algorithms: provider.signature_verification_algorithms });
        let key = Arc::new(CertifiedKey::new(vec![public], key));

        let mut server = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_client_cert_verifier(verifier.clone())
            .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(key.clone())));
        server.send_tls13_tickets = 0;
        let mut client = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .dangerous()
            .with_custom_certificate_verifier(verifier)
            .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(key)));
        client.resumption = Resumption::disabled();
        Ok(Self { acceptor: Arc::new(server).into(), connector: Arc::new(client).into() })
    }
}

#[derive(Debug)]
struct SameKey {
    public: CertificateDer<'static>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl SameKey {
    fn check(&self, offered: &CertificateDer<'_>) -> Result<(), Error> {
        if *offered == self.public { Ok(()) } else { Err(CertificateError::ApplicationVerificationFailure.into()) }
    }
}

/// The methods that the verifiers of the two ends have in common.
macro_rules! verify_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer<'_>,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(rustls::PeerIncompatible::Tls12NotOfferedOrEnabled.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            _: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls13_signature_with_raw_key(message, &self.public.as_ref().into(), signed, &self.algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }

        fn requires_raw_public_keys(&self) -> bool {
            true
        }
    };
}

impl ServerCertVerifier for SameKey {
    verify_signatures!();

    fn verify_server_cert(
        &self,
        offered: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.check(offered).map(|()| ServerCertVerified::assertion())
    }
}

impl ClientCertVerifier for SameKey {
    verify_signatures!();

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        offered: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.check(offered).map(|()| ClientCertVerified::assertion())
    }
}
