//! Hard links, as the real uv and pnpm make them.

use crate::world::*;

/// Gives the project, and a neighbour `second`, virtual environments that share the module `dep`.
pub fn with_venvs(world: &World) {
    world.host(&format!(
        r"mkdir -p ../wheel/dep-1.dist-info; (cd ../wheel; echo 'value = 1' > dep.py; cd *info; touch RECORD
          printf 'Metadata-Version: 2.1\nName: dep\nVersion: 1\n' > METADATA; printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' > WHEEL
          cd ..; {PYTHON} -m zipfile -c ../dep-1-py3-none-any.whl *)
          for venv in .venv ../second; do uv venv -q -p {PYTHON} $venv; uv pip install -q --offline --link-mode hardlink -p $venv ../dep-1*.whl; done
          test $(stat -c %h .venv/lib/*/site-packages/dep.py) = 3"
    ));
}

#[test]
fn a_uv_venv_works_in_the_seat_and_a_write_to_it_reaches_no_other() {
    let script = "echo 'value = 22' > .venv/lib/*/site-packages/dep.py; .venv/bin/python -c 'import dep; print(dep.value)'";
    let both = "for v in .venv ../second; do $v/bin/python -c 'import dep; print(dep.value)'; done";
    for (mut world, contained) in
        [(World::repository(), true), (World::new(), true), (World::new(), false)]
    {
        world.add_vendors();
        with_venvs(&world);
        assert_eq!(if contained { world.execute(script).ok() } else { world.host(script) }, "22");
        assert_eq!(world.host(both), if contained { "22\n1" } else { "22\n22" });
    }
}

#[test]
fn a_pnpm_tree_works_in_the_seat_and_its_store_does_not_change() {
    let mut world = World::repository();
    world.add_vendors();
    world.host(
        r#"mkdir ../package; echo '{"name":"dep","version":"1.0.0"}' > ../package/package.json; echo 'console.log("original")' > ../package/index.js
        tar -C .. -czf ../dep.tgz package; echo {} > package.json; pnpm add --offline --package-import-method hardlink ../dep.tgz
        test $(stat -Lc %h node_modules/dep/index.js) = 2"#,
    );
    let (script, store) = (
        r#"echo 'console.log("seat")' >> node_modules/dep/index.js; node -e 'require("dep")'"#,
        "grep -rl seat ~/.local/share/pnpm | grep -vc json || true",
    );
    assert_eq!(world.execute(script).ok(), "original\nseat");
    assert_eq!(world.host(store), "0");
    world.host("rm -r node_modules; pnpm install --offline --package-import-method hardlink");
    world.host(script);
    assert_eq!(world.host(store), "1");
}

#[test]
fn links_inside_the_tree_stay_and_one_that_cannot_be_replaced_is_read_only() {
    let world = World::new();
    world.host("echo 1 | tee inner ../out ../open; ln inner twin; ln ../out one; ln ../out two; touch -d @5 one");
    world
        .execute("stat -c %Y one > time; echo 2 | tee -a inner one; chmod 700 one")
        .fails(0, "Replaced 2 hard links");
    assert_eq!(world.host("cat twin two ../out time; stat -c %a ../out"), "1\n2\n1\n2\n1\n5\n644");
    assert_eq!(world.execute("true").stderr, "");

    world.host("ln ../open log");
    let writer = world
        .command("bash")
        .args(["-c", "exec 3>> ../open; echo; read; echo later >&3"])
        .started();
    assert_ne!(world.execute("echo seat >> log").status, 0);
    go_on(writer).ok();
    assert_eq!(world.host("cat log"), "1\nlater");
}
