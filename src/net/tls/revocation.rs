//! Certificate revocation lists: reading them, and noticing that their files have changed.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustls::pki_types::CertificateRevocationListDer;
use rustls::pki_types::pem::PemObject;

use super::read_pem;
use crate::config::Config;
use crate::net::certificate::asn1::{Element, SEQUENCE, explicit};
use crate::sys::fs;

const CRL_NUMBER: &str = "2.5.29.20";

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
    // The verifier takes an authority's first list, so that has to be its newest.
    all.sort_by_cached_key(|list| Reverse(number_of(list).map(|number| (number.len(), number.to_vec()))));
    Ok(all)
}

fn number_of(list: &[u8]) -> Option<&[u8]> {
    let [signed] = Element::first(list).ok()?.fields().ok()?;
    let extensions = signed.children().ok()?.pop().filter(|field| field.tag == explicit(0))?;
    extensions.extension(CRL_NUMBER).ok()?.map(Element::magnitude)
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
