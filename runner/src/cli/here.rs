//! What every command that works on a project has to hand.

pub struct Here {
    pub host: crate::turn::Host,
    pub project: worktree::Project,
    pub json: bool,
}
