//! What a turn runs. Each kind of job supplies its own part of the turn.

use adapters::{Mode, Profile};
use policy::Capability;
use std::ffi::{OsStr, OsString};
use std::path::Path;
use store::Seat;

pub enum Job {
    /// A program and its arguments, on the caller's own streams.
    Command(Vec<OsString>, Prompts),
    /// One headless turn of a vendor CLI.
    Prompt(Box<Brief>),
    /// A task's check: a shell and its arguments.
    Check(Vec<OsString>),
    /// Doctor's probe program with these arguments, under the policy of a CLI or of none.
    Probe(Option<Box<Profile>>, Vec<OsString>),
    /// A turn that is planned for a reviewer to read, and never started. The flag asks for the
    /// kernel's own terms.
    Review(Option<Box<Profile>>, Box<Seat>, bool),
}

/// Whether a vendor CLI that a person runs asks for permission itself.
#[derive(Clone, Copy, PartialEq)]
pub enum Prompts {
    On,
    Off,
}

#[derive(Default)]
pub struct Brief {
    pub profile: Profile,
    pub seat: Seat,
    pub prompt: String,
    /// With the seat and capability, this picks the session that is kept.
    pub topic: String,
    pub resume: bool,
    /// More arguments for the CLI.
    pub extra: Vec<OsString>,
    /// What the board's server is called, if not the usual.
    pub server: Option<&'static str>,
    pub purpose: Purpose,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Purpose {
    /// The seat's proof is checked first.
    #[default]
    Work,
    /// Doctor's scripted turn: the CLI's own checks are off and seatbox is in view, so only the OS
    /// says no.
    Trial,
    /// Doctor's turn with the real model.
    LiveTrial,
}

impl Job {
    /// The name of a person's own command, which may be a vendor CLI's.
    pub fn command_name(&self) -> Option<&OsStr> {
        if let Self::Command(words, _) = self { Path::new(&words[0]).file_name() } else { None }
    }

    /// `named` is the profile whose command has that name.
    pub fn profile<'a>(&'a self, named: Option<&'a Profile>) -> Option<&'a Profile> {
        match self {
            Self::Prompt(brief) => Some(&brief.profile),
            Self::Command(..) => named,
            Self::Check(_) => None,
            Self::Probe(profile, _) | Self::Review(profile, ..) => profile.as_deref(),
        }
    }

    pub fn brief(&self) -> Option<&Brief> {
        if let Self::Prompt(brief) = self { Some(brief) } else { None }
    }

    /// Whether the CLI of its profile will really run, and so needs its login and its code.
    pub fn starts_the_cli(&self) -> bool {
        matches!(self, Self::Prompt(_) | Self::Command(..))
    }

    /// Whether its CLI gets all of the person's set-up by default, or `None` if it gets no part of it.
    pub fn has_own_setup(&self) -> Option<bool> {
        match self {
            Self::Command(..) => Some(true),
            Self::Prompt(brief) => (brief.purpose == Purpose::Work).then_some(false),
            Self::Review(..) => Some(false),
            Self::Probe(..) | Self::Check(_) => None,
        }
    }

    pub fn is_review(&self) -> bool {
        matches!(self, Self::Review(..))
    }

    /// The seat's model or, in a person's own command, the word that is written `PROVIDER/MODEL`.
    pub fn model(&self, profile: &Profile) -> Option<&str> {
        let is_provider = |name: &str| profile.auth.iter().any(|auth| auth.provider == name);
        match self {
            Self::Prompt(brief) => brief.seat.model.as_deref(),
            Self::Command(words, _) => {
                let words = words
                    .iter()
                    .filter_map(|word| word.to_str())
                    .flat_map(|word| word.splitn(2, '='));
                let flagged =
                    words.clone().skip_while(|word| !["--model", "-m"].contains(word)).nth(1);
                let is_known =
                    |word: &&str| word.split_once('/').is_some_and(|(name, _)| is_provider(name));
                flagged
                    .filter(|word| profile.many_providers && word.contains('/'))
                    .or_else(|| words.clone().find(is_known))
            }
            Self::Review(_, seat, _) => seat.model.as_deref(),
            Self::Probe(..) | Self::Check(_) => None,
        }
    }

    /// How its CLI is to be invoked, but for the login and the session.
    pub fn mode(&self, capability: Capability) -> Mode<'_> {
        match self {
            Self::Command(words, prompts) => {
                Mode { extra: &words[1..], unprompted: *prompts == Prompts::Off, ..Mode::default() }
            }
            Self::Check(words) => Mode { extra: &words[1..], ..Mode::default() },
            Self::Probe(..) => Mode::default(),
            Self::Review(_, seat, _) => {
                Mode { turn: Some(capability), effort: seat.effort.as_deref(), ..Mode::default() }
            }
            Self::Prompt(brief) => Mode {
                turn: Some(if brief.purpose == Purpose::Trial {
                    Capability::Execute
                } else {
                    capability
                }),
                effort: brief.seat.effort.as_deref(),
                extra: &brief.extra,
                server: brief.server,
                ..Mode::default()
            },
        }
    }
}
