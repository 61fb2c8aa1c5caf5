//! Decides which hosts and addresses a sandbox may reach. Pure.

use super::{Endpoint, HostPattern};
use serde::{Deserialize, Serialize};
use std::net::{IpAddr, SocketAddr};

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    schemars::JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum Network {
    #[default]
    None,
    /// The listed hosts.
    ApiOnly,
    /// The listed hosts, and any public one.
    Open,
}

#[derive(Clone, Debug, Default)]
pub struct Rules {
    pub network: Network,
    pub hosts: Vec<HostPattern>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    /// Granted by its exact name, so it may have any address.
    Named,
    /// Under a granted wildcard: public addresses only.
    Covered,
    /// Allowed only because the network is open: public addresses only.
    Stranger,
}

impl Rules {
    /// Whether `endpoint` passes by its name or literal address. What a name resolves to is
    /// checked when it is dialled.
    pub fn may_ask_for(&self, endpoint: &Endpoint) -> bool {
        self.standing(endpoint)
            .is_some_and(|standing| standing == Standing::Named || !endpoint.host.is_private())
    }

    pub(super) fn standing(&self, endpoint: &Endpoint) -> Option<Standing> {
        if crate::knockout::without(crate::Layer::Gateway) {
            return Some(Standing::Named);
        }
        let matching = self.hosts.iter().filter(|pattern| pattern.matches(endpoint));
        match (self.network, matching.map(HostPattern::is_wildcard).min()) {
            (Network::None, _) | (Network::ApiOnly, None) => None,
            (_, Some(false)) => Some(Standing::Named),
            (_, Some(true)) => Some(Standing::Covered),
            (Network::Open, None) => Some(Standing::Stranger),
        }
    }

    /// The granted ports of the host's loopback, one endpoint for each.
    pub fn loopback_endpoints(&self) -> Vec<Endpoint> {
        let granted = self.hosts.iter().filter(|_| self.network != Network::None);
        let mut endpoints: Vec<_> = granted.flat_map(HostPattern::loopback_endpoints).collect();
        endpoints.sort_by_key(|endpoint| endpoint.port);
        endpoints.dedup_by_key(|endpoint| endpoint.port);
        endpoints
    }

    /// The addresses behind those grants.
    pub fn loopback_addresses(&self) -> Vec<SocketAddr> {
        let granted = self.hosts.iter().filter(|_| self.network != Network::None);
        granted
            .flat_map(HostPattern::loopback_endpoints)
            .flat_map(|at| at.known_addresses())
            .collect()
    }
}

/// False for every range that the IANA registries keep off the public internet.
pub(super) fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => !matches!(
            address.octets(),
            [0 | 10 | 127 | 224.., ..]
                | [100, 64..128, ..]
                | [169, 254, ..]
                | [172, 16..32, ..]
                | [192, 168, ..]
                | [192, 0, 0 | 2, _]
                | [198, 18 | 19, ..]
                | [198, 51, 100, _]
                | [203, 0, 113, _]
                // Azure serves its virtual machines' agent from this one public address.
                | [168, 63, 129, 16]
        ),
        IpAddr::V6(address) => match address.segments() {
            // NAT64 carries an IPv4 address in its last 32 bits.
            [0x64, 0xff9b, 0, 0, 0, 0, ..] => {
                is_public(IpAddr::V4((address.to_bits() as u32).into()))
            }
            [0x2001, ..0x200 | 0xdb8, ..] | [0x2002 | 0x3fff, ..] => false,
            [first, ..] => (0x2000..0x4000).contains(&first),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_addresses_on_the_public_internet_are_public() {
        for text in ["1.1.1.1", "172.32.0.1", "100.128.0.1", "2606:4700::1", "64:ff9b::101:101"] {
            assert!(is_public(text.parse().unwrap()), "{text}");
        }
        for text in [
            "0.0.0.0",
            "127.9.9.9",
            "10.0.0.1",
            "172.31.0.1",
            "192.168.1.1",
            "169.254.169.254",
            "100.100.100.200",
            "224.0.0.1",
            "255.255.255.255",
            "::",
            "::1",
            "::ffff:10.0.0.1",
            "fe80::1",
            "fd00:ec2::254",
            "64:ff9b::7f00:1",
            "2002:7f00:1::",
            "2001::1",
            "ff02::1",
        ] {
            assert!(!is_public(text.parse().unwrap()), "{text}");
        }
    }

    #[test]
    fn each_network_setting_gives_a_host_its_standing() {
        let standing = |network, target: &str| {
            let hosts = ["a.example", "*.example"].map(|text| text.parse().unwrap()).into();
            Rules { network, hosts }.standing(&Endpoint::of(&target.parse().unwrap()).unwrap())
        };
        assert_eq!(standing(Network::None, "a.example:443"), None);
        assert_eq!(standing(Network::ApiOnly, "a.example:443"), Some(Standing::Named));
        assert_eq!(standing(Network::ApiOnly, "b.example:443"), Some(Standing::Covered));
        assert_eq!(standing(Network::ApiOnly, "b.test:443"), None);
        assert_eq!(standing(Network::Open, "b.test:443"), Some(Standing::Stranger));
    }
}
