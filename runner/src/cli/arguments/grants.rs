//! The flags that grant something.

use super::values::one_of;
use anyhow::{Context, Result, bail};
use clap::Args;
use clap::builder::{OsStringValueParser, TypedValueParser};
use policy::{
    EnvGrant, Glob, Grants, Network, OsText, Places, RequestRule, SecretGrant, Size, Span,
};
use std::num::{NonZeroU16, NonZeroU32};
use std::path::PathBuf;

#[derive(Args)]
#[command(next_help_heading = "Grants")]
pub struct GrantFlags {
    /// Which hosts it reaches: none, its vendor's and those that you allow, or any public one
    #[arg(long, value_parser = one_of::<Network>(&["none", "api-only", "open"]))]
    network: Option<Network>,
    /// Allow a host, *.DOMAIN, or a group: crates, npm, pypi, go, maven, rubygems, github
    #[arg(long, value_name = "HOST[:PORT]")]
    allow_host: Vec<String>,
    /// Allow only such requests to a host, like 'GET api.github.com/repos/me/*'
    #[arg(long, value_name = "'METHOD HOST/PATH'")]
    allow_request: Vec<RequestRule>,
    /// Give the seat a stand-in for $NAME, which becomes the real value only on the way to HOST
    #[arg(long, value_name = "NAME=HOST")]
    secret: Vec<String>,
    /// Show the seat's server on this port of your loopback
    #[arg(long, value_name = "PORT")]
    publish: Vec<NonZeroU16>,
    /// Also show this path, or this secret file, read-only
    #[arg(long, value_name = "PATH")]
    read: Vec<PathBuf>,
    /// Also let an execute seat write this path
    #[arg(long, value_name = "PATH")]
    write: Vec<PathBuf>,
    /// Keep matching files in the directory out of view, such as '*.sqlite' or data/
    #[arg(long, value_name = "GLOB")]
    hide: Vec<Glob>,
    /// Pass a variable in, or set one
    #[arg(long, value_name = "NAME[=VALUE]", value_parser = OsStringValueParser::new().try_map(|text| EnvGrant::try_from(OsText::from(text))))]
    env: Vec<EnvGrant>,
    /// End it after this long, such as 90s or 10m
    #[arg(long, value_name = "TIME")]
    timeout: Option<Span>,
    /// End it above this much memory, such as 512M or 4G
    #[arg(long, value_name = "SIZE")]
    memory: Option<Size>,
    /// End it above this many processes and threads
    #[arg(long, value_name = "N")]
    processes: Option<NonZeroU32>,
    /// End it once it has written this much to a disk, such as 10G
    #[arg(long, value_name = "SIZE")]
    disk: Option<Size>,
}

/// A host or a group. The name of a tool would pass for a host's, and grant nothing that the tool needs.
pub fn typed_hosts(text: &str) -> Result<Vec<policy::HostPattern>> {
    let group = match &*text.trim().to_lowercase() {
        "pip" | "uv" | "python" => "pypi",
        "cargo" | "rust" => "crates",
        "yarn" | "pnpm" | "bun" | "node" => "npm",
        "mvn" | "gradle" => "maven",
        "gem" | "bundler" => "rubygems",
        _ => return Ok(policy::host_group(text)?),
    };
    bail!(
        "the hosts that {text} needs are called {group}. For a host that is named {text}, write {text}:443"
    )
}

impl GrantFlags {
    pub fn grants(self, places: &Places) -> Result<Grants> {
        fn said<T>(list: Vec<T>) -> Option<Vec<T>> {
            Some(list).filter(|list| !list.is_empty())
        }
        let paths = |paths: Vec<PathBuf>| -> Result<_> {
            let absolute = |path: PathBuf| {
                let mut full = std::path::absolute(places.expand(&path))?;
                // With `..` left in, a path could seem to lie beneath a standing grant.
                if full.iter().any(|part| part == "..") {
                    full = full.canonicalize()?;
                }
                full.metadata().map(|_| OsText(full))
            };
            let checked = paths.into_iter().map(|path| {
                absolute(path.clone())
                    .with_context(|| format!("cannot grant {path:?} (check the path)"))
            });
            Ok(said(checked.collect::<Result<_>>()?))
        };
        let hosts =
            self.allow_host.iter().map(|host| typed_hosts(host)).collect::<Result<Vec<_>>>()?;
        let secrets =
            self.secret.iter().map(|text| SecretGrant::all_in(text).map_err(anyhow::Error::msg));
        let secrets = secrets.collect::<Result<Vec<_>>>()?;
        let Self { network, read, write, hide, env, timeout, memory, processes, disk, .. } = self;
        Ok(Grants {
            network,
            allow_host: said(hosts.concat()),
            allow_request: said(self.allow_request),
            secret: said(secrets.concat()),
            publish: said(self.publish),
            read: paths(read)?,
            write: paths(write)?,
            hide,
            env: said(env),
            timeout,
            memory,
            processes,
            disk,
            ..Grants::default()
        })
    }
}
