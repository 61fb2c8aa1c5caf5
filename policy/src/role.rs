//! A role: a ceiling on what a seat may be granted, whatever its repository or task asks for.

use crate::input::{MAX_SETTINGS, read_text, with_hint};
use crate::{
    EnvGrant, Error, Grants, HostPattern, Network, OsText, Places, RequestRule, SecretGrant, Size,
    Span, Tool, check_name,
};
use schemars::JsonSchema;
use serde::Deserialize;
use std::collections::BTreeSet;
use std::num::{NonZeroU16, NonZeroU32};
use std::path::{Component, Path};

const VERSION: u32 = 1;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Role {
    #[serde(rename = "$schema")]
    _schema: Option<String>,
    /// Always 1.
    role_version: u32,
    /// The same as the file's name.
    name: String,
    #[serde(rename = "description")]
    _description: Option<String>,
    tools: Option<BTreeSet<Tool>>,
    network: Option<Network>,
    /// An absolute path bounds the paths that can be granted. A relative one names a part of the
    /// seat's directory, and the rest of that is then out of view.
    paths: Option<Vec<String>>,
    /// The only hosts that can be granted, beside those of `allowRequest`.
    #[serde(default, deserialize_with = "crate::hosts_and_groups")]
    allow_host: Option<Vec<HostPattern>>,
    /// The only requests to the hosts that these name.
    #[serde(default)]
    allow_request: Vec<RequestRule>,
    #[serde(default, deserialize_with = "crate::credentials::secrets_and_groups")]
    secret: Option<Vec<SecretGrant>>,
    env: Option<Vec<EnvGrant>>,
    publish: Option<Vec<NonZeroU16>>,
    timeout: Option<Span>,
    memory: Option<Size>,
    processes: Option<NonZeroU32>,
    disk: Option<Size>,
}

/// A path that bounds others, without a final `/**`. With `..` in it, it would bound nothing.
pub fn plain_path(written: &Path) -> Result<OsText, String> {
    let path = written.parent().filter(|_| written.ends_with("**")).unwrap_or(written);
    if path.to_string_lossy().contains(['*', '?'])
        || path.components().any(|part| part == Component::ParentDir)
    {
        return Err(format!(
            "the path {written:?} has a pattern or `..`. Name a file or a directory"
        ));
    }
    Ok(OsText(path.components().filter(|part| *part != Component::CurDir).collect()))
}

impl Role {
    pub fn load(places: &Places, name: &str) -> Result<Grants, Error> {
        check_name("a role", name)?;
        let file = places.config.join(format!("roles/{name}.json"));
        let problem = |problem: String| Error::File { file: file.display().to_string(), problem };
        let text = read_text(&file, MAX_SETTINGS)?.ok_or_else(|| {
            problem("there is no such role. Write that file, or name another".into())
        })?;
        Self::parse(places, name, &text).map_err(problem)
    }

    fn parse(places: &Places, name: &str, text: &str) -> Result<Grants, String> {
        let role: Self = serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|error| with_hint(&error.to_string()))?;
        if role.role_version != VERSION {
            return Err(format!(
                "roleVersion is {}, and this seatbox reads {VERSION}. Mend it, or upgrade seatbox",
                role.role_version
            ));
        }
        if !role.name.eq_ignore_ascii_case(name) {
            return Err(format!("its name is {:?}. Make that the same as the file's", role.name));
        }
        let (mut outside, mut within) = (Vec::new(), Vec::new());
        for written in role.paths.iter().flatten() {
            let path = plain_path(&places.expand(written.as_ref()))?;
            if path.is_absolute() { &mut outside } else { &mut within }.push(path);
        }
        // With only absolute paths the directory is not narrowed. With none at all, nothing is left.
        let narrows = !within.is_empty() || role.paths.as_ref().is_some_and(Vec::is_empty);
        // A ceiling may name what this host does not have.
        let outside =
            role.paths.map(|_| outside.into_iter().filter(|path| path.exists()).collect());
        let Self { tools, secret, env, publish, timeout, memory, processes, disk, .. } = role;
        let ruled = role.allow_request.iter().map(|rule| rule.host.clone());
        let allow_host = role.allow_host.map(|hosts| hosts.into_iter().chain(ruled).collect());
        Ok(Grants {
            // A list of hosts would bound nothing on an open network.
            network: role.network.or(allow_host.as_ref().map(|_| Network::ApiOnly)),
            allow_host,
            allow_request: None,
            only_requests: role.allow_request,
            read: outside.clone(),
            write: outside,
            within: narrows.then_some(within),
            hide: Vec::new(),
            leave_out: Vec::new(),
            own_setup: None,
            check: None,
            tools,
            secret,
            env,
            publish,
            timeout,
            memory,
            processes,
            disk,
        })
    }

    /// What is left of `granted` under a role's `ceiling`. Where nothing is granted a role gives its
    /// network, tools and paths to read, and no more. `usual` has the limits that apply then.
    pub fn bound(ceiling: Grants, granted: Grants, usual: &Grants) -> Grants {
        let Grants { timeout, memory, processes, disk, .. } = *usual;
        let nothing = Grants {
            allow_host: Some(Vec::new()),
            secret: Some(Vec::new()),
            publish: Some(Vec::new()),
            env: Some(Vec::new()),
            write: Some(Vec::new()),
            timeout,
            memory,
            processes,
            disk,
            ..Grants::default()
        };
        granted.or(nothing).intersect(ceiling)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 2000, ..Default::default()
        })]

        #[test]
        fn a_relative_path_that_is_accepted_stays_inside_the_directory(path in r"(\.|\.\.|/|\*|a|~){0,8}") {
            let places = Places::new("/home".into(), "/state".into(), "/config".into());
            let text = serde_json::json!({ "roleVersion": 1, "name": "r", "paths": [path] }).to_string();
            for part in Role::parse(&places, "r", &text).iter().flat_map(|grants| &grants.within).flatten() {
                prop_assert!(part.components().all(|one| matches!(one, Component::Normal(_))), "{:?}", part);
            }
        }
    }
}
