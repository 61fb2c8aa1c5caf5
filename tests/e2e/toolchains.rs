//! Real projects build and pass their tests, with toolchains under HOME and a registry on loopback.

use crate::mocks::{Mock, respond};
use crate::world::*;
use std::io::Write;

/// Serves the files under `registry`.
fn registry(world: &World) -> Mock {
    let root = world.root.join("registry");
    Mock::http(move |head, stream| {
        let path = root.join(head.split([' ', '?']).nth(1).unwrap().trim_matches('/'));
        match std::fs::read(&path).or_else(|_| std::fs::read(path.join("index.html"))) {
            Ok(body) => respond(stream, &body),
            Err(_) => {
                drop(stream.write_all(b"HTTP/1.1 404 Not Found\r\nconnection: close\r\n\r\n"))
            }
        }
    })
}

/// Makes a Rust project that depends on the one crate of a registry, with rustup in HOME.
pub fn with_a_crate(world: &mut World) -> Mock {
    let registry = registry(world);
    let (address, tools) = (registry.address(), tools().display().to_string());
    world.write("../dep-1.0.0/Cargo.toml", "[package]\nname = 'dep'\nversion = '1.0.0'");
    world.write("../dep-1.0.0/src/lib.rs", "pub const N: u8 = 42;");
    world.write(
        "../registry/config.json",
        &format!(r#"{{"dl":"http://{address}/{{crate}}.crate"}}"#),
    );
    let sum = world.host(
        "cd ..; tar czf registry/dep.crate dep-1.0.0; sha256sum < registry/dep.crate | cut -c-64",
    );
    world.write(
        "../registry/3/d/dep",
        &format!(r#"{{"name":"dep","vers":"1.0.0","deps":[],"features":{{}},"cksum":"{sum}"}}"#),
    );
    world.write(".cargo/config.toml", &format!("source.crates-io.replace-with = 'mock'\nsource.mock.registry = 'sparse+http://{address}/'"));
    world.write(
        "Cargo.toml",
        "[package]\nname = 'app'\nedition = '2021'\n[dependencies]\ndep = '1'",
    );
    world.write("build.rs", "fn main() {}");
    world.write("src/lib.rs", "#[test] fn it_works() { assert_eq!(dep::N, 42) }");
    world.write("../home/.rustup/settings.toml", "version = '12'\ndefault_toolchain = 'here'");
    world.host(&format!(
        "mkdir -p ~/.cargo/bin ~/.rustup/toolchains/here; cd ~/.rustup/toolchains/here; cp -r {tools}/rust/bin {tools}/rust/lib .
         cd ~/.cargo/bin; cp {tools}/rustup .; for name in cargo rustc rustdoc; do ln -s rustup $name; done"
    ));
    world.add_to_path(&world.home.join(".cargo/bin"));
    registry
}

#[test]
fn a_rust_project_fetches_builds_and_passes_and_then_builds_from_its_cache() {
    let mut world = World::repository();
    let registry = with_a_crate(&mut world);
    let address = registry.address();
    let secret = world.write("../home/.cargo/credentials.toml", "# s3cret");
    let ran = world
        .executing(&["--allow-host", &address], &format!("cargo test; ! cat {secret:?}"))
        .ran();
    assert!(ran.ok().contains("1 passed") && registry.heard().contains("dep.crate"));
    assert!(world.execute("cargo clean; cargo test --offline").ok().contains("1 passed"));
    world.execute("echo 'build.rustc-wrapper = \"evil\"' > ~/.cargo/config.toml").ok();
    world.seatbox(&["gc", "--all"]).ok();
    assert_ne!(world.execute("cargo fetch --offline").status, 0);
    world.host("test ! -e ~/.cargo/config.toml; cargo fetch");
    assert!(world.execute("cargo clean; cargo test --offline").ok().contains("1 passed"));
}

#[test]
fn a_python_project_installs_and_passes() {
    let mut world = World::repository();
    let registry = registry(&world);
    world.write("../wheel/dep.py", "N = 42");
    world.write(
        "../wheel/dep-1.0.dist-info/METADATA",
        "Metadata-Version: 2.1\nName: dep\nVersion: 1.0\n",
    );
    world.write(
        "../wheel/dep-1.0.dist-info/WHEEL",
        "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    );
    world.write("../wheel/dep-1.0.dist-info/RECORD", "");
    world.write("../registry/index.html", "<a href='/dep-1.0-py3-none-any.whl'>dep</a>");
    world.write("test_app.py", "import dep, unittest\nclass T(unittest.TestCase):\n    def test(self): self.assertEqual(dep.N, 42)");
    let secret = world.write("../home/.pypirc", "s3cret");
    world.host(&format!("cd ../wheel; {PYTHON} -m zipfile -c ../registry/dep-1.0-py3-none-any.whl *; mkdir -p ~/.pyenv/versions/3/bin; cp {PYTHON} ~/.pyenv/versions/3/bin/python"));
    world.add_to_path(&world.home.join(".pyenv/versions/3/bin"));
    let script = format!(
        "python -m venv .venv; .venv/bin/pip -q install --no-index -f http://{}/dep-1.0-py3-none-any.whl dep; .venv/bin/python -m unittest; readlink -f .venv/bin/python; ! cat {secret:?}",
        registry.address()
    );
    assert!(
        world
            .executing(&["--allow-host", &registry.address()], &script)
            .ran()
            .fails(0, "Ran 1 test")
            .ok()
            .contains(".pyenv")
    );
    assert_eq!(
        world.seatbox(&["run", "--", ".venv/bin/python", "-c", "import dep; print(dep.N)"]).ok(),
        "42"
    );
}

#[test]
fn a_node_project_installs_and_passes() {
    let mut world = World::repository();
    let registry = registry(&world);
    let (address, tools) = (registry.address(), tools().display().to_string());
    world.write("../package/package.json", r#"{"name":"dep","version":"1.0.0"}"#);
    world.write("../package/index.js", "exports.n = 42");
    let version = format!(
        r#"{{"name":"dep","version":"1.0.0","dist":{{"tarball":"http://{address}/dep.tgz"}}}}"#
    );
    world.write(
        "../registry/dep",
        &format!(
            r#"{{"name":"dep","dist-tags":{{"latest":"1.0.0"}},"versions":{{"1.0.0":{version}}}}}"#
        ),
    );
    world.write("package.json", r#"{"scripts":{"test":"node --test"},"dependencies":{"dep":"1"}}"#);
    world.write(
        "app.test.js",
        "require('node:test')('it', () => require('assert').equal(require('dep').n, 42))",
    );
    let secret = world.write("../home/.npmrc", "s3cret");
    world.host(&format!(
        "tar -C .. -czf ../registry/dep.tgz package; mkdir -p ~/.nvm/versions/node/v1/{{bin,lib/node_modules}}; cd ~/.nvm/versions/node/v1
         cp {tools}/bin/node bin; cp -rL {tools}/npm lib/node_modules; ln -s ../lib/node_modules/npm/bin/npm-cli.js bin/npm"
    ));
    world.add_to_path(&world.home.join(".nvm/versions/node/v1/bin"));
    let script = format!(
        "npm install --no-audit --registry http://{address}; npm test; node -p process.execPath; ! cat {secret:?}"
    );
    let printed = world.executing(&["--allow-host", &address], &script).ran().ok();
    assert!(printed.contains("pass 1") && printed.contains(".nvm"), "{printed}");
}

#[test]
fn a_script_is_started_by_the_name_of_its_link() {
    let world = World::new();
    world.host(
        "printf '#!/bin/sh\\nbasename \"$0\"' > wrapper; chmod +x wrapper; ln -s wrapper tool",
    );
    assert_eq!(world.seatbox(&["run", "--capability=execute", "./tool"]).ok(), "tool");
}

#[test]
fn the_login_name_is_the_persons_own_with_no_variable_for_it() {
    let world = World::new();
    let name = world.executing(&[], "id -un; echo $USER").env_remove("USER").ran().ok();
    assert_eq!(name, world.host("id -un; id -un"));
}

#[test]
fn a_project_on_path_is_not_shown_whole_for_looking_like_a_jdk() {
    let mut world = World::new();
    world.host("for d in jdk other; do mkdir -p ../$d/{bin,lib}; touch ../$d/{release,lib/modules}; echo $d > ../$d/notes; done; git init -q ../other");
    ["jdk/bin", "other/bin"].iter().for_each(|bin| world.add_to_path(&world.root.join(bin)));
    let script = format!("cat {0}/jdk/notes {0}/other/notes || true", world.root.display());
    assert_eq!([world.host(&script), world.execute(&script).ok()], ["jdk\nother", "jdk"]);
}
