//! Package caches that one repository's execute turns share with each other and with nobody else.

use crate::project::Project;
use anyhow::{Context, Result};
use cap_std::fs::{Dir, OpenOptions};
use policy::{Additions, Places, private_directory};
use sandbox::{Access, Source};
use std::path::{Path, PathBuf};
use std::{env, fs, io};

const WHY: &str = "the repository's package cache";
const VARIABLES: [(&str, &str); 5] = [
    ("npm_config_cache", "npm"),
    ("YARN_CACHE_FOLDER", "yarn"),
    ("PIP_CACHE_DIR", "pip"),
    ("UV_CACHE_DIR", "uv"),
    ("GOMODCACHE", "go"),
];
/// Cargo's home also holds settings that run commands, so only these parts of it are kept.
const CARGO: [&str; 4] = ["registry", "git", ".package-cache", ".package-cache-mutate"];

pub fn show(places: &Places, project: &Project, dir: &Path, policy: &mut Additions) -> Result<()> {
    let cache = project.state.join("cache");
    project.create_state()?;
    private_directory(&cache)?;
    // Seats write here, so it is only touched through a handle that no link can lead out of.
    let handle = Dir::open_ambient_dir(&cache, cap_std::ambient_authority())
        .with_context(|| format!("cannot open {cache:?}"))?;
    // A cache that a seat has spoilt costs a download, and `gc` clears it.
    CARGO[..2].iter().for_each(|part| drop(handle.create_dir_all(Path::new("cargo").join(part))));
    let cargo = env::var_os("CARGO_HOME").map_or_else(|| places.home.join(".cargo"), PathBuf::from);
    seed_crates(&cargo.join("registry"), &dir.join("Cargo.lock"), &handle);

    let inside = policy.layout.private.join("cache");
    policy.put(&inside, Source::Host(cache), Access::Write, WHY);
    for part in CARGO {
        policy.put(
            policy.layout.home().join(".cargo").join(part),
            Source::Link(inside.join("cargo").join(part)),
            Access::Read,
            WHY,
        );
    }
    for (name, part) in VARIABLES {
        policy.set_env_unless_set(name, inside.join(part));
    }
    Ok(())
}

#[derive(serde::Deserialize)]
struct Lock {
    package: Vec<Package>,
}

#[derive(serde::Deserialize)]
struct Package {
    name: String,
    version: String,
}

/// Copies the locked crates that the host has already fetched, so that a build needs no network.
fn seed_crates(registry: &Path, lock: &Path, cache: &Dir) {
    let small =
        lock.symlink_metadata().is_ok_and(|found| found.is_file() && found.len() < 16 << 20);
    let Some(lock) = small.then(|| fs::read_to_string(lock).ok()).flatten() else { return };
    // A seat may have written it, and these words become paths.
    let is_plain = |word: &str| {
        word.starts_with(char::is_alphanumeric)
            && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.+".contains(&byte))
    };
    // Cargo itself says what is wrong with one that cannot be parsed.
    let Ok(Lock { package: mut locked }) = toml::from_str(&lock) else { return };
    locked.retain(|package| is_plain(&package.name) && is_plain(&package.version));
    let copy = |part: PathBuf| -> io::Result<()> {
        let (mut from, to) =
            (fs::File::open(registry.join(&part))?, Path::new("cargo/registry").join(part));
        let draft = to.with_added_extension(sandbox::random_token());
        cache.create_dir_all(to.parent().unwrap_or(&to))?;
        io::copy(
            &mut from,
            &mut cache.open_with(&draft, OpenOptions::new().write(true).create_new(true))?,
        )?;
        cache.rename(draft, cache, to)
    };
    for source in registry
        .join("cache")
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.file_name())
    {
        let index = Path::new("index").join(&source);
        for Package { name, version } in &locked {
            let archive = Path::new("cache").join(&source).join(format!("{name}-{version}.crate"));
            if cache.symlink_metadata(Path::new("cargo/registry").join(&archive)).is_err()
                && registry.join(&archive).exists()
            {
                // Whatever is not copied, cargo fetches.
                let parts = [
                    index.join("config.json"),
                    index.join(".cache").join(index_path(&name.to_lowercase())),
                    archive,
                ];
                parts.into_iter().for_each(|part| drop(copy(part)));
            }
        }
    }
}

/// Where a registry's index keeps a crate. The name is ASCII.
fn index_path(name: &str) -> String {
    match name.len() {
        length @ ..3 => format!("{length}/{name}"),
        3 => format!("3/{}/{name}", &name[..1]),
        _ => format!("{}/{}/{name}", &name[..2], &name[2..4]),
    }
}
