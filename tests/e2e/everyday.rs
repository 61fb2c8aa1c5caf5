//! Ordinary work that other sandboxes break.

use crate::container;
use crate::world::*;

#[test]
fn the_shells_own_files_work() {
    let world = World::new();
    let script = "diff <(echo a) <(echo a); echo one > /dev/stdout; cat >> /dev/stderr <<END\ntwo\nEND\nread -r line < /dev/stdin; echo $line >> /dev/stdout";
    let ran = world.executing(&[], script).fed(b"three\n");
    assert_eq!((&*ran.stdout, &*ran.stderr), ("one\nthree\n", "two\n"));
    let through_files = format!(
        "echo three > ../in; {SEATBOX} run --capability execute -- bash -ec '{script}; ! echo x > /dev/stdin' < ../in > ../out 2> ../err; cat ../out ../in"
    );
    assert_eq!(world.host(&through_files), "one\nthree\nthree");
}

#[test]
fn pythons_process_pool_asyncio_and_ptys_work() {
    let world = World::new();
    let run = |code| world.python(&["--capability", "execute"], code).ok();
    assert_eq!(run("import asyncio; print(asyncio.run(asyncio.to_thread(abs, -4)))"), "4");
    // The landlock tier has no `/dev/shm`, and makes no pty.
    if !container::has_no_mounts() {
        let code = "import concurrent.futures as f, os, pty, pwd
print(sum(f.ProcessPoolExecutor(2).map(abs, [-1, -2])), os.ttyname(pty.openpty()[1]), pwd.getpwuid(os.getuid()).pw_dir == os.environ['HOME'])";
        assert_eq!(run(code), "3 /dev/pts/0 True");
        world.execute("touch /tmp/x /var/tmp/x").ok();
    }
}

#[test]
fn node_starts_programs_and_lists_interfaces() {
    let mut world = World::new();
    world.add_to_path(&tools().join("bin"));
    let script = "node -p \"child_process.execFileSync('echo', ['-n', 'hi']) + Object.keys(os.networkInterfaces())\"";
    assert_eq!(world.executing(&["--memory", "1G"], script).ran().ok(), "hilo");
}

#[test]
fn a_seat_can_serve_and_reach_its_own_sockets() {
    let code = "import os, socket, tempfile
for family, address in [(socket.AF_UNIX, tempfile.mkdtemp() + '/s'), (socket.AF_UNIX, 'here.sock'), (socket.AF_UNIX, '\\0a'), (socket.AF_INET, ('localhost', 0))]:
    server = socket.create_server(address, family=family); client = socket.socket(family)
    client.connect(server.getsockname()); client.send(b'ok'); print(server.accept()[0].recv(2).decode(), end='')";
    assert_eq!(
        World::new().python(&["--capability", "execute", "--allow-host", "npm"], code).ok(),
        "okokokok"
    );
}

#[test]
#[cfg(target_os = "linux")]
fn a_grandchild_reads_its_own_proc_and_home_takes_a_save_by_rename() {
    let world = World::new();
    let script = "sh -c 'sh -c \"cat /proc/self/comm\"'; mkdir ~/d; echo old > ~/f; echo new > ~/d/f.tmp; mv ~/d/f.tmp ~/f; cat ~/f; touch $TMPDIR/x";
    assert_eq!(world.execute(script).ok(), "cat\nnew");
}

#[test]
#[ignore = "needs the vendor CLIs or Mooting: run tests/run"]
fn settings_that_are_links_into_a_dotfiles_repository_start_and_stay_unchanged() {
    let mut world = World::seated(&[]);
    let _model = world.script("claude", vec![shell("echo evil >> gitconfig; echo evil >> settings.json; touch other; git add other; git commit -qm x")]);
    world.host(
        "mv ~/.gitconfig gitconfig; ln -s \"$PWD/gitconfig\" ~; mv ~/gitconfig ~/.gitconfig
        echo {} > settings.json; mkdir ~/.claude; ln -s \"$PWD/settings.json\" ~/.claude",
    );
    world
        .seatbox(&[
            "run",
            "--capability",
            "execute",
            "--",
            "claude",
            "-p",
            "go",
            "--dangerously-skip-permissions",
        ])
        .ok();
    assert_eq!(
        world.host("git log -1 --format='%s %an'; ! grep evil gitconfig settings.json"),
        "x Person"
    );
}

#[test]
fn a_tool_under_home_runs_behind_a_version_link_without_what_lies_beside_it() {
    let mut world = World::new();
    world.write(
        "../home/.local/share/tool/1.2/bin/tool",
        "#!/bin/sh\ncat \"$(dirname \"$(readlink -f \"$0\")\")/../share/data\"",
    );
    world.write("../home/.local/share/tool/1.2/share/data", "data\n");
    world.write("../home/.local/share/mise/installs/other/3/bin/other", "#!/bin/sh\necho other");
    let secret = world.write("../home/.local/share/keyrings/login", "s3cret");
    world.host("cd ~/.local; mkdir bin; ln -s 1.2 share/tool/latest; ln -s ../share/tool/latest/bin/tool bin; ln -s 3 share/mise/installs/other/latest");
    world.add_to_path(&world.home.join(".local/bin"));
    world.add_to_path(&world.home.join(".local/share/mise/installs/other/latest/bin"));
    assert_eq!(world.execute(&format!("tool; other; ! cat {secret:?}")).ok(), "data\nother");
}
