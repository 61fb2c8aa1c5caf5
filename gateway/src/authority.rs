//! The certificate authority of one turn. Its key is only ever in memory, outside the seat.

use crate::dial::cryptography;
use crate::reply::lock;
use anyhow::Result;
use policy::Host;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::{Duration, SystemTime};
use tokio_rustls::TlsAcceptor;

const DAY: Duration = Duration::from_secs(86_400);
const MAX_HOSTS: usize = 256;

pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    made: Mutex<BTreeMap<Host, TlsAcceptor>>,
}

/// Valid for as long as a turn may last.
fn parameters(subject: &str, names: Vec<String>) -> Result<CertificateParams> {
    let (mut parameters, now) = (CertificateParams::new(names)?, SystemTime::now());
    (parameters.not_before, parameters.not_after) = ((now - DAY).into(), (now + 367 * DAY).into());
    parameters.distinguished_name.push(DnType::CommonName, subject);
    Ok(parameters)
}

impl Authority {
    pub fn new() -> Result<Self> {
        let mut own = parameters("seatbox, for one turn", Vec::new())?;
        own.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        own.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let issuer = CertifiedIssuer::self_signed(own, KeyPair::generate()?)?;
        Ok(Self { issuer, made: Mutex::default() })
    }

    /// In DER.
    pub fn certificate(&self) -> &[u8] {
        self.issuer.der()
    }

    /// Answers a client as `host`.
    pub fn acceptor(&self, host: &Host) -> Result<TlsAcceptor> {
        let mut made = lock(&self.made);
        if let Some(acceptor) = made.get(host) {
            return Ok(acceptor.clone());
        }
        let name = host.to_string().trim_matches(['[', ']']).into();
        let (mut leaf, key) = (parameters("seatbox's gateway", vec![name])?, KeyPair::generate()?);
        leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        leaf.use_authority_key_identifier_extension = true;
        let chain = vec![leaf.signed_by(&key, &self.issuer)?.into()];
        let mut config = rustls::ServerConfig::builder_with_provider(cryptography())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, key.into())?;
        config.alpn_protocols = vec![b"http/1.1".into()];
        if made.len() == MAX_HOSTS {
            made.pop_first();
        }
        Ok(made.entry(host.clone()).or_insert(std::sync::Arc::new(config).into()).clone())
    }
}
