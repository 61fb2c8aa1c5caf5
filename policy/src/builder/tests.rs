use super::*;
use crate::{Capability, Grants, Places};
use sandbox::{Access, resolve};
use serde_json::json;
use std::fs;
use std::path::PathBuf;

/// A HOME with seatbox's state and a dotfile, and beside it a project with a board of Mooting's.
struct Host {
    root: PathBuf,
    places: Places,
    _scratch: tempfile::TempDir,
}

impl Host {
    fn new() -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().canonicalize().unwrap();
        for file in [
            "home/state/board",
            "home/.token",
            "home/notes",
            "work/src/a",
            "work/.mooting/board.db",
            "other/b",
        ] {
            fs::create_dir_all(root.join(file).parent().unwrap()).unwrap();
            fs::write(root.join(file), "").unwrap();
        }
        let places =
            Places::new(root.join("home"), root.join("home/state"), root.join("home/config"));
        Self { root, places, _scratch: scratch }
    }

    fn plan(
        &self,
        capability: Capability,
        grants: serde_json::Value,
        more: impl FnOnce(&mut PolicyBuilder),
    ) -> Result<Plan, String> {
        let terms = Terms {
            layout: &Layout::default(),
            other_board: None,
            capability,
            dir: &self.root.join("work"),
            project: &[],
            grants: &serde_json::from_value(grants).unwrap(),
            needs: &Grants::default(),
            places: &self.places,
            setups: &[],
        };
        let (mut builder, _) = PolicyBuilder::for_seat(&terms).map_err(|it| it.to_string())?;
        builder.set_program(&terms, &Program::at("/bin/sh".as_ref()).unwrap());
        more(&mut builder);
        builder.finish_seat(&terms).map_err(|it| it.to_string())
    }

    fn reach<const N: usize>(&self, plan: &Plan, paths: [&str; N]) -> [Option<Access>; N] {
        paths.map(|path| {
            Some(plan.entry_over(&self.root.join(path)).filter(|it| it.in_place())?.access)
        })
    }
}

#[test]
fn a_capability_gives_the_directory_and_never_a_board_or_home() {
    let host = Host::new();
    for (capability, access, exec) in [
        (Capability::Deliberate, Access::Read, Exec::Nothing),
        (Capability::Execute, Access::Write, Exec::Any),
    ] {
        let plan = host.plan(capability, json!({}), |_| {}).unwrap();
        let reached =
            host.reach(&plan, ["work/src/a", "work/.mooting/board.db", "home/notes", "other/b"]);
        assert_eq!((reached, &plan.exec), ([Some(access), None, None, None], &exec));
        assert!(!plan.has_gateway);
    }
}

#[test]
fn a_grant_of_home_leaves_out_its_dotfiles_and_the_state() {
    let host = Host::new();
    let plan =
        host.plan(Capability::Execute, json!({ "read": [host.places.home] }), |_| {}).unwrap();
    assert_eq!(
        host.reach(&plan, ["home/notes", "home/.token", "home/state/board"]),
        [Some(Access::Read), None, None]
    );
}

#[test]
fn a_grant_that_would_break_a_promise_is_refused() {
    let host = Host::new();
    for (capability, grants, why) in [
        (Capability::Execute, json!({ "write": [host.places.home] }), "writes your HOME"),
        (Capability::Execute, json!({ "read": [host.places.state] }), "never granted"),
        (Capability::Deliberate, json!({ "write": [host.root.join("other")] }), "writes nothing"),
    ] {
        let refusal = host.plan(capability, grants, |_| {}).err().unwrap();
        assert!(refusal.contains(why), "{refusal}");
    }
}

#[test]
fn no_addition_shows_the_state_or_outweighs_a_granted_variable() {
    let host = Host::new();
    let show = |policy: &mut Additions| {
        policy.show(&resolve(&host.places.state).unwrap(), Access::Read, "a test")
    };
    assert!(host.plan(Capability::Execute, json!({}), |it| it.add("a test", show)).is_err());
    let set = |it: &mut PolicyBuilder| it.add("a test", |policy| policy.set_env("MODE", "added"));
    let plan = host.plan(Capability::Execute, json!({ "env": ["MODE=granted"] }), set).unwrap();
    assert_eq!(plan.env[&OsString::from("MODE")], "granted");
}

#[test]
fn a_redirected_seat_writes_the_copy_and_cannot_reach_the_real_directory() {
    let host = Host::new();
    let to = Redirect { real: host.root.join("work"), copy: host.root.join("copy") };
    let plan = host.plan(Capability::Execute, json!({}), |it| it.redirect(&to)).unwrap();
    assert_eq!(host.reach(&plan, ["copy/src/a", "work/src/a"]), [Some(Access::Write), None]);
    assert_eq!(plan.cwd, to.copy);
}
