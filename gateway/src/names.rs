//! The made-up addresses by which a seat knows granted names.

use crate::ledger::Ledger;
use crate::reply::lock;
use policy::{Endpoint, Host, Rules, Standing};
use std::net::{IpAddr, Ipv4Addr, SocketAddrV4};
use std::sync::Mutex;

const FIRST: Ipv4Addr = Ipv4Addr::new(127, 77, 0, 1);
/// On an open network, further names are reached only through the proxy.
const MAX_NAMES: usize = 4096;

/// Each name's address is `FIRST` plus its place.
#[derive(Default)]
pub struct Names(Mutex<Vec<Host>>);

fn address_at(place: usize) -> Ipv4Addr {
    Ipv4Addr::from_bits(FIRST.to_bits() + place as u32)
}

impl Names {
    /// A name that is not granted has no address. That is noted, if the seat `means_to_connect`.
    pub fn address_of(
        &self,
        name: Host,
        ledger: &Ledger,
        means_to_connect: bool,
    ) -> Option<Ipv4Addr> {
        if name.is_loopback() || name.to_string().ends_with(".localhost") {
            return Some(Ipv4Addr::LOCALHOST);
        }
        if ledger.fresh_rules().ports_of(&name).is_empty() {
            means_to_connect.then(|| ledger.note_refused(name.to_string()));
            return None;
        }
        let mut names = lock(&self.0);
        let place = names.iter().position(|known| *known == name).unwrap_or(names.len());
        if place == names.len() && place < MAX_NAMES {
            names.push(name);
        }
        names.get(place).map(|_| address_at(place))
    }

    pub fn name_at(&self, address: Ipv4Addr) -> Option<Host> {
        lock(&self.0).get(address.to_bits().checked_sub(FIRST.to_bits())? as usize).cloned()
    }

    /// What a seat means when it dials this.
    pub fn real(&self, dialled: Endpoint, rules: &Rules) -> Endpoint {
        let Endpoint { host: Host::Address(address), port } = dialled else { return dialled };
        if let IpAddr::V4(address) = address
            && let Some(host) = self.name_at(address)
        {
            return Endpoint { host, port };
        }
        let is_there = |at: &Endpoint| {
            at.known_addresses()
                .into_iter()
                .chain(at.inside().map(Into::into))
                .any(|it| it == (address, port).into())
        };
        // Where two spellings of one address are granted, a secret for either must be sent.
        let is_read = |at: &Endpoint| rules.inspected().any(|host| host.matches(at));
        rules
            .by_address()
            .filter(is_there)
            .max_by_key(|at| (is_read(at), *at == dialled))
            .unwrap_or(dialled)
    }

    /// A seat on the host's network reads the host's `/etc/hosts`, and dials what that gives for a
    /// name. Returns the likeliest name, and all those that it may have meant.
    pub fn listed_for(dialled: Endpoint, rules: &Rules) -> (Endpoint, Vec<Host>) {
        let is_named = |at: &Endpoint| rules.standing(at) == Some(Standing::Named);
        if !matches!(dialled.host, Host::Address(_)) || is_named(&dialled) {
            return (dialled, Vec::new());
        }
        let table = std::fs::read_to_string("/etc/hosts").unwrap_or_default();
        let lines =
            table.lines().filter_map(|line| line.split('#').next()?.trim().split_once([' ', '\t']));
        let names = lines.filter(|(address, _)| {
            address.parse().map(Host::Address).as_ref() == Ok(&dialled.host)
        });
        let names = names.flat_map(|(_, names)| names.split_whitespace()).filter_map(Host::parse);
        let names = Vec::from_iter(names);
        let mut endpoints = names.iter().cloned().map(|host| Endpoint { host, port: dialled.port });
        // A refusal is to suggest a name, which is the narrower grant.
        let is_refused = rules.standing(&dialled).is_none() && !dialled.host.is_loopback();
        let granted = endpoints.clone().find(is_named);
        let likeliest = granted.or_else(|| endpoints.next().filter(|_| is_refused));
        (likeliest.unwrap_or(dialled), names)
    }

    /// Where a seat with a network of its own must find a listener.
    pub fn served(&self, rules: &Rules) -> Vec<SocketAddrV4> {
        let names = lock(&self.0);
        let ports = |(place, name)| {
            rules
                .ports_of(name)
                .into_iter()
                .map(move |port| SocketAddrV4::new(address_at(place), port))
        };
        names
            .iter()
            .enumerate()
            .flat_map(ports)
            .chain(rules.by_address().filter_map(|at| at.inside()))
            .collect()
    }
}
