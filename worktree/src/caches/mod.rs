//! Shows the person's package and build caches, copy on write.
//!
//! What a seat writes goes to a **slot**: a directory that belongs to the repository and that one turn
//! at a time holds. So later turns find it, and neither a turn beside it nor the person does.

mod crates;
mod settings;

use crate::layers;
use crate::project::Project;
use anyhow::{Context, Result};
use cap_std::fs::Dir;
use policy::{Additions, Network, Places, Terms, absolute_variable, private_directory};
use sandbox::{Access, Resolved, Source, resolve};
use serde::Deserialize;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

const OVERLAID: &str = "your cache, copy on write";
const READ: &str = "your cache";
const OWN: &str = "the repository's own cache";
const SETTINGS: &str = "your settings, less their secrets";

static LIST: LazyLock<BTreeMap<String, Cache>> = LazyLock::new(|| {
    toml::from_str(include_str!("../../caches.toml")).expect("the built-in list is well formed")
});

/// As `caches.toml` describes it.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Cache {
    path: PathBuf,
    mac: Option<PathBuf>,
    variable: Option<String>,
    rc: BTreeMap<PathBuf, String>,
    parts: Vec<PathBuf>,
    hidden: Vec<PathBuf>,
    only: Vec<String>,
    indexes: Vec<PathBuf>,
    read: Option<(String, String)>,
}

struct Caches<'a> {
    places: &'a Places,
    project: &'a Project,
    dir: &'a Path,
    /// Whether the seat may fetch from any host.
    is_online: bool,
    /// Whether the turn is only planned, so that nothing is made.
    review: bool,
    /// Once it is taken. The lock lasts as long as the file is open.
    slot: Option<(PathBuf, File)>,
    /// The slot's directory for the caches that have no overlay. Seats write there, so it is only
    /// touched through this handle, which no link can lead out of.
    own: Option<Dir>,
}

fn place(project: &Project) -> PathBuf {
    project.state.join("caches")
}

/// Where the host has pnpm's store, and where a seat without mounts has its own.
pub(crate) fn pnpm_store(places: &Places, layout: &sandbox::Layout) -> Option<[policy::OsText; 2]> {
    LIST.get("pnpm")
        .map(|it| [it.on_the_host(places), layout.home().join(&it.path)].map(policy::OsText))
}

/// Each slot that no turn holds, locked.
pub fn idle_slots(project: &Project) -> impl Iterator<Item = (PathBuf, File)> {
    let slots = place(project).read_dir().into_iter().flatten().flatten();
    slots.filter_map(|slot| lock(slot.path()).ok().flatten())
}

fn lock(slot: PathBuf) -> std::io::Result<Option<(PathBuf, File)>> {
    Ok(crate::journal::lock(&slot.join("lock"), true)?.map(|file| (slot, file)))
}

impl Cache {
    fn on_the_host(&self, places: &Places) -> PathBuf {
        let usual = self.mac.as_ref().filter(|_| cfg!(target_os = "macos")).unwrap_or(&self.path);
        let bases =
            [(".cache", "XDG_CACHE_HOME"), (".local/share", "XDG_DATA_HOME"), ("go", "GOPATH")];
        let moved = bases.iter().find_map(|(base, variable)| {
            let inside = usual.strip_prefix(base).ok()?;
            Some(std::env::split_paths(&absolute_variable(variable)?).next()?.join(inside))
        });
        let home = std::env::home_dir().unwrap_or(places.home.clone());
        self.variable.as_deref().and_then(absolute_variable).or(moved).unwrap_or(home.join(usual))
    }

    /// What is covered in the host's cache at `top`.
    fn hidden_in(&self, top: &Path) -> Vec<PathBuf> {
        let listed =
            (!self.only.is_empty()).then(|| top.read_dir().ok()).flatten().into_iter().flatten();
        let is_shown = |name: &str| self.only.iter().any(|start| name.starts_with(start));
        let others =
            listed.flatten().filter(|entry| !is_shown(&entry.file_name().to_string_lossy()));
        let all = others.map(|entry| entry.path()).chain(self.hidden.iter().map(|it| top.join(it)));
        all.filter(|path| path.exists() && !path.is_symlink()).collect()
    }

    fn parts(&self) -> Vec<&Path> {
        let whole = self.parts.is_empty().then_some(Path::new(""));
        self.parts.iter().map(PathBuf::as_path).chain(whole).collect()
    }
}

/// Adds the caches to a seat's policy. It holds its slot for as long as the file is open. With `apart`,
/// the slot is there, and has nothing of any other turn's.
pub fn show(
    terms: &Terms,
    project: &Project,
    review: bool,
    apart: Option<PathBuf>,
    policy: &mut Additions,
) -> Result<Option<File>> {
    let Terms { places, dir, grants, .. } = *terms;
    let is_online = grants.network == Some(Network::Open) || grants.hosts().next().is_some();
    let slot = apart.map(lock).transpose()?.flatten();
    let mut caches = Caches { places, project, dir, is_online, review, slot, own: None };
    caches.show(policy).map(|()| caches.slot.map(|(_, lock)| lock))
}

impl Caches<'_> {
    fn show(&mut self, policy: &mut Additions) -> Result<()> {
        for (name, cache) in &*LIST {
            let failed =
                || format!("cannot ready the cache of {name}. `seatbox gc --all` clears it");
            self.show_one(name, cache, policy).with_context(failed)?;
        }
        // It cannot link files from one mount to another, and would warn each time.
        policy.set_env_unless_set("UV_LINK_MODE", "copy");
        let mise = self.places.config.with_file_name("mise/config.toml");
        if let Some(mise) = settings::without_secrets(&mise, &["tools"]) {
            put_at_home(".config/mise/config.toml".as_ref(), mise.text, policy);
        }
        // What a project's file has mise run is contained too.
        policy.set_env_unless_set("MISE_TRUSTED_CONFIG_PATHS", "/");
        Ok(())
    }

    fn show_one(&mut self, name: &str, cache: &Cache, policy: &mut Additions) -> Result<()> {
        let (named, has_mounts) = (cache.on_the_host(self.places), policy.layout.tier.has_mounts());
        // One that the host makes later is then at the same path.
        let has_a_place =
            named.is_dir() || (has_mounts && self.project.is_a_repository() && !named.exists());
        let Some(found) = has_a_place.then(|| self.usable(&named, policy)).flatten() else {
            return self.show_own(name, cache, policy);
        };
        let granted = grant_over(&found.real, policy);
        let is_cargo = name == "cargo";
        let settings = is_cargo
            .then(|| settings::without_secrets(&found.real.join("config.toml"), &[]))
            .flatten();
        let hidden = cache.hidden_in(&found.real);
        hidden.iter().for_each(|path| policy.hide(path.clone(), "what is private in a cache"));
        let (mut top, mut is_overlaid) = (policy.layout.home().join(&cache.path), false);
        if granted == Some(Access::Write) {
            tell(cache, &named, policy);
            return Ok(());
        } else if has_mounts && granted.is_none() {
            for (at, target) in &found.links {
                policy.put(at, Source::Link(target.clone()), Access::Read, OVERLAID);
            }
            if !cache.parts.is_empty() {
                policy.put(
                    &found.real,
                    Source::Empty,
                    Access::Write,
                    "private, and gone after the turn",
                );
            }
            top = found.real.clone();
        } else if is_cargo && !has_mounts && self.can_read_crates(&found, settings.as_ref())? {
            let parts = cache.parts().into_iter().chain(["config.toml".as_ref()]);
            parts.for_each(|part| policy.show_if_present(named.join(part), Access::Run, READ));
            tell(cache, &named, policy);
            return Ok(());
        }
        for part in cache.parts() {
            let lower = Some(named.join(part)).filter(|it| has_mounts && it.is_dir());
            let lower = lower.and_then(|it| self.usable(&it, policy));
            let at: PathBuf = top.join(part).components().collect();
            if grant_over(&at, policy) == Some(Access::Write) {
                continue;
            }
            // What is hidden is covered only at its own path.
            let hides = |lower: &Resolved| {
                let mut sealed = policy.hidden.iter().map(|it| &it.path);
                !hidden.is_empty() || sealed.any(|it| it.starts_with(&lower.real))
            };
            let lower = lower.filter(|lower| lower.real == at || !hides(lower));
            match lower.filter(|it| layers::can_lie_over(self.places, &it.real)) {
                Some(lower) => {
                    policy.put(
                        at,
                        self.layer(name, cache, part, lower.real)?,
                        Access::Write,
                        OVERLAID,
                    );
                    is_overlaid = true;
                }
                None => self.link_to_own(&Path::new(name).join(part), &at, policy)?,
            }
        }
        if let Some(settings) = settings {
            policy.put(
                top.join("config.toml"),
                Source::Text(settings.text.into()),
                Access::Write,
                SETTINGS,
            );
        }
        tell(cache, if top == found.real { &named } else { &top }, policy);
        if let Some((variable, value)) = cache.read.as_ref().filter(|_| !has_mounts) {
            policy.show(&found, Access::Run, READ);
            policy.set_env(variable, value.replace("{}", &named.to_string_lossy()));
        }
        if let Some(own) = self.own.as_ref().filter(|_| is_cargo && !is_overlaid) {
            crates::seed(&found.real.join("registry"), &self.dir.join("Cargo.lock"), own);
        }
        Ok(())
    }

    /// For a cache that has no place at its path on the host.
    fn show_own(&mut self, name: &str, cache: &Cache, policy: &mut Additions) -> Result<()> {
        let top = policy.layout.home().join(&cache.path);
        tell(cache, &top, policy);
        cache.parts().into_iter().try_for_each(|part| {
            self.link_to_own(
                &Path::new(name).join(part),
                top.join(part).components().as_path(),
                policy,
            )
        })
    }

    /// Has `at` lead to a directory `inside` the slot. Outside a repository, nothing is kept.
    fn link_to_own(&mut self, inside: &Path, at: &Path, policy: &mut Additions) -> Result<()> {
        let shown = policy.layout.private.join("cache");
        if !self.project.is_a_repository() {
            let is_private = at.starts_with(&policy.layout.private);
            (!is_private).then(|| policy.put(at, Source::Empty, Access::Write, OWN));
            return Ok(());
        } else if self.own.is_none() {
            let own = self.slot()?.join("own");
            if !self.review {
                private_directory(&own)?;
                self.own = Some(Dir::open_ambient_dir(&own, cap_std::ambient_authority())?);
            }
            policy.put(&shown, Source::Host(own), Access::Write, OWN);
        }
        // A cache that a seat has spoilt costs a download.
        self.own
            .iter()
            .filter(|own| !own.is_dir(inside))
            .for_each(|own| drop(own.create_dir_all(inside)));
        policy.put(at, Source::Link(shown.join(inside).components().collect()), Access::Read, OWN);
        Ok(())
    }

    fn layer(&mut self, name: &str, cache: &Cache, part: &Path, lower: PathBuf) -> Result<Source> {
        let layer = self.slot()?.join("layers").join(name).join(part);
        if self.review {
            return Ok(Source::Overlay { lower, layer });
        }
        undo_cleaning(&layer.join("upper"));
        let indexes = cache.indexes.iter().filter_map(|it| it.strip_prefix(part).ok());
        indexes.for_each(|index| drop_outdated(&layer.join("upper"), &lower, index));
        layers::over(&lower, &layer)
    }

    /// A place on the host, unless it holds more than a cache or a seat had a say in where it is.
    fn usable(&self, path: &Path, policy: &Additions) -> Option<Resolved> {
        let found = resolve(path).ok()?;
        let Places { state, config, .. } = self.places;
        let ours = self.project.trees.iter().map(PathBuf::as_path).chain([self.dir, state, config]);
        let overlaps = |tree: &Path| {
            !self.places.holds_home(tree) && found.hops().any(|hop| hop.starts_with(tree))
                || tree.starts_with(&found.real)
        };
        let is_planted = found.links.iter().any(|(at, _)| policy.can_write(at));
        (!is_planted && !self.places.holds_home(&found.real) && !ours.into_iter().any(overlaps))
            .then_some(found)
    }

    /// With no overlay, cargo rebuilds nothing only if its home is the host's. That is read-only, so
    /// it suits a seat that fetches nothing.
    fn can_read_crates(
        &mut self,
        home: &Resolved,
        settings: Option<&settings::Settings>,
    ) -> Result<bool> {
        let (registry, has_settings) =
            (home.real.join("registry"), home.real.join("config.toml").exists());
        let is_plain =
            !home.real.join("config").exists() && settings.map_or(!has_settings, |it| it.is_whole);
        Ok(!self.is_online
            && is_plain
            && registry.is_dir()
            && (!self.project.is_a_repository()
                || crates::has_all(&registry, &self.slot()?.join("own/cargo/registry"))))
    }

    /// The first slot that is free.
    fn slot(&mut self) -> Result<PathBuf> {
        if self.review {
            return Ok(place(self.project).join("SLOT"));
        }
        for number in 0.. {
            if let Some((slot, _)) = &self.slot {
                return Ok(slot.clone());
            }
            let slot = place(self.project).join(number.to_string());
            if !slot.exists() {
                self.project.create_state().and_then(|()| private_directory(&slot))?;
            }
            self.slot = lock(slot)?;
        }
        unreachable!("there is always another number")
    }
}

/// The access that the person has granted to `path`, or to a tree around it.
fn grant_over(path: &Path, policy: &Additions) -> Option<Access> {
    let grants = policy.entries.iter().filter(|it| it.in_place() && path.starts_with(&it.path));
    // A grant of HOME leaves its dotfiles out.
    let is_hidden = |grant: &Path| {
        let mut hidden = policy.hidden.iter().map(|it| &it.path);
        hidden.any(|it| path.starts_with(it) && it.starts_with(grant) && it != grant)
    };
    grants.map(|it| if is_hidden(&it.path) { Access::Read } else { it.access }).max()
}

fn put_at_home(file: &Path, text: String, policy: &mut Additions) {
    policy.put(policy.layout.home().join(file), Source::Text(text.into()), Access::Write, SETTINGS);
}

/// Says where the seat finds a cache.
fn tell(cache: &Cache, path: &Path, policy: &mut Additions) {
    cache.variable.iter().for_each(|variable| policy.set_env(variable, path));
    let quoted = serde_json::json!(path.to_string_lossy()).to_string();
    cache.rc.iter().for_each(|(file, text)| put_at_home(file, text.replace("{}", &quoted), policy));
}

/// Shows again what a seat's `cache clean` took out of sight at the top of the person's cache.
fn undo_cleaning(upper: &Path) {
    for entry in upper.read_dir().into_iter().flatten().flatten() {
        // These are the kernel's two marks for what was removed. Most entries have neither.
        if entry.file_type().is_ok_and(|kind| kind.is_char_device()) {
            let _ = fs::remove_file(entry.path());
        } else {
            let _ = rustix::fs::lremovexattr(entry.path(), "user.overlay.opaque");
        }
    }
}

/// Removes each file beneath `inside` of a layer's `upper` that the host has a newer version of.
/// A failure costs at most a download.
fn drop_outdated(upper: &Path, lower: &Path, inside: &Path) {
    let is_plain = |path: &Path| path.symlink_metadata().is_ok_and(|found| found.is_dir());
    let top = upper.join(inside);
    if !is_plain(&top) {
        return;
    }
    for entry in top.read_dir().into_iter().flatten().flatten() {
        let inside = inside.join(entry.file_name());
        let times = || {
            Some((
                entry.metadata().ok()?.modified().ok()?,
                lower.join(&inside).metadata().ok()?.modified().ok()?,
            ))
        };
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            (inside.iter().count() < 20).then(|| drop_outdated(upper, lower, &inside));
        } else if times().is_some_and(|(seats, hosts)| seats < hosts) {
            let _ = fs::remove_file(entry.path());
        }
    }
}
