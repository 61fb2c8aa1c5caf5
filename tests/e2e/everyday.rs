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
    let code = "import concurrent.futures as f, os, pty, subprocess
from multiprocessing import shared_memory as m
master, slave = pty.openpty(); again = os.open(os.ttyname(slave), os.O_RDWR | os.O_NOCTTY); os.write(again, b'typed')
block = m.SharedMemory(create=True, size=9); block.buf[0] = 7; other = m.SharedMemory(block.name); block.unlink()
print(sum(f.ProcessPoolExecutor(2).map(abs, [-1, -2])), os.read(master, 9), other.buf[0], subprocess.check_output(['script', '-qc', 'test -t 0 && echo tty', '/dev/null']))";
    if cfg!(target_os = "linux") {
        assert_eq!(run(code), world.control(code).ok());
    }
    if !container::has_no_mounts() {
        world.execute("touch /tmp/x /var/tmp/x; test ~user = $HOME").ok();
    }
}

#[test]
#[cfg(target_os = "linux")]
fn chromium_an_interactive_shell_and_a_lookup_of_group_0_find_what_they_need_in_etc() {
    let world = World::new();
    world.write("page.html", "<script>document.write(6 * 7)</script>");
    let script = "getent group 0 | cut -d: -f1; getent passwd 0 | cut -d: -f1; id > /dev/null; script -qc 'bash -ic true' /dev/null
        chromium --headless --no-sandbox --disable-gpu --dump-dom page.html 2> errors | grep -o 42; ! grep /etc errors";
    let named = |text: String| text.replace("user", "root");
    assert_eq!(named(world.execute(script).ok()), world.host(script));
}

#[test]
#[cfg(target_os = "linux")]
fn postgres_makes_a_database_and_udp_works_or_the_message_names_the_tier() {
    let world = World::new();
    let udp = "import socket; s = socket.socket(type=socket.SOCK_DGRAM); s.bind(('127.0.0.1', 0)); s.sendto(b'x', s.getsockname()); print(s.recv(1))";
    let ran = world.python(&["--capability", "execute"], udp);
    match container::has_no_mounts() {
        true => _ = ran.fails(1, "refused UDP, which the landlock tier does not have. If a program needs it, allow user namespaces"),
        false => assert_eq!(ran.ok(), world.control(udp).ok()),
    }
    let lookup = "import socket; socket.create_connection(('localhost', 1))";
    assert!(!world.python(&["--capability", "execute"], lookup).stderr.contains("UDP"));

    // It refuses to run as root, in a seat as it does bare.
    let script = "PATH=$(echo /usr/lib/postgresql/*/bin):$PATH; cd $(mktemp -d -p ${TMPDIR:-..}); initdb -N db 2>&1 | grep -o 'Success\\|cannot be run as root'
        [ $UID = 0 ] || echo 'select 6 * 7' | postgres --single -D db postgres 2>&1 | grep -o '\"42\"'";
    assert_eq!(world.execute(script).ok(), world.host(script));
}

#[test]
fn a_terminal_that_the_system_does_not_describe_is_known_in_a_seat() {
    let mut world = World::new();
    world.host("echo 'own|my own, colors#77,' | tic -o ../own -");
    world.set("TERM", "own");
    world.set("TERMINFO", world.root.join("own"));
    assert_eq!(
        (world.execute("tput colors").ok(), world.host("tput colors")),
        ("77".into(), "77".into())
    );
}

#[test]
#[cfg(target_os = "linux")]
fn with_mounts_a_file_in_etc_that_holds_a_secret_is_left_out() {
    let world = World::new();
    world.write("../etc/chromium.d/flags", "export FLAGS=plain\n");
    world.write("../etc/chromium.d/proxy", &format!("export PROXY=http://me:{KEY}@proxy\n"));
    world.write("../etc/bash.bashrc", &format!("export GH_TOKEN={KEY}\n"));
    let read = "cat /etc/chromium.d/* /etc/bash.bashrc 2>&1 || true";
    let script = format!(
        "for it in chromium.d bash.bashrc; do mount --bind ../etc/$it /etc/$it; done; {read}; echo inside; {SEATBOX} exec sh -c '{read}'"
    );
    let printed = world.command("unshare").args(["-Urm", "bash", "-ec", &script]).ran().ok();
    let (bare, seat) = printed.split_once("inside").unwrap();
    assert!(
        bare.matches(KEY).count() == 2 && seat.contains("plain") && !seat.contains(KEY),
        "{printed}"
    );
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
    world.seatbox(&["exec", "claude", "-p", "go"]).ok();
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
