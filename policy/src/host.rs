//! A strict grammar for hosts, so that a name means one thing to the rules and to the resolver.

use crate::Error;
use crate::address::is_public;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV4};
use std::str::FromStr;

#[derive(Debug, thiserror::Error)]
#[error(
    "{0:?} is not a host. Write NAME, NAME:PORT, *.NAME, an IPv4 address or [an IPv6 address], \
     in ASCII and with no scheme or path"
)]
pub struct BadHost(String);

impl BadHost {
    /// Names the host alone, since what stands before an `@` may be a password.
    pub fn of(uri: &http::Uri) -> Self {
        Self(uri.host().unwrap_or_default().into())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Host {
    /// Lower case, with no final dot.
    Name(String),
    Address(IpAddr),
}

impl Host {
    pub fn parse(text: &str) -> Option<Self> {
        if let Some(inner) = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            return Some(Self::Address(inner.parse::<Ipv6Addr>().ok()?.to_canonical()));
        }
        if let Ok(address) = text.parse() {
            return Some(Self::Address(IpAddr::V4(address)));
        }
        let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        let label = |label: &str| {
            (1..64).contains(&label.len())
                && !label.starts_with('-')
                && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        // Resolvers read `2130706433`, `127.1` and `0x7f.1` as addresses.
        let last = name.rsplit('.').next()?;
        let numeric = last.starts_with("0x") || last.bytes().all(|byte| byte.is_ascii_digit());
        (name.len() < 254 && name.split('.').all(label) && !numeric).then_some(Self::Name(name))
    }

    /// Whether it is known not to be public, without a look-up.
    pub fn is_private(&self) -> bool {
        self.is_loopback() || matches!(self, Self::Address(address) if !is_public(*address))
    }

    pub fn is_loopback(&self) -> bool {
        match self {
            Self::Name(name) => name == "localhost",
            Self::Address(address) => address.is_loopback(),
        }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Name(name) => f.write_str(name),
            Self::Address(IpAddr::V4(address)) => address.fmt(f),
            Self::Address(IpAddr::V6(address)) => write!(f, "[{address}]"),
        }
    }
}

fn host_and_port(text: &str) -> Option<(Host, Option<u16>)> {
    match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
        None => Some((Host::parse(text)?, None)),
        Some((host, port)) => {
            let digits = port.bytes().all(|byte| byte.is_ascii_digit());
            let port = port.parse().ok().filter(|port| digits && *port != 0)?;
            Some((Host::parse(host)?, Some(port)))
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Endpoint {
    pub host: Host,
    pub port: u16,
}

impl Endpoint {
    /// Its addresses, if they need no look-up.
    pub fn known_addresses(&self) -> Vec<SocketAddr> {
        match self.host {
            Host::Address(address) => vec![(address, self.port).into()],
            _ if self.host.is_loopback() => {
                vec![
                    (Ipv4Addr::LOCALHOST, self.port).into(),
                    (Ipv6Addr::LOCALHOST, self.port).into(),
                ]
            }
            Host::Name(_) => Vec::new(),
        }
    }

    /// Where a program with a network of its own finds it, if that needs no look-up.
    pub fn inside(&self) -> Option<SocketAddrV4> {
        match self.host {
            _ if self.host.is_loopback() => Some(SocketAddrV4::new(Ipv4Addr::LOCALHOST, self.port)),
            Host::Address(IpAddr::V4(address)) => Some(SocketAddrV4::new(address, self.port)),
            _ => None,
        }
    }

    /// Where a URL, or the target of a `CONNECT`, points.
    pub fn of(uri: &http::Uri) -> Result<Self, BadHost> {
        let usual = match uri.scheme_str() {
            Some("http") => Some(80),
            Some("https") => Some(443),
            _ => None,
        };
        let authority = uri.authority().map_or("", |authority| authority.as_str());
        let endpoint = |(host, port): (_, Option<_>)| Some(Self { host, port: port.or(usual)? });
        host_and_port(authority).and_then(endpoint).ok_or_else(|| BadHost::of(uri))
    }
}

/// Where a URL from `source` points. The error does not repeat the URL, which may hold a password.
pub fn endpoint(source: &str, url: &str) -> Result<Endpoint, Error> {
    let web = url.starts_with("http://") || url.starts_with("https://");
    let endpoint = url.parse().ok().filter(|_| web).and_then(|uri| Endpoint::of(&uri).ok());
    endpoint.ok_or_else(|| {
        Error::Refused(format!(
            "{source} is not a usable URL. Write it like https://HOST/PATH, with no password"
        ))
    })
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

/// A granted host. With no port it covers 443 and 80.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(try_from = "String", into = "String")]
pub struct HostPattern {
    host: Host,
    /// Whether it covers the names below `host`, and not `host` itself.
    wildcard: bool,
    port: Option<u16>,
}

impl HostPattern {
    pub fn is_wildcard(&self) -> bool {
        self.wildcard
    }

    pub fn ports(&self) -> Vec<u16> {
        self.port.map_or(vec![443, 80], |port| vec![port])
    }

    pub fn first_endpoint(&self) -> Endpoint {
        Endpoint { host: self.host.clone(), port: self.ports()[0] }
    }

    pub fn matches(&self, endpoint: &Endpoint) -> bool {
        self.covers(&endpoint.host) && self.ports().contains(&endpoint.port)
    }

    /// This pattern on the ports that both have, if `wider` covers all of its hosts.
    pub fn within(&self, wider: &Self) -> Option<Self> {
        let same = (&self.host, self.wildcard) == (&wider.host, wider.wildcard);
        let hosts = same || (wider.wildcard && wider.covers(&self.host));
        let port = self.port.or(wider.port);
        let shared =
            port.is_none_or(|port| self.ports().contains(&port) && wider.ports().contains(&port));
        (hosts && shared).then(|| Self { port, ..self.clone() })
    }

    pub fn covers(&self, host: &Host) -> bool {
        match (&self.host, host) {
            (Host::Name(parent), Host::Name(name)) if self.wildcard => {
                name.strip_suffix(parent.as_str()).is_some_and(|front| front.ends_with('.'))
            }
            (granted, asked) => granted == asked,
        }
    }

    /// What it grants by an exact name or address.
    pub fn endpoints(&self) -> Vec<Endpoint> {
        let ports = if self.wildcard { Vec::new() } else { self.ports() };
        ports.into_iter().map(|port| Endpoint { host: self.host.clone(), port }).collect()
    }
}

impl From<Endpoint> for HostPattern {
    fn from(Endpoint { host, port }: Endpoint) -> Self {
        Self { host, wildcard: false, port: Some(port) }
    }
}

impl FromStr for HostPattern {
    type Err = BadHost;

    fn from_str(text: &str) -> Result<Self, BadHost> {
        let below = text.trim().strip_prefix("*.");
        match (host_and_port(below.unwrap_or(text.trim())), below.is_some()) {
            (None, _) | (Some((Host::Address(_), _)), true) => Err(BadHost(text.into())),
            (Some((host, port)), wildcard) => Ok(Self { host, wildcard, port }),
        }
    }
}

impl TryFrom<String> for HostPattern {
    type Error = BadHost;

    fn try_from(text: String) -> Result<Self, BadHost> {
        text.parse()
    }
}

impl From<HostPattern> for String {
    fn from(pattern: HostPattern) -> Self {
        pattern.to_string()
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{}", if self.wildcard { "*." } else { "" }, self.host)?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn covers(pattern: &str, target: &str) -> bool {
        let endpoint = Endpoint::of(&target.parse().unwrap()).unwrap();
        pattern.parse::<HostPattern>().unwrap().matches(&endpoint)
    }

    #[test]
    fn a_pattern_covers_its_own_host_and_ports_only() {
        assert!(covers("Example.COM", "example.com.:443"));
        assert!(covers("example.com", "http://example.com/"));
        assert!(!covers("example.com", "example.com:22"));
        assert!(!covers("example.com", "a.example.com:443"));
        assert!(covers("*.example.com", "a.b.example.com:443"));
        assert!(!covers("*.example.com", "example.com:443"));
        assert!(!covers("*.example.com", "badexample.com:443"));
        assert!(covers("127.0.0.1:8", "[::ffff:127.0.0.1]:8"));
    }

    #[test]
    fn spellings_that_a_resolver_would_read_differently_are_refused() {
        for text in [
            "",
            "*",
            "*.",
            "2130706433",
            "127.1",
            "0x7f.1",
            "0177.0.0.1",
            "0x7f000001",
            "a..b",
            "a@b",
            "a/b",
            "https://a",
            "a:0",
            "a:+80",
            "a:65536",
            "::1",
            "[fe80::1%eth0]",
            "*.1.2.3.4",
            "a\0.b",
            "bücher.example",
            "a b",
        ] {
            assert!(text.parse::<HostPattern>().is_err(), "{text:?}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 5000, ..Default::default()
        })]

        #[test]
        fn of_all_the_ways_to_write_an_address_only_four_decimal_numbers_are_taken(
            text in r"((0[xX][0-9a-f]{0,2}|0?[0-9]{1,3})\.){0,4}(0[xX][0-9a-fA-F]{0,8}|[0-9]{1,11})\.?",
        ) {
            prop_assert_eq!(Host::parse(&text), text.parse().ok().map(Host::Address));
        }

        #[test]
        fn what_parses_prints_as_plain_text_that_parses_the_same(text in r"[*aBx01.:\[\]@/%é-]{0,12}") {
            if let Ok(pattern) = text.parse::<HostPattern>() {
                let printed = pattern.to_string();
                prop_assert!(printed.is_ascii() && !printed.contains(['@', '/', '%']));
                prop_assert_eq!(printed.parse::<HostPattern>().unwrap(), pattern);
            }
        }
    }
}
