//! Tells the person what was not applied, where it is, and the command that gets it.

use super::landing::{Diverted, Landing, Obstacle, short, starts};
use super::work::Work;
use crate::git::Git;
use crate::index::Staged;
use crate::state::Head;
use policy::{shell_word, text};
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fmt;
use std::path::PathBuf;

/// Stands for the index among the seat's refs, when that cannot be applied.
pub const STAGED: &str = "the index";
const MAX_NOTES: usize = 8;

/// Why the checkout is left as the person has it.
pub enum Clash {
    Moved,
    Switched,
    UnderWay,
    Staged(PathBuf),
    Locked(PathBuf),
    NotGranted(PathBuf),
    /// An unfinished merge or rebase would bring in a file that is held back.
    Held(PathBuf),
    /// `git am` has patches left.
    Patches,
    NoBranch,
    Failed(String),
}

impl fmt::Display for Clash {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Moved => write!(f, "Your branch moved during the run"),
            Self::Switched => write!(f, "You changed what is checked out during the run"),
            Self::UnderWay => {
                write!(f, "You began or went on with a merge or rebase during the run")
            }
            Self::Staged(path) => write!(f, "You staged {} during the run", shell_word(path)),
            Self::Locked(file) => write!(
                f,
                "Git's lock file {} is in the way (remove it if no git is running)",
                shell_word(file)
            ),
            Self::NotGranted(path) => {
                write!(f, "The agent's HEAD changes {}, which it was not granted", shell_word(path))
            }
            Self::Held(path) => write!(
                f,
                "The agent's unfinished merge or rebase would bring in {}, which your tools run unasked",
                shell_word(path)
            ),
            Self::Patches => {
                write!(f, "The agent left patches for `git am` that nobody has checked")
            }
            Self::NoBranch => write!(f, "The agent ended on no branch that can be checked out"),
            Self::Failed(cause) => write!(f, "{cause}\nGit could not update the checkout"),
        }
    }
}

fn word(name: &OsStr) -> String {
    shell_word(short(name).as_ref())
}

/// How many commits `id` has that `base` has not, as "2 commits are".
fn commits(git: &Git, id: &str, base: Option<&String>) -> String {
    let base = base.map(|base| format!("^{base}"));
    let count = git.text(&[&["rev-list", "--count", id][..], base.as_deref().as_slice()].concat());
    match count.ok().and_then(|count| count.parse().ok()) {
        Some(1) => "1 commit is".into(),
        Some(count @ 2usize..) => format!("{count} commits are"),
        _ => "work is".into(),
    }
}

/// `head` is where the person is left, if the checkout was changed.
pub fn of_landing(
    git: &Git,
    work: &Work,
    landing: &Landing,
    head: Option<&Head>,
    own: bool,
) -> Vec<String> {
    let mut notes = Vec::new();
    let diverted = landing
        .diverted
        .iter()
        .filter(|(name, it)| it.obstacle != Obstacle::NotApplied && *name != STAGED);
    for (name, Diverted { to, id, obstacle }) in diverted.clone().take(MAX_NOTES) {
        let here = if head == Some(&Head::On(to.clone())) { ", where you are now" } else { "" };
        let (was, kind) =
            (work.first.refs.get(name), if starts(to, "refs/tags/") { "tag" } else { "branch" });
        let is_tag = starts(name, "refs/tags/");
        let (is_branch, full) = (starts(name, "refs/heads/"), shell_word(name.as_ref()));
        let (name, to) = (word(name), word(to));
        notes.push(match obstacle {
            Obstacle::Exists if is_branch => format!(
                "A run moves only the branch that was checked out, so the agent's {} on {to}{here}, and not on {name}. To move {name} there: git branch -f {name} {to}",
                commits(git, id, was)
            ),
            Obstacle::Exists => format!("A run moves only the branch that was checked out, so the agent's {name} is the {kind} {to}. To move yours there: git update-ref {full} {to}"),
            Obstacle::InUse => format!("You moved {name} during the run or have it checked out elsewhere, so the agent's version is on {to}{here}. To compare them: git log {name}...{to}"),
            _ if !is_branch && !is_tag => format!("A run adds only branches and tags, so the agent's {full} is the {kind} {to}. To make it: git update-ref {full} {to}"),
            _ => format!("The name {name} is taken or could be mistaken for another, so the agent's {kind} is {to}{here}. To see it: git log {to}"),
        });
    }
    let more = diverted.skip(MAX_NOTES).map(|(_, it)| short(&it.to)).collect::<Vec<_>>();
    notes.extend(
        (!more.is_empty())
            .then(|| format!("More of the agent's refs are on {}", text::listed(more))),
    );
    if let Some(name) = landing.spared.first() {
        notes.push(format!(
            "A run removes no branch or tag, so you still have {}. To remove one: git {} {}",
            text::listed(landing.spared.iter().map(|name| short(name))),
            if starts(name, "refs/tags/") {
                "tag -d"
            } else if starts(name, "refs/heads/") {
                "branch -D"
            } else {
                "update-ref -d"
            },
            if starts(name, "refs/tags/") || starts(name, "refs/heads/") {
                word(name)
            } else {
                shell_word(name.as_ref())
            },
        ));
    }
    // A person's own run shows this in the reflog, as it would bare.
    if let (Some(old), Some(new), false) = (work.first.commit(), work.seat.commit(), own)
        && old != new
        && git.output(&["merge-base", "--is-ancestor", old, new]).is_err()
    {
        notes.push(format!(
            "the seat rewrote {}, which was at {old}",
            word(&work.first.branch().unwrap_or("HEAD".into()))
        ));
    }
    notes
}

/// One sentence on work that was not applied, and a second with the command.
pub fn of_clash(git: &Git, work: &Work, landing: &Landing, clash: &Clash) -> String {
    let Work { first, seat, .. } = work;
    let landed = |name: &OsStr| landing.diverted.get(name).map(|diverted| word(&diverted.to));
    let ended_on = match &seat.head {
        Head::On(name) => landed(name)
            .or((seat.head != first.head && seat.commit().is_some()).then(|| word(name))),
        Head::Detached(_) => landed("HEAD".as_ref()),
    };
    let also = first.branch().filter(|own| Head::On(own.clone()) != seat.head);
    let also = also
        .and_then(|own| Some(format!(" Its version of {} is on {}.", word(&own), landed(&own)?)));
    let staged = landed(STAGED.as_ref()).map(|to| format!(" What it had staged is on {to}."));
    let rest = also.into_iter().chain(staged).collect::<String>();
    if let Some(branch) = ended_on.as_ref().filter(|_| work.switched_to().is_some()) {
        return format!(
            "{clash}, so the agent's switch to {branch} was undone.{rest} To go there: git switch {branch}"
        );
    }
    let Some((branch, tip)) = ended_on.zip(seat.commit()) else {
        return format!(
            "{clash}, so the agent's changes are only in your files.{rest} To see them: git status"
        );
    };
    // The agent's files are in the worktree already. Git merges over those only if it tracks them.
    let added = first.commit().map(|old| {
        git.output(&["diff-tree", "-r", "-z", "--name-only", "--diff-filter=A", old, tip])
    });
    let added = added.and_then(Result::ok).unwrap_or_default();
    let added =
        crate::git::paths(&added).filter(|path| git.top.join(path).symlink_metadata().is_ok());
    let add =
        match added.map(|path| shell_word(&PathBuf::from(":/").join(path))).collect::<Vec<_>>() {
            _ if matches!(clash, Clash::NotGranted(_) | Clash::Held(_)) => {
                return format!(
                    "{clash}, so its {} on {branch}.{rest} To review them: git log -p ..{branch}",
                    commits(git, tip, first.commit())
                );
            }
            paths if paths.is_empty() => String::new(),
            paths if paths.len() <= MAX_NOTES => format!("git add {} && ", paths.join(" ")),
            _ => "git add -A && ".into(),
        };
    format!(
        "{clash}, so the agent's {} on {branch}.{rest} To use them: {add}git merge --autostash {branch}",
        commits(git, tip, first.commit())
    )
}

#[derive(Default)]
pub struct Imported {
    pub notes: Vec<String>,
    /// Why the seat's work was not applied, and where it is instead.
    pub refusal: Option<String>,
    /// The files in the seat's commits that tools run unasked.
    pub flagged: BTreeSet<PathBuf>,
    /// Whether one more commit was made, to keep such files out of HEAD.
    pub covered: bool,
    /// Whether HEAD or its branch was moved.
    pub moved_head: bool,
    /// Which commits lack the signature that the person's git would have given them.
    pub unsigned: String,
    /// The paths that changed in the real index.
    pub staged: BTreeMap<PathBuf, Staged>,
}
