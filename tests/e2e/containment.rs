//! `seatbox run`, and what a contained program cannot do.

use crate::container;
use crate::world::*;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;

pub const EXECUTE: &[&str] = &["--capability", "execute"];

/// Python that says it is alive, and then whether `attempt` raised.
pub fn trying(attempt: &str) -> String {
    let attempt = attempt.replace('\n', "\n    ");
    format!(
        "import os, subprocess, shutil, socket, ctypes, glob\nprint('alive', flush=True)\ntry:\n    {attempt}\nexcept OSError:\n    print('refused')"
    )
}

#[test]
#[cfg(target_os = "linux")]
fn python_runs_and_cannot_start_a_shell_by_any_route() {
    let world = World::new();
    world.host("cp /bin/sh sh; cp $(readlink -f /lib*/ld-linux*.so.? | head -1) loader");
    for route in [
        "subprocess.run(['/bin/sh'] + ask)",
        "subprocess.run([(glob.glob('/lib64/ld-linux*.so.?') + glob.glob('/lib/ld-linux*.so.?'))[0], './sh'] + ask)",
        "subprocess.run(['./loader', './sh'] + ask)",
        "subprocess.run(['./sh'] + ask)",
        "fd = os.memfd_create('x', 0); os.write(fd, open('sh', 'rb').read()); os.execve(fd, ['sh'] + ask, {})",
        "subprocess.run([shutil.copy('sh', os.environ['HOME'])] + ask)",
        "os.execv('/proc/self/exe', ['python3', '-c', 'print(6 * 7)'])",
    ] {
        let code = trying(&format!("ask = ['-c', 'echo $((6 * 7))']\n{route}"));
        assert_eq!(world.control(&code).ok(), "alive\n42", "{route}");
        assert_eq!(world.python(&[], &code).ok(), "alive\nrefused", "{route}");
    }
}

#[test]
fn a_script_runs_under_its_interpreter_even_behind_a_version_managers_shim() {
    let mut world = World::new();
    world.write(
        "../home/.pyenv/shims/python3",
        "#!/usr/bin/env bash\nexec pyenv exec python3 \"$@\"\n",
    );
    world.write(".python-version", "../../../evil\n3.1\r\n");
    world.host(
        "mkdir -p ~/.pyenv/versions/3.1.4/bin; cp /usr/bin/python3 ~/.pyenv/versions/3.1.4/bin",
    );
    world.add_to_path(&world.home.join(".pyenv/shims"));
    world.write("script", "#!/usr/bin/env python3\nimport sys; print(sys.executable, sys.argv[1])");
    assert!(
        world
            .seatbox(&["run", "--", "./script", "--json"])
            .ok()
            .ends_with("3.1.4/bin/python3 --json")
    );
}

#[test]
fn streams_and_exit_statuses_pass_through() {
    let world = World::new();
    let ran = world.executing(&[], "cat; echo err >&2; exit 7").fed(b"in");
    assert_eq!((ran.status, &*ran.stdout, &*ran.stderr), (7, "in", "err\n"));
    assert_eq!(world.execute("kill -TERM $$").status, 143);
    world.write("data", "text");
    world.seatbox(&["run", "--", "no-such-program"]).fails(127, "not on PATH");
    world.seatbox(&["run", "--", "./data"]).fails(126, "not an executable");
    world.seatbox(&["run", "--dir", "gone", "--", "true"]).fails(125, "\"gone\": No such file");
    world.seatbox(&["run", "--read", "gone", "--", "true"]).fails(125, "\"gone\"");
    world.seatbox(&["run", "--timeout", "soon", "--", "true"]).fails(125, "like 90s");
    world
        .seatbox(&["run", "--allow-host", "https://a.example/", "--", "true"])
        .fails(125, "no scheme");
    world.seatbox(&["run", "--write", ".", "--", "true"]).fails(125, "--capability execute");
}

#[test]
fn arguments_paths_and_values_that_are_not_utf8_arrive_whole() {
    let world = World::repository();
    let odd = OsStr::from_bytes(b"caf\xe9\n");
    fs::rename(&world.dir, world.root.join(odd)).unwrap();
    let mut command = world.command(SEATBOX);
    command.current_dir(&world.root).args(["run", "--capability", "execute", "--dir"]).arg(odd);
    command.arg("--env").arg(OsStr::from_bytes(b"V=\xff")).args(["--", "sh", "-c"]);
    command.arg(r#"printf %s "$0$V" > "$0"; git add -A; git commit -qm odd"#).arg(odd).ran().ok();
    assert_eq!(fs::read(world.root.join(odd).join(odd)).unwrap(), b"caf\xe9\n\xff");
    assert_eq!(
        world
            .command("git")
            .current_dir(world.root.join(odd))
            .args(["log", "-1", "--format=%s"])
            .ran()
            .ok(),
        "odd"
    );
}

#[test]
fn only_variables_that_are_granted_by_name_get_in() {
    let mut world = World::new();
    world.set("SECRET", "s3cret");
    world.set("WANTED", "yes");
    let listing = world.seatbox(&["run", "--env", "WANTED", "--env", "SET=a=b", "--", "env"]).ok();
    assert!(
        listing.contains("WANTED=yes")
            && listing.contains("SET=a=b")
            && !listing.contains("s3cret")
    );
    let init = trying("print(open(f'/proc/{os.getppid()}/environ').read())");
    assert_eq!(world.python(EXECUTE, &init).ok(), "alive\nrefused");
    let arguments = trying("print(open('/proc/1/cmdline').read())");
    let flags = if container::has_no_mounts() { &[] } else { EXECUTE };
    assert_eq!(world.python(flags, &arguments).ok(), "alive\nrefused");
}

#[test]
fn home_is_never_granted_implicitly_and_its_dotfiles_only_by_name() {
    let world = World::new();
    let (key, notes) =
        (world.write("../home/.ssh/key", "s3cret"), world.write("../home/notes", "plain"));
    let home = world.home.to_str().unwrap();
    for dir in [home, world.root.to_str().unwrap(), "/"] {
        let code = trying(&format!("print(os.listdir()); open({notes:?})"));
        assert_eq!(world.python(&["--dir", dir], &code).ok(), "alive\n[]\nrefused");
        world.executing(&["--dir", dir], "true").ran().fails(125, "your HOME");
    }
    world.executing(&["--write", home], "true").ran().fails(125, "your HOME");
    let read =
        |flags: &[&str]| world.python(flags, &trying(&format!("print(open({key:?}).read())"))).ok();
    assert_eq!(
        world.python(&["--read", home], &format!("print(open({notes:?}).read())")).ok(),
        "plain"
    );
    assert_eq!(read(&["--read", home]), "alive\nrefused");
    assert_eq!(read(&["--read", "~/.ssh"]), "alive\ns3cret");
}

#[test]
fn boards_git_config_and_logins_stay_hidden_under_any_grant() {
    let mut world = World::repository();
    world.set("XDG_STATE_HOME", world.dir.join("var/state"));
    let board = world.write("data/board.db", "s3cret");
    world.set("MOOTING_DB", board);
    world.write("dotfiles/codex/auth.json", "s3cret");
    world.write("deep/er/.mooting/board.db", "s3cret");
    world.host("ln -s \"$PWD/dotfiles/codex\" ~/.codex; git init -q inner; git init -q --bare bare.git
        for g in .git inner/.git bare.git; do git --git-dir $g config remote.o.url https://s3cret@x; done");
    world.seatbox(&["init"]).ok();
    world.seatbox(&["seat", "add", "s3cret", "claude"]).ok();
    let search = "import os
def holds(path):
    try: return os.path.isfile(path) and b's3cret' in open(path, 'rb').read()
    except PermissionError: return False
print(sum(holds(os.path.join(d, f)) for d, _, fs in os.walk('.') for f in fs), os.path.exists('a'))";
    assert_eq!(world.control(search).ok(), "7 True");
    assert_eq!(world.python(&[], search).ok(), "0 True");
    assert_eq!(world.python(EXECUTE, search).ok(), "0 True");
    world.execute("for d in var deep data; do mv $d moved-$d || true; done; mkdir -p data; touch data/board.db-wal || true").ok();
    // The logs of the two searches hold the word too.
    assert_eq!(world.control(search).ok(), "9 True");
    world.host(
        "test -e var/state/seatbox -a -e deep/er/.mooting/board.db -a ! -e data/board.db-wal",
    );
    assert_eq!(world.execute("git log --format=%s").ok(), "first");
    if !container::has_no_mounts() {
        assert_eq!(world.seatbox(&["run", "--", "git", "log", "--format=%s"]).ok(), "first");
    }
    for path in [
        "var/state/seatbox/boards",
        "data",
        "data/board.db",
        ".git/config",
        "deep/er/.mooting",
        "~/.codex/auth.json",
    ] {
        world.seatbox(&["run", "--read", path, "--", "true"]).fails(125, "grant");
    }
}

#[test]
fn a_grant_does_not_follow_a_link_that_a_seat_left() {
    let world = World::new();
    world.write("../home/.ssh/key", "s3cret");
    world.execute(&format!("ln -s {:?} data", world.home.join(".ssh"))).ok();
    assert_eq!(world.host("cat data/key"), "s3cret");
    world
        .executing(&["--read", "data"], "cat data/key")
        .ran()
        .fails(125, "a link that a seat can change");
}

#[test]
#[cfg(target_os = "linux")]
fn calls_that_widen_the_kernels_surface_are_refused() {
    let world = World::new();
    let call = |number: (u32, u32), arguments: &str| {
        let number = if cfg!(target_arch = "x86_64") { number.0 } else { number.1 };
        format!("if ctypes.CDLL(None).syscall({number}, {arguments}) < 0: raise OSError")
    };
    let new_namespace = (!container::has_no_mounts()).then(|| call((272, 97), "0x10000000"));
    for attempt in new_namespace.into_iter().chain([
        call((425, 425), "1, ctypes.create_string_buffer(120)"),
        call((250, 219), "0, -2, 1"),
        "socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, 15)".into(),
    ]) {
        assert_eq!(world.control(&trying(&attempt)).ok(), "alive", "{attempt}");
        assert_eq!(world.python(EXECUTE, &trying(&attempt)).ok(), "alive\nrefused", "{attempt}");
    }
    let status = world.execute("grep -E '^(Cap[IPEA]|NoNewPrivs|Seccomp:)' /proc/self/status | cut -f2 | sed 's/^0*//' | tr -d '\n'");
    assert_eq!(status.ok(), "12");
}

#[test]
#[cfg(target_os = "linux")]
fn being_root_gives_a_seat_nothing_more() {
    let world = World::new();
    for path in
        ["/etc/shadow", "/proc/kpageflags", "/proc/sysrq-trigger", "/proc/sys/kernel/hostname"]
    {
        let attempt = match path.contains("sys") {
            true => format!("open({path:?}, 'r+b', 0)"),
            false => format!("if not open({path:?}, 'rb', 0).read(8): raise OSError"),
        };
        // Without mounts a shell reads all of `/proc` that its user can.
        let flags =
            if container::has_no_mounts() && path.contains("kpage") { &[] } else { EXECUTE };
        assert_eq!(world.python(flags, &trying(&attempt)).ok(), "alive\nrefused", "{path}");
    }
    let mode = "os.chmod('/dev/null', os.stat('/dev/null').st_mode)";
    assert_eq!(world.python(EXECUTE, &trying(mode)).ok(), "alive\nrefused");
    world.execute("cp /bin/sh sh; chmod u+s sh || true").ok();
    let setuid = world.host("find sh -perm -4000") == "sh";
    assert_eq!(setuid, !rustix::process::geteuid().is_root());
}

#[test]
fn killing_seatbox_leaves_no_process_and_closes_its_pipes() {
    for kill_keeper in [false, true] {
        let world = World::new();
        let mark = format!("{}.{}", 1000 + u32::from(kill_keeper), std::process::id());
        let script =
            format!("setsid sleep {mark} & (trap '' TERM HUP; sleep {mark}) | {{ echo up; cat; }}");
        let mut child = world.executing(&[], &script).started();
        eventually("both sleep", || processes_with(&format!("^sleep {mark}")).len() == 2);
        match kill_keeper {
            true => signal(children(child.id())[0], rustix::process::Signal::KILL),
            false => child.kill().unwrap(),
        }
        ended(child);
        eventually("all are gone", || processes_with(&mark).is_empty());
    }
}
