//! Each limit ends the turn with a message that names it, and leaves ordinary work alone.

use crate::world::*;

#[test]
fn the_time_limit_ends_even_a_program_that_ignores_signals() {
    let world = World::new();
    world
        .executing(&["--timeout", "200ms"], "trap '' TERM; sleep 60")
        .ran()
        .fails(124, "time limit of 200ms");
}

#[test]
fn the_memory_limit_counts_private_shared_and_temporary_files() {
    let world = World::new();
    let hogs = [
        "x = b'x' * size",
        "m = mmap.mmap(-1, size); m[::4096] = b'x' * (size // 4096)",
        "f = open('/tmp/x', 'wb', 0); [f.write(b'x' * (1 << 20)) for _ in range(size >> 20)]",
    ];
    // Without mounts, temporary files are on disk.
    for hog in &hogs[..if crate::container::has_no_mounts() { 2 } else { 3 }] {
        let code = |size: &str, wait| {
            format!("import mmap, time\nsize = {size}\n{hog}\ntime.sleep({wait})")
        };
        world.python(&["--memory", "200M"], &code("50 << 20", 0.2)).ok();
        let ran = world.python(&["--memory", "200M"], &code("400 << 20", 20.0));
        assert!(ran.status != 0 && ran.stderr.contains("memory limit of 200M"), "{hog}: {ran:#?}");
    }
    let forks = "import os, time\nx = b'x' * (100 << 20)\nos.fork(); os.fork(); time.sleep(0.3)";
    world.python(&["--memory", "200M"], forks).ok();
}

#[test]
fn the_process_limit_stops_a_fork_loop() {
    let world = World::new();
    let forks = |count| {
        format!(
            "import os, time\nfor _ in range({count}):\n    if not os.fork(): break\ntime.sleep(0.3 if {count} < 20 else 20)"
        )
    };
    world.python(&["--processes", "20"], &forks(19)).ok();
    let ran = world.python(&["--processes", "20"], &forks(500));
    assert!(
        ran.status != 0
            && ran
                .stderr
                .contains("thread limit of 20\nseatbox: to double the limit: --processes 40"),
        "{ran:#?}"
    );
}

#[test]
fn a_seat_that_floods_its_output_is_stopped() {
    let world = crate::tasks::with_worker();
    crate::tasks::job(&world, "cat /dev/zero", &[]);
    world.seatbox(&["task", "run"]).fails(1, "MiB of output");
}

#[test]
fn the_disk_limit_counts_what_the_seat_wrote_wherever_it_put_it_and_nothing_else() {
    let world = World::new();
    let fill = "for n in {1..400}; do head -c 1M /dev/zero > $n; done; sleep 20";
    let empty = "for n in {1..40000}; do : > $n; done; sleep 20";
    for script in [fill, empty] {
        let ran = world.executing(&["--disk", "30M"], script).ran();
        ran.fails(137, "disk limit of 30M\nseatbox: to double the limit: --disk 60M");
        assert!(world.host("du -sm | cut -f1").parse::<u32>().unwrap() < 300);
        world.host("find . -mindepth 1 -delete");
    }

    // Root can look into it.
    let hidden =
        world.executing(&["--disk", "30M"], &format!("mkdir -m 300 a; cd a; {fill}")).ran();
    hidden.fails(137, if rustix::process::geteuid().is_root() { "30M" } else { "a\" is closed" });

    world.host("chmod 700 a; rm -r a; head -c 50M /dev/zero > earlier");
    let churn = "for _ in {1..20}; do head -c 10M /dev/zero > x; rm x; done; echo; read; sleep 0.2";
    let mut modest = world.executing(&["--disk", "30M"], churn).started();
    world.host("head -c 100M /dev/zero > ../neighbour");
    std::io::Write::write_all(modest.stdin.as_mut().unwrap(), b"\n").unwrap();
    ended(modest).ok();
}

#[test]
#[cfg(target_os = "linux")]
fn space_cannot_be_reserved_under_a_disk_limit_and_the_c_library_writes_instead() {
    let world = World::new();
    world.execute("fallocate -l 1M free").ok();
    world.executing(&["--disk", "1G"], "fallocate -l 1M held").ran().fails(1, "not supported");
    world.executing(&["--disk", "1G"], "fallocate --posix -l 1M written").ran().ok();
    let reserve = "import fcntl, struct; fcntl.ioctl(open('by-ioctl', 'w'), 0x40305828, struct.pack('8xqq24x', 0, 1 << 20))";
    world.python(&["--capability", "execute", "--disk", "1G"], reserve).fails(1, "OSError");
    assert_eq!(world.host("stat -c %b by-ioctl"), "0");
    world.control(reserve).ok();
    assert_eq!(world.host("stat -c %s free held written"), "1048576\n0\n1048576");
}

#[test]
#[cfg(target_os = "linux")]
fn a_seat_has_the_cores_and_the_priority_of_its_caller() {
    let (world, script) = (World::new(), "grep Cpus_allowed: /proc/self/status; nice");
    assert_eq!(world.execute(script).ok(), world.host(script));
}

#[test]
fn a_stream_that_is_closed_becomes_the_null_device() {
    let script = "[ /dev/stdin -ef /dev/null -a /dev/stderr -ef /dev/null ] && echo null";
    let run = format!("{SEATBOX:?} run --capability execute -- sh -c '{script}' <&- 2>&-");
    assert_eq!(World::new().host(&run), "null");
}
