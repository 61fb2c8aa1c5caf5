//! A seat has no key, so where the person's git signs commits, seatbox says which are not signed.

use crate::git::{Git, fields, split_at};
use policy::{shell_word, text};

/// A sentence on the unsigned commits that lead to the `tip` of `branch` and to none of the `known`
/// ones, with the command that signs them. Other people's commits are not counted.
pub fn unsigned(git: &Git, branch: &str, tip: &str, known: &[String]) -> Option<String> {
    let ident = git.text(&["var", "GIT_COMMITTER_IDENT"]).unwrap_or_default();
    let email = ident.split(['<', '>']).nth(1).unwrap_or_default();
    let range: String =
        known.iter().map(|id| format!("^{id}\n")).chain([format!("{tip}\n")]).collect();
    let list = ["rev-list", "--header", "--topo-order", "--max-count=10000", "--stdin"];
    let listed = git.fed(&list, range.as_bytes(), None).ok()?;
    let mut found = Vec::new();
    for commit in fields(&listed) {
        let (id, rest) = split_at(commit, b'\n');
        let rest = String::from_utf8_lossy(rest);
        let header = |name: &str| {
            rest.lines().take_while(|line| !line.is_empty()).find_map(|it| it.strip_prefix(name))
        };
        let is_ours = header("committer ").is_some_and(|who| {
            [email, "seat@seatbox.invalid"].iter().any(|it| who.contains(&format!("<{it}>")))
        });
        if is_ours && header("gpgsig").is_none() {
            found.push((
                String::from_utf8_lossy(id).into_owned(),
                header("parent ").map(String::from),
            ));
        }
    }
    let base =
        found.last()?.1.as_ref().map_or("--root", |parent| parent.get(..12).unwrap_or_default());
    let ids = text::listed(found.iter().rev().filter_map(|(id, _)| id.get(..7)));
    let on =
        if branch == "HEAD" { String::new() } else { format!(" {}", shell_word(branch.as_ref())) };
    let (verb, them) = if found.len() == 1 { ("is", "it") } else { ("are", "them") };
    Some(format!(
        "{ids} {verb} not signed. To sign {them}: git rebase -f -r -S --autostash {base}{on}"
    ))
}

/// As [`unsigned`], if the person's git signs commits.
pub fn unsigned_if_required(
    git: &Git,
    branch: &str,
    tip: &str,
    known: &[String],
) -> Option<String> {
    let signs = git.text(&["config", "--type=bool", "commit.gpgsign"]).is_ok_and(|it| it == "true");
    signs.then(|| unsigned(git, branch, tip, known)).flatten()
}
