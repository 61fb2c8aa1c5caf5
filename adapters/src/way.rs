//! One way in which a CLI signs in: when it is chosen, where its secret is, and what that may be used for.

use crate::Fragment;
use crate::login::Login;
use crate::settings::Lookup;
use policy::{HostPattern, RequestRule};
use schemars::JsonSchema;
use serde::Deserialize;

/// The requests of the four wire formats, for a way that lists none.
const USUAL_REQUESTS: [&str; 12] = [
    "POST /messages",
    "POST /messages/count_tokens",
    "POST /responses",
    "POST /chat/completions",
    "POST /models/*:generateContent",
    "POST /models/*:streamGenerateContent",
    "POST /v1/messages",
    "POST /v1/messages/count_tokens",
    "POST /v1/responses",
    "POST /v1/chat/completions",
    "POST /v1beta/models/*:generateContent",
    "POST /v1beta/models/*:streamGenerateContent",
];
/// As a provider, this stands for any that the person's settings define.
pub const ANY_PROVIDER: &str = "*";

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Auth {
    pub provider: String,
    /// `NAME` or `NAME=VALUE`. Once all of one way's hold, no way without any is tried.
    pub when: Vec<String>,
    /// The same, any one of which rules it out.
    pub unless: Vec<String>,
    /// Why a turn that comes to this way is refused, and the remedy.
    pub unsupported: Option<String>,
    /// The variables or values that may hold the secret.
    pub variables: Vec<String>,
    /// Where the CLI itself keeps it.
    pub login: Option<Login>,
    /// A shell command that prints it.
    pub helper: Option<String>,
    /// The API's base URL, and the host's variables that may replace it.
    pub url: Option<String>,
    pub url_variables: Vec<String>,
    /// Whether the CLI is given the profile's own `url` as it is, and not the relay's.
    pub by_name: bool,
    /// Whether those variables count only when they name loopback. They may be meant for another CLI.
    pub url_only_local: bool,
    /// Whether one of those variables is enough, as for a local model that wants no key.
    pub keyless: bool,
    /// Lines of `NAME: VALUE`, in which the gateway sends the secret. The usual one is a bearer token.
    pub header: Option<String>,
    /// The only requests that get it: `METHOD /PATH` beneath the base URL, or `METHOD HOST/PATH`.
    pub requests: Vec<String>,
    /// Variables or values with more headers, and one with a query, that the gateway adds.
    pub headers: Vec<String>,
    pub query: Option<String>,
    /// The variables that make the CLI trust the gateway at those hosts, if not all the usual ones.
    pub trust: Vec<String>,
    /// Hosts that it needs with no secret.
    pub hosts: Vec<HostPattern>,
    /// The variables and values that go with it and hold no secret.
    pub passes: Vec<String>,
    pub set: Fragment,
}

/// What is added to each of a profile's ways.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct EveryAuth {
    pub headers: Vec<String>,
    pub passes: Vec<String>,
    pub trust: Vec<String>,
}

impl Auth {
    pub(crate) fn applies(&self, lookup: &Lookup) -> bool {
        self.when.iter().all(|it| lookup.holds(it))
            && !self.unless.iter().any(|it| lookup.holds(it))
    }

    pub(crate) fn signatures(&self) -> Option<Vec<(String, String)>> {
        let lines = self.header.as_deref().unwrap_or("authorization: Bearer {{secret}}").lines();
        lines
            .map(|line| {
                line.split_once(':').map(|(name, value)| (name.trim().into(), value.trim().into()))
            })
            .collect()
    }

    /// Its requests for inference, as the profile writes them.
    pub fn requests(&self) -> Vec<&str> {
        let has_a_base = self.url.is_some() || !self.url_variables.is_empty();
        match self.requests.is_empty() && has_a_base {
            true => USUAL_REQUESTS.into(),
            false => self.requests.iter().map(String::as_str).collect(),
        }
    }

    /// One of them, with whether it is beneath the `base`, which is a host and a path.
    pub(crate) fn rule(request: &str, base: &str) -> Result<(RequestRule, bool), String> {
        match request.split_once(" /") {
            Some((method, path)) => Ok((format!("{method} {base}/{path}").parse()?, true)),
            None => Ok((request.parse()?, false)),
        }
    }

    /// Every place that its secret may come from, for a reviewer.
    pub fn sources(&self) -> Vec<String> {
        let mut sources: Vec<_> = self.variables.iter().map(|name| format!("${name}")).collect();
        sources.extend(
            self.helper.iter().map(|command| format!("the output of `{command}` on the host")),
        );
        sources.extend(self.headers.iter().chain(&self.query).map(|name| format!("${name}")));
        for Login { files, keyring, keychain, token, fields, refresh, .. } in self.login.iter() {
            let pointers =
                [token].into_iter().chain(fields.values()).cloned().collect::<Vec<_>>().join(" ");
            sources.extend(files.iter().map(|file| format!("{pointers} of {}", file.display())));
            sources.extend(
                (!keyring.is_empty())
                    .then(|| format!("the output of `{}` on the host", keyring.join(" "))),
            );
            sources.extend(
                (!keychain.is_empty())
                    .then(|| format!("a Mac's keychain item `{}`", keychain.join(" "))),
            );
            let renewers = refresh.iter().flat_map(|refresh| {
                refresh
                    .hosts
                    .iter()
                    .map(ToString::to_string)
                    .chain(refresh.url_variables.iter().map(|name| format!("${name}")))
            });
            sources.extend(renewers.map(|host| format!("an access token renewed at {host}")));
            sources.extend(refresh.iter().map(|refresh| {
                format!("an access token renewed by {:?} {:?}", refresh.args, refresh.env)
            }));
        }
        sources
    }

    /// Every host that it may open, for a reviewer.
    pub fn destinations(&self) -> Vec<String> {
        let api = self
            .url
            .iter()
            .map(|url| policy::endpoint("", url).map_or(url.clone(), |at| at.to_string()));
        let named = self.requests.iter().filter(|it| !it.contains(" /"));
        let api = api.chain(named.filter_map(|it| it.split([' ', '/']).nth(1)).map(Into::into));
        let moved = self.url_variables.iter().map(|name| format!("the host in ${name}"));
        api.chain(moved).chain(self.hosts.iter().map(ToString::to_string)).collect()
    }
}
