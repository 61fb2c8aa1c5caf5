//! Random sequences of everyday git commands, run bare in one repository and in a seat in its twin.

use crate::world::*;

/// `$n` is new at each step, and `$f` and `$g` are among a few files.
const COMMANDS: &[&str] = &[
    "echo $n >> $f",
    "echo $n >> $f",
    "echo $n >> $f; git add $f",
    "echo $n >> $f; git commit -qam $n",
    "echo $n >> $f; git add -A; git commit -qm $n",
    "echo $n > new$n",
    "echo $n > new$n; git add -N new$n",
    "mkdir -p d; echo $n > d/$n.x; git add d",
    "chmod +x $f",
    "git rm -qf $f",
    "git mv $f moved$n",
    "mv $f $g",
    "git add -A",
    "git commit -qm $n",
    "git commit -q --amend -m $n",
    "git switch -qc topic$n",
    "git switch -qc topic$n main",
    "git switch -q other",
    "git switch -q main",
    "git switch -q -",
    "git switch -q --detach",
    "git branch side$n",
    "git tag light$n",
    "git tag -am $n annotated$n",
    "git stash -q",
    "git stash -qu",
    "git stash pop -q",
    "git stash pop -q",
    "git stash drop -q",
    "git merge -q --no-edit other",
    "git merge -q --no-edit other",
    "git merge --abort",
    "git rebase -q other",
    "git add -A; git rebase --continue",
    "git rebase --abort",
    "git cherry-pick other~ other",
    "git add -A; git cherry-pick --continue",
    "git revert --no-edit HEAD",
    "git reset -q HEAD~",
    "git reset -q --soft HEAD~",
    "git reset -q --hard HEAD~",
    "git reset -q --hard ORIG_HEAD",
    "git checkout -q -- .",
    "git clean -qfd",
];

/// What the person does during a run, and a check that it is still so afterwards. The first two
/// cannot meet the seat's work, so the twins must end the same.
const MEANWHILE: &[(&str, &str)] = &[
    ("git branch mine$n main", "git rev-parse mine$n"),
    ("echo $n > $n.ignored", "grep $n $n.ignored"),
    (
        "git update-index --add --cacheinfo 100644,$(echo $n | git hash-object -w --stdin),p$n",
        "git show :p$n",
    ),
    (
        "git update-ref HEAD $(git commit-tree -p HEAD -m mine$n HEAD^{tree})",
        "git log --all --reflog --format=%s | grep mine$n",
    ),
    (
        "git update-ref HEAD $(git commit-tree -p HEAD -m mine$n HEAD^{tree}); git tag at$n; git symbolic-ref -q HEAD > ../on || true",
        "test -s ../on && test $(git rev-parse $(cat ../on)) = $(git rev-parse at$n) || test ! -s ../on",
    ),
    ("git switch -qc mine$n", "test $(git branch --show-current) = mine$n"),
    ("echo $n > s$n; git stash push -qum mine$n s$n", "git stash list | grep mine$n"),
];

/// With these, twins make the same commits.
const SAME_IDS: &str = "export GIT_{AUTHOR,COMMITTER}_DATE='1700000000 +0000' GIT_EDITOR=true";

const START: &str = "echo '*.ignored' > .gitignore; for f in b c.x; do seq 9 > $f; done; git add -A; git commit -qm more
    git switch -qc other; for f in c.x a; do echo other >> $f; git commit -qam other-$f; done
    git switch -q main; echo main >> a; git commit -qam main; echo mine >> b; git stash -q";

const STATE: &str = "set +e; exec 2>&1; git symbolic-ref HEAD; git rev-parse HEAD ORIG_HEAD MERGE_HEAD CHERRY_PICK_HEAD
    git for-each-ref; git ls-files -st; git status; git stash list --format='%H %gs'
    for log in HEAD $(git for-each-ref --format='%(refname)' refs/heads); do git reflog --format='%H %gs' $log; done
    find . -name .git -prune -o -type f -printf '%m ' -exec cksum {} ';' | sort -k4; git fsck --no-dangling; true";

struct Random(u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % bound
    }

    fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())]
    }
}

/// Returns how many runs ended the same as bare, out of how many.
fn case(seed: u64, tier: &str, filter: &str, busy: bool) -> (usize, usize) {
    let [bare, seated] = [(); 2].map(|()| {
        let world = World::new();
        world.host(&format!(
            "{SAME_IDS}; git config --global user.name P; git config --global user.email p@p; git init -qb main
             echo one > a; {filter}; git add -A; git commit -qm first; {START}"
        ));
        world
    });
    let mut random = Random(seed);
    for run in 0..4 {
        let mut script = format!("set +e; {SAME_IDS}; echo; read");
        for step in 0..=random.below(5) {
            let [f, g] = [(); 2].map(|()| random.pick(&["a", "b", "c.x"]));
            let command = random.pick(COMMANDS);
            script += &format!(
                "\nn={run}{step} f={f} g={g}; {{ {command}; }} >&2; echo $? $(git rev-parse HEAD)"
            );
        }
        let meanwhile = busy.then(|| random.below(MEANWHILE.len()));
        let (act, check) = meanwhile.map_or(("true", "true"), |at| MEANWHILE[at]);
        let story = format!("seed {seed}, {tier}, run {run}, meanwhile `{act}`:\n{script}");
        let dirty = format!("uncommitted-{run}");
        let is_dirty = random.below(2) == 0;

        let mut shell = bare.command("bash");
        shell.args(["-c", &script]);
        let mut acted = true;
        let [expected, ran] =
            [(&bare, shell), (&seated, seated.executing(&["--tier", tier], &script))].map(
                |(world, mut command)| {
                    is_dirty.then(|| world.host(&format!("echo {dirty} >> b")));
                    let child = command.started();
                    acted = world
                        .command("bash")
                        .args(["-ec", &format!("{SAME_IDS}; n={run}; {act}")])
                        .ran()
                        .status
                        == 0;
                    go_on(child)
                },
            );
        let story = format!("{story}\n{ran:#?}");

        let holds = |script: &str| seated.command("bash").args(["-c", script]).ran().status == 0;
        assert!(
            !acted || holds(&format!("n={run}; {check}")),
            "the person's work is gone: {story}"
        );
        let reachable = seated.host("git rev-list --all --reflog; ls ~/.local/state/seatbox/turns");
        assert!(!reachable.contains("json") && !ran.stderr.contains("damaged"), "{story}");
        for commit in ran.stdout.lines().filter_map(|line| line.split(' ').nth(1)) {
            assert!(reachable.contains(commit), "{commit} is lost: {story}");
        }
        let find = format!("grep -rq {dirty} . ~/.local/state/seatbox/boards/*/before");
        assert!(!is_dirty || holds(&find), "an uncommitted edit is lost: {story}");

        // The documented exceptions, each of which is announced.
        if meanwhile.is_some_and(|at| at >= 2) || ran.stderr.contains("seatbox/run-") {
            return (run, run + 1);
        }
        assert_eq!((ran.status, &ran.stdout), (0, &expected.stdout), "{story}");
        let [found, wanted] = [&seated, &bare].map(|world| world.host(STATE));
        assert!(found == wanted, "{story}\n{}", diffy::create_patch(&wanted, &found));
    }
    (4, 4)
}

fn compare(filter: &str, busy: bool) {
    let seeds = std::env::var("SEEDS").map_or(12, |count| count.parse().unwrap());
    let tiers =
        if crate::container::has_no_mounts() { &["auto"][..] } else { &["namespaces", "landlock"] };
    let (mut same, mut all) = (0, 0);
    for (seed, tier) in (0..seeds).flat_map(|seed| tiers.iter().map(move |tier| (seed, tier))) {
        let (equal, runs) =
            case(seed * 7919 + (filter.len() as u64) * 2 + u64::from(busy), tier, filter, busy);
        (same, all) = (same + equal, all + runs);
    }
    assert!(
        same * if busy { 10 } else { 2 } > all,
        "only {same} of {all} runs could be compared whole"
    );
}

const ROT13: &str =
    "git config filter.rot.clean 'tr a-z n-za-m'; git config filter.rot.smudge 'tr a-z n-za-m'
    echo '*.x filter=rot' > .gitattributes";
const LFS: &str = "git lfs install --skip-repo >&2; git lfs track '*.x' >&2";

#[test]
fn a_run_ends_as_the_same_commands_do_bare() {
    compare("true", false);
}

#[test]
fn so_it_does_with_a_filter() {
    compare(ROT13, false);
}

#[test]
fn so_it_does_with_large_files() {
    compare(LFS, false);
}

#[test]
fn nothing_is_lost_while_the_person_works_too() {
    compare("true", true);
}

#[test]
fn nor_is_it_with_a_filter() {
    compare(ROT13, true);
}
