//! Certificate authorities: the system's, and private ones that the environment names.

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use sandbox::CA_VARIABLES;
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::{env, fs};

/// The text of every file of trusted authorities. Reading is quick and parsing is not, so the gateway
/// reads before it confines itself, and parses only if it comes to need them.
pub struct Authorities(Vec<Vec<u8>>);

impl Authorities {
    pub fn read() -> Self {
        let mut files: BTreeSet<_> =
            CA_VARIABLES.iter().filter_map(env::var_os).map(PathBuf::from).collect();
        let mut directories =
            Vec::from_iter(env::var_os("SSL_CERT_DIR").iter().flat_map(env::split_paths));
        if cfg!(target_os = "macos") {
            // The gateway is a fork, where a Mac's keychain cannot be used safely.
            files.insert("/etc/ssl/cert.pem".into());
        } else if directories.is_empty() && env::var_os("SSL_CERT_FILE").is_none() {
            // As in OpenSSL, those two variables take the place of the system's own.
            let system = openssl_probe::probe();
            files.extend(system.cert_file);
            directories = system.cert_dir;
        }
        let listed = directories.iter().flat_map(fs::read_dir).flatten().flatten();
        files.extend(listed.map(|entry| entry.path()));
        Self(files.iter().filter(|file| file.is_file()).flat_map(fs::read).collect())
    }

    /// Each certificate once, in DER.
    pub fn certificates(&self) -> BTreeSet<Vec<u8>> {
        let distinct: BTreeSet<_> = self.0.iter().collect();
        let all =
            distinct.into_iter().flat_map(|text| CertificateDer::pem_slice_iter(text)).flatten();
        all.map(|certificate| certificate.to_vec()).collect()
    }
}

/// Every trusted authority as PEM, if the environment names any of its own. Only certificates
/// are copied, so a key in the same file stays outside.
pub fn private_authorities() -> Option<Vec<u8>> {
    CA_VARIABLES.iter().chain(&["SSL_CERT_DIR"]).find_map(env::var_os)?;
    let mut pem = Vec::new();
    for certificate in Authorities::read().certificates() {
        pem.extend(b"-----BEGIN CERTIFICATE-----\n");
        for line in BASE64_STANDARD.encode(certificate).as_bytes().chunks(64) {
            pem.extend(line.iter().chain(b"\n"));
        }
        pem.extend(b"-----END CERTIFICATE-----\n");
    }
    Some(pem)
}
