//! The words in which a network is granted: how far it reaches, and the named groups of hosts.

use crate::{BadHost, HostPattern};
use serde::{Deserialize, Deserializer, Serialize};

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

impl std::fmt::Display for Network {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(f)
    }
}

const HOST_GROUPS: [(&str, &[&str]); 7] = [
    ("crates", &["crates.io", "index.crates.io", "static.crates.io"]),
    ("npm", &["registry.npmjs.org", "registry.yarnpkg.com"]),
    ("pypi", &["pypi.org", "files.pythonhosted.org"]),
    ("go", &["proxy.golang.org", "sum.golang.org"]),
    (
        "maven",
        &[
            "repo.maven.apache.org",
            "repo1.maven.org",
            "plugins.gradle.org",
            "plugins-artifacts.gradle.org",
        ],
    ),
    ("rubygems", &["rubygems.org", "index.rubygems.org"]),
    ("github", &["github.com", "api.github.com", "codeload.github.com", "*.githubusercontent.com"]),
];

/// The hosts of a named group, or the one host that `text` spells.
pub fn host_group(text: &str) -> Result<Vec<HostPattern>, BadHost> {
    let group = HOST_GROUPS.iter().find(|(name, _)| name.eq_ignore_ascii_case(text.trim()));
    group.map_or(&[text][..], |(_, hosts)| hosts).iter().map(|host| host.parse()).collect()
}

/// What a person would grant for `HOST[:PORT]`: with no usual port, and its whole group if it has one.
pub fn as_granted(endpoint: &str) -> &str {
    let host = endpoint.strip_suffix(":443").or(endpoint.strip_suffix(":80")).unwrap_or(endpoint);
    HOST_GROUPS.iter().find(|(_, hosts)| hosts.contains(&host)).map_or(host, |(name, _)| name)
}

pub fn hosts_and_groups<'de, D: Deserializer<'de>>(
    from: D,
) -> Result<Option<Vec<HostPattern>>, D::Error> {
    let groups = Vec::<String>::deserialize(from)?.into_iter().map(|text| host_group(&text));
    Ok(Some(groups.collect::<Result<Vec<_>, _>>().map_err(serde::de::Error::custom)?.concat()))
}
