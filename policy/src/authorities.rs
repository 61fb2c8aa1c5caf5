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
            // The system's one file has all that its directory has.
            directories = if system.cert_file.is_some() { Vec::new() } else { system.cert_dir };
            files.extend(system.cert_file);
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

/// Whether the environment names authorities of its own.
pub fn has_private_authorities() -> bool {
    CA_VARIABLES.iter().chain(&["SSL_CERT_DIR"]).any(|name| env::var_os(name).is_some())
}

/// Only certificates are written, so a key that stood in the same file stays outside.
pub fn as_pem(certificates: &BTreeSet<Vec<u8>>) -> Vec<u8> {
    let mut pem = Vec::new();
    for certificate in certificates {
        pem.extend(b"-----BEGIN CERTIFICATE-----\n");
        for line in BASE64_STANDARD.encode(certificate).as_bytes().chunks(64) {
            pem.extend_from_slice(line);
            pem.push(b'\n');
        }
        pem.extend(b"-----END CERTIFICATE-----\n");
    }
    pem
}

/// The same as a Java key store (JKS, version 2). With no password Java reads no checksum after it.
pub fn as_java_store(certificates: &BTreeSet<Vec<u8>>) -> Vec<u8> {
    const MAGIC: u32 = 0xfeed_feed;
    const TRUSTED: u32 = 2;
    let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
    let mut store = [MAGIC, 2, certificates.len() as u32].map(u32::to_be_bytes).concat();
    for (number, certificate) in certificates.iter().enumerate() {
        let (alias, date, length) = (text(&number.to_string()), [0; 8], certificate.len() as u32);
        let entry: [&[u8]; 6] = [
            &TRUSTED.to_be_bytes(),
            &alias,
            &date,
            &text("X.509"),
            &length.to_be_bytes(),
            certificate,
        ];
        store.extend(entry.concat());
    }
    store
}
