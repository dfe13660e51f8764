//! An OpenID provider with discovery and a key set, and its tokens.

use std::process::Command;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::Result;
use axum::routing::get;
use axum::{Json, Router};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine as _};
use ring::rand::SystemRandom;
use ring::signature::{
    ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, Ed25519KeyPair, KeyPair, RSA_PKCS1_SHA256, RsaKeyPair,
    RsaPublicKeyComponents,
};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use serde_json::Value;

use crate::support::{json, merged};

/// Seconds since 1970.
pub fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs()
}

static RSA_KEY: LazyLock<RsaKeyPair> = LazyLock::new(|| {
    let pem = Command::new("openssl").args(["genpkey", "-algorithm", "RSA"]).output().unwrap().stdout;
    RsaKeyPair::from_pkcs8(PrivateKeyDer::from_pem_slice(&pem).unwrap().secret_der()).unwrap()
});

pub enum Key {
    /// There is only one, since it is slow to make.
    Rsa,
    Ecdsa(EcdsaKeyPair),
    Edwards(Ed25519KeyPair),
    Secret(Vec<u8>),
}

impl Key {
    pub fn ecdsa() -> Self {
        let (algorithm, random) = (&ECDSA_P256_SHA256_FIXED_SIGNING, &SystemRandom::new());
        let document = EcdsaKeyPair::generate_pkcs8(algorithm, random).unwrap();
        Self::Ecdsa(EcdsaKeyPair::from_pkcs8(algorithm, document.as_ref(), random).unwrap())
    }

    pub fn edwards() -> Self {
        Self::Edwards(Ed25519KeyPair::from_seed_unchecked(&[7; 32]).unwrap())
    }

    pub fn jwk(&self, id: &str) -> Value {
        let fields = match self {
            Self::Rsa => {
                let RsaPublicKeyComponents::<Vec<u8>> { n, e } = RSA_KEY.public().into();
                json!({ "kty": "RSA", "n": BASE64.encode(n), "e": BASE64.encode(e) })
            }
            Self::Ecdsa(key) => {
                let (x, y) = key.public_key().as_ref()[1..].split_at(32);
                json!({ "kty": "EC", "crv": "P-256", "x": BASE64.encode(x), "y": BASE64.encode(y) })
            }
            Self::Edwards(key) => json!({ "kty": "OKP", "crv": "Ed25519", "x": BASE64.encode(key.public_key()) }),
            Self::Secret(secret) => json!({ "kty": "oct", "k": BASE64.encode(secret) }),
        };
        merged(fields, json!({ "kid": id, "use": "sig" }))
    }

    /// `header` goes over the algorithm of the key.
    pub fn sign(&self, header: Value, claims: &Value) -> String {
        let algorithm = match self {
            Self::Rsa => "RS256",
            Self::Ecdsa(_) => "ES256",
            Self::Edwards(_) => "EdDSA",
            Self::Secret(_) => "HS256",
        };
        let header = merged(json!({ "alg": algorithm, "typ": "JWT" }), header);
        let signed = format!("{}.{}", BASE64.encode(header.to_string()), BASE64.encode(claims.to_string()));
        let (bytes, random) = (signed.as_bytes(), &SystemRandom::new());
        let signature = match self {
            Self::Rsa => {
                let mut signature = vec![0; RSA_KEY.public().modulus_len()];
                RSA_KEY.sign(&RSA_PKCS1_SHA256, random, bytes, &mut signature).unwrap();
                signature
            }
            Self::Ecdsa(key) => key.sign(random, bytes).unwrap().as_ref().into(),
            Self::Edwards(key) => key.sign(bytes).as_ref().into(),
            Self::Secret(secret) => {
                ring::hmac::sign(&ring::hmac::Key::new(ring::hmac::HMAC_SHA256, secret), bytes).as_ref().into()
            }
        };
        format!("{signed}.{}", BASE64.encode(signature))
    }
}

#[derive(Default)]
struct KeySet {
    keys: Vec<Value>,
    fetches: usize,
}

pub struct Provider {
    pub issuer: String,
    /// Its id is `first`.
    pub key: Key,
    set: Arc<Mutex<KeySet>>,
}

impl Provider {
    pub async fn start(key: Key) -> Result<Self> {
        let set = Arc::new(Mutex::new(KeySet { keys: vec![key.jwk("first")], fetches: 0 }));
        let served = set.clone();
        let keys = async move || {
            let mut set = served.lock().unwrap();
            set.fetches += 1;
            Json(json!({ "keys": set.keys }))
        };
        let routes = |url: &str| {
            let document = Json(json!({ "issuer": url, "jwks_uri": format!("{url}/keys") }));
            Router::new().route("/keys", get(keys)).route("/.well-known/openid-configuration", get(document))
        };
        Ok(Self { issuer: super::serve(routes).await?, key, set })
    }

    /// For a broker that takes its tokens for the audience `shop`, and the passwords of its own users.
    pub fn settings(&self) -> Vec<(&'static str, String)> {
        vec![
            ("auth_backends", "oauth2,internal".into()),
            ("oauth_resource_server_id", "shop".into()),
            ("oauth_issuer", self.issuer.clone()),
        ]
    }

    pub fn publish(&self, keys: Vec<Value>) {
        self.set.lock().unwrap().keys = keys;
    }

    pub fn fetches(&self) -> usize {
        self.set.lock().unwrap().fetches
    }

    /// Those of alice, who may do everything for an hour, with `changes`. A null removes a claim.
    pub fn claims(&self, changes: Value) -> Value {
        let scope = "shop.configure:*/* shop.write:*/*/* shop.read:*/*/*";
        let usual = json!({ "iss": self.issuer, "aud": "shop", "sub": "alice", "exp": now() + 3600, "scope": scope });
        let mut claims = merged(usual, changes);
        claims.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        claims
    }

    pub fn token(&self, changes: Value) -> String {
        self.key.sign(json!({ "kid": "first" }), &self.claims(changes))
    }
}
