//! Tells from a client's first bytes what it speaks, and which server it asks for. Pure.

use rustls::server::Acceptor;

const MAX_OPENING: usize = 32 << 10;

#[derive(Debug, PartialEq)]
pub enum Opening {
    /// With the server's name, if it gives one.
    Tls(Option<String>),
    Http,
    Ssh,
    Other,
    /// It closed its side without a byte.
    Nothing,
    /// It starts as TLS or HTTP does, and cannot be read.
    Malformed,
}

impl Opening {
    /// The server that the client's `first` bytes ask for.
    pub fn name(&self, first: &[u8]) -> Option<policy::Host> {
        match self {
            Self::Tls(name) => policy::Host::parse(name.as_deref()?),
            Self::Http => {
                let head = String::from_utf8_lossy(first).to_lowercase();
                let value = head.lines().find_map(|line| line.strip_prefix("host:"))?;
                policy::Host::parse(value.split(':').next()?.trim())
            }
            _ => None,
        }
    }
}

/// Returns `None` while more bytes are needed.
pub fn read(bytes: &[u8]) -> Option<Opening> {
    let opening = match bytes {
        [0x14..=0x18] => None,
        [0x14..=0x18, 3, ..] => hello(bytes),
        _ => first_line(bytes.trim_ascii_start()),
    };
    opening.or((bytes.len() > MAX_OPENING).then_some(Opening::Malformed))
}

fn hello(mut bytes: &[u8]) -> Option<Opening> {
    let mut acceptor = Acceptor::default();
    while !bytes.is_empty() {
        match acceptor.read_tls(&mut bytes).ok().and_then(|_| acceptor.accept().ok()) {
            Some(Some(hello)) => {
                return Some(Opening::Tls(hello.client_hello().server_name().map(Into::into)));
            }
            Some(None) => {}
            None => return Some(Opening::Malformed),
        }
    }
    None
}

/// Any word can be a method, even ssh's greeting, so only the end of the line tells.
fn first_line(bytes: &[u8]) -> Option<Opening> {
    let is_in_a_method =
        |byte: &&u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(byte);
    if !bytes.iter().find(|byte| !is_in_a_method(byte))?.is_ascii_whitespace() {
        return Some(Opening::Other);
    }
    let line = &bytes[..memchr::memchr(b'\n', bytes)?];
    Some(match line.windows(5).any(|part| part.eq_ignore_ascii_case(b"HTTP/")) {
        true => Opening::Http,
        false if line.starts_with(b"SSH-") => Opening::Ssh,
        false => Opening::Other,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::collection::vec;
    use proptest::prelude::*;

    fn hello_to(name: &str) -> Vec<u8> {
        let config = rustls::ClientConfig::builder_with_provider(crate::dial::cryptography());
        let config = config.with_safe_default_protocol_versions().unwrap();
        let config =
            config.with_root_certificates(rustls::RootCertStore::empty()).with_no_client_auth();
        let name = name.to_owned().try_into().unwrap();
        let mut bytes = Vec::new();
        rustls::ClientConnection::new(config.into(), name).unwrap().write_tls(&mut bytes).unwrap();
        bytes
    }

    #[test]
    fn each_protocol_is_told_from_its_first_bytes() {
        for (bytes, opening) in [
            (&hello_to("192.0.2.1")[..], Opening::Tls(None)),
            (b"\r\nGET /\x01 http/1.1\n", Opening::Http),
            (b"SSH-2.0-x / HTTP/1.1\r\n", Opening::Http),
            (b"SSH-2.0-OpenSSH_9.2 Debian\r\n", Opening::Ssh),
            (b"\0\0\0\x08\x04\xd2\x16\x2f", Opening::Other),
            (b"*1\r\n", Opening::Other),
            (
                &[b"\x15\x03\x01\0\x02\x01\x5a", &hello_to("a.example")[..]].concat(),
                Opening::Malformed,
            ),
            (&[b'A'; MAX_OPENING + 1], Opening::Malformed),
        ] {
            assert_eq!(read(bytes), Some(opening));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 3000, ..Default::default()
        })]

        #[test]
        fn a_hello_gives_its_name_however_it_is_cut_into_records(size in 1..300usize, end: prop::sample::Index) {
            let record = |part: &[u8]| [&[0x16, 3, 1][..], &(part.len() as u16).to_be_bytes(), part].concat();
            let bytes: Vec<u8> = hello_to("A.example")[5..].chunks(size).flat_map(record).collect();
            prop_assert_eq!(read(&bytes[..end.index(bytes.len())]), None);
            prop_assert_eq!(read(&bytes), Some(Opening::Tls(Some("a.example".into()))));
        }

        #[test]
        fn a_damaged_hello_never_gives_a_name_that_it_does_not_hold(
            damage in vec(any::<(prop::sample::Index, u8)>(), 1..6), noise in vec(any::<u8>(), 0..300),
        ) {
            let mut bytes = hello_to("a.example");
            damage.iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = *byte);
            for bytes in [bytes, [&[0x16, 3][..], &noise].concat(), noise] {
                if let Some(Opening::Tls(Some(name))) = read(&bytes) {
                    prop_assert!(bytes.windows(name.len()).any(|it| it.eq_ignore_ascii_case(name.as_bytes())));
                }
            }
        }
    }
}
