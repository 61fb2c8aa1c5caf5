//! Certificate authorities: the system's, and private ones that the environment names.

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use std::collections::BTreeSet;
use std::{env, io, sync::Arc};

/// The variables through which common tools are told of a CA file.
pub const CA_VARIABLES: [&str; 8] = [
    "SSL_CERT_FILE",
    "NODE_EXTRA_CA_CERTS",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "PIP_CERT",
    "CARGO_HTTP_CAINFO",
    "CODEX_CA_CERTIFICATE",
];

fn authorities() -> BTreeSet<Vec<u8>> {
    let files: BTreeSet<_> = CA_VARIABLES.iter().filter_map(env::var_os).collect();
    let named = files.into_iter().flat_map(CertificateDer::pem_file_iter).flatten().flatten();
    // The gateway is a fork, where a Mac's keychain cannot be used safely.
    let system = match cfg!(target_os = "macos") {
        true => {
            rustls_native_certs::load_certs_from_paths(Some("/etc/ssl/cert.pem".as_ref()), None)
        }
        false => rustls_native_certs::load_native_certs(),
    };
    let all = named.chain(system.certs);
    all.map(|certificate| certificate.to_vec()).collect()
}

/// Every trusted authority as PEM, if the environment names any of its own. Only certificates
/// are copied, so a key in the same file stays outside.
pub fn private_authorities() -> Option<Vec<u8>> {
    CA_VARIABLES.iter().chain(&["SSL_CERT_DIR"]).find_map(env::var_os)?;
    let mut pem = Vec::new();
    for certificate in authorities() {
        pem.extend(b"-----BEGIN CERTIFICATE-----\n");
        for line in BASE64_STANDARD.encode(certificate).as_bytes().chunks(64) {
            pem.extend(line.iter().chain(b"\n"));
        }
        pem.extend(b"-----END CERTIFICATE-----\n");
    }
    Some(pem)
}

pub(super) fn connector() -> io::Result<tokio_rustls::TlsConnector> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(authorities().into_iter().map(CertificateDer::from));
    #[allow(deprecated, reason = "the other provider is a large C library to build and audit")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let versions = rustls::ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?;
    Ok(Arc::new(versions.with_root_certificates(roots).with_no_client_auth()).into())
}
