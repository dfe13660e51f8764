//! Where the broker listens, and which certificates it takes.

use std::fs;
use std::path::Path;

use anyhow::Result;
use rcgen::SerialNumber;
use rustls::version::TLS13;

use crate::pki::{Authority, Identity, request, tunnel};
use crate::support::*;

#[cfg(target_os = "linux")]
#[tokio::test]
async fn each_listener_can_have_an_address_of_its_own() -> TestResult {
    use tokio::net::TcpStream;

    let broker = Process::start(&[
        ("amqp_bind", "127.0.0.2"),
        ("http_bind", "127.0.0.3"),
        ("prometheus_port", "0"),
        ("prometheus_bind", "127.0.0.4"),
        ("cluster_bind", "127.0.0.5"),
        ("cluster_secret", "a secret of some length"),
    ])
    .await?;
    for (protocol, host) in [("AMQP", 2), ("HTTP", 3), ("Prometheus", 4), ("the cluster", 5)] {
        let address = broker.listener(protocol).await?;
        assert_eq!(address.ip().to_string(), format!("127.0.0.{host}"));
        TcpStream::connect(address).await?;
        assert!(TcpStream::connect(("127.0.0.6", address.port())).await.is_err());
    }
    Ok(())
}

fn numbered(authority: &Authority, serial: u64) -> Identity {
    let mut request = request("orders");
    request.serial_number = Some(SerialNumber::from(serial));
    authority.issue(request)
}

fn replace(file: &Path, text: &str) -> TestResult {
    fs::write(file.with_extension("new"), text)?;
    Ok(fs::rename(file.with_extension("new"), file)?)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_revoked_certificate_is_refused_and_a_new_list_ends_its_connections() -> TestResult {
    let (directory, authority) = (tempfile::tempdir()?, Authority::new("Shop CA"));
    let own = authority.issue(request("broker"));
    let [pem, ca, list] = ["broker.pem", "ca.pem", "list.pem"].map(|name| directory.path().join(name));
    fs::write(&pem, own.certificate.pem() + &own.key.serialize_pem())?;
    fs::write(&ca, authority.pem())?;
    fs::write(&list, authority.revoke(&[1]))?;
    let broker = Process::start(&[
        ("tls_certificate", pem.to_str().unwrap()),
        ("tls_key", pem.to_str().unwrap()),
        ("tls_client_ca", ca.to_str().unwrap()),
        ("tls_client_crl", list.to_str().unwrap()),
        ("amqps_port", "0"),
        ("https_port", "none"),
    ])
    .await?;
    let connect =
        async |client| -> Result<Wire> { Wire::open(&tunnel(client, broker.listener("AMQPS").await?).await?).await };
    let [revoked, stolen, kept] = [1, 2, 3].map(|serial| authority.client(&TLS13, Some(&numbered(&authority, serial))));
    assert!(connect(&revoked).await.is_err());
    let (mut thief, mut rightful) = (connect(&stolen).await?, connect(&kept).await?);

    // The older list stays in the file.
    replace(&list, &(authority.revoke(&[1]) + &authority.revoke(&[1, 2])))?;
    thief.hung_up().await?;
    for reason in ["is refused: it has been revoked", "the client's certificate has been revoked"] {
        let is_recorded = |line: &str| line.contains("use a certificate") && line.contains(reason);
        eventually(true, async || Ok(broker.log().lines().any(is_recorded))).await?;
    }
    // This client would resume its session, if the broker let it.
    assert!(connect(&stolen).await.is_err());
    rightful.call(&crate::method!(1, Basic basic::Qos {})).await?;

    replace(&list, "")?;
    broker.logged("holds no revocation list").await?;
    assert!(connect(&stolen).await.is_err());
    connect(&kept).await.map(drop)
}
