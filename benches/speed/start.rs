//! Starting `true`, and file-heavy work, in a plain directory.

use crate::{Bench, SEATBOX, race};

/// The same namespaces, and the system and working directory in view.
const BUBBLEWRAP: &str = "bwrap --unshare-all --die-with-parent --new-session --ro-bind /usr /usr \
    --symlink usr/bin /bin --symlink usr/lib /lib --symlink usr/lib64 /lib64 --ro-bind /etc /etc \
    --proc /proc --dev /dev --tmpfs /tmp --bind DIR DIR --";

pub fn run() {
    let bench = Bench::new();
    let dir = bench.dir.display().to_string();
    let mut prefixes = vec![
        ("bare", vec![]),
        ("seatbox execute", vec![SEATBOX, "run", "--capability", "execute", "--"]),
    ];
    match which::which("bwrap") {
        Ok(_) => prefixes.push((
            "bubblewrap",
            BUBBLEWRAP.split(' ').map(|word| if word == "DIR" { &dir } else { word }).collect(),
        )),
        Err(_) => println!("bubblewrap is not on PATH"),
    }
    let compare = |title: &str, prefixes: &[(&str, Vec<&str>)], job: &[&str], rounds| {
        let mut commands: Vec<_> =
            prefixes.iter().map(|(_, prefix)| bench.command(&[prefix, job].concat())).collect();
        let times = race(&mut commands, rounds);
        println!("{title}");
        for ((name, _), time) in prefixes.iter().zip(&times) {
            println!(
                "  {name:20} {time:8.2} ms  {:+7.2} ms  {:.2}x",
                time - times[0],
                time / times[0]
            );
        }
    };
    let deliberate = ("seatbox deliberate", vec![SEATBOX, "run", "--"]);
    compare("start `true`", &[&prefixes[..], &[deliberate]].concat(), &["/usr/bin/true"], 300);

    bench
        .shell("for d in {1..200}; do mkdir $d; for f in {1..100}; do echo $f > $d/$f; done; done");
    let job = "find . -type f -exec cat {} +; for _ in {1..300}; do /usr/bin/true; done";
    compare("read 20,000 files and start 300 programs", &prefixes, &["/bin/bash", "-c", job], 15);
}
