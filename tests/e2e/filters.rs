//! Git's filters and attributes, with the real Git LFS and git-crypt.

use crate::world::*;

const LFS: &str = "git lfs install --skip-repo >&2; git lfs track '*.x' >&2";
const CRYPT: &str =
    "git-crypt init 2>&1; echo '*.x filter=git-crypt diff=git-crypt' > .gitattributes";
const GLOBAL: &str = "mkdir -p ~/.config/git; echo '*.x filter=rot' > ~/.config/git/attributes; mkdir t; echo 'tr a-z n-za-m' > t/rot.sh
    git config --global 'filter.rot.clean' 'sh t/rot.sh # s3cret'; git config --global 'filter.rot.smudge' 'sh t/rot.sh'";
const FILES: &str = "echo first > f.x; git add -A; git commit -qm f; git switch -qc other; echo plain > f.x; git commit -qam other; git switch -q work";

#[test]
fn filtered_files_are_stashed_merged_and_committed_as_they_are_bare() {
    for filter in [LFS, CRYPT, GLOBAL] {
        let world = &World::repository();
        world.host(&format!("git branch -m work; {filter}; {FILES}; echo edited >> f.x"));
        world.execute("echo y >> a; git stash -q; git stash pop -q; git diff f.x | grep -qE '^\\+(edited|oid|rqvgrq)'").ok();
        assert_eq!(world.host("cat f.x; git checkout -q ."), "first\nedited");
        let seen = world.execute("git merge -q other; cat f.x; echo plain > 'new %f.x'; git add -A; git commit -qm new; grep -rsE 's3cret|GITCRYPTKEY' . ~ /seat $(git rev-parse --git-dir)/ || true");
        assert_eq!(seen.ok(), "plain", "{filter}");
        let stored = world.host("git rev-parse HEAD:f.x 'HEAD:new %f.x' | uniq | wc -l; git cat-file blob HEAD:f.x | grep -c plain || true");
        assert_eq!(stored, "1\n0", "{filter}");
        assert_eq!(
            world.host("rm *.x; git checkout -q .; cat *.x; git status --porcelain"),
            "plain\nplain"
        );
    }
}

#[test]
fn a_task_commits_through_the_filters_too() {
    for filter in [LFS, CRYPT] {
        let world = crate::tasks::with_worker();
        world.host(&format!("{filter}; git add -A; git commit -qm filter"));
        crate::tasks::job(&world, "echo plain > f.x; git add f.x; git commit -qm f", &[]);
        let ran = world.seatbox(&["task", "run"]);
        if filter == CRYPT && ran.status != 0 {
            // Some releases of git-crypt look for the key in a linked worktree's own git directory.
            world.host("git worktree add -q ../bare; cd ../bare; echo plain > f.x; ! git add f.x");
            ran.fails(1, "filter failed");
            continue;
        }
        assert_eq!(world.host("git merge -q seatbox/task-1; cat f.x; git cat-file blob HEAD:f.x | grep -c plain || true"), "plain\n0");
    }
}

#[test]
fn a_filter_that_cannot_work_in_a_seat_stops_git_before_anything_is_staged() {
    let world = World::repository();
    world.host("echo 'tr a-z n-za-m' > ~/key; git config filter.k.clean 'sh \"$(echo ~)/key\"'; git config filter.cat.clean 'cat %f'
        printf '*.x filter=k\\n*.y filter=cat\\n' > .gitattributes; ln -s .git/config link.y; git config http.extraheader s3cret");
    world
        .execute("echo plain > f.x; git add f.x")
        .fails(128, "Leave that file for the person to commit");
    assert_eq!(world.host("git ls-files; git add f.x; git show :f.x"), "a\ncynva");
    for path in [".git/config", "link.y", "../home/key"] {
        let ask = format!(
            "set -- {path}; eval \"$(git config filter.cat.clean | sed 's/%f/$1/')\" < a || echo refused"
        );
        assert_eq!(world.execute(&ask).ok(), "refused");
    }
}

#[test]
fn a_large_file_that_is_not_here_is_named_and_a_forged_one_stays_out() {
    let world = World::repository();
    world.host(&format!("git branch -m work; {LFS}; {FILES}; find .git/lfs/objects -type f -exec grep -l plain {{}} + | xargs rm"));
    let forge = "id=$(echo plain | sha256sum | cut -c-64); d=.git/lfs/objects/${id:0:2}/${id:2:2}; mkdir -p $d; echo evil > $d/$id";
    world
        .execute(&format!("git switch -q other; {forge}"))
        .fails(0, "only pointers: f.x. To get them: git lfs pull");
    assert_eq!(
        world.host(
            "grep -r evil .git/lfs || true; git status --porcelain; git branch --show-current"
        ),
        "other"
    );
}
