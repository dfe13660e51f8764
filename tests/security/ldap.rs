//! Logins at a real directory.

use std::fs;
use std::net::SocketAddr;

use anyhow::{Result, ensure};
use futures::future::try_join_all;

use crate::api::Api;
use crate::pki::{Authority, request};
use crate::programs::{Program, command, free_address};
use crate::rig::{admits, admits_from, metric, start};
use crate::support::*;

const PEOPLE: &str = "ou=people,dc=shop";

/// It takes an empty password for an anonymous bind, as Active Directory does.
const SLAPD_CONF: &str = "include /etc/ldap/schema/core.schema
include /etc/ldap/schema/cosine.schema
include /etc/ldap/schema/inetorgperson.schema
modulepath /usr/lib/ldap
moduleload back_mdb
allow bind_anon_dn
TLSCertificateFile certificate.pem
TLSCertificateKeyFile key.pem
database mdb
suffix dc=shop
directory .
";

fn entries() -> String {
    let unit =
        |name: &str, parent: &str| format!("dn: ou={name},{parent}\nobjectClass: organizationalUnit\nou: {name}\n");
    let person = |place: &str, name: &str, mail: &str| {
        format!(
            "dn: {place},{PEOPLE}\nobjectClass: inetOrgPerson\ncn: {name}\nsn: {name}\nmail: {mail}@example.com\n\
             userPassword: right\n"
        )
    };
    let group = |name: &str, member: &str| {
        format!("dn: cn={name},ou=groups,dc=shop\nobjectClass: groupOfNames\ncn: {name}\nmember: {member}\n")
    };
    [
        "dn: dc=shop\nobjectClass: dcObject\nobjectClass: organization\no: shop\ndc: shop\n".into(),
        unit("people", "dc=shop"),
        unit("groups", "dc=shop"),
        unit("former", PEOPLE),
        person("cn=alice", "alice", "alice"),
        person("cn=bob", "bob", "bob"),
        person("cn=reader", "reader", "shared"),
        person("cn=Doe\\, Jo (ops)", "Doe, Jo (ops)", "jo"),
        person("cn=carol,ou=former", "carol", "shared"),
        group("admins", "cn=on-call,ou=groups,dc=shop"),
        group("on-call", &format!("cn=alice,{PEOPLE}")),
        group("vhost-/", &format!("cn=alice,{PEOPLE}\nmember: cn=bob,{PEOPLE}")),
        group("vhost-payroll", &format!("cn=alice,{PEOPLE}")),
    ]
    .join("\n")
}

struct Slapd {
    program: Program,
    plain: SocketAddr,
    secure: SocketAddr,
}

impl Slapd {
    async fn start() -> Result<Self> {
        let (directory, authority) = (tempfile::tempdir()?, Authority::new("Shop CA"));
        let identity = authority.issue(request("directory"));
        for (name, text) in [
            ("slapd.conf", SLAPD_CONF.into()),
            ("entries.ldif", entries()),
            ("certificate.pem", identity.certificate.pem()),
            ("key.pem", identity.key.serialize_pem()),
            ("ca.pem", authority.pem()),
            ("other-ca.pem", Authority::new("Another CA").pem()),
        ] {
            fs::write(directory.path().join(name), text)?;
        }
        let loaded = command("slapadd", directory.path()).args(["-f", "slapd.conf", "-l", "entries.ldif"]).output()?;
        ensure!(loaded.status.success(), "{loaded:?}");
        let (plain, secure) = (free_address()?, free_address()?);
        let arguments = ["-d", "none", "-f", "slapd.conf", "-h", &format!("ldap://{plain} ldaps://{secure}")];
        Ok(Self { program: Program::start(directory, "slapd", &arguments, secure).await?, plain, secure })
    }

    async fn broker(&self, more: &[(&str, &str)]) -> Result<(Process, Api)> {
        let settings = vec![
            ("auth_backends", "ldap,internal".into()),
            ("ldap_servers", "127.0.0.1".into()),
            ("ldap_port", self.plain.port().to_string()),
            ("ldap_user_dn_pattern", format!("cn=${{username}},{PEOPLE}")),
        ];
        start(&settings, more).await
    }
}

#[tokio::test]
#[ignore = "needs slapd"]
async fn a_name_in_a_pattern_stays_text_and_an_empty_password_is_refused() -> TestResult {
    let slapd = Slapd::start().await?;
    let (broker, _) = slapd.broker(&[]).await?;
    for (name, password, is_right) in [
        ("alice", "right", true),
        ("Doe, Jo (ops)", "right", true),
        ("guest", "guest", true),
        ("alice", "wrong", false),
        ("alice", "", false),
        ("", "", false),
        ("carol,ou=former", "right", false),
        ("al\\69ce", "right", false),
    ] {
        assert_eq!(admits(&broker, name, password).await?, is_right, "{name:?} {password:?}");
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs slapd"]
async fn a_search_must_find_exactly_the_name() -> TestResult {
    let slapd = Slapd::start().await?;
    let reader = format!("cn=reader,{PEOPLE}");
    let by_mail = [
        ("ldap_user_dn_pattern", "${username}@example.com"),
        ("ldap_lookup_attribute", "mail"),
        ("ldap_lookup_base", PEOPLE),
        ("ldap_lookup_bind", &reader),
        ("ldap_lookup_pass", "right"),
    ];
    let (broker, _) = slapd.broker(&by_mail).await?;
    for (name, password, is_right) in [
        ("jo", "right", true),
        ("jo", "wrong", false),
        ("jo", "", false),
        ("j*", "right", false),
        ("x)(cn=alice", "right", false),
        ("shared", "right", false),
    ] {
        assert_eq!(admits(&broker, name, password).await?, is_right, "{name:?} {password:?}");
    }
    let (broker, _) = slapd.broker(&[&by_mail[..], &[("ldap_lookup_pass", "hunter2")]].concat()).await?;
    assert!(!admits(&broker, "jo", "right").await?);
    broker.logged("refuses the broker's own bind").await?;
    assert!(!broker.log().contains("hunter2"));
    Ok(())
}

#[tokio::test]
#[ignore = "needs slapd"]
async fn groups_give_tags_and_virtual_hosts_and_a_query_the_resources() -> TestResult {
    let slapd = Slapd::start().await?;
    let tags = r#"[{administrator, {in_group_nested, "cn=admins,ou=groups,dc=shop"}}, {management, {constant, true}}]"#;
    let resources = r#"{for, [{permission, configure, {match, {string, "${name}"}, {string, "^${username}-"}}},
                              {permission, write, {constant, true}}, {permission, read, {constant, true}}]}"#;
    let (_broker, api) = slapd
        .broker(&[
            ("ldap_tags", tags),
            ("ldap_group_base", "ou=groups,dc=shop"),
            ("ldap_vhost_query", "cn=vhost-${vhost},ou=groups,dc=shop"),
            ("ldap_resource_query", resources),
        ])
        .await?;
    api.put("vhosts/payroll", NONE).await?;
    let [alice, bob] = ["alice", "bob"].map(|name| api.with_login(name, "right"));
    assert_eq!(alice.get("whoami").await?["tags"], json!(["administrator", "management"]));
    assert_eq!(bob.get("whoami").await?["tags"], json!(["management"]));
    assert_eq!(bob.column("vhosts", "name").await?, json!(["/"]));
    Client::connect(&alice.amqp_url("payroll")).await?;
    assert_refused(Client::connect(&bob.amqp_url("payroll")).await, 530, "payroll");
    let client = bob.connect().await?;
    client.declare("bob-1", Default::default(), NONE).await?;
    client.put("bob-1", "a").await?;
    assert_refused(client.declare("alice-1", Default::default(), NONE).await, 403, "configure");
    Ok(())
}

#[tokio::test]
#[ignore = "needs slapd"]
async fn both_kinds_of_tls_check_the_directorys_certificate() -> TestResult {
    let slapd = Slapd::start().await?;
    for (encryption, address) in [("tls", slapd.secure), ("starttls", slapd.plain)] {
        for (authority, is_trusted) in [("ca.pem", true), ("other-ca.pem", false)] {
            let tls = format!("ca={}", slapd.program.directory.path().join(authority).display());
            let port = address.port().to_string();
            let settings = [("ldap_encryption", encryption), ("ldap_port", &port), ("ldap_tls", &tls)];
            let (broker, _) = slapd.broker(&settings).await?;
            assert_eq!(admits(&broker, "alice", "right").await?, is_trusted, "{encryption}: {}", broker.log());
            if !is_trusted {
                broker.logged("UnknownIssuer").await?;
            }
        }
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs slapd"]
async fn the_next_server_is_tried_and_with_none_left_only_the_brokers_own_users_log_in() -> TestResult {
    let slapd = Slapd::start().await?;
    let (broker, api) =
        slapd.broker(&[("ldap_servers", "::1,127.0.0.1"), ("auth_backends", "ldap+internal,internal")]).await?;
    assert!(!admits(&broker, "alice", "right").await?);
    api.add_user("alice", "", ["", "", ""]).await?;
    assert!(admits(&broker, "alice", "right").await?);
    drop(slapd);
    assert!(!admits(&broker, "alice", "right").await?);
    assert!(admits(&broker, "guest", "guest").await?);
    broker.logged("cannot connect").await.map(drop)
}

#[cfg(target_os = "linux")]
#[tokio::test]
#[ignore = "needs slapd"]
async fn a_server_that_hangs_is_passed_over_and_then_left_alone() -> TestResult {
    let slapd = Slapd::start().await?;
    let silent = std::net::TcpListener::bind(("127.0.0.2", slapd.plain.port()))?;
    let (broker, _) = slapd.broker(&[("ldap_servers", "127.0.0.2,127.0.0.1"), ("auth_timeout", "10s")]).await?;
    for _ in 0..3 {
        assert!(admits(&broker, "alice", "right").await?);
    }
    silent.set_nonblocking(true)?;
    assert_eq!(silent.incoming().map_while(Result::ok).count(), 1);
    Ok(())
}

#[tokio::test]
async fn a_directory_that_hangs_is_asked_after_the_brokers_own_users() -> TestResult {
    let silent = std::net::TcpListener::bind("127.0.0.1:0")?;
    let settings = vec![
        ("auth_backends", "ldap,internal".into()),
        ("ldap_servers", "127.0.0.1".into()),
        ("ldap_port", silent.local_addr()?.port().to_string()),
    ];
    let (broker, _) = start(&settings, &[("auth_timeout", "300ms")]).await?;
    for _ in 0..3 {
        assert!(admits(&broker, "guest", "guest").await?);
    }
    silent.set_nonblocking(true)?;
    assert!(silent.incoming().map_while(Result::ok).count() <= 1);
    Ok(())
}

#[tokio::test]
#[ignore = "needs slapd"]
async fn another_spelling_of_a_name_does_not_pass_for_another_user() -> TestResult {
    let slapd = Slapd::start().await?;
    let (broker, api) = slapd.broker(&[("proxy_protocol", "true"), ("loopback_users", "ALICE")]).await?;
    for name in ["alice", "Alice ", "\u{ff41}lice"] {
        assert!(admits_from(&broker, "127.0.0.1", name, "right").await?, "{name}");
        assert!(!admits_from(&broker, "203.0.113.9", name, "right").await?, "{name}");
    }
    let spellings = Vec::from_iter((1..60).map(|count| format!("b{}ob", "\u{ad}".repeat(count))));
    try_join_all(spellings.iter().map(|name| admits_from(&broker, "203.0.113.9", name, "wrong"))).await?;
    assert!(metric(&api, "leveret_auth_attempts_throttled_total").await? > 0);
    Ok(())
}
