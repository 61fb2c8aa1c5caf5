//! This host's settings, and the requests that commands make under them.

use super::{Brief, Job, Mandate, Request};
use adapters::Profiles;
use anyhow::Result;
use gateway::own_board;
use policy::config::{self, Config};
use policy::{Capability, Grants, Network, Places, Role};
use sandbox::{Layout, PendingSandbox, Tier};
use std::path::PathBuf;
use store::{Seat, Start, Turn};
use worktree::{Journal, Project};

/// What every command starts from.
pub struct Host {
    pub places: Places,
    pub config: Config,
    pub profiles: Profiles,
    /// Absent for the first that works.
    pub tier: Option<Tier>,
}

impl Host {
    pub fn load() -> Result<Self> {
        let places = Places::from_env()?;
        Ok(Self {
            config: Config::load(&places)?,
            profiles: Profiles::new(&places),
            places,
            tier: None,
        })
    }

    /// The layout that a turn would have here, or the usual one on a host that can run none.
    pub fn layout(&self) -> Layout {
        PendingSandbox::open(self.tier)
            .map(|pending| pending.layout.for_any_turn())
            .unwrap_or_default()
    }

    /// As [`Host::load`], after finishing what any killed keeper has left. Every command starts so.
    pub fn recovered(tier: Option<Tier>) -> Result<Self> {
        let host = Self { tier, ..Self::load()? };
        worktree::recover(&host.places).iter().for_each(crate::show::note);
        Ok(host)
    }

    /// What `config.toml` grants in `project`, to a seat or to a `run`.
    pub fn standing(&self, project: &Project, seat: Option<&str>) -> Result<Grants> {
        self.config.standing(&self.places, [&project.root, &project.checkout], seat)
    }

    /// What `seat` gets: the standing grants and what was `asked` for, within its role. Where nothing is
    /// said, a seat with a name has the usual limits.
    pub fn grants(
        &self,
        project: &Project,
        seat: &Seat,
        capability: Capability,
        asked: Grants,
    ) -> Result<Grants> {
        let mut standing =
            self.standing(project, Some(&*seat.name).filter(|name| !name.is_empty()))?;
        standing.write = standing.write.filter(|_| capability == Capability::Execute);
        // A person's own run of a CLI is granted nothing by the table with its name, but is kept from the same files.
        if ["", "*"].contains(&&*seat.name) {
            standing.hide = self.standing(project, Some(&seat.adapter))?.hide;
        }
        let host = asked.hosts().next().cloned();
        let granted = self.within_role(project, seat, capability, [standing, asked])?;
        if let Some(host) = host.filter(|_| granted.network == Some(Network::None)) {
            crate::show::note(format_args!(
                "{host} stays out of reach, since the network is `none`. Unless a role sets that, give --network api-only"
            ));
        }
        Ok(granted)
    }

    pub fn within_role(
        &self,
        project: &Project,
        seat: &Seat,
        capability: Capability,
        [mut standing, mut asked]: [Grants; 2],
    ) -> Result<Grants> {
        let mut role = seat.role.as_ref().map(|role| Role::load(&self.places, role)).transpose()?;
        let writable =
            [&standing, &asked].into_iter().chain(&role).flat_map(|it| it.write.iter().flatten());
        let written: Vec<_> = writable
            .filter_map(|path| path.canonicalize().ok())
            .chain(project.trees.clone())
            .collect();
        // A path that a person types for one run, under no ceiling, keeps the links that lead to it.
        let bounded =
            !seat.name.is_empty() || role.as_ref().is_some_and(|role| role.read.is_some());
        for level in role.iter_mut().chain([&mut standing]).chain(bounded.then_some(&mut asked)) {
            config::resolve_paths(level, &written)?;
        }
        let usual =
            if seat.name.is_empty() { Grants::default() } else { Grants::usual(capability) };
        let mut granted = standing.plus(asked.clone());
        if let Some((name, role)) = seat.role.as_ref().zip(role) {
            granted = Role::bound(role, granted, &usual);
            let kept = granted.flags();
            let lost =
                Vec::from_iter(asked.flags().into_iter().filter(|flag| !kept.contains(flag)))
                    .join(" ");
            if !lost.is_empty() {
                crate::show::note(format_args!(
                    "the role {name} narrows {lost}. Widen it there to allow that"
                ));
            }
        }
        Ok(granted.or(usual))
    }

    pub fn by_hand(
        &self,
        capability: Capability,
        role: Option<String>,
        (project, dir): (Project, PathBuf),
        asked: Grants,
        command: Job,
    ) -> Result<Request> {
        let adapter = command.command_name().unwrap_or_default().to_string_lossy().into_owned();
        let seat = Seat { adapter, role: role.clone(), ..Seat::default() };
        let grants = self.grants(&project, &seat, capability, asked)?;
        let (mandate, journal) = (Mandate::by_hand(capability), Journal::new(&self.places));
        Ok(Request { role, ..Request::new(mandate, &project, dir, grants, command, journal) })
    }

    /// Starts a turn on the project's board, and notes it for recovery.
    pub fn start_turn(
        &self,
        project: &Project,
        seat: &Seat,
        capability: Capability,
        by: &str,
        ceiling: u32,
    ) -> Result<(Turn, Journal)> {
        let start = Start {
            adapter: seat.adapter.clone(),
            executing: capability == Capability::Execute,
            by: by.into(),
        };
        let turn = project.board()?.start_turn(&seat.name, start, ceiling)?;
        let mut journal = Journal::new(&self.places);
        journal.note_turn(project, &turn)?;
        Ok((turn, journal))
    }

    /// A deliberating turn, whatever the seat is registered for. With `review`, it is on a task's files there.
    pub fn wake(
        &self,
        project: &Project,
        seat: &Seat,
        text: &str,
        resume: bool,
        review: Option<PathBuf>,
    ) -> Result<Request> {
        let profile = self.profiles.get(&seat.adapter)?;
        let grants = self.grants(project, seat, Capability::Deliberate, Grants::default())?;
        let by = if review.is_some() { "task review" } else { "wake" };
        let (turn, journal) =
            self.start_turn(project, seat, Capability::Deliberate, by, self.config.turns_per_hour)?;
        let prompt = format!(
            "You are the seat {}, on a board where only a person decides. This turn you deliberate: \
             you have no shell and cannot change files. The `board` tools let you read the board, \
             say something, propose, and read, list and search the project's files.\n\n{text}",
            seat.name
        );
        let brief = Brief {
            profile,
            seat: seat.clone(),
            prompt,
            topic: by.into(),
            resume,
            ..Brief::default()
        };
        Ok(Request::new(
            Mandate::Deliberate,
            project,
            review.unwrap_or(project.checkout.clone()),
            grants,
            Job::Prompt(brief.into()),
            journal,
        )
        .with_board(own_board(project.board_path(), turn), None))
    }
}

pub fn person() -> store::Actor {
    store::Actor::Person(policy::user_name())
}
