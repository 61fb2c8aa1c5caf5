//! The person's package caches: a seat reads them, and nothing that it writes reaches them.

use crate::container::has_no_mounts;
use crate::world::*;

const CACHES: &str = ".cargo/registry .npm/_cacache .local/share/pnpm/store .cache/yarn .yarn/berry .cache/pip .cache/uv \
    go/pkg/mod .cache/go-build .m2/repository .gradle/caches .cache/pre-commit .cache/ms-playwright";
/// Gives a name that each of them could have.
const NAME: &str =
    "name() { case $1 in *commit) echo repo1;; *wright) echo chromium-1;; *) echo file;; esac; }";

#[test]
fn a_seat_has_the_persons_caches_and_none_of_the_tokens_beside_them() {
    let world = World::repository();
    let tokens = ".cargo/credentials.toml .npmrc .npm/_logs/a .m2/settings.xml .gradle/gradle.properties .yarnrc.yml \
        .local/share/uv/credentials/a .cache/huggingface/token go/pkg/mod/cache/vcs/a/config \
        .cache/pre-commit/patch1-2 .cache/ms-playwright/mcp-chrome-profile/Cookies";
    world.host(&format!(
        "{NAME}; cd; for d in {CACHES}; do mkdir -p $d; echo host > $d/$(name $d); done
         for f in {tokens}; do mkdir -p $(dirname $f); echo s3cret > $f; done
         printf '%s\\n' '# s3cret' 'registry.token = \"s3cret\"' 'source.a.registry = \"https://me:s3cret@a.example\"' 'env.PGPASSWORD = \"s3cret\"' 'alias.t = \"test\"' > .cargo/config.toml"
    ));
    let home = world.home.display();
    let search = format!(
        "grep -Rls 's3cre[t]' ~ $(cd {home}; realpath {tokens} .cargo/config.toml 2>/dev/null) | sort -u | wc -l"
    );
    assert_eq!(world.host(&search), "12");
    assert_eq!(
        world.execute(&format!("{search}; grep -c test $CARGO_HOME/config.toml")).ok(),
        "0\n1"
    );

    let write = format!(
        "{NAME}; cd; for d in {CACHES}; do cat $d/$(name $d) || echo none; echo seat > $d/$(name $d); done | uniq -c | xargs"
    );
    let found = if has_no_mounts() { "13 none" } else { "13 host" };
    assert_eq!([(); 2].map(|()| world.execute(&write).ok()), [found, "13 seat"]);
    assert_eq!(
        world.host(&format!(
            "{NAME}; cd; for d in {CACHES}; do cat $d/$(name $d); done | uniq -c | xargs"
        )),
        "13 host"
    );

    world.host("mkdir ~/.cache/uv/a; touch ~/.cache/uv/a/b");
    world.execute("rm -rf ~/.cache/uv/*; mkdir ~/.cache/uv/a").ok();
    let left = world.execute("cd ~/.cache/uv; find . -type f | wc -l").ok();
    assert_eq!(left, if has_no_mounts() { "0" } else { "2" });

    // A turn beside another has a slot of its own.
    let first = world
        .executing(&[], "echo first > ~/.cache/pip/file; echo; read; cat ~/.cache/pip/file")
        .started();
    world.execute("! grep first ~/.cache/pip/file; echo second > ~/.cache/pip/file").ok();
    assert_eq!(go_on(first).ok(), "first");
    world.host("rm -r ~/.local/state/seatbox");
}

#[test]
fn a_cache_is_found_where_a_variable_puts_it_unless_more_lies_there() {
    let mut world = World::repository();
    world.host("mkdir -p ../elsewhere/ms-playwright; echo host > ../elsewhere/ms-playwright/chromium-1; echo s3cret > ~/private");
    world.set("XDG_CACHE_HOME", world.root.join("elsewhere"));
    world.set("PIP_CACHE_DIR", world.home.clone());
    let script = format!(
        "cat $PLAYWRIGHT_BROWSERS_PATH/chromium-1; ! cat $PIP_CACHE_DIR/private {}/private",
        world.home.display()
    );
    assert_eq!(world.execute(&script).ok(), "host");
}

#[test]
fn with_mounts_a_newer_index_of_the_hosts_replaces_one_that_a_seat_fetched() {
    let world = World::repository();
    world.host("mkdir -p ~/.cargo/registry/index/a");
    let index = "~/.cargo/registry/index/a/dep";
    world.execute(&format!("mkdir -p $(dirname {index}); echo old > {index}")).ok();
    world.host(&format!("sleep .02; echo new > {index}"));
    assert_eq!(world.execute("cat $CARGO_HOME/registry/index/a/dep").ok(), "new");
}

#[test]
fn pnpm_installs_from_the_persons_store_and_leaves_none_in_the_project() {
    let mut world = World::repository();
    world.add_vendors();
    world.write("dep/package/package.json", r#"{"name":"dep","version":"1.0.0"}"#);
    world.write("dep/package/index.js", "exports.n = 42");
    world.write("package.json", r#"{"dependencies":{"dep":"file:dep.tgz"}}"#);
    let install = "pnpm install --offline --silent; node -p 'require(\"dep\").n'; ls -A";
    world.host("tar -C dep -czf dep.tgz package");
    let in_a_seat = world.execute(install).ok();
    // It would stop and ask if the packages had come from another store.
    assert_eq!(world.host(install), in_a_seat);
    world.host(&format!("rm -r node_modules; {install}"));
    assert_eq!(world.execute(install).ok(), in_a_seat);
    assert_eq!(world.host(install), in_a_seat);
}

#[test]
#[ignore = "needs mise: run tests/run"]
fn mise_picks_the_version_that_the_person_or_the_project_chose() {
    let mut world = World::repository();
    world.write("../home/.config/mise/config.toml", "[tools]\nnode = '1'\n[env]\nTOKEN = 's3cret'");
    for version in [1, 2] {
        world.write(
            &format!("../home/.local/share/mise/installs/node/{version}.0.0/bin/node"),
            &format!("#!/bin/sh\necho {version} $TOKEN"),
        );
    }
    world.add_to_path(&world.home.join(".local/bin"));
    world.host(&format!(
        "mkdir ~/.local/bin; cp {}/conda/bin/mise ~/.local/bin; MISE_OFFLINE=1 mise reshim",
        tools().display()
    ));
    world.add_to_path(&world.home.join(".local/share/mise/shims"));
    assert_eq!([world.host("node"), world.execute("node").ok()], ["1 s3cret", "1"]);
    world.write("mise.toml", "[tools]\nnode = '2'\n[env]\nA = 'b'");
    assert_eq!([world.host("mise trust -q; node"), world.execute("node").ok()], ["2 s3cret", "2"]);
}

#[test]
fn what_is_written_beside_a_project_in_home_fails_and_home_itself_takes_files() {
    let world = World::new();
    world.host("mkdir -p ~/code/app; echo s3cret > ~/code/other");
    let script = "! cat ../other; ! touch ../beside; mkdir -p ~/.local/share/a ~/.config/b; touch ~/c; echo $HOME";
    let home = world.executing(&[], script).current_dir(world.home.join("code/app")).ran().ok();
    assert_eq!(home == world.home.to_str().unwrap(), !has_no_mounts());
    assert_eq!(world.host("ls ~ ~/code | grep -c '^c$\\|beside' || true"), "0");
}
