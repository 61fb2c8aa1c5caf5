//! What the scan, hard links, held files and filters add to an execute run.

use crate::world::*;
use crate::{compare, race};
use std::process::Command;

fn bare(world: &World, script: &str) -> (String, Command) {
    let mut command = world.command("bash");
    command.args(["-ec", script]);
    ("bare".into(), command)
}

pub fn run() {
    for directories in [40, 4000] {
        let world = World::repository();
        world.host(&format!(
            "mkdir ../cache; (cd ../cache; for d in {{1..{directories}}}; do mkdir $d; head -c 100k /dev/urandom | split -b 4k - $d/; done)
             cp -al ../cache node_modules; echo node_modules > .gitignore; git add -A; git commit -qm ignore; sync"
        ));
        let first = race(&mut [world.executing(&[], "true")], 1)[0];
        let mut find = world.command("find");
        find.args([".", "-links", "+1"]);
        let reading = [SEATBOX, "run", "--", "true"].join(" ");
        let later = race(&mut [world.executing(&[], "true"), bare(&world, &reading).1, find], 15);
        println!(
            "{} linked files of 4 KiB: the first run {first:.0} ms, later ones {:.0} ms, deliberating {:.0} ms; find -links {:.0} ms",
            directories * 25,
            later[0],
            later[1],
            later[2]
        );
    }
    for (title, setup) in [
        ("plain files", "true"),
        ("beside 100 held files", "mkdir .claude; touch .claude/{1..99} lefthook.yml"),
        ("under Git LFS", "git lfs install --skip-repo; git lfs track '*.x'"),
        ("under git-crypt", "git-crypt init; echo '*.x filter=git-crypt' > .gitattributes"),
    ] {
        let world = World::repository();
        world.host(&format!("{setup}; touch {{1..20}}.x; git add -A; git commit -qm files"));
        let script = "for f in *.x; do echo $RANDOM >> $f; done; git commit -qam more";
        let tiers = ["namespaces", "landlock"]
            .map(|tier| (tier.into(), world.executing(&["--tier", tier], script)));
        compare(
            &format!("commit 20 changes, {title}"),
            [bare(&world, script)].into_iter().chain(tiers).collect(),
            15,
        );
    }
}
