//! Preparing the private git directory, and importing one small commit.

use crate::world::*;
use crate::{median, race};
use std::time::{SystemTime, UNIX_EPOCH};

pub fn run() {
    for (directories, refs) in [(2, 10), (2000, 10_000)] {
        let world = World::new();
        world.host(&format!(
            "git config --global user.name b; git config --global user.email b@b; git config --global gc.auto 0; git init -qb main
             for d in {{1..{directories}}}; do p=$((d % 40))/$d; mkdir -p $p; for f in {{1..25}}; do echo $d $f > $p/$f; done; done
             sleep 1; git add -A; git commit -qm first
             seq {refs} | sed 's,.*,create refs/tags/v& HEAD,' | git update-ref --stdin; git gc -q; sync"
        ));
        let now = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64();
        let script =
            "echo $EPOCHREALTIME; echo x >> 1/1/1; git commit -qam more; echo $EPOCHREALTIME";
        let turn = |_| {
            let before = now();
            let output = world.executing(&[], script).output().unwrap();
            let after = now();
            assert!(output.status.success(), "{output:?}");
            let inside: Vec<f64> =
                String::from_utf8(output.stdout).unwrap().lines().flat_map(str::parse).collect();
            ((inside[0] - before) * 1e3, (after - inside[1]) * 1e3)
        };
        let (prepare, import): (Vec<_>, Vec<_>) = (0..15).map(turn).unzip();
        let mut status = world.command("git");
        status.arg("status");
        let status = race(&mut [status], 15)[0];
        let (files, prepare, import) = (directories * 25, median(prepare), median(import));
        println!(
            "{files} files, {refs} refs: prepare {prepare:.0} ms, import {import:.0} ms; git status {status:.0} ms"
        );
    }
}
