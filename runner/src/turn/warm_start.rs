//! Which turns start warm, and what such a seat is told.

use super::sessions::Session;
use super::{Job, Mandate};
use anyhow::Result;
use policy::{Additions, OtherBoard, Terms, Tool};
use sandbox::{Access, Layout, Source};
use std::path::{Path, PathBuf};
use worktree::Project;
use worktree::warm::{Task, Warm};

/// A task that can run nothing, or that sees only some paths, has no use for a build.
pub fn open(
    terms: &Terms,
    project: &Project,
    mandate: &Mandate,
    job: &Job,
) -> Result<Option<Warm>> {
    let Terms { grants, capability, .. } = *terms;
    let is_a_task = matches!(
        mandate,
        Mandate::Task(_) | Mandate::Check(_) | Mandate::Mooting(_) | Mandate::AsATask
    );
    if !is_a_task
        || job.is_review()
        || grants.within.is_some()
        || !grants.has(capability, Tool::Shell)
    {
        return Ok(None);
    }
    let resumes = job.brief().is_some_and(|brief| Session::is_resumed(project, brief, capability));
    let task = Task { terms, project, resumes };
    tracing::info_span!("warm start").in_scope(|| task.open())
}

/// The attachments that the worktree would cover, each with where it is shown instead.
fn moved_attachments<'a>(
    warm: &Warm,
    board: Option<&'a OtherBoard>,
    layout: &Layout,
) -> Vec<(&'a Path, PathBuf)> {
    let files = board.iter().flat_map(|board| &board.attachments).enumerate();
    let covered = files.filter(|(_, file)| warm.seen_at().is_some_and(|top| file.starts_with(top)));
    let place = layout.private.join("attachments");
    covered
        .map(|(number, file)| {
            (&**file, place.join(number.to_string()).join(file.file_name().unwrap_or_default()))
        })
        .collect()
}

pub fn show(warm: &Warm, terms: &Terms, policy: &mut Additions) -> Result<()> {
    for (file, at) in moved_attachments(warm, terms.other_board, terms.layout) {
        policy.put(at, Source::Host(file.into()), Access::Read, "the topic's attachments");
    }
    warm.show(policy)
}

/// `prompt`, which names the `worktree` and attachments as the host does, as the seat needs it.
pub fn prompt(
    warm: &Warm,
    prompt: &str,
    worktree: &Path,
    board: Option<&OtherBoard>,
    layout: &Layout,
) -> String {
    let moved = warm.seen_at().map(|top| (worktree, top.to_owned()));
    let renamed = moved_attachments(warm, board, layout).into_iter().chain(moved);
    let prompt = renamed.fold(prompt.to_owned(), |prompt, (real, seen)| {
        prompt.replace(&*real.to_string_lossy(), &seen.to_string_lossy())
    });
    prompt + &warm.briefing()
}
