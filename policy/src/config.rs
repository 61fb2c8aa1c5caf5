//! `config.toml`: caps, and standing grants by repository and seat.

use crate::{Grants, HostPattern, OsText, Places, read_toml};
use anyhow::{Context, Result, anyhow, bail};
use serde::Deserialize;
use std::collections::BTreeMap;
use std::fs;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

const ANY: &str = "*";

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// Turns that one seat may start in an hour, failed ones included.
    pub turns_per_hour: u32,
    /// Tasks that `task run` runs at once.
    pub jobs: NonZeroUsize,
    /// How often a failed check goes back to the seat.
    pub check_retries: u32,
    grants: BTreeMap<PathBuf, BTreeMap<String, Grants>>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            turns_per_hour: 60,
            check_retries: 2,
            jobs: NonZeroUsize::new(4).expect("4 is not 0"),
            grants: BTreeMap::new(),
        }
    }
}

impl Config {
    pub fn load(places: &Places) -> Result<Self> {
        let file = places.config.join("config.toml");
        let mut config: Self = read_toml(&file)
            .map_err(|error| misplaced_key(&file).unwrap_or(error.into()))?
            .unwrap_or_default();
        let absolute = |path: &Path| match places.expand(path) {
            path if path.is_absolute() => Ok(path),
            _ => bail!("{}: {path:?} is relative. Start it with / or ~/", file.display()),
        };
        for (repository, seats) in &mut config.grants {
            if repository != Path::new(ANY) {
                pattern(&absolute(repository)?)
                    .with_context(|| format!("{}: {repository:?}", file.display()))?;
            }
            for seat in seats.keys().filter(|seat| *seat != ANY) {
                store::check_seat_name(seat).with_context(|| {
                    format!(
                        "{}: {seat:?} can be no seat. Name one seat, or \"*\" for all",
                        file.display()
                    )
                })?;
            }
            for part in seats.values_mut().flat_map(|grants| &mut grants.within).flatten() {
                let inside = crate::plain_path(part).ok().filter(|part| part.is_relative());
                *part = inside.with_context(|| {
                    format!(
                        "{}: `within` has {:?}. Name a file or directory inside the project",
                        file.display(),
                        part.0
                    )
                })?;
            }
            let paths = seats.values_mut().flat_map(|grants| [&mut grants.read, &mut grants.write]);
            for path in paths.flatten().flatten() {
                *path = OsText(absolute(path)?);
            }
        }
        Ok(config)
    }

    /// Every table of standing grants, under its heading.
    pub fn tables(&self) -> impl Iterator<Item = (String, &Grants)> {
        self.grants.iter().flat_map(|(repository, seats)| {
            seats.iter().map(move |(seat, grants)| (heading(repository, seat), grants))
        })
    }

    /// The headings of the tables that apply to no directory on this host.
    pub fn unused(&self, places: &Places, checkout: &Path) -> Vec<String> {
        let is_unused = |key: &&PathBuf| {
            let path = places.expand(key);
            let fixed = path.ancestors().find(|above| !is_pattern(above)).unwrap_or(&path);
            let mut inside = fixed.read_dir().into_iter().flatten().flatten();
            let holds_projects = inside.any(|entry| entry.path().join(".git").exists())
                || (checkout.starts_with(fixed) && checkout != fixed);
            let is_a_mistake = match crate::enclosing_checkout(fixed) {
                None => fixed == path && holds_projects,
                Some(_) => fixed != path && !path.ends_with("**") && !holds_projects,
            };
            *key != Path::new(ANY) && (!fixed.is_dir() || is_a_mistake)
        };
        self.grants.keys().filter(is_unused).map(|key| format!("[grants.{key:?}]")).collect()
    }

    /// The headings of the tables whose seat is one slip away from a `known` one. A name that adds to
    /// a known one, ends in a number or is far from all may be a seat of another board.
    pub fn mistyped(&self, known: &[String]) -> Vec<String> {
        let known = Vec::from_iter(known.iter().map(|name| name.to_lowercase()));
        let is_mistyped = |seat: &str| {
            known.iter().any(|name| strsim::osa_distance(name, seat) == 1)
                && !known.iter().any(|name| seat.starts_with(name))
                && !seat.ends_with(|last: char| last == '*' || last.is_ascii_digit())
        };
        let tables =
            self.grants.iter().flat_map(|(key, seats)| seats.keys().map(move |it| (key, it)));
        let tables = tables.filter(|(_, seat)| is_mistyped(&seat.to_lowercase()));
        tables.map(|(key, seat)| heading(key, seat)).collect()
    }

    /// For each kind of grant the closest table speaks: by its [`Scope`], and then a seat's own
    /// before that for any seat.
    pub fn standing(
        &self,
        places: &Places,
        [root, checkout]: [&Path; 2],
        seat: Option<&str>,
    ) -> Result<Grants> {
        let mut tables = Vec::new();
        for (key, seats) in &self.grants {
            let Some(scope) = scope(places, root, checkout, key)? else { continue };
            let ours = seats.iter().filter(|(name, _)| {
                *name == ANY || seat.is_some_and(|seat| name.eq_ignore_ascii_case(seat))
            });
            let longest = std::cmp::Reverse(key.as_os_str().len());
            tables.extend(ours.map(|(name, grants)| ((scope, name == ANY, longest), grants)));
        }
        tables.sort_by_key(|(distance, _)| *distance);
        Ok(tables
            .into_iter()
            .fold(Grants::default(), |closer, (_, grants)| closer.or(grants.clone())))
    }
}

fn heading(repository: &Path, seat: &str) -> String {
    format!("[grants.{repository:?}.{seat:?}]")
}

/// Explains a key that stands under the wrong heading, of which the parser's own words would mislead.
fn misplaced_key(file: &Path) -> Option<anyhow::Error> {
    let (whole, file) = (read_toml::<toml::Table>(file).ok()??, file.display());
    let mut tables = whole.get("grants")?.as_table()?.iter();
    tables.find_map(|(repository, seats)| {
        let Some(seats) = seats.as_table() else {
            return Some(anyhow!("{file}: put {repository} under [grants.\"*\".\"*\"]"));
        };
        seats.iter().find_map(|(seat, grants)| match grants.as_table() {
            None => Some(anyhow!(
                "{file}: the heading above {seat} names no seat. For all seats, write [grants.{repository:?}.\"*\"]"
            )),
            Some(grants) => ["turns_per_hour", "jobs", "check_retries"]
                .into_iter()
                .find(|key| grants.contains_key(*key))
                .map(|key| anyhow!("{file}: move {key} to the top, above every heading")),
        })
    })
}

/// Adds `hosts` to the standing grants of a `seat` in the repository, or to those of all its seats
/// and runs. The rest of the file stays as it was written. Returns the table's heading.
pub fn add_hosts(
    places: &Places,
    [root, checkout]: [&Path; 2],
    seat: Option<&str>,
    hosts: &[HostPattern],
) -> Result<String> {
    use toml_edit::{DocumentMut, Item, Table};
    let _lock = crate::wait_for_lock(&places.state.join("locks/config"))?;
    let (config, file) =
        (Config::load(places)?, sandbox::resolve(places.config.join("config.toml"))?.real);
    // The closest table alone speaks, so that is the one to change, and it keeps what spoke before.
    let closest = config
        .grants
        .keys()
        .filter_map(|key| Some((scope(places, root, checkout, key).ok()??, key)));
    let closest = closest.filter(|(scope, _)| *scope <= Scope::Repository).min();
    let key = closest
        .map_or(root, |(_, key)| key)
        .to_str()
        .context("the repository's path is not UTF-8")?;
    let mut names = config.grants.get(Path::new(key)).into_iter().flat_map(BTreeMap::keys);
    let name = seat.unwrap_or(ANY);
    let name = names.find(|known| known.eq_ignore_ascii_case(name)).map_or(name, String::as_str);
    let standing = config.standing(places, [root, checkout], seat)?.allow_host.unwrap_or_default();

    let text = crate::read_text(&file, crate::MAX_SETTINGS)?.unwrap_or_default();
    let mut document: DocumentMut = text.parse()?;
    let mut table = document.as_item_mut();
    for part in ["grants", key, name] {
        if table.get(part).is_none() {
            let mut new = Table::new();
            new.set_implicit(true);
            table[part] =
                if table.is_table() { Item::Table(new) } else { new.into_inline_table().into() };
        }
        table = &mut table[part];
    }
    let inherited = standing.iter().map(ToString::to_string).collect::<toml_edit::Array>();
    let list = table["allow_host"].or_insert(toml_edit::value(inherited));
    let new = hosts.iter().filter(|host| !standing.contains(host)).map(ToString::to_string);
    list.as_array_mut().context("allow_host is not a list")?.extend(new);

    let mut written = document.to_string();
    if text.contains("\r\n") {
        written = written.replace("\r\n", "\n").replace('\n', "\r\n");
    }
    let draft = file.with_added_extension("new");
    let keep_mode =
        || file.metadata().map_or(Ok(()), |old| fs::set_permissions(&draft, old.permissions()));
    fs::create_dir_all(file.with_file_name(""))
        .and_then(|()| fs::write(&draft, written))
        .and_then(|()| keep_mode())
        .and_then(|()| fs::rename(&draft, &file))
        .with_context(|| format!("cannot write {file:?}"))?;
    Ok(heading(key.as_ref(), name))
}

/// What a table's key names, closest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Scope {
    Worktree,
    Repository,
    Pattern,
    Everywhere,
}

fn is_pattern(path: &Path) -> bool {
    path.to_string_lossy().contains(['*', '?', '[', '{']) && !path.exists()
}

/// A matcher for `path` if it is a pattern, with the links in its fixed start resolved.
fn pattern(path: &Path) -> Result<Option<globset::GlobMatcher>> {
    let Some(fixed) = path.ancestors().find(|above| !is_pattern(above)).filter(|it| *it != path)
    else {
        return Ok(None);
    };
    let real = globset::escape(&sandbox::resolve(fixed)?.real.to_string_lossy());
    let text = Path::new(&real).join(path.strip_prefix(fixed)?);
    let glob = globset::GlobBuilder::new(&text.to_string_lossy()).literal_separator(true).build();
    Ok(Some(glob?.compile_matcher()))
}

/// How the table with this `key` applies to a `checkout` of the repository at `root`, if it does.
fn scope(places: &Places, root: &Path, checkout: &Path, key: &Path) -> Result<Option<Scope>> {
    if key == Path::new(ANY) {
        return Ok(Some(Scope::Everywhere));
    }
    let (path, tops) = (places.expand(key), [root, checkout]);
    if let Some(pattern) = pattern(&path)? {
        // With the slash, `a/**` takes in `a` itself.
        let matches = |top: &&Path| {
            pattern.is_match(top) || (path.ends_with("**") && pattern.is_match(top.join("")))
        };
        return Ok(tops.iter().any(matches).then_some(Scope::Pattern));
    }
    let real = sandbox::resolve(&path)
        .with_context(|| format!("config.toml: cannot resolve {key:?}"))?
        .real;
    let around = crate::enclosing_checkout(&real).map(|(top, _)| top);
    if around.is_some_and(|top| top == checkout && top != real) && real.exists() {
        bail!(
            "config.toml: [grants.{key:?}] names a part of a repository, and would never apply. Name {:?}",
            checkout
        );
    }
    Ok(match real {
        _ if real == root => Some(Scope::Repository),
        _ if real == checkout => Some(Scope::Worktree),
        _ => None,
    })
}

/// Replaces each granted path with its real one, since levels compare paths by name. A link in
/// `written`, where a seat may have made it, must not lead out of there.
pub fn resolve_paths(grants: &mut Grants, written: &[PathBuf]) -> Result<()> {
    for path in [&mut grants.read, &mut grants.write].into_iter().flatten().flatten() {
        let found =
            sandbox::resolve(&**path).with_context(|| format!("cannot resolve {:?}", path.0))?;
        let leads_out = |tree: &PathBuf| {
            found.links.iter().any(|(at, _)| at.starts_with(tree)) && !found.real.starts_with(tree)
        };
        if written.iter().any(leads_out) {
            bail!(
                "the grant of {:?} is refused: it goes through a link that a seat can change. Name its target",
                path.0
            );
        }
        *path = OsText(found.real);
    }
    Ok(())
}
