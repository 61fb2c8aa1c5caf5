//! Choosing a tier, and what a host that has none is told.

use crate::container;
use crate::world::*;

/// Runs seatbox in a user and mount namespace of the test's own, after `setup`.
fn after(world: &World, setup: &str, arguments: &[&str]) -> Ran {
    let script = format!("{setup}; exec {SEATBOX} \"$@\"");
    world.command("unshare").args(["-Urm", "sh", "-ec", &script, "-"]).args(arguments).ran()
}

const TOUCH: [&str; 8] =
    ["run", "--capability", "execute", "--tier", "namespaces", "--", "touch", "ran"];

#[test]
fn each_way_of_refusing_namespaces_gets_its_own_remedy_and_auto_goes_on_to_landlock() {
    let world = World::new();
    // Ubuntu's restriction lets a namespace be made, and fails the first use of a capability.
    let restricted = "mount -t tmpfs none /proc/sys/kernel; echo 1 > /proc/sys/kernel/apparmor_restrict_unprivileged_userns
        set -- --bounding-set=-setfcap --inh-caps=-setfcap $SEATBOX \"$@\"; exec setpriv \"$@\""
        .replace("$SEATBOX", SEATBOX);
    for (setup, cause, remedy) in [
        (
            "echo 0 > /proc/sys/user/max_user_namespaces",
            "create namespaces",
            "sysctl -w user.max_user_namespaces=",
        ),
        ("mount --bind /dev/null /proc/cmdline", "mount a new /proc", "systempaths=unconfined"),
        (&restricted, "map the user", "sudo apparmor_parser -r /etc/apparmor.d/seatbox"),
    ] {
        after(&world, setup, &TOUCH).fails(125, cause).fails(125, remedy);
        assert!(!world.dir.join("ran").exists());
        let doctor = after(&world, setup, &["doctor", "--tier", "namespaces"]);
        assert!(doctor.status == 1 && doctor.stdout.contains(remedy), "{doctor:#?}");
        let doctor = after(&world, setup, &["doctor"]).ok();
        assert!(doctor.contains("Host: landlock tier") && doctor.contains(cause), "{doctor}");
    }
    container::enter();
    world.seatbox(&TOUCH).fails(125, "seccomp=unconfined");
}

#[test]
fn the_apparmor_profile_names_this_program_whatever_its_path() {
    let world = World::new();
    world.host(&format!("mkdir '../o*d \"'; cp {SEATBOX} '../o*d \"'"));
    let profile = world.command(world.root.join("o*d \"/seatbox")).arg("apparmor").ran().ok();
    let path = format!("\"{}/o\\052d\\040\\042/seatbox\"", world.root.display());
    assert!(profile.contains(&path) && profile.contains("userns,"), "{profile}");
}

#[test]
fn a_directory_that_cannot_be_listed_keeps_its_board_and_cannot_be_granted() {
    let world = World::new();
    world.host("mkdir -p shut/sub/.mooting; echo s3cret > shut/sub/.mooting/db; chmod 400 shut");
    world.execute("echo up; chmod 700 shut || true").ok();
    assert_eq!(world.host("chmod 700 shut; ls -A shut/sub"), ".mooting");
    assert_eq!(world.execute("echo up; grep -rs s3cret shut || true").ok(), "up");

    world.host("chmod 300 shut");
    let granted = world.executing(&["--dir", "shut"], "echo up; cat sub/.mooting/db || true").ran();
    match rustix::process::geteuid().is_root() {
        true => assert_eq!(granted.ok(), "up"),
        false => drop(granted.fails(125, "cannot be listed")),
    }
    world.host("chmod 700 shut");
}

#[test]
fn a_program_gets_every_core_back_in_both_tiers() {
    let world = World::new();
    for tier in ["namespaces", "landlock"] {
        assert_eq!(world.executing(&["--tier", tier], "nproc").ran().ok(), world.host("nproc"));
    }
}
