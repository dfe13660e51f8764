//! Certificates, and what is asked of clients' certificates.

use super::{Translated, Translator, is_on, refusal};
use crate::config::rabbitmq::entries::ConfEntry;

/// The family of keys with the TLS options of AMQP, MQTT and STOMP.
pub const SHARED_OPTIONS: &str = "ssl_options";

/// A listener with TLS that RabbitMQ would open.
pub struct TlsListener {
    /// What the names of its settings begin with.
    pub name: &'static str,
    /// The family of keys with its TLS options.
    pub options: &'static str,
    /// A key that opens it.
    pub cause: ConfEntry,
}

/// The files of a certificate and of its key.
#[derive(Clone, PartialEq, Eq)]
struct CertificateFiles([String; 2]);

impl Translator<'_> {
    /// `listeners` begins with those that take [`SHARED_OPTIONS`].
    pub(super) fn tls(&mut self, listeners: &[TlsListener]) -> Translated {
        if listeners.is_empty() {
            return Ok(());
        }
        for name in ["amqps", "https"] {
            if listeners.iter().all(|listener| listener.name != name) {
                self.derive(&format!("{name}_port"), "none")?;
            }
        }
        self.certificates(listeners)?;
        let mut authority_files = Vec::new();
        for listener in listeners {
            let authorities = self.option(listener, "cacertfile");
            self.client_certificates(listener, authorities.as_ref())?;
            authority_files.extend(authorities.map(|entry| entry.value));
            let versions = self.entries.take_family(&format!("{}.versions", listener.options));
            if !versions.is_empty() && versions.iter().all(|version| version.is(&["tlsv1.3"])) {
                self.derive("tls_min_version", "1.3")?;
            }
        }
        // Erlang completes the server's own chain from the authorities.
        self.derive("tls_intermediates", authority_files)
    }

    fn option(&mut self, listener: &TlsListener, option: &str) -> Option<ConfEntry> {
        self.entries.take(&format!("{}.{option}", listener.options))
    }

    fn certificates(&mut self, listeners: &[TlsListener]) -> Translated {
        let mut first: Option<CertificateFiles> = None;
        let mut of_http = None;
        for listener in listeners {
            let key = self.option(listener, "keyfile").map(|entry| entry.value);
            let own = self.option(listener, "certfile").map(|entry| entry.value);
            let own = own.map(|certificate| CertificateFiles([certificate.clone(), key.unwrap_or(certificate)]));
            let Some(files) = own.or_else(|| first.clone()) else {
                if self.own.has("tls_certificate") {
                    continue;
                }
                return Err(listener.cause.error(format_args!("needs {}.certfile", listener.options)));
            };
            if listener.options != SHARED_OPTIONS && *of_http.get_or_insert_with(|| files.clone()) != files {
                return Err(refusal(
                    &listener.cause,
                    "Leveret has one certificate for management, metrics and WebSocket",
                ));
            }
            let prefix = if *first.get_or_insert_with(|| files.clone()) == files { "tls" } else { "https" };
            let CertificateFiles([certificate, key]) = files;
            self.set(&format!("{prefix}_certificate"), certificate, &listener.cause)?;
            self.set(&format!("{prefix}_key"), key, &listener.cause)?;
        }
        Ok(())
    }

    fn revocation_lists(&mut self) -> Translated {
        let Some(check) = self.entries.take("ssl_options.crl_check").filter(|check| !check.is(&["false"])) else {
            return Ok(());
        };
        let sources = self.entries.take_family("ssl_options.crl_sources");
        let folders =
            Vec::from_iter(sources.iter().filter(|entry| entry.key.ends_with(".path")).map(|entry| &*entry.value));
        if folders.is_empty() && !self.own.has("tls_client_crl") {
            return Err(refusal(
                &check,
                "Leveret reads revocation lists only from files: name them with LEVERET_TLS_CLIENT_CRL",
            ));
        }
        self.derive("tls_client_crl", folders)?;
        self.set("tls_client_crl_check", if check.is(&["true"]) { "chain" } else { &check.value }, &check)
    }

    fn client_certificates(&mut self, listener: &TlsListener, authorities: Option<&ConfEntry>) -> Translated {
        let verify = match self.option(listener, "verify") {
            Some(entry) if entry.is(&["verify_peer"]) => entry,
            Some(entry) if !entry.is(&["verify_none"]) => return Err(entry.error("must be verify_peer or verify_none")),
            _ => return Ok(()),
        };
        // Since Erlang 26, a server that verifies certificates requires one unless it is told otherwise.
        let is_required = self.option(listener, "fail_if_no_peer_cert").as_ref().map_or(Ok(true), is_on)?;
        if listener.options != SHARED_OPTIONS {
            let reason = "Leveret requires no certificate of HTTP and WebSocket clients";
            return if is_required { Err(refusal(&verify, reason)) } else { Ok(()) };
        }
        self.copy("tls_client_ca", Some(authorities.ok_or_else(|| verify.error("needs ssl_options.cacertfile"))?))?;
        self.derive("tls_require_client_certificate", is_required)?;
        self.revocation_lists()?;
        let depth = self.option(listener, "depth");
        self.copy("tls_client_chain_depth", depth.as_ref())?;

        match self.entries.take("ssl_cert_login_from") {
            Some(from) if from.is(&["subject_alternative_name", "subject_alt_name"]) => {
                let kind = self.entries.take("ssl_cert_login_san_type");
                self.derive("tls_login_from", "dns")?;
                self.copy("tls_login_from", kind.as_ref())
            }
            from => self.copy("tls_login_from", from.as_ref()),
        }
    }
}
