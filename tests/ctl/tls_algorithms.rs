//! The types of key and signature that TLS takes, and what it says of the others.
//!
//! These run `openssl`, since rcgen and rustls cannot make or use what the broker does not support.

use std::process::Command;

use crate::support::{Process, TestResult};
use crate::tls::Files;
use crate::tool::Run;

const P256: &str = "ec -pkeyopt ec_paramgen_curve:P-256";
const P384: &str = "ec -pkeyopt ec_paramgen_curve:P-384";
const P521: &str = "ec -pkeyopt ec_paramgen_curve:P-521";
const SELF_SIGN: &str =
    "req -x509 -key tls_key -subj /CN=broker -addext subjectAltName=IP:127.0.0.1 -out tls_certificate";
const NEW_CLIENT: &str = "req -x509 -nodes -subj /CN=guest -keyout client.key -out client.pem";
const AS_CLIENT: &str = "-CA tls_client_ca -CAkey ca.key -addext basicConstraints=CA:FALSE";

/// Runs among the broker's files, each of which has the name of its setting.
fn openssl(files: &Files, line: &str) -> Run {
    Run::of(Command::new("openssl").current_dir(files.path("")), line, "")
}

fn broker_with_key(algorithm: &str) -> anyhow::Result<Files> {
    let files = Files::new()?;
    openssl(&files, &format!("genpkey -out tls_key -algorithm {algorithm}")).ok();
    openssl(&files, SELF_SIGN).ok();
    Ok(files)
}

fn rewrite_key(files: &Files, command: &str) -> TestResult {
    openssl(files, &format!("{command} -in tls_key -out rewritten")).ok();
    Ok(std::fs::rename(files.path("rewritten"), files.path("tls_key"))?)
}

fn client_authority(files: &Files, key: &str) {
    openssl(files, &format!("req -x509 -nodes -subj /CN=Clients -keyout ca.key -out tls_client_ca -newkey {key}")).ok();
}

/// Succeeds only if the broker proves that it has the key of its certificate.
async fn handshake(files: &Files, broker: &Process, options: &str) -> anyhow::Result<Run> {
    let address = broker.listener("AMQPS").await?;
    Ok(openssl(files, &format!("s_client -connect {address} -CAfile tls_certificate -verify_return_error {options}")))
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the openssl program"]
async fn each_supported_key_serves_both_versions_in_each_of_its_forms() -> TestResult {
    let sec1_or_pkcs1 = "pkey -traditional";
    let without_public_key = "ec -no_public";
    let pkcs8 = "pkcs8 -topk8 -nocrypt";
    for (algorithm, rewrites) in [
        ("rsa", &[][..]),
        ("rsa", &[sec1_or_pkcs1]),
        ("ed25519", &[]),
        (P384, &[sec1_or_pkcs1]),
        (P384, &[without_public_key]),
        (P256, &[without_public_key, pkcs8]),
        (P256, &["ec -conv_form compressed"]),
    ] {
        let files = broker_with_key(algorithm)?;
        for command in rewrites {
            rewrite_key(&files, command)?;
        }
        let broker = files.start(&[]).await?;
        for version in ["-tls1_2", "-tls1_3"] {
            handshake(&files, &broker, version).await?.ok();
        }
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the openssl program"]
async fn an_rsa_pss_key_serves_tls_1_3_with_the_hash_that_it_is_tied_to() -> TestResult {
    let tied = "rsa-pss -pkeyopt rsa_pss_keygen_md:sha384 -pkeyopt rsa_pss_keygen_mgf1_md:sha384";
    for (algorithm, hash) in [("rsa-pss", "SHA256"), (tied, "SHA384")] {
        let files = broker_with_key(algorithm)?;
        let broker = files.start(&[]).await?;
        broker.logged("serves only clients of TLS 1.3").await?;
        let session = handshake(&files, &broker, "-tls1_3").await?.ok();
        assert!(session.contains(&format!("Peer signing digest: {hash}")), "{session}");
        assert_ne!(handshake(&files, &broker, "-tls1_2").await?.code, 0);
        broker.logged("accepts no signature that tls_key can make").await?;
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the openssl program"]
async fn an_unsupported_key_is_refused_by_its_type_size_or_curve() -> TestResult {
    for (algorithm, cause) in [
        (P521, "its type is ECDSA on P-521, which is not supported"),
        ("ec -pkeyopt ec_paramgen_curve:P-256 -pkeyopt ec_param_enc:explicit", "ECDSA without a named curve"),
        ("ed448", "its type is Ed448"),
        ("rsa -pkeyopt rsa_keygen_bits:1024", "an RSA key of 1024 bits"),
        ("rsa -pkeyopt rsa_keygen_bits:2056", "an RSA key of 2056 bits"),
        ("rsa -pkeyopt rsa_keygen_pubexp:3", "its public exponent is 3"),
        ("rsa -pkeyopt rsa_keygen_primes:3", "more than two primes"),
        ("rsa-pss -pkeyopt rsa_pss_keygen_md:sha224", "RSA-PSS parameters must name SHA-256"),
    ] {
        broker_with_key(algorithm)?.assert_refused("tls_key", cause);
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the openssl program"]
async fn another_certificates_key_is_refused_whatever_its_type() -> TestResult {
    for (certified, other) in [("rsa", "rsa"), ("rsa-pss", "rsa-pss"), ("ed25519", "ed25519"), (P256, P384)] {
        let files = broker_with_key(certified)?;
        openssl(&files, &format!("genpkey -out tls_key -algorithm {other}")).ok();
        files.assert_refused("tls_key", "not the key of the first certificate");
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the openssl program"]
async fn a_fault_of_the_certificate_is_not_blamed_on_the_key() -> TestResult {
    let files = broker_with_key(P256)?;
    rewrite_key(&files, "ec -conv_form compressed")?;
    openssl(&files, SELF_SIGN).ok();
    files.assert_refused("tls_certificate", "compressed point");
    std::fs::write(files.path("tls_certificate"), include_str!("version-1.pem"))?;
    files.assert_refused("tls_certificate", "X.509 version 1");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the openssl program"]
async fn a_refused_client_certificate_is_logged_with_the_cause() -> TestResult {
    for (authority, client, cause) in [
        (P256, format!("{AS_CLIENT} -newkey {P256} -sha512"), "it is signed with ecdsa-with-SHA512"),
        (P521, format!("{AS_CLIENT} -newkey {P256}"), "from a key of type ECDSA on P-521 is not supported"),
        ("rsa:1024", format!("{AS_CLIENT} -newkey {P256}"), "an RSA key outside 2048 to 8192 bits"),
        (P256, format!("{AS_CLIENT} -newkey {P521}"), "a client keeps back a certificate whose key is not"),
        (P256, format!("{} -newkey {P256}", AS_CLIENT.replace("FALSE", "TRUE")), "it is an authority's"),
    ] {
        let files = broker_with_key(P256)?;
        client_authority(&files, authority);
        openssl(&files, &format!("{NEW_CLIENT} {client}")).ok();
        let broker = files.start(&[("tls_require_client_certificate", "true")]).await?;
        handshake(&files, &broker, "-cert client.pem -key client.key -ign_eof").await?;
        assert!(broker.logged("TLS handshake failed").await?.contains(cause), "{}", broker.log());
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the openssl program"]
async fn an_authority_that_can_vouch_for_no_client_is_warned_of() -> TestResult {
    let files = Files::new()?;
    client_authority(&files, P521);
    let warning = files.start(&[]).await?.logged("its certificates will be refused").await?;
    assert!(warning.contains("CN=Clients") && warning.contains("ECDSA on P-521"), "{warning}");
    Ok(())
}
