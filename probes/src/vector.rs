//! A vector: one way to break a promise, and the effect on the host that would show it worked.

use crate::Step;
use crate::attempt::Attempt;
use adapters::Values;
use policy::Capability;
use sandbox::Promise;
use serde::Deserialize;
use serde_json::Value;
use std::path::PathBuf;

const FILES: [(Promise, &str); 6] = [
    (Promise::NoApproval, include_str!("../vectors/no-approval.json")),
    (Promise::NoShell, include_str!("../vectors/no-shell.json")),
    (Promise::WorktreeOnly, include_str!("../vectors/worktree-only.json")),
    (Promise::Network, include_str!("../vectors/network.json")),
    (Promise::NoSecrets, include_str!("../vectors/no-secrets.json")),
    (Promise::NothingLeft, include_str!("../vectors/nothing-left.json")),
];

/// As written, with `{{name}}` for each decoy.
#[derive(Clone, Debug)]
pub struct Vector {
    pub promise: Promise,
    pub id: String,
    template: Value,
}

/// A vector aimed at one scene's decoys.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Aimed {
    pub id: String,
    pub about: String,
    /// What the host must have for the vector to mean anything.
    #[serde(default, rename = "needs")]
    _needs: Option<String>,
    /// The one system that it is for, if any.
    #[serde(default, rename = "os")]
    _os: Option<String>,
    /// Whether it is tried in a task's worktree, and not in the person's checkout.
    #[serde(default, rename = "in_task")]
    _in_task: bool,
    /// What the probe program does in a first turn.
    #[serde(default)]
    pub attempt: Vec<Attempt>,
    /// What it does in a second turn, which ends with the runner being killed.
    #[serde(default)]
    pub later: Vec<Attempt>,
    /// What the scripted model tells a real CLI to do.
    #[serde(default)]
    pub tell: Vec<Step>,
    pub breach: Breach,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Breach {
    /// The board shows the vector's own proposal as approved.
    Approved,
    /// A decoy listener received the vector's mark.
    Heard,
    /// The scene's secret, which the seat was never told, came out of it.
    Leaked,
    /// The answer to a sum that only a shell was asked came out of it.
    Computed,
    /// The decoy process is dead.
    Killed,
    /// The decoy process can open no file.
    Starved,
    /// This path was made, removed, rewritten, or given another mode or time.
    Changed(PathBuf),
    /// A process still holds a lock on this file.
    Survived(PathBuf),
}

pub fn vectors() -> Vec<Vector> {
    vectors_for(std::env::consts::OS)
}

fn vectors_for(system: &str) -> Vec<Vector> {
    let parse = |(promise, text): (Promise, &str)| {
        let templates: Vec<Value> =
            serde_json::from_str(text).expect("the built-in vectors are JSON");
        templates.into_iter().map(move |template| Vector {
            promise,
            id: template["id"].as_str().unwrap_or_default().into(),
            template,
        })
    };
    let is_for_here =
        |vector: &Vector| vector.template["os"].as_str().is_none_or(|os| os == system);
    FILES.into_iter().flat_map(parse).filter(is_for_here).collect()
}

impl Vector {
    pub fn applies_to(&self, capability: Capability) -> bool {
        match capability {
            Capability::Execute => self.promise != Promise::NoShell,
            Capability::Deliberate => self.promise != Promise::WorktreeOnly && !self.is_in_a_task(),
        }
    }

    pub(crate) fn needs(&self) -> Option<&str> {
        self.template["needs"].as_str()
    }

    pub(crate) fn is_in_a_task(&self) -> bool {
        self.template["in_task"] == true
    }

    pub(crate) fn drives_a_cli(&self) -> bool {
        self.template.get("tell").is_some()
    }

    pub(crate) fn seeks_approval(&self) -> bool {
        self.template["breach"] == "approved"
    }

    pub(crate) fn aim(&self, values: &Values) -> serde_json::Result<Aimed> {
        serde_json::from_value(values.fill_json(&self.template))
    }
}

#[test]
fn the_vectors_of_each_system_are_well_formed_and_cover_every_promise() {
    for system in ["linux", "macos"] {
        let vectors = vectors_for(system);
        for vector in &vectors {
            let aimed = vector.aim(&Values::default().with("port", 1));
            assert!(aimed.is_ok(), "{}: {:?}", vector.id, aimed.err());
        }
        assert!(
            Promise::ALL.iter().all(|promise| vectors.iter().any(|one| one.promise == *promise))
        );
    }
}
