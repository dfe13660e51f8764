//! Certificate revocation lists: reading them, and noticing that their files have changed.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustls::pki_types::CertificateRevocationListDer;
use rustls::pki_types::pem::PemObject;

use super::read_pem;
use crate::config::Config;
use crate::net::certificate::asn1::SEQUENCE;
use crate::sys::fs;

/// Each file's name, size and time.
pub type FileVersions = Vec<(PathBuf, Option<fs::FileVersion>)>;

fn files_of(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    Ok(fs::files_in(path)?)
}

pub fn versions(config: &Config) -> FileVersions {
    let files = config.tls_client_crl.iter().flat_map(|path| files_of(path).unwrap_or_default());
    files.map(|file| (file.clone(), fs::version(&file).ok())).collect()
}

pub fn read_lists(config: &Config) -> Result<Vec<CertificateRevocationListDer<'static>>> {
    let mut all = Vec::new();
    for path in &config.tls_client_crl {
        let read = || {
            let lists = files_of(path)?.iter().map(|file| read_file(file)).collect::<Result<Vec<_>>>()?.concat();
            // With no list at all, no certificate would be checked.
            ensure!(!lists.is_empty(), "it holds no revocation list");
            Ok(lists)
        };
        all.extend(read().with_context(|| format!("tls_client_crl {path:?}"))?);
    }
    Ok(all)
}

/// A file has one list in DER, or any number in PEM.
fn read_file(file: &Path) -> Result<Vec<CertificateRevocationListDer<'static>>> {
    let bytes = fs::read(file)?;
    if bytes.first() == Some(&SEQUENCE) {
        return Ok(vec![bytes.into()]);
    }
    CertificateRevocationListDer::pem_slice_iter(&read_pem(file)?)
        .collect::<Result<_, _>>()
        .context("it is not valid PEM")
}
