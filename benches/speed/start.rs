//! `run` beside its peers: starting, work inside, and memory.

use crate::compare;
use crate::world::*;
use std::process::Command;
use std::{env, fs};

/// Each has the system and the working directory in view, and bubblewrap the same namespaces.
pub const PEERS: [(&str, &str); 4] = [
    (
        "bubblewrap",
        "bwrap --unshare-all --die-with-parent --new-session --ro-bind /usr /usr --symlink usr/bin /bin \
         --symlink usr/lib /lib --symlink usr/lib64 /lib64 --ro-bind /etc /etc --proc /proc --dev /dev \
         --tmpfs /tmp --ro-bind RUST RUST --bind DIR DIR --",
    ),
    (
        "sandlock",
        "sandlock run -r /usr -r /lib -r /lib64 -r /bin -r /etc -r /proc -r /dev -r RUST -w /dev/null -w /tmp --",
    ),
    ("nono", "nono run -s --allow DIR --read RUST --"),
    ("srt", "srt --"),
];

/// Bare, each tier, and each peer that runs here, all with `job`.
fn entrants(world: &World, job: &[&str], peers: &[&str]) -> Vec<(String, Command)> {
    let ours = |tier| format!("{SEATBOX} run --capability execute --tier {tier} --");
    let mut prefixes = vec![("bare", String::new()), ("seatbox", ours("auto"))];
    if cfg!(target_os = "linux") {
        prefixes.push(("seatbox, landlock tier", ours("landlock")));
    }
    prefixes.extend(
        PEERS
            .iter()
            .filter(|(name, _)| peers.contains(name))
            .map(|(name, prefix)| (*name, prefix.to_string())),
    );
    let rust = tools().join("rust").canonicalize().unwrap();
    let path = env::join_paths(
        env::split_paths(&env::var_os("PEERS").unwrap()).chain([tools().join("bin")]),
    )
    .unwrap();
    let command = |prefix: &str, job: &[&str]| {
        let words = prefix.split_whitespace().map(|word| match word {
            "DIR" => world.dir.clone(),
            "RUST" => rust.clone(),
            _ => word.into(),
        });
        let mut words = words.chain(job.iter().map(Into::into));
        let program = words.next().unwrap();
        let mut command =
            world.command(which::which_in(&program, Some(&path), "/").unwrap_or(program));
        if prefix.starts_with("srt") {
            command.env("PATH", format!("{}:/usr/bin:/bin", path.display()));
        }
        command.args(words);
        command
    };
    prefixes.retain(|(name, prefix)| {
        let runs =
            command(prefix, &["/usr/bin/true"]).status().is_ok_and(|status| status.success());
        if !runs {
            println!("({name} does not run here)");
        }
        runs
    });
    prefixes.into_iter().map(|(name, prefix)| (name.into(), command(&prefix, job))).collect()
}

pub fn start() {
    let world = World::new();
    let mut quick = entrants(&world, &["/usr/bin/true"], &["bubblewrap", "sandlock"]);
    let mut plain = world.command(SEATBOX);
    plain.args(["run", "--", "/usr/bin/true"]);
    quick.insert(1, ("seatbox, a plain run".into(), plain));
    compare("start `true`", quick, 300);
    compare(
        "the same, for the slower peers",
        entrants(&world, &["/usr/bin/true"], &["nono", "srt"]),
        20,
    );
}

pub fn work() {
    let world = World::new();
    world.host("for d in {1..200}; do mkdir $d; for f in {1..100}; do echo $f > $d/$f; done; done");
    let job = [
        "/bin/bash",
        "-c",
        "find [0-9]* -type f -exec cat {} +; for _ in {1..300}; do /usr/bin/true; done",
    ];
    compare(
        "read 20,000 files and start 300 programs",
        entrants(&world, &job, &["bubblewrap", "nono"]),
        41,
    );
    world.host(
        "git init -q; git add -A; git -c user.name=b -c user.email=b@b -c gc.auto=0 commit -qm all",
    );
    compare("the same in a repository", entrants(&world, &job, &[]), 7);
}

/// Copies two of this project's own dependencies to where [`build`] can read them.
pub fn gather_sources() {
    let metadata = Command::new("cargo")
        .args(["metadata", "--locked", "--format-version=1"])
        .output()
        .unwrap();
    let metadata: serde_json::Value = serde_json::from_slice(&metadata.stdout).unwrap();
    let sources = tools().join("sources");
    fs::create_dir_all(&sources).unwrap();
    for name in ["libc", "regex-syntax"].into_iter().filter(|name| !sources.join(name).exists()) {
        let package =
            metadata["packages"].as_array().unwrap().iter().find(|one| one["name"] == name);
        let from = package.unwrap()["manifest_path"].as_str().unwrap().replace("/Cargo.toml", "");
        assert!(
            Command::new("cp")
                .arg("-R")
                .arg(from)
                .arg(sources.join(name))
                .status()
                .unwrap()
                .success()
        );
    }
}

pub fn build() {
    let mut world = World::new();
    world.add_to_path(&tools().join("rust/bin").canonicalize().unwrap());
    world.host(&format!("cp -r {}/sources/* .; mkdir src; touch src/lib.rs", tools().display()));
    let dependencies = "libc.path = 'libc'\nregex-syntax.path = 'regex-syntax'";
    world.write("Cargo.toml", &format!("[package]\nname = 'app'\n[dependencies]\n{dependencies}"));
    let job = ["/bin/bash", "-ec", "rm -rf target; cargo build --offline"];
    compare("cargo build of libc and regex-syntax", entrants(&world, &job, &["bubblewrap"]), 9);
}

/// The proportional set size in KiB of `pid` and its descendants, less any named `but`.
fn size(pid: u32, but: &str) -> f64 {
    let read = |file| fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default();
    let own = read("smaps_rollup")
        .lines()
        .find_map(|line| line.strip_prefix("Pss:")?.split_whitespace().next()?.parse().ok());
    let own = own.filter(|_| !read("comm").starts_with(but)).unwrap_or(0.0);
    own + children(pid).into_iter().map(|child| size(child, but)).sum::<f64>()
}

pub fn memory() {
    let mut world = World::new();
    world.stand_in("idle", "#!/usr/bin/python3\nimport time; time.sleep(7)");
    let wake = || {
        let mut wake = world.command(SEATBOX);
        wake.args(["wake", "idle", "--prompt", "x"]);
        wake
    };
    wake().ran();
    let mut all = entrants(&world, &["/usr/bin/sleep", "7"], &PEERS.map(|(name, _)| name));
    all[0] = ("a turn, with its gateway".into(), wake());
    println!("MiB of PSS for a sandbox, less the program: alone, and each of 3 and of 16");
    for (name, mut command) in all {
        let [alone, few, many] = [1, 3, 16].map(|count| {
            let running: Vec<_> = (0..count).map(|_| command.spawn().unwrap()).collect();
            std::thread::sleep(std::time::Duration::from_secs(5));
            let program = if name.contains("turn") { "python3" } else { "sleep" };
            let total: f64 = running.iter().map(|child| size(child.id(), program)).sum();
            running.into_iter().for_each(|child| drop(ended(child)));
            total / f64::from(count) / 1024.0
        });
        println!("  {name:28} {alone:6.2} {few:6.2} {many:6.2}");
    }
}
