//! Hides a project's secret files, and those that `--hide` names.

use crate::git::{Git, fields, path_of};
use crate::project::Project;
use anyhow::{Context, Result, ensure};
use policy::{Additions, Found, Scanned, enclosing_checkout, shell_word, text};
use sandbox::{Access, resolve};
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

pub const SECRET: &str = "a secret file";
/// Each takes a mount.
const MAX_HIDDEN: usize = 10_000;

/// Adds them to the policy, and returns the lines that say which they are.
pub fn hide(
    project: &Project,
    dir: &Path,
    Scanned { trees, unused }: &Scanned,
    policy: &mut Additions,
) -> Result<Vec<String>> {
    let is_ours = |path: &&PathBuf| {
        path.starts_with(dir) || project.trees.iter().any(|tree| path.starts_with(tree))
    };
    let found = |kind| {
        trees.iter().flat_map(|tree| tree.found.of(kind)).filter(is_ours).collect::<BTreeSet<_>>()
    };
    let (candidates, matched) = (found(Found::Secret), found(Found::Hidden));
    let mut notes: Vec<_> = unused
        .iter()
        .map(|glob| format!("--hide {} matches nothing here", shell_word(glob.0.as_ref())))
        .collect();
    // A link is no cover for what it leads to.
    let real = |path: &&PathBuf| {
        resolve(path).with_context(|| format!("cannot resolve {path:?}, which must be hidden"))
    };
    let targets = |paths: BTreeSet<&PathBuf>| {
        let found = paths.iter().map(real).collect::<Result<Vec<_>>>()?;
        let in_view = |path: &PathBuf| {
            trees.iter().any(|tree| path.starts_with(&tree.path)) && !dir.starts_with(path)
        };
        anyhow::Ok(
            found
                .into_iter()
                .filter(|it| it.exists)
                .map(|it| it.real)
                .filter(in_view)
                .collect::<BTreeSet<_>>(),
        )
    };
    let writable: Vec<_> = trees
        .iter()
        .filter(|tree| tree.access == Access::Write)
        .map(|tree| tree.path.clone())
        .collect();
    let (mut secrets, matched) = (targets(candidates)?, targets(matched)?);
    ensure!(
        secrets.len() + matched.len() <= MAX_HIDDEN,
        "over {MAX_HIDDEN} files would be hidden one by one. Hide their directory with --hide"
    );
    let tracked = tracked(project, &writable, &secrets.union(&matched).cloned().collect());
    let committed: Vec<_> = matched
        .iter()
        .filter(|path| tracked.iter().any(|file| Path::new(file).starts_with(path)))
        .collect();
    if !committed.is_empty() {
        notes.push(format!(
            "Git tracks {}, so a seat can still read what is committed of it",
            text::listed(committed)
        ));
    }
    secrets.retain(|path| !tracked.contains(path.as_os_str()));
    let read = trees.iter().filter(|tree| tree.is_named && tree.access == Access::Read);
    let is_writable = |path: &&PathBuf| {
        !secrets.contains(*path)
            && !path.ancestors().any(|it| matched.contains(it))
            && writable.iter().any(|it| path.starts_with(it) && *path != it)
    };
    notes.extend(read.map(|tree| &tree.path).filter(is_writable).map(|path| {
        format!(
            "{} stays writable, since --read only adds to what a seat has. To keep it away, use --hide",
            shell_word(path)
        )
    }));

    let mut hidden = Vec::new();
    for path in secrets.union(&matched) {
        // A grant of the file itself shows it, and `--read` shows it read-only.
        match trees
            .iter()
            .filter(|tree| tree.is_named && tree.path == *path && !matched.contains(path))
            .map(|tree| tree.access)
            .max()
        {
            Some(Access::Write) => {}
            Some(_) => policy.freeze(resolve(path)?, sandbox::Origin::Flag("--read".into())),
            None => {
                let what = if matched.contains(path) { "what --hide names" } else { SECRET };
                policy.withdraw(path);
                policy.hide(path.clone(), what);
                hidden.extend((!matched.contains(path)).then_some(path));
            }
        }
    }
    let here = std::env::current_dir().unwrap_or_default();
    let names: Vec<_> =
        hidden.iter().map(|path| path.strip_prefix(&here).unwrap_or(path)).collect();
    if let Some(first) = names.first() {
        notes.push(format!(
            "Hidden from the seat, as secret: {}. To show one: --read {}",
            text::listed(&names),
            shell_word(first)
        ));
    }
    if let Some(path) = stashed(project, &writable, &hidden) {
        notes.push(format!(
            "One of your stashes holds {}, and a seat can read that through git",
            shell_word(&path)
        ));
    }
    Ok(notes)
}

/// One of `paths` that `git stash -u` has put among the repository's objects, which a seat reads.
fn stashed(project: &Project, writable: &[PathBuf], paths: &[&PathBuf]) -> Option<PathBuf> {
    let dirs = policy::GitDirs::of(&project.checkout).filter(|_| !paths.is_empty())?;
    ["logs/refs/stash", "reftable"].iter().find(|name| dirs.common.join(name).exists())?;
    let git = Git::new(project, &project.checkout, writable).ok()?;
    let inside =
        paths.iter().filter_map(|path| path.strip_prefix(&project.checkout).ok()?.to_str());
    let stashes = git.text(&["rev-list", "-g", "refs/stash", "--"]).ok()?;
    let asked: String =
        inside.flat_map(|path| stashes.lines().map(move |id| format!("{id}^3:{path}\n"))).collect();
    let answers =
        String::from_utf8(git.fed(&["cat-file", "--batch-check"], asked.as_bytes(), None).ok()?)
            .ok()?;
    let (name, _) =
        asked.lines().zip(answers.lines()).find(|(_, answer)| !answer.ends_with(" missing"))?;
    Some(name.split_once(':')?.1.into())
}

/// Those of `paths` that git tracks. Where git cannot say, none does, and so all are hidden.
fn tracked(
    project: &Project,
    writable: &[PathBuf],
    paths: &BTreeSet<PathBuf>,
) -> BTreeSet<OsString> {
    let mut by_checkout = BTreeMap::<&Path, Vec<&Path>>::new();
    for (path, (top, _)) in
        paths.iter().filter_map(|path| Some((path, enclosing_checkout(path.parent()?)?)))
    {
        by_checkout.entry(top).or_default().extend(path.strip_prefix(top));
    }
    let ask = |(top, inside): (&Path, Vec<&Path>)| {
        let git = Git::new(project, top, writable).ok()?;
        let arguments = [["ls-files", "-z", "--"].map(Path::new).into(), inside].concat();
        let listed = git.output(&arguments).ok()?;
        Some(fields(&listed).map(|path| top.join(path_of(path)).into()).collect::<Vec<_>>())
    };
    by_checkout.into_iter().filter_map(ask).flatten().collect()
}
