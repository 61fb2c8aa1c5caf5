//! A real terminal: a tmux server of the test's own.

use crate::world::*;

pub struct Terminal<'a>(&'a World);

impl<'a> Terminal<'a> {
    pub fn open(world: &'a World) -> Self {
        let terminal = Self(world);
        terminal.tmux(&[
            "new-session",
            "-d",
            "-x",
            "100",
            "-y",
            "40",
            &format!("PATH=$PATH:$(dirname {SEATBOX}) PS1='ready> ' bash --norc"),
        ]);
        terminal.shows("ready>");
        terminal
    }

    pub fn tmux(&self, arguments: &[&str]) -> String {
        self.0
            .command("tmux")
            .env("SHELL", "/bin/sh")
            .args(["-u", "-f", "/dev/null", "-S"])
            .arg(self.0.root.join("tmux"))
            .args(arguments)
            .ran()
            .stdout
    }

    pub fn keys(&self, keys: &[&str]) {
        self.tmux(&[&["send-keys"], keys].concat());
    }

    /// All that the terminal has shown, with wrapped lines joined.
    pub fn screen(&self) -> String {
        self.tmux(&["capture-pane", "-pJS-"])
    }

    /// Runs a command on a cleared screen, and returns what it printed once it has ended with status 0.
    #[track_caller]
    pub fn run(&self, command: &str) -> String {
        self.start(command);
        self.finish(0)
    }

    pub fn start(&self, command: &str) {
        self.keys(&["clear; echo $((6 * 7))-clear", "Enter"]);
        self.shows("42-clear");
        self.tmux(&["clear-history"]);
        self.keys(&["-l", &format!("echo $((6 * 7))-began; {command}; echo $((6 * 7))-ended-$?")]);
        self.keys(&["Enter"]);
    }

    #[track_caller]
    pub fn finish(&self, status: u8) -> String {
        self.shows("42-ended-");
        let screen = self.screen();
        assert!(screen.contains(&format!("42-ended-{status}")), "{screen}");
        let printed = screen.rsplit("42-began").next().unwrap().split("42-ended-").next();
        Vec::from_iter(printed.unwrap().trim().lines().map(str::trim_end)).join("\n")
    }

    /// Types a line into a full-screen program, which would take an Enter that came with it for a paste.
    #[track_caller]
    pub fn say(&self, line: &str) {
        self.keys(&["-l", line]);
        self.shows(line);
        std::thread::sleep(std::time::Duration::from_millis(300));
        self.keys(&["Enter"]);
    }

    #[track_caller]
    pub fn shows(&self, text: &str) {
        self.shows_any(&[text.into()]);
    }

    #[track_caller]
    pub fn shows_any(&self, texts: &[String]) {
        let screen = || self.tmux(&["capture-pane", "-pJ"]);
        let seen = (0..1500).any(|_| {
            std::thread::sleep(std::time::Duration::from_millis(20));
            let screen = screen();
            texts.iter().any(|text| screen.contains(text))
        });
        assert!(seen, "none of {texts:?} on:\n{}", screen());
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        self.tmux(&["kill-server"]);
    }
}
