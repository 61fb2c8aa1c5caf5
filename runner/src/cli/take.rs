//! `take`: shows the changes that were held back, and applies them.

use super::arguments::Take;
use super::here::Here;
use crate::show;
use anyhow::{Context, Result, ensure};
use policy::{shell_word, text};
use serde_json::json;
use std::path::PathBuf;
use worktree::Git;
use worktree::held::{Change, Kind, Store, Version};
use worktree::undo::Undo;

pub fn take(
    Here { project, json, .. }: &Here,
    Take { paths, show: only_show, discard }: Take,
) -> Result<u8> {
    let open = || Store::open(&project.state, &project.root);
    let mut changes = Store::exists(&project.state)
        .then(open)
        .transpose()?
        .map(|store| store.newest())
        .unwrap_or_default();
    let here = std::env::current_dir()?;
    let named = |path: &PathBuf| {
        // The last name may be a link, which is what is held.
        let full = here.join(path);
        let real = match full.file_name() {
            Some(name) => sandbox::resolve(full.with_file_name(""))?.real.join(name),
            None => sandbox::resolve(&full)?.real,
        };
        ensure!(
            changes.iter().any(|change| change.path.starts_with(&real)),
            "nothing is held back at {path:?}. See `seatbox take --show`"
        );
        Ok(real)
    };
    let wanted = paths.iter().map(named).collect::<Result<Vec<_>>>()?;
    changes.retain(|change| {
        wanted.is_empty() || wanted.iter().any(|path| change.path.starts_with(path))
    });
    let name = |change: &Change| change.path.strip_prefix(&here).unwrap_or(&change.path).to_owned();

    let mut report = Vec::new();
    for change in &changes {
        let diff = difference(&open()?, change)
            .with_context(|| format!("cannot compare {:?}", change.path.0))?;
        if !json && !discard {
            show::out(format_args!("{}\n{}", shell_word(&name(change)), text::quoted(&diff)));
        }
        let earlier = open()?.earlier(change)?;
        if !earlier.is_empty() && !discard {
            show::note(format_args!(
                "earlier runs changed it too, and their versions are {}",
                text::listed(earlier)
            ));
        }
        report.push(json!({ "path": change.path, "diff": diff, "taken": false }));
    }
    let question = format!(
        "Your own tools will run what you take. Take {}?",
        text::counted(changes.len(), "file")
    );
    let mut failed = false;
    if changes.is_empty() {
        show::note("nothing is held back");
    } else if !only_show && (discard || show::confirm(question)?.unwrap_or(true)) {
        let mut store = open()?;
        for (change, report) in changes.iter().zip(&mut report) {
            match if discard { Ok(()) } else { store.apply(change) } {
                Ok(()) => store.list.changes.retain(|one| one.path != change.path),
                Err(error) => {
                    show::note(format_args!("{error:#}"));
                    failed = true;
                    continue;
                }
            }
            report["taken"] = json!(!discard);
            show::note(format_args!(
                "{} {}",
                if discard { "discarded" } else { "took" },
                shell_word(&name(change))
            ));
        }
        store.save()?;
        let git = || Git::new(project, &project.checkout, &[]);
        if !discard
            && !store.list.covers.is_empty()
            && let Some(uncovered) = store.uncover(&git()?)?
        {
            Undo::follow_take(&project.state, &project.checkout, uncovered)?;
            show::note("removed the commit that held them back");
        }
    }
    show::report(*json, &report, |_| {});
    Ok(u8::from(failed))
}

/// From the file as it is now to the seat's version.
fn difference(store: &Store, Change { path, after, .. }: &Change) -> Result<String> {
    let (now, old) = Version::at(path)?.unzip();
    let new = after.as_ref().map(|version| std::fs::read(store.file(version))).transpose()?;
    let kind = |version: &Option<Version>| match version.as_ref().map(|version| version.kind) {
        None => "no file",
        Some(Kind::File) => "a file",
        Some(Kind::Program) => "an executable file",
        Some(Kind::Link) => "a link",
    };
    let [old, new] = [old, new].map(Option::unwrap_or_default);
    let patch = diffy::create_patch_bytes(&old, &new).to_bytes();
    // Its first two lines only name the sides. A carriage return stays, and is shown escaped.
    let lines = String::from_utf8_lossy(&patch)
        .splitn(3, '\n')
        .nth(2)
        .unwrap_or_default()
        .replace('\r', "\\r");
    Ok(if kind(&now) == kind(after) {
        lines
    } else {
        format!("was {}, becomes {}\n{lines}", kind(&now), kind(after))
    })
}
