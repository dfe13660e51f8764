//! AMQP and HTTP over TLS.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use rcgen::{DnType, SanType, SerialNumber};
use rustix::process::Signal;
use rustls::version::{TLS12, TLS13};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::pki::{Authority, Identity, request, tunnel};
use crate::support::{Client, NONE, Process, TestResult, Wire, json, leveret, persistent, within};
use crate::tool::{Ctl, Run, leveretctl};

/// An authority, and the files of a broker that it has certified.
pub struct Files {
    pub authority: Authority,
    directory: TempDir,
}

impl Files {
    pub fn new() -> Result<Self> {
        let files = Self { authority: Authority::new("First CA"), directory: tempfile::tempdir()? };
        files.write(&files.authority.issue(request("broker")))?;
        Ok(files)
    }

    pub fn path(&self, setting: &str) -> PathBuf {
        self.directory.path().join(setting)
    }

    fn write(&self, broker: &Identity) -> TestResult {
        fs::write(self.path("tls_certificate"), broker.certificate.pem())?;
        fs::write(self.path("tls_key"), broker.key.serialize_pem())?;
        Ok(fs::write(self.path("tls_client_ca"), self.authority.pem())?)
    }

    fn settings(&self) -> [(&'static str, String); 3] {
        ["tls_certificate", "tls_key", "tls_client_ca"].map(|name| (name, self.path(name).display().to_string()))
    }

    pub async fn start(&self, more: &[(&str, &str)]) -> Result<Process> {
        let files = self.settings();
        let files = files.iter().map(|(name, path)| (*name, path.as_str()));
        let settings: Vec<_> =
            files.chain([("amqps_port", "0"), ("https_port", "0")]).chain(more.iter().copied()).collect();
        let broker = Process::start(&settings).await?;
        broker.listener("HTTPS").await?;
        Ok(broker)
    }

    /// Checks that the broker refuses to start, with one line that names the setting and the cause.
    #[track_caller]
    pub fn assert_refused(&self, setting: &str, cause: &str) {
        let mut broker = leveret();
        broker.envs(self.settings().map(|(name, path)| (format!("LEVERET_{}", name.to_uppercase()), path)));
        let run = Run::of(&mut broker, "--memory", "");
        assert!(run.err.starts_with(&format!("leveret: {setting} ")) && run.err.lines().count() == 1, "{run:?}");
        run.fails(1, cause);
    }

    async fn url(&self, broker: &Process, identity: Option<&Identity>) -> Result<String> {
        tunnel(&self.authority.client(&TLS13, identity), broker.listener("AMQPS").await?).await
    }

    pub async fn connect(&self, broker: &Process, identity: Option<&Identity>) -> Result<Client> {
        Client::connect(&self.url(broker, identity).await?).await
    }

    /// Logs in by certificate, with a response that claims to be someone else.
    async fn external(&self, broker: &Process, identity: &Identity) -> Result<Wire> {
        let mut wire = Wire::connect(&self.url(broker, Some(identity)).await?).await?;
        wire.log_in("EXTERNAL", b"guest").await?;
        Ok(wire)
    }

    async fn https(&self, broker: &Process, line: &str) -> Result<Run> {
        let mut tool = leveretctl();
        tool.env("LEVERETCTL_URL", format!("https://{}", broker.listener("HTTPS").await?));
        Ok(Run::of(tool.env("LEVERETCTL_CA_FILE", self.path("tls_client_ca")), line, ""))
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn small_and_large_messages_pass_whole_over_both_versions() -> TestResult {
    let files = Files::new()?;
    let broker = files.start(&[]).await?;
    let mut body = vec![0; 6 << 20];
    fastrand::Rng::with_seed(1).fill(&mut body);
    for (version, name) in [(&TLS12, "tlsv1.2"), (&TLS13, "tlsv1.3")] {
        let url = tunnel(&files.authority.client(version, None), broker.listener("AMQPS").await?).await?;
        let client = Client::connect(&url).await?;
        let queue = client.queue(NONE).await?;
        client.publish("", &queue, &body, persistent()).await?;
        assert!(client.get(&queue).await?.data == body);
        client.fill(&queue, 0..500, persistent()).await?;
        assert_eq!(client.numbers(&queue, 500, NONE).await?, Vec::from_iter(0..500));
        assert!(broker.script("list_connections ssl ssl_protocol ssl_cipher").contains(&format!("true\t{name}\tTLS_")));
    }
    broker.script("stop_app\nstart_app");
    files.connect(&broker, None).await?;
    assert!(broker.script("status").contains("protocol: amqp/ssl"));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn leveretctl_speaks_https_only_to_a_broker_that_it_trusts() -> TestResult {
    let files = Files::new()?;
    let broker = files.start(&[("tls_require_client_certificate", "true")]).await?;
    assert_eq!(files.https(&broker, "-s list_vhosts").await?.ok(), "/\n");
    let by_another_name = format!("--url https://localhost:{} list_vhosts", broker.listener("HTTPS").await?.port());
    files.https(&broker, &by_another_name).await?.fails(69, "not valid for name");
    fs::write(files.path("tls_client_ca"), Authority::new("Another CA").pem())?;
    files.https(&broker, "list_vhosts").await?.fails(69, "UnknownIssuer");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_certificate_logs_in_the_user_that_it_names_and_no_other() -> TestResult {
    let files = Files::new()?;
    let mut orders = request("orders");
    orders.subject_alt_names.extend([
        SanType::DnsName("orders.example.com".try_into()?),
        SanType::Rfc822Name("orders@example.com".try_into()?),
        SanType::URI("spiffe://shop/orders".try_into()?),
    ]);
    let orders = files.authority.issue(orders);
    let stranger = files.authority.issue(request("stranger"));
    for (from, user, why) in [
        ("distinguished_name", "CN=orders,O=Shop", "CN=stranger,O=Shop"),
        ("common_name", "orders", "no user has the certificate's name"),
        ("dns", "orders.example.com", "lacks the name"),
        ("email", "orders@example.com", "lacks the name"),
        ("uri", "spiffe://shop/orders", "lacks the name"),
    ] {
        let broker = files.start(&[("tls_login_from", from)]).await?;
        broker.script(&format!("add_user {user} ``\nset_permissions {user} .* .* .*"));
        let _client = Client::connect(&(files.url(&broker, Some(&orders)).await? + "?auth_mechanism=external")).await?;
        let listed = broker.script("list_connections user auth_mechanism peer_cert_subject peer_cert_issuer");
        assert_eq!(listed, format!("{user}\tEXTERNAL\tCN=orders,O=Shop\tCN=First CA,O=Shop\n"));

        files.external(&broker, &stranger).await?.closed(403, "EXTERNAL").await?;
        assert!(broker.logged("login refused").await?.contains(why), "{}", broker.log());
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_certificate_logs_in_the_user_that_it_does_on_rabbitmq() -> TestResult {
    let mut files = Files::new()?;
    files.authority = Authority::new("Büro");
    files.write(&files.authority.issue(request("broker")))?;
    let mut client = request("Users");
    client.distinguished_name.push(DnType::CustomDnType(vec![2, 5, 4, 97]), "VATDE-1");
    // The second common name is given by its OID, since rcgen keeps one attribute of each type.
    client.distinguished_name.push(DnType::CustomDnType(vec![2, 5, 4, 3]), "Müller");
    let client = files.authority.issue(client);
    let subject = r"CN=M\C3\BCller,2.5.4.97=VATDE-1,CN=Users,O=Shop";
    for (from, user) in [("distinguished_name", subject), ("common_name", "Users,Müller")] {
        let broker = files.start(&[("tls_login_from", from)]).await?;
        broker.script(&format!("add_user {user} ``\nset_permissions {user} .* .* .*"));
        let _client = Client::connect(&(files.url(&broker, Some(&client)).await? + "?auth_mechanism=external")).await?;
        assert_eq!(
            broker.json("list_connections user peer_cert_subject peer_cert_issuer"),
            json!([{ "user": user, "peer_cert_subject": subject, "peer_cert_issuer": r"CN=B\C3\BCro,O=Shop" }])
        );
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_long_serial_number_stops_neither_the_broker_nor_a_login() -> TestResult {
    let files = Files::new()?;
    let mut long = request("guest");
    long.serial_number = Some(SerialNumber::from_slice(&[1; 22]));
    let identity = files.authority.issue(long);
    files.write(&identity)?;
    let broker = files.start(&[("tls_login_from", "common_name")]).await?;
    let _client = Client::connect(&(files.url(&broker, Some(&identity)).await? + "?auth_mechanism=external")).await?;
    assert_eq!(broker.script("list_connections user auth_mechanism"), "guest\tEXTERNAL\n");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn external_is_refused_to_a_client_without_a_certificate() -> TestResult {
    let files = Files::new()?;
    let broker = files.start(&[]).await?;
    for url in [broker.url(), files.url(&broker, None).await?] {
        assert!(!Wire::connect(&url).await?.greet().await?.mechanisms.to_string().contains("EXTERNAL"));
    }
    for url in [broker.url(), files.url(&broker, None).await?] {
        let mut wire = Wire::connect(&url).await?;
        wire.log_in("EXTERNAL", b"guest").await?;
        wire.hung_up().await?;
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_missing_expired_or_foreign_certificate_is_refused_and_logged() -> TestResult {
    let files = Files::new()?;
    let broker = files.start(&[("tls_require_client_certificate", "true")]).await?;
    let mut old = request("guest");
    old.not_after = rcgen::date_time_ymd(2001, 1, 1);
    let expired = files.authority.issue(old);
    let foreign = Authority::new("Another CA").issue(request("guest"));
    for (identity, why) in [(None, "no certificates"), (Some(&expired), "expired"), (Some(&foreign), "UnknownIssuer")] {
        assert!(files.connect(&broker, identity).await.is_err());
        broker.logged(why).await?;
    }
    files.connect(&broker, Some(&files.authority.issue(request("anyone")))).await.map(drop)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_that_speaks_no_tls_or_nothing_is_hung_up_on() -> TestResult {
    let files = Files::new()?;
    let broker = files.start(&[("handshake_timeout", "1s")]).await?;
    let mut sockets = Vec::new();
    for (protocol, greeting) in
        [("AMQPS", &b"AMQP\0\0\x09\x01"[..]), ("HTTPS", b"GET / HTTP/1.1\r\n\r\n"), ("AMQPS", b""), ("HTTPS", b"")]
    {
        let mut socket = TcpStream::connect(broker.listener(protocol).await?).await?;
        socket.write_all(greeting).await?;
        sockets.push(socket);
    }
    for mut socket in sockets {
        within("the broker to hang up", socket.read_to_end(&mut Vec::new())).await?.ok();
    }
    broker.logged("TLS handshake failed").await?;
    broker.logged("TLS handshake timed out").await.map(drop)
}

#[tokio::test(flavor = "multi_thread")]
async fn sighup_brings_new_certificates_and_drops_no_connection() -> TestResult {
    let mut files = Files::new()?;
    let broker = files.start(&[]).await?;
    let old_client = files.authority.issue(request("orders"));
    let client = files.connect(&broker, Some(&old_client)).await?;

    fs::write(files.path("tls_key"), old_client.key.serialize_pem())?;
    broker.signal(Signal::HUP)?;
    assert!(broker.logged("keeping the certificates in use").await?.contains("tls_key"));
    files.connect(&broker, None).await?;

    files.authority = Authority::new("Second CA");
    files.write(&files.authority.issue(request("broker")))?;
    assert!(files.connect(&broker, None).await.is_err());
    broker.signal(Signal::HUP)?;
    broker.logged("certificates reloaded").await?;
    files.connect(&broker, Some(&files.authority.issue(request("orders")))).await?;
    files.https(&broker, "ping").await?.ok();
    assert!(files.connect(&broker, Some(&old_client)).await.is_err());
    client.round_trip().await
}

#[tokio::test(flavor = "multi_thread")]
async fn sighup_leaves_a_broker_without_tls_running() -> TestResult {
    let broker = Process::start(&[]).await?;
    broker.signal(Signal::HUP)?;
    broker.logged("nothing to reload").await?;
    broker.client().await.map(drop)
}

#[tokio::test(flavor = "multi_thread")]
async fn the_health_check_fails_as_the_certificate_nears_its_end() -> TestResult {
    let files = Files::new()?;
    let mut until_2200 = request("broker");
    until_2200.not_after = rcgen::date_time_ymd(2200, 1, 1);
    files.write(&files.authority.issue(until_2200))?;
    let broker = files.start(&[]).await?;
    let address = broker.listener("HTTP").await?;
    for (within, status) in [("2/weeks", 200), ("200/years", 503), ("2/moons", 400), ("-1/days", 400)] {
        let request =
            reqwest::Client::new().get(format!("http://{address}/api/health/checks/certificate-expiration/{within}"));
        assert_eq!(request.basic_auth("guest", Some("guest")).send().await?.status(), status, "{within}");
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn plaintext_can_listen_apart_from_tls() -> TestResult {
    let files = Files::new()?;
    let broker = files.start(&[("plaintext_bind", "127.0.0.2")]).await?;
    for (protocol, address) in
        [("AMQP", "127.0.0.2"), ("HTTP", "127.0.0.2"), ("AMQPS", "127.0.0.1"), ("HTTPS", "127.0.0.1")]
    {
        assert_eq!(broker.listener(protocol).await?.ip().to_string(), address);
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn files_saved_on_windows_or_joined_into_one_are_read() -> TestResult {
    let files = Files::new()?;
    let saved =
        |name| fs::read_to_string(files.path(name)).map(|text| format!("\u{feff}{}", text.replace('\n', " \r\n")));
    let joined = saved("tls_key")? + &saved("tls_certificate")?;
    for name in ["tls_key", "tls_certificate"] {
        fs::write(files.path(name), &joined)?;
    }
    files.connect(&files.start(&[]).await?, None).await.map(drop)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bad_file_stops_the_start_with_its_setting_and_the_cause() -> TestResult {
    let other_key = rcgen::KeyPair::generate()?.serialize_pem();
    for (setting, contents, cause) in [
        ("tls_certificate", None, "No such file"),
        ("tls_certificate", Some(other_key.clone()), "holds no certificate"),
        ("tls_key", Some(other_key.clone()), "not the key of the first certificate"),
        ("tls_key", Some(other_key.replace("PRIVATE", "ENCRYPTED PRIVATE")), "is encrypted"),
        ("tls_key", Some(other_key[..100].into()), "not valid PEM"),
        ("tls_client_ca", Some(String::new()), "holds no certificate"),
    ] {
        let files = Files::new()?;
        match contents {
            Some(text) => fs::write(files.path(setting), text)?,
            None => fs::remove_file(files.path(setting))?,
        }
        files.assert_refused(setting, cause);
    }
    Run::of(leveret().env("LEVERET_TLS_KEY", "key.pem"), "--memory", "").fails(1, "both tls_certificate and tls_key");
    Ok(())
}

#[cfg(feature = "perf")]
#[tokio::test]
async fn a_load_of_many_records_arrives_whole_and_in_order() -> TestResult {
    let files = Files::new()?;
    let broker = files.start(&[]).await?;
    let url = format!("amqps://127.0.0.1:{}", broker.listener("AMQPS").await?.port());
    let load = || {
        let mut perf = std::process::Command::new(env!("CARGO_BIN_EXE_leveret-perf"));
        perf.args(["--url", &url]).args("--quiet --messages 3000 --size 1KiB --ack each --prefetch 500".split(' '));
        perf
    };
    let trusting = load().arg("--ca").arg(files.path("tls_client_ca")).output()?;
    assert!(trusting.status.success(), "{trusting:?}");
    assert_eq!(serde_json::from_slice::<serde_json::Value>(&trusting.stdout)?["received"], 3000);
    assert!(String::from_utf8(load().output()?.stderr)?.contains("TLS with 127.0.0.1"));
    Ok(())
}
