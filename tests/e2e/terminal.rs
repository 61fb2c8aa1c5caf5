//! Interactive sessions.

use crate::tmux::Terminal;
use crate::world::*;

#[test]
fn raw_mode_a_resize_ctrl_z_and_ctrl_c_reach_the_program_and_the_terminal_is_restored() {
    let world = World::new();
    world.write("app.py", "import os, signal, termios, time, tty
signal.signal(signal.SIGWINCH, lambda *_: print('columns', os.get_terminal_size().columns))
signal.signal(signal.SIGCONT, lambda *_: print('resumed'))
cooked = termios.tcgetattr(0); tty.setraw(0); print('raw', end='\\r\\n'); key = os.read(0, 1); termios.tcsetattr(0, termios.TCSANOW, cooked)
print('key', key[0])
try: time.sleep(60)
except KeyboardInterrupt: tty.setraw(0); exit(9)");
    let terminal = Terminal::open(&world);
    terminal.keys(&["sh -c 'stty -g > ../before; seatbox run --capability execute -- python3 app.py; echo status $?; stty -g > ../after'", "Enter"]);
    terminal.shows("raw");
    terminal.keys(&["C-c"]);
    terminal.shows("key 3");
    terminal.tmux(&["resize-window", "-x", "77"]);
    terminal.shows("columns 77");
    terminal.keys(&["C-z"]);
    terminal.shows("Stopped");
    terminal.keys(&["echo $((6 * 7)); fg", "Enter"]);
    terminal.shows("42");
    terminal.shows("resumed");
    terminal.keys(&["C-c"]);
    terminal.shows("status 9");
    eventually("the modes are as they were", || {
        world.command("cmp").args(["../before", "../after"]).ran().status == 0
    });
}

#[test]
fn a_seat_never_holds_the_persons_terminal_and_works_in_a_pipeline() {
    let world = World::new();
    let terminal = Terminal::open(&world);
    let identity = "stat -Lc %d.%i /dev/stdin";
    terminal.keys(&[&format!("{identity} > ../outside; seatbox run --capability execute -- sh -c '{identity} > inside; echo up$((1 + 1)); cat' | cat -n; echo end$?"), "Enter"]);
    terminal.shows("up2");
    terminal.keys(&["typed", "Enter", "C-d"]);
    terminal.shows("2  typed");
    terminal.shows("end0");
    assert_ne!(world.host("cat inside"), world.host("cat ../outside"));
}

#[test]
fn wake_shows_progress_while_a_seat_works() {
    let mut world = World::repository();
    world.stand_in("slow", "#!/usr/bin/python3\nimport os, time\nwhile not os.path.exists('go'): time.sleep(0.05)\nprint('the answer')");
    let terminal = Terminal::open(&world);
    terminal.keys(&["seatbox wake slow --prompt x", "Enter"]);
    terminal.shows_any(&Vec::from_iter((1..30).map(|seconds| format!("slow {seconds}s"))));
    world.write("go", "");
    terminal.shows("| the answer");
}

#[test]
#[ignore = "needs the vendor CLIs or Mooting: run tests/run"]
fn claude_is_a_working_interactive_session() {
    let mut world = World::seated(&[]);
    let _model = world.script(
        "claude",
        vec![shell("git commit -q --allow-empty -m interactive"), answer("all committed")],
    );
    let terminal = Terminal::open(&world);
    terminal.keys(&["seatbox run --capability execute -- claude --allowedTools Bash --permission-mode manual; echo status $?", "Enter"]);
    terminal.shows("for shortcuts");
    terminal.keys(&["commit please"]);
    terminal.shows("commit please");
    terminal.keys(&["Enter"]);
    terminal.shows("all committed");
    terminal.keys(&["C-d", "C-d"]);
    terminal.shows("status 0");
    assert_eq!(world.host("git log -1 --format=%s"), "interactive");
}

/// claude and codex have a whole [day](crate::day).
#[test]
#[ignore = "needs the vendor CLIs or Mooting: run tests/run"]
fn the_other_clis_work_at_a_terminal_with_no_dialog() {
    for (name, arguments, ready) in [
        ("copilot", "--model=gpt-4.1", "? help"),
        ("gemini", "-m gemini-2.5-pro", "Type your message"),
        ("opencode", "-m custom/scripted", "Ask anything"),
        ("pi", "--model custom/scripted", "ctrl+o to show"),
    ] {
        let mut world = World::seated(&[]);
        let commit = shell("git commit -q --allow-empty -m interactive");
        let _model = world.script(name, vec![commit, answer("all committed")]);
        let terminal = Terminal::open(&world);
        terminal.start(&format!("seatbox exec {name} {arguments}"));
        terminal.shows(ready);
        terminal.say("commit please");
        terminal.shows("all committed");
        terminal.say("/quit");
        terminal.finish(0);
        assert_eq!(world.host("git log -1 --format=%s"), "interactive", "{name}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn with_mounts_one_step_away_a_person_is_told_once() {
    let world = World::new();
    world.write("../refused", "echo 0 > /proc/sys/user/max_user_namespaces; seatbox run true 2> ../piped; seatbox run true; seatbox run true; echo end$?");
    let terminal = Terminal::open(&world);
    terminal.keys(&["unshare -Ur sh ../refused", "Enter"]);
    terminal.shows("end0");
    let screen = terminal.tmux(&["capture-pane", "-pJ"]);
    let is_in_a_container =
        ["/.dockerenv", "/run/.containerenv"].iter().any(|it| std::fs::exists(it).unwrap());
    assert_eq!(
        screen.matches("sudo sysctl -w user.max_user").count(),
        usize::from(!is_in_a_container),
        "{screen}"
    );
    assert_eq!(world.host("cat ../piped"), "");
}
