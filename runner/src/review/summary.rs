//! A seat's reach in a few rows, with what it can change first.

use super::items::{Item, Kind};
use super::reach::Reach;
use std::collections::BTreeMap;
use std::path::Path;

/// Of more paths from one source, such as the system's, only the first are named.
const MOST: usize = 4;
const ROWS: [(Kind, &str); 9] = [
    (Kind::Write, "writes"),
    (Kind::Reach, "reaches"),
    (Kind::Request, "requests"),
    (Kind::Publish, "serves"),
    (Kind::Login, "gets"),
    (Kind::Run, "runs"),
    (Kind::Read, "reads"),
    (Kind::Hidden, "cannot see"),
    (Kind::Limit, "limits"),
];

impl Reach {
    /// Rows of a verb, its objects, and where they came from.
    pub fn summary(&self, home: &Path) -> Vec<Vec<String>> {
        let mut rows = Vec::new();
        for (kind, verb) in ROWS {
            let mut groups = BTreeMap::<_, Vec<_>>::new();
            for item in self.items.iter().filter(|it| it.kind == kind && self.matters(it)) {
                let is_a_login = item.is_the_profiles && kind == Kind::Reach;
                let from = if is_a_login {
                    "its vendor, unless you chose another provider"
                } else {
                    &item.from
                };
                groups.entry(from).or_default().push(item);
            }
            let mut groups = Vec::from_iter(groups);
            groups.sort_by_key(|(_, items)| items.len() > MOST);
            for (number, (from, items)) in groups.into_iter().enumerate() {
                let verb = if number == 0 { verb } else { "" };
                rows.push(vec![verb.into(), self.listed(&items, home), from.into()]);
            }
        }
        rows
    }

    /// False for the seat's private files, and for the workings of a login that stays outside.
    fn matters(&self, item: &Item) -> bool {
        match item.kind {
            Kind::Read | Kind::Write => {
                self.plan.view.get(Path::new(&item.what)).is_none_or(|it| it.is_the_hosts())
            }
            // A host that is a pattern applies only where the person has chosen that provider.
            Kind::Reach => !(item.is_the_profiles && item.what.contains(['$', '{'])),
            Kind::Login | Kind::Request => !item.is_the_profiles,
            _ => true,
        }
    }

    /// Every host, secret and granted path is named.
    fn listed(&self, items: &[&Item], home: &Path) -> String {
        let is_granted = |item: &Item| {
            let entry = self.plan.view.get(Path::new(&item.what));
            entry.map_or(!item.is_the_profiles || item.kind != Kind::Read, |it| {
                matches!(it.origin, sandbox::Origin::Flag(_))
            })
        };
        let short = |item: &Item| match Path::new(&item.what).strip_prefix(home) {
            Ok(inside) => format!("~/{}", inside.display()),
            Err(_) => item.what.clone(),
        };
        let named = items.iter().enumerate().filter(|(at, item)| *at < MOST || is_granted(item));
        let named = Vec::from_iter(named.map(|(_, item)| short(item)));
        match items.len() - named.len() {
            0 => named.join(", "),
            more => format!("{} and {more} more", named.join(", ")),
        }
    }
}
