//! Many seats at once, many in a row, and hostile ones beside ordinary ones.

#[allow(dead_code)]
#[path = "../e2e/container.rs"]
mod container;
mod crowds;
mod hostile;
#[allow(dead_code)]
#[path = "../e2e/world.rs"]
mod world;

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};
use world::*;

/// The tiers that this system has.
const TIERS: &[&str] =
    if cfg!(target_os = "linux") { &["namespaces", "landlock"] } else { &["auto"] };

/// What a turn could leave behind: seatbox's processes, mounts, and directories of its own.
fn traces(world: &World) -> BTreeSet<String> {
    let ours = "pgrep -lx seatbox; mount | wc -l; cd ~/.local/state/seatbox; ls -A turns copies";
    let bases = sandbox::scratch::bases().map(|base| format!("ls -A {base:?}"));
    let script = format!("exec 2>&-; {ours}; {}; true", bases.join("; "));
    let listing = world.command("bash").args(["-c", &script]).ran().ok();
    listing
        .lines()
        .filter(|line| !line.is_empty() && !line.ends_with(':'))
        .map(Into::into)
        .collect()
}

/// Runs `job` with the machine to itself, and checks that nothing of its turns is left.
fn alone(mut world: World, job: impl FnOnce(&mut World)) {
    static MACHINE: Mutex<()> = Mutex::new(());
    let _only = MACHINE.lock().unwrap_or_else(PoisonError::into_inner);
    world.seatbox(&["init"]).ok();
    let before = traces(&world);
    job(&mut world);
    // What an earlier, killed run left may have been swept meanwhile.
    eventually("nothing is left", || traces(&world).is_subset(&before));
}
