//! Secrets that stay outside a seat, and the stand-ins that it holds.

use crate::{Endpoint, HostPattern, RequestRule, host_group};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use std::fmt;
use std::str::FromStr;
use std::time::SystemTime;

/// Clients tell what kind of token they hold from these, so a stand-in starts as the real one does.
pub(crate) const KINDS: [&str; 9] =
    ["sk-ant-oat01-", "gho_", "ghp_", "ghs_", "ghu_", "github_pat_", "glpat-", "npm_", "pypi-"];
/// In seconds since 1970: the start of 2100.
const FAR_FUTURE: u64 = 4_102_444_800;

/// What a JSON Web Token says of its holder, if `token` is one.
pub fn claims(token: &str) -> Option<Value> {
    let encoded = token.split('.').nth(1)?.trim_end_matches('=');
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(encoded).ok()?)
        .ok()
        .filter(Value::is_object)
}

/// What a seat holds in place of `secret`. It ends in `name`. A CLI reads its account from a
/// token's claims, so those are kept, with no signature and no expiry.
pub fn stand_in(secret: &str, name: &str) -> String {
    let kind = KINDS.iter().find(|kind| secret.starts_with(**kind)).unwrap_or(&"");
    let Some(mut claims) = claims(secret) else { return format!("{kind}{name}") };
    claims["exp"] = FAR_FUTURE.into();
    let [header, claims] = [r#"{"alg":"none"}"#.into(), claims.to_string()]
        .map(|it| BASE64_URL_SAFE_NO_PAD.encode(it));
    format!("{kind}{header}.{claims}.{name}")
}

/// A vendor's key or token. It has no `Debug`, so that it cannot reach a message.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Key {
    /// Empty for a server that wants none.
    pub secret: String,
    pub expires: Option<SystemTime>,
}

/// How a vendor's stand-in ends.
pub const VENDOR_STAND_IN: &str = "seatbox-holds-the-real-key";
/// Why a request to the vendor is refused. A CLI makes some of these unasked, and does without.
pub const NOT_INFERENCE: &str = "the profile does not list it for inference";

/// How the gateway signs a CLI's requests for inference.
#[derive(Clone, Default)]
pub struct Vendor {
    /// The URL that the relay stands for.
    pub base: Option<String>,
    /// The only requests that get the key.
    pub requests: Vec<RequestRule>,
    /// The hosts that the CLI dials by their real names.
    pub dialled: Vec<HostPattern>,
    /// The variables that make the CLI trust the gateway there. Empty for all the usual ones.
    pub trust: Vec<String>,
    /// The key's headers, each with `{{secret}}` in its value.
    pub signatures: Vec<(String, String)>,
    pub key: Key,
    /// What else the person's settings add to each request.
    pub headers: Vec<(String, String)>,
    pub query: String,
}

/// `NAME=HOST`: the variable's stand-in is made real on the way to that host.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct SecretGrant {
    pub name: String,
    pub host: HostPattern,
    /// Whether the host was written with `http://`.
    in_clear: bool,
}

impl SecretGrant {
    /// One grant for the host that `text` names, or for each of a group.
    pub fn all_in(text: &str) -> Result<Vec<Self>, String> {
        let is_name = |name: &str| {
            name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
                && !["", "HOME", "TMPDIR"].contains(&name)
        };
        // The text is not repeated, since a person may have put the value in it.
        let form = "write a secret as NAME=HOST, such as GH_TOKEN=github.com, and put its value in that variable";
        let (name, host) =
            text.split_once('=').filter(|(name, _)| is_name(name.trim())).ok_or(form)?;
        let host = host.trim().trim_end_matches('/').trim_start_matches("https://");
        let in_clear = host.starts_with("http://");
        let hosts = host_group(host.trim_start_matches("http://")).map_err(|_| form)?;
        Ok(hosts
            .into_iter()
            .map(|host| Self { name: name.trim().into(), host, in_clear })
            .collect())
    }

    /// A seat chooses whether to use TLS, so without it the secret goes only where the person said so.
    pub fn goes_to(&self, endpoint: &Endpoint, is_tls: bool) -> bool {
        self.host.matches(endpoint) && (is_tls || self.in_clear || endpoint.host.is_loopback())
    }

    pub(crate) fn within(&self, wider: &Self) -> Option<Self> {
        let host = self.host.within(&wider.host).filter(|_| self.name == wider.name)?;
        Some(Self { host, in_clear: self.in_clear && wider.in_clear, name: self.name.clone() })
    }
}

impl FromStr for SecretGrant {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let [one] = Self::all_in(text)?.try_into().map_err(|_| "name one host")?;
        Ok(one)
    }
}

impl fmt::Display for SecretGrant {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}={}{}", self.name, if self.in_clear { "http://" } else { "" }, self.host)
    }
}

pub(crate) fn secrets_and_groups<'de, D: Deserializer<'de>>(
    from: D,
) -> Result<Option<Vec<SecretGrant>>, D::Error> {
    let groups = Vec::<String>::deserialize(from)?.into_iter().map(|it| SecretGrant::all_in(&it));
    Ok(Some(groups.collect::<Result<Vec<_>, _>>().map_err(serde::de::Error::custom)?.concat()))
}

/// Whether a variable's or a header's name says that it holds a secret.
pub fn names_a_secret(name: &str) -> bool {
    #[rustfmt::skip]
    const WORDS: &[&str] = &[
        "TOKEN", "KEY", "APIKEY", "SECRET", "PASSWORD", "PASSWD", "CREDENTIAL", "CREDENTIALS",
        "AUTH", "AUTHORIZATION", "PAT",
    ];
    let starts = name.match_indices(char::is_uppercase).map(|(at, _)| at);
    // The last word of a name like `authToken`.
    let last =
        starts.rev().find(|at| name[..*at].ends_with(char::is_lowercase)).map(|at| &name[at..]);
    name.split(['_', '-']).chain(last).any(|word| WORDS.contains(&&*word.to_uppercase()))
}
