//! Builds on disk what mounts would have shown.

use super::node::{MAX_DEPTH, Node, Stamp, duplicate, name_of, names, open_directory};
use anyhow::{Context, Result, ensure};
use rustix::fs::{CWD, FileType, Mode, fchmod, mkdirat};
use sandbox::{Access, Entry, Plan, Source};
use std::collections::BTreeSet;
use std::os::fd::OwnedFd;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::{fs, io};

struct Filler<'a> {
    plan: &'a Plan,
    real: &'a Path,
    copy: &'a Path,
}

/// Makes `copy` hold the plan's view of `real`.
pub fn fill(plan: &Plan, real: &Path, copy: &Path) -> Result<Node> {
    let parent = |path: &Path| open_directory(CWD, path.parent().unwrap_or(path));
    fs::create_dir_all(copy.with_file_name(""))?;
    let filler = Filler { plan, real, copy };
    filler.add(real, plan.entry_over(real), Some(&parent(real)?), &parent(copy)?)
}

impl Filler<'_> {
    /// Adds `path`, which `entry` decides. `from` and `to` are its parent, and that one's copy.
    fn add(
        &self,
        path: &Path,
        entry: Option<&Entry>,
        from: Option<&OwnedFd>,
        to: &OwnedFd,
    ) -> Result<Node> {
        let name = path.file_name().unwrap_or_default();
        let inside = path.strip_prefix(self.real)?;
        ensure!(
            inside.iter().count() < MAX_DEPTH,
            "{path:?} lies over {MAX_DEPTH} directories deep"
        );
        let shown = entry.is_some_and(Entry::in_place);
        let found = from.map(|from| Stamp::at(from, name)).transpose();
        let mut node = Node {
            writable: shown && entry.is_some_and(|entry| entry.access == Access::Write),
            pinned: self.plan.pinned.contains(path),
            real: found.with_context(|| format!("{path:?}"))?.flatten(),
            ..Node::default()
        };
        let own = entry.filter(|entry| entry.path == path);
        let at = || self.copy.join(inside);
        let made = match (own.map(|entry| &entry.source), from.zip(node.real)) {
            _ if own.is_some_and(Entry::hides) => Ok(()),
            (_, Some((_, real))) if shown && path != self.real && real.is_closed_to_a_seat() => {
                Ok(())
            }
            (Some(Source::Text(bytes)), _) => fs::write(at(), bytes),
            (Some(Source::Link(target)), _) => symlink(target, at()),
            // Git's own directories are large, and are granted where they are.
            (Some(Source::Host(source)), _)
                if !shown || inside.iter().any(|part| part == ".git") =>
            {
                if source.is_dir() {
                    symlink(source, at())
                } else {
                    fs::copy(source, at()).map(drop)
                }
            }
            (_, Some((from, real))) if shown && !real.is_dir() => match real.kind() {
                FileType::RegularFile | FileType::Symlink => {
                    // What is held back is compared as it is.
                    let is_held = || {
                        real.kind() == FileType::Symlink
                            && policy::project_files::runs_as(inside).is_some_and(|runs| runs.held)
                    };
                    let way = (self.real, self.copy);
                    let repointed = if is_held() {
                        Ok(false)
                    } else {
                        super::repoint::copy((from, name), &real, path, (to, name), way)
                    };
                    repointed.and_then(|done| {
                        if done { Ok(()) } else { duplicate((from, name), (to, name), &real) }
                    })
                }
                _ => Ok(()),
            },
            (_, None) if shown => Ok(()),
            _ => return self.add_directory(path, entry, from, to, node),
        };
        // What the person cannot read, or has just removed, the seat could not have read either.
        let passed_over = [io::ErrorKind::PermissionDenied, io::ErrorKind::NotFound];
        made.or_else(|error| if passed_over.contains(&error.kind()) { Ok(()) } else { Err(error) })
            .with_context(|| format!("{path:?}"))?;
        node.copy = Stamp::at(to, name)?;
        Ok(node)
    }

    fn add_directory(
        &self,
        path: &Path,
        entry: Option<&Entry>,
        from: Option<&OwnedFd>,
        to: &OwnedFd,
        mut node: Node,
    ) -> Result<Node> {
        let name = path.file_name().unwrap_or_default();
        mkdirat(to, name, Mode::RWXU)?;
        let (from, to) =
            (from.and_then(|from| open_directory(from, name).ok()), open_directory(to, name)?);
        let listed = from.as_ref().filter(|_| entry.is_some_and(Entry::in_place)).map(names);
        let mut children = BTreeSet::from_iter(listed.transpose()?.unwrap_or_default());
        let planned = self
            .plan
            .beneath(path)
            .filter_map(|entry| entry.path.strip_prefix(path).ok()?.iter().next());
        children.extend(planned.map(|name| name.as_encoded_bytes().to_vec()));
        for name in children {
            let child = path.join(name_of(&name));
            let entry = self.plan.view.get(&child).or(entry);
            node.children.insert(name, self.add(&child, entry, from.as_ref(), &to)?);
        }
        node.real.filter(Stamp::is_dir).map(|real| fchmod(&to, real.permissions())).transpose()?;
        node.copy = Some(Stamp::of(&to)?);
        Ok(node)
    }
}
