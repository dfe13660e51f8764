//! TLS between nodes, with no certificates to manage.
//!
//! A node picks a random salt when it starts, and derives an Ed25519 key from that and the secret. A caller is told
//! the salt, and derives the same key. Each end accepts only that key from the other (raw public keys, RFC 7250), so
//! TLS 1.3's own handshake has both prove that they hold the secret, and neither sends it.
//!
//! Anyone who reaches the port learns the public key, and can test guesses of the secret against it. The derivation
//! makes each guess costly, and the salt keeps a table of guesses from serving for another node or another start.
//! The salt is the listener's, so an unauthenticated caller cannot make a node derive a key.
//!
//! While the secret is rotated a node has two, and so two keys. The listener offers their fingerprints, which tell no
//! more than the public keys do. The caller sends the number of the one that it can derive, in a byte before TLS.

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
use sha2::{Digest, Sha256};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};

use super::stream::BufferedSocket;
use crate::sys::hash::HashMap;
use crate::sys::sync::Mutex;
use crate::sys::{failure, heap};

/// The costs of Argon2id that OWASP's Password Storage Cheat Sheet asks for.
const MEMORY_KIB: u32 = 19 * 1024;
const PASSES: u32 = 2;
/// How many keys of other nodes are kept. Past that, they are all derived anew as they are needed.
const MAX_KEYS: usize = 64;
/// What comes before the seed in an Ed25519 key's PKCS #8 form (RFC 8410).
const PKCS8_HEAD: [u8; 16] = [0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20];

type Salt = [u8; 16];
type KeyFingerprint = [u8; 8];

/// What a caller needs in order to connect.
#[derive(Clone, Copy, Default)]
pub struct KeyOffer {
    pub salt: Salt,
    /// A node with one secret gives its key twice.
    pub fingerprints: [KeyFingerprint; 2],
}

#[derive(Clone)]
pub struct ClusterTls {
    /// The secret, and then the previous one if it is set.
    secrets: Arc<[Box<str>]>,
    offer: KeyOffer,
    acceptors: [TlsAcceptor; 2],
    /// By the salt of the node that is called, and the number of the secret.
    keys: Arc<Mutex<HashMap<(Salt, usize), TlsEnds>>>,
    /// Held through a derivation, so that many calls to one node cost only one.
    deriving: Arc<Mutex<()>>,
}

impl ClusterTls {
    /// Two nodes can connect if they share either secret. This blocks.
    pub fn new(secret: &str, previous_secret: Option<&str>) -> io::Result<Self> {
        let salt: Salt = crate::sys::random::secret();
        let first = TlsEnds::derive(secret, &salt)?;
        let second = previous_secret.map_or_else(|| Ok(first.clone()), |previous| TlsEnds::derive(previous, &salt))?;
        Ok(Self {
            secrets: std::iter::once(secret).chain(previous_secret).map(Box::from).collect(),
            offer: KeyOffer { salt, fingerprints: [first.fingerprint, second.fingerprint] },
            acceptors: [first.acceptor.clone(), second.acceptor.clone()],
            keys: Arc::new(Mutex::new(HashMap::from_iter([((salt, 0), first), ((salt, 1), second)]))),
            deriving: Arc::default(),
        })
    }

    pub fn offer(&self) -> &KeyOffer {
        &self.offer
    }

    pub async fn accept(&self, mut socket: BufferedSocket) -> io::Result<TlsStream<BufferedSocket>> {
        let acceptor = self.acceptors.get(usize::from(socket.read_u8().await?)).ok_or(io::ErrorKind::InvalidData)?;
        Ok(acceptor.accept(socket).await?.into())
    }

    /// `offer` is that of the node at the other end.
    pub async fn connect(&self, mut socket: BufferedSocket, offer: KeyOffer) -> io::Result<TlsStream<BufferedSocket>> {
        let (number, connector) = self.choose_key(offer).await?;
        socket.write_u8(number as u8).await?;
        let connected = connector.connect(socket.get_ref().peer_addr()?.ip().into(), socket).await;
        connected.map(TlsStream::from).map_err(|error| match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(Error::InvalidCertificate(_)) => io::Error::other("it has another cluster secret"),
            _ => io::Error::other(format!("it does not answer as a cluster port does ({error})")),
        })
    }

    /// If no key matches, the handshake is still tried, so that both ends learn why it fails.
    async fn choose_key(&self, offer: KeyOffer) -> io::Result<(usize, TlsConnector)> {
        for secret in 0..self.secrets.len() {
            let key = self.key(offer.salt, secret).await?;
            if let Some(number) = offer.fingerprints.iter().position(|offered| *offered == key.fingerprint) {
                return Ok((number, key.connector));
            }
        }
        Ok((0, self.key(offer.salt, 0).await?.connector))
    }

    async fn key(&self, salt: Salt, secret: usize) -> io::Result<TlsEnds> {
        if let Some(key) = self.known_key(salt, secret) {
            return Ok(key);
        }
        // The blocking work keeps the key, so it is not wasted if the caller gives up.
        let tls = self.clone();
        failure::spawn_blocking(move || tls.derive_key(salt, secret)).await?
    }

    fn known_key(&self, salt: Salt, secret: usize) -> Option<TlsEnds> {
        self.keys.lock().get(&(salt, secret)).cloned()
    }

    fn derive_key(&self, salt: Salt, secret: usize) -> io::Result<TlsEnds> {
        let _one_at_a_time = self.deriving.lock();
        if let Some(key) = self.known_key(salt, secret) {
            return Ok(key);
        }
        let key = TlsEnds::derive(&self.secrets[secret], &salt)?;
        let mut keys = self.keys.lock();
        if keys.len() >= MAX_KEYS {
            keys.clear();
        }
        keys.insert((salt, secret), key.clone());
        Ok(key)
    }
}

/// Both ends of the connections that use one key.
#[derive(Clone)]
struct TlsEnds {
    fingerprint: KeyFingerprint,
    acceptor: TlsAcceptor,
    connector: TlsConnector,
}

impl TlsEnds {
    fn derive(secret: &str, salt: &Salt) -> io::Result<Self> {
        let mut seed = [0; 32];
        let argon2 = Params::new(MEMORY_KIB, PASSES, 1, Some(seed.len()))
            .map(|costs| Argon2::new(Algorithm::Argon2id, Version::V0x13, costs));
        let derived = argon2.and_then(|argon2| argon2.hash_password_into(secret.as_bytes(), salt, &mut seed));
        // Small allocations would otherwise settle in Argon2's memory, and keep it resident.
        heap::trim();
        derived.map_err(|error| io::Error::other(error.to_string()))?;
        Self::with_key(&seed).map_err(io::Error::other)
    }

    fn with_key(seed: &[u8; 32]) -> Result<Self, Error> {
        let key = any_eddsa_type(&[&PKCS8_HEAD[..], seed].concat().into())?;
        let public = CertificateDer::from(key.public_key().ok_or(Error::NoCertificatesPresented)?.to_vec());
        let digest = Sha256::digest(&public);
        let fingerprint = std::array::from_fn(|at| digest[at]);
        #[allow(deprecated, reason = "the provider that rustls prefers is a large build of C")]
        let mut provider = rustls::crypto::ring::default_provider();
        // Every message crosses between nodes, and this is the fastest of TLS 1.3's suites.
        provider.cipher_suites.sort_by_key(|suite| suite.suite() != rustls::CipherSuite::TLS13_AES_128_GCM_SHA256);
        let provider = Arc::new(provider);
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
        Ok(Self { fingerprint, acceptor: Arc::new(server).into(), connector: Arc::new(client).into() })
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
