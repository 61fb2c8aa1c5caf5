//! What a person gives a seat beyond its capability.

use crate::credentials::secrets_and_groups;
use crate::{
    Glob, HostPattern, Network, OsText, RequestRule, SecretGrant, hosts_and_groups, shell_word,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::str::FromStr;
use std::time::Duration;

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Capability {
    #[default]
    Deliberate,
    Execute,
}

impl Capability {
    pub fn of(executes: bool) -> Self {
        if executes { Self::Execute } else { Self::Deliberate }
    }
}

impl fmt::Display for Capability {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

/// What a seat may do, in words that fit any CLI.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Tool {
    #[serde(alias = "Read")]
    Read,
    #[serde(alias = "Write")]
    Write,
    #[serde(alias = "Edit")]
    Edit,
    #[serde(alias = "Shell")]
    Shell,
}

/// `NAME` for the host's value, or `NAME=VALUE`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "OsText")]
#[schemars(with = "String")]
pub struct EnvGrant(pub OsText);

impl EnvGrant {
    pub fn parts(&self) -> (&OsStr, Option<&OsStr>) {
        let mut parts =
            self.0.as_os_str().as_bytes().splitn(2, |byte| *byte == b'=').map(OsStr::from_bytes);
        (parts.next().unwrap_or_default(), parts.next())
    }
}

impl TryFrom<OsText> for EnvGrant {
    type Error = &'static str;

    fn try_from(text: OsText) -> Result<Self, Self::Error> {
        let grant = Self(text);
        match grant.parts().0.as_bytes() {
            b"HOME" | b"TMPDIR" => Err("a seat has its own HOME and TMPDIR. Leave this one out"),
            name if name.is_empty() || !name.iter().all(u8::is_ascii_graphic) => {
                Err("write NAME or NAME=VALUE, with no spaces in NAME")
            }
            _ => Ok(grant),
        }
    }
}

/// A length of time, such as `90s` or `10m`.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(try_from = "String", into = "String")]
pub struct Span(pub Duration);

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let seconds = text.parse().map(Duration::from_secs);
        let span = seconds.or_else(|_| humantime::parse_duration(text)).ok();
        let span = span.filter(|span| !span.is_zero() && span.as_secs() <= 366 * 86_400);
        span.map(Self).ok_or_else(|| {
            format!("{text:?} is not a time up to a year. Write one like 90s, 10m or 2h")
        })
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        humantime::format_duration(self.0).fmt(f)
    }
}

/// A number of bytes, such as `512M` or `4G`. Units are powers of 1024.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(try_from = "String", into = "String")]
pub struct Size(pub u64);

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let upper = text.trim().to_ascii_uppercase();
        let size =
            format!("{}iB", upper.trim_end_matches(['I', 'B'])).parse::<bytesize::ByteSize>().ok();
        let mebibytes = size.map(|size| size.0 >> 20).filter(|count| (1..1 << 30).contains(count));
        mebibytes.map(|count| Self(count << 20)).ok_or_else(|| {
            format!("{text:?} is not a size of 1M or more. Write one like 512M or 4G")
        })
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.0 >> 20 {
            count if count % 1024 == 0 => write!(f, "{}G", count / 1024),
            count => write!(f, "{count}M"),
        }
    }
}

macro_rules! stored_as_text {
    ($($name:ty),*) => {$(
        impl TryFrom<String> for $name {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                text.parse()
            }
        }

        impl From<$name> for String {
            fn from(value: $name) -> Self {
                value.to_string()
            }
        }
    )*};
}
stored_as_text!(Span, Size, RequestRule, SecretGrant);

/// One level of grants. A field that is `None` says nothing, and so narrows nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Grants {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network: Option<Network>,
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "hosts_and_groups")]
    pub allow_host: Option<Vec<HostPattern>>,
    /// Each grants its host, for these requests alone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allow_request: Option<Vec<RequestRule>>,
    /// A role's ceiling on the requests to the hosts that these name. It grants nothing.
    #[serde(skip)]
    pub only_requests: Vec<RequestRule>,
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "secrets_and_groups")]
    pub secret: Option<Vec<SecretGrant>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub publish: Option<Vec<std::num::NonZeroU16>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub read: Option<Vec<OsText>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub write: Option<Vec<OsText>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub env: Option<Vec<EnvGrant>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Span>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<Size>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub processes: Option<std::num::NonZeroU32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disk: Option<Size>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tools: Option<BTreeSet<Tool>>,
    /// The only parts of the seat's directory that it sees, relative to that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub within: Option<Vec<OsText>>,
    /// Files in the seat's directory to keep out of view. The patterns of all levels count.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hide: Vec<Glob>,
    /// What git ignores in the checkout and a task does not get. The patterns of all levels count.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub leave_out: Vec<Glob>,
    /// Whether the CLI gets your instructions, skills, hooks, MCP servers and settings. By default your
    /// own runs do, and other turns get only your deny rules.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub own_setup: Option<bool>,
    /// The command that must pass before a task is done, unless the task names its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub check: Option<String>,
}

impl Grants {
    /// Every host that these grant, in whole or in part.
    pub fn hosts(&self) -> impl Iterator<Item = &HostPattern> {
        let requests = self.allow_request.iter().flatten().map(|rule| &rule.host);
        let secrets = self.secret.iter().flatten().map(|secret| &secret.host);
        self.allow_host.iter().flatten().chain(requests).chain(secrets)
    }

    /// These grants and `more`, whose limits and network count where both have them.
    pub fn plus(self, more: Self) -> Self {
        Self {
            allow_host: both(self.allow_host.clone(), more.allow_host.clone(), either),
            allow_request: both(self.allow_request.clone(), more.allow_request.clone(), either),
            secret: both(self.secret.clone(), more.secret.clone(), either),
            publish: both(self.publish.clone(), more.publish.clone(), either),
            read: both(self.read.clone(), more.read.clone(), either),
            write: both(self.write.clone(), more.write.clone(), either),
            env: both(self.env.clone(), more.env.clone(), either),
            ..more.or(self)
        }
    }

    /// What is left of these under the ceiling `other`, which speaks where they say nothing.
    pub fn intersect(mut self, other: Self) -> Self {
        if let Some(hosts) = &other.allow_host {
            let is_within = |host: &HostPattern| {
                hosts.iter().any(|wider| host.within(wider).as_ref() == Some(host))
            };
            // A rule that was dropped would leave its host open to every request.
            self.allow_request = self.allow_request.map(|rules| {
                let narrowed = |rule: &RequestRule| {
                    let left = common(std::slice::from_ref(&rule.host), hosts, HostPattern::within);
                    Vec::from_iter(left.into_iter().map(|host| rule.at(host)))
                };
                rules.iter().flat_map(narrowed).collect()
            });
            self.secret.iter_mut().for_each(|secrets| secrets.retain(|it| is_within(&it.host)));
        }
        let beneath = |a: &OsText, b: &OsText| a.starts_with(&**b).then(|| a.clone());
        let same_variable = |a: &EnvGrant, b: &EnvGrant| {
            (a == b || b.parts() == (a.parts().0, None)).then(|| a.clone())
        };
        Self {
            network: both(self.network, other.network, Ord::min),
            allow_host: both(self.allow_host, other.allow_host, |a, b| {
                common(&a, &b, HostPattern::within)
            }),
            allow_request: self.allow_request,
            only_requests: either(self.only_requests, other.only_requests),
            secret: both(self.secret, other.secret, |a, b| common(&a, &b, SecretGrant::within)),
            publish: both(self.publish, other.publish, |a, b| {
                common(&a, &b, |a, b| (a == b).then_some(*a))
            }),
            read: both(self.read, other.read, |a, b| common(&a, &b, beneath)),
            write: both(self.write, other.write, |a, b| common(&a, &b, beneath)),
            env: both(self.env, other.env, |a, b| common(&a, &b, same_variable)),
            timeout: both(self.timeout, other.timeout, Ord::min),
            memory: both(self.memory, other.memory, Ord::min),
            tools: both(self.tools, other.tools, |a, b| &a & &b),
            within: both(self.within, other.within, |a, b| common(&a, &b, beneath)),
            processes: both(self.processes, other.processes, Ord::min),
            disk: both(self.disk, other.disk, Ord::min),
            hide: either(self.hide, other.hide),
            leave_out: either(self.leave_out, other.leave_out),
            check: self.check,
            own_setup: both(self.own_setup, other.own_setup, Ord::min),
        }
    }

    /// These grants, with `other`'s wherever they say nothing.
    pub fn or(self, other: Self) -> Self {
        Self {
            network: self.network.or(other.network),
            allow_host: self.allow_host.or(other.allow_host),
            allow_request: self.allow_request.or(other.allow_request),
            only_requests: either(self.only_requests, other.only_requests),
            secret: self.secret.or(other.secret),
            publish: self.publish.or(other.publish),
            read: self.read.or(other.read),
            write: self.write.or(other.write),
            env: self.env.or(other.env),
            timeout: self.timeout.or(other.timeout),
            memory: self.memory.or(other.memory),
            tools: self.tools.or(other.tools),
            within: self.within.or(other.within),
            processes: self.processes.or(other.processes),
            disk: self.disk.or(other.disk),
            hide: either(self.hide, other.hide),
            leave_out: either(self.leave_out, other.leave_out),
            check: self.check.or(other.check),
            own_setup: self.own_setup.or(other.own_setup),
        }
    }

    /// What a seat has where no level says anything.
    pub fn usual(capability: Capability) -> Self {
        let minutes = if capability == Capability::Execute { 60 } else { 15 };
        Self {
            network: Some(Network::ApiOnly),
            allow_host: Some(Vec::new()),
            read: Some(Vec::new()),
            write: Some(Vec::new()),
            env: Some(Vec::new()),
            timeout: Some(Span(Duration::from_secs(minutes * 60))),
            memory: Some(Size(8 << 30)),
            tools: Some([Tool::Read, Tool::Write, Tool::Edit, Tool::Shell].into()),
            processes: 4096.try_into().ok(),
            disk: Some(Size(64 << 30)),
            ..Self::default()
        }
    }

    /// Whether a turn with this capability has the tool. A deliberating one can only ever read.
    pub fn has(&self, capability: Capability, tool: Tool) -> bool {
        (capability == Capability::Execute || tool == Tool::Read)
            && self.tools.as_ref().is_none_or(|tools| tools.contains(&tool))
    }

    pub fn has_no_tools(&self, capability: Capability) -> bool {
        ![Tool::Read, Tool::Write, Tool::Edit, Tool::Shell]
            .iter()
            .any(|tool| self.has(capability, *tool))
    }

    /// The grants as the flags that would ask for them.
    pub fn flags(&self) -> Vec<String> {
        fn each<T>(
            flag: &str,
            values: impl IntoIterator<Item = T>,
            show: fn(T) -> String,
        ) -> Vec<String> {
            values.into_iter().map(|value| format!("--{flag} {}", show(value))).collect()
        }
        let quoted = |text: &OsText| shell_word(text);
        let narrowed = self.tools.as_ref().filter(|tools| tools.len() < 4);
        [
            Vec::from_iter(
                narrowed.map(|tools| format!("(only the tools {})", serde_json::json!(tools))),
            ),
            Vec::from_iter(
                self.within
                    .as_ref()
                    .map(|parts| format!("(only the paths {})", serde_json::json!(parts))),
            ),
            Vec::from_iter((self.own_setup == Some(true)).then(|| "(with your own set-up)".into())),
            each("network", self.network, |network| network.to_string()),
            each("allow-host", self.allow_host.iter().flatten(), ToString::to_string),
            each("allow-request", self.allow_request.iter().flatten(), |rule| {
                shell_word(rule.to_string().as_ref())
            }),
            each("secret", self.secret.iter().flatten(), ToString::to_string),
            each("publish", self.publish.iter().flatten(), ToString::to_string),
            each("read", self.read.iter().flatten(), quoted),
            each("write", self.write.iter().flatten(), quoted),
            each("hide", &self.hide, |glob| shell_word(glob.0.as_ref())),
            each("env", self.env.iter().flatten().map(|grant| &grant.0), quoted),
            each("timeout", self.timeout, Into::into),
            each("memory", self.memory, Into::into),
            each("processes", self.processes, |count| count.to_string()),
            each("disk", self.disk, Into::into),
        ]
        .concat()
    }
}

fn either<T: PartialEq>(mut ours: Vec<T>, theirs: Vec<T>) -> Vec<T> {
    for item in theirs {
        if !ours.contains(&item) {
            ours.push(item);
        }
    }
    ours
}

fn both<T>(a: Option<T>, b: Option<T>, meet: impl FnOnce(T, T) -> T) -> Option<T> {
    match (a, b) {
        (Some(a), Some(b)) => Some(meet(a, b)),
        (a, b) => a.or(b),
    }
}

/// The part of each item that lies within an item of the other list.
fn common<T: PartialEq>(a: &[T], b: &[T], within: impl Fn(&T, &T) -> Option<T>) -> Vec<T> {
    let mut shared = Vec::new();
    for (a, b) in a.iter().flat_map(|a| b.iter().map(move |b| (a, b))) {
        shared.extend(within(a, b).or_else(|| within(b, a)).filter(|item| !shared.contains(item)));
    }
    shared
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Endpoint;
    use proptest::collection::vec;
    use proptest::option;
    use proptest::prelude::*;

    fn any_level() -> impl Strategy<Value = Grants> {
        let network = prop::sample::select(vec![Network::None, Network::ApiOnly, Network::Open]);
        let host = r"(\*\.)?([ab]\.){0,2}x(:443|:8)?".prop_map(|text| text.parse().unwrap());
        let path = "(/[ab]){1,3}".prop_map(OsText::from);
        let tools = prop::collection::btree_set(
            prop::sample::select(vec![Tool::Read, Tool::Write, Tool::Shell]),
            0..3,
        );
        (
            option::of(network),
            option::of(vec(host, 0..3)),
            option::of(vec(path, 0..3)),
            option::of(tools),
        )
            .prop_map(|(network, allow_host, read, tools)| Grants {
                network,
                allow_host,
                within: read.clone(),
                read,
                tools,
                ..Grants::default()
            })
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 3000, ..Default::default()
        })]

        #[test]
        fn ceilings_leave_what_each_allows_and_additions_give_what_any_does(
            levels in vec(any_level(), 3), target in r"([ab]\.){0,3}x:(443|80|8)", path in "(/[ab]){1,4}",
        ) {
            let endpoint = Endpoint::of(&target.parse().unwrap()).unwrap();
            let allows = |level: &Grants| [
                level.network.map(|network| network == Network::Open),
                level.network.map(|network| network != Network::None),
                level.tools.as_ref().map(|tools| tools.contains(&Tool::Shell)),
                level.within.as_ref().map(|roots| roots.iter().any(|root| OsText::from(&path).starts_with(&**root))),
                level.allow_host.as_ref().map(|hosts| hosts.iter().any(|host| host.matches(&endpoint))),
                level.read.as_ref().map(|roots| roots.iter().any(|root| OsText::from(&path).starts_with(&**root))),
            ];
            let effective = levels.iter().cloned().reduce(Grants::intersect).unwrap();
            for (field, allowed) in allows(&effective).into_iter().enumerate() {
                prop_assert_eq!(allowed, levels.iter().filter_map(|level| allows(level)[field]).min());
            }
            let added = allows(&levels.iter().cloned().reduce(Grants::plus).unwrap());
            for list in [4, 5] {
                prop_assert_eq!(added[list], levels.iter().filter_map(|level| allows(level)[list]).max());
            }
        }
    }

    #[test]
    fn a_ceiling_on_hosts_never_lifts_a_rule_for_requests() {
        let hosts = |host: &str| Some(vec![host.parse().unwrap()]);
        let at = Endpoint::of(&"a.x:443".parse().unwrap()).unwrap();
        for (rule, ceiling) in [("GET *.x/v1/*", "a.x"), ("GET a.x/v1/*", "a.x:443")] {
            let allow_request = Some(vec![rule.parse().unwrap()]);
            let granted = Grants { allow_host: hosts("a.x"), allow_request, ..Grants::default() };
            let ceiling = Grants { allow_host: hosts(ceiling), ..Grants::default() };
            let rules = crate::Rules::of(&granted.intersect(ceiling));
            assert!(rules.allow("GET", &at, "/v1/a") && !rules.allow("GET", &at, "/b"), "{rule}");
        }
    }

    #[test]
    fn sizes_and_times_read_as_people_write_them() {
        for text in ["4G", "4g", "4GB", "4 GiB", "4096M"] {
            assert_eq!(text.parse(), Ok(Size(4 << 30)), "{text}");
        }
        assert_eq!("90".parse::<Span>().unwrap().to_string(), "1m 30s");
        assert!(["0", "4", "-1G", "G"].iter().all(|text| text.parse::<Size>().is_err()));
        assert!(["0", "0s", "soon", "9999y"].iter().all(|text| text.parse::<Span>().is_err()));
    }
}
