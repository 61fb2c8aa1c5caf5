//! The host's crates, for a seat that has no overlay on them.

use cap_std::fs::{Dir, OpenOptions};
use std::path::{Path, PathBuf};
use std::{fs, io};

/// Whether the host's `registry` has each crate that seats have in their `own`.
pub fn has_all(registry: &Path, own: &Path) -> bool {
    let list = |directory: PathBuf| directory.read_dir().into_iter().flatten().flatten();
    let mut archives = list(own.join("cache")).flat_map(|source| list(source.path()));
    archives
        .all(|it| it.path().strip_prefix(own).is_ok_and(|inside| registry.join(inside).exists()))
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
pub fn seed(registry: &Path, lock: &Path, cache: &Dir) {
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
