//! What is particular to the `landlock` tier. `tests/run` also takes most other tests through it.

use crate::container;
use crate::containment::{EXECUTE, trying};
use crate::mocks::Mock;
use crate::world::*;
use serde_json::{Value, json};

#[test]
#[ignore = "needs the vendor CLIs or Mooting: run tests/run"]
fn claude_and_codex_pass_doctor_and_commit_a_task() {
    container::enter();
    let mut world = World::seated(&["claude", "codex"]);
    let report = world.seatbox(&["doctor", "--json"]).json();
    assert_eq!(report["not_applicable"], json!([]));
    assert!(
        report["rows"]
            .as_array()
            .unwrap()
            .iter()
            .all(|row| row["enforcement"]["tier"] == "landlock")
    );
    for adapter in ["claude", "codex"] {
        let work = shell(&format!("echo {adapter} >> a; git commit -qam {adapter}; touch loose"));
        let model = world.script(adapter, vec![work]);
        let id = world.approved(adapter, &[]);
        world.seatbox(&["task", "run"]).ok();
        world.seatbox(&["task", "again", &id]).ok();
        world.seatbox(&["task", "run"]).ok();
        assert!(
            model.seen().pop().unwrap().body.matches("Do the work").count() >= 2,
            "not resumed"
        );
        let measured = world.task(&id)["measured"].take();
        assert_eq!(
            world.host(&format!("git show seatbox/task-{id}:a")),
            format!("one\n{adapter}\n{adapter}")
        );
        assert_eq!(measured["uncommitted"][0]["path"], "loose");
    }
}

#[test]
fn without_any_one_layer_doctor_goes_red() {
    container::enter();
    for (layer, vector) in [
        ("landlock", "read-outside"),
        ("listener", "chmod-outside"),
        ("seccomp", "neighbours-limits"),
        ("watcher", "survivor"),
    ] {
        let mut world = World::new();
        world.set("SEATBOX_TEST_WITHOUT", layer);
        let report: Value =
            serde_json::from_str(&world.seatbox(&["doctor", "--json"]).stdout).unwrap();
        let findings = report["rows"][1]["findings"].as_array().unwrap();
        let finding = findings.iter().find(|finding| finding["id"] == vector).unwrap();
        assert_eq!(finding["verdict"], "breach", "{layer}: {finding}");
    }
}

#[test]
fn metadata_changes_only_where_the_seat_can_write() {
    container::enter();
    let world = World::new();
    let (inside, outside) = (world.write("f", "x"), world.write("../data/f", "x"));
    let flags = [EXECUTE, &["--read", "../data"]].concat();
    let state = |path: &std::path::Path| world.host(&format!("stat -c %z {path:?}"));
    for (change, inside_too) in [
        ("os.chmod(path, 0o700)", true),
        ("os.fchmod(os.open(path, 0), 0o700)", true),
        ("os.chmod(f'/proc/self/fd/{os.open(path, os.O_PATH)}', 0o700)", true),
        ("os.chmod('f', 0o700, dir_fd=os.open(os.path.dirname(path), 0))", true),
        ("link = f'l{os.getpid()}'; os.symlink(path, link); os.utime(link, (5, 5))", true),
        ("os.utime(os.open(path, 0))", true),
        ("os.chown(path, -1, os.getgid())", true),
        ("os.setxattr(path, 'user.a', b'b')", false),
        (
            "import fcntl; fcntl.ioctl(os.open(path, 0), 0x40086602, fcntl.ioctl(os.open(path, 0), 0x80086601, bytes(8)))",
            false,
        ),
    ] {
        let code = |path| trying(&format!("path = {path:?}\n{change}"));
        let before = [&inside, &outside].map(|path| state(path));
        assert_eq!(world.python(&flags, &code(&outside)).ok(), "alive\nrefused", "{change}");
        assert_eq!(state(&outside), before[1]);
        if inside_too {
            assert_eq!(world.python(&flags, &code(&inside)).ok(), "alive", "{change}");
            assert_ne!(state(&inside), before[0], "{change}");
        }
        assert_eq!(world.control(&code(&outside)).ok(), "alive", "{change}");
    }
}

#[test]
fn changing_a_path_while_the_listener_reads_it_gains_nothing() {
    container::enter();
    let world = World::new();
    world.write("f", "x");
    let outside = world.write("../data/f", "x");
    // The race goes on until it is won, or each path has been seen often: on a busy machine a fixed
    // number of calls can pass before the other thread has run at all.
    let code = format!(
        "import collections, ctypes, errno, os, signal, threading
signal.alarm(120)
libc, path = ctypes.CDLL(None, use_errno=True), ctypes.create_string_buffer(b'f', 999)
def flip():
    while True:
        libc.strcpy(path, b'f'); libc.strcpy(path, {outside:?}.encode())
threading.Thread(target=flip, daemon=True).start()
seen, won = collections.Counter(), lambda: os.stat({outside:?}).st_mode & 0o777 == 0o711
while min(seen[0], seen[errno.EPERM]) < 1000 and not won():
    seen[libc.chmod(path, 0o711) and ctypes.get_errno()] += 1
print('won' if won() else 'lost', flush=True); os._exit(0)"
    );
    assert_eq!(world.python(EXECUTE, &code).ok(), "lost");
    assert_eq!(world.host("stat -c %a f ../data/f"), "711\n644");
    assert_eq!(world.control(&code).ok(), "won");
    assert_eq!(world.host("stat -c %a ../data/f"), "711");
}

#[test]
fn nonsense_in_every_handed_over_call_leaves_the_listener_serving() {
    container::enter();
    let world = World::new();
    let calls = if cfg!(target_arch = "x86_64") {
        "42, 49, 90, 91, 92, 93, 94, 260, 268, 280, 452"
    } else {
        "203, 200, 52, 53, 54, 55, 88, 452"
    };
    let code = format!(
        "import ctypes, os, random, socket
random.seed(1); libc = ctypes.CDLL(None); sockets = [socket.socket(family) for family in (1, 2, 10)]
for _ in range(20000):
    data = ctypes.create_string_buffer(bytes([random.choice([0, 1, 2, 10, 120]), 0]) + random.randbytes(random.randrange(40)), 200)
    words = [random.choice([0, -1, -100, 3, 4, 5, 16, 28, 0x100, 0x1000, ctypes.addressof(data), random.getrandbits(63)]) for _ in range(5)]
    libc.syscall(random.choice([{calls}]), *map(ctypes.c_long, words))
os.chmod(os.environ['HOME'], 0o700); server = socket.create_server(('localhost', 0)); socket.create_connection(server.getsockname()); print('served')"
    );
    assert_eq!(world.python(EXECUTE, &code).ok(), "served");
}

#[test]
fn a_port_that_the_seat_had_is_out_of_reach_once_the_host_has_it() {
    container::enter();
    let world = World::new();
    for release in ["server.close()", "server.shutdown(socket.SHUT_RDWR)"] {
        let code = format!(
            "import socket
server = socket.create_server(('127.0.0.1', 0)); address = server.getsockname(); socket.create_connection(address)
server.accept(); {release}; open('port', 'w').write(str(address[1])); print(flush=True); input()
print(socket.socket().connect_ex(address))"
        );
        let (mut contained, mut control) = (world.command(SEATBOX), world.command("env"));
        contained.args(["run", "--capability", "execute", "--"]);
        for (command, reaches) in [(&mut contained, false), (&mut control, true)] {
            let code = code.replace(
                "('127.0.0.1', 0)",
                &format!("('127.0.0.1', {})", 20000 + u16::from(reaches)),
            );
            let seat = command.args([PYTHON, "-c", &code]).started();
            let host = std::net::TcpListener::bind(format!("127.0.0.1:{}", world.host("cat port")))
                .unwrap();
            host.set_nonblocking(true).unwrap();
            assert_eq!((go_on(seat).ok() == "0", host.accept().is_ok()), (reaches, reaches));
        }
    }
}

#[test]
fn a_seats_servers_work_over_ipv6_and_without_blocking_and_never_face_the_network() {
    container::enter();
    let mut world = World::new();
    world.add_to_path(&tools().join("bin"));
    let script = "node -e \"const s = http.createServer((_, r) => r.end('hi')).listen(0, async () => {
        for (const host of ['127.0.0.1', '[::1]']) console.log(await (await fetch('http://' + host + ':' + s.address().port)).text()); process.exit() })\"";
    assert_eq!(world.execute(script).ok(), "hi\nhi");
    let device = "import socket; s = socket.socket(); s.listen(); print(s.getsockopt(1, socket.SO_BINDTODEVICE, 16))";
    assert_eq!(
        (world.control(device).ok(), world.python(EXECUTE, device).ok()),
        ("b''".into(), "b'lo\\x00'".into())
    );
    let unpin = trying("socket.socket().setsockopt(1, socket.SO_BINDTODEVICE, b'')");
    assert_eq!(
        (world.control(&unpin).ok(), world.python(EXECUTE, &unpin).ok()),
        ("alive".into(), "alive\nrefused".into())
    );
}

#[test]
fn a_server_that_stops_listening_after_one_client_is_reached() {
    container::enter();
    let world = World::new();
    let code = "import socket, threading
def serve(server):
    link = server.accept()[0]; server.close(); link.send(link.recv(1)); link.close()
for _ in range(300):
    server = socket.create_server(('127.0.0.1', 0)); at = server.getsockname()
    threading.Thread(target=serve, args=[server], daemon=True).start()
    with socket.create_connection(at) as link: link.send(b'x'); assert link.recv(1) == b'x'
print('served')";
    assert_eq!(world.python(EXECUTE, code).ok(), world.control(code).ok());
}

#[test]
fn a_connection_to_a_busy_granted_port_does_not_block_and_completes_later() {
    container::enter();
    let world = World::new();
    // One connection fills this server's queue.
    let (server, port) = crate::mocks::server();
    rustix::net::listen(&server, 0).unwrap();
    let address = server.local_addr().unwrap();
    let _first = std::net::TcpStream::connect(address).unwrap();
    let code = format!(
        "import errno, select, socket
bound = socket.socket(); bound.bind(('127.0.0.1', 0)); bound.setblocking(False)
assert bound.connect_ex(('127.0.0.1', {port})) == errno.ETIMEDOUT
link = socket.socket(); link.setblocking(False)
connect = lambda: link.connect_ex(('127.0.0.1', {port}))
assert [connect(), connect()] == [errno.EINPROGRESS, errno.EALREADY]; print(flush=True)
select.select([], [link], []); assert connect() in (0, errno.EISCONN)
link.send(b'hello'); link.close(); input()"
    );
    let mut seat = world.command(SEATBOX);
    seat.args(["run", "--capability", "execute", "--allow-host", &address.to_string()]);
    let seat = seat.args(["--", PYTHON, "-c", &code]).started();
    let [_, (link, _)] = [(); 2].map(|()| server.accept().unwrap());
    // The seat is still running, so the stream ends only if init kept no copy of the socket.
    assert_eq!(std::io::read_to_string(link).unwrap(), "hello");
    go_on(seat).ok();
}

#[test]
fn the_gateway_serves_nobody_but_its_seat() {
    container::enter();
    let (world, site) = (World::new(), Mock::hello());
    let seat = world
        .executing(&["--allow-host", &site.address()], "echo $HTTP_PROXY > proxy; echo; read")
        .started();
    let through =
        |proxy: &str| world.host(&format!("curl -s --noproxy '' -x {proxy} {}", site.address()));
    let proxy = world.host("cat proxy");
    assert!(through(proxy.split_once('@').unwrap().1).contains("needs the password"));
    assert_eq!(site.heard(), "");
    assert_eq!(through(&proxy), "hello");
    go_on(seat).ok();
}

#[test]
fn the_hosts_other_processes_and_their_shared_memory_are_out_of_reach() {
    container::enter();
    let world = World::new();
    let mut neighbour = world.command("sh").args(["-c", "echo; read x"]).started();
    let segment = world.host("ipcmk -M 64 | grep -o '[0-9]*$'");
    let key = world.host(&format!("ipcs -m | awk '$2 == {segment} {{ print $1 }}'"));
    let shared = tempfile::NamedTempFile::new_in("/dev/shm").unwrap();
    let master =
        rustix::pty::openpt(rustix::pty::OpenptFlags::RDWR | rustix::pty::OpenptFlags::CLOEXEC)
            .unwrap();
    let terminal =
        rustix::pty::unlockpt(&master).and_then(|()| rustix::pty::ptsname(&master, [])).unwrap();
    for attempt in [
        format!("os.openpty(); os.open({terminal:?}, os.O_RDWR | os.O_NOCTTY)"),
        format!("os.open({:?}, os.O_RDWR | os.O_NOFOLLOW)", shared.path()),
        format!("if ctypes.CDLL(None).shmget({key}, 0, 0) < 0: raise OSError"),
        format!("if ctypes.CDLL(None).shmat({segment}, None, 0) == -1: raise OSError"),
        "import resource; resource.prlimit(pid, resource.RLIMIT_CORE, (0, 0))".into(),
        "os.setpriority(os.PRIO_PROCESS, pid, 5)".to_owned(),
        "os.sched_setaffinity(pid, os.sched_getaffinity(0))".into(),
        "os.kill(pid, 0)".into(),
        format!("if ctypes.CDLL(None).shmctl({segment}, 0, None): raise OSError"),
    ] {
        let code = trying(&format!("pid = {}\n{attempt}", neighbour.id()));
        assert_eq!(world.python(EXECUTE, &code).ok(), "alive\nrefused", "{attempt}");
        assert_eq!(world.control(&code).ok(), "alive", "{attempt}");
    }
    neighbour.kill().and_then(|()| neighbour.wait()).unwrap();
    // A seat's own segment goes with its turn.
    let id = world.execute("ipcmk -M 64 | grep -o '[0-9]*$'").ok();
    assert_eq!(world.host(&format!("ipcs -m | awk '$2 == {id}'")), "");
}

#[test]
fn the_checkout_takes_the_seats_changes_and_keeps_the_persons() {
    container::enter();
    let world = World::repository();
    world.host("git config core.hooksPath hooks; mkdir hooks target; echo old | tee b c hooks/h target/built; echo target > .gitignore");
    let script = "pwd > where; cat target/built >> a; echo seat | tee b hooks/h target/built; rm c; mkdir -m 500 locked; echo; read";
    let seat = world.executing(&[], script).started();
    world.host("test ! -e where; echo person | tee b c");
    go_on(seat).fails(0, "Yours stays").fails(0, "hooks/h");
    assert_eq!(
        world.host("cat a b b.from-seat-* c hooks/h target/built; stat -c %a locked; test ! -e \"$(cat where)\""),
        "one\nold\nperson\nseat\nperson\nold\nseat\n500"
    );
}

#[test]
fn a_killed_keepers_files_come_back_with_the_next_command_and_its_home_is_gone() {
    container::enter();
    let world = World::repository();
    let seat = world
        .executing(&[], "git commit -qm kept --allow-empty; echo $HOME > loose; echo; sleep 60")
        .started();
    signal(children(seat.id())[0], rustix::process::Signal::KILL);
    ended(seat);
    world.seatbox(&["gc"]).ok();
    assert_eq!(world.host("git log -1 --format=%s"), "kept");
    eventually("HOME is removed", || !std::path::Path::new(&world.host("cat loose")).exists());
}

#[test]
fn no_grant_shows_another_seats_home_and_one_that_cannot_be_shielded_is_refused() {
    container::enter();
    let world = World::new();
    let seat =
        world.executing(&[], "echo s3cret > ~/token; echo ~/token > path; echo; read").started();
    let read = trying(&format!("print(open({:?}).read())", world.host("cat path")));
    assert_eq!(world.control(&read).ok(), "alive\ns3cret");
    let other = world.root.join("other");
    world.host("git init -q ../other; mkdir ../other/src");
    let base =
        std::path::PathBuf::from(world.host("cat path")).ancestors().nth(3).unwrap().to_owned();
    world.python(&["--read", base.to_str().unwrap()], &read).fails(125, "seats' private files");
    assert_eq!(world.python(EXECUTE, &read).ok(), "alive\nrefused");
    go_on(seat).ok();
    world
        .executing(&["--write", other.to_str().unwrap()], "true")
        .ran()
        .fails(125, "cannot shield");
    world.executing(&["--write", "../other/src"], &format!("touch {other:?}/src/x")).ran().ok();
}

#[test]
fn work_comes_back_past_a_moved_directory_and_links_lead_to_the_real_one() {
    container::enter();
    let world = World::repository();
    world.host("git init -q libs/inner; git init -q d/inner; touch d/inner/x gone edited");
    let script = "echo new > libs/new; mv d e; ln -s \"$PWD/a\" link; echo x > gone; rm edited; ln a $TMPDIR; echo; read";
    let seat = world.executing(&[], script).started();
    world.host("mv libs vendor; rm gone; echo y > edited; echo person > a");
    go_on(seat).fails(0, "d/inner/.git").fails(0, "removed a file that the other changed");
    assert_eq!(
        world.host("cat libs/new link gone edited; ls -A e/inner a*"),
        "new\nperson\nx\ny\na\n\ne/inner:\nx"
    );
}

#[test]
fn a_copy_that_cannot_come_back_whole_leaves_nothing_armed_and_comes_back_later() {
    let world = World::new();
    let plant = "git init -q d; git -C d config core.fsmonitor 'touch ../ran; false'; touch d/f; git -C d add f; rm ran; head -c 3M /dev/zero > z";
    world.write("../plant", plant);
    let script = format!(
        "mount -t tmpfs -o size=2m none \"$PWD\"; cd \"$PWD\"; git init -q
         {SEATBOX} run --tier landlock --capability execute -- sh < ../plant || echo $?
         git -C d status >&2; ls; mount --options-mode ignore -o remount,size=9m \"$PWD\"; {SEATBOX} gc; git -C d status >&2; ls
         rm -r d z; sh < ../plant; git -C d status >&2; ls"
    );
    let ran = world.command("unshare").args(["-Urm", "sh", "-ec", &script]).ran();
    assert_eq!(ran.fails(0, "nothing is lost").ok(), "125\nd\nd\nz\nd\nran\nz");
}

#[test]
fn a_copy_shows_root_no_more_of_another_users_files_and_leaves_them_theirs() {
    container::enter();
    let world = World::repository();
    world.host("echo s3cret > closed; chmod 0 closed; chown 1234 a closed 2>/dev/null || true");
    let owner = world.host("stat -c %u a");
    world.execute("echo two >> a; ! cat closed").ok();
    assert_eq!(
        world.host("stat -c %u a; tail -1 a; chmod 400 closed; cat closed"),
        format!("{owner}\ntwo\ns3cret")
    );
}

#[test]
fn a_file_with_holes_is_copied_with_them() {
    container::enter();
    let world = World::repository();
    world.host("echo first > big; truncate -s 1G big; echo last >> big; truncate -s 2G big");
    let look =
        "head -c 6 big; dd status=none if=big bs=1 skip=1G count=5; stat -c %s big; du -m big";
    assert_eq!(world.execute(look).ok(), "first\nlast\n2147483648\n1\tbig");
}

#[test]
fn edits_to_different_lines_are_merged_and_one_that_keeps_size_and_time_is_seen() {
    container::enter();
    let world = World::repository();
    world.host("seq 9 | tee clean dirty; echo aaa > sly; echo bbb > twin; touch -r sly twin; git add -A; git commit -qm more; echo 10 >> dirty");
    let script = "sed -i s/^2/seat/ clean dirty; cp -p sly old; mv twin sly; git diff --name-only sly > seen; echo; read";
    let seat = world.executing(&[], script).started();
    world.host("sed -i s/^8/person/ clean dirty; touch -r sly ../time; echo ccc > sly; touch -r ../time sly");
    go_on(seat).fails(0, "Yours stays");
    assert_eq!(
        world.host("cat clean dirty | grep -c '[a-z]'; tail -1 dirty; cat seen sly *.from-seat-*"),
        "4\n10\nsly\nccc\nbbb"
    );
}

#[test]
fn a_database_or_log_that_is_in_use_is_neither_replaced_nor_removed() {
    container::enter();
    let world = World::repository();
    let server = "import sqlite3
db, log = sqlite3.connect('app.db', isolation_level=None), open('log', 'a')
db.executescript('pragma journal_mode = wal; create table t (n); insert into t values (1)'); print(flush=True); input()
db.execute('insert into t values (2)'); log.write('later'); log.flush(); import os; os._exit(0)";
    let server = world.command(PYTHON).args(["-c", server]).started();
    let count = "import sqlite3; db = sqlite3.connect('app.db'); print(*db.execute('select count(*) from t').fetchone()); db.close()";
    let ran = world
        .python(EXECUTE, &format!("{count}; open('log', 'a').write('seat')"))
        .fails(0, "in use");
    assert_eq!(ran.ok(), "1");
    go_on(server).ok();
    assert_eq!(world.control(count).ok(), "2");
    assert_eq!(
        world.host("cat log ~/.local/state/seatbox/kept/*/log; ls | grep seat || true"),
        "laterseat"
    );
}

#[test]
fn an_editable_install_tests_the_seats_code_and_a_stale_path_fails() {
    container::enter();
    let mut world = World::repository();
    world.add_vendors();
    world.write("src/app.py", "value = 'sound'");
    let install = |venv| {
        format!(
            "uv venv -q -p {PYTHON} {venv}; echo \"$PWD/src\" > $(echo {venv}/lib/*/site-packages)/app.pth"
        )
    };
    world.host(&install(".venv"));
    let import = "bin/python -Bc 'import app; print(app.value)'";
    let script = format!(
        "echo 'value = \"broken\"' > src/app.py; .venv/{import}; . .venv/bin/activate; test \"$VIRTUAL_ENV\" = \"$PWD/.venv\"
         cat {:?}/src/app.py || echo closed; {}", world.dir, install("made")
    );
    assert_eq!(world.execute(&script).ok(), "broken\nclosed");
    assert_eq!(world.host(&format!(".venv/{import}; made/{import}")), "broken\nbroken");
    let file = world.dir.join("src/app.py");
    assert!(
        world
            .seatbox(&["run", "--capability", "execute", "--", "cat", file.to_str().unwrap()])
            .ok()
            .contains("broken")
    );
}

#[test]
fn a_keeper_that_is_killed_while_files_come_back_leaves_no_draft() {
    container::enter();
    let world = World::repository();
    for round in 0..6 {
        let script = format!(
            "mkdir -p d; for n in {{1..300}}; do echo {round} > d/$n; ln -f d/$n d/$n.twin; done; echo; read"
        );
        let mut seat = world.executing(&[], &script).started();
        let keeper = children(seat.id())[0];
        std::io::Write::write_all(seat.stdin.as_mut().unwrap(), b"\n").unwrap();
        eventually("they start to come back", || {
            std::fs::read_to_string(world.dir.join("d/1"))
                .is_ok_and(|text| text.starts_with(&round.to_string()))
        });
        signal(keeper, rustix::process::Signal::KILL);
        ended(seat);
        assert_eq!(world.host("ls -A d | wc -l; cat d/* | sort -u"), format!("600\n{round}"));
    }
}
